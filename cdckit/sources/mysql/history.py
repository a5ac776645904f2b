"""Turn what a MySQL log says about its tables into schema versions and doubts."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from cdckit.model.schema import Column, Inherited, Version
from cdckit.model.timeline import Doubt, SchemaChange
from cdckit.sources.mysql.alter import Altered, Mismatch, alter
from cdckit.sources.mysql.definitions import TableDefinition, TableName
from cdckit.sources.mysql.facts import Blind, Facts, GivenTable, Sighting
from cdckit.sources.mysql.lineage import Lineage, Phase, Tracer
from cdckit.sources.mysql.placement import RETYPED, UNNAMED, Known, Placer, unexplained_text
from cdckit.sources.mysql.statements import AlterTable, Unreadable

GIVE_SCHEMA = "Capture again with schema=FILE (--schema), where FILE is the output of `mysqldump --no-data`"

_EARLIER_LOGS = "Capture the earlier binlogs, back to its CREATE TABLE or a TRUNCATE."
_REMEDIES = {
    UNNAMED: f"{GIVE_SCHEMA}, or capture the binlog that has its CREATE TABLE.",
    RETYPED: "Give a schema from before that statement, and its moment as schema_at (--schema-at).",
}
_NOTHING = Known(TableDefinition(()), UNNAMED)
_SCHEMA_CHANGES = ("create", "alter", "rename", "truncate", "unreadable")


class History:
    def __init__(
        self,
        facts: Facts,
        sightings: Sequence[Sighting],
        blind: Sequence[Blind],
        full_name: Callable[[TableName], str],
    ) -> None:
        self.versions: list[Version] = []
        self.doubts: list[Doubt] = []
        self.schema_changes: list[SchemaChange] = []
        self.unnamed: set[str] = set()
        self._full_name = full_name
        self._placer = Placer(facts.statements)
        self._phases: dict[TableName, list[Phase]] = defaultdict(list)
        tracer = Tracer(facts, sightings, blind)
        given: dict[str, list[GivenTable]] = defaultdict(list)
        for table in facts.given:
            given[tracer.fold(table.name).table].append(replace(table, name=tracer.fold(table.name)))
        named = {phase.name for lineage in tracer.lineages for phase in lineage.phases}
        for table in facts.given:
            if table.name.database and tracer.fold(table.name) not in named:
                tracer.find(table.name)
        for lineage in tracer.lineages:
            self._placer.place(lineage, list(_given_for(lineage, given)))
            self._describe(lineage)
        for phases in self._phases.values():
            phases.sort(key=lambda phase: phase.start)
        self.misfits = {table.name for table, misfit in self._placer.misfits.items() if misfit}

    def definition_at(self, name: TableName, seq: int) -> TableDefinition:
        """Of the rows sighted there."""
        phases = self._phases[name]
        return self._placer.known[phases[bisect_right(phases, seq, key=lambda phase: phase.start) - 1]].table

    def _describe(self, lineage: Lineage) -> None:
        ids, blind = count(1), list(lineage.blind)
        before, version = _NOTHING, None
        for phase, end in lineage.intervals():
            known, name = self._placer.known.get(phase, _NOTHING), self._full_name(phase.name)
            if phase.sightings:
                self._phases[phase.name].append(phase)
            altered = _altered(before, phase, known)
            columns = _columns(known.table, version.columns if version else (), altered, ids)
            key = tuple(columns[position].id for position in _key_positions(known.table, phase))
            following = Version(lineage.id, name, phase.start, end, columns, key, phase.kind in ("create", "truncate"))
            if version and _continues(version, following):
                version = self.versions[-1] = replace(version, end=end)
            else:
                self.versions.append(version := following)
            if cause := _why_rows_are_unknown(lineage, phase, altered):
                blind.append(Blind(phase.start, phase.start, cause, _EARLIER_LOGS if phase.kind == "unseen" else ""))
            self.doubts += (Doubt(lineage.id, phase.start, end, *why) for why in _why_shape_is_unknown(phase, known))
            if known.problem == UNNAMED and phase.sightings:
                self.unnamed.add(name)
            if (logged := phase.logged) and phase.kind in _SCHEMA_CHANGES:
                kind = phase.kind.replace("unreadable", "alter")
                self.schema_changes.append(
                    SchemaChange(lineage.id, name, logged.seq, logged.ts, logged.txn, kind, logged.text)
                )
            before = known
        if logged := lineage.dropped_by:
            self.schema_changes.append(
                SchemaChange(lineage.id, name, logged.seq, logged.ts, logged.txn, "drop", logged.text)
            )
        ends = [*(phase.start for phase in lineage.phases if phase.kind == "truncate"), lineage.end]
        for stretch in blind:
            end = next((end for end in ends if end > stretch.seq), lineage.end)
            self.doubts.append(Doubt(lineage.id, stretch.seq, end, stretch.cause, stretch.remedy, stretch.until))


def _given_for(lineage: Lineage, given: dict[str, list[GivenTable]]) -> Iterator[GivenTable]:
    for name in dict.fromkeys(phase.name for phase in reversed(lineage.phases)):
        yield from (table for table in given.get(name.table, ()) if table.name.database in ("", name.database))


def _altered(before: Known, phase: Phase, known: Known) -> Altered | None:
    """Where each column came from, or None if that is not known."""
    old, new = before.table.columns, known.table.columns
    statement = phase.logged and phase.logged.statement
    if phase.kind == "alter" and phase.logged and isinstance(statement, AlterTable):
        try:
            altered = alter(before.table, statement, phase.logged.session)
        except Mismatch:
            return None
        return altered if [c.name for c in altered.table.columns] == [c.name for c in new] else None
    if [(c.name, c.type.engine_type) for c in old] == [(c.name, c.type.engine_type) for c in new]:
        return Altered(known.table, tuple((position, Inherited.KEPT) for position in range(len(new))), None)
    return None


def _columns(
    table: TableDefinition, earlier: tuple[Column, ...], altered: Altered | None, ids: Iterator[int]
) -> tuple[Column, ...]:
    alike = {(column.name, column.type): position for position, column in enumerate(earlier)}
    columns = []
    for position, defined in enumerate(table.columns):
        type = defined.type.engine_type
        origin, inherited = (
            altered.origins[position] if altered else (alike.get((defined.name, type)), Inherited.UNKNOWN)
        )
        column_id = next(ids) if origin is None else earlier[origin].id
        columns.append(Column(column_id, defined.name, type, defined.default, inherited))
    return tuple(columns)


def _key_positions(table: TableDefinition, phase: Phase) -> list[int]:
    """The declared key, unless before-images show that the server finds rows by other columns."""
    names = [column.name for column in table.columns]
    key = [names.index(name) for name in table.key]
    left_out = {position for sighting in phase.sightings for position in sighting.not_in_before}
    if left_out and (not key or left_out.intersection(key)):
        return [position for position in range(len(names)) if position not in left_out]
    return key


def _continues(version: Version, following: Version) -> bool:
    kept = tuple(replace(column, inherited=Inherited.KEPT) for column in version.columns)
    return not following.begins_empty and (version.name, kept, version.key) == (
        following.name,
        following.columns,
        following.key,
    )


def _why_rows_are_unknown(lineage: Lineage, phase: Phase, altered: Altered | None) -> str | None:
    statement = phase.logged and phase.logged.statement
    if phase.kind == "unseen":
        if lineage.maybe_created_by:
            return "it may be older than the log: the server logs CREATE TABLE IF NOT EXISTS even if it did nothing"
        return "it existed before the captured log starts" if phase.start == 0 else "the log lacks its CREATE TABLE"
    if phase.kind == "unreadable":
        problem = statement.problem if isinstance(statement, Unreadable) else "the server reported an error"
        return f"a DDL statement on it cannot be followed ({problem})"
    if altered:
        return altered.lost
    if phase.kind == "alter":
        return "an ALTER TABLE does not fit what is known of its columns"
    return None if phase.kind in ("create", "truncate", "gap") else "its columns changed with no DDL in the log"


def _why_shape_is_unknown(phase: Phase, known: Known) -> Iterator[tuple[str, str]]:
    if known.problem:
        yield known.problem, _REMEDIES[known.problem]
    if columns := unexplained_text(phase, known.table):
        yield f"the log does not give the character set of {columns[0]}, and it is not UTF-8", f"{GIVE_SCHEMA}."
    if known.table.system_versioned:
        yield "it is system-versioned, so the log mixes its current and its past rows", "Use changes()."
