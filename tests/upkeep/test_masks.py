"""No clear value reaches a file, wherever the column goes."""

import io
import stat

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdckit
from cdckit.demo import sample
from cdckit.model.changes import RECEIPT
from cdckit.sources.feeds.spool import Spool
from cdckit.sources.files import find_files
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.facts import without_queried_values
from cdckit.sources.mysql.grammar import parse
from cdckit.store import hashing, statements
from tests.feeds.writing import event, in_mysql, keyed, message
from tests.scripts import CASES, column, rows
from tests.upkeep.looking import found_in, hash_of

MASK = {"db.people": {"email": "hash", "card": "drop"}}
PEOPLE = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), card BIGINT, city VARCHAR(20))"


def test_a_mask_follows_renames_and_online_copies(script, store, watched):
    script.run(
        "SET binlog_rows_query_log_events = ON",
        "CREATE TABLE draft (id INT PRIMARY KEY, address VARCHAR(40), card BIGINT, city VARCHAR(20))",
        "INSERT INTO draft VALUES (1, 'secret-1@x', 4111000011110001, 'Oslo')",
        "ALTER TABLE draft RENAME COLUMN address TO email, RENAME TO people",
        "CREATE TABLE orders (id INT PRIMARY KEY, buyer VARBINARY(40), total INT)",
        "INSERT INTO orders VALUES (1, 'secret-2@x', 30)",
        "CREATE TABLE notes (id INT PRIMARY KEY)",
        "INSERT INTO notes VALUES (77)",
        "UPDATE people SET email = 'secret-2@x' /* was secret-1@x */ WHERE id = 1",
        "CREATE TABLE _people_gho LIKE people",
        "ALTER TABLE _people_gho CHANGE email mail VARCHAR(80)",
        "INSERT INTO _people_gho SELECT * FROM people",
        "XA START 'x'",
        "INSERT INTO _people_gho VALUES (2, 'secret-3@x', 4111000011110002, 'Rome')",
        "XA END 'x'",
        "XA PREPARE 'x'",
    )
    watched("secret-", "411100001111")
    try:
        store.capture(script.logs(), mask=MASK | {"orders": {"buyer": "hash"}})
    finally:
        script.run("XA COMMIT 'x'")
    assert not found_in(store.path, "secret-", "411100001111")
    script.run(
        "RENAME TABLE people TO _people_del, _people_gho TO people",
        "UPDATE people SET mail = 'secret-4@x' WHERE id = 2",
    )
    store.capture(script.logs())
    assert rows(store.table("people").as_of()) == [
        (1, hash_of("secret-2@x"), "Oslo"),
        (2, hash_of("secret-4@x"), "Rome"),
    ]
    assert store.sql("select _before.mail from changes('people') where id = 2 and _op = 'update'").fetchall() == [
        (hash_of("secret-3@x"),)
    ]
    assert store.sql("select total from orders join people on buyer = mail").fetchall() == [(30,)]
    assert {"UPDATE people SET email = ? ? WHERE id = ?", "INSERT INTO notes VALUES (77)"} <= set(
        column(store.transactions(), "sql")
    )
    assert not found_in(store.path, "secret-", "411100001111")
    assert store.verify().ok


def test_undo_refuses_masked_cells_and_takes_back_the_others(script):
    script.run(PEOPLE, "INSERT INTO people VALUES (1, 'a@x', 1, 'Oslo'), (2, 'b@x', 2, 'Rome')")
    city, card, email, gone = (
        script.run(statement)
        for statement in (
            "UPDATE people SET city = 'Bern' WHERE id = 1",
            "UPDATE people SET card = 3 WHERE id = 1",
            "UPDATE people SET email = 'c@x' WHERE id = 1",
            "DELETE FROM people WHERE id = 2",
        )
    )
    store = script.captured(mask=MASK)
    for txn, name in ((card, "card"), (email, "email"), (gone, "email")):
        with pytest.raises(cdckit.IncompleteHistory, match=f"{name} is masked"):
            store.undo(txn)
    plan = store.undo([city, card, email, gone], partial=True)
    assert (plan.statements, "masked:" in plan.sql, set(column(plan.conflicts, "reason"))) == (1, False, {"masked"})
    assert store.undo(city).statements == 1


def test_a_mask_goes_along_a_cascade_and_onto_a_default(script):
    script.run(
        "CREATE TABLE people (number BIGINT PRIMARY KEY)",
        "CREATE TABLE cars (id INT PRIMARY KEY, owner BIGINT, FOREIGN KEY (owner) REFERENCES people (number) ON UPDATE CASCADE)",
        "INSERT INTO people VALUES (5550001)",
        "INSERT INTO cars VALUES (1, 5550001)",
        "UPDATE people SET number = 5550002",
        "ALTER TABLE cars ADD price DECIMAL(6,2) DEFAULT 0.5",
        "ALTER TABLE cars MODIFY price DECIMAL(9,4)",
        "INSERT INTO cars VALUES (2, NULL, 0.5), (3, NULL, 100)",
    )
    store = script.captured(mask={"people": {"number": "hash"}, "cars": {"price": "hash"}})
    assert rows(store.table("cars").as_of()) == [
        (1, hash_of(5550002), hash_of("0.5")),
        (2, None, hash_of("0.5")),
        (3, None, hash_of(100)),
    ]
    assert not found_in(store.path, 5550001, 5550002)
    assert store.erase("people", 5550002).changes == 2


def test_a_mask_rewrites_the_history_that_is_there(copied_shop):
    emails = column(held := copied_shop.table("customers").changes(), "email")
    assert found_in(copied_shop.path, *emails) == set(emails)
    copied_shop.capture(sample("shop"), mask={"customers": {"email": "hash"}})
    assert column(copied_shop.table("customers").changes(), "email") == [hash_of(email) for email in emails]
    assert not found_in(copied_shop.path, *emails)
    del held
    with pytest.raises(cdckit.BadQuery, match="cannot be weakened"):
        copied_shop.capture(sample("shop"), mask={"customers": {"email": "keep"}})


@pytest.mark.parametrize(
    ("source", "mask", "reason"),
    [
        (sample("shop"), {"shop.customers": {"emial": "hash"}}, "Did you mean email"),
        (sample("shop"), {"shop.custmers": {"email": "hash"}}, "Did you mean shop.customers"),
        (sample("shop"), {"shop.customers": {"email": "blur"}}, "no way to mask"),
        (sample("shop"), {"shop.customers": ["email"]}, "columns by table"),
        (sample("shop"), {"shop.customers": {"id": "drop"}}, "part of a key"),
        (CASES / "midlife_with_schema" / "binlog.000002", {"*": {"name": "hash"}}, "does not name"),
    ],
)
def test_a_mask_that_cannot_be_applied_stops_the_capture(store, source, mask, reason):
    with pytest.raises(cdckit.BadQuery, match=reason):
        store.capture(source, mask=mask)
    assert not list(store.path.glob("events/*"))
    assert store.capture(source).changes


def test_a_misspelt_mask_is_refused_even_with_nothing_new(copied_shop):
    with pytest.raises(cdckit.BadQuery, match="matches nothing"):
        copied_shop.capture(sample("shop"), mask={"shop.customers": {"emial": "hash"}})


def test_a_feed_is_masked_in_its_spool_and_its_keys_and_repeats_still_match(
    store, save, small_parts, watched, monkeypatch
):
    def sent(number):
        return message(
            number,
            email := f"secret-{number % 100}@x",
            {"email": email, "card": 4111000011110000 + number, "n": number},
        )

    spilled = []
    tidy = lambda spool: spilled.append((spool.folder.exists(), found_in(spool.folder, "secret-")))  # noqa: E731
    monkeypatch.setattr(Spool, "tidy", tidy)
    watched("secret-", "41110000111")
    store.capture(save(map(sent, range(300))), mask={"t": {"email": "hash", "card": "drop"}})
    assert (True, set()) in spilled and not any(found for _, found in spilled)
    assert store.capture(save(map(sent, range(250, 320)))).changes == 20
    assert rows(store.table("t").as_of()) == sorted(
        ((hash_of(f"secret-{n % 100}@x"), n) for n in range(220, 320)), key=repr
    )
    assert not found_in(store.path, "secret-", "41110000111")


def test_a_feed_that_may_have_renamed_the_column_stops_until_told(store, save):
    store.capture(save([message(1, 1, {"id": 1, "email": "secret-1"})]), mask={"t": {"email": "hash"}})
    renamed = save([message(2, 1, {"id": 1, "mail": "secret-1"})])
    with pytest.raises(cdckit.BadQuery, match="mail of t may be the masked column email"):
        store.capture(renamed)
    assert not found_in(store.path, "secret-")
    store.capture(renamed, mask={"t": {"mail": "hash"}})
    assert store.table("t").as_of().fetchall() == [(1, hash_of("secret-1"))]


def test_shards_are_masked_by_the_name_that_they_fold_into(store, save):
    events = [
        keyed({"id": n}, event("c", None, {"id": n, "email": f"secret-{n}"}, in_mysql(n, n, table=f"t_{n}")))
        for n in (1, 2, 3)
    ]
    store.capture(save(events[:2]), shards=r"_\d+$", mask={"d.t": {"email": "hash"}})
    store.capture(save(events[2:]))
    assert sorted(column(store.table("d.t").as_of(), "email")) == sorted(hash_of(f"secret-{n}") for n in (1, 2, 3))


def test_standard_input_waits_encrypted(store, save, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"secret-1 " * 10)))
    [file] = find_files("-", tmp_path)
    assert file.head.startswith(b"secret-1") and b"secret" not in file.path.read_bytes()


def test_the_key_is_made_outside_the_store_and_another_is_refused(store, save, monkeypatch):
    monkeypatch.delenv(hashing.KEY_VARIABLE)
    summary = store.capture(save([message(1, 1, {"id": 1, "v": "a"})]), mask={"t": {"v": "hash"}})
    file, more = hashing.key_file(), save([message(2, 2, {"id": 2, "v": "a"})])
    assert str(file) in str(summary) and stat.S_IMODE(file.stat().st_mode) == 0o600
    key = file.read_text().strip()
    assert not found_in(store.path, key)
    file.unlink()
    with pytest.raises(cdckit.StoreError, match="need their key"):
        store.capture(more)
    monkeypatch.setenv(hashing.KEY_VARIABLE, "some other key that is long")
    with pytest.raises(cdckit.StoreError, match="is not the one"):
        store.capture(more)
    monkeypatch.setenv(hashing.KEY_VARIABLE, key)
    store.capture(more)
    assert len(set(column(store.table("t").as_of(), "v"))) == 1


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (
            "insert into `it's` (a1) values ('x''y', \"z\", 0x4a, -1.5e3, x'ff')",
            "insert into `it's` (a1) values (?, ?, ?, -?, x?)",
        ),
        ("update t set a = 'it\\'s', b = 'secret' -- c", "update t set a = ?"),
        ("update t set a = 'dir\\', b = 'secret'", "update t set a = ?"),
        ("delete /* it's */ from t # secret\nwhere a = 'cut sho", "delete ? from t ?\nwhere a = ?"),
    ],
)
def test_sql_texts_lose_every_value(text, left):
    assert statements.without_values(pa.array([text])).to_pylist() == [left]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (
            "CREATE TABLE c (v CHAR(9) DEFAULT 'x') SELECT f(1.5), 0x4a FROM 1t WHERE v = 'it\\'s' /* it's */ OR 2",
            "CREATE TABLE c (v CHAR(9) DEFAULT 'x') SELECT f(?), ? FROM 1t WHERE v = ?   OR ?",
        ),
        (
            "CREATE DEFINER='a'@'b' PROCEDURE p() UPDATE `t 1` SET v = \"x\"",
            "CREATE DEFINER=?@? PROCEDURE p() UPDATE `t 1` SET v = ?",
        ),
        ("CREATE TABLE c PARTITION BY LIST (n) (PARTITION p VALUES IN (1)) AS VALUES ROW(7)", None),
    ],
)
def test_queries_in_ddl_are_kept_without_values_and_mean_the_same(text, left):
    kept = without_queried_values(text, Session("db"))
    assert kept == (left or text.replace("7", "?"))
    assert parse(kept, Session("db")) == parse(text, Session("db"))


def test_ddl_shows_no_masked_value_and_a_generated_column_stops_the_capture(script, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.binlog.capture.COMMIT_EVERY", 1)
    script.run("CREATE TABLE first (id INT PRIMARY KEY)", "INSERT INTO first VALUES (1)")
    script.rotate()
    script.run(
        "CREATE TABLE people (id INT PRIMARY KEY, kind ENUM('secret-1', 'secret-2'), low CHAR(9) AS (lower(kind)))",
        "INSERT INTO people (id, kind) VALUES (1, 'secret-1')",
        "ALTER TABLE people ADD card BIGINT DEFAULT 4111000011110001",
    )
    mask = {"kind": "hash", "card": "hash"}
    with pytest.raises(cdckit.BadQuery, match=r"low of db\.people is generated"):
        store.capture(script.logs(), mask={"people": mask})
    store.capture(script.logs(), mask={"people": mask | {"low": "drop"}})
    script.run("INSERT INTO people (id, kind, card) VALUES (2, 'secret-2', NULL)")
    store.capture(script.logs())
    assert rows(store.table("people").as_of()) == [
        (1, hash_of("secret-1"), hash_of(4111000011110001)),
        (2, hash_of("secret-2"), None),
    ]
    assert rows(store.table("first").as_of()) == [(1,)]
    assert "low CHAR(9)" in column(store.schema_changes(), "statement")[1]
    monkeypatch.delenv(hashing.KEY_VARIABLE)
    store.expire("2100-01-01", confirm=True)
    assert not found_in(store.path, "secret-", 4111000011110001) and not hashing.key_file().exists()


def test_the_receipt_of_a_delete_depends_on_the_masks_key(save, tmp_path, monkeypatch):
    row = {"id": "a", "__op": "c", "__table": "t", "__lsn": 8, "__source_ts_ms": 1000}
    feed = save([keyed({"id": "a"}, row), keyed({"id": "a"}, None)])

    def receipts(name, *masks):
        store = cdckit.open(tmp_path / name)
        for turn, mask in enumerate(masks):
            store.capture(feed, mask=mask, exclude=f"other{turn}")  # so that it is read again
        assert column(store.table("t").changes(), "_op") == ["insert", "delete"]
        return {n for file in store.path.glob("events/*") for n in pq.read_table(file)[RECEIPT].drop_null().to_pylist()}

    mask = {"t": {"id": "hash"}}
    clear, masked = receipts("clear", None), receipts("masked", mask, None)
    assert receipts("later", None, mask) == masked != clear
    monkeypatch.setenv(hashing.KEY_VARIABLE, "some other key that is long")
    assert receipts("other", mask) != masked
