"""Kernels for dates and times.

Every stored form becomes the server's *packed* one first: microseconds in the low 24 bits, then seconds (6 bits),
minutes (6), hours (5, or more for a TIME), day (5) and year * 13 + month.
"""

import numpy as np

from cdckit.model.buffers import big, little, plain, put_byte, put_digits
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.model.json_patch import COLON, DOT, MINUS, SPACE
from cdckit.sources.binlog.numbers import POWERS_OF_TEN

# Column type codes. The OLD ones predate MySQL 5.6; with a fraction they are MariaDB 5.3's.
OLD_TIMESTAMP, DATE, OLD_TIME, OLD_DATETIME, TIMESTAMP, DATETIME, TIME = 7, 10, 11, 12, 17, 18, 19

INVALID = -(2**63)  # a zero date, or a day that no calendar has
_MICROS = 1_000_000
_DAY = 86_400 * _MICROS
_DAYS_BEFORE_MONTH = np.array([0, 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365], np.int64)
_WHOLE_BYTES = {OLD_TIMESTAMP: 4, DATE: 3, TIMESTAMP: 4, DATETIME: 5, TIME: 3}
_OLD_BYTES = {OLD_TIME: (3, 4, 4, 5, 5, 5, 6), OLD_DATETIME: (8, 6, 6, 7, 7, 7, 8)}


def time_size(code: int, digits: int) -> int:
    return _OLD_BYTES[code][digits] if code in _OLD_BYTES else _WHOLE_BYTES[code] + (digits + 1) // 2


@helper
def _pack(months: int, day: int, hour: int, minute: int, second: int, micros: int) -> int:
    return ((months << 5 | day) << 17 | hour << 12 | minute << 6 | second) << 24 | micros


@helper
def _clock_micros(packed: int, hour_mask: int) -> int:
    seconds = (packed >> 36 & hour_mask) * 3600 + (packed >> 30 & 63) * 60 + (packed >> 24 & 63)
    return seconds * _MICROS + (packed & 0xFFFFFF)


@helper
def _epoch_micros(packed: int) -> int:
    year, month, day = (packed >> 46) // 13, (packed >> 46) % 13, packed >> 41 & 31
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    month_length = _DAYS_BEFORE_MONTH[month + 1] - _DAYS_BEFORE_MONTH[month] + int(leap and month == 2)
    if not (1 <= year <= 9999 and 1 <= day <= month_length):
        return INVALID
    past = year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 + _DAYS_BEFORE_MONTH[month] + int(leap and month > 2)
    return int(days + day - 719_163) * _DAY + _clock_micros(packed, plain(31))


@helper
def _read_packed(data: Bytes, at: int, code: int, digits: int, size: int) -> int:
    zero = plain(0)
    if code == DATE:
        value = little(data, at, size)
        return _pack((value >> 9) * 13 + (value >> 5 & 15), value & 31, zero, zero, zero, zero)
    if code == OLD_DATETIME and digits:
        value, micros = divmod(big(data, at, size) * POWERS_OF_TEN[6 - digits], _MICROS)
        days = value // 86_400
        return _pack(days // 32, days % 32, value // 3600 % 24, value // 60 % 60, value % 60, micros)
    if code == OLD_DATETIME:
        day, clock = divmod(little(data, at, size), 1_000_000)
        return _pack(
            day // 10_000 * 13 + day // 100 % 100, day % 100, clock // 10_000, clock // 100 % 100, clock % 100, zero
        )
    # One offset binary number spans the whole and the fractional bytes.
    fraction_bits = 8 * ((digits + 1) // 2)
    value = big(data, at, size) - (1 << 8 * size - 1)
    whole, fraction = abs(value) >> fraction_bits, abs(value) & (1 << fraction_bits) - 1
    magnitude = whole << 24 | fraction * POWERS_OF_TEN[6 - fraction_bits // 4]
    return int(-magnitude if value < 0 else magnitude)


@kernel
def read_times(data: Bytes, slots: Ints, code: int, digits: int, size: int, out: Ints, invalid: Ints) -> int:
    """Microseconds since 1970, or of a TIME. Count the INVALID ones, and keep their packed form in `invalid`."""
    count = 0
    for row in range(len(slots)):
        at, packed, value = slots[row] >> 32, 0, 0
        if not slots[row]:
            pass
        elif code == OLD_TIMESTAMP and not digits:
            value = little(data, at, size) * _MICROS or INVALID
        elif code in (OLD_TIMESTAMP, TIMESTAMP):
            unit = POWERS_OF_TEN[6 - (2 * (size - 4) if code == TIMESTAMP else digits)]
            value = big(data, at, plain(4)) * _MICROS + big(data, at + 4, size - 4) * unit or INVALID
        elif code == OLD_TIME and digits:
            value = big(data, at, size) * POWERS_OF_TEN[6 - digits] - 3_020_400 * _MICROS
        elif code == OLD_TIME:
            signed = little(data, at, size) << 40 >> 40
            seconds = abs(signed) // 10_000 * 3600 + abs(signed) // 100 % 100 * 60 + abs(signed) % 100
            value = (-seconds if signed < 0 else seconds) * _MICROS
        else:
            packed = _read_packed(data, at, code, digits, size)
            if code == TIME:
                value = _clock_micros(abs(packed), plain(1023)) * (-1 if packed < 0 else 1)
            else:
                value = _epoch_micros(packed)
        out[row] = value
        if value == INVALID:
            invalid[count] = packed
            count += 1
    return count


@helper
def put_time(out: Bytes, to: int, packed: int, code: int) -> int:
    """Write a packed DATE, TIME or DATETIME as the server prints it."""
    if packed < 0:
        to, packed = put_byte(out, to, plain(MINUS)), -packed
    months, hours = packed >> 46, packed >> 36 & (1023 if code == TIME else 31)
    parts = (
        months // 13,
        months % 13,
        packed >> 41 & 31,
        hours,
        packed >> 30 & 63,
        packed >> 24 & 63,
        packed & 0xFFFFFF,
    )
    separators = (MINUS, MINUS, SPACE, COLON, COLON, DOT, DOT)
    for index in range(3 if code == TIME else 0, 3 if code == DATE else 7):
        to = put_digits(out, to, parts[index], 4 if index == 0 else 6 if index == 6 else 2)
        to = put_byte(out, to, separators[index])
    return to - 1


@kernel
def write_times(packed: Ints, code: int, out: Bytes, offsets: Ints) -> None:
    """The zero date is left empty, so that it reads the same in every type."""
    for row in range(len(packed)):
        offsets[row + 1] = put_time(out, offsets[row], packed[row], code) if packed[row] else offsets[row]
