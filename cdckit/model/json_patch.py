"""Apply patches to JSON documents as text, so that no number or string is parsed and printed again.

Documents are spelt as MySQL prints them: `{"a": 1, "bb": [1, 2]}`, with keys by length and then by bytes. A patch is a
list of lines, each an operation (`R`eplace, `I`nsert or `D`elete), a path such as `$.a[last]`, a tab and a value.
"""

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import allocate, from_strings, move, plain, put_byte, to_strings
from cdckit.model.jit import Bytes, Ints, helper, kernel

REPLACE, INSERT, DELETE = b"RID"
QUOTE, BACKSLASH, COMMA, SPACE, COLON, TAB, NEWLINE, DOT, MINUS, ZERO, NINE = b'"\\, :\t\n.-09'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
_LAST, _UNICODE = b"lu"

SHORT_ESCAPES = np.zeros(256, np.uint8)  # a byte's letter after a backslash
SHORT_ESCAPES[list(b'"\\\b\f\n\r\t')] = list(b'"\\bfnrt')
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[SHORT_ESCAPES[SHORT_ESCAPES > 0]] = np.flatnonzero(SHORT_ESCAPES)


@helper
def _skip_string(text: Bytes, at: int) -> int:
    at += 1
    while text[at] != QUOTE:
        at += 2 if text[at] == BACKSLASH else 1
    return at + 1


@helper
def _skip_value(text: Bytes, at: int, stop: int) -> int:
    depth = 0
    while at < stop:
        byte = text[at]
        closes = byte in (CLOSE_OBJECT, CLOSE_ARRAY)
        if depth == 0 and (closes or byte == COMMA):
            break
        depth += int(byte in (OPEN_OBJECT, OPEN_ARRAY)) - int(closes)
        at = _skip_string(text, at) if byte == QUOTE else at + 1
    return at


@helper
def _key_byte(text: Bytes, at: int) -> tuple[int, int]:
    if text[at] != BACKSLASH:
        return int(text[at]), at + 1
    if text[at + 1] != _UNICODE:
        return int(_UNESCAPED[text[at + 1]]), at + 2
    low = int(text[at + 5])  # only control characters are spelt \u00XX
    return (int(text[at + 4]) - ZERO) * 16 + (low - ZERO if low <= NINE else (low & 7) + 9), at + 6


@helper
def _compare_keys(left: Bytes, at: int, stop: int, right: Bytes, other: int, other_stop: int) -> int:
    order = 0
    while at < stop and other < other_stop:
        byte, at = _key_byte(left, at)
        other_byte, other = _key_byte(right, other)
        order = order or byte - other_byte
    return 1 if at < stop else -1 if other < other_stop else order


@helper
def _find_member(doc: Bytes, at: int, stop: int, path: Bytes, key: int, key_stop: int) -> tuple[int, int]:
    """Where the member starts, or would; and where its value starts, or -1."""
    at += 1
    while doc[at] != CLOSE_OBJECT:
        at += 2 * int(doc[at] == COMMA)
        name_stop = _skip_string(doc, at)
        order = _compare_keys(doc, at + 1, name_stop - 1, path, key, key_stop)
        if order >= 0:
            return at, -1 if order else name_stop + 2
        at = _skip_value(doc, name_stop + 2, stop)
    return at, -1


@helper
def _find_element(doc: Bytes, at: int, stop: int, index: int) -> tuple[int, int]:
    """Where the element starts (past the end, the closing bracket), and how many come before it."""
    at += 1
    count = 0
    while doc[at] != CLOSE_ARRAY and count != index:
        at = max(_skip_value(doc, at, stop), at + 1)
        at += 2 * int(doc[at] == COMMA)
        count += 1
    return at, count


@helper
def _follow(doc: Bytes, value: int, stop: int, path: Bytes, at: int) -> tuple[int, int, int, int, int]:
    """Walk a path. Return the item's start, its value's start or -1, the last leg's key if any, and the path's end."""
    item, key, key_stop = value, 0, 0
    while path[at] != TAB:
        if value < 0:
            raise ValueError("a JSON patch names a path that its document lacks")
        if path[at] == DOT:
            if doc[value] != OPEN_OBJECT:
                raise ValueError("a JSON patch names a path that its document lacks")
            key = at = at + 1
            if path[at] == QUOTE:
                at = _skip_string(path, at)
                key, key_stop = key + 1, at - 1
            else:
                while path[at] not in (DOT, OPEN_ARRAY, TAB):
                    at += 1
                key_stop = at
            item, value = _find_member(doc, value, stop, path, key, key_stop)
            continue
        from_end, index, key = path[at + 1] == _LAST, 0, 0
        while path[at] != CLOSE_ARRAY:
            if ZERO <= path[at] <= NINE:
                index = index * 10 + int(path[at]) - ZERO
            at += 1
        at += 1
        if doc[value] == OPEN_ARRAY:  # anything else stands for an array of itself alone
            if from_end:
                index = max(_find_element(doc, value, stop, plain(-1))[1] - 1 - index, 0)
            item = _find_element(doc, value, stop, index)[0]
            value = -1 if doc[item] == CLOSE_ARRAY else item
    return item, value, key, key_stop, at


@helper
def _apply_line(doc: Bytes, start: int, stop: int, patch: Bytes, line: int) -> tuple[int, int]:
    """Edit doc[start:stop] in place; return its new end and the next line."""
    item, value, key, key_stop, given = _follow(doc, start, stop, patch, line + 2)
    given = given_stop = given + 1
    while patch[given_stop] != NEWLINE:
        given_stop += 1
    length = given_stop - given
    if patch[line] == INSERT and not (key and value >= 0):
        last = doc[item] in (CLOSE_OBJECT, CLOSE_ARRAY)
        alone = last and doc[item - 1] in (OPEN_OBJECT, OPEN_ARRAY)
        size = length + (key_stop - key + 4 if key else 0) + (0 if alone else 2)
        stop = move(doc, item + size, doc, item, stop - item)
        if not alone:
            separator = item if last else item + size - 2
            doc[separator], doc[separator + 1] = COMMA, SPACE
            item += 2 * int(last)
        if key:
            item = move(doc, put_byte(doc, item, plain(QUOTE)), patch, key, key_stop - key)
            doc[item], doc[item + 1], doc[item + 2] = QUOTE, COLON, SPACE
            item += 3
        move(doc, item, patch, given, length)
        return stop, given_stop + 1
    if value < 0:
        raise ValueError("a JSON patch names a path that its document lacks")
    rest = _skip_value(doc, value, stop)
    if patch[line] == DELETE:
        if doc[rest] == COMMA:
            rest += 2
        elif doc[item - 1] == SPACE:
            item -= 2
        return move(doc, item, doc, rest, stop - rest), given_stop + 1
    stop = move(doc, value + length, doc, rest, stop - rest)
    move(doc, value, patch, given, length)
    return stop, given_stop + 1


@kernel
def _apply_all(text: Bytes, bounds: Ints, bases: Ints, out: Bytes, offsets: Ints, done: int) -> int:
    """Work from row `done` until `out` is full; return how many rows are done."""
    for row in range(done, len(bases)):
        start, base, line = offsets[row], bases[row], bounds[row]
        size = bounds[row + 1] - line
        if start + 2 * size + (offsets[base + 1] - offsets[base] if base >= 0 else 0) > len(out):
            return row
        if base < 0:
            stop = move(out, start, text, line, size)
        else:
            stop = move(out, start, out, offsets[base], offsets[base + 1] - offsets[base])
            while line < bounds[row + 1]:
                stop, line = _apply_line(out, start, stop, text, line)
        offsets[row + 1] = stop
    return len(bases)


def apply_patches(texts: pa.Array, bases: Ints) -> pa.Array:
    """Where `bases` gives an earlier row, the text is a patch to that row's result. Elsewhere it is a document.

    Raises ValueError or IndexError if a patch does not fit. NULLs come back empty.
    """
    text, bounds = from_strings(texts)
    out, offsets, done = allocate(2 * len(text)), np.zeros(len(bases) + 1, np.int64), 0
    while (done := _apply_all(text, bounds, bases, out, offsets, done)) < len(bases):
        out = np.concatenate([out, allocate(len(out))])
    return to_strings(out, offsets, pa.large_string())
