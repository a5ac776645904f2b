"""What a MySQL log says about its tables, in any order of arrival. A table's history is worked out from these."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Protocol

from cdckit.model.timeline import NEVER
from cdckit.sources.mysql.declarations import Charset
from cdckit.sources.mysql.definitions import Session, TableDefinition, TableName
from cdckit.sources.mysql.grammar import parse
from cdckit.sources.mysql.members import with_labels_of
from cdckit.sources.mysql.schema_file import Schema
from cdckit.sources.mysql.statements import CreateTable, Routine, Statement, Unreadable
from cdckit.sources.mysql.tokens import COMMENT, LETTER, quoted_patterns, quoting

# FEDERATED, CONNECT and Spider tables are defined with the password of another server.
_PASSWORDS = re.compile(r"""(?i)(://[^:/@\s'"]*:)[^\s'"]*(?=@)|(\b(?:password|pwd)(?:=| "))[^,;'"]+""")
_NUMBER = re.compile(r"(?i)[\d.]+(e\d*)?|0x[\da-f]+|0b[01]+")
_QUERY = re.compile(r"(?i)SELECT|VALUES")
_BOUND = re.compile(r"(?i)\s*(LESS|IN)\b")  # of a partition, after VALUES


@dataclass(frozen=True, slots=True)
class LoggedStatement:
    seq: int
    ts: int | None
    txn: str | None
    sql: bytes  # UTF-8, with surrogates for the bytes that meant nothing in the client's character set
    session: Session
    took_effect: bool = False  # known not to be an IF NOT EXISTS that did nothing
    failed: bool = False

    @property
    def statement(self) -> Statement | None:
        return _parsed(self.sql.decode(errors="surrogatepass"), self.session)

    @property
    def text(self) -> str:
        return self.sql.decode(errors="replace")


def without_queried_values(text: str, session: Session) -> str:
    """Queries and routines' bodies may show rows that are masked or erased later, and only their names matter."""
    statement = parse_logged(text, session)
    inside = isinstance(statement, Routine)
    if not (
        inside or isinstance(statement, Unreadable) or (isinstance(statement, CreateTable) and statement.from_select)
    ):
        return text

    def kept(match: re.Match[str]) -> str:
        nonlocal inside
        inside |= bool(_QUERY.fullmatch(match[0])) and not _BOUND.match(text, match.end())
        if not inside or (match["name"] and not _NUMBER.fullmatch(match[0])):
            return match[0]
        return " " if match["comment"] else "?"

    quoted, string = quoted_patterns(quoting(session))
    name = rf"{quoted}|{LETTER}++(?:\.{LETTER}++)*+|/\*M?!\d*"
    return re.sub(f"(?P<name>{name})|(?P<comment>{COMMENT})|{string}", kept, text)


def statement_to_keep(text: str, session: Session) -> bytes:
    text = without_queried_values(text, session)
    if re.search(r"(?i)ENGINE\W*(FEDERATED|CONNECT|SPIDER)|CONNECTION\W*=", text):
        text = _PASSWORDS.sub(lambda match: f"{match[1] or match[2]}***", text)
    return text.encode(errors="surrogatepass")


def parse_logged(text: str, session: Session) -> Statement | None:
    """DDL is read again whenever the history is worked out, so its meaning is remembered. Writes are too many."""
    return _parsed(text, session) if text[:5].upper() in ("CREAT", "ALTER") else parse(text, session)


_parsed = lru_cache(maxsize=1 << 16)(parse)


@dataclass(slots=True)
class LoggedWrites:
    """A run of statement-format writes to the same tables, with no DDL between them."""

    first: int
    last: int
    tables: tuple[TableName, ...]
    mentions: tuple[TableName, ...]


@dataclass(frozen=True, slots=True)
class GivenTable:
    """A definition from the user's `schema`. Its database is empty if the file named none."""

    name: TableName
    definition: TableDefinition
    at: str | None  # the point at which it held, if the user said


@dataclass(frozen=True, slots=True)
class DumpedShape:
    """A table as a dump or the server defines it. Its rows follow from `seq` on."""

    seq: int
    name: TableName
    table: TableDefinition
    exact: bool = False  # unlike a dump's, its rows have every value in full, and all are of that one moment

    @property
    def named(self) -> bool:
        return True

    def definition(self) -> TableDefinition:
        return self.table

    def is_sure_of(self, position: int) -> bool:
        return True

    def fit(self, definition: TableDefinition) -> TableDefinition | None:
        ours, theirs = ([(c.name, c.type.engine_type) for c in table.columns] for table in (self.table, definition))
        if ours != theirs:
            return None
        return replace(self.table, columns=tuple(map(with_labels_of, self.table.columns, definition.columns)))

    def bytes_per_character(self, definition: TableDefinition) -> int | None:
        return None


@dataclass(frozen=True, slots=True)
class Insight:
    """How much of a server's triggers, views and routines the account may read."""

    databases: frozenset[str]  # those whose triggers it sees, or "*"
    bodies: bool  # of every view and routine

    def sees_triggers(self, database: str) -> bool:
        return not self.databases.isdisjoint(("*", database))


@dataclass
class Facts:
    statements: list[LoggedStatement] = field(default_factory=list)
    writes: list[LoggedWrites] = field(default_factory=list)
    incidents: list[int] = field(default_factory=list)  # where the server says that it lost events
    snapshots: list[DumpedShape] = field(default_factory=list)
    given: list[GivenTable] = field(default_factory=list)  # newest first
    routines: list[Routine] = field(default_factory=list)  # from schemas and dumps, as are the character sets
    charsets: dict[str, Charset] = field(default_factory=dict)  # by database
    insight: Insight | None = None  # of a live capture
    rowless: set[TableName] = field(default_factory=set)  # sequences, and tables that keep no rows of their own
    merges: set[TableName] = field(default_factory=set)  # that a server has listed as MERGE tables, now or before

    def learn(self, schema: Schema) -> None:
        self.routines = list(dict.fromkeys([*self.routines, *schema.routines]))
        self.charsets |= {database: charset for database, charset in schema.charsets.items() if charset[0]}


class RowShape(Protocol):
    """What rows themselves reveal of their table's columns."""

    @property
    def named(self) -> bool: ...
    def definition(self) -> TableDefinition: ...
    def is_sure_of(self, position: int) -> bool: ...
    def fit(self, definition: TableDefinition) -> TableDefinition | None: ...
    def bytes_per_character(self, definition: TableDefinition) -> int | None: ...


@dataclass(frozen=True, slots=True)
class Sighting:
    """Rows of one shape, from `seq` on."""

    seq: int
    table: TableName
    shape: RowShape
    not_in_before: tuple[int, ...] = ()  # columns that some before-images leave out
    garbled: tuple[int, ...] = ()  # columns with bytes that their character set does not explain
    last: int = 0  # seq
    changed: tuple[int, ...] = ()  # columns that some update changed
    deletes: bool = False
    removes: bool = False  # some update or delete may have set off cascades that are not logged
    lacking: tuple[int, ...] = ()  # columns that some of MariaDB's after-images leave out


@dataclass(frozen=True, slots=True)
class Blind:
    """A stretch in which tables may have changed unseen."""

    seq: int
    until: int
    cause: str
    remedy: str
    hides: Callable[[TableName], bool] | None = None  # None hides everything, DDL included
    removals: frozenset[str] = frozenset()  # the hidden tables that had updates or deletes
    older_than: int = NEVER  # only tables that began before this are hidden
    cascades: bool = False  # what was not seen may have cascaded into other tables
    derived: bool = False  # only virtual columns may have
