"""Compare the catalog with what the stream has told, to find the DDL that no trigger recorded."""

from typing import NamedTuple

from cdckit.model.timeline import end_of
from cdckit.sources.postgres.catalog import Table
from cdckit.sources.postgres.history import History, Stamp
from cdckit.sources.postgres.server import Moment, Server
from cdckit.sources.postgres.state import Tracked


class Survey(NamedTuple):
    """The catalog as it was at some time between two moments."""

    before: Moment
    locked: set[int]  # their DDL may be in the log already, and not yet in the catalog
    tables: dict[int, Table]
    triggered: bool
    after: Moment

    @classmethod
    def of(cls, server: Server) -> "Survey":
        server.require_setup()
        before, locked = server.now(), server.locked()
        tables = {table.oid: table for table in server.tables()}
        return cls(before, locked, tables, server.has_triggers(), server.now())


class Auditor:
    """A statement is in the log a moment before the catalog shows it, so only what two surveys find counts."""

    def __init__(self, history: History, *, yugabyte: bool) -> None:
        self._history, self._yugabyte = history, yugabyte
        self.suspects: set[int] = set()

    def audit(self, survey: Survey) -> None:
        """The stream must have reached the survey's end."""
        history, state = self._history, self._history.state
        floor, stamp = (
            end_of(min(survey.before.position, state.position)),
            Stamp(end_of(state.position), survey.after.ts),
        )
        just_dropped = {each.table.oid for each in state.gone if each.version.end > floor}
        suspects, watched = set(), state.triggered and survey.triggered
        for oid in sorted((state.tables.keys() | survey.tables.keys()) - just_dropped):
            tracked, table = state.tables.get(oid), survey.tables.get(oid)
            if tracked and tracked.told > floor:
                continue
            if not self._differs(tracked, table, watched):
                _vouch(tracked, survey, floor)
            elif oid not in self.suspects:
                suspects.add(oid)
            elif tracked and not (table and self._only_joins_or_leaves(tracked, table)):
                history.unexplained(tracked, table, stamp)
            elif table:
                history.admit(table, stamp.seq)
        self.suspects = suspects
        state.triggered = watched if suspects else survey.triggered

    def vouch(self, survey: Survey) -> None:
        """For the tables that are still as the stream has left them, in a survey that began after it was read."""
        state = self._history.state
        state.triggered &= survey.triggered
        for oid, tracked in state.tables.items():
            if not self._differs(tracked, survey.tables.get(oid), state.triggered):
                _vouch(tracked, survey, end_of(state.position))

    def _only_joins_or_leaves(self, tracked: Tracked, table: Table) -> bool:
        return not tracked.captured or (table.shape == tracked.table.shape and not self._history.takes(table))

    def _differs(self, tracked: Tracked | None, table: Table | None, watched: bool) -> bool:
        if not (table and tracked and tracked.captured):
            return self._history.takes(table) if table else True
        if table.shape != tracked.table.shape or not self._history.takes(table):
            return True
        # A new file alone is VACUUM FULL or TRUNCATE, and only YugabyteDB does not send the latter. VACUUM FULL also
        # alters the columns whose default it writes out, and only the triggers tell that from a rewrite.
        excused = {column.name for column in tracked.table.columns if watched and column.missing is not None}
        return any(
            self._yugabyte or {name for name, _ in old.writers.items() ^ new.writers.items()} - excused
            for old, new in zip(tracked.table.leaves, table.leaves, strict=True)
            if old.file != new.file
        )


def _vouch(tracked: Tracked | None, survey: Survey, through: int) -> None:
    if tracked and tracked.captured:
        table = survey.tables[tracked.table.oid]
        if survey.locked.isdisjoint(leaf.oid for leaf in table.leaves):
            tracked.table, tracked.vouched = table, max(tracked.vouched, through + 1)
