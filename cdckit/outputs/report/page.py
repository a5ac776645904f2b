"""The report as one page that needs no script, font or network."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from itertools import count, islice

import vl_convert
from duckdb import DuckDBPyRelation

from cdckit import charts
from cdckit.model.grid import printable, spell
from cdckit.outputs.report.findings import LARGEST, Findings
from cdckit.query import listings
from cdckit.query.analyses.columns import column_activity, column_pairs
from cdckit.query.analyses.families import family_writes

_MOST_CHARTS, _MOST_ROWS = 12, 500
_WIDTH = 860
_CHART_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"  # equally wide: text is measured here, drawn elsewhere
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_BELOW_THE_ROW = ("sql", "statement", "cause", "remedy")  # too long for a column
_CODES = ("transaction", "position", "start_position", "end_position", "sql", "statement")
_SVG_ID = re.compile(r'( id="|="url\(#)')


def page(findings: Findings) -> str:
    [summary] = findings.summary.to_arrow_table().to_pylist()
    title, style = _text(f"Changes in {summary['store']}"), files(__package__).joinpath("page.css").read_text("utf-8")
    body = "\n".join([_header(title, summary), *_Sections(findings).all()])
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n"
    )


def _header(title: str, summary: dict[str, object]) -> str:
    asked = [f"{word} {summary[name]}" for word, name in (("after", "since"), ("up to", "until")) if summary[name]]
    sentences = [f"Covers what committed {' and '.join(asked)}." if asked else "Covers the whole captured log."]
    if summary["first"]:
        sentences.append(f"Its changes run from {_shown(summary['first'])} to {_shown(summary['last'])}.")
    figures = "".join(
        f"<div><dt>{_label(name)}</dt><dd>{value:,}</dd></div>"
        for name, value in summary.items()
        if isinstance(value, int)
    )
    return f"<header><h1>{title}</h1><p>{_text(' '.join(sentences))} Times are UTC.</p><dl>{figures}</dl></header>"


class _Sections:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._numbers = findings, count()
        self._charted = list(islice(findings.timelines, _MOST_CHARTS))

    def all(self) -> Iterator[str]:
        findings = self._findings
        yield _heading("Coverage", "Where each table can be rebuilt exactly, over the whole captured log.")
        yield _table(findings.coverage)
        more = f" The {_MOST_CHARTS} busiest are charted." * (len(findings.timelines) > _MOST_CHARTS)
        yield _heading("Operations", f"Row changes by table.{more}")
        yield _table(findings.operations)
        yield from self._timelines()
        yield _heading("Families", "Writes to each group of columns that the source stores together.")
        yield _table(findings.families)
        yield from self._families()
        yield _heading("Largest transactions", f"Up to {LARGEST}, by rows changed.")
        yield _table(findings.largest_transactions)
        yield _heading("Schema changes", "In commit order.")
        yield _table(findings.schema_changes)

    def _timelines(self) -> Iterator[str]:
        findings = self._findings
        changes, coverage = findings.ask(listings.schema_changes), findings.coverage.to_arrow_table()
        [(start, end)] = findings.timeline.aggregate('min(start), max("end")').fetchall()
        for name in self._charted:
            marks = charts.marks_of(findings.view.members(name), changes, coverage)
            chart = charts.operations_timeline(
                findings.timelines[name], marks, since=start, until=end, width=_WIDTH, height=110
            )
            yield self._figure(name, chart)

    def _families(self) -> Iterator[str]:
        findings = self._findings
        families = Counter(name for (name,) in findings.families.project('"table"').fetchall())
        figures = []
        for name in self._charted:
            if families[name] > 1:
                writes = findings.ask(family_writes, name)
                yield self._figure(name, charts.family_timeline(writes, width=_WIDTH - 80))
                figures.append(self._figure(name, charts.family_heat_map(writes)))
            if len(pairs := findings.ask(column_pairs, name)):
                figures.append(self._figure(name, charts.co_change_matrix(findings.ask(column_activity, name), pairs)))
        yield f'<div class="figures">{"".join(figures)}</div>'

    def _figure(self, name: str, chart: charts.Chart) -> str:
        spec = chart.to_dict(validate=False)
        legend = spec["config"]["legend"] | {"offset": 18}  # clear of the labels of schema changes
        spec["config"] = spec["config"] | {"font": _CHART_FONT, "legend": legend}
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        distinct = _SVG_ID.sub(rf"\1chart{next(self._numbers)}-", svg)  # each numbers its clip paths from one
        return f"<figure><figcaption>{_text(name)}</figcaption>{distinct}</figure>"


def _heading(title: str, about: str) -> str:
    return f'<h2>{title}</h2><p class="about">{about}</p>'


def _table(relation: DuckDBPyRelation) -> str:
    found = relation.to_arrow_table()
    if not (rows := found[:_MOST_ROWS].to_pylist()):
        return '<p class="none">None.</p>'
    names = [n for n in found.column_names if n not in _BELOW_THE_ROW and any(row[n] is not None for row in rows)]
    kinds = {name: _kind(name, [row[name] for row in rows]) for name in names}
    head = "".join(f'<th class="{kind}">{_label(name)}</th>' for name, kind in kinds.items())
    groups = []
    for row in rows:
        cells = "".join(f'<td class="{kind}">{_text(_shown(row[name]))}</td>' for name, kind in kinds.items())
        below = (
            f'<tr class="below"><td class="{_kind(name, [])}" colspan="{len(names)}">{_text(row[name])}</td></tr>'
            for name in _BELOW_THE_ROW
            if row.get(name)
        )
        warning = ' class="warning"' * (row.get("status") == "incomplete")
        groups.append(f"<tbody{warning}><tr>{cells}</tr>{''.join(below)}</tbody>")
    rest = f'<p class="none">The first {_MOST_ROWS} of {len(found):,}. The .xlsx report has them all.</p>'
    table = f"<table><thead><tr>{head}</tr></thead>{''.join(groups)}</table>"
    return f'<div class="table">{table}</div>{rest * (len(found) > _MOST_ROWS)}'


def _kind(name: str, values: list[object]) -> str:
    if any(isinstance(value, int) for value in values):
        return "number"
    if any(isinstance(value, dt.datetime) for value in values):
        return "time"
    return "code" if name in _CODES else "text"


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _shown(value: object) -> str:
    if isinstance(value, dt.datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else spell(value)


def _text(text: str) -> str:
    return escape(printable(" ".join(text.split())))
