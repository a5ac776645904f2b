"""The rows with the lowest keys, which fill a grid's first page long before the whole answer is there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cdckit.model.changes import distinct_names
from cdckit.model.points import Point
from cdckit.model.schema import Constant, Version
from cdckit.query import quoting
from cdckit.query.as_of import version_at
from cdckit.query.cells import Epoch, carriers, identity, named, visible_values
from cdckit.query.cuts import cut_at
from cdckit.query.net import Moves, moves_of, place_of, touches
from cdckit.query.resolved import epochs_for_states
from cdckit.query.state import keeps_its_key
from cdckit.query.view import View

_MOST_ROWS = 48  # each may be one more file to read
_RECENT_ROWS = 20_000  # of so many lately written, a page's worth will not have been deleted


def up_to_nth_key(view: View, version: Version, queries: Sequence[str], nth: int) -> str | None:
    """The condition that a key begins no higher than the nth does in each query. None if all have fewer rows."""
    column = version.columns[version.key_positions[0]]
    if column.hidden or column.type.endswith("[]"):
        return None
    key, shown = f"c{column.id}", "hex({})" if column.type == "BLOB" else "({})::VARCHAR"
    bounds = (f"(SELECT {key} FROM ({sql}) ORDER BY 1 LIMIT 1 OFFSET {nth})" for sql in queries)
    [(text,)] = view.fetch("SELECT " + shown.format(f"least({', '.join(bounds)})"))
    return None if text is None else f"{key} <= {quoting.constant(Constant(text), column.type)}"


def keys_written(moves: Sequence[Moves], key: tuple[int, ...]) -> str:
    names = named([{column_id: row[column_id] for column_id in key} for m in moves for row in (m.comes, m.goes)])
    return touches(moves, names, key)


def fronts_of_state(view: View, name: str, at: Point | None, count: int) -> Iterator[str]:
    """A wholly known state's first rows. The keys alone tell which changes wrote them, and only those are read."""
    if name in view.shards or count > _MOST_ROWS:
        return
    cut = cut_at(view, view.source_of(name), at, within_log=True).seq
    life, version = version_at(view, name, cut)
    versions, key = life.generation(version), version.key
    epochs, messages = epochs_for_states(view, life, version, cut)
    if messages or life.doubts_at(cut) or not keeps_its_key(versions):
        return
    carries = carriers(versions)
    moves = moves_of(view, epochs, carries, (-1, cut))
    if not moves or any(cell.unknown or cell.verbatim for m in moves for cell in map(m.comes.__getitem__, key)):
        return
    recent = moves_of(view, [Epoch(epoch.version, epoch.segments[-2:]) for epoch in epochs], carries, (-1, cut))
    written = f"FROM ({keys_written(recent[-1:], key)}) WHERE turn & 1 = 1"
    if not (low := up_to_nth_key(view, version, [written], _RECENT_ROWS)):
        return
    listed = ", ".join(identity(named([moves[0].comes]), key))
    turns = view.fetch(
        f"SELECT max(turn) FROM ({keys_written(moves, key)}) WHERE {low} GROUP BY {listed} "
        f"HAVING max(turn) & 1 = 1 ORDER BY {listed} LIMIT {count}"
    )
    rows = defaultdict(list)
    for file, row in (place_of(turn) for (turn,) in turns):
        rows[file].append(row)
    files = [
        (Epoch(epoch.version, [segment]), carry)
        for epoch, carry in zip(epochs, carries, strict=True)
        for segment in epoch.within(-1, cut).segments
    ]
    names, selects = distinct_names([column.name for column in version.visible]), []
    for file, numbers in rows.items():
        epoch, carry = files[file]
        values = zip(visible_values(version, carry(epoch.after())), names, strict=True)
        selected = ", ".join(f"{value} AS {quoting.name(shown)}" for value, shown in values)
        selects.append(f"SELECT {selected} FROM {view.scan(epoch.segments)} WHERE file_row_number IN {numbers}")
    if selects:
        yield quoting.union(selects)
