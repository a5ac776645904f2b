"""Write a result to standard output."""

import shutil
import sys
import tempfile
from pathlib import Path

from cdckit.outputs.export.formats import write
from cdckit.query.result import Result

_SCREENFUL = 40


def print_result(result: Result, format: str | None) -> None:
    """A terminal gets a table of the first rows. A pipe gets all rows, as CSV."""
    format = format or ("table" if sys.stdout.isatty() else "csv")
    if format == "table":
        print(result.grid(_SCREENFUL).text())
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows"
        write(result.relation, path, format)
        with path.open("rb") as rows:
            sys.stdout.flush()
            shutil.copyfileobj(rows, sys.stdout.buffer)
