"""Kill a follower again and again under a random load with DDL, restart its server, and fill its disk."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from random import Random

import pyarrow.parquet as pq
import pymysql
import pytest

import cdckit
from cdckit.store.catalog import Catalog
from tests.live.killing import Follower, filled, small_disk
from tests.live.mysql_checks import assert_current, from_files, gaps
from tests.workload.column_types import TIME_ZONE
from tests.workload.runner import DATABASE, SETTINGS, Workload

BALLAST = [  # so that the first snapshot takes more than one file
    "CREATE TABLE ballast (id INT PRIMARY KEY, padding TEXT)",
    "INSERT INTO ballast SELECT id, REPEAT(MD5(id), 1024) FROM (SELECT a.n + 10 * b.n + 100 * c.n AS id FROM digits a, digits b, digits c) AS ids",
]


class Load(Workload):
    """Goes on until it is told to stop. Each step also inserts the next number into `ticks`."""

    def __init__(self, server):
        super().__init__(server, 0, ["ddl"])
        self.ticks = count(1)
        self._stop = threading.Event()

    def execute(self, cursor, statement, *tables):
        try:
            return super().execute(cursor, statement, *tables)
        except pymysql.DatabaseError as error:
            if 2000 <= error.args[0] < 3000:  # the client's
                raise
            return False  # a long run reaches tables that the server will not have

    def observe(self):
        pass

    def draw_settings(self, cursor):
        super().draw_settings(cursor)
        if self.flavor == "mariadb":  # its MINIMAL images leave virtual columns out
            cursor.execute("SET binlog_row_image = FULL")

    @contextmanager
    def connected(self):
        with ExitStack() as cleanup:
            for name in (name for name in SETTINGS[self.flavor] if name.startswith("GLOBAL")):
                cleanup.callback(self.server.execute, f"SET {name} = DEFAULT")
            self.writer, self.xa_writer = (cleanup.enter_context(self.connect(TIME_ZONE)).cursor() for _ in range(2))
            yield

    def prepare(self):
        self.server.execute(f"DROP DATABASE IF EXISTS {DATABASE}", f"CREATE DATABASE {DATABASE}")
        with self.connected():
            self.create_tables()
            digits = " UNION ".join(f"SELECT {digit} AS n" for digit in range(10))
            for statement in (f"CREATE TABLE digits {digits}", *BALLAST, "CREATE TABLE ticks (tick INT)"):
                self.writer.execute(statement)
        self.server.reset_logs()

    @contextmanager
    def running(self):
        self._stop.clear()
        with self.connected(), ThreadPoolExecutor(1) as thread:
            steps = thread.submit(self._step_on)
            try:
                yield
            finally:
                self._stop.set()
                steps.result()

    def _step_on(self):
        steps = {self.transaction: 12, self.autocommit: 6, self.xa: 2, self.rotate: 1, self.change_schema: 2}
        while not self._stop.wait(0.15):
            self.rng.choices(list(steps), list(steps.values()))[0](self.tables)
            self.writer.execute(f"INSERT INTO ticks VALUES ({next(self.ticks)})")


def logged_changes(store):
    """How many changes the log brought at each position, whatever their tables were called."""
    counts = Counter()
    for (_, table), segments in Catalog(store.path).contents().segments.items():
        for segment in (each for each in segments if each.note):
            commits = pq.read_table(store.path / segment.path, columns=["_commit"])["_commit"].to_pylist()
            counts.update((table, commit) for commit in commits)
    return counts


@pytest.mark.parametrize("flavor", ["mysql", "mariadb"])
def test_kills_a_restart_and_a_full_disk_lose_and_double_nothing(flavor, request, tmp_path):
    server = request.getfixturevalue(flavor)
    load, url = Load(server), server.url(DATABASE)
    load.prepare()
    with small_disk(tmp_path / "disk") as disk, Follower(disk / "live.cdc", url) as follower:
        store = cdckit.open(disk / "live.cdc")
        catalog = Catalog(store.path)

        def has_latest_tick():
            [(latest,)] = server.execute(f"SELECT max(tick) FROM {DATABASE}.ticks")
            newest = f"select max(tick) from changes('{DATABASE}.ticks')"
            follower.until(lambda: store.tables().fetchall() and (store.sql(newest).fetchone()[0] or 0) >= latest)

        with load.running():
            follower.start()
            follower.until(lambda: any(store.path.glob("events/*")))
            follower.kill()  # amid the first snapshot
            follower.kill_often(2, seed=1)
            follower.start()
            has_latest_tick()
            follower.kill()
            for seed in range(13):
                follower.kill_often(1, seed)
                revision = catalog.contents().revision  # and once after a commit, so that it gets on
                follower.start()
                follower.until(lambda revision=revision: catalog.contents().revision != revision)
                time.sleep(Random(seed).random() * 0.4)
                follower.kill()
            follower.start()
            has_latest_tick()
        server.restart()
        with load.running():
            has_latest_tick()
            with filled(disk):
                follower.until(lambda: "free disk space" in follower.output)
            has_latest_tick()
        follower.stop()

        store.capture(url)
        assert store.verify(url).ok
        assert_current(store, server, DATABASE)
        assert not gaps(store)
        ticks = store.sql(f"select tick from changes('{DATABASE}.ticks') order by _seq").fetchall()
        assert set(ticks) == {(tick,) for tick in range(1, next(load.ticks))}
        captured, in_files = logged_changes(store), logged_changes(from_files(server, tmp_path))
        start = min(commit for _, commit in captured)
        assert captured == {place: changes for place, changes in in_files.items() if place[1] >= start}
    server.execute(f"DROP DATABASE {DATABASE}")
