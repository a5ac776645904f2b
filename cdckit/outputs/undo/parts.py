"""SQL for a table's changes from the oldest to undo on, with the means to carry them to its present shape."""

from collections.abc import Iterator
from dataclasses import dataclass

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, COMMIT, MOVED, NO_CASCADE, OP, ORIGIN, SENT, STEP, TS
from cdckit.model.errors import IncompleteHistory
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, STEPS
from cdckit.outputs.undo.scope import Scope, Target, truncations
from cdckit.outputs.undo.statements import SEPARATOR
from cdckit.query import quoting
from cdckit.query.as_of import rows_at
from cdckit.query.cells import Carrier, Cell, Epoch, Row, carriers, identity, state_is
from cdckit.query.changes import epochs_between
from cdckit.query.cuts import Cut
from cdckit.query.positions import between, txn_sql
from cdckit.query.view import View


@dataclass(frozen=True)
class Part:
    """One version's changes. Their FROM has _commit, _step, _ts, _op, _turn, _derived, _chosen and _label."""

    version: Version
    source: str
    carry: Carrier
    before: Row
    after: Row
    changed: dict[int, str]  # by column id, the condition that an update changed it
    has_later: bool = False  # some changes stay
    has_arrivals: bool = False


def parts_of(view: View, scope: Scope, target: Target) -> Iterator[Part]:
    life = target.life
    carry = dict(zip(map(id, life.versions), carriers(life.versions), strict=True))
    for epoch in epochs_between(view, [(life, version) for version in life.versions], scope.after):
        if segments := [segment for segment in epoch.segments if set(segment.ops) != {"snapshot"}]:
            yield _logged(view, scope, Epoch(epoch.version, segments), carry[id(epoch.version)], target)
    for seq in (seq for seq in truncations(life) if target.asked and scope.overlaps(seq, seq)):
        if earlier := next((version for version in life.versions if version.start < seq <= version.end), None):
            try:
                _, rows = rows_at(view, earlier.name, None, Cut(seq - 1), partial=False, unsent=False)
            except IncompleteHistory as error:
                scope.lacks(earlier.name, f"it was truncated, and {error.cause}", error.remedy)
                continue
            stamps = (
                f"{truncation_stamps(scope, seq)}, 'delete' AS {OP}, 0 AS _turn, false AS _derived, true AS _chosen"
            )
            source = f"FROM (SELECT *, {stamps} FROM ({rows.sql}))"
            yield Part(earlier, source, carry[id(earlier)], rows.cells, rows.cells, {})


def truncation_stamps(scope: Scope, seq: int) -> str:
    change = next(change for change in scope.source.schema_changes if change.seq == seq)
    place = f"{seq // STEPS}::BIGINT AS {COMMIT}, {seq % STEPS}::BIGINT AS {STEP}"
    return f"{place}, {_label(quoting.text(change.txn), quoting.instant(change.ts))} AS _label"


def _label(txn: str, ts: str) -> str:
    return f"concat({txn}, '{SEPARATOR}', epoch_us({ts}))"


def _logged(view: View, scope: Scope, epoch: Epoch, carry: Carrier, target: Target) -> Part:
    version, fields = epoch.version, epoch.fields
    sent = f"coalesce({SENT}, {CELLS})" if SENT in fields else CELLS
    changed = {
        column.id: f"(substr({CELLS}, {position + 1}, 1) IN ('{chr(model.CHANGED)}', '{chr(model.ASSIGNED)}') OR "
        f"{state_is(position, model.ABSENT)} AND {state_is(position, model.PATCH, sent)})"
        for position, column in enumerate(version.columns)
    }
    derived = f"coalesce({ORIGIN} = 'cascade', false)" if ORIGIN in fields else "false"
    # A backfill repeats what a schema change did to each row.
    real = f"{OP} <> 'snapshot'" + f" AND {ORIGIN} IS DISTINCT FROM 'backfill'" * (ORIGIN in fields)
    op = f"CASE WHEN {MOVED} AND {OP} = 'insert' THEN 'arrival' ELSE {OP} END" if MOVED in fields else OP
    if scope.in_doubt(target.life) and any("upsert" in s.ops for s in view.segments_of(scope.source, version)):
        op = f"CASE {op} WHEN 'insert' THEN 'upsert' ELSE {op} END"
    # Under new names, which no column of the source can clash with.
    before, after = _renamed(epoch.replaced(), "b"), _renamed(epoch.after(), "a")
    selected = [
        *(f"{sql} AS {name}" for name, sql in (*before[1], *after[1])),
        *(f"{condition} AS changed{column_id}" for column_id, condition in changed.items()),
        f"{COMMIT}, {STEP}, {op} AS {OP}, {derived} AS _derived",
        "(file_index::BIGINT << 32) + file_row_number AS _turn",
        f"{scope.condition(fields)} AS _chosen, {_label(txn_sql(scope.source, fields), TS)} AS _label",
    ]
    rows = (
        f"FROM {view.scan(epoch.segments)} WHERE {between(scope.after, NEVER)} AND {real} {_once(scope, epoch, target)}"
    )
    whole = len(scope.stretches) == 1 and scope.stretches[0][1] >= epoch.segments[-1].last and not scope.transactions
    flags = {column_id: f"changed{column_id}" for column_id in changed}
    source = f"FROM (SELECT {', '.join(selected)} {rows})"
    return Part(version, source, carry, before[0], after[0], flags, not (whole and target.asked), MOVED in fields)


def _once(scope: Scope, epoch: Epoch, target: Target) -> str:
    """A clause that drops the changes which only repeat another."""
    version = epoch.version
    row = ", ".join([COMMIT, f"{STEP} // {scope.source.unit}", *identity(epoch.after(), version.key)])
    window = f"OVER (PARTITION BY {row} ORDER BY {STEP})"
    if version.families:  # each family's message shows the whole row that came or went
        return f"QUALIFY {OP} = 'update' OR row_number() {window} = 1"
    if version.key and target.is_own_parent and NO_CASCADE in epoch.fields:
        # MySQL 9 may log the delete of a row that refers to itself twice.
        return f"QUALIFY {OP} <> 'delete' OR lag({OP}) {window} IS DISTINCT FROM 'delete'"
    return ""


def _renamed(row: Row, prefix: str) -> tuple[Row, list[tuple[str, str]]]:
    names = {
        i: Cell(f"{prefix}c{i}", c.verbatim and f"{prefix}v{i}", c.unknown and f"{prefix}u{i}") for i, c in row.items()
    }
    return names, [(name, sql) for i in row for name, sql in zip(names[i], row[i], strict=True) if name and sql]
