"""An endless MySQL 8.4 binlog of one growing table, written without a server, which would need hours for it."""

import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cdckit.demo import sample

TABLE = "bench.orders"
INSERTS, DELETES, UPDATES = 1100, 100, 8800  # in a transaction, so the table has a row for every ten changes

_DDL = (
    "CREATE DATABASE bench CHARACTER SET utf8mb4",
    "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer_id INT, status ENUM('new', 'paid', 'packed', 'shipped'), "
    "cents INT, code VARCHAR(12), updated_at TIMESTAMP(6))",
)
_ROW = np.dtype(
    {
        "names": ["nulls", "id", "customer_id", "status", "cents", "length", "code", "seconds", "micros"],
        "formats": ["u1", "<i8", "<i4", "u1", "<i4", "u1", "12u1", ">u4", "3u1"],
    }
)
_TABLE_ID = struct.pack("<IHH", 100, 0, 0)
_TABLE_MAP = _TABLE_ID + b"\5bench\0\6orders\0\6" + bytes([8, 3, 254, 3, 15, 17, 5, 247, 1, 48, 0, 6, 0b111110])
_QUERY, _ROTATE, _FORMAT, _XID, _MAP, _WRITE, _UPDATE, _DELETE, _GTID = 2, 4, 15, 16, 19, 30, 31, 32, 34
_ROWS_PER_EVENT = 100  # about the server's 8 KB
_HEADER = struct.Struct("<IBIIIH")


class Mark(NamedTuple):
    """The truth after a commit."""

    changes: int
    rows: int
    cents: int
    position: str


class Growth:
    def __init__(self, most_changes: int) -> None:
        self._marks, self._size = [Mark(0, 0, 0, "")], 0
        self._random = np.random.default_rng(0)
        self._rows = np.zeros(most_changes // 8 + 1_000_000, f"V{_ROW.itemsize}")  # by id
        self._live = range(0)
        self._time, self._number, self._offset = 1_780_000_000, 0, 0
        self._file: BinaryIO
        real = (sample("shop") / "binlog.000001").read_bytes()
        self._format = real[4 + _HEADER.size : _HEADER.unpack_from(real, 4)[3]]

    def mark(self, back: int = 0) -> Mark:
        """After the last commit, or so many before it."""
        return self._marks[-1 - back]

    def size(self) -> int:
        return self._size

    def write(self, folder: Path, until: int) -> None:
        """The next file, which ends once there have been that many changes."""
        self._number += 1
        with (folder / f"binlog.{self._number:06}").open("wb", 1 << 22) as self._file:
            self._offset = self._file.write(b"\xfebin")
            self._event(_FORMAT, self._format)
            for statement in _DDL if self._number == 1 else ():
                self._begin(statement)
            while self.mark().changes < until:
                self._transaction()
            self._event(_ROTATE, struct.pack("<Q", 4) + f"binlog.{self._number + 1:06}".encode())
        self._size += self._offset

    def _transaction(self) -> None:
        live, cents = self._live, self.mark().cents
        # Any row may be hit, but a third of the updates go to the newest tenth.
        picks = live.stop - 1 - (len(live) * self._random.random(UPDATES if live else 0) ** 2).astype(np.int64)
        picks = np.unique(picks)
        self._begin("BEGIN")
        before = self._rows.take(picks)
        after = self._revised(before.copy().view(_ROW))
        self._rows.put(picks, after.view(before.dtype))
        self._rows_events(_UPDATE, np.column_stack([before, after.view(before.dtype)]))
        deleted = self._rows[live.start : live.start + min(DELETES, len(live))]
        self._rows_events(_DELETE, deleted)
        inserted = self._revised(self._new(live.stop))
        self._rows[live.stop : live.stop + INSERTS] = inserted.view(before.dtype)
        self._rows_events(_WRITE, inserted)
        self._event(_XID, struct.pack("<Q", len(self._marks)))

        for sign, rows in ((-1, before), (1, after), (-1, deleted), (1, inserted)):
            cents += sign * int(rows.view(_ROW)["cents"].sum())
        self._live = range(live.start + len(deleted), live.stop + INSERTS)
        changes = self.mark().changes + len(picks) + len(deleted) + INSERTS
        self._marks.append(Mark(changes, len(self._live), cents, f"binlog.{self._number:06}:{self._offset}"))

    def _new(self, first: int) -> np.ndarray:
        rows = np.zeros(INSERTS, _ROW)
        rows["id"], rows["length"] = np.arange(first, first + INSERTS), 12
        rows["customer_id"] = 200_000 ** self._random.random(INSERTS)
        rows["code"] = self._random.integers(ord("A"), ord("Q"), (INSERTS, 12), np.uint8)
        return rows

    def _revised(self, rows: np.ndarray) -> np.ndarray:
        rows["status"], rows["seconds"] = rows["status"] % 4 + 1, self._time
        rows["cents"] = 90_000 ** self._random.random(len(rows), np.float32)
        return rows

    def _begin(self, statement: str) -> None:
        self._time += 1
        order = struct.pack("<B24xBqq", 0, 2, len(self._marks) - 1, len(self._marks))
        self._event(_GTID, order + (self._time * 10**6).to_bytes(7, "little") + struct.pack("<BI", 0, 80400))
        self._event(_QUERY, struct.pack("<IIBHH", 1, 0, 5, 0, 0) + b"bench\0" + statement.encode())

    def _rows_events(self, kind: int, rows: np.ndarray) -> None:
        self._event(_MAP, _TABLE_MAP)
        head = _TABLE_ID + b"\2\0\6" + b"\xff" * (1 + (kind == _UPDATE))
        content, size = rows.tobytes(), _ROWS_PER_EVENT * rows.strides[0]
        for start in range(0, len(content), size or 1):
            self._event(kind, head + content[start : start + size])

    def _event(self, kind: int, body: bytes) -> None:
        size = _HEADER.size + len(body) + 4
        self._offset += size
        event = _HEADER.pack(self._time, kind, 1, size, self._offset, 0) + body
        self._file.write(event + struct.pack("<I", zlib.crc32(event)))
