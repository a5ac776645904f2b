"""Capture changefeeds and Debezium events into a store.

The first pass cuts the input into cells of JSON text and notes what they show. Only then are types, keys and schema
versions decided, so none depends on a sample. The second pass decodes, sorts and merges each table.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

import msgspec
import pyarrow as pa

from cdckit.model.summary import Summary, some_of
from cdckit.sources.changefeed.envelopes import TIMED, UNTIMED
from cdckit.sources.debezium import flattened
from cdckit.sources.feeds import inputs
from cdckit.sources.feeds.declared import look_up
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.framing import Listener
from cdckit.sources.feeds.messages import (
    ARRIVAL,
    CHANGEFEED,
    DEBEZIUM,
    Backlog,
    Feed,
    Finding,
    Loss,
    Messages,
    Notice,
    Progress,
    Watch,
)
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.pooling import Pool
from cdckit.sources.feeds.readings import Librarian
from cdckit.sources.feeds.source import FeedSource
from cdckit.sources.feeds.spool import Held, Spool
from cdckit.sources.files import InputFile
from cdckit.sources.options import Options
from cdckit.store.catalog import SPOOL
from cdckit.store.writer import Writer

FORMATS = (CHANGEFEED, DEBEZIUM)


class FeedCapture:
    """It may serve any number of captures while the writer is open. `live` says that many small ones will come."""

    def __init__(self, writer: Writer, options: Options, *, live: bool = False) -> None:
        self._writer, self._options, self._live = writer, options, live
        self._load()

    def _load(self) -> None:
        catalog, options = self._writer.catalog, self._options
        self._sources: dict[Feed, FeedSource] = {}
        for source in catalog.contents().sources.values():
            if source.kind in FORMATS and source.name == options.name:
                facts = msgspec.json.decode(catalog.state(source.id), type=Facts)
                self._sources[facts.feed] = FeedSource(source, facts)
        self._touched: dict[Feed, FeedSource] = {}
        self._tables: set[str] = set()
        self.librarian = Librarian(catalog, options.name, repr((options.selection, options.table, options.format)))

    def read(self, files: Sequence[InputFile], summary: Summary, advance: Callable[[int], object]) -> None:
        listener = Listener(advance, summary.notes)
        self.run(inputs.jobs(files, self.librarian, self._options, listener), summary, self.librarian.blame)

    def run(
        self,
        jobs: Iterable[inputs.Job],
        summary: Summary,
        blame: Callable[[Malformed], Exception],
        bookmarks: Callable[[], Mapping[str, bytes]] = dict,
    ) -> None:
        """Commit all that the jobs find together with the bookmarks, or nothing.

        Each job is a call of `routing.decode` on some records. `blame` says where a bad one came from.
        """
        found = Summary()
        try:
            self._commit(jobs, found, bookmarks)
        except BaseException as error:
            self._load()  # the facts have taken in what was not committed
            if isinstance(error, Malformed):
                raise blame(error) from None
            raise
        summary.notes += found.notes
        for table, ops in found.tables.items():
            summary.tables[table].update(ops)

    def settle(self, summary: Summary) -> None:
        """End a run of small captures, leaving the store as one large one would."""
        if ripe := [Progress(feed, -1) for feed, source in self._sources.items() if source.ripen(wholly=True)]:
            self.run([partial(list[Finding], ripe)], summary, self.librarian.blame)

    def _commit(
        self, jobs: Iterable[inputs.Job], summary: Summary, bookmarks: Callable[[], Mapping[str, bytes]]
    ) -> None:
        writer, options, tables, self._touched = self._writer, self._options, self._tables, {}
        spool = Spool(writer.catalog.folder / SPOOL, sealed=writer.secretive)
        with writer.catalog.reporting_failures(), closing(spool):
            self._gather(jobs, spool, summary)
            tables |= self.librarian.tables_of_done()
            for feed, source in self._sources.items():
                if not tables.isdisjoint(source.facts.tables) and (options.key or options.schema):
                    self._touched[feed] = source
            for source in self._touched.values():
                source.configure(options, tables, live=self._live)
                source.store(writer, spool, summary, live=self._live)
        by_arrival = any(source.facts.goes_by_arrival for source in self._sources.values())
        shelf = self.librarian.conclude(tables if self._touched else None, by_arrival=by_arrival)
        writer.commit_together([source.update() for source in self._touched.values()], {**shelf, **bookmarks()})
        for source in self._touched.values():
            summary.note_doubts(source.source)
        named = [pattern for pattern in options.key if pattern != "*"]
        unknown = [name for name in named if not any(look_up(table, {name: True}) for table in tables)]
        unmatched = [pattern for pattern in options.selection.unmatched(tables) if pattern in options.selection.include]
        summary.notes += (f"No table matches {pattern!r}." for pattern in (*unknown, *unmatched))

    def _source(self, feed: Feed) -> FeedSource:
        if feed not in self._sources:
            ids = [*self._writer.catalog.contents().sources, *(each.source.id for each in self._sources.values())]
            self._sources[feed] = FeedSource.new(max(ids, default=0) + 1, feed, self._options.name)
        return self._touched.setdefault(feed, self._sources[feed])

    def _gather(self, jobs: Iterable[inputs.Job], spool: Spool, summary: Summary) -> None:
        heartbeats, empty_values = list(self.librarian.shelf.heartbeats), list[tuple[Messages, Held]]()
        strays: list[tuple[Messages, Held]] = []
        for finding, held in _findings(jobs, spool):
            match finding:
                case Messages(flattened.STRAY) if held:
                    strays.append((finding, held))
                case Messages() if held:
                    self._tables.add(finding.table)
                    if finding.unplaced and finding.feed == UNTIMED:
                        empty_values.append((finding, held))
                    else:
                        self._source(finding.feed).add(finding, held)
                case Notice():
                    self._source(finding.feed).add_notice(finding)
                case Watch():
                    self._tables.add(finding.table)
                    self._source(finding.feed).watch(finding)
                case Backlog(topics, channels):
                    for known, source in self._sources.items():
                        backlog = [*(each for each in source.facts.backlog if each.topic not in topics), *channels]
                        if backlog != source.facts.backlog:
                            self._source(known).facts.backlog = backlog
                case Loss():
                    for known in self._sources:
                        self._source(known).facts.add_loss(finding)
                case Progress(None):
                    heartbeats += [finding.micros] * (finding.micros >= 0)
                case Progress(Feed() as feed):
                    self._source(feed).facts.add_progress(finding)
        for messages, held in empty_values:  # these have no timestamp even where the table's other messages do
            timed = TIMED in self._sources and messages.table in self._sources[TIMED].facts.tables
            self._source(TIMED if timed else UNTIMED).add(messages, held)
        if left_out := sum(len(held.read([ARRIVAL])) for messages, held in strays if not self._adopt(messages, held)):
            summary.notes.append(f"{left_out:,} records came as tombstones of no captured table, and were left out.")
        connectors = [feed for feed in self._touched or self._sources if feed.kind == DEBEZIUM]
        is_early = heartbeats and not any(feed.kind == DEBEZIUM for feed in self._sources)
        self.librarian.shelf.heartbeats = (min(heartbeats), max(heartbeats)) if is_early else ()
        if len(connectors) == 1:  # a heartbeat does not say whose it is
            for heartbeat in heartbeats:
                self._source(connectors[0]).facts.add_progress(Progress(None, heartbeat))

    def _adopt(self, strays: Messages, held: Held) -> bool:
        """Give tombstones that came with no event beside them to the one table that they fit, if there is one."""
        options = self._options
        fitting = [
            (deletes, table)
            for feed, source in self._sources.items()
            for name, table in source.facts.tables.items()
            if feed.kind == DEBEZIUM and options.selection.takes(name)
            if (deletes := flattened.adopted(strays, feed, name, table))
        ]
        if options.table:
            fitting = [(each, table) for each, table in fitting if f".{each.table}".endswith(f".{options.table}")]
        fitting = [(each, table) for each, table in fitting if strays.channels[0].carrier in table.carriers] or fitting
        if any(flattened.needs_tombstones(table) for _, table in fitting):
            selects = options.selection.include or options.selection.exclude
            if len(fitting) > 1 or (selects and not options.table and not strays.channels[0].topic):
                problem = f"this tombstone may be of {some_of({each.table for each, _ in fitting})} or another table"
                remedy = "Give its table's name as table='...' (--table)."
                raise Malformed(problem, held.read([ARRIVAL])[ARRIVAL][0].as_py(), remedy)
            deletes = fitting[0][0]
            self._tables.add(deletes.table)
            self._source(deletes.feed).add(deletes, held)
        return bool(fitting)


def _findings(jobs: Iterable[inputs.Job], spool: Spool) -> Iterator[tuple[Finding, Held | None]]:
    """Any messages are of one table, and come with their rows."""
    pool = Pool(spool)
    for findings in spool.in_order(partial(_held, job, spool) for job in jobs):
        for finding, held in findings:
            if isinstance(finding, Messages) and finding.owners:
                yield from pool.add(finding, finding.owners)
                continue
            if isinstance(finding, Watch | Loss):  # these go by the messages before them
                yield from pool.drain()
            yield finding, held
    yield from pool.drain()


def _held(job: inputs.Job, spool: Spool) -> list[tuple[Finding, Held | None]]:
    found: list[tuple[Finding, Held | None]] = []
    for finding in job():
        if isinstance(finding, Messages) and not finding.owners:
            fields, finding.fields = finding.fields, {}
            found.append((finding, Held(spool, pa.table(fields))))
        else:
            found.append((finding, None))
    return found
