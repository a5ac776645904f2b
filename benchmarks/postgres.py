"""Catching up with PostgreSQL, beside `pg_recvlogical` draining the same changes to /dev/null."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cdckit
from benchmarks import measure, report
from benchmarks.measure import Run
from tests.postgres.servers import SHARED_CACHE, Database, Postgres
from tests.programs import cache_folder

_TABLE = """CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text, total numeric(12,2), weight float8,
    paid boolean, placed timestamptz, note text)"""
_ROWS = """INSERT INTO orders SELECT g, random() * 1e5, (ARRAY['new', 'paid', 'sent'])[1 + g % 3], random() * 1e3,
    random(), g % 2 = 0, clock_timestamp(), md5(random()::text) FROM generate_series({}, {}) g"""
# By name: transactions, and the rows that each inserts. It then updates as many, and every fifth deletes as many.
_WORKLOADS = {"small": (300_000, 2), "large": (160, 5_000)}
_LOOP = """DO $$ BEGIN FOR n IN 0..{count} - 1 LOOP
    {insert};
    UPDATE orders SET status = 'sent', total = total + 1 WHERE id >= n / 2 * {size} AND id < (n / 2 + 1) * {size};
    IF n % 5 = 4 THEN DELETE FROM orders WHERE id >= n / 5 * {size} AND id < (n / 5 + 1) * {size}; END IF;
    COMMIT;
END LOOP; END $$"""
_TARGET = 1.5


def catching_up(runs: int) -> None:
    rows = []
    for name, tls in (("small", False), ("small", True), ("large", False), ("large", True)):
        with _recorded(name) as (db, store, end):
            url = f"{db.url}?sslmode={'require' if tls else 'disable'}"
            tries = [(_drain(db, url, end), _capture(db, url, store)) for _ in range(1 if tls else min(runs, 2))]
        theirs, ours = (min(each, key=lambda run: run.seconds) for each in zip(*tries, strict=True))
        ratio = ours.seconds / theirs.seconds
        rows.append(
            [
                *(f"{name} transactions{', TLS' * tls}", f"{ours.rows:,}", f"{theirs.seconds:.1f}"),
                *(f"{ours.seconds:.1f}", f"{(ours.rows or 0) / ours.seconds:,.0f}", f"{ours.peak_bytes / 1e6:,.0f}"),
                *(f"{ratio:.2f}x", report.target(f"at most {_TARGET}x", ratio <= _TARGET)),
            ]
        )
    header = ["workload", "changes", "`pg_recvlogical`, s", "`cdckit capture`, s", "changes/s", "MB", "ratio", "target"]
    report.table("Catching up with PostgreSQL 18: whole commands, start-up included", header, rows)


PARTS: dict[str, Callable[[int], None]] = {"postgres": catching_up}


@contextmanager
def _recorded(name: str) -> Iterator[tuple[Database, Path, str]]:
    """A server whose slot `kept` has the workload before it, a store that stands at that slot, and the log's end."""
    folder = (SHARED_CACHE or cache_folder("benchmarks")) / f"postgres-{name}"
    if not (recorded := (folder / "end").exists()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    with Postgres(folder=folder, autovacuum="off", synchronous_commit="on", max_wal_size="4GB") as server:
        db, (count, size) = Database(server, "postgres"), _WORKLOADS[name]
        server.require_tls("nobody")
        if not recorded:
            db.run(_TABLE)
            cdckit.setup(db.url, apply=True)
            cdckit.open(folder / "store.cdc").capture(db.url)
            [(slot,)] = db.slots()
            (folder / "slot").write_text(slot)
            db.run(f"SELECT pg_copy_logical_replication_slot('{slot}', 'kept')")
            db.run(_LOOP.format(count=count, size=size, insert=_ROWS.format(f"n * {size}", f"(n + 1) * {size} - 1")))
            (folder / "end").write_text(db.run("SELECT pg_current_wal_flush_lsn()::text")[0][0])
        yield db, folder / "store.cdc", (folder / "end").read_text()


def _rewind(db: Database, slot: str) -> None:
    db.run(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name <> 'kept' AND NOT active"
    )
    db.run(f"SELECT pg_copy_logical_replication_slot('kept', '{slot}')")


def _drain(db: Database, url: str, end: str) -> Run:
    _rewind(db, "drained")
    options = ["-o", "proto_version=1", "-o", "publication_names=cdckit", "--fsync-interval=0", "--no-loop"]
    program = db.server.programs / "pg_recvlogical"
    return measure.command([program, "-d", url, "-S", "drained", "--start", "-E", end, "-f", "/dev/null", *options])


def _capture(db: Database, url: str, before: Path) -> Run:
    _rewind(db, before.with_name("slot").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        store = cdckit.open(shutil.copytree(before, Path(scratch) / "store.cdc"))
        run = measure.command([measure.CDCKIT, "capture", store.path, url])
        sums = "SELECT count(*), sum(id), sum(total) FROM orders"
        [(changes, copied)] = store.sql("SELECT sum(rows), sum(snapshot_rows) FROM transactions()").fetchall()
        if copied or store.sql(sums).fetchall() != db.run(sums):
            raise SystemExit("Wrong answer: the stream did not give the server's table")
    return Run(run.seconds, run.peak_bytes, changes)
