"""What the store remembers of a server's binlogs. Everything else about the source is derived from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from cdckit.model.points import file_commit
from cdckit.model.selection import Selection
from cdckit.model.timeline import STEPS, Span, end_of, seq_of
from cdckit.sources.binlog.decode import Layout
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.logs import Log
from cdckit.sources.mysql.facts import Facts

EVERYTHING = Selection()

_SMALLEST_TRANSACTION = 120  # bytes: a GTID event and a short statement


@dataclass
class Reading:
    """How far a file has been read for one selection of tables."""

    selection: Selection
    end: int = 0  # the offset after its last whole transaction
    clock: int = 0  # that transaction's time
    start: int = 0  # above 0 if the file's head came later, for other tables


@dataclass
class LogFile:
    fingerprint: str
    fingerprint_length: int
    opened: int
    at_startup: bool
    start: int = 0  # above 0 if the copy begins mid-file or mid-transaction
    started: int = 0  # the time at such a start, if it is known
    follows: int | None = None  # an earlier file; GTIDs show that no transaction lies between the two
    head: int = 0  # where its first transaction starts
    reached: int = 0
    closed: bool = False  # it ended in a rotation or a shutdown
    size: int = -1  # once it is closed
    recovered: bool = False  # it just ends, but the server has let go of it
    last_gtid: str | None = None
    earlier_gtids: list[str] = field(default_factory=list)  # MariaDB's, from the file's head
    removals: set[str] = field(default_factory=set)  # the tables left out that had updates or deletes
    readings: list[Reading] = field(default_factory=list)

    def end_for(self, table: str | None = None) -> int:
        """How far a table's rows, or with None the transactions and statements, are stored."""
        return max((r.end for r in self.readings if table is None or r.selection.takes(table)), default=0)

    def is_whole_for(self, selection: Selection) -> bool:
        ends = (reading.end for reading in self.readings if reading.selection in (selection, EVERYTHING))
        return self.closed and self.size in ends

    def matches(self, log: Log) -> bool:
        if 0 < self.fingerprint_length <= len(log.head):
            return self.fingerprint == log.fingerprint(self.fingerprint_length)
        return self.opened == log.format.time * 1_000_000

    def leads_into(self, following: "LogFile") -> bool:
        if following.start:
            return False
        crashed = following.at_startup and (self.recovered or self.last_gtid in following.earlier_gtids)
        return self.closed or crashed


@dataclass
class Prepared:
    """An XA transaction's rows, which wait for the outcome."""

    xid: str
    commit: int
    parcels: list[tuple[bytes, bytes]]


@dataclass
class Outcome:
    """An XA COMMIT or ROLLBACK whose rows were in an earlier file."""

    xid: str
    committed: bool
    commit: int
    ts: int
    prefix: str
    number: int
    found: bool = field(default=False, compare=False)  # whether its rows have been read


@dataclass
class SegmentNote:
    shape: int
    layout: int
    not_in_before: tuple[int, ...]
    stale: bool = False  # it begins by leaving out a virtual column, so it is not merged into the rows before


@dataclass
class Contact:
    """The server that was last captured live."""

    address: str  # its host and port
    uuid: str  # MariaDB has none
    server_id: int
    selection: Selection = EVERYTHING


@dataclass
class State:
    files: dict[int, LogFile] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    shapes: list[tuple[bytes, bool]] = field(default_factory=list)  # table maps, and whether MariaDB wrote them
    layouts: list[Layout] = field(default_factory=list)
    prepared: list[Prepared] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    exact_clock: bool = False
    gtids: GtidSet = field(default_factory=GtidSet)  # all that the server had logged where the last file's reading ends
    contact: Contact | None = None
    witnesses: list[str] = field(default_factory=list)  # by which a server without a UUID is known again

    def runs(self) -> Iterator[list[int]]:
        """The numbers of the files, in unbroken runs."""
        numbers = sorted(self.files)
        run = numbers[:1]
        for earlier, later in pairwise(numbers):
            follows = self.files[later].follows
            adjacent = later == earlier + 1 and self.files[earlier].leads_into(self.files[later])
            if not adjacent and (follows is None or follows > earlier):
                yield run
                run = []
            run.append(later)
        if run:
            yield run

    def spans(self) -> tuple[Span, ...]:
        spans, dumps = [], {snapshot.seq // STEPS: snapshot.seq for snapshot in self.facts.snapshots}
        for run in self.runs():
            first, last = self.files[run[0]], self.files[run[-1]]
            start = end_of(file_commit(run[0], first.start)) if first.start else seq_of(file_commit(run[0], 0))
            start = dumps.get(start // STEPS, start + 1) - 1 if first.start else start
            began = first.started if first.start and first.started else first.opened
            # Until a rotation's next file has a transaction, its start is where this one ended.
            end = file_commit(run[-1] + 1, 4) if last.closed else file_commit(run[-1], last.end_for())
            if last.closed and run[-1] + 1 not in self.files:  # as is a dump there, if no transaction fits before it
                room = end + max(self.files[number].head for number in run) + _SMALLEST_TRANSACTION // 2
                end = max([end, *(commit for commit in dumps if commit < room)])
            spans.append(Span(start, end_of(end), began, max(self.files[number].reached for number in run)))
        for seq in {snapshot.seq for snapshot in self.facts.snapshots}:
            if not any(span.start <= seq <= span.end for span in spans):
                spans.append(Span(seq - 1, end_of(seq // STEPS), None, None))
        return tuple(sorted(spans, key=lambda span: span.start))

    @property
    def start(self) -> int:
        return next((span.start for span in self.spans()), 0)

    @property
    def end(self) -> int:
        """The seq up to which the last file has been read."""
        number = max(self.files, default=0)
        return end_of(file_commit(number, self.files[number].end_for())) if self.files else 0

    def unbroken(self, first: int, last: int) -> bool:
        """Whether the log runs on with no gap from one file to another."""
        return any(run[0] <= first and last <= run[-1] for run in self.runs())
