"""Commands that write files for people and other programs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cdckit.cli.shared import At, Partial, StorePath, app, existing

_FORMATS = "parquet, csv, raw-csv, jsonl, arrow, xlsx or duckdb"
_Globs = list[str] | None


@app.command()
def export(
    store: StorePath,
    query: Annotated[str, typer.Argument(help="DuckDB SQL, or a table's name.")],
    path: Annotated[Path, typer.Argument(help="Ends in .parquet, .csv, .jsonl, .arrow, .xlsx or .duckdb.")],
    at: At = None,
    partial: Partial = False,
    format: Annotated[str | None, typer.Option(help=f"Overrides the ending: {_FORMATS}.")] = None,
) -> None:
    """Write a query's result to a file.

    cdckit export shop.cdc "from shop.orders" orders.xlsx
    """
    print(existing(store).export(query, path, at=at, partial=partial, format=format), file=sys.stderr)


@app.command()
def export_tables(
    store: StorePath,
    path: Annotated[Path, typer.Argument(help="A new folder, or that of an earlier export.")],
    at: At = None,
    partial: Partial = False,
    format: Annotated[str, typer.Option(help=f"{_FORMATS}.")] = "parquet",
    include: Annotated[_Globs, typer.Option(metavar="GLOB,...", help="Only these tables.")] = None,
    exclude: Annotated[_Globs, typer.Option(metavar="GLOB,...", help="Not these tables.")] = None,
) -> None:
    """Write every table as of one point, with a manifest.

    cdckit export-tables shop.cdc march-4/ --at 2026-03-04
    """
    chosen = {"include": ",".join(include or ()), "exclude": ",".join(exclude or ())}
    print(existing(store).export_tables(path, at=at, partial=partial, format=format, **chosen), file=sys.stderr)
