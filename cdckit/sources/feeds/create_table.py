"""Reads the CREATE TABLE statements of PostgreSQL, YugabyteDB and CockroachDB: types, keys and column families."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cdckit.model.errors import BadInput
from cdckit.model.schema import Constant, Native
from cdckit.sources.feeds.codecs import TEXT, Codec, Form, decimal
from cdckit.sources.feeds.declared import Declared, Field, look_up

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|^\\[^\n]*|(?P<token>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"
    |(?P<tag>\$\w*\$).*?(?P=tag)|\d+\.\d+|[\w$]+|:{2,3}|\S)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_QUOTED_RESULT = re.compile(r'"(CREATE (?:[^"]|"")*)"')  # the shell's csv and tsv
_BOXED_RESULT = re.compile(r"^[^\n|'\"(]*\|(?!\|)", re.MULTILINE)
_CONSTRAINTS = {"constraint", "primary", "unique", "check", "foreign", "exclude", "like"}
_INDEXES = {"index", "inverted", "vector"}
_AFTER_TYPE = {
    *("not", "null", "default", "primary", "unique", "check", "references", "constraint", "collate", "generated"),
    *("as", "family", "create", "on", "storage", "compression"),
}
_PLAIN_TYPES = {
    "SMALLINT": "smallint int2 smallserial serial2",
    "INTEGER": "int4 serial4",
    "BIGINT": "bigint int8 int64 bigserial serial8 oid",
    "FLOAT": "real float4",
    "DOUBLE": "float float8 double",
    "BOOLEAN": "bool boolean",
}
_TEXT_TYPES = {"text", "string", "varchar", "char", "character", "bpchar", "name", "uuid", "inet", "citext", "timetz"}


class _Group(NamedTuple):
    """The comma-separated items inside a pair of brackets."""

    items: list[list["_Token"]]


_Token = str | _Group


def read_tables(text: str, origin: str, *, cockroach: bool) -> dict[str, Declared]:
    """`cockroach` says whose feed it is, which decides how each type is written."""
    text = _QUOTED_RESULT.sub(lambda field: field[1].replace('""', '"') + ";", text)
    if re.search(r"\|\s*CREATE TABLE", text):
        text = _BOXED_RESULT.sub("", text)
    tables: dict[str, Declared] = {}
    found = (match["token"] for match in _TOKEN.finditer(text) if match["token"])
    tokens = [token for item in _nest(found, origin).items for token in item]
    for at, (previous, token) in enumerate(pairwise(tokens), 1):
        if token == "table" and previous in ("create", "unlogged", "alter"):
            name, rest = _table_name(tokens[at + 1 : at + 40])
            if previous != "alter" and rest and isinstance(rest[0], _Group):
                tables[name] = _table(rest[0], cockroach)
            elif rest[:2] == ["partition", "of"] and (parent := look_up(_table_name(rest[2:])[0], tables)):
                tables[name] = parent
            elif rest[:1] == ["add"] and (table := look_up(name, tables)):
                table.key = _primary_key(rest[1:6]) or table.key
                table.parents += _parents(rest[1:8])
    if not tables:
        raise BadInput("it holds no CREATE TABLE statement. Give SHOW CREATE TABLE's or `pg_dump -s`'s output.", origin)
    return tables


def _nest(tokens: Iterator[str], origin: str, inside: bool = False) -> _Group:
    items: list[list[_Token]] = [[]]
    for token in tokens:
        if token in ")]" and inside:
            return _Group(items)
        if token == ",":
            items.append([])
        elif token in "([":
            items[-1] += ["["] * (token == "[") + [_nest(tokens, origin, inside=True)]
        else:
            items[-1].append(token if token[-1] in "'\"" else token.lower())
    if inside:
        raise BadInput("a bracket is never closed. Give whole CREATE TABLE statements.", origin)
    return _Group(items)


def _name(token: _Token) -> str:
    return token[1:-1].replace('""', '"') if isinstance(token, str) and token.startswith('"') else str(token)


def _names(group: _Group) -> tuple[str, ...]:
    """YugabyteDB puts brackets round the hashed columns of a key."""
    firsts = (item[0] for item in group.items if item)
    return tuple(name for first in firsts for name in (_names(first) if isinstance(first, _Group) else [_name(first)]))


def _table_name(tokens: list[_Token]) -> tuple[str, list[_Token]]:
    while tokens and tokens[0] in ("if", "not", "exists", "only"):
        tokens = tokens[1:]
    length = 1
    while tokens[length : length + 1] == ["."]:
        length += 2
    return ".".join(map(_name, tokens[:length:2])), tokens[length:]


def _follows(tokens: list[_Token], *words: str) -> list[_Token] | None:
    starts = (at for at in range(len(tokens)) if tokens[at : at + len(words)] == list(words))
    return next((tokens[at + len(words) :] for at in starts), None)


def _primary_key(tokens: list[_Token]) -> tuple[str, ...]:
    rest = _follows(tokens, "primary", "key")
    return _names(rest[0]) if rest and isinstance(rest[0], _Group) else ()


def _parents(tokens: list[_Token]) -> tuple[str, ...]:
    return (_table_name(rest)[0],) if (rest := _follows(tokens, "references")) else ()


def _lists_columns(item: list[_Token]) -> bool:
    """Tells `FAMILY f (a, b)` and `INDEX i (a)` from columns that are called family and index."""
    group = next((token for token in item[1:4] if isinstance(token, _Group)), None)
    return group is not None and not any(name[0].isdigit() for name in _names(group)) and bool(_names(group))


def _table(body: _Group, cockroach: bool) -> Declared:
    table, families = Declared({}), list[tuple[str | None, list[str]]]()
    for item in filter(None, body.items):
        word = item[0] if isinstance(item[0], str) else ""
        table.parents += _parents(item)
        if word == "family" and _lists_columns(item):
            listed = next(token for token in item if isinstance(token, _Group))
            families.append((None if item[1] is listed else _name(item[1]), list(_names(listed))))
        elif word in _CONSTRAINTS or (word in _INDEXES and _lists_columns(item)):
            table.key = _primary_key(item) or table.key
        elif "virtual" not in item[2:]:
            name, rest = _name(word), item[1:]
            table.fields[name] = _field(rest, cockroach)
            table.key = (name,) if _follows(rest, "primary", "key") is not None else table.key
            if (named := _follows(rest, "family")) is not None:
                family = _name(named[0]) if named and named[0] not in tuple(_AFTER_TYPE) else None
                if family is None or family not in dict(families):
                    families.append((family, []))
                next(columns for other, columns in reversed(families) if other == family).append(name)
    if families:
        placed = {name for _, columns in families for name in columns}
        names = [name or "_".join(["fam", str(number), *columns]) for number, (name, columns) in enumerate(families)]
        families[0][1].extend(name for name in table.fields if name not in placed)
        table.families = {name: tuple(columns) for name, (_, columns) in zip(names, families, strict=True)}
    return table


def _field(tokens: list[_Token], cockroach: bool) -> Field:
    end = next((at for at, token in enumerate(tokens) if at and token in tuple(_AFTER_TYPE)), len(tokens))
    type, rest = tokens[:end], tokens[end:]
    words = [_name(token) for token in type if isinstance(token, str)] or [""]
    group = next((token for before, token in pairwise(type) if isinstance(token, _Group) and before != "["), None)
    texts = ["".join(map(str, item)) for item in group.items] if group else []
    codec = _codec(words, [int(text) for text in texts if re.fullmatch(r"-?\d+", text)], cockroach)
    if codec and ("[" in words or "array" in words):
        codec = None if codec.type == "DECIMAL" else codec.listed()
    required = _follows(rest, "not", "null") is not None or "primary" in rest
    computed = "serial" in words[0] or "generated" in rest or "as" in rest
    native = Native(words[0], generated="as" in rest and "identity" not in rest)
    return Field(codec, required, None if computed else _default(_follows(rest, "default"), codec), native)


def _default(tokens: list[_Token] | None, codec: Codec | None) -> Constant | None:
    if not tokens or tokens[0] == "null":
        return Constant(None)
    end = next((at for at, t in enumerate(tokens) if t in ("::", ":::", *_AFTER_TYPE)), len(tokens))
    text = "".join(map(str, tokens[:end]))
    if codec is None or codec.type in ("BLOB", "INTERVAL") or codec.type.endswith("[]"):
        return None
    if re.fullmatch(r"'(?:[^']|'')*'", text):
        return Constant(text[1:-1].replace("''", "'"))
    return Constant(text) if re.fullmatch(r"-?\d+(\.\d+)?|true|false", text) else None


def _codec(words: list[str], sizes: list[int], cockroach: bool) -> Codec | None:
    name, size = words[0], sizes[0] if sizes else None
    zoned = "with" in words
    if name in ("int", "integer", "serial"):
        return Codec("BIGINT" if cockroach else "INTEGER")
    if plain := next((type for type, names in _PLAIN_TYPES.items() if name in names.split()), None):
        return Codec(plain)
    if name in ("decimal", "numeric", "dec"):
        scale = sizes[1] if len(sizes) > 1 else 0
        return decimal(size, scale, Form.PLAIN if cockroach else Form.UNSCALED) if size else Codec("DECIMAL")
    if name in _TEXT_TYPES or (name == "time" and zoned) or (cockroach and name == "interval"):
        return TEXT
    if name in ("date", "time", "timestamp", "timestamptz", "interval"):
        coarse = size is not None and size <= 3 and name != "interval"
        return Codec(name.upper() + "TZ" * zoned, Form.TEMPORAL, 10**3 if coarse else 10**6)
    if name in ("bytea", "bytes", "blob"):
        return Codec("BLOB", Form.BYTEA if cockroach else Form.BASE64)
    if name in ("json", "jsonb", "hstore"):
        return Codec("JSON", Form.JSON if cockroach else Form.TEXT)
    if name == "bit" and "varying" not in words and (size or 1) <= 64:
        if cockroach:
            return Codec("UBIGINT", Form.BIT_TEXT)
        return Codec("UBIGINT", Form.BITS) if (size or 1) > 1 else Codec("BOOLEAN")
    if cockroach:
        return None
    if name in ("bit", "varbit"):
        return Codec("UBIGINT", Form.BITS) if size and size <= 64 else Codec("BLOB", Form.BASE64)
    if name in ("point", "geometry", "geography"):
        return Codec("BLOB", Form.WKB)
    return decimal(None, 2, Form.UNSCALED) if name == "money" else None
