"""The type of a column that nothing describes, from every value that it has had. No value is ever rounded."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cdckit.model.buffers import from_strings
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.sources.feeds import codecs
from cdckit.sources.feeds.arrays import arrow
from cdckit.sources.feeds.codecs import Codec, Form
from cdckit.sources.feeds.tape import DOT, MINUS, QUOTE, ZERO, byte_at, is_digit

_BOOLEAN, _NUMBER, _NESTED, _FRACTION, _BEYOND_BIGINT, _BEYOND_DOUBLE = (1 << bit for bit in range(6))
# Strings: "NaN" and its kin; digits that could be base64; other numbers; and the rest.
_NOT_FINITE, _DIGITS, _NUMERAL, _WORDS = (1 << bit for bit in range(6, 10))
_TEXT = _DIGITS | _NUMERAL | _WORDS

_NAMED_NUMBERS = np.frombuffer(b'"NaN"      "NAN"      "Infinity" "-Infinity"', np.uint8).reshape(4, 11)
_SAFE_DIGITS, _DOUBLE_DIGITS = 15, 17


class Sightings(Struct, frozen=True):
    kinds: int = 0
    whole: int = 0  # the most digits before the point
    scale: int = 0  # and after it

    def __or__(self, other: "Sightings") -> "Sightings":
        return Sightings(self.kinds | other.kinds, max(self.whole, other.whole), max(self.scale, other.scale))

    @property
    def has_base64(self) -> bool:
        return bool(self.kinds & _WORDS)

    @property
    def has_numerals(self) -> bool:
        return bool(self.kinds & (_NUMERAL | _NUMBER))


@helper
def _names_a_number(data: Bytes, start: int, length: int) -> bool:
    for name in _NAMED_NUMBERS:
        at = 0
        while at < min(length, len(name)) and byte_at(data, start + at) == name[at]:
            at += 1
        if at == length:
            return True
    return False


@kernel
def _survey(data: Bytes, offsets: Ints, doubtful: Ints) -> tuple[int, int, int]:
    """`doubtful` gets the digits of each number that a double may or may not hold."""
    kinds = most_whole = most_scale = 0
    for index in range(len(offsets) - 1):
        start, end = offsets[index], offsets[index + 1]
        if start == end:
            continue
        first = byte_at(data, start)
        quoted = first == QUOTE
        if first >= ord("["):
            kinds |= _NESTED if first | 32 == ord("{") else _BOOLEAN
            continue
        at, end = start + quoted, end - quoted
        negative = byte_at(data, at) == MINUS
        at += negative
        begin, point, length, significant, digits, value = at, -1, 0, 0, 0, np.uint64(0)
        while at < end and (is_digit(byte_at(data, at)) or (byte_at(data, at) == DOT and point < 0)):
            if byte_at(data, at) == DOT:
                point = at
            elif length or byte_at(data, at) != ZERO:
                value, length = value * np.uint64(10) + np.uint64(byte_at(data, at) - ZERO), length + 1
                if byte_at(data, at) != ZERO:
                    significant, digits = length, int(np.int64(value))
            at += 1
        scale, integral = (at - point - 1 if point >= 0 else 0), point < 0 and at == end
        if begin < at < end - 1 and byte_at(data, at) | 32 == ord("e"):
            exponent, sign = 0, byte_at(data, at + 1)
            at += 1 + (sign == MINUS or sign == ord("+"))
            while at < end and is_digit(byte_at(data, at)):
                exponent, at = min(exponent * 10 + byte_at(data, at) - ZERO, 10**9), at + 1
            scale += exponent if sign == MINUS else -exponent
        if at == begin or at < end:
            kinds |= _NOT_FINITE if _names_a_number(data, start, end + 1 - start) else _WORDS
            continue
        if quoted:
            kinds |= _NUMERAL if negative or point >= 0 or (end - start - 1) & 3 else _DIGITS
        else:
            kinds |= _NUMBER
        if not integral:
            kinds |= _FRACTION
        elif length > 19 or value > np.uint64(2**63 - 1) + np.uint64(negative):
            kinds |= _BEYOND_BIGINT
        if significant > _DOUBLE_DIGITS or (length and not -324 < length - scale <= 309):
            kinds |= _BEYOND_DOUBLE
        elif significant > _SAFE_DIGITS or (length and not -307 < length - scale < 309):
            doubtful[index] = digits
        most_whole, most_scale = max(most_whole, length - scale if length else 0), max(most_scale, scale)
    return kinds, most_whole, most_scale


def sightings_of(literals: pa.Array, bounds: Sequence[int]) -> list[Sightings]:
    """Of the columns that lie end to end, between these bounds."""
    (data, offsets), doubtful = from_strings(literals), np.zeros(len(literals), np.int64)
    found = [Sightings(*_survey(data, offsets[at : end + 1], doubtful[at:end])) for at, end in pairwise(bounds)]
    for column, (at, end) in enumerate(pairwise(bounds)) if np.count_nonzero(doubtful) else ():
        long = at + np.flatnonzero(doubtful[at:end])
        if len(long) and not found[column].kinds & (_BEYOND_DOUBLE | _TEXT):
            doubles = codecs.unquoted(literals.take(arrow(long))).cast(pa.float64()).cast(pa.large_string())
            _survey(*from_strings(doubles), kept := np.zeros(len(long), np.int64))
            if (kept != doubtful[long]).any():
                found[column] |= Sightings(_BEYOND_DOUBLE)
    return found


def inferred(seen: Sightings) -> Codec:
    kinds = [kind for kind in (_BOOLEAN, _NUMBER, _TEXT) if seen.kinds & kind]
    if seen.kinds & _NESTED or len(kinds) > 1 or (kinds == [_BOOLEAN] and seen.kinds & _NOT_FINITE):
        return Codec("JSON", Form.JSON)
    if kinds == [_BOOLEAN]:
        return Codec("BOOLEAN")
    if kinds != [_NUMBER]:
        return codecs.TEXT
    return Codec("BIGINT") if not seen.kinds & (_FRACTION | _BEYOND_BIGINT | _NOT_FINITE) else numeric(seen)


def numeric(seen: Sightings) -> Codec:
    """For numbers of no declared precision: a decimal, else a double if that holds each of them, else text."""
    if not seen.kinds & _NOT_FINITE:
        for precision in (18, codecs.WIDEST_DECIMAL):
            if seen.whole + seen.scale <= precision:
                return Codec(f"DECIMAL({precision},{seen.scale})")
    return Codec("VARCHAR" if seen.kinds & (_BEYOND_DOUBLE | _TEXT) else "DOUBLE")


def has_non_finite(seen: Sightings) -> bool:
    return bool(seen.kinds & _NOT_FINITE)
