"""What the grammar makes of a statement: as written, before it meets any table. `alter` applies these."""

from dataclasses import dataclass

from cdckit.sources.mysql.clauses import Clause
from cdckit.sources.mysql.definitions import TableName


@dataclass(frozen=True, slots=True)
class _OnDatabase:
    name: str

    @property
    def tables(self) -> tuple[TableName, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class CreateDatabase(_OnDatabase):
    if_not_exists: bool = False
    charset: str | None = None  # set whenever the collation is
    collation: str | None = None
    replace: bool = False


@dataclass(frozen=True, slots=True)
class AlterDatabase(_OnDatabase):
    charset: str | None = None  # None leaves both as they are
    collation: str | None = None


@dataclass(frozen=True, slots=True)
class DropDatabase(_OnDatabase):
    pass


@dataclass(frozen=True, slots=True)
class _OnTable:
    name: TableName

    @property
    def tables(self) -> tuple[TableName, ...]:
        return (self.name,)


@dataclass(frozen=True, slots=True)
class CreateTable(_OnTable):
    if_not_exists: bool = False
    replace: bool = False
    like: TableName | None = None
    from_select: bool = False  # its rows, and perhaps some of its columns, are not in the log
    clauses: tuple[Clause, ...] = ()
    mentions: tuple[TableName, ...] = ()  # stored functions that its query may call


@dataclass(frozen=True, slots=True)
class AlterTable(_OnTable):
    new_name: TableName | None = None
    others: tuple[TableName, ...] = ()  # tables that trade rows with a partition
    clauses: tuple[Clause, ...] = ()
    ignore: bool = False

    @property
    def tables(self) -> tuple[TableName, ...]:
        return (self.name, *filter(None, [self.new_name]), *self.others)


@dataclass(frozen=True, slots=True)
class Truncate(_OnTable):
    pass


@dataclass(frozen=True, slots=True)
class DropTables:
    tables: tuple[TableName, ...]


@dataclass(frozen=True, slots=True)
class RenameTables:
    pairs: tuple[tuple[TableName, TableName], ...]  # applied left to right

    @property
    def tables(self) -> tuple[TableName, ...]:
        return tuple(dict.fromkeys(name for pair in self.pairs for name in pair))


@dataclass(frozen=True, slots=True)
class Write:
    """A change of rows that was logged as text."""

    tables: tuple[TableName, ...]
    mentions: tuple[TableName, ...] = ()  # stored functions that it may call


@dataclass(frozen=True, slots=True)
class Routine:
    """A trigger (named by its table), view, function or procedure, and what a write through it may reach."""

    name: TableName
    writes: tuple[TableName, ...]

    @property
    def tables(self) -> tuple[TableName, ...]:
        return ()


@dataclass(frozen=True, slots=True)
class Unreadable:
    tables: tuple[TableName, ...]
    problem: str


Statement = (
    CreateDatabase
    | AlterDatabase
    | DropDatabase
    | CreateTable
    | AlterTable
    | Truncate
    | DropTables
    | RenameTables
    | Write
    | Routine
    | Unreadable
)
