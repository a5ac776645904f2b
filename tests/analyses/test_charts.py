import subprocess
import sys

import pytest
import vl_convert

from cdckit import charts
from tests.analyses.cases import captured


def svg(chart):
    return vl_convert.vegalite_to_svg(chart.to_dict())  # which also checks it against Vega-Lite's schema


def all_charts(table, *span):
    writes = table.family_writes(*span)
    return [
        charts.operations_timeline(table.operations(*span), brush=True),
        charts.family_timeline(writes, "bytes"),
        charts.family_heat_map(writes),
        charts.co_change_matrix(table.column_activity(*span), table.column_pairs(*span)),
        charts.layout_costs(table.suggest_families(*span)),
    ]


def test_an_operation_has_one_colour_in_every_chart(boats):
    timeline, strips, heat_map, matrix, costs = map(svg, all_charts(boats.table("boats")))
    for drawn in (timeline, strips, heat_map):
        assert all(charts.OP_COLORS[op] in drawn for op in ("insert", "update", "delete"))
    assert ">renter<" in matrix
    assert ">suggested<" in costs


@pytest.mark.parametrize(("second", "span", "words"), [(None, (), "no timestamps"), (1, ("2030-01-01",), "No changes")])
def test_charts_say_why_they_have_no_timeline(feed, second, span, words):
    store = feed((second, "boats", 1, {"id": 1}))
    timeline, *_ = [svg(chart) for chart in all_charts(store.table("boats"), *span)]
    assert words in timeline


def test_schema_changes_and_gaps_are_marked(tmp_path):
    store = captured("binlog/file_missing", tmp_path)
    table = store.table("stock")
    marks = charts.marks_of(table.members, store.schema_changes(), store.coverage())
    assert {mark.label for mark in marks} >= {"create", "incomplete"}
    drawn = svg(charts.operations_timeline(table.operations(), marks))
    assert "CREATE TABLE" in drawn
    assert "missing" in drawn


def test_analyses_load_no_charts_or_widgets(boats):
    code = (
        "import sys, cdckit; cdckit.open(sys.argv[1]).sql(\"from families('boats')\").fetchall(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, boats.path], text=True).split()
    assert not {"altair", "ipywidgets", "numba"}.intersection(loaded)
