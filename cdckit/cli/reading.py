"""Commands that answer a question."""

from typing import TYPE_CHECKING, Annotated

import typer

from cdckit.cli.shared import At, Partial, Since, StorePath, TableName, Until, existing, read_command

if TYPE_CHECKING:
    from cdckit.api import Result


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
def changes(store: StorePath, table: TableName, since: Since = None, until: Until = None) -> "Result":
    """List a table's changes in commit order.

    cdckit changes shop.cdc shop.products --since 2026-03-04
    """
    return existing(store).table(table).changes(since, until)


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
