"""Excel workbooks. A value that a spreadsheet would round or run is written as text."""

import datetime as dt
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import xlsxwriter
from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.worksheet import Worksheet

from cdckit.model.changes import INTEGER_BITS
from cdckit.model.errors import BadQuery
from cdckit.model.grid import spell
from cdckit.outputs.export.values import converted, for_json

SHEET_ROWS = 1_048_575  # below the heading

_SHEET_COLUMNS, _CELL_LENGTH, _NAME_LENGTH, _DIGITS = 16_384, 32_767, 31, 15
_MEASURED_ROWS, _WIDEST = 200, 60
_DAY_ZERO, _FIRST_SAFE_DAY = dt.datetime(1899, 12, 30), dt.datetime(1900, 3, 1)  # Excel takes 1900 for a leap year
_INTEGERS = {sign + name.lower() for name in (*INTEGER_BITS, "HUGEINT") for sign in ("", "u")}
_TIME_FORMATS = {
    "date": "yyyy-mm-dd",
    "timestamp": "yyyy-mm-dd hh:mm:ss{}",
    "timestamp with time zone": 'yyyy-mm-dd hh:mm:ss{}"+00"',
}
_NUMBERS = {*_INTEGERS, "decimal", "float", "double"}
_NUMBER_AS_TEXT, _ANY_NUMBER = "@", "General"
_HEADING = {"bold": True, "bg_color": "#E8ECF1", "bottom": 1}
_UNWRITABLE = r"\x00-\x08\x0b-\x1f\ufffe\uffff"
_ESCAPED = re.compile(rf"[{_UNWRITABLE}]|_(?=x[0-9a-fA-F]{{4}}[_{_UNWRITABLE}])")

# A cell's content, and its number format.
Cell = tuple[str | float | bool, str]


class _AllDigits(float):
    """xlsxwriter formats a number with 16 digits, and a double needs up to 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).upper()


class _Sheet(Worksheet):  # type: ignore[misc]
    @staticmethod
    def _escape_control_characters(text: str) -> str:
        """Excel reads _x0041_ as A. xlsxwriter misses such text where it overlaps another escape."""
        escaped, count = _ESCAPED.subn(lambda found: f"_x{ord(found[0]):04X}_", text)
        return f"_x003C_{escaped[1:]}" if count and _is_like_markup(text) else escaped


def _is_like_markup(text: str) -> bool:
    """Some versions of xlsxwriter pass such text through as their own markup."""
    return text.startswith("<r>") and text.endswith("</r>")


@contextmanager
def workbook(path: Path) -> Iterator["Workbook"]:
    book = xlsxwriter.Workbook(str(path), {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True})
    try:
        yield Workbook(book)
    finally:
        try:
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None


class Workbook:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._format = cache(lambda code: book.add_format({"num_format": code or "General", **_alignment(code)}))

    def add(self, title: str, relation: DuckDBPyRelation) -> int:
        """Write a relation to as many sheets as it takes."""
        names = relation.columns
        if len(names) > _SHEET_COLUMNS:
            raise BadQuery(f"A sheet holds {_SHEET_COLUMNS:,} columns. Select fewer, or export to Parquet.")
        selected, cells = zip(*(_column(f"#{i}", type) for i, type in enumerate(relation.types, 1)), strict=True)
        rows = relation.project(", ".join(selected)).iter_rows()
        first = list(islice(rows, _MEASURED_ROWS))
        widths = [max(len(name), *(len(spell(row[i])) for row in first), 4) for i, name in enumerate(names)]
        sheet, line, total = self._sheet(title, relation, widths), 0, 0
        for total, row in enumerate(chain(first, rows), 1):
            if line == SHEET_ROWS:
                sheet.autofilter(0, 0, line, len(names) - 1)
                sheet, line = self._sheet(title, relation, widths), 0
            line += 1
            for column, value in enumerate(row):
                if value is not None and not self._write(sheet, line, column, *cells[column](value)):
                    raise BadQuery(
                        f"{names[column]} in row {total:,} is longer than the {_CELL_LENGTH:,} characters that an "
                        "Excel cell holds. Leave it out, shorten it with left(), or export to Parquet or CSV."
                    )
        sheet.autofilter(0, 0, line, len(names) - 1)
        return total

    def _sheet(self, title: str, relation: DuckDBPyRelation, widths: list[int]) -> Any:
        taken = {"history", *(sheet.name.lower() for sheet in self._book.worksheets())}  # Excel reserves the first
        base = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", "_", title)
        endings = chain([""], (f" ({number})" for number in count(2)))
        titles = (base[: _NAME_LENGTH - len(ending)] + ending for ending in endings)
        sheet = self._book.add_worksheet(next(title for title in titles if title.lower() not in taken), _Sheet)
        sheet.freeze_panes(1, 0)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.set_header("&L&A&R&P")
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        for column, (name, type, width) in enumerate(zip(relation.columns, relation.types, widths, strict=True)):
            heading = self._book.add_format(_HEADING | _alignment(_NUMBER_AS_TEXT * (type.id in _NUMBERS)))
            sheet.set_column(column, column, min(width, _WIDEST) + 4)
            _write_text(sheet, 0, column, name, heading)
        return sheet

    def _write(self, sheet: Any, line: int, column: int, content: str | float | bool, code: str) -> bool:
        """False if it does not fit."""
        if isinstance(content, str):
            if len(content) > _CELL_LENGTH // 2 and len(content.encode("utf-16-le")) // 2 > _CELL_LENGTH:
                return False
            _write_text(sheet, line, column, content, self._format(code))
        elif isinstance(content, bool):
            sheet.write_boolean(line, column, content)
        else:
            sheet.write_number(line, column, content, self._format(code))
        return True


def _alignment(code: str) -> dict[str, object]:
    """The indent keeps a number's heading clear of its filter button."""
    is_number = code.startswith((_NUMBER_AS_TEXT, _ANY_NUMBER, "0"))
    return {"valign": "top", "align": "right" if is_number else "left", "indent": 2 * is_number}


def _write_text(sheet: Any, line: int, column: int, text: str, format: Any) -> None:
    if _is_like_markup(text) and not _ESCAPED.search(text):  # a rich string would be escaped twice
        sheet.write_rich_string(line, column, text[0], text[1], text[2:], *filter(None, [format]))
    else:
        sheet.write_string(line, column, text, format)


def _column(value: str, type: DuckDBPyType) -> tuple[str, Callable[[Any], Cell]]:
    """What to select, and how that becomes a cell."""
    if type.id in _INTEGERS:
        return value, lambda number: (number, "0") if abs(number) < 10**_DIGITS else (str(number), _NUMBER_AS_TEXT)
    if type.id == "decimal":
        return value, _decimal
    if type.id in ("float", "double"):
        return f"{value}::VARCHAR", _float
    if type.id in _TIME_FORMATS:
        return f"{value}::VARCHAR", lambda text: _moment(text, _TIME_FORMATS[type.id])
    if type.id in ("struct", "tuple", "list", "array", "map"):
        value = f"to_json({converted(value, type, for_json)})"
    return value if type.id == "boolean" else f"{value}::VARCHAR", lambda content: (content, "")


def _decimal(number: Decimal) -> Cell:
    text = f"{number:f}"
    whole, _, fraction = text.lstrip("-").partition(".")
    if len((whole + fraction.rstrip("0")).lstrip("0")) > _DIGITS or len(fraction) > 30:  # the most that Excel shows
        return text, _NUMBER_AS_TEXT
    return float(number), f"0.{'0' * len(fraction)}".rstrip(".")


def _float(text: str) -> Cell:
    number = float(text)
    in_range = math.isfinite(number) and (number == 0 or 1e-307 < abs(number) < 1e308)
    return (_AllDigits(number), _ANY_NUMBER) if in_range else (text, _NUMBER_AS_TEXT)


def _moment(text: str, code: str) -> Cell:
    try:
        moment = dt.datetime.fromisoformat(text.removesuffix("+00"))
    except ValueError:  # infinity, or a year that has not four digits
        return text, ""
    if moment < _FIRST_SAFE_DAY or moment.microsecond % 1000:
        return text, ""
    return _AllDigits((moment - _DAY_ZERO) / dt.timedelta(days=1)), code.format(".000" * bool(moment.microsecond))
