"""Input that looks like something else, or that comes apart from what explains it."""

import json

import pytest

import cdckit
from tests.feeds.writing import event, hlc, in_mysql, keyed, message, moment, raw_message, rows


def statement(second, text):
    return {"source": in_mysql(second, 100 * second), "databaseName": "d", "ddl": text, "tableChanges": []}


def insert(second, id, table="t"):
    return keyed({"id": id}, event("c", None, {"id": id}, in_mysql(second, 100 * second, table=table)))


def flat(id, table="t", **more):
    return keyed({"id": id}, {"id": id, "__op": "c", "__table": table, **more})


def test_versions_of_a_feed_with_no_marked_snapshot(store, save):
    store.capture(save([message(1, 1, {"id": 1, "v": 1}), message(2, 1, {"id": 1, "v": 2})]))
    assert sorted(store.table("t").versions().fetchall()) == [(1, 1, moment(1), moment(2)), (1, 2, moment(2), None)]


def test_versions_from_before_a_truncate(store, save):
    store.capture(save([insert(1, 1), event("t", None, None, in_mysql(2, 200)), insert(3, 2)]))
    assert sorted(store.table("d.t").versions().fetchall()) == [(1, moment(1), moment(2)), (2, moment(3), None)]


@pytest.mark.parametrize("position", [{}, {"__lsn": 8}])
def test_a_tombstone_that_is_captured_alone_deletes_its_row(position, store, save):
    store.capture(save([flat(1, **position), flat(2, **dict.fromkeys(position, 9))]))
    store.capture(save([keyed({"id": 1}, None)]))
    assert rows(store, "t") == [{"id": 2}]


def test_whole_blocks_of_tombstones(store, save, small_parts):
    store.capture(save([*map(flat, range(2000)), *(keyed({"id": id}, None) for id in range(1, 2000))]))
    assert rows(store, "t") == [{"id": 0}]


def test_a_tombstone_that_fits_two_tables_needs_a_name(store, save):
    store.capture(save([flat(1), flat(1, "u")]))
    tombstone = save([keyed({"id": 1}, None)])
    with pytest.raises(cdckit.Error, match="line 1: this tombstone may be of"):
        store.capture(tombstone)
    store.capture(tombstone, table="u")
    assert (rows(store, "t"), rows(store, "u")) == ([{"id": 1}], [])


def test_a_tombstone_that_is_appended_to_one_of_two_files(store, save):
    store.capture([save([flat(1)], "t.txt"), save([flat(1, "u")], "u.txt")])
    store.capture(save([flat(1, "u"), keyed({"id": 1}, None)], "u.txt"))
    assert (rows(store, "t"), rows(store, "u")) == ([{"id": 1}], [])


def test_overlapping_input_that_opens_with_an_untimed_delete(store, save):
    first, second = (keyed([1], {"id": 1, "v": n, "__crdb__": {"updated": hlc(n)}}) for n in (1, 2))
    store.capture(save([first, keyed([1], None), second]), table="t")
    store.capture(save([keyed([1], None), second]), table="t")
    assert rows(store, "t") == [{"id": 1, "v": 2}]


def test_the_tombstones_of_an_excluded_table_go_with_it(store, save):
    store.capture(save([flat(1), flat(1, "u"), keyed({"id": 1}, None)]), exclude="u")
    assert rows(store, "t") == [{"id": 1}]
    assert len(store.tables().fetchall()) == 1


def test_a_tombstone_stays_with_the_table_of_its_file(store, save):
    files = [save([flat(1)]), save([keyed({"id": 1}, None), flat(2, "u")])]
    store.capture(files)
    assert rows(store, "t") == [{"id": 1}]


@pytest.mark.parametrize(
    "row",
    [{"__v": 3}, {"source": "web", "op": "c"}, {"topic": "a", "partition": 1, "offset": 2, "payload": None}],
)
def test_flattened_columns_may_bear_any_names(row, store, save):
    store.capture(save([keyed({"id": 1}, {"id": 1, **row})]), table="t")
    assert rows(store, "t") == [{"id": 1, **row}]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("ALTER TABLE t TRUNCATE PARTITION p0", "partition was truncated"),
        ("ALTER TABLE u EXCHANGE PARTITION p0 WITH TABLE t", "partition was exchanged"),
        ("DROP DATABASE d", "dropped"),
    ],
)
@pytest.mark.parametrize("created", [[], [statement(1, "CREATE TABLE t (id int PRIMARY KEY)")]])
def test_statements_that_remove_rows_with_no_event(text, problem, created, store, save):
    store.capture(save([*created, insert(2, 1), statement(3, text)]))
    assert rows(store, "d.t", moment(2)) == [{"id": 1}]
    with pytest.raises(cdckit.Error, match=problem):
        rows(store, "d.t")


def test_a_record_after_a_prompt_is_not_passed_over(store, save):
    with pytest.raises(cdckit.Error, match="line 2"):
        store.capture(save([message(1, 1, {"id": 1}), "root@db> " + json.dumps(message(1, 2, {"id": 2}))]))


def test_nesting_just_within_the_limit(store, save):
    deep = "[" * 995 + "]" * 995
    store.capture(save([raw_message(1, 1, deep)]))
    assert rows(store, "t") == [{"id": 1, "v": deep}]


def test_a_time_past_the_calendar_is_no_time(store, save):
    assert "2026" in str(store.capture(save([insert(1, 1), {"ts_ms": 1_770_000_000_000_000}])))
