"""SQL for the rows that a table holds at a cut, given changes that carry whole rows.

A generation is cut into *stages* wherever the way to tell rows apart changes. Each starts from the rows that the
stage before left. With a key, a row is the last change to it. Without one, rows are counted in and out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from cdckit.model.changes import OP
from cdckit.model.schema import Inherited
from cdckit.query import quoting
from cdckit.query.cells import Cell, Epoch, Row, carriers, identity, named, select_as
from cdckit.query.positions import up_to
from cdckit.query.view import View


@dataclass(frozen=True)
class Rows:
    """A query with the columns that `cells` names, and `stale` for rows that may have changed unseen."""

    sql: str
    cells: Row


@dataclass(frozen=True)
class _Changes:
    """One epoch's changes, in the columns of its stage's last version."""

    epoch: Epoch
    after: Row
    before: Row
    order: str  # even, so that what a change removes sorts before what it adds
    stale: str
    source: str  # FROM and WHERE

    def select(self, row: Row, names: Row, *more: str, where: str = "true") -> str:
        return f"SELECT {', '.join([*select_as(row, names), *more])} {self.source} AND ({where})"


def state(view: View, epochs: Sequence[Epoch], cut: int, unseen_until: int = 0, *, complete: bool = True) -> Rows:
    """Unless `complete`, changes may remove rows that the log never showed."""
    steps, rows, previous = [], None, epochs[0].version
    for number, stage in enumerate(_stages(epochs)):
        version = stage[-1].version
        first, *rest = (
            carriers([previous, *(epoch.version for epoch in stage)])
            if rows
            else [None, *carriers([e.version for e in stage])]
        )
        seed = None
        if rows and first:
            carried = first(rows.cells)
            seed = Rows(
                f"SELECT {', '.join([*select_as(carried, named([carried])), 'stale'])} FROM {rows.sql}",
                named([carried]),
            )
        changes, files = [], 0
        for epoch, carry in zip(stage, rest, strict=True):
            if epoch.segments and carry:
                order = f"(((file_index::BIGINT + {files}) << 33) + 2 * file_row_number)"
                stale = up_to(unseen_until) if unseen_until >= epoch.segments[0].first else "false"
                source = (
                    f"FROM {view.scan(epoch.segments)} WHERE {up_to(cut) if epoch.segments[-1].last > cut else 'true'}"
                )
                changes.append(_Changes(epoch, carry(epoch.after()), carry(epoch.before()), order, stale, source))
                files += len(epoch.segments)
        result = _apply(changes, seed, version.key, complete) if changes else seed
        if result and result.cells:
            steps.append(f"stage{number} AS NOT MATERIALIZED ({result.sql})")
            rows = Rows(f"stage{number}", result.cells)
        else:
            rows = None
        previous = version
    if rows:
        return Rows(f"WITH {', '.join(steps)} FROM {rows.sql}", rows.cells)
    blank = {column.id: Cell(quoting.null(column.type)) for column in previous.columns}
    return Rows(
        f"SELECT {', '.join([*select_as(blank, named([blank])), 'false AS stale'])} WHERE false", named([blank])
    )


def _stages(epochs: Sequence[Epoch]) -> Iterator[Sequence[Epoch]]:
    starts = [0]
    for index, (earlier, later) in enumerate(pairwise(epoch.version for epoch in epochs), 1):
        unknown = {column.id for column in later.columns if column.inherited == Inherited.UNKNOWN}
        if earlier.key != later.key or (unknown.intersection(later.key) if later.key else unknown):
            starts.append(index)
    return (epochs[start:stop] for start, stop in pairwise([*starts, len(epochs)]))


def _apply(changes: list[_Changes], seed: Rows | None, key: tuple[int, ...], complete: bool) -> Rows:
    names = named([*(row for part in changes for row in (part.after, part.before)), *([seed.cells] if seed else [])])
    earlier = seed and f"SELECT {', '.join([*select_as(seed.cells, names), 'stale'])} FROM ({seed.sql})"
    ops = {op for part in changes for segment in part.epoch.segments for op in segment.ops}
    if ops <= ({"insert"} if key else {"insert", "snapshot", "upsert"}) and (complete or not key):
        added = (part.select(part.after, names, f"{part.stale} AS stale") for part in changes)
        return Rows(quoting.union([*added, *filter(None, [earlier])]), names)
    if key and not any(names[column_id].unknown for column_id in key):
        return Rows(_last_by_key(changes, earlier, names, key), names)
    return Rows(_counted(changes, earlier, names, seed.cells if seed else {}, complete), names)


def _last_by_key(changes: list[_Changes], earlier: str | None, names: Row, key: tuple[int, ...]) -> str:
    """Find each key's last change from narrow columns, then fetch just those rows."""
    key_names, keys = {column_id: names[column_id] for column_id in key}, identity(names, key)
    touches = []
    for part in changes:
        stays = f"({OP} <> 'delete')::BIGINT" if part.epoch.has("delete") else "1"
        touches.append(part.select(part.after, key_names, f"{part.order} + {stays} AS turn"))
        if moved := part.epoch.changes_any(key):
            touches.append(part.select(part.before, key_names, f"{part.order} AS turn", where=moved))
    listed = ", ".join(f"{expression} AS k{index}" for index, expression in enumerate(keys))
    rows = quoting.union(p.select(p.after, names, f"{p.stale} AS stale", f"{p.order} + 1 AS turn") for p in changes)
    sql = (
        f"WITH touched AS (SELECT {listed}, max(turn) AS turn FROM ({quoting.union(touches)}) GROUP BY ALL) "
        f"SELECT * EXCLUDE (turn) FROM ({rows}) SEMI JOIN (SELECT turn FROM touched WHERE turn & 1 = 1) USING (turn)"
    )
    same_key = " AND ".join(f"{expression} IS NOT DISTINCT FROM k{index}" for index, expression in enumerate(keys))
    return f"{sql} UNION ALL BY NAME FROM ({earlier}) ANTI JOIN touched ON {same_key}" if earlier else sql


def _counted(changes: list[_Changes], earlier: str | None, names: Row, seed: Row, complete: bool) -> str:
    """Sum +1 and -1 per distinct row. A running sum below zero means rows that were there, but not fully known."""
    vague = [column_id for column_id, cell in seed.items() if cell.unknown]
    is_vague = " OR ".join(f"u{column_id}" for column_id in vague) or "false"
    moves = [f"SELECT *, 1 AS delta, -1 AS turn FROM ({earlier}) WHERE NOT ({is_vague})"] if earlier else []
    for part in changes:
        added = (f"{part.stale} AS stale", "1 AS delta", f"{part.order} + 1 AS turn")
        moves.append(part.select(part.after, names, *added, where=f"{OP} <> 'delete'"))
        removed = ("true AS stale", "-1 AS delta", f"{part.order} AS turn")
        moves.append(part.select(part.before, names, *removed, where=f"{OP} IN ('update', 'delete')"))
    groups = ", ".join(name for cell in names.values() for name in (cell.value, cell.unknown) if name)
    others = ["bool_and(stale) AS stale", *(f"any_value({v}) AS {v}" for _, v, _ in names.values() if v)]
    running = "0" if complete and not vague else f"sum(delta) OVER (PARTITION BY {groups} ORDER BY turn)"
    sql = (
        f"WITH net AS (SELECT {groups}, {', '.join(others)}, sum(delta) AS total, -least(min(running), 0) AS taken "
        f"FROM (SELECT *, {running} AS running FROM ({quoting.union(moves)})) GROUP BY {groups}) "
        "SELECT * EXCLUDE (total, taken, copy) FROM (SELECT *, unnest(range((total + taken)::BIGINT)) AS copy FROM net)"
    )
    if not vague:
        return sql
    known = ", ".join(["true AS marker", *(cell.value for column_id, cell in names.items() if column_id not in vague)])
    taken = f"SELECT {known} FROM (SELECT *, unnest(range(taken::BIGINT)) FROM net)"
    flags = ", ".join(f"{column_id in vague} AS {cell.unknown}" for column_id, cell in names.items() if cell.unknown)
    left = f"SELECT {known} FROM ({earlier}) WHERE {is_vague} EXCEPT ALL {taken}"
    return f"{sql} UNION ALL BY NAME SELECT * EXCLUDE (marker), {flags}, false AS stale FROM ({left})"
