"""Reads a column's declaration, with the keys written inside it."""

from dataclasses import replace

from cdckit.sources.mysql.charsets import canonical
from cdckit.sources.mysql.clauses import PRIMARY, AddForeignKey, AddIndex, Clause, Column, Restrict, SetVersioning
from cdckit.sources.mysql.definitions import Index, Session
from cdckit.sources.mysql.expressions import read_default, read_expression
from cdckit.sources.mysql.key_grammar import read_constraint_name, read_reference, skip_check
from cdckit.sources.mysql.tokens import Tokens
from cdckit.sources.mysql.type_grammar import read_type

BINARY_COLLATION = "bin"  # of whichever character set the column gets

_CHARSET_WORDS = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}
_FLAGS = ("SIGNED", "VISIBLE", "INVISIBLE", "COMPRESSED", "ENABLE")
_WITH_VALUE = ("COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID")
_ENDS = (",", ")", "FIRST", "AFTER", "PARTITION", "REMOVE")


def read_column(tokens: Tokens, database: str, optional: bool = False) -> tuple[Column, list[Clause]]:
    name = tokens.column_name()
    keys = {"UNIQUE"} if tokens.key == "SERIAL" else set()
    column = read_type(tokens, name)
    if keys:
        column.auto_increment, column.nullable = True, False
    others: list[Clause] = []
    while not tokens.ended and tokens.key not in _ENDS:
        if not (
            _read_value_attribute(tokens, column, keys)
            or _read_type_attribute(tokens, column)
            or _read_constraint(tokens, name, database, keys, others)
        ):
            _skip_attribute(tokens)
    if PRIMARY in keys:
        column.nullable = False
        if tokens.session.mariadb:
            keys.discard("UNIQUE")
    indexes = [AddIndex(Index(PRIMARY * (key == PRIMARY), (name,)), True, optional) for key in sorted(keys)]
    return column, [*indexes, *others]


def accept_charset(tokens: Tokens) -> str | None:
    if tokens.accept("CHARSET") or tokens.accept("CHARACTER", "SET") or tokens.accept("CHAR", "SET"):
        return canonical(tokens.setting())
    return None


def read_collation(tokens: Tokens) -> str | None:
    collation = canonical(tokens.setting())
    return None if collation == "default" else collation


def _read_value_attribute(tokens: Tokens, column: Column, keys: set[str]) -> bool:
    if tokens.accept("NOT", "NULL"):
        column.nullable = False
    elif tokens.accept("DEFAULT"):
        column.default = read_default(tokens)
    elif tokens.accept("NULL"):
        column.nullable = True
    elif tokens.accept("AUTO_INCREMENT"):
        column.auto_increment, column.nullable = True, False
    elif tokens.accept("SERIAL", "DEFAULT", "VALUE"):
        column.auto_increment, column.nullable = True, False
        keys.add("UNIQUE")
    elif tokens.accept("ON", "UPDATE"):
        column.on_update = bool(read_default(tokens))
    elif tokens.accept("AS") or tokens.accept("GENERATED", "ALWAYS", "AS"):
        if tokens.accept("ROW"):
            column.generated, column.nullable = f"row {tokens.setting()}", False
        else:
            column.generated = read_expression(tokens)
            column.virtual = tokens.accept_any(("VIRTUAL", "STORED", "PERSISTENT")) in (None, "VIRTUAL")
    else:
        return False
    return True


def _read_type_attribute(tokens: Tokens, column: Column) -> bool:
    if tokens.accept("UNSIGNED"):
        column.type = replace(column.type, unsigned=True)
    elif tokens.accept("ZEROFILL"):
        column.type = replace(column.type, unsigned=True, zerofill=True)
    elif tokens.accept("COLLATE"):
        column.type = replace(column.type, collation=read_collation(tokens))
    elif tokens.accept("BINARY"):
        column.type = replace(column.type, collation=BINARY_COLLATION)
    elif charset := accept_charset(tokens) or _CHARSET_WORDS.get(tokens.accept_any(_CHARSET_WORDS) or ""):
        column.type = replace(column.type, charset=charset)
    else:
        return False
    return True


def _read_constraint(tokens: Tokens, column: str, database: str, keys: set[str], others: list[Clause]) -> bool:
    name = read_constraint_name(tokens)
    if tokens.accept("PRIMARY", "KEY") or tokens.accept("KEY"):
        keys.add(PRIMARY)
    elif tokens.accept("UNIQUE"):
        tokens.accept("KEY")
        keys.add("UNIQUE")
    elif tokens.accept("CHECK"):
        skip_check(tokens)
        others.append(Restrict())
    elif tokens.key == "REFERENCES":
        key = read_reference(tokens, name, (column,), database)
        if _obeys_column_references(tokens.session):
            others.append(AddForeignKey(key, name))
    elif tokens.accept("WITH", "SYSTEM", "VERSIONING"):
        others.append(SetVersioning(True))
    else:
        return False
    return True


def _obeys_column_references(session: Session) -> bool:
    return session.version >= (100500 if session.mariadb else 90000)


def _skip_attribute(tokens: Tokens) -> None:
    """Pass an attribute that has no bearing on values."""
    if tokens.peek().is_name and tokens.peek(1).key == "=":
        tokens.position += 2
        tokens.take()
    elif tokens.accept_any((*_WITH_VALUE, "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE")):
        tokens.take()
    elif not (
        tokens.accept_any(_FLAGS)
        or tokens.accept("NOT", "SECONDARY")
        or tokens.accept("WITHOUT", "SYSTEM", "VERSIONING")
    ):
        raise tokens.error("a column attribute")
