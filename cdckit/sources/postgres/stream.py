"""A slot's stream, as blocks of transactions that have ended."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cdckit.model.buffers import SLACK
from cdckit.model.jit import Bytes
from cdckit.sources.postgres import messages as ms
from cdckit.sources.postgres.messages import Records
from cdckit.sources.postgres.wire import BLOCK_BYTES, Wire
from cdckit.store.catalog import Catalog
from cdckit.store.sealing import Sealed

_STATUS_SECONDS = 5


class Block(NamedTuple):
    data: Bytes
    messages: Records
    transactions: Records

    def between(self, after: int, through: int) -> "Block":
        def within(records: Records) -> Records:
            start, stop = np.searchsorted(records["commit"], (after, through), "right")
            return records[start:stop]

        return Block(self.data, within(self.messages), within(self.transactions))


class _Spool:
    """The start of a transaction that is too large for a block. Only its end tells its position."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._file: Sealed | None = None  # as masks are not yet applied
        self._sizes: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def add(self, data: Bytes) -> None:
        with self._catalog.reporting_failures():
            self._file = self._file or Sealed(tempfile.TemporaryFile(dir=self._catalog.folder))  # noqa: SIM115
            self._file.write(data)
        self._sizes.append(len(data))

    def drain(self) -> Iterator[Bytes]:
        for offset, size in zip(accumulate([0, *self._sizes]), self._sizes, strict=False):
            with self._catalog.reporting_failures():
                assert self._file
                self._file.seek(offset)
                data = bytearray(self._file.read(size))
            yield np.frombuffer(data, np.uint8)
        self.close()

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # of a full disk, with bytes still to write that nobody will read
                self._file.close()
        self._file, self._sizes = None, []


class Stream:
    def __init__(self, wire: Wire, catalog: Catalog, position: int, *, yugabyte: bool) -> None:
        self._wire, self._yugabyte, self._spool = wire, yugabyte, _Spool(catalog)
        self._progress = wire.progress
        self._progress[ms.REACHED], self._progress[ms.YUGABYTE] = position, yugabyte
        self._running = np.zeros(1, ms.TRANSACTION)
        self._acknowledged, self._reported_at = position, 0.0
        self._handed = 0  # transactions
        self._heard_at = time.monotonic()

    def end(self) -> None:
        """Closing a socket that has unread input can lose what was last sent, which is the acknowledgement."""
        self._wire.hang_up()

    def close(self) -> None:
        self._wire.close()
        self._spool.close()

    @property
    def reached(self) -> int:
        """Every transaction that ends by this position has come."""
        return int(self._progress[ms.REACHED])

    @property
    def has_transactions(self) -> bool:
        return bool(self._progress[ms.COMMITTED] > self._handed)

    @property
    def quiet(self) -> float:
        """Seconds since a transaction last came."""
        return time.monotonic() - self._heard_at

    @property
    def is_inside(self) -> bool:
        return bool(self._progress[ms.INSIDE])

    @property
    def is_full(self) -> bool:
        return self.has_transactions and (self._wire.size >= BLOCK_BYTES or bool(self._spool))

    @property
    def is_asked(self) -> bool:
        """The server wants to hear from us, as it does before it shuts down."""
        return bool(self._progress[ms.ASKED])

    def receive(self, timeout: float) -> bool:
        committed, begun = self._progress[ms.COMMITTED], self._wire.copying
        received = self._wire.receive(timeout)
        if not begun or self.is_inside or self._progress[ms.COMMITTED] > committed:
            self._heard_at = time.monotonic()
        if not self.has_transactions and self._wire.size >= BLOCK_BYTES:
            self._wire.take(int(self._progress[ms.BOUNDARY]))  # keepalives
            if self._progress[ms.SCANNED]:
                self._spool.add(self._wire.take(int(self._progress[ms.SCANNED])))
        self.keep_alive()
        return received

    def keep_alive(self) -> None:
        if time.monotonic() - self._reported_at > _STATUS_SECONDS:
            self.acknowledge(self._acknowledged)

    def acknowledge(self, position: int, *, ask: bool = False) -> None:
        """The server may now discard its log up to there."""
        self._wire.send(ms.status(position, time.time_ns() // 1000, ask=ask))
        self._acknowledged, self._reported_at, self._progress[ms.ASKED] = position, time.monotonic(), 0

    def blocks(self) -> Iterator[Block]:
        """All that has come up to `reached`."""
        had_transactions, self._handed = self.has_transactions, int(self._progress[ms.COMMITTED])
        data = self._wire.take(int(self._progress[ms.BOUNDARY]))
        if not had_transactions:
            return
        if self._spool:
            end = int(self._index(data, self._running.copy()).transactions["commit"][0])
            for earlier in self._spool.drain():
                block = self._index(earlier, self._running)
                block.messages["commit"] = end
                yield block
                self.keep_alive()
        yield self._index(data, self._running)

    def _index(self, data: Bytes, running: Records) -> Block:
        size = len(data) - SLACK
        most = ms.count_frames(data, size)
        found, transactions = np.empty(most, ms.MESSAGE), np.empty(most // 2 + 1, ms.TRANSACTION)
        count, ended = ms.index(data, size, self._yugabyte, running, found, transactions)
        return Block(data, found[:count], transactions[:ended])
