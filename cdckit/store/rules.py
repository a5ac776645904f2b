"""What a store must not hold: masked columns, erased rows and expired history. Every commit enforces these."""

from dataclasses import dataclass, field

from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, Doubt, Horizon, Source

KEEP, HASH, DROP = WAYS = ("keep", "hash", "drop")  # each hides more than the one before


@dataclass(frozen=True)
class Mask:
    table: str  # a name or a glob
    column: str
    how: str
    matched: bool = False  # some commit has found the column


@dataclass
class Stay:
    """A stretch, both ends included, in which an erased row had a key."""

    key: int  # a salted digest
    start: int
    end: int = NEVER
    erased_at: int = 0  # whatever had the key by then is erased; later, it may pass to another row
    seen: int = -1  # the row's last change
    vacant: bool = False  # that change took the row away
    asked: bool = False  # it is the key that was given, so all rows that had it are erased
    referenced: bool = False  # rows of some table refer to it


@dataclass
class Erasure:
    """The erased rows of one table."""

    source: int
    table: str
    columns: tuple[str, ...]  # of the key
    hashed: tuple[bool, ...]  # whether each was masked
    stays: list[Stay] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of the tables that have been searched
    statements: list[int] = field(default_factory=list)  # the seqs of DDL that has one of the rows' own values


@dataclass(frozen=True)
class Base:
    """A table as it was at a horizon. Its rows are in segments of the store's own."""

    version: Version
    doubts: tuple[Doubt, ...]
    stale_until: int  # rows up to this seq may have changed unseen
    empty: frozenset[str]  # the columns that hold only NULL
    start: int  # of the generation
    surplus: int  # how many more events were expired than rows kept
    last_ts: int  # of those events


@dataclass(frozen=True)
class Expiry:
    horizon: Horizon
    reached: int | None  # the source's time, which expired changes may have been the last to show
    names: frozenset[str]  # of the tables whose changes were expired
    bases: dict[str, Base]  # by name


@dataclass(frozen=True)
class Rules:
    masks: tuple[Mask, ...] = ()
    masked: dict[str, dict[str, str]] = field(default_factory=dict)  # what they came to, by table and column
    key_print: str = ""  # tells whether a key is the one that was hashed with
    erasures: tuple[Erasure, ...] = ()
    salt: str = ""
    expiries: dict[int, Expiry] = field(default_factory=dict)  # by source
    removals: int = 0  # rises whenever stored values are taken out, so that copies can follow
    cached_before: int = 0  # the cache's entries from before this time, in nanoseconds, may hold expired history
    purge_due: bool = False  # replaced files still hold erased or masked values

    @property
    def secretive(self) -> bool:
        """Whether input may hold values that must reach no file."""
        return bool(self.masks or self.erasures)

    def hides_state(self, source: Source) -> bool:
        """Whether its reader's state may hold such values, in DDL or in raw rows."""
        masked = any(version.name in self.masked for version in source.versions)
        in_ddl = any(erasure.statements for erasure in self.erasures if erasure.source == source.id)
        return masked or in_ddl or (self.secretive and source.undecided)
