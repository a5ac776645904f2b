"""Capturing binlog files: speed beside the peers, store size, memory and start-up."""

import functools
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks import measure, report
from benchmarks.logs import MB, Log, folder_size, recorded
from benchmarks.measure import CDCKIT, Run, best
from tests.servers import Server

# The least multiple of mysqlbinlog's speed that is required, and the one aimed for.
SPEED_TARGETS = {"small": (6, 10), "large": (4, 6)}
REPLICATION_ROWS = 150_000  # the whole log would take it minutes
QUERY = "select status, count(*), sum(total) from bench.orders group by status"


def speed(runs: int) -> None:
    for name, multiples in SPEED_TARGETS.items():
        log = recorded(name)
        ours, _ = _capture(name, runs)
        whole_command = best(runs, functools.partial(_capture_command, log.folder))
        mysqlbinlog, replication = _peers(log, runs)
        rates = {
            "`store.capture`": log.rows / ours.seconds,
            "`cdckit capture`, the whole command": log.rows / whole_command.seconds,
            "`mysqlbinlog -v`, to /dev/null": log.rows / mysqlbinlog.seconds,
            f"mysql-replication, scaled from {replication.rows:,} rows": replication.rows / replication.seconds,
        }
        rows = [
            [label, f"{log.rows / rate:.2f}", f"{rate:,.0f}", f"{rate * mysqlbinlog.seconds / log.rows:.2f}x", ""]
            for label, rate in rates.items()
        ]
        rows[0][-1] = "; ".join(
            report.target(f"{word} {multiple}x", mysqlbinlog.seconds >= multiple * ours.seconds)
            for word, multiple in zip(("at least", "aim"), multiples, strict=True)
        )
        title = f"{log.about} ({log.size / MB:,.0f} MB, {log.rows:,} rows)"
        report.table(title, ["contender", "seconds", "rows/s", "against mysqlbinlog", "target"], rows)


def size(runs: int) -> None:
    rows = []
    for name in SPEED_TARGETS:
        log = recorded(name)
        _, stored = _capture(name, runs)
        verdict = report.target("at most 1/8", stored * 8 <= log.size)
        rows.append([log.about, f"{log.size / MB:,.0f}", f"{stored / MB:,.1f}", f"1/{log.size / stored:.1f}", verdict])
    report.table("Store size", ["log", "log MB", "store MB", "store over log", "target"], rows)


def shapes(runs: int) -> None:
    rows = []
    for name, ordinary in {"wide-small": "small", "wide-large": "large", "spread-small": "small"}.items():
        rate = _bytes_per_second(name, runs)
        share = rate / _bytes_per_second(ordinary, runs)
        verdict = report.target("at least a third", share >= 1 / 3)
        rows.append([recorded(name).about, f"{rate / MB:,.0f}", f"{share:.0%}", verdict])
    report.table("Wide tables and many tables", ["log", "MB/s", "of the ordinary log", "target"], rows)


def formats(runs: int) -> None:
    rows = []
    for name in ("small", "compressed-small", "minimal-small", "large", "compressed-large", "minimal-large"):
        log = recorded(name)
        run, _ = _capture(name, runs)
        rows.append([log.about, f"{_bytes_per_second(name, runs) / MB:,.0f}", f"{log.rows / run.seconds:,.0f}"])
    report.table("Compressed transactions and MINIMAL images", ["log", "MB/s", "rows/s"], rows)


def memory(runs: int) -> None:
    _capture_command(recorded("small").sample)  # compiling is not part of this figure
    rows = []
    for log in map(recorded, ("tenfold", "one-transaction")):
        run = best(runs, functools.partial(_capture_command, log.folder))
        verdict = report.target("under 1,500 MB", run.peak_bytes < 1500 * MB)
        rows.append([log.about, f"{log.size / MB:,.0f}", f"{run.seconds:.1f}", f"{run.peak_bytes / MB:,.0f}", verdict])
    report.table("Memory of `cdckit capture`", ["log", "log MB", "seconds", "highest peak RSS, MB", "target"], rows)


def startup(runs: int) -> None:
    sample = recorded("small").sample

    def compile_kernels() -> Run:
        with tempfile.TemporaryDirectory() as empty:
            return _capture_command(sample, {"NUMBA_CACHE_DIR": empty})

    with _new_store() as store:
        measure.command([CDCKIT, "capture", store, sample])
        figures = [
            ("first `cdckit capture` of a 1 MB log, compiling the kernels", best(runs, compile_kernels), 15),
            ("`cdckit --help`", best(runs, lambda: measure.command([CDCKIT, "--help"])), 0.3),
            ("`cdckit sql` on that store", best(runs, lambda: measure.command([CDCKIT, "sql", store, QUERY])), 1),
        ]
    rows = [
        [label, f"{run.seconds:.2f}", report.target(f"under {limit} s", run.seconds < limit)]
        for label, run, limit in figures
    ]
    report.table("Start-up", ["command", "seconds", "target"], rows)


PARTS = {part.__name__: part for part in (speed, size, shapes, formats, memory, startup)}


@contextmanager
def _new_store() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch) / "store.cdc"


@functools.cache
def _capture(name: str, runs: int) -> tuple[Run, int]:
    """The best `store.capture` of a log, and the bytes of the store."""
    log = recorded(name)
    sizes = []

    def attempt() -> Run:
        with _new_store() as store:
            run = measure.contender("capture", store, log.folder, log.sample, *log.tables)
            sizes.append(folder_size(store))
        if run.rows != log.rows:
            raise SystemExit(f"{log.folder} holds {log.rows:,} changes, but the store has {run.rows:,}")
        return run

    return best(runs, attempt), max(sizes)


def _bytes_per_second(name: str, runs: int) -> float:
    return recorded(name).size / _capture(name, runs)[0].seconds


def _capture_command(source: Path, env: Mapping[str, str] | None = None) -> Run:
    with _new_store() as store:
        return measure.command([CDCKIT, "capture", store, source], env)


def _peers(log: Log, runs: int) -> tuple[Run, Run]:
    """mysqlbinlog on the files, and mysql-replication on a server that takes the first file for its own."""
    server = Server()
    options = ["--no-defaults", "-v", "--base64-output=decode-rows", "--verify-binlog-checksum"]
    first = log.files[0]
    (server.log_folder / "binlog.index").write_text(f"{shutil.copy(first, server.log_folder)}\n")
    with server:
        arguments = (server.host, server.port, first.name, REPLICATION_ROWS)
        replication = best(runs, lambda: measure.contender("mysql_replication", *arguments))
    return best(runs, lambda: measure.command([server.tool("mysqlbinlog"), *options, *log.files])), replication
