"""Sources that are read from a server get masks, erasures and expiry like any other."""

from contextlib import closing

import pytest

import cdckit
from tests.feeds.writing import event, in_mysql
from tests.live.brokers import Broker
from tests.live.killing import eventually
from tests.postgres.servers import Postgres
from tests.scripts import rows
from tests.upkeep.looking import found_in, hash_of


def lead_a_life(store, url, run, position):
    run("CREATE TABLE people (id int PRIMARY KEY, email varchar(40), born date, city varchar(20))")
    run("INSERT INTO people VALUES (1, 'secret-1', '1961-02-03', 'Oslo'), (2, 'secret-2', NULL, 'secret town')")
    store.capture(url, mask={"people": {"email": "drop", "born": "hash"}})
    run("ALTER TABLE people RENAME COLUMN email TO mail")
    run("UPDATE people SET mail = 'secret-3', city = 'Bern' WHERE id = 1")
    point = position()
    run("INSERT INTO people VALUES (3, 'secret-4', '1961-02-03', 'Rome')")
    store.capture(url)
    store.erase("people", 2, confirm=True)
    store.expire(point, confirm=True)
    run("UPDATE people SET city = concat(city, '!')")
    assert store.capture(url).changes == 2
    born = hash_of("1961-02-03")
    assert rows(store.table("people").as_of(point)) == [(1, born, "Bern")]
    assert rows(store.table("people").as_of()) == [(1, born, "Bern!"), (3, born, "Rome!")]
    assert not found_in(store.path, "secret", "Oslo", "1961-02-03")
    assert store.verify().ok
    checkup = store.verify(url)
    assert checkup.ok, checkup


def test_mysql(script, store):
    lead_a_life(store, script.server.url("db"), script.run, script.server.position)


def test_postgres(store):
    with Postgres(wal_writer_delay="10ms") as server:
        database = server.new_database()
        cdckit.setup(database.url, apply=True)
        lead_a_life(store, database.url, database.run, database.lsn)


def test_a_mask_waits_for_a_table_that_the_server_has(script, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.mysql_server.refreshing.ROUND_SECONDS", -1)  # a commit for each table
    for table in "abc":
        script.run(
            f"CREATE TABLE {table} (id INT PRIMARY KEY, v TEXT)", f"INSERT INTO {table} VALUES (1, 'secret-{table}')"
        )
    script.rotate()
    store.capture(script.server.url("db"), mask={table: {"v": "hash"} for table in "abc"})
    assert [rows(store.table(table).as_of()) for table in "abc"] == [
        [(1, hash_of(f"secret-{table}"))] for table in "abc"
    ]


def test_a_mask_waits_for_a_topic_but_is_not_a_topics_name(store):
    def send(topic, table, second):
        broker.send(
            topic,
            [({"id": 1}, event("c", None, {"id": 1, "v": f"secret-{table}"}, in_mysql(second, second, table=table)))],
        )

    with closing(Broker()) as broker:
        send("routed", "t", 1)
        with pytest.raises(cdckit.BadQuery, match="matches nothing"):
            store.capture(f"{broker.url}/routed", mask={"routed": {"v": "hash"}})
        broker._producer.list_topics("s.d.u", timeout=60)  # which makes it
        with store.capture(f"{broker.url}/routed,s.d.u", mask={"d.u": {"v": "hash"}}, follow=True):
            eventually(lambda: len(store.tables().fetchall()) == 1)
            send("s.d.u", "u", 2)
            eventually(lambda: len(store.tables().fetchall()) == 2)
    assert rows(store.table("d.u").as_of()) == [(1, hash_of("secret-u"))]
