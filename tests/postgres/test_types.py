"""Each type, through the snapshot and through the stream."""

import datetime as dt
import math
from decimal import Decimal

import pytest

import cdckit

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# The server's type, ours, and literals with the values that they give.
CASES = [
    ("smallint", "SMALLINT", {"-32768": -32768}),
    ("integer", "INTEGER", {"2147483647": 2**31 - 1}),
    ("bigint", "BIGINT", {"-9223372036854775808": -(2**63), "9223372036854775807": 2**63 - 1}),
    ("oid", "BIGINT", {"4294967295": 2**32 - 1}),
    ("real", "FLOAT", {"0.5": 0.5, "-Infinity": -math.inf}),
    ("float8", "DOUBLE", {"0.1234567890123456789": 0.12345678901234568, "5e-324": 5e-324}),
    ("boolean", "BOOLEAN", {"t": True, "f": False}),
    ("numeric(38,9)", "DECIMAL(38,9)", {"-" + "9" * 29 + ".000000001": Decimal("-" + "9" * 29 + ".000000001")}),
    ("numeric(2,-3)", "DECIMAL(5,0)", {"12345": 12000}),
    ("numeric(2,4)", "DECIMAL(4,4)", {"0.0012": Decimal("0.0012")}),
    ("numeric(50,1)", "VARCHAR", {"1e45": "1" + "0" * 45 + ".0"}),
    ("numeric", "VARCHAR", {"1.10": "1.10", "NaN": "NaN"}),
    ("money", "DECIMAL(38,2)", {"-1234.5": Decimal("-1234.50")}),
    ("text", "VARCHAR", {"": "", "\\N": "\\N", "é\t\n\r\b\f\v\\😀": "é\t\n\r\b\f\v\\😀"}),
    ("char(3)", "VARCHAR", {"a": "a  "}),
    ("bytea", "BLOB", {"": b"", "\\x00ff5c": b"\0\xff\\"}),
    ("uuid", "VARCHAR", {UUID.upper(): UUID}),
    ("json", "JSON", {'{"a":  1.10}': '{"a":  1.10}'}),
    ("jsonb", "JSON", {'{"b":1,"a":null}': '{"a": null, "b": 1}'}),
    ("date", "DATE", {"2024-02-29": dt.date(2024, 2, 29), "infinity": dt.date.max}),
    ("time", "TIME", {"23:59:59.000001": dt.time(23, 59, 59, 1)}),
    ("timetz", "VARCHAR", {"10:00+02": "10:00:00+02"}),
    ("timestamp", "TIMESTAMP", {"0001-01-01 00:00:00.5": dt.datetime(1, 1, 1, 0, 0, 0, 500000)}),
    ("timestamptz", "TIMESTAMPTZ", {"2024-01-01 01:00+01": dt.datetime(2024, 1, 1, tzinfo=dt.UTC)}),
    (
        "interval",
        "INTERVAL",
        {
            "0": dt.timedelta(0),
            "-100:00:00.000001": -dt.timedelta(hours=100, microseconds=1),
            "-1 year -1 mon 2 days -00:00:01.5": dt.timedelta(days=-388, seconds=-1.5),
            "-1 day 1 hour": dt.timedelta(hours=-23),
        },
    ),
    ("bit", "BOOLEAN", {"1": True}),
    ("bit(9)", "UBIGINT", {"100000001": 257}),
    ("varbit", "VARCHAR", {"0010": "0010"}),
    ("inet", "VARCHAR", {"10.0.0.1/8": "10.0.0.1/8"}),
    ("int4range", "VARCHAR", {"[1,3]": "[1,4)"}),
    ("box[]", "VARCHAR", {"{(1,1),(0,0);(2,2),(0,0)}": "{(1,1),(0,0);(2,2),(0,0)}"}),
    ("point", "VARCHAR", {"(1.5,2)": "(1.5,2)"}),
    ("xml", "VARCHAR", {"<a/>": "<a/>"}),
    ("json[]", "VARCHAR[]", {'{"[1, 2]"}': ["[1, 2]"]}),
    ("mood", "VARCHAR", {"so so": "so so"}),
    ("price", "DECIMAL(6,2)", {"1.5": Decimal("1.50")}),
    ("pair", "VARCHAR", {"(1,a b)": '(1,"a b")'}),
    ("int[]", "INTEGER[]", {"{}": [], "{1,NULL,-3}": [1, None, -3]}),
    ("text[]", "VARCHAR[]", {r'{"a,b","NULL",NULL,"","\"\\{",x}': ["a,b", "NULL", None, "", '"\\{', "x"]}),
    ("bytea[]", "BLOB[]", {r'{"\\x00",NULL}': [b"\0", None]}),
    ("mood[]", "VARCHAR[]", {'{"so so"}': ["so so"]}),
    ("price[]", "DECIMAL(6,2)[]", {"{1}": [Decimal(1)]}),
    ("timestamp[]", "TIMESTAMP[]", {"{2024-01-01 10:00}": [dt.datetime(2024, 1, 1, 10)]}),
    ("int[][]", "VARCHAR", {"{{1,2},{3,4}}": "{{1,2},{3,4}}"}),
]


def test_types(db, store):
    db.run(
        "CREATE TYPE mood AS ENUM ('so so'); CREATE DOMAIN price AS numeric(6,2); CREATE TYPE pair AS (n int, s text)"
    )
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {case[0]}' for n, case in enumerate(CASES))})")
    db.run("ALTER TABLE t REPLICA IDENTITY FULL")
    for setting in (
        "DateStyle = 'German'",
        "TimeZone = 'Asia/Kolkata'",
        "bytea_output = escape",
        "extra_float_digits = 0",
    ):
        db.run(f"ALTER DATABASE {db.name} SET {setting}")
    rows = [[[*case[2].items(), *[(None, None)] * 5][row] for case in CASES] for row in range(5)]
    for first in (0, 10):
        for number, row in enumerate(rows, first):
            db.cursor().execute(f"INSERT INTO t VALUES (%s{', %s' * len(CASES)})", [number, *(text for text, _ in row)])
        store.capture(db.url)
    first_snapshot = store.sql("SELECT _position FROM transactions()").fetchone()[0]
    originals = db.run("SELECT t::text FROM t WHERE id < 10 ORDER BY id")
    expected = [tuple(value for _, value in row) for row in rows]
    assert store.sql("SELECT * EXCLUDE (id) FROM t ORDER BY t.id").fetchall() == expected * 2
    assert list(store.table("t").schema.values())[1:] == [case[1] for case in CASES]
    db.run(f"UPDATE t SET {', '.join(f'c{n} = NULL' for n in range(len(CASES)))} WHERE id < 10")
    store.capture(db.url)
    old = "SELECT * EXCLUDE (id) FROM (SELECT _before.* FROM changes('t') WHERE _op = 'update') old ORDER BY old.id"
    assert store.sql(old).fetchall() == expected
    db.run(store.undo(since=first_snapshot).sql)
    assert db.run("SELECT t::text FROM t ORDER BY id") == originals


def test_dates_that_python_cannot_hold(db, store):
    db.run("CREATE TABLE t (d date PRIMARY KEY, ts timestamptz, t time)")
    store.capture(db.url)
    db.run(
        "INSERT INTO t VALUES ('0044-03-15 BC', '-infinity', '24:00'), ('12345-01-01', '0001-01-01 10:00Z BC', NULL)"
    )
    store.capture(db.url)
    assert store.sql("SELECT COLUMNS(*)::VARCHAR FROM t ORDER BY t.d").fetchall() == [
        ("0044-03-15 (BC)", "-infinity", "24:00:00"),
        ("12345-01-01", "0001-01-01 (BC) 10:00:00+00", None),
    ]


def test_a_value_that_its_type_cannot_hold_makes_the_column_text(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2), a int[], b int[], i interval)")
    db.run("INSERT INTO t VALUES (1, 1.5, '{{1},{2}}', '{1}', '1 day')")
    store.capture(db.url)
    earlier = db.lsn()
    db.run("INSERT INTO t VALUES (2, 'NaN', '{3}', '[0:1]={1,2}', 'infinity')")
    position = db.lsn()
    store.capture(db.url)
    assert store.sql("FROM t ORDER BY id").fetchall() == db.run(
        "SELECT id, n::text, a::text, b::text, i::text FROM t ORDER BY 1"
    )
    assert store.table("t").as_of(earlier).fetchall() == [(1, Decimal("1.50"), "{{1},{2}}", [1], dt.timedelta(1))]
    with pytest.raises(cdckit.IncompleteHistory, match="cannot hold"):
        store.table("t").as_of(position)
