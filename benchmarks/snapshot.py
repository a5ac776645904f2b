"""Reading a server's tables: speed beside PyMySQL, memory, and how long the server's writers are held up."""

import json
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks import measure, report
from benchmarks.logs import MB, cached
from benchmarks.measure import Run, best
from benchmarks.tables import ORDERS, vocabulary
from tests.servers import Server

ROWS = 1_000_000
TARGET = 3


def speed(runs: int) -> None:
    with _server() as server, tempfile.TemporaryDirectory() as folder:
        url = f"mysql://root@{server.host}:{server.port}/bench"
        contenders = {
            "PyMySQL's `fetchall`": "fetchall",
            "the snapshot, to Arrow": "to_arrow",
            "`store.capture(url)`, committed": "capture",
            "`store.verify(url)`": "verify",
        }
        results = {label: best(runs, partial(_contender, name, url, folder)) for label, name in contenders.items()}
    peer = next(iter(results.values())).seconds
    rows = [
        [
            label,
            f"{run.seconds:.2f}",
            f"{run.rows / run.seconds:,.0f}",
            f"{peer / run.seconds:.1f}x",
            f"{run.peak_bytes / MB:,.0f}",
            report.target(f"at least {TARGET}x", peer >= TARGET * run.seconds),
        ]
        for label, run in results.items()
    ]
    rows[0][-1] = rows[-1][-1] = ""
    header = ["contender", "seconds", "rows/s", "against fetchall", "peak MB", "target"]
    report.table(f"A snapshot of {ROWS:,} orders from MySQL 8.4, over TLS", header, rows)


def stalls(runs: int) -> None:
    from cdckit.sources.live.address import Address
    from cdckit.sources.mysql_server.snapshot import Interrupted, read_tables

    def snapshot(table: str, on_first_rows: str = "DO 0") -> None:
        pending = [on_first_rows]
        with closing(read_tables(address, lambda name: name.table == table)) as tables, ThreadPoolExecutor() as pool:
            for each in tables:
                with suppress(Interrupted):
                    for _ in each.batches:
                        if pending:
                            pool.submit(server.execute, pending.pop()).result()  # the read stands still meanwhile

    def behind_a_transaction(table: str) -> None:
        with server.connect(autocommit=False) as long, long.cursor() as cursor:
            cursor.execute(f"UPDATE bench.{table} SET total = total + 1 WHERE id = 100")
            ending = threading.Timer(5, long.commit)
            ending.start()
            snapshot(table)
            ending.join()

    scenes = {
        "no snapshot": ("orders", lambda table: time.sleep(2)),
        "a snapshot": ("orders", snapshot),
        "a snapshot, with a transaction open for 5 s": ("orders", behind_a_transaction),
        "an ALTER queues behind the snapshot": ("orders", lambda t: snapshot(t, f"ALTER TABLE bench.{t} COMMENT 'x'")),
        "a snapshot of 50,000 MyISAM rows": ("old_orders", snapshot),
    }
    rows = []
    with _server() as server:
        address = Address.parse(f"mysql://root@{server.host}:{server.port}/bench")
        server.execute(
            "CREATE TABLE bench.old_orders (PRIMARY KEY (id)) ENGINE=MyISAM SELECT * FROM bench.orders LIMIT 50000"
        )
        for label, (table, scene) in scenes.items():
            # On InnoDB, some commit is then nearly always under way. MyISAM would serve no reader at all.
            server.execute(f"SET GLOBAL binlog_group_commit_sync_delay = {5000 * (table == 'orders')}")
            with _writers(server, table) as waits:
                start = time.perf_counter()
                scene(table)
                seconds = time.perf_counter() - start
            verdict = report.target("at most 1 s", max(waits) <= 1)
            rows.append([label, f"{seconds:.1f}", f"{len(waits):,}", f"{max(waits):.2f}", verdict])
    report.table("Eight writers meanwhile", ["during", "seconds", "writes", "longest write, seconds", "target"], rows)


@contextmanager
def _writers(server: Server, table: str) -> Iterator[list[float]]:
    waits, stop = [], threading.Event()

    def write(row: int) -> None:
        with server.connect() as connection, connection.cursor() as cursor:
            while not stop.is_set():
                start = time.perf_counter()
                cursor.execute(f"UPDATE bench.{table} SET total = total + 1 WHERE id = {row}")
                waits.append(time.perf_counter() - start)
                time.sleep(0.001 * row)

    with ThreadPoolExecutor(8) as pool:
        writers = [pool.submit(write, row) for row in range(1, 9)]
        try:
            yield waits
        finally:
            stop.set()
        for writer in writers:
            writer.result()


@contextmanager
def _server() -> Iterator[Server]:
    home, _ = cached("snapshot", _record)
    server = Server("--innodb-buffer-pool-size=1G")
    shutil.copytree(home / "data", server.folder / "data")
    with server:
        server.execute("SELECT MAX(note) FROM bench.orders")  # into the server's memory
        yield server


def _record(server: Server, home: Path) -> dict[str, int]:
    definitions = ", ".join(f"{column.name} {column.type}" for column in ORDERS.columns)
    values = ", ".join(column.inserted for column in ORDERS.columns)
    numbers = f"WITH RECURSIVE n (row_id) AS (SELECT 1 UNION ALL SELECT row_id + 1 FROM n WHERE row_id < {ROWS})"
    moments = "SELECT row_id, TIMESTAMP'2026-01-01 00:00:00' + INTERVAL row_id * 1234567 MICROSECOND AS moment FROM n"
    server.execute(
        f"SET sql_log_bin = 0, cte_max_recursion_depth = {ROWS}, @words = '{vocabulary()}'",
        "CREATE DATABASE bench",
        f"CREATE TABLE bench.orders ({definitions})",
        f"INSERT INTO bench.orders {numbers} SELECT {values} FROM ({moments}) AS timed",
        "CREATE DATABASE sample",
        "CREATE TABLE sample.orders SELECT * FROM bench.orders LIMIT 100",
        "ALTER INSTANCE ENABLE INNODB REDO_LOG",
    )
    server.stop()
    shutil.copytree(server.folder / "data", home / "data")
    return {"rows": ROWS}


def _contender(name: str, url: str, folder: str) -> Run:
    with tempfile.TemporaryFile() as output:
        run = measure.command([sys.executable, "-m", __name__, name, url, folder], stdout=output)
        output.seek(0)
        return Run(json.loads(output.read()), run.peak_bytes, ROWS)


# The contenders. Each runs in a process of its own, first on a small table to load its code, and returns its rows.


def fetchall(url: str, store: Path) -> int:
    import pymysql

    place, database = url.rpartition("@")[2].split("/")
    host, port = place.split(":")
    with pymysql.connect(host=host, port=int(port), user="root") as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {database}.orders")
        return len(cursor.fetchall())


def to_arrow(url: str, store: Path) -> int:
    from cdckit.sources.live.address import Address
    from cdckit.sources.mysql_server.snapshot import read_tables

    return sum(rows for table in read_tables(Address.parse(url), lambda name: True) for rows, _ in table.batches)


def capture(url: str, store: Path) -> int:
    import cdckit

    shutil.rmtree(store, ignore_errors=True)
    return cdckit.open(store).capture(url).changes


def verify(url: str, store: Path) -> int:
    import cdckit

    return ROWS * cdckit.open(store).verify(url).ok


def _time(name: str, url: str, folder: str) -> float:
    globals()[name](url.replace("/bench", "/sample"), Path(folder, "sample"))
    start = time.perf_counter()
    if globals()[name](url, Path(folder, "bench")) != ROWS:
        raise SystemExit(f"{name} did not give every row")
    return time.perf_counter() - start


PARTS = {"snapshot": speed, "stalls": stalls}

if __name__ == "__main__":
    print(_time(*sys.argv[1:]))
