"""Sources that are read from a server get masks, erasures and expiry like any other."""

import cdckit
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
