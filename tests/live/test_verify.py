"""`verify(url)` finds exactly the rows in which a store and its MySQL server differ."""

import gc
import json
import tempfile
from random import Random

import pytest
from typer.testing import CliRunner

import cdckit
from cdckit.cli import app
from cdckit.query.comparison import Copy
from cdckit.store.hashing import KEY_VARIABLE
from tests.dump.conftest import server  # noqa: F401
from tests.dump.test_on_servers import fill, run
from tests.feeds.writing import event, in_mysql
from tests.live.test_snapshot import on_one, repeating
from tests.upkeep.looking import KEY, found_in
from tests.workload import column_types, schema

# ruff: noqa: F811

UNLOGGED = "SET sql_log_bin = 0"


def found(comparison):
    return {check.name: check.found for check in comparison.failed}


def test_every_type_is_equal_until_it_is_not(server, store):
    rng = Random(server.flavor)
    columns = [schema.Column("", type, nullable=True) for type in column_types.every_type(rng, server.flavor)]
    store.capture(server.url("dumped"))
    fill(server, [c.type.sql("utf8mb4") for c in columns], [[c.value(rng) for c in columns] for _ in range(12)])
    equal = store.verify(server.url("dumped"))
    assert [check.found for check in equal.checks] == [f"12 rows, equal at {server.position()}"]
    assert equal.differences.fetchall() == []
    names = [f"c{place}" for place in range(len(columns))]
    run(server, UNLOGGED, f"UPDATE t SET {', '.join(f'{name} = NULL' for name in names)}")
    rows = store.verify(server.url("dumped")).differences.fetchall()
    assert len(rows) == 12
    assert {name for *_, in_store, _ in rows for name in in_store} == set(names)


@on_one
def test_the_rows_that_differ(server, store, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    run(
        server,
        "CREATE TABLE keyed (id INT PRIMARY KEY, a VARCHAR(9), b VARCHAR(9), f FLOAT)",
        "INSERT INTO keyed VALUES (1, 'x', 'y', 1), (2, NULL, '', 1), (3, 'x, y', 'z', 1), (4, 'a', '', 1.0000001)",
        "CREATE TABLE bag (n INT)",
        "INSERT INTO bag VALUES (1), (1), (1), (NULL)",
        *(f"CREATE TABLE {name} (n INT)" for name in ("empty_one", "gone", "wider")),
    )
    store.capture(server.url("dumped"))
    run(
        server,
        UNLOGGED,
        "UPDATE keyed SET id = 5 WHERE id = 1",
        "UPDATE keyed SET a = 'NULL' WHERE id = 2",
        "UPDATE keyed SET a = 'x', b = 'y, z' WHERE id = 3",
        "UPDATE keyed SET f = 1 WHERE id = 4",
        "DELETE FROM bag WHERE n = 1 LIMIT 2",
        "INSERT INTO bag VALUES (NULL)",
        "DROP TABLE gone",
        "ALTER TABLE wider ADD more INT",
    )
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    comparison = store.verify(server.url("dumped"))
    assert found(comparison) == {
        "dumped.bag": f"2 extra, 1 missing against the server's 3 rows, at {server.position()}",
        "dumped.gone": "it is in the store, and the server does not show it",
        "dumped.keyed": f"3 changed, 1 extra, 1 missing against the server's 4 rows, at {server.position()}",
        "dumped.wider": f"only one side has the column more, at {server.position()}",
    }
    row = {"a": "x", "b": "y", "f": "1.0"}
    assert sorted(comparison.differences.fetchall(), key=repr) == [
        *[("dumped.bag", "extra", {}, {"n": "1"}, None)] * 2,
        ("dumped.bag", "missing", {}, None, {"n": None}),
        ("dumped.keyed", "changed", {"id": "2"}, {"a": None}, {"a": "NULL"}),
        ("dumped.keyed", "changed", {"id": "3"}, {"a": "x, y", "b": "z"}, {"a": "x", "b": "y, z"}),
        ("dumped.keyed", "changed", {"id": "4"}, {"f": "1.0000001"}, {"f": "1.0"}),
        ("dumped.keyed", "extra", {"id": "1"}, {"id": "1", **row}, None),
        ("dumped.keyed", "missing", {"id": "5"}, None, {"id": "5", **row}),
    ]
    assert "{f: 1.0000001}" in repr(comparison)
    del comparison
    gc.collect()
    assert not list(scratch.iterdir())

    command = ["verify", str(store.path), server.url("dumped"), "--include"]
    assert CliRunner().invoke(app, [*command, "empty_one"]).exit_code == 0
    assert CliRunner().invoke(app, [*command, "bag", "-o", str(tmp_path / "rows.csv")]).exit_code == 1
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 4
    with pytest.raises(cdckit.BadQuery, match="Nothing was compared"):
        store.verify(server.url("dumped"), include="misspelt")


@on_one
def test_under_writes_with_and_without_a_follower(server, store):
    run(server, *(f"CREATE TABLE {name} (id INT PRIMARY KEY AUTO_INCREMENT, n INT)" for name in ("t", "left_out")))
    options = {"name": "east", "exclude": "left_out"}
    store.capture(server.url("dumped"), **options)
    writes = ["INSERT INTO t (n) VALUES (0)", "UPDATE t SET n = n + 1 ORDER BY id DESC LIMIT 3", "DO SLEEP(0.002)"]
    with repeating(server, writes, ["INSERT INTO left_out (n) VALUES (SLEEP(0.002))"]):
        alone = store.verify(server.url("dumped"))
        following = store.capture(server.url("dumped"), follow=True, **options)
        try:
            beside = store.verify(server.url("dumped"))
        finally:
            following.stop()
    for comparison in alone, beside:
        [check] = comparison.checks
        assert check.name == "east.dumped.t"
        assert "equal at binlog." in check.found
    assert [name for name, *_ in store.tables().fetchall()] == ["east.dumped.t"]


@on_one
def test_a_table_that_awaits_a_snapshot_is_read_again(server, store):
    run(server, "CREATE TABLE t (n INT)")
    store.capture(server.url("dumped"))
    run(server, "SET binlog_format = STATEMENT", "INSERT INTO t VALUES (1)", "CREATE TABLE later (n INT)")
    assert store.verify(server.url("dumped")).ok


@on_one
def test_long_values_that_differ_at_the_end(server, store):
    run(server, "CREATE TABLE t (id INT PRIMARY KEY, t TEXT, b BLOB)", "INSERT INTO t VALUES (1, REPEAT('é', 2000), t)")
    store.capture(server.url("dumped"))
    run(server, UNLOGGED, "UPDATE t SET t = CONCAT(REPEAT('é', 1999), 'è'), b = t")
    [(*_, on_server)] = store.verify(server.url("dumped")).differences
    [(digest,)] = server.execute("SELECT MD5(b) FROM dumped.t")
    assert on_server["t"] == f"{'é' * 1000}… (4000 bytes, MD5 {digest})"
    assert on_server["b"].endswith(f"{digest})")


@on_one
def test_one_database_of_several(server, store):
    run(server, "CREATE DATABASE beside", "CREATE TABLE beside.t (n INT)", "CREATE TABLE t (n INT)")
    try:
        store.capture(server.url(), include="beside.*,dumped.*")
        run(server, "INSERT INTO beside.t VALUES (1)")
        assert [check.name for check in store.verify(server.url("dumped")).checks] == ["dumped.t"]
        assert store.table("beside.t").as_of().fetchall() == [(1,)]
    finally:
        run(server, "DROP DATABASE beside")


@on_one
def test_no_difference_shows_what_is_masked_or_erased(server, store, monkeypatch):
    monkeypatch.setenv("CDCKIT_MASK_KEY", "a key that is long enough")
    run(
        server,
        "CREATE TABLE t (id INT PRIMARY KEY, email TEXT, card TEXT, born DATE)",
        "INSERT INTO t VALUES (1, 'one@example.com', '41', 0), (2, 'two@example.com', '42', NULL), (3, NULL, '', 0)",
    )
    store.capture(server.url("dumped"), mask={"t": {"email": "hash", "card": "drop", "born": "hash"}})
    for key in 2, 3:
        store.erase("t", key, confirm=True)
    run(server, "DELETE FROM t WHERE id = 3", "INSERT INTO t (id) VALUES (3)")
    [check] = store.verify(server.url("dumped")).checks
    assert check.found.endswith(f"equal at {server.position()}, leaving out the masked born, card")
    run(server, UNLOGGED, "UPDATE t SET email = 'new@example.com' WHERE id < 3")
    [(_, _, key, _, on_server)] = store.verify(server.url("dumped")).differences
    assert key == {"id": "1"}
    assert on_server["email"].startswith("masked:")


@on_one
def test_a_store_of_files_is_not_written_to(server, store, tmp_path):
    run(server, "CREATE TABLE t (n INT)", "CREATE TABLE quiet (n INT)", "INSERT INTO t VALUES (1)")
    store.capture(server.binlogs())
    assert all("equal at binlog." in check.found for check in store.verify(server.url("dumped")).checks)
    run(server, "INSERT INTO t VALUES (2)")
    behind = store.verify(server.url("dumped"))
    assert list(found(behind)) == ["dumped.t"]
    assert "moved on" in behind.failed[0].fix
    assert store.table("t").as_of().fetchall() == [(1,)]


@on_one
def test_a_store_of_debezium_events(server, store, tmp_path):
    run(
        server,
        "CREATE TABLE t (id INT PRIMARY KEY, n DECIMAL(5,2), doc JSON)",
        "INSERT INTO t VALUES (1, 2.5, '[1, 2]')",
    )
    now = int(server.position().partition(":")[2])
    rows = {now - 40: {"id": 1, "n": 2.5, "doc": "[1,2]"}, now + 99: {"id": 2, "n": 0, "doc": None}}
    lines = (json.dumps(event("c", None, row, in_mysql(1, pos, db="dumped"))) for pos, row in rows.items())
    (tmp_path / "events.jsonl").write_text("\n".join(lines))
    schema = "CREATE TABLE dumped.t (id INT PRIMARY KEY, n DECIMAL(5,2), doc JSON)"
    store.capture(tmp_path / "events.jsonl", schema=schema)
    assert [check.found for check in store.verify(server.url("dumped")).checks] == [
        f"1 row, equal at {server.position()}"
    ]
    run(server, UNLOGGED, "UPDATE t SET n = 2.51")
    assert [row[3:] for row in store.verify(server.url("dumped")).differences] == [({"n": "2.50"}, {"n": "2.51"})]


@on_one
def test_events_without_types_are_told_to_give_a_schema(server, store, tmp_path):
    run(server, "CREATE TABLE t (id INT PRIMARY KEY, day DATE)", "INSERT INTO t VALUES (1, '1970-01-03')")
    created = event("c", None, {"id": 1, "day": 2}, in_mysql(1, 100, db="dumped"))
    (events := tmp_path / "events.jsonl").write_text(json.dumps(created))
    store.capture(events, key="id")
    [check] = store.verify(server.url("dumped")).failed
    assert "--schema" in check.fix
    store.capture(events, key="id", schema="CREATE TABLE dumped.t (id INT PRIMARY KEY, day DATE)")
    assert store.verify(server.url("dumped")).ok


@on_one
def test_masked_values_reach_no_temporary_file(server, store, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    run(server, "CREATE TABLE t (id INT PRIMARY KEY, email TEXT, card TEXT, tier ENUM('secret-3'))")
    run(server, "INSERT INTO t VALUES (1, 'secret-1', 'secret-2', 'secret-3'), (2, NULL, NULL, NULL)")
    store.capture(server.url("dumped"), mask={"t": {"id": "hash", "email": "hash", "card": "drop", "tier": "hash"}})
    copy, seen = Copy.of, []

    def copy_and_search(*arguments):
        made = copy(*arguments)
        seen.append(found_in(made.file.parent, "secret-"))
        return made

    monkeypatch.setattr(Copy, "of", copy_and_search)
    assert store.verify(server.url("dumped")).ok
    assert seen and not any(seen)
