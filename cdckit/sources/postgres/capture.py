"""Capture a database: a slot with its snapshot, then the slot's stream, with a new snapshot for each table in doubt."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from cdckit.model.errors import BadQuery, Disconnected
from cdckit.model.points import show_lsn
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import FOLLOWING, Session
from cdckit.sources.postgres.audit import Auditor, Survey
from cdckit.sources.postgres.catalog import PUBLICATION
from cdckit.sources.postgres.comparing import counterpart, server_tables
from cdckit.sources.postgres.connections import Connection, Refused, connect
from cdckit.sources.postgres.doctor import doctor
from cdckit.sources.postgres.ledger import Ledger
from cdckit.sources.postgres.server import Server
from cdckit.sources.postgres.setup import setup
from cdckit.sources.postgres.snapshots import Snapshot
from cdckit.sources.postgres.stream import Stream
from cdckit.sources.postgres.wire import Wire
from cdckit.sources.postgres.yugabyte import server_at
from cdckit.sources.progress import noting_compilation

__all__ = ["capture", "counterpart", "doctor", "server_tables", "setup"]

_NO_SUCH_OBJECT = "42704"
_POLL_SECONDS = 0.05
_FOLLOWING_SECONDS, _CATCHING_UP_SECONDS = 0.2, 10.0  # between commits
_SURVEY_SECONDS = {True: 5.0, False: 1.0}  # with the triggers and without
_SURVEY_SHARE, _VOUCHING_SHARE = 20, 4  # a catalog of many tables is read less often
_MOST_SNAPSHOTS = 5  # in a capture that does not follow, of tables that keep being altered


def capture(session: Session, address: Address) -> None:
    options = session.options
    if options.since is not None or options.schema or options.key or options.table or options.format:
        raise BadQuery(
            f"{address} describes its own tables, and keeps no log from before a slot is made. "
            "Leave out since, schema, key, table and format."
        )
    with server_at(address) as server:
        server.require_setup()
        with closing(Ledger(session, server)) as ledger:
            session.connected()
            with noting_compilation():
                ledger.secure_slot()
                Follower(session, server, ledger).run()


class Follower:
    def __init__(self, session: Session, server: Server, ledger: Ledger) -> None:
        self._session, self._server, self._ledger = session, server, ledger
        self._auditor = Auditor(ledger.history, yugabyte=server.yugabyte)
        self._committed_at = time.monotonic()
        self._awaited_writer: int | None = None

    def run(self) -> None:
        """The stream is closed while tables are copied, as the server would not wait that long for its reader."""
        session, ledger, taken = self._session, self._ledger, 0
        snapshot: Snapshot | None = None
        while True:
            with self._streaming() as (connection, stream):
                if snapshot:
                    self._catch_up(connection, stream, snapshot.moment.position, snapshot)
                self._follow(connection, stream)
            due = ledger.due()
            if not session.follow and (not due or taken == _MOST_SNAPSHOTS):
                return
            snapshot, taken, self._awaited_writer = ledger.copy(due), taken + 1, None

    @contextmanager
    def _streaming(self) -> Iterator[tuple[Connection, Stream]]:
        server, state = self._server, self._ledger.state
        server.idle_slot(state.slot, self._session.check)
        command = (
            f"START_REPLICATION SLOT {state.slot} LOGICAL {show_lsn(state.position)} "
            f"(proto_version '1', publication_names '{PUBLICATION}')"
        )
        with closing(connect(server.address, replication=True)) as connection:
            wire = Wire(server.address, connection, command, encrypted=server.encrypted)
            catalog = self._session.writer.catalog
            with closing(Stream(wire, catalog, state.position, yugabyte=server.yugabyte)) as stream:
                try:
                    yield connection, stream
                except Refused as error:
                    if error.state != _NO_SUCH_OBJECT:
                        raise
                    self._abandon_slot(connection, stream)
                    raise Disconnected(f"{server.address}: {error.said} at that place in its log.") from None
                stream.end()

    def _abandon_slot(self, connection: Connection, stream: Stream) -> None:
        """Before PostgreSQL 18, no slot gets past a change that was made while its publication was missing."""
        ledger = self._ledger
        ledger.take(stream)
        ledger.commit()
        stream.close()
        connection.close()
        if self._server.idle_slot(ledger.state.slot, self._session.check):
            self._server.drop_slot(ledger.state.slot)

    def _follow(self, connection: Connection, stream: Stream) -> None:
        """Return once caught up, unless following, and whenever a snapshot is due."""
        session, ledger = self._session, self._ledger
        while True:
            started = time.monotonic()
            survey = Survey.of(self._server)
            pause = max(_SURVEY_SECONDS[survey.triggered], _SURVEY_SHARE * (time.monotonic() - started))
            self._catch_up(connection, stream, survey.after.position)
            ledger.collect()
            self._auditor.audit(survey)
            if self._auditor.suspects:
                continue
            ledger.reach(survey.after.ts)
            due = self._is_snapshot_due()
            ledger.remark(survey)
            self._commit(stream, caught_up=not due)
            if due or not session.follow:
                return
            self._keep_up(stream, time.monotonic() + pause)

    def _catch_up(self, connection: Connection, stream: Stream, goal: int, snapshot: Snapshot | None = None) -> None:
        """No commit may come before the snapshot's position, as it would sweep the snapshot's files away."""
        ledger, started = self._ledger, time.monotonic()
        while stream.reached < goal:
            self._stop_if_asked(stream, snapshot)
            if not stream.receive(_POLL_SECONDS) and not stream.is_inside:
                stream.acknowledge(ledger.committed, ask=True)
                end = None if snapshot else self._server.drained(connection, time.monotonic() - started, stream.quiet)
                goal = goal if end is None else min(goal, end)
            waited = 0 if snapshot else time.monotonic() - self._committed_at
            steady = self._session.status == FOLLOWING and time.monotonic() - started < _SURVEY_SECONDS[True]
            ripe = stream.has_transactions and waited > (_FOLLOWING_SECONDS if steady else _CATCHING_UP_SECONDS)
            if ripe or stream.is_full:
                ledger.take(stream, snapshot)
            if ripe:
                self._commit(stream, caught_up=steady)
        ledger.take(stream, snapshot)

    def _keep_up(self, stream: Stream, until: float) -> None:
        """Commit what comes, as it comes."""
        ledger = self._ledger
        while (now := time.monotonic()) < until:
            self._stop_if_asked(stream)
            stream.receive(_POLL_SECONDS)
            ripe = stream.has_transactions and now - self._committed_at >= _FOLLOWING_SECONDS
            if ripe or stream.is_full or stream.is_asked:
                ledger.take(stream)
                self._commit(stream, caught_up=True)
                if not self._server.yugabyte and self._is_snapshot_due():  # there, the rows may yet be sent
                    return

    def _is_snapshot_due(self) -> bool:
        """Making a slot waits for the open transactions. While following, the stream goes on until those have ended."""
        if not self._ledger.due():
            self._awaited_writer = None
            return False
        if not self._session.follow or self._server.yugabyte:
            return True
        oldest, following = self._server.writers()
        self._awaited_writer = self._awaited_writer or following
        return oldest >= self._awaited_writer

    def _stop_if_asked(self, stream: Stream, snapshot: Snapshot | None = None) -> None:
        if self._session.stopping and not snapshot:
            self._ledger.take(stream)
            self._commit(stream, caught_up=False)
        self._session.check()

    def _commit(self, stream: Stream, *, caught_up: bool) -> None:
        """Where DDL can pass the stream by, the catalog is read first."""
        server, started = self._server, time.monotonic()
        if self._ledger.history.unwatched or not server.has_triggers():
            self._auditor.vouch(Survey.of(server))
        self._committed_at = started + _VOUCHING_SHARE * (time.monotonic() - started)
        self._ledger.commit()
        stream.acknowledge(self._ledger.committed)
        self._session.committed(caught_up=caught_up)
