"""What a server says of its tables."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pymysql import Connection

from cdckit.model.errors import SourceError
from cdckit.sources.dump.reader import ENGINES_WITHOUT_ROWS
from cdckit.sources.live.address import Address
from cdckit.sources.mysql.alter import Mismatch
from cdckit.sources.mysql.charsets import decode
from cdckit.sources.mysql.definitions import BINARIES, ColumnDefinition, TableDefinition, TableName
from cdckit.sources.mysql.members import BEYOND_UTF8MB3, suspects, with_labels
from cdckit.sources.mysql.schema_file import Schema
from cdckit.sources.mysql.tokens import ParseError
from cdckit.sources.mysql_server.connection import ask, quoted, server_session

Wanted = Callable[[TableName], bool]

SYSTEM_DATABASES = ("mysql", "sys", "information_schema", "performance_schema")

_ROUTINES = (
    "SELECT 'CREATE TRIGGER t BEFORE INSERT ON ', EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, "
    "CONCAT(' FOR EACH ROW ', ACTION_STATEMENT) FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA",
    "SELECT 'CREATE VIEW ', TABLE_SCHEMA, TABLE_NAME, CONCAT(' AS ', VIEW_DEFINITION) "
    "FROM information_schema.VIEWS WHERE TABLE_SCHEMA",
    "SELECT CONCAT('CREATE ', ROUTINE_TYPE, ' '), ROUTINE_SCHEMA, ROUTINE_NAME, CONCAT('() ', ROUTINE_DEFINITION) "
    "FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA",
)


def within(column: str, address: Address, connection: Connection) -> str:
    """A condition for the URL's database or, if it names none, for all but the server's own."""
    if address.path:
        return f"{column} = {connection.escape(address.path)}"
    return f"{column} NOT IN {SYSTEM_DATABASES}"


def list_tables(connection: Connection, address: Address, wanted: Wanted) -> dict[TableName, str]:
    """The tables that the account can see and that hold rows of their own, with their engines."""
    rows = ask(
        connection,
        "SELECT TABLE_SCHEMA, TABLE_NAME, LOWER(COALESCE(ENGINE, '')) FROM information_schema.TABLES "
        f"WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') AND {within('TABLE_SCHEMA', address, connection)}",
    )
    engines = {TableName(database, table): engine for database, table, engine in sorted(rows)}
    return {name: engine for name, engine in engines.items() if engine not in ENGINES_WITHOUT_ROWS and wanted(name)}


def define(connection: Connection, name: TableName) -> TableDefinition:
    connection.use_unicode = False  # a binary column's default is raw bytes
    try:
        sql = decode(ask(connection, f"SHOW CREATE TABLE {quoted(name)}")[0][1], "utf8mb4")
    finally:
        connection.use_unicode = True
    schema = Schema(replace(server_session(connection), database=name.database, time_zone="+00:00"))
    try:
        schema.run(sql)
        table = next(iter(schema.tables.values()))
    except (ParseError, Mismatch, StopIteration) as problem:
        raise SourceError(f"The definition of {name} cannot be read: {problem}. Exclude the table.") from None
    return replace(table, columns=tuple(_respelled(connection, name, column) for column in table.columns))


def _respelled(connection: Connection, table: TableName, column: ColumnDefinition) -> ColumnDefinition:
    """A definition is printed with a `?` for what utf8mb3 lacks. Only rows show such a member's true label."""
    type, name, default = column.type, quoted(column.name), (column.default and column.default.text) or ""
    if b"?" in bytes.fromhex(default) if type.name in BINARIES else "?" in default and type.charset in BEYOND_UTF8MB3:
        column = replace(column, default=None)
    labels: dict[int, str] = {}
    number, is_enum = f"CAST({name} AS UNSIGNED)", type.name == "enum"
    tests = [f"{number} = {place + 1}" if is_enum else f"{number} & {1 << place}" for place in suspects(column)]
    if tests and (is_enum or "" not in type.members):  # an empty member makes a SET's commas unpredictable
        used = f"SELECT DISTINCT {number}, CONCAT({name}) FROM {quoted(table)} WHERE {' OR '.join(tests)}"
        for value, text in ask(connection, used):
            places = [value - 1] if is_enum else [bit for bit in range(64) if value >> bit & 1]
            labels |= dict(zip(places, [text] if is_enum else text.split(","), strict=True))
    return with_labels(column, labels)


def parents_first(connection: Connection, address: Address, tables: dict[TableName, str]) -> dict[TableName, str]:
    """Where positions differ, a cascade into a table can be worked out only once the tables above it are known."""
    parents: dict[TableName, set[TableName]] = {name: set() for name in tables}
    keys = ask(
        connection,
        "SELECT TABLE_SCHEMA, TABLE_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME "
        "FROM information_schema.KEY_COLUMN_USAGE "
        f"WHERE REFERENCED_TABLE_NAME IS NOT NULL AND {within('TABLE_SCHEMA', address, connection)}",
    )
    for child, parent in ((TableName(*key[:2]), TableName(*key[2:])) for key in keys):
        if child in parents and parent != child:
            parents[child].add(parent)
    ordered = {}
    while parents:
        for name in [name for name, above in parents.items() if parents.keys().isdisjoint(above)] or [min(parents)]:
            ordered[name] = tables[name]
            del parents[name]
    return ordered


def surroundings(connection: Connection, address: Address) -> Schema:
    """The databases' character sets."""
    schema, condition = Schema(server_session(connection)), within("SCHEMA_NAME", address, connection)
    columns = "SCHEMA_NAME, DEFAULT_CHARACTER_SET_NAME, DEFAULT_COLLATION_NAME"
    listed = ask(connection, f"SELECT {columns} FROM information_schema.SCHEMATA WHERE {condition}")
    for database, charset, collation in listed:
        schema.run(f"CREATE DATABASE {quoted(database)} CHARACTER SET {charset} COLLATE {collation}")
    return schema


def routines(connection: Connection) -> Schema:
    """Whichever triggers, views and routines the account may read. Those of one database may write to another."""
    schema, server = Schema(server_session(connection)), server_session(connection)
    for question in _ROUTINES:
        for opening, database, name, body in ask(connection, f"{question} NOT IN {SYSTEM_DATABASES}"):
            schema.session = replace(server, database=database)
            with suppress(ParseError):
                schema.run(f"{opening}{quoted(TableName(database, name))}{body or ''}")
    return schema
