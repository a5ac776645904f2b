"""Capturing changefeeds and Debezium events: speed beside DuckDB, memory, column families and many small files."""

import datetime as dt
import functools
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import measure, report
from benchmarks.feeds_inputs import EVENTS_PER_SMALL_FILE, FEEDS, SMALL_FILES, START, small_files, written
from benchmarks.measure import CDCKIT, Run, best

MB = 1_000_000
MANY_TABLES = ("changefeed-tables", "alike-tables", "mysql-tables")
WARM_UP = 6_000  # events
TEN_MILLION_MESSAGES = 4_200_000  # events, each with two or four families


def speed(runs: int) -> None:
    rows = []
    for name in ("changefeed", "families", "mysql", "postgres", "schemas", "kcat", *MANY_TABLES):
        feed, path = FEEDS[name], written(name)
        ours = best(runs, functools.partial(_timed, "capture", name))
        duckdb = _timed("copy", name)
        multiple = duckdb.seconds / ours.seconds
        goals = [("at least", 2)] if name in ("schemas", "kcat") else [("at least", 1), ("aim", 2)]
        verdict = "; ".join(report.target(f"{word} {least}x", multiple >= least) for word, least in goals)
        size, rate = f"{path.stat().st_size / MB:,.0f}", f"{feed.events / ours.seconds:,.0f}"
        rows.append(
            [feed.about, size, f"{ours.seconds:.2f}", rate, f"{duckdb.seconds:.2f}", f"{multiple:.1f}x", verdict]
        )
    header = ["feed", "MB", "`store.capture`, s", "events/s", "DuckDB's COPY, s (one run)", "multiple", "target"]
    report.table("A million events, 2% of them repeats", header, rows)


def memory(runs: int) -> None:
    rows = []
    for name, events in (("changefeed-tenfold", None), ("postgres-tenfold", None), ("families", TEN_MILLION_MESSAGES)):
        feed, path = FEEDS[name], written(name, events)
        with tempfile.TemporaryDirectory() as scratch:
            key = ["--key", feed.key] if feed.key else []
            run = measure.command([CDCKIT, "capture", Path(scratch) / "store", path, *key])
        verdict = report.target("under 1,500 MB", run.peak_bytes < 1500 * MB)
        size = f"{path.stat().st_size / MB:,.0f}"
        rows.append([feed.about, size, f"{run.seconds:.1f}", f"{run.peak_bytes / MB:,.0f}", verdict])
    report.table("Ten million messages, one run", ["feed", "MB", "seconds", "peak RSS, MB", "target"], rows)


def families(runs: int) -> None:
    one, four = (_ask("as_of", name, runs) for name in ("changefeed", "families"))
    labels = ("the first after capture", "the next, at an earlier time", "later ones")
    rows = [
        [
            label,
            f"{single:.2f}",
            f"{split:.2f}",
            f"{split / single:.1f}x",
            report.target("at most 2x", split <= 2 * single),
        ]
        for label, single, split in zip(labels, one, four, strict=True)
    ]
    header = ["`as_of` to Arrow", "one family, s", "four families, s", "multiple", "target"]
    report.table("The same 200,000 rows and million changes", header, rows)


def files(runs: int) -> None:
    first, again, read = _ask("folder", small_files())
    rows = [
        ["the whole folder", f"{first:.2f}", f"{SMALL_FILES:,}", ""],
        ["again, with one more file", f"{again:.2f}", f"{read:,.0f}", report.target("reads only that file", read == 1)],
    ]
    title = f"{SMALL_FILES:,} cloud-storage files of {EVENTS_PER_SMALL_FILE} messages"
    report.table(title, ["capture", "seconds", "files read", "target"], rows)


PARTS = {part.__name__: part for part in (speed, memory, families, files)}


def _ask(work: str, *arguments: str | int | Path) -> list[float]:
    """Run one of the functions below in a process of its own."""
    with tempfile.TemporaryFile() as output:
        measure.command([sys.executable, "-m", "benchmarks.feeds", work, *arguments], stdout=output)
        output.seek(0)
        return json.loads(output.readlines()[-1])


def _timed(work: str, name: str) -> Run:
    return Run(_ask(work, name)[0], 0)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _warm_store(scratch: Path, name: str):
    """A new store, in a process that has loaded its kernels."""
    import cdckit

    with cdckit.open(scratch / "warm") as store:
        store.capture(written(name, WARM_UP), key=FEEDS[name].key)
        store.table(FEEDS[name].table).as_of().arrow()
    return cdckit.open(scratch / "store")


def _capture(scratch: Path, name: str) -> list[float]:
    store = _warm_store(scratch, name)
    return [_seconds(lambda: store.capture(written(name), key=FEEDS[name].key))]


def _copy(scratch: Path, name: str) -> list[float]:
    import duckdb

    copy = f"COPY (FROM read_json('{written(name)}', sample_size=-1)) TO '{scratch / 'x.parquet'}'"
    return [_seconds(lambda: duckdb.sql(copy))]


def _as_of(scratch: Path, name: str, runs: str) -> list[float]:
    store = _warm_store(scratch, name)
    store.capture(written(name))
    points = [None, dt.datetime.fromtimestamp(START + 200, dt.UTC), *[None] * int(runs)]  # the feed lasts 330 s
    times = [_seconds(lambda at=at: store.table(FEEDS[name].table).as_of(at).arrow()) for at in points]
    return [*times[:2], min(times[2:])]


def _folder(scratch: Path, source: str) -> list[float]:
    store, folder = _warm_store(scratch, "changefeed"), shutil.copytree(source, scratch / "bucket")
    last = max(folder.iterdir())
    last.rename(aside := scratch / last.name)
    first = _seconds(lambda: store.capture(folder))
    aside.rename(last)
    again = store.capture(folder)
    return [first, again.seconds, again.files]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps(globals()[f"_{sys.argv[1]}"](Path(directory), *sys.argv[2:])))
