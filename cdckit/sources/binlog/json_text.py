"""Print MySQL's binary JSON, and its lists of diffs, as the server prints JSON."""

import numpy as np
import pyarrow as pa

from cdckit.model import json_patch
from cdckit.model.buffers import allocate, big, from_strings, little, move, plain, put_byte, put_digits, word
from cdckit.model.changes import from_numpy
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.model.json_patch import BACKSLASH, COLON, COMMA, DOT, MINUS, NEWLINE, QUOTE, SHORT_ESCAPES, SPACE, TAB, ZERO
from cdckit.sources.binlog import times
from cdckit.sources.binlog.cells import LENGTH_MASK
from cdckit.sources.binlog.events import packed
from cdckit.sources.binlog.numbers import put_decimal

_LARGE_OBJECT, _LARGE_ARRAY, _LITERAL, _INT16, _UINT16, _UINT32, _UINT64, _DOUBLE, _STRING = (
    1,
    3,
    4,
    5,
    6,
    8,
    10,
    11,
    12,
)
_OPAQUE, _DECIMAL = 15, 246
_DEEPEST = 128  # the server's limit is 100
_GROWTH = 6  # one control character becomes \u0001
_DOUBLE_MARK = 1  # holds a double's place until Arrow has printed them all; JSON text never has this byte
_EXPONENT, _EQUALS = b"e="

_WORDS = np.frombuffer(b"null true false\\u00base64:type0123456789abcdef{}[]", np.uint8)
_BASE64 = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8)
_OPERATIONS = np.array([json_patch.REPLACE, json_patch.INSERT, json_patch.DELETE], np.uint8)
_ESCAPE_WORD, _OPAQUE_WORD, _HEX_DIGITS, _BRACKETS = 15, 19, 30, 46


@helper
def _counted(data: Bytes, at: int) -> tuple[int, int]:
    """Where the bytes after a variable-length count start, and the count."""
    length = shift = 0
    while data[at] >= 128 and shift < 28:
        length |= (int(data[at]) & 127) << shift
        at, shift = at + 1, shift + 7
    return at + 1, length | int(data[at]) << shift


@helper
def _put_string(out: Bytes, to: int, data: Bytes, start: int, length: int) -> int:
    out[to] = QUOTE
    to += 1
    for at in range(start, start + length):
        byte = data[at]
        if byte >= SPACE and byte != QUOTE and byte != BACKSLASH:
            out[to] = byte
            to += 1
        elif SHORT_ESCAPES[byte]:
            out[to], out[to + 1] = BACKSLASH, SHORT_ESCAPES[byte]
            to += 2
        else:
            to = move(out, to, _WORDS, _ESCAPE_WORD, 4) + 2
            out[to - 2], out[to - 1] = ZERO + (byte >> 4), _WORDS[_HEX_DIGITS + (byte & 15)]
    out[to] = QUOTE
    return to + 1


@helper
def _put_opaque(out: Bytes, to: int, data: Bytes, at: int) -> int:
    code = int(data[at])
    at, length = _counted(data, at + 1)
    if code == _DECIMAL:
        return put_decimal(out, to, data, at + 2, int(data[at]), int(data[at + 1]))
    to = put_byte(out, to, plain(QUOTE))
    if code in (times.OLD_TIMESTAMP, times.DATE, times.OLD_TIME, times.OLD_DATETIME):
        to = times.put_time(out, to, word(data, at), times.TIME if code == times.OLD_TIME else code)
    else:
        to = put_digits(out, move(out, to, _WORDS, _OPAQUE_WORD, 11), code, plain(1))
        to = put_byte(out, to, plain(COLON))
        for done in range(0, length, 3):
            if done and done % 57 == 0:  # the server breaks base64 into lines of 76
                to = put_byte(out, put_byte(out, to, plain(BACKSLASH)), plain(SHORT_ESCAPES[NEWLINE]))
            count = min(length - done, 3)
            bits = big(data, at + done, count) << 24 - 8 * count
            for index in range(4):
                out[to + index] = _BASE64[bits >> 18 - 6 * index & 63] if index <= count else _EQUALS
            to += 4
    return put_byte(out, to, plain(QUOTE))


@helper
def _put_scalar(out: Bytes, to: int, data: Bytes, kind: int, at: int, doubles: Ints) -> int:
    if kind == _STRING:
        at, length = _counted(data, at)
        return _put_string(out, to, data, at, length)
    if kind == _LITERAL and data[at] <= 2:
        return int(move(out, to, _WORDS, 5 * data[at], 5 if data[at] == 2 else 4))
    if _INT16 <= kind <= _UINT64:
        width = 2 << (kind - _INT16) // 2
        value = little(data, at, width)
        if kind & 1 and data[at + width - 1] >= 128:
            to, value = put_byte(out, to, plain(MINUS)), -(value << 64 - 8 * width >> 64 - 8 * width)
        return put_digits(out, to, value, plain(1))
    if kind == _DOUBLE:
        doubles[0] += 1
        doubles[doubles[0]] = word(data, at)
        return put_byte(out, to, plain(_DOUBLE_MARK))
    if kind == _OPAQUE:
        return _put_opaque(out, to, data, at)
    raise ValueError("a JSON value has an unknown type")


@helper
def _put_document(out: Bytes, to: int, data: Bytes, at: int, stack: Ints, doubles: Ints) -> int:
    kind, at, depth = int(data[at]), at + 1, -1
    while True:
        if kind <= _LARGE_ARRAY:
            depth += 1
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = kind, at, 0
            to = put_byte(out, to, plain(_WORDS[_BRACKETS + (kind & 2)]))
        else:
            to = _put_scalar(out, to, data, kind, at, doubles)
        while depth >= 0:
            container, base, index = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            width = 2 << (container & 1)
            count = little(data, base, width)
            if index < count:
                break
            to = put_byte(out, to, plain(_WORDS[_BRACKETS + (container | 1)]))
            depth -= 1
        if depth < 0:
            return to
        stack[depth, 2] += 1
        if index:
            out[to], out[to + 1] = COMMA, SPACE
            to += 2
        entry = base + 2 * width
        if container <= _LARGE_OBJECT:
            key = entry + index * (width + 2)
            to = _put_string(out, to, data, base + little(data, key, width), word(data, key + width) & 0xFFFF)
            out[to], out[to + 1] = COLON, SPACE
            to += 2
            entry += count * (width + 2)
        entry += index * (width + 1)
        kind = int(data[entry])
        inline = _LITERAL <= kind <= (_UINT32 if width == 4 else _UINT16)
        at = entry + 1 if inline else base + little(data, entry + 1, width)


@kernel
def _write(data: Bytes, slots: Ints, is_diff: Bytes, stack: Ints, doubles: Ints, out: Bytes, offsets: Ints) -> None:
    to = 0
    for row in range(len(slots)):
        at = slots[row] >> 32
        stop = at + (slots[row] & LENGTH_MASK) - 1
        if at == stop:  # what a NOT NULL column holds when it was given nothing
            to = move(out, to, _WORDS, 0, 4)
        while at < stop:
            length, operation = stop - at, json_patch.REPLACE
            if is_diff[row]:
                operation = _OPERATIONS[data[at]]
                length, at = packed(data, at + 1)
                to = move(out, put_byte(out, to, plain(operation)), data, at, length)
                to = put_byte(out, to, plain(TAB))
                length, at = (0, at + length) if operation == json_patch.DELETE else packed(data, at + length)
            if operation != json_patch.DELETE:
                to = _put_document(out, to, data, at, stack, doubles)
            if is_diff[row]:
                to = put_byte(out, to, plain(NEWLINE))
            at += max(length, 0)
        offsets[row + 1] = to


@helper
def _put_double(out: Bytes, to: int, text: Bytes, at: int, stop: int) -> int:
    """Respell Arrow's shortest digits: the server has its own rule for when to use an exponent."""
    if text[at] == MINUS:
        to, at = put_byte(out, to, plain(MINUS)), at + 1
    digits = count = zeros = point = exponent = 0
    in_fraction = False
    while at < stop and text[at] != _EXPONENT:
        if text[at] == DOT:
            in_fraction = True
        elif text[at] == ZERO and not count:
            point -= int(in_fraction)
        else:
            point, zeros = point + int(not in_fraction), zeros + 1
            if text[at] != ZERO:
                for _ in range(zeros):
                    digits *= 10
                digits, count, zeros = digits + int(text[at]) - ZERO, count + zeros, 0
        at += 1
    for index in range(at + 2, stop):
        exponent = exponent * 10 + int(text[index]) - ZERO
    point = point + (-exponent if at < stop and text[at + 1] == MINUS else exponent) if count else 1
    scientific = point < -14 or (point > 15 and count <= point)
    whole = 1 if scientific else max(point, 1)
    end = put_digits(out, to, digits, count if scientific else count + whole - point)
    while not scientific and end <= to + whole:
        end = put_byte(out, end, plain(ZERO))
    if end > to + whole:
        end = move(out, to + whole + 1, out, to + whole, end - to - whole)
        out[to + whole] = DOT
    if scientific:
        end = put_byte(out, end, plain(_EXPONENT))
        end = put_digits(out, put_byte(out, end, plain(MINUS)) if point < 1 else end, abs(point - 1), plain(1))
    return int(end)


@kernel
def _fill_doubles(marked: Bytes, offsets: Ints, doubles: Bytes, bounds: Ints, out: Bytes) -> None:
    at = to = used = 0
    for row in range(1, len(offsets)):
        while at < offsets[row]:
            if marked[at] == _DOUBLE_MARK:
                to = _put_double(out, to, doubles, bounds[used], bounds[used + 1])
                used += 1
            else:
                out[to] = marked[at]
                to += 1
            at += 1
        offsets[row] = to


def print_json(data: Bytes, slots: Ints, is_diff: Bytes) -> tuple[Bytes, Ints]:
    """The text and its offsets. The rows that `is_diff` marks become patches, as `json_patch` reads them."""
    size = int((slots & LENGTH_MASK).sum())
    out, offsets = np.empty(_GROWTH * size, np.uint8), np.zeros(len(slots) + 1, np.int64)
    doubles = np.empty(size // 8 + 1, np.int64)  # their count, then their bits
    doubles[0] = 0
    _write(data, slots, is_diff, np.empty((_DEEPEST, 3), np.int64), doubles, out, offsets)
    if count := int(doubles[0]):
        printed = from_numpy(doubles[1 : count + 1], pa.float64()).cast(pa.large_string())
        marked, out = out, allocate(offsets[-1] + 40 * count)
        _fill_doubles(marked, offsets, *from_strings(printed), out)
    return out, offsets
