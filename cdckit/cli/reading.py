"""Commands that answer a question."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cdckit.cli.shared import At, Partial, Since, StorePath, TableName, Until, existing, point, read_command

if TYPE_CHECKING:
    from cdckit.api import Result

Key = Annotated[list[str], typer.Argument(help="The key's values, in its order. Write bytes as 0x1f2e.")]


@read_command
def tables(store: StorePath) -> "Result":
    """List the tables.

    cdckit tables shop.cdc
    """
    return existing(store).tables()


@read_command
def as_of(store: StorePath, table: TableName, at: At = None, partial: Partial = False) -> "Result":
    """Show a table as it was.

    cdckit as-of shop.cdc shop.products --at "2026-03-04 14:00"
    """
    return existing(store).table(table).as_of(at, partial)


@read_command
def changes(
    store: StorePath,
    table: TableName,
    since: Since = None,
    until: Until = None,
    layout: Annotated[Literal["nested", "flat"], typer.Option(help="flat has row_* and old_row_* columns.")] = "nested",
) -> "Result":
    """List a table's changes in commit order.

    cdckit changes shop.cdc shop.products --since 2026-03-04
    """
    return existing(store).table(table).changes(since, until, layout)


@read_command
def diff(
    store: StorePath,
    table: TableName,
    start: Annotated[str, point("From")],
    end: Annotated[str | None, point("To, by default the last captured")] = None,
    partial: Partial = False,
) -> "Result":
    """Show the net change to each row between two points.

    cdckit diff shop.cdc shop.products --start "2026-03-04 14:07" --end "2026-03-04 14:08"
    """
    return existing(store).table(table).diff(start, end, partial)


@read_command
def history(store: StorePath, table: TableName, key: Key) -> "Result":
    """List the changes to one row.

    cdckit history shop.cdc shop.products 12
    """
    return existing(store).table(table).history(key)


@read_command
def blame(store: StorePath, table: TableName, key: Key, at: At = None, partial: Partial = False) -> "Result":
    """Show the change that last set each cell of a row.

    cdckit blame shop.cdc shop.products 12
    """
    return existing(store).table(table).blame(key, at, partial)


@read_command
def versions(
    store: StorePath,
    table: TableName,
    columns: Annotated[str | None, typer.Option(metavar="NAME,...", help="Only these, and the key.")] = None,
    partial: Partial = False,
) -> "Result":
    """List each value that a row had, and from when to when.

    cdckit versions shop.cdc shop.products --columns price
    """
    return existing(store).table(table).versions(columns.split(",") if columns else None, partial)


@read_command
def transactions(
    store: StorePath,
    since: Since = None,
    until: Until = None,
    source: Annotated[str | None, typer.Option(help="Only this source's, named as `tables` shows it.")] = None,
) -> "Result":
    """List the transactions.

    cdckit transactions shop.cdc --since "2026-03-04 14:00" --until "2026-03-04 14:10"
    """
    return existing(store).transactions(since, until, source)


@read_command
def schema_changes(store: StorePath) -> "Result":
    """List the DDL statements.

    cdckit schema-changes shop.cdc
    """
    return existing(store).schema_changes()


@read_command
def coverage(store: StorePath) -> "Result":
    """Show where each table's history is complete, and why not.

    cdckit coverage shop.cdc
    """
    return existing(store).coverage()


@read_command
def sql(
    store: StorePath,
    query: Annotated[str, typer.Argument(help="DuckDB SQL. A table's name gives its rows, changes('name') its log.")],
    at: At = None,
    partial: Partial = False,
) -> "Result":
    """Run a query.

    cdckit sql shop.cdc "select _op, count(*) from changes('shop.orders') group by all"
    """
    return existing(store).sql(query, at, partial)
