"""Sort committed rows events by table, and decode and write them on worker threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.buffers import gather, to_strings
from cdckit.model.changes import from_numpy
from cdckit.model.jit import Bytes
from cdckit.model.timeline import STEPS, seq_of
from cdckit.sources.binlog.decode import decode, stamps
from cdckit.sources.binlog.events import Records
from cdckit.sources.binlog.ledger import Ledger
from cdckit.sources.binlog.parcels import TEXT, Parcel, Pool, joined, size_of, taken
from cdckit.sources.binlog.scan import TRANSACTION
from cdckit.sources.binlog.state import SegmentNote
from cdckit.sources.mysql.transcode import to_text
from cdckit.store.segments import STATEMENTS, TRANSACTIONS, Segment
from cdckit.store.writer import Writer

WORKERS = min(os.cpu_count() or 1, 4)  # more would outrun the one thread that reads, and only take memory

_SMALLEST_POOL, _LARGEST_POOL = 128 << 20, 256 << 20
_WORTH_A_FILE = 3 << 20  # of rows events per table; below it a file's fixed costs dominate
_LARGEST_PIECE = 48 << 20
_MOST_EVENTS = 1 << 17  # small events fill a pool slowly, and the workers should not wait for that
_MOST_TRANSACTIONS = 1 << 18


class Sink:
    def __init__(self, ledger: Ledger, writer: Writer, workers: ThreadPoolExecutor, prefixes: list[str]) -> None:
        self._ledger, self._writer, self._workers, self._prefixes = ledger, writer, workers, prefixes
        self._pool = Pool(_SMALLEST_POOL)
        self._txns: list[Records] = []
        self._running: deque[tuple[int, list[Future[list[Segment]]]]] = deque()  # by pool, with its size
        self._written: list[Segment] = []

    def add(self, parcel: Parcel) -> None:
        pool = self._pool
        if not pool.has_room(parcel) or pool.count // _MOST_EVENTS < (pool.count + len(parcel.entries)) // _MOST_EVENTS:
            tables = len(pool.shapes)
            many = tables * _WORTH_A_FILE > _SMALLEST_POOL
            capacity = _LARGEST_POOL if many else _SMALLEST_POOL
            full = not pool.has_room(parcel) and capacity < pool.size + _SMALLEST_POOL // 2
            if full or (not many and pool.size >= tables * _WORTH_A_FILE):
                self._flush_rows()
            if not self._pool.has_room(parcel):
                self._pool.grow(max(capacity, self._pool.size + size_of(parcel.entries)))
        self._pool.add(parcel)

    def add_transactions(self, txns: Records) -> None:
        self._txns.append(txns.copy())
        if sum(map(len, self._txns)) >= _MOST_TRANSACTIONS:
            self._flush_transactions()

    def flush(self) -> None:
        self._flush_rows()
        self._flush_transactions()

    def finish(self) -> list[Segment]:
        """Wait for everything added so far, and hand its segments over."""
        self.flush()
        self._wait(lambda: bool(self._running))
        written, self._written = self._written, []
        return written

    def _wait(self, busy: Callable[[], bool]) -> None:
        while busy():
            for future in self._running.popleft()[1]:
                self._written += future.result()

    def _flush_transactions(self) -> None:
        txns, self._txns = joined(self._txns, TRANSACTION), []
        if len(txns):
            self._running.append((txns.nbytes, [self._workers.submit(self._write_transactions, txns)]))

    def _flush_rows(self) -> None:
        pool, self._pool = self._pool, Pool(0)
        pieces = sorted(self._pieces(pool.entries()), key=size_of, reverse=True)
        for piece in pieces:
            if piece["shape"][0] != TEXT:
                self._ledger.sight(int(piece["shape"][0]), _first_seq(piece))
        self._running.append((pool.size, [self._submit(pool.data, piece) for piece in pieces]))
        # The workers have this pool to go on with, so the next one can wait for the memory of those before it.
        self._wait(lambda: sum(size for size, _ in self._running) > max(pool.size, _SMALLEST_POOL))

    def _pieces(self, entries: Records) -> Iterator[Records]:
        """Runs of one table's events, of one shape, with no DDL inside."""
        numbers: dict[object, int] = {}
        tables = [*(numbers.setdefault(shape.table, len(numbers) + 1) for shape in self._ledger.shapes), 0]
        owners = np.array(tables, np.min_scalar_type(len(numbers)))[entries["shape"]]
        entries = taken(entries, np.argsort(owners, kind="stable"))
        changes_of_shape = np.flatnonzero(np.diff(entries["shape"], prepend=TEXT - 1, append=TEXT - 1))
        for run in (entries[start:stop] for start, stop in pairwise(changes_of_shape.tolist())):
            cuts = {0, len(run)}
            for boundary in self._ledger.boundaries(int(run["shape"][0])) if run["shape"][0] != TEXT else ():
                cuts.add(int(np.searchsorted(run["commit"], boundary // STEPS)))
            sizes = np.cumsum(run["stop"] - run["body"])
            parts = sizes[-1] // _LARGEST_PIECE + 1
            cuts.update(np.searchsorted(sizes, np.arange(1, parts) * (sizes[-1] // parts)).tolist())
            yield from (run[start:stop] for start, stop in pairwise(sorted(cuts)))

    def _submit(self, data: Bytes, piece: Records) -> Future[list[Segment]]:
        shape = int(piece["shape"][0])
        if shape == TEXT:
            return self._workers.submit(self._write_statements, data, piece)
        ledger, seq = self._ledger, _first_seq(piece)
        layout, omissible = ledger.layout_number(shape, seq), ledger.omissible_columns(shape, seq)
        return self._workers.submit(self._write_rows, data, piece, layout, omissible)

    def _write_rows(self, data: Bytes, piece: Records, layout: int, omissible: list[int]) -> list[Segment]:
        ledger, number = self._ledger, int(piece["shape"][0])
        shape, segments = ledger.shapes[number], []
        for batch, left_out in decode(data, piece, shape, ledger.state.layouts[layout], self._prefixes):
            sound = _rows_before_omission(batch, omissible)  # a doubt begins with its segment
            for part, stale in ((batch[:sound], False), (batch[sound:], True)):
                if len(part):
                    note = msgspec.json.encode(SegmentNote(number, layout, left_out, stale)).decode()
                    segments.append(self._writer.write(ledger.source.id, ledger.full_name(shape.table), part, note))
        return segments

    def _write_statements(self, data: Bytes, piece: Records) -> list[Segment]:
        text = to_strings(*gather(data, piece["body"], piece["stop"] - piece["body"]), pa.large_binary())
        batch = {changes.SQL: to_text(text, "utf8mb4")[0], **stamps(piece, piece["step"], self._prefixes)}
        return [self._writer.write(self._ledger.source.id, STATEMENTS, pa.table(batch))]

    def _write_transactions(self, txns: Records) -> list[Segment]:
        batch = {
            **stamps(txns, np.zeros(len(txns), np.int64), self._prefixes),
            changes.BEGAN: from_numpy(txns["began"], changes.TIMESTAMP),
            changes.BYTES: from_numpy(txns["bytes"], pa.int64()),
            changes.THREAD: from_numpy(txns["thread"], pa.int64()),
        }
        return [self._writer.write(self._ledger.source.id, TRANSACTIONS, pa.table(batch))]


def _first_seq(piece: Records) -> int:
    return seq_of(piece["commit"][0], piece["step"][0])


def _rows_before_omission(batch: pa.Table, columns: list[int]) -> int:
    if not columns:
        return len(batch)
    absent = (changes.decode_states(batch)[:, columns] == changes.ABSENT).any(axis=1)
    return int(np.append(absent & (changes.decode_ops(batch) != changes.DELETE), True).argmax())
