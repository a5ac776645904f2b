"""Rows, identities and positions."""

import datetime as dt

import pytest

import cdckit
from cdckit.sources.postgres import snapshots as copying
from cdckit.sources.postgres import stream
from tests.live.killing import eventually
from tests.postgres.judging import assert_current, rebuilt, selected, snapshots

LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 400))"  # too random to stay in its row


def test_a_snapshot_and_then_the_stream(db, store):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        "INSERT INTO t VALUES (1, 'a'), (2, E'tab\\t\\\\N\\n'), (3, NULL)",
    )
    assert store.capture(db.url).tables == {"public.t": {"snapshot": 3}}
    began, before = dt.datetime.now(dt.UTC), selected(db, "t")
    [(xid,)] = db.run("UPDATE t SET v = 'b' WHERE id = 1 RETURNING txid_current()")
    updated, middle = db.lsn(), selected(db, "t")
    db.run("DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (4, '')", "UPDATE t SET id = 5 WHERE id = 3")
    assert store.capture(db.url).tables == {"public.t": {"insert": 1, "update": 2, "delete": 1}}
    assert_current(store, db, "t")
    query = "SELECT _txn, _position, _before.v FROM changes('t') WHERE _op = 'update' ORDER BY _seq"
    txn, position, old = store.sql(query).fetchone()
    assert (txn, old) == (str(xid), "a")
    assert db.run(f"SELECT '{position}'::pg_lsn::text") == [(position,)]
    assert [rebuilt(store, "t", point) for point in (updated, position, txn, xid)] == [middle] * 4
    assert rebuilt(store, "t", began) == before
    assert store.transactions().relation.filter(f"_txn = '{xid}'").project("updates").fetchall() == [(1,)]
    assert store.capture(db.url).changes == 0
    for point, reason in (("0/1", "older than its capture"), ("2001-01-01", "older"), ("FF/0", "not been reached")):
        with pytest.raises(cdckit.IncompleteHistory, match=reason):
            store.table("t").as_of(point)


def test_a_position_leaves_out_the_commit_that_starts_there(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    store.capture(db.url)
    with db.connect() as other, other.transaction():
        other.execute("INSERT INTO t VALUES (1)")
        position = db.lsn()
    store.capture(db.url)
    assert (store.table("t").as_of(position).fetchall(), store.table("t").as_of().fetchall()) == ([], [(1,)])


def test_every_replica_identity_with_unchanged_toast(db, store):
    shapes = {
        "by_default": ("PRIMARY KEY (id)", "DEFAULT"),
        "by_index": ("PRIMARY KEY (id), CONSTRAINT by_code UNIQUE (code)", "USING INDEX by_code"),
        "whole": ("PRIMARY KEY (id)", "FULL"),
        "keyless": ("CHECK (true)", "FULL"),
        "deferred": ("PRIMARY KEY (id) DEFERRABLE", "FULL"),
        "nothing": ("PRIMARY KEY (id)", "NOTHING"),
    }
    for name, (constraints, identity) in shapes.items():
        db.run(f"CREATE TABLE {name} (id int, code int NOT NULL, n int, large text, {constraints})")
        db.run(f"ALTER TABLE {name} REPLICA IDENTITY {identity}", f"INSERT INTO {name} VALUES (1, 10, 0, {LARGE})")
    summary = store.capture(db.url)
    assert any("Left out public.nothing" in note and "REPLICA IDENTITY FULL" in note for note in summary.notes)
    for name in shapes:
        db.run(f"INSERT INTO {name} VALUES (2, 20, 0, {LARGE}), (4, 40, 0, NULL)", f"UPDATE {name} SET n = 1")
        db.run(f"UPDATE {name} SET id = id + 10, code = code + 1 WHERE id < 3", f"DELETE FROM {name} WHERE id = 4")
    db.run(
        "INSERT INTO keyless SELECT * FROM keyless", "DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless)"
    )
    db.run("UPDATE deferred SET id = 23 - id")
    store.capture(db.url)
    assert_current(store, db, *list(shapes)[:-1])
    assert [store.table(name).key for name in list(shapes)[:-1]] == [("id",), ("code",), ("id",), (), ()]
    query = "SELECT _absent, _changed FROM changes('by_default') WHERE _op = 'update' ORDER BY _seq"
    assert store.sql(query).fetchone() == (["large"], ["n"])


def test_partitions_are_one_table(db, store):
    db.run(
        "CREATE TABLE p (id int, k int, v text, PRIMARY KEY (id, k)) PARTITION BY LIST (k)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)",
        "CREATE TABLE p2 (v text, k int NOT NULL, id int NOT NULL, PRIMARY KEY (id, k))",
        "ALTER TABLE p2 REPLICA IDENTITY FULL; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)",
        "INSERT INTO p VALUES (1, 1, 'a'), (2, 2, 'b')",
    )
    store.capture(db.url)
    db.run("CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3, 4) PARTITION BY LIST (k)")
    db.run("CREATE TABLE p33 PARTITION OF p3 DEFAULT", "INSERT INTO p VALUES (3, 3, 'c'), (4, 1, 'd'), (5, 2, 'e')")
    db.run("UPDATE p SET k = 2 WHERE id = 1", "ALTER TABLE p ADD n int DEFAULT 7", "UPDATE p SET v = v || '!'")
    store.capture(db.url)
    assert_current(store, db, "p")
    assert (snapshots(store, "p"), store.tables().relation.project('"table"').fetchall()) == (1, [("public.p",)])
    for statement in (
        "TRUNCATE p1",
        "ALTER TABLE p DETACH PARTITION p2",
        "ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)",
        "DROP TABLE p33",
        "TRUNCATE p; INSERT INTO p VALUES (9, 1, 'z')",
    ):
        db.run(statement)
        store.capture(db.url)
        assert_current(store, db, "p", *["p2"] * ("DETACH" in statement))
    assert snapshots(store, "p") == 5


def test_a_transaction_and_a_table_larger_than_a_block(db, store, monkeypatch):
    for module in (stream, copying):
        monkeypatch.setattr(module, "BLOCK_BYTES", 50_000)
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        "INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 9000) g",
    )
    store.capture(db.url)
    before, position = selected(db, "t"), db.lsn()
    db.run(
        "UPDATE t SET v = 'x'; ALTER TABLE t ADD n int DEFAULT 1; UPDATE t SET n = id; UPDATE t SET v = repeat('y', 3000000) WHERE id = 1"
    )
    db.run("DELETE FROM t WHERE id = 2")
    store.capture(db.url)
    assert_current(store, db, "t")
    assert rebuilt(store, "t", position) == before
    assert store.transactions(since=position).relation.project("rows").fetchall() == [(18001,), (1,)]


def test_the_slot_is_acknowledged_only_after_a_commit(db, store, monkeypatch):
    def confirmed():
        return db.run(
            "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE database = current_database()"
        )

    def fail(*_):
        raise cdckit.StoreError("the disk is broken")

    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    store.capture(db.url)
    db.run("INSERT INTO t VALUES (1)")
    before = confirmed()
    with monkeypatch.context() as patch, pytest.raises(cdckit.StoreError):
        patch.setattr("cdckit.store.catalog.Catalog.commit", fail)
        store.capture(db.url)
    assert confirmed() == before
    assert store.capture(db.url).changes == 1
    eventually(lambda: confirmed() > before)


def test_a_first_snapshot_that_fails_leaves_no_slot(db, store, monkeypatch):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    monkeypatch.setattr(copying.Copier, "snapshot", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.capture(db.url)
    assert db.slots() == []


def test_masks_and_expiry_hold_through_a_rewrite(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'first@example.com')")
    store.capture(db.url, mask={"t": {"email": "hash"}})
    db.run("INSERT INTO t VALUES (2, 'second@example.com'); DELETE FROM t WHERE id = 1")
    store.capture(db.url)
    store.expire(store.sql("SELECT max(end_position) FROM coverage()").fetchone()[0], confirm=True)
    db.run("ALTER TABLE t ADD r float8 DEFAULT random()", "INSERT INTO t VALUES (3, 'third@example.com')")
    store.capture(db.url)
    assert "example.com" not in str(store.table("t").changes().fetchall())
    assert store.sql("SELECT id, r FROM t ORDER BY id").fetchall() == db.run("SELECT id, r FROM t ORDER BY id")
    assert store.verify(db.url).ok


def test_a_commit_that_was_not_flushed_is_waited_for(db, store, request):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    store.capture(db.url)
    request.addfinalizer(lambda: db.run("ALTER SYSTEM SET wal_writer_delay = '10ms'", "SELECT pg_reload_conf()"))
    db.run("ALTER SYSTEM SET wal_writer_delay = '800ms'", "SELECT pg_reload_conf()")
    eventually(lambda: db.run("SHOW wal_writer_delay") == [("800ms",)])
    with db.connect() as other, other.transaction():
        db.run("SET synchronous_commit = off", "INSERT INTO t VALUES (1)")
        other.execute("INSERT INTO t VALUES (2)")
        assert store.capture(db.url).changes == 1


def test_a_lost_slot_is_a_gap_and_a_new_snapshot(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    store.capture(db.url)
    [(slot,)], before = db.slots(), store.sql("SELECT max(end_position) FROM coverage()").fetchone()[0]
    eventually(
        lambda: db.run(
            f"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{slot}' AND NOT active"
        )
    )
    db.run("INSERT INTO t VALUES (2); DROP TABLE u; CREATE TABLE u (name text PRIMARY KEY); INSERT INTO u VALUES ('a')")
    missed = db.lsn()
    store.capture(db.url)
    assert_current(store, db, "t", "u")
    assert store.table("t").as_of(before).fetchall() == [(1,)]
    with pytest.raises(cdckit.IncompleteHistory, match="slot is gone"):
        store.table("t").as_of(missed)


def test_a_table_that_is_included_later_gets_its_own_snapshot(db, store):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)"
    )
    assert "No table matches 'typo'." in store.capture(db.url, include="t,typo").notes
    db.run("INSERT INTO u VALUES (2)")
    assert store.capture(db.url).changes == 0
    assert store.capture(db.url, include="*").tables == {"public.u": {"snapshot": 2}}
    store.capture(db.url, exclude="t")
    assert_current(store, db, "u")
    with pytest.raises(cdckit.IncompleteHistory, match="not selected"):
        store.table("t").as_of()


def test_following(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    with store.capture(db.url, follow=True) as following:
        eventually(lambda: following.status == "following")
        db.run("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD r float8 DEFAULT random()", "INSERT INTO t VALUES (2)")
        eventually(lambda: following.error or (snapshots(store, "t") and following.status == "following"))
        db.run(f"SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database = '{db.name}'")
        db.run("INSERT INTO t VALUES (3)")
        eventually(lambda: following.error or len(store.table("t").as_of().fetchall()) == 3)
    assert_current(store, db, "t")
    assert len(db.slots()) == 1


def test_an_open_transaction_holds_up_a_new_snapshot_but_not_the_stream(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    store.capture(db.url)
    with store.capture(db.url, follow=True) as following:
        with db.connect() as other, other.transaction():
            other.execute("INSERT INTO u VALUES (0)")
            db.run("ALTER TABLE t ADD r float8 DEFAULT random()")
            for count in (1, 2):
                db.run(f"INSERT INTO u VALUES ({count})")
                eventually(lambda count=count: following.error or len(store.table("u").as_of().fetchall()) == count)
        eventually(lambda: following.error or snapshots(store, "t") == 2)
    assert_current(store, db, "t", "u")


def test_undo_puts_the_rows_back(db, store):
    db.run(
        'CREATE SCHEMA "Odd.one"',
        """CREATE TABLE "Odd.one".t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n numeric(8,2), free numeric, span interval,
        bits bit(4), raw bytea, doc jsonb, tags text[], at timestamptz, large text, twice int GENERATED ALWAYS AS (id * 2) STORED)""",
        'CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES "Odd.one".t ON DELETE CASCADE)',
        f"""INSERT INTO "Odd.one".t OVERRIDING SYSTEM VALUE SELECT g, g / 3.0, g / 7.0, '1 year -2 days 03:00:00.5', '0101', '\\x00ff', '{{"a": 1.10}}',
        '{{"a,b",NULL}}', now(), {LARGE} FROM generate_series(1, 3) g""",
        "INSERT INTO child VALUES (1, 1), (2, 2)",
    )
    store.capture(db.url)
    contents = 'SELECT t::text FROM "Odd.one".t UNION ALL SELECT c::text FROM child c ORDER BY 1'
    before = db.run(contents)
    db.run(
        "BEGIN",
        'DELETE FROM "Odd.one".t WHERE id = 1',
        """UPDATE "Odd.one".t SET n = 0, span = '1 day', bits = '1111'""",
    )
    [(xid,)] = db.run("INSERT INTO child VALUES (3, 3) RETURNING txid_current()")
    db.run("COMMIT")
    store.capture(db.url)
    db.run(store.undo(xid).sql)
    assert db.run(contents) == before
