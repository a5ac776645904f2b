"""Commands that change a store."""

from pathlib import Path
from typing import Annotated

import typer

import cdckit
from cdckit.cli.analyses import parse_families
from cdckit.cli.following import end_on_signals, watch
from cdckit.cli.shared import Exclude, Include, Shards, StorePath, app, existing, point
from cdckit.cli.upkeep import parse_masks

_Patterns = list[str] | None


@app.command()
def capture(
    store: StorePath,
    source: Annotated[list[str], typer.Argument(help="Files, folders or globs, or a URL; - is standard input.")],
    name: Annotated[str | None, typer.Option(help="Tells this source from another, and prefixes its tables.")] = None,
    schema: Annotated[str | None, typer.Option(help="CREATE TABLE statements, for tables older than the log.")] = None,
    schema_at: Annotated[str | None, point("When the schema held")] = None,
    key: Annotated[
        _Patterns, typer.Option(metavar="[TABLE=]COLUMN,...", help="A key that a feed does not show.")
    ] = None,
    table: Annotated[str | None, typer.Option(help="The table's name, for a feed that carries none.")] = None,
    include: Include = None,
    exclude: Exclude = None,
    shards: Shards = None,
    families: Annotated[
        _Patterns, typer.Option(metavar="TABLE:NAME=COLUMN,...", help="A group of columns to analyse as a family.")
    ] = None,
    mask: Annotated[
        _Patterns, typer.Option(metavar="TABLE:COLUMN=hash|drop,...", help="Columns whose values must not be stored.")
    ] = None,
    format: Annotated[str | None, typer.Option(help="The kind of input, if its content does not tell.")] = None,
    since: Annotated[str | None, point("Also read what a server still has after this, or `earliest`")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep going until SIGINT or SIGTERM.")] = False,
) -> None:
    """Add what is new in a log to a store, which is created if missing.

    cdckit capture shop.cdc binlogs/

    cdckit capture shop.cdc mysql://reader@db.example.com/shop --follow
    """
    if follow:
        end_on_signals()
    keys = {owner or "*": columns.split(",") for owner, _, columns in (item.rpartition("=") for item in key or ())}
    outcome = cdckit.open(store).capture(
        source,
        name=name,
        schema=schema,
        schema_at=schema_at,
        key=keys,
        table=table,
        include=",".join(include or ()),
        exclude=",".join(exclude or ()),
        shards=shards,
        families=parse_families(families) if families else None,
        mask=parse_masks(mask or []),
        format=format,
        since=since,
        follow=follow,
    )
    print(watch(outcome) if isinstance(outcome, cdckit.Following) else outcome)


@app.command()
def setup(
    url: Annotated[str, typer.Argument(help="postgresql://user@host/database or yugabytedb://...")],
    apply: Annotated[bool, typer.Option("--apply", help="Run the SQL.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Undo it now, and drop the captures' slots.")] = False,
) -> None:
    """Print the SQL that prepares a PostgreSQL or YugabyteDB database for capture.

    cdckit setup postgresql://postgres@db.example.com/shop --apply
    """
    print(cdckit.setup(url, apply=apply, remove=remove))


@app.command()
def optimize(store: StorePath) -> None:
    """Merge small files and build checkpoints, for quicker answers.

    cdckit optimize shop.cdc
    """
    print(existing(store).optimize())


@app.command()
def demo(
    store: Annotated[Path | None, typer.Argument(help="Where to keep the store. By default it is thrown away.")] = None,
) -> None:
    """Capture a sample log and find the accident in it. Needs no server.

    cdckit demo shop.cdc
    """
    from cdckit.demo import run

    run(store)
