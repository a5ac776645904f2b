"""The forms in which binlogs arrive."""

import gzip
import shutil
import time

import pyarrow as pa
import pytest

import cdckit
from tests.scripts import CASES, Script, column, rows
from tests.servers import Server

LOGS = CASES / "files_twice_out_of_order" / "logs"
STOCK = [(1, 12), (2, 20)]


@pytest.mark.parametrize("source", [LOGS, str(LOGS), f"{LOGS}/binlog.*", sorted(LOGS.iterdir(), reverse=True)])
def test_a_folder_a_glob_or_a_list(store, source):
    summary = store.capture(source)
    assert (summary.files, summary.changes) == (3, 10)
    assert rows(store.table("shop.stock").as_of()) == STOCK
    assert store.capture(source).changes == 0


def test_compressed_and_renamed_copies_among_other_files(store, tmp_path):
    first, second, third = (path.read_bytes() for path in sorted(LOGS.iterdir()))
    folder = tmp_path / "it's [a] *copy*"
    folder.mkdir()
    (folder / "binlog.000001.gz").write_bytes(gzip.compress(first))
    (folder / "second copy.bin").write_bytes(second)
    (folder / "binlog.000003.zst").write_bytes(pa.compress(third, "zstd", asbytes=True))
    (folder / "binlog.index").write_text("./binlog.000001\n")
    with cdckit.open(folder / "k=v" / "store") as inside:
        inside.capture([folder / "binlog.index", *folder.glob("*.[gzb]*")])
        assert rows(inside.table("stock").as_of()) == STOCK
    shutil.rmtree(folder / "k=v")
    store.capture(folder)
    assert rows(store.table("stock").as_of()) == STOCK


@pytest.mark.parametrize("case", ["compressed_and_tagged_gtids", "mariadb_row_compressed", "savepoints_and_xa"])
def test_a_growing_file_gives_the_same_changes_as_a_whole_one(store, tmp_path, case):
    for path in sorted((CASES / case / "logs").iterdir()):
        content = path.read_bytes()
        for size in [*range(0, len(content), len(content) // 23), len(content), len(content) // 2]:
            (tmp_path / path.name).write_bytes(content[:size])
            store.capture(tmp_path / path.name)
    whole = cdckit.open(tmp_path / "whole")
    whole.capture(CASES / case / "logs")
    assert store.transactions().fetchall() == whole.transactions().fetchall()
    assert store.coverage().fetchall() == whole.coverage().fetchall()
    for name in column(whole.tables(), "table"):
        assert store.table(name).changes().fetchall() == whole.table(name).changes().fetchall()


def test_a_torn_transaction_is_reported(store):
    assert "left for the next capture" in str(store.capture(CASES / "file_cut_mid_transaction" / "binlog.000001"))


def test_an_xa_commit_may_arrive_before_its_rows(store):
    for number in (2, 1):
        store.capture(CASES / "savepoints_and_xa" / "logs" / f"binlog.00000{number}")
    assert rows(store.table("pay").as_of()) == [(1, 11), (3, 30), (5, 50), (6, 0)]
    assert column(store.table("pay").changes(), "id") == [1, 3, 1, 6, 5, 6]


@pytest.mark.parametrize(("server", "compression"), [("mysql", "OFF"), ("mysql", "ON"), ("mariadb", None)])
def test_a_transaction_larger_than_every_buffer(script_on, monkeypatch, server, compression):
    for name in ("events.BLOCK", "parcels._SPOOL_IN_MEMORY", "sink._SMALLEST_POOL", "sink._LARGEST_POOL"):
        monkeypatch.setattr(f"cdckit.sources.binlog.{name}", 1 << 16)
    monkeypatch.setattr("cdckit.sources.binlog.cells._MOST_CELLS", 5000)
    script = script_on(server)
    script.run(*[f"SET binlog_transaction_compression = {compression}"] * bool(compression))
    script.run("CREATE TABLE t (id INT PRIMARY KEY, body TEXT)", "CREATE TABLE m (n INT) ENGINE=MyISAM", "BEGIN")
    script.run(
        "INSERT INTO t VALUES (0, '')", *(f"INSERT INTO t SELECT id + {2**n}, SHA2(id, 256) FROM t" for n in range(13))
    )
    script.run("SAVEPOINT s", "INSERT INTO m VALUES (1)", "UPDATE t SET body = 'undone'", "ROLLBACK TO s")
    script.run("DELETE FROM t WHERE id % 3 = 0", "COMMIT")
    assert rows(script.captured().table("t").as_of()) == sorted(script.select("SELECT * FROM t"), key=repr)


@pytest.mark.parametrize("flavor", ["8.4", "mariadb"])
def test_a_crash_or_a_restart_is_not_a_gap(request, tmp_path, flavor):
    request.getfixturevalue("mysql" if flavor == "8.4" else flavor)  # skips if there is none
    with Server("--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1", flavor=flavor) as server:
        server.execute("CREATE DATABASE db", "CREATE TABLE db.t (id INT PRIMARY KEY)", "INSERT INTO db.t VALUES (1)")
        for end in (server.kill, server.stop):
            end()
            server.start()
            server.execute("INSERT INTO db.t SELECT max(id) + 1 FROM db.t")
        store = cdckit.open(tmp_path / "store")
        store.capture(server.log_folder)
    assert rows(store.table("t").as_of()) == [(1,), (2,), (3,)]


def test_relay_logs(script, tmp_path):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, body TEXT)")
    for number in range(12):
        script.run("BEGIN", *(f"INSERT INTO t VALUES ({3 * number + n}, REPEAT('x', 900))" for n in range(3)), "COMMIT")
        if number % 5 == 0:
            script.rotate()
    with Server("--server-id=2", "--relay-log=relay", "--max-relay-log-size=4096", "--relay-log-purge=0") as replica:
        source = f"SOURCE_HOST='{script.server.host}', SOURCE_PORT={script.server.port}, SOURCE_USER='root'"
        replica.execute(f"CHANGE REPLICATION SOURCE TO {source}, GET_SOURCE_PUBLIC_KEY=1", "START REPLICA")
        name, offset = script.server.position().split(":")
        deadline = time.monotonic() + 60
        while replica.execute(f"SELECT SOURCE_POS_WAIT('{name}', {offset}, 5)")[0][0] in (None, -1):
            assert time.monotonic() < deadline
        relayed = sorted((replica.folder / "data").glob("relay.0*"))
        assert len(relayed) > 5
        for number, order in enumerate([[relayed], relayed[::-1]]):
            store = cdckit.open(tmp_path / f"store{number}")
            for files in order:
                store.capture(files)
            assert sorted(column(store.table("db.t").as_of(), "id")) == list(range(36))


def test_two_servers_with_one_id_are_told_apart(store):
    store.capture(LOGS)
    store.capture(CASES / "keyless_duplicates")
    with pytest.raises(cdckit.BadInput, match=r"both have a table shop\.\w+.*--name"):
        store.capture(CASES / "file_missing" / "logs")
    store.capture(CASES / "file_missing" / "logs", name="other")
    assert rows(store.table("shop.stock").as_of()) == STOCK
    assert rows(store.table("other.shop.later").as_of()) == [(1,)]
    assert len(store.table("shop.visits").as_of().fetchall()) == 3
    with pytest.raises(cdckit.BadInput, match="another name"):
        store.capture(LOGS, name="other")


def test_lower_case_table_names(mariadb, tmp_path):
    with Server("--lower-case-table-names=1", flavor="mariadb") as server:
        script = Script(server, tmp_path)
        script.run("CREATE TABLE Orders (Id INT PRIMARY KEY)", "INSERT INTO orders VALUES (1)", "TRUNCATE ORDERS")
        script.run("INSERT INTO Orders VALUES (2)")
        assert script.captured().table("db.orders").as_of().arrow().to_pylist() == [{"Id": 2}]
