"""The store as of one commit, with its files held in place for as long as the view lives."""

import difflib
import glob
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import duckdb
import pyarrow as pa

from cdckit.model.errors import UnknownTable
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, Cascade, Doubt, Reversal, Source
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.store.cache import Cache
from cdckit.store.catalog import Catalog, Contents
from cdckit.store.segments import EXPIRED, SHADOW, Segment


@dataclass(eq=False)
class Life:
    """One table, under whichever names it had."""

    source: Source
    versions: list[Version] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    reversals: list[Reversal] = field(default_factory=list)
    cascades: list[Cascade] = field(default_factory=list)  # into this table
    parents: dict[int, "Life"] = field(default_factory=dict)

    def generation_ends(self, start: int = 0, through: int = NEVER) -> list[Version]:
        """Among the versions that overlap a stretch, the last of each generation."""
        versions = [version for version in self.versions if version.end > start and version.start <= through]
        return [
            version
            for version, following in zip_longest(versions, versions[1:])
            if not following or following.begins_empty
        ]

    def generation(self, version: Version) -> list[Version]:
        """The versions whose rows can live on into this one, ending with it."""
        earlier = [other for other in self.versions if other.start <= version.start and other.end <= version.end]
        return earlier[max((i for i, other in enumerate(earlier) if other.begins_empty), default=0) :]

    def doubts_at(self, seq: int) -> list[Doubt]:
        return [doubt for doubt in self.doubts if doubt.start <= seq < doubt.end]

    def unseen_until(self, seq: int) -> int:
        """As seen from `seq`, rows last written before this may have changed since."""
        return max((min(doubt.unseen_until, seq) for doubt in self.doubts_at(seq) if not doubt.derived), default=0)


@lru_cache(maxsize=4)
def _by_name(contents: Contents) -> dict[str, list[tuple[Life, Version]]]:
    named = defaultdict(list)
    for source in contents.sources.values():
        lives: dict[int, Life] = defaultdict(lambda source=source: Life(source))  # type: ignore[misc]
        for version in source.versions:
            lives[version.table_id].versions.append(version)
            if not version.name.startswith(SHADOW):
                named[version.name].append((lives[version.table_id], version))
        for doubt in source.doubts:
            lives[doubt.table_id].doubts.append(doubt)
        for reversal in source.reversals:
            lives[reversal.table_id].reversals.append(reversal)
        for cascade in source.cascades:
            lives[cascade.child].cascades.append(cascade)
            lives[cascade.child].parents[cascade.parent] = lives[cascade.parent]
    return {name: sorted(named[name], key=lambda pair: (pair[1].start, pair[1].end)) for name in sorted(named)}


@lru_cache(maxsize=4)
def _shards(contents: Contents) -> dict[str, list[str]]:
    groups = defaultdict(list)
    named = _by_name(contents)
    for name in named:
        groups[re.sub(contents.settings.shards, "", name)].append(name)
    # Positions of different sources cannot be compared, so their tables stay apart.
    one_source = (name for name, members in groups.items() if len({named[m][0][0].source.id for m in members}) == 1)
    return {name: groups[name] for name in one_source if groups[name] != [name]}


class View:
    def __init__(self, catalog: Catalog, engine: Callable[[], duckdb.DuckDBPyConnection]) -> None:
        self.catalog = catalog
        self._engine = engine
        self.contents, self._lease = catalog.lease()
        self.cache = Cache(catalog)
        self.named = _by_name(self.contents)  # the tables that bore each name, in order
        self.shards = _shards(self.contents)  # by the name of the table that they fold into

    @property
    def tables(self) -> list[str]:
        """The names to list. A shard can still be asked for by its own."""
        hidden = {shard for shards in self.shards.values() for shard in shards}
        return sorted((self.named.keys() - hidden) | self.shards.keys())

    def fold(self, pattern: str) -> None:
        """In this view only, fold shards by another pattern than the store's."""
        self.shards = _shards(replace(self.contents, settings=replace(self.contents.settings, shards=pattern)))

    def members(self, name: str) -> list[str]:
        return self.shards.get(name, [name])

    def latest(self, name: str) -> tuple[Life, Version]:
        return max((self.named[member][-1] for member in self.members(name)), key=lambda bearer: bearer[1].end)

    def find(self, given: str) -> str | None:
        """A table's full name. The database may be left out, and letter case ignored, where that leaves one table."""
        if given in self.named or given in self.shards:
            return given
        for fold in (str, str.lower):
            matches = [name for name in self.named | self.shards if fold(f".{name}").endswith(fold(f".{given}"))]
            if len(matches) > 1:
                raise UnknownTable(f"{given!r} could be {' or '.join(matches[:5])}. Give the full name.")
            if matches:
                return matches[0]
        return None

    def full_name(self, given: str) -> str:
        if name := self.find(given):
            return name
        close = difflib.get_close_matches(given, self.tables, 1)
        advice = f"Did you mean {close[0]}?" if close else "tables() lists them." if self.named else "Capture a log."
        raise UnknownTable(f"The store has no table {given!r}. {advice}")

    def source_of(self, name: str) -> Source:
        return self.latest(name)[0].source

    def segments(self, source: Source, table: str) -> list[Segment]:
        return self.contents.segments.get((source.id, table), [])

    def all_segments(self, source: Source) -> list[list[Segment]]:
        """By table."""
        chains = self.contents.segments.items()
        return [chain for (owner, table), chain in chains if owner == source.id and not table.startswith(EXPIRED)]

    def segments_of(self, source: Source, version: Version) -> list[Segment]:
        segments = self.segments(source, version.name)
        start, stop = (bisect_left(segments, seq, key=lambda s: s.first) for seq in (version.start, version.end))
        return [s for s in segments[start:stop] if not (version.ignores_snapshot and "snapshot" in s.ops)]

    def scan(self, segments: Iterable[Segment]) -> str:
        listed = list(segments)
        differ = any(segment.fields != listed[0].fields for segment in listed)
        return self.read(*(self.catalog.locate(segment.path) for segment in listed), differ=differ)

    def read(self, *paths: str, differ: bool = False) -> str:
        listed = ", ".join(quoting.path(glob.escape(path)) for path in paths)
        return f"read_parquet([{listed}], union_by_name = {differ}, hive_partitioning = false)"

    def arrow(self, sql: str) -> pa.Table:
        with reporting_failures():
            return self.relation(sql).to_arrow_table()

    def relation(self, sql: str) -> duckdb.DuckDBPyRelation:
        """On a connection of its own, so that results and threads do not disturb each other."""
        with reporting_failures():
            return self.connect().sql(sql)

    def connect(self) -> duckdb.DuckDBPyConnection:
        return self._engine().cursor()

    def from_arrow(self, table: pa.Table) -> duckdb.DuckDBPyRelation:
        return self.connect().from_arrow(table)

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with reporting_failures():
            return self.connect().execute(sql).fetchall()  # a relation would be bound twice
