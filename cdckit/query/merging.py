"""Read many short epochs as one, since a query's cost grows with its versions times its columns, however few the rows.

A merged epoch has every column that any of its versions had. Where a version lacked one, it is NULL and unchanged,
which is how `changes()` shows it anyway. For a state, the column's default goes in its place.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, SAME, SENT, fields_for
from cdckit.model.schema import Column, Inherited, Version
from cdckit.query.cells import Carry, Cell, Epoch, Row, carriers, inherited_cell
from cdckit.query.positions import up_to
from cdckit.query.view import View
from cdckit.store.parquet import write_parquet
from cdckit.store.segments import Segment, describe

FEWEST_MERGED = 12  # epochs

_MOST_CELLS, _MOST_BYTES = 8 << 20, 16 << 20  # in one merged epoch; the bytes are as compressed
_ROWS = "rows"
_PLACE = (model.COMMIT, model.STEP, model.TS, model.TXN_PREFIX, model.TXN_NUMBER, model.POSITION)
_COPIED = (*_PLACE, model.OP, model.FAMILY, model.ORIGIN, model.MOVED)


def merged(view: View, epochs: Iterable[Epoch]) -> Iterator[Epoch]:
    """Not in a published store, where another machine may have to read the files."""
    for group, columns in _groups(epochs):
        if sum(bool(epoch.segments) for epoch in group) >= FEWEST_MERGED and not view.cache.is_published:
            yield _merge(view, group, columns)
        else:
            yield from group


def with_carriers(view: View, epochs: Sequence[Epoch]) -> tuple[list[Epoch], list[Carry]]:
    """Consecutive epochs, merged where that pays, each with what takes its rows to the last one's version."""
    found, start, each = [], 0, carriers([epoch.version for epoch in epochs])
    carries: list[Carry] = []
    for group, _ in _groups(epochs):
        # Whole multiples, and never the epoch that the cut is in, so that most cuts share their file.
        filled = [place for place, epoch in enumerate(group[:-1], 1) if epoch.segments]
        count = len(filled) // FEWEST_MERGED * FEWEST_MERGED * (not view.cache.is_published)
        stop = filled[count - 1] if count else 0
        if stop:
            [(_, columns)] = _groups(group[:stop])
            found.append(_merge(view, group[:stop], columns))
            carries.append(partial(_carry, [epoch.version for epoch in group[:stop]], each[start + stop - 1]))
        found += group[stop:]
        carries += each[start + stop : start + len(group)]
        start += len(group)
    return found, carries


def _carry(versions: Sequence[Version], onwards: Carry, row: Row) -> Row:
    """Rows from before a column was last given its values take those."""
    given = {c.id: (v, c) for v in versions[1:] for c in v.columns if c.inherited != Inherited.KEPT}
    row = dict(row)
    for column in versions[-1].columns:
        if column.id in given:
            (version, then), own = given[column.id], row[column.id]
            older, fixed = up_to(version.start - 1), inherited_cell(then)
            row[column.id] = Cell(
                f"CASE WHEN {older} THEN {fixed.value} ELSE {own.value} END",
                own.verbatim and f"CASE WHEN NOT {older} THEN {own.verbatim} END",
                (fixed.unknown or own.unknown)
                and f"CASE WHEN {older} THEN {fixed.unknown or 'false'} ELSE {own.unknown or 'false'} END",
            )
    return onwards(row)


def _groups(epochs: Iterable[Epoch]) -> Iterator[tuple[list[Epoch], list[Column]]]:
    group: list[Epoch] = []
    columns: list[Column] = []
    rows = size = 0
    for epoch in epochs:
        version, more = epoch.version, (sum(s.rows for s in epoch.segments), sum(s.size for s in epoch.segments))
        wider = _with(columns, version)
        rows, size = rows + more[0], size + more[1]
        small = wider is not None and rows * len(wider) <= _MOST_CELLS and size <= _MOST_BYTES
        if group and not (small and _continues(group[-1].version, version)):
            yield group, columns
            group, wider, (rows, size) = [], list(version.columns), more
        group.append(epoch)
        columns = wider or []
    if group:
        yield group, columns


def _continues(earlier: Version, later: Version) -> bool:
    alike = all(getattr(earlier, name) == getattr(later, name) for name in ("table_id", "key", "families"))
    return alike and not later.begins_empty and not any(column.reordered for column in later.columns)


def _with(columns: Sequence[Column], version: Version) -> list[Column] | None:
    """The columns of both, in an order that keeps each one's. None if there is no such order, or a type differs."""
    places, taken = {column.id: place for place, column in enumerate(columns)}, 0
    wider: list[Column] = []
    for column in version.columns:
        if (place := places.get(column.id)) is not None:
            if place < taken or (columns[place].type, columns[place].hidden) != (column.type, column.hidden):
                return None
            wider += columns[taken:place]
            taken = place + 1
        wider.append(column)
    return [*wider, *columns[taken:]]


def _merge(view: View, group: Sequence[Epoch], columns: Sequence[Column]) -> Epoch:
    names = model.distinct_names([column.name for column in columns])
    renamed = tuple(replace(column, name=name) for column, name in zip(columns, names, strict=True))
    version = replace(group[0].version, columns=renamed, end=group[-1].version.end)
    segments = [segment for epoch in group for segment in epoch.segments]
    digest = hashlib.sha256(repr([version.columns, *((s.digest, s.path) for s in segments)]).encode()).hexdigest()
    name = f"merged{segments[0].digest}-{digest[:24]}"
    if (segment := view.cache.find(name, Segment)) is None:
        tables = [
            _widened(view.catalog.read(s.path), epoch.version, version) for epoch in group for s in epoch.segments
        ]
        blank = {
            f.value: pa.nulls(0, model.arrow_type(c.type))
            for c, f in zip(renamed, fields_for(tuple(names)), strict=True)
        }
        unseen = {
            name: blank[name] for name in blank.keys() - {name for table in tables for name in table.column_names}
        }
        rows = pa.concat_tables([*tables, pa.table(unseen)], promote_options="permissive").combine_chunks()
        made = describe(rows, name, segments[0].source, version.name, 0)
        with view.catalog.reporting_failures():
            view.cache.add(name, {_ROWS: lambda path: write_parquet(rows, path)}, lambda: made)
        segment = made
    return Epoch(version, [replace(segment, path=view.cache.path(name, _ROWS))])


def _widened(rows: pa.Table, version: Version, wide: Version) -> pa.Table:
    stored, wanted = dict(zip(rows.column_names, rows.columns, strict=True)), fields_for(tuple(wide.names))
    places = wide.positions(column.id for column in version.columns)
    arrays = {name: stored[name] for name in _COPIED if name in stored}
    for fields, place in zip(fields_for(tuple(version.names)), places, strict=True):
        arrays |= {new: stored[old] for old, new in zip(fields, wanted[place], strict=True) if old in stored}

    def spread(states: str) -> str:
        by_place = dict(zip(places, states, strict=True))
        return "".join(by_place.get(place, chr(SAME)) for place in range(len(wide.columns)))

    for name in (name for name in (CELLS, SENT) if name in stored):
        encoded = stored[name].combine_chunks().dictionary_encode()
        arrays[name] = model.from_texts([*map(spread, encoded.dictionary.to_pylist())]).take(encoded.indices)
    return pa.table(arrays)
