"""What the charts share: colours, type, and the way from a result to a chart."""

import datetime as dt
from collections.abc import Iterable
from typing import Any

import altair as alt
import pyarrow as pa

# From Okabe and Ito's palette for colour-blind readers, leaving out those that fade on white or on black.
OP_COLORS = {
    "insert": "#009e73",
    "update": "#3d9be0",
    "delete": "#d55e00",
    "truncate": "#cc79a7",
    "backfill": "#e69f00",
    "snapshot": "#8c8c8c",
}
NEUTRAL = "#8d7fd0"  # for amounts that belong to no operation
WIDTH = 720

Chart = alt.Chart | alt.LayerChart | alt.FacetChart
Spec = dict[str, Any]
Rows = list[dict[str, Any]]

_INK, _FAINT = "currentColor", "rgba(128,128,128,0.22)"
_LABELS = {"labelColor": _INK, "labelFontSize": 11, "titleColor": _INK, "titleFontWeight": "normal"}
_CONFIG = {
    "background": "transparent",
    "font": "system-ui, -apple-system, Segoe UI, Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {**_LABELS, "labelOpacity": 0.8, "gridColor": _FAINT, "domainColor": _FAINT, "tickColor": _FAINT},
    "legend": {**_LABELS, "orient": "top", "symbolType": "square", "offset": 8},
    "header": _LABELS,
    "text": {"color": _INK, "fontSize": 11},
    "title": {"color": _INK, "subtitleColor": _INK, "anchor": "start", "fontSize": 13, "fontWeight": 600, "offset": 8},
}


def rows_of(result: Any) -> Rows:
    """Times become Unix milliseconds, which no browser reads in its own zone."""
    return [{name: millis(value) for name, value in row.items()} for row in pa.table(result).to_pylist()]


def millis(value: Any) -> Any:
    return value.timestamp() * 1000 if isinstance(value, dt.datetime) else value


def chart(spec: Spec, title: str | None = None) -> Chart:
    """Built from Vega-Lite's own terms and not validated, which would take longer than the queries do."""
    with alt.utils.schemapi.debug_mode(False):
        return _built({**spec, "config": _CONFIG, **({"title": title} if title else {})})


def _built(spec: Spec) -> Chart:
    if "encoding" in spec:
        spec["encoding"] = alt.FacetedEncoding(**spec["encoding"])
    if "params" in spec:
        spec["params"] = [alt.SelectionParameter(**parameter) for parameter in spec["params"]]
    if "layer" in spec:
        return alt.LayerChart(layer=list(map(_built, spec.pop("layer"))), **spec)
    if "facet" in spec:
        return alt.FacetChart(spec=_built(spec.pop("spec")), **spec)
    return alt.Chart(**spec)


def data(rows: Rows) -> Spec:
    return {"values": rows}


def notice(text: str, width: int, title: str | None = None) -> Chart:
    """Stands in for a chart that has nothing to draw."""
    mark = {"type": "text", "text": text, "opacity": 0.7, "fontSize": 12}
    return chart({"data": data([{}]), "mark": mark, "width": width, "height": 60}, title)


def field(name: str, type: str = "quantitative", **more: Any) -> Spec:
    return {"field": name, "type": type, **more}


def ops_in(rows: Iterable[dict[str, Any]]) -> list[str]:
    found = {row["_op"] for row in rows}
    return [op for op in OP_COLORS if op in found]


def by_operation(rows: Rows, **more: Any) -> Spec:
    ops = ops_in(rows)
    return field("_op", "nominal", title=None, scale={"domain": ops, "range": [OP_COLORS[op] for op in ops]}, **more)


def amount_format(measure: str) -> str:
    """An expression for an axis label. There are no fractions of a row."""
    return f"datum.value % 1 ? '' : format(datum.value, '~s') + '{'B' * (measure == 'bytes')}'"
