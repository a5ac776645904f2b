"""Read a changefeed's Parquet files, as the messages that a JSON feed would have sent."""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from cdckit.model.errors import BadInput
from cdckit.sources.changefeed.footer import without_decimals
from cdckit.sources.changefeed.statements import literal
from cdckit.sources.feeds.codecs import MISFITS, compute
from cdckit.sources.files import InputFile

_EVENT_TYPES = ("__crdb__event_type", "__crdb_event_type__")
_TIMES = {"__crdb__updated": "updated", "__crdb__mvcc_timestamp": "mvcc_timestamp"}
_BATCH = 1 << 16
_CONNECT_NAMES = {
    "int64": pa.types.is_integer,
    "float64": pa.types.is_floating,
    "boolean": pa.types.is_boolean,
    "time of day": pa.types.is_time,
    "bytes": pa.types.is_binary,
    "json": lambda type: isinstance(type, pa.JsonType),
}


def messages(file: InputFile) -> Iterator[pa.Array]:
    with file.open() as (stream, _):
        content = stream.read()
    try:
        content, decimals = without_decimals(content)
        parquet = pq.ParquetFile(pa.BufferReader(content), arrow_extensions_enabled=True)
        schema = parquet.schema_arrow
        if not set(_EVENT_TYPES) & set(schema.names):
            raise BadInput("this Parquet file is not a changefeed's: it has no __crdb__event_type column.", file.label)
        columns = map(parquet.schema.column, range(len(parquet.schema)))
        enums = {column.path.partition(".")[0] for column in columns if column.logical_type.type == "ENUM"}
        for index, field in enumerate(schema):  # Arrow reads labels as bytes
            if field.name in enums:
                schema = schema.set(
                    index, field.with_type(pa.list_(pa.string()) if field.type.num_fields else pa.string())
                )
        message = _message(schema, decimals)
        for batch in parquet.iter_batches(_BATCH):
            rows = pa.table(batch.cast(schema).columns, [f"c{index}" for index in range(len(schema))])
            yield compute(message, rows)
    except (*MISFITS, OSError, IndexError) as error:
        raise BadInput(f"this Parquet file cannot be read ({error}). Copy it again.", file.label) from error


def _message(schema: pa.Schema, decimals: set[str]) -> str:
    """SQL for a row's JSON text. It is joined by hand, since a JSON library would take decimals through doubles."""
    fields, cells, metadata = [], list[str](), []
    for index, field in enumerate(schema):
        value = _literal(f"c{index}", field.type, field.name in decimals)
        if field.name in (*_EVENT_TYPES, *_TIMES):
            metadata += [literal(f',"{_TIMES.get(field.name, "op")}":'), value]
        elif not field.name.startswith("__crdb_"):
            cells += [literal(f"{',' * bool(cells)}{json.dumps(field.name)}:"), value]
            name = next((name for name, fits in _CONNECT_NAMES.items() if fits(field.type)), "")
            is_decimal = field.name in decimals and name == "bytes"
            fields.append({"field": field.name, "type": "decimal" if is_decimal else name})
    opening = f'{{"schema":{json.dumps({"fields": [{"field": "after", "fields": fields}]})},"payload":{{"after":{{'
    parts = [literal(opening), *cells, literal("}"), *metadata, literal("}}")]
    return f"concat({', '.join(parts)})"


def _literal(value: str, type: pa.DataType, decimal: bool) -> str:
    if pa.types.is_list(type):
        items = f"list_transform({value}, lambda item: {_literal('item', type.value_type, decimal)})"
        text = f"'[' || array_to_string({items}, ',') || ']'"
    elif decimal or pa.types.is_floating(type):
        digits = f"decode({value})" if decimal else f"{value}::VARCHAR"
        text = rf"""regexp_replace(regexp_replace({digits}, '(?i)^(-?)inf.*', '"\1Infinity"'), '(?i).*nan', '"NaN"')"""
    elif pa.types.is_binary(type):
        text = rf"""'"\\x' || lower(hex({value})) || '"'"""
    elif isinstance(type, pa.JsonType):
        text = f"{value}::VARCHAR"
    else:
        text = f"to_json({value})::VARCHAR"
    return f"coalesce({text}, 'null')"
