"""Give raw values the meaning that only a definition holds: sign, character set, padding, ENUM and SET members.

Each step can be undone, so rows captured before their definition was known are put right when it arrives.
A raw value is the bits of an integer, as int64, or the bytes of a string.
"""

import ipaddress
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.buffers import SLACK, copy_ranges, from_strings, to_strings
from cdckit.model.changes import Values, from_numpy, from_texts
from cdckit.model.jit import Ints
from cdckit.sources.binlog.table_map import ADDRESS_BYTES
from cdckit.sources.mysql.definitions import BINARIES, INTEGER_BYTES, TEXTS, DataType
from cdckit.sources.mysql.transcode import to_bytes, to_text
from cdckit.sources.mysql.values import format_inet6

INTEGER_LIKE = frozenset({*INTEGER_BYTES, "enum", "set"})
STRING_LIKE = frozenset({*TEXTS, *BINARIES, *ADDRESS_BYTES})

_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def interpret(raw: pa.Array, type: DataType) -> Values:
    if type.name in INTEGER_BYTES:
        return Values(_integers(raw, type))
    if type.name == "enum":
        return _enum(raw, type)
    if type.name == "set":
        return _set(raw, type)
    if type.name in TEXTS:
        return Values(*to_text(raw, type.charset or "utf8mb4"))
    if type.name in ADDRESS_BYTES:
        return Values(_addresses(_padded(raw, ADDRESS_BYTES[type.name]), type.name))
    return Values(_padded(raw, type.length) if type.name == "binary" else raw)


def reinterpret(values: Values, old: DataType, new: DataType) -> Values:
    if old == new or old.name not in INTEGER_LIKE | STRING_LIKE:
        return values
    return interpret(_to_raw(values, old), new)


def _to_raw(values: Values, type: DataType) -> pa.Array:
    typed = values.typed
    if type.name in INTEGER_BYTES:
        return pc.bit_wise_and(typed.cast(pa.int64(), safe=False), _all_bits(8 * INTEGER_BYTES[type.name]))
    if type.name in BINARIES:
        return typed.cast(pa.large_binary())
    typed = typed.cast(pa.large_string())
    numbers = {member: number for number, member in enumerate(type.members, 1)}
    if type.name == "enum":
        raw = _map_distinct(typed, lambda label: numbers.get(label, 0), pa.int64())
    elif type.name == "set":
        masks = _map_distinct(typed, lambda text: sum(1 << numbers[m] - 1 for m in text.split(",") if m), pa.uint64())
        raw = masks.view(pa.int64())
    elif type.name in ADDRESS_BYTES:
        parse = (
            (lambda text: uuid.UUID(text).bytes) if type.name == "uuid" else lambda t: ipaddress.ip_address(t).packed
        )
        raw = _map_distinct(typed, parse, pa.large_binary())
    else:
        raw = to_bytes(typed, type.charset or "utf8mb4")
    return raw if values.verbatim is None else pc.coalesce(values.verbatim.cast(raw.type), raw)


def _all_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


def _bits(raw: pa.Array) -> Ints:
    return np.frombuffer(raw.buffers()[1], np.int64, len(raw))


def _integers(raw: pa.Array, type: DataType) -> pa.Array:
    size, bits = INTEGER_BYTES[type.name], _bits(raw)
    if size == 3 and not type.unsigned:
        bits = bits << 40 >> 40
    kind = np.dtype(f"{'u' if type.unsigned else 'i'}{4 if size == 3 else size}")
    return from_numpy(bits.view(kind) if size == 8 else bits.astype(kind), pa.from_numpy_dtype(kind), raw.buffers()[0])


def _numbers_where(odd: Any, raw: pa.Array) -> pa.Array | None:
    """Verbatim values for the numbers that the labels do not give back."""
    if not odd.any():
        return None
    verbatim = pc.if_else(odd, raw, None).cast(pa.large_string()).cast(pa.large_binary())
    return verbatim if verbatim.null_count < len(verbatim) else None


def _enum(raw: pa.Array, type: DataType) -> Values:
    members, numbers = type.members, _bits(raw)
    odd = numbers > len(members)
    indices = np.where(odd, 0, numbers)
    if "" in members:  # number 0, the mark of a refused value, reads the same as that member
        odd |= numbers == 0
    if type.unsure:
        odd |= np.isin(numbers - 1, type.unsure)
    labels = from_texts(["", *members])
    indices = from_numpy(indices.astype(np.int32), pa.int32(), raw.buffers()[0])
    return Values(pa.DictionaryArray.from_arrays(indices, labels, safe=False), _numbers_where(odd, raw))


def _set(raw: pa.Array, type: DataType) -> Values:
    members = type.members
    labels = _map_distinct(
        raw, lambda mask: ",".join(m for bit, m in enumerate(members) if mask >> bit & 1), pa.string()
    )
    visible = sum(1 << bit for bit, member in enumerate(members) if member and bit not in type.unsure)
    return Values(labels, _numbers_where(_bits(raw).view(np.uint64) & ~np.uint64(visible) != 0, raw))


def _map_distinct(array: pa.Array, function: Callable[[Any], Any], type: pa.DataType) -> pa.Array:
    encoded = array.dictionary_encode()
    return pa.array([function(value) for value in encoded.dictionary.to_pylist()], type).take(encoded.indices)


def _padded(raw: pa.Array, size: int) -> pa.Array:
    """The log leaves out a fixed-size value's trailing zero bytes."""
    data, offsets = from_strings(raw)
    lengths = np.diff(offsets)
    if (lengths > size).any():
        raise ValueError("a BINARY value is longer than its column")
    padded, bounds = np.zeros(size * len(raw) + SLACK, np.uint8), np.arange(len(raw) + 1) * size
    copy_ranges(data, offsets[:-1], lengths, padded, bounds)
    return to_strings(padded, bounds, pa.large_binary(), raw.buffers()[0])


def _addresses(raw: pa.Array, kind: str) -> pa.Array:
    if kind != "uuid":
        return _map_distinct(raw, format_inet6 if kind == "inet6" else lambda b: ".".join(map(str, b)), pa.string())
    digits = _HEX_PAIRS[from_strings(raw)[0][: 16 * len(raw)]].view(np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return to_strings(text.ravel(), np.arange(len(raw) + 1) * 36, pa.large_string(), raw.buffers()[0])
