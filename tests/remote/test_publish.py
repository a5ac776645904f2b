"""Publishing to a real S3 server, and reading from it."""

import shutil
import sqlite3
import subprocess
import sys
import traceback
import uuid
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import fs

import cdckit
from cdckit.demo import sample
from cdckit.outputs import publish
from cdckit.query.spark.scans import for_hadoop
from cdckit.store.hashing import KEY_VARIABLE
from cdckit.store.urls import shown
from cdckit.widgets.launching import notebook_for
from tests.remote.conftest import SECRET
from tests.remote.relay import relayed
from tests.upkeep.looking import KEY, found_in

CDCKIT = Path(sys.executable).with_name("cdckit")
LOGS = sorted(sample("shop").glob("binlog.*"))


def rows(result):
    return Counter(map(repr, result.fetchall()))


def answers(store):
    tables = [store.table(name) for name, *_ in store.tables().fetchall()]
    return [rows(answer) for table in tables for answer in (table.as_of(partial=True), table.changes())]


def test_a_published_store_answers_as_its_original(shop, bucket, tmp_path):
    shop.publish(bucket.url("a b/shop"))
    copy = cdckit.open(bucket.url("a b/shop"))
    assert answers(copy) == answers(shop)
    for ask in (
        lambda store: store.transactions(),
        lambda store: store.coverage(),
        lambda store: store.sql("from products join orders using (id)", at="2026-03-04 14:08"),
        lambda store: store.table("products").diff("2026-03-04 14:00", "2026-03-04 14:08"),
        lambda store: store.table("products").history(1),
        lambda store: store.table("products").versions(),
        lambda store: store.table("orders").operations(),
    ):
        assert rows(ask(copy)) == rows(ask(shop)) != Counter()
    assert pa.table(copy.table("orders").changes()) == pa.table(shop.table("orders").changes())
    assert copy.export("orders", tmp_path / "orders.csv").rows == len(shop.table("orders").as_of().fetchall())


def test_a_reader_resolves_nothing_that_was_published_but_can(store, bucket):
    store.capture(sample("fleet"), schema=sample("fleet") / "schema.sql")
    store.publish(bucket.url("fleet"))
    copy, expected = cdckit.open(bucket.url("fleet")), answers(store)
    assert answers(copy) == expected
    assert copy._catalog.records and not list(copy._catalog.folder.glob("resolved/*"))
    copy._catalog.records.clear()
    assert answers(copy) == expected
    assert list(copy._catalog.folder.glob("resolved/*"))


def test_only_what_is_new_is_sent_and_an_open_reader_sees_it(store, bucket):
    store.capture(LOGS[0])
    first = store.publish(bucket.url("shop"))
    copy, before = cdckit.open(bucket.url("shop")), bucket.listing("shop")
    assert first.files == len(before) - 1
    assert store.publish(bucket.url("shop")).files == 0
    assert bucket.listing("shop") == before

    store.capture(LOGS)
    assert answers(copy) != answers(store)
    second, after = store.publish(bucket.url("shop")), bucket.listing("shop")
    assert second.files == len(after) - len(before) > 0
    assert {path for path in before if before[path] != after[path]} == {"catalog.sqlite"}
    assert answers(copy) == answers(store)


def test_a_query_fetches_only_the_columns_that_it_reads(store, bucket, tmp_path):
    lines = store.sql(
        "select json_object('key', [i], 'after', json_object('id', i, 'body', sha256(i::text) || sha256((-i)::text)), "
        "'updated', (1700000000000000000 + i) || '.0000000000') from range(30000) t(i)"
    )
    (tmp_path / "notes.ndjson").write_text("\n".join(line for (line,) in lines.fetchall()) + "\n")
    store.capture(tmp_path / "notes.ndjson", table="notes", key="id")
    size = store.publish(bucket.url("notes")).size
    with relayed(bucket) as relay:
        copy = cdckit.open(relay.bucket.url("notes"))
        assert copy.sql("select count(*), max(id) from notes").fetchall() == [(30000, 29999)]
        assert copy.sql("select count(*) from notes", at="1700000000000000099.0000000000").fetchall() == [(100,)]
        assert relay.downloaded < size / 5
        assert len(copy.table("notes").as_of().arrow()) == 30000
        assert relay.downloaded > size / 2


@pytest.mark.parametrize("fails_on", ["events", ".tmp"])
def test_an_interrupted_publish_shows_nothing_and_the_next_completes_it(store, bucket, monkeypatch, fails_on):
    store.capture(LOGS[0])
    store.publish(bucket.url("shop"))
    before, put = answers(store), publish._put
    store.capture(LOGS)

    def torn(file, url):
        if fails_on not in url.path:
            return put(file, url)
        bucket.put(url.path.partition("/")[2], file.read_bytes()[:50])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publish, "_put", torn)
        store.publish(bucket.url("shop"))
    assert answers(cdckit.open(bucket.url("shop"))) == before
    store.publish(bucket.url("shop"))
    assert answers(cdckit.open(bucket.url("shop"))) == answers(store)
    assert not [path for path in bucket.listing("shop") if path.endswith(".tmp")]


def test_a_damaged_file_is_named_and_can_be_published_again(shop, bucket):
    shop.publish(bucket.url("shop"))
    [path, *_] = [path for path in bucket.listing("shop") if path.startswith("events/")]
    bucket.put(f"shop/{path}", b"not Parquet")
    assert f"s3://{bucket.name}/shop/{path} cannot be read" in str(cdckit.open(bucket.url("shop")).verify())
    assert shop.publish(bucket.url("shop")).files == 1
    assert cdckit.open(bucket.url("shop")).verify().ok


def test_a_commit_during_a_publish_waits_for_the_next(store, bucket, monkeypatch):
    store.capture(LOGS[0])
    before, upload = answers(store), publish._upload

    def busy(*arguments):
        store.capture(LOGS)
        store.optimize()
        with pytest.raises(cdckit.StoreError, match="is being published"):
            store.publish(bucket.url("shop"))
        upload(*arguments)

    monkeypatch.setattr(publish, "_upload", busy)
    store.publish(bucket.url("shop"))
    assert answers(cdckit.open(bucket.url("shop"))) == before


def test_replaced_files_stay_a_while_for_readers(store, bucket, monkeypatch):
    for log in LOGS:
        store.capture(log)
    store.publish(bucket.url("shop"))
    kept, lost = (cdckit.open(bucket.url("shop")).table("orders").changes() for _ in range(2))
    assert store.optimize().files_merged_away
    assert store.publish(bucket.url("shop")).removed == 0
    assert rows(kept) == rows(store.table("orders").changes())
    monkeypatch.setattr(publish, "GRACE_SECONDS", 0)
    assert store.publish(bucket.url("shop")).removed > 0
    with pytest.raises(cdckit.StoreError, match=r"is gone\. If the store was published anew meanwhile, ask again\.$"):
        lost.fetchall()
    assert answers(cdckit.open(bucket.url("shop"))) == answers(store)


def test_an_erased_row_leaves_the_copy_at_once_even_if_a_publish_is_interrupted(store, bucket, tmp_path, monkeypatch):
    def found():
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        fs.copy_files("shop", folder, bucket.files)
        return found_in(folder, email)

    def interrupted(*arguments):
        swap_in(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 5)
    for log in LOGS:
        store.capture(log)
        store.optimize()
        store.publish(bucket.url("shop"))
    backup = cdckit.open(shutil.copytree(store.path, tmp_path / "backup"))
    (key, email), swap_in = store.sql("select id, email from customers order by id").fetchone(), publish._swap_in
    assert found()

    store.erase("customers", key, confirm=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publish, "_swap_in", interrupted)
        store.publish(bucket.url("shop"))
    assert store.publish(bucket.url("shop")).removed
    assert not found()
    assert answers(cdckit.open(bucket.url("shop"))) == answers(store)
    with pytest.raises(cdckit.TargetError, match="could bring it back"):
        backup.publish(bucket.url("shop"))


def test_expired_history_leaves_the_copy_at_once(store, bucket):
    store.capture(LOGS)
    store.publish(bucket.url("shop"))
    store.expire("2026-03-04", confirm=True)
    assert store.publish(bucket.url("shop")).removed
    assert {path for path in bucket.listing("shop") if path.startswith("events/")} == {
        segment.path for segments in store._catalog.contents().segments.values() for segment in segments
    }
    copy = cdckit.open(bucket.url("shop"))
    assert answers(copy) == answers(store)
    assert copy.verify().ok
    with pytest.raises(cdckit.IncompleteHistory, match="has expired"):
        copy.table("orders").as_of("2026-03-03")


def test_a_store_that_lacks_the_copys_masks_or_erasures_is_refused(shop, store, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    copy, email = tmp_path / "copy", shop.sql("select email from customers").fetchone()[0]
    shop.publish(copy)
    store.capture(LOGS, mask={"customers": {"email": "hash"}})
    store.publish(copy)
    assert not found_in(copy, email)
    backup = cdckit.open(shutil.copytree(store.path, tmp_path / "backup"))
    with pytest.raises(cdckit.TargetError, match="could bring it back"):
        shop.publish(copy)
    store.erase("customers", 7, confirm=True)
    store.publish(copy)
    for day in ("2026-03-03", "2026-03-04", "2026-03-04 12:00"):  # as cron would go on doing
        backup.expire(day, confirm=True)
    with pytest.raises(cdckit.TargetError, match="could bring it back"):
        backup.publish(copy)


def test_a_copy_that_is_opened_as_a_folder_outlasts_the_next_publish(store, tmp_path):
    store.capture(sample("fleet"), schema=sample("fleet") / "schema.sql")
    store.publish(copy := tmp_path / "copy")
    files, held = set(copy.glob("resolved/*")), cdckit.open(copy).table("scooters").as_of()
    assert set(copy.glob("resolved/*")) == files
    assert store.publish(copy).removed == 0
    assert rows(held) == rows(store.table("scooters").as_of())


def test_a_downloaded_copy_can_be_published_and_then_written_to(store, tmp_path):
    store.capture(sample("fleet"), schema=sample("fleet") / "schema.sql")
    store.publish(tmp_path / "copy")
    restored = cdckit.open(shutil.copytree(tmp_path / "copy", tmp_path / "restored"))
    for url in ((tmp_path / name).as_uri() for name in ("copy", "other")):
        restored.publish(url)
        assert answers(cdckit.open(url)) == answers(store)
    restored.optimize()
    assert list(restored.path.glob("resolved/*.json"))
    assert answers(restored) == answers(store)
    with pytest.raises(cdckit.StoreError, match="has been written to"):
        cdckit.open(restored.path.as_uri())


def test_nothing_else_is_written_over(shop, store, bucket, tmp_path):
    bucket.put("mine/events/2026.parquet", b"mine")
    with pytest.raises(cdckit.TargetError, match=r"other files, such as events/2026\.parquet"):
        shop.publish(bucket.url("mine"))
    shop.publish(bucket.url("shop"))
    store.capture(sample("fleet"))
    with pytest.raises(cdckit.TargetError, match="holds another store"):
        store.publish(bucket.url("shop"))
    with pytest.raises(cdckit.TargetError, match=r"publish\(\) did not write"):
        shop.publish(store.path)
    shop.publish(tmp_path / "copy")
    cdckit.open(tmp_path / "copy").capture(sample("fleet"))
    with pytest.raises(cdckit.TargetError, match="has been written to"):
        shop.publish(tmp_path / "copy")


def test_a_published_copy_is_only_read(shop, bucket):
    shop.publish(bucket.url("shop"))
    copy = cdckit.open(bucket.url("shop"))
    erase, expire = partial(copy.erase, "orders", 1, confirm=True), partial(copy.expire, "2026-03-04", confirm=True)
    for write in (copy.optimize, erase, expire, lambda: copy.capture(LOGS), lambda: copy.publish(bucket.url("other"))):
        with pytest.raises(cdckit.StoreError, match="is a published copy"):
            write()


def test_a_folder_is_a_url_too_and_a_damaged_or_newer_catalog_is_refused(shop, tmp_path):
    folder = tmp_path / "a [b] #1"
    shop.publish(folder.as_uri())
    assert answers(cdckit.open(folder.as_uri())) == answers(shop)
    assert answers(cdckit.open(shutil.copytree(folder, tmp_path / "restored"))) == answers(shop)
    with closing(sqlite3.connect(folder / "catalog.sqlite")) as catalog:
        catalog.execute("PRAGMA user_version = 999")
    with pytest.raises(cdckit.StoreError, match="format version 999"):
        cdckit.open(folder.as_uri())
    (folder / "catalog.sqlite").write_bytes(b"")
    with pytest.raises(cdckit.StoreError, match="is damaged"):
        cdckit.open(folder.as_uri())


def test_credentials_are_never_shown_or_kept(shop, store, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    published, copy = shop.publish(bucket.url("shop")), cdckit.open(bucket.url("shop"))
    texts = [repr(published), repr(copy), repr(copy.path), notebook_for(copy.path).read_text()]
    texts.append(copy.table("orders").as_of().relation.sql_query())
    wrong = f"{SECRET}-wrong"
    for fail, kind in [
        (lambda: shop.publish(bucket.url("shop", wrong)), cdckit.TargetError),
        (lambda: cdckit.open(bucket.url("shop", wrong)), cdckit.StoreError),
        (lambda: cdckit.open(bucket.url("nothing")), cdckit.StoreError),
        (lambda: cdckit.open(bucket.url("shop") + "&colour=red"), cdckit.BadQuery),
        (lambda: cdckit.open(bucket.url("shop").replace("s3:", "s4:")), cdckit.BadQuery),
        (lambda: store.capture(bucket.url("shop", wrong)), cdckit.SourceError),
        (lambda: store.capture(bucket.url("nothing")), cdckit.BadInput),
    ]:
        with pytest.raises(kind, match=f"://{bucket.name}/") as raised:
            fail()
        texts += traceback.format_exception(raised.value)
    assert "real-secret" not in "".join(texts)
    assert b"real-secret" not in bucket.files.open_input_file("shop/catalog.sqlite").read()


@pytest.mark.parametrize("login", ["", "key:123/a+b@", "key:a@b@", "key:a?b#c@", "key:a%2Fb@"])
def test_a_url_is_shown_without_its_login(login):
    assert shown(f"s3://{login}bucket/a@b/?endpoint_override=host:9000") == "s3://bucket/a@b"


def test_spark_is_given_hadoops_url_with_no_credentials(shop, bucket):
    shop.publish(bucket.url("shop"))
    catalog = cdckit.open(bucket.url("shop"))._catalog
    assert for_hadoop(catalog.address(catalog.locate("events/a"))) == f"s3a://{bucket.name}/shop/events/a"


def test_the_commands_take_urls(shop, bucket):
    def run(*arguments):
        return subprocess.run([CDCKIT, *arguments], capture_output=True, text=True, check=True)

    assert f"to s3://{bucket.name}/shop " in run("publish", shop.path, bucket.url("shop")).stderr
    assert run("sql", bucket.url("shop"), "select count(*) n from products").stdout.split() == ["n", "12"]
