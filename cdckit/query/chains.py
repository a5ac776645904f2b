"""Link each change to the one before it to the same row, in NumPy."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model.changes import DELETE, INSERT, SNAPSHOT

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_REMEMBERED = 8


class Chains:
    def __init__(self, previous: Indices, order: Indices) -> None:
        self.previous = previous  # the change that left the row which each change found, or -1
        self._order = order  # each row's changes together
        self._starts = previous < 0
        self._latest: dict[bytes, Indices] = {}  # a family's columns are carried by the same changes

    def opening(self, transactions: NDArray[np.int32]) -> Mask:
        """Whether a change is its transaction's first to the row."""
        return np.asarray(self._starts | (transactions != transactions[self.previous]))

    def latest(self, marked: Mask) -> Indices:
        """For each change, the latest marked one to its row, itself included; failing that, the row's first."""
        marked = marked | self._starts
        if (latest := self._latest.get(packed := np.packbits(marked).tobytes())) is None:
            places = np.arange(len(marked), dtype=np.int32)
            places *= marked[self._order]
            latest = np.empty_like(self._order)
            latest[self._order] = self._order[np.maximum.accumulate(places, out=places)]
            if len(self._latest) < _REMEMBERED:
                self._latest[packed] = latest
        return latest


def link(keys: tuple[Indices, Indices] | None, ops: NDArray[np.int8], moved: Mask) -> Chains:
    """`keys` number the key before each change and the key after it. They are one array where no key changes."""
    previous = np.full(len(ops), -1)
    finds, leaves = (ops != INSERT) & (ops != SNAPSHOT), ops != DELETE
    if keys and keys[0] is keys[1]:
        ids, order = _sorted(keys[0])
        linked = (ids[1:] == ids[:-1]) & finds[order[1:]] & leaves[order[:-1]]
        previous[order[1:]] = np.where(linked, order[:-1], -1)
        if not moved.any():
            return Chains(previous, order)
    elif keys:  # a change leaves its old key, then arrives at its new one
        turns = np.flatnonzero(np.column_stack([finds, leaves]))
        ids, order = _sorted(np.column_stack(keys).ravel()[turns])
        turns = turns[order]
        pairs = np.flatnonzero((ids[1:] == ids[:-1]) & (turns[1:] & 1 == 0) & (turns[:-1] & 1 == 1))
        previous[turns[pairs + 1] >> 1] = turns[pairs] >> 1
    previous[moved] = np.flatnonzero(moved) - 1
    return Chains(previous, _sorted(_roots(previous))[1])


def number_rows(columns: Sequence[pa.ChunkedArray]) -> Indices:
    """Equal rows get equal numbers, from 0 up in the order of their first appearance."""
    ids, _ = _numbered(columns[0])
    for column in columns[1:]:
        more, count = _numbered(column)
        ids, _ = _numbered(pa.chunked_array([ids * count + more]))
    return ids


def _numbered(column: pa.ChunkedArray) -> tuple[Indices, int]:
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    ids = np.concatenate([np.empty(0, np.int64), *(np.from_dlpack(chunk.indices) for chunk in chunks)])
    return ids, len(chunks[-1].dictionary) if chunks else 0


def _sorted(ids: Indices) -> tuple[Indices, Indices]:
    """The ids in order, and their places. Sorting both as one integer is many times quicker than a stable argsort."""
    packed = ids << 32
    packed |= np.arange(len(ids), dtype=np.int32)
    packed.sort()
    places = packed & 0xFFFFFFFF
    packed >>= 32
    return packed, places


def _roots(previous: Indices) -> Indices:
    """The first known change to each row, by following links that double in length."""
    roots = np.where(previous < 0, np.arange(len(previous)), previous)
    while not np.array_equal(further := roots[roots], roots):
        roots = further
    return roots
