"""Let go of a table as soon as anything queues behind us.

Reading a table holds its metadata lock. DDL, LOCK TABLES and a backup's FLUSH TABLES wait for that, and every writer
then waits for them; on a table that is not InnoDB, writers wait for the read itself. Seeing other sessions takes a
privilege, so the watchdog joins the queue instead: if its own empty query is held up, so are the writers.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress

import pymysql
from pymysql import Connection

from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql_server.connection import DRIVER_ERRORS, ask, error_code, quoted, server_session
from cdckit.sources.mysql_server.snapshot.rows import hang_up

_PROBE_SECONDS = 0.1
_TABLES_PER_PROBE = 20  # a query on many more could run out of time with nothing in its way
_TIMED_OUT = (1969, 3024, 1317, 1205)


class Watchdog:
    """`holder` has the locks of `held`, and `reader` that of `reading`. Whichever is in the way is ended."""

    def __init__(self, connection: Connection, holder: Connection, reader: Connection) -> None:
        self.held: Sequence[TableName] = ()
        self.reading: Sequence[TableName] = ()
        self.gave_way = False
        self._connection, self._holder, self._reader = connection, holder, reader
        self._ids = {each: id_of(each) for each in (holder, reader)}
        self._in_use, self._closing = threading.Lock(), threading.Event()
        mariadb = server_session(connection).mariadb
        limit = (
            f"max_statement_time = {_PROBE_SECONDS}" if mariadb else f"max_execution_time = {_PROBE_SECONDS * 1e3:g}"
        )
        ask(connection, f"SET SESSION {limit}")
        self._thread = threading.Thread(target=self._watch, name="cdckit-watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def kill(self, session_id: int) -> None:
        """Any account may end its own sessions. Closing the socket would not end one that waits for a lock."""
        with self._in_use, suppress(*DRIVER_ERRORS):
            ask(self._connection, f"KILL CONNECTION {session_id}")

    def _watch(self) -> None:
        try:
            while not self._closing.wait(_PROBE_SECONDS):
                tables = [*self.reading, *self.held]
                parts = (
                    tables[start : start + _TABLES_PER_PROBE] for start in range(0, len(tables) + 1, _TABLES_PER_PROBE)
                )
                # Twice, since a busy server may be slow once.
                if any(self._is_held_up(part) and self._is_held_up(part) for part in parts):
                    self.gave_way = True
                    self.kill(self._ids[self._holder])
                    self.held = ()
                    if self._is_held_up(self.reading):
                        self.kill(self._ids[self._reader])
                        self.reading = ()
        except DRIVER_ERRORS:  # nothing may be held unwatched
            hang_up(self._holder)
            hang_up(self._reader)

    def _is_held_up(self, tables: Sequence[TableName]) -> bool:
        try:
            with self._in_use:
                ask(self._connection, " UNION ALL ".join(map(touch, tables)) or "DO 0")
        except pymysql.Error as error:
            if not self._connection.open:
                raise
            return error_code(error) in _TIMED_OUT
        return False


def touch(table: TableName) -> str:
    """A query that takes the table's locks and reads nothing. NOW() keeps it out of the query cache."""
    return f"SELECT NOW() FROM {quoted(table)} WHERE 0"


def id_of(connection: Connection) -> int:
    return int(ask(connection, "SELECT CONNECTION_ID()")[0][0])
