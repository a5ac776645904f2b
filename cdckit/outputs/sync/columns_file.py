"""Read the CSV file that chooses columns, types and keys."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cdckit.model.errors import BadInput

_HEADER = ("full_table_name", "column_name", "udt_name", "is_primary_key")
_SYNONYMS = {"column_type": "udt_name", "data_type": "udt_name"}
_DELIMITERS = ",;\t|"
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0", ""), False)


@dataclass(frozen=True)
class Choice:
    table: str
    column: str
    type: str
    is_key: bool
    place: str


def read_choices(file: str | os.PathLike[str]) -> list[Choice]:
    try:
        text = Path(file).expanduser().read_text(encoding="utf-8-sig")
        rows = max((list(_rows(text, delimiter)) for delimiter in _DELIMITERS), key=_cells_in_wide_rows)
    except (OSError, UnicodeError, csv.Error) as error:
        raise BadInput(f"the columns file cannot be read ({error}). Give a CSV file saved as UTF-8.", file) from None
    rows, positions = _below_header(rows)
    choices = []
    for line, cells in rows:
        place = f"{file}, line {line}"
        table, column, type, flag = (cells[at] if at < len(cells) else "" for at in positions)
        if not (table and column) or len(cells) < len(_HEADER) - 1:
            raise BadInput(f"expected {', '.join(_HEADER)}, but found {', '.join(cells)!r}. Correct the line.", place)
        if flag.lower() not in _FLAGS:
            raise BadInput(f"is_primary_key is {flag!r}. Write true or false.", place)
        choices.append(Choice(table, column, type, _FLAGS[flag.lower()], place))
    if not choices:
        raise BadInput(f"the columns file lists no column. Each line is {', '.join(_HEADER)}.", file)
    return choices


_Rows = list[tuple[int, list[str]]]  # each with its line number


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _cells_in_wide_rows(rows: _Rows) -> int:
    return sum(len(cells) for _, cells in rows if len(cells) > 2)


def _below_header(rows: _Rows) -> tuple[_Rows, list[int]]:
    """The rows of data, and where each of the four facts is in them. Whatever is above a header is a title."""
    for index, (_, cells) in enumerate(rows):
        labels = [_SYNONYMS.get(label, label) for label in (re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells)]
        if set(_HEADER) <= set(labels):
            return [row for row in rows[index:] if row[1] != cells], [labels.index(label) for label in _HEADER]
    return rows, list(range(len(_HEADER)))
