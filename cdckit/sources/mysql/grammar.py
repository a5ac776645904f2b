"""Reads the statements that change a table's shape, name or rows, for MySQL 5.6 to 9 and MariaDB 10 and later.

General SQL parsers misread too much of this DDL. This grammar skips only what it knows to be harmless, and calls the
rest unreadable.
"""

from contextlib import suppress
from dataclasses import replace

from cdckit.sources.mysql.alter_grammar import read_alter_table, read_elements, skip_wait
from cdckit.sources.mysql.clauses import AddIndex, Clause, DropKey
from cdckit.sources.mysql.definitions import Session, TableName
from cdckit.sources.mysql.key_grammar import INDEX_KINDS, INDEX_WORDS, if_exists, if_not_exists, read_hashed, read_index
from cdckit.sources.mysql.option_grammar import accept_option, accept_partitioning, at_query, charset_options
from cdckit.sources.mysql.statements import (
    AlterDatabase,
    AlterTable,
    CreateDatabase,
    CreateTable,
    DropDatabase,
    DropTables,
    RenameTables,
    Routine,
    Statement,
    Truncate,
    Unreadable,
    Write,
)
from cdckit.sources.mysql.tokens import END, ParseError, Tokens
from cdckit.sources.mysql.write_grammar import (
    WRITE_STARTS,
    accept_plain_write,
    calls_in,
    reached_by_body,
    read_write,
    routine_name,
)

_TABLES = ("TABLE", "TABLES")
_DATABASES = ("DATABASE", "SCHEMA")
_ROUTINES = ("VIEW", "TRIGGER", "FUNCTION", "PROCEDURE")
_MODIFIERS = ("OR", "REPLACE", "TEMPORARY", "ONLINE", "OFFLINE", "IGNORE", "AGGREGATE", *INDEX_KINDS)
_ROUTINE_MODIFIERS = ("ALGORITHM", "DEFINER", "SQL", "JSON", "MATERIALIZED")
_DATABASE_OPTIONS = ("DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ")


def parse(sql: str, session: Session) -> Statement | None:
    """None for a statement that changes no table's shape or rows. Never raises."""
    if write := accept_plain_write(sql, session):
        return write
    tokens = Tokens(sql, session)
    try:
        return _read_statement(tokens, sql)
    except ParseError as problem:
        return Unreadable(_salvage_names(tokens), str(problem))


def _read_statement(tokens: Tokens, sql: str) -> Statement | None:
    _skip_prefixes(tokens)
    if tokens.key in WRITE_STARTS:
        return read_write(tokens, sql)
    verb = tokens.accept_any(("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"))
    if verb is None:
        return None
    if verb == "TRUNCATE":
        tokens.accept("TABLE")
        return Truncate(tokens.table_name())
    modifiers = _read_modifiers(tokens)
    what = tokens.accept_any((*_TABLES, *_DATABASES, *_ROUTINES, "INDEX"))
    if what in _DATABASES:
        return _read_database(tokens, verb, "REPLACE" in modifiers)
    if what in _ROUTINES:
        return _read_routine(tokens, sql, what) if verb == "CREATE" or (verb, what) == ("ALTER", "VIEW") else None
    if what == "INDEX":
        return _read_index(tokens, verb, modifiers)
    if what is None and tokens.peek(1).key == "TABLE":
        raise tokens.error("TABLE")
    if what is None:
        return None
    if "TEMPORARY" in modifiers:
        calls = _query_calls(tokens, sql)
        return Write((), calls) if calls else None
    if verb == "CREATE":
        return _read_create_table(tokens, sql, "REPLACE" in modifiers)
    if verb == "ALTER":
        statement: Statement = read_alter_table(tokens, "IGNORE" in modifiers)
    else:
        statement = _read_drop_tables(tokens) if verb == "DROP" else _read_rename_tables(tokens)
    tokens.expect_end()
    return statement


def _skip_prefixes(tokens: Tokens) -> None:
    """MariaDB runs the statement that follows SET STATEMENT ... FOR or ANALYZE."""
    while tokens.accept("SET", "STATEMENT"):
        tokens.skip_until("FOR")
        tokens.accept("FOR")
    if tokens.accept("ANALYZE") and tokens.accept("FORMAT", "="):
        tokens.accept_any(("JSON", "TRADITIONAL"))


def _read_modifiers(tokens: Tokens) -> set[str]:
    modifiers = set()
    while word := tokens.accept_any(_MODIFIERS):
        modifiers.add(word)
    if tokens.key in _ROUTINE_MODIFIERS:
        while not tokens.ended and tokens.key not in (*_ROUTINES, "EVENT", "PACKAGE"):
            tokens.accept_any(("=", "@", "."))  # a user or a host may be named like a keyword
            tokens.skip()
    return modifiers


def _read_database(tokens: Tokens, verb: str, replacing: bool) -> Statement | None:
    optional = if_exists(tokens) or if_not_exists(tokens)
    unnamed = verb == "ALTER" and (tokens.key in _DATABASE_OPTIONS or _is_last_option(tokens))
    name = tokens.session.database if unnamed else tokens.name()
    if verb == "DROP":
        return DropDatabase(name)
    options: list[Clause] = []
    while not tokens.ended:
        if (option := accept_option(tokens)) is None:
            tokens.take()
        options += option or []
    if verb == "ALTER":
        return AlterDatabase(name, *charset_options(options)) if options else None
    return CreateDatabase(name, optional, *charset_options(options), replacing)


def _is_last_option(tokens: Tokens) -> bool:
    """Tell ALTER DATABASE CHARSET latin1 from a database that is named `charset`."""
    following = tokens.peek(1).key
    return tokens.key in ("CHARSET", "ENCRYPTION", "COMMENT") and following not in (*_DATABASE_OPTIONS, "CHARSET")


def _read_routine(tokens: Tokens, sql: str, what: str) -> Routine:
    if_not_exists(tokens)
    name = tokens.table_name() if what in ("VIEW", "TRIGGER") else routine_name(tokens)
    if what == "TRIGGER":
        tokens.skip_until("ON")
        tokens.expect("ON")
        name = tokens.table_name(name.database)
    # A view's names are resolved as it is created, and a body's in the database that holds it.
    session = tokens.session if what == "VIEW" else replace(tokens.session, database=name.database)
    return Routine(name, tuple(other for other in reached_by_body(sql, session, what == "VIEW") if other != name))


def _read_index(tokens: Tokens, verb: str, modifiers: set[str]) -> AlterTable:
    optional = if_exists(tokens) or if_not_exists(tokens)
    name, hashed = tokens.name(), read_hashed(tokens)
    tokens.expect("ON")
    table = tokens.table_name()
    clauses: list[Clause] = [DropKey(name, "index")] if verb == "DROP" or "REPLACE" in modifiers else []
    if verb == "CREATE":
        clauses.append(AddIndex(read_index(tokens, name, hashed), "UNIQUE" in modifiers, optional))
    return AlterTable(table, clauses=tuple(clauses))


def _read_create_table(tokens: Tokens, sql: str, replacing: bool) -> CreateTable:
    optional = if_not_exists(tokens)
    statement = CreateTable(tokens.table_name(), optional, replacing)
    if tokens.accept("LIKE") or tokens.accept("(", "LIKE"):
        return replace(statement, like=tokens.table_name())
    clauses = read_elements(tokens, statement.name.database) if tokens.key == "(" and not at_query(tokens) else []
    # The server marks a CREATE ... SELECT with START TRANSACTION, anywhere among the options.
    while (option := [] if tokens.accept("START", "TRANSACTION") else accept_option(tokens)) is not None:
        clauses += option
        tokens.accept(",")
    clauses += accept_partitioning(tokens)
    if at_query(tokens):
        return replace(statement, from_select=True, clauses=tuple(clauses), mentions=_query_calls(tokens, sql))
    tokens.accept("START", "TRANSACTION")
    tokens.expect_end()
    if not clauses:
        raise tokens.error("columns")
    return replace(statement, clauses=tuple(clauses))


def _query_calls(tokens: Tokens, sql: str) -> tuple[TableName, ...]:
    while not tokens.ended and tokens.key != "SELECT":
        tokens.take()
    return () if tokens.ended else calls_in(sql, tokens.session)


def _read_drop_tables(tokens: Tokens) -> DropTables:
    if_exists(tokens)
    tables = tokens.separated(tokens.table_name)
    skip_wait(tokens)
    tokens.accept_any(("RESTRICT", "CASCADE"))
    return DropTables(tuple(tables))


def _read_rename_tables(tokens: Tokens) -> RenameTables:
    def pair() -> tuple[TableName, TableName]:
        old = tokens.table_name()
        skip_wait(tokens)
        tokens.expect("TO")
        return old, tokens.table_name()

    if_exists(tokens)
    return RenameTables(tuple(tokens.separated(pair)))


def _salvage_names(tokens: Tokens) -> tuple[TableName, ...]:
    """The names that stand where a statement puts the tables that it changes."""
    tokens.position = 0
    with suppress(ParseError):
        _skip_prefixes(tokens)
    markers = {*_TABLES, "RENAME"} | ({",", "TO"} if tokens.key in ("DROP", "RENAME") else set())
    names: list[TableName] = []
    while tokens.peek() is not END:
        key = tokens.take().key
        if key == "INDEX" and not names:
            markers.add("ON")
        elif key in markers and tokens.key not in (*_TABLES, "COLUMN", *INDEX_WORDS):
            tokens.accept_any(("TO", "AS"))
            if not if_exists(tokens):
                if_not_exists(tokens)
            with suppress(ParseError):
                names.append(tokens.table_name())
    return tuple(dict.fromkeys(names))
