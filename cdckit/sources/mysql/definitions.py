"""A table as MySQL or MariaDB defines it, with aliases and inherited character sets already resolved."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cdckit.model.schema import Constant, Native

INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
TEXTS = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARIES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
WIDEST_DECIMAL = 38

_ENGINE_INTEGERS = {1: "TINYINT", 2: "SMALLINT", 3: "INTEGER", 4: "INTEGER", 8: "BIGINT"}
_ENGINE_TYPES = {
    "float": "FLOAT",
    "double": "DOUBLE",
    "bit": "UBIGINT",
    "year": "SMALLINT",
    "date": "DATE",
    "time": "INTERVAL",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMPTZ",
    "json": "JSON",
    "geometry": "BLOB",
    "vector": "FLOAT[]",
    **dict.fromkeys(("enum", "set", "uuid", "inet4", "inet6", *TEXTS), "VARCHAR"),
    **dict.fromkeys(BINARIES, "BLOB"),
}


class TableName(NamedTuple):
    database: str
    table: str

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"


@dataclass(frozen=True, slots=True)
class Session:
    """The settings under which a statement ran."""

    database: str = ""
    mariadb: bool = False
    version: int = 999999  # as in /*!80016 ... */
    sql_mode: int = 0  # the server's bit mask
    server_collation: str | None = None
    time_zone: str | None = None
    explicit_timestamp_defaults: bool = True


@dataclass(frozen=True, slots=True)
class DataType:
    name: str  # a key of INTEGER_BYTES or _ENGINE_TYPES, or "decimal"
    length: int = 0  # characters, bytes, bits, decimal precision, fractional digits or dimensions; 0 for integers
    scale: int = 0
    unsigned: bool = False
    charset: str | None = None  # of text, ENUM and SET; None where nothing says
    collation: str | None = None  # None is the character set's default
    members: tuple[str, ...] = ()
    zerofill: bool = False
    unsure: tuple[int, ...] = ()  # the places of members in which a `?` may stand for another character

    @property
    def engine_type(self) -> str:
        """The DuckDB type that holds every value exactly."""
        if self.name in INTEGER_BYTES:
            return "U" * self.unsigned + _ENGINE_INTEGERS[INTEGER_BYTES[self.name]]
        if self.name == "decimal":
            return f"DECIMAL({self.length},{self.scale})" if self.length <= WIDEST_DECIMAL else "VARCHAR"
        return _ENGINE_TYPES[self.name]


@dataclass(frozen=True, slots=True)
class ColumnDefinition:
    name: str
    type: DataType
    nullable: bool = True
    default: Constant | None = None  # explicit or implicit; None where only the server can compute it
    generated: str | None = None  # the expression
    auto_increment: bool = False
    virtual: bool = False  # generated when read, not stored
    on_update: bool | None = field(default=None, compare=False)  # CURRENT_TIMESTAMP; only DDL tells

    @property
    def native(self) -> Native:
        return Native(self.type.name, self.type.charset, self.generated is not None, self.on_update)


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    columns: tuple[str, ...]
    whole: bool = True  # no prefix or expression
    prefixes: tuple[tuple[str, int], ...] = ()  # the columns of which it holds only the start, and how much
    computed: bool = False  # it holds an expression, which `columns` leaves out, or one of MariaDB's hashes
    implied: bool = False  # made for a foreign key, and dropped once another index serves that


@dataclass(frozen=True, slots=True)
class ForeignKey:
    name: str
    columns: tuple[str, ...]
    parent: TableName
    parent_columns: tuple[str, ...]
    on_delete: str = "restrict"  # or "cascade" or "set null"
    on_update: str = "restrict"


@dataclass(frozen=True, slots=True)
class TableDefinition:
    """Keys spell their columns as `columns` does."""

    columns: tuple[ColumnDefinition, ...]
    primary_key: tuple[str, ...] = ()
    unique_keys: tuple[Index, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    charset: str | None = None
    collation: str | None = None
    engine: str = "innodb"
    system_versioned: bool = False
    indexes: tuple[Index, ...] = ()  # those that are not unique: they matter only for the names that they take
    period: Index | None = None  # MariaDB's application time: its name, and its start and end columns

    @property
    def key(self) -> tuple[str, ...]:
        """The columns by which the server finds a row: the primary key, else a NOT NULL unique key."""
        required = {column.name for column in self.columns if not column.nullable}
        usable = (index.columns for index in self.unique_keys if index.whole and required.issuperset(index.columns))
        return self.primary_key or next(usable, ())
