"""Draw rows as a table, for a terminal or a notebook. A cell's text never becomes markup or a control sequence."""

import datetime as dt
import html
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

_WIDEST_CELL = 80
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def spell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bytes():
            return f"0x{value.hex()}"
        case dt.datetime():
            return str(value).replace("+00:00", "Z")
        case dt.timedelta():
            hours, rest = divmod(abs(value), dt.timedelta(hours=1))
            return f"{'-' * (value.days < 0)}{hours:02d}{str(rest)[1:]}"
        case Decimal():
            return f"{value:f}"
        case dict():
            return "{" + ", ".join(f"{key}: {spell(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(map(spell, value))}]"
    return str(value)


@dataclass(frozen=True)
class Grid:
    names: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""
    notes: Sequence[str] = ()

    def text(self) -> str:
        cells = [[printable(name) for name in self.names], *([_cell(value) for value in row] for row in self.rows)]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        right = self._numeric()
        lines = [
            "  ".join(
                " " * (width - _width(cell)) + cell if numeric else cell + " " * (width - _width(cell))
                for cell, width, numeric in zip(row, widths, right, strict=True)
            ).rstrip()
            for row in cells
        ]
        return "\n".join(filter(None, [printable(self.title), *lines, *map(printable, self.notes)]))

    def html(self) -> str:
        styles = [f"text-align:{'right' if numeric else 'left'};white-space:pre" for numeric in self._numeric()]
        head = "".join(f'<th style="{s}">{html.escape(name)}</th>' for name, s in zip(self.names, styles, strict=True))
        body = "".join(f"<tr>{''.join(map(_html_cell, row, styles))}</tr>" for row in self.rows)
        title = f"<p><b>{html.escape(self.title)}</b></p>" if self.title else ""
        notes = "".join(f'<p style="opacity:.75;margin:.3em 0">{html.escape(note)}</p>' for note in self.notes)
        table = f'<table style="margin-left:0"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
        # These classes keep MathJax from reading dollar signs as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{title}{table}{notes}</div>'

    def _numeric(self) -> list[bool]:
        return [any(type(row[i]) in (int, float, Decimal) for row in self.rows) for i in range(len(self.names))]


class Shown:
    """Shows itself as its grid."""

    def grid(self) -> Grid:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.grid().text()

    def _repr_html_(self) -> str:
        return self.grid().html()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        grid = self.grid()  # once for both forms, since it may run a query
        return {"text/plain": grid.text(), "text/html": grid.html()}


def _cell(value: object) -> str:
    text = printable(spell(value)[: _WIDEST_CELL + 1])
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 1] + "…"


def _html_cell(value: object, style: str) -> str:
    faint = ";opacity:.45;font-style:italic" if value is None else ""
    return f'<td style="{style}{faint}">{html.escape(_cell(value)).replace("$", "<span>$</span>")}</td>'


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
