"""Capturing a MySQL server: catching up beside files and Debezium, and how soon a commit is visible."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import cdckit
from benchmarks import report
from benchmarks.logs import MB, Log, recorded
from benchmarks.measure import CDCKIT, Run, best
from tests.live.killing import eventually
from tests.servers import Server

SHARE_OF_FILE_SPEED = 0.6
DEBEZIUM_ROWS = 600_000
RATE, SECONDS, PER_ROUND_TRIP = 2_000, 20, 10  # transactions
PACE = 1.03 * RATE  # so that a stall near the end does not pull the rate below the target
CONTENDER = [sys.executable, "-m", "benchmarks.live_contenders"]


def catching_up(runs: int) -> None:
    for log in map(recorded, ("small", "large")):
        with _serving(log) as server:
            url, plain = server.url(), f"{server.url()}?ssl-mode=DISABLED"
            sources = {"files": log.folder, "the server, `ssl-mode=DISABLED`": plain, "the server, over TLS": url}
            rates = {f"`store.capture` of {label}": _rate(log, source, url, runs) for label, source in sources.items()}
            if find_spec("pydbzengine"):
                run = _contender("debezium", server.host, server.port, DEBEZIUM_ROWS)
                rates[f"Debezium's embedded engine, no TLS, {run.rows:,} rows of one run"] = run.rows / run.seconds
        file_rate, debezium_rate = next(iter(rates.values())), find_spec("pydbzengine") and [*rates.values()][-1]
        rows = [
            [
                label,
                f"{rate:,.0f}",
                f"{rate / file_rate:.0%}",
                f"{rate / debezium_rate:.1f}x" if debezium_rate else "install pydbzengine",
                report.target("at least 60%", rate >= SHARE_OF_FILE_SPEED * file_rate) if "server" in label else "",
            ]
            for label, rate in rates.items()
        ]
        title = f"Catching up: {log.about} ({log.size / MB:,.0f} MB, {log.rows:,} rows)"
        report.table(title, ["contender", "rows/s", "of file speed", "against Debezium", "target"], rows)


def latency(runs: int) -> None:
    """The server, a writer, `cdckit capture --follow` and a reader are four processes."""
    with Server() as server, tempfile.TemporaryDirectory() as scratch:
        server.execute(
            "CREATE DATABASE shop",
            "CREATE TABLE shop.orders (id INT PRIMARY KEY, total DECIMAL(10, 2), note VARCHAR(80), made DATETIME(6))",
            "CREATE PROCEDURE shop.place(id INT, last INT) WHILE id <= last DO INSERT INTO shop.orders "
            "VALUES (id, RAND() * 500, CONCAT('order ', id * 7919), NOW(6)); SET id = id + 1; END WHILE",
        )
        store = cdckit.open(Path(scratch) / "store.cdc")
        with _running(CDCKIT, "capture", store.path, server.url("shop"), "--follow"):
            eventually(lambda: store.tables().fetchall())
            server.execute("CALL shop.place(-1, -1)")  # the follower loads its kernels
            eventually(lambda: store.table("shop.orders").as_of().fetchall())
            with _running(*CONTENDER, "watch", store.path, "shop.orders", RATE * SECONDS) as reader:
                reader.stdout.readline()
                rate = _write(server)
                waits = np.array(json.loads(reader.communicate(timeout=120)[0])[1:])
    median, high, longest = np.percentile(waits, [50, 99, 100])
    verdict = report.target("under 1 s at 2,000/s", high < 1 and rate >= RATE)
    row = [f"{len(waits):,}", f"{rate:,.0f}", *(f"{seconds:.2f}" for seconds in (median, high, longest)), verdict]
    header = ["transactions", "per second", "median, s", "99th percentile, s", "longest, s", "target"]
    report.table("From a commit on the server to a query's answer in another process", header, [row])


PARTS = {part.__name__: part for part in (catching_up, latency)}


@contextmanager
def _serving(log: Log) -> Iterator[Server]:
    """A server that takes the recorded files for its own."""
    server = Server()
    copies = [server.log_folder / file.name for file in log.files]
    for file, copy in zip(log.files, copies, strict=True):
        copy.write_bytes(file.read_bytes())
    (server.log_folder / "binlog.index").write_text("".join(f"{copy}\n" for copy in copies))
    with server:
        yield server


def _rate(log: Log, source: object, url: str, runs: int) -> float:
    run = best(runs, lambda: _contender("capture", source, log.sample, url, *log.tables))
    if run.rows != log.rows:
        raise SystemExit(f"{source} holds {log.rows:,} changes, but the store has {run.rows:,}")
    return log.rows / run.seconds


def _contender(*arguments: object) -> Run:
    done = subprocess.run([*CONTENDER, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{arguments[0]} failed:\n{done.stdout[-3000:]}{done.stderr}")
    seconds, rows = json.loads(next(line for line in done.stdout.splitlines()[::-1] if line.startswith("[")))
    return Run(seconds, 0, rows)


@contextmanager
def _running(*arguments: object) -> Iterator[subprocess.Popen]:
    with subprocess.Popen([*map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _write(server: Server) -> float:
    """Commit one row at a time, on a schedule. The server runs the loop, which costs far less. Return the rate kept."""
    with server.connect(ssl_disabled=True) as connection:
        start, done = time.perf_counter(), 0
        while done < RATE * SECONDS:
            time.sleep(max(start + done / PACE - time.perf_counter(), 0))
            due = min(int((time.perf_counter() - start) * PACE) + PER_ROUND_TRIP, RATE * SECONDS)
            connection.query(f"CALL shop.place({done + 1}, {due})")
            done = due
        return done / (time.perf_counter() - start)
