"""A changefeed's Avro envelope, written out as the JSON of a wrapped message with its columns' types."""

import json
from typing import Any

import msgspec

from cdckit.sources.debezium.avro_text import Program
from cdckit.sources.feeds.codecs import TEXT, Codec, Form, decimal

_DEFINITION = "__crdb__"  # each column's, in SQL
_ENVELOPE = {"after", "before", "record", "updated", "mvcc_timestamp", "resolved"}
_CODECS = {
    **dict.fromkeys(("int", "long"), Codec("BIGINT")),
    **dict.fromkeys(("float", "double"), Codec("DOUBLE")),
    "boolean": Codec("BOOLEAN"),
    "string": TEXT,
    "bytes": Codec("BLOB", Form.BASE64),
    "date": Codec("DATE", Form.TEMPORAL, 10**6),
    "time-micros": Codec("TIME", Form.TEMPORAL, 10**6),
    "timestamp-micros": Codec("TIMESTAMP", Form.TEMPORAL, 10**6),
}


def is_theirs(schema: Any) -> bool:
    names = {field["name"] for field in schema.get("fields", ())} if isinstance(schema, dict) else set()
    return names == {"resolved"} or (bool(names) and names <= _ENVELOPE and f'"{_DEFINITION}"' in json.dumps(schema))


def program_for(schema: Any) -> Program:
    images = {field["name"]: _branch(field["type"]) for field in schema["fields"]}
    if "record" in images:
        raise ValueError("the bare envelope")
    columns = [
        {"field": field["name"], "codec": msgspec.to_builtins(_codec(field["type"], field.get(_DEFINITION, "")))}
        for field in images.get("after", {}).get("fields", ())
    ]
    described = json.dumps({"fields": [{"field": "after", "fields": columns}]}, separators=(",", ":"))
    return Program(schema, f'{{"schema":{described},"payload":', "}", decimals=True)


def key_program_for(schema: Any) -> Program:
    return Program(schema, "", "", decimals=f'"{_DEFINITION}"' in json.dumps(schema))


def _branch(type: Any) -> Any:
    return next(branch for branch in type if branch != "null") if isinstance(type, list) else type


def _codec(type: Any, definition: str) -> Codec | None:
    type, words = _branch(type), definition.upper().split()[1:]
    name = type.get("logicalType", type["type"]) if isinstance(type, dict) else type
    if name == "decimal":
        return decimal(type["precision"], type.get("scale", 0))
    if name == "array":
        item = _codec(type["items"], definition)
        return item.listed() if item and not item.type.startswith("DECIMAL") else None  # which may be NaN
    if name == "timestamp-micros" and any(word.startswith("TIMESTAMPTZ") for word in words):
        return Codec("TIMESTAMPTZ", Form.TEMPORAL, 10**6)
    return Codec("JSON", Form.TEXT) if name == "string" and "JSONB" in words else _CODECS.get(str(name))
