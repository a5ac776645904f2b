"""Capturing real MySQL and MariaDB servers by URL."""

import datetime as dt
import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

import cdckit
from cdckit.sources.binlog import ledger
from cdckit.sources.mysql_server.server import Server
from cdckit.sources.mysql_server.snapshot import tables
from tests.live.killing import eventually
from tests.live.mysql_checks import ITEMS, assert_current, from_files, gaps, ops, rows, start_afresh, until
from tests.workload import checks
from tests.workload.runner import DATABASE, Workload

BOTH = pytest.mark.parametrize("server", ["mysql", "mariadb"], indirect=True)
ALL = pytest.mark.parametrize("server", ["mysql", "mariadb", "mysql57", "mysql9"], indirect=True)


@pytest.fixture
def server(request):
    server = request.getfixturevalue(getattr(request, "param", "mysql"))
    start_afresh(server, ITEMS, "INSERT INTO live.items VALUES (1, 'one', 1.2345678), (2, 'two', 2)")
    yield server
    server.execute("DROP DATABASE live")


def add(server, *ids):
    server.execute(*(f"INSERT INTO live.items (id, name) VALUES ({id}, 'new')" for id in ids))
    return server.position()


def ids(store, at=None):
    return [row[0] for row in rows(store, at=at)]


@ALL
def test_a_snapshot_and_then_the_log(server, store):
    before = add(server, 3)
    assert store.capture(server.url("live")).changes == 3
    assert ids(store, dt.datetime.now(dt.UTC)) == [1, 2, 3]
    fourth = add(server, 4)
    server.flush_logs()
    server.execute("DELETE FROM live.items WHERE id = 1", "ALTER TABLE live.items ADD stock INT DEFAULT 5")
    end, logs = add(server, 5), server.binlogs()
    assert store.capture(server.url("live")).changes == 3
    assert store.capture(server.url("live")).changes == 0
    assert ops(store) == ["snapshot"] * 3 + ["insert", "delete", "insert"]
    assert (ids(store, before), ids(store, fourth), ids(store, end)) == ([1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5])
    assert_current(store, server)
    assert not gaps(store)
    with pytest.raises(cdckit.IncompleteHistory):
        ids(store, dt.datetime.now(dt.UTC) - dt.timedelta(hours=1))
    assert server.binlogs() == logs
    assert store.transactions().arrow().num_rows >= 4


def test_a_time_before_the_first_capture_is_not_given_its_state(server, store):
    earlier = dt.datetime.now(dt.UTC) + dt.timedelta(seconds=1.1)  # the file has been open for a second
    eventually(lambda: dt.datetime.now(dt.UTC) > earlier)
    end = add(server, 3)
    store.capture(server.url("live"))
    assert server.position() == end  # nothing was written to it
    with pytest.raises(cdckit.IncompleteHistory):
        ids(store, earlier)


@ALL
def test_earliest_gives_what_the_files_give(server, store, tmp_path):
    workload = Workload(server, 1, ["ddl"])
    workload.run()
    store.capture(server.url(DATABASE), since="earliest")
    checks.check_states(workload, store, workload.observations[::7])
    assert_current(store, server, DATABASE)
    files = from_files(server, tmp_path)
    assert store.schema_changes().fetchall() == files.schema_changes().fetchall()
    listed = "select * from transactions() where _position != '{}'".format
    assert store.sql(listed(end := server.position())).fetchall() == files.sql(listed(end)).fetchall()


@BOTH
def test_since_gives_states_before_the_snapshot(server, store):
    start = add(server, 3)
    server.flush_logs()
    middle = add(server, 4)
    server.execute("DELETE FROM live.items WHERE id = 1")
    server.flush_logs()
    late = add(server, 5)
    add(server, 6)
    store.capture(server.url("live"))
    add(server, 7)
    store.capture(server.url("live"), since=middle)
    assert (ids(store, middle), ids(store, late)) == ([1, 2, 3, 4], [2, 3, 4, 5])
    with pytest.raises(cdckit.IncompleteHistory):
        ids(store, "binlog.000001:4")
    summary = store.capture(server.url("live"), since="2001-01-01")
    assert any("goes back only to binlog.000001" in note for note in summary.notes)
    assert ids(store, start) == [1, 2, 3]
    assert ops(store) == ["insert", "insert", "delete", "insert", "insert", *["snapshot"] * 5, "insert"]
    with pytest.raises(cdckit.BadQuery, match="not a point of"):
        store.capture(server.url("live"), since="other.000001:4")


@BOTH
def test_a_server_joins_a_store_made_from_its_files(server, store, tmp_path):
    server.execute("CREATE TABLE live.notes (id INT PRIMARY KEY)", "INSERT INTO live.notes VALUES (1)")
    server.flush_logs()
    early = add(server, 3)
    store.capture(shutil.copytree(server.log_folder, tmp_path / "copy"))
    add(server, 4)
    server.execute("INSERT INTO live.notes VALUES (2)")
    store.capture(server.url("live"))
    assert ops(store, "live.notes") == ["insert", "insert"]
    assert ops(store) == ["insert", "insert", *["snapshot"] * 4]
    assert ids(store, early) == [1, 2, 3]
    add(server, 5)
    assert store.capture(server.log_folder).changes == 1
    assert store.capture(server.url("live")).changes == 0
    assert_current(store, server)


@BOTH
def test_a_purge_is_a_gap_and_a_new_snapshot(server, store):
    store.capture(server.url("live"))
    known, lost = server.position(), add(server, 3)
    server.purge_logs()
    kept = add(server, 4)
    add(server, 5)
    assert any("has purged its log" in note for note in store.capture(server.url("live")).notes)
    assert (ids(store, known), ids(store, kept), ids(store)) == ([1, 2], [1, 2, 3, 4], [1, 2, 3, 4, 5])
    with pytest.raises(cdckit.IncompleteHistory, match="log is missing"):
        ids(store, lost)
    assert gaps(store)


def test_a_reset_log_is_a_gap_too(server, store):
    with store.capture(server.url("live"), follow=True) as following:
        until(following)
        add(server, 3, 4, 5)
        until(following, lambda: following.summary.changes == 5)
        server.reset_logs()
        add(server, 6)
        until(following, lambda: gaps(store))
    assert ids(store) == [1, 2, 3, 4, 5, 6]


@BOTH
@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER TABLE live.items ADD made DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)"],
        ["SET binlog_format = STATEMENT", "UPDATE live.items SET name = 'text'"],
        ["CREATE TABLE live.draft LIKE live.items", "INSERT INTO live.draft (id) VALUES (8)",
         "RENAME TABLE live.items TO live.old, live.draft TO live.items"],
    ],
    ids=["rewrite", "statement", "swap with a table left out"],
)  # fmt: skip
def test_only_the_table_in_doubt_gets_a_new_snapshot(server, store, statements):
    server.execute("CREATE TABLE live.other (id INT PRIMARY KEY)", "INSERT INTO live.other VALUES (1)")
    options = {"include": "items,other"}
    store.capture(server.url("live"), **options)
    server.execute(*statements)
    summary = store.capture(server.url("live"), **options)
    assert list(summary.tables) == ["live.items"]
    add(server, 9)
    assert store.capture(server.url("live"), **options).changes == 1
    server.execute("DROP TABLE IF EXISTS live.old")
    assert_current(store, server)


def test_a_newly_included_table_gets_a_snapshot(server, store):
    server.execute("CREATE TABLE live.other (id INT PRIMARY KEY)", "INSERT INTO live.other VALUES (1)")
    store.capture(server.url("live"), include="items")
    assert store.tables().arrow()["table"].to_pylist() == ["live.items"]
    server.execute("INSERT INTO live.other VALUES (2)")
    middle = add(server, 3)
    server.flush_logs()
    store.capture(server.url("live"), include="items")
    assert dict(store.capture(server.url("live")).tables) == {"live.other": {"snapshot": 2}}
    assert_current(store, server)
    store.capture(server.url("live"), since="earliest")
    assert rows(store, "live.other", middle) == [(1,), (2,)]
    assert ops(store) == ["snapshot", "snapshot", "insert"]
    with pytest.raises(cdckit.BadQuery, match="only that database"):
        store.capture(server.url("live"), include="shop.items")


@BOTH
def test_events_over_16_mb_and_files_without_checksums(server, store):
    server.execute(
        "CREATE TABLE live.large (id INT PRIMARY KEY, body LONGBLOB)", "SET GLOBAL max_allowed_packet = 1<<26"
    )
    store.capture(server.url("live"))
    # One event fills its packet exactly, so that an empty packet follows.
    sizes = [40_000_000, 1000]
    server.execute(*(f"INSERT INTO live.large VALUES ({size}, REPEAT('x', {size}))" for size in sizes))
    events = server.execute("SHOW BINLOG EVENTS")
    overhead = next(event[4] - event[1] for event in events[::-1] if event[2].startswith("Write_rows")) - 1000
    sizes.append(0xFFFFFF - 1 - overhead)
    server.execute(f"INSERT INTO live.large VALUES ({sizes[-1]}, REPEAT('x', {sizes[-1]}))")
    server.execute("SET GLOBAL binlog_checksum = NONE")
    try:
        add(server, 3)
        store.capture(server.url("live"))
        add(server, 4)
    finally:
        server.execute("SET GLOBAL binlog_checksum = CRC32, GLOBAL max_allowed_packet = DEFAULT")
    add(server, 5)
    store.capture(server.url("live"))
    found = store.sql("select id, octet_length(body) from live.large order by id").fetchall()
    assert found == [(size, size) for size in sorted(sizes)]
    assert ops(store) == ["snapshot"] * 2 + ["insert"] * 3


@ALL
def test_following_takes_rows_ddl_and_the_time(server, store):
    with store.capture(server.url("live"), follow=True) as following:
        until(following)
        for id in range(3, 7):
            add(server, id)
            until(following, lambda id=id: id in ids(store))
        server.flush_logs()
        server.execute("ALTER TABLE live.items ADD made DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)")
        until(following, lambda: ops(store).count("snapshot") == 8)
        server.execute("UPDATE live.items SET id = 0 WHERE id = 1")
        quiet_since = dt.datetime.now(dt.UTC)
        until(following, lambda: following.reached > quiet_since)
        assert "live.items" in following.announcements[-1]
        with pytest.raises(cdckit.StoreError, match="Another capture"):
            cdckit.open(store.path).capture(server.url("live"))
    assert_current(store, server)


def test_ordinary_commits_reuse_the_history(server, store, monkeypatch):
    made = []
    monkeypatch.setattr(ledger, "History", lambda *facts, make=ledger.History: made.append(1) or make(*facts))
    with store.capture(server.url("live"), follow=True) as following:
        until(following)
        counts = []
        for id in range(3, 9):
            add(server, id)
            until(following, lambda id=id: following.summary.changes == id)
            counts.append(len(made))
    assert counts[2] == counts[-1]


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="only Linux counts the bytes written")
def test_a_commit_does_not_write_old_ddl_again(server, store):
    def written_by_capture(id):
        add(server, id)
        before = int(Path("/proc/self/io").read_text().split()[3])
        store.capture(server.url("live"))
        return int(Path("/proc/self/io").read_text().split()[3]) - before

    store.capture(server.url("live"))
    server.execute(*[f"ALTER TABLE live.items /* {'x' * 100_000} */ COMMENT 'long'"] * 10)
    assert written_by_capture(3) > 1_000_000
    assert min(map(written_by_capture, range(4, 8))) < 400_000


def test_an_xa_transaction_prepared_before_the_first_capture(server, store):
    with server.connect() as connection, connection.cursor() as cursor:
        for statement in ("XA START 'x'", "INSERT INTO live.items (id) VALUES (3)", "XA END 'x'", "XA PREPARE 'x'"):
            cursor.execute(statement)
        try:
            store.capture(server.url("live"))
        finally:
            cursor.execute("XA COMMIT 'x'")
    assert ids(store) == [1, 2]
    store.capture(server.url("live"))
    assert ids(store) == [1, 2, 3]


def test_another_server_with_the_same_tables_needs_a_name(server, store, mariadb):
    start_afresh(mariadb, ITEMS)
    store.capture(server.url("live"))
    with pytest.raises(cdckit.SourceError, match="not the server that the store has"):
        store.capture(mariadb.url("live"))
    store.capture(mariadb.url("live"), name="east")
    mariadb.execute("DROP DATABASE live")
    assert (ids(store), rows(store, "east.live.items")) == ([1, 2], [])


@BOTH
def test_a_statement_may_set_off_a_trigger_that_the_account_cannot_see(server, store):
    server.execute(
        "CREATE TABLE live.audit (id INT)",
        "CREATE TRIGGER live.note AFTER INSERT ON live.items FOR EACH ROW INSERT INTO live.audit VALUES (NEW.id)",
        "CREATE USER IF NOT EXISTS narrow@'127.0.0.1'",
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow@'127.0.0.1'",
        "GRANT SELECT ON live.* TO narrow@'127.0.0.1'",
    )
    url = server.url("live").replace("root", "narrow")
    with pytest.raises(cdckit.SourceError, match="1044"):
        store.capture(url + "d")
    store.capture(url)
    server.execute("SET binlog_format = STATEMENT", "INSERT INTO live.items (id) VALUES (3)")
    store.capture(url)
    server.execute("DROP USER narrow@'127.0.0.1'")
    assert rows(store, "live.audit") == [(3,)]


def test_rows_written_through_a_merge_table_reach_the_table_beneath(server, store):
    server.execute(
        "CREATE TABLE live.part (id INT NOT NULL) ENGINE = MyISAM",
        "CREATE TABLE live.whole (id INT NOT NULL) ENGINE = MERGE UNION = (live.part) INSERT_METHOD = LAST",
    )
    store.capture(server.url("live"))
    server.execute("INSERT INTO live.whole VALUES (1)")
    assert list(store.capture(server.url("live")).tables) == ["live.part"]
    assert rows(store, "live.part") == [(1,)]
    assert store.tables().arrow()["table"].to_pylist() == ["live.items", "live.part"]
    server.execute("INSERT INTO live.whole VALUES (2)", "DROP TABLE live.whole")
    store.capture(server.url("live"))
    assert rows(store, "live.part") == [(1,), (2,)]


@BOTH
def test_a_merge_table_made_while_following(server, store):
    server.execute("CREATE TABLE live.part (id INT NOT NULL) ENGINE = MyISAM")
    steps = [
        ["CREATE TABLE live.whole (id INT NOT NULL) ENGINE = MERGE UNION = (live.part) INSERT_METHOD = LAST",
         "INSERT INTO live.whole VALUES (1)"],
        ["RENAME TABLE live.whole TO live.every", "INSERT INTO live.every VALUES (2)"],
        ["TRUNCATE live.every", "INSERT INTO live.part VALUES (3)"],
        ["CREATE TABLE live.copy LIKE live.every", "INSERT INTO live.copy VALUES (4)", "DROP TABLE live.copy"],
    ]  # fmt: skip

    def is_current():
        with suppress(cdckit.IncompleteHistory):
            return rows(store, "live.part") == server.execute("SELECT id FROM live.part ORDER BY id")

    with store.capture(server.url("live"), include="part", follow=True) as following:
        for statements in steps:
            until(following)
            server.execute(*statements)
            until(following, is_current)
    assert rows(store, "live.part") == [(3,), (4,)]


@BOTH
@pytest.mark.parametrize("grant", ["ALL ON *.*", "SELECT, TRIGGER ON live.*", "TRIGGER ON *.*"])
def test_a_statement_may_set_off_a_trigger_in_another_database(server, store, grant):
    server.execute(
        "CREATE DATABASE afar",
        "CREATE TABLE afar.jobs (id INT)",
        "CREATE TABLE live.audit (id INT)",
        "CREATE PROCEDURE afar.note(id INT) INSERT INTO live.audit VALUES (id)",
        "CREATE TRIGGER afar.noted AFTER INSERT ON afar.jobs FOR EACH ROW CALL note(NEW.id)",
        "CREATE USER narrow@'127.0.0.1'",
        *(f"GRANT {each} TO narrow@'127.0.0.1'"
          for each in ("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", "SELECT ON live.*", grant)),
    )  # fmt: skip
    try:
        server.reset_logs()
        url = server.url("live").replace("root", "narrow")
        store.capture(url)
        server.execute("SET binlog_format = STATEMENT", "INSERT INTO afar.jobs VALUES (3)")
        summary = store.capture(url)
    finally:
        server.execute("DROP USER narrow@'127.0.0.1'", "DROP DATABASE afar")
    assert rows(store, "live.audit") == [(3,)]
    assert ("live.items" in summary.tables) == (not grant.startswith("ALL"))


@BOTH
def test_a_virtual_column_under_minimal_images(server, store):
    server.execute("ALTER TABLE live.items ADD stock INT DEFAULT 1, ADD twice INT AS (stock * 2) VIRTUAL")
    store.capture(server.url("live"))
    for statement in ("UPDATE live.items SET stock = 5 WHERE id = 1", "INSERT INTO live.items (id) VALUES (3)"):
        server.execute("SET binlog_row_image = MINIMAL", statement)
        store.capture(server.url("live"))
        assert_current(store, server)
    assert server.flavor == "mariadb" or ops(store).count("snapshot") == 2


@pytest.mark.parametrize("place", [(Server, "mark"), (tables, "start_query")], ids=["following", "in a snapshot"])
def test_a_stop_does_not_wait_for_a_server_that_hangs(server, store, monkeypatch, place):
    frozen, original = [], getattr(*place)

    def freeze_first(*arguments):
        server._process.send_signal(signal.SIGSTOP)
        os.waitpid(server._process.pid, os.WUNTRACED)
        frozen.append(True)
        return original(*arguments)

    following = store.capture(server.url("live"), follow=True)
    until(following)
    monkeypatch.setattr(*place, freeze_first)
    try:
        if place[0] is tables:
            server.execute("SET binlog_format = STATEMENT", "DELETE FROM live.items")
        eventually(lambda: frozen)
        began = time.monotonic()
        following.stop()
    finally:
        server._process.send_signal(signal.SIGCONT)
    assert time.monotonic() - began < 50  # a silent connection counts as lost only after a minute or two
    assert not following.announcements


def test_rows_after_a_gap_go_by_the_next_snapshot(server, store):
    server.execute("CREATE TABLE live.jobs (id INT PRIMARY KEY, state ENUM('new', 'done'))")
    store.capture(server.url("live"))
    server.execute("ALTER TABLE live.jobs CHANGE state stage ENUM('done', 'new')")
    server.purge_logs()
    server.execute("INSERT INTO live.jobs VALUES (1, 'new')")
    between = server.position()
    server.execute("UPDATE live.jobs SET stage = 'done'")
    store.capture(server.url("live"))
    assert store.table("live.jobs").as_of(between).arrow().to_pylist() == [{"id": 1, "stage": "new"}]
