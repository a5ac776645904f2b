import datetime as dt

import pytest

import cdckit
from cdckit.query.analyses import ANALYSES, tallies


def test_a_rows_family_messages_count_once(boats):
    rows = boats.table("boats").operations(bucket="1 hour").fetchall()
    assert [row[2:] for row in rows] == [("delete", 1, 0), ("insert", 2, 0), ("update", 3, 1)]
    assert [moment.isoformat() for moment in rows[0][:2]] == ["2026-02-02T02:00:00+00:00", "2026-02-02T03:00:00+00:00"]


def test_messages_of_one_change_count_once_across_files(feed, monkeypatch):
    monkeypatch.setattr(tallies, "SMALLEST_KEPT", 1)
    feed((1, "boats.hull", 1, {"id": 1, "name": "Tern"}))
    store = feed((1, "boats.hire", 1, {"renter": "Ivo"}))
    assert [row[2:4] for row in store.table("boats").operations().fetchall()] == [("insert", 1)]


def test_an_update_changed_nothing_only_if_no_family_did(boats):
    assert boats.sql("select id, second(_ts) from noop_updates('boats')").fetchall() == [(1, 3)]


def test_hot_keys(boats):
    assert [row[:5] for row in boats.table("boats").hot_keys().fetchall()] == [(1, 5, 1, 3, 1), (2, 1, 1, 0, 0)]


def test_largest_and_longest_transactions(shop):
    products = shop.table("products")
    [largest] = products.top_transactions(top=1).arrow().to_pylist()
    assert (largest["updates"], largest["_txn"].rpartition(":")[2]) == (12, "639")
    longest = shop.sql("select max(duration) from transactions() where 'shop.products' in tables").fetchone()
    assert products.top_transactions(rank="duration").relation.project("duration").fetchall()[0] == longest


def test_since_is_exclusive_and_until_inclusive(boats):
    rows = boats.table("boats").operations("2026-02-02 02:40:02", "2026-02-02 02:40:04", dt.timedelta(seconds=1))
    assert [(start.second, op) for start, _, op, *_ in rows.fetchall()] == [(3, "update"), (4, "update")]


def test_the_default_bucket_suits_the_range(shop):
    def width(*span):
        start, end, *_ = shop.table("orders").operations(*span).fetchone()
        return end - start

    assert width() == dt.timedelta(hours=1)
    assert width("2026-03-04 14:00", "2026-03-04 15:00") == dt.timedelta(minutes=1)


def test_changes_with_no_time_share_one_bucket(feed):
    store = feed((None, "boats", 1, {"id": 1}), (None, "boats", 2, {"id": 2}))
    assert store.table("boats").operations().fetchall() == [(None, None, "insert", 2, 0)]


def test_every_analysis_is_a_table_function_and_copes_with_an_empty_range(shop):
    for name in (analysis.__name__ for analysis in ANALYSES):
        for since in ("2026-03-04", "2026-03-09"):
            in_sql = shop.sql(f"from {name}('orders', since => '{since}')")
            assert in_sql.fetchall() == getattr(shop.table("orders"), name)(since).fetchall()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("operations", {"bucket": "often"}, "is not a bucket"),
        ("operations", {"bucket": dt.timedelta(0)}, "is not a bucket"),
        ("top_transactions", {"rank": "size"}, "cannot be ranked"),
        ("hot_keys", {"top": "five"}, "positive number"),
    ],
)
def test_bad_options(boats, method, options, message):
    with pytest.raises(cdckit.BadQuery, match=message):
        getattr(boats.table("boats"), method)(**options)
