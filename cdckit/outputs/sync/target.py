"""What a warehouse has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdckit.query import quoting


@dataclass(frozen=True)
class Staging:
    """How Parquet files become something to select from."""

    relation: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class Target(ABC):
    """An open connection, and its dialect. Types are given as DuckDB's."""

    label: str
    longest_name: int | None = None

    @abstractmethod
    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        """Raises TargetError."""

    @abstractmethod
    def close(self) -> None:
        """An open transaction is rolled back."""

    @abstractmethod
    def comments(self) -> dict[str, str | None]:
        """Of every table and view, by name."""

    @abstractmethod
    def columns(self) -> list[tuple[str, str]]:
        """Table and column names."""

    def prepare(self) -> list[str]:
        """Statements that make a place for tables."""
        return []

    def spell(self, name: str) -> str:
        return name

    def column(self, name: str) -> str:
        return quoting.name(self.spell(name))

    def table(self, name: str) -> str:
        return self.column(name)

    @abstractmethod
    def text(self, value: str) -> str: ...

    @abstractmethod
    def column_type(self, type: str) -> str: ...

    def staged(self, stored: str, type: str) -> str:
        """DuckDB's SQL for a stored value as it goes into Parquet."""
        return stored

    @abstractmethod
    def loaded(self, staged: str, type: str) -> str:
        """The target's SQL for a staged value as it goes into a table."""

    @abstractmethod
    def staging(self, name: str, files: Sequence[Path], types: Mapping[str, str]) -> Staging: ...

    @abstractmethod
    def create(self, name: str, query: str, comment: str, *, replace: bool) -> list[str]:
        """The table must appear with its rows and its comment, or not at all."""
