import re
import struct
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import product

import duckdb
import pymysql
import pytest

from cdckit.model.schema import Constant
from cdckit.sources.mysql.definitions import BINARIES, DataType, Session
from cdckit.sources.mysql.values import Literal, constant, implicit_default, is_strict, keeps_values

STRICT = Session(sql_mode=1 << 21)
LAX = Session()


def data_type(sql):
    name, arguments = re.match(r"(\w+)(?:\((.*)\))?", sql).groups("")
    charset = re.search(r"charset (\w+)", sql)
    collation = re.search(r"collate (\w+)", sql)
    numbers = [] if "'" in arguments else map(int, re.findall(r"\d+", arguments))
    return replace(
        DataType(name, *numbers),
        unsigned="unsigned" in sql or "zerofill" in sql,
        zerofill="zerofill" in sql,
        members=tuple(re.findall("'(.*?)'", arguments)),
        charset=charset[1] if charset else "utf8mb4" if re.search("char|text|enum|set", name) else None,
        collation=collation and collation[1],
    )


def literal(sql):
    kind = {"'": "string", "x": "hex", "b": "bits"}.get(sql[0])
    if sql.startswith("0x"):
        return Literal("hex", sql[2:])
    return Literal(kind, sql[sql.index("'") + 1 : -1]) if kind else Literal("number", sql)


class Scratch:
    """A temporary table with one column of interest, read in the form that `Constant` has."""

    def __init__(self, cursor, mariadb):
        self.cursor = cursor
        self.mariadb = mariadb

    def session(self, sql_mode=0, time_zone="+02:30"):
        self.cursor.execute(f"SET sql_mode = {sql_mode}, time_zone = '{time_zone}'")
        return Session(mariadb=self.mariadb, sql_mode=sql_mode, time_zone=time_zone)

    def run(self, statement):
        """Whether the server accepts it."""
        try:
            self.cursor.execute(statement)
        except pymysql.DatabaseError:
            return False
        return True

    def create(self, definition):
        self.cursor.execute("DROP TEMPORARY TABLE IF EXISTS t")
        return self.run(f"CREATE TEMPORARY TABLE t {definition}")

    def read(self, type):
        expression = {
            **dict.fromkeys(BINARIES, "LOWER(HEX(v))"),
            **dict.fromkeys(("float", "double"), "v * 1e0"),
            **dict.fromkeys(("bit", "year"), "v + 0"),
            "timestamp": "CONVERT_TZ(v, @@time_zone, '+00:00')",
        }.get(type.name, "v")
        self.cursor.execute(f"SELECT {expression} FROM t ORDER BY id")
        return [self._text(value, type) for (value,) in self.cursor.fetchall()]

    def _text(self, value, type):
        if value is None or (type.name in ("date", "datetime", "timestamp") and isinstance(value, str)):
            return None  # the driver leaves a date with zeros in it as text
        if isinstance(value, timedelta):
            return str(value // timedelta(microseconds=1))
        text = f"{value:f}" if isinstance(value, Decimal) else str(value)
        return text + "+00:00" * (type.name == "timestamp")


@pytest.fixture(params=["mysql", "mariadb"])
def scratch(request):
    with request.getfixturevalue(request.param).connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET sql_log_bin = 0")
        cursor.execute("CREATE DATABASE scratch_values CHARSET utf8mb4")
        cursor.execute("USE scratch_values")
        yield Scratch(cursor, request.param == "mariadb")
        cursor.execute("DROP DATABASE scratch_values")


def comparable(text, type):
    if text is not None and type.name in ("float", "double"):
        return struct.pack(type.name[0], float(text))
    return text


NUMBERS = """0|-0|-0.0|+7|007|-1|1.5|2.5|-2.5|-0.4|.5|5.|1.005|2.675|0.125|99.995|1e2|2.5e0|1.005e0|-1e-9|255|16777217
|18446744073709551615|0.1234567890123456789012345678905|'12'|' 12 '|'2.5'|'-2.5'|'1e2'|'25e-1'|'+3'|''|'1x'|'-0'
|0x10|0x31|x'31'|x'0100'|b'101'|b'00110001'|0xFFFFFFFFFFFFFFFF"""
TEXT = "''|'a'|'a  '|' a'|'abc     '|'é'|'€'|'😀'|007|1.50|-.5|-0.0|1e2|x'41'|0x141|x'C3A9'|x'E9'|x''|b'1000001'"
MOMENTS = """'2024-02-29'|'2024-2-9 1:2:3'|'24-02-29 10:20'|'70/1/2 3'|'2024.02.29T10.20.30'|'20240229'|'240229'
|'20240229102030'|'240229102030.5'|'20240229T102030'|20240229|240229|691231|700102|101|20240229102030.55|991231235959
|10101010101|'2024-02-29 10:20:30.4999995'|'2024-02-29 10:20:30.1234565'|'2024-12-31 23:59:59.9999'|' 2024-02-29 '
|'2024-02-29 10:20:30+05:00'|'2024-02-29 10:20:30.'|0|'0'|'0000-00-00'|'0000-00-00 00:00:00'|'2024-00-10'|'00-00-00'
|'2024-02-00 01:02:03'|'0001-01-01'|'0000-01-01'|'9999-12-31 23:59:59'|'1970-01-01 02:30:00'|'1970-01-01 02:30:01'
|'00-01-01'|'2024-02-30'|1000101|100000101|'000000'"""
TIMES = """0|'0'|5|'1112'|101112|-101112.55|'10:11'|'1:2:3'|'-00:00:00.01'|'838:59:59'|'-838:59:59'|'2 03'|'2 03:04'
|'-1 10:11:12.5'|'10:59:59.9999995'|'00:00:00.4999995'|'-00:00:00.1234565'|8385959|'2024-02-29 10:20:30'|'1 2'|''"""
MEMBERS = "'a'|'B'|'b '|'É'|'e'|'2'|'1'|1|2|3|0|'0'|''|x'61'|'b,a'|'A,a,é'|'a, b'|'a ,b'|'5'"
DEFAULTS = [
    ("tinyint|bigint unsigned|decimal(5,2)|decimal(3,0)|decimal(65,30)|float|double|float(5,2)|double(9,2)", NUMBERS),
    ("bit(1)|bit(16)|bit(64)", "0|1|300|1.5|-1|'1'|'ab'|''|b'1'|b''|b'000000001'|0x1FF|x'31'|0xFFFFFFFFFFFFFFFF"),
    ("year", "0|'0'|'00'|'000'|'0000'|1|69|70|99|'69'|'70'|'0070'|1901|'2155'|2024.4|2e3|0x10|' 0'|0.0"),
    ("char(4)|varchar(4)|varchar(4) charset latin1|char(4) charset utf16|tinytext|binary(4)|varbinary(4)|blob", TEXT),
    ("date|datetime|datetime(3)|datetime(6)|timestamp|timestamp(1)", MOMENTS),
    ("time|time(1)|time(6)", TIMES),
    ("enum('a','b','é','1')|set('a','b','é','1')|enum('b','B','a') collate utf8mb4_bin|enum('b','B','')", MEMBERS),
    ("uuid", "'123E4567-E89B-12D3-A456-426614174000'|'123e4567e89b12d3a456426614174000'|x'" + "12" * 16 + "'"),
    ("inet4", "'10.0.0.1'|x'0A000001'|'010.0.0.1'"),
    ("inet6", "'::'|'::1'|'1::'|'::FFFF:102:304'|'::1.2.3.4'|'1:0:2:3:4:5:6:7'|'1:0:0:2:0:0:3:4'|'1:0:2:0:0:0:3:0'"),
]


def split(text):
    return text.replace("\n", "").split("|")


def default_mismatches(scratch, session, types, literals):
    accepted, unsure, wrong = 0, [], []
    for column, spelling in product(split(types), split(literals)):
        if scratch.create(f"(id int, v {column} NULL DEFAULT {spelling}) ENGINE=MyISAM"):
            scratch.cursor.execute("INSERT INTO t (id) VALUES (1)")
            type = data_type(column)
            (held,) = scratch.read(type)
            ours = constant(literal(spelling), type, session)
            accepted += 1
            if ours is None:
                unsure.append((column, spelling, held))
            elif comparable(ours.text, type) != comparable(held, type):
                wrong.append((column, spelling, held, ours.text))
    assert len(unsure) <= accepted / 3, unsure
    return wrong


@pytest.mark.parametrize(("types", "literals"), DEFAULTS, ids=[types.partition("|")[0] for types, _ in DEFAULTS])
def test_defaults_equal_the_servers(scratch, types, literals):
    assert default_mismatches(scratch, scratch.session(), types, literals) == []


def test_defaults_under_the_other_rounding_mode(scratch):
    session = scratch.session(1 << 34 if scratch.mariadb else 1 << 32)
    assert default_mismatches(scratch, session, "date|datetime|datetime(6)|timestamp(1)", MOMENTS) == []
    assert default_mismatches(scratch, session, "time|time(6)", TIMES) == []


@pytest.mark.parametrize(
    "document",
    [
        '{"bb":[1,2.50,-0.001,1e3,0.0],"é":null,"a":{},"c":true,"a":[]}',
        '"\\u0001\\u001f\\u007f\\b\\f\\n\\/\\"\\\\\\ud83d\\ude00"',
        " [18446744073709551615, -9223372036854775808, 123456789012.345, -0.0] ",
    ],
)
def test_json_prints_as_on_mysql(mysql, document):
    ((printed,),) = mysql.execute(f"SELECT CAST(CONVERT(x'{document.encode().hex()}' USING utf8mb4) AS JSON)")
    assert constant(Literal("string", document), DataType("json"), STRICT) == Constant(printed)


@pytest.mark.parametrize(
    ("zone", "text", "expected"),
    [
        ("-08:00", "2024-01-01 20:00", Constant("2024-01-02 04:00:00+00:00")),
        ("Europe/Paris", "2024-07-01 12:00", Constant("2024-07-01 10:00:00+00:00")),
        ("Europe/Paris", "2024-10-27 02:30", None),
        ("SYSTEM", "2024-01-01", None),
        ("SYSTEM", "0000-00-00", Constant(None, "")),
        ("Nowhere/Land", "2024-01-01", None),
        (None, "2024-01-01", None),
    ],
)
def test_timestamp_defaults_need_a_zone(zone, text, expected):
    assert constant(Literal("string", text), DataType("timestamp"), Session(time_zone=zone)) == expected


def test_literals_that_versions_read_differently_are_left_open():
    assert constant(Literal("number", "1"), data_type("enum('0','1')"), STRICT) is None
    assert constant(Literal("string", "1"), data_type("enum('0','1')"), STRICT) == Constant("1")
    old = Session(version=50720, time_zone="+00:00")
    assert constant(Literal("string", "2024-01-01 10:00:00+05:00"), DataType("datetime"), old) is None


def test_no_literal_raises():
    texts = ["", "x", "1e999", "-", "9" * 5000, "\udcff", "٣", "NaN", "[" * 5000, "9999-12-31 23:59:59.9", "3.5e38"]
    types = [data_type(column) for columns, _ in DEFAULTS for column in split(columns)]
    types += [DataType(name) for name in ("json", "geometry", "vector", "enum")]
    for kind, text, type in product(("number", "string", "hex", "bits", "null"), texts, types):
        constant(Literal(kind, text), type, LAX)


def test_implicit_defaults_equal_the_servers(scratch):
    scratch.session()
    scratch.cursor.execute("SET explicit_defaults_for_timestamp = 1")
    for column in [column for columns, _ in DEFAULTS for column in split(columns)] + ["json"] * (not scratch.mariadb):
        scratch.create("SELECT 1 AS id")
        if scratch.run(f"ALTER TABLE t ADD v {column} NOT NULL"):
            type = data_type(column)
            assert comparable(implicit_default(type).text, type) == comparable(*scratch.read(type), type), column


def test_strict_modes():
    assert [is_strict(Session(sql_mode=1 << bit)) for bit in (20, 21, 22, 23)] == [False, True, True, False]


STRINGS = "''|'a '|'abc   '|'é\\\\x41'|'€'|'😀'|'12'|REPEAT('é', 200)|REPEAT('a', 256)|CONCAT('a', SPACE(300))"
BYTES = "''|x'00'|x'ff20'|'abc   '|x'6100000000'|REPEAT('a', 256)|REPEAT('a', 300)"
BOUNDARIES = [
    (
        "tinyint|tinyint unsigned|mediumint|int|int(4) zerofill|bigint|bigint unsigned|bit(8)|bit(64)",
        "0|-1|200|-1e30|1e30|18446744073709551615",
    ),
    ("year", "0|2155"),
    (
        "decimal(3,3)|decimal(5,2)|decimal(5,2) unsigned|decimal(20,0)|decimal(40,0)|decimal(45,2)",
        "0|-.5|1.25|1e60|-1e60",
    ),
    ("float|float(5,2)|double|double(9,2)|double unsigned", "0.1|-2.675|1e30"),
    (
        "char(3)|char(8)|varchar(3)|varchar(20)|varchar(20) charset latin1|varchar(20) charset ascii|varchar(300)"
        "|varchar(20) charset utf8mb3|varchar(20) charset utf16|tinytext|tinytext charset latin1|text"
        "|varchar(3) charset latin1|varchar(100)",
        STRINGS,
    ),
    ("binary(3)|binary(6)|varbinary(3)|varbinary(300)|tinyblob|blob", BYTES),
    (
        "enum('a','b')|enum('a','b','é')|enum('b','a')|enum('A','b')|enum('b','2')|enum('b','c')|enum('e','b')"
        "|enum('a','b','é') charset latin1|set('a','b')|set('a','b','c')|set('b','a')|set('c','a','b')|set('a','c')",
        "0|1|2|3",
    ),
    ("date|datetime|datetime(3)|timestamp|timestamp(3)", "0|'2024-02-00'|'2024-12-31 23:59:59.567'"),
    ("time|time(3)", "'-838:59:59'|'-00:00:00.567'"),
]


def test_kept_values_equal_duckdbs_cast(scratch):
    columns = {column: split(values) for columns, values in BOUNDARIES for column in split(columns)}
    if scratch.mariadb:
        columns |= {"uuid": ["'123e4567-e89b-12d3-a456-426614174000'"], "inet6": ["'::ffff:1.2.3.4'"]}
    else:
        columns["json"] = ["""'{"b":1,"a":"é😀"}'""", "'null'"]
    engine = duckdb.connect()
    sessions = [scratch.session(each.sql_mode) for each in (LAX, STRICT)]
    wrong = []

    def convert(old, new, values, session):
        scratch.session()
        scratch.create(f"(id int, v {old} NULL) ENGINE=MyISAM")
        scratch.cursor.execute("INSERT INTO t VALUES " + ",".join(f"({i}, {value})" for i, value in enumerate(values)))
        before = scratch.read(data_type(old))
        scratch.session(session.sql_mode)
        if scratch.run(f"ALTER TABLE t MODIFY v {new} NULL"):
            return list(zip(before, scratch.read(data_type(new)), strict=True))
        # One refused value must not hide another that is changed without a word.
        return [pair for value in values for pair in convert(old, new, [value], session)] if values[1:] else []

    for old, new in product(columns, repeat=2):
        source, target = data_type(old), data_type(new)
        session = next((each for each in sessions if keeps_values(source, target, each)), None)
        if old == new or session is None:
            continue
        for before, after in convert(old, new, columns[old], session):
            if before == after and (source.engine_type == target.engine_type):
                continue
            cast = f"TRY_CAST($1::VARCHAR::{source.engine_type} AS {target.engine_type})"
            query = f"SELECT {cast} IS NOT DISTINCT FROM $2::VARCHAR::{target.engine_type}"
            if engine.execute(query, [before, after]).fetchone() != (True,):
                wrong.append((old, new, is_strict(session), before and before[:30], after and after[:30]))
    assert wrong == []


@pytest.mark.parametrize(
    ("old", "new", "lax", "strict"),
    [
        ("int", "bigint", True, True),
        ("bigint", "int", False, True),
        ("int", "int unsigned", False, True),
        ("int", "decimal(12,2)", True, True),
        ("bigint", "varchar(20)", True, True),
        ("bigint", "double", False, False),
        ("decimal(5,2)", "decimal(9,1)", False, False),
        ("float", "double", True, True),
        ("varchar(9) charset latin1", "varchar(9)", True, True),
        ("text charset latin1", "mediumtext", True, True),
        ("varchar(9)", "varchar(9) charset latin1", False, True),
        ("varchar(9)", "varchar(3)", False, True),
        ("text", "varchar(3)", False, False),
        ("blob", "tinyblob", False, False),
        ("timestamp", "timestamp(3)", False, False),
        ("varchar(9)", "char(9)", False, False),
        ("varchar(9)", "text", True, True),
        ("binary(3)", "binary(4)", False, False),
        ("enum('s','m')", "enum('l','m','s')", True, True),
        ("enum('s','m')", "enum('s')", False, True),
        ("enum('s','m')", "enum('S','m')", False, False),
        ("set('a','b')", "set('b','a')", False, False),
        ("date", "datetime", True, True),
        ("datetime(3)", "datetime", False, False),
        ("datetime", "timestamp", False, False),
    ],
)
def test_common_changes(old, new, lax, strict):
    assert [keeps_values(data_type(old), data_type(new), session) for session in (LAX, STRICT)] == [lax, strict]
