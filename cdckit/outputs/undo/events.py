"""The changes to undo, and the later ones that bear on them: newest first, with their values as literals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, COMMIT, MOVED, OP, ORIGIN, SENT, STEP, TS
from cdckit.model.errors import IncompleteHistory
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, RANKS, STEPS, Notation
from cdckit.outputs.undo.dialect import Dialect
from cdckit.outputs.undo.scope import Scope, Target, truncations
from cdckit.outputs.undo.sorter import Sorter
from cdckit.outputs.undo.statements import BLANK, UNKNOWN
from cdckit.query import quoting
from cdckit.query.as_of import rows_at
from cdckit.query.cells import Carrier, Cell, Epoch, Row, carriers, state_is
from cdckit.query.changes import epochs_between
from cdckit.query.cuts import Cut
from cdckit.query.positions import between, txn_sql
from cdckit.query.view import View

SEPARATOR = "\x1f"  # between the literals of a row
# Beside the model's operations. An arrival is the second half of a key change that was sent as a delete and an insert.
# An upsert is left where it is not known whether the row was there.
TRUNCATE, ARRIVAL = -1, -2

_CODES = {**{op: code for code, op in enumerate(model.OPS)}, "arrival": ARRIVAL}
_OPS = f"CASE {OP} {' '.join(f'WHEN {op!r} THEN {code}' for op, code in _CODES.items())} END"
_MASK_BITS = 63
_EVENT_TYPES = {
    **{"target": "INTEGER", "op": "TINYINT", **dict.fromkeys(("chosen", "contested", "derived"), "BOOLEAN")},
    **dict.fromkeys((COMMIT, STEP, "turn"), "BIGINT"),
    **dict.fromkeys(("label", "literals", "old_literals"), "VARCHAR"),
}


@dataclass(frozen=True)
class _Part:
    """One version's changes. Their FROM has _commit, _step, _ts, _op, _turn, _derived, _chosen and _label."""

    version: Version
    source: str
    carry: Carrier
    before: Row
    after: Row
    changed: dict[int, str]  # by column id, the condition that an update changed it
    has_later: bool = False  # some changes stay
    has_arrivals: bool = False


def events(view: View, scope: Scope, dialect: Dialect) -> Iterator[tuple[Any, ...]]:
    """Each has its target's number, op, chosen, contested, derived, its place, a label, the row and the old values.

    A change is contested where a later one that stays may have touched the same cells. Others need no bookkeeping.
    """
    parts = {target: list(_parts(view, scope, target)) for target in scope.targets}
    causes = [f"SELECT {COMMIT}, {STEP} {p.source} WHERE _chosen" for t in parts if t.asked for p in parts[t]]
    with Sorter(_EVENT_TYPES) as sorter:
        for number, (target, own) in enumerate(parts.items()):
            if not target.asked:
                caused = (
                    f"_chosen AND _derived AND ({COMMIT}, {STEP}) IN ({quoting.union(causes)})" if causes else "false"
                )
                own = [replace(p, source=f"FROM (SELECT * REPLACE ({caused} AS _chosen) {p.source})") for p in own]
            _gather(sorter, scope, dialect, number, target, own)
        columns = f"target, op, chosen, contested, derived, hash({COMMIT}, {STEP}), label, literals, old_literals"
        yield from sorter.sorted(columns, _order(scope))


def _order(scope: Scope) -> str:
    if scope.source.notation == Notation.HLC:  # a transaction's changes have no order, so take one that keys allow
        count = len(scope.targets)
        phase = (
            f"CASE op WHEN {model.DELETE} THEN target - {count} WHEN {model.INSERT} THEN {count} - target ELSE 0 END"
        )
        return f"{COMMIT} DESC, {STEP} // {RANKS} DESC, {phase}, {STEP} DESC"
    # Rows that one delete took with it come back in the order that they went: parents first.
    turn = f"CASE WHEN op = {model.DELETE} AND derived THEN turn - {2**62} ELSE -turn END"
    return f"{COMMIT} DESC, {STEP} DESC, derived, target, {turn}"


def _parts(view: View, scope: Scope, target: Target) -> Iterator[_Part]:
    life = target.life
    carry = dict(zip(map(id, life.versions), carriers(life.versions), strict=True))
    for epoch in epochs_between(view, [(life, version) for version in life.versions], scope.after):
        if segments := [segment for segment in epoch.segments if set(segment.ops) != {"snapshot"}]:
            yield _logged(view, scope, Epoch(epoch.version, segments), carry[id(epoch.version)], target)
    for seq in (seq for seq in truncations(life) if target.asked and scope.overlaps(seq, seq)):
        if earlier := next((version for version in life.versions if version.start < seq <= version.end), None):
            try:
                _, rows = rows_at(view, earlier.name, None, Cut(seq - 1), partial=False)
            except IncompleteHistory as error:
                scope.lacks(earlier.name, f"it was truncated, and {error.cause}", error.remedy)
                continue
            stamps = f"{_truncation(scope, seq)}, 'delete' AS {OP}, 0 AS _turn, false AS _derived, true AS _chosen"
            source = f"FROM (SELECT *, {stamps} FROM ({rows.sql}))"
            yield _Part(earlier, source, carry[id(earlier)], rows.cells, rows.cells, {})


def _truncation(scope: Scope, seq: int) -> str:
    change = next(change for change in scope.source.schema_changes if change.seq == seq)
    place = f"{seq // STEPS}::BIGINT AS {COMMIT}, {seq % STEPS}::BIGINT AS {STEP}"
    return f"{place}, {_label(quoting.text(change.txn), quoting.instant(change.ts))} AS _label"


def _label(txn: str, ts: str) -> str:
    return f"concat({txn}, '{SEPARATOR}', epoch_us({ts}))"


def _logged(view: View, scope: Scope, epoch: Epoch, carry: Carrier, target: Target) -> _Part:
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
    once = ""
    if version.families:  # each family's message shows the whole row that came or went
        row = ", ".join([COMMIT, f"{STEP} // {scope.source.unit}", *(epoch.after()[c].value for c in version.key)])
        once = f" QUALIFY {OP} = 'update' OR row_number() OVER (PARTITION BY {row} ORDER BY {STEP}) = 1"
    # Under new names, which no column of the source can clash with.
    before, after = _renamed(epoch.replaced(), "b"), _renamed(epoch.after(), "a")
    selected = [
        *(f"{sql} AS {name}" for name, sql in (*before[1], *after[1])),
        *(f"{condition} AS changed{column_id}" for column_id, condition in changed.items()),
        f"{COMMIT}, {STEP}, {op} AS {OP}, {derived} AS _derived",
        "(file_index::BIGINT << 32) + file_row_number AS _turn",
        f"{scope.condition(fields)} AS _chosen, {_label(txn_sql(scope.source, fields), TS)} AS _label",
    ]
    rows = f"FROM {view.scan(epoch.segments)} WHERE {between(scope.after, NEVER)} AND {real}{once}"
    whole = len(scope.stretches) == 1 and scope.stretches[0][1] >= epoch.segments[-1].last and not scope.transactions
    flags = {column_id: f"changed{column_id}" for column_id in changed}
    source = f"FROM (SELECT {', '.join(selected)} {rows})"
    return _Part(version, source, carry, before[0], after[0], flags, not (whole and target.asked), MOVED in fields)


def _renamed(row: Row, prefix: str) -> tuple[Row, list[tuple[str, str]]]:
    names = {
        i: Cell(f"{prefix}c{i}", c.verbatim and f"{prefix}v{i}", c.unknown and f"{prefix}u{i}") for i, c in row.items()
    }
    return names, [(name, sql) for i in row for name, sql in zip(names[i], row[i], strict=True) if name and sql]


def _gather(
    sorter: Sorter, scope: Scope, dialect: Dialect, number: int, target: Target, parts: Sequence[_Part]
) -> None:
    later = [seq for seq in truncations(target.life) if seq > scope.after]
    staying = [seq for seq in later if not (target.asked and scope.overlaps(seq, seq))]
    for seq in staying:
        sorter.add(
            f"SELECT {number}, {TRUNCATE}, false, true, false, {COMMIT}, {STEP}, 0, _label, '', '' "
            f"FROM (SELECT {_truncation(scope, seq)})"
        )
    if by_key := any(part.has_later for part in parts) and not staying:
        sorter.run(f"CREATE OR REPLACE TABLE hot AS {_contested_keys(target, parts)}")
    for part in parts:
        # A row that moves makes both of its keys hot, so one of them tells.
        contested = f"{_key(target, part, part.after)} IN (FROM hot)" if by_key else bool(staying)
        sorter.add(
            f"SELECT {number}, {_OPS}, _chosen, contested, _derived, {COMMIT}, {STEP}, _turn, _label, "
            f"{_literals(dialect, target, part)} "
            f"FROM (SELECT *, {contested} AS contested {part.source}) WHERE _chosen OR contested"
        )


def _key(target: Target, part: _Part, row: Row) -> str:
    carried, columns = part.carry(row), [target.columns[index] for index in target.key] or target.columns
    return f"hash({', '.join(f'{carried[c.id].value}::{quoting.stored_type(c.type)}' for c in columns)})"


def _contested_keys(target: Target, parts: Sequence[_Part]) -> str:
    """Those at which both kinds of change touch a cell. Rows that move are followed wherever they go."""
    touches = []
    for part in parts:
        bits = [
            f"({part.changed[column.id]}::BIGINT << {index % _MASK_BITS})"
            for index, column in enumerate(target.columns)
            if column.id in part.changed
        ]
        before, after = _key(target, part, part.before), _key(target, part, part.after)
        cells = f"CASE WHEN {OP} = 'update' THEN {' | '.join(bits) or 0} ELSE -1 END"
        moves = f"{before} <> {after}" + f" OR {OP} <> 'update'" * part.has_arrivals
        facts = f"{cells} AS cells, {moves} AS moves, _chosen"
        touches.append(f"SELECT {after} AS key, {facts} {part.source}")
        touches.append(f"SELECT {before} AS key, {facts} {part.source} WHERE {before} <> {after}")
    return (
        f"SELECT key FROM ({quoting.union(touches)}) GROUP BY key HAVING bool_or(moves) "
        "OR (bit_or(cells) FILTER (_chosen) & bit_or(cells) FILTER (NOT _chosen)) <> 0"
    )


def _literals(dialect: Dialect, target: Target, part: _Part) -> str:
    """Only the cells that a statement may need are spelled out."""
    befores, afters = _spelled(dialect, target, part, part.before), _spelled(dialect, target, part, part.after)
    rows, olds = [], []
    for index, (column, old, new) in enumerate(zip(target.columns, befores, afters, strict=True)):
        changed = f"{OP} = 'update' AND {part.changed.get(column.id, 'false')}"
        needed = "true" if index in target.key or not target.key else f"{OP} <> 'update' OR contested OR {changed}"
        rows.append(f"CASE WHEN {OP} = 'delete' THEN {old} WHEN {needed} THEN {new} ELSE '' END")
        olds.append(f"CASE WHEN {changed} THEN {old} ELSE '' END")
    joined = f", '{SEPARATOR}', ".join
    return f"concat({joined(rows)}), concat({joined(olds)})"


def _spelled(dialect: Dialect, target: Target, part: _Part, row: Row) -> Iterator[str]:
    logged, carried = {column.id: column for column in part.version.columns}, part.carry(row)
    for column in target.columns:
        cell, was = carried[column.id], logged.get(column.id)
        literal = f"coalesce({dialect.literal(cell, column, was or column)}, 'NULL')"
        unknown = [cell.unknown] if cell.unknown else []
        if was and was.type != column.type:
            unknown.append(f"({row[column.id].value} IS NOT NULL AND {cell.value} IS NULL)")  # it no longer fits
        mark = UNKNOWN if was else BLANK  # the source fills in a column that was added since
        yield f"CASE WHEN {' OR '.join(unknown)} THEN '{mark}' ELSE {literal} END" if unknown else literal
