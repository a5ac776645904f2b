"""Choose each column's type, and read the server's text as that type."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.buffers import SLACK, allocate, from_strings, to_strings
from cdckit.model.changes import Values, arrow_type
from cdckit.model.schema import Constant
from cdckit.sources.feeds import spans
from cdckit.sources.feeds.arrays import Mask, arrow, bitmap, present, recode
from cdckit.sources.feeds.codecs import compute, decimal
from cdckit.sources.postgres import cells
from cdckit.sources.postgres.catalog import FIRST_USER_OID, Base

TEXT = "VARCHAR"

# An interval is text, since a store's INTERVAL is one number and has no months.
_TYPES = {
    **{"int2": "SMALLINT", "int4": "INTEGER", "int8": "BIGINT", "oid": "BIGINT", "bool": "BOOLEAN"},
    **{"float4": "FLOAT", "float8": "DOUBLE", "bytea": "BLOB", "json": "JSON", "jsonb": "JSON"},
    **{name: name.upper() for name in ("date", "time", "timestamp", "timestamptz")},
    "money": "DECIMAL(38,2)",
}
_TEXT_AS_ITEMS = ("json", "jsonb", "bit", "money")
_SPELT = r"regexp_replace(v, '^(\d+-\d+-\d+)(.*) BC$', '\1 (BC)\2')"


class Read(NamedTuple):
    values: Values
    misfit: int | None = None  # the first row whose value the type cannot hold


def type_of(base: Base) -> str:
    name = base.name if base.oid < FIRST_USER_OID else ""
    if base.dimensions > 1 or name == "box":  # whose arrays have another separator
        return TEXT
    type = _TYPES.get(name, TEXT)
    if name == "numeric" and base.modifier >= 0:
        precision, scale = (base.modifier - 4) >> 16, (((base.modifier - 4) & 0x7FF) ^ 1024) - 1024
        type = decimal(precision, scale).type
    elif name == "bit" and 0 < base.modifier <= 64:
        type = "BOOLEAN" if base.modifier == 1 else "UBIGINT"
    return f"{TEXT if name in _TEXT_AS_ITEMS else type}[]" if base.dimensions else type


def read(texts: pa.Array, type: str, base: str) -> Read:
    """The text is kept verbatim wherever the server would not take the typed value back as the same."""
    if type in (TEXT, "JSON"):
        return Read(Values(texts))
    typed, odd = _lists(texts, type[:-2], base) if type.endswith("[]") else (_scalars(texts, type, base), None)
    if typed.null_count > texts.null_count and odd is None:
        odd = present(texts) & ~present(typed)
    misfit = int(odd.argmax()) if odd is not None and odd.any() else None
    if base == "bit" and not type.endswith("[]"):
        odd = present(texts)
    if odd is None or not odd.any():
        return Read(Values(typed))
    return Read(Values(typed, texts.cast(pa.large_binary()).take(arrow(np.arange(len(odd)), valid=odd))), misfit)


def _scalars(texts: pa.Array, type: str, base: str) -> pa.Array:
    target = arrow_type(type)
    if type == TEXT:
        return texts
    if type == "BLOB":
        return recode(spans.from_bytea, texts, target)
    if type == "BOOLEAN":
        return pc.starts_with(texts, "1" if base == "bit" else "t")
    if base == "bit":
        return _computed("v::BIT::UBIGINT", texts, target)
    if base == "money":  # in any other locale's spelling it is a misfit
        texts = pc.replace_substring_regex(texts, r"^(-?)\$([\d,]+\.\d\d)$", r"\1\2")
        return _computed(rf"CASE WHEN v ~ '-?[\d,]+\.\d\d' THEN replace(v, ',', '')::{type} END", texts, target)
    try:
        return texts.cast(target)
    except pa.ArrowException:  # DuckDB also reads times of day, infinity, and years outside 1 to 9999
        return _computed(f"TRY_CAST({_SPELT} AS {type})", texts, target)


def _computed(expression: str, texts: pa.Array, target: pa.DataType) -> pa.Array:
    return compute(expression, pa.Table.from_arrays([texts], ["v"])).cast(target)


def _lists(texts: pa.Array, item_type: str, base: str) -> tuple[pa.Array, Mask]:
    data, bounds = from_strings(texts)
    most = int(np.count_nonzero(data[: bounds[-1]] == ord(","))) + len(texts)
    out, offsets, valid = allocate(len(data) + SLACK), np.zeros(most + 1, np.int64), np.zeros(most, np.bool_)
    ends, odd = np.zeros(len(texts) + 1, np.int64), np.zeros(len(texts), np.bool_)
    cells.split_arrays(data, bounds, out, offsets, valid, ends, odd)
    valid = valid[: ends[-1]]
    items = _scalars(to_strings(out, offsets[: len(valid) + 1], texts.type, bitmap(valid)), item_type, base)
    odd[np.searchsorted(ends, np.flatnonzero(valid & ~present(items)), "right") - 1] = True
    buffers = [bitmap(present(texts) & ~odd), pa.py_buffer(ends)]
    kept = pa.Array.from_buffers(arrow_type(f"{item_type}[]"), len(texts), buffers, children=[items])
    return kept.take(arrow(np.arange(len(odd)), valid=~odd)) if odd.any() else kept, odd


def constant(text: str | None, type: str, base: str) -> Constant | None:
    """A value in the way that a column's default is written, or None if the type cannot hold it."""
    if text is None:
        return Constant(None)
    (typed, verbatim), misfit = read(pa.array([text], pa.large_string()), type, base)
    if misfit is not None:
        return None
    spelt = compute("hex(v)" if type == "BLOB" else "v::VARCHAR", pa.table({"v": typed}))[0].as_py()
    return Constant(spelt, None if verbatim is None else text)
