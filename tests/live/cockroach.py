"""A stand-in for CockroachDB. It speaks the PostgreSQL wire protocol, and knows the statements that cdckit sends."""

import json
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

TEXT, BYTEA, NUMERIC = 25, 17, 1700
FEED_COLUMNS = (TEXT, BYTEA, BYTEA)


class Refusal(Exception):
    def __init__(self, message, code="XXUUU"):
        self.message, self.code = message, code


@dataclass
class Table:
    definition: str
    families: dict  # columns by family; a table with only one has None as its name
    created: int
    writes: list = field(default_factory=list)  # time, key and row
    endings: list = field(default_factory=list)  # time and error

    def at(self, time):
        start = max((at for at, _ in self.endings if at <= time), default=0)
        return {
            key: row for key, row in {key: row for at, key, row in self.writes if start < at <= time}.items() if row
        }

    def part(self, row, family):
        cells = row and {name: row.get(name) for name in sorted(self.families[family])}
        first = family == next(iter(self.families))
        return cells if cells and (first or any(cell is not None for cell in cells.values())) else None


class Cockroach(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.tables, self.feeds, self.connections = {}, [], []
        self.password, self.cluster, self.rangefeeds, self.gc_threshold = "hunter2", "c1", True, 0
        self.resolves = True
        self.lock, self._clock = threading.RLock(), 0
        self.url = f"cockroachdb://app:hunter2@127.0.0.1:{self.server_address[1]}/shop"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def now(self):
        with self.lock:
            self._clock = max(self._clock + 1000, time.time_ns() // 1000 * 1000)
            return self._clock

    def create(self, name, columns, families):
        self.tables[name] = Table(f'CREATE TABLE public."{name}" ({columns})', families, self.now())

    def write(self, table, key, row):
        with self.lock:
            self.tables[table].writes.append((self.now(), key, row and {"id": key, **row}))
            return f"{self._clock}.0000000000"

    def truncate(self, table):
        with self.lock:
            self.tables[table].endings.append((self.now(), f'"{table}" was truncated'))

    def drop(self, table):
        with self.lock:
            self.tables.pop(table).endings.append((self.now(), "descriptor is being dropped"))

    def hang_up(self):
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def answer(self, sql):
        """The columns' types, and the rows."""
        if "cluster_id()" in sql:
            return [TEXT], [[self.cluster]]
        if "cluster_logical_timestamp()" in sql:
            return [NUMERIC], [[f"{self.now()}.0000000000"]]
        if "information_schema.tables" in sql:
            return [TEXT] * 3, [["shop", "public", name] for name in self.tables]
        names = re.findall(r'"shop"\."public"\."(.*?)"', sql)
        if sql.startswith("SHOW CREATE TABLE"):
            return [TEXT] * 2, [[names[0], self.tables[names[0]].definition]]
        if not sql.startswith("CREATE CHANGEFEED FOR TABLE"):
            raise Refusal("syntax error", "42601")
        self.feeds.append(sql)
        cursor = int(Decimal(re.search(r"cursor='(.*?)'", sql)[1]))
        if not self.rangefeeds:
            raise Refusal("rangefeeds require the kv.rangefeed.enabled setting")
        if cursor < self.gc_threshold:
            raise Refusal(f"batch timestamp {cursor} must be after replica GC threshold {self.gc_threshold}")
        if early := [name for name in names if name not in self.tables or self.tables[name].created > cursor]:
            raise Refusal(f'table "{early[0]}" does not exist', "42P01")
        return FEED_COLUMNS, self._feed(
            {name: self.tables[name] for name in names}, cursor, "initial_scan='yes'" in sql
        )

    def _feed(self, tables, cursor, scan):
        def messages(name, at, key, before, after):
            table, topic = tables[name], "shop.public." + (name if name.islower() else f'"{name}"')
            for family in table.families:
                old, new = table.part(before, family), table.part(after, family)
                if old != new:
                    value = {"after": new, "before": old, "updated": f"{at}.0000000000"}
                    yield [f"{topic}.{family}" if family else topic, json.dumps([key]), json.dumps(value)]

        for name, table in tables.items() if scan else ():
            for key, row in table.at(cursor).items():
                yield from messages(name, cursor, key, None, row)
        while True:
            now = self.now()
            for name, table in tables.items():
                for error in (error for at, error in table.endings if cursor < at <= now):
                    raise Refusal(error)
                for at, key, row in [write for write in table.writes if cursor < write[0] <= now]:
                    yield from messages(name, at, key, table.at(at - 1).get(key), row)
            cursor = now
            if self.resolves:
                yield [None, None, json.dumps({"resolved": f"{now}.0000000000"})]
            time.sleep(0.05)


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.request)
        with suppress(OSError, struct.error):
            if self._log_in():
                self._serve()

    def _read(self):
        return self.rfile.read(struct.unpack("!i", self.rfile.read(4))[0] - 4)

    def _send(self, kind, content=b""):
        self.wfile.write(kind + struct.pack("!i", len(content) + 4) + content)

    def _refuse(self, refusal):
        self._send(b"E", f"SERROR\0C{refusal.code}\0M{refusal.message}\0\0".encode())

    def _log_in(self):
        while len(self._read()) == 4:  # a request for encryption
            self.wfile.write(b"N")
        self._send(b"R", struct.pack("!i", 3))
        if self.rfile.read(1) != b"p" or self._read()[:-1].decode() != self.server.password:
            return self._refuse(Refusal("password authentication failed for user app", "28P01"))
        self._send(b"R", bytes(4))
        for name, value in (("server_version", "13.0.0"), ("client_encoding", "UTF8")):
            self._send(b"S", f"{name}\0{value}\0".encode())
        self._send(b"Z", b"I")
        return True

    def _serve(self):
        while (kind := self.rfile.read(1)) not in (b"", b"X"):
            content = self._read()
            if kind in b"QP":
                sql = content.split(b"\0")[kind == b"P"].decode()
            if kind == b"B":
                binary = content.endswith(b"\0\1\0\1")
            if kind in b"PB":
                self._send(b"1" if kind == b"P" else b"2")
            if kind in b"QE":
                self._run(sql, kind == b"E" and binary)
            if kind in b"QS":
                self._send(b"Z", b"I")

    def _run(self, sql, binary):
        try:
            types, rows = self.server.answer(sql)
            columns = (b"c\0" + struct.pack("!ihihih", 0, 0, type, -1, -1, binary) for type in types)
            self._send(b"T", struct.pack("!h", len(types)) + b"".join(columns))
            for row in rows:
                cells = (_cell(cell, type == BYTEA and not binary) for cell, type in zip(row, types, strict=True))
                self._send(b"D", struct.pack("!h", len(row)) + b"".join(cells))
            self._send(b"C", b"SELECT\0")
        except Refusal as refusal:
            self._refuse(refusal)


def _cell(text, as_hex):
    if text is None:
        return struct.pack("!i", -1)
    content = (f"\\x{text.encode().hex()}" if as_hex else text).encode()
    return struct.pack("!i", len(content)) + content
