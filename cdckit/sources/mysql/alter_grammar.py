"""Reads the clauses of ALTER TABLE."""

from cdckit.sources.mysql.clauses import (
    FIRST,
    PRIMARY,
    AddColumn,
    ChangeColumn,
    Clause,
    DropColumn,
    DropKey,
    MoveRows,
    RenameColumn,
    RenameIndex,
    SetCharset,
    SetDefault,
    SetVersioning,
)
from cdckit.sources.mysql.column_grammar import accept_charset, read_collation, read_column
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.expressions import read_default
from cdckit.sources.mysql.key_grammar import INDEX_WORDS, at_key, if_exists, if_not_exists, read_key
from cdckit.sources.mysql.option_grammar import accept_option, accept_partitioning
from cdckit.sources.mysql.statements import AlterTable
from cdckit.sources.mysql.tokens import Tokens

_HARMLESS = (
    ("FORCE",),
    ("ENABLE", "KEYS"),
    ("DISABLE", "KEYS"),
    ("WITH", "VALIDATION"),
    ("WITHOUT", "VALIDATION"),
    ("REMOVE", "PARTITIONING"),
    ("UPGRADE", "PARTITIONING"),
    ("SECONDARY_LOAD",),
    ("SECONDARY_UNLOAD",),
)
_KEEP_ROWS = ("ADD", "COALESCE", "REORGANIZE", "ANALYZE", "CHECK", "OPTIMIZE", "REBUILD", "REPAIR")
_MOVE_ROWS = {
    "DROP": "a partition was dropped",
    "TRUNCATE": "a partition was truncated",
    "EXCHANGE": "a partition was exchanged with a table",
    "CONVERT": "a partition was converted to a table",
    "DISCARD": "the tablespace of a partition was discarded",
    "IMPORT": "the tablespace of a partition was imported",
}
_MOVE_FILES = {"DISCARD": "its tablespace was discarded", "IMPORT": "a tablespace was imported"}


def read_alter_table(tokens: Tokens, ignore: bool) -> AlterTable:
    if_exists(tokens)
    name = tokens.table_name()
    skip_wait(tokens)
    new_name = None
    others: list[TableName] = []
    clauses: list[Clause] = []
    while not tokens.ended:
        if tokens.key == "RENAME" and tokens.peek(1).key not in ("COLUMN", *INDEX_WORDS):
            tokens.take()
            tokens.accept_any(("TO", "AS", "="))
            new_name = tokens.table_name()
        elif tokens.at("CONVERT", "TABLE") or (
            tokens.peek(1).key == "PARTITION" and tokens.key in (*_KEEP_ROWS, *_MOVE_ROWS)
        ):
            clauses += _read_partition_command(tokens, others)
        else:
            clauses += _read_clause(tokens, name.database)
        tokens.accept(",")
    return AlterTable(name, None if new_name == name else new_name, tuple(others), tuple(clauses), ignore)


def read_element(tokens: Tokens, database: str, optional: bool = False) -> list[Clause]:
    """A column or a key, as between the parentheses of CREATE TABLE."""
    if at_key(tokens):
        return read_key(tokens, database)
    column, keys = read_column(tokens, database, optional)
    return [AddColumn(column, _read_place(tokens), optional), *keys]


def read_elements(tokens: Tokens, database: str, optional: bool = False) -> list[Clause]:
    elements = tokens.enclosed(lambda: read_element(tokens, database, optional))
    return [clause for element in elements for clause in element]


def skip_wait(tokens: Tokens) -> None:
    if tokens.accept_any(("WAIT", "NOWAIT")) == "WAIT":
        tokens.take()


def _read_clause(tokens: Tokens, database: str) -> list[Clause]:
    verb = tokens.accept_any(("ADD", "DROP", "CHANGE", "MODIFY", "ALTER", "RENAME", "CONVERT", *_MOVE_FILES))
    match verb:
        case "ADD" | "DROP" if tokens.accept("SYSTEM", "VERSIONING"):
            return [SetVersioning(verb == "ADD")]
        case "ADD":
            tokens.accept("COLUMN")
            optional = if_not_exists(tokens)
            return (read_elements if tokens.key == "(" else read_element)(tokens, database, optional)
        case "DROP":
            return _read_drop(tokens)
        case "CHANGE" | "MODIFY":
            tokens.accept("COLUMN")
            optional = if_exists(tokens)
            name = tokens.column_name() if verb == "CHANGE" else None
            column, keys = read_column(tokens, database, optional)
            return [ChangeColumn(name or column.name, column, _read_place(tokens), optional), *keys]
        case "ALTER":
            return _read_alter(tokens)
        case "RENAME":
            what, optional, name = tokens.take().key, if_exists(tokens), tokens.name()
            tokens.expect("TO")
            return [
                RenameColumn(name, tokens.name(), optional) if what == "COLUMN" else RenameIndex(name, tokens.name())
            ]
        case "CONVERT":
            tokens.expect("TO")
            if not (charset := accept_charset(tokens)):
                raise tokens.error("CHARACTER SET")
            return [SetCharset(charset, read_collation(tokens) if tokens.accept("COLLATE") else None, convert=True)]
        case "DISCARD" | "IMPORT":
            tokens.expect("TABLESPACE")
            return [MoveRows(_MOVE_FILES[verb])]
    return _read_option(tokens)


def _read_option(tokens: Tokens) -> list[Clause]:
    if tokens.accept("ORDER", "BY"):
        tokens.skip_until("PARTITION")
        return []
    if any(tokens.accept(*words) for words in _HARMLESS):
        return []
    clauses = accept_partitioning(tokens) or accept_option(tokens)
    if clauses is None:
        raise tokens.error("a change to the table")
    return clauses


def _read_place(tokens: Tokens) -> str | None:
    if tokens.accept("FIRST"):
        return FIRST
    return tokens.name() if tokens.accept("AFTER") else None


def _read_drop(tokens: Tokens) -> list[Clause]:
    if tokens.accept("PRIMARY", "KEY"):
        return [DropKey(PRIMARY, "index")]
    if tokens.accept("PERIOD", "FOR") or tokens.accept("PERIOD", "IF", "EXISTS", "FOR") or tokens.accept("CHECK"):
        tokens.name()
        return []
    what = tokens.accept_any((*INDEX_WORDS, "FOREIGN", "CONSTRAINT", "COLUMN"))
    if what == "FOREIGN":
        tokens.expect("KEY")
    optional, name = if_exists(tokens), tokens.column_name()
    tokens.accept_any(("RESTRICT", "CASCADE"))
    if what in (None, "COLUMN"):
        return [DropColumn(name, optional)]
    return [DropKey(name, "index" if what in INDEX_WORDS else "foreign key" if what == "FOREIGN" else "constraint")]


def _read_alter(tokens: Tokens) -> list[Clause]:
    if tokens.accept_any((*INDEX_WORDS, "CHECK", "CONSTRAINT")):
        tokens.skip_until(",", "PARTITION")
        return []
    tokens.accept("COLUMN")
    optional, name = if_exists(tokens), tokens.column_name()
    if tokens.accept("DROP", "DEFAULT"):
        return [SetDefault(name, None, optional)]
    if tokens.accept("SET", "VISIBLE") or tokens.accept("SET", "INVISIBLE"):
        return []
    tokens.expect("SET", "DEFAULT")
    return [SetDefault(name, read_default(tokens), optional)]


def _read_partition_command(tokens: Tokens, others: list[TableName]) -> list[Clause]:
    """These take the rest of the statement."""
    verb = tokens.take().key
    cause = "a table was converted to a partition" if tokens.key == "TABLE" else _MOVE_ROWS.get(verb)
    while not tokens.ended:
        if tokens.accept("TABLE"):
            others.append(tokens.table_name())
        elif verb == "REORGANIZE" and tokens.accept("VALUES", "IN"):
            cause = "list partitions were reorganized, which discards the rows that no new list names"
        else:
            tokens.take()
    return [MoveRows(cause)] if cause else []
