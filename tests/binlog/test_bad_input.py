"""Bad input gets a message with the file, the offset and the cause, and leaves the store as it was."""

import gzip
import os
import shutil
import subprocess
from random import Random

import pytest

import cdckit
from tests.scripts import CASES, column, rows

LOGS = CASES / "files_twice_out_of_order" / "logs"
MUTATIONS = int(os.environ.get("CDCKIT_MUTATIONS", 120))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xfdbin" + bytes(600), r"offset 0: the log is encrypted.*--raw"),
        (b"\x89PNG\r\n" + bytes(600), r"offset 0: this is not a binlog"),
        (b"\xfebin" + bytes(600), r"offset 4: the log is corrupt"),
        (gzip.compress((LOGS / "binlog.000001").read_bytes())[:-30], r"cannot be read"),
    ],
)
def test_other_files(store, tmp_path, content, message):
    (tmp_path / "binlog.000001").write_bytes(content)
    with pytest.raises(cdckit.BadInput, match=rf"binlog\.000001[,:] {message}"):
        store.capture(tmp_path / "binlog.000001")
    assert store.tables().fetchall() == []


def test_mysqlbinlogs_text_output(store, tmp_path, mysql):
    text = subprocess.run([mysql.tool("mysqlbinlog"), "-v", LOGS / "binlog.000001"], capture_output=True, check=True)
    (tmp_path / "log.sql").write_bytes(text.stdout)
    with pytest.raises(cdckit.BadInput, match=r"log\.sql, offset 0: this is mysqlbinlog's text output"):
        store.capture(tmp_path / "log.sql")


def test_nothing_to_read(store, tmp_path):
    with pytest.raises(cdckit.BadInput, match="no such file"):
        store.capture(tmp_path / "binlog.*")


def test_every_flipped_byte_is_caught_and_the_files_before_it_are_kept(tmp_path):
    folder = shutil.copytree(LOGS, tmp_path / "logs")
    content = (LOGS / "binlog.000002").read_bytes()
    store = cdckit.open(tmp_path / "store")
    for offset in range(0, len(content), 5):
        (folder / "binlog.000002").write_bytes(
            content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
        )
        with pytest.raises(cdckit.BadInput, match=r"binlog\.000002, offset \d+") as caught:
            store.capture(folder)
        assert offset - 200 < caught.value.offset <= offset
    assert rows(store.table("stock").as_of()) == [(1, 10), (2, 20)]
    assert len(list((store.path / "events").iterdir())) == 3


@pytest.mark.parametrize("server", ["mysql", "mariadb"])
def test_mutated_bytes_give_a_result_or_an_error(script_on, tmp_path, server):
    script = script_on(server)
    script.run("SET GLOBAL binlog_checksum = NONE", "SET GLOBAL binlog_row_metadata = FULL")
    squeeze = "binlog_transaction_compression" if server == "mysql" else "GLOBAL log_bin_compress"
    try:
        script.run(
            "CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(20,4), w DECIMAL(50,2), j JSON, s VARCHAR(300) CHARSET gbk,"
            " e ENUM('a','b'), f SET('x','y'), b BINARY(4), at DATETIME(3), day DATE, span TIME(6), bits BIT(9))",
            *["SET binlog_row_value_options = PARTIAL_JSON"] * (server == "mysql"),
        )
        document = """'{"a": [1, 2.5, "x", {"b": null}], "pad": "%s"}'""" % ("p" * 60)
        for number, (image, compression) in enumerate([("FULL", "OFF"), ("MINIMAL", "OFF"), ("FULL", "ON")]):
            script.run(
                f"SET binlog_row_image = {image}",
                f"SET {squeeze} = {compression}",
                f"INSERT INTO t VALUES ({number}, -1.5, 2, {document}, REPEAT('仓', 99), 'b', 'x,y', 'a', NOW(), NOW(), 5, 3)",
                "UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.a[1]', id), '$.a[0]'), d = d + 1",
            )
        script.run("ALTER TABLE t ADD n INT DEFAULT 1", "DELETE FROM t WHERE id = 1")
        log = script.logs()[-1]
    finally:
        script.run(
            *(f"SET {name} = DEFAULT" for name in ("GLOBAL binlog_checksum", "GLOBAL binlog_row_metadata", squeeze))
        )
    content, outcomes = log.read_bytes(), set()
    for seed in range(MUTATIONS):
        rng, mutated = Random(seed), bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mutated))
            mutated[at] = rng.choice([0, 255, mutated[at] ^ 1 << rng.randrange(8), rng.randrange(256)])
        log.write_bytes(mutated)
        try:
            with cdckit.open(tmp_path / f"store{seed}") as store:
                store.capture(log)
                for name in column(store.tables(), "table"):
                    store.table(name).changes().arrow()
                    store.table(name).as_of(partial=True).arrow()
            outcomes.add("result")
        except cdckit.Error:
            outcomes.add("error")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert outcomes == {"result", "error"}
