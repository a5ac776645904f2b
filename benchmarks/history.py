"""Asking about the past: as_of, history and diff on 20 million changes to 2 million rows, beside the textbook query."""

import functools
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

import cdckit
from benchmarks import churn, report
from benchmarks.churn import CHANGES, ROWS, TABLE, Mark
from benchmarks.logs import MB, folder_size
from benchmarks.textbook import Textbook

# Shares of the log; odd ones, so as not to land on checkpoints. The table has its full size from a tenth on.
INSTANTS = (0.0002, 0.005, 0.025, 0.05, 0.1, 0.11, 0.15, 0.23, 0.37, 0.43, 0.47, 0.71, 0.97, 1)
PAGE_BYTES = 4096
LONG_HISTORY = 9_000_000
SPAN_START, SHORT_SPAN = 0.61, 40_000
KEYS = (0.3, 0.7, 1)  # shares of the first rows; the later a row, the more often it changes
LOOKUP_SECONDS = 0.1

_Answer = TypeVar("_Answer")


def captured(runs: int) -> None:
    last = _history().marks[-1]
    ours, theirs = _as_of(_captured(), last, None, runs), _textbook_state(last, runs)[0]
    verdict = report.target("at least 2x", theirs >= 2 * ours)
    rows = [["textbook `QUALIFY row_number()`", f"{theirs:.2f}", "", ""]]
    rows.append(["`as_of().arrow()`", f"{ours:.2f}", f"{theirs / ours:.1f}x", verdict])
    title = f"Straight after capture ({last.changes:,} changes, {last.rows:,} rows)"
    report.table(title, ["query", "seconds", "against the textbook", "target"], rows)


def optimized(runs: int) -> None:
    store, seconds = _optimized()
    sizes = [f"{folder_size(each.path) / MB:,.0f}" for each in (_captured(), store)]
    report.table("`optimize()`", ["seconds", "store MB before", "store MB after"], [[f"{seconds:.1f}", *sizes]])

    rows, times, ratios = [], [], []
    for mark in map(_mark, INSTANTS):
        theirs = _textbook_state(mark, runs)[0]
        ours = [_as_of(store, mark, point, runs) for point in (mark.time, mark.position)]
        times += [max(ours)] * (mark.changes >= LONG_HISTORY)
        ratios.append(theirs / max(ours))
        shown = (f"{each * 1000:,.1f}" for each in (theirs, *ours))
        rows.append([f"{mark.changes:,}", f"{mark.rows:,}", *shown, f"{ratios[-1]:.1f}x"])
    header = ["changes so far", "rows", "textbook, ms", "by time, ms", "by position, ms", "against the textbook"]
    report.table("`as_of(...).arrow()` after `optimize()`", header, rows)

    worst, growth = min(ratios), max(times) / times[0]
    speed = f"{report.target('at least 6x', worst >= 6)}; {report.target('aim 15x', worst >= 15)}"
    longer = f"slowest over the first, as the history grows from {LONG_HISTORY:,} changes"
    rows = [
        ["worst against the textbook", f"{worst:.1f}x", speed],
        [longer, f"{growth:.1f}x", report.target("at most 2x", growth <= 2)],
    ]
    report.table("Over those instants", ["figure", "ratio", "target"], rows)


def lookups(runs: int) -> None:
    store, mark = _optimized()[0], _mark(SPAN_START)

    def history(key: int) -> tuple[float, int]:
        seconds, found = _best(runs, lambda: store.table(TABLE).history(key).fetchall())
        _agree(f"the changes to row {key}", len(found), _textbook().count("*", f"id = {key}"))
        return seconds, len(found)

    def one_key(key: int) -> tuple[float, int]:
        seconds, found = _best(runs, lambda: store.sql(f"from {TABLE} where id = {key}", at=mark.time).fetchall())
        _agree(f"the rows with id {key}", len(found), 1)
        return seconds, len(found)

    rows = []
    for label, lookup in {"`history(key)`": history, "`sql('from t where id = ...', at=...)`": one_key}.items():
        seconds, count = max(lookup(int(share * ROWS)) for share in KEYS)
        verdict = report.target(f"under {LOOKUP_SECONDS * 1000:.0f} ms", seconds < LOOKUP_SECONDS)
        rows.append([label, f"{count:,}", f"{seconds * 1000:,.0f}", verdict])
    report.table(f"One key after `optimize()`, the slowest of {len(KEYS)}", ["query", "rows", "ms", "target"], rows)


def diff(runs: int) -> None:
    table, start = _optimized()[0].table(TABLE), _mark(SPAN_START)

    def measure(span: int) -> tuple[float, list[str]]:
        end = _history().after(start.changes + span)
        seconds, found = _best(runs, lambda: table.diff(start.position, end.position).arrow())
        # In this log no row comes and goes, or changes and changes back, within a span.
        touched = _textbook().count("DISTINCT id", f"seq > {start.changes} AND seq <= {end.changes}")
        _agree(f"the diff from {start.position} to {end.position}", len(found), touched)
        return seconds, [f"{end.changes - start.changes:,}", f"{len(found):,}", f"{seconds * 1000:,.0f}"]

    (short, short_row), (long, long_row) = measure(SHORT_SPAN), measure(10 * SHORT_SPAN)
    rows = [[*short_row, report.target("at most half the time of the longer", 2 * short <= long)], [*long_row, ""]]
    report.table("`diff(start, end).arrow()` after `optimize()`", ["changes in the span", "rows", "ms", "target"], rows)


PARTS = {part.__name__: part for part in (captured, optimized, lookups, diff)}

_history = functools.cache(churn.recorded)
_scratch = functools.cache(tempfile.TemporaryDirectory)  # deleted at exit


def _mark(share: float) -> Mark:
    return _history().after(int(share * CHANGES))


@functools.cache
def _captured() -> cdckit.Store:
    store = cdckit.open(Path(_scratch().name) / "captured.cdc")
    store.capture(_history().folder)
    return store


@functools.cache
def _optimized() -> tuple[cdckit.Store, float]:
    """A copy, so that the parts can run in any order, and the time that `optimize()` took."""
    store = cdckit.open(shutil.copytree(_captured().path, Path(_scratch().name) / "optimized.cdc"))
    return store, _best(1, store.optimize)[0]


@functools.cache
def _textbook() -> Textbook:
    return Textbook(_history().folder.with_name("changes.parquet"), _captured().table(TABLE))


@functools.cache
def _textbook_state(mark: Mark, runs: int) -> tuple[float, tuple[object, ...]]:
    seconds, state = _best(runs, functools.partial(_textbook().state, mark.changes))
    _agree(f"the textbook's rows at {mark.position}", len(state), mark.rows)
    return seconds, _digest(state)


def _as_of(store: cdckit.Store, mark: Mark, point: str | None, runs: int) -> float:
    seconds, state = _best(runs, lambda: _touched(store.table(TABLE).as_of(point).arrow()))
    _agree(f"the state at {point or 'the end'}", _digest(state), _textbook_state(mark, runs)[1])
    return seconds


def _touched(state: pa.Table) -> pa.Table:
    """Read a byte of every page of memory, so that rows which are only mapped pay for being brought in."""
    for buffer in (each for column in state.columns for chunk in column.chunks for each in chunk.buffers() if each):
        bytes(memoryview(buffer)[::PAGE_BYTES])
    return state


def _digest(state: pa.Table) -> tuple[object, ...]:
    """The number of rows never changes, so sum what inserts, deletes and updates do change."""
    moments = pc.bit_wise_and(state["updated_at"].cast(pa.int64()), 0xFFFFFFFF)
    return len(state), pc.sum(state["id"]).as_py(), pc.sum(moments).as_py()


def _agree(subject: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"Wrong answer for {subject}: {found}, where {expected} was expected")


def _best(runs: int, ask: Callable[[], _Answer]) -> tuple[float, _Answer]:
    """The quickest time, and the last answer."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        answer = ask()
        times.append(time.perf_counter() - start)
    return min(times), answer
