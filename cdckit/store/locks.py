"""File locks, taken through SQLite so that they work alike on every platform and end with the process."""

import sqlite3
import weakref
from pathlib import Path


class Lock:
    """Held until released or garbage-collected."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.release = weakref.finalize(self, connection.close)


def acquire(path: Path, *, exclusive: bool, wait: float = 0) -> Lock | None:
    """Return None if someone else's lock is in the way."""
    connection = sqlite3.connect(path, timeout=wait, isolation_level=None, check_same_thread=False)
    lock = Lock(connection)
    try:
        if exclusive:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        else:
            connection.executescript("BEGIN; SELECT * FROM sqlite_schema")
    except sqlite3.OperationalError as error:
        lock.release()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock
