"""Follow a column to wherever else its values lie: its other names, its table's, and the table's copies and shards."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from cdckit.model.schema import Version
from cdckit.model.timeline import Cascade
from cdckit.store.segments import BASE, SHADOW, Segment

Place = tuple[str, str]  # a table's name, and a column's in lower case

# Tools that alter a table online fill a copy under such a name and swap it in: gh-ost, pt-online-schema-change, LHM.
_COPY = re.compile(r"(^|\.)(?:_+([^.]+?)(?:_\d{14})?_(?:gho|del|new|old)|lhm(?:n|a[_\d]*\d)_([^.]+))$")


@lru_cache(maxsize=1 << 14)
def is_copy(table: str) -> bool:
    return bool(_COPY.search(table))


@lru_cache(maxsize=1 << 14)
def spellings(table: str, shards: str = "") -> frozenset[str]:
    """Its own name, that of the table which it is a copy of, and that of the table which it folds into."""
    original = _COPY.sub(r"\1\2\3", table)
    return frozenset({table, original, re.sub(shards, "", original)})


def lives(versions: Iterable[Version]) -> dict[int, list[Version]]:
    """Each table's versions, by its id."""
    found = defaultdict(list)
    for version in versions:
        found[version.table_id].append(version)
    return found


def version_of(segment: Segment, versions: Iterable[Version]) -> Version | None:
    """Base rows have a version to themselves, which ends at the horizon."""
    table = segment.table.removeprefix(SHADOW)
    fitting = [v for v in versions if v.name == table and v.start <= segment.first < v.end]
    return (fitting[-1] if segment.note == BASE else fitting[0]) if fitting else None


def generation_end(life: Sequence[Version], seq: int) -> int:
    """Where the rows that a table has at `seq` are next all replaced."""
    return next((version.start for version in life if version.begins_empty and version.start > seq), life[-1].end)


def with_copies(versions: Iterable[Version], table: str) -> list[list[Version]]:
    """The tables that bore a name, their copies, and the tables that they were copied from."""
    every, found = lives(versions), dict[int, list[Version]]()
    bearers = [life for life in every.values() if any(table in spellings(version.name) for version in life)]
    while bearers:
        found |= {life[0].table_id: life for life in bearers}
        names = {version.name for life in found.values() for version in life}
        originals = {name for copy in names if is_copy(copy) for name in spellings(copy)}
        bearers = [
            life
            for table_id, life in every.items()
            if table_id not in found
            if any(v.name in originals or (is_copy(v.name) and names & spellings(v.name)) for v in life)
        ]
    return list(found.values())


class Kin:
    """Groups the places that hold the same values."""

    def __init__(self, versions: Iterable[Version], shards: str = "", cascades: Iterable[Cascade] = ()) -> None:
        self._lives = lives(versions)
        self._spellings: Callable[[str], frozenset[str]] = lambda table: spellings(table, shards)
        self._bearers: dict[str, list[Version]] = defaultdict(list)
        for version in (version for life in self._lives.values() for version in life):
            for name in self._spellings(version.name):
                self._bearers[name].append(version)
        self._references: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for cascade in cascades:
            for ours, theirs in zip(cascade.columns, cascade.parent_columns, strict=True):
                self._references[cascade.child, ours].append((cascade.parent, theirs))
                self._references[cascade.parent, theirs].append((cascade.child, ours))

    def of(self, start: Iterable[Place]) -> set[Place]:
        """Those that are in some version."""
        pending = [each for place in start for each in self._columns_at(place)]
        seen, places = set[tuple[int, int]](), set[Place]()
        while pending:
            if (column := pending.pop()) in seen:
                continue
            seen.add(column)
            pending += self._references.get(column, ())
            life = self._lives.get(column[0], ())
            for place in {(v.name, c.name.lower()) for v in life for c in v.columns if c.id == column[1]} - places:
                places.add(place)
                pending += self._columns_at(place)
        return places

    def _columns_at(self, place: Place) -> set[tuple[int, int]]:
        bearers = (version for name in self._spellings(place[0]) for version in self._bearers.get(name, ()))
        return {(v.table_id, c.id) for v in bearers for c in v.columns if c.name.lower() == place[1]}
