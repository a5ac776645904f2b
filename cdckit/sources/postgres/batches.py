"""Turn messages and COPY rows into change batches, and write those on worker threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.buffers import SLACK, allocate
from cdckit.model.changes import ABSENT, SAME, ColumnChanges, States, fields_for, from_numpy
from cdckit.model.jit import Bytes, Ints
from cdckit.model.timeline import seq_of
from cdckit.sources.feeds.arrays import bitmap
from cdckit.sources.postgres import cells, values
from cdckit.sources.postgres.catalog import Table
from cdckit.sources.postgres.messages import Records, Relation
from cdckit.sources.postgres.wire import BLOCK_BYTES
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

MOST_CELLS = 4 << 20  # in a batch; a block of NULLs has many

_WORKERS = min(os.cpu_count() or 1, 4)


class Layout(NamedTuple):
    """How a table's rows are stored."""

    oid: int
    name: str
    names: tuple[str, ...]
    types: tuple[str, ...]
    bases: tuple[str, ...]
    key: tuple[str, ...]
    unsent: tuple[str, ...]

    @classmethod
    def of(cls, table: Table, prefix: str, textual: frozenset[str]) -> "Layout":
        types = tuple(values.TEXT if c.name in textual else values.type_of(c.base) for c in table.columns)
        names, bases = tuple(c.name for c in table.columns), tuple(c.base.name for c in table.columns)
        return cls(table.oid, prefix + table.full_name, names, types, bases, table.key, table.unsent)


class Misfit(NamedTuple):
    """The first value in a batch that its column's type cannot hold."""

    oid: int
    column: str
    seq: int


class Batch(NamedTuple):
    table: str
    rows: pa.Table
    misfits: tuple[Misfit, ...] = ()


def from_messages(
    data: Bytes, messages: Records, relations: list[Relation], owners: Ints, layout: Layout, upserts: bool
) -> Batch:
    """`owners` gives each message's relation."""
    count, width, position = len(messages), len(layout.names), {name: at for at, name in enumerate(layout.names)}
    places = np.array([[position[name] for name, _, _ in relation.columns] for relation in relations], np.int64)
    full, is_key = np.array([relation.full for relation in relations]), np.isin(layout.names, layout.key)
    new, old = np.empty((width, count), np.int32), np.zeros((width, count), np.int32)
    states, ops, has_old = np.empty((count, width), np.uint8), np.empty(count, np.int64), np.zeros(width, np.bool_)
    cells.locate(data, messages, owners, places, full, is_key, upserts, (new, old, states, ops, has_old))
    slots = [(new[at], old[at]) if has_old[at] else (new[at],) for at in range(width)]
    return _batch(data, slots, layout, ops, states, stamps(messages))


def from_copy(data: Bytes, most: int, layout: Layout, first: int, ts: int) -> Batch:
    """Of at most so many rows, the first of which has the seq `first`."""
    width = len(layout.names)
    out, slots = allocate(len(data) + 4 * most * width + SLACK), np.empty((width, most), np.int32)
    count = cells.split_copy(data, len(data) - SLACK, out, slots)
    commit, step = divmod(first, seq_of(1))
    stamped = {
        changes.COMMIT: from_numpy(np.full(count, commit), pa.int64()),
        changes.STEP: from_numpy(np.arange(step, step + count), pa.int64()),
        changes.TS: from_numpy(np.full(count, ts), changes.TIMESTAMP),
    }
    states = np.full((count, width), SAME, np.uint8)
    return _batch(out, [(each[:count],) for each in slots], layout, np.full(count, changes.SNAPSHOT), states, stamped)


def stamps(records: Records) -> dict[str, pa.Array]:
    return {
        changes.COMMIT: from_numpy(records["commit"], pa.int64()),
        changes.STEP: from_numpy(records["step"], pa.int64()),
        changes.TS: from_numpy(records["ts"], changes.TIMESTAMP),
        changes.TXN_NUMBER: from_numpy(records["xid"], pa.int64(), bitmap(records["xid"] != 0)),
    }


def transaction_list(transactions: Records) -> pa.Table:
    count = len(transactions)
    listed = {changes.BEGAN: pa.nulls(count, changes.TIMESTAMP), changes.THREAD: pa.nulls(count, pa.int64())}
    listed |= {changes.BYTES: from_numpy(transactions["bytes"], pa.int64()), **stamps(transactions)}
    return pa.Table.from_arrays(list(listed.values()), list(listed))


def _batch(
    data: Bytes,
    slots: Sequence[tuple[cells.Slots, ...]],
    layout: Layout,
    ops: Ints,
    states: States,
    stamped: dict[str, pa.Array],
) -> Batch:
    arrays: dict[str, pa.Array] = {}
    states[:, [layout.names.index(name) for name in layout.unsent]] = ABSENT
    misfits = []
    for at, fields in enumerate(fields_for(layout.names)):
        sides = [values.read(cells.texts(data, side), layout.types[at], layout.bases[at]) for side in slots[at]]
        arrays |= ColumnChanges(*(side.values for side in sides)).arrays(fields)
        if (row := sides[0].misfit) is not None:
            seq = seq_of(stamped[changes.COMMIT][row].as_py(), stamped[changes.STEP][row].as_py())
            misfits.append(Misfit(layout.oid, layout.names[at], seq))
    arrays |= {changes.OP: changes.encode_ops(ops), changes.CELLS: changes.encode_states(states), **stamped}
    return Batch(layout.name, pa.Table.from_arrays(list(arrays.values()), list(arrays)), tuple(misfits))


class Sink:
    """Makes and writes batches in the background, with a bounded amount of input waiting."""

    def __init__(self, writer: Writer, source: int) -> None:
        self._writer, self._source = writer, source
        self._workers = ThreadPoolExecutor(_WORKERS, "cdckit")
        self._running: deque[tuple[int, Future[tuple[Segment, tuple[Misfit, ...]]]]] = deque()
        self._waiting_bytes = 0
        self._segments: list[Segment] = []
        self.misfits: list[Misfit] = []  # of the batches that are done

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def add(self, size: int, make: Callable[[], Batch]) -> None:
        self._running.append((size, self._workers.submit(self._write, make)))
        self._waiting_bytes += size
        self._wait(lambda: self._waiting_bytes > _WORKERS * BLOCK_BYTES or self._running[0][1].done())

    def finish(self) -> tuple[list[Segment], list[Misfit]]:
        """Wait for everything added so far, and hand it over."""
        self._wait(lambda: True)
        done, self._segments, self.misfits = (self._segments, self.misfits), [], []
        return done

    def _wait(self, busy: Callable[[], bool]) -> None:
        while self._running and busy():
            size, future = self._running.popleft()
            self._waiting_bytes -= size
            segment, misfits = future.result()
            self._segments.append(segment)
            self.misfits += misfits

    def _write(self, make: Callable[[], Batch]) -> tuple[Segment, tuple[Misfit, ...]]:
        batch = make()
        return self._writer.write(self._source, batch.table, batch.rows), batch.misfits


def pieces(count: int, width: int) -> Iterator[slice]:
    rows = max(MOST_CELLS // width, 1)
    return (slice(start, start + rows) for start in range(0, count, rows))
