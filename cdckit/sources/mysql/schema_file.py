"""Reads table definitions from a dump, a file of hand-typed DDL, or pasted SHOW CREATE TABLE output."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from cdckit.model.errors import BadInput
from cdckit.sources.mysql.alter import Mismatch, alter, create, renamed
from cdckit.sources.mysql.declarations import Charset
from cdckit.sources.mysql.definitions import Session, TableDefinition, TableName
from cdckit.sources.mysql.grammar import parse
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
    Unreadable,
)
from cdckit.sources.mysql.tokens import ANSI_QUOTES, COMMENT, GAP, ParseError, Tokens, quoted_patterns

USUAL_SERVER = Session(version=80499)

_HEADER_LENGTH = 4096
_GAPS = re.compile(f"{GAP}*+")
_VERSION = re.compile(r"^-- Server version:?\s+(?:5\.5\.5-)?(\d{1,2})\.(\d{1,2})\.(\d{1,2})(.*)", re.MULTILINE)
_DATABASE = re.compile(r"^-- (?:Host: .*?)?Database: +`?([^`\r\n]*?)`? *\r?$", re.MULTILINE)
_CLIENT_COMMAND = re.compile(r"(?i)DELIMITER[ \t]+(\S+)|(?=USE[ \t]+[^;\s]+[ \t\r]*\n)|\\.*")
_ROWS = re.compile(r"(?i)(?:INSERT|REPLACE)\b")

# What the command-line client prints around a result, as a box, with \G, or into a pipe.
_RESULT_START = r"^(?:\| .{1,80}? \| |Create Table: |[^\s].{0,80}\t)(?=CREATE TABLE [`\"\w])"
_PIPED = re.compile(r"^[^\s].{0,80}\t(CREATE TABLE .*\\n.*)", re.MULTILINE)
_DECORATION = re.compile(
    rf"{_RESULT_START}|^(?:mysql|MariaDB \[.*?\])>| \|\r?$"
    r"|^(?:\+[-+]+|\*+ \d+\. row \*+| *Table: .*|\| Table +\|.*|Table\tCreate Table|\d+ rows? in set.*)\r?$",
    re.MULTILINE,
)


def read_schema(
    text: str, origin: str, server: Session = USUAL_SERVER, finished: Callable[["Schema"], None] = lambda schema: None
) -> list[tuple[TableName, TableDefinition]]:
    """The tables as the text leaves them. `server` is the one to assume where no header names it."""
    text = _without_decoration(text.removeprefix("\ufeff"))
    schema = Schema(session_of(text[:_HEADER_LENGTH], server))
    for start, end in _statements(text):
        try:
            if not _ROWS.match(text, start):
                schema.run(text[start:end])
        except (ParseError, Mismatch) as problem:
            line = text.count("\n", 0, start) + 1
            remedy = "Correct it, or give the output of `mysqldump --no-data`."
            raise BadInput(f"this statement cannot be read: {problem}. {remedy}", f"{origin}, line {line}") from None
    if not schema.tables:
        raise BadInput("it holds no CREATE TABLE statement. Give the output of `mysqldump --no-data`.", origin)
    finished(schema)
    return list(schema.tables.items())


class Schema:
    """Runs statements as a server would, on definitions alone."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.tables: dict[TableName, TableDefinition] = {}
        self.charsets: dict[str, Charset] = {}
        self.routines: list[Routine] = []

    def note_routines(self, text: str) -> None:
        """Take the triggers, views and functions from a stretch of a dump, and nothing else."""
        statements = (parse(text[start:end], self.session) for start, end in _statements(text))
        self.routines += [statement for statement in statements if isinstance(statement, Routine)]

    def run(self, sql: str) -> None:
        tokens = Tokens(sql, self.session)
        if tokens.accept("USE"):
            self.session = replace(self.session, database=tokens.name())
        elif tokens.accept("SET", "TIME_ZONE", "="):
            zone = tokens.take()
            self.session = replace(self.session, time_zone=zone.text if zone.kind == "string" else None)
        elif isinstance(statement := parse(sql, self.session), Unreadable):
            quoted = parse(sql, replace(self.session, sql_mode=self.session.sql_mode | ANSI_QUOTES))
            self._apply(statement if isinstance(quoted, Unreadable) else quoted)
        else:
            self._apply(statement)

    def _apply(self, statement: Statement | None) -> None:
        match statement:
            case Unreadable(_, problem):
                raise ParseError(problem)
            case Routine():
                self.routines.append(statement)
            case CreateDatabase(name, True) if name in self.charsets:
                pass
            case CreateDatabase() | AlterDatabase():
                self.charsets[statement.name] = statement.charset, statement.collation
            case DropDatabase(database):
                self.charsets.pop(database, None)
                self.tables = {name: table for name, table in self.tables.items() if name.database != database}
            case CreateTable() if not (statement.if_not_exists and statement.name in self.tables):
                self.tables[statement.name] = self._create(statement)
            case AlterTable() if statement.name in self.tables:
                table = self.tables[statement.name] = alter(self.tables[statement.name], statement, self.session).table
                if statement.new_name:
                    del self.tables[statement.name]
                    self.tables[statement.new_name] = table
            case DropTables(tables):
                for dropped in tables:
                    self.tables.pop(dropped, None)
            case RenameTables(pairs):
                for old, new in pairs:
                    if old in self.tables:
                        self.tables[new] = renamed(self.tables.pop(old), old, new)

    def _create(self, statement: CreateTable) -> TableDefinition:
        if statement.from_select:
            raise ParseError("the columns of CREATE TABLE ... SELECT depend on its query")
        if statement.like is None:
            return create(statement, self.session, *self.charsets.get(statement.name.database, (None, None)))
        if statement.like not in self.tables:
            raise Mismatch(f"the table {statement.like.table} is not defined before it")
        return replace(self.tables[statement.like], foreign_keys=())


def session_of(header: str, server: Session) -> Session:
    database = _DATABASE.search(header)
    session = Session(database[1] if database else "", server.mariadb, server.version)
    if found := _VERSION.search(header):
        major, minor, patch = map(int, found.groups()[:3])
        return replace(session, mariadb="mariadb" in found[4].lower(), version=major * 10000 + minor * 100 + patch)
    return session


def _without_decoration(text: str) -> str:
    """Put semicolons where the client's frames were, and keep each statement on its line."""
    if not re.search(_RESULT_START, text[: 1 << 20], re.MULTILINE):
        return text
    text = _PIPED.sub(lambda row: re.sub(r"\\(.)", lambda m: " " if m[1] in "nt" else m[1], row[1]) + ";", text)
    return _DECORATION.sub(";", text)


def _statements(text: str) -> Iterator[tuple[int, int]]:
    """Where each statement starts and ends."""
    delimiter, position = ";", 0
    while (start := _match_end(_GAPS, text, position)) < len(text):
        command = _CLIENT_COMMAND.match(text, start)
        if command and command[0]:
            delimiter, position = command[1] or delimiter, command.end()
            continue
        end = text.index("\n", start) if command else _match_end(_body(delimiter), text, start)
        position = end + (len(delimiter) if text.startswith(delimiter, end) else 1)
        yield start, end


def _match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


@cache
def _body(delimiter: str) -> re.Pattern[str]:
    """Matches up to a delimiter, or to a line that starts the next table where a semicolon was left out."""
    quoted = "|".join(quoted_patterns(0))
    stop = re.escape(delimiter) + (r"|\nCREATE TABLE " if delimiter == ";" else "")
    plain = rf"""[^'"`\#/\n{re.escape(delimiter[0])}-]++"""
    return re.compile(rf"""(?:{plain}|(?!{stop})(?:{quoted}|{COMMENT}|['"`](?s:.*)|(?s:.)))*+""")
