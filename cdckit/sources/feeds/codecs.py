"""Turn a column of JSON text into a column of its type, and back where that loses nothing."""

import re
from collections.abc import Callable
from enum import StrEnum
from functools import cache

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, structs

from cdckit.model.buffers import allocate, from_strings
from cdckit.model.changes import TIMESTAMP
from cdckit.model.jit import Ints
from cdckit.sources.feeds import spans
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import Unreadable, arrow, bitmap, groups_of, numbers, present, recode, whole
from cdckit.sources.feeds.nodes import Json, Malformed

WIDEST_DECIMAL = 38
MISFITS = (ValueError, pa.ArrowException, duckdb.Error, Malformed)  # what a value that is not of its type raises

_STRING, _BINARY = pa.large_string(), pa.large_binary()
_INTEGERS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}
_TYPES = {
    **{name: getattr(pa, f"int{bits}")() for name, bits in _INTEGERS.items()},
    **{f"U{name}": getattr(pa, f"uint{bits}")() for name, bits in _INTEGERS.items()},
    **{"BOOLEAN": pa.bool_(), "FLOAT": pa.float32(), "DOUBLE": pa.float64(), "VARCHAR": _STRING, "JSON": _STRING},
    **{"BLOB": _BINARY, "DATE": pa.date32(), "TIME": pa.time64("us"), "INTERVAL": pa.int64()},
    **{"TIMESTAMP": pa.timestamp("us"), "TIMESTAMPTZ": TIMESTAMP},
}
_INFINITE_MICROS = 9_223_372_036_825_200_000  # PostgreSQL's driver writes infinity as this


class Form(StrEnum):
    """How a feed writes a value."""

    PLAIN = "plain"  # a number or a boolean, quoted or not
    TEXT = "text"
    JSON = "json"  # nested as it is
    JSON_TEXT = "json text"  # in a string, with spacing that varies
    MYSQL_LABELS = "labels"  # a comma in a label comes with a backslash
    TEMPORAL = "temporal"  # text, or a count of days, or of units of which `scale` make a second
    BYTEA = "bytea"
    BASE64 = "base64"
    UNSCALED = "unscaled"  # a decimal's digits, as a big-endian integer in base64
    BITS = "bits"  # a little-endian integer in base64
    BIT_TEXT = "bit text"
    WKB = "wkb"  # an object that holds a geometry
    SRID_WKB = "srid and wkb"  # the same, stored as MySQL does


class Codec(Struct, frozen=True, omit_defaults=True):
    type: str  # DuckDB's; "DECIMAL" alone leaves the precision and scale to the values
    form: Form = Form.PLAIN
    scale: int = 0

    @property
    def reversible(self) -> bool:
        return self.form in (Form.PLAIN, Form.TEXT, Form.JSON) and not self.type.endswith("[]")

    def listed(self) -> "Codec":
        return structs.replace(self, type=f"{self.type}[]".replace("JSON", "VARCHAR").replace("INTERVAL", "BIGINT"))


TEXT = Codec("VARCHAR", Form.TEXT)


def decimal(precision: int | None, scale: int, form: Form = Form.PLAIN) -> Codec:
    digits = max(precision or WIDEST_DECIMAL, scale) - min(scale, 0)
    return Codec(f"DECIMAL({digits},{max(scale, 0)})" if digits <= WIDEST_DECIMAL else "VARCHAR", form, scale)


@cache
def arrow_type(type: str) -> pa.DataType:
    if type.endswith("[]"):
        return pa.list_(pa.field("element", arrow_type(type[:-2])))
    return _TYPES[type] if type in _TYPES else pa.decimal128(*map(int, re.findall(r"\d+", type)))


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    engine = duckdb.connect(config={"autoinstall_known_extensions": False})
    return engine.execute("SET GLOBAL TimeZone = 'UTC'")


def compute(expression: str, rows: pa.Table) -> pa.Array:
    with _engine().cursor() as cursor:
        return whole(cursor.from_arrow(rows).project(expression).to_arrow_table()[0])


def decode(literals: pa.Array, codec: Codec) -> pa.Array:
    type = arrow_type(codec.type)
    if literals.null_count == len(literals):
        return pa.nulls(len(literals), type)
    if codec.type.endswith("[]"):
        arrays = _parsed(literals, tp.ARRAY)
        items, counts = arrays.elements()
        values = decode(items.literals(), structs.replace(codec, type=codec.type[:-2]))
        offsets = arrow(np.append(0, np.cumsum(counts)).astype(np.int32))
        return pa.ListArray.from_arrays(offsets, values, type, mask=literals.is_null())
    return as_type(_DECODERS[codec.form](literals, codec), type)


def as_type(values: pa.Array, type: pa.DataType) -> pa.Array:
    return values if values.type == type else values.cast(type)


def encode(values: pa.Array, codec: Codec) -> pa.Array:
    """JSON text that gives these values again. The codec must be reversible."""
    if codec.form == Form.TEXT:
        return compute("to_json(v)::VARCHAR", pa.table({"v": values})).cast(_STRING)
    text = values.cast(_STRING)
    if codec.form == Form.PLAIN and codec.type in ("FLOAT", "DOUBLE", "VARCHAR"):
        for name, spelling in (("NaN", "(?i)nan"), (r"\1Infinity", "(-?)(?i:inf.*)")):
            text = pc.replace_substring_regex(text, f"^{spelling}$", f'"{name}"')
    return text


def unquoted(literals: pa.Array) -> pa.Array:
    return recode(spans.unquote, literals, _STRING) if _first_bytes(literals, b'"') else literals


def _first_bytes(literals: pa.Array, wanted: bytes) -> bool:
    data, offsets = from_strings(literals)
    firsts = data[offsets[:-1][offsets[1:] > offsets[:-1]]]
    return any((firsts == byte).any() for byte in wanted)


def _parsed(literals: pa.Array, kind: int) -> Json:
    values = Json.parse(literals, np.zeros(len(literals), np.int64))
    if ((values.kinds != kind) & values.valued).any():
        raise ValueError(f"it is not {'an array' if kind == tp.ARRAY else 'an object'}")
    return values


def _plain(literals: pa.Array, codec: Codec) -> pa.Array:
    text, type = unquoted(literals), arrow_type(codec.type)
    if pa.types.is_integer(type) and _first_bytes(text, b"tf"):
        text = pc.replace_substring(pc.replace_substring(text, "true", "1"), "false", "0")
    if codec.type == "UBIGINT":  # Debezium sends the upper half as negative numbers
        wide = whole(text.cast(pa.decimal128(21, 0)))
        low = np.frombuffer(wide.buffers()[1], np.int64, 2 * len(wide))[::2]
        return arrow(low, type, present(wide))
    return text


def _json(literals: pa.Array, codec: Codec) -> pa.Array:
    return pc.replace_substring(literals, '{"__crdb_json_null__":true}', "null")


def _temporal(literals: pa.Array, codec: Codec) -> pa.Array:
    type = arrow_type(codec.type)
    if _first_bytes(literals, b'"'):
        text = unquoted(literals)
        try:
            return text.cast(type) if codec.type != "INTERVAL" else _by_engine(text, codec.type)
        except pa.ArrowException:
            return _by_engine(text, codec.type)
    counts = literals.cast(pa.int64())
    if codec.type == "DATE":
        return counts.cast(pa.int32())
    if codec.scale > 10**6:
        return pc.divide(counts, codec.scale // 10**6)
    infinite = pc.greater_equal(pc.abs(counts), _INFINITE_MICROS)
    finite = pc.multiply_checked(pc.if_else(infinite, 0, counts), 10**6 // codec.scale)
    return pc.if_else(infinite, pc.multiply(pc.sign(counts), 2**63 - 1), finite)


def _by_engine(text: pa.Array, type: str) -> pa.Array:
    """DuckDB also reads times of day, infinity, and years outside 1 to 9999."""
    spelt = r"regexp_replace(regexp_replace(v, '^(\d+-\d+-\d+)(.*) BC$', '\1 (BC)\2'), '^\+|Z$', '', 'g')"
    cast = f"CAST({spelt} AS {type})"
    return compute(f"epoch_us({cast})" if type == "INTERVAL" else cast, pa.table({"v": text}))


def _base64(literals: pa.Array, codec: Codec | None = None) -> pa.Array:
    return recode(spans.from_base64, unquoted(literals), _BINARY)


def _integers(raw: pa.Array, type: pa.DataType, *, big_and_signed: bool) -> pa.Array:
    out = allocate(len(raw) * type.byte_width)
    if (index := spans.widen(*from_strings(raw), type.byte_width, big_and_signed, out)) >= 0:
        raise Unreadable(index)
    return pa.Array.from_buffers(type, len(raw), [bitmap(present(raw)), pa.py_buffer(out)])


def _unscaled(literals: pa.Array, codec: Codec) -> pa.Array:
    if codec.type == "VARCHAR" or codec.scale < 0:
        return decimal_text(literals, np.full(len(literals), codec.scale))
    values = _integers(_base64(literals), arrow_type(codec.type), big_and_signed=True)
    values.validate(full=True)
    return values


def decimal_text(unscaled: pa.Array, scales: Ints) -> pa.Array:
    """Write out decimals of any size, given their digits in base64."""
    raw = _base64(unscaled)
    if (pc.max(pc.binary_length(raw)).as_py() or 0) < 32:
        digits = _integers(raw, pa.decimal256(76, 0), big_and_signed=True).cast(_STRING)
    else:  # beyond Arrow's widest decimal
        values = raw.to_pylist()
        digits = pa.array([v if v is None else str(int.from_bytes(v, signed=True)) for v in values], _STRING)
    parts, places = [], []
    for rows in groups_of(scales):
        places.append(np.arange(len(scales))[rows])
        part, scale = digits.take(arrow(places[-1])), int(scales[rows][0])
        if scale > 0:
            padded = pc.utf8_lpad(pc.utf8_ltrim(part, "-"), scale + 1, "0")
            pointed = pc.binary_replace_slice(padded, -scale, -scale, ".")
            part = pc.if_else(pc.starts_with(part, "-"), pc.binary_replace_slice(pointed, 0, 0, "-"), pointed)
        elif scale < 0:
            part = pc.replace_substring_regex(part, r"^(-?[1-9]\d*)$", r"\1" + "0" * -scale)
        parts.append(part)
    return pa.concat_arrays(parts).take(arrow(np.argsort(np.concatenate(places)))) if parts else digits


def _geometry(literals: pa.Array, codec: Codec) -> pa.Array:
    members = _parsed(literals, tp.OBJECT).members()
    wkb = _base64(members["wkb"].literals())
    if codec.form == Form.WKB:
        return wkb
    srids = arrow(np.maximum(members["srid"].naturals(), 0).astype("<u4"), pa.binary(4))
    return pc.binary_join_element_wise(srids.cast(_BINARY), wkb, pa.scalar(b"", _BINARY))


def as_constant(literal: str, codec: Codec) -> str | None:
    """A JSON value in the way that a column's default is written."""
    values = decode(pa.array([literal], _STRING), codec)
    if codec.type == "BLOB":
        return str(values[0].as_py().hex())
    return str(numbers(values)[0] if codec.type == "INTERVAL" else compute("v::VARCHAR", pa.table({"v": values}))[0])


_DECODERS: dict[Form, Callable[[pa.Array, Codec], pa.Array]] = {
    Form.PLAIN: _plain,
    Form.TEXT: lambda literals, _: unquoted(literals),
    Form.JSON: _json,
    Form.JSON_TEXT: lambda literals, _: recode(spans.compact, unquoted(literals), _STRING),
    Form.MYSQL_LABELS: lambda literals, _: pc.replace_substring(unquoted(literals), "\\,", ","),
    Form.TEMPORAL: _temporal,
    Form.BYTEA: lambda literals, _: recode(spans.from_bytea, unquoted(literals), _BINARY),
    Form.BASE64: _base64,
    Form.UNSCALED: _unscaled,
    Form.BITS: lambda literals, _: _integers(_base64(literals), pa.uint64(), big_and_signed=False),
    Form.BIT_TEXT: lambda literals, _: compute("v::BIT::UBIGINT", pa.table({"v": unquoted(literals)})),
    Form.WKB: _geometry,
    Form.SRID_WKB: _geometry,
}
