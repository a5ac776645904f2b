"""The one writer: it adds segment files, then makes them visible in a single catalog transaction."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

import pyarrow as pa

from cdckit.model.errors import BadInput, BadQuery, StoreError
from cdckit.model.summary import some_of
from cdckit.model.timeline import Source
from cdckit.store import cache, locks
from cdckit.store.catalog import EVENTS, SPOOL, WRITER_LOCK, Catalog, Change
from cdckit.store.drafts import Drafts
from cdckit.store.enforcing import Enforcer, Traces
from cdckit.store.hashing import mask_key
from cdckit.store.masks import Ways, matches, ways_of
from cdckit.store.parquet import flush_to_disk
from cdckit.store.rules import Rules
from cdckit.store.sealing import locked
from cdckit.store.segments import Segment

_FLUSHING_THREADS = 16  # a disk takes many flushes at once almost as fast as one

Update = tuple[Source, bytes, Iterable[Segment]]  # with its reader's state, and all its segments


class Writer(Drafts):
    def __init__(self, catalog: Catalog) -> None:
        catalog.check_writable()
        with catalog.reporting_failures():
            (catalog.folder / EVENTS).mkdir(exist_ok=True)
            lock = locks.acquire(catalog.folder / WRITER_LOCK, exclusive=True)
        if lock is None:
            raise StoreError(f"Another capture is writing to {catalog.folder}. Wait for it to end, or stop it.")
        super().__init__(catalog)
        self._lock, self._key = lock, b""
        catalog.take_over()
        shutil.rmtree(self._folder / SPOOL, ignore_errors=True)  # as a killed capture left it
        self._purge()
        self.cache_in_use: set[str] | None = None  # if set, the resolved layer's other entries go
        self.coming: set[str] = set()  # tables that a source knows of; a mask may wait for one of them
        self.withheld: dict[str, Counter[str]] = defaultdict(Counter)  # expired or erased, by table and operation

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.sweep()
            self.sweep_cache(self.cache_in_use)
        finally:
            self._lock.release()
            pa.default_memory_pool().release_unused()  # a notebook lives on

    def segments(self, source: int) -> list[Segment]:
        """The committed segments of a source, less the store's own."""
        return [segment for segment in self._listed(source) if not segment.own]

    def _listed(self, source: int) -> list[Segment]:
        by_table = self.catalog.contents().segments
        return [segment for (owner, _), segments in by_table.items() if owner == source for segment in segments]

    def masks(self, table: str) -> Ways:
        """For a source that compares new rows with committed ones, and so must mask them itself."""
        if not self.secretive:
            return {}
        settings = self.catalog.contents().settings
        return ways_of(settings.rules, settings.shards, table)

    def awaits_table(self, describe: Callable[[], Source]) -> bool:
        """Whether some mask has yet to find its column, so that rows cannot be committed with the source as it is."""
        settings = self.catalog.contents().settings
        return not all(m.matched or matches(m, describe().versions, settings.shards) for m in settings.rules.masks)

    def key(self) -> bytes:
        """That of the masks."""
        self._key = self._key or mask_key(self.catalog.contents().settings.rules.key_print)
        return self._key

    def commit(self, source: Source, state: bytes, segments: Iterable[Segment]) -> None:
        """Make these the source's segments, together with its description and its reader's state.

        The store's rules may replace or drop some of them.
        """
        self.commit_together([(source, state, segments)], {})

    def commit_together(self, updates: Sequence[Update], bookmarks: Mapping[str, bytes]) -> None:
        """Commit any number of sources, and these bookmarks, in one transaction."""
        self._commit(updates, bookmarks, self.catalog.contents().settings.rules, Traces())

    def revise(self, rules: Rules, added: Mapping[int, list[Segment]], traces: Traces | None = None) -> None:
        """Change the rules, and in the same transaction apply them to these sources, which may gain segments."""
        sources = self.catalog.contents().sources
        updates = [(sources[id], self.catalog.stored_state(id), self._listed(id) + more) for id, more in added.items()]
        self.secretive |= rules.secretive
        self._commit(updates, {}, rules, traces or Traces())

    def _commit(self, updates: Sequence[Update], bookmarks: Mapping[str, bytes], rules: Rules, traces: Traces) -> None:
        contents = self.catalog.contents()
        sources = contents.sources | {source.id: source for source, _, _ in updates}
        enforcer = Enforcer(self, contents, rules, traces) if rules != Rules() else None
        try:
            changes = [self._change(update, sources.values(), enforcer) for update in updates]
            rules = enforcer.conclude(self.coming) if enforcer else rules
        except BadQuery as error:
            raise self.refusal(error) from None
        changes = [(s, locked(state, self.key) if rules.hides_state(s) else state, a, r) for s, state, a, r in changes]
        if added := [segment for _, _, added, _ in changes for segment in added]:
            with self.catalog.reporting_failures(), ThreadPoolExecutor(_FLUSHING_THREADS) as threads:
                list(threads.map(flush_to_disk, [*map(self._finished, added), self._folder / EVENTS]))
        settings = replace(contents.settings, rules=rules) if rules != contents.settings.rules else None
        self.catalog.commit(changes, bookmarks, settings)
        for segment in added:
            self._sealed.pop(segment.path, None)
        for table, ops in enforcer.withheld.items() if enforcer else ():
            self.withheld[table].update(ops)
        self._purge()

    def _change(self, update: Update, sources: Iterable[Source], enforcer: Enforcer | None) -> Change:
        source, state, segments = update[0], update[1], list(update[2])
        self._refuse_shared_names(source, sources)
        before = {segment.path: segment for segment in self._listed(source.id)}
        if enforcer:
            given = {segment.table for segment in segments if segment.own}
            segments += [segment for segment in before.values() if segment.own and segment.table not in given]
            source, segments = enforcer.apply(source, segments)
        after = {segment.path: segment for segment in self._without_overlaps(segments)}
        added = [segment for path, segment in after.items() if path not in before]
        return source, state, added, [segment for path, segment in before.items() if path not in after]

    def refusal(self, error: BadQuery) -> BadQuery:
        """A capture that is refused leaves behind no mask that has matched nothing."""
        settings = self.catalog.contents().settings
        if not (lost := [f"{mask.table}.{mask.column}" for mask in settings.rules.masks if not mask.matched]):
            return error
        masks = tuple(mask for mask in settings.rules.masks if mask.matched)
        rules = replace(settings.rules, masks=masks, key_print=settings.rules.key_print if masks else "")
        self.catalog.save(replace(settings, rules=rules))
        return BadQuery(f"{error} The store has not kept the mask of {some_of(lost)}.")

    def _purge(self) -> None:
        """Files with values that have been erased or masked go at once, even if a reader still has them."""
        settings = self.catalog.contents().settings
        if settings.rules.purge_due:
            with self.catalog.reporting_failures():
                for path in self._unlisted().difference(self._sealed):
                    (self._folder / path).unlink()
                for stale in cache.stale_files(self._folder, set()):
                    stale.unlink(missing_ok=True)
            self.catalog.save(replace(settings, rules=replace(settings.rules, purge_due=False)))

    def _unlisted(self) -> set[str]:
        listed = {segment.path for segments in self.catalog.contents().segments.values() for segment in segments}
        return {f"{EVENTS}/{path.name}" for path in (self._folder / EVENTS).iterdir()} - listed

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

    def sweep(self) -> None:
        """Remove the segments that are not committed, but for replaced ones that a reader still has."""
        with self.catalog.reporting_failures():
            for path in self._unlisted() - self.catalog.held():
                (self._folder / path).unlink()
            self._sealed.clear()

    def sweep_cache(self, used: set[str] | None) -> None:
        """Remove the resolved layer's stale entries, if nobody is reading."""
        with self.catalog.reporting_failures(), self.catalog.without_readers() as alone:
            for stale in [*self._outdated(), *cache.stale_files(self._folder, used)] if alone else ():
                stale.unlink(missing_ok=True)

    def _outdated(self) -> list[Path]:
        """The files of the cache's entries that were begun before the last expiry."""
        before = self.catalog.contents().settings.rules.cached_before
        files = list(cache.stale_files(self._folder, set())) if before else []
        entries = {file.name.partition(".")[0] for file in files if file.stat().st_mtime_ns < before}
        return [file for file in files if file.name.partition(".")[0] in entries]
