"""One feed's share of a capture: it takes findings, and commits what they add up to."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import chain

import msgspec
from msgspec import structs

from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import STEPS, Notation, Source, Span, seq_of
from cdckit.sources.debezium import ddl
from cdckit.sources.debezium.types import declared_by_mysql
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import placing
from cdckit.sources.feeds.appending import Stored
from cdckit.sources.feeds.cohorts import cohorts, store_all
from cdckit.sources.feeds.create_table import read_tables
from cdckit.sources.feeds.declared import Declared, look_up
from cdckit.sources.feeds.doubts import Doubter, Memory
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.layout import Marks, marks_of
from cdckit.sources.feeds.messages import Dialect, Feed, Gap, Messages, Notice, Ordering, Snapshot, Watch
from cdckit.sources.feeds.placing import Placer
from cdckit.sources.feeds.spool import Held, Spool
from cdckit.sources.feeds.stages import Stage
from cdckit.sources.feeds.tables import QUIET, Batch, Shelving, TableUpdate
from cdckit.sources.feeds.versions import History, history_of, widens
from cdckit.sources.mysql.schema_file import read_schema
from cdckit.sources.options import Options, SchemaText
from cdckit.store.segments import Segment
from cdckit.store.writer import Update, Writer

_NOTATIONS = {Ordering.HLC: Notation.HLC, Ordering.BINLOG: Notation.FILE_OFFSET}
_SMALL_BYTES = 16 << 20  # in memory, where a segment takes about ten times its size


class FeedSource:
    """It may last through many commits, and then works out again only what each one touches."""

    def __init__(self, source: Source, facts: Facts) -> None:
        self.source, self.facts = source, facts
        self._batches: dict[str, list[Batch]] = defaultdict(list)
        self._segments: dict[str, list[Segment]] = defaultdict(list)
        self._prefix = f"{source.name}." if source.name else ""
        self._schema: SchemaText | None = None
        self._plans: dict[str, list[Stage]] = {}  # of the tables of which nothing was learnt since
        self._effects: tuple[object, dict[str, list[ddl.Effect]]] = None, {}
        self._history = History()
        self._stored: dict[str, Stored] = {}
        self._memory = Memory()

    @classmethod
    def new(cls, id: int, feed: Feed, name: str | None) -> "FeedSource":
        notation = _NOTATIONS.get(feed.ordering, Notation.LISTED)
        scattered = feed.ordering in (Ordering.BINLOG, Ordering.SEQUENCE)
        source = Source(id, feed.kind, name, feed.identity, notation, feed.log_name, assumed=True, scattered=scattered)
        return cls(source, Facts(feed))

    def add(self, messages: Messages, held: Held) -> None:
        table = self.facts.table(messages.table)
        if messages.unplaced:
            table.traits.add(ms.EMPTY_DELETES)
        snapshots = repr(table.snapshots)
        channel = messages.channels[0]
        batch = Batch(held, table.absorb(messages), key=messages.key, unplaced=messages.unplaced, channel=channel)
        if repr(table.snapshots) != snapshots:
            self._plans.clear()  # one table's snapshot bears on the others
        self._batches[messages.table].append(batch)
        self.facts.add_channels(messages.channels)
        if not messages.unplaced and channel.partition >= 0:
            commits = Placer(self.facts, messages.table).of_rows(held.read(placing.FIELDS))
            self.facts.add_marks(channel, int(commits.min()), int(commits.max()))

    def add_notice(self, notice: Notice) -> None:
        self.facts.add_notice(notice)
        self._plans.clear()

    def watch(self, watch: Watch) -> None:
        table = self.facts.table(watch.table)
        self._plans.pop(watch.table, None)
        if watch.declared:
            self.facts.declared[watch.table] = _joined(self.facts.declared.get(watch.table), watch.declared)
        if watch.scan is not None:
            if table.shapes and not watch.gap and self.source.spans:  # its earlier changes came another way
                cause, start = "nothing was captured between its earlier feed and its scan", self.source.spans[-1].end
                table.gaps[str(start)] = Gap(start + 1, seq_of(watch.scan), cause, "Give a point before or after that.")
            table.snapshots[watch.scan] = Snapshot(watch.scan // 1000, set(), set())
        if watch.gap:
            table.gaps[str(watch.gap.start)] = watch.gap
            table.gaps = {start: gap for start, gap in table.gaps.items() if gap.start < gap.end}

    def configure(self, options: Options, tables: Collection[str], *, live: bool) -> None:
        """Apply `key` and `schema` to these tables, which the input holds. If it is `live`, more may come."""
        if options.schema and options.schema is not self._schema:
            self.facts.declared |= _read_schema(options.schema, self.facts.feed)
            self._schema = options.schema
        for name, table in self.facts.tables.items() if options.key else ():
            if name not in self._plans or name in self._batches:
                columns = {column for shape in table.shapes for column in shape.names}
                parts = {shape.key_parts for shape in table.shapes}
                usual, alone = options.key.get("*", ()), len(tables) == 1 and not live
                fits = name in tables and (columns.issuperset(usual) or alone or len(usual) in parts)
                named = look_up(name, options.key) or options.key.get(self._prefix + name)
                table.given_key = named or (usual if fits else ()) or table.given_key

    def store(self, writer: Writer, spool: Spool, summary: Summary, *, live: bool) -> None:
        """Write the segments. Nothing shows until the `update` is committed."""
        writer.coming.update(self.facts.declared)
        self._segments.clear()
        for segment in writer.segments(self.source.id):
            self._segments[segment.table.removeprefix(self._prefix)].append(segment)
        if (known := (len(self.facts.statements), len(self.facts.tables))) != self._effects[0]:
            self._effects = known, ddl.effects(self.facts.statements, self.facts.tables)
            if self.facts.statements:
                self._plans.clear()
        effects, plans = self._effects[1], self._plans
        ripe = self.ripen(wholly=not live)
        due = [name for name in self._names(effects) if name in self._batches or name not in plans or name in ripe]

        def updated(names: list[str]) -> list[tuple[str, list[Stage], list[Segment]]]:
            updates = {}
            for name in names:
                place = Shelving(writer, self.source.id, self._prefix + name, self._stored[name], live)
                updates[name] = TableUpdate(place, spool, self.facts, name, list(self._segments.get(name, ())))
                updates[name].prepare(self._batches.pop(name, []), effects.get(name, ()))
            store_all(list(updates.values()))
            return [(name, update.stages, update.segments) for name, update in updates.items()]

        self._stored |= {name: Stored(writer) for name in due if name not in self._stored}
        # The workers share a large table, and take small ones by themselves.
        sizes = {name: self._size(name) for name in due}
        small = ((n, tuple(self.facts.table(n).shapes), size) for n, size in sizes.items() if size < _SMALL_BYTES)
        side_by_side = spool.in_order(partial(updated, names) for names in cohorts(small))
        large = (updated([name]) for name, size in sizes.items() if size >= _SMALL_BYTES)
        for name, stages, after in chain.from_iterable(chain(side_by_side, large)):
            before, plans[name], self._segments[name] = self._segments[name], stages, after
            if added := _count(after) - _count(before):
                fewer = (_count(before) - _count(after)).total()  # a new family or key changes the stored ops
                for op in list(added):
                    taken = min(added[op], fewer)
                    added[op], fewer = added[op] - taken, fewer - taken
                summary.tables[self._prefix + name].update(+added)
        history = self._history = history_of(self.facts, plans, self._segments, self._prefix, self._history)
        self.source = self._described(history)
        doubter = Doubter(self.facts, self.source, writer, spool, self._memory if live else None)
        self.source = replace(self.source, doubts=tuple(doubter.doubts(history, set(due))))
        unnamed = {v.name for v in self.source.versions if any(v.columns[p].hidden for p in v.key_positions)}
        if unnamed:
            summary.notes.append(f"The feed does not name the key of {some_of(unnamed)}. Pass key (--key) to see it.")

    def ripen(self, *, wholly: bool) -> set[str]:
        """The tables with a scan that came in many commits and is over, so that it can be put in order once."""
        ripe, resolved = set(), min(self.facts.resolved.values(), default=-1)
        for name, table in self.facts.tables.items():
            for commit, quiet in table.unsorted.items():
                table.unsorted[commit] = QUIET if wholly or commit // 1000 <= resolved else quiet + 1
                ripe |= {name} if table.unsorted[commit] >= QUIET else set()
        return ripe

    def update(self) -> Update:
        segments = [segment for segments in self._segments.values() for segment in segments]
        return self.source, msgspec.json.encode(self.facts), segments

    def _size(self, name: str) -> int:
        return sum(batch.held.size for batch in self._batches.get(name, ())) + 10 * sum(
            segment.size for segment in self._segments[name]
        )

    def _names(self, effects: dict[str, list[ddl.Effect]]) -> list[str]:
        """The schema-change topic tells of every table, but only those whose own topic was captured have rows."""
        names = set(self.facts.tables)
        while more := {n for n, each in effects.items() if any(e.formerly in names for e in each)} - names:
            names |= more
        for name in names:
            self.facts.table(name)
        return sorted(names)

    def _described(self, history: History) -> Source:
        segments = [segment for segments in self._segments.values() for segment in segments]
        changes, facts = history.schema_changes, self.facts
        seqs = [*(seq for s in segments for seq in (s.first, s.last)), *(change.seq for change in changes)]
        if facts.feed.kind == ms.CHANGEFEED:  # a scan or a gap may lie past the last change
            seqs += [seq_of(mark) for table in facts.tables.values() for mark in table.snapshots]
            seqs += [gap.start for table in facts.tables.values() for gap in table.gaps.values()]
            seqs += [seq_of(hole.after) for hole in facts.holes if hole.after]
        seqs = seqs or [0]
        times = [*(ts for s in segments for ts in (s.first_ts, s.last_ts)), *(change.ts for change in changes)]
        timed = [ts for ts in times if ts is not None]
        clocks = [clock for clock in ms.CLOCKS if any(clock in table.traits for table in facts.tables.values())]
        clock = "none" if segments and not timed else (clocks or [ms.MICROSECONDS])[0]
        timed += facts.reached or () if clock != "none" else ()
        return replace(
            self.source,
            clock=clock,
            dialect=None if facts.feed.dialect == Dialect.UNKNOWN else facts.feed.dialect.value,
            spans=(Span(min(seqs), max(seqs), min(timed, default=None), max(timed, default=None)),),
            versions=tuple(chapter.version for chapters in history.lives.values() for chapter in chapters),
            schema_changes=tuple(changes),
            landmarks=tuple(_landmarks(history).items()) if self.source.notation == Notation.LISTED else (),
            resolved=min(facts.resolved.values(), default=None),
        )


def _landmarks(history: History) -> dict[int, str]:
    """The positions at which a version's changes, or one kind of them, begin and end."""
    found: dict[int, str] = {}
    for chapter in (chapter for chapters in history.lives.values() for chapter in chapters):
        firsts, lasts = Marks(), Marks()
        for marks in map(marks_of, chapter.segments):
            firsts, lasts = marks | firsts, lasts | marks
        places = (place for mark in firsts for place in (firsts[mark][0], lasts[mark][-1]))
        found |= {seq // STEPS: position for seq, position in places if position}
    return found


def _joined(old: Declared | None, new: Declared) -> Declared:
    """A definition for all of a table's past. A column whose type changed is left to its values."""
    fields = (old.fields if old else {}) | new.fields
    for name, field in old.fields.items() if old else ():
        was, now = field.codec, fields[name].codec
        if was != now and not (was and now and widens(was.type, now.type)):
            fields[name] = structs.replace(fields[name], codec=None)
    return structs.replace(new, fields=fields)


def _count(segments: list[Segment]) -> Counter[str]:
    return sum((Counter(segment.ops) for segment in segments), Counter())


def _read_schema(schema: SchemaText, feed: Feed) -> dict[str, Declared]:
    looks_like_mysql = feed.dialect == Dialect.UNKNOWN and re.search(
        r"(?i)`|\b(engine *=|unsigned|datetime)", schema.text
    )
    if feed.dialect == Dialect.MYSQL or looks_like_mysql:
        tables = read_schema(schema.text, schema.origin)
        return {str(name).removeprefix("."): declared_by_mysql(table) for name, table in tables}
    return read_tables(schema.text, schema.origin, cockroach=feed.dialect == Dialect.COCKROACH)
