"""SQL for the cells of stored changes, and for carrying them into a later schema version.

Inside a query a column goes by its id: `c7` is its value, `v7` its verbatim bytes and `u7` whether it is unknown.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

from cdckit.model import changes
from cdckit.model.changes import CELLS, fields_for
from cdckit.model.schema import Column, Inherited, Version
from cdckit.query import quoting
from cdckit.store.segments import Segment


class Cell(NamedTuple):
    value: str
    verbatim: str | None = None
    unknown: str | None = None


BLANK = Cell("NULL", "NULL::BLOB", "false")  # each part, where a cell has none

Row = dict[int, Cell]  # by column id
Carry = Callable[[Row], Row]  # to another schema version


def state_is(position: int, state: int, states: str = CELLS) -> str:
    return f"substr({states}, {position + 1}, 1) = '{chr(state)}'"


@dataclass(frozen=True)
class Epoch:
    """A schema version with the files of its changes."""

    version: Version
    segments: list[Segment]

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset().union(*(segment.fields for segment in self.segments))

    def has(self, op: str) -> bool:
        return any(op in segment.ops for segment in self.segments)

    def within(self, after: int, through: int) -> "Epoch":
        return Epoch(self.version, [s for s in self.segments if s.last > after and s.first <= through])

    def after(self) -> Row:
        """The row after a change, or the row that it deleted."""
        lacking = {position for segment in self.segments for position in segment.lacking}
        return {
            column_id: Cell(
                quoting.name(stored.value),
                self._optional(stored.verbatim),
                state_is(position, changes.ABSENT) if position in lacking else None,
            )
            for position, column_id, stored in self._columns()
        }

    def before(self) -> Row:
        row = self.after()
        for position, column_id, stored in self._columns():
            if stored.old in self.fields:
                cell, old_verbatim = row[column_id], self._optional(stored.old_verbatim)
                choose = f"CASE WHEN {state_is(position, changes.CHANGED)} THEN {{}} ELSE {{}} END".format
                verbatim = (cell.verbatim or old_verbatim) and choose(old_verbatim or "NULL", cell.verbatim or "NULL")
                row[column_id] = Cell(choose(quoting.name(stored.old), cell.value), verbatim, cell.unknown)
        return row

    def replaced(self) -> Row:
        """As `before`, but with NULL and unknown for what a change replaced without telling."""
        row = self.before()
        for position, column_id, _ in self._columns() if any(segment.lacks_old for segment in self.segments) else ():
            if column_id not in self.version.key:
                unknown = f"({state_is(position, changes.ASSIGNED)} OR {state_is(position, changes.ABSENT)})"
                row[column_id] = Cell(
                    f"CASE WHEN NOT {unknown} THEN {row[column_id].value} END", row[column_id].verbatim, unknown
                )
        return row

    def changes_any(self, column_ids: Sequence[int]) -> str | None:
        """The condition that an update changed one of these columns, or None if none did."""
        changed = (
            p for p, column_id, stored in self._columns() if column_id in column_ids and stored.old in self.fields
        )
        return " OR ".join(state_is(position, changes.CHANGED) for position in changed) or None

    def _columns(self) -> Iterator[tuple[int, int, changes.Fields]]:
        for position, stored in enumerate(fields_for(tuple(self.version.names))):
            yield position, self.version.columns[position].id, stored

    def _optional(self, stored: str) -> str | None:
        return quoting.name(stored) if stored in self.fields else None


_Step = Callable[[str], str]


@dataclass(frozen=True)
class _Route:
    casts: tuple[_Step, ...] = ()
    fixed: Cell | None = None  # what every older row holds, where the column did not keep its values
    back: tuple[_Step, ...] | None = ()  # the way back, if there is one


def _unknown(column: Column) -> Cell:
    return Cell(quoting.null(column.type), None, "true")


def inherited_cell(column: Column) -> Cell:
    """What older rows hold in a column that did not keep its values."""
    if column.inherited == Inherited.DEFAULT and column.default:
        return Cell(quoting.constant(column.default, column.type))
    return _unknown(column)


@dataclass(frozen=True)
class Carrier:
    """Takes a row of one version to another."""

    routes: dict[int, _Route]

    def __call__(self, row: Row) -> Row:
        carried = {}
        for column_id, route in self.routes.items():
            cell = route.fixed or row[column_id]
            carried[column_id] = cell._replace(value=reduce(lambda value, step: step(value), route.casts, cell.value))
        return carried


def carriers(versions: Sequence[Version]) -> list[Carrier]:
    """For each of a table's consecutive versions, its carrier to the last."""
    routes = {column.id: _Route() for column in versions[-1].columns}
    found = [Carrier(routes)]
    for later, earlier in zip(versions[:0:-1], versions[-2::-1], strict=True):
        types, routes = {column.id: column.type for column in earlier.columns}, dict(routes)
        for column in later.columns:
            if (route := routes.get(column.id)) and not route.fixed:
                routes[column.id] = _extended(route, column, types.get(column.id, column.type))
        found.append(Carrier(routes))
    return found[::-1]


def _extended(route: _Route, column: Column, old_type: str) -> _Route:
    """The route from the version before the one that has `column`."""
    if column.inherited != Inherited.KEPT:
        return _Route(route.casts, inherited_cell(column), None)
    if column.reordered:
        return _Route((partial(quoting.reordered, order=column.reordered), *route.casts), None, None)
    if old_type == column.type:
        return route
    undo: _Step = partial(quoting.converted, old=column.type, new=old_type)
    back = None if route.back is None else (*route.back, undo)
    return _Route((partial(quoting.converted, old=old_type, new=column.type), *route.casts), None, back)


def carrier_back(versions: Sequence[Version]) -> Carrier:
    """From the last of a table's consecutive versions to the first, for rows that were there in both."""
    forwards, routes = carriers(versions)[0].routes, {}
    for column in versions[0].columns:
        back = forwards[column.id].back if column.id in forwards else None
        routes[column.id] = _Route(fixed=_unknown(column)) if back is None else _Route(back)
    return Carrier(routes)


@dataclass(frozen=True)
class Rows:
    """A query with the columns that `cells` names, and `stale` for rows that may have changed unseen."""

    sql: str
    cells: Row

    def select(self, names: Row, row: Row | None = None) -> str:
        return f"SELECT {', '.join([*select_as(self.cells if row is None else row, names), 'stale'])} FROM ({self.sql})"

    def doubt(self, column_id: int, key: Sequence[int]) -> str:
        """The condition that a cell's value is not known, or may have changed unseen."""
        return f"({self.cells[column_id].unknown or 'false'} OR {'false' if column_id in key else 'stale'})"

    def carried(self, carry: Carrier) -> "Rows":
        row = carry(self.cells)
        return Rows(self.select(named([row]), row), named([row]))


def named(rows: Sequence[Row]) -> Row:
    """How a query sees these rows once they are selected together."""
    return {
        column_id: Cell(
            f"c{column_id}",
            f"v{column_id}" if any(row[column_id].verbatim for row in rows) else None,
            f"u{column_id}" if any(row[column_id].unknown for row in rows) else None,
        )
        for column_id in rows[0]
    }


def select_as(row: Row, names: Row) -> list[str]:
    return [
        f"{part or default} AS {name}"
        for column_id, cell in names.items()
        for part, default, name in zip(row[column_id], BLANK, cell, strict=True)
        if name
    ]


def visible_values(version: Version, row: Row) -> list[str]:
    """As users see them."""
    return [quoting.shown(row[column.id].value, column.type) for column in version.visible]


def identity(row: Row, column_ids: Sequence[int]) -> list[str]:
    """What tells keys apart. Two odd dates both read as NULL, but differ verbatim."""
    cells = [row[column_id] for column_id in column_ids]
    return [
        *(cell.value for cell in cells),
        *(f"coalesce({cell.verbatim}, ''::BLOB)" for cell in cells if cell.verbatim),
    ]
