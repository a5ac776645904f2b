"""Values that the random workloads do not draw."""

import datetime as dt
import json
import struct
from random import Random

import pyarrow.parquet as pq
import pytest

from tests.scripts import CASES, Script, column, rows
from tests.servers import Server


def test_json_is_printed_as_the_server_prints_it(script):
    rng = Random(0)
    doubles = [struct.unpack("d", struct.pack("Q", rng.getrandbits(62)))[0] for _ in range(200)]
    doubles += [digits * 10.0**power for power in range(-20, 24) for digits in (1, -1.5, 1.2345678901234567)]
    script.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    script.run(
        f"INSERT INTO t VALUES (1, '{json.dumps([*doubles, 0.0, -0.0])}'), (2, JSON_ARRAY(CAST(REPEAT('ab', 99) AS BINARY)))",
        f"INSERT INTO t VALUES (3, JSON_QUOTE(CONVERT(x'{bytes(range(128)).hex()}' USING utf8mb4)))",
        f"INSERT INTO t VALUES (4, '{'[' * 99}{']' * 99}')",
    )
    assert rows(script.captured().table("t").as_of()) == script.select("SELECT * FROM t ORDER BY id")


def test_json_patches_on_odd_paths(script):
    script.run("SET binlog_row_value_options = PARTIAL_JSON", "CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    script.run(
        r"""INSERT INTO t VALUES (1, JSON_OBJECT('é', 1, 'a\tb', 2, 's', JSON_OBJECT('k', 1), 'l', JSON_ARRAY(), 'pad', REPEAT('p', 900)))"""
    )
    edits = [
        r"""JSON_SET(j, '$."\\u00e9"', 5, '$."a\\tb"', '}],')""",
        r"""JSON_SET(j, '$."\\u0001"', 1, '$.""', 2, '$.zzzzzz', JSON_ARRAY(1), '$.l[3]', 'first')""",
        "JSON_SET(j, '$.s[0].k', 7, '$.l[last]', 'only')",
        "JSON_SET(j, '$.s[0]', 8)",
        "JSON_SET(j, '$.s[1]', 9)",
        """JSON_REMOVE(j, '$.l[0]', '$.zzzzzz', '$.""')""",
    ]
    expected = []
    for edit in edits:
        script.run(f"UPDATE t SET j = {edit}")
        expected += script.select("SELECT j FROM t")[0]
    assert column(script.captured().table("t").changes(), "j")[1:] == expected


def test_mariadbs_own_types(mariadb, tmp_path):
    with Server("--mysql56-temporal-format=OFF", flavor="mariadb") as server:
        script = Script(server, tmp_path)
        times = ", ".join(
            f"{kind}{digits} {kind}({digits}) NULL"
            for kind in ("datetime", "timestamp", "time")
            for digits in (0, 1, 3, 6)
        )
        script.run("SET time_zone = '+00:00', binlog_row_image = FULL", f"CREATE TABLE old ({times})")
        script.run(
            f"INSERT INTO old VALUES ({', '.join([repr('2024-02-29 10:20:30.123456')] * 8 + [repr('-838:20:30.123456')] * 4)})"
        )
        script.run("CREATE TABLE packed (v VARCHAR(300) COMPRESSED, b BLOB COMPRESSED, t TEXT UNIQUE, ip INET4)")
        script.run("INSERT INTO packed VALUES (REPEAT('é', 300), 'short', 't', '10.0.0.0'), ('', NULL, NULL, NULL)")
        store = script.captured()
        found = [
            value.replace(tzinfo=None) if isinstance(value, dt.datetime) else value
            for value in store.table("old").as_of().fetchone()
        ]
        assert found == list(script.select("SELECT * FROM old")[0])
        assert rows(store.table("packed").as_of()) == sorted(script.select("SELECT * FROM packed"), key=repr)


def test_odd_dates_read_as_null_and_are_kept_verbatim(store):
    store.capture(CASES / "types_times")
    [stored] = [table for path in store.path.glob("events/*") if "dt3" in (table := pq.read_table(path)).column_names]
    assert stored["d"].to_pylist()[2:4] == [None, None]
    assert stored["_verbatim_d"].to_pylist()[:4] == [None, None, b"", b"2021-00-17"]


def test_keys_that_differ_only_in_odd_dates_stay_apart(script):
    script.run("SET sql_mode = '', binlog_row_image = MINIMAL", "CREATE TABLE t (day DATE PRIMARY KEY, n INT, m INT)")
    script.run("INSERT INTO t VALUES ('0000-00-00', 1, 1), ('2021-00-17', 2, 2)", "UPDATE t SET n = 3 WHERE n = 1")
    assert rows(script.captured().table("t").as_of()) == [(None, 2, 2), (None, 3, 1)]


def test_any_name_can_be_a_columns(script):
    names = ["_op", "_before", "_commit", "file_index", "_old_x", "x", 'a"b', "_unknown", "_name", "turn", "{}"]
    script.run(
        "SET binlog_row_image = MINIMAL",
        f"CREATE TABLE t (id INT PRIMARY KEY, {', '.join(f'`{name}` INT' for name in names)})",
    )
    start = script.run(f"INSERT INTO t VALUES (1{', 2' * len(names)})")
    script.run("UPDATE t SET x = 3, _op = 4")
    table = script.captured().table("t")
    assert table.as_of().arrow().to_pylist() == [{"id": 1, **dict.fromkeys(names, 2), "x": 3, "_op": 4}]
    assert table.as_of(partial=True).columns[-1] == "_unknown_"
    for result in (table.changes(start), table.diff(start)):
        [change] = result.arrow().to_pylist()
        assert (change["_op_"], change["_op"], change["_before"]["_op"], change["_changed"]) == (
            4,
            "update",
            2,
            ["_op", "x"],
        )
    assert len(table.history(1).fetchall()) == len(table.versions().fetchall()) == 2


@pytest.mark.parametrize("server", ["mysql57", "mariadb"])
def test_set_timestamp_does_not_move_commits(script_on, server):
    script = script_on(server)
    script.run("CREATE TABLE t (id INT)")
    script.rotate()
    for moment in (1000000000, 2100000000, "DEFAULT"):
        script.run(f"SET timestamp = {moment}", "INSERT INTO t VALUES (1)")
    now = dt.datetime.now(dt.UTC)
    assert all(
        abs(now - time) < dt.timedelta(hours=1) for time in column(script.captured().table("t").changes(), "_ts")
    )
