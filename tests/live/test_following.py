"""Following files: the handle, the command, and the upkeep that goes with it."""

import datetime as dt
import json
import random
import shutil
import signal
import threading

import pytest

import cdckit
from cdckit.demo import sample
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session
from tests.live.killing import Follower, eventually, filled, small_disk
from tests.scripts import rows
from tests.store.test_store import answers


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "input").mkdir()
    return tmp_path / "input"


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("cdckit.sources.live.folders._POLL_SECONDS", 0.01)
    monkeypatch.setattr("cdckit.sources.live.folders._SETTLE_SECONDS", 0.05)


def append(path, numbers):
    events = (
        {
            "after": {"id": n % 50, "n": n},
            "key": [n % 50],
            "topic": "t",
            "updated": f"{1_800_000_000 + n}000000000.0000000000",
        }
        for n in numbers
    )
    with path.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


def count(store):
    return store.sql("select coalesce(sum(changes), 0) from tables()").fetchone()[0]


def test_new_and_growing_binlogs_are_picked_up(shop, store, folder):
    chance = random.Random(1)
    with store.capture(folder, follow=True) as following:
        (folder / "binlog.index").write_text("binlog.000001\n")
        for log in sorted(sample("shop").iterdir()):
            content = log.read_bytes()
            for end in [2, *sorted(chance.sample(range(3, len(content)), 3)), len(content)]:
                commits = following._session.commits
                with (folder / log.name).open("ab") as copy:
                    copy.write(content[copy.tell() : end])
                eventually(lambda commits=commits: following.wait(0) or following._session.commits > commits)
        eventually(lambda: count(store) == count(shop))
        assert following.status == "following"
        assert following.lag > dt.timedelta(days=1)
        assert "following" in repr(following)
    assert (following.status, following.running, following.summary.changes) == ("stopped", False, count(shop))
    assert answers(store) == answers(shop)


def test_files_stay_few_even_while_an_old_result_is_held(store, folder):
    with store.capture(folder, follow=True, key="id") as following:
        for number in range(60):
            append(folder / "feed.ndjson", [number])
            eventually(lambda number=number: following.wait(0) or following.summary.changes > number)
            if number == 2:
                eventually(lambda: count(store) == 3)
                held = cdckit.open(store.path).table("t").as_of()
    assert rows(held) == [(0, 0), (1, 1), (2, 2)]
    assert count(store) == 60
    assert len(list(store.path.glob("events/*"))) < 12


def test_checkpoints_are_built_meanwhile(shop, store, folder, monkeypatch):
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 100)
    shutil.copytree(sample("shop"), folder, dirs_exist_ok=True)
    with store.capture(folder, follow=True):
        eventually(lambda: list(store.path.glob("resolved/checkpoint*.json")))
    assert answers(store) == answers(shop)


def test_a_bad_line_in_a_file_that_keeps_growing_is_reported(store, folder, monkeypatch):
    (file := folder / "feed.ndjson").write_text('{"after": oops}\n')
    monkeypatch.setattr(Session, "wait", lambda *_: append(file, [1]))
    with pytest.raises(cdckit.BadInput, match="line 1"):
        store.capture(folder, follow=True).wait(60)


@pytest.mark.parametrize("password", ["p@ss/hunter2", "p@ss?hunter2"])
def test_the_end_of_a_password_is_not_taken_for_a_path(password):
    with pytest.raises(cdckit.BadQuery, match="cannot be read"):
        Address.parse(f"kafka://app:{password}@127.0.0.1/t")


def test_a_second_writer_is_refused_until_the_first_stops(store, folder):
    with store.capture(folder, follow=True):
        for follow in (False, True):
            with pytest.raises(cdckit.StoreError, match="Another capture"):
                cdckit.open(store.path).capture(sample("shop"), follow=follow)
    assert store.capture(sample("shop")).changes


def test_a_bad_source_fails_the_call_and_a_bad_file_fails_the_handle(store, folder):
    with pytest.raises(cdckit.BadInput, match="no such file"):
        store.capture(folder / "typo", follow=True)
    following = store.capture(folder, follow=True)
    append(folder / "feed.ndjson", [1])
    eventually(lambda: count(store))
    with (folder / "feed.ndjson").open("a") as file:
        file.write('{"after": oops}\n')
    eventually(lambda: not following.running)
    assert following.status == "failed"
    assert "feed.ndjson" in repr(following)
    assert "has failed" in following.announcements[-1]
    with pytest.raises(cdckit.BadInput, match="line 2"):
        following.stop()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_stops_cleanly(store, folder, ending):
    append(folder / "feed.ndjson", range(5))
    with Follower(store.path, folder) as follower:
        follower.start()
        follower.until(lambda: count(store) == 5)
        follower.stop(ending)
        assert "Captured 5 new changes" in follower.output
        assert "Traceback" not in follower.output


def test_kills_and_a_full_disk_lose_and_double_nothing(tmp_path, folder):
    written, done = [0], threading.Event()

    def write():
        while not done.wait(0.02):
            append(folder / f"{written[0] // 100:05d}.ndjson", range(written[0], written[0] + 10))
            written[0] += 10

    writer = threading.Thread(target=write)
    with small_disk(tmp_path / "disk") as disk, Follower(disk / "s.cdc", folder, "--key", "id") as follower:
        writer.start()
        try:
            follower.kill_often(5)
            follower.start()
            with filled(disk):
                follower.until(lambda: "waiting for disk space" in follower.output)
        finally:
            done.set()
            writer.join()
        store = cdckit.open(disk / "s.cdc")
        follower.until(lambda: count(store) >= written[0])
        follower.stop()
        assert [n for (n,) in store.sql("select n from changes('t')").fetchall()] == list(range(written[0]))


@pytest.mark.parametrize(
    "url",
    ["mysql://root:hunter2/x@127.0.0.1/db", "mysql://root:12?hunter2@127.0.0.1", "mysql://root:hunter2@127.0.0.1:port"],
)
def test_a_url_that_cannot_be_read_is_not_shown(store, url):
    with pytest.raises(cdckit.BadQuery, match="%2F") as caught:
        store.capture(url)
    assert "hunter2" not in str(caught.value)
