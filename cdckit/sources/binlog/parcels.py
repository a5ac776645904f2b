"""Rows events on their way from the scanner to the decoder."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cdckit.model.buffers import SLACK, allocate, copy_ranges, gather, offsets_of
from cdckit.model.jit import Bytes, Ints
from cdckit.sources.binlog.events import Records, record
from cdckit.store.sealing import Sealed

ENTRY = record("shape", "step", "type", "flags", "body", "stop", "start", "commit", "ts", "origin", "number")
TEXT = -1  # the shape of statement text

_SPOOL_IN_MEMORY = 32 << 20


class Parcel(NamedTuple):
    data: Bytes
    entries: Records

    def stamped(self, txns: Records, owners: Ints | int) -> "Parcel":
        """Give each entry, in place, the position, time and id of its transaction."""
        for name in ("commit", "ts", "origin", "number"):
            self.entries[name] = txns[name][owners]
        return self

    def compacted(self) -> "Parcel":
        """A copy that does not keep the rest of its block alive."""
        entries = self.entries.copy()
        data, offsets = gather(self.data, entries["body"], entries["stop"] - entries["body"])
        entries["body"], entries["stop"] = offsets[:-1], offsets[1:]
        return Parcel(data, entries)

    def to_bytes(self) -> tuple[bytes, bytes]:
        data, entries = self.compacted()
        return data[:-SLACK].tobytes(), entries.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes, entries: bytes) -> "Parcel":
        return cls(np.frombuffer(bytearray(data), np.uint8), np.frombuffer(bytearray(entries), ENTRY))


class Spool:
    """Holds an open transaction's rows until its outcome is known; on disk, once they are many."""

    def __init__(self) -> None:
        self.undone: list[tuple[int, int]] = []  # ranges of steps that were rolled back
        self._held: list[Parcel] = []
        self._file: Sealed | None = None  # its rows may have masked columns
        self._spilled: list[tuple[int, int]] = []

    def add(self, parcel: Parcel) -> None:
        self._held.append(parcel)
        if len(self._held) > 1 and sum(len(held.data) for held in self._held) > _SPOOL_IN_MEMORY:
            self._file = self._file or Sealed(tempfile.TemporaryFile())  # noqa: SIM115
            for held in self._held:
                data, entries = held.to_bytes()
                self._spilled.append((self._file.write(data), self._file.write(entries)))
            self._held = []

    def drain(self) -> Iterator[Parcel]:
        for data, entries in self._parcels():
            for first, stop in self.undone:
                entries = entries[(entries["step"] < first) | (entries["step"] >= stop)]
            yield Parcel(data, entries)

    def _parcels(self) -> Iterator[Parcel]:
        if self._file:
            with self._file as file:
                file.seek(0)
                for sizes in self._spilled:
                    yield Parcel.from_bytes(*map(file.read, sizes))
        yield from self._held


class Pool:
    """Committed rows events, gathered until each table has enough for a file of useful size."""

    def __init__(self, capacity: int) -> None:
        self.data = allocate(capacity + SLACK)
        self.size = SLACK  # so that no value starts at offset 0
        self.count = 0
        self.shapes: set[int] = set()
        self._entries: list[Records] = []

    def has_room(self, parcel: Parcel) -> bool:
        return bool(self.size + size_of(parcel.entries) + SLACK <= len(self.data))

    def grow(self, capacity: int) -> None:
        data, self.data = self.data, allocate(capacity + SLACK)
        self.data[: self.size] = data[: self.size]

    def add(self, parcel: Parcel) -> None:
        """Takes the entries over, and points them at the pool's own copy of the bytes."""
        entries = parcel.entries
        lengths = entries["stop"] - entries["body"]
        offsets = offsets_of(lengths) + self.size
        copy_ranges(parcel.data, entries["body"].copy(), lengths, self.data, offsets)
        entries["body"], entries["stop"], self.size = offsets[:-1], offsets[1:], int(offsets[-1])
        self._entries.append(entries)
        self.count += len(entries)
        self.shapes.update(np.flatnonzero(np.bincount(entries["shape"] - TEXT)).tolist())

    def entries(self) -> Records:
        """Hands them over."""
        parts, self._entries = self._entries, []
        return joined(parts, ENTRY)


def size_of(entries: Records) -> int:
    return int((entries["stop"] - entries["body"]).sum())


def joined(parts: list[Records], kind: np.dtype[np.void]) -> Records:
    """As plain integers, since NumPy copies records a field at a time."""
    out = allocate(sum(part.nbytes for part in parts)).view(np.int64)
    return np.concatenate([out[:0], *(part.view(np.int64) for part in parts)], out=out).view(kind)


def taken(entries: Records, indices: Ints) -> Records:
    return entries.view(np.int64).reshape(-1, ENTRY.itemsize // 8).take(indices, axis=0).ravel().view(ENTRY)
