"""Input in which two things look like one, or one like two."""

import base64
import json
import os

import pytest

import cdckit
from tests.feeds.writing import event, in_mysql, in_postgres, keyed, message, moment, ops, rows, with_schema

UNAVAILABLE = "__debezium_unavailable_value"


@pytest.mark.parametrize("other", [{"database_name": "b"}, {"schema_name": "b"}])
def test_one_table_name_in_two_places(other, store, save):
    source = {"origin": "cockroachdb", "database_name": "a", "schema_name": "public", "table_name": "t"}
    one, two = (message(1, n, {"id": n}, op="c", source=source | more) for n, more in enumerate(({}, other)))
    with pytest.raises(cdckit.Error, match="full_table_name"):
        store.capture(save([one, two]))
    store.capture(save([one]))
    with pytest.raises(cdckit.Error, match="full_table_name"):
        store.capture(save([two]))


@pytest.mark.parametrize("withheld", [UNAVAILABLE, base64.b64encode(UNAVAILABLE.encode()).decode()])
def test_a_blob_that_mysql_left_out(withheld, store, save):
    row = {"id": 1, "b": withheld, "n": 1}
    events = [event("c", None, row | {"b": "big"}, in_mysql(1, 100)), event("u", row, row | {"n": 2}, in_mysql(2, 200))]
    store.capture(save(events), key="id")
    assert rows(store, "d.t") == [{"id": 1, "b": "big", "n": 2}]


@pytest.mark.parametrize(
    "fields",
    [
        [message(1, 1, {"id": 1}), message(1, 2, {"id": 2})],
        [event("c", None, {"id": n}, in_mysql(n, n)) for n in (1, 2)],
        [[1], message(1, 1, {"id": 1}), [2], message(1, 2, {"id": 2})],
    ],
)
def test_two_messages_on_one_line(fields, store, save):
    with pytest.raises(cdckit.Error, match="line 1: this line holds more than one record"):
        store.capture(save(["\t".join(map(json.dumps, fields))]))


@pytest.mark.parametrize(("family", "row"), [("t.p", {"id": 1, "b": 7}), ("t.g", {"b": 7})])
def test_a_familys_only_column_comes_back_in_another(family, row, store, save):
    scan = [message(1, n, after, topic) for n in (1, 2, 3) for topic, after in (("t.p", {"id": n}), ("t.f", {"b": 5}))]
    store.capture(save([*scan, message(3, 1, row, family), message(4, 3, None, "t.p")]))
    assert [each["b"] for each in rows(store, "t", moment(1))] == [5, 5, 5]
    assert rows(store, "t") == [{"id": 1, "b": 7}, {"id": 2, "b": None}]


@pytest.mark.parametrize("place", ["Partition:0\tOffset:1\t", ""])
def test_a_tombstone_that_is_captured_again(place, store, save):
    first, second = (keyed({"id": 1}, {"id": 1, "v": n, "__op": "c", "__table": "t", "__lsn": n}) for n in (8, 20))
    tombstone = [place + keyed({"id": 1}, None)]
    for records, name in (([first], None), (tombstone, "gone.txt"), ([second], None)):
        store.capture(save(records, name))
    again = save(tombstone, None if place else "gone.txt")
    os.utime(again, (1, 1))
    store.capture(again)
    assert ops(store, "t")["delete"] == 1
    assert store.table("t").as_of(partial=True).arrow()["v"].to_pylist() == [20]


@pytest.mark.parametrize("embedded", [False, True])
def test_a_generated_column_that_is_not_streamed(embedded, store, save):
    events = [
        event("r", None, {"id": 1, "a": 1, "g": 2}, in_postgres(0, None, 10, snapshot="last")),
        event("u", None, {"id": 1, "a": 2}, in_postgres(1, None, 20)),
        event("c", None, {"id": 2, "a": 3}, in_postgres(2, 25, 30)),
    ]
    if embedded:
        types = {name: {"type": "int32"} for name in ("id", "a", "g")}
        store.capture(save([with_schema(types, each) for each in events]), key="id")
    else:
        table = "CREATE TABLE d.t (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a * 2) STORED);"
        store.capture(save(events), schema=save([table], "schema.sql"))
    assert rows(store, "d.t", moment(0)) == [{"id": 1, "a": 1, "g": 2}]
    with pytest.raises(cdckit.IncompleteHistory, match="the source computed values of g"):
        rows(store, "d.t")
    assert [(row["g"], row["_unknown"]) for row in rows(store, "d.t", partial=True)] == [(None, ["g"])] * 2
