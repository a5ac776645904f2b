"""Hold batches between the passes of a capture: in memory while they are few, and then on disk."""

import os
import shutil
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from cdckit.store.sealing import open_scratch

WORKERS = min(os.cpu_count() or 1, 8)
STRIDE = 4096  # rows; the least that is read back from disk
IN_MEMORY = 288 << 20
_WORKER = "cdckit-feed"

_Result = TypeVar("_Result")


class Spool:
    """Only one may use a folder, which the store's lock sees to."""

    def __init__(self, folder: Path, *, sealed: bool) -> None:
        self.folder, self.sealed, self.workers = folder, sealed, ThreadPoolExecutor(WORKERS, _WORKER)
        self._held, self._lock = 0, threading.Lock()

    def close(self) -> None:
        self.workers.shutdown(cancel_futures=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def tidy(self) -> None:
        """Each pass wants memory in other sizes than the one before, so a large capture hands back what is free."""
        if self.folder.exists():
            pa.default_memory_pool().release_unused()

    def reserve(self, size: int) -> bool:
        with self._lock:
            fits = size < 0 or self._held + size <= IN_MEMORY
            self._held += size * fits
        return fits

    def in_order(self, jobs: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
        """Run jobs on the workers, taking on only a few ahead of their results."""
        running: deque[Future[_Result]] = deque()
        jobs = iter(jobs)
        first = list(islice(jobs, 2))
        # A thread costs more than one small job does, and a worker must not wait for the others.
        if len(first) < 2 or threading.current_thread().name.startswith(_WORKER):
            yield from (job() for job in chain(first, jobs))
            return
        for job in chain(iter(first), jobs):
            first = []  # which would keep two blocks alive
            running.append(self.workers.submit(job))
            while running and (len(running) > WORKERS or running[0].done()):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class Held:
    def __init__(self, spool: Spool, rows: pa.Table) -> None:
        self.count, self.size, self.names = len(rows), rows.nbytes, rows.schema.names
        self._schema = rows.schema
        # A family's messages are NULL in every other family's columns, which need no room.
        filled = [place for place, column in enumerate(rows.columns) if column.null_count < self.count]
        self._room, self._stored = self.size, [self.names[place] for place in filled]
        if len(filled) < len(self.names):
            self._room = (rows := rows.select(filled)).nbytes
        self._spool, self._rows, self._path = spool, rows, None
        if not spool.reserve(self._room):
            spool.folder.mkdir(exist_ok=True)
            self._rows, self._path = None, spool.folder / uuid.uuid4().hex
            with (
                open_scratch(self._path, "w", sealed=spool.sealed) as file,
                pa.ipc.new_file(file, rows.schema) as writer,
            ):
                writer.write_table(rows.combine_chunks(), max_chunksize=STRIDE)

    def read(self, names: Sequence[str] = (), strides: range | None = None) -> pa.Table:
        names = [name for name in names if name in self.names] or self.names
        if self._path is None and strides is None and self._stored == self.names:
            return self._rows if names is self.names else self._rows.select(names)
        strides = range(-(-self.count // STRIDE)) if strides is None else strides
        stored = [name for name in names if name in self._stored] or self._stored[:1]
        if self._path is None:
            rows = self._rows.slice(strides.start * STRIDE, len(strides) * STRIDE)
        else:
            options = pa.ipc.IpcReadOptions(included_fields=list(map(self._stored.index, stored)), use_threads=False)
            with open_scratch(self._path, "r", sealed=self._spool.sealed) as file:
                reader = pa.ipc.open_file(file, options=options)
                rows = pa.Table.from_batches(list(map(reader.get_batch, strides)), reader.schema)
        if rows.schema.names == names:
            return rows
        fields = [self._schema.field(name) for name in names]
        columns = [rows[each.name] if each.name in stored else pa.nulls(len(rows), each.type) for each in fields]
        return pa.table(columns, pa.schema(fields))

    def release(self) -> None:
        if self._path is None:
            self._spool.reserve(-self._room)
        else:
            self._path.unlink()
        self._rows = None
