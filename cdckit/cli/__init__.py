"""The `cdckit` command. Each subcommand reads its options and calls the method of the same name."""

import os
import sys

from cdckit.cli import analyses, checking, outputs, reading, syncing, upkeep, writing
from cdckit.cli.shared import app
from cdckit.model.errors import Error

__all__ = ["app", "main"]

_HELP_ORDER = [module.__name__ for module in (writing, reading, analyses, outputs, syncing, checking, upkeep)]
app.registered_commands.sort(key=lambda command: _HELP_ORDER.index(command.callback.__module__))


def main() -> None:
    try:
        app()
    except Error as error:
        from cdckit.model.grid import printable

        sys.exit("cdckit: " + "\n".join(map(printable, str(error).splitlines())))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
