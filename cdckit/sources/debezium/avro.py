"""Read an Avro container of Debezium events, as the JSON that Kafka Connect's converter would have written."""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any, cast

import fastavro
import pyarrow as pa

from cdckit.model.errors import BadInput
from cdckit.sources.debezium.avro_text import Program
from cdckit.sources.files import InputFile

_BATCH_BYTES = 1 << 20
_CONNECT_TYPES = {"int": "int32", "long": "int64", "record": "struct", "enum": "string", "fixed": "bytes"}
_DAMAGE = (ValueError, EOFError, LookupError, RecursionError, zlib.error, fastavro.schema.SchemaParseException)


def messages(file: InputFile) -> Iterator[pa.Array]:
    try:
        with file.open() as (stream, _):
            blocks = fastavro.block_reader(cast(Any, _Forward(stream)))
            program = program_for(json.loads(blocks.metadata["avro.schema"]))
            content, count = bytearray(), 0
            for block in blocks:
                content += cast(Any, block).bytes_.getvalue()
                count += block.num_records
                if len(content) >= _BATCH_BYTES:
                    yield program.run(bytes(content), count)
                    content, count = bytearray(), 0
            if count:
                yield program.run(bytes(content), count)
    except _DAMAGE as error:
        raise BadInput(f"this Avro file cannot be read ({error}). Copy it again.", file.label) from error


def program_for(written: Any) -> Program:
    schema = _as_connect(written, {})
    if after := [field for field in schema.get("fields", ()) if field["field"] == "after" and "fields" in field]:
        schema["fields"] = after  # it goes with every event, so leave out what is not used
    return Program(written, f'{{"schema":{json.dumps(schema, separators=(",", ":"))},"payload":', "}")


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
