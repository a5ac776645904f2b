"""DDL through the queue, and without it."""

from contextlib import suppress
from itertools import groupby

import duckdb
import psycopg
import pytest

import cdckit
from cdckit.sources.postgres.snapshots import Copier
from cdckit.sources.postgres.statements import statement_in
from tests.live.killing import eventually
from tests.postgres.judging import assert_current, rebuilt, selected, snapshots

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v varchar(9), n numeric(5,2)); INSERT INTO t VALUES (1, 'a', 1.5), (2, 'b', NULL)"


@pytest.fixture
def captured(db, store):
    db.run(TABLE)
    store.capture(db.url)
    return store


def test_ddl_that_keeps_values_takes_effect_in_place(db, captured):
    statements = [
        "ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD raw bytea DEFAULT '\\x00ff', ADD span interval DEFAULT '1 mon'",
        """ALTER TABLE t ADD tags text[] DEFAULT '{"a, b",NULL,"NULL","","it''s \\\\ [x]"}', ADD nothing date""",
        "ALTER TABLE t ALTER v TYPE text, ALTER n TYPE numeric(9,2)",
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t DROP w, ADD w int",
        "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey",
        "ALTER TABLE t ADD PRIMARY KEY (id)",
        "CREATE INDEX CONCURRENTLY ON t (n)",
    ]
    states = []
    for statement in statements:
        db.run(statement)
        states.append((db.lsn(), selected(db, "t")))
        db.run("INSERT INTO t (id) SELECT max(id) + 1 FROM t")
    db.run("VACUUM FULL t", "CLUSTER t USING t_pkey", "UPDATE t SET n = 2 WHERE id = 1")
    captured.capture(db.url)
    assert [(position, rebuilt(captured, "t", position)) for position, _ in states] == states
    assert_current(captured, db, "t")
    assert snapshots(captured, "t") == 1
    assert captured.schema_changes().relation.project("statement").fetchall() == [(each,) for each in statements]


def test_tables_come_go_and_swap_names(db, captured):
    db.run(
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (7); CREATE TEMP TABLE scratch (id int PRIMARY KEY)"
    )
    db.run("ALTER TABLE t RENAME TO x; INSERT INTO u VALUES (8); ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u")
    swapped, before = db.lsn(), selected(db, "u")
    db.run("DROP TABLE u", "CREATE TABLE copied AS TABLE t", "ALTER TABLE copied ADD PRIMARY KEY (id)")
    db.run(
        "TRUNCATE t; INSERT INTO t VALUES (9)", "ALTER SCHEMA public RENAME TO shop", "INSERT INTO shop.t VALUES (10)"
    )
    captured.capture(db.url)
    assert_current(captured, db, "shop.t", "shop.copied")
    assert rebuilt(captured, "public.u", swapped) == before
    kinds = [kind for (kind,) in captured.schema_changes().relation.project("kind").fetchall()]
    assert kinds == ["create", *["rename"] * 3, "drop", "alter", "truncate", "rename", "rename"]


@pytest.mark.parametrize(
    "rewrite",
    [
        "ALTER TABLE t ADD r float8 DEFAULT (random())",
        "ALTER TABLE t ALTER n TYPE numeric(5,2) USING random() * 100",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD k serial PRIMARY KEY",
    ],
)
def test_sync_carries_a_rewritten_table(db, captured, rewrite, tmp_path):
    captured.sync(tmp_path / "copy.duckdb")
    earlier, before = db.lsn(), selected(db, "t")
    db.run(rewrite)
    rewritten = db.lsn()
    db.run("UPDATE t SET v = 'c' WHERE id = 1")
    captured.capture(db.url)
    captured.sync(tmp_path / "copy.duckdb")
    names, rows = selected(db, "t")
    with duckdb.connect(tmp_path / "copy.duckdb") as target:
        assert target.sql(f"SELECT {', '.join(names)} FROM t ORDER BY id").fetchall() == sorted(rows)
    assert rebuilt(captured, "t", earlier) == before
    assert captured.table("t").diff(earlier).fetchall()
    with pytest.raises(cdckit.IncompleteHistory, match="rewritten"):
        captured.table("t").as_of(rewritten)
    assert len(db.slots()) == 1


def test_whole_old_rows_give_the_states_before_the_new_snapshot(db, captured):
    db.run("ALTER TABLE t REPLICA IDENTITY FULL, ADD r float8 DEFAULT random()")
    position, rewritten = db.lsn(), selected(db, "t")
    db.run("UPDATE t SET r = random(); DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3)")
    captured.capture(db.url)
    assert rebuilt(captured, "t", position) == rewritten


def test_versions_go_on_through_rewrites(db, captured):
    db.run("ALTER TABLE t ALTER n TYPE numeric(5,2) USING 7")
    captured.capture(db.url)
    db.run("ALTER TABLE t REPLICA IDENTITY FULL, ADD r float8 DEFAULT random(); UPDATE t SET n = 8")
    db.run("UPDATE t SET n = 9 WHERE id = 1")
    captured.capture(db.url)
    spans = captured.sql("SELECT n, _valid_from, _valid_to FROM versions('t') WHERE id = 1 ORDER BY 2").fetchall()
    assert [n for n, _ in groupby(n for n, _, _ in spans)] == [1.5, 7, 8, 9]
    assert [end for _, _, end in spans] == [*(start for _, start, _ in spans[1:]), None]


def test_savepoints_take_their_ddl_with_them(db, captured):
    db.run("BEGIN; UPDATE t SET v = 'c'; ALTER TABLE t ADD kept int DEFAULT 1; SAVEPOINT s")
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD r float8 DEFAULT random(); DELETE FROM t; TRUNCATE t")
    db.run("ALTER TABLE t SET UNLOGGED; ROLLBACK TO s; UPDATE t SET kept = id; RELEASE s; COMMIT")
    assert captured.capture(db.url).tables == {"public.t": {"update": 4}}
    assert_current(captured, db, "t")


@pytest.mark.parametrize(
    "statement",
    [
        'ALTER TABLE t ADD a int; alter table if exists only public."t" add b int, set  unlogged',
        "DO $$ BEGIN EXECUTE format('ALTER TABLE %I SET UNLOGGED', 't'); END $$",
    ],
)
def test_an_owner_can_make_a_table_unlogged_for_a_load(db, captured, statement):
    db.run(f"CREATE ROLE {db.name}; ALTER TABLE t OWNER TO {db.name}; GRANT CREATE ON SCHEMA public TO {db.name}")
    earlier, before = db.lsn(), selected(db, "t")
    db.run(f"SET ROLE {db.name}", statement, "INSERT INTO t VALUES (3)")
    assert any("SET LOGGED" in note for note in captured.capture(db.url).notes)
    with pytest.raises(cdckit.IncompleteHistory, match="unlogged"):
        captured.table("t").as_of()
    db.run("ALTER TABLE t SET LOGGED")
    captured.capture(db.url)
    assert_current(captured, db, "t")
    assert rebuilt(captured, "t", earlier) == before


def test_a_concurrent_detach_takes_effect_at_its_first_commit(db, store):
    db.run("CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)")
    db.run(*(f"CREATE TABLE p{n} PARTITION OF p FOR VALUES IN ({n}); INSERT INTO p VALUES ({n})" for n in (1, 2, 3)))
    store.capture(db.url)
    earlier, before = db.lsn(), selected(db, "p")
    with db.connect() as reader, reader.transaction(), db.connect() as other:
        reader.execute("TABLE p")
        other.execute("SET lock_timeout = 50")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            other.execute("ALTER TABLE p DETACH PARTITION p2 CONCURRENTLY")
    pending = db.lsn()
    store.capture(db.url)
    assert_current(store, db, "p")
    db.run("ALTER TABLE p DETACH PARTITION p2 FINALIZE", "ALTER TABLE p DETACH PARTITION p3 CONCURRENTLY")
    store.capture(db.url)
    assert_current(store, db, "p", "p2", "p3")
    assert rebuilt(store, "p", earlier) == before
    with pytest.raises(cdckit.IncompleteHistory, match="a partition was"):
        store.table("p").as_of(pending)


def test_a_rewrite_that_overtakes_a_snapshot_does_not_empty_the_table(db, store, monkeypatch):
    db.run(TABLE, "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    pending, blocks = ["ALTER TABLE u RENAME id TO k", "ALTER TABLE t ALTER id TYPE int USING id + 1"], Copier.blocks

    def overtaken(copier, table):
        if pending:
            db.run(pending.pop())
        return blocks(copier, table)

    monkeypatch.setattr(Copier, "blocks", overtaken)
    store.capture(db.url)
    assert_current(store, db, "t", "u")
    with pytest.raises(cdckit.IncompleteHistory):
        store.table("t").as_of(store.sql("SELECT _position FROM transactions()").fetchone()[0])


def test_types_that_change_under_a_table(db, captured):
    db.run("CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN moods AS mood[]; ALTER TABLE t ADD m moods DEFAULT '{ok}'")
    db.run("ALTER TYPE mood ADD VALUE 'sad'", "UPDATE t SET m = '{sad,ok}' WHERE id = 1")
    for statement, expected in (("SELECT", 1), ("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", 2)):
        db.run(statement)
        captured.capture(db.url)
        query = "SELECT id, m::text[] FROM t ORDER BY id"
        assert (captured.sql(query).fetchall(), snapshots(captured, "t")) == (db.run(query), expected)
    db.run("DROP TYPE mood CASCADE")
    captured.capture(db.url)
    assert_current(captured, db, "t")


def test_a_description_that_is_stale_when_it_commits(db, captured):
    with db.connect() as other, other.transaction():
        other.execute("COMMENT ON SCHEMA public IS 'describes its tables, and locks none'")
        db.run("ALTER TABLE t ADD late int; UPDATE t SET late = id")
    position, expected = db.lsn(), selected(db, "t")
    db.run("ALTER TABLE t ADD later int")
    captured.capture(db.url)
    assert_current(captured, db, "t")
    with suppress(cdckit.IncompleteHistory):
        assert rebuilt(captured, "t", position) == expected


def test_a_table_that_left_the_publication_for_a_while(db, captured):
    db.run("ALTER PUBLICATION cdckit DROP TABLE t", "DELETE FROM t WHERE id = 1")
    missed = db.lsn()
    db.run("ALTER PUBLICATION cdckit ADD TABLE t")
    captured.capture(db.url)
    assert_current(captured, db, "t")
    with pytest.raises(cdckit.IncompleteHistory, match="no longer published"):
        captured.table("t").as_of(missed)


def test_a_rewrite_while_the_triggers_were_off_for_a_moment(db, captured):
    db.run("SET event_triggers = off", "ALTER TABLE t ALTER id TYPE int USING id + 1", "RESET event_triggers")
    captured.capture(db.url)
    assert_current(captured, db, "t")


def test_without_triggers_what_cannot_be_explained_is_a_rewrite(bare, store):
    bare.run(TABLE, "CREATE PUBLICATION cdckit FOR TABLE t WITH (publish_generated_columns = stored)")
    assert any("triggers are missing" in note for note in store.capture(bare.url).notes)
    bare.run("VACUUM FULL t", "UPDATE t SET v = 'c'")
    assert store.capture(bare.url).tables == {"public.t": {"update": 2}}
    for statements, changes in (
        (["ALTER TABLE t ADD r float8 DEFAULT random()", "UPDATE t SET v = 'd'"], {"update": 2, "snapshot": 2}),
        (["ALTER TABLE t ALTER r TYPE float8 USING random()", "SELECT"], {"snapshot": 2}),
        (["ALTER TABLE t DROP v", "SELECT"], {"snapshot": 2}),
    ):
        earlier, before = store.sql("SELECT max(end_position) FROM coverage()").fetchone()[0], selected(bare, "t")
        bare.run(statements[0])
        altered = bare.lsn()
        bare.run(statements[1])
        assert store.capture(bare.url).tables == {"public.t": changes}
        assert_current(store, bare, "t")
        assert rebuilt(store, "t", earlier) == before
        with pytest.raises(cdckit.IncompleteHistory, match="counts as a rewrite"):
            store.table("t").as_of(altered)
    bare.run("DROP TABLE t")
    store.capture(bare.url)
    with pytest.raises(cdckit.UnknownTable, match="dropped"):
        store.table("t").as_of()


def test_without_triggers_no_commit_passes_an_unseen_rewrite(bare, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.postgres.capture._SURVEY_SECONDS", {True: 600, False: 600})
    bare.run(TABLE, "CREATE TABLE u (id int PRIMARY KEY)")
    bare.run("CREATE PUBLICATION cdckit FOR TABLE t, u WITH (publish_generated_columns = stored)")
    with store.capture(bare.url, follow=True) as following:
        eventually(lambda: following.status == "following")
        bare.run("ALTER TABLE t ALTER n TYPE numeric(5,2) USING 7; INSERT INTO u VALUES (1)")
        eventually(lambda: following.error or store.table("u").as_of().fetchall())
        with pytest.raises(cdckit.IncompleteHistory, match="altered"):
            store.table("t").as_of()
    [(position,)] = store.sql("SELECT _position FROM changes('u')").fetchall()
    ours = f"FROM pg_replication_slots WHERE database = '{bare.name}' AND NOT active"
    eventually(lambda: bare.run(f"SELECT pg_drop_replication_slot(slot_name) {ours}"))
    store.capture(bare.url)
    assert_current(store, bare, "t", "u")
    with pytest.raises(cdckit.IncompleteHistory):
        store.table("t").as_of(position)


def test_only_the_ddl_of_a_script_is_kept():
    script = "CREATE ROLE r PASSWORD 'a;b'; /* ; */ CREATE TABLE u (); INSERT INTO t VALUES ($$;$$); create table t (c text DEFAULT ';')"
    assert statement_in(script, "CREATE TABLE", "t") == "create table t (c text DEFAULT ';')"
    assert statement_in("SELECT migrate(); SELECT 'secret'", "ALTER TABLE", "t") == "ALTER TABLE"
    assert statement_in("DO $x$ BEGIN DROP TABLE t; END $x$; -- done", "DROP TABLE", "t").endswith("END $x$")
