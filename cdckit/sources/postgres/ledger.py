"""One source's side of the store: what has been taken in, and its commits."""

import time
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from cdckit.model.errors import SourceError
from cdckit.model.points import show_lsn
from cdckit.model.progress import progress_bar
from cdckit.model.summary import some_of
from cdckit.model.timeline import Span, end_of, seq_of
from cdckit.sources.live.session import Session
from cdckit.sources.postgres.audit import Survey
from cdckit.sources.postgres.batches import Sink, transaction_list
from cdckit.sources.postgres.catalog import UNSENT_REMEDY, Table
from cdckit.sources.postgres.connections import Check
from cdckit.sources.postgres.history import History, Stamp
from cdckit.sources.postgres.identity import find_source
from cdckit.sources.postgres.messages import TRANSACTION
from cdckit.sources.postgres.routing import Router
from cdckit.sources.postgres.server import Reader, Server, Slot
from cdckit.sources.postgres.snapshots import FIRST_STEP, Copier, Snapshot
from cdckit.sources.postgres.stream import Block, Stream
from cdckit.store.segments import TRANSACTIONS, Segment

_SILENT_SECONDS = 5
_LAST = 2**63 - 1
_NO_TRIGGERS = "The DDL triggers are missing, so any change to a table counts as a rewrite. `cdckit setup` adds them."


class Ledger:
    def __init__(self, session: Session, server: Server) -> None:
        self._session, self._server, self._writer = session, server, session.writer
        self.source, self.state = find_source(session.writer.catalog, session.options, server)
        self.committed = self.state.position
        prefix = f"{self.source.name}." if self.source.name else ""
        self.history = History(self.state, prefix, yugabyte=server.yugabyte, joins_late=server.joins_late)
        self._sink = Sink(self._writer, self.source.id)
        self._router = Router(self.history, self._sink, server.bases, yugabyte=server.yugabyte)
        self._added: list[Segment] = []
        self._remarks: list[str] = []
        self._last_snapshot = 0

    def close(self) -> None:
        self._sink.close()

    def secure_slot(self) -> None:
        """Make the slot and take its snapshot, unless it is there and has all that the store lacks."""
        server, state, check = self._server, self.state, self._session.check
        slot = server.idle_slot(state.slot, check)
        if state.position > server.now().position and not server.yugabyte:
            raise SourceError(
                f"{server.address} has not come as far as the store ({show_lsn(state.position)}). It is a standby that "
                "lags, or was restored from a backup. Wait for it, or capture it into a new store."
            )
        if not (fate := self._fate_of(slot)):
            return
        self._require_readable([table for table in server.tables() if self.history.takes(table)])
        if state.position:
            self.history.lose_log(end_of(state.position) + 1, f"the replication slot {fate}, so changes are missing")
            self._session.announce(f"The slot {state.slot} {fate}. That leaves a gap; taking a new snapshot.")
        else:
            self.commit()  # so that no slot is ever made without the store knowing its name
        if slot:
            server.drop_slot(state.slot)
        try:
            with server.reading(self._waiting(), state.slot) as reader:
                tables = server.tables(on=reader.connection)
                snapshot = self._copy(reader, [table for table in tables if self.history.takes(table)])
        except BaseException:
            with suppress(SourceError):  # it is of no use without its snapshot, and would hold back the log
                server.drop_slot(state.slot)
            raise
        self._begin_span(snapshot, {table.oid: table for table in tables})
        self.commit()
        self._session.committed(caught_up=False)

    def _fate_of(self, slot: Slot | None) -> str | None:
        """Why the slot cannot take up where the store ends."""
        server, state = self._server, self.state
        if not slot or slot.lost or not state.position:
            return "lost its log" if slot else "is gone"
        if slot.confirmed > state.position + server.yugabyte:
            return "was read by something else"
        # A restored server writes other transactions at the same positions, and its slot is from before those.
        if slot.confirmed < state.position and not server.yugabyte:
            expected = state.last_commit if state.last_commit[0] > slot.confirmed else (0, 0)
            if server.last_commit(slot.name, state.position, self._session.check) != expected:
                return "is of a server that was restored to an earlier state"
        return None

    def _waiting(self) -> Check:
        """Say why, if making a slot takes long."""
        deadlines = [time.monotonic() + _SILENT_SECONDS]

        def check() -> None:
            self._session.check()
            if deadlines and time.monotonic() > deadlines[0]:
                deadlines.clear()
                self._session.announce("The snapshot waits for the server's open writing transactions to end.")

        return check

    def _require_readable(self, tables: list[Table]) -> None:
        if names := self._server.unreadable([table.oid for table in tables]).values():
            raise SourceError(
                f"{self._server.address} may not read every row of {some_of(names)}. `cdckit doctor` prints the "
                "grants that it needs; or leave those tables out with exclude (--exclude)."
            )

    def _begin_span(self, snapshot: Snapshot, tables: dict[int, Table]) -> None:
        state, (position, ts), seq = self.state, snapshot.moment, snapshot.seq
        for tracked in list(state.tables.values()):
            if (table := tables.get(tracked.table.oid)) is None or table.shape != tracked.table.shape:
                self.history.unexplained(tracked, table, Stamp(seq - 2, ts))
        for table in tables.values():
            if not ((known := state.tables.get(table.oid)) and known.captured and self.history.takes(table)):
                self.history.admit(table, seq - 1)
        for tracked in state.tables.values():
            tracked.vouched = seq
        self._apply(snapshot)
        for tracked in state.tables.values():
            tracked.vouched = end_of(position) + 1
        state.spans.append(Span(seq, end_of(position), ts, ts))
        state.position, state.triggered = position, self._server.has_triggers()
        listed = np.array([(position, FIRST_STEP, ts, 0, 0)], TRANSACTION)  # lets a time find the snapshot
        self._added.append(self._writer.write(self.source.id, TRANSACTIONS, transaction_list(listed)))

    def due(self) -> list[int]:
        """The tables that need a snapshot and can have one."""
        oids = [oid for oid, tracked in self.state.tables.items() if tracked.needs_snapshot]
        if self._server.yugabyte:  # which is read at the stream's position, so that must have moved on
            seq = seq_of(self.state.position, FIRST_STEP)
            oids = [oid for oid in oids if self.state.tables[oid].version.start < seq > self._last_snapshot]
        return sorted(set(oids) - self._server.unreadable(oids).keys()) if oids else []

    def copy(self, oids: list[int]) -> Snapshot:
        with self._server.reading(self._waiting(), position=self.state.position) as reader:
            tables = self._server.tables(oids, on=reader.connection)
            snapshot = self._copy(reader, [table for table in tables if self.history.takes(table)])
        self._last_snapshot = snapshot.seq
        return snapshot

    def _copy(self, reader: Reader, tables: list[Table]) -> Snapshot:
        textual = {oid: tracked.textual for oid, tracked in self.state.tables.items()}
        with progress_bar("snapshot", 0, " rows") as advance:
            copier = Copier(self._server, reader, self._session.check, advance)
            return copier.snapshot(tables, textual, self._sink, self.history.prefix)

    def take(self, stream: Stream, snapshot: Snapshot | None = None) -> None:
        """Take in the transactions that have ended, and the snapshot at its place among them."""
        state, reached = self.state, stream.reached
        after, cut = state.position, snapshot.moment.position if snapshot else _LAST
        for block in stream.blocks():
            self._router.skip(block.data, block.between(0, after).messages)
            self._route(block.between(after, cut))
            later = block.between(max(after, cut), _LAST)
            if snapshot and (len(later.messages) or len(later.transactions)):
                self._apply(snapshot)
                self._route(later)
        if snapshot and reached >= cut:
            self._apply(snapshot)
        state.position = max(after, reached)

    def _route(self, block: Block) -> None:
        self._router.route(*block)
        if len(block.transactions):
            self.reach(int(block.transactions["ts"].max()))
            self.state.last_commit = int(block.transactions["commit"][-1]), int(block.transactions["ts"][-1])

    def _apply(self, snapshot: Snapshot) -> None:
        self.collect()
        while snapshot.copies:
            copy = snapshot.copies.pop(0)
            self.history.snapshot(copy.table, copy.textual, snapshot.seq)
            self._added += copy.segments

    def collect(self) -> None:
        segments, misfits = self._sink.finish()
        self._added += segments
        for misfit in misfits:
            self.history.misfit(misfit)

    def reach(self, ts: int) -> None:
        span = self.state.spans[-1]
        self.state.spans[-1] = replace(span, end_ts=max(span.end_ts or 0, ts))

    def remark(self, survey: Survey) -> None:
        """Note what is not captured."""
        selection, tables = self.state.selection, survey.tables.values()
        chosen = [table for table in tables if selection.takes(table.full_name)]
        remarks = [f"No table matches {each!r}." for each in selection.unmatched(table.full_name for table in tables)]
        remarks += [f"Left out {t.full_name}: {t.obstacle[0]}. Fix: {t.obstacle[1]}" for t in chosen if t.obstacle]
        if unpublished := [table.full_name for table in chosen if not table.published and not table.unfit]:
            remarks.append(f"Not published: {some_of(unpublished)}. `cdckit setup` adds tables to the publication.")
        if unsent := [f"{table.full_name}.{name}" for table in chosen if table.published for name in table.unsent]:
            remarks.append(f"The server does not send the generated columns {some_of(unsent)}. {UNSENT_REMEDY}")
        waiting = [oid for oid, tracked in self.state.tables.items() if tracked.needs_snapshot]
        if waiting and (names := self._server.unreadable(waiting).values()):
            remarks.append(f"No snapshot of {some_of(names)}, which this user may not read. See `cdckit doctor`.")
        remarks += [_NO_TRIGGERS] * (not survey.triggered)
        for news in [remark for remark in remarks if remark not in self._remarks] if self._session.follow else ():
            self._session.announce(news)
        self._remarks = remarks

    def commit(self) -> None:
        self.collect()
        state, writer, summary = self.state, self._writer, self._session.summary
        if state.spans:
            state.spans[-1] = replace(state.spans[-1], end=end_of(state.position))
        source = writer.catalog.contents().sources.get(self.source.id, self.source)
        source = state.describe(source, unwatched=self.history.unwatched)
        writer.commit(source, msgspec.json.encode(state), [*writer.segments(source.id), *self._added])
        summary.add(segment for segment in self._added if segment.table != TRANSACTIONS)
        self._added, self.committed = [], state.position
        if not self._session.follow:
            summary.notes.clear()
        summary.notes += self._remarks
        summary.note_doubts(source)
