"""Read an Avro container of Debezium events, as the JSON that Kafka Connect's converter would have written."""

import base64
import json
import math
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

import fastavro
import msgspec
import pyarrow as pa

from cdckit.model.errors import BadInput
from cdckit.sources.files import InputFile

_BATCH = 1 << 14
_CONNECT_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_DAMAGE = (ValueError, EOFError, KeyError, IndexError, zlib.error, fastavro.schema.SchemaParseException)


def messages(file: InputFile) -> Iterator[pa.Array]:
    try:
        with file.open() as (stream, _):
            blocks = fastavro.block_reader(_Forward(stream))  # type: ignore[arg-type]
            # Without logical types, values come as they were written.
            written = json.loads(blocks.metadata["avro.schema"], object_hook=_without_logical_type)
            parsed, schema = fastavro.parse_schema(written), _as_connect(written, {})
            opening = b'{"schema":' + msgspec.json.encode(schema) + b',"payload":'
            has_floats = any(name in blocks.metadata["avro.schema"] for name in ('"float"', '"double"'))
            events = (
                fastavro.schemaless_reader(cast(Any, block).bytes_, parsed)
                for block in blocks
                for _ in range(block.num_records)
            )
            while batch := list(islice(events, _BATCH)):
                texts = map(msgspec.json.encode, map(_with_named_numbers, batch) if has_floats else batch)
                yield pa.array([opening + text + b"}" for text in texts], pa.large_binary())
    except _DAMAGE as error:
        raise BadInput(f"this Avro file cannot be read ({error}). Copy it again.", file.label) from error


class _Forward:
    """A stream that knows its position even if it is being decompressed."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self._position = stream, 0

    def read(self, size: int) -> bytes:
        content: bytes = self._stream.read(size)
        self._position += len(content)
        return content

    def tell(self) -> int:
        return self._position


def _without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in node.items() if name != "logicalType"}


def _with_named_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_named_numbers(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_with_named_numbers, value))
    return _NOT_FINITE[repr(value)] if isinstance(value, float) and not math.isfinite(value) else value


def _as_connect(avro: Any, named: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if isinstance(avro, list):
        branches = [branch for branch in avro if branch != "null"] or ["string"]
        return _as_connect(branches[0], named) | {"optional": "null" in avro}
    if isinstance(avro, str):
        return named.get(avro.rpartition(".")[2]) or {"type": _CONNECT_TYPES.get(avro, avro), "optional": False}
    schema = {
        **_as_connect(avro.get("connect.type", avro["type"]), {}),
        "name": avro.get("connect.name"),
        "parameters": avro.get("connect.parameters"),
        "default": avro.get("connect.default"),
    }
    if avro["type"] == "bytes" and schema["default"] is not None:
        schema["default"] = base64.b64encode(schema["default"].encode("latin-1")).decode()
    if "fields" in avro:
        schema["fields"] = [_as_connect(field["type"], named) | {"field": field["name"]} for field in avro["fields"]]
    if "items" in avro:
        schema["items"] = _as_connect(avro["items"], named)
    if "name" in avro:
        named[avro["name"].rpartition(".")[2]] = schema
    return schema
