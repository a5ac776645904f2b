"""The store as of one commit, with its files held in place for as long as the view lives."""

import difflib
import glob
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import duckdb

from cdckit.model.errors import UnknownTable
from cdckit.model.schema import Version
from cdckit.model.timeline import Doubt, Source
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.store.catalog import Catalog, Contents
from cdckit.store.segments import Segment


@dataclass(eq=False)
class Life:
    """One table, under whichever names it had."""

    source: Source
    versions: list[Version] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    def generation(self, version: Version) -> list[Version]:
        """The versions whose rows can live on into this one, ending with it."""
        earlier = [other for other in self.versions if other.start <= version.start and other.end <= version.end]
        return earlier[max((i for i, other in enumerate(earlier) if other.begins_empty), default=0) :]

    def doubts_at(self, seq: int) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.start <= seq < doubt.end]

    def unseen_until(self, seq: int) -> int:
        """As seen from `seq`, rows last written before this may have changed since."""
        return max((min(doubt.unseen_until, seq) for doubt in self.doubts_at(seq)), default=0)


@lru_cache(maxsize=4)
def _by_name(contents: Contents) -> dict[str, list[tuple[Life, Version]]]:
    named = defaultdict(list)
    for source in contents.sources.values():
        lives: dict[int, Life] = defaultdict(lambda source=source: Life(source))  # type: ignore[misc]
        for version in source.versions:
            lives[version.table_id].versions.append(version)
            named[version.name].append((lives[version.table_id], version))
        for doubt in source.doubts:
            lives[doubt.table_id].doubts.append(doubt)
    return {name: sorted(named[name], key=lambda pair: (pair[1].start, pair[1].end)) for name in sorted(named)}


class View:
    def __init__(self, catalog: Catalog, engine: Callable[[], duckdb.DuckDBPyConnection]) -> None:
        self.catalog = catalog
        self._engine = engine
        self._lease = catalog.lease()
        self.contents = catalog.contents()
        self.named = _by_name(self.contents)  # the tables that bore each name, in order

    def find(self, given: str) -> str | None:
        """A table's full name. The database may be left out, and letter case ignored, where that leaves one table."""
        if given in self.named:
            return given
        for fold in (str, str.lower):
            matches = [name for name in self.named if fold(f".{name}").endswith(fold(f".{given}"))]
            if len(matches) > 1:
                raise UnknownTable(f"{given!r} could be {' or '.join(matches[:5])}. Give the full name.")
            if matches:
                return matches[0]
        return None

    def full_name(self, given: str) -> str:
        if name := self.find(given):
            return name
        close = difflib.get_close_matches(given, self.named, 1)
        advice = f"Did you mean {close[0]}?" if close else "tables() lists them." if self.named else "Capture a log."
        raise UnknownTable(f"The store has no table {given!r}. {advice}")

    def source_of(self, name: str) -> Source:
        return self.named[name][0][0].source

    def segments(self, source: Source, table: str) -> list[Segment]:
        return self.contents.segments.get((source.id, table), [])

    def all_segments(self, source: Source) -> list[list[Segment]]:
        """By table."""
        return [segments for (owner, _), segments in self.contents.segments.items() if owner == source.id]

    def segments_of(self, source: Source, version: Version) -> list[Segment]:
        segments = self.segments(source, version.name)
        start, stop = (bisect_left(segments, seq, key=lambda s: s.first) for seq in (version.start, version.end))
        return segments[start:stop]

    def scan(self, segments: Iterable[Segment]) -> str:
        listed = list(segments)
        paths = ", ".join(quoting.text(glob.escape(str(self.catalog.folder / segment.path))) for segment in listed)
        differ = any(segment.fields != listed[0].fields for segment in listed)
        return f"read_parquet([{paths}], union_by_name = {differ}, hive_partitioning = false)"

    def relation(self, sql: str) -> duckdb.DuckDBPyRelation:
        """On a connection of its own, so that results and threads do not disturb each other."""
        with reporting_failures():
            return self._engine().cursor().sql(sql)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with reporting_failures():
            return self.relation(sql).fetchall()
