"""How Debezium writes each type, by a Kafka Connect schema or by a MySQL definition."""

import json
from collections.abc import Mapping
from typing import Any

from cdckit.sources.feeds.codecs import TEXT, Codec, Form, decimal
from cdckit.sources.feeds.declared import Declared, Field
from cdckit.sources.feeds.messages import Dialect, Shape
from cdckit.sources.mysql.definitions import DataType, TableDefinition

Schema = Mapping[str, Any]

_PRIMITIVES = {
    "int8": Codec("TINYINT"),
    "int16": Codec("SMALLINT"),
    "int32": Codec("INTEGER"),
    "int64": Codec("BIGINT"),
    **dict.fromkeys(("float", "float32"), Codec("FLOAT")),
    **dict.fromkeys(("double", "float64"), Codec("DOUBLE")),
    "boolean": Codec("BOOLEAN"),
    "string": TEXT,
    "bytes": Codec("BLOB", Form.BASE64),
}
_PER_SECOND = {"": 10**3, "Micro": 10**6, "Nano": 10**9, "Iso": 10**6}
_TEMPORALS = {
    **{
        prefix + name: Codec(type, Form.TEMPORAL, scale)
        for prefix, scale in _PER_SECOND.items()
        for name, type in (("Date", "DATE"), ("Time", "TIME"), ("Timestamp", "TIMESTAMP"), ("Duration", "INTERVAL"))
    },
    "ZonedTimestamp": Codec("TIMESTAMPTZ", Form.TEMPORAL, 10**6),
}
_JSON = Codec("JSON", Form.JSON)
_MYSQL_FORMS = {
    "BLOB": Form.BASE64,
    "VARCHAR": Form.TEXT,
    "JSON": Form.JSON_TEXT,
    **dict.fromkeys(("DATE", "INTERVAL", "TIMESTAMP", "TIMESTAMPTZ"), Form.TEMPORAL),
}


def shape_of(names: list[str], dialect: Dialect, schema: Any) -> Shape:
    """`schema` describes the whole event or, if that is flattened, the row."""
    fields = {field.get("field"): field for field in schema.get("fields", ())} if isinstance(schema, dict) else {}
    unsent: tuple[str, ...] = ()
    if (fields.get("after") or {}).get("type") == "struct":
        fields = {field.get("field"): field for field in fields["after"].get("fields", ())}
        unsent = tuple(str(name) for name in fields if name not in names and dialect == Dialect.POSTGRES)
    described = {name: _inside_cell(fields[name]) for name in names if name in fields}
    defaults = tuple(
        (name, json.dumps(field["default"]) if field.get("default") is not None else None)
        for name, field in described.items()
        if field.get("default") is not None or field.get("optional") is False
    )
    columns = tuple((name, connect_codec(described[name], dialect) if name in described else None) for name in names)
    return Shape(columns, defaults=defaults, unsent=unsent)


def _inside_cell(field: Schema) -> Schema:
    inner = {part.get("field"): part for part in field.get("fields", ())}
    return inner["value"] if inner.keys() == {"value", "set"} else field


def connect_codec(field: Schema, dialect: Dialect) -> Codec | None:
    name, parameters = (field.get("name") or "").rpartition(".")[2], field.get("parameters") or {}
    source_type = parameters.get("__debezium.source.column.type", "").upper()
    is_mysql = dialect == Dialect.MYSQL
    if name == "Decimal":
        precision = parameters.get("connect.decimal.precision")
        return decimal(precision and int(precision), int(parameters.get("scale", 0)), Form.UNSCALED)
    if name == "VariableScaleDecimal" or (field.get("type") == "string" and source_type in ("DECIMAL", "NUMERIC")):
        return Codec("DECIMAL")
    if codec := _TEMPORALS.get(name):
        is_duration = codec.type == "TIME" and is_mysql  # which may be negative, or longer than a day
        return Codec("INTERVAL", codec.form, codec.scale) if is_duration else codec
    if name == "Json":
        return Codec("JSON", Form.JSON_TEXT if is_mysql else Form.TEXT)
    if name in ("Enum", "EnumSet") and is_mysql:
        return Codec("VARCHAR", Form.MYSQL_LABELS)
    if name == "Bits" and int(parameters.get("length", 64)) <= 64:
        return Codec("UBIGINT", Form.BITS)
    if name in ("Point", "Geometry", "Geography"):
        return Codec("BLOB", Form.SRID_WKB if is_mysql else Form.WKB)
    if field.get("type") == "int64" and source_type.startswith("BIGINT UNSIGNED"):
        return Codec("UBIGINT")
    if field.get("type") == "array":
        item = connect_codec(field.get("items") or {}, dialect)
        return item.listed() if item and item != _JSON and item.type != "DECIMAL" else _JSON
    return _PRIMITIVES.get(field.get("type", ""), _JSON)


def declared_by_mysql(table: TableDefinition) -> Declared:
    fields = {c.name: Field(_mysql_codec(c.type), not c.nullable, c.default, c.native) for c in table.columns}
    return Declared(fields, table.key)


def _mysql_codec(type: DataType) -> Codec:
    if type.name == "decimal":
        return decimal(type.length, type.scale, Form.UNSCALED)
    if type.name == "bit":
        return Codec("UBIGINT", Form.BITS if type.length > 1 else Form.PLAIN)
    if type.name in ("enum", "set", "geometry"):
        return Codec(type.engine_type, Form.SRID_WKB if type.name == "geometry" else Form.MYSQL_LABELS)
    form = _MYSQL_FORMS.get(type.engine_type, Form.PLAIN)
    coarse = type.name == "date" or (type.name == "datetime" and type.length <= 3)
    return Codec(type.engine_type, form, 0 if form != Form.TEMPORAL else 10**3 if coarse else 10**6)
