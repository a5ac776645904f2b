"""One feed's share of a capture: it takes findings, and commits what they add up to."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import msgspec

from cdckit.model.summary import Summary, some_of
from cdckit.model.timeline import Notation, Source, Span
from cdckit.sources.debezium import ddl
from cdckit.sources.debezium.types import declared_by_mysql
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.create_table import read_tables
from cdckit.sources.feeds.declared import Declared, look_up
from cdckit.sources.feeds.doubts import Doubter
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.layout import note_of
from cdckit.sources.feeds.messages import Dialect, Feed, Messages, Ordering
from cdckit.sources.feeds.spool import Held, Spool
from cdckit.sources.feeds.tables import Batch, TableUpdate
from cdckit.sources.feeds.versions import History, history_of
from cdckit.sources.mysql.schema_file import read_schema
from cdckit.sources.options import Options, SchemaText
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_NOTATIONS = {Ordering.HLC: Notation.HLC, Ordering.BINLOG: Notation.FILE_OFFSET}


class FeedSource:
    def __init__(self, source: Source, facts: Facts) -> None:
        self.source, self.facts = source, facts
        self._batches: dict[str, list[Batch]] = defaultdict(list)
        self._segments: dict[str, list[Segment]] = defaultdict(list)
        self._prefix = f"{source.name}." if source.name else ""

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
        batch = Batch(held, table.absorb(messages), key=messages.key, unplaced=messages.unplaced)
        self._batches[messages.table].append(batch)
        self.facts.add_channels(messages.channels)

    def configure(self, options: Options, tables: Collection[str]) -> None:
        """Apply `key` and `schema` to these tables, which the input holds."""
        if options.schema:
            self.facts.declared |= _read_schema(options.schema, self.facts.feed)
        for name, table in self.facts.tables.items():
            columns = {column for shape in table.shapes for column in shape.names}
            parts = {shape.key_parts for shape in table.shapes}
            usual = options.key.get("*", ())
            fits = name in tables and (columns.issuperset(usual) or len(tables) == 1 or len(usual) in parts)
            named = look_up(name, options.key) or options.key.get(self._prefix + name)
            table.given_key = named or (usual if fits else ()) or table.given_key

    def store(self, writer: Writer, spool: Spool, summary: Summary) -> None:
        """Write the segments. Nothing shows until `commit`."""
        for segment in sorted(writer.segments(self.source.id), key=lambda segment: segment.first):
            self._segments[segment.table.removeprefix(self._prefix)].append(segment)
        effects, plans = ddl.effects(self.facts.statements, self.facts.tables), {}
        for name in self._names(effects):
            before = self._segments[name]
            update = TableUpdate(writer, spool, self.facts, self.source.id, name, self._prefix + name, list(before))
            plans[name] = update.run(self._batches.pop(name, []), effects.get(name, ()))
            self._segments[name] = update.segments
            if added := _count(update.segments) - _count(before):
                fewer = (_count(before) - _count(update.segments)).total()  # a new family or key changes the stored ops
                for op in list(added):
                    taken = min(added[op], fewer)
                    added[op], fewer = added[op] - taken, fewer - taken
                summary.tables[self._prefix + name].update(+added)
        history = history_of(self.facts, plans, self._segments, self._prefix)
        self.source = self._described(history)
        self.source = replace(
            self.source, doubts=tuple(Doubter(self.facts, self.source, writer, spool).doubts(history))
        )
        unnamed = {v.name for v in self.source.versions if any(v.columns[p].hidden for p in v.key_positions)}
        if unnamed:
            summary.notes.append(f"The feed does not name the key of {some_of(unnamed)}. Pass key (--key) to see it.")

    def commit(self, writer: Writer) -> None:
        segments = [segment for segments in self._segments.values() for segment in segments]
        writer.commit(self.source, msgspec.json.encode(self.facts), segments)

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
        seqs = [*(seq for s in segments for seq in (s.first, s.last)), *(change.seq for change in changes)] or [0]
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
            landmarks=tuple(dict(mark for segment in segments for mark in note_of(segment).landmarks).items()),
            resolved=min(facts.resolved.values(), default=None),
        )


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
