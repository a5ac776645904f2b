"""Points, SQL and results, on the demo's store."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pytest

import cdckit
from tests.scripts import CASES, column

ACCIDENT = dt.datetime(2026, 3, 4, 14, 7, 31, 482113, dt.UTC)
UUID = "5b0e7a52-1600-11f1-8000-00000000c0de"
DISTINCT_PRICES = "select count(distinct price) from "


@pytest.mark.parametrize(
    ("point", "prices"),
    [
        (ACCIDENT, 1),
        (ACCIDENT - dt.timedelta(microseconds=1), 12),
        (ACCIDENT.replace(tzinfo=None), 1),
        ("2026-03-04 15:07:32+01:00", 1),
        (" 2026-03-04t14:07:31z", 12),
        ("2026-03-04 14:07:32 UTC", 1),
        (dt.date(2026, 3, 4), 12),
        ("2026-03-04", 12),
        (f"{UUID}:639", 1),
        (f"{UUID.upper()}:638", 12),
        (f"{UUID}:1-639,\n11111111-1111-1111-1111-111111111111:1-5", 1),
        ("binlog.000003:71883", 1),
        ("/var/log/binlog.000003:71882", 12),
    ],
)
def test_points(shop, point, prices):
    assert len(set(column(shop.table("products").as_of(point), "price"))) == prices


@pytest.mark.parametrize(
    ("point", "error", "message"),
    [
        ("yesterday", cdckit.BadQuery, "not a point"),
        ("03/04/2026", cdckit.BadQuery, "not a point"),
        ("mysql-bin.000001:4", cdckit.BadQuery, r"look like binlog\."),
        ("2026-03-01", cdckit.UnknownTable, "does not exist at that point"),
        ("2026-03-04 23:28", cdckit.IncompleteHistory, "log ends at 2026-03-04 23:26:39"),
        ("binlog.000009:4", cdckit.IncompleteHistory, "has not been reached"),
        (f"{UUID}:99999", cdckit.IncompleteHistory, "no transaction"),
    ],
)
def test_points_with_no_answer(shop, point, error, message):
    with pytest.raises(error, match=message):
        shop.table("products").as_of(point)


def test_a_result_tells_its_instant_and_since_is_exclusive(shop):
    state = shop.table("products").as_of("2026-03-04 14:07:32")
    assert (state.at, state.position) == (ACCIDENT, "binlog.000003:71883")
    assert shop.table("products").changes(state.position, ACCIDENT).fetchall() == []
    assert len(shop.table("products").changes(f"{UUID}:638", state.position).fetchall()) == 12


@pytest.mark.parametrize(
    ("query", "answer"),
    [
        (f"{DISTINCT_PRICES} shop.products AT (TIMESTAMP => '2026-03-04')", 12),
        (f"{DISTINCT_PRICES} \"shop.products\" p at (version => '{UUID}:639')", 1),
        (f"{DISTINCT_PRICES} PRODUCTS AT (TIMESTAMP => TIMESTAMP '2026-03-05' - INTERVAL (1) DAY);", 12),
        (
            f"{DISTINCT_PRICES} products AT (TIMESTAMP => (select max(_ts) from changes('products', until := '{ACCIDENT}')))",
            1,
        ),
        ("select max(shop.products.id) from shop.products where name <> 'é from shop.nothing'", 12),
        ("with products as (from products where id < 3) select count(*) from products -- from x", 2),
        ("select count(*) from products a AT (TIMESTAMP => '2026-03-04 14:07') join products b using (id, price)", 0),
        (f"select count(*) from diff('products', '{UUID}:638', '{UUID}:639')", 12),
        ("select min(_op) from history('order_items', [1, 6])", "insert"),
        ("select count(*) from blame('order_items', {'order_id': 1, 'product_id': 6})", 4),
        ("select count(*) from versions('products', ['name'])", 12),
        ('select count(*) from coverage() join tables() using ("table")', 4),
        ("select sql from transactions() where updates = 12", "UPDATE products SET price = 9.99"),
        ("select count(*) from (pivot changes('products') on _op using count(*) group by id)", 12),
        ("select count(*) from products, range(5) where range < 3", 36),
        ("describe products", "id"),
        ("show tables", "shop.customers"),
    ],
)
def test_sql(shop, query, answer):
    assert shop.sql(query).fetchone()[0] == answer


def test_sql_at_applies_to_every_table_without_its_own(shop):
    query = f"select ({DISTINCT_PRICES} products), ({DISTINCT_PRICES} products AT (TIMESTAMP => '2026-03-04'))"
    assert shop.sql(query, at=ACCIDENT).fetchone() == (1, 12)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from shop.product", r"Did you mean shop\.products"),
        ("select prise from products", "prise"),
        ("select from where", "syntax error"),
        ("from changes()", r"changes\(table, since"),
        ("select 1; select 2", "one SQL statement"),
    ],
)
def test_sql_errors(shop, query, message):
    with pytest.raises(cdckit.BadQuery, match=message):
        shop.sql(query).fetchall()


def test_every_type_reaches_polars_and_pandas_exactly(tmp_path):
    for case in ("types_times", "types_numbers", "types_vector_geometry", "types_json", "types_strings_enum_set"):
        store = cdckit.open(tmp_path / case)
        store.capture(CASES / case)
        for name in column(store.tables(), "table"):
            for result in (store.table(name).as_of(), store.table(name).changes()):
                assert len(result.pl()) == len(result.df()) == len(pa.table(result)) == len(list(result)) > 0
                assert "<table" in result._repr_html_()
    numbers, times = (cdckit.open(tmp_path / case) for case in ("types_numbers", "types_times"))
    assert numbers.table("ints").as_of().df()["bu"].max() == 2**64 - 2
    assert numbers.table("reals").as_of().pl()["d38"].max() == Decimal("99999999999999999999999999999.999999999")
    assert times.table("spans").changes().pl()["_before"].struct["t6"].min() == -dt.timedelta(hours=838, seconds=3599)


def test_results_can_be_read_side_by_side(shop):
    result = shop.table("orders").changes()
    streams = [pa.RecordBatchReader.from_stream(result) for _ in range(2)]
    assert len(result.fetchall()) == len(streams[0].read_all()) == len(streams[1].read_all()) == 963


def test_text_is_never_markup_or_a_control_sequence(shop):
    result = shop.sql("select '<b>$x$' || chr(27) as \"<i>\"")
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<i>" not in result._repr_html_()
    assert "\x1b" not in repr(result)
    assert "shop.orders" in shop._repr_html_()
    assert "DECIMAL" in repr(shop.table("orders"))


def test_queries_load_no_compiler(tmp_path):
    for case in ("json_partial_diffs", "row_image_minimal_noblob"):
        cdckit.open(tmp_path / "store").capture(CASES / case)
    program = (
        "import sys, cdckit; store = cdckit.open(sys.argv[1])\n"
        "for name in ('docs', 'items'): store.sql(f'from {name}').arrow(); store.table(name).changes().arrow()\n"
        "print(sorted({'numba', 'altair', 'lark'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "store"], text=True).strip() == "[]"
