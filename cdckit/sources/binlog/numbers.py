"""Kernels for integers and packed decimals."""

import numpy as np

from cdckit.model.buffers import big, little, plain, put_byte, put_digits, shift_right
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.model.json_patch import DOT, MINUS, ZERO

# A decimal is groups of nine digits, with a shorter group at each end.
_GROUP_BYTES = np.array([0, 1, 1, 2, 2, 3, 3, 4, 4, 4], np.int64)
POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)


def decimal_size(precision: int, scale: int) -> int:
    return sum(4 * (digits // 9) + int(_GROUP_BYTES[digits % 9]) for digits in (precision - scale, scale))


@kernel
def read_integers(data: Bytes, slots: Ints, width: int, big_endian: bool, out: Ints) -> None:
    """The bits of each value, with no sign extension."""
    for row in range(len(slots)):
        at = slots[row] >> 32
        out[row] = big(data, at, width) if big_endian else little(data, at, width)


@helper
def _next_group(data: Bytes, start: int, at: int, left: int, scale: int) -> tuple[int, int, int]:
    """With `left` digits to go, read a group: its value, its digits, and the position after it."""
    digits = (left - scale - 1) % 9 + 1 if left > scale else min(left, 9)
    width = _GROUP_BYTES[digits]
    group = big(data, at, width) ^ (0x80 << 8 * width - 8 if at == start else 0)
    if data[start] < 0x80:
        group ^= (1 << 8 * width) - 1
    if group >= POWERS_OF_TEN[digits]:
        raise ValueError("a DECIMAL has an impossible digit")
    return group, digits, at + width


@kernel
def read_decimals(data: Bytes, slots: Ints, precision: int, scale: int, out: Ints) -> None:
    """Unscaled values, in as many 64-bit words as `out` has columns: one or two."""
    for row in range(len(slots)):
        start = at = slots[row] >> 32
        low = high = 0
        left = precision if slots[row] else 0
        while left:
            group, digits, at = _next_group(data, start, at, left, scale)
            factor = POWERS_OF_TEN[digits]
            lower = (low & 0xFFFFFFFF) * factor + group
            upper = shift_right(low, 32) * factor + (lower >> 32)
            low, high = upper << 32 | lower & 0xFFFFFFFF, high * factor + (upper >> 32)
            left -= digits
        if data[start] < 0x80:
            low, high = -low, ~high + int(low == 0)
        out[row, 0] = low
        if out.shape[1] == 2:
            out[row, 1] = high


@helper
def put_decimal(out: Bytes, to: int, data: Bytes, start: int, precision: int, scale: int) -> int:
    if data[start] < 0x80:
        to = put_byte(out, to, plain(MINUS))
    at, left, first = start, precision, to
    while True:
        if left == scale:
            if to == first:
                to = put_byte(out, to, plain(ZERO))
            if scale:
                to = put_byte(out, to, plain(DOT))
        if left <= 0:
            return to
        group, digits, at = _next_group(data, start, at, left, scale)
        if group or to > first:
            to = put_digits(out, to, group, digits if to > first else 1)
        left -= digits


@kernel
def write_decimals(data: Bytes, slots: Ints, precision: int, scale: int, out: Bytes, offsets: Ints) -> None:
    to = 0
    for row in range(len(slots)):
        if slots[row]:
            to = put_decimal(out, to, data, slots[row] >> 32, precision, scale)
        offsets[row + 1] = to
