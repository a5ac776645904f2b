"""Tell when more rows leave the tables' history as it is, so that a follower need not work it out at every commit."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cdckit.model.timeline import NEVER, Doubt
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.facts import Blind, Facts, RowShape, Sighting


@dataclass
class _Habits:
    shape: RowShape
    traits: set[Hashable]
    last: int  # seq


class Routine:
    """What each table's rows have been like since anything else happened."""

    def __init__(
        self, facts: Facts, blind: Sequence[Blind], end: int, sightings: Iterable[Sighting], doubts: Iterable[Doubt]
    ) -> None:
        self._outline = _outline(facts, blind, end)
        self._habits: dict[TableName, _Habits] = {}
        sightings = sorted(sightings, key=lambda sighting: sighting.seq)
        extents = {end, *(sighting.last for sighting in sightings)}
        if any(doubt.end == NEVER and doubt.unseen_until in extents for doubt in doubts):
            self._outline = None  # a doubt grows with the rows
            return
        marks = [logged.seq for logged in facts.statements] + [snapshot.seq for snapshot in facts.snapshots]
        quiet_since = max([0, *marks, *(stretch.until for stretch in blind if not stretch.hides)])
        for sighting in (sighting for sighting in sightings if sighting.seq > quiet_since):
            habits = self._habits.get(sighting.table)
            traits = habits.traits if habits and habits.shape is sighting.shape else set()
            self._habits[sighting.table] = _Habits(sighting.shape, traits.union(_traits(sighting)), sighting.last)

    def continues(self, table: TableName, shape: RowShape, seq: int) -> bool:
        habits = self._habits.get(table)
        return bool(habits and habits.shape is shape and seq > habits.last)

    def covers(self, facts: Facts, blind: Sequence[Blind], end: int, sightings: Iterable[Sighting]) -> bool:
        return self._outline == _outline(facts, blind, end) and all(
            self.continues(each.table, each.shape, each.seq) and self._habits[each.table].traits >= set(_traits(each))
            for each in sightings
        )


def _outline(facts: Facts, blind: Sequence[Blind], end: int) -> object:
    """Tables that are left out are hidden up to the log's end, wherever that is."""
    return (
        [len(listed) for listed in (facts.statements, facts.incidents, facts.snapshots, facts.given, facts.routines)],
        (facts.insight, frozenset(facts.rowless)),
        [writes.last for writes in facts.writes],
        [(each.seq, NEVER if each.hides and each.until == end else each.until, each.removals) for each in blind],
    )


def _traits(sighting: Sighting) -> Iterator[Hashable]:
    """Whatever the history asks of a sighting, but for its extent."""
    yield from (("garbled", position) for position in sighting.garbled)
    yield from (("lacking", position) for position in sighting.lacking)
    for removes in {False, sighting.removes}:
        yield from (("rows", removes), ("deletes" if sighting.deletes else "rows", removes))
        yield from (("changed", position, removes) for position in sighting.changed)
        yield from (("left out", position, removes) for position in sighting.not_in_before)
