"""Growth from 2 to 200 million changes: one store, grown in steps. CDCKIT_MILLIONS=20 stops it sooner."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from pathlib import Path

from benchmarks import measure, report
from benchmarks.growth import TABLE, Growth, Mark
from benchmarks.logs import MB, folder_size

MILLION = 1_000_000
STEPS = (2, 6, 20, 60, 200)  # millions of changes
FILE_CHANGES, CAPTURE_CHANGES = 5 * MILLION, 20 * MILLION  # the log is deleted after each capture
SPAN = 10  # transactions in a diff


class _Apart(BaseManager):
    """The log's writer has a process of its own, since a child's peak memory starts at its parent's."""


_Apart.register("Growth", Growth)


def growth(runs: int) -> None:
    steps = [step * MILLION for step in STEPS if step <= int(os.environ.get("CDCKIT_MILLIONS", STEPS[-1]))]
    writing, reading, early = [], [], None
    with tempfile.TemporaryDirectory() as scratch, _Apart() as apart:
        store, log = Path(scratch) / "scale.cdc", apart.Growth(steps[-1])
        for step in steps:
            before = log.mark().changes
            if before and folder_size(store) * step / before > shutil.disk_usage(scratch).free:
                print(f"\nThe disk has no room for {step:,} changes.")
                break
            captures = []
            while (done := log.mark().changes) < step:
                captures.append(_capture(log, store, min(done + CAPTURE_CHANGES, step)))
            last, early = log.mark(), early or log.mark()
            added = last.changes - before
            optimized = measure.command([measure.CDCKIT, "optimize", store])
            extent = [f"{last.changes / MILLION:,.0f}", f"{last.rows / MILLION:,.1f}"]
            writing.append(
                [
                    *extent,
                    f"{added / sum(run.seconds for run in captures) / MILLION:.1f}",
                    f"{max(run.peak_bytes for run in captures) / MB:,.0f}",
                    f"{added / optimized.seconds / MILLION:.1f}",
                    f"{optimized.peak_bytes / MB:,.0f}",
                    *(
                        f"{each / MB:,.0f}"
                        for each in (log.size(), folder_size(store / "events"), folder_size(store / "resolved"))
                    ),
                ]
            )
            reading.append([*extent, *_questions(store, runs, last, early, log.mark(SPAN))])
            print(f"Reached {last.changes:,} changes.", file=sys.stderr)
    extent = ["M changes", "M rows"]
    costs = [
        "capture, M changes/s",
        "peak MB",
        "`optimize()`, M changes/s",
        "peak MB",
        "log MB",
        "events MB",
        "cache MB",
    ]
    report.table("Adding each step's changes", [*extent, *costs], writing)
    asked = ["`as_of().arrow()`, ms", "peak MB", "a sum over it, ms", "`as_of` at the first step, ms"]
    report.table("Asking after `optimize()`", [*extent, *asked, "`history(key)`, ms", "`diff` of 100,000, ms"], reading)


PARTS = {"growth": growth}


def _capture(log: Growth, store: Path, until: int) -> measure.Run:
    with tempfile.TemporaryDirectory() as folder:
        while (done := log.mark().changes) < until:
            log.write(Path(folder), min(done + FILE_CHANGES, until))
        return measure.command([measure.CDCKIT, "capture", store, folder])


def _questions(store: Path, runs: int, *marks: Mark) -> list[str]:
    """In a process of their own, for its peak memory."""
    with tempfile.TemporaryFile() as output:
        run = measure.command([sys.executable, "-m", __name__, store, runs, json.dumps(marks)], stdout=output)
        output.seek(0)
        whole, *others = (f"{seconds * 1000:,.0f}" for seconds in json.load(output))
    return [whole, f"{run.peak_bytes / MB:,.0f}", *others]


def _ask(path: str, runs: int, last: Mark, early: Mark, recent: Mark) -> list[float]:
    """Each answer is checked against what the log's writer kept count of."""
    import pyarrow.compute as pc

    import cdckit

    store = cdckit.open(path)
    table = store.table(TABLE)

    def state(mark: Mark) -> bool:
        rows = table.as_of(mark.position).arrow()
        return (len(rows), pc.sum(rows["cents"]).as_py()) == (mark.rows, mark.cents)

    def diff() -> bool:
        ops = table.diff(recent.position, last.position).arrow()["_op"]
        return (
            pc.sum(pc.equal(ops, "insert")).as_py() - pc.sum(pc.equal(ops, "delete")).as_py() == last.rows - recent.rows
        )

    questions: dict[str, Callable[[], bool]] = {
        "the last state": lambda: state(last),
        "the sum": lambda: store.sql(f"select sum(cents) from {TABLE}").fetchall() == [(last.cents,)],
        "the early state": lambda: state(early),
        "a row's history": lambda: table.history(last.rows // 2).arrow()["_op"][0].as_py() == "insert",
        "the diff": diff,
    }

    def seconds(name: str) -> float:
        start = time.perf_counter()
        if not questions[name]():
            raise SystemExit(f"Wrong answer for {name} after {last.changes:,} changes")
        return time.perf_counter() - start

    return [min(seconds(name) for _ in range(runs)) for name in questions]


if __name__ == "__main__":
    print(json.dumps(_ask(sys.argv[1], int(sys.argv[2]), *(Mark(*mark) for mark in json.loads(sys.argv[3])))))
