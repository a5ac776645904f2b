"""What the readers of both kinds of feed make of records: rows of cells that are still JSON text, and notices."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cdckit.model import changes
from cdckit.model.changes import ABSENT, ASSIGNED, CHANGED, SAME
from cdckit.sources.feeds.arrays import Mask, arrow, whole
from cdckit.sources.feeds.codecs import Codec
from cdckit.sources.feeds.declared import Declared
from cdckit.sources.feeds.inference import Sightings, sightings_of
from cdckit.sources.feeds.nodes import Json
from cdckit.sources.feeds.records import Channel, Labels

CHANGEFEED, DEBEZIUM = "changefeed", "debezium"

_STACKED_CELLS = 1 << 14  # the most that are worked on at once, so that they stay in the cache

# Fields of messages beside those of the change model. Segments keep them, so that later input can be merged in.
MARK = "_feed:mark"  # the commit, as far as the message alone tells
ORDER, ROW, RECEIPT = changes.ORDER, changes.ROW, changes.RECEIPT
ACTION = "_feed:action"
EMITTED = "_feed:emitted"  # when the connector sent it
SHAPE = "_feed:shape"
RESENT = "_feed:resent"  # 1 if a backfill sent it, 0 if it is an ordinary write, -1 if nothing tells
# These two are not stored.
ARRIVAL = "_feed:arrival"
TIE = "_feed:tie"  # tells apart messages that have no order among themselves

# What a message says happened. A row is known to have been there before an UPDATE or a DELETE, and not before a
# CREATE. FRESH says that it was not, but the feed may be repeating itself. A BARE row of NULLs may be a delete.
CREATE, UPDATE, DELETE, ERASE, UPSERT, FRESH, BARE, SNAPSHOT, CHUNK = range(9)


class Dialect(StrEnum):
    COCKROACH = "cockroach"
    MYSQL = "mysql"
    POSTGRES = "postgres"
    YUGABYTE = "yugabyte"
    UNKNOWN = "unknown"


class Ordering(StrEnum):
    """What a message's mark is."""

    HLC = "hlc"
    BINLOG = "binlog"
    SEQUENCE = "sequence"  # just past the previous commit's LSN
    TIME = "time"  # the commit time, with LSNs for the order within it
    TABLET = "tablet"  # YugabyteDB's hybrid time, or its Raft index
    ARRIVAL = "arrival"


class Feed(Struct, frozen=True):
    """Messages whose positions can be compared."""

    kind: str
    identity: str
    dialect: Dialect
    ordering: Ordering
    log_name: str = ""


class Shape(Struct, frozen=True):
    """The columns that a message carries, each with its type if the message says."""

    columns: tuple[tuple[str, Codec | None], ...]
    family: str | None = None
    key_parts: int = 0  # of a key that travels apart from the columns
    defaults: tuple[tuple[str, str | None], ...] = ()  # as JSON text; None for NOT NULL with no default
    unsent: tuple[str, ...] = ()  # columns that its embedded schema lists and its row lacks

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]


class Snapshot(Struct):
    """One table's part in a full snapshot. The lists say when its first and last rows were sent."""

    ts: int | None
    firsts: set[int]
    lasts: set[int]


class Statement(Struct, frozen=True):
    """A truncate, or a record of the schema-change topic."""

    mark: int
    order: int
    ts: int | None
    txn: str | None
    position: str | None
    sql: str | None = None
    database: str = ""
    shapes: tuple[tuple[str, str], ...] = ()  # each table that it leaves, as a CREATE TABLE statement
    made_up: bool = False  # by a snapshot


class Notice(NamedTuple):
    feed: Feed
    table: str | None  # for a truncate
    statement: Statement


class Progress(NamedTuple):
    """A time that a feed has reached. Heartbeats do not say which feed they belong to."""

    feed: Feed | None
    micros: int
    resolved_on: Channel | None = None


class Loss(Struct, frozen=True):
    """Records that Kafka deleted before they were read."""

    topic: str
    partition: int
    offsets: tuple[int, int]  # the first and the last
    noticed: int  # microseconds

    @property
    def cause(self) -> str:
        return "Kafka deleted offsets {:,} to {:,} of {}, partition {}, before they were read".format(
            *self.offsets, self.topic, self.partition
        )


class Backlog(NamedTuple):
    """The partitions of these topics that are known to hold records that have not been read."""

    topics: set[str]
    channels: list[Channel]


class Gap(Struct, frozen=True):
    """Seqs at which a table was not watched. It replaces any gap with the same start."""

    start: int
    end: int
    cause: str = ""
    remedy: str = ""


class Watch(NamedTuple):
    """What a transport knows of a table from its server."""

    feed: Feed
    table: str
    declared: Declared | None = None
    scan: int | None = None  # the mark at which all its rows are sent
    gap: Gap | None = None


class Cell(NamedTuple):
    value: pa.Array
    states: pa.Array
    old: pa.Array | None


def cell_fields(name: str) -> tuple[str, str, str]:
    return f"value:{name}", f"states:{name}", f"old:{name}"


def cell_of(rows: pa.Table, name: str) -> Cell:
    value, states, old = cell_fields(name)
    has_old = rows.schema.get_field_index(old) >= 0
    return Cell(whole(rows[value]), whole(rows[states]), whole(rows[old]) if has_old else None)


def key_part(index: int) -> str:
    return f"_key_{index + 1}"


class Owner(NamedTuple):
    """A table's part in messages that it shares. The fields are as in `Messages`."""

    table: str
    channel: Channel
    home: str = ""
    key_matches: tuple[frozenset[str], ...] = ()
    traits: tuple[str, ...] = ()


@dataclass
class Messages:
    """Messages of one table and shape, with what they show of the table."""

    feed: Feed
    table: str
    shape: Shape
    fields: dict[str, pa.Array]
    channels: list[Channel]
    sightings: dict[str, Sightings] = field(default_factory=dict)
    key: tuple[str, ...] = ()  # as message keys name it
    key_matches: list[set[str]] = field(default_factory=list)  # for each part of the key, the columns that equal it
    snapshots: dict[int, Snapshot] = field(default_factory=dict)  # by mark
    traits: set[str] = field(default_factory=set)
    unplaced: bool = False  # deletes that have a key and nothing else
    home: str = ""  # the table's database and schema, where its name may leave them out
    owners: Labels[Owner] | None = None  # if they are of several tables, which `pooling` takes apart

    @classmethod
    def of(cls, feed: Feed, owners: Labels[Owner], shape: Shape, fields: dict[str, pa.Array]) -> "Messages":
        first = owners.values[0]
        shared = owners if len(owners.values) > 1 else None
        return cls(feed, first.table, shape, fields, [first.channel], home=first.home, owners=shared)

    @property
    def tables(self) -> list[str]:
        return [owner.table for owner in self.owners.values] if self.owners else [self.table]

    def add_trait(self, trait: str, shown: Mask) -> None:
        """To the tables of these rows."""
        if owners := self.owners:
            marked = zip(owners.values, owners.any(shown).tolist(), strict=True)
            self.owners = Labels(owners.codes, [o._replace(traits=(*o.traits, trait)) if m else o for o, m in marked])
        elif shown.any():
            self.traits.add(trait)

    def _sight(self, names: list[str], literals: pa.Array) -> None:
        bounds = () if self.owners else range(0, len(literals) + 1, len(literals) // len(names))
        for name, seen in zip(names, sightings_of(literals, bounds), strict=False):
            self.sightings[name] = self.sightings[name] | seen if name in self.sightings else seen

    def add_cells(self, new: Mapping[str, Json], old: Mapping[str, Json], replaces: Mask) -> None:
        """`replaces` marks the messages whose row may have had other values."""
        alike: dict[tuple[int, int], list[str]] = defaultdict(list)  # by the texts that their values lie in
        for name, value in new.items():
            alike[id(value.data), id(old[name].data) if name in old else 0].append(name)
        most = max(_STACKED_CELLS // len(replaces), 1)
        for names in (each[at : at + most] for each in alike.values() for at in range(0, len(each), most)):
            olds = Json.stacked([old[name] for name in names]) if names[0] in old else None
            self._add_stacked(names, Json.stacked([new[name] for name in names]), olds, replaces)

    def _add_stacked(self, names: list[str], values: Json, olds: Json | None, replaces: Mask) -> None:
        rows, sent = len(replaces), values.sent
        states = np.concatenate([np.where(replaces, np.uint8(ASSIGNED), np.uint8(SAME))] * len(names))
        literals = values.literals()
        self._sight(names, literals)
        if olds is not None:
            compared = olds.sent & sent
            changed = compared & ~values.equals(olds)
            states[compared], states[changed] = SAME, CHANGED
            if columns := np.flatnonzero(changed.reshape(-1, rows).any(axis=1)).tolist():
                old_nodes = np.where(changed, olds.nodes, 0).reshape(-1, rows)[columns].reshape(-1)
                old_literals = Json(olds.data, olds.tape, old_nodes, olds.arrivals[: len(old_nodes)]).literals()
                self._sight([names[column] for column in columns], old_literals)
                for at, column in enumerate(columns):
                    self.fields[cell_fields(names[column])[2]] = old_literals.slice(at * rows, rows)
        states[~sent] = ABSENT
        all_states = arrow(states)
        for at, (value, state, _) in enumerate(map(cell_fields, names)):
            self.fields[value], self.fields[state] = literals.slice(at * rows, rows), all_states.slice(at * rows, rows)


Finding = Messages | Notice | Progress | Loss | Backlog | Watch

# Traits of a table
FULL_BEFORE = "an update carried its whole old row"
CELLS = "values came wrapped as cells"
NULL_CELLS = "a column that was not sent was null, not missing"
EMPTY_DELETES = "a delete came with a key and nothing else"
FLATTENED = "rows were flattened"
SECONDS, MILLISECONDS, MICROSECONDS = CLOCKS = ("seconds", "milliseconds", "microseconds")
