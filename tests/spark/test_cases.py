"""Spark gives DuckDB's answers on the conformance cases.

A query takes Spark about a second, so by default each question is put to the tables that try it hardest.
`CDCKIT_SPARK=all` puts every question to every table of every case.
"""

import json
import os
from contextlib import suppress

import pytest

import cdckit
from tests.spark.comparing import assert_same
from tests.test_cases import CASES, GROUPS

EVERY_CASE = [f"{group}/{folder.name}" for group in GROUPS for folder in sorted((CASES / group).iterdir())]


def captured(case, path):
    store = cdckit.open(path)
    for entry in json.loads((CASES / case / "case.json").read_text(encoding="utf-8"))["capture"]:
        options = {name: value for name, value in entry.items() if name not in ("path", "error")}
        if "schema" in options:
            options["schema"] = CASES / case / options["schema"]
        with suppress(*[cdckit.Error] * ("error" in entry)):
            store.capture(CASES / case / entry["path"], **options)
    return store


def questions(table):
    """By name: a method and its arguments."""
    positions = table.changes().arrow()["_position"].drop_null().to_pylist() or [None]
    early, late = positions[len(positions) // 4], positions[len(positions) * 3 // 4]
    return {
        "as_of": ("as_of", late),
        "partial": ("as_of", None, True),
        "changes": ("changes",),
        "flat": ("changes", early, None, "flat"),
        "diff": ("diff", early, None, True),
        "versions": ("versions", None, True),
    }


@pytest.mark.skipif(os.environ.get("CDCKIT_SPARK") != "all", reason="takes many minutes; set CDCKIT_SPARK=all")
@pytest.mark.parametrize("case", EVERY_CASE)
def test_every_question(case, spark, tmp_path):
    store = captured(case, tmp_path)
    for name, *_ in store.tables().fetchall():
        table = store.table(name)
        for question in questions(table).values():
            assert_same(table, cdckit.open(tmp_path, engine=spark).table(name), *question)
