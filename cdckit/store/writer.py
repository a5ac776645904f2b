"""The one writer: it adds segment files, then makes them visible in a single catalog transaction."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Self

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT, STEP
from cdckit.model.errors import BadInput, StoreError
from cdckit.model.timeline import STEPS, Source
from cdckit.store import cache, locks
from cdckit.store.catalog import EVENTS, WRITER_LOCK, Catalog, Change
from cdckit.store.parquet import flush_to_disk, read_parquet, write_parquet
from cdckit.store.segments import Segment, describe, joined_note

_FLUSHING_THREADS = 16  # a disk takes many flushes at once almost as fast as one

Update = tuple[Source, bytes, Iterable[Segment]]  # with its reader's state, and all its segments


class Writer:
    def __init__(self, catalog: Catalog) -> None:
        catalog.check_writable()
        self.catalog = catalog
        self._folder = catalog.folder
        with catalog.reporting_failures():
            (self._folder / EVENTS).mkdir(exist_ok=True)
            lock = locks.acquire(self._folder / WRITER_LOCK, exclusive=True)
        if lock is None:
            raise StoreError(f"Another capture is writing to {self._folder}. Wait for it to end, or stop it.")
        self._lock = lock
        self.cache_in_use: set[str] | None = None  # if set, the resolved layer's other entries go

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.sweep()
            self.sweep_cache(self.cache_in_use)
        finally:
            self._lock.release()
            pa.default_memory_pool().release_unused()  # a notebook lives on

    def write(self, source: int, table: str, batch: pa.Table, note: str = "") -> Segment:
        """Write a segment that no reader sees until it is committed. Threads may call this together."""
        path = f"{EVENTS}/{uuid.uuid4().hex}.parquet"
        with self.catalog.reporting_failures():
            size = write_parquet(batch, self._folder / path)
        return describe(batch, path, source, table, size, note)

    def read(self, segment: Segment, fields: list[str] | None = None) -> pa.Table:
        return read_parquet(self._folder / segment.path, fields)

    def split(self, segment: Segment, seq: int) -> list[Segment]:
        """The changes before `seq` and the rest, as two segments."""
        if not segment.first < seq <= segment.last:
            return [segment]
        batch, (commit, step) = self.read(segment), divmod(seq, STEPS)
        commits, steps = batch[COMMIT].to_numpy(), batch[STEP].to_numpy()
        count = int(np.count_nonzero((commits < commit) | ((commits == commit) & (steps < step))))
        return [
            self.write(segment.source, segment.table, part, segment.note) for part in (batch[:count], batch[count:])
        ]

    def segments(self, source: int) -> list[Segment]:
        """The committed segments of a source."""
        by_table = self.catalog.contents().segments
        return [segment for (owner, _), segments in by_table.items() if owner == source for segment in segments]

    def commit(self, source: Source, state: bytes, segments: Iterable[Segment]) -> None:
        """Make these the source's segments, together with its description and its reader's state."""
        self.commit_together([(source, state, segments)], {})

    def commit_together(self, updates: Sequence[Update], bookmarks: Mapping[str, bytes]) -> None:
        """Commit any number of sources, and these bookmarks, in one transaction."""
        sources = self.catalog.contents().sources | {source.id: source for source, _, _ in updates}
        changes: list[Change] = []
        for source, state, segments in updates:
            self._refuse_shared_names(source, sources.values())
            before = {segment.path: segment for segment in self.segments(source.id)}
            after = {segment.path: segment for segment in self._without_overlaps(segments)}
            added = [segment for path, segment in after.items() if path not in before]
            changes.append((source, state, added, [segment for path, segment in before.items() if path not in after]))
        if paths := [segment.path for _, _, added, _ in changes for segment in added]:
            with self.catalog.reporting_failures(), ThreadPoolExecutor(_FLUSHING_THREADS) as threads:
                list(threads.map(flush_to_disk, [self._folder / path for path in (*paths, EVENTS)]))
        self.catalog.commit(changes, bookmarks)

    def _refuse_shared_names(self, source: Source, others: Iterable[Source]) -> None:
        names = {version.name for version in source.versions}
        for other in others:
            if other.id != source.id and (shared := names.intersection(version.name for version in other.versions)):
                raise BadInput(
                    f"This input ({source.identity}) is of another server or another run of logs than the store's "
                    f"{other.label}, and both have a table {min(shared)}. Capture it with a name "
                    "(name=..., --name), which prefixes its tables, or into another store."
                )

    def _without_overlaps(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        """Queries rely on a table's files being in order, so input that arrives late is merged in."""
        groups: dict[str, list[list[Segment]]] = defaultdict(list)
        for segment in sorted(segments, key=lambda segment: segment.first):
            runs = groups[segment.table]
            if runs and segment.first <= max(other.last for other in runs[-1]):
                runs[-1].append(segment)
            else:
                runs.append([segment])
        for runs in groups.values():
            yield from (run[0] if len(run) == 1 else self.merge(run) for run in runs)

    def merge(self, run: list[Segment]) -> Segment:
        """One segment with the changes of several, each once."""
        merged = pa.concat_tables([self.read(segment) for segment in run], promote_options="permissive")
        merged = merged.sort_by([(COMMIT, "ascending"), (STEP, "ascending")])
        commits, steps = (np.from_dlpack(merged[name].combine_chunks()) for name in (COMMIT, STEP))
        first_delivery = np.append(True, (np.diff(commits) != 0) | (np.diff(steps) != 0))
        return self.write(run[0].source, run[0].table, merged.filter(first_delivery), joined_note(run))

    def sweep(self) -> None:
        """Remove the segments that are not committed, but for replaced ones that a reader still has."""
        with self.catalog.reporting_failures():
            listed = {segment.path for segments in self.catalog.contents().segments.values() for segment in segments}
            present = {f"{EVENTS}/{path.name}" for path in (self._folder / EVENTS).iterdir()}
            for path in present - listed - self.catalog.held():
                (self._folder / path).unlink()

    def sweep_cache(self, used: set[str] | None) -> None:
        """Remove the resolved layer's stale entries, if nobody is reading."""
        with self.catalog.reporting_failures(), self.catalog.without_readers() as alone:
            for stale in cache.stale_files(self._folder, used) if alone else ():
                stale.unlink()
