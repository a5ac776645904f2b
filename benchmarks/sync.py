"""Syncing: 10,000 changes merged into a table of 2 million rows in a DuckDB file, beside reloading that table."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import duckdb

import cdckit
from benchmarks import churn, report
from benchmarks.churn import ROWS, TABLE, Mark
from benchmarks.logs import MB

CHANGES = 10_000
_SUMS = "count(*), sum(hash(COLUMNS(*)))"


def merge(runs: int) -> None:
    """The history is kept short, which makes a reload as quick as it can be."""
    with tempfile.TemporaryDirectory() as scratch:
        store, target = cdckit.open(Path(scratch) / "store.cdc"), Path(scratch) / "warehouse.duckdb"
        marks = _capture_in_steps(store, Path(scratch))
        mark, merges, reloads = next(marks), [], []
        store.sync(target)
        for run in range(runs):
            synced, mark = mark, next(marks)
            merges.append((*_timed(store, target, "merge"), mark.changes - synced.changes))
            reloads.append(_timed(store, target.with_stem(f"reloaded{run}"), "create"))
        _check(store, target)
        hidden = _merge_without_older_files(store, target, marks)
    (ours, staged, changes), (theirs, rows) = min(merges), min(reloads)
    table = [
        ["load the table into a new file", f"{rows:,}", f"{theirs:.2f}", "", ""],
        [
            *(f"merge {changes:,} changes", f"{staged:,}", f"{ours:.2f}", f"{theirs / ours:.1f}x"),
            report.target("at least 10x", theirs >= 10 * ours),
        ],
        [
            "merge with every older file of the table removed",
            "",
            "",
            "",
            report.target("reads only the changes", hidden),
        ],
    ]
    report.table("`sync()` to a DuckDB file", ["work", "rows staged", "seconds", "against a reload", "target"], table)


PARTS = {"merge": merge}


def _capture_in_steps(store: cdckit.Store, folder: Path) -> Iterator[Mark]:
    """Let a copy of the recorded log grow, first to the full table and then by at least CHANGES at a time."""
    history = churn.recorded()
    mark = history.after(ROWS)
    name = mark.position.partition(":")[0]
    with (history.folder / name).open("rb") as recorded, (folder / name).open("wb") as copy:
        while True:
            while left := int(mark.position.partition(":")[2]) - recorded.tell():
                copy.write(recorded.read(min(left, 16 * MB)))
            copy.flush()
            store.capture(folder / name)
            yield mark
            mark = history.after(mark.changes + CHANGES)


def _timed(store: cdckit.Store, target: Path, action: str) -> tuple[float, int | None]:
    start = time.perf_counter()
    done = store.sync(target, include=TABLE).tables[TABLE]
    seconds = time.perf_counter() - start
    if done.action != action:
        raise SystemExit(f"Expected a {action}, but got a {done.action}: {done.reason}")
    return seconds, done.rows


def _check(store: cdckit.Store, target: Path) -> None:
    with duckdb.connect(target) as connection:
        found = connection.sql(f"SELECT {_SUMS} FROM {TABLE.partition('.')[2]}").fetchall()
    if found != store.sql(f"SELECT {_SUMS} FROM {TABLE}").fetchall():
        raise SystemExit("Wrong answer: the synced table differs from as_of()")


def _merge_without_older_files(store: cdckit.Store, target: Path, marks: Iterator[Mark]) -> bool:
    older = list(store.path.rglob("*.parquet"))
    next(marks)
    for file in older:
        file.unlink(missing_ok=True)
    try:
        _timed(store, target, "merge")
    except cdckit.StoreError:
        return False
    return True
