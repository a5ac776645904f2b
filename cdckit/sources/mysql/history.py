"""Turn what a MySQL log says about its tables into schema versions, doubts, cascades and reversals."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

from cdckit.model.schema import Column, Inherited, Version
from cdckit.model.timeline import NEVER, STEPS, Doubt, Reversal, SchemaChange
from cdckit.sources.mysql.alter import Altered, Mismatch, alter
from cdckit.sources.mysql.definitions import ColumnDefinition, TableDefinition, TableName
from cdckit.sources.mysql.facts import Blind, Facts, GivenTable, LoggedStatement, Sighting
from cdckit.sources.mysql.foreign_keys import INCLUDE_PARENT, ForeignKeys
from cdckit.sources.mysql.lineage import Lineage, Phase, Tracer
from cdckit.sources.mysql.placement import RETYPED, UNNAMED, Known, Placer, unexplained_text
from cdckit.sources.mysql.statements import AlterTable, Unreadable

GIVE_SCHEMA = "Capture again with schema=FILE (--schema), where FILE is the output of `mysqldump --no-data`"

_TAKE_A_DUMP = "a dump made with `mysqldump --single-transaction --source-data=2`"
_EARLIER_LOGS = (
    'Capture the earlier binlogs (from a server, with since="earliest", --since earliest), back to its CREATE TABLE '
    f"or as far as a snapshot can be undone; or capture {_TAKE_A_DUMP}."
)
_LATER_DUMP = f"For later states, capture {_TAKE_A_DUMP}."
_FULL_METADATA = "Capture the log of its CREATE TABLE or a new snapshot, or log with binlog_row_metadata=FULL."
_REMEDIES = {
    UNNAMED: f"{GIVE_SCHEMA} (with schema_at, if DDL lies between), or capture the log of its CREATE TABLE.",
    RETYPED: "Give a schema from before that statement, and its moment as schema_at (--schema-at).",
}
_NO_SNAPSHOTS = ("myisam", "aria", "memory", "csv", "archive")
_NOTHING = Known(TableDefinition(()), UNNAMED)
_SCHEMA_CHANGES = ("create", "alter", "rename", "truncate", "unreadable")


class History:
    def __init__(
        self,
        facts: Facts,
        sightings: Sequence[Sighting],
        blind: Sequence[Blind],
        full_name: Callable[[TableName], str],
        log_start: int = 0,
    ) -> None:
        self.versions: list[Version] = []
        self.doubts: list[Doubt] = []
        self.schema_changes: list[SchemaChange] = []
        self.reversals: list[Reversal] = []
        self.unnamed: set[str] = set()
        self._full_name, self._log_start = full_name, log_start
        self._placer = Placer(facts.statements)
        self._phases: dict[TableName, list[Phase]] = defaultdict(list)
        self._versions: dict[Phase, Version] = {}
        tracer = Tracer(facts, sightings, blind)
        given: dict[str, list[GivenTable]] = defaultdict(list)
        named = {phase.name for lineage in tracer.lineages for phase in lineage.phases}
        for table in (replace(table, name=tracer.fold(table.name)) for table in facts.given):
            given[table.name.table].append(table)
            if table.name.database and table.name not in named:
                tracer.find(table.name)
        for lineage in tracer.lineages:
            self._placer.place(lineage, list(_given_for(lineage, given)))
            self._describe(lineage)
        self._lineages = {lineage.id: lineage for lineage in tracer.lineages}
        self.cascades = ForeignKeys(tracer, self._placer.known, self._versions, blind).cascades
        for lineage in tracer.lineages:
            self._conclude(lineage)
        for phases in self._phases.values():
            phases.sort(key=lambda phase: phase.start)
        self.misfits = {table.name for table, misfit in self._placer.misfits.items() if misfit}

    def definition_at(self, name: TableName, seq: int) -> TableDefinition:
        """Of the rows sighted there."""
        phases = self._phases[name]
        return self._placer.known[phases[bisect_right(phases, seq, key=lambda phase: phase.start) - 1]].table

    @cached_property
    def want_snapshots(self) -> dict[TableName, bool]:
        """For each table that exists at the log's end, whether a snapshot would make more of it known."""
        alive = (lineage for lineage in self._lineages.values() if lineage.end == NEVER)
        return {lineage.phases[-1].name: self._wants_snapshot(lineage) for lineage in alive}

    def _wants_snapshot(self, lineage: Lineage) -> bool:
        starts = [index for index, phase in enumerate(lineage.phases) if self._versions[phase].begins_empty]
        if not starts:
            return True
        phases = lineage.phases[starts[-1] :]
        if any(stretch.until >= phases[0].start and stretch.remedy != INCLUDE_PARENT for stretch in lineage.blind):
            return True
        last = self._placer.known.get(phases[-1], _NOTHING)
        if last.problem or unexplained_text(phases[-1], last.table):
            return True
        kept, has_rows = {column.id for column in self._versions[phases[-1]].columns}, False
        for phase in phases:
            if has_rows and any(
                c.id in kept and c.inherited == Inherited.UNKNOWN for c in self._versions[phase].columns
            ):
                return True
            has_rows = has_rows or bool(phase.sightings)
        return False

    def _describe(self, lineage: Lineage) -> None:
        ids, before, version, emptied = count(1), _NOTHING, None, 0
        for phase, end in lineage.intervals():
            known, name = self._placer.known.get(phase, _NOTHING), self._full_name(phase.name)
            if phase.sightings:
                self._phases[phase.name].append(phase)
            altered = _altered(before, phase, known)
            columns = _columns(before, known, version.columns if version else (), altered, ids)
            key = tuple(columns[position].id for position in _key_positions(known.table, phase))
            # A dump rounds FLOATs and leaves generated columns out, so an unbroken log knows better.
            unbroken = altered and not before.problem and not any(emptied <= b.seq < phase.start for b in lineage.blind)
            surplus = phase.from_dump and bool(unbroken) and _dump_loses_values(known.table)
            begins = phase.kind in ("create", "truncate", "snapshot") and not surplus
            following = Version(lineage.id, name, phase.start, end, columns, key, begins, ignores_snapshot=surplus)
            following = replace(following, path=tuple(phase.name))
            if version and _continues(version, following):
                version = self.versions[-1] = replace(version, end=end)
            else:
                self.versions.append(version := following)
            if before.problem and not known.problem and not begins and altered:  # its rows were read under doubt
                lineage.blind.append(Blind(phase.start, phase.start, before.problem, _REMEDIES[before.problem]))
            self._versions[phase], before, emptied = following, known, phase.start if begins else emptied
            if cause := _why_rows_are_unknown(lineage, phase, altered):
                lineage.blind.append(
                    Blind(phase.start, phase.start, cause, _EARLIER_LOGS if phase.kind == "unseen" else "")
                )
            if known.problem == UNNAMED and phase.sightings:
                self.unnamed.add(name)
            if phase.logged and phase.kind in _SCHEMA_CHANGES:
                self._note(lineage, name, phase.logged, phase.kind.replace("unreadable", "alter"))
        if lineage.dropped_by:
            self._note(lineage, name, lineage.dropped_by, "drop")

    def _note(self, lineage: Lineage, name: str, logged: LoggedStatement, kind: str) -> None:
        self.schema_changes.append(SchemaChange(lineage.id, name, logged.seq, logged.ts, logged.txn, kind, logged.text))

    def _conclude(self, lineage: Lineage) -> None:
        unsure = [
            Doubt(lineage.id, phase.start, end, cause, remedy)
            for phase, end in lineage.intervals()
            for cause, remedy in _why_shape_is_unknown(phase, self._placer.known.get(phase, _NOTHING))
        ]
        for phase in lineage.phases:
            table = self._placer.known.get(phase, _NOTHING).table
            lineage.blind += [*_unsure_members(phase, table), *_stale_virtual_columns(phase, table)]
        starts = [phase for phase in lineage.phases if self._versions[phase].begins_empty]
        for phase in (phase for phase in starts if phase.kind == "snapshot"):
            if phase.from_dump:
                self._doubt_dumped_rows(lineage, phase)
            # Backwards, the way is clear until the last thing that was not seen, or that leaves no before-image.
            obstacles = [
                self._log_start,
                lineage.phases[0].start,
                *(other.start for other in starts if other.start < phase.start),
            ]
            obstacles += [stretch.until + 1 for stretch in lineage.blind if stretch.seq < phase.start]
            obstacles += [doubt.end for doubt in unsure if doubt.start < phase.start]
            obstacles += [last + 1 for first, last in self._unlogged_cascades(lineage.id, set()) if first < phase.start]
            if max(obstacles) < phase.start:
                self.reversals.append(Reversal(lineage.id, max(obstacles), phase.start))
        for stretch in lineage.blind:
            end = next((phase.start for phase in starts if phase.start > stretch.seq), lineage.end)
            reason = stretch.cause, stretch.remedy or _LATER_DUMP
            self.doubts.append(Doubt(lineage.id, stretch.seq, end, *reason, stretch.until, stretch.derived))
            if end < lineage.end and end <= stretch.until:  # the stretch goes on past the new start
                later = next((phase.start for phase in starts if phase.start > stretch.until), lineage.end)
                self.doubts.append(replace(self.doubts[-1], start=end + (STEPS - end % STEPS), end=later))
        self.doubts += unsure

    def _unlogged_cascades(self, child: int, seen: set[int]) -> Iterator[tuple[int, int]]:
        """The stretches in which a parent's change may have reached rows that nothing shows."""
        seen.add(child)
        for cascade in (cascade for cascade in self.cascades if cascade.child == child):
            for phase in self._lineages[cascade.parent].phases:
                ids = [column.id for column in self._versions[phase].columns]
                for sighting in phase.sightings:
                    changed = {ids[position] for position in sighting.changed if position < len(ids)}
                    updates = cascade.on_update != "restrict" and changed.intersection(cascade.parent_columns)
                    if sighting.removes and (updates or (sighting.deletes and cascade.on_delete != "restrict")):
                        yield sighting.seq, sighting.last
            if cascade.parent not in seen:
                yield from self._unlogged_cascades(cascade.parent, seen)

    def _doubt_dumped_rows(self, lineage: Lineage, phase: Phase) -> None:
        table = self._placer.known[phase].table
        sightings = [sighting for each in lineage.phases for sighting in each.sightings if sighting.last]
        if any(column.type.name == "float" and column.name in (table.key or [column.name]) for column in table.columns):
            cause = "its rows are told apart by a FLOAT, which a dump rounds"
            lineage.blind += [Blind(s.seq, s.last, cause, _EARLIER_LOGS) for s in sightings if s.deletes or s.changed]
        if table.engine in _NO_SNAPSHOTS and not table.key:
            cause = f"it has no key, and a dump of a {table.engine} table may already hold these later changes"
            lineage.blind += [Blind(s.seq, s.last, cause, _EARLIER_LOGS) for s in sightings if s.seq > phase.start]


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
    before: Known, known: Known, earlier: tuple[Column, ...], altered: Altered | None, ids: Iterator[int]
) -> tuple[Column, ...]:
    alike = {(column.name, column.type): position for position, column in enumerate(earlier)}
    columns = []
    for position, defined in enumerate(known.table.columns):
        type = defined.type.engine_type
        origin, inherited = (
            altered.origins[position] if altered else (alike.get((defined.name, type)), Inherited.UNKNOWN)
        )
        column_id = next(ids) if origin is None else earlier[origin].id
        native = replace(defined.native, guessed=bool(known.problem))
        column = Column(column_id, defined.name, type, defined.default, inherited, native=native)
        old = before.table.columns[origin] if altered and origin is not None else None
        if old and inherited == Inherited.UNKNOWN and _only_reorders_set(old, defined):
            column = replace(column, inherited=Inherited.KEPT, reordered=defined.type.members)
        columns.append(column)
    return tuple(columns)


def _only_reorders_set(old: ColumnDefinition, new: ColumnDefinition) -> bool:
    """A SET keeps its members by name, and prints them in the order of its definition."""
    keeps_members = old.type.name == "set" and set(old.type.members) <= set(new.type.members) - {""}
    plain = not (old.generated or new.generated) and (new.nullable or not old.nullable)
    return keeps_members and plain and new.type == replace(old.type, members=new.type.members)


def _key_positions(table: TableDefinition, phase: Phase) -> list[int]:
    """The declared key, unless before-images show that the server finds rows by other columns."""
    names = [column.name for column in table.columns]
    key = [names.index(name) for name in table.key]
    left_out = {position for sighting in phase.sightings for position in sighting.not_in_before}
    if left_out and (not key or left_out.intersection(key)):
        return [position for position in range(len(names)) if position not in left_out]
    return key


def _continues(version: Version, following: Version) -> bool:
    kept = tuple(replace(column, inherited=Inherited.KEPT, reordered=()) for column in version.columns)
    same = (version.name, kept, version.key) == (following.name, following.columns, following.key)
    return same and not following.begins_empty and not following.ignores_snapshot


def _dump_loses_values(table: TableDefinition) -> bool:
    return any(column.generated or column.type.name == "float" for column in table.columns)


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
    return (
        None
        if phase.kind in ("create", "truncate", "gap", "snapshot")
        else "its columns changed with no DDL in the log"
    )


def _unsure_members(phase: Phase, table: TableDefinition) -> Iterator[Blind]:
    for position, column in enumerate(table.columns):
        if column.type.unsure:
            cause = f"a `?` in a member of {column.name} may stand for a character that the server does not print"
            yield from (Blind(s.seq, s.last, cause, _FULL_METADATA) for s in phase.sightings if position in s.garbled)


def _stale_virtual_columns(phase: Phase, table: TableDefinition) -> Iterator[Blind]:
    """MariaDB leaves one out of a MINIMAL image even if its value has changed."""
    for position, column in enumerate(table.columns):
        if column.virtual:
            cause = f"MariaDB left the virtual column {column.name} out of its row images"
            remedy = "Set binlog_row_image=FULL on the server, and capture the server or a new dump."
            stale = (sighting for sighting in phase.sightings if position in sighting.lacking)
            yield from (Blind(sighting.seq, sighting.last, cause, remedy, derived=True) for sighting in stale)


def _why_shape_is_unknown(phase: Phase, known: Known) -> Iterator[tuple[str, str]]:
    if known.problem:
        yield known.problem, _REMEDIES[known.problem]
    if columns := unexplained_text(phase, known.table):
        yield f"the log does not give the character set of {columns[0]}, and it is not UTF-8", f"{GIVE_SCHEMA}."
    if known.table.system_versioned:
        yield "it is system-versioned, so the log mixes its current and its past rows", "Use changes()."
