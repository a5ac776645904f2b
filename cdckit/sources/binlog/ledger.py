"""One source's state while it is being captured: takes in facts, and answers what they add up to."""

import copy
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from cdckit.model.changes import fields_for
from cdckit.model.errors import BadInput
from cdckit.model.points import show_position
from cdckit.model.selection import Selection
from cdckit.model.timeline import NEVER, Source, seq_of
from cdckit.sources.binlog.decode import Layout
from cdckit.sources.binlog.events import Damage
from cdckit.sources.binlog.logs import Log, LogCopy
from cdckit.sources.binlog.queries import Query
from cdckit.sources.binlog.routine import Routine
from cdckit.sources.binlog.state import EVERYTHING, LogFile, Reading, SegmentNote, State
from cdckit.sources.binlog.table_map import parse_table_map
from cdckit.sources.binlog.unseen import blind_stretches
from cdckit.sources.mysql import statements as st
from cdckit.sources.mysql.definitions import DataType, TableName
from cdckit.sources.mysql.facts import (
    Blind,
    DumpedShape,
    LoggedStatement,
    LoggedWrites,
    Sighting,
    parse_logged,
    statement_to_keep,
)
from cdckit.sources.mysql.history import History
from cdckit.sources.mysql.merges import Merges
from cdckit.store.segments import Segment

_MICROS = 1_000_000


class Ledger:
    def __init__(self, source: Source, state: State, segments: Iterable[Segment], selection: Selection) -> None:
        self.source, self.state = source, state
        self.shapes = [parse_table_map(*saved) for saved in state.shapes]
        self.selection = selection
        self._shape_numbers = {saved: number for number, saved in enumerate(state.shapes)}
        self._layout_numbers = {layout: number for number, layout in enumerate(state.layouts)}
        self._selected: dict[int, bool] = {}
        self._writes: dict[st.Write, LoggedWrites] = {}  # since the last DDL or snapshot
        self._snapshots = sorted(snapshot.seq for snapshot in state.facts.snapshots)
        self._boundaries: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for logged in state.facts.statements:
            self._add_boundaries(logged)
        self.merges = Merges(state.facts)
        self._sightings: dict[tuple[int, int], Sighting] = {}
        self._history: History | None = None
        self._routine: Routine | None = None  # of that history, while one file is read
        self._being_read: list[int] = []
        self._described: tuple[History, Source] | None = None
        self.recount(segments)

    @property
    def takes_everything(self) -> bool:
        return self.selection == EVERYTHING and not self.state.facts.rowless

    def full_name(self, table: TableName) -> str:
        return f"{self.source.name}.{table}" if self.source.name else str(table)

    def open(self, log: Log) -> tuple[LogFile, LogFile, Reading]:
        """The file's record, a copy of it as it was, and how far this capture's tables have been read in it."""
        opened, start = log.format.time * _MICROS, log.shift + log.first_event if log.shift else 0
        file = self.state.files.setdefault(
            log.number, LogFile("", 0, opened, log.format.at_startup, start, reached=opened)
        )
        before = copy.deepcopy(file)
        if file.readings and not log.format.relay:
            if isinstance(log, LogCopy):
                _check_overlap(log, file, start, self.selection)
            file.start = min(file.start, start)
        if (length := len(log.head)) > file.fingerprint_length:
            file.fingerprint, file.fingerprint_length = log.fingerprint(length), length
        usable = [reading for reading in file.readings if reading.selection in (self.selection, EVERYTHING)]
        first = Reading(self.selection, start=max((reading.start for reading in file.readings), default=0))
        reading = replace(max(usable, key=lambda reading: reading.end, default=first), selection=self.selection)
        others = [other for other in file.readings if other.selection != self.selection]
        if file.start < before.start:
            others = [replace(other, start=max(other.start, before.start)) for other in others]
        file.readings = [*others, reading]
        self._writes, self._routine, self._being_read = {}, None, [log.number]
        if log.number - 1 not in self.state.files:  # a new gap may change what rows mean
            self._history = None
        return file, before, reading

    def shape_number(self, table_map: bytes, log: Log, offset: int) -> int:
        key = table_map, log.format.mariadb
        if key not in self._shape_numbers:
            try:
                self.shapes.append(parse_table_map(*key))
            except (ValueError, LookupError) as error:
                raise Damage(f"a table map cannot be read ({error})", offset) from error
            self._shape_numbers[key] = len(self.state.shapes)
            self.state.shapes.append(key)
        return self._shape_numbers[key]

    def table_of(self, shape: int) -> str:
        return str(self.shapes[shape].table)

    def selects(self, shape: int) -> bool:
        if shape not in self._selected:
            self._selected[shape] = self.selection.takes(self.table_of(shape))
        return self._selected[shape] and self.shapes[shape].table not in self.state.facts.rowless

    @property
    def passes_over(self) -> bool:
        return bool(self.state.facts.rowless or self.merges)

    def pass_over(self, shape: int, first: int, last: int) -> None:
        """Rows logged for a table that keeps none go to those beneath a MERGE, or it has become an ordinary one."""
        facts, table = self.state.facts, self.shapes[shape].table
        matters = table in facts.rowless and (table in facts.merges or self.selection.takes(str(table)))
        if matters or self.merges.holds(table, first):
            self._note_write(st.Write((table,)), first)
            self._note_write(st.Write((table,)), last)

    def _note_write(self, write: st.Write, seq: int) -> None:
        run = self._writes.get(write)
        if not run or bisect_right(self._snapshots, run.last) < bisect_right(self._snapshots, seq):
            run = self._writes[write] = LoggedWrites(seq, seq, write.tables, write.mentions)
            self.state.facts.writes.append(run)
        run.first, run.last = min(run.first, seq), max(run.last, seq)

    def record(self, query: Query | None, txn: np.void, step: int, prefixes: Sequence[str]) -> None:
        """Take in a statement or, with None, an incident."""
        seq, facts = seq_of(txn["commit"], step), self.state.facts
        if query is None:
            facts.incidents.append(seq)
        elif isinstance(statement := parse_logged(query.text, query.session), st.Write):
            self._note_write(statement, seq)
        elif statement and not (query.temporary and isinstance(statement, st.Truncate | st.AlterTable)):
            txn_id = f"{prefixes[txn['origin']]}{txn['number']}" if txn["origin"] else show_position(self.source, seq)
            sql = statement_to_keep(query.text, query.session)
            logged = LoggedStatement(seq, int(txn["ts"]), txn_id, sql, query.session, query.took_effect, query.failed)
            facts.statements.append(logged)
            self._add_boundaries(logged)
            self.merges.take(logged)
            self._writes, self._history = {}, None

    def add_snapshot(self, snapshot: DumpedShape) -> None:
        self.state.facts.snapshots.append(snapshot)
        insort(self._snapshots, snapshot.seq)
        self.merges.take(snapshot)
        self._history = None

    def _add_boundaries(self, logged: LoggedStatement) -> None:
        if statement := logged.statement:
            databases = [(statement.name,)] if isinstance(statement, st.CreateDatabase | st.DropDatabase) else []
            for name in (*statement.tables, *databases):
                insort(self._boundaries[tuple(part.lower() for part in name)], logged.seq)

    def boundaries(self, shape: int) -> list[int]:
        """Where DDL may have changed the table, whatever is learnt later. No file of its rows spans one."""
        database, table = (part.lower() for part in self.shapes[shape].table)
        return sorted([*self._boundaries.get((database, table), ()), *self._boundaries.get((database,), ())])

    def sight(self, shape: int, seq: int) -> None:
        """Note rows that are about to be decoded. The history is worked out again only if they may change it."""
        if (
            self._history
            and self._routine
            and self._routine.continues(self.shapes[shape].table, self.shapes[shape], seq)
        ):
            return
        boundaries = [0, *self.boundaries(shape)]
        key = shape, boundaries[bisect_right(boundaries, seq) - 1]
        if key not in self._sightings or seq < self._sightings[key].seq:
            self._sightings[key], self._history = Sighting(seq, self.shapes[shape].table, self.shapes[shape]), None

    def recount(self, segments: Iterable[Segment]) -> None:
        """Take the sightings from the stored rows, which tell more."""
        self._sightings, self._history = dict(self._sighted(segments)), None

    def _sighted(self, segments: Iterable[Segment]) -> Iterator[tuple[tuple[int, int], Sighting]]:
        for segment in (segment for segment in segments if segment.note):
            note = read_note(segment)
            shape, stored = self.shapes[note.shape], fields_for(self.state.layouts[note.layout].names)
            garbled = tuple(position for position, fields in enumerate(stored) if fields.verbatim in segment.fields)
            changed = tuple(position for position, fields in enumerate(stored) if fields.old in segment.fields)
            mariadb = self.state.shapes[note.shape][1]
            traits = changed, "delete" in segment.ops, segment.cascading, segment.lacking if mariadb else ()
            sighting = Sighting(segment.first, shape.table, shape, note.not_in_before, garbled, segment.last, *traits)
            yield (note.shape, segment.first), sighting

    def settle(self) -> None:
        """After a recount, remember what the history rests on."""
        doubts = self.describe().doubts
        self._routine = Routine(self.state.facts, self._blind_now(), self.state.end, self._sightings.values(), doubts)

    def expects(self, added: Iterable[Segment]) -> bool:
        """Whether these, and all else that was read since `settle`, leave the history as it is."""
        if not (self._history and self._routine):
            return False
        sightings = (sighting for _, sighting in self._sighted(added))
        return self._routine.covers(self.state.facts, self._blind_now(), self.state.end, sightings)

    def _blind_now(self) -> list[Blind]:
        return blind_stretches(self.source, self.state, self._being_read)

    @property
    def history(self) -> History:
        if self._history is None:
            sightings = list(self._sightings.values())
            self._routine, blind = None, blind_stretches(self.source, self.state, self.state.files)
            self._history = History(self.state.facts, sightings, blind, self.full_name, self.state.start)
        return self._history

    def layout_number(self, shape: int, seq: int) -> int:
        mapped = self.shapes[shape]
        definition = self.history.definition_at(mapped.table, seq)
        columns = (mapped.fit(definition) or mapped.definition()).columns
        layout = Layout(tuple(column.name for column in columns), tuple(_as_stored(column.type) for column in columns))
        if layout not in self._layout_numbers:
            self._layout_numbers[layout] = len(self.state.layouts)
            self.state.layouts.append(layout)
        return self._layout_numbers[layout]

    def omissible_columns(self, shape: int, seq: int) -> list[int]:
        """The virtual ones, which MariaDB may leave out of a row image although they have changed."""
        mapped, mariadb = self.shapes[shape], self.state.shapes[shape][1]
        fitted = mapped.fit(self.history.definition_at(mapped.table, seq)) if mariadb else None
        return [position for position, column in enumerate(fitted.columns if fitted else ()) if column.virtual]

    def describe(self) -> Source:
        """The source as queries see it. Tables that no capture selected are left out."""
        if not self._described or self._described[0] is not self.history:
            self._described = self.history, self._with_tables(self.history)
        clock = "microseconds" if self.state.exact_clock else "seconds"
        described = replace(self._described[1], undecided=bool(self.state.prepared))
        return replace(described, clock=clock, spans=self.state.spans(), successors=self.source.successors)

    def _with_tables(self, history: History) -> Source:
        cut = len(self.source.name) + 1 if self.source.name else 0
        selections = {reading.selection for file in self.state.files.values() for reading in file.readings}
        shown = {v.table_id for v in history.versions if any(taken.takes(v.name[cut:]) for taken in selections)}
        dumped = {self.full_name(snapshot.name) for snapshot in self.state.facts.snapshots}
        shown |= {version.table_id for version in history.versions if version.name in dumped}
        shown -= {v.table_id for v in history.versions if v.end == NEVER and v.path in self.state.facts.rowless}
        return replace(
            self.source,
            dialect="mysql",
            versions=tuple(version for version in history.versions if version.table_id in shown),
            doubts=tuple(doubt for doubt in history.doubts if doubt.table_id in shown),
            cascades=tuple(cascade for cascade in history.cascades if {cascade.child, cascade.parent} <= shown),
            reversals=tuple(reversal for reversal in history.reversals if reversal.table_id in shown),
            schema_changes=tuple(change for change in history.schema_changes if change.table_id in shown),
        )


def _check_overlap(log: Log, file: LogFile, start: int, selection: Selection) -> None:
    """A file's record has one start, so copies of parts of it must join up."""
    read = max((r.end for r in file.readings if r.selection in (selection, EVERYTHING)), default=file.start)
    other_tables = selection != EVERYTHING and any(reading.selection != selection for reading in file.readings)
    if start > max(read, file.start) or (start < file.start and other_tables):
        problem = f"this copy starts at offset {start}, and does not join up with the part of that file in the store."
        raise BadInput(f"{problem} Capture the whole file, with every table.", log.place)


def read_note(segment: Segment) -> SegmentNote:
    return msgspec.json.decode(segment.note, type=SegmentNote)


def _as_stored(type: DataType) -> DataType:
    """Without what has no bearing on stored values, so that learning it rewrites nothing."""
    members = tuple(member.encode(errors="replace").decode() for member in type.members)
    return replace(type, collation=None, zerofill=False, members=members)
