"""Write a result to standard output."""

import shutil
import sys
import tempfile
from pathlib import Path

from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.query.result import Result

_SCREENFUL = 40
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"-?\d+(\.\d+)?"
_COPY_OPTIONS = {"csv": "FORMAT csv, HEADER", "raw-csv": "FORMAT csv, HEADER", "jsonl": "FORMAT json"}


def print_result(result: Result, format: str | None) -> None:
    """A terminal gets a table of the first rows. A pipe gets all rows, as CSV."""
    format = format or ("table" if sys.stdout.isatty() else "csv")
    if format == "table":
        print(result.grid(_SCREENFUL).text())
        return
    relation = result.relation
    columns = "*"
    if format == "csv":
        columns = ", ".join(
            _inert(index, name, str(type))
            for index, (name, type) in enumerate(zip(relation.columns, relation.types, strict=True), 1)
        )
    with tempfile.TemporaryDirectory() as folder, reporting_failures():
        path = Path(folder) / "rows"
        relation.query(
            "result",
            f"COPY (SELECT {columns} FROM result) TO {quoting.path(path)} ({_COPY_OPTIONS[format]})",
        )
        with path.open("rb") as rows:
            sys.stdout.flush()
            shutil.copyfileobj(rows, sys.stdout.buffer)


def _inert(index: int, name: str, type: str) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    value = f"#{index}"
    if type in ("VARCHAR", "BLOB"):
        text = f"{value}::VARCHAR"
        risky = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
        value = f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"
    return f"{value} AS {quoting.name(chr(39) + name if name.startswith(tuple('=+-@')) else name)}"
