"""Where a feed does not give a table's state, and why."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from cdckit.model.timeline import NEVER, STEPS, Doubt, Source
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.facts import Facts, Stream
from cdckit.sources.feeds.gaps import Reason, gaps_of
from cdckit.sources.feeds.layout import Mark, marks_of, note_of
from cdckit.sources.feeds.spool import Spool
from cdckit.sources.feeds.strangers import Search
from cdckit.sources.feeds.versions import Chapter, History
from cdckit.sources.feeds.withheld import Withheld
from cdckit.store.catalog import Contents
from cdckit.store.writer import Writer

_PASS_KEY = "Capture again and pass key (--key), or a schema with the primary key."
_REMEDIES = {
    ms.CHANGEFEED: "Capture the feed from its start, or a new feed with an initial scan into a new store.",
    ms.DEBEZIUM: "Capture the topic from its start, or a new snapshot.",
}


@dataclass
class Memory:
    """What one commit leaves for the next. Both are by a generation's table and start."""

    searches: dict[tuple[str, int], Search] = field(default_factory=dict)
    reasons: dict[tuple[str, int], list[Reason]] = field(default_factory=dict)


@dataclass
class Doubter:
    facts: Facts
    source: Source  # with its span
    writer: Writer
    spool: Spool
    memory: Memory | None
    _first_changes: dict[str, int] = field(default_factory=dict)  # by table
    _ends_matter: bool = False  # the reasons at hand depend on how far the whole source has come

    def doubts(self, history: History, changed: Collection[str]) -> list[Doubt]:
        found, known = [], self.memory.reasons if self.memory else {}
        for chapter in (each for chapters in history.lives.values() for each in chapters if each.segments):
            earliest = self._first_changes.get(chapter.table, NEVER)
            self._first_changes[chapter.table] = min(earliest, chapter.segments[0].first)
        for table_id, chapters in history.lives.items():
            starts = [index for index, chapter in enumerate(chapters) if chapter.version.begins_empty]
            for start, stop in zip(starts, [*starts[1:], len(chapters)], strict=True):
                generation, name = chapters[start:stop], (chapters[start].table, chapters[start].version.start)
                reasons, self._ends_matter = known.pop(name, None), False
                if reasons is None or any(chapter.table in changed for chapter in chapters):
                    reasons = list(self._of_generation(generation, chapters[stop] if stop < len(chapters) else None))
                if not self._ends_matter:
                    known[name] = reasons
                every = (*reasons, *gaps_of(self.facts, generation))
                found += [Doubt(table_id, *reason) for reason in every if reason[0] < reason[1]]
        return found

    def _unit_start(self, seq: int) -> int:
        return seq - seq % self.source.unit

    def _of_generation(self, chapters: list[Chapter], following: Chapter | None) -> Iterator[Reason]:
        stage, start, end = chapters[0].stage, chapters[0].version.start, chapters[-1].version.end
        notes = [marks_of(segment) for chapter in chapters for segment in chapter.segments]
        again, withheld = _REMEDIES[self.facts.feed.kind], Withheld(self.writer, self._contents, self.source, chapters)
        silent = not notes and not withheld.base

        def first(mark: Mark) -> int | None:
            return next((self._unit_start(marks[mark][0][0]) for marks in notes if mark in marks), None)

        if (needs_key := first(Mark.NEEDS_KEY)) is not None and stage.layout.key:
            yield needs_key, end, "some changes carry neither a key nor a row", "Save the topic with its message keys."
        elif needs_key is not None:
            yield (
                needs_key,
                end,
                "its key is not known, and some changes do not carry their row's old values",
                _PASS_KEY,
            )
        if (guessed := first(Mark.GUESSED)) is not None:
            cause = "the bare envelope writes a delete just like a row whose other columns are all NULL"
            yield guessed, end, cause, "Give a schema with a NOT NULL column, or use envelope=wrapped."
        if (untimed := first(Mark.UNTIMED)) is not None:
            cause = "some deletes have no timestamp or position, so only the latest state is known"
            self._ends_matter = True
            latest = self._unit_start(self.source.spans[-1].end) + self.source.unit - 1
            yield untimed, min(end, latest), cause, "Leave the point out, or use a feed that sends deletes as events."
        for chapter in chapters:
            if (effect := chapter.stage.effect) and effect.lost:
                yield chapter.version.start, end, effect.lost, "Capture a new snapshot."
        table = self.facts.table(chapters[0].table)
        if ms.EMPTY_DELETES in table.traits and not any(shape.columns for shape in table.shapes):
            yield start, end, "its messages have only keys", "Capture a feed whose envelope is not key_only."
        if self._is_unfinished(chapters):
            yield start, end, "the last rows of its snapshot are missing", "Capture the rest of the topic."
        # An incremental snapshot is taken to have sent every row by its last chunk.
        chunks = [marks[Mark.CHUNK][-1][0] for marks in notes if Mark.CHUNK in marks]
        healed = self._unit_start(chunks[-1]) if chunks else end
        if not stage.empties:
            if silent and following and following.stage.snapshot is not None:
                yield start, end, "that point is before its first snapshot", "Give a later one."
            elif start == 0:
                yield 0, 1, "that point is before the feed begins", "Give a later one."
            if silent and following and following.stage.truncate:
                yield start, end, "the feed does not show the rows that were truncated", again
            if (stage.effect and stage.effect.formerly) and not stage.gone:
                yield start, healed, f"it was {stage.effect.formerly}, whose rows are not in the feed", again
        keyed, scanned = bool(stage.layout.key), stage.snapshot in table.snapshots
        opens_topic = start <= self._first_changes.get(chapters[0].table, NEVER)
        if opens_topic and not scanned and not stage.truncate and self._starts_late(chapters[0].table):
            yield start, healed, "its topic starts past offset 0, with no snapshot or scan after that", again
        worth_a_search = needs_key is None and first(Mark.PRESUMES) is not None and not (keyed and scanned)
        if worth_a_search and (stranger := self._stranger(chapters, withheld)) is not None:
            cause = "the feed changes a row that it never showed: the row predates it, with no snapshot or scan"
            if not keyed:
                cause, again = f"{cause}, or the change carries only its key", f"{_PASS_KEY} {again}"
            since = self._unit_start(stranger) if scanned else start
            yield since, healed if healed >= self._unit_start(stranger) else end, cause, again

    def _is_unfinished(self, chapters: list[Chapter]) -> bool:
        mark, tables = chapters[0].stage.snapshot, self.facts.tables
        snapshot = tables[chapters[0].table].snapshots.get(mark) if mark is not None else None
        if snapshot is None or not snapshot.firsts or snapshot.lasts:
            return False
        self._ends_matter = True
        closed = any(other.lasts for table in tables.values() for at, other in table.snapshots.items() if at == mark)
        last = max((segment.last for chapter in chapters for segment in chapter.segments), default=0)
        nothing_since = last // STEPS == chapters[0].stage.commit
        return not closed and nothing_since and (chapters[-1].version.end != NEVER or last >= self.source.spans[-1].end)

    @cached_property
    def _contents(self) -> Contents:
        return self.writer.catalog.contents()

    @cached_property
    def _first_offsets(self) -> dict[Stream, int]:
        return dict(self.facts.first_offsets)

    def _starts_late(self, table: str) -> bool:
        offsets, firsts = self._first_offsets, dict[tuple[str, int], int]()
        for stream in self.facts.table(table).streams:
            firsts[stream[:2]] = min(firsts.get(stream[:2], offsets[stream]), offsets[stream])
        return any(firsts.values())

    def _stranger(self, chapters: list[Chapter], withheld: Withheld) -> int | None:
        """A generation only gains rows, so their number stands for them, in whatever files they are."""
        segments = [segment for chapter in chapters for segment in chapter.segments]
        layouts = sorted({note_of(segment).layout for segment in segments})
        generation = chapters[0].table, chapters[0].version.start
        name, gist = repr(generation), repr((segments[-1].last, sum(segment.rows for segment in segments), layouts))
        if self.facts.strangers.get(name, [None])[0] != gist:
            self.spool.tidy()
            search = Search(self.writer.catalog.folder if self.memory else None)
            search = self.memory.searches.setdefault(generation, search) if self.memory else search
            epochs = [(chapter.stage.layout, chapter.segments) for chapter in withheld.chapters]
            self.facts.strangers[name] = gist, search.first_stranger(epochs, self.writer, self.spool, withheld)
        return self.facts.strangers[name][1]
