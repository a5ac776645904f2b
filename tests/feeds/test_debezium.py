import datetime as dt
import json

import pytest

import cdckit
from tests.feeds.writing import START, event, in_mysql, in_postgres, keyed, moment, ops, rows, with_schema

UNAVAILABLE = "__debezium_unavailable_value"
GTID = "806b75e4-0698-11f2-93f6-02fc00000001:"


def row(id, n=0):
    return {"id": id, "n": n}


def ddl(second, pos, statement, **more):
    return {"source": in_mysql(second, pos, **more), "databaseName": "d", "ddl": statement, "tableChanges": []}


@pytest.mark.parametrize("source", [in_mysql, lambda second, at, **more: in_postgres(second, None, at, **more)])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_repeated_snapshot_replaces_the_table(source, backwards, store, save):
    first = [event("r", None, row(id), source(1, 8, snapshot="true")) for id in (1, 2)]
    second = [event("r", None, row(2, 1), source(5, 80, snapshot="last"))]
    parts = [first, [event("c", None, row(3), source(2, 16))], second, [event("c", None, row(4), source(6, 96))]]
    for part in parts[:: -1 if backwards else 1]:
        store.capture(save(part))
    assert rows(store, "d.t", moment(3)) == [row(1), row(2), row(3)]
    assert rows(store, "d.t") == [row(2, 1), row(4)]
    with pytest.raises(cdckit.IncompleteHistory, match="before its first snapshot"):
        store.table("d.t").as_of(moment(0))


def test_a_transaction_that_was_open_during_the_snapshot_follows_it(store, save):
    store.capture(save([event("u", None, row(1, 1), in_postgres(2, None, 40))]), key="id")
    store.capture(save([event("r", None, row(1), in_postgres(1, None, 80, snapshot="last"))]))
    assert rows(store, "d.t") == [row(1, 1)]


@pytest.mark.parametrize("old", [False, True])
def test_overlapping_transactions_go_in_commit_order(old, store, save):
    sources = [in_postgres(1, 8, 32), in_postgres(2, 40, 16), in_postgres(2, 40, 48)]
    sources = [{name: part for name, part in source.items() if not (old and name == "sequence")} for source in sources]
    store.capture(save(event("c", None, row(id), source) for id, source in enumerate(sources)))
    assert rows(store, "d.t", moment(1)) == rows(store, "d.t", "0/20") == [row(0)]
    assert len(rows(store, "d.t", "16")) == 3


def test_no_point_splits_a_mysql_transaction(store, save):
    places = [(1, 10, 1), (2, 20, 2), (3, 30, 2), (4, 40, 3)]
    store.capture(save(event("c", None, row(pos), in_mysql(at, pos, gtid=f"{GTID}{txn}")) for at, pos, txn in places))
    assert rows(store, "d.t", moment(2)) == [row(10)]
    assert rows(store, "d.t", "binlog.000001:20") == rows(store, "d.t", f"{GTID}2") == [row(10), row(20), row(30)]


def test_a_truncate_in_the_middle_of_a_transaction(store, save):
    store.capture(save([event("c", None, row(id), in_postgres(1, 8, 16 * id)) for id in (1, 3)]))
    store.capture(save([event("t", None, None, in_postgres(1, 8, 32))]))
    assert rows(store, "d.t") == [row(3)]
    assert store.table("d.t").changes().arrow()["_op"].to_pylist() == ["insert", "truncate", "insert"]


def test_a_compressed_transaction_restarts_its_rows(store, save):
    steps = [("c", None, row(1), 0), ("c", None, row(2), 1), ("d", row(2), None, 0)]
    sent = [event(op, old, new, in_mysql(1, 8, n), ts_us=100 + at) for at, (op, old, new, n) in enumerate(steps)]
    store.capture(save([*sent, *(each | {"ts_us": each["ts_us"] + 10**7} for each in sent)]), key="id")
    assert rows(store, "d.t") == [row(1)]
    assert ops(store, "d.t") == {"insert": 2, "delete": 1}


def test_equal_rows_of_a_table_with_no_key(store, save):
    snapshot = [event("r", None, row(1), in_postgres(1, None, 8, snapshot="true"))] * 2
    copied = [event("c", None, row(2), in_postgres(2, 8, 16), ts_us=sent) for sent in (10, 20, 10**7, 10**7 + 10)]
    store.capture([save(snapshot + copied), save(snapshot)])
    store.capture(save(snapshot + copied))
    assert rows(store, "d.t") == [row(1), row(1), row(2), row(2)]


def test_a_snapshot_that_starts_over_at_the_same_position(store, save):
    sent = enumerate(["first", "true", "first", "true", "last"], 1)
    events = [event("r", None, row(1), in_mysql(1, 8, snapshot=marker), ts_us=at) for at, marker in sent]
    store.capture(save(events[:2]))
    with pytest.raises(cdckit.IncompleteHistory, match="last rows of its snapshot"):
        store.table("d.t").as_of()
    store.capture(save(events[2:]))
    assert rows(store, "d.t") == [row(1)] * 3


@pytest.mark.parametrize("change", [("u", None, row(1, 2)), ("d", row(1, None), None)])
def test_a_missing_key_is_asked_for_and_can_be_given_later(change, store, save):
    path = save([event("c", None, row(1, 1), in_postgres(1, 8, 16)), event(*change, in_postgres(2, 24, 32))])
    store.capture(path)
    assert ops(store, "d.t").total() == 2
    with pytest.raises(cdckit.IncompleteHistory, match="pass key"):
        store.table("d.t").as_of()
    store.capture(path, key={"d.t": "id"})
    assert rows(store, "d.t") == [change[2]] * bool(change[2])


def test_placeholders_follow_a_key_update(store, save):
    old, new = (
        {"id": 1, "body": "long", "nums": [1]},
        {"id": 2, "body": UNAVAILABLE, "nums": list(UNAVAILABLE.encode())},
    )
    moved = in_postgres(2, 24, 32)
    events = [event("c", None, new, moved), event("c", None, old, in_postgres(1, 8, 16))]
    store.capture(save([*events, event("d", {"id": 1, "body": "", "nums": None}, None, moved)]), key="id")
    assert rows(store, "d.t") == [{"id": 2, "body": "long", "nums": "[1]"}]


def test_a_topic_that_starts_late(store, save):
    line = "Partition:0\tOffset:{}\t" + keyed({"id": 1}, event("c", None, row(1), in_mysql(1, 8))).replace(
        "{", "{{"
    ).replace("}", "}}")
    store.capture(save([line.format(5)]))
    with pytest.raises(cdckit.IncompleteHistory, match="past offset 0"):
        store.table("d.t").as_of()
    store.capture(save([line.format(0)]))
    assert rows(store, "d.t") == [row(1)]


def test_early_releases_mark_snapshot_rows_as_creates(store, save):
    source = {
        "name": "s",
        "ts_sec": START,
        "file": "b.000001",
        "pos": 4,
        "row": 0,
        "snapshot": True,
        "db": "d",
        "table": "t",
    }
    store.capture(save([event("c", None, row(id), source) for id in (1, 2)]))
    assert ops(store, "d.t") == {"snapshot": 2}


def test_renames_and_drops_come_from_the_schema_change_topic(store, save):
    store.capture(save([event("c", None, {"id": 1, "day": 1}, in_mysql(2, 20))]))
    statements = [
        ddl(1, 10, "CREATE TABLE t (id int PRIMARY KEY, day date)"),
        ddl(1, 15, "CREATE TABLE uncaptured (id int)"),
        ddl(3, 30, "ALTER TABLE t RENAME COLUMN day TO born, ADD n int DEFAULT 4"),
        ddl(4, 40, "RENAME TABLE t TO u"),
        ddl(6, 60, "ALTER TABLE u ADD r double DEFAULT (rand())"),
        ddl(7, 70, "DROP TABLE u"),
    ]
    store.capture(save(statements))
    assert [str(found) for found in store.table("d.u").as_of(moment(5)).fetchone()] == ["1", "1970-01-02", "4"]
    assert {found[0] for found in store.tables().fetchall()} <= {"d.t", "d.u"}
    for at, problem in ((6, "values of r"), (7, "dropped")):
        with pytest.raises(cdckit.Error, match=problem):
            store.table("d.u").as_of(moment(at))


def test_table_changes_give_the_types_and_key_of_a_table_older_than_the_topic(store, save):
    columns = [
        {"name": "id", "typeName": "BIGINT UNSIGNED", "length": 20, "optional": False},
        {"name": "cost", "typeName": "DECIMAL", "length": 8, "scale": 2, "optional": True},
        {"name": "size", "typeName": "ENUM", "enumValues": ["'s'"], "optional": False, "defaultValueExpression": "s"},
    ]
    shape = {"id": '"d"."t"', "type": "ALTER", "table": {"primaryKeyColumnNames": ["id"], "columns": columns}}
    altered = ddl(2, 20, "ALTER TABLE t ADD size enum('s') NOT NULL DEFAULT 's'") | {"tableChanges": [shape]}
    store.capture(save([event("c", None, {"id": -1, "cost": "gA=="}, in_mysql(1, 10)), altered]))
    assert [str(found) for found in store.table("d.t").as_of().fetchone()] == [str(2**64 - 1), "-1.28", "s"]
    assert store.table("d.t").key == ("id",)


def test_a_new_postgres_column_takes_the_default_in_its_schema(store, save):
    before = {"id": {"type": "int32"}}
    after = {"id": {"type": "int64"}, "n": {"type": "int32", "default": 3}, "m": {"type": "string"}}
    old = with_schema(before, event("c", None, {"id": 1}, in_postgres(1, 8, 16)))
    new = with_schema(after, event("c", None, {"id": 2, "n": None, "m": "x"}, in_postgres(2, 24, 32)))
    store.capture(save([old, new]))
    assert rows(store, "d.t") == [{"id": 1, "n": 3, "m": None}, {"id": 2, "n": None, "m": "x"}]


@pytest.mark.parametrize("placed", [False, True])
def test_a_flattened_delete_that_is_only_a_tombstone(placed, store, save):
    def flat(second, id):
        added = {"__op": "c", "__lsn": 8 * second, "__source_ts_ms": (START + second) * 1000}
        return keyed({"id": id}, row(id, second) | (added if placed else {}))

    store.capture(save([flat(1, 1), flat(2, 2), keyed({"id": 1}, None), keyed({"id": 2}, None), flat(3, 2)]), table="t")
    assert rows(store, "t") == [row(2, 3)]


def test_yugabyte_cells_that_are_left_out(store, save):
    def change(second, op, **cells):
        after = {name: {"value": value, "set": True} for name, value in cells.items()}
        return event(op, None, after, in_postgres(second, None, 7 << 60 | second, version="dz.2.5.2.yb.2025.1"))

    updates = [change(2, "u", id=1, value=n) for n in (5, 6, 5)]
    store.capture(save([change(1, "c", id=1, value=1, set=2), *updates, change(3, "c", id=2, set=3)]), key="id")
    assert rows(store, "d.t") == [{"id": 1, "value": 5, "set": 2}, {"id": 2, "value": None, "set": 3}]


def test_heartbeats_extend_the_time_reached(store, save):
    store.capture(save([event("c", None, row(1), in_mysql(1, 8))]))
    with pytest.raises(cdckit.IncompleteHistory, match="not been reached"):
        store.table("d.t").as_of(moment(900))
    store.capture(save([{"ts_ms": (START + 900) * 1000}]))
    assert rows(store, "d.t", moment(900)) == [row(1)]


def test_another_connector_is_refused(store, save):
    with pytest.raises(cdckit.Error, match=r"line 1: .*oracle connector"):
        store.capture(save([event("c", None, row(1), in_mysql(1, 8, connector="oracle"))]))


@pytest.mark.parametrize("apart", [False, True])
def test_a_repeat_that_names_another_previous_commit(apart, store, save):
    first = [event("c", None, row(1), in_postgres(1, None, 16)), event("c", None, row(2), in_postgres(2, 24, 32))]
    again = [event("c", None, row(1), in_postgres(1, 8, 16)), event("c", None, row(2), in_postgres(2, 16, 32))]
    for part in [first, again] if apart else [first + again]:
        store.capture(save(part))
    assert rows(store, "d.t") == [row(1), row(2)]
    assert rows(store, "d.t", moment(1)) == [row(1)]


def test_a_created_table_whose_first_rows_are_missing(store, save):
    store.capture(save([ddl(1, 10, "CREATE TABLE t (id int PRIMARY KEY, n int)")]))
    store.capture(save([event("u", row(1), row(1, 1), in_mysql(3, 30))]))
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        store.table("d.t").as_of()


def test_a_swap_of_two_tables(store, save):
    created = [
        ddl(1, 10 + n, f"CREATE TABLE {name} (id int PRIMARY KEY, n int)") for n, name in enumerate(("t", "ghost"))
    ]
    before = [event("c", None, row(1, n), in_mysql(2, 20 + n, table=name)) for n, name in enumerate(("t", "ghost"))]
    swap = [ddl(3, 30, "RENAME TABLE t TO old"), ddl(3, 30, "RENAME TABLE ghost TO t")]
    store.capture(save([*created, *before, *swap, event("u", row(1, 1), row(1, 2), in_mysql(4, 40))]))
    assert [rows(store, "d.t", moment(at)) for at in (2, 3, 4)] == [[row(1, 0)], [row(1, 1)], [row(1, 2)]]
    assert rows(store, "d.old") == [row(1, 0)]


def test_an_incremental_snapshot_ends_the_doubt(store, save):
    chunk = in_postgres(900, 24, 40, snapshot="incremental") | {"lsn": None, "txId": None}
    events = [event("u", None, row(1, 1), in_postgres(1, 8, 16)), event("r", None, row(2), chunk)]
    store.capture(save([*events, event("u", None, row(2, 3), in_postgres(3, 48, 56))]), key="id")
    assert rows(store, "d.t", moment(3)) == [row(1, 1), row(2, 3)]
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        store.table("d.t").as_of("16")


@pytest.mark.parametrize("default", [None, {"a": {}, "payload": 1}])
def test_kcat_with_embedded_schemas(store, save, default):
    """A default that holds `payload` looks like the schema's end."""

    def record(offset, type, value):
        fields = {"id": {"type": "int32"}, "v": {"type": "int32", "name": type, "default": default}}
        change = with_schema(fields, event("c", None, {"id": offset, "v": value}, in_mysql(1, offset + 9, table=type)))
        key = {"schema": {"type": "struct"}, "payload": {"id": offset}}
        key, payload = (json.dumps(each, separators=(",", ":")) for each in (key, change))
        return {"topic": type, "partition": 0, "offset": offset, "key": key, "payload": payload}

    records = [record(offset, type, 1) for offset in range(3) for type in ("Date", "Year")]
    store.capture(save([*records, records[0] | {"offset": 3, "payload": None}]))
    assert rows(store, "d.Date") == [{"id": id, "v": dt.date(1970, 1, 2)} for id in range(3)]
    assert (len(rows(store, "d.Year")), list(store.table("d.Year").key)) == (3, ["id"])
    records[1]["payload"] = records[1]["payload"].replace('"op":', '"op"')
    with pytest.raises(cdckit.BadInput, match=r"line 2.*not valid JSON"):
        store.capture(save(records))


def test_history_shows_that_a_later_snapshot_removed_a_row(store, save):
    def snapshot(second, *ids):
        marks = [*["true"] * (len(ids) - 1), "last"]
        sources = (in_mysql(second, second * 100, snapshot=mark) for mark in marks)
        return [
            keyed({"id": id}, event("r", None, {"id": id, "v": second}, s)) for id, s in zip(ids, sources, strict=True)
        ]

    def insert(second, id):
        return keyed({"id": id}, event("c", None, {"id": id, "v": second}, in_mysql(second, second * 100)))

    store.capture(
        save([*snapshot(1, 1, 2), insert(2, 3), *snapshot(3, 1, 3), insert(4, 4), *snapshot(5, 1, 4), insert(6, 2)])
    )

    def life(id):
        return store.table("t").history(id).relation.project("_op, v").fetchall()

    assert life(1) == [("snapshot", 1), ("snapshot", 3), ("snapshot", 5)]
    assert life(2) == [("snapshot", 1), ("delete", 1), ("insert", 6)]
    assert life(3) == [("insert", 2), ("snapshot", 3), ("delete", 3)]
