"""After any history, the target equals `as_of`. CDCKIT_SEEDS widens the random ones."""

import json
from pathlib import Path

import pytest

import cdckit
from tests.conformance import noted
from tests.outputs.warehouses import actions
from tests.test_random_workloads import SEEDS
from tests.workload.runner import Workload

CASES = Path(__file__).parent.parent / "cases"


def sync_and_compare(store, warehouse, **options):
    synced = store.sync(warehouse.url, partial=True, **options)
    for table, entry in synced.tables.items():
        with noted(str(entry)):
            try:
                warehouse.assert_equal(store, table)
            except cdckit.IncompleteHistory:
                warehouse.assert_equal(store, table, partial=True)
    return synced


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("logical_deletes", [False, True])
def test_random_workloads(mysql, duck, store, tmp_path, seed, logical_deletes):
    class Rotating(Workload):
        def observe(self):
            self.server.flush_logs()

    workload = Rotating(mysql, 2 * seed + logical_deletes, ("ddl", "foreign_keys"))
    workload.run()
    files, done = mysql.copy_logs(tmp_path / "logs"), set()
    with noted(workload.script()):
        for start in range(0, len(files), 4):
            store.capture(files[start : start + 4])
            done.update(actions(sync_and_compare(store, duck, logical_deletes=logical_deletes)).values())
            if start % 12 == 8:
                store.optimize()
    assert done > {"create"}


@pytest.mark.parametrize(
    "case",
    [
        *(f"binlog/types_{kind}" for kind in ("json", "numbers", "strings_enum_set", "times", "vector_geometry")),
        *("changefeed/types-full-table-name", "changefeed/webhook-families", "debezium/postgres-types"),
        "shards/equal-keys",
    ],
)
def test_every_type_and_source(warehouse, store, case):
    for entry in json.loads((CASES / case / "case.json").read_text(encoding="utf-8"))["capture"]:
        paths = {name: CASES / case / entry.pop(name) for name in ("path", "schema") if name in entry}
        store.capture(paths.pop("path"), **paths, **entry)
    assert sync_and_compare(store, warehouse).tables


@pytest.mark.parametrize("optimized", [False, True])
def test_input_that_arrives_late_for_a_span_already_synced(warehouse, store, tmp_path, optimized):
    def deliver(*changes):
        messages = [
            {
                "key": [key],
                "after": value and {"id": key, "v": value},
                "updated": f"{1770573600 + at}{'0' * 9}.{'0' * 10}",
            }
            for at, key, value in changes
        ]
        file = tmp_path / f"{changes[0][0]}.ndjson"
        file.write_text("".join(json.dumps(message) + "\n" for message in messages))
        store.capture(file, table="t", key="id")
        if optimized:
            store.optimize()
        return actions(sync_and_compare(store, warehouse))["t"]

    assert deliver((1, 1, "a"), (2, 2, "b"), (9, 3, "c")) == "create"
    assert deliver((10, 1, "newest")) == "merge"
    assert deliver((5, 1, "overtaken"), (6, 2, None), (7, 4, "late")) == "reload"
    assert warehouse.rows("t") == [(1, "newest"), (3, "c"), (4, "late")]
    assert deliver((9, 3, "c")) == "none"
    assert deliver((11, 4, None)) == "merge"


def test_a_row_that_arrives_in_several_families_is_one_row(duck, store, tmp_path):
    lines = (CASES / "changefeed/family-change-rows/feed.ndjson").read_text().splitlines(keepends=True)
    (tmp_path / "start.ndjson").write_text("".join(lines[:2]))
    store.capture(tmp_path / "start.ndjson")
    store.sync(duck.url)
    assert duck.rows("boats", "id, name, renter") == [(1, "Tern", "Ivo")]
