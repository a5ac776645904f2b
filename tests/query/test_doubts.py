"""Logs that seem whole and are not, and ones that seem broken and are not."""

import datetime as dt
import subprocess
import time

import pytest

import cdckit
from tests.dump.dumping import dump
from tests.scripts import column, rows

T = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"
PARENT_AND_CHILD = [
    "CREATE TABLE p (id INT PRIMARY KEY)",
    "CREATE TABLE c (id INT PRIMARY KEY, p INT, CONSTRAINT up FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
    "INSERT INTO p VALUES (1), (2)",
    "INSERT INTO c VALUES (10, 1), (20, 2)",
]


def dumped(script, *options):
    return dump(script.server, script.folder / "dump.sql", *options, "--databases", "db").path


def refused(match=None):
    return pytest.raises(cdckit.IncompleteHistory, match=match)


def test_a_copy_that_starts_mid_file(script, tmp_path):
    early = script.run(T, "INSERT INTO t VALUES (1, 1)")
    middle = script.run("INSERT INTO t VALUES (2, 2)")
    script.run("INSERT INTO t VALUES (3, 3)")
    [whole] = script.logs()
    options = ["-R", "--raw", f"--start-position={middle.split(':')[1]}", f"--result-file={tmp_path}/", whole.name]
    subprocess.run([*script.server.client_command("mysqlbinlog"), *options], check=True)
    tail, head = tmp_path / whole.name, tmp_path / f"{whole.name}.early"
    head.write_bytes(whole.read_bytes()[: int(early.split(":")[1])])
    for first, second in ((head, tail), (tail, head)):
        store = cdckit.open(tmp_path / f"store-{first.name}")
        store.capture(first)
        with pytest.raises(cdckit.BadInput, match="this copy"):
            store.capture(second)
        store.capture(whole)
        assert column(store.table("t").changes(), "id") == [1, 2, 3]
        assert len(store.table("t").as_of().fetchall()) == 3


def test_a_reused_xa_id_with_files_out_of_order(script, store):
    script.run(T, "XA START 'a'", "INSERT INTO t VALUES (1, 1)", "XA END 'a'", "XA PREPARE 'a'")
    script.rotate()
    script.run("XA COMMIT 'a'")
    script.rotate()
    script.run("XA START 'a'", "INSERT INTO t VALUES (2, 2)", "XA END 'a'", "XA PREPARE 'a'", "XA ROLLBACK 'a'")
    logs = script.logs()
    store.capture(logs[1])
    store.capture(logs)
    assert store.table("t").as_of().fetchall() == [(1, 1)]


def test_an_xa_transaction_prepared_before_the_log(script, store):
    script.run(T, "XA START 'a'", "INSERT INTO t VALUES (1, 1)", "XA END 'a'", "XA PREPARE 'a'")
    script.rotate()
    snapshot = dumped(script)
    script.run("XA COMMIT 'a'")
    first, second = script.logs()
    store.capture([second, snapshot])
    with refused("XA"):
        store.table("t").as_of()
    store.capture(first)
    assert store.table("t").as_of().fetchall() == [(1, 1)]


def test_a_filtered_file_before_a_dump(script, store):
    script.run(T, "INSERT INTO t VALUES (1, 1)")
    script.rotate()
    start = script.run("CREATE TABLE k (id INT)")
    script.run("UPDATE t SET v = 2")
    script.rotate()
    snapshot = dumped(script)
    _, second, third = script.logs()
    store.capture(second, include="k")
    store.capture([third, snapshot])
    with refused("exclude"):
        store.table("t").as_of(start)


def test_a_time_in_a_gap_or_before_the_log(script, store):
    script.run(T, "INSERT INTO t VALUES (1, 1)")
    script.rotate()
    script.run("UPDATE t SET v = 2")
    moment = dt.datetime.now(dt.UTC)
    script.run("UPDATE t SET v = 3")
    script.rotate()
    script.run("INSERT INTO t VALUES (2, 2)")
    snapshot = dumped(script)
    first, _, third = script.logs()
    for source in ([third, snapshot], first):
        store.capture(source)
        for ask in (store.table("t").as_of, store.table("t").diff):
            with refused():
                ask(moment)


def test_cascades_into_rows_that_the_log_never_showed(script, store):
    script.run(*PARENT_AND_CHILD)
    script.rotate()
    start = script.run("INSERT INTO p VALUES (3)")
    script.run("DELETE FROM p WHERE id = 1")
    schema = dumped(script, "--no-data")
    store.capture(script.logs()[1], schema=schema)
    with refused():
        store.table("c").diff(start)
    script.run("ALTER TABLE c DROP FOREIGN KEY up")
    other = cdckit.open(script.folder / "other")
    other.capture([dumped(script), *script.logs()[1:]])
    with refused():
        other.table("c").as_of(start)


def test_a_later_schema_does_not_swap_moved_columns(script, store):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, x INT, y INT)")
    script.rotate()
    script.run("TRUNCATE t", "INSERT INTO t VALUES (1, 2, 3)", "ALTER TABLE t MODIFY y INT AFTER id")
    store.capture(script.logs()[1], schema=dumped(script, "--no-data"))
    with refused():
        store.table("t").as_of()
    assert "col_2" in store.table("t").changes().columns


def test_backwards_through_wider_types_from_a_dump_that_flushed_the_logs(script, store):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(5))", "INSERT INTO t VALUES (1, 'a')")
    script.rotate()
    start = script.run("INSERT INTO t VALUES (2, 'b')")
    script.run("UPDATE t SET v = 'c'", "ALTER TABLE t MODIFY id BIGINT, MODIFY v VARCHAR(9)", "DELETE FROM t")
    store.capture([dumped(script, "--flush-logs"), script.logs()[1]])
    assert rows(store.table("t").as_of(start)) == [(1, "a"), (2, "b")]


def test_a_table_that_was_replaced_before_its_rows_were_seen(script, store):
    script.run(T, "INSERT INTO t VALUES (1, 1)")
    script.rotate()
    start = script.run("CREATE TABLE k (id INT)")
    script.run("DROP TABLE IF EXISTS t, never_made", T, "INSERT INTO t VALUES (2, 2)")
    store.capture(script.logs()[1])
    with refused("existed before"):
        store.table("t").as_of(start)
    assert column(store.tables(), "table") == ["db.k", "db.t"]
    assert column(store.table("t").versions(), "id") == column(store.table("t").changes(), "id") == [2]


def test_logs_from_after_a_reset_are_another_source(script, store):
    script.rotate()
    script.run(T, "INSERT INTO t VALUES (1, 1)")
    store.capture(script.logs()[1])
    time.sleep(1.1)  # files are stamped in whole seconds
    script.server.reset_logs()
    script.run("UPDATE t SET v = 2")
    with pytest.raises(cdckit.BadInput, match="--name"):
        store.capture(script.logs())


@pytest.mark.parametrize("server", ["mysql", "mariadb"])
def test_statement_writes_reach_what_a_dump_defines(script_on, store, server):
    script = script_on(server)
    script.run(
        T,
        *(f"CREATE TABLE {name} (id INT)" for name in ("audit", "base", "apart")),
        "CREATE VIEW w AS SELECT * FROM base",
    )
    script.run(
        "CREATE TRIGGER log AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
        "INSERT INTO apart VALUES (1)",
    )
    script.rotate()
    snapshot = dumped(script)
    script.run("SET binlog_format = STATEMENT", "INSERT INTO t VALUES (1, 1)", "INSERT INTO w VALUES (1)")
    script.run("CREATE TEMPORARY TABLE apart (id INT)", "TRUNCATE apart", "DROP TEMPORARY TABLE apart")
    store.capture([snapshot, script.logs()[1]])
    for name in ("audit", "base"):
        with refused("statement"):
            store.table(name).as_of()
    assert store.table("apart").as_of().fetchall() == [(1,)]


def test_a_dump_tells_a_databases_character_set(script_on, store):
    script = script_on("mysql57")
    script.run("ALTER DATABASE db CHARSET cp1251", T)
    script.rotate()
    snapshot = dumped(script)
    script.run("CREATE TABLE words (w VARCHAR(9))", "INSERT INTO words VALUES ('привет')")
    store.capture([script.logs()[1], snapshot])
    assert store.table("words").as_of().fetchall() == [("привет",)]


def test_a_reordered_set_is_printed_in_its_new_order(script):
    script.run(
        "CREATE TABLE t (id INT PRIMARY KEY, s SET('a', 'b', 'c'))",
        "INSERT INTO t VALUES (1, 'a,c'), (2, ''), (3, NULL)",
    )
    script.run("ALTER TABLE t MODIFY s SET('c', 'new', 'b', 'a')")
    assert rows(script.captured().table("t").as_of()) == script.select("SELECT * FROM t")


def test_a_float_default_that_an_alter_rounds_is_not_guessed(script_on):
    script = script_on("mysql57")
    script.run("CREATE TABLE t (id INT PRIMARY KEY, long_one FLOAT DEFAULT 16777217, short_one FLOAT DEFAULT 0.1)")
    script.run("ALTER TABLE t ADD n INT FIRST", "SET binlog_row_image = MINIMAL", "INSERT INTO t (id) VALUES (1)")
    assert column(script.captured().table("t").as_of(partial=True), "_unknown") == [["long_one"]]


def test_a_virtual_column_is_unknown_from_where_mariadb_leaves_it_out(mariadb, store, tmp_path):
    mariadb.reset_logs()
    mariadb.execute(
        "CREATE OR REPLACE DATABASE computed",
        "CREATE TABLE computed.t (id INT PRIMARY KEY, n INT, twice INT AS (n * 2) VIRTUAL)",
    )
    mariadb.execute("INSERT INTO computed.t (id, n) VALUES (1, 1)")
    before = mariadb.position()
    mariadb.execute("SET binlog_row_image = MINIMAL", "UPDATE computed.t SET n = 5")
    store.capture(mariadb.copy_logs(tmp_path / "logs"))
    mariadb.execute("DROP DATABASE computed")
    store.optimize()
    table = store.table("computed.t")
    assert table.as_of(before).fetchall() == [(1, 1, 2)]
    with pytest.raises(cdckit.IncompleteHistory, match="virtual column twice"):
        table.as_of()
    [(id, n, _, unknown)] = table.as_of(partial=True).fetchall()
    assert (id, n, unknown) == (1, 5, ["twice"])
