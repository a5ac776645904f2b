"""YugabyteDB's differences, on the message shapes that it documents. No real one is run."""

import pytest

import cdckit
from tests.postgres.judging import assert_current, rebuilt, selected, snapshots
from tests.postgres.yugabyte_stand_in import UNSENT, Yugabyte

T = "public.t"
UNSUPPORTED = (
    *("IDENTIFY_SYSTEM", "pg_current_wal", "pg_wal_lsn_diff", "txid_current", "pg_stat_replication", "TEMPORARY"),
    *("pg_logical_", "EXPORT_SNAPSHOT", "SET TRANSACTION SNAPSHOT", "xmin", "publish_via", "binary", "streaming"),
)


@pytest.fixture
def yb(bare, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.postgres.yugabyte.QUIET_SECONDS", 0.1)
    bare.run("CREATE TABLE t (id int PRIMARY KEY, a text, b int); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)")
    with Yugabyte(bare) as server:
        cdckit.setup(server.url, apply=True)
        store.capture(server.url)
        yield server
        assert cdckit.doctor(server.url).ok
    assert [word for word in UNSUPPORTED if word.encode() in server.heard] == []


def test_partial_rows_packed_updates_and_redelivery(yb, store):
    first = yb.commit(
        yb.relation(T),
        yb.change("I", T, N=[3, "c", UNSENT]),
        yb.change("U", T, N=[1, UNSENT, 5]),
        yb.change("U", T, N=[1, None, UNSENT]),
    )
    store.capture(yb.url)
    yb.commit(yb.change("I", T, N=[3, "packed", 9]), yb.change("D", T, K=[2, UNSENT, UNSENT]))
    assert store.capture(yb.url).changes == 2
    assert sorted(store.table(T).as_of(first).fetchall()) == [(1, None, 5), (2, "b", 2), (3, "c", None)]
    assert sorted(store.table(T).as_of().fetchall()) == [(1, None, 5), (3, "packed", 9)]
    ops = store.sql("SELECT _op FROM changes('t') WHERE _op <> 'snapshot' ORDER BY _seq").fetchall()
    assert ops == [("insert",), ("update",), ("update",), ("update",), ("delete",)]
    assert sorted(yb.acknowledged)[1:] == yb.commits


@pytest.mark.parametrize(
    ("identity", "old", "new"),
    [
        (b"c", {"K": [UNSENT] * 3}, [1, None, UNSENT]),
        (b"d", {"K": [None] * 3}, [1, None, 1]),
        (b"f", {"O": [1, "a", 1]}, [1, None, 1]),
        (b"f", {"O": [None] * 3}, [1, None, 1]),
    ],
)
def test_the_old_rows_of_updates(yb, store, identity, old, new):
    """The first three are shaped as yugabyte-db's TestPgReplicationSlot.java expects them from a real server."""
    yb.commit(yb.relation(T, identity=identity), yb.change("U", T, **old, N=new))
    store.capture(yb.url)
    assert sorted(store.table(T).as_of().fetchall()) == [(1, None, 1), (2, "b", 2)]
    assert store.sql("SELECT _before FROM changes('t') WHERE _op = 'update'").fetchall() == [
        ({"id": 1, "a": "a", "b": 1},)
    ]


@pytest.mark.parametrize("order", ["inside the statement", "after it"])
def test_a_rewrite_takes_its_rows_from_the_stream(yb, bare, store, order):
    bare.run("ALTER TABLE t ADD r float8 DEFAULT (random())")
    (rewriting, ending), rows = yb.queued(), yb.resent(T)
    if order == "inside the statement":
        done = yb.commit(*rewriting, yb.relation(T), *rows, *ending)
    else:
        yb.commit(*rewriting, *ending)
        midway, done = yb.commit(yb.relation(T), rows[0]), yb.commit(rows[1])
    expected = selected(bare, T)
    yb.commit(yb.change("D", T, K=[2, *[UNSENT] * 3]))
    store.capture(yb.url)
    assert (rebuilt(store, T, done), snapshots(store, T), len(store.table(T).as_of().fetchall())) == (expected, 1, 1)
    assert store.sql("SELECT statement LIKE '%random%' FROM schema_changes()").fetchall() == [(True,)]
    if order == "after it":
        with pytest.raises(cdckit.IncompleteHistory, match="rewritten"):
            store.table(T).as_of(midway)


def test_a_key_that_is_dropped_and_added_moves_the_table(yb, bare, store):
    """There each is a rewrite. Changing the key's type makes it one here too."""
    rewrite = "ALTER id TYPE int USING id + 0"
    for statement, key in (("REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey", ()), ("ADD PRIMARY KEY (id)", ("id",))):
        bare.run(f"ALTER TABLE t {statement}, {rewrite}")
        rewriting, ending = yb.queued()
        yb.commit(*rewriting, yb.relation(T, identity=b"f"), *yb.resent(T), *ending)
        store.capture(yb.url)
        assert_current(store, bare, T)
        assert (store.table(T).key, snapshots(store, T)) == (key, 1)


def test_a_new_table_that_joins_the_stream_late(yb, bare, store):
    bare.run("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    yb.commit(*yb.queued()[0])
    store.capture(yb.url)
    with pytest.raises(cdckit.IncompleteHistory, match="minutes later"):
        store.table("u").as_of()
    bare.run("INSERT INTO u VALUES (2)")
    yb.commit(yb.relation("public.u"), yb.change("I", "public.u", N=[2]))
    store.capture(yb.url)
    assert_current(store, bare, "u")
    checkup = store.verify(yb.url)
    assert checkup.ok, checkup


def test_a_truncate_that_is_never_sent(yb, bare, store):
    bare.run("TRUNCATE t; INSERT INTO t VALUES (7, 'z', 0)")
    position = yb.commit(yb.relation(T), *yb.resent(T))
    store.capture(yb.url)
    with pytest.raises(cdckit.IncompleteHistory):
        store.table(T).as_of(position)
    bare.run("DELETE FROM t; INSERT INTO t VALUES (8, 'y', 0)")
    yb.commit(yb.change("D", T, K=[7, UNSENT, UNSENT]), *yb.resent(T))
    store.capture(yb.url)
    assert_current(store, bare, T)
    assert b"SET LOCAL yb_read_time TO '%d ht'" % yb.commits[-1] in yb.heard
