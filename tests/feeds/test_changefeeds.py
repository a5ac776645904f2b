import datetime as dt
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdckit
from tests.conformance import run_case
from tests.feeds.writing import START, hlc, keyed, message, moment, ops, rows

SCHEMA = (
    "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c INT, FAMILY one (id, a), FAMILY two (b), FAMILY three (c))"
)


def test_a_point_may_be_an_hlc(store, save):
    store.capture(save(message(1, 1, {"id": 1, "n": n}, updated=hlc(1, n)) for n in (2, 0, 1)))
    assert [rows(store, "t", hlc(1, n)) for n in range(3)] == [[{"id": 1, "n": n}] for n in range(3)]


def test_a_family_that_was_always_null_comes_from_the_schema(store, save):
    store.capture(save([message(1, 1, {"a": 5, "id": 1}, "t.one"), message(1, 1, {"b": 6}, "t.two")]), schema=SCHEMA)
    assert rows(store, "t") == [{"id": 1, "a": 5, "b": 6, "c": None}]


def test_a_key_that_no_family_in_sight_holds(store, save):
    path = save([message(1, 1, {"b": 6}, "t.two"), message(1, 2, {"b": 6}, "t.two"), message(2, 2, None, "t.two")])
    assert any("Pass key" in note for note in store.capture(path).notes)
    assert rows(store, "t") == [{"b": 6}]
    store.capture(path, schema=SCHEMA)
    assert rows(store, "t") == [{"id": 1, "b": 6}]


def test_a_column_that_equalled_the_key_by_chance(store, save):
    store.capture(save([message(1, 1, {"a": 1, "b": 1})]))
    store.capture(save([message(2, 2, {"a": 1, "b": 2})]))
    assert store.table("t").key == ("b",)
    assert rows(store, "t") == [{"a": 1, "b": 1}, {"a": 1, "b": 2}]


def test_a_wrong_key_is_refused(store, save):
    with pytest.raises(cdckit.Error, match="a is not part 1 of the key"):
        store.capture(save([message(1, 1, {"a": 7, "id": 1})]), key="a")


def test_a_backfill_is_told_from_a_write(store, save):
    old, new = ({"id": 1} | more for more in ({}, {"a": 3}))
    later = message(3, 1, new | {"b": 1}, before=new | {"b": None})
    store.capture(save([message(1, 1, old, before=None), message(2, 1, new, before=old), later]))
    assert store.table("t").changes().arrow()["_origin"].to_pylist() == ["log", "backfill", "log"]


def test_a_rename_leaves_old_values_unknown(store, save):
    store.capture(save([*(message(1, id, {"id": id, "a": 9}) for id in (1, 2)), message(2, 1, {"id": 1, "b": 8})]))
    with pytest.raises(cdckit.IncompleteHistory):
        store.table("t").as_of()
    assert [row["_unknown"] for row in rows(store, "t", partial=True)] == [["b"], []]


def test_a_row_older_than_the_feed_until_the_scan_is_captured(store, save):
    store.capture(save([message(2, 1, {"id": 1, "n": 2}, before={"id": 1, "n": 1})]))
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        store.table("t").as_of()
    store.capture(save([message(1, 1, {"id": 1, "n": 1}, before=None)]))
    assert rows(store, "t") == [{"id": 1, "n": 2}]
    with pytest.raises(cdckit.IncompleteHistory, match="before the feed begins"):
        store.table("t").as_of(moment(0))


def test_a_bare_delete_is_a_guess_without_a_schema(store, save):
    about = [{"key": [1], "topic": "t", "updated": hlc(second)} for second in (1, 2)]
    store.capture(save([{"__crdb__": about[0], "id": 1, "n": 1}, {"__crdb__": about[1], "id": 1, "n": None}]))
    assert rows(store, "t", moment(1)) == [{"id": 1, "n": 1}]
    with pytest.raises(cdckit.IncompleteHistory, match="NOT NULL"):
        store.table("t").as_of()


@pytest.mark.parametrize("timed", [False, True])
def test_the_row_envelope_deletes_with_an_empty_value(timed, store, save):
    def row(second, id, n):
        return keyed([id], {"id": id, "n": n} | ({"__crdb__": {"updated": hlc(second)}} if timed else {}))

    store.capture(save([row(1, 1, 1), row(1, 2, None), row(1, 3, 3), "[1]\t", "[3]\tnull", row(5, 3, 4)]), table="t")
    assert rows(store, "t") == [{"id": 2, "n": None}, {"id": 3, "n": 4}]
    with pytest.raises(cdckit.IncompleteHistory, match="timestamp"):
        store.table("t").as_of(moment(3))


def test_resolved_is_that_of_the_slowest_partition(store, save):
    def record(partition, offset, key, value):
        return {"topic": "t", "partition": partition, "offset": offset, "key": key, "payload": json.dumps(value)}

    change = record(0, 0, "[1]", {"after": {"id": 1}, "updated": hlc(1)})
    store.capture(save([change, record(0, 1, None, {"resolved": hlc(500)}), record(1, 0, None, {"resolved": hlc(7)})]))
    [source] = store._catalog.contents().sources.values()
    assert source.resolved == (START + 7) * 10**6
    assert rows(store, "t", moment(400)) == [{"id": 1}]


def test_parquet_families_need_a_key(store, tmp_path):
    def write(family, events, **columns):
        name = f"20260202024000{0:019d}-c41d9e07b25a6f38-1-2-00000000-t+{family}-1.parquet"
        times = {"__crdb__event_type": list(events), "__crdb__updated": [hlc(n + 1) for n in range(len(events))]}
        pq.write_table(pa.table({"id": [1] * len(events), **columns, **times}), tmp_path / name)

    write("one", "c", a=[float("inf")], raw=[b"\0"], at=[dt.time(8, 30, 0, 250)], ns=[[1, None]])
    write("two", "cd", b=["x", None])
    store.capture(tmp_path / "*.parquet")
    assert ops(store, "t").total() == 3
    with pytest.raises(cdckit.IncompleteHistory, match="pass key"):
        store.table("t").as_of()
    store.capture(tmp_path / "*.parquet", key="id")
    assert rows(store, "t") == [
        {"id": 1, "a": float("inf"), "raw": b"\0", "at": dt.time(8, 30, 0, 250), "ns": "[1,null]", "b": None}
    ]
    assert ops(store, "t") == {"insert": 2, "update": 1}


def test_keys_alone_give_no_state(store, save):
    store.capture(save(["[1]\t", "[2]\t"]), table="t")
    with pytest.raises(cdckit.IncompleteHistory, match="key_only"):
        store.table("t").as_of()


def test_the_enriched_envelope_with_its_schema(store, save):
    fields = [{"field": "after", "fields": [{"field": "day", "type": "string", "name": "date"}]}]
    source = {"origin": "cockroachdb", "table_name": "t", "primary_keys": ["z", "day"], "ts_hlc": hlc(1)}
    row = {"day": "2026-01-05", "z": 1}
    value = {"payload": {"after": row, "op": "c", "source": source, "ts_ns": 1}, "schema": {"fields": fields}}
    store.capture(save([keyed({"payload": row, "schema": {}}, value)]))
    assert (store.table("t").key, store.table("t").schema) == (("z", "day"), {"z": "BIGINT", "day": "DATE"})


def test_a_backfill_that_also_sends_the_old_shape(store, save):
    store.capture(save([message(1, 1, {"id": 1}), message(2, 1, {"id": 1})]))
    store.capture(save([message(2, 1, {"id": 1, "a": 3}), message(2, 1, {"id": 1})]))
    assert rows(store, "t") == [{"id": 1, "a": 3}]


def test_a_family_with_no_columns_still_keeps_its_row(store, save):
    sent = [message(1, 1, {}, "t.one"), message(1, 1, {"b": 2}, "t.two"), message(2, 1, None, "t.two")]
    store.capture(save([*sent, message(2, 2, None, "t.one")]), key="id")
    assert rows(store, "t") == [{"id": 1, "b": None}]


@pytest.mark.parametrize("case", ["parquet", "bare-envelope"])
def test_the_nulls_that_fill_a_delete_are_not_the_rows_values(store, case):
    run_case(Path(__file__).parents[1] / "cases" / "changefeed" / case, store)
    assert store.verify().ok
