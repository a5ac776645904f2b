"""The parts of a CREATE TABLE or ALTER TABLE, as written. Creating a table is adding its parts to an empty one.

`optional` is MariaDB's IF EXISTS or IF NOT EXISTS.
"""

from dataclasses import dataclass
from typing import Literal as OneOf

from cdckit.sources.mysql.definitions import DataType, ForeignKey, Index, TableName
from cdckit.sources.mysql.values import Literal

Default = Literal | OneOf["computed"] | None  # None where there is no DEFAULT
FIRST = ""  # as the column to come after
PRIMARY = "PRIMARY"


@dataclass(slots=True)
class Column:
    """A declaration, which the grammar fills in as it meets each attribute."""

    name: str
    type: DataType  # only the character set that is spelled out; the length of TEXT(n) and BLOB(n) is n
    members: tuple[Literal, ...] = ()
    nullable: bool | None = None
    default: Default = None
    generated: str | None = None
    virtual: bool = False
    auto_increment: bool = False
    on_update: bool = False


@dataclass(frozen=True, slots=True)
class AddColumn:
    column: Column
    after: str | None = None
    optional: bool = False


@dataclass(frozen=True, slots=True)
class ChangeColumn:
    name: str
    column: Column
    after: str | None = None
    optional: bool = False


@dataclass(frozen=True, slots=True)
class RenameColumn:
    name: str
    new_name: str
    optional: bool = False


@dataclass(frozen=True, slots=True)
class DropColumn:
    name: str
    optional: bool = False


@dataclass(frozen=True, slots=True)
class SetDefault:
    name: str
    default: Default
    optional: bool = False


@dataclass(frozen=True, slots=True)
class AddIndex:
    index: Index  # named PRIMARY for the primary key, and "" where the server picks the name
    unique: bool = False
    optional: bool = False


@dataclass(frozen=True, slots=True)
class AddForeignKey:
    key: ForeignKey  # named "" where the server picks the name
    index_name: str = ""
    optional: bool = False


@dataclass(frozen=True, slots=True)
class DropKey:
    name: str
    kind: OneOf["index", "foreign key", "constraint"]


@dataclass(frozen=True, slots=True)
class RenameIndex:
    name: str
    new_name: str


@dataclass(frozen=True, slots=True)
class AddPeriod:
    """MariaDB's application time. A key may name it to mean its two columns."""

    period: Index


@dataclass(frozen=True, slots=True)
class SetCharset:
    charset: str | None = None  # "default" is the database's
    collation: str | None = None
    convert: bool = False


@dataclass(frozen=True, slots=True)
class SetEngine:
    engine: str


@dataclass(frozen=True, slots=True)
class SetVersioning:
    enabled: bool


@dataclass(frozen=True, slots=True)
class Restrict:
    """A CHECK or a partitioning, which under ALTER IGNORE discards the rows that do not fit."""


@dataclass(frozen=True, slots=True)
class MoveRows:
    """Brings in or removes rows without logging them."""

    cause: str
    merged: tuple[TableName, ...] = ()  # a MERGE table's UNION


Clause = (
    AddColumn
    | ChangeColumn
    | RenameColumn
    | DropColumn
    | SetDefault
    | AddIndex
    | AddForeignKey
    | DropKey
    | RenameIndex
    | AddPeriod
    | SetCharset
    | SetEngine
    | SetVersioning
    | Restrict
    | MoveRows
)
