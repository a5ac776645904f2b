"""Gather and sort any number of rows in a fixed amount of memory. DuckDB keeps the rest on disk."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

import duckdb

from cdckit.query import engine

MEGABYTES = 256

_MOST_MEGABYTES = 16_384
_BATCH_ROWS = 4096

_Outcome = TypeVar("_Outcome")


class Sorter:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._connection, self._megabytes = engine.connect(), MEGABYTES  # of its own, since the limit is global
        self._connection.execute("SET threads = 2; SET preserve_insertion_order = false")
        self.run(f"CREATE TABLE gathered ({', '.join(f'{name} {type}' for name, type in types.items())})")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def run(self, statement: str) -> int:
        """Returns the number of rows written."""
        return sum(count for (count,) in self._within_memory(lambda: self._connection.execute(statement).fetchall()))

    def add(self, select: str) -> None:
        self.run(f"INSERT INTO gathered {select}")

    def sorted(self, columns: str, order: str) -> Iterator[tuple[Any, ...]]:
        query = f"SELECT {columns} FROM gathered ORDER BY {order}"
        batches = self._within_memory(lambda: self._connection.sql(query).to_arrow_reader(_BATCH_ROWS))
        with engine.reporting_failures():
            for batch in batches:
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def _within_memory(self, work: Callable[[], _Outcome]) -> _Outcome:
        """Very wide rows need more than the usual amount."""
        with engine.reporting_failures():
            while True:
                self._connection.execute(f"SET memory_limit = '{self._megabytes}MB'")
                try:
                    return work()
                except duckdb.OutOfMemoryException:
                    if self._megabytes >= _MOST_MEGABYTES:
                        raise
                    self._megabytes *= 2
