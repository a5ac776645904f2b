"""Capture under load, through SIGKILLs, a restart, a crash and a full disk."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cdckit
from tests.live.killing import Follower, filled, small_disk
from tests.postgres.judging import assert_current
from tests.postgres.servers import Database, Postgres
from tests.postgres.workload import OTHER_DDL, REWRITES, Workload


class Load:
    """Random steps, each followed by a numbered row in a keyless table, where a doubled change would show."""

    def __init__(self, db):
        self.work, self.db, self.ticks = Workload(db, seed=7), db, 0
        db.run("CREATE TABLE ticks (n int); ALTER TABLE ticks REPLICA IDENTITY FULL")
        db.run(
            "CREATE TABLE big AS SELECT g AS id, md5(g::text) FROM generate_series(1, 30000) g; ALTER TABLE big ADD PRIMARY KEY (id)"
        )

    @contextmanager
    def running(self):
        done = threading.Event()

        def write():
            while not done.wait(0.03):
                self.work.step(self.work.chance.choice([*REWRITES, *OTHER_DDL]) if self.ticks % 12 == 11 else None)
                self.ticks += 1
                self.db.run(f"INSERT INTO ticks VALUES ({self.ticks})")

        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(write)
            try:
                yield
            finally:
                done.set()
            writing.result()


def test_nothing_is_lost_or_doubled(tmp_path):
    with Postgres(wal_writer_delay="10ms") as server, small_disk(tmp_path / "disk") as disk:
        db = Database(server, "postgres")
        load, store = Load(db), cdckit.open(disk / "store.cdc")
        cdckit.setup(db.url, apply=True)

        def has_all():
            with cdckit.open(store.path) as reader:
                return "public.ticks" in str(reader.tables().fetchall()) and reader.sql(
                    "SELECT max(n) FROM changes('ticks')"
                ).fetchall() == [(load.ticks,)]

        with Follower(store.path, db.url) as follower:
            with load.running():
                follower.kill_often(30)
                follower.start()
            for mode in ("fast", "immediate"):
                follower.until(has_all)
                server.stop(mode)
                server.start()
                with load.running():
                    follower.until(lambda ticks=load.ticks: load.ticks > ticks + 12)
            with load.running(), filled(disk):
                follower.until(lambda: "space" in follower.output)
            follower.until(has_all)
            follower.stop()
        checkup = store.verify(db.url)
        assert checkup.ok, checkup
        assert_current(store, db, "ticks", *(shape.name for shape in load.work.shapes))
        counts = "SELECT count(*), count(DISTINCT n), count(DISTINCT _position) FILTER (_op = 'snapshot') <= 1 FROM changes('ticks')"
        assert store.sql(counts).fetchall() == [(load.ticks, load.ticks, True)]
        assert len(db.slots()) == 1
