"""Every feature once, on inputs of many shapes, to show where one is far slower than on the others."""

import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cdckit
from benchmarks import measure, report
from benchmarks.shapes_inputs import inputs

LIMIT_SECONDS = 4

_ANALYSES = ("operations", "hot_keys", "top_transactions", "families", "column_activity", "suggest_families")
_UNDONE = 0.1  # of the busiest table's changes

Feature = tuple[str, Callable[[], object] | None]  # nothing to call where the shape rules it out


def features(_runs: int) -> None:
    """Features run in turn on one store, so each finds what those before it have cached."""
    shapes = inputs()
    _row(next(iter(shapes.values())))  # loads the kernels and the libraries
    rows = {}
    for about, source in shapes.items():
        rows[about] = _row(source)
        print(about, rows[about], file=sys.stderr)
    title = f"Seconds for one run, stopped after {LIMIT_SECONDS}. A feature of one table is timed on the busiest"
    report.table(title, ["shape", *rows[about]], ([about, *row.values()] for about, row in rows.items()))


PARTS = {"features": features}


def _row(source: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch, cdckit.open(Path(scratch) / "store.cdc") as store:
        start = time.perf_counter()
        store.capture(source)
        seconds = time.perf_counter() - start
        row = {"rows": f"{sum(store.tables().arrow()['changes'].to_pylist()):,}", "capture": f"{seconds:.2f}"}
        return row | {name: _timed(call) if call else "no key" for name, call in _features(store, Path(scratch))}


def _features(store: cdckit.Store, scratch: Path) -> Iterator[Feature]:
    [(name,)] = store.sql('select "table" from tables() order by changes desc, 1 limit 1').fetchall()
    table = store.table(name)
    yield "as_of", lambda: table.as_of().arrow()
    yield "changes", lambda: table.changes().arrow()
    changes = table.changes().relation.select("_position", *(table.key or ())).to_arrow_table()
    middle, late = (changes[0][int(len(changes) * share)].as_py() for share in (0.5, 1 - _UNDONE))
    key = changes.drop_columns("_position").slice(len(changes) // 2, 1).to_pylist()
    yield "diff", lambda: table.diff(middle).arrow()
    yield "history", (lambda: table.history(key[0]).arrow()) if table.key else None
    yield "versions", (lambda: table.versions().arrow()) if table.key else None
    yield "transactions", lambda: store.transactions().arrow()
    yield "analyses", lambda: [getattr(table, analysis)().arrow() for analysis in _ANALYSES]
    yield "export", lambda: store.export(table, scratch / "table.parquet")
    yield "undo", lambda: store.undo(since=late, tables=name, partial=True, dialect="mysql")
    yield "sync", lambda: store.sync(scratch / "copy.duckdb")
    yield "report", lambda: store.report(scratch / "report.html")
    yield "verify", store.verify
    yield "command", lambda: measure.command([measure.CDCKIT, "as-of", store.path, name])
    opened = []
    yield "explorer", lambda: (opened.append(store.explore(name)), opened[0].view.wait(), _check(opened[0]))
    yield "Families", lambda: (setattr(opened[0].tabs, "value", "Families"), _check(opened[0]))
    yield "optimize", store.optimize


def _check(explorer: "cdckit.widgets.Explorer") -> None:
    if explorer.view.error.text:
        raise SystemExit(f"The explorer failed: {explorer.view.error.text}")


def _timed(call: Callable[[], object]) -> str:
    """The limit acts as Ctrl-C does, so it waits for a query that is still being planned."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.perf_counter()
    try:
        signal.alarm(LIMIT_SECONDS)
        call()
    except BaseException:  # DuckDB reports an interruption in several ways
        if time.perf_counter() - start < LIMIT_SECONDS:
            raise
    finally:
        signal.alarm(0)
    seconds = time.perf_counter() - start
    return f"{seconds:.2f}" if seconds < LIMIT_SECONDS else f"**over {LIMIT_SECONDS}**"
