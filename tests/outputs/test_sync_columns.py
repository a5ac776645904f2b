"""The columns file."""

from decimal import Decimal

import pytest

import cdckit
from tests.outputs.warehouses import actions

HEADER = "full_table_name,column_name,udt_name,is_primary_key\n"
LINES = "shop.products,id,int,true\nshop.products,price,decimal,false\n"


@pytest.fixture
def columns(tmp_path):
    def write(text):
        (tmp_path / "columns.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "columns.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        HEADER + LINES,
        "\ufeff" + (HEADER + LINES + ",,,\n").replace(",", ";").replace("\n", "\r\n").replace("true", "TRUE"),
        'Our columns\n\nIs Primary Key\tColumn Name\tcolumn_type\tfull_table_name\n1\t"ID"\tint(11)\tproducts\n'
        "\tprice \tNUMERIC\tproducts",
    ],
)
def test_as_spreadsheets_save_it(shop, duck, columns, text):
    assert actions(shop.sync(duck.url, columns=columns(text))) == {"products": "create"}
    assert duck.rows("products") == sorted(shop.sql("select id, price from products").fetchall(), key=repr)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "lists no column"),
        (LINES.encode("utf-16"), "saved as UTF-8"),
        (LINES + "shop.products,prize,int,false", "line 3: shop.products has no column 'prize'"),
        (LINES + "shop.products,name,text,maybe", "line 3: is_primary_key is 'maybe'"),
        (LINES + "shop.products", "line 3: expected"),
        (LINES + "shop.products,id,text,true", "line 3: .* listed before"),
        (LINES + "shop.products,name,int,false", "shop.products cannot be staged"),
        ("shop.produce,id,int,true", "no table 'shop.produce'"),
        ("shop.orders,status,text,true", "several rows with status = "),
    ],
)
def test_mistakes_are_named(shop, duck, columns, text, message):
    with pytest.raises(cdckit.Error, match=message):
        shop.sync(duck.url, columns=columns(text))


def test_types_are_converted_on_request_and_else_stay_exact(script, warehouse, columns):
    script.run(
        "CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, d DECIMAL(30,10), flag TINYINT, n INT, m INT, secret INT)",
        "INSERT INTO t VALUES (18446744073709551615, 12345678901234567890.0123456789, 1, 5, 6, 7)",
    )
    file = columns('t,id,bigint,\nt,d,decimal,\nt,flag,bool,\nt,n,varchar(9),\nt,m,"numeric(5,2)",')
    script.captured().sync(warehouse.url, columns=file)
    assert warehouse.rows("t") == [(2**64 - 1, Decimal("12345678901234567890.0123456789"), True, "5", Decimal("6.00"))]
    file.write_text(file.read_text() + "\nt,secret,oddity,")
    assert "'oddity' is not known" in script.captured().sync(warehouse.url, columns=file).notes[0]
    assert warehouse.rows("t", "secret") == [(7,)]


def test_a_chosen_key(script, warehouse, columns):
    file = columns("db.t,code,int,true\ndb.t,v,int,false")
    script.run("CREATE TABLE t (code INT, v INT)", "INSERT INTO t VALUES (1, 1), (2, 2), (NULL, 3)")
    script.captured().sync(warehouse.url, columns=file, logical_deletes=True)
    script.run("INSERT t VALUES (1, 4)", "DELETE FROM t WHERE v = 1", "UPDATE t SET code = code + 5, v = 9 WHERE v < 4")
    assert actions(script.captured().sync(warehouse.url, columns=file)) == {"t": "merge"}
    assert warehouse.rows("t") == [(1, 4, False), (2, 2, True), (7, 9, False), (None, 9, False)]
    script.run("INSERT INTO t VALUES (1, 5)")
    with pytest.raises(cdckit.BadQuery, match="several rows with code = 1"):
        script.captured().sync(warehouse.url, columns=file)
