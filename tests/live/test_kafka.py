"""`kafka://`, on librdkafka's mock cluster."""

import datetime as dt
import json
import threading
import uuid
from contextlib import closing
from decimal import Decimal

import pytest

import cdckit
from cdckit.sources.kafka.settings import Settings
from cdckit.sources.kafka.topics import Topics
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session
from tests.feeds.writing import event, hlc, in_mysql, in_postgres, moment, ops, rows
from tests.live.brokers import Broker, SchemaRegistry
from tests.live.feeding import Model, count, stored_bytes
from tests.live.killing import Follower, eventually


@pytest.fixture
def broker():
    yield (broker := Broker())
    broker.close()


@pytest.fixture
def registry():
    with SchemaRegistry() as registry:
        yield registry
        registry.shutdown()


def change(second, op, id, table="t", snapshot="false", **cells):
    row, source = {"id": id, **cells}, in_mysql(second, 100 * second, table=table, snapshot=snapshot)
    return {"id": id}, event(op, row if op in "ud" else None, None if op == "d" else row, source)


def ids(store, table="d.t", at=None):
    return sorted(row["id"] for row in rows(store, table, at))


def record(name, /, **fields):
    listed = [{"name": n, **(type if "__crdb__" in type else {"type": type})} for n, type in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def test_topics_and_patterns_are_read_once(broker, store):
    broker.send("s.d.t", [change(1, "c", 1), change(3, "d", 1), ({"id": 1}, None)])
    broker.send("s.d.t", [change(2, "c", 2)], partition=3)
    broker.send("s.d.u", [change(4, "c", 5, table="u")])
    broker.send("other", [(b"\xff", b"no feed")])
    assert store.capture(f"{broker.url}/s.d.t").changes == 3
    assert (ids(store, at=moment(2)), ids(store), list(store.table("d.t").key)) == ([1, 2], [2], ["id"])
    assert store.capture(f"{broker.url}/s.*").changes == 1
    broker.send("s.d.t", [change(2, "c", 2), change(5, "c", 3)], partition=3)
    assert store.capture(rf"{broker.url}/^s\.d\..").changes == 1
    assert (ids(store), ids(store, "d.u")) == ([2, 3], [5])


def test_following_finds_new_topics_and_resolves_by_the_slowest_partition(broker, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.kafka.capture.RELIST_SECONDS", 0.1)
    with store.capture(f"{broker.url}/fleet*", follow=True) as following:
        for partition in (0, 1):
            row = {"after": {"id": partition}, "updated": hlc(1)}
            broker.send("fleet", [([partition], row), (None, {"resolved": hlc(5 + partition)})], partition)
        eventually(lambda: following.wait(0) or following.reached == moment(6))
        eventually(lambda: store.coverage().pl()["resolved"][0] == moment(5))
    assert ids(store, "fleet") == [0, 1]


def test_offsets_lost_to_retention_are_a_gap_until_a_snapshot(broker, store):
    broker.send("s.d.t", [change(1, "c", 1, pad=""), change(2, "c", 2, pad="")])
    broker.send("s.d.u", [change(1, "c", 1, table="u")])
    store.capture(f"{broker.url}/s.*")
    for second in range(3, 12):
        broker.send("s.d.t", [change(second, "c", second, pad="x" * 900_000)])
    store.capture(f"{broker.url}/s.*")
    assert (ids(store, at=moment(1)), ids(store, "d.u")) == ([1], [1])
    with pytest.raises(cdckit.IncompleteHistory, match=r"deleted offsets 2 to \d+ of s.d.t, partition 0"):
        ids(store)
    broker.send("s.d.t", [change(20, "r", 7, snapshot="last", pad="")])
    store.capture(f"{broker.url}/s.*")
    assert ids(store) == [7]
    assert "deleted offsets" in str(store.coverage().fetchall())
    late = cdckit.open(store.path.with_name("late"))
    late.capture(f"{broker.url}/s.d.t")
    with pytest.raises(cdckit.IncompleteHistory, match="past offset 0"):
        ids(late, at=moment(11))


def test_a_topic_that_is_read_in_part_does_not_pass_for_whole(broker, store, monkeypatch):
    broker.send("s.d.t", [change(second, "c", second) for second in range(1, 7)])
    with monkeypatch.context() as patch:
        patch.setattr("cdckit.sources.kafka.capture.COMMIT_BYTES", 1)
        patch.setattr("cdckit.sources.kafka.topics._BATCH", 2)
        patch.setattr(Session, "committed", lambda session, **_: count(store) and session.stop())
        store.capture(f"{broker.url}/s.d.t")
    with pytest.raises(cdckit.IncompleteHistory, match="not yet read to the end"):
        ids(store)
    store.capture(f"{broker.url}/s.d.t")
    assert ids(store) == [1, 2, 3, 4, 5, 6]


def test_a_topic_that_is_left_out_does_not_pass_for_quiet(broker, store):
    broker.send("s.d.t", [change(1, "c", 1)])
    broker.send("s.d.u", [change(2, "c", 1, table="u")])
    store.capture(f"{broker.url}/s.*")
    broker.send("s.d.t", [change(3, "c", 2)])
    store.capture(f"{broker.url}/s.d.t")
    assert ids(store, "d.u") == [1]
    broker.send("s.d.u", [change(4, "c", 2, table="u")])
    broker.send("s.d.t", [change(5, "c", 3)])
    store.capture(f"{broker.url}/s.d.t")
    with pytest.raises(cdckit.IncompleteHistory, match="that topic in its URL"):
        ids(store, "d.u")
    store.capture(f"{broker.url}/s.d.u")
    assert (ids(store), ids(store, "d.u")) == ([1, 2, 3], [1, 2])


def test_equal_rows_of_a_snapshot_add_up_over_captures(broker, store):
    row = None, event("r", None, {"v": 1}, in_mysql(1, 100, snapshot="true"))
    for total in (2, 4):
        broker.send("s.d.t", [row, row])
        store.capture(f"{broker.url}/s.d.t")
        assert rows(store, "d.t") == [{"v": 1}] * total


def flat(lsn, id):
    return {"id": id}, {"id": id, "v": lsn, "__op": "c", "__table": "t", "__lsn": lsn, "__source_ts_ms": 10**12 + lsn}


def test_a_restarted_connector_sends_a_tombstone_again(broker, store):
    tombstone = {"id": 1}, None
    for records, left in (
        ([flat(8, 1), tombstone, flat(16, 1)], [16]),
        ([tombstone], []),
        ([flat(16, 1)], [16]),
        ([tombstone], []),
        ([flat(16, 1), tombstone], []),
    ):
        broker.send("t", records)
        store.capture(f"{broker.url}/t")
        assert [row["v"] for row in rows(store, "t")] == left
    assert ops(store, "t") == {"insert": 2, "delete": 2}


def test_a_tombstone_gives_way_to_an_insert_on_a_partition_that_lags(broker, store):
    for partition, each in ((0, flat(8, 1)), (1, flat(99, 2)), (0, ({"id": 1}, None)), (0, flat(16, 1))):
        broker.send("t", [each], partition)
        store.capture(f"{broker.url}/t")
    assert ([row["v"] for row in rows(store, "t")], ops(store, "t")) == ([16, 99], {"insert": 3, "delete": 1})


def test_debezium_in_avro(broker, registry, store):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
    price |= {"connect.name": "org.apache.kafka.connect.data.Decimal", "connect.parameters": {"scale": "2"}}
    key = record("Key", id="int")

    def encoded(second, op, id, **cells):
        source = in_postgres(second, second, 100 * second)
        block = record("Source", **{name: "long" if isinstance(v, int) else "string" for name, v in source.items()})
        value = record(
            "Value", id="int", price=price, **{name: ["null", "double"] for name in cells if name != "price"}
        )
        schema = record("Envelope", before=["null", value], after=["null", "Value"], source=block, op="string")
        return registry.avro(key, {"id": id}), registry.avro(schema, event(op, None, {"id": id, **cells}, source))

    records = [encoded(1, "c", 1, price=Decimal("-1.28")), encoded(2, "c", 2, price=Decimal(5), weight=0.1)]
    broker.send("s.d.t", [*records, (records[0][0], None)])
    with pytest.raises(cdckit.BadInput, match=r"schema\.registry\.url"):
        store.capture(f"{broker.url}/s.d.t")
    with pytest.raises(cdckit.SourceError, match="401") as caught:
        store.capture(f"{broker.url}/s.d.t?schema.registry.url={registry.url.replace('app', 'nobody')}")
    assert "hunter2" not in str(caught.value)
    url = f"{broker.url}/s.d.t?schema.registry.url={registry.url}"
    store.capture(url)
    assert rows(store, "d.t") == [
        {"id": 1, "price": Decimal("-1.28"), "weight": None},
        {"id": 2, "price": 5, "weight": 0.1},
    ]
    assert b"hunter2" not in stored_bytes(store)
    broker.send("s.d.t", [records[0], (None, records[0][1][:-3])])
    with pytest.raises(cdckit.BadInput, match="partition 0, offset 4: this record does not fit"):
        store.capture(url)


def test_changefeed_in_avro_and_in_registered_json(broker, registry, store):
    def column(definition, *types):
        return {"type": ["null", *types], "__crdb__": definition}

    id, micros = column("id INT8 NOT NULL", "long"), {"type": "long", "logicalType": "timestamp-micros"}
    row = record(
        "t",
        id=id,
        total=column(
            "total DECIMAL(20,2) NULL",
            {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
            "string",
        ),
        day=column("day DATE NULL", {"type": "int", "logicalType": "date"}),
        seen=column("seen TIMESTAMPTZ NULL", micros),
        raw=column("raw BYTES NULL", "bytes"),
        doc=column("doc JSONB NULL", "string"),
        tags=column("tags STRING[] NULL", {"type": "array", "items": ["null", "string"]}),
    )
    envelope = record("t_envelope", after=["null", row], updated=["null", "string"])

    def encoded(second, key, after):
        return registry.avro(record("t", id=id), {"id": key}), registry.avro(
            envelope, {"after": after, "updated": hlc(second)}
        )

    cells = {
        "total": Decimal("12.50"),
        "day": dt.date(2026, 1, 5),
        "seen": moment(0),
        "raw": b"\0\xff",
        "doc": '{"a":1}',
    }
    cells["tags"] = ["a", None]
    resolved = None, registry.avro(record("t_envelope", resolved=["null", "string"]), {"resolved": hlc(9)})
    broker.send(
        "t", [encoded(1, 1, {"id": 1, **cells}), encoded(1, 2, {"id": 2, **cells}), encoded(2, 2, None), resolved]
    )
    framed = registry.frame({"schemaType": "JSON", "schema": "{}"})
    broker.send("u", [(framed + b"[4]", framed + json.dumps({"after": {"id": 4}, "updated": hlc(3)}).encode())])
    store.capture(url := f"{broker.url}/t,u?schema.registry.url={registry.url}")
    assert (rows(store, "t", moment(9)), ids(store, "u")) == ([{"id": 1, **cells}], [4])
    totals = ["Infinity", "NaN", *map(Decimal, ("-0.05", "0.00", "-1.28", "-2.56", "123456789012345678.90"))]
    broker.send("t", [encoded(10, id, {"id": id, **cells, "total": total}) for id, total in enumerate(totals, 2)])
    store.capture(url)
    assert [row["total"] for row in rows(store, "t")] == ["12.50", *map(str, totals)]


def test_schemas_that_refer_to_others_and_ids_in_headers(broker, registry, store):
    value, guid = record("Value", id="int") | {"namespace": "shop"}, uuid.uuid4()
    block = record("Source", **{n: "long" if isinstance(v, int) else "string" for n, v in in_postgres(1, 1, 1).items()})
    whole = record("Envelope", before=["null", value], after=["null", "shop.Value"], source=block, op="string")
    short = record("shop.Envelope", before=["null", "Value"], after=["null", "shop.Value"], source=block, op="string")
    entry = {"schema": json.dumps(short), "references": [{"name": "shop.Value", "subject": "a/b", "version": 2}]}
    registry.pages["/subjects/a%2Fb/versions/2"] = {"schema": json.dumps(value)}
    registry.pages |= {f"/schemas/guids/{guid}": entry, "/ids/globalIds/7": whole}
    headers = [{}, {"__value_schema_id": b"\1" + guid.bytes}, {"apicurio.value.globalId": (7).to_bytes(8)}]
    for id, header in enumerate(headers, 1):
        body = registry.avro(whole, event("c", None, {"id": id}, in_postgres(id, id, 100 * id)))[5:]
        broker.send("s.d.t", [({"id": id}, body if header else registry.frame(entry) + body)], headers=header)
    store.capture(f"{broker.url}/s.d.t?schema.registry.url={registry.url}")
    assert ids(store) == [1, 2, 3]


def test_a_registry_that_stays_down_ends_the_capture(broker, store, monkeypatch):
    monkeypatch.setattr("cdckit.sources.live.session._PATIENCE", 0.2)
    broker.send("s.d.t", [(None, bytes(9))])
    with SchemaRegistry() as gone:
        gone.shutdown()
    with pytest.raises(cdckit.SourceError, match="cannot be reached"):
        store.capture(f"{broker.url}/s.d.t?schema.registry.url={gone.url}")


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_topic_that_was_made_anew_is_refused(length, broker, store, monkeypatch):
    """The mock cannot delete a topic, so a second cluster passes for the first."""
    listed = Topics.listed
    monkeypatch.setattr(Topics, "listed", lambda topics: ("one", *listed(topics)[1:]))
    broker.send("s.d.t", [change(1, "c", 1), change(2, "c", 2)], timestamp=1000)
    store.capture(f"{broker.url}/s.d.t")
    with closing(Broker()) as anew:
        anew.send("s.d.t", [change(id, "c", id) for id in range(5, 5 + length)])
        with pytest.raises(cdckit.SourceError, match="made anew"):
            store.capture(f"{anew.url}/s.d.t")
    assert ids(store) == [1, 2]


def test_a_bad_record_stops_the_capture_until_it_is_skipped(broker, store):
    broker.send("s.d.t", [change(1, "c", 1), (None, b'{"op": oops'), change(2, "c", 2)], partition=2)
    with pytest.raises(cdckit.BadInput, match=r"s.d.t, partition 2, offset 1: .*not valid JSON.*skip=s.d.t:2:1"):
        store.capture(f"{broker.url}/s.d.t")
    assert count(store) == 0
    store.capture(f"{broker.url}/s.d.t?skip=s.d.t:2:1")
    assert ids(store) == [1, 2]


def test_settings_pass_through_and_refusals_show_no_password(broker, store, tmp_path):
    (file := tmp_path / "client.properties").write_text("# ours\nssl.ca.location = /ca.pem\nsasl.mechanisms=GSSAPI\n")
    given = Settings.of(Address.parse(f"kafka://u:p%40@a:1,b:2/t?config={file}&sasl.mechanisms=SCRAM-SHA-512")).consumer
    assert (
        given.items()
        >= {
            **{"bootstrap.servers": "a:1,b:2", "security.protocol": "SASL_SSL", "ssl.ca.location": "/ca.pem"},
            **{"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "u", "sasl.password": "p@"},
        }.items()
    )
    broker.send("t", [change(1, "c", 1)])
    store.capture(f"{broker.url}/t")
    other, login = Broker(), broker.url.replace("//", "//app:hunter2@")
    for url, problem in (
        (f"{broker.url}/typo", "no topic typo"),
        (f"{login}/t?sasl.pasword=hunter2", "sasl.pasword"),
        (f"{login}/t?security.protocol=SASL_PLAINTEXT", "sasl and ssl settings"),
        (f"{other.url}/t", "another cluster"),
    ):
        with pytest.raises(cdckit.Error, match=problem) as caught:
            store.capture(url)
        assert "hunter2" not in str(caught.value)
    other.close()


def test_thirty_kills_lose_and_double_nothing(broker, store):
    """Nothing in the second topic's messages tells a repeat, so only the offsets keep them from doubling."""
    model, untimed, done = Model(), Model(1), threading.Event()

    def produce():
        while not done.wait(0.03):
            at, id, before, after = model.change()
            source = in_postgres(0, model.count * 10 - 1, model.count * 10, txId=model.count, ts_ms=at // 10**6)
            value = event("d" if not after else "u" if before else "c", before, after, source)
            broker.send("s.d.t", [({"id": id}, value)] + [({"id": id}, None)] * (not after), id % 4)
            _, id, _, after = untimed.change()
            broker.send("plain", [([id], {"after": after})], id % 4)

    producer = threading.Thread(target=produce)
    with Follower(store.path, f"{broker.url}/*") as follower:
        producer.start()
        try:
            eventually(lambda: untimed.count > 1)
            follower.kill_often(30)
        finally:
            done.set()
            producer.join()
    store.capture(f"{broker.url}/*")
    for table, expected in (("d.t", model), ("plain", untimed)):
        assert {row["id"]: row for row in rows(store, table)} == expected.table
        assert ops(store, table).total() == expected.count
