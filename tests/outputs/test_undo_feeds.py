"""Scripts for event feeds. PostgreSQL's run on a real server, where a trigger writes down what Debezium would send."""

import base64
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import cdckit
from tests.conformance import run_case

CASES = Path(__file__).parents[1] / "cases"
SCHEMA = """
CREATE TABLE public.parents (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "a $$ 'name" text, ratio real, ok boolean,
  raw bytea, doc jsonb, tags text[], day date, twice int GENERATED ALWAYS AS (2 * id) STORED);
CREATE TABLE public.children (id int PRIMARY KEY, parent int REFERENCES parents ON DELETE CASCADE, note text);
CREATE TABLE public.bag (word text);
"""
RECORDER = """
CREATE TABLE feed (lsn serial, txn bigint, name text, op text, before jsonb, after jsonb);
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  INSERT INTO feed VALUES (DEFAULT, txid_current(), TG_TABLE_NAME, TG_OP, to_jsonb(OLD), to_jsonb(NEW));
  RETURN NULL;
END $$;
"""
ROWS = r"""
INSERT INTO parents VALUES
  (DEFAULT, E'it''s \\ \n\x1f é', 0.1, true, '\x00ff', '{"a": [1.10, "\\"]}', '{"a,\"b\\",NULL,""}', '2024-02-29'),
  (DEFAULT, '', 'NaN', NULL, '', '[]', '{}', NULL);
INSERT INTO children VALUES (10, 1, 'a'), (11, 2, 'b');
INSERT INTO bag VALUES ('a'), ('a'), ('b');
"""
TABLES = ("parents", "children", "bag")


class Postgres:
    def __init__(self, programs, socket_folder):
        self._psql = [programs / "psql", "-XAtq", "-h", socket_folder, "-U", "postgres"]

    def attempt(self, script):
        return subprocess.run(self._psql, input=script, capture_output=True, encoding="utf-8", check=False)

    def run(self, script):
        done = self.attempt(script)
        assert "ERROR" not in done.stderr, f"{done.stderr}\n{script}"
        return done.stdout

    def contents(self):
        return self.run("".join(f"SELECT t::text FROM {table} t ORDER BY 1;" for table in TABLES))

    def commit(self, script):
        return self.run(f"BEGIN; {script}; SELECT txid_current(); COMMIT;").strip()

    def store(self, folder):
        rows = json.loads(self.run("SELECT json_agg(feed ORDER BY lsn) FROM feed"))
        starts = {row["txn"]: row["lsn"] for row in reversed(rows)}
        events = (json.dumps(event) for row in rows for event in as_debezium(row, starts[row["txn"]]))
        (folder / "events.jsonl").write_text("\n".join(events) + "\n")
        (folder / "schema.sql").write_text(SCHEMA, "utf-8")
        store = cdckit.open(folder / "store.cdc")
        store.capture(folder / "events.jsonl", schema=folder / "schema.sql")
        return store


def as_debezium(row, start):
    source = {"connector": "postgresql", "name": "pg", "db": "postgres", "schema": "public", "table": row["name"]}
    source |= {"txId": row["txn"], "lsn": row["lsn"], "sequence": json.dumps([str(start), str(row["lsn"])])}
    source |= {"ts_ms": 1_800_000_000_000 + start}
    before, after = encoded(row["before"]), encoded(row["after"])
    changes = [({"INSERT": "c", "UPDATE": "u", "DELETE": "d"}[row["op"]], before, after)]
    if before and after and before.get("id") != after.get("id"):
        changes = [("d", before, None), ("c", None, after)]
    return [{"before": old, "after": new, "source": source, "op": op} for op, old, new in changes]


def encoded(image):
    if not image or "raw" not in image:
        return image
    raw = base64.b64encode(bytes.fromhex(image["raw"][2:])).decode()
    return image | {"raw": raw, "doc": json.dumps(image["doc"]).replace("1.1,", "1.10,")}


@pytest.fixture(scope="module")
def server():
    if not (found := shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("PostgreSQL is not installed")
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [programs / "pg_ctl", "-s", "-D", f"{folder}/data", "-l", f"{folder}/log", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        control("init", "-o", "--no-sync -A trust -U postgres -E UTF8 --locale=C")
        control("start", "-o", f"-c listen_addresses='' -c fsync=off -k {folder}")
        try:
            yield Postgres(programs, folder)
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture
def postgres(server):
    # By its name, this trigger fires before those of the foreign keys: the log has a cause before its effects.
    triggers = (
        f'CREATE TRIGGER "A" AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION record();'
        for table in TABLES
    )
    server.run(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA} {RECORDER} {''.join(triggers)} {ROWS}")
    return server


def test_postgres_gets_its_earlier_tables_back(postgres, tmp_path):
    before = postgres.contents()
    accident = postgres.commit(
        "UPDATE parents SET ratio = 0.3, ok = false, raw = 'x', doc = '{}', tags = '{z}', day = '2020-01-01';"
        "DELETE FROM parents WHERE id = 1; UPDATE children SET id = 12; INSERT INTO children VALUES (13, 2, NULL);"
        "UPDATE bag SET word = 'a' WHERE word = 'b'"
    )
    postgres.run(postgres.store(tmp_path).undo(accident).sql)
    assert postgres.contents() == before


def test_postgres_follows_a_row_through_a_later_key_change(postgres, tmp_path):
    accident = postgres.commit("UPDATE children SET note = 'lost'")
    postgres.commit("UPDATE children SET note = 'kept' WHERE id = 10; UPDATE children SET id = 12 WHERE id = 11")
    plan = postgres.store(tmp_path).undo(accident)
    postgres.run(plan.sql)
    assert [row[1:4] for row in plan.conflicts.fetchall()] == [("id = 10", "note", "edited since")]
    assert postgres.run("SELECT id, note FROM children ORDER BY id").split() == ["10|kept", "12|b"]


@pytest.mark.parametrize(
    ("meanwhile", "error"),
    [
        ("UPDATE parents SET ratio = 1 WHERE id = 3", "statement 2 did not find its row"),
        ("INSERT INTO children VALUES (14, 3, NULL)", "without their parent"),
    ],
)
def test_postgres_rolls_back_rather_than_lose_later_work(postgres, meanwhile, error, tmp_path):
    accident = postgres.commit("INSERT INTO parents (raw, doc) VALUES ('', '1'); DELETE FROM bag WHERE word = 'b'")
    plan = postgres.store(tmp_path).undo(accident)
    postgres.run(meanwhile)
    before = postgres.contents()
    assert error in postgres.attempt(plan.sql).stderr
    assert postgres.contents() == before


def changefeed(folder, *messages, schema):
    lines = (json.dumps({**message, "updated": f"177057360{time}000000000.0000000000"}) for time, message in messages)
    (folder / "feed.ndjson").write_text("\n".join(lines) + "\n")
    (folder / "schema.sql").write_text(schema)
    store = cdckit.open(folder / "store.cdc")
    store.capture(folder / "feed.ndjson", schema=folder / "schema.sql")
    return store


def statements(plan):
    return [line[16:].partition(" RETURNING")[0] for line in plan.sql.splitlines() if line.startswith("WITH undone")]


def test_cockroach_gets_parents_first_and_no_computed_column(tmp_path):
    rows = {"a_items": {"id": 1, "box": 7}, "boxes": {"id": 7, "twice": 14}}
    store = changefeed(
        tmp_path,
        *((1, {"topic": table, "key": [row["id"]], "after": row}) for table, row in rows.items()),
        *((2, {"topic": table, "key": [row["id"]], "after": None}) for table, row in rows.items()),
        schema="CREATE TABLE boxes (id INT PRIMARY KEY, twice INT AS (id * 2) STORED);"
        "CREATE TABLE a_items (id INT PRIMARY KEY, box INT REFERENCES public.boxes (id));",
    )
    assert statements(store.undo("1770573602000000000.0000000000")) == [
        'INSERT INTO "boxes" ("id") VALUES (7)',
        'INSERT INTO "a_items" ("id", "box") VALUES (1, 7)',
    ]


def test_an_upsert_is_not_taken_for_an_insert_where_rows_are_missing(tmp_path):
    store = changefeed(
        tmp_path,
        (1, {"topic": "t", "key": [1], "before": {"id": 1, "n": 0}, "after": {"id": 1, "n": 1}}),
        (2, {"topic": "t", "key": [2], "after": {"id": 2, "n": 1}}),
        schema="CREATE TABLE t (id INT PRIMARY KEY, n INT);",
    )
    with pytest.raises(cdckit.IncompleteHistory, match="does not tell an insert from an update"):
        store.undo("1770573602000000000.0000000000")


def test_a_row_with_two_families_comes_back_once(tmp_path):
    store = cdckit.open(tmp_path / "store.cdc")
    run_case(CASES / "changefeed/family-change-rows", store)
    [(delete,)] = store.sql("select distinct _txn from changes('boats') where _op = 'delete'").fetchall()
    assert statements(store.undo(delete)) == [
        'INSERT INTO "boats" ("id", "renter", "name") VALUES (2, \'Mei\', \'Auk\')'
    ]


def test_debezium_events_with_no_schema_are_refused(tmp_path):
    store = cdckit.open(tmp_path / "store.cdc")
    run_case(CASES / "debezium/mysql-redelivery", store)
    with pytest.raises(cdckit.IncompleteHistory, match="names and types of its columns"):
        store.undo(since="2000-01-01")
