"""Commands that write files for people and other programs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cdckit.cli.shared import At, Partial, Since, StorePath, Until, app, existing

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


@app.command()
def report(
    store: StorePath,
    path: Annotated[Path, typer.Argument(help="Ends in .html or .xlsx.")],
    since: Since = None,
    until: Until = None,
) -> None:
    """Write a page with charts, or a workbook, about what changed.

    cdckit report shop.cdc report.html --since 2026-03-04
    """
    print(f"Wrote {existing(store).report(path, since, until)}", file=sys.stderr)


@app.command()
def undo(
    store: StorePath,
    txns: Annotated[list[str] | None, typer.Argument(metavar="[TXN]...", help="Transaction ids or positions.")] = None,
    txn: Annotated[list[str] | None, typer.Option(help="The same, as an option. Can be repeated.")] = None,
    since: Since = None,
    until: Until = None,
    tables: Annotated[_Globs, typer.Option(metavar="GLOB,...", help="Only these, and their cascades.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also put back cells that were edited since.")] = False,
    partial: Partial = False,
    check_foreign_keys: Annotated[bool, typer.Option(help="Roll back if rows would lose their parent.")] = True,
    dialect: Annotated[str | None, typer.Option(help="mysql, postgres, yugabyte or cockroach, if not known.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write the script to this file.")] = None,
    conflicts: Annotated[Path | None, typer.Option(help="Export the conflicts to this file.")] = None,
) -> None:
    """Write a script that takes changes back. Nothing is run on the source.

    cdckit undo shop.cdc --since "2026-03-04 14:07" --until "2026-03-04 14:08" --tables shop.products
    """
    opened = existing(store)
    options = {"overwrite": overwrite, "partial": partial, "check_foreign_keys": check_foreign_keys}
    chosen = [*(txns or ()), *(txn or ())] or None
    plan = opened.undo(chosen, since=since, until=until, tables=",".join(tables or ()), dialect=dialect, **options)
    if conflicts:
        opened.export(plan.conflicts, conflicts)
    if output:
        plan.save(output)
    else:
        sys.stdout.buffer.writelines(plan.chunks())
    print(plan, file=sys.stderr)
    if not conflicts and plan.conflicts.fetchone():
        print(plan.conflicts, file=sys.stderr)


@app.command()
def publish(
    store: StorePath, url: Annotated[str, typer.Argument(help="s3://, gs://, abfs://, hdfs:// or a folder.")]
) -> None:
    """Bring a copy of the store up to date, for others to query at its URL.

    cdckit publish shop.cdc s3://bucket/shop
    """
    print(existing(store).publish(url), file=sys.stderr)
