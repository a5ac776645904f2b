"""Expired history is gone, and what follows it goes on as before."""

import duckdb
import pyarrow.parquet as pq
import pytest

import cdckit
from cdckit.demo import sample
from cdckit.widgets.explorer import Explorer
from tests.dump.dumping import dump
from tests.feeds.writing import event, in_mysql, keyed, message, moment
from tests.scripts import CASES, column, rows
from tests.upkeep.looking import found_in, names

NOON = "2026-03-03 12:00"


def test_it_shows_first_and_then_keeps_every_later_answer(shop, copied_shop, tmp_path):
    def answers(store):
        tables = [store.table(name) for name in names(store)]
        reads = [
            read for t in tables for read in (t.as_of(NOON), t.as_of(), t.changes(NOON), t.diff(NOON, "2026-03-04"))
        ]
        return [rows(read) for read in (*reads, store.transactions(NOON), store.table("orders").operations(since=NOON))]

    store, early = copied_shop, column(shop.transactions(), "_txn")[20]
    preview = store.expire(NOON)
    assert not preview.done and store.table("orders").as_of(early)
    assert preview.tables["shop.orders"] == len(shop.table("orders").changes(until=NOON).fetchall())
    assert store.expire(NOON, confirm=True).tables == preview.tables
    assert "nothing to remove" in str(store.expire(NOON, confirm=True)) and not store.expire("2026-03-01").possible
    assert store.capture(sample("shop")).changes == 0
    store.optimize()
    assert answers(store) == answers(shop)
    assert store.undo(since="2026-03-04").sql == shop.undo(since="2026-03-04").sql
    assert set(column(store.table("orders").changes(until=NOON), "_op")) == {"snapshot"}
    assert set(column(store.coverage(), "status")) == {"complete"}
    orders, last = store.table("orders"), column(store.transactions(), "_txn")[0]
    for ask in (
        orders.as_of,
        orders.changes,
        lambda point: orders.diff(point, NOON),
        lambda point: store.undo(since=point),
    ):
        for point in ("2026-03-02 12:00", early, "binlog.000001:900"):
            with pytest.raises(cdckit.IncompleteHistory, match=r"before 2026-03-03 .* has expired"):
                ask(point)
    with pytest.raises(cdckit.IncompleteHistory, match="has expired"):
        store.undo(last)
    assert store.report(tmp_path / "report.html").exists()
    assert store.verify().ok


def test_old_values_leave_every_file_once_nobody_reads(script):
    script.run(
        "SET binlog_rows_query_log_events = ON",
        "SET binlog_row_image = MINIMAL",
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT, n INT)",
    )
    script.run("CREATE TABLE gone AS SELECT 1 AS id, concat('secret', '-0') AS v", "DROP TABLE gone")
    point = script.run("INSERT INTO t VALUES (1, 'secret-1', 0)", "UPDATE t SET n = 1", "UPDATE t SET v = 'kept'")
    store = script.captured()
    held = store.table("t").changes()
    store.expire(point, confirm=True)
    assert "secret-1" in column(held, "v")
    del held
    script.run("ALTER TABLE t ADD w INT DEFAULT 4", "UPDATE t SET n = 2")
    store.capture(script.logs())
    assert (names(store), store.table("t").as_of().fetchall()) == (["db.t"], [(1, "kept", 2, 4)])
    assert not found_in(store.path, "secret-")


@pytest.mark.parametrize("live", [False, True])
def test_a_gap_that_is_filled_too_late_is_a_doubt_until_a_snapshot(store, script, live):
    script.run("CREATE TABLE t (id INT PRIMARY KEY)")
    for id in (1, 2):
        script.rotate()
        point = script.run(f"INSERT INTO t VALUES ({id})")
    first, missing, last = script.logs()
    store.capture([first, last])
    assert "only a later snapshot" in str(store.expire(point, confirm=True))
    assert store.capture(missing).changes == 0
    with pytest.raises(cdckit.IncompleteHistory, match=r"log is missing.*has expired"):
        store.table("t").as_of()
    store.capture(script.server.url("db") if live else dump(script.server, script.folder / "dump.sql", "db").path)
    assert rows(store.table("t").as_of()) == [(1,), (2,)]


def test_columns_must_be_named_first(store, script):
    script.run(table := "CREATE TABLE t (id INT PRIMARY KEY, n INT UNSIGNED)")
    script.rotate()
    point = script.run("INSERT INTO t VALUES (1, 4000000000)")
    store.capture(script.logs()[1:])
    with pytest.raises(cdckit.BadQuery, match=r"does not name the columns of db\.t"):
        store.expire(point, confirm=True)
    store.capture(script.logs()[1:], schema=f"USE db; {table}")
    store.expire(point, confirm=True)
    assert [row[:2] for row in rows(store.table("t").as_of(partial=True))] == [(1, 4000000000)]


def test_a_feed_goes_on_from_its_base(store, save):
    def sent(second, op, id, before, after, table="t"):
        old, new = (
            None if v is None else {"id": id, "v": v, "note": 7 if v == 2.125 else None} for v in (before, after)
        )
        return keyed({"id": id}, event(op, old, new, in_mysql(second, second, table=table)))

    first = [sent(10, "c", 1, None, 1), sent(11, "c", 2, None, 2), sent(12, "u", 1, 1, 3), sent(20, "c", 3, None, 3)]
    store.capture(save(first))
    store.expire(moment(15), confirm=True)
    assert store.capture(save([first[2], sent(21, "u", 2, 2, 2.125), sent(5, "c", 1, None, 9, "new")])).changes == 2
    assert [(id, float(v), note) for id, v, note in rows(store.table("t").as_of())] == [
        (1, 3, None),
        (2, 2.125, 7),
        (3, 3, None),
    ]
    assert len(store.table("new").as_of(moment(15)).fetchall()) == 1
    store.capture(save([sent(22, "u", 8, 1, 2)]))
    with pytest.raises(cdckit.IncompleteHistory, match="never showed"):
        store.table("t").as_of()


def test_a_message_from_before_all_that_expired_makes_a_doubt(store, save):
    store.capture(save([message(second, second, {"id": second}) for second in (10, 11, 20)]))
    assert store.expire("2100-01-01", confirm=True).changes == 2  # more may come of the last transaction
    store.capture(save([message(5, 5, {"id": 5})]))
    with pytest.raises(cdckit.IncompleteHistory, match="only after"):
        store.table("t").as_of()


@pytest.mark.parametrize(
    "late", [message(11, 7, {"id": 7}), message(12, 7, {"id": 7}), message(11, 1, None), message(14, 7, {"id": 7})]
)
def test_a_message_that_was_missing_among_the_expired_ones_makes_a_doubt(store, save, late):
    sent = [message(second, id, {"id": id}) for second, id in ((10, 1), (12, 2), (12, 3), (14, 4), (20, 5))]
    store.capture(save(sent))
    for second in (12, 15):
        store.expire(moment(second), confirm=True)
        store.optimize()
    store.capture(save(sent[2:]))
    assert len(rows(store.table("t").as_of())) == 5 and store.verify().ok
    store.capture(save([sent[0], late]))
    with pytest.raises(cdckit.IncompleteHistory, match="only after"):
        store.table("t").as_of()


def test_a_truncate_that_comes_after_its_time_expired_makes_a_doubt(store, save):
    sent = [keyed({"id": n}, event("c", None, {"id": n}, in_mysql(n, n))) for n in (10, 12, 20)]
    store.capture(save(sent))
    store.expire(moment(15), confirm=True)
    store.capture(save([event("t", None, None, in_mysql(11, 11))]))
    with pytest.raises(cdckit.IncompleteHistory, match="only after"):
        store.table("t").as_of()


def test_a_brush_stops_at_the_horizon(store, save):
    store.capture(save([message(second, second, {"id": second}) for second in (10, 20, 30)]))
    store.expire(moment(15), confirm=True)
    view = Explorer(store).view
    view.brush(*(moment(second).timestamp() * 1000 for second in (5, 25)))
    assert sum(column(view.results["timeline"], "rows")) == 1


def test_a_sync_goes_on_merging_and_keeps_its_deleted_rows(store, save, tmp_path):
    store.capture(
        save([message(1, 1, {"id": 1}), message(2, 2, {"id": 2}), message(3, 1, None), message(4, 3, {"id": 3})])
    )
    store.sync(target := tmp_path / "warehouse.duckdb", logical_deletes=True)
    for second in (5, 6):
        store.capture(save([message(second, second, {"id": second})]))
        store.expire(moment(second - 1), confirm=True)
        store.sync(target)
    with duckdb.connect(target) as warehouse:
        found = warehouse.sql("select id, is_deleted from t order by id").fetchall()
    assert found == [(1, True), (2, False), (3, False), (5, False), (6, False)]


def test_a_position_expires_only_its_own_source(store, save):
    store.capture(CASES / "commit_order" / "binlog.000001")
    store.capture(save([message(second, second, {"id": second}, "feed") for second in (1, 2, 3)]))
    position = column(store.table("feed").changes(), "_position")[1]
    assert store.expire(position, confirm=True).tables == {"feed": 2}
    store.capture(CASES / "commit_order" / "binlog.000001", name="twin")
    with pytest.raises(cdckit.BadQuery, match="more than one source"):
        store.expire("binlog.000001:9999")
    assert {table[:5] for table in store.expire("binlog.000001:9999", source="twin").tables} == {"twin."}
    with pytest.raises(cdckit.BadQuery, match="not a point"):
        store.expire("last week")


def test_a_feed_that_has_expired_is_published_and_masked(store, save, tmp_path):
    store.capture(feed := save([message(second, second, {"id": second}) for second in (10, 11, 20)]))
    store.expire(moment(15), confirm=True)
    store.publish(copy := tmp_path / "copy")
    assert rows(cdckit.open(copy.as_uri()).table("t").as_of()) == [(10,), (11,), (20,)]
    store.capture(feed, mask={"t": {"id": "hash"}})
    assert not any("digest" in pq.read_schema(file).names for file in store.path.glob("events/*"))
