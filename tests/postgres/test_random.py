"""Random workloads with rewrites, against SELECT at each checked commit."""

import os

import duckdb
import pytest

import cdckit
from tests.postgres.judging import rebuilt, selected
from tests.postgres.workload import OTHER_DDL, REWRITES, Workload


@pytest.mark.parametrize("seed", range(int(os.environ.get("CDCKIT_SEEDS", 2))))
def test_the_store_agrees_with_select(db, store, seed, tmp_path):
    work, checks = Workload(db, seed), []

    def look():
        checks.extend((s.name, db.lsn(), selected(db, s.name), s.name in work.unknown) for s in work.shapes)

    store.capture(db.url)
    plan = [*REWRITES, *REWRITES, *OTHER_DDL, *[None] * 8]
    work.chance.shuffle(plan)
    for number, ddl in enumerate(plan, 1):
        work.step(ddl)
        look()
        if number % 7 == 0:
            work.roll_back()
        if work.chance.random() < 0.3 or number == len(plan):
            store.capture(db.url)
            work.unknown.clear()
            look()
            if number % 2 == 0:
                store.sync(tmp_path / "copy.duckdb")
    db.run("SELECT txid_current()")  # flushes the log past the last position
    store.capture(db.url)
    for table, position, expected, may_raise in checks:
        try:
            assert rebuilt(store, table, position) == expected, (table, position)
        except cdckit.IncompleteHistory:
            assert may_raise, (table, position)
    for shape in work.shapes:  # the other answers work across generations too
        assert store.table(shape.name).diff(checks[0][1], partial=True).fetchall()
        assert store.table(shape.name).changes().fetchall()
    with duckdb.connect(tmp_path / "copy.duckdb") as target:
        for shape in work.shapes:
            names = ", ".join(store.table(shape.name).schema)
            text = f"SELECT row({names})::VARCHAR FROM {shape.name} ORDER BY 1"
            assert target.execute("SET TimeZone = 'UTC'").sql(text).fetchall() == store.sql(text).fetchall()
