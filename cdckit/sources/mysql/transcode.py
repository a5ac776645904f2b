"""Whole columns of text, between a server's character set and UTF-8.

One kernel serves every character set in both directions. The bytes of a code are the digits of a number, which
finds the bytes to write in a table.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.sources.mysql.charsets import canonical
from cdckit.sources.mysql.encodings import UTF8, Encoding, encoding_of

# A table entry is up to four bytes to write, first byte lowest, then their count, then this flag.
_COUNT_SHIFT = 32
_LOSSY = 1 << 40
_FORBIDDEN = -(1 << 40)  # outweighs any sum of digits
_LONGEST = 4


class _Table(NamedTuple):
    lengths: Ints  # of each form
    digits: Ints  # by form, position and byte: what it adds to the entry's number
    singles: Ints  # the entry of each byte that is a code alone, else 0
    entries: Ints  # the last is for a byte that starts no code


def to_text(values: pa.LargeBinaryArray, charset: str) -> tuple[pa.LargeStringArray, pa.LargeBinaryArray | None]:
    """The values as the server shows them, and the bytes of just those that `to_bytes` would not give back."""
    encoding = encoding_of(canonical(charset))
    if _is_ascii(values, encoding):
        return values.view(pa.large_string()), None
    if encoding.is_utf8:
        try:
            return values.cast(pa.large_string()), None
        except pa.ArrowInvalid:
            encoding = UTF8
    text, lossy = _convert(values, _table(encoding, UTF8), pa.large_string())
    if not lossy.any():
        return text, None
    originals = pc.if_else(pa.array(lossy), values, None)
    return text, originals if originals.null_count < len(originals) else None


def to_bytes(text: pa.LargeStringArray, charset: str) -> pa.LargeBinaryArray:
    """The inverse of `to_text`. A character that has no code becomes a question mark, as on the server."""
    encoding = encoding_of(canonical(charset))
    if encoding.is_utf8 or _is_ascii(text, encoding):
        return text.view(pa.large_binary())
    return _convert(text, _table(UTF8, encoding), pa.large_binary())[0]


def _buffers(values: pa.Array) -> tuple[Ints, Bytes]:
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets or bytes(8), np.int64)[values.offset : values.offset + len(values) + 1]
    content = np.frombuffer(data or b"", np.uint8)
    ends.flags.writeable = content.flags.writeable = False  # or the kernel compiles again for each combination
    return ends, content


def _is_ascii(values: pa.Array, encoding: Encoding) -> bool:
    if not encoding.keeps_ascii:
        return False
    offsets, data = _buffers(values)
    return bool(data[offsets[0] : offsets[-1]].max(initial=0) < 128)


def _convert(values: pa.Array, table: _Table, type: pa.DataType) -> tuple[pa.Array, NDArray[np.bool_]]:
    offsets, data = _buffers(values)
    output = np.empty(_LONGEST * (offsets[-1] - offsets[0]), np.uint8)  # pages never written cost nothing
    ends = np.zeros(len(offsets), np.int64)
    lossy = np.empty(len(values), np.bool_)
    _translate(data, offsets, *table, output, ends, lossy)
    output.resize(ends[-1], refcheck=False)
    validity = values.is_valid().buffers()[1] if values.null_count else None
    return pa.Array.from_buffers(type, len(values), [validity, pa.py_buffer(ends), pa.py_buffer(output)]), lossy


@kernel
def _translate(
    data: Bytes,
    offsets: Ints,
    lengths: Ints,
    digits: Ints,
    singles: Ints,
    entries: Ints,
    output: Bytes,
    ends: Ints,
    lossy: NDArray[np.bool_],
) -> None:
    # Unsigned indexes spare the test for a negative one.
    unsigned = np.uint64
    written = 0
    for row in range(len(lossy)):
        at, end = offsets[row], offsets[row + 1]
        flags = 0
        while at < end:
            entry = singles[data[unsigned(at)]]
            step = 1
            if entry == 0:
                entry = entries[-1]
                for form in range(len(lengths)):
                    length = lengths[form]
                    if at + length <= end:
                        number = 0
                        for position in range(length):
                            number += digits[unsigned(form), unsigned(position), data[unsigned(at + position)]]
                        if number >= 0:
                            entry, step = entries[unsigned(number)], length
                            break
            output[unsigned(written + 3)] = entry >> 24
            output[unsigned(written + 2)] = entry >> 16
            output[unsigned(written + 1)] = entry >> 8
            output[unsigned(written)] = entry
            written += (entry >> _COUNT_SHIFT) & 7
            flags |= entry
            at += step
        ends[row + 1] = written
        lossy[row] = flags >= _LOSSY


@cache
def _table(source: Encoding, target: Encoding) -> _Table:
    lengths = np.array([len(form) for form in source.forms], np.int64)
    digits, size = _digits(source)
    entries = np.full(size + 1, _entry(target.codes["?"]) | _LOSSY, np.int64)
    for length in set(lengths.tolist()):
        mapped = {
            code: _entry(target.codes[character]) | (0 if source.codes.get(character) == code else _LOSSY)
            for code, character in source.characters.items()
            if len(code) == length and character in target.codes
        }
        entries[_numbers(b"".join(mapped), length, lengths, digits)] = list(mapped.values())
    if source.astral_shape and target.astral_shape:
        astral = np.arange(0x10000, 0x110000, dtype="<u4").tobytes().decode("utf-32-le")
        written = np.frombuffer(astral.encode(target.codec), "<u4").astype(np.int64)
        numbers = _numbers(astral.encode(source.codec), _LONGEST, lengths[-1:], digits[-1:])
        entries[numbers] = written | _LONGEST << _COUNT_SHIFT
    alone = _numbers(bytes(range(256)), 1, lengths, digits)
    longer = lengths > 1
    return _Table(lengths[longer], digits[longer], np.where(alone < 0, 0, entries[alone]), entries)


def _entry(code: bytes) -> int:
    return int.from_bytes(code, "little") | len(code) << _COUNT_SHIFT


def _digits(encoding: Encoding) -> tuple[Ints, int]:
    """Number the codes of all forms in one sequence; also returns how many there are."""
    digits = np.full((len(encoding.forms), _LONGEST, 256), _FORBIDDEN, np.int64)
    size = 0
    for index, form in enumerate(encoding.forms):
        weight = 1
        for position, allowed in reversed(list(enumerate(form))):
            digits[index, position, list(allowed)] = np.arange(len(allowed)) * weight + (0 if position else size)
            weight *= len(allowed)
        size += weight
    return digits, size


def _numbers(codes: bytes, length: int, lengths: Ints, digits: Ints) -> NDArray[Any]:
    """The number of each code in a run of equally long ones, or -1 where it fits no form."""
    columns = np.frombuffer(codes, np.uint8).reshape(-1, length).T
    numbers = np.full(len(codes) // length, -1, np.int64)
    for form in digits[lengths == length]:
        numbers = np.maximum(numbers, sum(form[position][column] for position, column in enumerate(columns)))
    return numbers
