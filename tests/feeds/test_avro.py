import json
import math

import fastavro
import pytest

import cdckit
from tests.feeds.writing import in_postgres, rows

COLUMNS = {
    "id": "long",
    "ok": "boolean",
    "single": "float",
    "wide": "double",
    "text": "string",
    "raw": "bytes",
    "tag": {"type": "fixed", "name": "Tag", "size": 2},
    "mood": {"type": "enum", "name": "Mood", "symbols": ["low", "high"]},
    "grid": {"type": "array", "items": {"type": "array", "items": "int"}},
    "pairs": {"type": "map", "values": "string"},
}
VALUES = [
    [-(2**63), True, 1.5, -math.inf, 'é"\\\n' * 400, b"\0\xff", b"ab", "high", [[1], [], [-2, 3]], {"a": "[", "b": ""}],
    [2**63 - 1, False, -0.25, 0.1, "", b"abcd", b"\0\0", "low", [], {}],
    [3, *[None] * 9],
]


def record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": type} for n, type in fields.items()]}


@pytest.fixture
def container(tmp_path):
    row = record("Value", {name: ["null", type] for name, type in COLUMNS.items()})
    source = record("Source", {name: ["null", "long", "string"] for name in in_postgres(1, None, 8)})
    schema = record("Envelope", {"before": ["null", row], "after": ["null", "Value"], "source": source, "op": "string"})
    events = [
        {
            "before": None,
            "after": dict(zip(COLUMNS, cells, strict=True)),
            "source": in_postgres(1, 8, 16 + n),
            "op": "c",
        }
        for n, cells in enumerate(VALUES)
    ]
    with (path := tmp_path / "events.avro").open("wb") as file:
        fastavro.writer(file, schema, events, sync_interval=100)
    return path


def test_every_avro_type(container, store):
    store.capture(container)
    found = [row | {"pairs": row["pairs"] and json.loads(row["pairs"])} for row in rows(store, "d.t")]
    assert {row["id"]: list(row.values()) for row in found} == {cells[0]: cells for cells in VALUES}


def test_a_container_that_is_cut_short_is_refused(container, store):
    container.write_bytes(container.read_bytes()[:-40])
    with pytest.raises(cdckit.Error, match=r"events\.avro: this Avro file cannot be read"):
        store.capture(container)
