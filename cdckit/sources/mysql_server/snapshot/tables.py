"""Take tables a group at a time: hold their definitions still, pin a position, and read them one by one."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import NamedTuple

import pymysql
from pymysql import Connection
from pymysql.constants import CLIENT

from cdckit.model.changes import Values
from cdckit.model.errors import Disconnected, SourceError
from cdckit.sources.dump.reader import Batch
from cdckit.sources.live.address import Address
from cdckit.sources.live.comparing import Interrupted
from cdckit.sources.mysql.definitions import TableDefinition, TableName
from cdckit.sources.mysql.schema_file import Schema
from cdckit.sources.mysql_server.connection import (
    DENIED,
    DRIVER_ERRORS,
    LogPosition,
    ask,
    connect,
    error_code,
    log_end,
    mind_stops,
    quoted,
    reporting,
    server_session,
)
from cdckit.sources.mysql_server.snapshot.columns import expression, values_of
from cdckit.sources.mysql_server.snapshot.dictionary import Wanted, define, list_tables, parents_first, surroundings
from cdckit.sources.mysql_server.snapshot.pinning import START, ask_all, pin_with_lock, pin_without_lock
from cdckit.sources.mysql_server.snapshot.rows import prepare_kernels, read_rows, start_query
from cdckit.sources.mysql_server.snapshot.watchdog import Watchdog, touch

PATIENCE = 60.0  # seconds of failed attempts at one table
QUIET_SECONDS = 3.0  # to look for a moment between commits, before tables are locked one at a time

_LARGEST_GROUP = 500  # the watchdog must get round all of a group's tables quickly
_FEWEST_ATTEMPTS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_OVERTAKEN = (1049, 1146, 1205, 1213, 1412)  # no such database or table, a lock's timeout, a deadlock, a rebuilt table
_SETTINGS = (
    "SET SESSION sql_mode = '', time_zone = '+00:00', sql_quote_show_create = 1, sql_big_selects = 1, "
    "net_write_timeout = 600 /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */"
)


class SnapshotTable(NamedTuple):
    name: TableName
    definition: TableDefinition
    position: LogPosition
    batches: Iterator[Batch]  # read them before asking for the next table; they may raise Interrupted


def read_tables(
    address: Address,
    wanted: Wanted,
    finished: Callable[[Schema], None] = lambda schema: None,
    stopping: Callable[[], bool] = lambda: False,
    waiting: Callable[[str], None] = lambda text: None,
) -> Generator[SnapshotTable, None, None]:
    """Positions never decrease, and are the same unless DDL, a lock or another engine than InnoDB comes between.

    `finished` is told what surrounds the tables, before the first. `waiting` is told of a long wait.
    """
    prepare_kernels()
    done: set[TableName] = set()
    failures, since, progress, alone = 0, 0.0, -1, False
    while not stopping():
        try:
            with reporting(address), ExitStack() as cleanup:
                attempt = _Attempt(address, lambda name: name not in done and wanted(name), stopping, cleanup)
                if progress < 0:
                    finished(surroundings(attempt.holder, address))
                yield from attempt.read(done, alone=alone)
                return
        except Interrupted as obstacle:
            if progress != len(done):
                failures, since, progress = 0, time.monotonic(), len(done)
            failures += 1
            alone = alone or failures >= _FEWEST_ATTEMPTS or attempt.alone
            if failures > _FEWEST_ATTEMPTS and time.monotonic() - since > PATIENCE:
                remedy = "Try at a quieter time, read from a replica, or exclude the table."
                raise Disconnected(f"{address}: no snapshot was possible: {obstacle}. {remedy}") from None
            if failures == _FEWEST_ATTEMPTS:
                waiting(f"The snapshot is waiting: {obstacle}.")
        time.sleep(min(_FIRST_PAUSE * 2 ** min(failures, 10), _LONGEST_PAUSE))


class _Attempt:
    """The sessions that read tables until something comes between.

    The holder takes the metadata locks of a group before its position is pinned, and frees each table's once the reader
    has it. So no DDL falls between the position and the read: InnoDB would not notice a rename or an instant ALTER.
    """

    def __init__(self, address: Address, wanted: Wanted, stopping: Callable[[], bool], cleanup: ExitStack) -> None:
        self._address, self._wanted, self._stopping = address, wanted, stopping
        self.alone = False  # each table needs a position of its own
        self._unread = False  # the reader has rows on their way
        self._obstacle = ""
        self.holder, self._reader, watcher = (cleanup.enter_context(self._connect()) for _ in range(3))
        log_end(self.holder)  # refuses a server with no log
        self._watchdog = Watchdog(mind_stops(watcher, self._check), self.holder, self._reader)
        cleanup.callback(self._watchdog.close)

    def _check(self) -> None:
        """The watchdog then hangs up the other sessions, which wait for the same server."""
        if self._stopping():
            raise ConnectionAbortedError("the snapshot was stopped")

    def _connect(self) -> "closing[Connection]":
        connection = connect(self._address, client_flag=CLIENT.MULTI_STATEMENTS)
        unlimited = "max_statement_time" if server_session(connection).mariadb else "max_execution_time"
        ask_all(connection, f"{_SETTINGS}, {unlimited} = 0", "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return closing(connection)

    def read(self, done: set[TableName], *, alone: bool) -> Iterator[SnapshotTable]:
        self.alone = alone
        try:
            pending, listed_again = list_tables(self.holder, self._address, self._wanted), False
            pending = parents_first(self.holder, self._address, pending) if len(pending) > 1 else pending
            while pending and not self._stopping():
                shared = [] if self.alone else [name for name, engine in pending.items() if engine == "innodb"]
                group = self._hold(shared[:_LARGEST_GROUP] or [next(iter(pending))])
                if not (position := self._pin(group)):
                    self.alone = True
                    continue
                if not listed_again:  # the log from this position on would not show a table made just before it
                    pending, listed_again = pending | list_tables(self.holder, self._address, self._wanted), True
                for name, batches in self._read_group(group, done):
                    del pending[name]
                    yield SnapshotTable(name, group[name], position, batches)
        except DRIVER_ERRORS as error:
            if self._watchdog.gave_way or error_code(error) in _OVERTAKEN:
                raise Interrupted(self._obstacle) from None
            raise

    def _hold(self, names: list[TableName]) -> dict[TableName, TableDefinition]:
        """A rollback to a savepoint frees the locks taken after it, so the first table to be read is taken last."""
        others = f" or one of {len(names) - 1:,} other tables" * (len(names) > 1)
        self._obstacle = f"other sessions keep altering or locking {names[0]}{others}"
        ask(self.holder, "ROLLBACK")
        self._watchdog.held = names
        steps = [f"SAVEPOINT s{place}; {touch(name)}" for place, name in enumerate(names)]
        ask_all(self.holder, "START TRANSACTION READ ONLY", *reversed(steps))
        group = {name: define(self.holder, name) for name in names}
        if len(group) > 1 and any(table.engine != "innodb" for table in group.values()):  # changed since the listing
            raise Interrupted(self._obstacle)
        return group

    def _pin(self, group: Mapping[TableName, TableDefinition]) -> LogPosition | None:
        """None if the group must be split."""
        name, table = next(iter(group.items()))
        if innodb := table.engine == "innodb":
            position = pin_without_lock(self._reader, QUIET_SECONDS / (100 if len(group) == 1 else 1))
            if position or len(group) > 1:
                return position
        with self._connect() as locker:
            try:
                # Other engines have no views of the past, so their read must begin under the lock.
                begin = (lambda: ask(self._reader, START)) if innodb else lambda: self._select(name, table)
                return pin_with_lock(locker, name, self._watchdog, begin)
            except pymysql.Error as error:
                denied = error_code(error) in DENIED
                if denied and not innodb:
                    grant = f"GRANT LOCK TABLES ON {quoted(name.database)}.* to the account"
                    problem = f"{name} is a {table.engine} table, which is exact only if read under a brief lock"
                    raise SourceError(f"{self._address}: {problem}. {grant}, or exclude the table.") from None
        if innodb and (position := pin_without_lock(self._reader, QUIET_SECONDS / 3)):
            return position
        reason = "the account lacks LOCK TABLES on" if denied else "some transaction is always writing to"
        raise Interrupted(
            f"the server never pauses between commits, and {reason} {name}" if innodb else f"{reason} {name}"
        )

    def _select(self, name: TableName, table: TableDefinition) -> None:
        self._watchdog.reading, self._unread = [name], True
        ask(self._reader, "SET SESSION character_set_results = binary")
        # HIGH_PRIORITY passes the writers that wait for our own lock.
        columns = ", ".join(map(expression, table.columns))
        start_query(self._reader, f"SELECT HIGH_PRIORITY /*!40001 SQL_NO_CACHE */ {columns} FROM {quoted(name)}")

    def _read_group(
        self, group: Mapping[TableName, TableDefinition], done: set[TableName]
    ) -> Iterator[tuple[TableName, Iterator[Batch]]]:
        names = list(group)
        for place, (name, table) in enumerate(group.items()):
            last = place == len(group) - 1
            if not self._unread:
                ask(self._reader, "SAVEPOINT before_table")
                self._select(name, table)
            # This fails if the holder was ended, and the table may then have changed before the reader had it.
            ask(self.holder, "ROLLBACK" if last else f"ROLLBACK TO s{place}")
            self._watchdog.held = names[place + 1 :]
            done.add(name)
            with closing(self._batches(name, table, done)) as batches:
                yield name, batches
            if self._unread:
                writes = "" if table.engine == "innodb" else f", or writing to it, as it is a {table.engine} table"
                raise Interrupted(f"other sessions keep altering or locking {name} while it is read{writes}")
            release = "ROLLBACK" if last else "ROLLBACK TO before_table"
            ask_all(self._reader, release, "SET SESSION character_set_results = utf8mb4")
            self._watchdog.reading = ()

    def _batches(self, name: TableName, table: TableDefinition, done: set[TableName]) -> Generator[Batch, None, None]:
        with reporting(self._address), closing(read_rows(self._reader, len(table.columns))) as blocks:
            try:
                for cells in blocks:
                    columns: list[Values | None] = []
                    for place, column in enumerate(table.columns):
                        try:
                            columns.append(values_of(cells.column(place), column.type))
                        except ValueError as error:
                            problem = f"{name}.{column.name} holds a value that is no {column.type.name} ({error})"
                            raise SourceError(f"{self._address}: {problem}. Repair it, or exclude the table.") from None
                    yield cells.rows, columns
            except DRIVER_ERRORS as error:
                if not (self._watchdog.gave_way or error_code(error) in _OVERTAKEN):
                    raise
                done.discard(name)
                raise Interrupted from None
        self._unread = False
