"""Start a transaction whose view is that of a known binlog position.

FLUSH TABLES WITH READ LOCK is never used: behind one long query it stalls the whole server, even after it is killed.
Nor are two tables ever locked at once: the server would end the resulting deadlock by rolling back the writer.
"""

import threading
import time
from collections.abc import Callable

from pymysql import Connection

from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql_server.connection import (
    LogPosition,
    Rows,
    ask,
    log_end,
    quoted,
    server_session,
    status_statement,
)
from cdckit.sources.mysql_server.snapshot.watchdog import Watchdog, id_of

LOCK_SECONDS = 0.4  # of waiting for a lock and holding it, together

START = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"

_PAUSE_SECONDS = 0.001
_ANONYMOUS = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'"
_OWNED = "SELECT LENGTH(@@global.gtid_owned)"


def ask_all(connection: Connection, *statements: str) -> list[Rows]:
    """In one round trip, so that the server runs them back to back."""
    with connection.cursor() as cursor:
        cursor.execute("; ".join(statements))
        results = [list(cursor.fetchall())]
        while cursor.nextset():
            results.append(list(cursor.fetchall()))
    return results


def pin_without_lock(reader: Connection, seconds: float) -> LogPosition | None:
    """For InnoDB. None if the server was never between commits in that time.

    MariaDB tells the position. On MySQL a transaction is logged first and visible later, and in between it counts as
    owning its GTID or as anonymous. So if the log ends at P, nothing is in between, the view is then made, and the log
    still ends at P, the view is that of P.
    """
    if server_session(reader).mariadb:
        status: dict[str, str] = dict(ask_all(reader, START, "SHOW STATUS LIKE 'binlog\\_snapshot\\_%'")[1])
        file, offset = status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"])
        gtids = ask(reader, f"SELECT BINLOG_GTID_POS({reader.escape(file)}, {offset})")[0][0]
        return LogPosition.of(file, offset, True, gtids or "")
    deadline, end = time.monotonic() + seconds, status_statement(reader)
    counts = [_OWNED] if ask(reader, "SELECT @@gtid_mode") == [("ON",)] else [_OWNED, _ANONYMOUS]
    while True:
        [before], *committing, _, [after] = ask_all(reader, end, *counts, START, end)
        if before[:2] == after[:2] and all(rows and not int(rows[0][-1]) for rows in committing):
            return LogPosition.of(after[0], after[1], False, after[4])
        if time.monotonic() > deadline:
            return None
        time.sleep(_PAUSE_SECONDS)


def pin_with_lock(locker: Connection, table: TableName, watchdog: Watchdog, begin: Callable[[], object]) -> LogPosition:
    """Call `begin` while no write to the table is under way. Raises the driver's error if that takes too long."""
    # The timeouts are the least that the server takes, and matter only if this process stalls.
    # Without autocommit InnoDB locks the table too, which stops cascades and detached XA transactions.
    ask(locker, "SET SESSION lock_wait_timeout = 1, innodb_lock_wait_timeout = 1, innodb_table_locks = 1")
    limit = threading.Timer(LOCK_SECONDS, watchdog.kill, [id_of(locker)])
    limit.start()
    try:
        ask_all(locker, "SET SESSION autocommit = 0, wait_timeout = 1", f"LOCK TABLES {quoted(table)} READ")
        begin()
        position = log_end(locker)
        ask(locker, "UNLOCK TABLES")  # that it succeeds shows that the lock was held throughout
    finally:
        limit.cancel()
    return position
