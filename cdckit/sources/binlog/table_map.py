"""What a table-map event says of a table, and how that combines with a definition from DDL."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cdckit.sources.binlog import times
from cdckit.sources.binlog.fields import Cursor
from cdckit.sources.binlog.numbers import decimal_size
from cdckit.sources.mysql import charsets
from cdckit.sources.mysql.definitions import (
    BINARIES,
    INTEGER_BYTES,
    TEXTS,
    ColumnDefinition,
    DataType,
    TableDefinition,
    TableName,
)

_YEAR, _VARCHAR, _BIT, _DECIMAL, _ENUM, _SET, _STRING = 13, 15, 16, 246, 247, 248, 254
COMPRESSED_BLOB, COMPRESSED_VARCHAR = 140, 141
_INTEGERS = {1: "tinyint", 2: "smallint", 9: "mediumint", 3: "int", 8: "bigint"}
_FLOATS = {4: "float", 5: "double"}
_OLD_TIMES = {times.OLD_TIMESTAMP: "timestamp", times.OLD_TIME: "time", times.OLD_DATETIME: "datetime"}
_TIMES = {times.TIMESTAMP: "timestamp", times.TIME: "time", times.DATETIME: "datetime"}
_PREFIXED = {242: "vector", 245: "json", 255: "geometry", 252: "", COMPRESSED_BLOB: ""}
_BLOBS = {1: "tinyblob", 2: "blob", 3: "mediumblob", 4: "longblob"}
_TEXT_OF = {
    "binary": "char",
    "varbinary": "varchar",
    **{name: name.replace("blob", "text") for name in _BLOBS.values()},
}
ADDRESS_BYTES = {"uuid": 16, "inet6": 16, "inet4": 4}
_NUMBERS = frozenset({*INTEGER_BYTES, "decimal", "float", "double", "year"})

# Optional metadata
_SIGNS, _USUAL_CHARSET, _CHARSETS, _NAMES, _SET_MEMBERS, _ENUM_MEMBERS = 1, 2, 3, 4, 5, 6
_KEY, _PREFIXED_KEY, _USUAL_MEMBER_CHARSET, _MEMBER_CHARSETS = 8, 9, 10, 11


@dataclass(slots=True)
class MappedColumn:
    code: int
    width: int  # in bytes or, negated, of the length prefix
    type: DataType  # a string is binary here, with its length in bytes
    nullable: bool = True
    name: str | None = None
    unsigned: bool | None = None
    collation: str | None = None
    members: tuple[str, ...] | None = None

    @property
    def charset(self) -> str | None:
        return self.collation and charsets.charset_of_collation(self.collation)

    def width_as(self, defined: DataType) -> int:
        """MariaDB's oldest fractional times have no metadata: only the DDL gives their size."""
        return times.time_size(self.code, defined.length) if self.code in _OLD_TIMES else self.width

    def own_type(self) -> DataType:
        """As much as the event alone says."""
        bare = self.type
        if bare.name in ("enum", "set"):
            numbered = DataType("smallint" if bare.name == "enum" else "bigint", unsigned=True)
            return numbered if self.members is None else replace(bare, members=self.members, charset=self.charset)
        if bare.name not in BINARIES:
            return replace(bare, unsigned=bool(self.unsigned) and bare.name in INTEGER_BYTES)
        if self.charset is None:
            return replace(bare, name="varbinary") if bare.name == "binary" else bare  # padding may not be due
        if self.charset == "binary":
            return bare
        length = bare.length // charsets.max_bytes(self.charset)
        return DataType(_TEXT_OF[bare.name], length, charset=self.charset, collation=self.collation)

    def fit(self, defined: DataType) -> DataType | None:
        """The defined type with what the event adds to it, or None if they cannot be the same column."""
        bare = self.type
        if defined == self.own_type():
            fits = True
        elif defined.name in TEXTS and _TEXT_OF.get(bare.name) == defined.name and self.charset != "binary":
            if self.charset and self.charset != defined.charset:
                defined = replace(defined, charset=self.charset, collation=self.collation)
            sized = bare.length and defined.charset
            fits = not sized or bare.length == defined.length * charsets.max_bytes(defined.charset or "")
        elif defined.name in ADDRESS_BYTES:
            fits = (bare.name, bare.length) == ("binary", ADDRESS_BYTES[defined.name])
        elif defined.name != bare.name:
            fits = False
        elif bare.name in INTEGER_BYTES:
            fits = self.unsigned in (None, defined.unsigned)
        elif bare.name in ("enum", "set"):
            fits = self.members is None or len(self.members) == len(defined.members)
            defined = replace(defined, members=self.members, unsure=()) if self.members else defined
        elif bare.name in ("decimal", "bit", "binary", "varbinary") or self.code in _TIMES:
            fits = (bare.length, bare.scale) == (defined.length, defined.scale) and self.charset in (None, "binary")
        else:
            fits = bare.name not in BINARIES or self.charset in (None, "binary")
        return defined if fits else None


@dataclass(eq=False, slots=True)
class Shape:
    table: TableName
    columns: list[MappedColumn]
    key: tuple[int, ...]
    mariadb: bool

    @property
    def named(self) -> bool:
        return self.columns[0].name is not None

    def definition(self) -> TableDefinition:
        columns = [
            ColumnDefinition(column.name or f"col_{number}", column.own_type(), column.nullable)
            for number, column in enumerate(self.columns, 1)
        ]
        while self.mariadb and len(columns) > 1 and columns[-1].name.startswith("DB_ROW_HASH_"):
            columns.pop()
        return TableDefinition(tuple(columns), tuple(columns[position].name for position in self.key))

    def is_sure_of(self, position: int) -> bool:
        """Whether the event alone tells how to read a column."""
        column = self.columns[position]
        if column.type.name in ("enum", "set"):
            return column.members is not None
        if column.type.name in BINARIES:
            return column.charset is not None and not (self.mariadb and column.type.name == "binary")  # maybe a UUID
        return column.unsigned is not None or column.type.name not in INTEGER_BYTES

    def fit(self, definition: TableDefinition) -> TableDefinition | None:
        """The definition with what the event adds to it, or None if the rows cannot be of that definition."""
        hidden = self.columns[len(definition.columns) :]  # MariaDB hashes long unique keys into trailing columns
        if len(self.columns) < len(definition.columns) or not all(self._is_hash(c, definition) for c in hidden):
            return None
        columns = []
        for mapped, defined in zip(self.columns, definition.columns, strict=False):
            type = mapped.fit(defined.type)
            if type is None or (mapped.name or defined.name).lower() != defined.name.lower():
                return None
            columns.append(defined if type is defined.type else replace(defined, type=type))
        return replace(definition, columns=tuple(columns))

    def _is_hash(self, column: MappedColumn, definition: TableDefinition) -> bool:
        if column.name is not None:
            return self.mariadb and column.name.startswith("DB_ROW_HASH_")
        return self.mariadb and column.type.name == "bigint" and bool(definition.unique_keys)

    def bytes_per_character(self, definition: TableDefinition) -> int | None:
        """Of the columns whose character set is not known; their size in the event gives it away."""
        for mapped, defined in zip(self.columns, definition.columns, strict=False):
            if defined.type.name in ("char", "varchar") and defined.type.charset is None and defined.type.length:
                return mapped.type.length // defined.type.length
        return None


def parse_table_map(body: bytes, mariadb: bool) -> Shape:
    """`body` starts after the table id and flags. Raises ValueError or LookupError if it is damaged."""
    cursor = Cursor(body)
    table = TableName(*(cursor.take(cursor.packed() + 1)[:-1].decode() for _ in range(2)))
    codes, metadata = cursor.counted(), Cursor(cursor.counted())
    columns = [_read_column(code, metadata) for code in codes]
    if not columns or metadata:
        raise ValueError("its column types and their sizes disagree")
    nullable = cursor.integer((len(columns) + 7) // 8)
    for position, column in enumerate(columns):
        column.nullable = bool(nullable >> position & 1)
    optional = {}
    while cursor:
        field = cursor.integer(1)
        optional[field] = Cursor(cursor.counted())
    _read_optional(columns, optional, mariadb)
    key = tuple(_packed_integers(optional.get(_KEY))) or tuple(_packed_integers(optional.get(_PREFIXED_KEY)))[::2]
    shape = Shape(table, columns, key, mariadb)
    shape.definition()  # fails here, where the offset is known, if the key names no column
    return shape


def _read_column(code: int, metadata: Cursor) -> MappedColumn:
    if code in _INTEGERS:
        return MappedColumn(code, INTEGER_BYTES[_INTEGERS[code]], DataType(_INTEGERS[code]))
    if code in (_YEAR, times.DATE):
        return MappedColumn(code, 1 if code == _YEAR else 3, DataType("year" if code == _YEAR else "date"))
    if code in _OLD_TIMES:
        return MappedColumn(code, times.time_size(code, 0), DataType(_OLD_TIMES[code]))
    first = metadata.integer(1)
    if code in _FLOATS and first == 4 * (code - 3):
        return MappedColumn(code, first, DataType(_FLOATS[code]))
    if code in _TIMES and first <= 6:
        return MappedColumn(code, times.time_size(code, first), DataType(_TIMES[code], first))
    if code in _PREFIXED and first in _BLOBS:
        return MappedColumn(code, -first, DataType(_PREFIXED[code] or _BLOBS[first]))
    second = metadata.integer(1)
    if code == _DECIMAL and second <= first <= 65 and first:
        return MappedColumn(code, decimal_size(first, second), DataType("decimal", first, second))
    if code == _BIT and 0 < (bits := 8 * second + first) <= 64:
        return MappedColumn(code, (bits + 7) // 8, DataType("bit", bits))
    if code in (_VARCHAR, COMPRESSED_VARCHAR):
        size = second << 8 | first
        return MappedColumn(code, -1 if size < 256 else -2, DataType("varbinary", size - (code != _VARCHAR)))
    if code == _STRING and first in (_ENUM, _SET) and 0 < second <= (2 if first == _ENUM else 8):
        return MappedColumn(first, second, DataType("enum" if first == _ENUM else "set"))
    if code == _STRING and first | 0x30 == _STRING:
        size = ((first & 0x30) ^ 0x30) << 4 | second  # two bits of the size hide in the type byte
        return MappedColumn(code, -1 if size < 256 else -2, DataType("binary", size))
    raise ValueError(f"a column has type {code} with an impossible size, or a type that no known server writes")


def _packed_integers(cursor: Cursor | None) -> Iterator[int]:
    while cursor:
        yield cursor.packed()


def _read_optional(columns: list[MappedColumn], optional: dict[int, Cursor], mariadb: bool) -> None:
    def having(*names: str) -> list[MappedColumn]:
        return [column for column in columns if column.type.name in names]

    if signs := optional.get(_SIGNS):
        for index, column in enumerate(having(*_NUMBERS)):
            column.unsigned = bool(signs.data[index // 8] & 0x80 >> index % 8)
    for listed, usual, each in (
        (having(*BINARIES, "geometry" if mariadb else "vector"), _USUAL_CHARSET, _CHARSETS),
        (having("enum", "set"), _USUAL_MEMBER_CHARSET, _MEMBER_CHARSETS),
    ):
        ids = list(_packed_integers(optional.get(each)))
        if stated := list(_packed_integers(optional.get(usual))):
            exceptions = dict(zip(stated[1::2], stated[2::2], strict=True))
            ids = [exceptions.get(index, stated[0]) for index in range(len(listed))]
        for column, collation_id in zip(listed, ids, strict=bool(ids)):
            column.collation = charsets.collation_name(collation_id, mariadb)
    for kind, field in (("enum", _ENUM_MEMBERS), ("set", _SET_MEMBERS)):
        if members := optional.get(field):
            for column in having(kind):
                labels = [members.counted() for _ in range(members.packed())]
                column.members = tuple(charsets.decode(label, column.charset) for label in labels)
    if names := optional.get(_NAMES):
        for column in columns:
            column.name = names.counted().decode()
