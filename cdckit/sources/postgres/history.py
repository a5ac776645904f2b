"""Follow each table through the events of the stream: its versions, its generations, and when it is in doubt.

Whatever leaves a table's rows unknown opens a doubt, and a table in doubt is due for a snapshot.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, STEPS, Doubt, Reversal, SchemaChange, end_of, seq_of
from cdckit.sources.postgres.batches import Layout, Misfit
from cdckit.sources.postgres.catalog import Entry, Table
from cdckit.sources.postgres.columns import plain, renewed, revives_a_column, succeed
from cdckit.sources.postgres.state import State, Tracked
from cdckit.sources.postgres.statements import statement_in
from cdckit.sources.postgres.values import TEXT

REWRITTEN = "the table was rewritten, and the log does not hold its new rows"
UNEXPLAINED = "the table was altered with no row in cdckit.ddl_queue to say how, which counts as a rewrite"
REPARTITIONED = "a partition was attached, detached, dropped or emptied, and the log does not hold its rows"
LATE = "its rows are older than its capture"
_JOINING = "the server starts to send a newly published table only some minutes later"
_LATER = "Give a point from the next snapshot on; capture takes one by itself."


class Stamp(NamedTuple):
    seq: int
    ts: int | None = None
    txn: str | None = None


class History:
    def __init__(self, state: State, prefix: str, *, yugabyte: bool, joins_late: bool) -> None:
        self.state, self.prefix, self._yugabyte, self._joins_late = state, prefix, yugabyte, joins_late
        self._owners = {leaf.oid: each for each in state.tables.values() for leaf in each.table.leaves}
        self._bearers = {each.version.name: each for each in state.tables.values() if each.exists}
        self._names = {version.name for each in (*state.gone, *state.tables.values()) for version in each.versions}

    @property
    def unwatched(self) -> bool:
        """DDL may pass the stream by. YugabyteDB does not send TRUNCATE."""
        return self._yugabyte or not self.state.triggered

    def takes(self, table: Table) -> bool:
        selected = self.state.selection.takes(table.full_name)
        return selected and bool(table.published and table.columns) and not table.unfit

    def owner(self, leaf: int) -> Tracked | None:
        tracked = self._owners.get(leaf)
        return tracked if tracked and tracked.captured else None

    def _owners_of(self, leaves: Iterable[int]) -> Iterable[Tracked]:
        return {each.id: each for leaf in leaves if (each := self.owner(leaf))}.values()

    def layout(self, tracked: Tracked) -> Layout:
        textual = frozenset(column.name for column in tracked.version.columns if column.type == TEXT)
        return Layout.of(tracked.table, self.prefix, textual)

    def apply(self, entry: Entry, stamp: Stamp) -> None:
        def note(tracked: Tracked, kind: str) -> None:
            self._note(tracked, stamp, kind, statement_in(entry.query, entry.tag, tracked.table.name))

        if tracked := self.owner(entry.rewritten):
            self._open(tracked, tracked.table, stamp.seq, REWRITTEN)
            tracked.rewriting = True
        for oid in entry.dropped:
            if tracked := self.state.tables.get(oid):
                note(tracked, "drop")
                self.drop(tracked, stamp.seq)
        for tracked in self._owners_of(parted := {*entry.dropped, *entry.detached}):
            leaves = tuple(leaf for leaf in tracked.table.leaves if leaf.oid not in parted)
            self._open(tracked, structs.replace(tracked.table, leaves=leaves), stamp.seq, REPARTITIONED)
            tracked.told = tracked.vouched = stamp.seq
            note(tracked, "alter")
        for table in entry.tables:
            name = tracked.table.full_name if (tracked := self.state.tables.get(table.oid)) else table.full_name
            if tracked := self._told(table, stamp.seq, entry):
                kind = "create" if table.oid in entry.created else "alter" if name == table.full_name else "rename"
                note(tracked, kind)

    def _told(self, table: Table, seq: int, entry: Entry) -> Tracked | None:
        for leaf in table.leaves:
            if leaf.oid != table.oid and (attached := self.state.tables.get(leaf.oid)):
                self.drop(attached, seq)
        tracked = self.state.tables.get(table.oid)
        if joins := not (tracked and tracked.captured and self.takes(table)):
            tracked = self.admit(table, seq, created=table.oid in entry.created)
            if tracked and tracked.captured and self._joins_late:
                tracked.streaming = False
                self._doubt(tracked, seq, _JOINING, "It gets a snapshot once one of its changes has come.")
        elif tracked:
            old = tracked.table
            moved = {leaf.oid for leaf in old.leaves} ^ {leaf.oid for leaf in table.leaves}
            refiled = self._yugabyte and not moved and old.leaves != table.leaves and not tracked.rewriting
            cause = REPARTITIONED if moved - set(entry.created) else REWRITTEN if refiled else None
            if old.published != table.published or revives_a_column(tracked, table):
                self._doubt(tracked, tracked.vouched, cause := UNEXPLAINED)
            self._open(tracked, table, seq, cause)
        if tracked:
            if tracked.captured and tracked.streaming and (joins or tracked.rewriting or tracked.version.start == seq):
                tracked.whole_since = seq_of(seq // STEPS)
            tracked.told, tracked.vouched, tracked.rewriting = seq, seq + 1, False
            if table.oid in entry.counts and tracked.captured:
                tracked.awaited = entry.counts[table.oid]
                self.count_resent(tracked, 0, seq // STEPS)
        return tracked

    def admit(self, table: Table, seq: int, *, created: bool = False) -> Tracked | None:
        """Start or stop capturing a table, as its description and the selection say."""
        tracked = self.state.tables.get(table.oid)
        if not self.takes(table):
            if tracked and table.columns:
                cause, remedy = table.obstacle or ("it is no longer published, or not selected", "")
                fix = f"Run {remedy}" if remedy else "Publish it with `cdckit setup`, and include it."
                is_news = tracked.captured or (table.obstacle and not tracked.table.obstacle)
                self._open(tracked, table, seq, cause if is_news else None, fix)
            elif tracked:
                self._doubt(tracked, seq, "it has no columns", "Add one.")
            if tracked:
                tracked.captured, tracked.whole_since = False, None
            return tracked
        if not tracked:
            known = len(self.state.tables) + len(self.state.gone)
            tracked = self.state.tables[table.oid] = Tracked(known + 1, table)
        is_new = not tracked.versions and self.prefix + table.full_name not in self._names
        self._open(tracked, table, 0 if is_new and not created else seq, None if created else LATE, empty=True)
        tracked.captured, tracked.vouched, tracked.whole_since = True, seq, None
        return tracked

    def unexplained(self, tracked: Tracked, table: Table | None, stamp: Stamp) -> None:
        """The table is found to be otherwise than it was last described, or to be gone."""
        if not tracked.rewriting:
            self._doubt(tracked, tracked.vouched, UNEXPLAINED)
        if table is None:
            self._note(tracked, stamp, "drop")
            self.drop(tracked, stamp.seq)
        elif self.takes(table):
            self._open(tracked, table, stamp.seq, REWRITTEN if tracked.rewriting else UNEXPLAINED)
        else:
            self.admit(table, stamp.seq)
        if table and not tracked.rewriting:
            self._note(tracked, stamp, "alter")

    def truncate(self, leaves: Iterable[int], stamp: Stamp) -> None:
        emptied = set(leaves)
        for tracked in self._owners_of(emptied):
            whole = all(leaf.oid in emptied for leaf in tracked.table.leaves)
            self._open(tracked, tracked.table, stamp.seq, None if whole else REPARTITIONED, empty=True)
            self._note(tracked, stamp, "truncate" if whole else "alter")
            if whole:
                self._settle(tracked, stamp.seq)

    def count_resent(self, tracked: Tracked, rows: int, commit: int) -> None:
        tracked.resent += rows
        if tracked.resent == tracked.awaited:
            self._settle(tracked, end_of(commit))

    def misfit(self, misfit: Misfit) -> None:
        tracked = self.state.tables.get(misfit.oid) or next(
            each for each in reversed(self.state.gone) if each.table.oid == misfit.oid
        )
        version = next(version for version in reversed(tracked.versions) if version.start <= misfit.seq)
        column = version.columns[version.names.index(misfit.column)]
        tracked.textual |= {each.name for each in tracked.version.columns if each.id == column.id}
        cause = f"{column.name} has a value that {column.type} cannot hold, so the column will be read as text"
        self._doubt(tracked, misfit.seq, cause)
        tracked.whole_since = tracked.awaited = None

    def lose_log(self, seq: int, cause: str) -> None:
        for tracked in self.state.tables.values():
            self._doubt(tracked, min(seq, tracked.vouched) if self.unwatched else seq, cause, unseen_until=NEVER)
            tracked.whole_since, tracked.vouched = None, NEVER

    def snapshot(self, table: Table, textual: frozenset[str], seq: int) -> None:
        tracked = self.state.tables.get(table.oid)
        if tracked and tracked.captured and tracked.table.shape != table.shape:
            self._doubt(tracked, tracked.vouched, UNEXPLAINED)
            tracked.whole_since = None
        if not (tracked and tracked.captured) and not (tracked := self.admit(table, seq - 1)):
            return
        since = tracked.whole_since if tracked.in_doubt else None
        self._open(tracked, table, seq, empty=True, textual=textual)
        self._settle(tracked, seq)
        if since is not None and tuple(map(plain, tracked.versions[-2].columns)) == tracked.version.columns:
            tracked.reversals.append(Reversal(tracked.id, since, seq))
        tracked.told = tracked.vouched = seq

    def drop(self, tracked: Tracked, seq: int) -> None:
        self._close(tracked, seq)
        self._settle(tracked, seq)
        self.state.gone.append(self.state.tables.pop(tracked.table.oid))

    def _open(
        self,
        tracked: Tracked,
        table: Table,
        seq: int,
        cause: str | None = None,
        remedy: str = _LATER,
        *,
        empty: bool = False,
        textual: frozenset[str] | None = None,
    ) -> None:
        """Start a version, if anything differs. With a cause, the rows that it starts with are not known."""
        columns, tracked.textual, known = succeed(tracked, table, textual)
        cause = cause or (None if known or empty else REWRITTEN)
        empty = empty or cause is not None
        if empty and tracked.versions:
            columns = renewed(columns, tracked.version.columns)
        ids = {column.name: column.id for column in columns}
        name, key = self.prefix + table.full_name, tuple(ids[name] for name in table.key)
        same = bool(tracked.versions) and tracked.exists and (name, key) == (tracked.version.name, tracked.version.key)
        same = same and not empty and columns == tuple(map(plain, tracked.version.columns))
        if not same:
            if (other := self._bearers.get(name)) and other is not tracked:  # which has lost the name unseen
                self._doubt(other, other.vouched, UNEXPLAINED)
                self._close(other, max(seq, other.version.start))
                other.captured = False
            self._close(tracked, seq)
            path = (table.schema, table.name)
            tracked.versions.append(Version(tracked.id, name, seq, NEVER, columns, key, empty, path=path))
            self._bearers[name] = tracked
            self._names.add(name)
            tracked.whole_since = None
        self._disown(tracked)
        self._owners |= dict.fromkeys((leaf.oid for leaf in table.leaves), tracked)
        tracked.table, tracked.last_number = table, max([tracked.last_number, *(c.number for c in table.columns)])
        if empty:
            tracked.resent, tracked.awaited = 0, None
        if cause:
            self._doubt(tracked, seq, cause, remedy)

    def _close(self, tracked: Tracked, seq: int) -> None:
        if tracked.versions and tracked.exists:
            del self._bearers[tracked.version.name]
            tracked.versions[-1] = replace(tracked.version, end=seq)
        self._disown(tracked)

    def _disown(self, tracked: Tracked) -> None:
        for leaf in tracked.table.leaves:
            if self._owners.get(leaf.oid) is tracked:
                del self._owners[leaf.oid]

    def _doubt(self, tracked: Tracked, seq: int, cause: str, remedy: str = _LATER, unseen_until: int = 0) -> None:
        covered = any(each.end == NEVER and each.start <= seq and each.cause == cause for each in tracked.doubts)
        if seq < NEVER and not covered:
            end = NEVER if tracked.table.oid in self.state.tables else tracked.version.end
            tracked.doubts.append(Doubt(tracked.id, seq, end, cause, remedy, unseen_until))

    def _settle(self, tracked: Tracked, seq: int) -> None:
        """From here on its rows are known."""
        tracked.doubts = [
            replace(doubt, end=seq, unseen_until=min(doubt.unseen_until, seq)) if doubt.end == NEVER else doubt
            for doubt in tracked.doubts
            if doubt.end != NEVER or doubt.start < seq
        ]
        tracked.awaited = tracked.whole_since = None

    def _note(self, tracked: Tracked, stamp: Stamp, kind: str, statement: str | None = None) -> None:
        change = SchemaChange(tracked.id, tracked.version.name, stamp.seq, stamp.ts, stamp.txn, kind, statement)
        self.state.schema_changes.append(change)
