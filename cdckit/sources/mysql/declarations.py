"""Turns a column's declaration into its definition: what it inherits, and what the server changes unasked."""

from dataclasses import replace

from cdckit.model.schema import Constant
from cdckit.sources.mysql import values
from cdckit.sources.mysql.charsets import decode, max_bytes
from cdckit.sources.mysql.clauses import Column, Default
from cdckit.sources.mysql.conversions import LARGE_BYTES
from cdckit.sources.mysql.definitions import TEXTS, ColumnDefinition, DataType, Session
from cdckit.sources.mysql.encodings import encoding_of
from cdckit.sources.mysql.option_grammar import settle_charset

Charset = tuple[str | None, str | None]  # with its collation

_HAVE_CHARSET = TEXTS | {"enum", "set"}
_LONGEST_VARCHAR = 65535  # bytes


def define(
    column: Column, inherited: Charset, session: Session, convert: bool = False, first_timestamp: bool = False
) -> ColumnDefinition:
    """Under CONVERT TO, the table's character set overrides the declaration's."""
    type = declared_type(column, inherited, convert)
    nullable, default, on_update = column.nullable is not False, column.default, column.on_update
    if type.name == "timestamp" and not session.explicit_timestamp_defaults and not column.generated:
        nullable = bool(column.nullable)
        if first_timestamp and not nullable and default is None and not column.on_update:
            default, on_update = "computed", True
    defined = ColumnDefinition(
        column.name, type, nullable, None, column.generated, column.auto_increment, column.virtual, on_update
    )
    return with_default(defined, default, session)


def declared_type(column: Column, inherited: Charset, convert: bool = False) -> DataType:
    type = column.type
    if type.name in _HAVE_CHARSET:
        charset, collation = settle_charset(type.charset, type.collation, inherited)
        if convert and charset != "binary":
            charset, collation = inherited
        members = tuple(_member(literal, charset) for literal in column.members)
        type = replace(type, charset=charset, collation=collation, members=members)
    elif type.charset or type.collation:
        type = replace(type, charset=None, collation=None)
    return _as_stored(type)


def converted(column: ColumnDefinition, target: Charset) -> ColumnDefinition:
    """The column after CONVERT TO CHARACTER SET, which makes room for as many characters as it held."""
    old = column.type
    if old.name not in _HAVE_CHARSET or old.charset == "binary":
        return column
    length = _characters(old) if old.name in LARGE_BYTES else old.length
    members = tuple(_reinterpreted(member, old.charset, target[0]) for member in old.members)
    new = _as_stored(replace(old, length=length, charset=target[0], collation=target[1], members=members))
    text = column.default and column.default.text
    kept = not text or (new.name in _HAVE_CHARSET and encoding_of(new.charset or "ascii").holds(text))
    kept = kept and new.name != "binary" and members == old.members
    return replace(column, type=new, default=column.default if kept else None)


def resized(column: Column, old: DataType, session: Session) -> Column:
    """Beside CONVERT TO, MySQL 8 sizes a redeclared TEXT or BLOB by the old column, unless it is long or sized."""
    type = column.type
    resizable = type.name in LARGE_BYTES and not type.name.startswith("long") and not type.length
    if session.mariadb or session.version < 80000 or not resizable:
        return column
    return replace(column, type=replace(type, length=_characters(old)))


def with_default(column: ColumnDefinition, default: Default, session: Session) -> ColumnDefinition:
    constant = None
    if not (column.generated or column.auto_increment or default == "computed"):
        constant = (
            values.constant(default, column.type, session) if isinstance(default, values.Literal) else Constant(None)
        )
    defined = replace(column, default=constant)
    return defined if column.nullable else required(defined)


def required(column: ColumnDefinition) -> ColumnDefinition:
    """The column as NOT NULL."""
    default = values.implicit_default(column.type) if column.default == Constant(None) else column.default
    return replace(column, nullable=False, default=default)


def _as_stored(type: DataType) -> DataType:
    """Pick the size of TEXT or BLOB that holds a given length, and the type that text in `binary` really is."""
    name, length = type.name, type.length
    if name in LARGE_BYTES or name in ("varchar", "varbinary"):
        size = length * _width(type.charset) if name in TEXTS else length
        if size > (0 if name in LARGE_BYTES else _LONGEST_VARCHAR):
            kind = "text" if name in TEXTS else "blob"
            sizes = (large for large, most in LARGE_BYTES.items() if large.endswith(kind) and size <= most)
            name, length = next(sizes, f"long{kind}"), 0
    if type.charset == "binary" and name in TEXTS:
        return DataType(name.replace("char", "binary").replace("text", "blob"), length)
    return type if (name, length) == (type.name, type.length) else replace(type, name=name, length=length)


def _characters(type: DataType) -> int:
    name = "longblob" if type.name in ("json", "geometry") else type.name
    if name in LARGE_BYTES:
        size: int = LARGE_BYTES[name]
        return size // (_width(type.charset) if name in TEXTS else 1)
    return max(1, type.length, *map(len, [",".join(type.members)] if type.name == "set" else type.members))


def _width(charset: str | None) -> int:
    return max_bytes(charset or "utf8mb4")


def _reinterpreted(member: str, old: str | None, new: str | None) -> str:
    """CONVERT TO does not convert the members of an ENUM or SET: their bytes are read in the new character set."""
    source = encoding_of(old or "binary")
    if source is encoding_of(new or "binary"):
        return member
    if source.codec.startswith(("utf", "gb18030")):
        data = member.encode(source.codec, "replace")
    else:
        data = b"".join(source.codes.get(letter, b"?") for letter in member)
    return decode(data, new).encode(errors="replace").decode()


def _member(literal: values.Literal, charset: str | None) -> str:
    text = literal.text
    if literal.kind != "string":
        data = values.constant(literal, DataType("longblob"), Session())
        wide = not encoding_of(charset or "binary").keeps_ascii  # the server then takes each byte for a character
        text = decode(bytes.fromhex((data and data.text) or ""), "latin1" if wide else charset)
    elif charset and not text.isascii():
        text = "".join(letter if encoding_of(charset).holds(letter) else "?" for letter in text)
    return text if charset == "binary" else text.rstrip(" ")
