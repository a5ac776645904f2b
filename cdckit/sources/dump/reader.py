"""Read a dump's tables and their rows, in one pass."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from cdckit.model.changes import Values
from cdckit.model.errors import BadInput
from cdckit.sources.dump.columns import LostCharacters, read_column
from cdckit.sources.dump.header import POSITION, DumpPosition, is_dump, read_position, read_session
from cdckit.sources.dump.lines import Lines
from cdckit.sources.dump.rows import BETWEEN, MALFORMED, WITHIN, Cells, read_cells
from cdckit.sources.files import InputFile
from cdckit.sources.mysql.alter import Mismatch
from cdckit.sources.mysql.charsets import canonical, decode, max_bytes
from cdckit.sources.mysql.definitions import ColumnDefinition, TableDefinition, TableName
from cdckit.sources.mysql.schema_file import Schema
from cdckit.sources.mysql.tokens import ANSI_QUOTES, ParseError, Tokens

__all__ = ["ENGINES_WITHOUT_ROWS", "Batch", "DumpPosition", "DumpedTable", "is_dump", "read_position", "read_tables"]

BLOCK = 32 << 20

Batch = tuple[int, list[Values | None]]  # the number of rows, and each column unless the dump leaves it out

_INSERT = re.compile(rb"""(?:INSERT|REPLACE) (?:[^`"\n]|`[^`\n]*`|"[^"\n]*")*? VALUES(?=\s*+(?:\(|\Z))""")
_ROW_LINE = re.compile(rb"INSERT |REPLACE |\(")
_ROWS_FOLLOW = re.compile(rb"-- Dumping data for table |LOCK TABLES .* WRITE|/\*!40000 ALTER TABLE .* DISABLE KEYS")
_SETTING = re.compile(rb"(?i)/\*!\d+ SET (NAMES|character_set_client|TIME_ZONE|@OLD_SQL_MODE|SQL_MODE)[ =]+'?([^\s']+)")
ENGINES_WITHOUT_ROWS = frozenset({"mrg_myisam", "merge", "federated", "blackhole"})
_CUT_SHORT = "the dump is cut short. Copy it again, or dump again and check that the command succeeds."
_USE_UTF8 = "Dump again with `--default-character-set=utf8mb4`."


class DumpedTable(NamedTuple):
    name: TableName
    definition: TableDefinition
    batches: Iterator[Batch]  # read them before asking for the next table


def read_tables(
    file: InputFile,
    wanted: Callable[[TableName], bool],
    advance: Callable[[int], object],
    finished: Callable[[Schema], None] = lambda schema: None,
) -> Iterator[DumpedTable]:
    """The wanted tables whose rows were dumped. `advance` is told the bytes of the file as they are read.

    A FLOAT is only as exact as the server prints it, which is to six digits.
    """
    reader = _Reader(file, wanted, advance)
    for table, items in groupby(reader.read(), itemgetter(0)):
        yield DumpedTable(table.name, table.definition, (batch for _, batch in items if batch))
    finished(reader.schema)


@dataclass(eq=False)
class _Table:
    name: TableName
    definition: TableDefinition


class _Reader:
    def __init__(self, file: InputFile, wanted: Callable[[TableName], bool], advance: Callable[[int], object]) -> None:
        self.file = file
        self.wanted = wanted
        # A dump's strings are all in single quotes, so this mode reads both styles of name.
        self.schema = Schema(replace(read_session(file), sql_mode=ANSI_QUOTES, time_zone="+00:00"))
        self.lines = Lines(file, BLOCK, advance)
        self.settings: dict[str, str] = {}  # the first value of each
        self.position: tuple[bytes, ...] | None = None
        self.table: _Table | None = None  # the last one defined, if it is wanted
        self.has_tables = False
        self.awaits_footer = False

    def read(self) -> Iterator[tuple[_Table, Batch | None]]:
        """None says that a table's rows were dumped, though there may be none."""
        while self.lines.has_more():
            offset = self.lines.offset
            try:
                yield from self._rows() if self.lines.match(_ROW_LINE) else self._line(self.lines.take())
            except (ParseError, Mismatch) as problem:
                message = f"this statement cannot be read: {problem}. Exclude its table, or dump again."
                raise BadInput(message, self.file.path, offset) from None
        if self.awaits_footer:
            raise self._error(_CUT_SHORT)
        if not self.has_tables:
            raise self._error("the dump holds no table. Dump again, without `--tab` or `--no-create-info`.")

    def _line(self, line: bytes) -> Iterator[tuple[_Table, None]]:
        if _ROWS_FOLLOW.match(line):
            if self.table and self._is_about(line, self.table):
                yield self._checked(self.table), None
        elif line.startswith(b"CREATE TABLE "):
            self._define(self._statement(line))
        elif line.startswith((b"USE ", b"CREATE DATABASE ")):
            self.table = None
            self.schema.run(self._statement(line))
        elif line.startswith(b"DELIMITER "):  # around triggers and routines, whose bodies may hold any statement
            block = [line]
            while block[-1].rstrip() != b"DELIMITER ;":
                block.append(self._next_line())
            self.schema.note_routines(decode(b"".join(block), "utf8mb4"))
        elif line.startswith(b"/*!50001 CREATE "):  # a view
            self.schema.note_routines(self._statement(line))
        elif line.startswith(b"-- WHERE: ") and self.table:
            raise self._error(f"the dump has only some rows of {self.table.name}. Dump again without `--where`.")
        elif setting := _SETTING.match(line):
            name, value = (part.decode(errors="replace").lower() for part in setting.groups())
            self.settings.setdefault(name, value)
            if name == "@old_sql_mode" or value == "@old_sql_mode":
                self.awaits_footer = name == "@old_sql_mode"
        elif position := POSITION.match(line):
            if self.has_tables and self.position not in (None, position.groups()):
                raise self._error("a second dump, of another position, starts here. Give each as a file of its own.")
            self.position = self.position or position.groups()

    def _next_line(self) -> bytes:
        if not (line := self.lines.take()):
            raise self._error(_CUT_SHORT)
        return line

    def _statement(self, first: bytes) -> str:
        lines = [first]
        while not lines[-1].rstrip().endswith(b";"):
            lines.append(self._next_line())
        return decode(b"".join(lines), "utf8mb4")

    def _define(self, sql: str) -> None:
        tokens = Tokens(sql, self.schema.session)
        tokens.expect("CREATE", "TABLE")
        tokens.accept("IF", "NOT", "EXISTS")
        name = self._name(tokens)
        self.table, self.has_tables = None, True
        if self.wanted(name):
            self.schema.run(sql)
            definition = self.schema.tables.pop(name)
            if definition.engine not in ENGINES_WITHOUT_ROWS:
                self.table = _Table(name, definition)

    def _name(self, tokens: Tokens) -> TableName:
        name = tokens.table_name()
        if not name.database:
            raise self._error(f"the dump names no database for {name.table}. Dump again with `--databases`.")
        return name

    def _is_about(self, line: bytes, table: _Table) -> bool:
        name = table.name.table
        spellings = (name, *(quote + name.replace(quote, 2 * quote) + quote for quote in '`"'))
        text = decode(line, self._charset()).rstrip() + " "
        return any(f" {spelling} " in text for spelling in spellings)

    def _checked(self, table: _Table) -> _Table:
        # `--compact` leaves out all the settings, and then the default of UTC is the best guess.
        local = "@old_sql_mode" in self.settings and self.settings.get("time_zone") != "+00:00"
        if local and any(column.type.name == "timestamp" for column in table.definition.columns):
            raise self._error(f"the TIMESTAMPs of {table.name} are in an unknown zone. Dump without `--skip-tz-utc`.")
        return table

    def _charset(self) -> str:
        """Without SET NAMES, the character set of the definitions shows the client's default."""
        charset = canonical(self.settings.get("names") or self.settings.get("character_set_client", "utf8mb4"))
        if not charset.startswith("utf8") and max_bytes(charset) > 1:  # a second byte may look like a backslash
            raise self._error(f"a dump in the character set {charset} cannot be read. {_USE_UTF8}")
        return charset

    def _rows(self) -> Iterator[tuple[_Table, Batch]]:
        if not (found := self.lines.match(_INSERT)):
            raise self._malformed()
        opening = bytes(found[0])
        tokens = Tokens(decode(opening, self._charset()), self.schema.session)
        tokens.skip_until("INTO")
        tokens.expect("INTO")
        name, table = self._name(tokens), self.table
        if not table or table.name != name:
            if self.wanted(name):
                raise self._error(f"the dump does not define {name}. Dump again without `--no-create-info`.")
            self._skip_rows(opening)
            return
        places = _places(tokens, self._checked(table).definition)
        state = BETWEEN
        while self.lines.has_more() and (state == WITHIN or self.lines.buffer.startswith(opening, self.lines.at)):
            offset = self.lines.offset
            cells, state = read_cells(self.lines, opening, len(places), state)
            if state == MALFORMED:
                raise self._malformed()
            if cells.rows:
                columns: list[Values | None] = [None] * len(table.definition.columns)
                for index, place in enumerate(places):
                    columns[place] = self._column(cells, index, name, table.definition.columns[place], offset)
                yield table, (cells.rows, columns)
        if state == WITHIN:
            raise self._error(_CUT_SHORT)

    def _skip_rows(self, opening: bytes) -> None:
        end = re.compile(rb"\n(?!\(|%s)" % re.escape(opening))
        self.lines.skip_to(end)
        while self.lines.has_more() and self.lines.buffer.startswith((opening, b"("), self.lines.at):
            self.lines.skip_to(end)

    def _column(self, cells: Cells, index: int, table: TableName, column: ColumnDefinition, offset: int) -> Values:
        try:
            return read_column(cells.column(index), column.type, self._charset())
        except LostCharacters:
            problem = f"holds a `?`, which may stand for a character that {self._charset()} lacks. {_USE_UTF8}"
        except ValueError as error:
            problem = f"holds a value that is no {column.type.name} ({error}). Dump again, and do not edit the file."
        raise BadInput(f"in the rows from here on, {table}.{column.name} {problem}", self.file.path, offset)

    def _malformed(self) -> BadInput:
        error = self._error("this row is damaged, or does not fit its table. Dump again, and do not edit the file.")
        complete = self.lines.take().rstrip().endswith(b");")
        return error if complete or self.lines.has_more() else self._error(_CUT_SHORT)

    def _error(self, problem: str) -> BadInput:
        return BadInput(problem, self.file.path, self.lines.offset)


def _places(tokens: Tokens, definition: TableDefinition) -> list[int]:
    """Which column each of a row's values belongs to."""
    places = {column.name: place for place, column in enumerate(definition.columns)}
    if tokens.key != "(":
        return list(places.values())
    names = [] if tokens.at("(", ")") else tokens.enclosed(tokens.name)
    if unknown := [name for name in names if name not in places]:
        raise Mismatch(f"its table has no column {unknown[0]}")
    return [places[name] for name in names]
