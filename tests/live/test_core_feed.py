"""`cockroachdb://`, against a stand-in that speaks the wire protocol."""

import datetime as dt
from decimal import Decimal

import pytest

import cdckit
from tests.feeds.writing import ops, rows
from tests.live.cockroach import Cockroach
from tests.live.feeding import count, stored_bytes
from tests.live.killing import eventually

ORDERS, NOTES = "shop.public.orders", "shop.public.Notes"


@pytest.fixture
def server():
    with Cockroach() as server:
        columns = "id INT8 PRIMARY KEY, placed DATE, total DECIMAL(8,2), FAMILY main (id, placed), FAMILY money (total)"
        server.create("orders", columns, {"main": ["id", "placed"], "money": ["total"]})
        server.write("orders", 1, {"placed": "2026-01-05", "total": 3})
        server.write("orders", 2, {"placed": None, "total": None})
        yield server
        server.shutdown()
        server.hang_up()


def add_notes(server):
    server.create("Notes", "id INT8 PRIMARY KEY, text STRING", {None: ["id", "text"]})


def totals(store, at=None):
    return {row["id"]: row["total"] for row in rows(store, ORDERS, at)}


def test_it_scans_with_declared_types_and_resumes_from_the_resolved_time(server, store):
    add_notes(server)
    assert store.capture(server.url).changes == 3
    assert {"updated", "diff", "split_column_families"} <= set(server.feeds[0].replace(",", " ").split())
    assert rows(store, ORDERS)[0] == {"id": 1, "placed": dt.date(2026, 1, 5), "total": Decimal("3.00")}
    assert (rows(store, NOTES), list(store.table(NOTES).key)) == ([], ["id"])
    cleared = server.write("orders", 1, {"placed": "2026-01-05", "total": None})
    server.write("orders", 2, None)
    server.write("Notes", 7, {"text": "é\\"})
    assert store.capture(server.url).changes == 3
    assert "initial_scan" not in server.feeds[-1]
    assert (totals(store, cleared), totals(store)) == ({1: None, 2: None}, {1: None})
    assert rows(store, NOTES) == [{"id": 7, "text": "é\\"}]
    assert ops(store, ORDERS)["delete"] == 1
    assert store.capture(server.url).changes == 0
    assert b"hunter2" not in stored_bytes(store)


def test_following_outlasts_a_lost_connection_and_takes_new_tables_and_columns(server, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.changefeed.core.RELIST_SECONDS", 0.1)
    with store.capture(server.url, follow=True) as following:
        eventually(lambda: following.wait(0) or count(store) == 3)
        server.hang_up()
        before = server.write("orders", 3, {"total": 1})
        with server.lock:
            add_notes(server)
            server.write("Notes", 1, {"text": "a"})
        eventually(lambda: following.wait(0) or count(store) == 6)
        notes = server.tables["Notes"]
        notes.definition, notes.families = notes.definition[:-1] + ", due DATE)", {None: ["id", "text", "due"]}
        server.write("Notes", 2, {"text": "b", "due": "2026-02-01"})
        eventually(lambda: following.wait(0) or count(store) == 7)
    assert totals(store) == {1: 3, 2: None, 3: 1}
    assert {row["id"]: row["due"] for row in rows(store, NOTES)} == {1: None, 2: dt.date(2026, 2, 1)}
    with pytest.raises(cdckit.IncompleteHistory, match="before its first snapshot"):
        store.table(NOTES).as_of(before)


def test_a_scan_that_is_stopped_leaves_nothing(server, store):
    server.resolves = False
    store.capture(server.url, follow=True).stop()
    assert count(store) == 0
    server.resolves = True
    server.write("orders", 1, None)
    store.capture(server.url)
    assert totals(store) == {2: None}


@pytest.mark.parametrize("cause", ["GC threshold", "truncated"])
def test_a_feed_that_cannot_go_on_is_a_gap_and_a_new_scan(server, store, cause):
    store.capture(server.url)
    known = server.write("orders", 3, {"total": 1})
    store.capture(server.url)
    lost = server.write("orders", 1, None)
    if cause == "truncated":
        server.truncate("orders")
    else:
        server.gc_threshold = server.now()
    store.capture(server.url)
    assert totals(store) == ({} if cause == "truncated" else {2: None, 3: 1})
    assert totals(store, known) == {1: 3, 2: None, 3: 1}
    for point in (lost, dt.datetime.fromtimestamp(float(lost) / 1e9, dt.UTC)):
        with pytest.raises(cdckit.IncompleteHistory, match=cause):
            totals(store, point)


def test_a_table_that_is_left_out_or_dropped_does_not_pass_for_current(server, store):
    add_notes(server)
    store.capture(server.url)
    server.write("orders", 1, None)
    store.capture(server.url, exclude="orders")
    with pytest.raises(cdckit.IncompleteHistory, match="left out"):
        totals(store)
    store.capture(server.url)
    assert totals(store) == {2: None}
    with store.capture(server.url, follow=True) as following:
        server.drop("orders")
        server.write("Notes", 1, {"text": "a"})
        eventually(lambda: following.wait(0) or count(store) == 6)
    assert rows(store, NOTES) == [{"id": 1, "text": "a"}]
    with pytest.raises(cdckit.IncompleteHistory, match="dropped"):
        totals(store)


def test_since_scans_at_an_earlier_time(server, store):
    since = f"{server.now()}.0000000000"
    server.write("orders", 1, None)
    store.capture(server.url, since=since)
    assert (totals(store, since), totals(store)) == ({1: 3, 2: None}, {2: None})


def test_refusals_name_the_next_step_and_not_the_password(server, store):
    def refusal(**options):
        with pytest.raises(cdckit.Error) as caught:
            store.capture(server.url, **options)
        assert "hunter2" not in str(caught.value)
        return str(caught.value)

    assert "no table" in refusal(include="typo")
    assert "time or an HLC" in refusal(since="earliest")
    server.rangefeeds = False
    assert "SET CLUSTER SETTING" in refusal(follow=True)
    server.rangefeeds = True
    store.capture(server.url)
    server.cluster = "c2"
    assert "another cluster" in refusal()
    server.password = "changed"
    assert "authentication failed" in refusal()
