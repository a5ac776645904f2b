"""Each type, through the snapshot and through the stream."""

import datetime as dt
import math
from decimal import Decimal

import psycopg
import pytest

import cdckit
from tests.postgres.judging import rebuilt, selected
from tests.postgres.servers import Database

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
    ("interval", "VARCHAR", {"0": "00:00:00", "1 mon": "1 mon", "30 days": "30 days", "-1 y 2 d": "-1 years +2 days"}),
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
        "IntervalStyle = sql_standard",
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


def test_another_encoding_and_odd_names(postgres, store):
    Database(postgres, "postgres").run('CREATE DATABASE "café/1" TEMPLATE template0 ENCODING LATIN1')
    url, table = postgres.url("caf%C3%A9%2F1"), '"Été.1"."100% ""sûr"""'
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as db:
        db.execute("SET standard_conforming_strings = off; SET quote_all_identifiers = on")
        db.execute(f'CREATE SCHEMA "Été.1"; CREATE TABLE {table} (_op int PRIMARY KEY, "%s é" text)')
        db.execute(f"INSERT INTO {table} VALUES (1, 'ÿ')")
        cdckit.setup(url, apply=True)
        store.capture(url)
        db.execute(f"ALTER TABLE {table} ADD \"a\nb\" text DEFAULT 'ß'; INSERT INTO {table} VALUES (2, 'ñ', '§')")
        store.capture(url)
        [(name,)] = store.tables().relation.project('"table"').fetchall()
        assert rebuilt(store, name) == selected(db, table)
        db.execute(f"ALTER TABLE {table} SET UNLOGGED")
    cdckit.setup(url, remove=True)


def test_generated_columns_that_are_not_sent(db, store):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)")
    store.capture(db.url)
    db.run("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (v * 2) VIRTUAL, ADD w int", "INSERT INTO t VALUES (2, 2)")
    db.run("CREATE TABLE u AS TABLE t", "UPDATE t SET v = 5 WHERE id = 1")
    assert store.capture(db.url).tables == {"public.t": {"insert": 1, "update": 1}}
    for _ in ("from the stream", "from a snapshot"):
        with pytest.raises(cdckit.IncompleteHistory, match=r"generates twice.*--mask public\.t\.twice=drop"):
            store.table("t").as_of()
        known = [(1, 5, None, None, ["twice"]), (2, 2, None, None, ["twice"])]
        assert sorted(store.table("t").as_of(partial=True).fetchall()) == known
        db.run("ALTER TABLE t ALTER w TYPE bigint")
        store.capture(db.url)
    assert store.verify(db.url, include="t").ok
    before, position = selected(db, "t"), db.lsn()
    db.run("UPDATE t SET v = 6", "DELETE FROM t WHERE id = 1", "TRUNCATE t")
    store.capture(db.url)
    db.run(store.undo(since=position).sql)
    assert selected(db, "t") == before
    store.capture(db.url, mask={"t": {"twice": "drop"}})
    assert rebuilt(store, "t") == selected(db, "(SELECT id, v, w FROM t) rest")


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
    db.run("CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2), a int[], b int[])")
    db.run("INSERT INTO t VALUES (1, 1.5, '{{1},{2}}', '{1}')")
    store.capture(db.url)
    earlier = db.lsn()
    db.run("INSERT INTO t VALUES (2, 'NaN', '{3}', '[0:1]={1,2}')")
    position = db.lsn()
    store.capture(db.url)
    assert store.sql("FROM t ORDER BY id").fetchall() == db.run(
        "SELECT id, n::text, a::text, b::text FROM t ORDER BY 1"
    )
    assert store.table("t").as_of(earlier).fetchall() == [(1, Decimal("1.50"), "{{1},{2}}", [1])]
    with pytest.raises(cdckit.IncompleteHistory, match="cannot hold"):
        store.table("t").as_of(position)
