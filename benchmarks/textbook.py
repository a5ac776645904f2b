"""What one would do without cdckit: keep the changes in a Parquet file, and query it with plain DuckDB."""

from pathlib import Path

import duckdb
import pyarrow as pa

import cdckit


class Textbook:
    """`seq` numbers the changes from 1. The file is written from `table` if it is missing."""

    def __init__(self, path: Path, table: cdckit.Table) -> None:
        if not path.exists():
            columns = f"{', '.join(table.schema)}, _op::VARCHAR AS op, row_number() OVER () AS seq"
            unfinished = path.with_suffix(".part")
            table.changes().relation.project(columns).write_parquet(str(unfinished))
            unfinished.rename(path)
        self._connection = duckdb.connect()
        self._connection.read_parquet(str(path)).create_view("changes")

    def state(self, seq: int) -> pa.Table:
        return self._connection.sql(
            f"SELECT * EXCLUDE (op, seq) FROM changes WHERE seq <= {seq}"
            " QUALIFY row_number() OVER (PARTITION BY id ORDER BY seq DESC) = 1 AND op <> 'delete'"
        ).to_arrow_table()

    def count(self, what: str, condition: str) -> int:
        return int(self._connection.sql(f"SELECT count({what}) FROM changes WHERE {condition}").fetchall()[0][0])
