"""The explorer on 20 million changes: opening it, and each interaction, as the kernel spends on them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cdckit
from benchmarks import churn, report
from benchmarks.recut import into_small_transactions
from cdckit.widgets import Explorer

OPEN_SECONDS, ANSWER_SECONDS = 3, 0.5

# A kernel has IPython loaded before the first cell runs. The time is of everything in that cell.
_OPEN = """
import sys, time, IPython
start = time.perf_counter()
import cdckit
view = cdckit.open(sys.argv[1]).explore().view
opened = time.perf_counter() - start
view.wait()
print([opened, time.perf_counter() - start])
"""

Interaction = tuple[str, Callable[[], object]]


def large(runs: int) -> None:
    with _captured() as store:
        _measure(store, runs, f"{len(churn.recorded().marks):,} transactions")


def small(runs: int) -> None:
    with _captured() as store:
        _measure(store, runs, f"{into_small_transactions(store.path):,} transactions")


PARTS = {part.__name__: part for part in (large, small)}


@contextmanager
def _captured() -> Iterator[cdckit.Store]:
    with tempfile.TemporaryDirectory() as scratch, cdckit.open(Path(scratch) / "history.cdc") as store:
        store.capture(churn.recorded().folder)
        yield store


def _measure(store: cdckit.Store, runs: int, title: str) -> None:
    """Before `optimize()` there is one run, since a second would find what the first one kept."""
    openings = {"the first time, straight after capture": _opening(store, 1), "again": _opening(store, 1)}
    before = interactions(store)
    store.optimize()
    openings["after `optimize()`"] = _opening(store, runs)
    after = [interactions(store) for _ in range(runs)]
    rows = [
        [when, f"{seconds:.2f}", report.target(f"under {OPEN_SECONDS} s", seconds < OPEN_SECONDS), f"{listed:.2f}"]
        for when, (seconds, listed) in openings.items()
    ]
    header = ["when", "seconds", "target", "until its transactions are listed too"]
    report.table(f"{title}: opening the app in a new process, imports included", header, rows)
    rows = [[label, _shown(before[label]), _shown(min(run[label] for run in after))] for label in before]
    title = f"{title}: interactions in ms, bold where not under {ANSWER_SECONDS * 1000:.0f}"
    report.table(title, ["interaction", "straight after capture", "after `optimize()`"], rows)


def _shown(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds < ANSWER_SECONDS else f"**{seconds * 1000:,.0f}**"


def interactions(store: cdckit.Store) -> dict[str, float]:
    explorer, times = store.explore(), {}
    for label, act in _session(explorer):
        start = time.perf_counter()
        act()
        times[label] = time.perf_counter() - start
        if explorer.view.error.text:
            raise SystemExit(f"{label} failed: {explorer.view.error.text}")
    return times


def _opening(store: cdckit.Store, runs: int) -> list[float]:
    return min(json.loads(subprocess.check_output([sys.executable, "-c", _OPEN, store.path])) for _ in range(runs))


def _session(explorer: Explorer) -> Iterator[Interaction]:
    def setting(control: object, value: object) -> Callable[[], None]:
        return lambda: setattr(control, "value", value)

    operations, tabs, toolbar = explorer.view, explorer.tabs, explorer.toolbar
    buckets = operations.results["timeline"].fetchall()
    start, end = (1000 * moment.timestamp() for moment in (buckets[0][0], buckets[-1][1]))
    yield "refresh", toolbar.refresh
    yield "list the longest transactions", setting(operations.listing, "Longest")
    yield "go to the last page of them", lambda: operations.list.turn(churn.CHANGES)
    yield "open a transaction", lambda: operations.list.click(0)
    yield "turn a page of its rows", lambda: operations.rows.turn(12)
    yield "list the updates that changed nothing", setting(operations.listing, "Changed nothing")
    yield "list the hot keys of all changes", setting(operations.listing, "Hot keys")
    yield "open a row's history and blame", lambda: operations.list.click(0)
    yield "open Families", setting(tabs, "Families")
    yield "switch to bytes", setting(explorer.view.measure, "Bytes")
    yield "count the rows touched by all changes", explorer.view.count_button.click
    yield "open Time travel", setting(tabs, "Time travel")
    travel = explorer.time_travel
    yield "move the slider", setting(travel.slider, travel.slider.max * 47 // 100)
    yield "next transaction", travel.next.click
    yield "type a time", setting(travel.at_box, str(buckets[len(buckets) * 7 // 10][0]))
    yield "(the rest of that table, which may follow in the background)", travel.grid.wait
    yield "turn a page", lambda: travel.grid.turn(12)
    yield "go to the last page", lambda: travel.grid.turn(churn.ROWS)
    yield "sort by a number", lambda: travel.grid.sort("total")
    yield "filter by text", lambda: travel.grid.filter("status", "paid")
    yield "open Diff on the last transaction", setting(tabs, "Diff")
    tabs.value, operations.listing.value = "Operations", "Largest transactions"
    middle, length = (start + end) / 2, end - start
    yield "brush a third of the timeline", lambda: operations.brush(middle, middle + length / 3)
    yield "Diff of that third", setting(tabs, "Diff")
    yield "turn a page of that diff", lambda: explorer.view.grid.turn(12)
    yield "(its totals, which follow in the background)", explorer.view.grid.wait
    yield "Families of that third", setting(tabs, "Families")
    tabs.value = "Operations"
    yield "brush a hundredth", lambda: operations.brush(middle, middle + length / 100)
    yield "Diff of that hundredth", setting(tabs, "Diff")
    explorer.view.grid.wait()
    yield "Families of that hundredth", setting(tabs, "Families")
