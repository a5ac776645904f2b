"""A store that was followed through 10,000 commits, beside one that took the same log in one capture."""

import resource
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import cdckit
from benchmarks import report
from benchmarks.logs import MB, recorded
from benchmarks.measure import RSS_UNIT
from cdckit.sources.live import folders

COMMITS = 10_000


def _follow(store: cdckit.Store, log: Path, growing: Path, commits: int) -> list[list[str]]:
    """Append the log a piece at a time, each once the last is committed."""
    folders._POLL_SECONDS = 0.001
    rows, committed, piece = [], threading.Semaphore(0), -(-log.stat().st_size // commits)
    with store.capture(growing.parent, follow=True) as following, log.open("rb") as content:
        following._session.listeners.append(committed.release)
        started, counted = time.perf_counter(), 0
        for number in range(1, commits + 1):
            with growing.open("ab") as copy:
                copy.write(content.read(piece))
            while not committed.acquire(timeout=1) and not following.wait(0):
                pass
            if number * 10 in (commits * tenth for tenth in (1, 3, 5, 7, 10)):
                each = (time.perf_counter() - started) / (number - counted)
                resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
                files = len(list(store.path.glob("events/*")))
                sizes = (f"{size / MB:,.0f} MB" for size in (resident, peak))
                rows.append([f"{number:,}", f"{each * 1000:.0f} ms", *sizes, str(files)])
                started, counted = time.perf_counter(), number
    return rows


def _queries(store: cdckit.Store) -> dict[str, Callable[[], object]]:
    busiest, first, last = store.sql(
        'select "table", first_change, last_change from tables() order by -changes'
    ).fetchone()
    table, middle = store.table(busiest), first + (last - first) / 2
    return {
        "`as_of()`": lambda: table.as_of().arrow(),
        "`as_of` halfway": lambda: table.as_of(middle).arrow(),
        "`changes()`": lambda: table.changes().arrow(),
        "`diff` of the second half": lambda: table.diff(middle, last).arrow(),
        "`history(key)`": lambda: table.history(50_000).arrow(),
        "`operations()`": lambda: table.operations().arrow(),
        "`transactions()`": lambda: store.transactions().arrow(),
    }


def _seconds(query: Callable[[], object]) -> float:
    started = time.perf_counter()
    query()
    return time.perf_counter() - started


def commits(runs: int, count: int = COMMITS) -> None:
    [log] = recorded("small").files
    with tempfile.TemporaryDirectory(prefix="cdckit-") as scratch:
        followed, bulk, growing = (Path(scratch, name) for name in ("followed", "bulk", "growing"))
        growing.mkdir()
        rows = _follow(cdckit.open(followed), log, growing / log.name, count)
        report.table("While following", ["Commits", "Each", "Memory", "Peak", "Files"], rows)
        cdckit.open(bulk).capture(log)
        rows, pairs = [], [_queries(cdckit.open(path)) for path in (bulk, followed)]
        for name in pairs[0]:
            once, gradual = (min(_seconds(queries[name]) for _ in range(runs)) for queries in pairs)
            ratio = report.target(f"{gradual / once:.1f}x, at most 2x", gradual <= 2 * once)
            rows.append([name, f"{once * 1000:.0f} ms", f"{gradual * 1000:.0f} ms", ratio])
        report.table("Queries afterwards", ["Query", "One capture", "Followed", "Multiple"], rows)


PARTS = {"commits": commits}
