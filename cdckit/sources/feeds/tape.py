"""Kernels that check JSON text and list its values on a tape, without converting any of them.

The tape has a row per value, in the order of the text. A container's children follow it, and each row points past its
own descendants. A string that wraps a schema and its payload has one child: where its opening, up to the payload, was
first seen. Row 0 stands for a value that is not there.
The text must be followed by a zero byte and some slack.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from cdckit.model.buffers import little, plain, same_bytes, word
from cdckit.model.jit import Bytes, Ints, helper, kernel

Tape = NDArray[np.int32]

NAME, NAME_END, START, END, NEXT, KIND = range(6)
MISSING, NULL, BOOLEAN, NUMBER, STRING, ARRAY, OBJECT, NOISE = range(8)
WHOLE, CUT_SHORT, INVALID, TOO_DEEP, CROWDED = range(5)
AT, KEY, VALUE, PARTITION, OFFSET = range(5)  # of a framed record
IN_ARRAY, KEYED = range(2)  # what framing remembers of a file

DEEPEST = 1000
SCHEMAS_KEPT = 256

TAB, NEWLINE, RETURN, SPACE, QUOTE, COMMA, MINUS, DOT, ZERO, COLON, BACKSLASH = b'\t\n\r ",-.0:\\'
_PLUS, _BRACKET, _BRACKET_END, _BRACE, _E, _U = b"+[]{eu"
_NULL, _CAPITAL_NULL, _TRUE, _FALSE, _SCHEMA, _BOM, _PARTITION, _OFFSET = (
    int.from_bytes(text, "little")
    for text in (b"null", b"NULL", b"true", b"false", b'"schema', b"\xef\xbb\xbf", b"Partiti", b"Offset:")
)
WRAPPER_OPENS, PAYLOAD_OPENS = rb'"{\"schema\":', rb",\"payload\":"
_WRAPPER, _PAYLOAD, _PAYLOAD_END = (
    int.from_bytes(text, "little") for text in (WRAPPER_OPENS[:8], b"}" + PAYLOAD_OPENS[:7], PAYLOAD_OPENS[-8:])
)
_PAYLOAD_LENGTH = 1 + len(PAYLOAD_OPENS)
_ONES = 0x0101010101010101
_HIGH_BITS = -0x7F7F7F7F7F7F7F80
_ESCAPES = np.isin(np.arange(256), list(b'"\\/bfnrtu'))
HEX_DIGITS = np.array([int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else -1 for c in range(256)], np.int8)


@helper
def plain_bytes(data: Bytes, at: int) -> int:
    """How many of the next eight bytes come before a quote, a backslash or a control character."""
    eight = word(data, at)
    quotes, slashes = eight ^ (_ONES * QUOTE), eight ^ (_ONES * BACKSLASH)
    found = ((quotes - _ONES) | (slashes - _ONES) | (eight - _ONES * SPACE)) & ~eight & _HIGH_BITS
    return int(trailing_zeros(found) >> 3)


@helper
def byte_at(data: Bytes, at: int) -> int:
    return int(data[np.uint64(at)])  # unsigned, which spares the test for a negative index


@helper
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@helper
def is_space(byte: int) -> bool:
    return byte <= SPACE and (byte == SPACE or byte == NEWLINE or byte == TAB or byte == RETURN)  # noqa: SIM109


@helper
def _skip_space(data: Bytes, at: int) -> int:
    while is_space(byte_at(data, at)):
        at += 1
    return at


# The readers below return where their token ends, or the complement of where it goes wrong.


@helper
def _string(data: Bytes, at: int) -> int:
    at += 1
    while True:
        length = plain_bytes(data, at)
        at += length
        if length < 8:
            if byte_at(data, at) == QUOTE:
                return at + 1
            if byte_at(data, at) != BACKSLASH:
                return ~at
            if not _ESCAPES[byte_at(data, at + 1)]:
                return ~(at + 1)
            at += 2
            for digit in range(at, at + 4 * (byte_at(data, at - 1) == _U)):
                if HEX_DIGITS[byte_at(data, digit)] < 0:
                    return ~digit


@helper
def _digits(data: Bytes, start: int) -> int:
    at = start
    while is_digit(byte_at(data, at)):
        at += 1
    return at if at > start else ~at


@helper
def _number(data: Bytes, at: int) -> int:
    at += byte_at(data, at) == MINUS
    at = at + 1 if byte_at(data, at) == ZERO else _digits(data, at)
    if at >= 0 and byte_at(data, at) == DOT:
        at = _digits(data, at + 1)
    if at >= 0 and byte_at(data, at) | 32 == _E:
        at = _digits(data, at + 1 + (byte_at(data, at + 1) == _PLUS or byte_at(data, at + 1) == MINUS))
    return at


@helper
def _keyword(data: Bytes, at: int) -> int:
    four = word(data, at) & 0xFFFFFFFF
    if four == _NULL or four == _TRUE:  # noqa: SIM109
        return at + 4
    if word(data, at) & 0xFFFFFFFFFF == _FALSE:
        return at + 5
    while byte_at(data, at) >= ord("a"):
        at += 1
    return ~at


@helper
def _known_schema(data: Bytes, at: int, end: int, schemas: Ints) -> int:
    """Embedded schemas are most of a feed's bytes and seldom differ, so each is read once and then only compared."""
    for slot in range(1, 2 * min(schemas[0], SCHEMAS_KEPT), 2):
        if at + schemas[slot + 1] <= end and same_bytes(data, schemas[slot], at, schemas[slot + 1]):
            return slot
    return 0


@helper
def _remember(schemas: Ints, start: int, end: int) -> int:
    slot = int(1 + 2 * (schemas[0] % SCHEMAS_KEPT))
    schemas[slot], schemas[slot + 1] = start, end - start
    schemas[0] += 1
    return slot


@helper
def _wrapper(data: Bytes, start: int, end: int, schemas: Ints) -> tuple[int, int]:
    """Read a string that begins with a schema, as kcat writes one. Returns its end, and its opening's slot or 0."""
    slot = _known_schema(data, start, end, schemas)
    if slot:
        return _string(data, start + schemas[slot + 1] - 1), slot
    stop = _string(data, start)
    for at in range(start, stop - _PAYLOAD_LENGTH):
        if word(data, at) == _PAYLOAD and word(data, at + _PAYLOAD_LENGTH - 8) == _PAYLOAD_END:
            return stop, _remember(schemas, start, at + _PAYLOAD_LENGTH)
    return stop, 0


@kernel
def _value(data: Bytes, at: int, end: int, tape: Tape, count: int, stack: Ints, schemas: Ints) -> tuple[int, int, int]:
    """Returns the outcome, the end and the tape's new length."""
    depth = name = name_end = schema = closer = plain(0)
    while True:
        at = _skip_space(data, at)
        byte, node, start, opened = byte_at(data, at), np.uint64(count), at, False
        count += 1
        if byte == QUOTE and depth == 1 and word(data, at) == _WRAPPER:
            kind, (at, slot) = STRING, _wrapper(data, at, end, schemas)
            if slot:
                tape[count, START], tape[count, END] = schemas[slot], schemas[slot] + schemas[slot + 1]
                count += 1
        elif byte == QUOTE:
            kind, at = STRING, _string(data, at)
        elif byte | 32 == _BRACE:
            kind, slot = OBJECT if byte == _BRACE else ARRAY, 0
            if depth == 1 and byte == _BRACE and name_end - name == 8 and little(data, name, plain(7)) == _SCHEMA:
                schema, slot = count - 1, _known_schema(data, at, end, schemas)
            if slot:
                start, at = schemas[slot], at + schemas[slot + 1]
                tape[node, END] = start + schemas[slot + 1]
            elif depth == DEEPEST:
                return TOO_DEEP, at, count
            else:
                stack[depth], closer = count - 1, byte + 2
                depth += 1
                at = _skip_space(data, at + 1)
                opened = byte_at(data, at) != closer
        elif byte >= ord("a"):
            kind, at = NULL if byte == ord("n") else BOOLEAN, _keyword(data, at)
        else:
            kind, at = NUMBER, _number(data, at)
        if at < 0:
            return INVALID, ~at, count
        tape[node, NAME], tape[node, NAME_END], tape[node, START] = name, name_end, start
        tape[node, NEXT], tape[node, KIND] = count, kind
        if kind < ARRAY:
            tape[node, END] = at
        while not opened:
            if depth == 0:
                return WHOLE, at, count
            at = _skip_space(data, at) + 1
            opened = byte_at(data, at - 1) == COMMA
            if not opened:
                if byte_at(data, at - 1) != closer:
                    return INVALID, at - 1, count
                depth -= 1
                parent = stack[depth]
                tape[parent, END], tape[parent, NEXT] = at, count
                if parent == schema and depth:
                    _remember(schemas, int(np.int64(tape[parent, START])), at)
                if depth:
                    closer = byte_at(data, tape[stack[depth - 1], START]) + 2
        name = name_end = 0
        if closer != _BRACKET_END:
            name = _skip_space(data, at)
            name_end = _string(data, name) if byte_at(data, name) == QUOTE else ~name
            if name_end < 0:
                return INVALID, ~name_end, count
            at = _skip_space(data, name_end) + 1
            if byte_at(data, at - 1) != COLON:
                return INVALID, at - 1, count


@kernel
def parse_each(data: Bytes, offsets: Ints, tape: Tape, stack: Ints, schemas: Ints, roots: Ints) -> tuple[int, int]:
    """Read texts that lie end to end; an empty one is missing. Returns the outcome and the text that it concerns."""
    count = plain(1)
    for index in range(len(roots)):
        start, end = offsets[index], offsets[index + 1]
        roots[index] = count if start < end else 0
        if start < end:
            following, data[end] = data[end], 0
            outcome, at, count = _value(data, start, end, tape, count, stack, schemas)
            if outcome == WHOLE and _skip_space(data, at) != end:
                outcome = INVALID
            data[end] = following
            if outcome != WHOLE:
                return outcome, index
    return WHOLE, 0


@helper
def _last_number(data: Bytes, start: int, end: int) -> int:
    value = 0
    for at in range(start, end):
        value = value * 10 + byte_at(data, at) - ZERO if is_digit(byte_at(data, at)) else 0
    return value


@kernel
def frame(
    data: Bytes,
    at: int,
    end: int,
    final: bool,
    habits: Ints,
    tape: Tape,
    count: int,
    stack: Ints,
    schemas: Ints,
    records: Ints,
) -> tuple[int, int, int, int]:
    """Find the records of a saved feed: JSON values, alone or in one array, or as the last of a line's tabbed fields.

    Returns the outcome, where the first record that was not taken starts, the tape's length and the records found.
    """
    found = 0
    while True:
        start = at = _skip_space(data, at)
        if at >= end:
            return WHOLE, end, count, found
        byte = byte_at(data, at)
        if little(data, at, plain(3)) == _BOM:
            at += 3
            continue
        if habits[IN_ARRAY] and (byte == COMMA or byte == _BRACKET_END):  # noqa: SIM109
            habits[IN_ARRAY], at = byte == COMMA, at + 1
            continue
        if byte == _BRACKET and not habits[IN_ARRAY] and not habits[KEYED]:
            first = _skip_space(data, at + 1)
            if data[first] == _BRACE or data[first] == _BRACKET_END or data[first] == ord("n"):  # else it is a key
                habits[IN_ARRAY], at = 1, first
                continue
        key, value, partition, offset, added, fields = 0, 0, -1, -1, count, 0
        while True:
            fields += 1
            if byte_at(data, at) | 32 == _BRACE or (word(data, at) & 0xFFFFFFFF == _NULL and data[at + 4] < ord("a")):
                if key:
                    return CROWDED, start, count, found
                key, value = value, added
                outcome, at, added = _value(data, at, end, tape, added, stack, schemas)
                if outcome != WHOLE:
                    return CUT_SHORT if at >= end else outcome, start, count, found
            else:
                field = at
                while at < end and data[at] != TAB and data[at] != NEWLINE and data[at] != RETURN:
                    at += 1
                if at >= end:
                    return CUT_SHORT, start, count, found
                if little(data, field, plain(7)) == _PARTITION:
                    partition = _last_number(data, field, at)
                elif little(data, field, plain(7)) == _OFFSET:
                    offset = _last_number(data, field, at)
                if data[at] == TAB:
                    if value and tape[value, KIND] == OBJECT and at > field:
                        return CROWDED, start, count, found
                    value = 0
                elif at == field:  # a key with an empty value, or just a stray tab
                    if value and (habits[KEYED] or tape[value, KIND] != OBJECT):
                        key, value = value, 0
                elif fields > 1 and at - field == 4 and little(data, field, plain(4)) == _CAPITAL_NULL:
                    key, value = value, 0
                else:
                    tape[added, START], tape[added, END], tape[added, KIND] = start, at, NOISE
                    key, value, added = 0, added, added + 1
            if data[at] != TAB or habits[IN_ARRAY]:
                break
            at += 1
        if at >= end and (not final or (habits[KEYED] and not key)):
            return CUT_SHORT, start, count, found
        if key:
            habits[KEYED] = 1
        for column, fact in enumerate((start, key, value, partition, offset)):
            records[5 * found + column] = fact
        found, count = found + 1, added
