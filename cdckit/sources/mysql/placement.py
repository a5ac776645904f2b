"""Give each phase of a table its definition: from DDL in the log, else from the user's schema, else from its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from cdckit.model.points import FileOffset, Hlc, Instant, Transactions, parse_point, split_id
from cdckit.model.timeline import NEVER, end_of
from cdckit.sources.mysql.alter import Mismatch, alter, create, renamed, revert
from cdckit.sources.mysql.charsets import charset_of_collation, max_bytes
from cdckit.sources.mysql.clauses import ChangeColumn, DropColumn, DropKey, RenameColumn
from cdckit.sources.mysql.definitions import TEXTS, TableDefinition
from cdckit.sources.mysql.facts import GivenTable, LoggedStatement, RowShape
from cdckit.sources.mysql.lineage import Lineage, Phase
from cdckit.sources.mysql.statements import AlterTable, CreateTable

UNNAMED = "the log does not give the names and types of its columns"
RETYPED = "its definition is known only from a later ALTER TABLE on, which hides what a column was before"


@dataclass(frozen=True, slots=True)
class Known:
    table: TableDefinition
    problem: str | None = None
    lost_key: bool = False  # it had a foreign key of which only the later DROP is known


Placement = dict[Phase, Known]


class Placer:
    """Call `place` on lineages in order, since CREATE TABLE ... LIKE looks at an earlier one."""

    def __init__(self, statements: Sequence[LoggedStatement]) -> None:
        self._statements = statements
        self.known: Placement = {}
        self.misfits: dict[GivenTable, bool] = {}  # of those that were tried: whether it fitted nowhere

    def place(self, lineage: Lineage, given: Sequence[GivenTable]) -> None:
        phases, first = lineage.phases, lineage.phases[0]
        self._place_after_gaps(phases)
        if first.logged and (created := self._created(lineage, first.logged, given)):
            self._settle(phases, 0, created)
        for index, phase in enumerate(phases):
            if phase.kind == "snapshot" and phase.shape:
                self._settle(phases, index, Known(phase.shape.definition()))
            elif phase in self.known and index and phases[index - 1] not in self.known:
                self.known |= self._spread(phases, index, self.known[phase])[0]
        for table in given:
            self._place_given(lineage, table)
        if lineage.maybe_created_by and (created := self._created(lineage, lineage.maybe_created_by, given)):
            self._settle(phases, 0, created)
        for named in (True, False):
            for index, phase in enumerate(phases):
                if phase not in self.known and phase.shape and phase.shape.named == named:
                    self._settle(phases, index, Known(phase.shape.definition(), None if named else UNNAMED))

    def _place_after_gaps(self, phases: list[Phase]) -> None:
        """DDL may lie in a gap, so after one a later snapshot knows better than anything earlier."""
        stop = len(phases)
        for start in reversed([index for index, phase in enumerate(phases) if phase.kind == "gap"]):
            later = next((index for index in range(start, stop) if phases[index].kind == "snapshot"), None)
            if later and (shape := phases[later].shape):
                placement = self._spread(phases[start:], later - start, Known(shape.definition()))[0]
                self.known |= {phase: known for phase, known in placement.items() if not known.problem}
            stop = start

    def _created(self, lineage: Lineage, logged: LoggedStatement, given: Sequence[GivenTable]) -> Known | None:
        statement = logged.statement
        if not isinstance(statement, CreateTable) or statement.from_select:
            return None
        if statement.like:
            model = self.known.get(lineage.like) if lineage.like else None
            return model and replace(model, table=replace(model.table, foreign_keys=()))
        try:
            table = create(statement, logged.session, *lineage.database_charset)
            if table.charset is None:
                table = create(statement, logged.session, *_likely_charset(table, lineage, logged, given))
        except Mismatch:
            return None
        return Known(table)

    def _settle(self, phases: list[Phase], index: int, known: Known) -> None:
        if phases[index] not in self.known:
            self.known |= self._spread(phases, index, known)[0]

    def _place_given(self, lineage: Lineage, given: GivenTable) -> None:
        """Try every moment of the table's life; the log rules out those at which the definition cannot have held."""
        options, tried = [], False
        earliest, latest = self._between_statements(given.at)
        for index, (phase, end) in enumerate(lineage.intervals()):
            named = given.name in (phase.name, phase.name._replace(database=""))
            if named and phase not in self.known and phase.start < latest and end > earliest:
                tried = True
                placement, consistent = self._spread(lineage.phases, index, Known(given.definition))
                if consistent:
                    options.append(placement)
        if tried:
            self.misfits[given] = self.misfits.get(given, True) and not options
        if options:
            # An ALTER that could be applied once more was most likely applied already: the latest moment wins.
            self.known |= self._agreed(options[-1], options[0])

    def _between_statements(self, at: str | None) -> tuple[int, int]:
        """The seqs of the DDL statements on either side of a point."""
        if at is None:
            return 0, NEVER
        point = parse_point(at)
        earliest = max((logged.seq for logged in self._statements if _is_by(logged, point)), default=0)
        return earliest, min((logged.seq for logged in self._statements if logged.seq > earliest), default=NEVER)

    @staticmethod
    def _agreed(best: Placement, earliest: Placement) -> Placement:
        """Mark the phases that would have other columns, had the schema been taken at another possible moment."""

        def outline(placement: Placement, phase: Phase) -> object:
            return phase in placement and [(c.name, c.type) for c in placement[phase].table.columns]

        return {
            phase: known
            if outline(best, phase) == (outline(earliest, phase) or outline(best, phase))
            else replace(known, problem=RETYPED)
            for phase, known in best.items()
        }

    def _spread(self, phases: list[Phase], index: int, known: Known) -> tuple[Placement, bool]:
        """Carry a definition both ways as far as it goes, and say whether the log contradicts it."""
        if not (anchor := _fitted(known, phases[index].shape)):
            return {}, False
        placement, contradicted, cut_short = {phases[index]: anchor}, False, False
        for direction in (1, -1):
            current: Known | None = anchor
            at = index + direction
            while current and 0 <= at < len(phases) and phases[at] not in self.known:
                phase, crossed = phases[at], phases[max(at, at - direction)]
                try:
                    carried = (
                        _forward(current, phases[at - 1], phase) if direction > 0 else _back(current, phase, crossed)
                    )
                except Mismatch:
                    carried, contradicted = None, contradicted or not _after_gap(phases, index, at)
                if carried and not (carried := _fitted(carried, phase.shape)):
                    cut_short = True
                    contradicted |= crossed.kind not in ("reshaped", "snapshot") and not _after_gap(phases, index, at)
                if current := carried:
                    placement[phase] = current
                at += direction
        return placement, not contradicted and not (cut_short and not any(phase.shape for phase in placement))


def _is_by(logged: LoggedStatement, point: Instant | FileOffset | Transactions | Hlc) -> bool:
    if isinstance(point, Instant):
        return logged.ts is not None and logged.ts <= point.micros
    if isinstance(point, FileOffset):
        return logged.seq <= end_of(point.commit)
    ids = point.ids if isinstance(point, Transactions) else ()
    prefix, number = split_id(logged.txn or "0")
    return any(origin == prefix and number <= last for origin, last in map(split_id, ids))


def _after_gap(phases: list[Phase], one: int, other: int) -> bool:
    return any(phase.kind == "gap" for phase in phases[min(one, other) + 1 : max(one, other) + 1])


def _fitted(known: Known, shape: RowShape | None) -> Known | None:
    table = shape.fit(known.table) if shape else known.table
    return replace(known, table=table) if table else None


def _forward(known: Known, earlier: Phase, phase: Phase) -> Known | None:
    statement = phase.logged and phase.logged.statement
    if phase.kind == "alter" and phase.logged and isinstance(statement, AlterTable):
        return replace(known, table=alter(known.table, replace(statement, new_name=None), phase.logged.session).table)
    if phase.kind == "rename":
        return replace(known, table=renamed(known.table, earlier.name, phase.name))
    return None if phase.kind == "unreadable" else known


def _back(known: Known, phase: Phase, later: Phase) -> Known | None:
    statement = later.logged and later.logged.statement
    if later.kind == "alter" and isinstance(statement, AlterTable):
        statement = replace(statement, new_name=None)
        if any(isinstance(clause, DropKey) and clause.kind != "index" for clause in statement.clauses):
            known = replace(known, lost_key=True)
        if table := revert(known.table, statement):
            return replace(known, table=table)
        if not phase.shape or not (found := _names_before(known.table, statement, phase.shape)):
            return None
        return replace(known, table=found[0], problem=known.problem or (None if found[1] else RETYPED))
    if later.kind == "rename":
        return replace(known, table=renamed(known.table, later.name, phase.name))
    return None if later.kind == "unreadable" else known


def _names_before(
    table: TableDefinition, statement: AlterTable, shape: RowShape
) -> tuple[TableDefinition, bool] | None:
    """Undo an ALTER that changes or drops columns, by the rows' own types. Also say whether those tell enough."""
    changed = [clause for clause in statement.clauses if isinstance(clause, ChangeColumn)]
    dropped = [clause.name for clause in statement.clauses if isinstance(clause, DropColumn)]
    others = [clause for clause in statement.clauses if not isinstance(clause, ChangeColumn | DropColumn)]
    renames = [RenameColumn(clause.name, clause.column.name) for clause in changed]
    if any(clause.after is not None for clause in changed):
        return None
    try:
        before = revert(table, replace(statement, clauses=(*others, *renames)))
    except Mismatch:
        return None
    own = shape.definition().columns
    if before is None or len(dropped) > 1 or len(own) != len(before.columns) + len(dropped):
        return None
    unknown = {name.lower() for name in (*dropped, *(clause.name for clause in changed))}
    fits = []
    for place in range(len(own) if dropped else 1):
        columns = list(before.columns)
        columns[place:place] = [replace(own[place], name=name) for name in dropped]
        columns = [replace(own[i], name=c.name) if c.name.lower() in unknown else c for i, c in enumerate(columns)]
        fits.append(shape.fit(replace(before, columns=tuple(columns))))
    fitting = [table for table in fits if table]
    if len(fitting) != 1:
        return None
    return fitting[0], all(shape.is_sure_of(i) for i, c in enumerate(fitting[0].columns) if c.name.lower() in unknown)


def _likely_charset(
    table: TableDefinition, lineage: Lineage, logged: LoggedStatement, given: Sequence[GivenTable]
) -> tuple[str | None, str | None]:
    """For a table made in a database older than the log. With no evidence, text is read as UTF-8 and checked."""
    if given and given[0].definition.charset:
        return given[0].definition.charset, given[0].definition.collation
    unaltered = takewhile(lambda phase: phase.kind != "alter", lineage.phases)
    shape = next((phase.shape for phase in unaltered if phase.shape), None)
    width = shape.bytes_per_character(table) if shape else None
    server = logged.session.server_collation
    if server and width == max_bytes(charset_of_collation(server)):
        return charset_of_collation(server), server
    return {1: "latin1", 3: "utf8mb3", 4: "utf8mb4"}.get(width or 0), None


def unexplained_text(phase: Phase, table: TableDefinition) -> list[str]:
    """Columns of unknown character set whose bytes turned out not to be UTF-8."""
    garbled = {position for sighting in phase.sightings for position in sighting.garbled}
    columns = (column for position, column in enumerate(table.columns) if position in garbled)
    return [column.name for column in columns if column.type.name in TEXTS and column.type.charset is None]
