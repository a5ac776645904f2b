"""The store and its tables, as users call them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Self

import duckdb

from cdckit.model.errors import BadQuery
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import Point
from cdckit.model.schema import Version
from cdckit.model.selection import Patterns, Selection
from cdckit.model.summary import Summary
from cdckit.query import engine, listings
from cdckit.query.as_of import as_of
from cdckit.query.changes import changes
from cdckit.query.cuts import Cut
from cdckit.query.resolved import apply_json_patches
from cdckit.query.result import Result
from cdckit.query.view import View
from cdckit.store.catalog import Catalog

__all__ = ["Result", "Store", "Summary", "Table", "open"]

Location = str | os.PathLike[str]
Keys = Mapping[str, str | Sequence[str]] | str | Sequence[str] | None


def open(path: Location) -> "Store":
    """Open the store in a folder, which is created if it is missing."""
    return Store(path)


class Store(Shown):
    """A folder of captured changes. One process may write to it while any number read."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path).expanduser().resolve()
        self._catalog = Catalog(self.path)

    def capture(
        self,
        source: Location | Iterable[Location],
        *,
        name: str | None = None,
        schema: Location | None = None,
        schema_at: Point | None = None,
        key: Keys = None,
        table: str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        format: str | None = None,
    ) -> Summary:
        """Add what is new in a file, several files, a folder or a glob.

        name: tells this source from another with the same tables, and prefixes its tables.
        schema: a file of CREATE TABLE statements, for tables that are older than the log.
        schema_at: the point at which `schema` held, if the log leaves that in doubt.
        key: key columns by table, or for every table, where a feed does not show them.
        table: the table's name, where a feed does not carry one.
        include, exclude: table names or globs. Exclude wins.
        format: the kind of input, if its content does not tell.
        """
        from cdckit.sources.capture import capture  # brings in Numba, which queries must not wait for
        from cdckit.sources.options import Options, SchemaText

        if schema is None and schema_at is not None:
            raise BadQuery("schema_at says when a schema held. Give the schema too.")
        given = None if schema is None else SchemaText.load(schema, schema_at)
        by_table = key if isinstance(key, Mapping) else {"*": key} if key else {}
        keys = {name: tuple([columns] if isinstance(columns, str) else columns) for name, columns in by_table.items()}
        options = Options(name or None, given, Selection.of(include, exclude), key=keys, table=table, format=format)
        summary = capture(self._catalog, source, options)
        apply_json_patches(self._view(), summary.tables)
        return summary

    def table(self, name: str) -> "Table":
        """The table of that name. The database may be left out where no other has such a table."""
        return Table(self, self._view().full_name(name))

    def tables(self) -> Result:
        """One row per table: table, columns, key, changes, first_change, last_change, history, source."""
        view = self._view()
        return Result(view, listings.tables(view))

    def sql(self, query: str, at: Point | None = None, partial: bool = False) -> Result:
        """Run DuckDB SQL. A table's name gives its state at `at`, or at its own `AT (TIMESTAMP => ...)`.

        `changes('name')` gives its changes.
        """
        from cdckit.query.rewrite import Rewriter  # sqlglot is slow to import

        view, cuts = self._view(), set[Cut]()

        def state(name: str, own: Point | None) -> str:
            table = as_of(view, name, at if own is None else own, partial=partial)
            cuts.add(table.cut)
            return table.sql

        functions: dict[str, Callable[..., str]] = {
            "tables": lambda: listings.tables(view),
            "changes": lambda table, since=None, until=at: changes(view, view.full_name(str(table)), since, until),
        }
        rewriter = Rewriter(view, state, functions)
        rewritten = rewriter.rewrite(query)
        try:
            return Result(view, rewritten, cut=cuts.pop() if len(cuts) == 1 else None)
        except BadQuery as error:
            for name in rewriter.unknown if isinstance(error.__cause__, duckdb.CatalogException) else ():
                if re.search(rf"\b{re.escape(name.rpartition('.')[2])}\b", str(error)):
                    view.full_name(name)
            raise

    def close(self) -> None:
        """Let go of the query engine. Results that you still hold keep working."""
        self.__dict__.pop("_engine", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    @cached_property
    def _engine(self) -> duckdb.DuckDBPyConnection:
        return engine.connect()

    def _view(self) -> View:
        return View(self._catalog, lambda: self._engine)

    def grid(self) -> Grid:
        tables = self.tables().grid()
        notes = tables.notes if tables.rows else ["It is empty. store.capture(...) fills it."]
        return Grid(tables.names if tables.rows else [], tables.rows, f"Store {self.path}", notes)


class Table(Shown):
    """A name in a store. At each point it means whichever table bore the name then."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name

    @property
    def schema(self) -> dict[str, str]:
        """The latest columns, with their DuckDB types."""
        return {column.name: column.type for column in self._latest().visible}

    @property
    def key(self) -> tuple[str, ...]:
        """The columns that tell rows apart; none for a table that is a multiset."""
        return tuple(self._latest().key_names)

    def as_of(self, at: Point | None = None, partial: bool = False) -> Result:
        """The rows at a point, by default the last captured one.

        Raises IncompleteHistory where the log cannot tell. With `partial`, it gives the rows that the log does show,
        and lists in `_unknown` the columns whose values are not known.
        """
        view = self.store._view()
        table = as_of(view, view.full_name(self.name), at, partial=partial)
        return Result(view, table.sql, self.name, table.cut, table.key)

    def changes(self, since: Point | None = None, until: Point | None = None) -> Result:
        """One row per change after `since` and up to `until`, in commit order."""
        view = self.store._view()
        return Result(view, changes(view, view.full_name(self.name), since, until), f"Changes to {self.name}")

    def _latest(self) -> Version:
        view = self.store._view()
        return view.named[view.full_name(self.name)][-1][1]

    def grid(self) -> Grid:
        version = self._latest()
        rows = [(column.name, column.type, "key" * (column.id in version.key)) for column in version.visible]
        return Grid(["column", "type", ""], rows, f"Table {self.name}", listings.about(self.store._view(), self.name))
