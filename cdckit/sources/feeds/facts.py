"""What a feed has shown so far. Facts only accumulate, so they do not depend on the order of the input."""

from collections.abc import Iterable

from msgspec import Struct

from cdckit.model.errors import BadInput
from cdckit.sources.feeds.declared import Declared
from cdckit.sources.feeds.inference import Sightings
from cdckit.sources.feeds.layout import FIRST_FAMILY, Layout
from cdckit.sources.feeds.messages import (
    DEBEZIUM,
    EMPTY_DELETES,
    Feed,
    Gap,
    Loss,
    Messages,
    Notice,
    Ordering,
    Progress,
    Shape,
    Snapshot,
    Statement,
)
from cdckit.sources.feeds.records import Channel

Stream = tuple[str, int, str]  # see Channel


class Run(Struct, array_like=True):
    """A stretch of commits in which a family's messages all have one shape."""

    shape: int
    first: int
    last: int


class Hole(Struct):
    """A loss, between the marks of its partition's records."""

    loss: Loss
    after: int
    before: int | None = None


class TableFacts(Struct):
    shapes: list[Shape] = []
    runs: list[Run] = []
    sparse: bool = False  # its messages leave columns out, so their shapes do not show schema changes
    sightings: dict[str, Sightings] = {}
    key_matches: dict[int, list[set[str]]] = {}  # by shape
    keys: list[tuple[int, tuple[str, ...]]] = []  # as message keys name them, each from its first commit
    sent_keys: set[tuple[str, ...]] = set()  # the same, known before the messages are placed
    given_key: tuple[str, ...] = ()
    snapshots: dict[int, Snapshot] = {}
    truncates: list[Statement] = []
    settled_marks: dict[int, int] = {}  # for transactions that came with more than one
    traits: set[str] = set()
    streams: set[Stream] = set()
    carriers: set[str] = set()  # the topics or files of its keyed events, where its tombstones may come too
    home: str = ""  # see Messages
    gaps: dict[str, Gap] = {}  # by start
    unsorted: dict[int, int] = {}  # commits whose rows lie as they came, each with the captures since it gained any

    def absorb(self, messages: Messages) -> int:
        """Returns the number of the messages' shape."""
        self.home = self.home or messages.home
        if messages.home not in ("", self.home):
            raise BadInput(
                f"{messages.table} names a table in both {self.home} and {messages.home}. Create the changefeed "
                "WITH full_table_name, or capture each one's messages under its own name (--name)."
            )
        shape = self._number(messages.shape)
        for name, seen in messages.sightings.items():
            self.sightings[name] = self.sightings.get(name, seen) | seen
        matches = self.key_matches.get(shape, messages.key_matches)
        self.key_matches[shape] = [old & new for old, new in zip(matches, messages.key_matches, strict=True)]
        for mark, snapshot in messages.snapshots.items():
            known = self.snapshots.setdefault(mark, snapshot)
            known.firsts, known.lasts = known.firsts | snapshot.firsts, known.lasts | snapshot.lasts
            known.ts = min((ts for ts in (known.ts, snapshot.ts) if ts is not None), default=None)
        self.traits |= messages.traits
        if messages.key and messages.feed.kind == DEBEZIUM:
            self.sent_keys.add(messages.key)
            self.carriers |= {channel.carrier for channel in messages.channels}
        self.streams |= {channel.stream for channel in messages.channels if channel.first_offset >= 0}
        return shape

    def _number(self, shape: Shape) -> int:
        def gist(shape: Shape) -> object:
            return shape.family, shape.key_parts, dict(shape.columns), dict(shape.defaults), shape.unsent

        if shape in self.shapes:
            return self.shapes.index(shape)
        wanted = gist(shape)
        number = next((n for n, known in enumerate(self.shapes) if gist(known) == wanted), len(self.shapes))
        self.shapes += [shape] * (number == len(self.shapes))
        return number

    def sight_key(self, commit: int, key: tuple[str, ...]) -> None:
        earliest = min([commit, *(first for first, known in self.keys if known == key)])
        self.keys = sorted([*(entry for entry in self.keys if entry[1] != key), (earliest, key)])

    def family_names(self) -> list[str | None]:
        """By shape."""
        split = any(shape.family for shape in self.shapes)
        return [shape.family or FIRST_FAMILY if split else None for shape in self.shapes]


class Facts(Struct):
    """A source's state in the catalog."""

    feed: Feed
    tables: dict[str, TableFacts] = {}
    statements: list[Statement] = []  # of the schema-change topic
    declared: dict[str, Declared] = {}  # by the user
    reached: tuple[int, int] | None = None  # the earliest and the latest sign of life
    resolved: dict[str, int] = {}  # by partition
    first_offsets: list[tuple[Stream, int]] = []
    layouts: list[Layout] = []
    strangers: dict[str, tuple[str, int | None]] = {}  # by generation: what was searched for unseen rows, and the first
    last_marks: dict[str, int] = {}  # by partition
    holes: list[Hole] = []
    backlog: list[Channel] = []

    def table(self, name: str) -> TableFacts:
        return self.tables.setdefault(name, TableFacts())

    @property
    def goes_by_arrival(self) -> bool:
        unplaced = any(EMPTY_DELETES in table.traits for table in self.tables.values())
        return unplaced or self.feed.ordering == Ordering.ARRIVAL

    def add_notice(self, notice: Notice) -> None:
        known = self.statements if notice.table is None else self.table(notice.table).truncates
        if notice.statement not in known:
            known.append(notice.statement)

    def add_progress(self, progress: Progress) -> None:
        if progress.micros < 0:
            return
        first, last = self.reached or (progress.micros, progress.micros)
        self.reached = min(first, progress.micros), max(last, progress.micros)
        if (channel := progress.resolved_on) is not None:
            self.resolved[channel.label] = max(self.resolved.get(channel.label, 0), progress.micros)
            self.add_channels([channel])

    def add_marks(self, channel: Channel, first: int, last: int) -> None:
        self.last_marks[channel.label] = max(self.last_marks.get(channel.label, 0), last)
        for hole in self.holes:
            if hole.before is None and (hole.loss.topic, hole.loss.partition) == (channel.topic, channel.partition):
                hole.before = max(first, hole.after)

    def read_through(self, channel: Channel) -> int:
        """The first commit that a partition's unread records may be of."""
        if self.feed.identity == f"Debezium {channel.topic}":  # the schema-change topic
            return max((statement.mark for statement in self.statements), default=0)
        if channel.label in self.resolved:  # a changefeed's partition is in order only up to there
            return self.resolved[channel.label] * 1000 + 1000
        return self.last_marks.get(channel.label, 0)

    def add_loss(self, loss: Loss) -> None:
        self.holes.append(Hole(loss, self.read_through(Channel(loss.topic, partition=loss.partition))))

    def add_channels(self, channels: Iterable[Channel]) -> None:
        if numbered := [channel for channel in channels if channel.first_offset >= 0]:
            firsts = dict(self.first_offsets)
            for channel in numbered:
                firsts[channel.stream] = min(firsts.get(channel.stream, channel.first_offset), channel.first_offset)
            self.first_offsets = list(firsts.items())

    def layout_number(self, layout: Layout) -> int:
        """Threads may call this together: at worst, a layout is listed twice."""
        if layout not in self.layouts:
            self.layouts.append(layout)
        return self.layouts.index(layout)
