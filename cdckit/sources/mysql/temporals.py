"""Dates and times as the servers read them from a literal. Each reader raises ValueError where it is not sure."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from cdckit.sources.mysql.definitions import DataType, Session

_MYSQL_TRUNCATES = 1 << 32  # TIME_TRUNCATE_FRACTIONAL
_MARIADB_ROUNDS = 1 << 34  # TIME_ROUND_FRACTIONAL
_FIRST_WITH_OFFSETS = 80019
_SECOND = 1_000_000
_LONGEST_TIME = (839 * 3600 - 1) * _SECOND

_MARK = r"[!-/:-@\[-`{-~]"
_OFFSET = r"[+-]\d\d?:\d\d"
_DELIMITED = re.compile(
    rf"(\d{{4}}|\d\d){_MARK}(\d\d?){_MARK}(\d\d?)"
    rf"(?:(?:T| +)(\d\d?)(?:{_MARK}(\d\d?)(?:{_MARK}(\d\d?)(?:\.(\d*))?({_OFFSET})?)?)?)?",
    re.ASCII,
)
_PACKED = re.compile(r"(\d{4}|\d\d)(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)(?:\.(\d*))?)?()", re.ASCII)
_CLOCK = re.compile(r"(-?)(?:(\d\d?) (?=\d\d))?(\d+)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?", re.ASCII)
_PACKED_CLOCK = re.compile(r"(-?)(\d{1,7})(?:\.(\d*))?", re.ASCII)


def read_moment(text: str, numeric: bool, type: DataType, session: Session) -> str | None:
    """A DATE, DATETIME or TIMESTAMP. None is a date with a zero in it."""
    text = _pad_number(text) if numeric else text.strip(" ")
    if text == "0":
        return None
    match = _DELIMITED.fullmatch(text) or _PACKED.fullmatch(text)
    if not match:
        raise ValueError(text)
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fraction, offset = match[7] or "", match[8]
    if offset and (session.mariadb or session.version < _FIRST_WITH_OFFSETS):
        raise ValueError(text)
    if not month or not day:
        return None
    if len(match[1]) == 2:
        year = full_year(year)
    moment = datetime(year, month, day, hour, minute, second)
    if type.name == "date":
        if offset or (moment + timedelta(microseconds=_fraction(fraction, 0, session))).day != day:
            raise ValueError(text)
        return moment.date().isoformat()
    moment += timedelta(microseconds=_fraction(fraction, type.length, session))
    if type.name == "timestamp":
        return str(_in_utc(moment, time_zone(offset or session.time_zone)))
    if offset:
        moment = moment.replace(tzinfo=time_zone(offset)).astimezone(time_zone(session.time_zone))
    return str(moment.replace(tzinfo=None))


def read_time(text: str, type: DataType, session: Session) -> int:
    """A TIME, in microseconds."""
    text = text.strip(" ")
    if match := _PACKED_CLOCK.fullmatch(text):
        sign, packed, fraction = match.groups("")
        days, hours, minutes, seconds = 0, int(packed) // 10000, int(packed) // 100 % 100, int(packed) % 100
    elif (match := _CLOCK.fullmatch(text)) and (match[2] or match[4]):
        sign, fraction = match[1], match[6] or ""
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:5])
    else:
        raise ValueError(text)
    total = (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * _SECOND + _fraction(fraction, type.length, session)
    if minutes > 59 or seconds > 59 or total >= _LONGEST_TIME + (_SECOND if session.mariadb else 1):
        raise ValueError(text)
    return -total if sign else total


def full_year(year: int) -> int:
    """The year that two digits stand for."""
    return year + (2000 if year < 70 else 1900)


def time_zone(name: str | None) -> tzinfo:
    if name is None or name.upper() in ("SYSTEM", "LOCALTIME"):
        raise ValueError(name)
    if name.upper() == "UTC":
        return UTC
    if re.fullmatch(_OFFSET, name):
        hours, minutes = name[1:].split(":")
        return timezone(timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if name[0] == "-" else 1))
    try:
        return ZoneInfo(name)
    except (KeyError, OSError) as error:
        raise ValueError(name) from error


def has_fixed_offset(session: Session) -> bool:
    try:
        return isinstance(time_zone(session.time_zone), timezone)
    except ValueError:
        return False


def _in_utc(moment: datetime, zone: tzinfo) -> datetime:
    local = moment.replace(tzinfo=zone)
    if local.utcoffset() != local.replace(fold=1).utcoffset() or local.timestamp() < 1:
        raise ValueError(moment)  # skipped or repeated by a clock change, or before the type's range
    return local.astimezone(UTC)


def _pad_number(text: str) -> str:
    """Give a number the leading zeros of the shortest layout that it fits."""
    whole, point, fraction = text.partition(".")
    whole = whole.lstrip("0")
    if not whole:
        return "0" if not fraction.strip("0") else text
    if len(whole) in (7, 13):
        raise ValueError(text)  # the servers disagree on years of three digits
    return whole.zfill(6 if len(whole) <= 6 else 12 if len(whole) > 8 else 8) + point + fraction


def _fraction(digits: str, precision: int, session: Session) -> int:
    """Microseconds, which rounding may take to a whole second."""
    unit: int = 10 ** (6 - precision)
    rounds = session.sql_mode & _MARIADB_ROUNDS if session.mariadb else not session.sql_mode & _MYSQL_TRUNCATES
    microseconds = int(digits[:6].ljust(6, "0"))
    if rounds:
        microseconds += (digits[6:7] >= "5") + unit // 2  # twice, as the servers do
    return microseconds // unit * unit
