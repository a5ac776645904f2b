"""Give queries changes that carry whole rows: the events themselves where they do, else cached stand-ins."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import takewhile

import msgspec
import pyarrow as pa

from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, Cascade
from cdckit.query.cells import Epoch
from cdckit.query.joining import joinable
from cdckit.query.resolving import Window, resolve
from cdckit.query.triggers import Triggers, can_trigger
from cdckit.query.view import Life, View
from cdckit.store.parquet import write_parquet
from cdckit.store.segments import Segment, describe

_RULES = b"1"  # changing how changes are resolved must change this, so that old files are not used
_MOST_CELLS, _MOST_BYTES = 32 << 20, 48 << 20  # in memory at once; the bytes are as compressed
_ROWS = "rows"


@dataclass(frozen=True)
class _Entry:
    segment: Segment | None  # None where resolving changed nothing


def epochs_of(view: View, life: Life, version: Version, until: int = NEVER, *, with_old: bool = False) -> list[Epoch]:
    """The version's generation, as far as `until`. With `with_old`, changes also tell all that they replaced."""
    return _Resolver(view, life, with_old, ()).epochs(version, until)


def epochs_for_states(view: View, life: Life, version: Version, until: int) -> tuple[list[Epoch], list[Epoch]]:
    """As `epochs_of`, but the last family messages that nothing has resolved yet are left so, and given apart."""
    resolver, generation = _Resolver(view, life, False, ()), life.generation(version)
    resolved: list[Epoch] = []
    messages: list[Epoch] = []
    left = joinable(view, life, generation)
    for place, (each, windows) in enumerate(resolver.windows(version, until), -len(generation)):
        if place < -left:
            resolver.extend(resolved, each, windows)
            continue
        ready = [] if messages else list(takewhile(lambda window: resolver.ready(window) is not None, windows))
        if not messages:
            resolver.extend(resolved, each, ready)
        if messages or windows[len(ready) :]:
            messages.append(Epoch(each, [window.segment for window in windows[len(ready) :] if window.segment]))
    return resolved, messages


def resolve_ahead(view: View, tables: Iterable[str]) -> None:
    """Apply these tables' JSON patches, so that a first `as_of` need not wait for that, nor load Numba."""
    for life in dict.fromkeys(life for name in tables for life, _ in view.named.get(name, ())):
        for last in life.generation_ends():
            if any(s.patches for version in life.generation(last) for s in view.segments_of(life.source, version)):
                epochs_of(view, life, last)


@dataclass(frozen=True)
class _Resolver:
    view: View
    life: Life
    with_old: bool
    children: tuple[Life, ...]  # the tables that are waiting for this one's deletes and key changes

    def epochs(self, version: Version, until: int) -> list[Epoch]:
        epochs: list[Epoch] = []
        for each, windows in self.windows(version, until):
            self.extend(epochs, each, windows)
        return epochs

    def windows(self, version: Version, until: int) -> Iterator[tuple[Version, list[Window]]]:
        """Those of each version in the generation, with their digests."""
        chain = hashlib.sha256(_RULES)
        for each in self.life.generation(version):
            chain.update(msgspec.json.encode(replace(each, table_id=0, end=0)))
            windows = list(self._windows(each, until))
            for window in windows:
                chain.update(window.dependencies(self.life.unseen_until(window.first)))
                window.digest = chain.hexdigest()[:24]
            yield each, windows

    def extend(self, epochs: list[Epoch], version: Version, windows: Sequence[Window]) -> None:
        """Add the next version's epoch."""
        epochs.append(Epoch(version, []))
        batch: list[Window] = []
        for window in windows:
            if batch and not self._fits(batch, window):
                self._resolve(epochs, batch)
                batch = []
            if batch or (ready := self.ready(window)) is None:
                batch.append(window)
            else:
                epochs[-1] = Epoch(version, epochs[-1].segments + ready)
        if batch:
            self._resolve(epochs, batch)

    def _windows(self, version: Version, until: int) -> Iterator[Window]:
        """Each segment with the stretch before it, and the stretch after the last: cascades may fall anywhere."""
        segments = self.view.segments_of(self.life.source, version)
        ends = [(segment, segment.last) for segment in segments] + [(None, version.end - 1)]
        reach = next((end for _, end in ends if end >= until), version.end - 1)
        triggers = [found for cascade in self._cascades() for found in self._triggers(cascade, version.start, reach)]
        after = version.start - 1
        for segment, through in ends:
            inside = [part for whole in triggers if (part := whole.within(after, through))]
            window = Window(segment, after, through, inside)
            if (segment or window.has_triggers) and window.first <= until:
                yield window
            after = through

    def _cascades(self) -> list[Cascade]:
        """In a cycle of foreign keys, a table's second turn leaves out those that lead no further."""
        turn = self.children.count(self.life)
        return [cascade for cascade in self.life.cascades if turn == 0 or (turn == 1 and cascade.spreads)]

    def _triggers(self, cascade: Cascade, start: int, through: int) -> Iterator[Triggers]:
        parent, start, through = (
            self.life.parents[cascade.parent],
            max(start, cascade.start),
            min(through, cascade.end - 1),
        )
        if start > through or not can_trigger(self.view, parent, start - 1, through):
            return
        for version in parent.generation_ends(start, through):
            if parent is self.life:  # it finds its own as it goes; the events tell whether there may be any
                epochs = [
                    Epoch(each, self.view.segments_of(parent.source, each)) for each in parent.generation(version)
                ]
            else:
                with_old = not set(cascade.parent_columns) <= set(version.key)
                epochs = _Resolver(self.view, parent, with_old, (*self.children, self.life)).epochs(version, through)
            for epoch in epochs:
                if found := Triggers(cascade, epoch, start - 1, through).within(start - 1, through):
                    yield found
        if parent is self.life and len(self.life.cascades) > 1:  # another key's cascade may set this one off
            yield Triggers(cascade, Epoch(self.life.versions[-1], []), start - 1, through)

    def _needs_work(self, window: Window) -> bool:
        return bool(window.segment and (window.segment.lacking or (self.with_old and window.segment.lacks_old)))

    def _name(self, window: Window) -> str:
        """A window that needs work only for its old values shares no entry with one that may need none."""
        slot = f"{self.life.source.id} {self.life.versions[0].name} {window.after} {self._needs_work(window)}"
        return f"{hashlib.sha256(slot.encode()).hexdigest()[:16]}-{window.digest}"

    def ready(self, window: Window) -> list[Segment] | None:
        segment = window.segment
        if self._needs_work(window) or window.has_triggers:
            name = self._name(window)
            if (entry := self.view.cache.find(name, _Entry)) is None:
                return None
            if entry.segment:
                segment = replace(entry.segment, path=self.view.cache.path(name, _ROWS))
        return [replace(segment, digest=window.digest)] if segment else []

    def _fits(self, batch: Sequence[Window], window: Window) -> bool:
        segments = [each.segment for each in (*batch, window) if each.segment]
        unit = self.life.source.unit
        if batch[-1].through // unit == window.first // unit and any(each.families for each in self.life.versions):
            return True  # a row's messages in one transaction are resolved together
        small = (
            sum(s.rows * len(s.fields) for s in segments) <= _MOST_CELLS
            and sum(s.size for s in segments) <= _MOST_BYTES
        )
        return small and self.life.unseen_until(window.first) < batch[0].first

    def _resolve(self, epochs: list[Epoch], batch: list[Window]) -> None:
        version = epochs[-1].version

        def keep(window: Window, outcome: tuple[pa.Table, bool]) -> list[Segment]:
            rows, derived = outcome
            if self.ready(window) is None:
                changed = derived or self._needs_work(window)
                self._save(self._name(window), version, rows if changed else None)
            return self.ready(window) or []

        outcomes = list(resolve(self.view, self.life, epochs, batch))
        with self.view.catalog.reporting_failures(), ThreadPoolExecutor(os.cpu_count()) as threads:
            kept = [segment for segments in threads.map(keep, batch, outcomes) for segment in segments]
        epochs[-1] = Epoch(version, epochs[-1].segments + kept)

    def _save(self, name: str, version: Version, rows: pa.Table | None) -> None:
        if rows is None:
            return self.view.cache.add(name, {}, lambda: _Entry(None))
        sizes: list[int] = []
        return self.view.cache.add(
            name,
            {_ROWS: lambda path: sizes.append(write_parquet(rows, path))},
            lambda: _Entry(describe(rows, name, self.life.source.id, version.name, sizes[0])),
        )
