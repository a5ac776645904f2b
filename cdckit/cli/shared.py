"""What the commands have in common. Nothing slow is imported until one of them runs."""

import inspect
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cdckit

if TYPE_CHECKING:
    from cdckit.api import Result, Store

app = typer.Typer(
    help="Capture database logs, and see any table as it was at any moment. Try `cdckit demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

_POINT = "a time (UTC if it has no zone), a transaction id or a position"


def point(meaning: str) -> Any:
    return typer.Option(metavar="POINT", help=f"{meaning}: {_POINT}.")


StorePath = Annotated[str, typer.Argument(metavar="STORE", help="The store's folder, or a published one's URL.")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="Such as shop.orders.")]
At = Annotated[str | None, point("The moment, by default the last captured")]
Since = Annotated[str | None, point("Only what came after this")]
Until = Annotated[str | None, point("Only what came by this")]
Partial = Annotated[bool, typer.Option("--partial", help="Where history is incomplete, give what the log does show.")]
Include = Annotated[list[str] | None, typer.Option(metavar="GLOB,...", help="Only these tables.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB,...", help="Not these tables, even if included.")]
Shards = Annotated[str | None, typer.Option(metavar="REGEX", help="Cut from table names, to fold shards.")]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    RAW_CSV = "raw-csv"
    JSONL = "jsonl"


_FORMAT = Annotated[Format | None, typer.Option(help="By default a terminal gets a table and a pipe gets CSV.")]
_OUTPUT = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write a .parquet, .csv, .jsonl, .arrow, .xlsx or .duckdb file.")
]


def existing(path: str) -> "Store":
    """A misspelt path must not leave an empty store behind."""
    from cdckit.store.urls import is_url

    if not (is_url(path) or Path(path).expanduser().is_dir()):
        raise cdckit.StoreError(f"There is no store at {path}. `cdckit capture {path} LOGS` makes one.")
    return cdckit.open(path)


def read_command(read: Callable[..., "Result"]) -> Callable[..., None]:
    """Make a command that prints a function's result, with the options that say how."""

    @wraps(read)
    def command(*, format: Format | None, output: Path | None, **arguments: Any) -> None:
        from cdckit.outputs.export.files import export
        from cdckit.outputs.printing import print_result

        if output is None:
            print_result(read(**arguments), format)
        else:
            print(export(read(**arguments), output, format), file=sys.stderr)

    added = {"format": _FORMAT, "output": _OUTPUT}
    extra = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=a) for n, a in added.items()]
    command.__signature__ = inspect.Signature([*inspect.signature(read).parameters.values(), *extra])  # type: ignore[attr-defined]
    command.__annotations__ = {name: kind for name, kind in read.__annotations__.items() if name != "return"} | added
    del command.__wrapped__
    return app.command()(command)
