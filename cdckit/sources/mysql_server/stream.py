"""Feed a server's log to the reader that files use, and commit what it yields."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from cdckit.model.errors import Disconnected
from cdckit.model.points import OFFSET_BITS, file_commit
from cdckit.model.progress import Advance
from cdckit.model.timeline import SUCCESSOR_STEP, Successor
from cdckit.sources.binlog.events import Block, Damage
from cdckit.sources.binlog.logs import Log
from cdckit.sources.binlog.reader import Reader
from cdckit.sources.binlog.recorder import COMMIT_EVERY, Recorder
from cdckit.sources.binlog.scan import Scanner
from cdckit.sources.binlog.sink import Sink
from cdckit.sources.live.session import Session
from cdckit.sources.mysql_server.failover import Entry
from cdckit.sources.mysql_server.server import Mark, Server
from cdckit.sources.mysql_server.wire import Opening, Wire
from cdckit.store.segments import Segment

_PATIENCE = 0.03  # seconds to wait for a block to fill
_COMMIT_SECONDS = 0.2  # between commits, while following
_CATCH_UP_COMMIT_SECONDS = 30
_MOST_HEARTBEATS = 10  # in a row, while the log is known to go further
_MARK_SECONDS = 2  # how often a follower asks where the log ends, and what time it is
_LAST_OFFSET = 2**32 - 1  # that a server can be asked to start from


def _never() -> bool:
    return False


class Stream:
    def __init__(self, session: Session, server: Server, recorder: Recorder, workers: ThreadPoolExecutor) -> None:
        self._session, self._server, self._recorder = session, server, recorder
        self._ledger, self._state = recorder.ledger, recorder.ledger.state
        scanner = Scanner()
        self._sink = Sink(self._ledger, session.writer, workers, scanner.prefixes)
        self._reader = Reader(self._ledger, scanner, self._sink)
        self._number = self._offset = 0  # the server's own
        self._wire: Wire | None = None
        self._connected = ExitStack()
        self._snapshots: list[Segment] = []
        self._held_until = 0  # the store's commit before which nothing may be committed
        self._uncommitted = 0  # bytes
        self._committed_at, self._commit_seconds, self._committed_end = time.monotonic(), 0.0, 0
        self.advance: Advance = lambda size: None

    @property
    def shift(self) -> int:
        return self._ledger.source.logs[-1].shift

    def in_store(self, commit: int) -> int:
        """The store's commit for one in the server's own numbers."""
        return commit + file_commit(self.shift, 0)

    def hang_up(self) -> None:
        """The next read connects again. A server does not wait long for a replica that is busy."""
        self._connected.close()
        self._wire = None

    def enter(self, entry: Entry) -> None:
        ledger, state, last = self._ledger, self._state, max(self._state.files, default=0)
        if entry.new_log:
            successor = Successor(last + SUCCESSOR_STEP, last + SUCCESSOR_STEP - entry.number, self._server.log_name)
            ledger.source = replace(ledger.source, successors=(*ledger.source.successors, successor))
        state.contact = replace(self._server.contact, selection=ledger.selection)
        state.gtids = state.gtids if entry.gtids is None else entry.gtids
        clock = max((reading.clock for reading in state.files[last].readings), default=0) if last else 0
        known = state.files.get(entry.number + self.shift)
        self._open(self._server.head(entry.number).log, known.start if known else entry.offset, clock * (not known))
        if not known:
            file = state.files[entry.number + self.shift]
            file.follows = last if entry.unbroken else None
            file.started, file.reached = entry.started, max(file.reached, entry.started)
            self._reader.reach(self._offset)

    def _open(self, log: Log, start: int, clock: int = 0) -> None:
        number = log.number
        log = replace(log, number=number + self.shift, shift=max(start - log.first_event, 0))
        self._number, self._offset = number, self._reader.open(log, clock)
        if self._offset > _LAST_OFFSET:  # after a huge transaction; the reader passes over what it has
            self._offset = start if log.first_event < start <= _LAST_OFFSET else log.first_event

    def hold(self, segments: list[Segment], commit: int) -> None:
        """A snapshot is committed together with the log up to it, or readers would see a gap before it."""
        self._snapshots += segments
        self._held_until = max(self._held_until, commit)

    def bytes_to_read(self, first: int | None) -> int:
        """Roughly, from the server's file of that number or else from here."""
        sizes = {number: size for number, size in self._server.files().items() if number >= (first or self._number)}
        stored = (self._state.files.get(number + self.shift) for number in sizes)
        return sum(sizes.values()) - sum(file.end_for() - file.start * bool(first) for file in stored if file)

    def catch_up(self) -> None:
        with self._reading():
            mark = self._mark()
            while not self._has_passed(mark):
                self._read()
                overdue = time.monotonic() - self._committed_at > _CATCH_UP_COMMIT_SECONDS
                if self._uncommitted >= COMMIT_EVERY or overdue or self._session.stopping:
                    self.commit()
                self._session.check()
            self._reach(mark)

    def follow(self, until: Callable[[], bool]) -> None:
        mark, marked_at = None, time.monotonic()
        with self._reading():
            while self._uncommitted or not until():
                self._read()
                now = time.monotonic()
                if not mark and now - marked_at > _MARK_SECONDS:
                    mark, marked_at = self._mark(), now
                # Commits that are slow, as with very many tables, must leave time for reading.
                due = now - self._committed_at > max(_COMMIT_SECONDS - self._commit_seconds, self._commit_seconds / 2)
                if mark and due and self._has_passed(mark):
                    self._reach(mark)
                    mark = None
                    self.commit(lambda: not until())
                elif (due or self._session.stopping) and self._state.end != self._committed_end:
                    self.commit(_never if mark and now - marked_at > _MARK_SECONDS else lambda: not until())
                self._session.check()

    def fill_in(self, first: int) -> None:
        """Read what the store lacks of the server's files from that one on, then return to where it was."""
        current, log = self._number, self._ledger.source.logs[-1]
        took_over = bool(self._ledger.source.successors)
        for number in (number for number in self._server.files() if first <= number <= current):
            file = self._state.files.get(number + self.shift)
            if number + self.shift < log.first:  # the store has those from the server before
                continue
            if file and file.start and not (took_over and number + self.shift == log.first):
                self._read_part(number, 0, until=file.start)
            if number < current and not (file and file.is_whole_for(self._ledger.selection)):
                self._read_part(number, file.start if file else 0, until=2**OFFSET_BITS)
        self._return_to(current)

    def _return_to(self, number: int) -> None:
        self.hang_up()
        self._open(self._server.head(number).log, self._state.files[number + self.shift].start)

    def _read_part(self, number: int, start: int, until: int) -> None:
        self.hang_up()
        self._open(self._server.head(number).log, start)
        try:
            with self._server.wire(number, self._offset, wait=False) as wire:
                while self._offset < until:
                    item = wire.read(_PATIENCE)
                    if wire.ended:
                        raise Disconnected(f"{self._server.address}: the server stopped sending at {wire.position}.")
                    if isinstance(item, Opening):
                        self._reader.reach(self._offset, ended=True)
                        break
                    if item and len(events := item.events[: item.events["end"].searchsorted(until, "right")]):
                        self._take(Block(item.data, events))
                    self._session.check()
            if self._uncommitted >= COMMIT_EVERY:
                self.commit()
        except Damage as damage:
            raise self._damaged(damage) from damage

    def commit(self, caught_up: Callable[[], bool] = _never) -> None:
        if self.in_store(file_commit(self._number, self._offset)) < self._held_until:
            return
        started = time.monotonic()
        try:
            self._reader.waiting.save()
            self._recorder.commit(self._snapshots + self._sink.finish())
        except Damage as damage:
            raise self._damaged(damage) from damage
        self._snapshots, self._held_until, self._uncommitted, self._committed_end = [], 0, 0, self._state.end
        self._session.committed(caught_up=caught_up())
        self._committed_at = time.monotonic()
        self._commit_seconds = self._committed_at - started

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Damage as damage:
            raise self._damaged(damage) from damage
        except Disconnected:
            if self._uncommitted:  # the server may never be back
                self.commit()
            raise

    def _damaged(self, damage: Damage) -> Exception:
        number = self._number if damage.commit is None else (damage.commit >> OFFSET_BITS) - self.shift
        return self._server.damaged(damage, number)

    def _read(self) -> None:
        if not self._wire:
            if self._offset > _LAST_OFFSET:
                self._return_to(self._number)
            self._wire = self._connected.enter_context(self._server.wire(self._number, self._offset, wait=True))
        with self._server.minding_purges(self._wire):
            item = self._wire.read(_PATIENCE)
        if isinstance(item, Block):
            self._take(item)
        elif item and (item.log_name != self._server.log_name or item.number <= self._number):
            raise Disconnected(f"{self._server.address}: the server's log has started again.")
        elif item:
            self._reader.reach(self._offset, ended=True)
            self._open(self._server.log_of(item), 0)
            self._reader.reach(self._offset)
        elif self._wire.ended:
            raise Disconnected(f"{self._server.address}: the server is shutting down.")

    def _take(self, block: Block) -> None:
        size = int(block.events["end"][-1]) - self._offset
        self._reader.take(block)
        self._offset, self._uncommitted = self._offset + size, self._uncommitted + size
        self._reader.reach(self._offset)
        self.advance(size)

    def _mark(self) -> Mark:
        mark = self._server.mark()
        if mark.position.commit < file_commit(self._number, self._offset):
            raise Disconnected(f"{self._server.address}: the server's log has started again.")
        if self._wire:
            self._wire.heartbeats = 0
        return mark

    def _has_passed(self, mark: Mark) -> bool:
        passed = file_commit(self._number, self._offset) >= mark.position.commit
        if not passed and self._wire and self._wire.heartbeats > _MOST_HEARTBEATS:
            raise Disconnected(
                f"{self._server.address}: the server has stopped sending its log at {self._wire.position}."
            )
        return passed

    def _reach(self, mark: Mark) -> None:
        file = self._state.files[self._number + self.shift]
        file.reached = max(file.reached, mark.before)
        self._state.gtids.update(mark.gtids)
