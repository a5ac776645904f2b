"""Points in a source's history, as users write them and as cdckit shows them."""

import datetime as dt
import re
from dataclasses import dataclass

from cdckit.model.errors import BadQuery
from cdckit.model.timeline import RANKS, STEPS, Notation, Source

Point = dt.datetime | dt.date | str | int

OFFSET_BITS = 36  # a file:offset commit is the file's number above this many bits of offset
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FILE_OFFSET = re.compile(r"(?:.*[/\\])?(.+)\.(\d+):(\d+)(?:@(\d{1,6}))?")
_MYSQL_GTIDS = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})((?::\w+(?:-\d+)?)+)")
_HLC = re.compile(r"(\d{18,19})(?:\.(\d{10}))?")
_LSN = re.compile(r"([0-7]?[0-9A-Fa-f]{1,7})/([0-9A-Fa-f]{1,8})")
_MARIADB_GTID = re.compile(r"\d+-\d+-\d+")


@dataclass(frozen=True, slots=True)
class Instant:
    micros: int


@dataclass(frozen=True, slots=True)
class FileOffset:
    log_name: str
    commit: int
    log: int = 0  # which of a source's logs, counted from 1, if the point says


@dataclass(frozen=True, slots=True)
class Transactions:
    """The latest of these transactions: one id, or the ends of a GTID set's ranges."""

    ids: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Hlc:
    nanos: int
    logical: int


def parse_point(point: Point) -> Instant | FileOffset | Transactions | Hlc:
    if isinstance(point, dt.date):
        return Instant(to_micros(point))
    text = str(point).strip()
    if match := _FILE_OFFSET.fullmatch(text):
        return FileOffset(
            match[1], file_commit(int(match[2]), min(int(match[3]), 2**OFFSET_BITS - 1)), int(match[4] or 0)
        )
    if ids := _gtids(text.lower()):
        return Transactions(ids)
    if match := _HLC.fullmatch(text):
        return Hlc(int(match[1]), int(match[2] or 0))
    try:
        return Instant(to_micros(dt.datetime.fromisoformat(re.sub(r"\s*(UTC|Z)$", "Z", text.upper()))))
    except ValueError:
        raise BadQuery(
            f"{point!r} is not a point. Give an ISO time such as '2027-01-02 14:00+01:00' (UTC if it has no zone), "
            "a GTID, an HLC, or a position such as 'binlog.000042:1567'."
        ) from None


def parse_lsn(text: str) -> int | None:
    match = _LSN.fullmatch(text)
    return int(match[1], 16) << 32 | int(match[2], 16) if match else None


def show_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def is_time(point: Point) -> bool:
    return isinstance(point, dt.date) or bool(_ISO_DATE.match(str(point).strip()))


def _gtids(text: str) -> tuple[str, ...]:
    ids = []
    for part in re.split(r"\s*,\s*", text):
        if _MARIADB_GTID.fullmatch(part) and not _ISO_DATE.fullmatch(part):
            ids.append(part)
        elif match := _MYSQL_GTIDS.fullmatch(part):
            origin = match[1]
            for item in match[2][1:].split(":"):
                if item[0].isdigit():
                    ids.append(f"{origin}:{item.rpartition('-')[2]}")
                else:
                    origin = f"{match[1]}:{item}"
        else:
            return ()
    return tuple(ids)


def split_id(txn: str) -> tuple[str, int]:
    """A transaction id's prefix, and the number that it ends in."""
    prefix = txn.rstrip("0123456789")
    return prefix, int(txn[len(prefix) :] or 0)


def to_micros(moment: dt.date) -> int:
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    return (moment.replace(tzinfo=moment.tzinfo or dt.UTC) - EPOCH) // _MICROSECOND


def to_datetime(micros: int | None) -> dt.datetime | None:
    return None if micros is None else EPOCH + micros * _MICROSECOND


def show_time(micros: int | None) -> str:
    return str(to_datetime(micros)).replace("+00:00", " UTC")


def file_commit(number: int, offset: int) -> int:
    return (number << OFFSET_BITS) + offset


def show_position(source: Source, seq: int) -> str:
    if source.notation == Notation.HLC:
        return f"{seq // STEPS}.{seq % STEPS // RANKS:010d}"
    if source.notation == Notation.LSN:
        return show_lsn(seq // STEPS)
    if source.notation == Notation.LISTED:
        unlisted = dict(source.landmarks).get(seq // STEPS, f"_seq {seq}")
        return next((c.position for c in source.schema_changes if c.seq == seq and c.position), unlisted)
    number, offset = divmod(seq // STEPS, 2**OFFSET_BITS)
    log = next((log for log in source.successors[::-1] if log.first <= number), source.logs[0])
    return f"{log.log_name}.{number - log.shift:06d}:{offset}"
