"""A server's tables come with the binlog decoder's values, exact at their position, and nobody waits for long."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from random import Random

import pyarrow as pa
import pytest

import cdckit
from cdckit.model.errors import Disconnected, SourceError
from cdckit.sources.live.address import Address
from cdckit.sources.mysql_server.connection import ask
from cdckit.sources.mysql_server.snapshot import Interrupted, read_tables, rows, tables
from cdckit.sources.mysql_server.snapshot.dictionary import routines
from tests.dump.conftest import server  # noqa: F401
from tests.dump.test_on_servers import ODD_VALUES, decoded, fill, run  # noqa: F401
from tests.live.killing import eventually
from tests.workload import column_types, schema

# ruff: noqa: F811

on_mysql = pytest.mark.parametrize("server", ["mysql", "mysql57"], indirect=True)
on_three = pytest.mark.parametrize("server", ["mysql", "mysql57", "mariadb"], indirect=True)
on_one = pytest.mark.parametrize("server", ["mysql"], indirect=True)

MORE_ODD_VALUES = {
    "FLOAT": ["1.2345678", "-0e0", "1e-45", "16777217"],
    "FLOAT(10,2)": ["1.23", "12345678.9"],
    "ENUM('','a')": ["''", "'refused'", "'a'"],
    "SET('','a')": ["1", "0", "3", "2"],
    "CHAR(4)": ["'a  '", "' '"],
    "TEXT CHARSET ascii": ["x'ff'"],
}


def start(server, grants="SELECT, LOCK TABLES", **options):
    """As an account with neither RELOAD, SUPER nor PROCESS, which cannot write."""
    server.execute(
        "SET sql_log_bin = 0",
        "DROP USER IF EXISTS snapshotter@'127.0.0.1'",
        "CREATE USER snapshotter@'127.0.0.1'",
        "GRANT REPLICATION CLIENT ON *.* TO snapshotter@'127.0.0.1'",
        f"GRANT {grants} ON dumped.* TO snapshotter@'127.0.0.1'",
    )
    address = Address.parse(f"mysql://snapshotter@127.0.0.1:{server.port}/dumped")
    return closing(read_tables(address, lambda name: True, **options))


def rows_of(table):
    return [row for _, columns in table.batches for row in zip(*(c.typed.to_pylist() for c in columns), strict=True)]


def collect(snapshot):
    found = {}
    for table in snapshot:
        with suppress(Interrupted):
            found[table.name.table] = str(table.position), rows_of(table)
    return found


def take(server, **options):
    with start(server, **options) as snapshot:
        return collect(snapshot)


def assert_as_logged(server, folder, found):
    with cdckit.open(folder / "store") as store:
        store.capture(server.copy_logs(folder / "logs"))
        for name, (position, read) in found.items():
            assert sorted(read) == sorted(store.table(name).as_of(position).fetchall()), name


@contextmanager
def repeating(server, *jobs):
    """Run each job's statements over and over, on a connection of its own. None may fail."""
    stop, begun = threading.Event(), threading.Barrier(len(jobs) + 1)

    def repeat(statements):
        with server.connect(database="dumped") as connection:
            begun.wait()
            while not stop.is_set():
                for statement in statements:
                    ask(connection, statement)

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        begun.wait()
        try:
            yield
        finally:
            stop.set()
        for job in running:
            job.result()


@pytest.mark.parametrize("odd", [False, True])
def test_every_value_is_the_decoders(server, decoded, odd):
    if odd:
        types = ODD_VALUES | MORE_ODD_VALUES
        fill(server, types, [[each[row] if row < len(each) else "NULL" for each in types.values()] for row in range(6)])
    else:
        rng = Random(server.flavor)
        columns = [schema.Column("", type, nullable=True) for type in column_types.every_type(rng, server.flavor)]
        fill(server, [c.type.sql("utf8mb4") for c in columns], [[c.value(rng) for c in columns] for _ in range(20)])
    with start(server) as snapshot:
        table = next(snapshot)
        [(_, read)] = table.batches
    assert str(table.position) == server.position()
    for column, ours, theirs in zip(table.definition.columns, read, decoded(), strict=True):
        plain = [
            v.typed.dictionary_decode() if pa.types.is_dictionary(v.typed.type) else v.typed for v in (ours, theirs)
        ]
        assert plain[0].type == plain[1].type, column
        assert repr(plain[0].to_pylist()) == repr(plain[1].to_pylist()), column
        assert ours.verbatim == theirs.verbatim, column


def test_odd_tables_under_odd_settings(server):
    invisible = "" if server.flavor == "5.7" else "INVISIBLE"
    run(
        server,
        f"CREATE TABLE `a``;%s` (id INT PRIMARY KEY, twice INT AS (id * 2), `é;` BINARY(1) {invisible} DEFAULT x'ff')",
        "INSERT INTO `a``;%s` (id) VALUES (1), (2)",
        "CREATE TABLE isam (c CHAR(3)) ENGINE=MyISAM",
        "INSERT INTO isam VALUES ('a'), ('a')",
        "CREATE TABLE nothing (id INT) ENGINE=MEMORY",
        "CREATE TABLE merged (c CHAR(3)) ENGINE=MERGE UNION=(isam)",
        "CREATE VIEW seen AS SELECT * FROM isam",
        "CREATE TRIGGER copy BEFORE DELETE ON isam FOR EACH ROW INSERT INTO nothing VALUES (1)",
        "SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH', GLOBAL sql_select_limit = 1",
    )
    learnt = []
    try:
        found = take(server, grants="SELECT, LOCK TABLES, TRIGGER, SHOW VIEW", finished=learnt.append)
    finally:
        run(server, "SET GLOBAL sql_mode = DEFAULT, GLOBAL sql_select_limit = DEFAULT")
    expected = {"a`;%s": [(1, 2, b"\xff"), (2, 4, b"\xff")], "isam": [("a",), ("a",)], "nothing": []}
    assert {name: read for name, (_, read) in found.items()} == expected
    assert learnt[0].charsets["dumped"][0] == "utf8mb4"
    with server.connect() as connection:
        reach = {r.name.table: r.writes[0].table for r in routines(connection).routines if r.name.database == "dumped"}
    assert reach == {"isam": "nothing", "seen": "isam"}
    with pytest.raises(SourceError, match="GRANT LOCK TABLES ON `dumped`"):
        take(server, grants="SELECT")


@on_three
def test_members_that_a_definition_cannot_spell(server):
    columns = "e ENUM('a', 'x😀', 'what?'), s SET('😁', 'b', '😀y'), v CHAR(1) DEFAULT '😀'"
    run(server, f"CREATE TABLE t ({columns}) CHARSET=utf8mb4", "INSERT INTO t (e, s) VALUES (2, 7), (3, 2)")
    with start(server) as snapshot:
        table = next(snapshot)
        assert rows_of(table) == [("x😀", "😁,b,😀y", "😀"), ("what?", "b", "😀")]
    enum, set, text = table.definition.columns
    assert (enum.type.members, set.type.members) == (("a", "x😀", "what?"), ("😁", "b", "😀y"))
    assert text.default is None or text.default.text == "😀"


@on_one
@pytest.mark.parametrize("logged", [False, True])
def test_members_that_no_row_had_at_the_snapshot(server, store, logged):
    columns = "id INT PRIMARY KEY, e ENUM('a', '😀', '😁'), s SET('b', '😀')"
    run(server, f"SET sql_log_bin = {logged:d}", f"CREATE TABLE t ({columns}) CHARSET=utf8mb4")
    store.capture(server.url("dumped"), since="earliest")
    for row, values in enumerate(["1, 1", "3, 1", "1, 3"]):
        run(server, f"INSERT INTO t VALUES ({row}, {values})")
        summary = store.capture(server.url("dumped"))
        assert bool(summary.tables["dumped.t"]["snapshot"]) == (row > 0 and not logged)
    assert sorted(store.table("t").as_of().fetchall()) == [(0, "a", "b"), (1, "😁", "b"), (2, "a", "b,😀")]


@on_one
def test_rows_on_both_sides_of_a_packets_limit(server, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK", 1 << 20)
    sizes = [250, 251, 65_536, 2**24 - 8, 2**24 - 7, 2**24 - 6, 2**24 + 9, 1]  # a length and the id take six bytes
    run(server, "SET sql_log_bin = 0", "CREATE TABLE t (body LONGBLOB, id INT PRIMARY KEY)")
    inserts = (f"INSERT INTO t VALUES (CONCAT(REPEAT('x', {size - 1}), {id}), {id})" for id, size in enumerate(sizes))
    run(server, "SET sql_log_bin = 0", *inserts)
    expected = [(b"x" * (size - 1) + b"%d" % id, id) for id, size in enumerate(sizes)]
    assert [a == b for a, b in zip(take(server)["t"][1], expected, strict=True)] == [True] * len(sizes)


@on_three
def test_exact_under_writes_and_ddl(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "QUIET_SECONDS", 0.3)
    for name, engine in ("a", "InnoDB"), ("b", "InnoDB"), ("c", "InnoDB"), ("d", "InnoDB"), ("m", "MyISAM"):
        run(
            server,
            f"CREATE TABLE {name} (id INT, n INT) ENGINE={engine}",
            f"INSERT INTO {name} VALUES (1, {ord(name)})",
        )
    forwards, backwards = (
        ["BEGIN", *(f"INSERT INTO {t} VALUES (2, 2)" for t in order), "COMMIT"] for order in ("ab", "ba")
    )
    swap = ["RENAME TABLE c TO x, d TO c, x TO d", "DO SLEEP(0.05)"]
    with repeating(server, forwards, backwards, swap, ["UPDATE m SET n = n + 1"]):
        taken = [take(server) for _ in range(2)]
    for found in taken:
        assert sorted(found) == ["a", "b", "c", "d", "m"]
        assert_as_logged(server, tmp_path, found)


@on_mysql
@pytest.mark.parametrize("grants", ["SELECT", "SELECT, LOCK TABLES"])
def test_a_transaction_that_is_logged_and_not_yet_visible(server, grants):
    run(server, "CREATE TABLE t (id INT)", "SET GLOBAL binlog_group_commit_sync_delay = 700000")
    with start(server, grants) as snapshot, ThreadPoolExecutor() as pool:
        try:
            before = server.position()
            pool.submit(run, server, "INSERT INTO t VALUES (1)")
            eventually(lambda: server.position() != before)
            assert collect(snapshot) == {"t": (server.position(), [(1,)])}
        finally:
            run(server, "SET GLOBAL binlog_group_commit_sync_delay = 0")


@on_mysql
def test_a_server_that_never_pauses_gives_parents_first(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "pin_without_lock", lambda reader, seconds: None)
    run(
        server,
        "CREATE TABLE parent (id INT PRIMARY KEY AUTO_INCREMENT)",
        "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
    )
    family = ["BEGIN", "INSERT INTO parent VALUES ()", "INSERT INTO child VALUES (LAST_INSERT_ID())", "COMMIT"]
    with repeating(server, [*family, "DO SLEEP(0.001)"]):
        found = take(server)
    assert list(found) == ["parent", "child"]
    assert_as_logged(server, tmp_path, found)


@on_three
def test_an_open_transaction_is_no_obstacle(server):
    run(server, "CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    with server.connect(database="dumped", autocommit=False) as writer:
        ask(writer, "INSERT INTO t VALUES (2)")
        assert take(server, grants="SELECT")["t"][1] == [(1,)]


@on_one
def test_a_lock_behind_a_long_transaction_is_given_up(server, monkeypatch):
    for name, value in {"pin_without_lock": lambda *_: None, "PATIENCE": 0, "_FEWEST_ATTEMPTS": 1}.items():
        monkeypatch.setattr(tables, name, value)
    run(server, "CREATE TABLE t (id INT)")
    told = []
    with server.connect(database="dumped", autocommit=False) as writer:
        ask(writer, "INSERT INTO t VALUES (2)")
        with pytest.raises(Disconnected, match=r"always writing to dumped\.t.*replica"):
            take(server, waiting=told.append)
    assert len(told) == 1


@pytest.mark.parametrize(
    ("server", "engine", "statement", "interrupts"),
    [
        ("mysql", "InnoDB", "ALTER TABLE big COMMENT 'altered'", True),
        ("mariadb", "InnoDB", "ALTER TABLE big COMMENT 'altered'", True),
        ("mysql57", "InnoDB", "FLUSH TABLES WITH READ LOCK", True),
        ("mysql", "InnoDB", "RENAME TABLE c TO x, d TO c, x TO d", False),
        ("mysql", "MyISAM", "DELETE FROM big WHERE id = 0", True),
        ("mariadb", "Aria", "DELETE FROM big WHERE id = 0", True),
    ],
    indirect=["server"],
)
def test_a_stalled_reader_gives_way(server, monkeypatch, engine, statement, interrupts):
    monkeypatch.setattr(rows, "BLOCK", 1 << 16)
    run(server, "CREATE TABLE c SELECT 'c' AS name", "CREATE TABLE d SELECT 'd' AS name")
    # The rows are computed as they are read, and are more than the sockets hold.
    run(
        server,
        f"CREATE TABLE big (id INT, body TEXT AS (REPEAT('x', 60000))) ENGINE={engine}",
        "SET sql_log_bin = 0",
        f"INSERT INTO big (id) VALUES {', '.join(f'({id})' for id in range(1, 401))}",
    )
    with start(server) as snapshot:
        table = next(table for table in snapshot if table.name.table == "big")
        next(table.batches)
        run(server, "SET lock_wait_timeout = 20", statement)  # while nobody takes the rows
        with pytest.raises(Interrupted) if interrupts else nullcontext():
            list(table.batches)
        found = collect(snapshot)
    if interrupts:
        assert len(found["big"][1]) == 400
    else:
        assert found == {"c": (server.position(), [("d",)]), "d": (server.position(), [("c",)])}


@on_one
def test_leaving_early_leaves_nothing_behind(server):
    run(server, "CREATE TABLE a (id INT)", "CREATE TABLE b (id INT)")
    with start(server) as snapshot:
        next(snapshot)
    eventually(lambda: not server.execute("SELECT 1 FROM information_schema.PROCESSLIST WHERE USER = 'snapshotter'"))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("cdckit-wa", "cdckit-sn"))]
