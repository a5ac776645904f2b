"""What a source has told us, apart from its rows: tables over time, the stretches captured, and the doubts.

A place in a source's history is a *seq*, `commit * STEPS + step`. Both parts come from the source's own positions,
so the same change has the same seq whenever and however it arrives.
"""

from dataclasses import dataclass
from enum import StrEnum

from cdckit.model.schema import Version

STEPS = 10**18
RANKS = 10**9  # steps per tick of a hybrid logical clock
NEVER = 2**63 * STEPS
SUCCESSOR_STEP = 2  # from a log's last file number to its successor's first; the one between is where a rotation ends


def seq_of(commit: int, step: int = 0) -> int:
    return int(commit) * STEPS + int(step)


def end_of(commit: int) -> int:
    """The seq that follows every change of a transaction and precedes the next one."""
    return seq_of(commit, STEPS - 1)


class Notation(StrEnum):
    """How a source's own tools write a position."""

    FILE_OFFSET = "file:offset"  # a commit is a file's number and an offset
    HLC = "hlc"  # a commit is nanoseconds, and a step is the logical counter times RANKS, plus a rank
    LSN = "lsn"  # a commit is the place in PostgreSQL's log where its commit record ends
    LISTED = "listed"  # each change carries its position as text, if it has one


@dataclass(frozen=True, slots=True)
class Span:
    """An unbroken stretch of captured log. Times are Unix microseconds."""

    start: int
    end: int  # inclusive
    start_ts: int | None
    end_ts: int | None


@dataclass(frozen=True, slots=True)
class Doubt:
    """Why a table's state is not known from `start` up to, but not including, `end`."""

    table_id: int
    start: int
    end: int
    cause: str
    remedy: str
    unseen_until: int = 0  # rows last written before this may have changed unseen
    derived: bool = False  # every change is there, and only values that the source computes are not


@dataclass(frozen=True, slots=True)
class Reversal:
    """From `start` up to a snapshot the log has every change to a table, so they can be undone from the snapshot."""

    table_id: int
    start: int
    snapshot: int


@dataclass(frozen=True, slots=True)
class Cascade:
    """A foreign key whose actions the source carries out without logging them, from `start` up to `end`."""

    child: int
    columns: tuple[int, ...]
    parent: int
    parent_columns: tuple[int, ...]
    start: int
    end: int
    on_delete: str  # "cascade", "set null" or "restrict"
    on_update: str
    folds: tuple[str, ...]  # per column, what matching ignores: trailing `p`adding, `c`ase, `a`ccents
    spreads: bool = True  # its action can set off further ones


@dataclass(frozen=True, slots=True)
class SchemaChange:
    table_id: int
    table: str
    seq: int
    ts: int | None
    txn: str | None
    kind: str  # "create", "alter", "rename", "truncate" or "drop"
    statement: str | None = None
    position: str | None = None  # where the notation is LISTED


@dataclass(frozen=True, slots=True)
class Successor:
    """A log that took over, as at a failover. Its files are given later numbers, so that seqs keep rising."""

    first: int  # the number given to the first file read
    shift: int  # what is added to the server's own numbers
    log_name: str


@dataclass(frozen=True, slots=True)
class Horizon:
    """The last transaction that has expired. History begins with the rows that it left."""

    seq: int  # of its end
    ts: int | None  # the earliest time that can still be asked for
    position: str | None
    txn: str | None


@dataclass(frozen=True, slots=True)
class Source:
    id: int
    kind: str
    name: str | None  # the user's; it prefixes the tables
    identity: str  # the server's own
    notation: Notation
    log_name: str = ""
    clock: str = "microseconds"  # how fine its commit times are; "none" if it has none
    spans: tuple[Span, ...] = ()
    versions: tuple[Version, ...] = ()  # each table's in order
    doubts: tuple[Doubt, ...] = ()
    schema_changes: tuple[SchemaChange, ...] = ()
    cascades: tuple[Cascade, ...] = ()
    reversals: tuple[Reversal, ...] = ()
    assumed: bool = False  # its tables count as complete because feeds of its kind usually start with a scan
    resolved: int | None = None  # the time up to which it has promised that nothing is still to come
    dialect: str | None = None  # of its SQL: "mysql", "postgres", "yugabyte" or "cockroach"
    scattered: bool = False  # a transaction may have several commits, which only its id joins
    landmarks: tuple[tuple[int, str], ...] = ()  # the positions of some commits, where the notation is LISTED
    horizon: Horizon | None = None  # set by the store
    successors: tuple[Successor, ...] = ()  # where the notation is FILE_OFFSET
    undecided: bool = False  # its reader's state holds the raw rows of a transaction that has no outcome yet

    @property
    def logs(self) -> tuple[Successor, ...]:
        """The first log, and those that took over."""
        return Successor(0, 0, self.log_name), *self.successors

    @property
    def unit(self) -> int:
        """The steps of one transaction. A cut falls only between such units."""
        return RANKS if self.notation == Notation.HLC else STEPS

    @property
    def label(self) -> str:
        return self.name or self.identity

    @property
    def reached(self) -> int | None:
        """The last time that the source is known to have reached."""
        return max((span.end_ts for span in self.spans if span.end_ts is not None), default=None)
