"""Capturing files that lie on a real S3 server."""

import gzip
import re
import time

import pytest

import cdckit
from cdckit.demo import sample
from cdckit.sources import downloads
from tests.remote.relay import relayed
from tests.remote.test_publish import LOGS, answers


@pytest.fixture(params=["whole", "in ranges"])
def either_way(request, monkeypatch):
    if request.param == "in ranges":
        monkeypatch.setattr(downloads, "_SMALL", 0)
        monkeypatch.setattr(downloads, "_FIRST_RANGE", 1000)


def test_binlogs(shop, store, bucket, either_way):
    bucket.put("logs/binlog.000001.gz", gzip.compress(LOGS[0].read_bytes()))
    bucket.put("logs/binlog.000002", LOGS[1].read_bytes()[:30_000])
    bucket.put("logs/.hidden/binlog.000009", b"not a log")
    store.capture(bucket.url("logs/"))
    for log in LOGS[1:]:
        bucket.put(f"logs/{log.name}", log.read_bytes())
    store.capture(bucket.url("logs"))
    assert answers(store) == answers(shop)
    assert store.capture(bucket.url("logs")).changes == 0


def test_a_changefeed_whose_files_are_fetched_once(store, bucket, tmp_path, either_way):
    bucket.upload(sample("fleet"), "feed")
    local = cdckit.open(tmp_path / "local.cdc")
    local.capture(sample("fleet"), schema=sample("fleet") / "schema.sql")
    with relayed(bucket) as relay:
        source, schema = relay.bucket.url("feed"), relay.bucket.url("feed/schema.sql")
        store.capture(source, schema=schema)
        assert answers(store) == answers(local)
        first = relay.downloaded
        assert "captured before" in str(store.capture(source, schema=schema))
        assert relay.downloaded - first < first / 5
    assert not [file for file in store.path.rglob("*") if file.is_file() and b"real-secret" in file.read_bytes()]


@pytest.mark.parametrize(
    ("path", "count"), [("logs/binlog.000002", 1), ("logs/*.00000[12]", 2), ("l*", 3), ("**/b*", 3)]
)
def test_a_file_or_a_glob(store, bucket, path, count):
    bucket.upload(sample("shop"), "logs")
    assert store.capture(bucket.url(path)).files == count


def test_damage_is_placed_in_the_file_at_its_url(store, bucket):
    content = bytearray(LOGS[0].read_bytes())
    content[20_000] ^= 0xFF
    bucket.put("logs/binlog.000001", content)
    with pytest.raises(cdckit.BadInput, match=re.escape(f"s3://{bucket.name}/logs/binlog.000001, offset ")):
        store.capture(bucket.url("logs"))


def test_following_outlasts_an_outage(shop, store, bucket):
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, following
            time.sleep(0.1)

    with relayed(bucket) as relay, store.capture(relay.bucket.url("logs"), follow=True) as following:
        relay.cut = True
        wait_until(lambda: following.status == "reconnecting")
        bucket.upload(sample("shop"), "logs")
        relay.cut = False
        wait_until(lambda: store.transactions().fetchall() == shop.transactions().fetchall())
        assert "real-secret" not in repr(following)
    assert answers(store) == answers(shop)
