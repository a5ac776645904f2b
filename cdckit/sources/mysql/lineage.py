"""Follow each table through its names: when it was made, renamed, emptied and dropped, and what was not seen."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cdckit.model.timeline import NEVER
from cdckit.sources.mysql import statements as st
from cdckit.sources.mysql.charsets import charset_of_collation
from cdckit.sources.mysql.declarations import Charset
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.facts import Blind, DumpedShape, Facts, LoggedStatement, LoggedWrites, RowShape, Sighting
from cdckit.sources.mysql.merges import Merges, beneath

_UNKNOWN_CHARSET: Charset = (None, None)


@dataclass(eq=False, slots=True)
class Phase:
    """A stretch of a table's life with one name and one definition."""

    start: int
    name: TableName
    kind: str  # "unseen", "create", "alter", "rename", "truncate", "unreadable", "gap", "snapshot" or "reshaped"
    logged: LoggedStatement | None = None
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def shape(self) -> RowShape | None:
        return self.sightings[0].shape if self.sightings else None

    @property
    def from_dump(self) -> bool:
        return isinstance(self.shape, DumpedShape) and not self.shape.exact


@dataclass(eq=False, slots=True)
class Lineage:
    id: int
    phases: list[Phase]
    end: int = NEVER
    dropped_by: LoggedStatement | None = None
    blind: list[Blind] = field(default_factory=list)
    database_charset: Charset = _UNKNOWN_CHARSET
    like: Phase | None = None
    maybe_created_by: LoggedStatement | None = None

    def intervals(self) -> Iterable[tuple[Phase, int]]:
        return zip(self.phases, [*(phase.start for phase in self.phases[1:]), self.end], strict=True)


Fact = DumpedShape | LoggedStatement | LoggedWrites | Sighting | Blind


class Tracer:
    def __init__(self, facts: Facts, sightings: Sequence[Sighting], blind: Sequence[Blind]) -> None:
        self.lineages: list[Lineage] = []
        self.fold = _name_folding(facts, sightings)
        self._alive: dict[TableName, Lineage] = {}
        self._freed: dict[TableName | str, int] = {}  # when a name, or every name in a database, was last free
        self._charsets: dict[str, Charset] = {}
        self._given_charsets = facts.charsets
        self._insight, self._merges = facts.insight, Merges(facts)
        self._routines: dict[TableName, set[TableName]] = defaultdict(set)
        for routine in facts.routines:
            self._define(routine)
        self._blind = blind
        self._passed: list[Blind] = []
        self._last_gap = -1
        parsed = (logged.statement for logged in facts.statements)
        self._used = {self.fold(n) for s in parsed if s and not isinstance(s, st.DropTables) for n in s.tables}
        everything: list[Fact] = [*blind, *facts.statements, *facts.writes, *facts.snapshots, *sightings]
        for fact in sorted(everything, key=lambda fact: fact.first if isinstance(fact, LoggedWrites) else fact.seq):
            self._take(fact)

    def _take(self, fact: Fact) -> None:
        match fact:
            case Sighting():
                lineage = self.find(fact.table)
                if lineage.phases[-1].shape not in (None, fact.shape):
                    self._advance(lineage, Phase(fact.seq, fact.table, "reshaped"))
                lineage.phases[-1].sightings.append(fact)
            case DumpedShape():
                phase = Phase(fact.seq, self.fold(fact.name), "snapshot", None, [Sighting(fact.seq, fact.name, fact)])
                self._advance(self.find(fact.name), phase)
            case LoggedWrites():
                self._written(fact.first, fact.last, fact.tables, fact.mentions)
            case LoggedStatement():
                self._run(fact)
            case Blind():
                for name, lineage in self._alive.items():
                    if fact.hides is None:
                        self._advance(lineage, Phase(fact.seq, name, "gap"))
                    if _reaches(fact, lineage):
                        lineage.blind.append(fact)
                self._passed.append(fact)
                if fact.hides is None:
                    self._last_gap = fact.seq

    def find(self, name: TableName) -> Lineage:
        """The table that bears a name now. If there is none, it was made where the log does not reach."""
        name = self.fold(name)
        if name not in self._alive:
            freed = self._freed_at(name)
            lineage = self._begin(Phase(0 if freed is None else max(freed + 1, self._last_gap), name, "unseen"))
            lineage.blind += [blind for blind in self._passed if blind.seq > (freed or 0) and _reaches(blind, lineage)]
        return self._alive[name]

    def _freed_at(self, name: TableName) -> int | None:
        return max((self._freed[key] for key in (name, name.database) if key in self._freed), default=None)

    def _begin(self, phase: Phase) -> Lineage:
        lineage = self._alive[phase.name] = Lineage(len(self.lineages) + 1, [phase])
        lineage.database_charset = (self._given_charsets | self._charsets).get(phase.name.database, _UNKNOWN_CHARSET)
        self.lineages.append(lineage)
        self._hide(lineage, phase)
        return lineage

    def _hide(self, lineage: Lineage, phase: Phase) -> None:
        """A table that takes a name in mid-stretch is hidden from there on, if the name is."""
        for blind in self._blind:
            if blind.hides and blind.seq <= phase.start <= blind.until and _reaches(blind, lineage):
                lineage.blind.append(Blind(phase.start, blind.until, blind.cause, blind.remedy, blind.hides))

    def _advance(self, lineage: Lineage, phase: Phase) -> None:
        lineage.phases.append(phase)
        if phase.kind == "rename":
            lineage.blind = [
                replace(blind, until=min(blind.until, phase.start)) if blind.hides else blind for blind in lineage.blind
            ]
            self._hide(lineage, phase)

    def _drop(self, name: TableName, logged: LoggedStatement) -> None:
        if lineage := self._alive.pop(name, None):
            lineage.end, lineage.dropped_by = logged.seq, logged
        self._freed[name] = logged.seq

    def _drop_database(self, database: str, logged: LoggedStatement) -> None:
        for name in [name for name in self._alive if name.database == database]:
            self._drop(name, logged)
        self._freed[database] = logged.seq
        self._charsets.pop(database, None)

    def _rename(self, old: TableName, new: TableName, logged: LoggedStatement) -> None:
        if old != new:
            lineage = self.find(old)
            del self._alive[old]
            self._drop(new, logged)
            self._alive[new], self._freed[old] = lineage, logged.seq
            if old in self._routines:
                self._routines[new] |= self._routines[old]
            self._advance(lineage, Phase(logged.seq, new, "rename", logged))

    def _define(self, routine: st.Routine) -> None:
        self._routines[self.fold(routine.name)].update(map(self.fold, routine.writes))

    def _run(self, logged: LoggedStatement) -> None:
        statement, fold = logged.statement, self.fold
        match statement:
            case st.Routine():
                self._define(statement)
            case st.CreateDatabase() | st.AlterDatabase() | st.DropDatabase():
                self._run_on_database(statement, fold(TableName(statement.name, "")).database, logged)
            case st.DropTables():
                for name in map(fold, statement.tables):
                    # One that was never seen matters if its name is used later: it may have been there before.
                    if name in self._used and self._freed_at(name) is None:
                        self.find(name)
                    self._drop(name, logged)
            case _ if statement and (logged.failed or isinstance(statement, st.Unreadable)):
                for name in statement.tables:
                    self._advance(self.find(name), Phase(logged.seq, fold(name), "unreadable", logged))
            case st.CreateTable():
                self._create(statement, logged)
            case st.RenameTables():
                for old, new in statement.pairs:
                    self._rename(fold(old), fold(new), logged)
            case st.Truncate():
                if self._merges.holds(statement.name, logged.seq):
                    self._written(logged.seq, logged.seq, [statement.name], ())
                self._advance(self.find(statement.name), Phase(logged.seq, fold(statement.name), "truncate", logged))
            case st.AlterTable():
                self._merge(statement, logged.seq)
                self._advance(self.find(statement.name), Phase(logged.seq, fold(statement.name), "alter", logged))
                self._rename(fold(statement.name), fold(statement.new_name or statement.name), logged)
                cause = "it traded rows with a partition of another table, which the log does not list"
                for name in statement.others:
                    self.find(name).blind.append(Blind(logged.seq, logged.seq, cause, ""))

    def _run_on_database(self, statement: st.Statement, database: str, logged: LoggedStatement) -> None:
        if isinstance(statement, st.AlterDatabase):
            if statement.charset:
                self._charsets[database] = statement.charset, statement.collation
            return
        if isinstance(statement, st.CreateDatabase) and statement.if_not_exists:
            was_dropped = self._freed.get(database, -1) > self._last_gap and database not in self._charsets
            if not was_dropped and (logged.session.mariadb or not logged.took_effect):
                return
        self._drop_database(database, logged)
        if isinstance(statement, st.CreateDatabase):
            server = logged.session.server_collation
            inherited = (server and charset_of_collation(server), server)
            self._charsets[database] = (statement.charset, statement.collation) if statement.charset else inherited

    def _create(self, statement: st.CreateTable, logged: LoggedStatement) -> None:
        name = self.fold(statement.name)
        if statement.if_not_exists and not logged.took_effect:
            if name in self._alive:
                return
            if (freed := self._freed_at(name)) is None or freed < self._last_gap:
                self.find(name).maybe_created_by = logged
                return
        like = statement.like and self.find(statement.like).phases[-1]
        self._drop(name, logged)
        self._begin(Phase(logged.seq, name, "create", logged)).like = like or None
        self._merge(statement, logged.seq)
        if statement.from_select:
            self._written(logged.seq, logged.seq, [name], statement.mentions)

    def _merge(self, statement: st.CreateTable | st.AlterTable, seq: int) -> None:
        if tables := beneath(statement):
            self._define(st.Routine(statement.name, tables))
        elif isinstance(statement, st.CreateTable) and statement.like and self._merges.holds(statement.name, seq):
            self._define(st.Routine(statement.name, tuple(self._routines.get(self.fold(statement.like), ()))))

    def _written(self, first: int, last: int, tables: Iterable[TableName], mentions: Iterable[TableName]) -> None:
        targets = set(map(self.fold, tables))
        called = set(map(self.fold, mentions))
        reached, pending = set(targets), [*targets, *called]
        while pending:
            further = self._routines.get(pending.pop(), set()) - reached
            reached |= further
            pending += further
        cause = "it was written by a statement that the log holds as text, not as rows"
        blind = Blind(first, last, cause, "Set binlog_format=ROW on the server, and capture a new dump.", cascades=True)
        merged = bool(targets) and all(self._merges.holds(name, first) for name in targets)
        if merged:
            blind = replace(blind, cause="a MERGE table that may lie over it was written to", remedy="")
        anywhere = not merged and self._may_go_unseen(reached, called)
        cause = "a statement that the log holds as text may have reached it, by a trigger that the account cannot see"
        for name in sorted(reached.union(self._alive) if anywhere else reached):
            if name in targets or name in self._alive:
                self.find(name).blind.append(blind if name in reached else replace(blind, cause=cause))

    def _may_go_unseen(self, reached: set[TableName], called: set[TableName]) -> bool:
        """A trigger or routine that the account cannot read may write to a table of any database."""
        if not (insight := self._insight):
            return False
        if not insight.bodies and (not reached or any(name in self._routines for name in reached | called)):
            return bool(reached or called)
        return not all(insight.sees_triggers(name.database) or self._was_created(name) for name in reached)

    def _was_created(self, name: TableName) -> bool:
        """Where the log reaches, which then has its triggers too."""
        lineage = self._alive.get(name)
        return bool(lineage and lineage.phases[0].kind == "create" and lineage.phases[0].start > self._last_gap)


def _reaches(blind: Blind, lineage: Lineage) -> bool:
    return lineage.phases[0].start < blind.older_than and (not blind.hides or blind.hides(lineage.phases[-1].name))


def _name_folding(facts: Facts, sightings: Sequence[Sighting]) -> Callable[[TableName], TableName]:
    """With lower_case_table_names, DDL keeps the user's spelling while rows are logged under lower-case names."""

    def lower(name: TableName) -> TableName:
        return TableName(name.database.lower(), name.table.lower())

    seen = {sighting.table for sighting in sightings}
    parsed = [statement for logged in facts.statements if (statement := logged.statement)]
    created = {statement.name for statement in parsed if isinstance(statement, st.CreateTable)}
    renamed = {new for statement in parsed if isinstance(statement, st.RenameTables) for _, new in statement.pairs}
    made = created | renamed | {s.new_name for s in parsed if isinstance(s, st.AlterTable)}
    respelt = {lower(name) for statement in parsed for name in statement.tables if name != lower(name)}
    both = {lower(name) for name in created if name != lower(name)} & made
    folds = all(name == lower(name) for name in seen) and respelt & seen - both
    return lower if folds else lambda name: name
