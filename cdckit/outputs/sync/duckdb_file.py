"""A DuckDB file as a target."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from cdckit.model.errors import TargetError
from cdckit.outputs.sync.target import Staging, Target
from cdckit.query import quoting

SUFFIXES = (".duckdb", ".ddb", ".db")

_MAGIC = slice(8, 12), b"DUCK"
_HERE = "database_name = current_database() AND schema_name = current_schema()"


class DuckDBFile(Target):
    def __init__(self, path: Path, *, dry_run: bool) -> None:
        self.label = str(path)
        with self._reporting_failures():
            if path.exists():
                with path.open("rb") as file:  # DuckDB would fetch an extension to open another kind
                    if file.read(_MAGIC[0].stop)[_MAGIC[0]] != _MAGIC[1]:
                        raise TargetError(f"{path} is not a DuckDB file, so it is left alone. Give another path.")
            # With default settings, so that a notebook may hold the same file open.
            self._connection = duckdb.connect(path if path.exists() or not dry_run else ":memory:")
            self._connection.execute("SET SESSION TimeZone = 'UTC'")

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except (duckdb.Error, OSError) as error:
            advice = "Check the path and the free space, close other programs that have the file open, and sync again."
            raise TargetError(f"{self.label}: {str(error).rstrip('.')}. {advice}") from error

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        with self._reporting_failures():
            return self._connection.execute(sql).fetchall()

    def close(self) -> None:
        self._connection.close()

    def comments(self) -> dict[str, str | None]:
        tables = f"SELECT table_name, comment FROM duckdb_tables() WHERE {_HERE}"
        return dict(self.execute(f"{tables} UNION ALL SELECT view_name, NULL FROM duckdb_views() WHERE {_HERE}"))

    def columns(self) -> list[tuple[str, str]]:
        return self.execute(f"SELECT table_name, column_name FROM duckdb_columns() WHERE {_HERE}")

    def text(self, value: str) -> str:
        return quoting.path(value)

    def column_type(self, type: str) -> str:
        return "VARCHAR" if type == "JSON" else type  # as `as_of` gives it

    def loaded(self, staged: str, type: str) -> str:
        return quoting.shown(staged, type)  # Parquet's own interval stops at milliseconds

    def staging(self, name: str, files: Sequence[Path], types: Mapping[str, str]) -> Staging:
        listed = ", ".join(quoting.path(glob.escape(str(file))) for file in files)
        return Staging(f"read_parquet([{listed}], hive_partitioning = false)")

    def create(self, name: str, query: str, comment: str, *, replace: bool) -> list[str]:
        return [
            "BEGIN",
            f"CREATE {'OR REPLACE ' * replace}TABLE {self.table(name)} AS {query}",
            f"COMMENT ON TABLE {self.table(name)} IS {self.text(comment)}",
            "COMMIT",
        ]
