"""What every read returns."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa

from cdckit.model.changes import distinct_names
from cdckit.model.errors import Error
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import show_time, to_datetime
from cdckit.model.summary import counted
from cdckit.query import quoting
from cdckit.query.as_of import TableAt
from cdckit.query.cuts import Cut
from cdckit.query.engine import reporting_failures
from cdckit.query.view import View

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

PREVIEW_ROWS = 20

_BATCH_ROWS = 1 << 17


class Result(Shown):
    """A lazy query. It runs on each read, and always gives the answer for the store as it was when it was made."""

    def __init__(
        self, view: View, query: str | TableAt, title: str = "", cut: Cut | None = None, order: Sequence[str] = ()
    ) -> None:
        table = query if isinstance(query, TableAt) else None
        self._view, self._query, self._title = view, query, title
        self._cut, self._order = table.cut if table else cut, table.key if table else order
        self._read = table.read if table else None
        self._bound: duckdb.DuckDBPyRelation | None = None if self._read else view.relation(self._sql)

    @property
    def _sql(self) -> str:
        return self._query if isinstance(self._query, str) else self._query.sql

    @property
    def _relation(self) -> duckdb.DuckDBPyRelation:
        if self._bound is None:
            self._bound = self._view.relation(self._sql)
        return self._bound

    @property
    def relation(self) -> duckdb.DuckDBPyRelation:
        """The DuckDB relation, to build on. Keep this result while you use it: that keeps the files."""
        return self._relation

    @property
    def columns(self) -> list[str]:
        return self._relation.columns

    @property
    def at(self) -> dt.datetime | None:
        """The commit time of the last transaction that a table's state includes."""
        return to_datetime(self._cut.ts) if self._cut else None

    @property
    def position(self) -> str | None:
        """That transaction's position. As a point, it gives this state again."""
        return self._cut.position if self._cut else None

    def _copier(self, part: str | None = None) -> "Copier":
        """For the explorer's grids. `part` is a query for some of the rows."""
        return Copier(self._view, part or self._sql)

    def arrow(self) -> pa.Table:
        with reporting_failures():
            return self._read() if self._read else self._relation.to_arrow_table()

    def pl(self) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(self._with_durations())

    def df(self) -> "pd.DataFrame":
        """Integers and decimals stay exact: a column with NULLs does not become floats."""
        try:
            import pandas as pd
        except ImportError:
            raise Error("df() needs pandas. Install cdckit's `notebook` extra, or use pl().") from None

        def pandas_type(type: pa.DataType) -> Any:
            if pa.types.is_integer(type):
                return pd.api.types.pandas_dtype(str(type).replace("uint", "UInt").replace("int", "Int"))
            if pa.types.is_boolean(type):
                return pd.BooleanDtype()
            return pd.ArrowDtype(type) if pa.types.is_nested(type) else None

        return self._with_durations().to_pandas(types_mapper=pandas_type)

    def fetchall(self) -> list[tuple[Any, ...]]:
        with reporting_failures():
            return self._relation.fetchall()

    def fetchone(self) -> tuple[Any, ...] | None:
        """The first row."""
        with reporting_failures():
            return next(iter(self._relation.limit(1).fetchall()), None)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        with reporting_failures():
            yield from self._relation.iter_rows()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        if self._read:
            return self._read().__arrow_c_stream__(requested_schema)
        with reporting_failures():
            reader = self._relation.to_arrow_reader(_BATCH_ROWS)
        if duckdb.extract_statements(self._sql)[-1].type == duckdb.StatementType.SELECT:
            self._bound = None  # the stream occupies that connection; a statement that writes must not run again

        def batches() -> Iterator[pa.RecordBatch]:
            yield from reader
            del held[:]

        held = [self]  # the stream may outlive every other reference, and needs the files
        return pa.RecordBatchReader.from_batches(reader.schema, batches()).__arrow_c_stream__(requested_schema)

    def _with_durations(self) -> pa.Table:
        """Neither Polars nor pandas has a type with months and days, so an interval becomes a duration."""
        table = self.arrow()
        columns = [_durations(c.combine_chunks()) if "interval" in str(c.type) else c for c in table.columns]
        return pa.table(columns, distinct_names(table.column_names))

    def grid(self, limit: int = PREVIEW_ROWS) -> Grid:
        ordered = self._relation.order(", ".join(map(quoting.name, self._order))) if self._order else self._relation
        with reporting_failures():
            rows = ordered.limit(limit + 1).fetchall()
            count = len(rows) if len(rows) <= limit else self._relation.aggregate("count(*)").fetchall()[0][0]
        note = counted(count, "row") + (f", of which the first {limit} are shown" if count > limit else "")
        title = self._title
        if self._cut and self._cut.position:
            title = f"{title} as of {show_time(self._cut.ts)} ({self._cut.position})".strip()
        return Grid(self.columns, rows[:limit], title, [note])


class Copier:
    """Runs a query once, into a temporary table that goes with this object. Another thread may stop it."""

    def __init__(self, view: View, sql: str) -> None:
        self._view, self._sql, self._connection = view, sql, view.connect()

    def run(self) -> duckdb.DuckDBPyRelation:
        with reporting_failures():
            self._connection.execute(f"CREATE TEMP TABLE kept AS {self._sql}")
            return self._connection.sql("FROM kept")

    def stop(self) -> None:
        self._connection.interrupt()


def _durations(array: pa.Array) -> pa.Array:
    if pa.types.is_interval(array.type):
        parts = np.frombuffer(array.buffers()[1], "i4,i4,i8", len(array), 16 * array.offset)
        micros = (parts["f0"] * np.int64(30) + parts["f1"]) * 86_400_000_000 + parts["f2"] // 1000
        return pa.array(micros, pa.duration("us"), mask=array.is_null().to_numpy(zero_copy_only=False))
    if pa.types.is_struct(array.type):
        children = [_durations(child) for child in array.flatten()]
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        return type(array).from_arrays(array.offsets, _durations(array.values), mask=array.is_null())
    return array
