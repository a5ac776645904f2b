"""What differs between the SQL of the sources."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cdckit.model.schema import Column
from cdckit.query.cells import Cell

Columns = Mapping[tuple[str, ...], set[str]]  # names, by their table's path


@dataclass
class Touched:
    """Where a script may break a foreign key: the columns that gain values, and those that lose some."""

    gaining: dict[tuple[str, ...], set[str]] = field(default_factory=dict)
    losing: dict[tuple[str, ...], set[str]] = field(default_factory=dict)


class Dialect(ABC):
    insert_option = ""
    delete_warning: str | None = None

    @abstractmethod
    def name(self, text: str) -> str: ...

    def table(self, path: Sequence[str]) -> str:
        return ".".join(map(self.name, path))

    @abstractmethod
    def literal(self, cell: Cell, column: Column, logged: Column) -> str:
        """DuckDB SQL for a cell's literal, or for NULL. A literal has no control character in it.

        `column` is as it is now, and `logged` as it was when the value was written.
        """

    @abstractmethod
    def holds(self, column: Column) -> tuple[str, str]:
        """What goes before and after a literal, to test that a column has exactly that value."""

    def stored(self, column: Column) -> Callable[[str], str] | None:
        """What a literal needs that DuckDB cannot do, if anything."""
        return None

    def pins(self, column: Column) -> bool:
        """Whether an update must assign the column to itself, for it to keep its value."""
        return False

    def refuses(self, column: Column) -> tuple[str, ...]:
        """Literals that the column takes only from a statement with IGNORE."""
        return ()

    @abstractmethod
    def one_row(self, table: str, condition: str, keyed: bool) -> str:
        """A WHERE clause that finds one row, however many are equal."""

    @abstractmethod
    def checked(self, statement: str, number: int) -> str:
        """A line that runs the statement, and fails the script unless it changes one row."""

    @abstractmethod
    def frame(self, touched: Touched, check_foreign_keys: bool) -> tuple[str, str]:
        """What opens the transaction, and what ends it."""


def quoted(text: str) -> str:
    """DuckDB SQL that puts quotes around text which has none in it."""
    return f"'''' || {text} || ''''"


def quoted_text(text: str) -> str:
    return quoted(f"replace({text}, '''', '''''')")


def needs_escapes(text: str) -> str:
    return rf"regexp_matches({text}, '[\x00-\x1f\x7f\\]')"


def is_number(column: Column) -> bool:
    return column.type.endswith(("INT", "INTEGER")) or (column.type.startswith("DECIMAL") and column.type[-1] == ")")
