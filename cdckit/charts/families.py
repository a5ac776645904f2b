"""Charts of column families, and of the columns that change together."""

from collections import Counter
from typing import Any, Literal

from cdckit.charts.bars import extent, stacked, time_bars, total_bars
from cdckit.charts.style import (
    NEUTRAL,
    WIDTH,
    Chart,
    Rows,
    Spec,
    by_operation,
    chart,
    data,
    field,
    notice,
    ops_in,
    rows_of,
)

Measure = Literal["writes", "bytes"]

_MOST_FAMILIES, _MOST_COLUMNS = 8, 12
_BARE = {"title": None, "domain": False, "ticks": False, "labelPadding": 6, "labelLimit": 110}


def family_timeline(family_writes: Any, measure: Measure = "writes", *, width: int = WIDTH) -> Chart:
    """A strip of stacked bars for each of the busiest families in `family_writes()`, all on one scale."""
    rows, totals = rows_of(family_writes), Counter[str]()
    for row in rows:
        totals[row["family"]] += row[measure]
    busiest = [family for family, _ in totals.most_common(_MOST_FAMILIES)]
    title = f"{measure.capitalize()} by family" + (f", the busiest {len(busiest)}" if totals.keys() - busiest else "")
    rows = [row for row in rows if row["family"] in busiest]
    timed = [row for row in rows if row["bucket_start"] is not None]
    if not timed:
        return chart(total_bars(rows, measure, "family", width), title) if rows else notice("No writes", width, title)
    header = {"title": None, "labelAngle": 0, "labelAlign": "left", "labelFontWeight": 600, "labelLimit": 90}
    strip = time_bars(timed, measure, extent(timed), None, 2) | {"width": width, "height": max(44, 120 // len(busiest))}
    facet = {"row": field("family", "nominal", sort=busiest, header=header)}
    return chart({"data": data(stacked(timed, measure)), "facet": facet, "spec": strip, "spacing": 12}, title)


def family_heat_map(family_writes: Any, measure: Measure = "writes", *, width: int = 260) -> Chart:
    """Families against operations, from `family_writes()`."""
    totals, title = Counter[tuple[str, str]](), f"{measure.capitalize()} by operation"
    for row in rows_of(family_writes):
        totals[row["family"], row["_op"]] += row[measure]
    if not totals:
        return notice("No writes", width, title)
    cells = [{"y": family, "x": op, "_op": op, "count": total} for (family, op), total in totals.most_common()]
    families = list(dict.fromkeys(family for (family, _), _ in totals.most_common()))
    colour = by_operation(cells, legend=None)
    return chart(_matrix(cells, ops_in(cells), families, colour, measure, width, 0), title)


def co_change_matrix(column_activity: Any, column_pairs: Any, *, width: int = 260) -> Chart:
    """How many updates changed both of two columns, for the columns that change most."""
    changes = {row["column"]: row["changes"] for row in rows_of(column_activity)[:_MOST_COLUMNS] if row["changes"]}
    title = "Columns changed together"
    if not changes:
        return notice("No update changed a column", width, title)
    cells = [{"x": name, "y": name, "count": count} for name, count in changes.items()]
    for row in rows_of(column_pairs):
        if (one := row["column"]) in changes and (other := row["other"]) in changes:
            cells += [{"x": x, "y": y, "count": row["together"]} for x, y in ((one, other), (other, one))]
    angle = 0 if 7 * max(map(len, changes)) * len(changes) < width else -35
    return chart(_matrix(cells, list(changes), list(changes), {"value": NEUTRAL}, "updates", width, angle), title)


def layout_costs(suggest_families: Any, *, width: int = 260) -> Chart:
    """The bytes written under the present layout and the suggested one, from `suggest_families()`."""
    totals = Counter[str]()
    for row in rows_of(suggest_families):
        totals[row["layout"]] += row["bytes"]
    rows = [{"layout": name, "bytes": total, "label": f"{_short(total)}B"} for name, total in totals.items()]
    scale = {"domain": [0, 1.25 * max([1, *totals.values()])], "nice": False}
    place = {"x": field("bytes", axis=None, scale=scale), "y": field("layout", "nominal", axis=_BARE)}
    layers = [
        {"mark": {"type": "bar", "color": NEUTRAL, "height": {"band": 0.7}, "cornerRadiusEnd": 2}},
        {"mark": {"type": "text", "align": "left", "dx": 5}, "encoding": {"text": field("label", "nominal")}},
    ]
    spec = {"data": data(rows), "encoding": place, "layer": layers, "width": width, "height": {"step": 28}}
    return chart(spec, "Bytes written under each layout")


def _matrix(cells: Rows, across: list[str], down: list[str], colour: Spec, unit: str, width: int, angle: int) -> Spec:
    """Strength is opacity, so that the figures stay legible on a light page and on a dark one."""
    found = {(cell["x"], cell["y"]) for cell in cells}
    blanks = [{"x": x, "y": y} for x in across for y in down if (x, y) not in found]
    scale = {"domain": [0, max(cell["count"] for cell in cells)], "range": [0.12, 0.75], "type": "sqrt"}
    tooltip = [field("y", "nominal", title="row"), field("x", "nominal", title="column"), field("count", title=unit)]
    shaded = {"color": colour, "opacity": field("count", legend=None, scale=scale), "tooltip": tooltip}
    layers: list[Spec] = [
        {"data": data(blanks), "mark": {"type": "rect", "color": "#888", "opacity": 0.07}},
        {"mark": {"type": "rect"}, "encoding": shaded},
    ]
    if width / len(across) >= 38:
        layers.append({"mark": {"type": "text"}, "encoding": {"text": field("label", "nominal")}})
    top = _BARE | {"orient": "top", "labelAngle": angle}
    place = {
        "x": field("x", "nominal", scale={"domain": across, "paddingInner": 0.03}, axis=top),
        "y": field("y", "nominal", scale={"domain": down, "paddingInner": 0.08}, axis=_BARE),
    }
    labelled = [cell | {"label": _short(cell["count"]).replace(" ", "")} for cell in cells]
    return {"data": data(labelled), "encoding": place, "layer": layers, "width": width, "height": {"step": 28}}


def _short(amount: float) -> str:
    """Three figures and a prefix."""
    for prefix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}"
        amount /= 1000
    return f"{amount:,.0f} T"
