import datetime as dt
import json

import pytest

import cdckit
from cdckit.widgets import Diff, Families, Operations, RowHistory, TimeTravel
from cdckit.widgets.reads import condition
from tests.analyses.cases import captured
from tests.widgets.screen import ACCIDENT, assert_code_reproduces, cells, texts


def millis(text):
    return dt.datetime.fromisoformat(f"{text}Z").timestamp() * 1000


def test_from_the_timeline_to_a_transaction_to_a_row(shop):
    app = shop.explore()
    assert app.toolbar.table == "shop.orders"
    app.toolbar.picker.value = "shop.products"
    operations = app.view
    operations.brush(millis("2026-03-04 13:00:20"), millis("2026-03-04 14:59:50"))
    assert app.toolbar.span == {"since": "2026-03-04 13:00:00", "until": "2026-03-04 15:00:00"}

    operations.list.click(0)
    assert ACCIDENT in operations.heading.text
    assert operations.statement.text == "UPDATE products SET price = 9.99"
    assert cells(operations.rows, "price")[0] == {"text": "9.99", "old": {"text": "25.40"}}
    assert "old" not in cells(operations.rows, "stock")[0]
    assert app.result.relation.project("_txn").distinct().fetchall() == [(ACCIDENT,)]
    assert_code_reproduces(operations)

    operations.rows.click(6)
    assert app.view is app.row_history
    assert cells(app.view.blame, "_txn")[2]["title"] == ACCIDENT
    assert set(texts(app.view.history, "name")) == {"Milk jug"}
    assert_code_reproduces(app.view)

    app.tabs.value = "Diff"
    assert texts(app.view.grid, "price") == ["9.99"] * 12
    app.toolbar.zoom_out()
    assert app.toolbar.span == {"since": None, "until": None}
    assert "last transaction" in app.view.totals.text


def test_a_transaction_shows_its_rows_in_other_tables(shop):
    view = Operations(shop, "orders")
    view.list.click(0)
    assert view.tables.options == ("shop.orders", "shop.order_items")
    view.tables.value = "shop.order_items"
    txn = view.list.records[0]["_txn"]
    assert view.result.fetchall() == shop.sql(f"from changes('order_items') where _txn = '{txn}'").fetchall()
    assert_code_reproduces(view)


def test_another_source_does_not_hide_a_transactions_sql(shop, tmp_path):
    (tmp_path / "notes.ndjson").write_text('{"after": {"id": 1}, "key": [1], "topic": "notes"}\n')
    shop.capture(tmp_path / "notes.ndjson")
    view = Operations(shop, "products")
    view.list.click(0)
    assert view.statement.text == "UPDATE products SET price = 9.99"
    with pytest.raises(cdckit.BadQuery, match="no source 'nowhere'"):
        shop.transactions(source="nowhere")


def test_time_travel_steps_by_transaction(shop):
    view = TimeTravel(shop, "products", at="2026-03-04 14:07:31")
    assert texts(view.grid, "price")[0] == "25.40"
    view.next.click()
    assert texts(view.grid, "price") == ["9.99"] * 12
    assert view.step.text == "12 updates"
    view.previous.click()
    assert texts(view.grid, "price")[0] == "25.40"
    view.slider.value = 1
    assert (view.grid.page["total"], view.previous.disabled) == (0, True)
    view.at_box.value = ACCIDENT
    assert "14:07:31.482113" in view.heading.text
    view.toolbar.zoom(None, "2026-03-03")
    view.at_box.value = ACCIDENT
    assert view.heading.text == "After the range"
    assert_code_reproduces(view)


def test_the_grid_pages_sorts_and_filters(shop):
    view = TimeTravel(shop, "orders")
    grid = view.grid
    assert (grid.page["total"], len(grid.page["rows"])) == (326, 12)
    grid.turn(10**6)
    assert (grid.page["offset"], texts(grid, "id")[-1]) == (324, "341")
    grid.filter("status", "SHIP")
    grid.filter("total", ">= 100")
    grid.sort("total")
    grid.sort("total")
    wanted = shop.sql("select total from orders where status = 'shipped' and total >= 100 order by 1 desc").fetchall()
    assert view.result.relation.project("total").fetchall() == wanted
    assert texts(grid, "total") == [str(total) for (total,) in wanted[:12]]
    assert_code_reproduces(view)
    view.previous.click()
    assert "order by" in view.code
    grid.filter("total", "cheap")
    assert "cannot be used" in grid.page["empty"]
    grid.filter("total", "")
    assert grid.page["total"] > len(wanted)


def test_families(boats):
    view = Families(boats, "boats")
    assert set(texts(view.families, "family")) == {"hull", "hire"}
    assert "fewer bytes" in view.verdict.text
    view.measure.value = "Bytes"
    assert view.figure.specs[0]["title"] == "Bytes by family"
    assert_code_reproduces(view)


def test_hot_keys_lead_to_the_row(boats):
    app = boats.explore()
    app.view.listing.value = "Changed nothing"
    assert texts(app.view.list, "id") == ["1"]
    app.view.listing.value = "Hot keys"
    app.view.list.click(0)
    assert "has no row" in app.view.blame_heading.text
    assert texts(app.view.history, "_op")[-1] == "delete"


def test_incomplete_history_is_a_banner_over_the_partial_rows(tmp_path):
    view = TimeTravel(captured("binlog/file_missing", tmp_path), "stock")
    assert "log is missing" in view.banner.text
    assert "Capture the missing files" in view.banner.text
    assert "partial=True" in view.code
    assert texts(view.grid, "qty") == ["16", "21"]
    view.at_box.value = "binlog.000003:4"
    assert {cell["title"] for cell in cells(view.grid, "qty")} == {"It may have changed unseen"}
    view.slider.value = 2
    assert not view.banner.text


def test_an_error_shows_in_the_view_until_it_is_put_right(shop):
    view = Operations(shop, "orders", since="yesterday")
    assert "is not a point" in view.error.text
    with pytest.raises(cdckit.BadQuery, match="is not a point"):
        view.result.fetchall()
    view.toolbar.since_box.value = "2030-01-01"
    assert not view.error.text
    assert view.list.page["empty"] == "No transactions in this range"


def test_refresh_picks_up_new_tables_and_commits(feed, tmp_path):
    app = cdckit.open(tmp_path / "feed.cdc").explore()
    assert "no tables yet" in app.view.error.text
    for count in (1, 2):
        feed((count, "boats", count, {"id": count}))
        app.toolbar.refresh()
        assert app.view.list.page["total"] == count


def test_a_feed_with_no_timestamps(feed):
    app = feed((None, "boats", 1, {"id": 1}), (None, "boats", 2, {"id": 2})).explore()
    assert "no timestamps" in json.dumps(app.view.timeline.specs)
    app.view.list.click(1)
    assert texts(app.view.rows, "id") == ["2"]
    assert_code_reproduces(app.view)
    app.tabs.value = "Time travel"
    assert app.view.slider.disabled
    assert texts(app.view.grid, "id") == ["1", "2"]
    app.view.at_box.value = "2026-01-01"
    assert "no timestamps" in app.view.error.text


def test_null_absent_and_empty_differ(feed):
    store = feed((1, "t.a", 1, {"id": 1, "x": None, "y": ""}), (2, "t.b", 2, {"z": "NULL"}))
    view = RowHistory(store, "t", 1)
    assert [cells(view.history, name)[0].get("kind") for name in "xyz"] == ["null", "empty", "absent"]
    view.key_boxes.children[0].value = "2"
    assert cells(view.history, "z") == [{"text": "NULL"}]


def test_odd_names_and_text_stay_text(feed):
    name, text = "a\"b'<i>\\", '<b>"""it\'s</b>\\'
    store = feed((1, "<u>'t", text, {"id": text, name: "x"}), (2, "<u>'t", text, {"id": text, name: text}))
    views = [TimeTravel(store), Diff(store), RowHistory(store, key=text)]
    for view, grid in zip(views, (views[0].grid, views[1].grid, views[2].history), strict=True):
        grid.filter(name, text)
        grid.sort(name)
        assert texts(grid, name) == [text]
        assert_code_reproduces(view)
        assert "<" not in view.footer.code.value


def test_export_saves_what_is_on_screen_and_asks_before_replacing(shop, tmp_path):
    view = TimeTravel(shop, "products")
    view.footer.path.value = str(path := tmp_path / "out.csv")
    view.footer.save()
    assert "Wrote 12 rows" in view.footer.message.text
    view.grid.filter("name", "espresso")
    view.footer.path.value = str(path)
    view.footer.save()
    assert len(path.read_text().splitlines()) == 13
    view.footer.save()
    assert len(path.read_text().splitlines()) == 3
    view.footer.path.value = str(tmp_path / "out.doc")
    view.footer.save()
    assert "Not saved" in view.footer.message.text


@pytest.mark.parametrize(
    "case",
    [
        *(f"binlog/{name}" for name in ("keyless_duplicates", "ddl_odd_names_hidden_columns", "types_times")),
        *("binlog/row_image_minimal_noblob", "debezium/mysql-partitions-truncate", "debezium/postgres-toast"),
        "shards/equal-keys",
    ],
)
def test_every_view_works_on_every_kind_of_table(case, tmp_path):
    app = captured(case, tmp_path).explore()
    operations = app.view
    for index, transaction in enumerate(operations.list.records):
        operations.list.click(index)
        assert not operations.error.text
        assert operations.rows.page["total"] - operations.rows.counts.get("truncate", 0) == transaction["rows"]
    operations.list.click(0)
    operations.rows.click(0)
    assert not app.store.table(app.toolbar.table).key or app.view.history.page["total"]
    for tab in app.tabs.options:
        app.tabs.value = tab
        assert not app.view.error.text
        assert_code_reproduces(app.view)


def test_pages_sorted_by_a_column_with_ties_are_the_result_in_order(shop):
    view = Operations(shop, "orders")
    view.list.sort("rows")
    paged = []
    for offset in range(0, 40, 5):
        view.list.turn(offset)
        paged += [tuple(record.values()) for record in view.list.records]
    assert paged == view.result.fetchall()[:40]


def test_a_filter_that_cannot_be_used_leaves_the_result_as_empty_as_the_screen(shop):
    view = TimeTravel(shop, "products")
    view.grid.filter("price", "cheap")
    assert view.result.fetchall() == view.grid.records == []
    assert_code_reproduces(view)


def test_a_number_in_a_filter_is_not_rounded(shop):
    grid = TimeTravel(shop, "products").grid
    for typed, total in (("> 10.5", 2), ("1.6", 0), ("< 99999999999999999999", 12)):
        grid.filter("id", typed)
        assert grid.page["total"] == total


@pytest.mark.parametrize(
    ("value", "type", "typed"),
    [
        ("unhex('1fab')", "blob", "0x1fab"),
        ("unhex('1fab')", "blob", "= 0x1FAB"),
        ("'2026-03-04 10:11:28Z'::timestamptz", "timestamp with time zone", "2026-03-04 10:11:28Z"),
        ("1.1::float", "float", "1.1"),
    ],
)
def test_a_filter_finds_a_value_as_it_is_shown(shop, value, type, typed):
    assert shop.sql(f"from (select {value} as x) where {condition('x', typed, type)}").fetchall()


@pytest.mark.parametrize("kind", [Operations, Families])
def test_counts_over_a_gap_have_a_banner(kind, tmp_path):
    view = kind(captured("binlog/file_missing", tmp_path), "stock")
    if kind is Operations:
        view.list.click(0)
    assert "log is missing" in view.banner.text
    assert "Capture the missing files" in view.banner.text
    view.toolbar.zoom(None, "2027-01-02 10:49:07.3")
    assert (view.banner.text, view.error.text) == ("", "")


def test_a_row_that_may_lie_in_a_gap_has_a_banner(tmp_path):
    assert "log is missing" in RowHistory(captured("binlog/file_missing", tmp_path), "stock", 999).banner.text


@pytest.mark.parametrize("options", [{"at": "noon"}, {"since": "noon"}])
def test_the_slider_rests_while_a_point_is_wrong(shop, options):
    view = TimeTravel(shop, "products", **options)
    view.next.click()
    view.slider.value = 5
    assert view.slider.disabled
    assert "is not a point" in view.error.text


def test_odd_ranges(shop):
    assert "Swap them" in Operations(shop, "products", "2026-03-05", "2026-03-03").error.text
    assert Operations(shop, "products", until="9999-12-31 23:59:59-05").list.records


def test_a_typed_export_path_stays(shop):
    view = TimeTravel(shop, "products")
    view.footer.path.value = "~no-such-user/mine.csv"
    view.grid.sort("name")
    assert view.footer.path.value == "~no-such-user/mine.csv"
    view.footer.save()
    assert "Not saved" in view.footer.message.text


def test_the_python_of_a_sorted_grid_needs_no_backslashes(shop):
    view = RowHistory(shop, "products", 1)
    view.history.sort("price")
    assert "\\" not in view.code
    assert_code_reproduces(view)
