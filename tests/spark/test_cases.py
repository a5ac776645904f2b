"""Spark gives DuckDB's answers on the conformance cases.

A query takes Spark about a second, so by default each question is put to the tables that try it hardest.
`CDCKIT_SPARK=all` puts every question to every table of every case.
"""

import os

import pytest

import cdckit
from tests.spark.comparing import assert_same
from tests.test_cases import CASES, GROUPS
from tests.upkeep.looking import capture_case

EVERY_CASE = [f"{group}/{folder.name}" for group in GROUPS for folder in sorted((CASES / group).iterdir())]
HARDEST = [
    ("binlog/cascades_mysql84", "items", "changes diff"),
    ("binlog/ddl_columns", "items", "as_of changes versions"),
    ("binlog/ddl_keys_and_volatile_defaults", "numbered", "partial"),
    ("binlog/ddl_keys_and_volatile_defaults", "tags", "as_of"),
    ("binlog/ddl_tables", "backup", "versions"),
    ("binlog/dump_after_log", "items", "as_of"),
    ("binlog/midlife_with_schema", "queue", "diff"),
    ("binlog/row_image_minimal_noblob", "items", "changes"),
    ("binlog/types_numbers", "ints", "changes"),
    ("binlog/types_times", "moments", "versions"),
    ("binlog/types_times", "spans", "diff"),
    ("changefeed/types-full-table-name", "ledger", "versions"),
    ("changefeed/webhook-families", "lockers", "as_of flat"),
    ("debezium/mysql-partitions-truncate", "stock", "changes"),
    ("debezium/postgres-types", "kinds", "as_of"),
    ("yugabyte/grpc-change-cells", "drones", "versions"),
]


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


@pytest.mark.parametrize(("case", "name", "asked"), HARDEST)
def test_the_hardest_questions(case, name, asked, spark, tmp_path):
    table = capture_case(cdckit.open(tmp_path), case).table(name)
    for question in asked.split():
        assert assert_same(table, cdckit.open(tmp_path, engine=spark).table(name), *questions(table)[question])


@pytest.mark.parametrize("case", EVERY_CASE if os.environ.get("CDCKIT_SPARK") == "all" else [])
def test_every_question(case, spark, tmp_path):
    store = capture_case(cdckit.open(tmp_path), case)
    for name, *_ in store.tables().fetchall():
        table = store.table(name)
        for question in questions(table).values():
            assert_same(table, cdckit.open(tmp_path, engine=spark).table(name), *question)
