"""What a table looks like over time, in terms that fit every source."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Constant:
    """A known value, as text that DuckDB casts to the column's type. None is NULL.

    A BLOB is hex, an INTERVAL is whole microseconds and a TIMESTAMPTZ is in UTC.
    """

    text: str | None
    verbatim: str | None = None  # what the type cannot hold, as in a change's verbatim field


class Inherited(StrEnum):
    """What a column holds in the rows that were there when its schema version began."""

    KEPT = "kept"  # the value under the same id in the version before, cast to this type
    DEFAULT = "default"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Native:
    """What it takes to write to a column on the source."""

    type: str = ""  # the source's own name for it, with no length
    charset: str | None = None
    generated: bool = False
    refreshed: bool | None = None  # the source sets it on every update; None where that is not known
    guessed: bool = False  # its name or its type is a stand-in
    sent: bool = True  # false for a generated column whose values the source never sends


@dataclass(frozen=True, slots=True)
class Column:
    id: int  # stable through renames and type changes
    name: str
    type: str  # a DuckDB type
    default: Constant | None = None  # None where only the source can compute it
    inherited: Inherited = Inherited.KEPT
    hidden: bool = False  # bookkeeping that travels with the row, and that no result shows
    native: Native = Native()
    reordered: tuple[str, ...] = ()  # older values are comma-separated lists, whose items now go in this order
    mask: str = ""  # "hash" makes it text, and "drop" hides it


@dataclass(frozen=True, slots=True)
class Family:
    """Columns that the source stores and sends together."""

    name: str
    columns: tuple[int, ...]
    marker: int | None = None  # a hidden column that is true while the row has this family, else NULL


@dataclass(frozen=True, slots=True)
class Version:
    """A table's name and shape from `start` up to, but not including, `end`."""

    table_id: int
    name: str
    start: int
    end: int
    columns: tuple[Column, ...]
    key: tuple[int, ...] = ()  # column ids; a table with none is a multiset
    begins_empty: bool = False  # starts a generation: no earlier row lives on
    families: tuple[Family, ...] = ()
    ignores_snapshot: bool = False  # it opens with a snapshot that knows less than the log does
    path: tuple[str, ...] = ()  # the source's own name for it, in parts
    parents: tuple[str, ...] = ()  # the tables that its foreign keys name, where the source logs their actions

    @property
    def visible(self) -> list[Column]:
        return [column for column in self.columns if not column.hidden]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def key_positions(self) -> list[int]:
        return self.positions(self.key)

    @property
    def key_names(self) -> list[str]:
        return [self.columns[position].name for position in self.key_positions]

    def positions(self, column_ids: Iterable[int]) -> list[int]:
        ids = [column.id for column in self.columns]
        return [ids.index(column_id) for column_id in column_ids]
