"""Setup, doctor, verify and connections."""

import subprocess
import sys
from urllib.parse import quote

import pytest

import cdckit
from tests.live.killing import eventually
from tests.postgres.judging import assert_current
from tests.postgres.servers import Database, Postgres

OURS = """SELECT (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_event_trigger),
  (SELECT count(*) FROM pg_namespace WHERE nspname = 'cdckit')"""


def published(db):
    return [
        name for (name,) in db.run("SELECT tablename FROM pg_publication_tables WHERE schemaname = 'public' ORDER BY 1")
    ]


def test_setup_prints_applies_and_removes(bare, store, monkeypatch):
    bare.run('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE "bag\n$$; --" (word text)')
    with pytest.raises(cdckit.SourceError, match="cdckit setup"):
        store.capture(bare.url)
    command = [sys.executable, "-c", "from cdckit.cli import main; main()", "setup", bare.url]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (bare.run(OURS), bare.slots()) == ([(0, 0, 0)], [])
    assert "-- Left out public.bag" in printed
    bare.run("CREATE TABLE later (id int PRIMARY KEY)", printed)
    assert (bare.run(OURS), published(bare)) == ([(1, 5, 1)], ["later", "t"])
    store.capture(bare.url)
    [fix] = cdckit.setup(bare.url, apply=True).left_out.values()
    bare.run("INSERT INTO t VALUES (1)")
    assert store.capture(bare.url).tables == {"public.t": {"insert": 1}}
    bare.run(fix)
    assert len(published(bare)) == 3
    with store.capture(bare.url, follow=True) as following, pytest.raises(cdckit.SourceError, match="Stop it first"):
        eventually(lambda: following.status == "following")
        monkeypatch.setattr("cdckit.sources.postgres.server._RELEASE_SECONDS", 0)
        cdckit.setup(bare.url, remove=True)
    monkeypatch.undo()
    for _ in range(2):
        cdckit.setup(bare.url, remove=True)
        assert (bare.run(OURS), bare.slots()) == ([(0, 0, 0)], [])


@pytest.mark.parametrize(
    "statements",
    [
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "ALTER TABLE t DROP id",
        "ALTER TABLE t REPLICA IDENTITY NOTHING",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
        "CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i; DROP INDEX i",
        "DROP DOMAIN number CASCADE",
        "ALTER TABLE t REPLICA IDENTITY FULL, ADD twice int GENERATED ALWAYS AS (v * 2) VIRTUAL",
        "DROP TABLE t; CREATE TABLE t (v int) PARTITION BY LIST (v); CREATE TABLE part PARTITION OF t DEFAULT",
        "CREATE TABLE root (id number, v int) PARTITION BY LIST (v); ALTER TABLE root ATTACH PARTITION t DEFAULT",
    ],
)
def test_a_table_that_loses_its_identity_can_still_be_updated(db, statements):
    db.run("CREATE DOMAIN number AS int; CREATE TABLE t (id number PRIMARY KEY, v int)")
    assert published(db) == ["t"]
    db.run(statements, "UPDATE t SET v = 1", "DELETE FROM t")
    assert published(db) == []


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE cdckit.ddl_queue",
        "DROP FUNCTION cdckit.describe",
        "ALTER TABLE cdckit.ddl_queue ADD CHECK (false) NOT VALID",
    ],
)
def test_a_failing_trigger_does_not_fail_ddl(db, store, damage):
    db.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    store.capture(db.url)
    warnings = []
    with db.connect() as connection:
        connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        connection.execute(f"{damage}; ALTER TABLE t ADD r float8 DEFAULT random(); INSERT INTO t VALUES (2)")
    assert any("cdckit could not record" in warning for warning in warnings)
    store.capture(db.url)
    assert_current(store, db, "t")


def test_transactions_that_create_tables_neither_wait_nor_conflict(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY); ANALYZE cdckit.ddl_queue")
    with db.connect() as one, db.connect() as other:
        for connection in (one, other):
            connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SET statement_timeout = '60s'; SELECT 1")
        for number, connection in enumerate((one, other) * 2):
            connection.execute(f"CREATE TABLE t{number} (id int PRIMARY KEY); INSERT INTO t{number} VALUES (1)")
        for connection in (one, other):
            assert connection.execute("SHOW lock_timeout").fetchone() == ("0",)
            connection.execute("COMMIT")
    store.capture(db.url)
    db.run("ALTER TABLE t ADD n int")
    store.capture(db.url)
    assert_current(store, db, "t", "t0", "t1", "t2", "t3")


def test_another_publication_of_all_tables_is_not_given_the_queue_unasked(bare):
    bare.run("CREATE PUBLICATION theirs FOR ALL TABLES")
    with pytest.raises(cdckit.BadQuery, match=r"theirs is FOR ALL TABLES.*each subscriber"):
        cdckit.setup(bare.url, apply=True)
    bare.run(cdckit.setup(bare.url).sql)
    assert cdckit.setup(bare.url, apply=True).applied


def test_bytes_that_are_no_text_are_refused(postgres, store):
    Database(postgres, "postgres").run("CREATE DATABASE raw TEMPLATE template0 ENCODING SQL_ASCII")
    db = Database(postgres, "raw")
    db.run("CREATE TABLE t (v text PRIMARY KEY); INSERT INTO t VALUES (E'caf\\xe9')")
    cdckit.setup(db.url, apply=True)
    with pytest.raises(cdckit.SourceError, match="not valid in the database's encoding"):
        store.capture(db.url)
    db.run("UPDATE t SET v = E'caf\\xc3\\xa9'")
    store.capture(db.url)
    assert store.table("t").as_of().fetchall() == [("café",)]
    db.drop()


def test_doctor_prints_what_mends_each_fault(bare, store):
    user = f"{bare.name}_reader"
    bare.run(f"CREATE ROLE {user} LOGIN", "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bag (word text)")
    bare.run("INSERT INTO t VALUES (1); ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    url = bare.server.url(bare.name, user)
    assert [check.name for check in cdckit.doctor(url).failed] == ["replication", "publication", "SELECT"]
    with pytest.raises(cdckit.SourceError, match="superuser"):
        cdckit.setup(url, apply=True)
    cdckit.setup(bare.url, apply=True)
    with pytest.raises(cdckit.SourceError, match="may not read every row"):
        store.capture(url)
    for _ in range(2):
        bare.run("SELECT", *(check.fix for check in cdckit.doctor(url).failed))
    assert store.capture(url).changes == 1
    bare.run(f"GRANT CREATE ON SCHEMA public TO {user}; SET ROLE {user}; CREATE TABLE own (id int PRIMARY KEY)")
    bare.run("INSERT INTO own VALUES (1); RESET ROLE")
    assert store.capture(url).tables == {"public.own": {"insert": 1}}
    bare.run(f"SET ROLE {user}")
    assert bare.run("SELECT count(*) > 0, bool_or(data ? 'query') FROM cdckit.ddl_queue") == [(True, False)]
    checkup = cdckit.doctor(url)
    assert checkup.ok
    assert [check.name for check in checkup.warnings] == ["max_slot_wal_keep_size", "public.bag"]
    assert "MB of WAL" in checkup.checks[-1].found


def test_verify_finds_what_the_stream_never_carried(db, store):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(4,1), a int[], i interval); CREATE TABLE empty (id int PRIMARY KEY)"
    )
    db.run("INSERT INTO t VALUES (1, 'NaN', '{1}', '1 mon')")
    store.capture(db.url)
    db.run("INSERT INTO t VALUES (2, 1.5, NULL, NULL)")
    assert store.verify(db.url).ok
    hidden = "UPDATE pg_publication SET pubinsert = {}"
    db.run(hidden.format("false"), "INSERT INTO t VALUES (3)", hidden.format("true"))
    assert not store.verify(db.url).ok


def test_a_schema_that_someone_else_owns_is_refused(bare):
    bare.run(f"CREATE ROLE {bare.name}_owner", f"CREATE SCHEMA cdckit AUTHORIZATION {bare.name}_owner")
    with pytest.raises(cdckit.BadQuery, match="Rename it"):
        cdckit.setup(bare.url, apply=True)


def test_options_that_mean_nothing_here_are_refused(db, store):
    with pytest.raises(cdckit.BadQuery, match="Leave out since"):
        store.capture(db.url, since="earliest")
    with pytest.raises(cdckit.BadQuery, match="Only PostgreSQL"):
        cdckit.setup("shop.cdc")


def test_tls_a_password_and_a_replaced_server_on_the_oldest_release(store, monkeypatch):
    secret = "s3cret/@word"
    with Postgres("13", wal_writer_delay="10ms") as server:
        db = Database(server, "postgres")
        db.run(f"SET password_encryption = 'scram-sha-256'; CREATE ROLE reader SUPERUSER LOGIN PASSWORD '{secret}'")
        db.run("CREATE TABLE t (id int PRIMARY KEY, v text, twice int GENERATED ALWAYS AS (id * 2) STORED)")
        db.run("INSERT INTO t VALUES (1, repeat('x', 100000))")
        certificate = server.require_tls("reader")
        url = f"{server.url(user='reader')}?sslmode=verify-full&sslrootcert={certificate}"
        with pytest.raises(cdckit.SourceError, match="password authentication failed") as wrong:
            store.capture(url.replace("reader", "reader:mistaken"))
        assert "mistaken" not in str(wrong.value)
        monkeypatch.setenv("PGPASSWORD", secret)
        cdckit.setup(url, apply=True)
        assert any("public.t.twice" in note for note in store.capture(url).notes)
        db.run(
            "INSERT INTO t SELECT g, md5(g::text) FROM generate_series(2, 5000) g",
            "ALTER TABLE t ADD r float8 DEFAULT random()",
        )
        monkeypatch.delenv("PGPASSWORD")
        summary = store.capture(url.replace("reader", f"reader:{quote(secret, safe='')}"))
        assert summary.tables == {"public.t": {"insert": 4999, "snapshot": 5000}}
        sent = "SELECT id, v, r FROM t ORDER BY id"
        assert store.sql(sent, partial=True).fetchall() == db.run(sent)
    assert not any(b"s3cret" in file.read_bytes() for file in store.path.rglob("*") if file.is_file())
    with Postgres("13", port=server.port) as other:
        cdckit.setup(other.url(), apply=True)
        with pytest.raises(cdckit.SourceError, match="but the store has"):
            store.capture(other.url())
