"""The history benchmark's log: one table of a steady size, whose rows are updated over and over.

`python -m benchmarks.churn` records it ahead of a run.
"""

from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pymysql.constants import CLIENT

from benchmarks.logs import MB, cached, folder_size
from benchmarks.tables import DATABASE, ORDERS
from benchmarks.traffic import MICROSECONDS_PER_ROW, Traffic, assignments
from tests.servers import Server

TABLE = f"{DATABASE}.{ORDERS.name}"
ROWS = 2_000_000
CHANGES = 20_000_000
TRANSACTION_ROWS = 4_000
TURNOVER = 100  # of a transaction's rows, so many are inserted and so many deleted


class Mark(NamedTuple):
    """What the server said after a commit."""

    changes: int
    rows: int
    position: str
    time: str


@dataclass(frozen=True)
class History:
    folder: Path
    marks: list[Mark]

    def after(self, changes: int) -> Mark:
        """The first commit with at least that many changes behind it."""
        return self.marks[bisect_left(self.marks, changes, key=lambda mark: mark.changes)]


def recorded() -> History:
    home, marks = cached("history", _record)
    return History(home / "log", [Mark(*mark) for mark in marks])


def _record(server: Server, home: Path) -> list[Mark]:
    marks = []
    server.reset_logs()
    with server.connect(client_flag=CLIENT.MULTI_STATEMENTS) as connection, connection.cursor() as cursor:
        Traffic(connection, (ORDERS,))  # creates the table and its procedures
        changes, live = 0, range(1, 1)
        while changes < CHANGES:
            clock = changes * MICROSECONDS_PER_ROW
            inserted = TRANSACTION_ROWS if len(live) < ROWS else TURNOVER
            cursor.execute("BEGIN")
            if len(live) == ROWS:
                changes += cursor.execute(_scattered_update(live, clock))
                changes += cursor.execute(f"CALL delete_{ORDERS.name}({live.start}, {TURNOVER}, {clock})")
                live = live[TURNOVER:]
            changes += cursor.execute(f"CALL insert_{ORDERS.name}({live.stop}, {inserted}, {clock})")
            live = range(live.start, live.stop + inserted)
            cursor.execute("COMMIT")
            cursor.execute("SHOW BINARY LOG STATUS")
            name, offset, *_ = cursor.fetchall()[0]
            cursor.execute("SELECT CONCAT(UTC_TIMESTAMP(6))")
            marks.append(Mark(changes, len(live), f"{name}:{offset}", cursor.fetchall()[0][0]))
    server.copy_logs(home / "log")
    return marks


def _scattered_update(live: range, clock: int) -> str:
    """Any row may be hit, but a third of the updates go to the newest tenth."""
    picks = (
        f"SELECT DISTINCT CAST({live[-1]} - FLOOR({len(live)} * POW(RAND(), 2)) AS UNSIGNED) AS pick, {clock} AS clock"
        f" FROM numbers WHERE n < {TRANSACTION_ROWS - 2 * TURNOVER}"
    )
    changes = assignments(ORDERS, f"id % {TRANSACTION_ROWS}")
    return f"UPDATE ({picks}) picks STRAIGHT_JOIN {ORDERS.name} ON id = pick SET {changes}"


if __name__ == "__main__":
    history = recorded()
    print(f"{history.folder}: {folder_size(history.folder) / MB:,.0f} MB, {history.marks[-1].changes:,} changes")
