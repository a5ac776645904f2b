"""Commands that check something, and exit with status 1 if it fails."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import cdckit
from cdckit.cli.shared import Exclude, Include, StorePath, app, existing

if TYPE_CHECKING:
    from cdckit.model.checkup import Checkup

_SERVER = "A server, such as mysql://user@host/shop."


@app.command()
def doctor(url: Annotated[str, typer.Argument(metavar="URL", help=_SERVER)]) -> None:
    """Check a server's settings and grants, and print the statement that fixes each.

    cdckit doctor mysql://cdckit@db.example.com/shop
    """
    _conclude(cdckit.doctor(url))


@app.command()
def verify(
    store: StorePath,
    source: Annotated[str | None, typer.Argument(metavar="[URL]", help=_SERVER)] = None,
    name: Annotated[str | None, typer.Option(help="Which of the store's sources the server is.")] = None,
    include: Include = None,
    exclude: Exclude = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write every row that differs to a file.")
    ] = None,
) -> None:
    """Compare each table with the server at one position, and list the rows that differ.

    With no URL, check the store's files against its catalog, and each before-image against the state before it.

    cdckit verify shop.cdc mysql://cdckit@db.example.com/shop
    """
    from cdckit.api.verify import Comparison

    if output and not source:
        raise cdckit.BadQuery("--output takes the rows that differ from a server's. Give its URL too.")
    opened = existing(store)
    found = opened.verify(source, name=name, include=",".join(include or ()), exclude=",".join(exclude or ()))
    if output and isinstance(found, Comparison):
        print(opened.export(found.differences, output), file=sys.stderr)
    _conclude(found)


def _conclude(checkup: "Checkup") -> None:
    print(checkup)
    if not checkup.ok:
        raise typer.Exit(1)
