"""A store: what goes into it, and the questions that span its tables."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

import duckdb

from cdckit.api.following import Following
from cdckit.api.masking import Masks, parse_masks
from cdckit.api.removal import Removal
from cdckit.api.spark import SparkStore
from cdckit.api.table import Table
from cdckit.api.upkeep import Optimized, optimize
from cdckit.model.checkup import Checkup
from cdckit.model.errors import BadQuery, StoreError
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import Point
from cdckit.model.selection import Patterns, Selection
from cdckit.model.summary import Summary
from cdckit.outputs.export.files import Exported, ExportedTables, export, export_tables
from cdckit.outputs.report.file import report
from cdckit.outputs.sync.options import Scope, SyncOptions
from cdckit.outputs.sync.outcome import Synced
from cdckit.outputs.undo.plan import UndoPlan, undo
from cdckit.query import engine, listings
from cdckit.query.analyses.ahead import with_tallies
from cdckit.query.analyses.layouts import NamedFamilies, checked_families
from cdckit.query.coverage import coverage
from cdckit.query.result import Result
from cdckit.query.row_keys import RowKey
from cdckit.query.transactions import transactions
from cdckit.query.view import View
from cdckit.store.catalog import Catalog
from cdckit.store.urls import Url, is_url
from cdckit.store.writer import Writer

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from cdckit.outputs.publish import Published
    from cdckit.widgets import Explorer

Location = str | os.PathLike[str]
Keys = Mapping[str, str | Sequence[str]] | str | Sequence[str] | None


@overload
def open(path: Location, engine: None = None) -> "Store": ...
@overload
def open(path: Location, engine: "SparkSession") -> SparkStore: ...
def open(path: Location, engine: "SparkSession | None" = None) -> "Store | SparkStore":
    """Open the store in a folder, which is created if it is missing, or a published one at a URL.

    With a Spark session as the `engine`, `changes`, `as_of`, `diff` and `versions` give DataFrames.
    """
    return Store(path) if engine is None else SparkStore(lambda: Store(path), engine)


def _check_shards(pattern: str | None) -> None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise BadQuery(f"shards is not a regular expression: {error}.") from None


class Store(Shown):
    """A folder of captured changes. One process may write to it while any number read."""

    def __init__(self, path: Location) -> None:
        self.path = Url.parse(str(path), StoreError) if is_url(path) else Path(path).expanduser().resolve()
        if isinstance(self.path, Url):
            from cdckit.store.published import PublishedCatalog  # brings in fsspec, which a folder does not need

            self._catalog: Catalog = PublishedCatalog(self.path)
        else:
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
        shards: str | None = None,
        families: NamedFamilies | None = None,
        mask: Masks | None = None,
        format: str | None = None,
        since: Point | None = None,
        follow: bool = False,
    ) -> Summary | Following:
        """Add what is new in files, a folder or a glob, or at a URL such as mysql://user@host/db.

        name: tells this source from another with the same tables, and prefixes its tables.
        schema: a file of CREATE TABLE statements, for tables that are older than the log.
        schema_at: the point at which `schema` held, if the log leaves that in doubt.
        key: key columns by table, or for every table, where a feed does not show them.
        table: the table's name, where a feed does not carry one.
        include, exclude: table names or globs. Exclude wins.
        shards: a regular expression to cut from table names. Tables that then share a name are folded into one.
        families: groups of columns for the analyses, by table: {"shop.orders": {"money": ["total"]}}. They are kept.
        mask: columns to hash or drop, by table: {"shop.customers": {"email": "hash", "card": "drop"}}. It is kept.
        format: the kind of input, if its content does not tell.
        since: "earliest" or a point, to also read what a server still has from before the first capture.
        follow: keep going in the background, and return a handle with `status`, `lag` and `stop()`.
        """
        from cdckit.api.capturing import capture  # brings in Numba, which queries must not wait for
        from cdckit.sources.options import Options, SchemaText

        if schema is None and schema_at is not None:
            raise BadQuery("schema_at says when a schema held. Give the schema too.")
        given = None if schema is None else SchemaText.load(schema, schema_at)
        by_table = key if isinstance(key, Mapping) else {"*": key} if key else {}
        keys = {name: tuple([columns] if isinstance(columns, str) else columns) for name, columns in by_table.items()}
        options = Options(name or None, given, Selection.of(include, exclude), keys, table, format, since)
        _check_shards(shards)
        return capture(self._catalog, self._view, source, options, shards, families, follow, parse_masks(mask))

    def name_families(self, families: NamedFamilies) -> None:
        """Keep groups of columns, by table, for the analyses to treat as families. `{table: {}}` forgets a table's."""
        self._change_settings(families=checked_families(self._view(), families))

    def table(self, name: str) -> Table:
        """The table of that name. The database may be left out where no other has such a table."""
        return Table(self._view, self._view().full_name(name))

    def tables(self) -> Result:
        """One row per table: table, columns, key, changes, first_change, last_change, history, source."""
        return self._ask(listings.tables)

    def transactions(self, since: Point | None = None, until: Point | None = None, source: str | None = None) -> Result:
        """One row per transaction: time, id, rows by operation, tables, bytes, duration, thread and SQL text.

        `source` limits it to one of several, so that the points need only be that one's.
        """
        return self._ask(transactions, since, until, source)

    def schema_changes(self) -> Result:
        """One row per table that a DDL statement made, altered, renamed, emptied or dropped."""
        return self._ask(listings.schema_changes)

    def coverage(self) -> Result:
        """For each table, the stretches that are complete, and the cause and remedy of each that is not."""
        return self._ask(coverage)

    def sql(self, query: str, at: Point | None = None, partial: bool = False) -> Result:
        """Run DuckDB SQL. A table's name gives its state at `at`, or at its own `AT (TIMESTAMP => ...)`.

        The other reads are table functions, such as `changes('name')` and `transactions()`.
        """
        from cdckit.query.rewrite import run  # sqlglot is slow to import

        return run(self._view(), query, at, partial)

    def explore(self, table: str | None = None, since: Point | None = None, until: Point | None = None) -> "Explorer":
        """The notebook app, at first on the table with most changes."""
        from cdckit.widgets import Explorer  # brings in Altair and ipywidgets, which queries must not wait for

        return Explorer(self, table, since, until)

    def export(
        self,
        query_or_result: str | Table | Result,
        path: Location,
        *,
        at: Point | None = None,
        partial: bool = False,
        format: str | None = None,
    ) -> Exported:
        """Write SQL's result, a table or a Result to a .parquet, .csv, .jsonl, .arrow, .xlsx or .duckdb file.

        In CSV, text that a spreadsheet would run as a formula gains an apostrophe. format="raw-csv" leaves it as it is.
        """
        what = query_or_result
        if isinstance(what, str):
            is_name = re.fullmatch(r"[\w.$-]+", what) or what in self._view().tables
            what = self.table(what) if is_name else self.sql(what, at, partial)
        elif not isinstance(what, Table | Result):
            raise BadQuery(f"export takes SQL, a table or a Result, and not a {type(what).__name__}.")
        elif isinstance(what, Result) and (at is not None or partial):
            raise BadQuery("A Result has its point already. Give `at` and `partial` to the call that makes it.")
        return export(what.as_of(at, partial) if isinstance(what, Table) else what, path, format)

    def export_tables(
        self,
        path: Location,
        *,
        at: Point | None = None,
        partial: bool = False,
        format: str = "parquet",
        include: Patterns = None,
        exclude: Patterns = None,
    ) -> ExportedTables:
        """Write every table as of one point to a folder, with a manifest of positions, row counts and file hashes."""
        return export_tables(self._view(), path, at, format, Selection.of(include, exclude), partial)

    def sync(
        self,
        target: Location,
        *,
        include: Patterns = None,
        exclude: Patterns = None,
        logical_deletes: bool | None = None,
        columns: Location | None = None,
        shards: str | None = None,
        partial: bool = False,
        reload: bool = False,
        dry_run: bool = False,
        interval: float | None = None,
    ) -> Synced:
        """Make the tables in `snowflake://connection-name/database/schema`, or in a DuckDB file, equal to `as_of()`.

        include, exclude: table names or globs. Exclude wins.
        logical_deletes: keep deleted rows, with `is_deleted` set. By default a table stays as it was made.
        columns: a CSV file of full_table_name, column_name, udt_name and is_primary_key. Only what it lists is synced.
        shards: folds tables as in `capture`, for this sync only.
        partial: also sync tables whose history is incomplete, with an `_unknown` column.
        reload: rebuild the tables, whatever they hold.
        dry_run: print the SQL, and change nothing.
        interval: repeat after so many minutes, until interrupted.
        """
        options = SyncOptions(include, exclude, logical_deletes, columns, shards, partial, reload, dry_run, interval)
        return self._sync(target, Scope.EVERYTHING, options)

    def add_new_tables(self, target: Location, **options: Any) -> Synced:
        """Create and load the tables that the target lacks. The options are those of `sync`."""
        return self._sync(target, Scope.NEW_TABLES, SyncOptions(**options))

    def update_existing_tables(self, target: Location, **options: Any) -> Synced:
        """Add and fill new columns, and rebuild tables that were rewritten or retyped. Options are those of `sync`."""
        return self._sync(target, Scope.SHAPES, SyncOptions(**options))

    def _sync(self, target: Location, scope: Scope, options: SyncOptions) -> Synced:
        from cdckit.outputs.sync.run import sync

        _check_shards(options.shards)
        return sync(self._view, target, scope, options)

    def report(self, path: Location, since: Point | None = None, until: Point | None = None) -> Path:
        """Write what changed after `since` and up to `until` as one .html page with charts, or as an .xlsx workbook."""
        return report(self._view(), path, since, until)

    def undo(
        self,
        txn: Point | Sequence[Point] | None = None,
        *,
        since: Point | None = None,
        until: Point | None = None,
        tables: Patterns = None,
        overwrite: bool = False,
        partial: bool = False,
        check_foreign_keys: bool = True,
        dialect: str | None = None,
    ) -> UndoPlan:
        """Plan a script that takes back transactions, or the changes after `since` and up to `until`. Nothing is run.

        tables: names or globs. What cascaded from their changes is undone too.
        overwrite: also put back cells that were edited again since. They are listed in `.conflicts` either way.
        partial: where the log lacks old values or changes, undo the rest rather than refuse.
        check_foreign_keys: have the script roll back if it would leave rows without their parent.
        dialect: mysql, postgres, yugabyte or cockroach, for a feed that does not name its database.
        """
        options = {"overwrite": overwrite, "partial": partial, "check_foreign_keys": check_foreign_keys}
        return undo(self._view(), txn, since, until, tables, dialect=dialect, **options)

    def publish(self, url: Location) -> "Published":
        """Bring the copy at a URL, such as s3://bucket/prefix, up to date. Its readers see all of that or none."""
        from cdckit.outputs.publish import publish

        return publish(self._catalog, lambda frozen: View(frozen, lambda: self._engine), url)

    def optimize(self) -> Optimized:
        """Merge small files and build checkpoints. It changes no answer, and is safe to interrupt or to read beside."""
        return optimize(self._catalog, lambda: with_tallies(self._view()))

    def verify(
        self, source: str | None = None, *, name: str | None = None, include: Patterns = None, exclude: Patterns = None
    ) -> Checkup:
        """Compare the store with the server at a URL.

        With none, check its files against its catalog, and each before-image against the state before it.
        """
        if source is None:
            from cdckit.api.integrity import verify_store

            return verify_store(self._view(), Selection.of(include, exclude))
        from cdckit.api.verify import verify_against

        return verify_against(self._catalog, source, name, Selection.of(include, exclude))

    def expire(self, before: Point, *, source: str | None = None, confirm: bool = False) -> Removal:
        """Drop the history before a point, and keep each table's rows as they were then. Later answers are unchanged.

        `source` limits it to one of several. Without `confirm`, it only shows what would go.
        """
        from cdckit.api.expiring import expire

        return expire(self._catalog, self._view, before, source, confirm)

    def erase(self, table: str, key: RowKey, *, confirm: bool = False) -> Removal:
        """Remove one row's whole history from every file, and keep it from being captured again.

        Without `confirm`, it only shows what would go.
        """
        from cdckit.api.erasing import erase

        return erase(self._catalog, self._view, table, key, confirm)

    def _change_settings(self, **changes: Any) -> None:
        with Writer(self._catalog):
            self._catalog.save(replace(self._catalog.contents().settings, **changes))

    def _ask(self, question: Callable[..., str], *arguments: Any) -> Result:
        view = self._view()
        return Result(view, question(view, *arguments))

    def close(self) -> None:
        """Let go of the query engine. Results that you still hold keep working."""
        self.__dict__.pop("_engine", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    @cached_property
    def _engine(self) -> duckdb.DuckDBPyConnection:
        connection = engine.connect()
        self._catalog.serve(connection)
        return connection

    def _view(self) -> View:
        return View(self._catalog, lambda: self._engine)

    def grid(self) -> Grid:
        tables = self.tables().grid()
        notes = tables.notes if tables.rows else ["It is empty. store.capture(...) fills it."]
        return Grid(tables.names if tables.rows else [], tables.rows, f"Store {self.path}", notes)
