"""Decide which tables need a snapshot, and store theirs."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext, suppress

from cdckit.model.progress import Advance, progress_bar
from cdckit.model.summary import some_of
from cdckit.sources.binlog.ledger import Ledger
from cdckit.sources.binlog.snapshots import shape_at, store_table, stored_at
from cdckit.sources.dump.reader import Batch
from cdckit.sources.live.session import Session
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql.history import History
from cdckit.sources.mysql_server.connection import LogPosition
from cdckit.sources.mysql_server.limits import learn_limits
from cdckit.sources.mysql_server.server import Server
from cdckit.sources.mysql_server.snapshot import Interrupted, read_tables
from cdckit.sources.mysql_server.snapshot.dictionary import SYSTEM_DATABASES
from cdckit.sources.mysql_server.stream import Stream
from cdckit.store.horizon import left_lacking

ROUND_SECONDS = 30  # after which the tables read so far are committed, so that a kill does not lose them

_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0  # seconds between snapshots of one table
_REST = 10  # times as long as its snapshot took
_MOST_ATTEMPTS = 2  # at one table, by a capture that does not follow


class Refresher:
    """A table that statements keep writing to would be read without end, so each waits longer every time."""

    def __init__(self, session: Session, server: Server, ledger: Ledger, stream: Stream, tables: set[TableName]):
        self._session, self._server, self._ledger, self._stream = session, server, ledger, stream
        self._listed = set(tables)  # the log may never mention these
        stored = session.writer.catalog.contents().sources.get(ledger.source.id)
        # The log may be whole by now, though these lack what came after its time had expired.
        self._lacking = {TableName(*version.path) for version in (left_lacking(stored) if stored else ())}
        self._wanted: tuple[History | None, set[TableName]] = None, set()
        self._attempts: Counter[TableName] = Counter()
        self._rests: dict[TableName, tuple[float, float]] = {}  # until when, and for how long

    def due(self) -> set[TableName]:
        """Ask only when the log has been read up to a mark that is later than the list of tables."""
        history, selection = self._ledger.history, self._ledger.selection
        if history is not self._wanted[0]:
            self._listed -= history.want_snapshots.keys()
            wanting = (name for name, wants in history.want_snapshots.items() if wants or name in self._lacking)
            self._wanted = history, self._listed | {name for name in wanting if selection.takes(str(name))}
        if not self._session.follow:
            return {name for name in self._wanted[1] if self._attempts[name] < _MOST_ATTEMPTS}
        return {name for name in self._wanted[1] if self._rests.get(name, (0, 0))[0] <= time.monotonic()}

    def take(self, names: set[TableName]) -> dict[TableName, LogPosition]:
        """Read some of these tables, and return the positions at which they were read."""
        session, ledger, stream = self._session, self._ledger, self._stream
        left = names & self._server.tables(ledger.selection)
        learn_limits(self._server, ledger.state.facts)
        if unseen := self._unseen(names - left):
            remedy = "If they are there, grant it SELECT on them: `cdckit doctor URL` says how."
            session.summary.notes.append(
                f"The account does not see {some_of(unseen)}, so no snapshot was taken. {remedy}"
            )
        for name in names - left:  # a view, the server's own, or gone
            self._attempted(name, 0)
        if not left:
            return {}
        stream.hang_up()
        positions, began, status = {}, time.monotonic(), session.status
        session.status = "taking a snapshot"
        tables = read_tables(
            self._server.address,
            left.__contains__,
            ledger.state.facts.learn,
            lambda: session.stopping,
            session.announce,
        )
        bar = nullcontext(lambda rows: None) if session.follow else progress_bar("snapshot", 0, " rows")
        with closing(tables), bar as advance:
            for name, definition, position, batches in tables:
                started, commit = time.monotonic(), stream.in_store(position.commit)
                with suppress(Interrupted):
                    if name in stored_at(ledger, commit):
                        self._attempted(name, 0)
                        break
                    shape = shape_at(commit, name, definition, exact=True)
                    stream.hold(store_table(shape, self._counted(batches, advance), ledger, session.writer), commit)
                    positions[name] = position
                    self._attempted(name, time.monotonic() - started)
                    left.discard(name)
                    if time.monotonic() - began > ROUND_SECONDS:
                        break
            else:
                for name in left:  # dropped meanwhile
                    self._attempted(name, 0)
        session.check()
        session.status = status
        self._server.renew()
        return positions

    def _unseen(self, names: set[TableName]) -> list[str]:
        written = names.intersection(shape.table for shape in self._ledger.shapes) - self._ledger.state.facts.rowless
        return [str(name) for name in written if name.database not in SYSTEM_DATABASES and not self._attempts[name]]

    def _counted(self, batches: Iterable[Batch], advance: Advance) -> Iterator[Batch]:
        for batch in batches:
            self._session.check()
            advance(batch[0])
            yield batch

    def _attempted(self, name: TableName, seconds: float) -> None:
        now, (until, pause) = time.monotonic(), self._rests.get(name, (0, 0))
        pause = max(_SHORTEST_PAUSE, _REST * seconds, min(2 * pause, _LONGEST_PAUSE) if now < until + pause else 0)
        self._rests[name] = now + pause, pause
        self._attempts[name] += 1
        self._listed.discard(name)
        self._lacking.discard(name)
        self._wanted = None, set()
