"""What the views do on tables too large to work out whole for each click, with the limits turned down."""

import threading
from functools import partialmethod

import pytest

from cdckit.query.result import Copier
from cdckit.widgets import Diff, Operations, TimeTravel
from cdckit.widgets.grid import DataGrid
from tests.analyses.conftest import START
from tests.widgets.screen import assert_code_reproduces, texts

KEYS, ROUNDS = 40, 5


@pytest.fixture
def churned(feed, monkeypatch):
    """Each second is a transaction. Every third row is written back as it was."""
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 10)
    monkeypatch.setattr("cdckit.query.analyses.tallies.SMALLEST_KEPT", 1)
    monkeypatch.setattr("cdckit.store.compaction._FULL_ROWS", 1)
    monkeypatch.setattr("cdckit.query.diff._PROBED_ROWS", (3, 25))
    monkeypatch.setattr("cdckit.query.diff._PROBED_CHANGES", (3, 100))
    monkeypatch.setattr("cdckit.query.fronts._RECENT_ROWS", 30)
    monkeypatch.setattr("cdckit.widgets.time_travel._MOST_REPLAYED", 10)
    for turn in range(ROUNDS):
        writes = ((turn * 20 + key // 3, "t", key, {"id": key, "n": turn * (key % 3)}) for key in range(KEYS))
        store = feed(*writes)
    return store


def position(second):
    return f"{START + second}000000000.0000000000"


def test_a_long_diff_shows_its_first_page_before_its_totals(churned):
    whole = Diff(churned, since=position(19))
    whole.grid.wait()
    churned.optimize()
    view = Diff(churned, since=position(18))
    pages = [view.grid.page]  # if its totals are not in yet, the same front comes again, and is not announced
    view.grid.observe(lambda change: pages.append(change.new), "page")
    view.reload()  # whatever was under way is given up
    view.grid.wait()
    assert pages[-2:] == [whole.grid.page | {"total": None}, whole.grid.page]
    assert view.grid.counts == whole.grid.counts == {"update": 26}
    view.reload()
    view.grid.turn(24)
    assert texts(view.grid, "id") == ["37", "38"]
    assert_code_reproduces(view)


@pytest.mark.parametrize("listing", ["Largest transactions", "Longest", "In order"])
def test_every_page_of_transactions_is_in_the_order_of_the_result(churned, listing):
    view, seen = Operations(churned), []
    view.listing.value = listing
    for offset in range(0, view.list.page["total"], view.list.page["size"]):
        view.list.turn(offset)
        seen += view.list.records
    assert [tuple(record.values()) for record in seen] == view.result.fetchall()
    assert len(seen) == ROUNDS * 14


def test_time_travel_offers_to_optimize_a_long_history(churned):
    view = TimeTravel(churned)
    view.slider.value = 30
    view.grid.wait()
    before = view.grid.page
    assert view.advice.layout.display != "none"
    view.advice.children[1].click()
    assert (view.advice.layout.display, view.slider.value, view.grid.page) == ("none", 30, before)


def test_pages_from_either_end_meet(churned):
    grid, seen = TimeTravel(churned).grid, []
    grid.wait()
    for offset in range(0, KEYS, grid.page["size"]):
        grid.turn(offset)
        seen += texts(grid, "id")
    assert seen == [str(key) for key in range(KEYS)]


@pytest.fixture
def held(monkeypatch):
    """Background work does not begin until this is set."""
    go, run = threading.Event(), Copier.run

    def when_set(copier):
        assert threading.current_thread() is threading.main_thread() or go.wait(60)
        return run(copier)

    monkeypatch.setattr(Copier, "run", when_set)
    yield go
    go.set()


def test_a_long_diff_is_paged_before_its_totals_are_there(churned, held, monkeypatch):
    monkeypatch.setattr("cdckit.query.diff._PROBED_CHANGES", (155,))
    grid = Diff(churned, since=position(18)).grid
    grid.turn(12)
    early = grid.page
    held.set()
    grid.wait()
    assert (early["total"], texts(grid, "id")[0]) == (None, "19")
    assert grid.page == early | {"total": 26}


def test_time_travel_shows_a_page_before_the_table_is_rebuilt(churned, held):
    grid = TimeTravel(churned).grid
    early = grid.page
    held.set()
    grid.wait()
    assert early["total"] is None
    assert grid.page == early | {"total": KEYS}


def test_the_timeline_does_not_wait_for_a_long_list_of_transactions(churned, held, monkeypatch):
    monkeypatch.setattr("cdckit.widgets.steps._MOST_GROUPED", 10)
    monkeypatch.setattr(DataGrid, "load", partialmethod(DataGrid.load, once=True))
    view = Operations(churned)
    assert (view.awaited.text, view.list.records) == ("Listing the transactions…", [])
    assert "updates" in view.totals.text
    held.set()
    assert_code_reproduces(view)
    assert (view.awaited.text, view.list.page) == ("", Operations(churned).list.page)
