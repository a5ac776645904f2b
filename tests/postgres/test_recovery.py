"""Restores, and slots that cannot go on."""

import shutil
import subprocess

import pytest

import cdckit
from cdckit.sources.postgres.stream import Stream
from tests.live.killing import eventually
from tests.postgres.judging import assert_current, rebuilt, selected, snapshots
from tests.postgres.servers import Postgres

TABLE = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"


@pytest.fixture(scope="module")
def postgres():
    """One of the oldest release, which these tests may stop."""
    with Postgres("13", wal_writer_delay="10ms") as server:
        yield server


@pytest.fixture
def captured(db, store):
    db.run(TABLE)
    store.capture(db.url)
    return store


def test_a_restore_that_keeps_the_slot_and_passes_the_store(db, captured, postgres):
    data, backup = postgres.folder / "data", postgres.folder / "backup"
    postgres.stop()
    subprocess.run(["cp", "-a", data, backup], check=True)
    postgres.start()
    db.run("INSERT INTO t VALUES (2)")
    captured.capture(db.url)
    postgres.stop("immediate")
    shutil.rmtree(data)
    backup.rename(data)
    postgres.start()
    db.run("INSERT INTO t VALUES (3)", "INSERT INTO t SELECT generate_series(10, 3000)")
    captured.capture(db.url)
    assert_current(captured, db, "t")


def test_a_lost_acknowledgement_is_no_restore(db, captured, monkeypatch):
    monkeypatch.setattr(Stream, "acknowledge", lambda stream, *_, ack=Stream.acknowledge, **ask: ack(stream, 0, **ask))
    for statement in ("INSERT INTO t VALUES (2)", "CREATE TEMP TABLE unrelated ()", "INSERT INTO t VALUES (3)"):
        db.run(statement)
        captured.capture(db.url)
    assert_current(captured, db, "t")
    assert snapshots(captured, "t") == 1


def test_a_dump_that_is_restored_over_its_database(db, captured, postgres):
    dump = subprocess.run([postgres.programs / "pg_dump", "-Fc", db.url], check=True, capture_output=True).stdout
    db.run("INSERT INTO t VALUES (2)")
    position, before = db.lsn(), selected(db, "t")
    restore = [postgres.programs / "pg_restore", "--clean", "--exit-on-error", "-d", db.url]
    assert subprocess.run(restore, input=dump, check=True, capture_output=True).stderr == b""
    db.run("ALTER TABLE t ADD n int", "INSERT INTO t VALUES (3)")
    captured.capture(db.url)
    assert_current(captured, db, "t")
    assert rebuilt(captured, "t", position) == before


def test_a_publication_that_was_missing_for_a_while(db, captured):
    db.run("INSERT INTO t VALUES (2)")
    position, before = db.lsn(), selected(db, "t")
    db.run("DROP PUBLICATION cdckit", "INSERT INTO t VALUES (3)")
    missed = db.lsn()
    cdckit.setup(db.url, apply=True)
    captured.capture(db.url)
    assert_current(captured, db, "t")
    assert rebuilt(captured, "t", position) == before
    with pytest.raises(cdckit.IncompleteHistory):
        captured.table("t").as_of(missed)


def test_a_slot_that_has_lost_its_log(db, captured):
    def is_lost():
        db.run("INSERT INTO t SELECT max(id) + 1 FROM t", "SELECT pg_switch_wal()", "CHECKPOINT")
        return db.run("SELECT wal_status FROM pg_replication_slots") == [("lost",)]

    db.run("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
    eventually(is_lost)
    db.run("ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()")
    assert any("lost its WAL" in check.found for check in cdckit.doctor(db.url).warnings)
    captured.capture(db.url)
    assert_current(captured, db, "t")
    assert "lost its log" in str(captured.coverage().fetchall())
