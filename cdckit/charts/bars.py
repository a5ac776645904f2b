"""Bars over time, stacked by operation."""

import datetime as dt
from collections import Counter

from cdckit.charts.style import OP_COLORS, Rows, Spec, amount_format, by_operation, field

Span = tuple[float, float]  # Unix milliseconds

_TICKS = {
    **{"milliseconds": "%H:%M:%S.%L", "seconds": "%H:%M:%S", "minutes": "%H:%M", "hours": "%H:%M"},
    **{"date": "%b %-d", "week": "%b %-d", "month": "%b %-d", "quarter": "%b %Y", "year": "%Y"},
}


def extent(rows: Rows) -> Span:
    return min(row["bucket_start"] for row in rows), max(row["bucket_end"] for row in rows)


def time_axis(name: str, span: Span) -> Spec:
    day = f"{_moment(span[0]):%b %d, %Y}, " if span[1] - span[0] < 86_400_000 else ""
    axis = {
        "format": _TICKS,
        "grid": False,
        "tickCount": 10,
        "tickMinStep": 0,
        "title": f"{day}UTC",
        "titleOpacity": 0.7,
    }
    return field(name, "temporal", scale={"type": "utc", "domainMin": span[0], "domainMax": span[1]}, axis=axis)


def stacked(rows: Rows, measure: str) -> Rows:
    """Vega-Lite does not stack bars that have their own start and end."""
    heights, piled = Counter[tuple[object, ...]](), []
    for row in sorted(rows, key=lambda row: list(OP_COLORS).index(row["_op"])):
        pile = row["bucket_start"], row.get("family")
        heights[pile] += row[measure]
        when = f"{_moment(row['bucket_start']):%Y-%m-%d %H:%M:%S} UTC"
        piled.append({**row, "from": when, "low": heights[pile] - row[measure], "high": heights[pile]})
    return piled


def time_bars(rows: Rows, measure: str, span: Span, title: str | None, ticks: int = 4) -> Spec:
    """The mark and encoding for `stacked` rows."""
    axis = {"title": title, "labelExpr": amount_format(measure), "tickCount": ticks, "tickMinStep": 1}
    return {
        "mark": {"type": "rect", "clip": True, "x2Offset": -1},
        "encoding": {
            "x": time_axis("bucket_start", span),
            "x2": {"field": "bucket_end"},
            "y": field("low", axis=axis | {"domain": False, "ticks": False, "labelPadding": 6}),
            "y2": {"field": "high"},
            "color": by_operation(rows),
            "tooltip": [
                field("from", "nominal"),
                field("_op", "nominal", title="operation"),
                field(measure, format=","),
            ],
        },
    }


def total_bars(rows: Rows, measure: str, by: str, width: int) -> Spec:
    """What there is to show of changes that have no time."""
    axis = {"title": f"{measure} (these changes have no timestamps)", "labelExpr": amount_format(measure)}
    encoding = {
        "x": field(measure, axis=axis | {"tickMinStep": 1, "tickCount": 8}),
        "y": field(by, "nominal", title=None, sort=None),
        "color": by_operation(rows, **({"legend": None} if by == "_op" else {})),
        "tooltip": [field("_op", "nominal", title="operation"), field(measure, format=",")],
    }
    return {"data": {"values": rows}, "mark": "bar", "encoding": encoding, "width": width, "height": {"step": 24}}


def _moment(millis: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(millis / 1000, dt.UTC)
