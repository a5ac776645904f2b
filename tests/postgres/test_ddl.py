"""DDL through the queue, and without it."""

from contextlib import suppress

import duckdb
import pytest

import cdckit
from cdckit.sources.postgres.snapshots import Copier
from cdckit.sources.postgres.statements import statement_in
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


def test_only_the_ddl_of_a_script_is_kept():
    script = "CREATE ROLE r PASSWORD 'a;b'; /* ; */ CREATE TABLE u (); INSERT INTO t VALUES ($$;$$); create table t (c text DEFAULT ';')"
    assert statement_in(script, "CREATE TABLE", "t") == "create table t (c text DEFAULT ';')"
    assert statement_in("SELECT migrate(); SELECT 'secret'", "ALTER TABLE", "t") == "ALTER TABLE"
    assert statement_in("DO $x$ BEGIN DROP TABLE t; END $x$; -- done", "DROP TABLE", "t").endswith("END $x$")
