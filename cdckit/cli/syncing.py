"""Commands that keep tables in a warehouse."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cdckit.cli.shared import Exclude, Include, Partial, Shards, StorePath, app, existing

_Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="snowflake://connection-name/database/schema, or a .duckdb file.")
]
_LogicalDeletes = Annotated[
    bool | None,
    typer.Option(
        "--logical-deletes/--no-logical-deletes",
        help="Keep deleted rows, with is_deleted set. By default a table stays as it was made.",
    ),
]
_Columns = Annotated[Path | None, typer.Option(help="CSV of full_table_name, column_name, udt_name, is_primary_key.")]


def _register(method: str, help: str) -> None:
    def command(
        store: StorePath,
        target: _Target,
        include: Include = None,
        exclude: Exclude = None,
        logical_deletes: _LogicalDeletes = None,
        columns: _Columns = None,
        shards: Shards = None,
        partial: Partial = False,
        reload: Annotated[bool, typer.Option("--reload", help="Rebuild the tables, whatever they hold.")] = False,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the SQL, and change nothing.")] = False,
        interval: Annotated[float | None, typer.Option(metavar="MINUTES", help="Repeat until interrupted.")] = None,
    ) -> None:
        synced = getattr(existing(store), method)(
            target,
            include=",".join(include or ()),
            exclude=",".join(exclude or ()),
            logical_deletes=logical_deletes,
            columns=columns,
            shards=shards,
            partial=partial,
            reload=reload,
            dry_run=dry_run,
            interval=interval,
        )
        if dry_run or not interval:  # else each round has shown itself
            print(synced, file=sys.stderr if dry_run else sys.stdout)

    name = method.replace("_", "-")
    app.command(name, help=f"{help}\n\ncdckit {name} shop.cdc warehouse.duckdb")(command)


_register("sync", "Keep current-state tables in Snowflake or a DuckDB file.")
_register("add_new_tables", "Create and load the tables that a target lacks.")
_register("update_existing_tables", "Add and fill new columns in a target, and rebuild what was rewritten.")
