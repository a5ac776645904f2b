"""`webhook://`, with a stand-in for the sink."""

import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import cdckit
from cdckit.sources.changefeed.credentials import Keyring, public_part
from cdckit.sources.changefeed.receiver import Receiver
from cdckit.store.writer import Writer
from tests.feeds.writing import hlc, message, rows
from tests.live.feeding import Model, count, stored_bytes
from tests.live.killing import Follower, eventually
from tests.live.webhook_sink import Sink, body_of

ANY_PORT = "webhook://127.0.0.1:0"


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"webhook://127.0.0.1:{free.getsockname()[1]}"


def sink_of(following, **options):
    return Sink(following.announcements[0], **options)


def test_an_answer_means_that_the_batch_is_stored(store):
    with store.capture(ANY_PORT, follow=True, include="t") as following:
        assert 'CREATE CHANGEFEED FOR TABLE "t"' in following.announcements[0]
        assert "full_table_name" in following.announcements[0]
        sink, model = sink_of(following), Model()
        for compress in (bytes, gzip.compress, lambda body: pa.compress(body, "zstd", asbytes=True)):
            body = compress(body_of([model.message() for _ in range(40)]))
            assert sink.post(body)[0] == sink.post(body)[0] == 200
            model.check(cdckit.open(store.path), "t")
        assert sink.post(json.dumps({"resolved": f"{model.now()}.0000000000"}))[0] == 200
        assert store.coverage().pl()["resolved"].null_count() == 0


def test_requests_commit_together_and_a_bad_one_is_refused_alone(store, monkeypatch):
    take = Receiver.take

    def take_once_all_wait(self, seconds):
        return take(self, seconds) if self._waiting.qsize() == 6 else time.sleep(0.01)

    monkeypatch.setattr(Receiver, "take", take_once_all_wait)
    bodies = [body_of([message(1, id, {"id": id})]) for id in range(3)]
    bodies += [b'{"payload": [oops]}', b"", body_of([message(1, 9, {"id": "nine"})])]
    with store.capture(ANY_PORT, follow=True, schema="create table t (id int primary key)") as following:
        bodies[-1] = bodies[-1].replace(b"[9]", b'["nine"]')
        with ThreadPoolExecutor(6) as senders:
            answers = list(senders.map(lambda body: sink_of(following).post(body), bodies))
    assert [status for status, _ in answers] == [200, 200, 200, 400, 400, 400]
    assert "not valid JSON" in answers[3][1]
    assert rows(store, "t") == [{"id": 0}, {"id": 1}, {"id": 2}]
    assert len(list(store.path.glob("events/*"))) == 1


def test_no_answer_is_a_success_if_the_commit_fails(store, monkeypatch):
    def fail(*_):
        raise cdckit.StoreError("The disk is gone.")

    following = store.capture(ANY_PORT, follow=True)
    monkeypatch.setattr(Writer, "commit_together", fail)
    assert sink_of(following).send([message(1, 1, {"id": 1})]) == 503
    with pytest.raises(cdckit.StoreError, match="disk is gone"):
        following.wait()


def test_strangers_and_large_bodies_are_refused(store):
    good = body_of([message(1, 1, {"id": 1})])
    with store.capture(f"{ANY_PORT}?max_mib=1", follow=True) as following:
        for header in ("", "Bearer wrong", "Bearer é"):
            assert sink_of(following).post(good, Authorization=header)[0] == 401
        eventually(lambda: "lacks the secret" in following.announcements[-1])
        large = good + b" " * 2**20
        for body in (large, iter([large]), gzip.compress(large * 50), pa.compress(large * 50, "zstd", asbytes=True)):
            assert sink_of(following).post(body)[0] == 413
        assert sink_of(following).post(gzip.compress(good)[:-12])[0] == 400
    assert count(store) == 0


def test_made_credentials_outlast_the_receiver_outside_the_store(store, url, state_folder):
    with store.capture(url, follow=True) as following:
        sink = sink_of(following)
        assert sink.send([message(1, 1, {"id": 1})]) == 200
    sink.close()
    secret = sink.header.removeprefix("Bearer ")
    moved = cdckit.open(store.path.rename(store.path.with_name("moved")))
    with moved.capture(url, follow=True) as following:
        assert sink.send([message(2, 2, {"id": 2})]) == 200
        assert secret not in f"{following.announcements} {following!r}"
    assert count(moved) == 2
    assert secret.encode() not in stored_bytes(moved)
    assert b"PRIVATE KEY" not in stored_bytes(moved)
    assert {path.stat().st_mode & 0o777 for path in state_folder.rglob("*") if path.is_file()} == {0o600}


def test_given_credentials_are_used_and_not_shown(store, monkeypatch):
    pem = Keyring("the user's own").certificate_file("127.0.0.1")
    trusted, one = public_part(pem).decode(), [message(1, 1, {"id": 1})]
    monkeypatch.setenv("CDCKIT_WEBHOOK_SECRET", "hunter1")
    for login, secret in (("", "hunter1"), (":hunter2@", "hunter2")):
        with store.capture(f"webhook://{login}127.0.0.1:0?cert={pem}", follow=True) as following:
            assert sink_of(following, trusted=trusted, header=f"Bearer {secret}").send(one) == 200
            assert sink_of(following, trusted=trusted).send(one) == 401
            assert "hunter" not in f"{following.announcements} {following!r}"
    with pytest.raises(cdckit.BadQuery, match="colon before the secret") as caught:
        store.capture("webhook://hunter2@127.0.0.1:0")
    assert "hunter2" not in str(caught.value)
    with store.capture(f"{ANY_PORT}?auth=none", follow=True) as following:
        assert sink_of(following).header is None
        assert sink_of(following).send(one) == 200


def test_it_listens_on_loopback_and_says_what_is_wrong(store, tmp_path):
    with store.capture("webhook://:0", follow=True) as following:
        place = sink_of(following).url
        assert place.hostname == "127.0.0.1"
        with pytest.raises(cdckit.SourceError, match="free port"):
            cdckit.open(tmp_path / "other").capture(f"webhook://{place.netloc}")
    for query, problem in (("max_mib=x", "whole number"), ("secert=1", "takes only"), ("cert=/none.pem", "none.pem")):
        with pytest.raises(cdckit.Error, match=problem):
            store.capture(f"{ANY_PORT}?{query}")


def test_without_follow_it_returns_at_a_resolved_time(store, url):
    with store.capture(url, follow=True) as following:
        sink = sink_of(following)
    with ThreadPoolExecutor(1) as thread:
        capture = thread.submit(store.capture, url)
        eventually(lambda: sink.post(json.dumps({"resolved": hlc(0)}))[0] == 200)
        assert sink.send([message(1, 1, {"id": 1})]) == 200
        assert sink.post(json.dumps({"resolved": f"{time.time_ns()}.0000000000"}))[0] == 200
        assert capture.result(180).changes == 1


def test_thirty_kills_lose_and_double_nothing(store, url):
    with store.capture(url, follow=True) as following:
        statement = following.announcements[0]
    model, lock, done = Model(), threading.Lock(), threading.Event()
    queues = [[], [], []]  # a key's messages all go through one sender

    def send(number):
        sink = Sink(statement)
        while queues[number] or not done.is_set():
            with lock:
                for each in (model.message() for _ in range(0 if done.is_set() else 5)):
                    queues[each["key"][0] % 3].append(each)
                batch, queues[number] = queues[number], []
            while sink.send(batch) != 200 and not abandoned.is_set():
                time.sleep(0.05)

    abandoned = threading.Event()
    with Follower(store.path, url) as follower, ThreadPoolExecutor(3) as threads:
        senders = [threads.submit(send, number) for number in range(3)]
        try:
            follower.kill_often(30)
            with lock:
                done.set()
            follower.start()
            follower.until(lambda: all(sender.done() for sender in senders))
        finally:
            done.set()
            abandoned.set()
        follower.kill()
    model.check(store, "t")
