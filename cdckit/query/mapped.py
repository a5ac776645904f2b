"""Give a young table's states as slices of a memory-mapped Arrow file.

While a history is only a few times as long as its table, decoding Parquet costs nearly as much as replaying it. So
those rows are also kept as Arrow, in blocks of consecutive changes. Within a block, the rows that are replaced last
come first. A state is then the front of each block before its cut, and only the block that holds the cut is copied.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model.changes import COMMIT, STEP, from_numpy
from cdckit.query.cells import Epoch
from cdckit.query.checkpoints import NUMBER, REPLACED_AT
from cdckit.query.places import count_through, integers
from cdckit.query.view import View

MAPPED = "mapped"
_ROWS, _PLACES = "rows.arrow", "places.arrow"
BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class _Mapped:
    digests: tuple[str, ...]  # of the segments that it covers, from the first of their epoch
    starts: list[int]  # the number of each block's first change; -1 for rows from before the epoch


def _slot(epoch: Epoch) -> str:
    return f"{MAPPED}{epoch.segments[0].digest}"


def name_of(run: Epoch) -> str:
    return f"{_slot(run)}-{run.segments[-1].digest}"


def find(view: View, epoch: Epoch) -> tuple[str, _Mapped, int] | None:
    """The entry for an epoch's start, with how many of its segments are still the epoch's."""
    found = []
    for name in view.cache.names_in(_slot(epoch)) if epoch.segments else ():
        if view.cache.is_local(name) and (entry := view.cache.find(name, _Mapped)):
            pairs = zip(entry.digests, epoch.segments, strict=False)
            found.append((name, entry, len(list(takewhile(lambda pair: pair[0] == pair[1].digest, pairs)))))
    return max(found, key=lambda each: each[2], default=None)


@dataclass(frozen=True)
class MappedState:
    view: View
    name: str
    starts: list[int]
    cut: int

    @classmethod
    def of(cls, view: View, epoch: Epoch, cut: int) -> "MappedState | None":
        """`epoch` has the segments that begin by the cut."""
        name, entry, valid = find(view, epoch) or ("", None, 0)
        if entry is None or valid < len(epoch.segments):
            return None
        return cls(view, name, entry.starts, min(cut, epoch.segments[-1].last))

    def read(self, names: Sequence[str]) -> pa.Table:
        with self.view.catalog.reporting_failures():
            places, file = self.view.cache.mapped(self.name, _PLACES), self.view.cache.mapped(self.name, _ROWS)
            commits, steps, counts = map(integers, places.get_batch(0).columns)
            count = int(counts[place - 1]) if (place := count_through(commits, steps, self.cut)) else 0
            blocks = [file.get_batch(index) for index in range(bisect_right(self.starts, count - 1))]
        fronts = [block[: len(block) - _replaced_by(block, count)] for block in blocks]
        if fronts and not (written := integers(fronts[-1][NUMBER]) < count).all():
            fronts[-1] = fronts[-1].take(from_numpy(np.flatnonzero(written), pa.int64()))
        rows = pa.Table.from_batches([front for front in fronts if len(front)], file.schema)
        return rows.select(range(len(names))).rename_columns(names)


def _replaced_by(block: pa.RecordBatch, count: int) -> int:
    return bisect_right(integers(block[REPLACED_AT])[::-1], count - 1)


def build(view: View, run: Epoch, before: str, changes: str, replaced_at: NDArray[np.int32]) -> None:
    """Both queries give the visible columns. `before` adds REPLACED_AT, and `changes` its COMMIT and STEP, in order."""
    starts: list[int] = []
    ends: list[NDArray[np.int64]] = []  # the commit, step and count of changes at the end of each transaction
    unit = view.contents.sources[run.segments[0].source].unit

    def blocks() -> Iterator[pa.RecordBatch]:
        for batch in view.relation(before).to_arrow_reader(BLOCK_ROWS):
            starts.append(-1)
            yield _block(batch.drop_columns(REPLACED_AT), np.full(len(batch), -1), integers(batch[REPLACED_AT]))
        start = 0
        for batch in view.relation(changes).to_arrow_reader(BLOCK_ROWS):
            numbers, commits, steps = np.arange(start, start + len(batch)), batch[COMMIT], batch[STEP]
            places = np.stack([integers(commits), integers(steps), numbers + 1])
            closes = np.ones(len(batch), np.bool_)
            closes[:-1] = (np.diff(places[0]) != 0) | (np.diff(places[1] // unit) != 0)
            ends.append(places[:, closes])
            starts.append(start)
            yield _block(batch.drop_columns([COMMIT, STEP]), numbers, replaced_at[numbers])
            start += len(batch)

    def write_places(path: Path) -> None:
        arrays = [from_numpy(row, pa.int64()) for row in np.concatenate(ends, axis=1)]
        write_batches(iter([pa.record_batch(arrays, [COMMIT, STEP, "count"])]), path)

    parts = {_ROWS: lambda path: write_batches(blocks(), path), _PLACES: write_places}
    view.cache.add(name_of(run), parts, lambda: _Mapped(tuple(segment.digest for segment in run.segments), starts))


def _block(rows: pa.RecordBatch, numbers: NDArray[np.int64], replaced_at: NDArray[np.int32]) -> pa.RecordBatch:
    shown = np.flatnonzero(replaced_at > numbers)  # a delete is replaced at once
    order = shown[np.argsort(-replaced_at[shown], kind="stable")]
    rows = rows.take(from_numpy(order, pa.int64()))
    for name, values in ((NUMBER, numbers), (REPLACED_AT, replaced_at)):
        rows = rows.append_column(name, from_numpy(values[order].astype(np.int32), pa.int32()))
    return rows


def write_batches(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    first = next(batches)
    with pa.ipc.new_file(path, first.schema) as file:
        file.write_batch(first)
        for batch in batches:
            file.write_batch(batch)
