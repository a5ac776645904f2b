"""SQL for the net effect of changes on a set of rows, forwards or backwards.

With a key, a row is the last change to it. Without one, rows are counted in and out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cdckit.model.changes import OP
from cdckit.query import quoting
from cdckit.query.cells import Carry, Epoch, Row, Rows, identity, named, select_as
from cdckit.query.positions import between, up_to
from cdckit.query.view import View

_LEAVES_A_ROW, _FINDS_A_ROW = f"{OP} <> 'delete'", f"{OP} IN ('update', 'delete')"
_FILE_SHIFT = 33  # in a turn


@dataclass(frozen=True)
class Moves:
    """One epoch's changes, as rows that come and rows that go."""

    epoch: Epoch
    comes: Row
    goes: Row
    coming: str  # the condition for having each
    going: str
    order: str  # even; a row goes at this turn and comes at the next
    stale: str
    source: str  # FROM and WHERE

    def select(self, row: Row, names: Row, *more: str, where: str = "true") -> str:
        return f"SELECT {', '.join([*select_as(row, names), *more])} {self.source} AND ({where})"


def moves_of(
    view: View,
    epochs: Sequence[Epoch],
    carriers: Sequence[Carry],
    span: tuple[int, int],
    *,
    unseen_until: int = 0,
    backwards: bool = False,
) -> list[Moves]:
    """Of the changes after the span's start and up to its end."""
    found, files = [], 0
    for whole, carry in zip(epochs, carriers, strict=True):
        epoch = whole.within(*span)
        if not epoch.segments:
            continue
        first, last = epoch.segments[0].first, epoch.segments[-1].last
        source = (
            f"FROM {view.scan(epoch.segments)} WHERE {'true' if span[0] < first <= last <= span[1] else between(*span)}"
        )
        order = f"(((file_index::BIGINT + {files}) << {_FILE_SHIFT}) + 2 * file_row_number)"
        stale = up_to(unseen_until) if unseen_until >= first else "false"
        files += len(epoch.segments)
        if backwards:
            rows = (carry(epoch.replaced()), carry(epoch.after()), _FINDS_A_ROW, _LEAVES_A_ROW, f"({2**62} - {order})")
        else:
            coming = _LEAVES_A_ROW if epoch.has("delete") else "true"
            rows = (carry(epoch.after()), carry(epoch.before()), coming, _FINDS_A_ROW, order)
        found.append(Moves(epoch, *rows, stale, source))
    return found


def place_of(turn: int) -> tuple[int, int]:
    """Which file a forward turn is in, among those of all the moves, and which row of it."""
    file, within = divmod(turn, 1 << _FILE_SHIFT)
    return file, within // 2


def apply(
    moves: Sequence[Moves], seed: Rows | None, key: tuple[int, ...], *, complete: bool, wanted: str = "true"
) -> Rows:
    """Unless `complete`, changes may remove rows that `seed` does not have.

    `wanted` is a condition on the key that the caller will put on the rows. Those that fail it may be wrong.
    """
    names = named([*(row for part in moves for row in (part.comes, part.goes)), *([seed.cells] if seed else [])])
    earlier = seed.select(names) if seed else None
    ops = {op for part in moves for segment in part.epoch.segments for op in segment.ops}
    only_adds = ops <= ({"insert"} if key else {"insert", "snapshot", "upsert"}) and (complete or not key)
    # A row with several families is inserted once for each.
    if only_adds and all(part.coming == "true" and not part.epoch.version.families for part in moves):
        added = (part.select(part.comes, names, f"{part.stale} AS stale") for part in moves)
        return Rows(quoting.union([*added, *filter(None, [earlier])]), names)
    if key and not any(names[column_id].unknown for column_id in key):
        certain = not any(cell.unknown for cell in names.values())  # else every row is searched for unknown cells
        return Rows(_last_by_key(moves, earlier, names, key, wanted if certain else "true"), names)
    return Rows(_counted(moves, earlier, names, seed.cells if seed else {}, complete), names)


def touches(moves: Sequence[Moves], names: Row, key: tuple[int, ...], *more: str) -> str:
    """Each time that a key gained a row (an odd turn), or lost one and gained none (an even turn)."""
    selects = []
    for part in moves:
        selects.append(part.select(part.comes, names, f"{part.order} + ({part.coming})::BIGINT AS turn", *more))
        if moved := part.epoch.changes_any(key):
            selects.append(part.select(part.goes, names, f"{part.order} AS turn", *more, where=moved))
    return quoting.union(selects)


def _last_by_key(moves: Sequence[Moves], earlier: str | None, names: Row, key: tuple[int, ...], wanted: str) -> str:
    """Find each key's last change from narrow columns, then fetch just those rows."""
    keys = identity(names, key)
    listed = ", ".join(f"{expression} AS k{index}" for index, expression in enumerate(keys))
    touched = touches(moves, {column_id: names[column_id] for column_id in key}, key)
    rows = quoting.union(p.select(p.comes, names, f"{p.stale} AS stale", f"{p.order} + 1 AS turn") for p in moves)
    sql = (
        f"WITH touched AS (SELECT {listed}, max(turn) AS turn FROM ({touched}) WHERE {wanted} GROUP BY ALL) "
        f"SELECT * EXCLUDE (turn) FROM ({rows}) SEMI JOIN (SELECT turn FROM touched WHERE turn & 1 = 1) USING (turn)"
    )
    same_key = " AND ".join(f"{expression} IS NOT DISTINCT FROM k{index}" for index, expression in enumerate(keys))
    return f"{sql} UNION ALL BY NAME FROM ({earlier}) ANTI JOIN touched ON {same_key}" if earlier else sql


def deltas(moves: Sequence[Moves], names: Row, *more: str) -> list[str]:
    """Each row that came, as +1, and each that went, as -1."""
    selects = []
    for part in moves:
        came = (f"{part.stale} AS stale", "1 AS delta", f"{part.order} + 1 AS turn", *more)
        went = ("true AS stale", "-1 AS delta", f"{part.order} AS turn", *more)
        selects.append(part.select(part.comes, names, *came, where=part.coming))
        selects.append(part.select(part.goes, names, *went, where=part.going))
    return selects


def _counted(moves: Sequence[Moves], earlier: str | None, names: Row, seed: Row, complete: bool) -> str:
    """Sum per distinct row. A running sum below zero means rows that were there, but not fully known."""
    vague = [column_id for column_id, cell in seed.items() if cell.unknown]
    is_vague = " OR ".join(f"u{column_id}" for column_id in vague) or "false"
    counts = [f"SELECT *, 1 AS delta, -1 AS turn FROM ({earlier}) WHERE NOT ({is_vague})"] if earlier else []
    groups = ", ".join(name for cell in names.values() for name in (cell.value, cell.unknown) if name)
    others = ["bool_and(stale) AS stale", *(f"any_value({v}) AS {v}" for _, v, _ in names.values() if v)]
    running = "0" if complete and not vague else f"sum(delta) OVER (PARTITION BY {groups} ORDER BY turn)"
    sql = (
        f"WITH net AS (SELECT {groups}, {', '.join(others)}, sum(delta) AS total, -least(min(running), 0) AS taken "
        f"FROM (SELECT *, {running} AS running FROM ({quoting.union(counts + deltas(moves, names))})) "
        f"GROUP BY {groups}) "
        "SELECT * EXCLUDE (total, taken, copy) FROM (SELECT *, unnest(range((total + taken)::BIGINT)) AS copy FROM net)"
    )
    if not vague:
        return sql
    known = ", ".join(["true AS marker", *(cell.value for column_id, cell in names.items() if column_id not in vague)])
    taken = f"SELECT {known} FROM (SELECT *, unnest(range(taken::BIGINT)) FROM net)"
    flags = ", ".join(f"{column_id in vague} AS {cell.unknown}" for column_id, cell in names.items() if cell.unknown)
    left = f"SELECT {known} FROM ({earlier}) WHERE {is_vague} EXCEPT ALL {taken}"
    return f"{sql} UNION ALL BY NAME SELECT * EXCLUDE (marker), {flags}, false AS stale FROM ({left})"
