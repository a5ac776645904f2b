"""Commands that take something out of a store for good."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

import cdckit
from cdckit.cli.reading import Key
from cdckit.cli.shared import StorePath, TableName, app, existing

if TYPE_CHECKING:
    from cdckit.api.removal import Removal

_Confirm = Annotated[bool, typer.Option("--confirm", "--yes", "-y", help="Remove it without asking.")]


def parse_masks(items: list[str]) -> dict[str, dict[str, str]]:
    masks: dict[str, dict[str, str]] = {}
    for item in items:
        table, _, columns = item.partition(":")
        pairs = [column.rpartition("=") for column in columns.split(",")]
        if not table or not all(name for name, _, _ in pairs):
            raise cdckit.BadQuery(f"{item!r} is not a mask. Write it as in shop.customers:email=hash,card=drop.")
        masks.setdefault(table, {}).update({name: how for name, _, how in pairs})
    return masks


@app.command()
def expire(
    store: StorePath,
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="A time, a transaction id or a position.")],
    source: Annotated[str | None, typer.Option(help="Only this one of several sources.")] = None,
    confirm: _Confirm = False,
) -> None:
    """Drop the history before a point. Answers from that point on stay as they are.

    cdckit expire shop.cdc 2027-01-01
    """
    opened = existing(store)
    _remove(lambda confirmed: opened.expire(before, source=source, confirm=confirmed), confirm)


@app.command()
def erase(store: StorePath, table: TableName, key: Key, confirm: _Confirm = False) -> None:
    """Remove one row's whole history, and keep it from being captured again.

    cdckit erase shop.cdc shop.customers 42
    """
    opened = existing(store)
    _remove(lambda confirmed: opened.erase(table, key[0] if len(key) == 1 else tuple(key), confirm=confirmed), confirm)


def _remove(remove: Callable[[bool], "Removal"], confirmed: bool) -> None:
    removal = remove(confirmed)
    print(removal.described().text())
    if removal.possible and not removal.done:
        if not (sys.stdin.isatty() and typer.confirm("This cannot be undone. Remove it?", err=True)):
            raise cdckit.BadQuery("Nothing was removed. --confirm does it without asking.")
        print(remove(True).grid().title)
