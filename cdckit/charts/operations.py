"""The timeline of a table's row changes."""

import datetime as dt
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from cdckit.charts.bars import Span, extent, stacked, time_axis, time_bars, total_bars
from cdckit.charts.style import WIDTH, Chart, Spec, chart, data, field, millis, notice, rows_of

BRUSH = "brush"

_MOST_MARKS, _LONGEST_DETAIL = 200, 300


class Mark(NamedTuple):
    """A schema change or, with an end, a stretch of incomplete history."""

    label: str
    detail: str
    start: dt.datetime
    end: dt.datetime | None = None


def marks_of(tables: Collection[str], schema_changes: Any, coverage: Any) -> list[Mark]:
    """Those of some tables, from the store's `schema_changes()` and `coverage()`."""
    marks = [
        Mark(row["kind"], row["statement"] or row["kind"], row["_ts"])
        for row in pa.table(schema_changes).to_pylist()
        if row["table"] in tables and row["_ts"]
    ]
    return marks + [
        Mark("incomplete", row["cause"], row["start"], row["end"])
        for row in pa.table(coverage).to_pylist()
        if row["table"] in tables and row["status"] == "incomplete" and row["start"] and row["end"]
    ]


def operations_timeline(
    operations: Any,
    marks: Sequence[Mark] = (),
    *,
    since: dt.datetime | None = None,
    until: dt.datetime | None = None,
    brush: bool = False,
    legend: bool = True,
    width: int = WIDTH,
    height: int = 150,
) -> Chart:
    """Stacked bars of `operations()`. Without `since` and `until` it spans the bars and the marks."""
    rows = rows_of(operations)
    timed = [row for row in rows if row["bucket_start"] is not None]
    if not timed:
        return chart(total_bars(rows, "rows", "_op", width)) if rows else notice("No changes in this range", width)
    times = [*extent(timed), *(millis(time) for mark in marks for time in (mark.start, mark.end) if time)]
    span = max(millis(since) or 0, min(times)), min(millis(until) or max(times), max(times))
    bars = {"data": data(stacked(timed, "rows")), **time_bars(timed, "rows", span, _per_bucket(timed))}
    if not legend:
        bars["encoding"]["color"]["legend"] = None
    if brush:
        shade = {"fill": "#888", "fillOpacity": 0.25, "stroke": "#888"}
        select = {"type": "interval", "encodings": ["x"], "mark": shade, "zoom": False}
        bars["params"] = [{"name": BRUSH, "select": select}]
    under, over = _mark_layers(marks, span)
    return chart({"layer": [*under, bars, *over], "width": width, "height": height})


def _per_bucket(rows: list[dict[str, Any]]) -> str:
    length = round(rows[0]["bucket_end"] - rows[0]["bucket_start"])
    units = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
    unit = next(name for name, size in units.items() if length % size == 0)
    count = length // units[unit]
    return f"rows per {unit}" if count == 1 else f"rows per {count} {unit}s"


def _mark_layers(marks: Sequence[Mark], span: Span) -> tuple[list[Spec], list[Spec]]:
    """Those that go under the bars, and those that go over them."""
    rows, labelled = [], -float("inf")
    for mark in sorted(marks, key=lambda mark: mark.start):
        start, end = max(millis(mark.start), span[0]), min(millis(mark.end or mark.start), span[1])
        if start <= end:
            room = start - labelled > (span[1] - span[0]) / 14  # or labels would overlap
            labelled = start if room else labelled
            detail = mark.detail[:_LONGEST_DETAIL]
            rows.append({"at": start, "end": mark.end and end, "label": mark.label * room, "detail": detail})
    del rows[_MOST_MARKS:]
    place = {"x": time_axis("at", span), "tooltip": field("detail", "nominal")}
    shapes: list[tuple[Spec, list[dict[str, Any]], Spec]] = [
        ({"type": "rect", "color": "#888", "opacity": 0.2}, [r for r in rows if r["end"]], {"x2": {"field": "end"}}),
        ({"type": "rule", "color": "currentColor", "opacity": 0.6, "strokeDash": [3, 3]}, rows, {}),
        ({"type": "text", "align": "left", "dx": -1, "y": -8}, rows, {"text": field("label", "nominal")}),
    ]
    layers = [[{"data": data(own), "mark": m, "encoding": place | more}] if own else [] for m, own, more in shapes]
    return layers[0], layers[1] + layers[2]
