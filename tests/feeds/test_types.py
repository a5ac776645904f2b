"""Values come out exactly, whether their types are inferred, declared or embedded."""

import base64
import datetime as dt
import math
from decimal import Decimal

import pytest

import cdckit
from cdckit.sources.feeds.create_table import read_tables
from tests.feeds.writing import event, in_mysql, in_postgres, message, raw_message, rows, with_schema


def values(store, table="t"):
    return [row["v"] for row in sorted(rows(store, table), key=lambda row: row["id"])]


@pytest.mark.parametrize(
    ("literals", "type", "expected"),
    [
        (["null", "12.50"], "DECIMAL(18,2)", [None, Decimal("12.5")]),
        (["9007199254740993", "0.001"], "DECIMAL(38,3)", [2**53 + 1, Decimal("0.001")]),
        (["-9223372036854775808", "9223372036854775807"], "BIGINT", [-(2**63), 2**63 - 1]),
        (["1", "9223372036854775808"], "DECIMAL(38,0)", [1, 2**63]),
        (["1E+2", "15e-4"], "DECIMAL(18,4)", [100, Decimal("0.0015")]),
        (["1", "1" * 39], "VARCHAR", ["1", "1" * 39]),
        (["0.30000000000000004", "1e300"], "DOUBLE", [0.1 + 0.2, 1e300]),
        (["1.5", '"-Infinity"'], "DOUBLE", [1.5, -math.inf]),
        (["9007199254740993", '"NaN"'], "VARCHAR", ["9007199254740993", "NaN"]),
        (['"NaN"', "2"], "DOUBLE", None),
        (['"2026-01-05"', '"soon"'], "VARCHAR", ["2026-01-05", "soon"]),
        (['"007"', '"\\ud83e\\udd89\\u00e9\\/"'], "VARCHAR", ["007", "🦉é/"]),
        (['"a\\"b"', "5", '{"n": 1.10}', "true"], "JSON", ['"a\\"b"', "5", '{"n":1.10}', "true"]),
        (["null", "true"], "BOOLEAN", [None, True]),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_inferred(literals, type, expected, apart, store, save):
    lines = [raw_message(1 + id, id, literal) for id, literal in enumerate(literals)]
    for part in [[line] for line in lines] if apart else [lines]:
        store.capture(save(part))
    assert store.table("t").schema["v"] == type
    assert values(store) == expected if expected else math.isnan(values(store)[0])


@pytest.mark.parametrize(
    ("type", "literal", "expected"),
    [
        ("DECIMAL(10,2)", '"NaN"', "NaN"),
        ("DECIMAL", "1.5", Decimal("1.5")),
        ("BIT(4)", '"0101"', 5),
        ("BYTES[]", '["\\\\x00ff", null]', [b"\0\xff", None]),
        ("DATE[]", '["2026-01-05"]', [dt.date(2026, 1, 5)]),
        ("TIMESTAMP WITH TIME ZONE", '"2026-01-05 03:04:05+01"', dt.datetime(2026, 1, 5, 2, 4, 5, tzinfo=dt.UTC)),
        ("INTERVAL", '"1 mon 2 days"', "1 mon 2 days"),
        ("JSONB", '{"__crdb_json_null__": true}', "null"),
        ("STRING", '"12"', "12"),
    ],
)
def test_a_schema_given_later_retypes_what_is_stored(type, literal, expected, store, save):
    path = save([raw_message(1, 1, literal)])
    store.capture(path)
    store.capture(path, schema=f"CREATE TABLE t (id INT PRIMARY KEY, v {type})")
    assert values(store) == [expected]


def test_infinite_and_ancient_dates(store, save):
    lines = [raw_message(1, id, f'"{day}"') for id, day in enumerate(["infinity", "0044-03-15 BC", "2026-01-05"])]
    store.capture(save(lines), schema="CREATE TABLE t (id INT PRIMARY KEY, v DATE)")
    assert store.sql("select v::text from t order by id").fetchall() == [
        ("infinity",),
        ("0044-03-15 (BC)",),
        ("2026-01-05",),
    ]


def test_a_value_that_does_not_fit_its_schema_is_named(store, save):
    path = save([raw_message(1, id, literal) for id, literal in enumerate(["1", "2", "2.5", "4"])])
    with pytest.raises(cdckit.Error, match=r"line 3: t\.v holds 2\.5, which is not a value of type BIGINT"):
        store.capture(path, schema="CREATE TABLE t (id INT PRIMARY KEY, v INT)")


def unscaled(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def named(type, name, **parameters):
    return {"type": type, "name": f"io.debezium.{name}", "parameters": parameters}


def decimal(precision, scale):
    return named("bytes", "Decimal", scale=str(scale), **{"connect.decimal.precision": str(precision)})


@pytest.mark.parametrize(
    ("field", "sent", "expected"),
    [
        (decimal(65, 30), unscaled(-(10**64) - 1), "-1" + "0" * 34 + "." + "0" * 29 + "1"),
        (decimal(90, 2), unscaled(10**89 + 5), "1" + "0" * 87 + ".05"),
        (decimal(50, 4), unscaled(-5), "-0.0005"),
        (decimal(5, -2), unscaled(12), 1200),
        (decimal(10, 2), 12.5, Decimal("12.5")),
        (named("struct", "data.VariableScaleDecimal"), {"scale": 3, "value": unscaled(-1)}, Decimal("-0.001")),
        ({"type": "array", "items": decimal(6, 2)}, [unscaled(150), None], [Decimal("1.5"), None]),
        (named("int64", "time.NanoTimestamp"), 1_000_001_000, dt.datetime(1970, 1, 1, 0, 0, 1, 1)),
        (named("string", "time.IsoTimestamp"), "2026-01-05T03:04:05Z", dt.datetime(2026, 1, 5, 3, 4, 5)),
        (named("string", "time.IsoDate"), "2026-01-05Z", dt.date(2026, 1, 5)),
        (named("string", "time.IsoTime"), "03:04:05Z", dt.time(3, 4, 5)),
        ({"type": "int32", "name": "org.apache.kafka.connect.data.Time"}, 1500, dt.time(0, 0, 1, 500_000)),
        (named("string", "time.ZonedTime"), "03:04:05Z", "03:04:05Z"),
        (named("bytes", "data.Bits", length="80"), "AQI=", b"\1\2"),
        (named("struct", "data.geometry.Point"), {"x": 1.0, "y": 2.0, "wkb": "AQI=", "srid": None}, b"\1\2"),
        ({"type": "map"}, {"a": "b"}, '{"a":"b"}'),
    ],
)
def test_embedded(field, sent, expected, store, save):
    change = event("c", None, {"id": 1, "v": sent}, in_postgres(1, None, 8))
    store.capture(save([with_schema({"id": {"type": "int32"}, "v": field}, change)]))
    assert values(store, "d.t") == [expected]


def test_postgres_infinity(store, save):
    fields = {"v": named("int64", "time.MicroTimestamp"), "z": named("string", "time.ZonedTimestamp")}
    change = event("c", None, {"v": 9223372036825200000, "z": "-infinity"}, in_postgres(1, None, 8))
    store.capture(save([with_schema(fields, change)]))
    assert store.sql("select v::text, z::text from d.t").fetchall() == [("infinity", "-infinity")]


def test_digits_that_are_also_base64_follow_their_column(store, save):
    schema = "CREATE TABLE d.t (id int PRIMARY KEY, v decimal(12,0))"
    for id, text in enumerate(["1234", "AQ=="]):
        store.capture(save([event("c", None, {"id": id, "v": text}, in_mysql(1, 8 + id))]), schema=schema)
    assert values(store, "d.t") == [int.from_bytes(base64.b64decode("1234"), signed=True), 1]


def test_columns_may_bear_the_names_of_an_envelope(store, save):
    row = {"id": 1, "schema": {"a": 1}, "payload": [1], "after": "x", "_op": 2}
    store.capture(save([message(1, id, row | {"id": id}) for id in (1, 2)]))
    assert rows(store, "t")[1] == row | {"id": 2, "schema": '{"a":1}', "payload": "[1]"}


def test_create_table_as_tools_print_it():
    text = """
        table_name | create_statement
        -----------+-----------------
        a          | CREATE TABLE public.a (
                   |     id INT8 NOT NULL DEFAULT unique_rowid(), "Family" STRING NULL DEFAULT 'x;':::STRING,
                   |     family STRING(8) NULL, total INT8 NULL AS (id + 1) VIRTUAL, n INT8 CREATE FAMILY more,
                   |     CONSTRAINT a_pkey PRIMARY KEY (id ASC), INDEX i (n ASC), FAMILY ("Family")
                   | );
    """
    table = read_tables(text, "schema", cockroach=True)["public.a"]
    assert (list(table.fields), table.key) == (["id", "Family", "family", "n"], ("id",))
    assert table.families == {"more": ("n", "id", "family"), "fam_1_Family": ("Family",)}
    assert table.fields["Family"].default.text == "x;"
    dump = """\\restrict k
        CREATE FUNCTION f() RETURNS void AS $$ CREATE TABLE no (x int $$ LANGUAGE sql;
        CREATE TABLE s.b (x integer NOT NULL, y numeric(8,2)[], z timestamp(3) without time zone); -- (
        ALTER TABLE ONLY s.b ADD CONSTRAINT b_pkey PRIMARY KEY ((x, z) HASH);"""
    [table] = read_tables(dump, "schema", cockroach=False).values()
    assert table.key == ("x", "z")
    assert [field.codec.type for field in table.fields.values()] == ["INTEGER", "DECIMAL(8,2)[]", "TIMESTAMP"]
