"""Getting results out: exports beside DuckDB's own COPY, and undo scripts for a million rows."""

import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cdckit
from benchmarks import logs, measure, report
from benchmarks.logs import MB
from cdckit.query import quoting

EXPORT_RATIO = 1.2
UNDO_ROWS, UNDO_SECONDS, UNDO_MEGABYTES = 1_000_000, 15, 1000
COPY_OPTIONS = {"parquet": "FORMAT parquet", "csv": "FORMAT csv, HEADER", "raw-csv": "FORMAT csv, HEADER"}


def export(runs: int) -> None:
    store, rows = _store(), []
    results = {
        "`as_of()` of order items, mostly numbers": store.table("order_items").as_of(),
        "`as_of()` of customers, mostly text": store.table("customers").as_of(),
        "`changes()` of orders": store.table("orders").changes(),
    }
    for label, result in results.items():
        for format, options in COPY_OPTIONS.items():
            path = _scratch() / "export"
            copy = f"COPY (FROM result) TO {quoting.path(path)} ({options})"
            contenders = (
                functools.partial(result.relation.query, "result", copy),
                functools.partial(store.export, result, path, format=format),
            )
            # In turns, so that both meet the same state of the machine.
            theirs, ours = map(min, zip(*([_seconds(c, path) for c in contenders] for _ in range(runs)), strict=True))
            verdict = report.target(f"at most {EXPORT_RATIO}x", ours <= EXPORT_RATIO * theirs)
            size = f"{path.stat().st_size / MB:,.0f}"
            rows.append([label, format, size, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}x", verdict])
    report.table("`export`", ["query", "format", "MB", "`COPY`, s", "`export`, s", "ratio", "target"], rows)


def undo(runs: int) -> None:
    marks = _store().sql("select _position, sum(rows) over (rows unbounded preceding) from transactions()").fetchall()
    total = marks[-1][1]

    def after(rows: int) -> str:
        return next(position for position, so_far in marks if so_far >= rows)

    spans = {
        "the last million changes": (after(total - UNDO_ROWS), after(total)),
        "a million, with a million later ones that stay": (after(total - 2 * UNDO_ROWS), after(total - UNDO_ROWS)),
        "the last three million": (after(total - 3 * UNDO_ROWS), after(total)),
    }
    script, rows = _scratch() / "undo.sql", []
    for label, (since, until) in spans.items():
        command = [measure.CDCKIT, "undo", _store().path, "--since", since, "--until", until, "-o", script]
        timed = "three" not in label
        run = measure.best(runs if timed else 1, functools.partial(measure.command, command))
        with script.open() as file:
            statements = file.readline().split()[-2]
        verdicts = [report.target(f"under {UNDO_SECONDS} s", run.seconds < UNDO_SECONDS)] * timed
        verdicts.append(report.target(f"under {UNDO_MEGABYTES:,} MB", run.peak_bytes < UNDO_MEGABYTES * MB))
        figures = f"{script.stat().st_size / MB:,.0f}", f"{run.seconds:.1f}", f"{run.peak_bytes / MB:,.0f}"
        rows.append([label, statements, *figures, "; ".join(verdicts)])
    header = ["undoing", "statements", "script MB", "seconds", "peak MB", "target"]
    report.table("`cdckit undo`, start-up included", header, rows)


PARTS = {part.__name__: part for part in (undo, export)}

_folder = functools.cache(tempfile.TemporaryDirectory)  # deleted at exit


def _scratch() -> Path:
    return Path(_folder().name)


@functools.cache
def _store() -> cdckit.Store:
    """Captured by another process: a child's peak memory counts what its parent held when it began."""
    measure.command([measure.CDCKIT, "capture", _scratch() / "store.cdc", logs.recorded("large").folder])
    return cdckit.open(_scratch() / "store.cdc")


def _seconds(write: Callable[[], object], path: Path) -> float:
    path.unlink(missing_ok=True)
    start = time.perf_counter()
    write()
    return time.perf_counter() - start
