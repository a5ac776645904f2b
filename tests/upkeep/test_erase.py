"""An erased row is in no file, and stays out."""

import shutil

import pytest

import cdckit
from cdckit.demo import sample
from cdckit.store.writer import Writer
from tests.feeds.writing import event, in_mysql, keyed, message, moment
from tests.scripts import column, rows
from tests.upkeep.looking import found_in, hash_of

PEOPLE = "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), city VARCHAR(20))"


def test_it_shows_first_and_then_removes_from_every_file(copied_shop, monkeypatch):
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 10)
    store, customers = copied_shop, copied_shop.table("customers")
    store.optimize()
    history, others = customers.history(7), store.sql("from changes('customers') where id <> 7").fetchall()
    emails = set(column(history, "email"))
    preview = store.erase("customers", 7)
    assert (preview.done, preview.tables) == (False, {"shop.customers": len(history.fetchall())})
    assert "confirm=True" in str(preview)
    assert found_in(store.path / "resolved", *emails)
    assert store.erase("customers", {"id": 7}, confirm=True).tables == preview.tables
    assert not found_in(store.path, *emails)
    store.capture(sample("shop"))
    assert customers.changes().fetchall() == others
    assert "nothing to remove" in str(store.erase("customers", 7, confirm=True))
    assert store.verify().ok


def test_the_row_is_found_under_other_keys_and_names_and_in_sql_texts(script):
    script.run(
        "SET binlog_rows_query_log_events = ON",
        PEOPLE.replace("people", "folk"),
        "CREATE TABLE log (n INT)",
        "INSERT INTO folk VALUES (5, 'earlier@x', 'Oslo')",
        "DELETE FROM folk",
        "INSERT INTO folk VALUES (5, 'secret-1@x', 'Oslo'), (2, 'other@x', 'Oslo')",
        "UPDATE folk SET id = 1 WHERE id = 5",
        "RENAME TABLE folk TO people",
        "INSERT INTO log SELECT count(*) FROM people WHERE email = 'secret-1@x'",
        "INSERT INTO log SELECT count(*) FROM people WHERE city = 'Oslo'",
        "CREATE TABLE _people_gho LIKE people",
        "INSERT INTO _people_gho SELECT * FROM people",
        "RENAME TABLE people TO _people_del, _people_gho TO people",
        "UPDATE people SET id = 9, email = 'secret-2@x' WHERE id = 1",
    )
    store = script.captured()
    removal = store.erase("people", 9, confirm=True)
    assert (removal.tables, removal.statements) == ({"db.folk": 2, "db._people_gho": 1, "db.people": 1}, 5)
    assert not found_in(store.path, "secret-")
    assert sorted(column(store.table("folk").changes(), "email")) == ["earlier@x", "earlier@x", "other@x"]
    assert rows(store.table("people").as_of()) == rows(store.table("_people_del").as_of()) == [(2, "other@x", "Oslo")]
    assert any("city = 'Oslo'" in (text or "") for text in column(store.transactions(), "sql"))


def test_a_row_that_lives_on_stays_out_until_its_key_is_used_anew(script, store, watched):
    script.run("SET binlog_rows_query_log_events = ON", PEOPLE, "INSERT INTO people VALUES (3, 'earlier@x', 'Bern')")
    script.run("DELETE FROM people", "INSERT INTO people VALUES (3, 'secret-0@x', 'Oslo')", "UPDATE people SET id = 1")
    script.rotate()
    script.run("UPDATE people SET email = 'secret-1@x'")
    older, newer = script.logs()
    store.capture(newer, schema=f"USE db; {PEOPLE}")
    store.erase("people", 1, confirm=True)
    watched("secret-")
    script.run(
        "UPDATE people SET email = 'secret-2@x'",
        "UPDATE people SET id = 2",
        "INSERT INTO people VALUES (1, 'new@x', 'Rome')",
        "CREATE TABLE _people_new LIKE people",
        "INSERT INTO _people_new SELECT * FROM people",
        "DELETE FROM people WHERE id = 2",
        "INSERT INTO people VALUES (2, 'newer@x', 'Riga')",
    )
    summary = store.capture(script.logs())
    assert older.exists() and "6 expired or erased changes were left out" in str(summary)
    assert rows(store.table("people").as_of()) == [(1, "new@x", "Rome"), (2, "newer@x", "Riga")]
    assert column(store.table("people").history(3), "email") == ["earlier@x"] * 2
    assert not found_in(store.path, "secret-")
    assert store.verify().ok


def test_what_an_erased_row_cascaded_into_stays_as_it_was(script):
    script.run(
        "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40))",
        "CREATE TABLE cars (id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES people (id) ON DELETE SET NULL)",
        "INSERT INTO people VALUES (1, 'secret-1'), (2, 'secret-2'), (3, 'other'), (5550004, 'secret-4')",
        "INSERT INTO cars VALUES (1, 1), (2, 2), (3, 3)",
        "DELETE FROM people WHERE id IN (1, 5550004)",
    )
    store = script.captured()
    for key in (1, 2, 5550004):
        store.erase("people", key, confirm=True)
    point = script.run("INSERT INTO cars VALUES (4, 2)")
    script.run("DELETE FROM people WHERE id = 2")
    store.capture(script.logs())
    for _ in range(2):
        assert rows(store.table("cars").as_of()) == script.select("SELECT * FROM cars ORDER BY id")
        assert (column(store.tables(), "table"), rows(store.table("people").as_of())) == (
            ["db.cars", "db.people"],
            [(3, "other")],
        )
        assert not found_in(store.path, "secret-", 5550004)
        assert store.verify().ok
        store.expire(point, confirm=True)
        store.optimize()


def test_a_feed_neither_brings_a_row_back_nor_takes_it_for_a_stranger(store, save):
    def sent(second, op, before, after):
        old, new = (email and {"email": email[:8], "v": email} for email in (before, after))
        return keyed({"email": (before or after)[:8]}, event(op, old, new, in_mysql(second, second)))

    first = [
        sent(1, "c", None, "secret-1 a"),
        sent(2, "c", None, "other-01 a"),
        sent(3, "u", "secret-1 a", "secret-1 b"),
    ]
    store.capture(save(first))
    store.erase("t", "secret-1", confirm=True)
    assert (
        store.capture(
            save([first[2], sent(4, "u", "secret-1 b", "secret-1 c"), sent(5, "u", "other-01 a", "other-01 b")])
        ).changes
        == 1
    )
    assert store.table("t").as_of().fetchall() == [("other-01", "other-01 b")]
    assert not found_in(store.path, "secret-")


@pytest.mark.parametrize("reload", [False, True])
def test_a_sync_takes_the_row_out_of_the_warehouse(store, save, warehouse, reload):
    sent = [(1, "t_1", 1), (2, "t_1", 2), (3, "t_1", 3), (4, "t_2", 1)]
    deletes = [message(5, 1, None, "t_1"), message(6, 2, None, "t_1")]
    store.capture(save([message(n, id, {"id": id}, shard) for n, shard, id in sent] + deletes), shards=r"_\d$")
    store.sync(warehouse.url, logical_deletes=True)
    for key in (1, 3):
        store.erase("t_1", key, confirm=True)
    store.sync(warehouse.url, reload=reload)
    assert warehouse.rows("t") == [(1, "t_2", False), (2, "t_1", True)]


def test_an_erasure_that_is_cut_short_is_finished_by_the_next_writer(copied_shop, monkeypatch, tmp_path):
    emails, purge = column(copied_shop.table("customers").history(7), "email"), Writer._purge

    def copying(writer):
        if writer.catalog.contents().settings.rules.purge_due:
            shutil.copytree(copied_shop.path, tmp_path / "killed.cdc")
        purge(writer)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "_purge", copying)
        copied_shop.erase("customers", 7, confirm=True)
    killed = cdckit.open(tmp_path / "killed.cdc")
    assert found_in(killed.path, *emails) and not killed.table("customers").history(7).fetchall()
    killed.erase("customers", 7, confirm=True)
    assert not found_in(killed.path, *emails)


def test_a_key_must_fit(shop):
    with pytest.raises(cdckit.BadQuery, match="order_id, product_id"):
        shop.erase("order_items", 1)


def test_publishing_again_takes_the_row_out_of_the_copy(copied_shop, tmp_path):
    emails = column(copied_shop.table("customers").history(7), "email")
    copied_shop.publish(copy := tmp_path / "copy")
    copied_shop.erase("customers", 7, confirm=True)
    copied_shop.publish(copy)
    assert not found_in(copy, *emails)


def test_the_key_of_erased_rows_cannot_be_masked_afterwards(store, save):
    store.capture(feed := save([message(1, 1, {"id": 1}), message(2, 1, None), message(3, 2, {"id": 2})]))
    store.erase("t", 1, confirm=True)
    with pytest.raises(cdckit.BadQuery, match="cannot be masked now"):
        store.capture(feed, mask={"t": {"id": "hash"}})
    assert store.capture(save([message(1, 1, {"id": 1})])).changes == 0


def test_ddl_prepared_rows_and_escaped_strings_do_not_keep_the_row(script, store):
    script.run(
        "SET binlog_rows_query_log_events = ON",
        PEOPLE,
        "CREATE TABLE log (n INT, v VARCHAR(40))",
        "INSERT INTO people VALUES (1, 'o''secret-1', 'Oslo'), (2, 'other', 'Oslo')",
        "INSERT INTO log SELECT count(*), '' FROM people WHERE email = 'o''secret-1'",
        "CREATE VIEW one AS SELECT * FROM people WHERE email = 'o''secret-1'",
        "ALTER TABLE log ADD CHECK (v <> 'o''secret-1')",
    )
    script.run("XA START 'x'", "UPDATE people SET city = 'secret town' WHERE id = 1", "XA END 'x'", "XA PREPARE 'x'")
    try:
        store.capture(script.logs())
        assert "encrypted" in str(store.erase("people", 1, confirm=True))
    finally:
        script.run("XA COMMIT 'x'")
    for _ in range(2):
        assert not found_in(store.path, "secret")
        store.capture(script.logs())
    assert rows(store.table("people").as_of()) == [(2, "other", "Oslo")]
    assert "ALTER TABLE log ADD CHECK (v <> ?)" in column(store.schema_changes(), "statement")


def test_a_key_stays_in_the_hidden_table_only_while_other_rows_need_it(script):
    script.run(
        "CREATE TABLE people (id INT PRIMARY KEY)",
        "CREATE TABLE cars (id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES people (id) ON DELETE CASCADE)",
        "INSERT INTO people VALUES (5550001), (5550002), (3)",
        "INSERT INTO cars VALUES (1, 5550001), (3, 3)",
        "DELETE FROM people WHERE id IN (5550001, 3)",
    )
    store = script.captured()
    for table, key in (("people", 5550001), ("people", 5550002), ("people", 3), ("cars", 1)):
        store.erase(table, key, confirm=True)
    script.run("DELETE FROM people")
    store.capture(script.logs())
    assert not found_in(store.path, 5550001, 5550002)
    assert column(store.table("cars").changes(), "_op") == ["insert", "delete"]


def test_a_table_outlives_its_only_row(script, store):
    script.run(PEOPLE, "CREATE TABLE log (n INT)")
    script.rotate()
    script.run("SET GLOBAL binlog_row_metadata = FULL")
    try:
        script.run("INSERT INTO people VALUES (1, 'secret', 'Oslo')")
    finally:
        script.run("SET GLOBAL binlog_row_metadata = DEFAULT")
    store.capture(script.logs()[1:])
    store.erase("people", 1, confirm=True)
    for _ in range(2):
        script.run("INSERT INTO log VALUES (1)")
        store.capture(script.logs()[1:])
        assert rows(store.table("people").changes()) == []
        with pytest.raises(cdckit.IncompleteHistory):
            store.table("people").as_of()


def synced_and_expired(store, save, warehouse, **options):
    """Rows 1 and 2 are then only in the warehouse."""
    sent = [message(id, id, {"id": id, "email": f"e{id}"}) for id in (1, 2, 3)]
    feed = save([*sent, message(4, 1, None), message(5, 2, None), message(9, 4, {"id": 4, "email": "e4"})])
    store.capture(feed)
    store.sync(warehouse.url, logical_deletes=True, **options)
    store.expire(moment(6), confirm=True)
    return feed


def test_a_marked_row_whose_history_has_expired_is_erased_and_masked(store, save, warehouse):
    feed = synced_and_expired(store, save, warehouse)
    assert store.erase("t", 1, confirm=True).done and not store.erase("t", 1).possible
    store.sync(warehouse.url)
    assert warehouse.rows("t") == [(2, "e2", True), (3, "e3", False), (4, "e4", False)]
    store.capture([feed, save([message(10, 1, {"id": 1, "email": "new"})])], mask={"t": {"email": "hash"}})
    store.sync(warehouse.url)
    live = [(id, hash_of(email), False) for id, email in ((1, "new"), (3, "e3"), (4, "e4"))]
    assert warehouse.rows("t") == sorted([*live, (2, None, True)])


def test_a_row_is_erased_from_a_target_that_has_another_key(store, save, duck):
    columns = save(["t,id,,false", "t,email,,true"], "columns.csv")
    synced_and_expired(store, save, duck, columns=columns)
    for key in (1, 3):
        store.erase("t", key, confirm=True)
    store.sync(duck.url, columns=columns)
    assert [row for row in duck.rows("t") if row[1]] == [(2, "e2", True), (4, "e4", False)]


def test_a_target_that_cannot_tell_its_erased_rows_must_be_reloaded(store, save, duck):
    columns = save(["t,email,,true"], "columns.csv")
    synced_and_expired(store, save, duck, columns=columns)
    store.erase("t", 1, confirm=True)
    with pytest.raises(cdckit.TargetError, match="reload=True"):
        store.sync(duck.url, columns=columns)
    store.sync(duck.url, columns=columns, reload=True)
    assert [row for row in duck.rows("t") if row[0]] == [("e3", False), ("e4", False)]


def test_a_key_that_is_masked_later_leaves_the_target(store, save, duck):
    store.capture(feed := save([message(1, "a", {"id": "a"}), message(2, "b", {"id": "b"}), message(3, "a", None)]))
    store.sync(duck.url, logical_deletes=True)
    store.capture(feed, mask={"t": {"id": "hash"}})
    store.sync(duck.url)
    assert duck.rows("t") == sorted([(hash_of("a"), True), (hash_of("b"), False)])
