"""Where column names and types come from, and which tables are taken."""

import pytest

import cdckit
from tests.dump.dumping import dump
from tests.scripts import CASES, column, rows

CREATE = """CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, m MEDIUMINT UNSIGNED, name VARCHAR(9) CHARSET latin1,
    size ENUM('s', 'm'), tags SET('x', 'y'), code BINARY(3), c CHAR(2) CHARSET gbk)"""
ROW = {"id": 4000000000, "m": 16777215, "name": "é€", "size": "m", "tags": "x,y", "code": b"a\0\0", "c": "仓"}
INSERT = "INSERT INTO t VALUES (4000000000, 16777215, 'é€', 'm', 'x,y', 'a', '仓')"


def last_change(store):
    change = store.table("t").changes().arrow().to_pylist()[-1]
    return {name: value for name, value in change.items() if not name.startswith("_")}


@pytest.mark.parametrize("server", ["mysql", "mysql57", "mariadb"])
@pytest.mark.parametrize("remedy", ["schema", "earlier file"])
def test_unnamed_columns_are_named_later(script_on, store, server, remedy):
    script = script_on(server)
    script.run(CREATE)
    script.rotate()
    script.run(INSERT.replace("'m'", "'s'"), "UPDATE t SET size = 'm'")
    *_, first, second = script.logs()
    assert "--schema" in str(store.capture(second))
    assert list(last_change(store)) == [f"col_{number}" for number in range(1, 8)]
    if remedy == "schema":
        store.capture(second, schema=CREATE)
    else:
        store.capture(first)
        assert store.table("t").as_of().arrow().to_pylist() == [ROW]
    assert last_change(store) == ROW
    assert column(store.table("t").changes(), "_before")[-1] == ROW | {"size": "s"}


def test_a_missing_file_may_change_what_later_rows_mean(script, store):
    script.run(CREATE)
    script.rotate()
    script.run("ALTER TABLE t MODIFY size ENUM('l', 'xl', 'm'), RENAME COLUMN m TO n")
    script.rotate()
    script.run(INSERT)
    first, second, third = script.logs()
    for file in (first, third, second):
        store.capture(file)
    assert store.table("t").as_of().fetchall() == [tuple(ROW.values())]
    assert list(store.table("t").schema)[1] == "n"


def test_a_schema_dumped_after_the_log(script, store, tmp_path):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, old VARCHAR(5), junk DATE)")
    script.rotate()
    for number, alter in enumerate(["ADD n INT DEFAULT 7 FIRST", "CHANGE old name VARCHAR(50)", "DROP junk"]):
        script.run(f"INSERT INTO t (id) VALUES ({number})", f"ALTER TABLE t {alter}")
    script.run("INSERT INTO t VALUES (8, 3, 'x')")
    schema = dump(script.server, tmp_path / "schema.sql", "--no-data", "db").path
    store.capture(script.logs()[1:], schema=schema)
    changes = store.table("t").changes()
    assert changes.columns[:4] == ["n", "id", "name", "junk"]
    assert [row[:3] for row in changes.fetchall()] == [(None, 0, None), (7, 1, None), (7, 2, None), (8, 3, "x")]


def test_schema_at_settles_what_the_log_leaves_open(script, tmp_path):
    script.run("CREATE TABLE t (a INT, b INT)")
    script.rotate()
    before = script.run("TRUNCATE t", "INSERT INTO t VALUES (1, 2)")
    script.run("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a", "INSERT INTO t VALUES (3, 4)")
    log, store = script.logs()[1], cdckit.open(tmp_path / "store")
    store.capture(log, schema="CREATE TABLE t (a INT, b INT)")
    with pytest.raises(cdckit.IncompleteHistory, match="schema_at"):
        store.table("t").as_of()
    store.capture(log, schema="CREATE TABLE t (a INT, b INT)", schema_at=before)
    assert store.table("t").as_of().columns == ["b", "a"]


def test_a_schema_that_does_not_fit_is_refused_and_the_rows_are_kept(store):
    with pytest.raises(cdckit.BadInput, match=r"shop\.queue does not match"):
        store.capture(CASES / "midlife_with_schema" / "binlog.000002", schema="CREATE TABLE shop.queue (id DATE)")
    assert store.table("queue").changes().columns[:2] == ["col_1", "col_2"]


@pytest.mark.parametrize("server", ["mysql", "mysql57", "mariadb"])
def test_create_if_not_exists_counts_only_if_it_made_the_table(script_on, store, server):
    script = script_on(server)
    script.run("CREATE TABLE old (id INT PRIMARY KEY)", "INSERT INTO old VALUES (1)")
    script.rotate()
    for name in ("old", "new"):
        script.run(f"CREATE TABLE IF NOT EXISTS {name} (id INT PRIMARY KEY)", f"INSERT INTO {name} VALUES (2)")
    store.capture(script.logs()[-1])
    with pytest.raises(cdckit.IncompleteHistory, match=r"before|older"):
        store.table("old").as_of()
    assert store.table("new").as_of(partial=server == "mysql57").fetchone()[0] == 2


@pytest.mark.parametrize("charset", ["latin1", "utf8mb4"])
def test_a_table_made_in_a_database_older_than_the_log(script_on, store, charset):
    script = script_on("mysql57")
    script.run(f"ALTER DATABASE db CHARSET {charset}")
    script.rotate()
    script.run("CREATE TABLE sized (v VARCHAR(5), t TEXT)", "INSERT INTO sized VALUES ('é', 'ü')")
    script.run("CREATE TABLE bare (t TEXT)", "INSERT INTO bare VALUES ('ü')")
    store.capture(log := script.logs()[-1])
    assert store.table("sized").as_of().fetchall() == [("é", "ü")]
    if charset == "latin1":
        with pytest.raises(cdckit.IncompleteHistory, match="character set"):
            store.table("bare").as_of()
        store.capture(log, schema=script.select("SHOW CREATE TABLE bare")[0][1])
    assert store.table("bare").as_of().fetchall() == [("ü",)]


def test_include_and_exclude(store):
    logs = CASES / "files_twice_out_of_order" / "logs"
    summary = store.capture(logs, include=["shop.*", "shop.typo"], exclude="mov?s")
    assert column(store.tables(), "table") == ["shop.stock"]
    assert "No table matches 'shop.typo'" in str(summary)
    store.capture(logs / "binlog.000001")
    with pytest.raises(cdckit.IncompleteHistory, match="exclude"):
        store.table("moves").as_of()
    assert dict(store.capture(logs).tables) == {"shop.moves": {"insert": 1, "delete": 1}}
    assert rows(store.table("moves").as_of()) == [(1,), (1,)]
    assert len(store.table("stock").changes().fetchall()) == 6


def test_nothing_of_an_excluded_table_or_a_password_is_stored(script):
    script.run("SET binlog_rows_query_log_events = ON", "CREATE TABLE kept (v TEXT)", "CREATE TABLE hidden (v TEXT)")
    script.run("INSERT INTO kept VALUES ('plain')", "INSERT INTO hidden VALUES ('secret')")
    script.run("CREATE USER someone IDENTIFIED BY 'secret'", "DROP USER someone")
    store = script.captured(exclude="hidden")
    texts = " ".join(filter(None, column(store.transactions(), "sql")))
    assert "plain" in texts
    assert "secret" not in texts
    assert b"someone" not in (store.path / "catalog.sqlite").read_bytes()
