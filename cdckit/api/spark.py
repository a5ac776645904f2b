"""A store whose tables give their large answers as Spark DataFrames."""

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from cdckit.api.table import Table
from cdckit.model.errors import BadQuery, Error
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import Point
from cdckit.query.changes import Layout
from cdckit.query.result import Result

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from cdckit.api.store import Store

# A DataFrame that is built on one of ours keeps nothing alive, so its session keeps the files.
_held: "WeakKeyDictionary[SparkSession, list[dict[object, object]]]" = WeakKeyDictionary()


class SparkStore(Shown):
    """Every other call is that of a `Store`, and runs on this machine."""

    def __init__(self, open: Callable[[], "Store"], session: "SparkSession") -> None:
        try:
            from pyspark.sql import SparkSession
        except ImportError:
            raise Error("engine needs PySpark. Install cdckit's `spark` extra.") from None
        if not any(kind.__name__ == SparkSession.__name__ for kind in type(session).__mro__):
            raise BadQuery(f"engine is a {type(session).__name__}. Give a SparkSession, or leave it out for DuckDB.")
        self._store, self._session = open(), session
        self._views: dict[object, object] = {}  # one for each revision that was asked about
        _held.setdefault(session, []).append(self._views)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def table(self, name: str) -> "SparkTable":
        """The table of that name. The database may be left out where no other has such a table."""
        return SparkTable(self._store.table(name), self._frame)

    def _frame(self, result: Result) -> "DataFrame":
        from cdckit.query.spark.frames import to_frame

        view = result._view
        self._views.setdefault(view.contents.revision, view)
        return to_frame(self._session, view, result._sql)

    def close(self) -> None:
        """Let go of the files that its DataFrames read. `optimize()` may then remove those that it replaces."""
        self._views.clear()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def grid(self) -> Grid:
        return self._store.grid()


class SparkTable(Shown):
    """These four are as in `Table`, but give DataFrames. Every other call is that of a `Table`."""

    def __init__(self, table: Table, frame: Callable[[Result], "DataFrame"]) -> None:
        self._table, self._frame = table, frame

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def as_of(self, at: Point | None = None, partial: bool = False) -> "DataFrame":
        return self._frame(self._table.as_of(at, partial))

    def changes(self, since: Point | None = None, until: Point | None = None, layout: Layout = "nested") -> "DataFrame":
        return self._frame(self._table.changes(since, until, layout)).orderBy("_seq")

    def diff(self, start: Point, end: Point | None = None, partial: bool = False) -> "DataFrame":
        return self._frame(self._table.diff(start, end, partial))

    def versions(self, columns: str | Sequence[str] | None = None, partial: bool = False) -> "DataFrame":
        return self._frame(self._table.versions(columns, partial))

    def grid(self) -> Grid:
        return self._table.grid()
