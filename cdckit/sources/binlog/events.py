"""Cut a byte stream into blocks of whole events, and verify their checksums."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cdckit.model.buffers import SLACK, allocate, little, plain, shift_right, word
from cdckit.model.jit import Bytes, helper, kernel

QUERY, STOP, ROTATE, FORMAT, XID, LOAD_QUERY, TABLE_MAP, INCIDENT, ROWS_QUERY = 2, 3, 4, 15, 16, 18, 19, 26, 29
WRITE_V1, UPDATE_V1, DELETE_V1, WRITE, UPDATE, DELETE, PARTIAL_UPDATE = 23, 24, 25, 30, 31, 32, 39
GTID, ANONYMOUS_GTID, PREVIOUS_GTIDS, XA_PREPARE, PAYLOAD, TAGGED_GTID = 33, 34, 35, 38, 40, 42
ANNOTATE, MARIADB_GTID, GTID_LIST, START_ENCRYPTION, COMPRESSED_QUERY = 160, 162, 163, 164, 165

HEADER = 19
BLOCK = 4 << 20  # small enough to stay in the processor's cache from reading to copying out
LARGEST_EVENT = (1 << 30) + (1 << 20)  # max_allowed_packet cannot pass 1 GiB


def record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


# `body` and `stop` index the block's data. `start` and `end` are offsets in the file.
EVENT = record("type", "time", "body", "stop", "start", "end")
Records = NDArray[Any]
Record = Any  # one element of Records

_WHOLE, _TOO_SHORT, _BAD_CHECKSUM = range(3)
_CRC_OF_CHECKED_EVENT = 0x2144DF1C  # of any bytes followed by their own CRC-32
_IN_USE = 0x01


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...


class Damage(Exception):
    """Bytes that no server wrote. Whoever knows the file's name turns this into BadInput."""

    def __init__(self, problem: str, offset: int, commit: int | None = None) -> None:
        super().__init__(problem)
        self.offset = int(offset)
        self.commit = commit  # tells the file, when it is not the one being read


@dataclass(frozen=True, slots=True)
class Block:
    data: Bytes
    events: Records

    def body(self, index: int) -> bytes:
        event = self.events[index]
        return self.data[event["body"] : event["stop"]].tobytes()


@dataclass(frozen=True, slots=True)
class Format:
    """The event that opens a file."""

    server_id: int
    time: int
    server_version: str
    at_startup: bool
    in_use: bool
    relay: bool
    checksums: bool

    @property
    def mariadb(self) -> bool:
        return "mariadb" in self.server_version.lower()

    @property
    def version(self) -> int:
        return _version_number(self.server_version)

    @classmethod
    def parse(cls, event: bytes, offset: int) -> "Format":
        if len(event) < HEADER + 62 or event[4] != FORMAT:
            raise Damage("it does not open with a format event", offset)
        time, _, server_id, _, _, flags, _, name, created = struct.unpack_from("<IBIIIHH50sI", event)
        version = name.partition(b"\0")[0].decode("ascii", "replace")
        if not has_checksum(as_closed(event)):
            too_old = 0 < _version_number(version) < 50601
            raise Damage(f"server {version} is older than MySQL 5.6" if too_old else "checksum mismatch", offset)
        return cls(server_id, time, version, created != 0, bool(flags & _IN_USE), bool(flags & 0x40), event[-5] == 1)


def has_checksum(event: bytes) -> bool:
    return zlib.crc32(event) == _CRC_OF_CHECKED_EVENT


def as_closed(log: bytes) -> bytes:
    """Bytes from a format event on, without the flag that the server clears when it closes the file."""
    return log[:17] + bytes([log[17] & ~_IN_USE]) + log[18:]


def _version_number(version: str) -> int:
    parts = version.partition("-")[0].split(".")[:3]
    return sum(int(part) * scale for part, scale in zip(parts, (10000, 100, 1), strict=False) if part.isdigit())


def _crc_tables() -> NDArray[np.uint32]:
    """Row k holds the effect of a byte that k more bytes follow."""
    rows = [[zlib.crc32(bytes([byte]) + bytes(k), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)] for k in range(16)]
    return np.array(rows, np.uint32)


_CRC = _crc_tables()


@helper
def _fold(chunk: int, following: int) -> int:
    crc = 0
    for index in range(8):
        crc ^= _CRC[following + 7 - index, (chunk >> 8 * index) & 255]
    return crc


@helper
def _crc32(data: Bytes, at: int, stop: int) -> int:
    crc = 0xFFFFFFFF
    while at + 16 <= stop:
        crc = _fold(word(data, at + 8), plain(0)) ^ _fold(word(data, at) ^ crc, plain(8))
        at += 16
    while at < stop:
        count = min(stop - at, 8)  # a short tail moves to the word's end, behind zeros that have no effect
        crc = _fold((word(data, at) ^ crc) << 64 - 8 * count, plain(0)) ^ shift_right(crc, 8 * min(count, 4))
        at += count
    return crc ^ 0xFFFFFFFF


@helper
def packed(data: Bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer and the position after it."""
    first = int(data[at])
    if first < 251:
        return first, at + 1
    width = 2 if first == 252 else 3 if first == 253 else 8
    return little(data, at + 1, width), at + 1 + width


@kernel
def _walk(data: Bytes, size: int, offset: int, trailer: int, events: Records) -> tuple[int, int, int]:
    """Index whole events up to a format event; return their count, the bytes that they take, and why it stopped."""
    at = count = 0
    while at + HEADER <= size:
        length = word(data, at + 9) & 0xFFFFFFFF
        if length < HEADER + trailer:
            return count, at, _TOO_SHORT
        if at + length > size or data[at + 4] == FORMAT:
            break
        if trailer and _crc32(data, at, at + length) != _CRC_OF_CHECKED_EVENT:
            return count, at, _BAD_CHECKSUM
        event = events[count]
        event["type"], event["time"] = data[at + 4], word(data, at) & 0xFFFFFFFF
        event["body"], event["stop"] = at + HEADER, at + length - trailer
        event["start"], event["end"] = offset + at, offset + at + length
        at += length
        count += 1
    return count, at, _WHOLE


def index_events(data: Bytes, size: int, offset: int, *, checksums: bool) -> tuple[Block, int, Damage | None]:
    """The whole events up to a format event or to damage, the bytes that they take, and that damage."""
    events = allocate(size // HEADER * EVENT.itemsize).view(EVENT)
    count, used, stopped = _walk(data, size, offset, 4 * checksums, events)
    problem = "checksum mismatch" if stopped == _BAD_CHECKSUM else "an impossible event length"
    return Block(data, events[:count]), used, None if stopped == _WHOLE else Damage(problem, offset + used)


class Framer:
    """Iterates over blocks. Afterwards `offset` is the end of the last whole event and `torn` counts what follows."""

    def __init__(self, stream: Readable, offset: int, *, checksums: bool, own_positions: bool = False) -> None:
        self.offset = offset
        self.torn = 0
        self._stream = stream
        self._checksums = checksums
        self._own_positions = own_positions  # whether headers give offsets in this very stream

    def __iter__(self) -> Iterator[Block]:
        data, size, wanted = allocate(SLACK), 0, 1 << 16
        while True:
            rest, data = data[:size], allocate(max(wanted, size + 1) + SLACK)
            data[:size] = rest
            while size < len(data) - SLACK and (count := self._stream.readinto(data[size:-SLACK].data)):
                size += count
            exhausted = size < len(data) - SLACK
            while True:
                block, used, damage = index_events(data, size, self.offset, checksums=self._checksums)
                if used:
                    yield block
                self.offset += used
                data, size = data[used:], size - used
                if damage:
                    raise damage
                length = self._next_length(data, size)
                if length > size:
                    break
                # A relay log holds its source's format events, and those decide about checksums.
                self._checksums = Format.parse(data[:length].tobytes(), self.offset).checksums
                self.offset += length
                data, size = data[length:], size - length
            if exhausted:
                self.torn = size
                return
            wanted = max(length, min(8 * wanted, BLOCK))

    def _next_length(self, data: Bytes, size: int) -> int:
        if size < HEADER:
            return HEADER
        length, end = struct.unpack_from("<II", data.data, 9)
        # Without this, a damaged length would pass for an event that is still being written.
        if length > LARGEST_EVENT or (self._own_positions and end not in (0, (self.offset + length) % 2**32)):
            raise Damage("an event's length and position disagree", self.offset)
        return int(length)
