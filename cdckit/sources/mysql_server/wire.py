"""A replication connection. mysql-replication opens it, and its packets are then read in large blocks."""

import secrets
import ssl
import struct
import time
from typing import Any, NamedTuple

import pymysql
from pymysql import Connection
from pymysql.constants import COMMAND, CR
from pymysql.err import raise_mysql_exception
from pymysqlreplication import BinLogStreamReader

from cdckit.model.buffers import SLACK, allocate, little, move
from cdckit.model.jit import Bytes, kernel
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import BLOCK, HEADER, Block, Damage, Format, index_events
from cdckit.sources.live.address import Address
from cdckit.sources.mysql_server.connection import LogPosition, ask, reporting

FIRST_OFFSET = 4  # of a file's format event

_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 1, 60
_BUSY_PAUSE, _IDLE_PAUSE = 0.002, 0.02  # waking for each packet would cost more than decoding it
_PACKET_HEADER, _LONGEST_PACKET = 4, 0xFFFFFF  # a packet of that length goes on in the next
_EVENT, _END = 0x00, 0xFE
_HEARTBEATS = (27, 41)
_MADE_UP = 0x20
_DO_NOT_WAIT, _WITH_ANNOTATIONS = 0x01, 0x02


class Opening(NamedTuple):
    """The start of a file."""

    log_name: str
    number: int
    event: bytes
    format: Format


class Wire:
    """`position` is the end of what `read` has returned. Without `wait`, the server stops at its log's end."""

    def __init__(
        self, connection: Connection, address: Address, start: LogPosition, *, checksums: bool, wait: bool
    ) -> None:
        self.position, self.ended = start, False
        self.heartbeats = 0  # since the last event
        self._following = start  # as the last rotation named it
        self._connection: Any = connection
        self._address, self._checksums = address, checksums
        self._buffer, self._at, self._held = allocate(BLOCK + SLACK), 0, 0
        self._wanted = 1  # bytes from `_at` on, without which no packet is whole
        self._silence = 0.0
        self._lost: OSError | pymysql.Error | None = None
        with reporting(address):
            _request(connection, start, wait)
            self._connection._sock.setblocking(False)

    def close(self) -> None:
        self._connection._force_close()

    def read(self, patience: float) -> Block | Opening | None:
        """The events that come within so many seconds, or a block's worth."""
        with reporting(self._address):
            if self._held - self._at < self._wanted:
                self._receive(time.monotonic() + patience)
            while self._held - self._at >= self._wanted and not self.ended:
                events = allocate(self._held - self._at + SLACK)
                self._at, size, self._wanted = _unpack(self._buffer, self._at, self._held, events)
                if size:
                    return self._indexed(events, size)
                if self._held - self._at >= self._wanted and (opening := self._take_notice()):
                    return opening
        return None

    def _receive(self, deadline: float) -> None:
        if self._lost:  # not before all that had come was handed on
            raise self._lost
        rest, room = self._buffer[self._at : self._held], max(BLOCK, self._wanted)
        if len(self._buffer) != room + SLACK:
            self._buffer = allocate(room + SLACK)
            self._buffer[: len(rest)] = rest
        elif self._at:
            self._buffer[: len(rest)] = rest
        self._at, self._held = 0, len(rest)
        space, receive = self._buffer.data[:room], self._connection._sock.recv_into
        while self._held < room and not self._lost:
            try:
                count = receive(space[self._held :])
                self._held, self._silence = self._held + count, 0
                self._lost = None if count else pymysql.OperationalError(CR.CR_SERVER_LOST, "the connection was lost")
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                pause = min(_BUSY_PAUSE if self._silence < _IDLE_PAUSE else _IDLE_PAUSE, deadline - time.monotonic())
                if pause <= 0:
                    return
                time.sleep(pause)
                self._silence += pause
                if self._silence > _SILENCE_SECONDS:
                    self._lost = TimeoutError(f"not even a heartbeat has come for {_SILENCE_SECONDS} s")
            except OSError as error:
                self._lost = error

    def _indexed(self, events: Bytes, size: int) -> Block:
        block, used, damage = index_events(events, size, self.position.offset, checksums=self._checksums)
        if damage or used != size:
            raise damage or Damage("an event's length is not its packet's", self.position.offset + used)
        last = block.events[-1]
        if struct.unpack_from("<I", events.data, last["body"] - 6)[0] not in (0, last["end"] % 2**32):
            raise Damage("the server has left events out, here or shortly before", last["start"])
        self.position, self.heartbeats = self.position._replace(offset=self.position.offset + size), 0
        return block

    def _take_notice(self) -> Opening | None:
        """A packet that holds no event of the file, or the one that says how to read the others."""
        packet = self._buffer[self._at + _PACKET_HEADER : self._at + self._wanted].tobytes()
        self._at, self._wanted = self._at + self._wanted, 1
        event, position = packet[1:], self.position
        if packet[0] == _END:
            self.ended = True
        elif packet[0] != _EVENT:
            raise_mysql_exception(packet)
        elif event[4] in _HEARTBEATS:
            self.heartbeats += 1
        elif event[4] == ev.ROTATE:
            name = event[HEADER + 8 : -4 if ev.has_checksum(event) else None].decode(errors="replace")
            self._following = LogPosition.of(name, int.from_bytes(event[HEADER:][:8], "little"), position.mariadb)
        elif event[4] == ev.FORMAT and self._following.offset == FIRST_OFFSET:
            format = Format.parse(event, FIRST_OFFSET)
            self.position, self._checksums = (
                self._following._replace(offset=FIRST_OFFSET + len(event)),
                format.checksums,
            )
            return Opening(self.position.log_name, self.position.number, event, format)
        return None


@kernel
def _unpack(packets: Bytes, at: int, held: int, events: Bytes) -> tuple[int, int, int]:
    """Copy events end to end, up to a packet that is no event of the file or is not whole.

    Return where that packet starts, the bytes copied, and how long it is at least.
    """
    size = 0
    while True:
        end, length = at, _LONGEST_PACKET
        while length == _LONGEST_PACKET and end + _PACKET_HEADER <= held:
            length = little(packets, end, 3)
            end += _PACKET_HEADER + length
        event = at + _PACKET_HEADER + 1
        if length == _LONGEST_PACKET:
            stated = 1 + little(packets, event + 9, 4) if event + HEADER <= held else 0
            whole = stated + (stated // _LONGEST_PACKET + 1) * _PACKET_HEADER
            return at, size, max(end + _PACKET_HEADER - at, whole)
        if end > held or packets[event - 1] != _EVENT:
            return at, size, end - at
        kind = packets[event + 4]
        if kind == ev.FORMAT or kind in _HEARTBEATS or (kind == ev.ROTATE and packets[event + 17] & _MADE_UP):
            return at, size, end - at
        marker = 1
        while at < end:
            length = little(packets, at, 3)
            size = move(events, size, packets, at + _PACKET_HEADER + marker, length - marker)
            at, marker = at + _PACKET_HEADER + length, 0


def _request(connection: Connection, start: LogPosition, wait: bool) -> None:
    file = f"{start.log_name}.{start.number:06d}"
    replica_id = 2**31 + secrets.randbelow(2**31)  # the server ends the other connections of a replica with this id
    # Older files may have checksums though the server writes none now. It also gives up on a reader that pauses.
    ask(
        connection,
        "SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', SESSION net_write_timeout = 600",
    )
    reader: Any = BinLogStreamReader(
        {},
        replica_id,
        log_file=file,
        log_pos=start.offset,
        resume_stream=True,
        blocking=wait,
        slave_heartbeat=_HEARTBEAT_SECONDS,
        is_mariadb=start.mariadb,
        pymysql_wrapper=lambda **_: connection,
        enable_logging=False,
    )
    # For MariaDB the library asks either for a position or for every event, and offsets need both.
    flags = _WITH_ANNOTATIONS | (0 if wait else _DO_NOT_WAIT)
    command = struct.pack("<BIHI", COMMAND.COM_BINLOG_DUMP, start.offset, flags, replica_id) + file.encode()
    reader._BinLogStreamReader__set_mariadb_settings = lambda: struct.pack("<I", len(command)) + command
    reader._BinLogStreamReader__connect_to_stream()
