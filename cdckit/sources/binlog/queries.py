"""Read a query event: its text, and the settings that it ran under."""

from functools import lru_cache
from typing import NamedTuple

from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.fields import Cursor
from cdckit.sources.mysql import charsets
from cdckit.sources.mysql.definitions import Session

_OPTIONS, _SQL_MODE, _CHARSETS, _TIME_ZONE, _CATALOG, _INVOKER, _DATABASES = 0, 1, 4, 5, 6, 11, 12
_EXPLICIT_TIMESTAMPS, _DDL_XID, _MARIADB_ALTER_PHASE = 16, 17, 130
_SIZES = {
    0: 4,
    1: 8,
    3: 4,
    4: 6,
    7: 2,
    8: 2,
    9: 8,
    10: 4,
    13: 3,
    16: 1,
    17: 8,
    18: 2,
    19: 1,
    20: 1,
    128: 3,
    129: 8,
    130: 1,
}
_THREAD_SPECIFIC = 0x04
_TOO_MANY_DATABASES = 254
_MARIADB_EXPLICIT_TIMESTAMPS = 1 << 24
_ALTER_STARTED_OR_UNDONE = 0x02 | 0x08


class Query(NamedTuple):
    text: str
    session: Session
    took_effect: bool  # for certain; MySQL also logs a CREATE ... IF NOT EXISTS that did nothing
    failed: bool
    temporary: bool  # it used a temporary table, which may have the name of a real one


def parse_query(body: bytes, event_type: int, flags: int, format: ev.Format) -> Query | None:
    """None for the phases of a MariaDB ALTER that change nothing. Raises IndexError if the event is damaged."""
    cursor = Cursor(body, 8)
    database_length, error, status_length = cursor.integer(1), cursor.integer(2), cursor.integer(2)
    cursor.take(13 if event_type == ev.LOAD_QUERY else 0)
    status = _read_status(cursor.take(status_length))
    if int.from_bytes(status.get(_MARIADB_ALTER_PHASE, b"")) & _ALTER_STARTED_OR_UNDONE:
        return None
    settings = tuple(status.get(key, b"") for key in (_OPTIONS, _SQL_MODE, _CHARSETS, _TIME_ZONE, _EXPLICIT_TIMESTAMPS))
    session, charset = _session(cursor.take(database_length + 1)[:-1], format.mariadb, format.version, *settings)
    return Query(
        charsets.decode(cursor.rest(), charset),
        session,
        format.mariadb or _DDL_XID in status,
        error != 0,
        bool(flags & _THREAD_SPECIFIC),
    )


def _read_status(block: bytes) -> dict[int, bytes]:
    cursor, status = Cursor(block), {}
    while cursor:
        key = cursor.integer(1)
        if key in _SIZES:
            status[key] = cursor.take(_SIZES[key])
        elif key in (_TIME_ZONE, _CATALOG, _INVOKER):
            for _ in range(2 if key == _INVOKER else 1):
                status[key] = cursor.take(cursor.integer(1))
        elif key == _DATABASES:
            for _ in range(cursor.integer(1) % _TOO_MANY_DATABASES):
                cursor.terminated()
        else:
            break  # its size is not known; servers write newer variables last for this reason
        if key == _MARIADB_ALTER_PHASE:
            break
    return status


@lru_cache(maxsize=256)
def _session(
    database: bytes, mariadb: bool, version: int, options: bytes, mode: bytes, ids: bytes, zone: bytes, explicit: bytes
) -> tuple[Session, str | None]:
    client, server = (int.from_bytes(ids[at : at + 2], "little") for at in (0, 4))
    if mariadb:
        explicit_timestamps = bool(int.from_bytes(options, "little") & _MARIADB_EXPLICIT_TIMESTAMPS)
    else:
        explicit_timestamps = bool(explicit[0]) if explicit else version >= 80000
    session = Session(
        database.decode(errors="replace"),
        mariadb,
        version,
        int.from_bytes(mode, "little"),
        charsets.collation_name(server, mariadb),
        zone.decode(errors="replace") or None,
        explicit_timestamps,
    )
    return session, charsets.charset_of(client, mariadb)
