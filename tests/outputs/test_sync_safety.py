"""Interruptions, refusals, dry runs and the command."""

import itertools
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import cdckit
from cdckit.outputs.sync.run import _Round
from cdckit.outputs.sync.snowflake import Snowflake
from tests.outputs.warehouses import actions

TABLES = ("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
CHANGES = {
    "fill and append": ["ALTER TABLE t ADD c{n} INT DEFAULT 3", "INSERT INTO t (v) VALUES (1)"],
    "reload": ["INSERT INTO t (v) VALUES (1), (2)", "DELETE FROM t LIMIT 1"],
    "rebuild": ["ALTER TABLE t MODIFY v DECIMAL({n}, 0)", "INSERT INTO t (v) VALUES (1)"],
    "create": ["CREATE TABLE u{n} SELECT 1 AS v"],
}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_statement_loses_and_doubles_nothing(script, warehouse, change):
    script.run("CREATE TABLE t (v INT)", "INSERT INTO t VALUES (1)")  # without a key, a row applied twice would show
    script.captured().sync(warehouse.url)
    for allowed in itertools.count():
        script.run(*(statement.format(n=10 + allowed) for statement in CHANGES[change]))
        store, count, finished = script.captured(), itertools.count(), False
        table = f"db.u{10 + allowed}" if change == "create" else "db.t"

        def dying(self, statement, execute=_Round._execute, count=count, allowed=allowed):
            if next(count) == allowed:
                raise Killed
            return execute(self, statement)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(_Round, "_execute", dying)
            finished = store.sync(warehouse.url, include=table)
        store.sync(warehouse.url, include=table)
        warehouse.assert_equal(store, table)
        assert not [name for name in warehouse.tables() if "stage" in name]
        if finished:
            assert allowed > 3
            break


def test_a_process_killed_inside_its_transaction(script, duck):
    script.run("CREATE TABLE t (v INT)", "INSERT INTO t VALUES (1)")
    script.captured().sync(duck.url)
    script.run("INSERT INTO t VALUES (1)")
    store = script.captured()
    program = """if True:
        import os, sys, cdckit
        from cdckit.outputs.sync.duckdb_file import DuckDBFile
        execute = DuckDBFile.execute
        DuckDBFile.execute = lambda self, sql: os._exit(9) if sql == "COMMIT" else execute(self, sql)
        cdckit.open(sys.argv[1]).sync(sys.argv[2])"""
    assert subprocess.run([sys.executable, "-c", program, store.path, duck.url], check=False).returncode == 9
    assert duck.rows("t") == [(1,)]
    store.sync(duck.url)
    assert duck.rows("t") == [(1,), (1,)]


def test_of_two_syncs_at_once_only_one_applies(script, warehouse, monkeypatch):
    script.run("CREATE TABLE t (v INT)")
    script.captured().sync(warehouse.url)
    script.run("INSERT INTO t VALUES (1)")
    store, carry_out = script.captured(), _Round._carry_out

    def overtaken(*arguments):
        monkeypatch.setattr(_Round, "_carry_out", carry_out)
        store.sync(warehouse.url)
        carry_out(*arguments)

    monkeypatch.setattr(_Round, "_carry_out", overtaken)
    with pytest.raises(cdckit.TargetError, match="Another sync"):
        store.sync(warehouse.url)
    assert warehouse.rows("t") == [(1,)]


def test_a_table_that_it_did_not_create_is_left_alone(script, warehouse):
    script.run(*TABLES)
    store = script.captured()
    store.sync(warehouse.url)
    warehouse.run("DROP TABLE t")
    assert actions(store.sync(warehouse.url)) == {"t": "create"}
    warehouse.run("DROP TABLE t")
    warehouse.run("CREATE TABLE t AS SELECT 42 AS id")  # its watermark is still there
    if warehouse.dialect is Snowflake:  # fakesnow lets a comment outlive its table
        warehouse.run("COMMENT ON TABLE t IS ''")
    with pytest.raises(cdckit.TargetError, match="did not create"):
        store.sync(warehouse.url, reload=True)
    assert warehouse.rows("t") == [(42,)]


def test_a_dropped_table_stays(script, duck):
    script.run(*TABLES)
    script.captured().sync(duck.url)
    script.run("DROP TABLE t")
    assert "db.t" in script.captured().sync(duck.url).notes[0]
    assert duck.rows("t") == [(1,)]


def test_name_clashes_are_refused_before_any_write(script, warehouse):
    script.run(*TABLES, "CREATE TABLE T (is_deleted INT)", "CREATE TABLE _cdckit_watermarks (id INT)")
    store = script.captured()
    for options, message in [
        ({"include": "t,T"}, r"db\.T and db\.t would both be"),
        ({"include": "T", "logical_deletes": True}, r"db\.T\.is_deleted and cdckit's own is_deleted"),
        ({"include": "_cdc*"}, "keeps for its own"),
    ]:
        with pytest.raises(cdckit.TargetError, match=message):
            store.sync(warehouse.url, **options)
    assert warehouse.tables() == set()
    store.sync(warehouse.url, include="t")
    with pytest.raises(cdckit.TargetError, match=r"holds db\.t of .*, not db\.T"):
        store.sync(warehouse.url, include="T")


def test_a_dry_run_prints_its_sql_and_writes_nothing(shop, warehouse, capsys, tmp_path):
    for call in (shop.sync, shop.add_new_tables):
        planned = call(warehouse.url, include="products", dry_run=True)
        assert f"{warehouse.table('products')} " in planned.sql
        assert capsys.readouterr().out == planned.sql
    assert not list(tmp_path.iterdir())
    assert warehouse.tables() == set()


def test_an_interval_keeps_syncing_through_a_failure(script, duck, monkeypatch, capsys):
    script.run(*TABLES)
    waits = []

    def wait(seconds):
        waits.append(seconds)
        if len(waits) == 1:
            duck.run("CREATE TABLE u (id INT)")
            script.run("CREATE TABLE u (id INT)", "INSERT INTO t VALUES (2)")
            script.captured()
        elif len(waits) == 2:
            duck.run("DROP TABLE u")
        else:
            raise KeyboardInterrupt

    store = script.captured()
    monkeypatch.setattr(time, "sleep", wait)
    assert actions(store.sync(duck.url, interval=1.5)) == {"t": "merge", "u": "create"}
    assert waits == [90] * 3
    assert "Trying again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("snowflake://user:secret@account/db/schema", {}, r"^(?!.*secret).*connections\.toml"),
        ("snowflake://name/db", {}, "connection-name/database/schema"),
        ("out.csv", {}, "path of a DuckDB file"),
        ("text.db", {}, "not a DuckDB file"),
        ("missing/w.duckdb", {}, "Check the path"),
        ("w.duckdb", {"interval": 0}, "minutes above 0"),
        ("w.duckdb", {"shards": "("}, "regular expression"),
    ],
)
def test_bad_targets_and_options(shop, tmp_path, monkeypatch, target, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.db").write_text("something else")
    with pytest.raises(cdckit.Error, match=message):
        shop.sync(target, **options)


def test_a_missing_connector_names_the_extra(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "snowflake.connector", None)
    with pytest.raises(cdckit.Error, match="`snowflake` extra"):
        shop.sync("snowflake://work/db/schema")


def test_the_connector_gets_only_a_connection_name_and_a_place(shop, snow):
    shop.sync(snow.url, include="products")
    given = snow.connector.connect.call_args.kwargs
    assert given == {
        **{"connection_name": "work", "database": "ANALYTICS", "schema": "MIRROR"},
        **{"autocommit": True, "timezone": "UTC"},
    }


def test_the_commands(shop, duck):
    def run(command, *options):
        words = [sys.executable, "-c", "from cdckit.cli import main; main()", command, shop.path, duck.url, *options]
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout

    assert "create" in run("add-new-tables", "--include", "products", "--include", "orders", "--exclude", "orders")
    assert duck.tables() == {"products", "_cdckit_watermarks"}
    assert run("update-existing-tables", "--logical-deletes", "--dry-run").startswith("INSERT INTO")
    run("sync")
    duck.assert_equal(shop, "shop.orders")


def test_only_the_database_is_dropped_from_a_name(script, duck):
    script.run("CREATE TABLE `v1.orders` (id INT)")
    assert script.captured().sync(duck.url).tables["db.v1.orders"].target_table == "v1.orders"
