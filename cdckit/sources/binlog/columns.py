"""Turn one column's slots into an Arrow array."""

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import allocate, gather, to_strings
from cdckit.model.changes import TIMESTAMP, Values, from_numpy
from cdckit.model.jit import Bytes, Ints
from cdckit.sources.binlog import numbers, times
from cdckit.sources.binlog.cells import LENGTH_MASK
from cdckit.sources.binlog.compressed import inflate
from cdckit.sources.binlog.json_text import print_json
from cdckit.sources.binlog.meaning import INTEGER_LIKE, STRING_LIKE, interpret
from cdckit.sources.binlog.table_map import COMPRESSED_BLOB, COMPRESSED_VARCHAR, MappedColumn
from cdckit.sources.mysql.definitions import WIDEST_DECIMAL, DataType

_TIME_TYPES = {"time": pa.int64(), "datetime": pa.timestamp("us"), "timestamp": TIMESTAMP}
_MICROS_PER_DAY = 86_400_000_000


def read_column(data: Bytes, slots: Ints, column: MappedColumn, type: DataType, *, has_null: bool) -> Values:
    """Raises ValueError or IndexError for bytes that are not a value of the type."""
    validity = _validity(slots != 0) if has_null else None
    if type.name in INTEGER_LIKE:
        return interpret(from_numpy(_integers(data, slots, column.width), pa.int64(), validity), type)
    if type.name in STRING_LIKE or type.name == "geometry":
        raw = to_strings(*_strings(data, slots), pa.large_binary(), validity)
        if column.code in (COMPRESSED_BLOB, COMPRESSED_VARCHAR):
            raw = pa.array([v and (inflate(v) if v[0] else v[1:]) for v in raw.to_pylist()], pa.large_binary())
        return interpret(raw, type)
    if type.name == "date" or type.name in _TIME_TYPES:
        return _times(data, slots, column, type, validity)
    if type.name == "decimal":
        return Values(_decimals(data, slots, type, validity))
    if type.name == "json":
        return Values(read_json(data, slots, np.zeros(len(slots), np.uint8)))
    if type.name == "vector":
        content, offsets = _strings(data, slots)
        floats = from_numpy(content[: offsets[-1]].view(np.float32), pa.float32())
        buffers = [validity, pa.py_buffer(offsets // 4)]
        return Values(pa.Array.from_buffers(pa.large_list(pa.float32()), len(slots), buffers, children=[floats]))
    bits = _integers(data, slots, column.width, big_endian=type.name == "bit")
    if type.name == "year":
        return Values(from_numpy(np.where(bits, bits + 1900, 0).astype(np.int16), pa.int16(), validity))
    if type.name == "float":
        return Values(from_numpy(bits.astype(np.uint32), pa.float32(), validity))
    return Values(from_numpy(bits, pa.uint64() if type.name == "bit" else pa.float64(), validity))


def read_json(data: Bytes, slots: Ints, is_diff: Bytes) -> pa.Array:
    text = to_strings(*print_json(data, slots, is_diff), pa.large_string(), _validity(slots != 0))
    text.validate(full=True)
    return text


def _validity(valid: np.ndarray[tuple[int], np.dtype[np.bool_]]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(valid, bitorder="little"))


def _words(count: int) -> Ints:
    return allocate(8 * count).view(np.int64)


def _integers(data: Bytes, slots: Ints, width: int, *, big_endian: bool = False) -> Ints:
    out = _words(len(slots))
    numbers.read_integers(data, slots, width, big_endian, out)
    return out


def _strings(data: Bytes, slots: Ints) -> tuple[Bytes, Ints]:
    return gather(data, slots >> 32, np.maximum((slots & LENGTH_MASK) - 1, 0))


def _decimals(data: Bytes, slots: Ints, type: DataType, validity: pa.Buffer | None) -> pa.Array:
    if type.length > WIDEST_DECIMAL:
        text, offsets = allocate(len(slots) * (type.length + 3)), np.zeros(len(slots) + 1, np.int64)
        numbers.write_decimals(data, slots, type.length, type.scale, text, offsets)
        return to_strings(text, offsets, pa.large_string(), validity)
    words, arrow_type = (1, pa.decimal64) if type.length <= 18 else (2, pa.decimal128)
    out = _words(words * len(slots)).reshape(-1, words)
    numbers.read_decimals(data, slots, type.length, type.scale, out)
    return from_numpy(out, arrow_type(type.length, type.scale), validity)


def _times(data: Bytes, slots: Ints, column: MappedColumn, type: DataType, validity: pa.Buffer | None) -> Values:
    micros, invalid, verbatim = _words(len(slots)), _words(len(slots)), None
    if count := times.read_times(data, slots, column.code, type.length, column.width_as(type), micros, invalid):
        odd = micros == times.INVALID
        text, offsets = allocate(32 * count), np.zeros(count + 1, np.int64)
        times.write_times(invalid[:count], column.code, text, offsets)
        verbatim = to_strings(text, offsets[np.append(0, odd.cumsum())], pa.large_binary(), _validity(odd))
        validity = _validity((slots != 0) & ~odd)
    if type.name == "date":
        return Values(from_numpy((micros // _MICROS_PER_DAY).astype(np.int32), pa.date32(), validity), verbatim)
    return Values(from_numpy(micros, _TIME_TYPES[type.name], validity), verbatim)
