"""The changes to undo, and the later ones that bear on them: newest first, with their values as literals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cdckit.model import changes as model
from cdckit.model.changes import COMMIT, OP, STEP
from cdckit.model.timeline import RANKS, Notation
from cdckit.outputs.undo.dialect import Dialect
from cdckit.outputs.undo.parts import Part, parts_of, truncation_stamps
from cdckit.outputs.undo.scope import Scope, Target, truncations
from cdckit.outputs.undo.sorter import Sorter
from cdckit.outputs.undo.statements import BLANK, SEPARATOR, UNKNOWN
from cdckit.query import quoting
from cdckit.query.cells import Row
from cdckit.query.view import View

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


def events(view: View, scope: Scope, dialect: Dialect) -> Iterator[tuple[Any, ...]]:
    """Each has its target's number, op, chosen, contested, derived, its place, a label, the row and the old values.

    A change is contested where a later one that stays may have touched the same cells. Others need no bookkeeping.
    """
    parts = {target: list(parts_of(view, scope, target)) for target in scope.targets}
    causes = [f"SELECT {COMMIT}, {STEP} {p.source} WHERE _chosen" for t in parts if t.asked for p in parts[t]]
    caused = f"_chosen AND _derived AND ({COMMIT}, {STEP}) IN ({quoting.union(causes)})" if causes else "false"
    with Sorter(_EVENT_TYPES) as sorter:
        gatherer = _Gatherer(sorter, scope, dialect)
        for number, (target, own) in enumerate(parts.items()):
            if not target.asked:
                own = [replace(p, source=f"FROM (SELECT * REPLACE ({caused} AS _chosen) {p.source})") for p in own]
            gatherer.add(number, target, own)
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


@dataclass
class _Gatherer:
    sorter: Sorter
    scope: Scope
    dialect: Dialect
    causes_may_stay: bool = False  # and with them what they cascaded into

    def add(self, number: int, target: Target, parts: Sequence[Part]) -> None:
        """Parents must come first."""
        scope, sorter = self.scope, self.sorter
        later = [seq for seq in truncations(target.life) if seq > scope.after]
        staying = [seq for seq in later if not (target.asked and scope.overlaps(seq, seq))]
        for seq in staying:
            sorter.add(
                f"SELECT {number}, {TRUNCATE}, false, true, false, {COMMIT}, {STEP}, 0, _label, '', '' "
                f"FROM (SELECT {truncation_stamps(scope, seq)})"
            )
        has_later = any(part.has_later for part in parts)
        lacking = scope.partial and any(cell.unknown for part in parts for cell in part.carry(part.before).values())
        everything, by_key = bool(staying) or lacking, False
        cascades_may_stay = bool(target.life.cascades) and (self.causes_may_stay or scope.partial)
        if parts and not everything and (has_later or cascades_may_stay):
            stays = "NOT _chosen" + " OR _derived" * (cascades_may_stay or target.is_own_parent)
            by_key = sorter.run(f"CREATE OR REPLACE TABLE hot AS {_contested_keys(target, parts, stays)}") > 0
        self.causes_may_stay |= everything or by_key
        for part in parts:
            # A row that moves makes both of its keys hot, so one of them tells.
            contested = f"{_key(target, part, part.after)} IN (FROM hot)" if by_key else everything
            sorter.add(
                f"SELECT {number}, {_OPS}, _chosen, contested, _derived, {COMMIT}, {STEP}, _turn, _label, "
                f"{_literals(self.dialect, target, part)} "
                f"FROM (SELECT *, {contested} AS contested {part.source}) WHERE _chosen OR contested"
            )


def _key(target: Target, part: Part, row: Row) -> str:
    carried, columns = part.carry(row), [target.columns[index] for index in target.key] or target.columns
    return f"hash({', '.join(f'{carried[c.id].value}::{quoting.stored_type(c.type)}' for c in columns)})"


def _contested_keys(target: Target, parts: Sequence[Part], stays: str) -> str:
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
        facts = f"{cells} AS cells, {moves} AS moves, _chosen, {stays} AS stays"
        touches.append(f"SELECT {after} AS key, {facts} {part.source}")
        touches.append(f"SELECT {before} AS key, {facts} {part.source} WHERE {before} <> {after}")
    return (
        f"SELECT key FROM ({quoting.union(touches)}) GROUP BY key HAVING bool_or(moves) "
        "OR (bit_or(cells) FILTER (_chosen) & bit_or(cells) FILTER (stays)) <> 0"
    )


def _literals(dialect: Dialect, target: Target, part: Part) -> str:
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


def _spelled(dialect: Dialect, target: Target, part: Part, row: Row) -> Iterator[str]:
    logged, carried = {column.id: column for column in part.version.columns}, part.carry(row)
    for column in target.columns:
        cell, was = carried[column.id], logged.get(column.id)
        literal = "'NULL'" if column.mask else f"coalesce({dialect.literal(cell, column, was or column)}, 'NULL')"
        unknown = [cell.unknown] if cell.unknown else []
        if column.mask:  # a hash still shows whether there was a value
            unknown.append("true" if column.hidden else f"{cell.value} IS NOT NULL")
        if was and was.type != column.type:
            unknown.append(f"({row[column.id].value} IS NOT NULL AND {cell.value} IS NULL)")  # it no longer fits
        mark = UNKNOWN if was else BLANK  # the source fills in a column that was added since
        yield f"CASE WHEN {' OR '.join(unknown)} THEN '{mark}' ELSE {literal} END" if unknown else literal
