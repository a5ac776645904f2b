"""Kernels over ranges of bytes: copying, comparing, hashing and the encodings that feeds use for text and binary."""

import numpy as np

from cdckit.model.buffers import move, put_byte, same_bytes, shift_right, word
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.sources.feeds.tape import (
    BACKSLASH,
    HEX_DIGITS,
    QUOTE,
    ZERO,
    byte_at,
    is_digit,
    is_space,
    plain_bytes,
)

_UNESCAPED = np.frombuffer(bytes(range(256)).translate(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")), np.uint8)
_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_SEXTETS = np.array([_ALPHABET.find(bytes([c]).translate(bytes.maketrans(b"-_", b"+/"))) for c in range(256)], np.int8)


@helper
def mix(state: int, value: int) -> int:
    state = (state ^ value) * -0x61C8864680B583EB
    state = (state ^ shift_right(state, 32)) * 0x2545F4914F6CDD1D
    return int(state ^ shift_right(state, 29))


@helper
def _digest(data: Bytes, start: int, end: int, state: int) -> int:
    tail = end - start
    while end - start >= 8:
        state, start = mix(state, word(data, start)), start + 8
    for at in range(start, end):
        tail = tail << 8 | byte_at(data, at)
    return mix(state + 1, tail)


@kernel
def digest_each(data: Bytes, starts: Ints, ends: Ints, states: Ints) -> None:
    for index in range(len(starts)):
        states[index] = _digest(data, starts[index], ends[index], states[index])


@kernel
def compare(data: Bytes, starts: Ints, ends: Ints, others: Ints, other_ends: Ints, same: Bytes) -> None:
    for index in range(len(starts)):
        length = ends[index] - starts[index]
        same[index] = length == other_ends[index] - others[index] and same_bytes(
            data, starts[index], others[index], length
        )


@kernel
def trailing_digits(data: Bytes, starts: Ints, ends: Ints, firsts: Ints) -> None:
    """Where the digits that end each range begin."""
    for index in range(len(starts)):
        at = ends[index]
        while at > starts[index] and is_digit(byte_at(data, at - 1)):
            at -= 1
        firsts[index] = at


@kernel
def read_digits(data: Bytes, starts: Ints, ends: Ints, values: Ints, stops: Ints) -> None:
    """The first run of digits in each range, and where it stops. The value is -1 if there is none, or it overflows."""
    for index in range(len(starts)):
        at, end = starts[index], ends[index]
        while at < end and not is_digit(byte_at(data, at)):
            at += 1
        value, first = 0, at
        while at < end and is_digit(byte_at(data, at)):
            value, at = value * 10 + byte_at(data, at) - ZERO, at + 1
        values[index], stops[index] = max(value, -1) if 0 < at - first < 20 else -1, at


# Each kernel below turns ranges of `data` into texts end to end in `out`, none longer than its range.
# It returns the index of a range that it cannot read, or -1.


@kernel
def compact(data: Bytes, starts: Ints, ends: Ints, out: Bytes, offsets: Ints) -> int:
    """Copy JSON values, less the spaces between their tokens."""
    to = 0
    for index in range(len(starts)):
        at, end = starts[index], ends[index]
        if at < end and byte_at(data, at) | 32 == ord("{"):
            quoted = escaped = False
            for place in range(at, end):
                byte = byte_at(data, place)
                if quoted or not is_space(byte):
                    to = put_byte(out, to, byte)
                quoted ^= byte == QUOTE and not escaped
                escaped = byte == BACKSLASH and not escaped
        elif end - at <= 16 and at + 16 <= len(data):
            move(out, to, data, at, 16)  # a copy of fixed size needs no call
            to += end - at
        else:
            to = move(out, to, data, at, end - at)
        offsets[index + 1] = to
    return -1


@helper
def _code_unit(data: Bytes, at: int) -> int:
    code = 0
    for place in range(at, at + 4):
        code = code << 4 | int(HEX_DIGITS[byte_at(data, place)])
    return code


@helper
def _unescape(data: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """Returns the end of what it wrote, or -1."""
    while at < end:
        if at + 8 <= len(data):
            length = min(plain_bytes(data, at), end - at)
            move(out, to, data, at, 8)
            at, to = at + length, to + length
            if length == 8 or at == end:
                continue
        if byte_at(data, at) != BACKSLASH:
            at, to = at + 1, put_byte(out, to, byte_at(data, at))
        elif byte_at(data, at + 1) != ord("u"):
            at, to = at + 2, put_byte(out, to, int(_UNESCAPED[byte_at(data, at + 1)]))
        else:
            code, at = _code_unit(data, at + 2), at + 6
            if 0xD800 <= code < 0xE000:
                paired = at < end and byte_at(data, at) == BACKSLASH and byte_at(data, at + 1) == ord("u")
                low = _code_unit(data, at + 2) - 0xDC00 if paired else -1
                if code >= 0xDC00 or not 0 <= low < 0x400:
                    return -1
                code, at = 0x10000 + ((code - 0xD800) << 10) + low, at + 6
            more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
            to = put_byte(out, to, (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code)
            for shift in range(6 * more - 6, -1, -6):
                to = put_byte(out, to, 0x80 | code >> shift & 0x3F)
    return to


@kernel
def unquote(data: Bytes, starts: Ints, ends: Ints, out: Bytes, offsets: Ints) -> int:
    """The content of checked JSON strings. Any other value is copied."""
    to = 0
    for index in range(len(starts)):
        at, end = starts[index], ends[index]
        quoted = at < end and byte_at(data, at) == QUOTE
        offsets[index + 1] = to = (
            _unescape(data, at + 1, end - 1, out, to) if quoted else move(out, to, data, at, end - at)
        )
        if to < 0:
            return index
    return -1


@kernel
def unescape(data: Bytes, starts: Ints, ends: Ints, out: Bytes, offsets: Ints) -> int:
    """Of parts of checked JSON strings."""
    for index in range(len(starts)):
        offsets[index + 1] = _unescape(data, starts[index], ends[index], out, offsets[index])
        if offsets[index + 1] < 0:
            return index
    return -1


@kernel
def from_bytea(data: Bytes, starts: Ints, ends: Ints, out: Bytes, offsets: Ints) -> int:
    r"""SQL's two ways to write bytes: `\x` and hex digits, or text with `\\` and `\ooo`."""
    to = 0
    for index in range(len(starts)):
        at, end = starts[index], ends[index]
        is_hex = end - at >= 2 and byte_at(data, at) == BACKSLASH and byte_at(data, at + 1) == ord("x")
        at += 2 * is_hex
        while at < end:
            byte, length = byte_at(data, at), 1
            if is_hex:
                low = int(HEX_DIGITS[byte_at(data, at + 1)]) if at + 1 < end else -1
                byte, length = int(HEX_DIGITS[byte]) << 4 | low, 2
            elif byte == BACKSLASH and at + 1 < end and byte_at(data, at + 1) == BACKSLASH:
                length = 2
            elif byte == BACKSLASH:
                byte, length = 0, 4
                for place in range(at + 1, at + 4):
                    digit = byte_at(data, place) - ZERO if place < end else -1
                    byte = byte << 3 | (digit if digit < 8 else -1)
            if not 0 <= byte < 256:
                return index
            at, to = at + length, put_byte(out, to, byte)
        offsets[index + 1] = to
    return -1


@kernel
def from_base64(data: Bytes, starts: Ints, ends: Ints, out: Bytes, offsets: Ints) -> int:
    to = 0
    for index in range(len(starts)):
        start, end = starts[index], ends[index]
        if (end - start) & 3:
            return index
        while end > max(start, ends[index] - 2) and byte_at(data, end - 1) == ord("="):
            end -= 1
        bits = held = 0
        for at in range(start, end):
            sextet = int(_SEXTETS[byte_at(data, at)])
            if sextet < 0:
                return index
            bits, held = bits << 6 | sextet, held + 6
            if held >= 8:
                held -= 8
                to = put_byte(out, to, bits >> held & 0xFF)
        offsets[index + 1] = to
    return -1


@kernel
def widen(data: Bytes, offsets: Ints, width: int, big_and_signed: bool, out: Bytes) -> int:
    """Integers of any length as little-endian ones of `width` bytes. Returns the index of one too long, or -1."""
    for index in range(len(offsets) - 1):
        start, length = offsets[index], offsets[index + 1] - offsets[index]
        if length > width:
            return index
        fill = 0xFF if big_and_signed and length and byte_at(data, start) >= 0x80 else 0
        for place in range(width):
            at = start + (length - 1 - place if big_and_signed else place)
            out[index * width + place] = byte_at(data, at) if place < length else fill
    return -1
