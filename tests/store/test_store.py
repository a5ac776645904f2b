"""Commits, locks and upkeep."""

import gc
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import cdckit
from cdckit.demo import sample
from cdckit.store.writer import Writer
from tests.scripts import CASES, column, rows

# Dies, as under kill -9, at the n-th file that it writes or commit that it makes.
DIES = """
import itertools, os, sys, cdckit
from cdckit.query import optimize
from cdckit.sources.binlog import capture
from cdckit.store import cache, catalog, drafts
capture._COMMIT_EVERY, optimize.SMALLEST_RUN, calls = 0, 100, itertools.count(1)
def fatal(function):
    return lambda *arguments: os._exit(9) if next(calls) == int(sys.argv[3]) else function(*arguments)
drafts.encode_parquet, cache.flush_to_disk = fatal(drafts.encode_parquet), fatal(cache.flush_to_disk)
catalog.Catalog.commit = fatal(catalog.Catalog.commit)
store = cdckit.open(sys.argv[1])
store.capture(sys.argv[2])
store.optimize()
"""


def answers(store):
    tables = [store.table(name) for name in column(store.tables(), "table")]
    return [
        (table.changes().fetchall(), rows(table.as_of()), rows(table.as_of("2026-03-03 12:00"))) for table in tables
    ]


@pytest.mark.parametrize("moment", [3, 6, 12, 22, 29])
def test_a_killed_capture_or_optimize_loses_and_doubles_nothing(shop, store, moment):
    assert (
        subprocess.run([sys.executable, "-c", DIES, store.path, sample("shop"), str(moment)], check=False).returncode
        == 9
    )
    store.capture(sample("shop"))
    assert answers(store) == answers(shop)
    assert sum(pq.read_metadata(path).num_rows for path in store.path.glob("events/*")) == sum(
        pq.read_metadata(path).num_rows for path in shop.path.glob("events/*")
    )


def test_a_full_disk_leaves_the_last_commit(store, monkeypatch):
    first, *later = sorted(sample("shop").iterdir())
    store.capture(first)
    before = store.tables().fetchall()

    def full(path, content):
        path.write_text("PAR1")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    with pytest.raises(cdckit.StoreError, match="No space left"):
        store.capture(later)
    assert store.tables().fetchall() == before
    assert all(pq.read_metadata(path).num_rows for path in store.path.glob("events/*"))


def test_a_result_keeps_its_files_through_capture_and_optimize(shop, store, monkeypatch):
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 100)
    first, *later = sorted(sample("shop").iterdir())
    store.capture(first)
    held = cdckit.open(store.path).table("orders").changes()
    expected = held.fetchall()
    for file in later:
        store.capture(file)
        store.optimize()
    assert held.fetchall() == expected
    assert answers(store) == answers(shop)
    files = len(list(store.path.glob("events/*")))
    del held
    gc.collect()
    assert store.optimize().checkpoints == 0
    assert len(list(store.path.glob("events/*"))) < files


def test_a_store_can_be_moved_and_its_cache_deleted(store, tmp_path):
    store.capture(CASES / "json_partial_diffs")
    expected = rows(store.table("docs").as_of())
    moved = shutil.move(store.path, tmp_path / "elsewhere")
    shutil.rmtree(moved / "resolved")
    assert rows(cdckit.open(moved).table("docs").as_of()) == expected


def test_a_second_writer_is_refused(store):
    with Writer(store._catalog), pytest.raises(cdckit.StoreError, match="Another capture"):
        cdckit.open(store.path).capture(sample("shop"))


def test_a_newer_format_is_refused_by_name(store):
    with closing(sqlite3.connect(store.path / "catalog.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(cdckit.StoreError, match="format version 99"):
        cdckit.open(store.path)


def test_a_folder_of_other_files_is_not_made_a_store(tmp_path):
    (tmp_path / "binlog.000001").touch()
    with pytest.raises(cdckit.StoreError, match="not a store"):
        cdckit.open(tmp_path)


def test_a_lost_file_is_named(store):
    store.capture(sample("shop"))
    shutil.rmtree(store.path / "events")
    with pytest.raises(cdckit.StoreError, match="events"):
        store.table("orders").as_of().fetchall()
