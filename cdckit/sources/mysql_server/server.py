"""What a server says of itself and of its log."""

import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

from pymysql import Connection

from cdckit.model.errors import Disconnected, SourceError
from cdckit.model.selection import Selection
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import Block, Damage
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.logs import MAGIC, Log
from cdckit.sources.binlog.state import Contact
from cdckit.sources.live.address import Address
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.schema_file import Schema
from cdckit.sources.mysql_server.connection import (
    LogPosition,
    Rows,
    ask,
    connect,
    error_code,
    log_end,
    mind_stops,
    reporting,
    server_session,
    status_statement,
)
from cdckit.sources.mysql_server.snapshot import list_tables
from cdckit.sources.mysql_server.snapshot.dictionary import routines, within
from cdckit.sources.mysql_server.wire import FIRST_OFFSET, Opening, Wire

CANNOT_SEND = 1236

_HEAD = 4096  # bytes of a file that tell it from another server's
_NOW = "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)"


class Mark(NamedTuple):
    """The log's end at some moment. Times are the server's, in microseconds."""

    position: LogPosition
    gtids: GtidSet  # all before the position, but perhaps for the very last
    before: int  # whatever had committed by then lies before the position
    after: int  # and all that lies before it had committed by then


class Head(NamedTuple):
    log: Log  # under the server's own number
    earlier: GtidSet


class Server:
    def __init__(self, address: Address, check: Callable[[], None] = lambda: None) -> None:
        """`check` raises to give up waiting for a server that does not answer."""
        self.address, self._check = address, check
        self._connection = mind_stops(connect(address), check)
        self._heads: dict[int, Head] = {}
        try:
            with reporting(address):
                self.dialect = server_session(self._connection)
                self.contact = self._contact(self._connection)
                self.log_name = log_end(self._connection).log_name
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection.open:
            self._connection.close()

    def ask(self, sql: str) -> Rows:
        with reporting(self.address):
            return ask(self._connection, sql)

    def _contact(self, connection: Connection) -> Contact:
        ask(connection, "SET SESSION time_zone = '+00:00'")
        [(server_id, uuid)] = ask(
            connection, "SELECT @@server_id, " + ("''" if self.dialect.mariadb else "@@server_uuid")
        )
        return Contact(connection.unix_socket or f"{connection.host}:{connection.port}", uuid, int(server_id))

    def _connect_again(self) -> Connection:
        connection = mind_stops(connect(self.address), self._check)
        with reporting(self.address):
            if self._contact(connection) != self.contact:
                connection.close()
                raise Disconnected(f"{self.address}: another server now answers there.")
        return connection

    def renew(self) -> None:
        """After long work, in which the server may have dropped an idle connection, or been replaced."""
        self.close()
        self._connection = self._connect_again()

    def mark(self) -> Mark:
        [(before,)] = self.ask(_NOW)
        state = self.ask("SELECT @@gtid_binlog_state")[0][0] if self.dialect.mariadb else ""
        with reporting(self.address):
            position = log_end(self._connection)
        return Mark(position, GtidSet.parse(state or position.gtids), before, self.ask(_NOW)[0][0])

    def files(self) -> dict[int, int]:
        """The sizes of its binlogs by number, oldest first."""
        ends = (LogPosition.of(name, size, self.dialect.mariadb) for name, size, *_ in self.ask("SHOW BINARY LOGS"))
        return {end.number: end.offset for end in ends if end.log_name == self.log_name and end.offset}

    def tables(self, selection: Selection) -> set[TableName]:
        with reporting(self.address):
            return set(list_tables(self._connection, self.address, lambda name: selection.takes(str(name))))

    def routines(self) -> Schema:
        with reporting(self.address):
            return routines(self._connection)

    def witnesses(self) -> list[str]:
        """What tells a MariaDB from another once its files are purged: when it started and its tables were made."""
        if not self.dialect.mariadb:
            return []
        started = self.ask(
            "SELECT CONCAT_WS(' ', @@hostname, @@port, UNIX_TIMESTAMP() - VARIABLE_VALUE) "
            "FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'UPTIME'"
        )
        made = self.ask(
            "SELECT CONCAT_WS(' ', @@datadir, TABLE_SCHEMA, TABLE_NAME, CREATE_TIME) FROM information_schema.TABLES "
            f"WHERE CREATE_TIME IS NOT NULL AND {within('TABLE_SCHEMA', self.address, self._connection)} "
            "ORDER BY CREATE_TIME"
        )
        return [witness for (witness,) in started + made]

    def applied(self) -> GtidSet:
        """The transactions that its tables reflect, whether or not its own log has them."""
        names = "@@gtid_binlog_state, @@gtid_slave_pos" if self.dialect.mariadb else "@@global.gtid_executed"
        return GtidSet.parse(",".join(self.ask(f"SELECT {names}")[0]))

    def filters(self) -> tuple[str, str]:
        """The only databases that it logs, and those that it does not."""
        only, ignored = self.ask(status_statement(self._connection))[0][2:4]
        return only, ignored

    @contextmanager
    def wire(self, number: int, offset: int, *, wait: bool) -> Iterator[Wire]:
        checksums = offset > FIRST_OFFSET and self.head(number).log.format.checksums
        start = LogPosition(self.log_name, number, offset, self.dialect.mariadb)
        wire = Wire(self._connect_again(), self.address, start, checksums=checksums, wait=wait)
        with closing(wire), self.minding_purges(wire):
            yield wire

    @contextmanager
    def minding_purges(self, wire: Wire) -> Iterator[None]:
        try:
            yield
        except SourceError as error:
            if error_code(error) == CANNOT_SEND and self.files().get(wire.position.number, 0) < wire.position.offset:
                raise Disconnected(f"{self.address}: the server's log no longer has {wire.position}.") from None
            raise

    def read_file(self, number: int, patience: float) -> Iterator[Block | Opening]:
        """As far as it goes now."""
        with self.wire(number, FIRST_OFFSET, wait=False) as wire:
            try:
                while not wire.ended:
                    if item := wire.read(patience):
                        if wire.position.number != number:
                            return
                        yield item
                    else:
                        self._check()
            except Damage as damage:
                raise self.damaged(damage, wire.position.number) from damage

    def head(self, number: int) -> Head:
        if number not in self._heads:
            log, earlier = None, GtidSet()
            for item in self.read_file(number, 0.002):
                if isinstance(item, Opening):
                    log = self.log_of(item)
                elif log:
                    earlier.update(self._earlier_gtids(item, number))
                    log = replace(log, head=(log.head + item.data[: min(_size(item), _HEAD)].tobytes())[:_HEAD])
                    if len(log.head) == _HEAD:
                        break
            if not log:
                raise Disconnected(f"{self.address}: the server sent nothing of {self.log_name}.{number:06d}.")
            self._heads[number] = Head(log, earlier)
        return self._heads[number]

    def _earlier_gtids(self, block: Block, number: int) -> GtidSet:
        for index, kind in enumerate(block.events["type"][:2].tolist()):
            if kind in (ev.PREVIOUS_GTIDS, ev.GTID_LIST):
                try:
                    return GtidSet.from_event(kind, block.body(index))
                except (IndexError, struct.error) as error:
                    raise self.damaged(Damage(str(error), block.events[index]["start"]), number) from error
        return GtidSet()

    def log_of(self, opening: Opening) -> Log:
        place, head = f"{opening.log_name}.{opening.number:06d} of {self.address}", MAGIC + opening.event
        return Log(place, head, opening.log_name, opening.number, opening.format, len(head), 0)

    def damaged(self, damage: Damage, number: int) -> SourceError:
        file = f"{self.log_name}.{number:06d}"
        return SourceError(
            f"{self.address}: {file} is corrupt at offset {damage.offset}: {damage}. Try again. If it stays so, "
            "capture a replica, or purge that file from the server: capture then records a gap and takes a snapshot."
        )


def _size(block: Block) -> int:
    return int(block.events["end"][-1] - block.events["start"][0])
