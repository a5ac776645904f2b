"""Commands that analyse what was done to a table."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cdckit.cli.shared import Since, StorePath, TableName, Until, app, existing, read_command
from cdckit.model.errors import BadQuery

if TYPE_CHECKING:
    from cdckit.api import Result

Bucket = Annotated[str | None, typer.Option(help="Such as '15 minutes'. By default one that gives at most 100.")]
Top = Annotated[int, typer.Option(help="How many to list.")]


def parse_families(items: list[str]) -> dict[str, dict[str, list[str]]]:
    """`TABLE:` alone gives a table no families."""
    named: dict[str, dict[str, list[str]]] = {}
    for item in items:
        owner, _, columns = item.partition("=")
        table, _, family = owner.rpartition(":")
        if not table or bool(family) != bool(columns):
            raise BadQuery(f"{item!r} does not name a family. Write it as in shop.orders:money=total,tax.")
        named.setdefault(table, {}).update({family: columns.split(",")} if family else {})
    return named


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def explore(context: typer.Context, store: StorePath) -> None:
    """Open JupyterLab on a notebook for a store. Further options go to JupyterLab.

    cdckit explore shop.cdc
    """
    from cdckit.widgets.launching import launch

    launch(existing(store).path, context.args)


@app.command()
def name_families(
    store: StorePath,
    families: Annotated[list[str], typer.Argument(help="Each is TABLE:NAME=COLUMN,... TABLE: forgets a table's.")],
) -> None:
    """Name groups of columns for the analyses to treat as families.

    cdckit name-families shop.cdc shop.orders:money=total shop.orders:progress=status,shipped_at
    """
    existing(store).name_families(parse_families(families))


@read_command
def operations(
    store: StorePath, table: TableName, since: Since = None, until: Until = None, bucket: Bucket = None
) -> "Result":
    """Count row changes by time and operation.

    cdckit operations shop.cdc shop.orders --bucket "1 day"
    """
    return existing(store).table(table).operations(since, until, bucket)


@read_command
def hot_keys(store: StorePath, table: TableName, since: Since = None, until: Until = None, top: Top = 20) -> "Result":
    """List the rows that were written most.

    cdckit hot-keys shop.cdc shop.products --top 5
    """
    return existing(store).table(table).hot_keys(since, until, top)


@read_command
def top_transactions(
    store: StorePath,
    table: TableName,
    since: Since = None,
    until: Until = None,
    rank: Annotated[Literal["rows", "duration", "time"], typer.Option(help="Largest, longest or earliest.")] = "rows",
    top: Top = 20,
) -> "Result":
    """List the largest or longest transactions on a table.

    cdckit top-transactions shop.cdc shop.products
    """
    return existing(store).table(table).top_transactions(since, until, rank, top)


@read_command
def noop_updates(store: StorePath, table: TableName, since: Since = None, until: Until = None) -> "Result":
    """List the updates that changed nothing.

    cdckit noop-updates shop.cdc shop.orders
    """
    return existing(store).table(table).noop_updates(since, until)


@read_command
def families(
    store: StorePath,
    table: TableName,
    since: Since = None,
    until: Until = None,
    count_rows: Annotated[bool, typer.Option(help="Count the rows touched, which reads every key.")] = True,
) -> "Result":
    """Count the writes and bytes of each column family.

    cdckit families shop.cdc shop.orders
    """
    return existing(store).table(table).families(since, until, count_rows)


@read_command
def family_writes(
    store: StorePath, table: TableName, since: Since = None, until: Until = None, bucket: Bucket = None
) -> "Result":
    """Count writes and bytes by time, family and operation.

    cdckit family-writes shop.cdc shop.orders --bucket "1 day"
    """
    return existing(store).table(table).family_writes(since, until, bucket)


@read_command
def column_activity(store: StorePath, table: TableName, since: Since = None, until: Until = None) -> "Result":
    """Show how often updates change each column.

    cdckit column-activity shop.cdc shop.orders
    """
    return existing(store).table(table).column_activity(since, until)


@read_command
def column_pairs(store: StorePath, table: TableName, since: Since = None, until: Until = None) -> "Result":
    """Show which columns change together.

    cdckit column-pairs shop.cdc shop.orders
    """
    return existing(store).table(table).column_pairs(since, until)


@read_command
def suggest_families(store: StorePath, table: TableName, since: Since = None, until: Until = None) -> "Result":
    """Suggest column families, and compare their cost with that of the present ones.

    cdckit suggest-families shop.cdc shop.orders
    """
    return existing(store).table(table).suggest_families(since, until)
