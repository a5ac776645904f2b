"""Read what a COPY or START_REPLICATION command sends, in large blocks.

libpq connects and logs in. On a plain connection its socket is then read directly. On an encrypted one only libpq can
read, and its messages are put back into the protocol's frames, so that the same kernels serve both.
"""

import select
import socket
import struct
import time
from contextlib import suppress
from itertools import repeat

import numpy as np
import psycopg
from psycopg.pq import ExecStatus

from cdckit.model.buffers import SLACK, allocate
from cdckit.model.errors import SourceError
from cdckit.model.jit import Bytes
from cdckit.sources.live.address import Address
from cdckit.sources.postgres import messages
from cdckit.sources.postgres.connections import Connection, failure, reporting_failures

BLOCK_BYTES = 24 << 20

_HEADER = struct.Struct("!cI")
_ROOM = 1 << 20
_PARTING_SECONDS = 2
_RECORDS_AT_ONCE = 32  # libpq takes in one TLS record a call, and each message may have its own
# A server sends a packet for each message unless they pile up, which doubles its work. So a reader that has emptied
# the socket pauses, for longer the more has been coming.
_TRICKLE, _LONGEST_NAP, _NAP_PER_BYTE = 32 << 10, 0.025, 5e-7


class Wire:
    def __init__(self, address: Address, connection: Connection, command: str, *, encrypted: bool) -> None:
        self._address, self._link = address, connection.pgconn
        self._socket = socket.socket(fileno=socket.dup(self._link.socket))
        self._socket.setblocking(False)
        self._encrypted, self.copying, self._trickling = encrypted, False, False
        self._data, self.size, self._since_nap = allocate(2 * _ROOM), 0, 0
        self.progress = np.zeros(messages.PROGRESS_FIELDS, np.int64)
        self.progress[messages.REPLICATING] = command.startswith("START_REPLICATION")
        self.finished = False
        self._failure: SourceError | None = None
        self._write(b"Q", command.encode() + b"\0")

    def close(self) -> None:
        self._socket.close()

    def hang_up(self) -> None:
        """Let the server read what was sent to it, and end."""
        deadline = time.monotonic() + _PARTING_SECONDS * self.copying
        with suppress(SourceError):  # which is how its answer shows
            if self.copying:
                self._write(b"c", b"")
            while time.monotonic() < deadline:
                self.take(int(self.progress[messages.SCANNED]))
                self.receive(0.1)

    def send(self, payload: bytes) -> None:
        if self.copying:
            self._write(b"d", payload)

    def _write(self, kind: bytes, payload: bytes) -> None:
        try:
            with reporting_failures(self._address):
                if not self._encrypted:
                    self._socket.settimeout(60)
                    self._socket.sendall(_HEADER.pack(kind, len(payload) + 4) + payload)
                    self._socket.setblocking(False)
                    return
                if kind == b"Q":
                    self._link.send_query(payload[:-1])
                elif kind == b"c":
                    self._link.put_copy_end()
                else:
                    self._link.put_copy_data(payload)
                while self._link.flush():
                    select.select([], [self._socket], [], 1)
        except OSError as error:
            raise failure(self._address, None, str(error)) from None

    def receive(self, timeout: float) -> bool:
        """Take in what has come, and say whether anything had."""
        if self._trickling:
            time.sleep(min(self._since_nap * _NAP_PER_BYTE, _LONGEST_NAP))
            self._since_nap = 0
        before, read = self.size, self._read_through_libpq if self._encrypted else self._read_socket
        try:
            with reporting_failures(self._address):
                read()
                if self.size == before and select.select([self._socket], [], [], timeout)[0]:
                    read()
        except OSError as error:
            raise failure(self._address, None, str(error)) from None
        self._since_nap += self.size - before
        self._trickling = bool(self.progress[messages.REPLICATING]) and self.size - before < _TRICKLE
        while (frame := messages.walk(self._data, self.size, self.progress)) >= 0:
            self._handle(self._data[frame : self.progress[messages.SCANNED]].tobytes())
        return self.size > before

    def take(self, count: int) -> Bytes:
        """Hand over the first bytes, which must be whole frames."""
        taken = allocate(count + SLACK)
        taken[:count] = self._data[:count]
        self._data[: self.size - count] = self._data[count : self.size]
        self.size -= count
        self.progress[messages.SCANNED] -= count
        self.progress[messages.BOUNDARY] = max(self.progress[messages.BOUNDARY] - count, 0)
        return taken

    def _make_room(self, count: int) -> None:
        if (needed := self.size + count + SLACK) > len(self._data):
            earlier, self._data = self._data, allocate(max(2 * needed, BLOCK_BYTES + 4 * _ROOM))
            self._data[: self.size] = earlier[: self.size]

    def _read_socket(self) -> None:
        self._make_room(_ROOM)
        try:
            count = self._socket.recv_into(self._data[self.size : -SLACK].data)
        except BlockingIOError:
            return
        if not count:
            raise ConnectionResetError("the server closed the connection")
        self.size += count

    def _read_through_libpq(self) -> None:
        link, frames, header = self._link, bytearray(), _HEADER.pack
        link.consume_input()
        if not self.copying:
            if link.is_busy():
                return
            self._check_result()
            self.copying = True
        while len(frames) < _ROOM:
            for length, payload in map(link.get_copy_data, repeat(1)):
                if length <= 0:
                    break
                frames += header(b"d", length + 4)
                frames += payload
            if length < 0:
                if not self.progress[messages.REPLICATING] or not link.is_busy():
                    self._check_result()
                if not self.progress[messages.REPLICATING]:
                    list(iter(link.get_result, None))
                frames += header(b"Z", 4)
                break
            if not select.select([self._socket], [], [], 0)[0]:
                break
            for _ in range(_RECORDS_AT_ONCE):
                link.consume_input()
        self._make_room(len(frames))
        self._data[self.size : self.size + len(frames)] = np.frombuffer(frames, np.uint8)
        self.size += len(frames)

    def _check_result(self) -> None:
        if (result := self._link.get_result()) and result.status == ExecStatus.FATAL_ERROR:
            list(iter(self._link.get_result, None))
            raise psycopg.errors.error_from_result(result)

    def _handle(self, frame: bytes) -> None:
        """A frame that holds no data."""
        kind = frame[:1]
        if kind == b"E":
            fields = {field[:1]: field[1:].decode(errors="replace") for field in frame[5:].split(b"\0")}
            self._failure = failure(self._address, fields.get(b"C"), fields.get(b"M", ""))
        # A COPY's connection is used again, so its last frame must be read first.
        if self._failure and (kind == b"Z" or self.progress[messages.REPLICATING]):
            raise self._failure
        if self.progress[messages.REPLICATING] and kind in b"cCZ":
            raise failure(self._address, None, "the server ended the stream")
        self.copying |= kind in b"WH"
        self.finished |= kind == b"Z"
