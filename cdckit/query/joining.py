"""SQL for a state straight from family messages: each key's last message of each family, side by side.

That costs a fraction of resolving every message, which only a table's changes need.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from weakref import WeakKeyDictionary

from cdckit.model.changes import ABSENT, CELLS, MOVED
from cdckit.model.schema import Inherited, Version
from cdckit.query import quoting
from cdckit.query.cells import BLANK, Cell, Epoch, Row, Rows, carriers, inherited_cell, named, select_as, state_is
from cdckit.query.positions import up_to
from cdckit.query.resolving import markers_of
from cdckit.query.state import keeps_its_key, state
from cdckit.query.view import Life, View
from cdckit.store.catalog import Contents

_MOST_VERSIONS = 4  # each is one more join of the whole table

_patterns: WeakKeyDictionary[Contents, dict[str, list[tuple[int, str]]]] = WeakKeyDictionary()  # each file's, by scan


def joinable(view: View, life: Life, generation: Sequence[Version]) -> int:
    """How many of the last versions have only messages that write or clear a family under a fixed key."""
    if life.cascades or any(doubt.unseen_until for doubt in life.doubts) or not keeps_its_key(generation):
        return 0
    if not markers_of(generation[-1]):
        return 0
    epochs = [Epoch(version, view.segments_of(life.source, version)) for version in generation]
    if any(epoch.after()[column_id].unknown for epoch in epochs for column_id in epoch.version.key):
        return 0
    return len(list(takewhile(_only_writes_families, reversed(epochs[-_MOST_VERSIONS:]))))


def _only_writes_families(epoch: Epoch) -> bool:
    plain = all(segment.ops.keys() <= {"upsert", "clear"} and not segment.patches for segment in epoch.segments)
    moves = MOVED in epoch.fields or epoch.changes_any(epoch.version.key)
    return bool(markers_of(epoch.version)) and plain and not moves


def joined_state(view: View, resolved: Sequence[Epoch], messages: Sequence[Epoch], cut: int) -> Rows:
    """`messages` follow the changes in `resolved`, and the first of them has some."""
    rows = state(view, resolved, cut) if any(epoch.segments for epoch in resolved) else None
    previous = resolved[-1].version
    for epoch in messages:
        if rows and previous is not epoch.version:
            rows = rows.carried(carriers([previous, epoch.version])[0])
        rows, previous = _joined(view, rows, epoch, cut) if epoch.segments else rows, epoch.version
    assert rows
    return rows


def _joined(view: View, before: Rows | None, epoch: Epoch, cut: int) -> Rows:
    version, scan, turn = epoch.version, view.scan(epoch.segments), _turn(epoch, 0)
    sent = {column_id: cell._replace(unknown=None) for column_id, cell in epoch.after().items()}
    defaults = {
        column.id: inherited_cell(replace(column, inherited=Inherited.DEFAULT))
        for column in version.columns
        if column.id not in version.key
    }
    names = named([sent, sent | defaults, *([before.cells] if before else [])])
    keys = {column_id: names[column_id] for column_id in version.key}
    key_names = [name for cell in keys.values() for name in cell if name]
    lasts, joins, origins = ["true AS touched"], [], dict.fromkeys(version.key, ("touched", "keys"))
    for number, (positions, files) in enumerate(_carried_together(view, epoch)):
        carries = f"NOT {state_is(positions[0], ABSENT)}"
        own = {(column_id := version.columns[position].id): names[column_id] for position in positions}
        lasts.append(f"max(turn) FILTER ({carries}) AS last{number}")
        values = ", ".join([*select_as(sent, own), f"{_turn(epoch, files.start)} AS turn"])
        messages = f"SELECT {values} FROM {view.scan(epoch.segments[files])} WHERE {carries}"
        joins.append(f"LEFT JOIN ({messages}) AS family{number} ON family{number}.turn = last{number}")
        origins |= dict.fromkeys(own, (f"last{number} NOTNULL", f"family{number}"))
    if before:
        same = " AND ".join(f"keys.{name} IS NOT DISTINCT FROM earlier.{name}" for name in key_names)
        joins.append(f"FULL JOIN ({before.select(names)}) AS earlier ON {same}")

    plain = {c.id for c in version.columns if c.id in version.key or (c.default and c.default.text is None)}

    def cell(column_id: int) -> Cell:
        (given, origin), default = origins[column_id], defaults.get(column_id, BLANK)
        if not before and not any(names[column_id][1:]) and column_id in plain:
            return Cell(f"{origin}.{names[column_id].value}")
        kept = "WHEN earlier.stale NOTNULL THEN earlier.{0} " if before else ""
        parts = (
            name and f"CASE WHEN {given} THEN {origin}.{name} {kept.format(name)}ELSE {otherwise or blank} END"
            for name, otherwise, blank in zip(names[column_id], default, BLANK, strict=True)
        )
        return Cell(*parts)  # type: ignore[arg-type]

    row: Row = {column_id: cell(column_id) for column_id in names}
    span = "true" if epoch.segments[-1].last <= cut else up_to(cut)
    touches = f"SELECT {', '.join(select_as(sent, keys))}, {CELLS}, {turn} AS turn FROM {scan} WHERE {span}"
    latest = f"SELECT {', '.join(key_names + lasts)} FROM ({touches}) GROUP BY {', '.join(key_names)}"
    markers = [f"({row[version.columns[position].id].value}) NOTNULL" for position in markers_of(version)]
    alive = quoting.any_of(["touched ISNULL", *markers]) if epoch.has("clear") else "true"
    selected = ", ".join([*select_as(row, names), "false AS stale"])
    return Rows(f"SELECT {selected} FROM ({latest}) AS keys {' '.join(joins)} WHERE {alive}", names)


def _carried_together(view: View, epoch: Epoch) -> Iterator[tuple[list[int], slice]]:
    """The positions of the columns outside the key, grouped by the messages that carry them, and where those lie."""
    known, scan = _patterns.setdefault(view.contents, {}), view.scan(epoch.segments)
    if scan not in known:
        known[scan] = view.fetch(f"SELECT DISTINCT file_index, {CELLS} FROM {scan}")
    groups = defaultdict(list)
    for position, column in enumerate(epoch.version.columns):
        if column.id not in epoch.version.key:
            groups[frozenset(pair for pair in known[scan] if pair[1][position] != chr(ABSENT))].append(position)
    alike = all(segment.fields == epoch.fields for segment in epoch.segments)
    for carrying, positions in groups.items():
        files = [file for file, _ in carrying]
        yield positions, slice(min(files), max(files) + 1) if files and alike else slice(0, None)


def _turn(epoch: Epoch, skipped: int) -> str:
    """A message's place, in a scan that skips the first files. A wide integer would make the query slower."""
    bits = max(segment.rows for segment in epoch.segments).bit_length()
    type = "INTEGER" if len(epoch.segments) << bits < 2**31 else "BIGINT"
    return f"(((file_index::{type} + {skipped}) << {bits}) + file_row_number::{type})"
