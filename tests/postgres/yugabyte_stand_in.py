"""A stand-in for YugabyteDB. PostgreSQL answers its SQL, and its replication stream is what the test writes down."""

import re
import select
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress

from cdckit.model.points import show_lsn
from cdckit.sources.postgres.messages import EPOCH
from tests.servers import HOST

UNSENT = object()
# Each is as long as what it replaces, so frames keep their lengths.
_SUBSTITUTES = {b"yb_read_time": b"yb.read_time", b"pg_replication_slots": b"public.stand_in_slot"}


def _frame(kind, payload=b""):
    return kind + struct.pack("!I", len(payload) + 4) + payload


def _row(values):
    texts = (v if v is None or v is UNSENT else str(v).encode() for v in values)
    cells = (b"n" if t is None else b"u" if t is UNSENT else b"t" + struct.pack("!I", len(t)) + t for t in texts)
    return struct.pack("!H", len(values)) + b"".join(cells)


class Yugabyte(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, db):
        super().__init__((HOST, 0), _Handler)
        self.db, self.url = db, f"yugabytedb://postgres@{HOST}:{self.server_address[1]}/{db.name}"
        self.heard, self.acknowledged, self.stream, self.commits = b"", set(), [], []
        db.run(
            "CREATE UNLOGGED TABLE stand_in_slot (slot_name text, database name, active bool, confirmed_flush_lsn pg_lsn, "
            "yb_restart_commit_ht int8)"
        )
        self._queued = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def commit(self, *messages):
        """Every message has the commit's hybrid time as its LSN, and the end is one past that."""
        micros = time.time_ns() // 1000
        ht, ts = micros << 12, micros - EPOCH
        begin, end = (
            b"B" + struct.pack("!qqI", ht, ts, len(self.commits) + 2),
            b"C\0" + struct.pack("!qqq", ht, ht + 1, ts),
        )
        self.stream += [_frame(b"d", b"w" + struct.pack("!qqq", ht, ht, ts) + each) for each in (begin, *messages, end)]
        self.commits.append(ht)
        return show_lsn(ht)

    def _oid(self, table):
        return struct.pack("!I", self.db.run(f"SELECT '{table}'::regclass::oid")[0][0])

    def relation(self, table, key=("id",), identity=b"c"):
        columns = self.db.run(
            f"SELECT attname, atttypid, atttypmod FROM pg_attribute WHERE attrelid = '{table}'::regclass "
            "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        described = (bytes([name in key]) + name.encode() + struct.pack("!xIi", *type) for name, *type in columns)
        names = table.encode().replace(b".", b"\0") + b"\0"
        return b"R" + self._oid(table) + names + identity + struct.pack("!H", len(columns)) + b"".join(described)

    def change(self, kind, table, **images):
        """The images are N for the new row, and K or O for the old one."""
        return kind.encode() + self._oid(table) + b"".join(name.encode() + _row(row) for name, row in images.items())

    def resent(self, table):
        return [self.change("I", table, N=row) for row in self.db.run(f"TABLE {table}")]

    def queued(self):
        """The queue's new rows, each with its Relation message."""
        rows = self.db.run("SELECT ddl_end_time, id, data::text FROM cdckit.ddl_queue ORDER BY 1")
        fresh, self._queued = [row for row in rows if row not in self._queued], set(rows)
        return [(self.relation("cdckit.ddl_queue"), self.change("I", "cdckit.ddl_queue", N=row)) for row in fresh]


class _Handler(socketserver.BaseRequestHandler):
    def _read(self, count):
        if len(data := self.request.recv(count, socket.MSG_WAITALL) if count else b"") < count:
            raise ConnectionError
        return data

    def handle(self):
        with suppress(ConnectionError):
            while len(startup := (size := self._read(4)) + self._read(int.from_bytes(size) - 4)) == 8:
                self.request.sendall(b"N")  # no encryption
            self._replicate() if b"replication\0database" in startup else self._forward(startup)

    def _message(self):
        kind, size = struct.unpack("!cI", self._read(5))
        return kind, self._read(size - 4)

    def _forward(self, startup):
        with socket.create_connection((HOST, self.server.db.server.port)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream.sendall(startup)
            while True:
                if upstream in select.select([upstream, self.request], [], [])[0]:
                    if not (answer := upstream.recv(1 << 16)):
                        return
                    self.request.sendall(answer)
                    continue
                kind, payload = self._message()
                self.server.heard += payload
                for theirs, ours in _SUBSTITUTES.items():
                    payload = payload.replace(theirs, ours)
                upstream.sendall(_frame(kind, payload))

    def _replicate(self):
        server, send, ready = self.server, self.request.sendall, _frame(b"Z", b"I")
        send(_frame(b"R", bytes(4)) + _frame(b"S", b"client_encoding\0UTF8\0") + ready)
        while True:
            kind, payload = self._message()
            if kind == b"d":
                server.acknowledged.add(int.from_bytes(payload[9:17]))
            elif kind == b"c":
                send(_frame(b"c") + _frame(b"C", b"COPY 0\0") + ready)
            elif kind == b"Q":
                server.heard += payload
                send(self._answer(payload.decode(), ready))

    def _answer(self, command, ready):
        if command.startswith("START_REPLICATION"):  # at least once: it starts over whatever was asked for
            keepalive = _frame(b"d", b"k" + struct.pack("!qq?", 2**62 + 2**61 + 2**60, 0, False))
            return _frame(b"W", bytes(3)) + keepalive + b"".join(self.server.stream)
        if match := re.match(r"CREATE_REPLICATION_SLOT (\w+) LOGICAL yboutput USE_SNAPSHOT HYBRID_TIME", command):
            ht = time.time_ns() // 1000 << 12
            with self.server.db.connect() as connection:
                row = [match[1], show_lsn(ht), ht]
                connection.execute("INSERT INTO stand_in_slot VALUES (%s, current_database(), false, %s, %s)", row)
            heading = _frame(b"T", b"\0\1slot_name\0" + struct.pack("!IhIhih", 0, 0, 25, -1, -1, 0))
            return heading + _frame(b"D", b"\0\1" + _row([match[1]])[3:]) + _frame(b"C", b"SELECT 1\0") + ready
        return _frame(b"C", b"OK\0") + ready
