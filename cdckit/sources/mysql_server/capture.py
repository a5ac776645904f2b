"""Capture a MySQL or MariaDB server: snapshots where they are needed, and its log."""

import glob
from bisect import bisect_left
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase

from cdckit.model.errors import BadQuery, Disconnected
from cdckit.model.points import OFFSET_BITS, FileOffset, Instant, Point, Transactions, parse_point, split_id
from cdckit.model.selection import Selection
from cdckit.model.summary import some_of
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.recorder import Recorder
from cdckit.sources.binlog.sink import WORKERS
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session
from cdckit.sources.mysql_server.comparing import counterpart, server_tables
from cdckit.sources.mysql_server.doctor import doctor
from cdckit.sources.mysql_server.failover import Entry
from cdckit.sources.mysql_server.joining import join
from cdckit.sources.mysql_server.limits import learn_limits, refuse_partial_log
from cdckit.sources.mysql_server.refreshing import Refresher
from cdckit.sources.mysql_server.server import Server
from cdckit.sources.mysql_server.stream import Stream
from cdckit.sources.progress import progress

__all__ = ["capture", "counterpart", "doctor", "server_tables"]

EARLIEST = "earliest"

_MOST_WITNESSES = 20


def capture(session: Session, address: Address) -> None:
    options = replace(session.options, selection=selection_of(address, session.options.selection))
    with ExitStack() as cleanup:
        cleanup.enter_context(_quiet_after_stop(session))
        server = cleanup.enter_context(closing(Server(address, session.check)))
        first = None if options.since is None else _first_file(session, server, options.since)
        tables = server.tables(options.selection)
        refuse_partial_log(server, tables)
        joined = join(session, server, tables)
        learn_limits(server, joined.state.facts)
        joined.state.witnesses = server.witnesses()[:_MOST_WITNESSES]
        recorder = Recorder(session.writer, joined.source, joined.state, server.dialect, options, session.summary)
        session.writer.coming.update(map(recorder.ledger.full_name, tables))
        session.connected()

        cleanup.enter_context(session.writer.catalog.reporting_failures())  # a large transaction is spilled to disk
        workers = ThreadPoolExecutor(WORKERS, "cdckit")
        cleanup.callback(workers.shutdown, cancel_futures=True)
        stream = Stream(session, server, recorder, workers)
        cleanup.callback(stream.hang_up)
        refresher = Refresher(session, server, recorder.ledger, stream, tables)

        entry = joined.entry or _first_snapshot(server, refresher)
        stream.enter(entry)
        if entry.news:
            (session.announce if session.follow else session.summary.notes.append)(entry.news)
        _catch_up(session, stream, first)
        _keep_current(session, stream, refresher, recorder)


@contextmanager
def _quiet_after_stop(session: Session) -> Iterator[None]:
    """A stop hangs up on a server that does not answer, which is no failure to report."""
    try:
        yield
    except Disconnected:
        session.check()
        raise


def selection_of(address: Address, selection: Selection) -> Selection:
    """The URL's database limits what `include` takes."""
    if not address.path:
        return selection
    patterns = []
    for pattern in selection.include or ("*",):
        database, dot, table = pattern.partition(".")
        if dot and not fnmatchcase(address.path, database):
            raise BadQuery(f"include names {pattern}, but {address} takes only that database. Leave it out of the URL.")
        patterns.append(f"{glob.escape(address.path)}.{table if dot else pattern}")
    return replace(selection, include=tuple(sorted(patterns)))


def _first_snapshot(server: Server, refresher: Refresher) -> Entry:
    mark = server.mark()
    # A snapshot's position may lie just before an earlier mark, where the events between are no transaction's.
    start = min([mark.position, *refresher.take(refresher.due()).values()], key=lambda position: position.commit)
    return Entry(start.number, start.offset, mark.after)


def _catch_up(session: Session, stream: Stream, first: int | None) -> None:
    with nullcontext(stream.advance) if session.follow else progress(stream.bytes_to_read(first)) as stream.advance:
        stream.catch_up()
        if first is not None:
            stream.commit()  # the snapshot is safe, however long the rest takes
            stream.fill_in(first)
    stream.advance = lambda size: None


def _keep_current(session: Session, stream: Stream, refresher: Refresher, recorder: Recorder) -> None:
    concluded = False
    while True:
        stream.commit(caught_up=lambda: not refresher.due())
        if due := refresher.due():
            if (taken := refresher.take(due)) and concluded:
                session.announce(
                    f"Took a new snapshot of {some_of(map(str, taken))}, as the log cannot give every row."
                )
            stream.catch_up()
            continue
        if not concluded:
            source, concluded = recorder.conclude(), True
        if not session.follow:
            session.summary.note_doubts(session.writer.catalog.contents().sources[source])
            return
        stream.follow(until=lambda: bool(refresher.due()))


def _first_file(session: Session, server: Server, since: Point) -> int:
    """The server's file that holds a point."""
    numbers = list(server.files())
    if str(since).strip().lower() == EARLIEST:
        return numbers[0]
    is_later: Callable[[int], bool]
    match parse_point(since):
        case Instant(micros):
            is_later = lambda number: (server.head(number).log.format.time + 1) * 1_000_000 > micros  # noqa: E731
        case FileOffset(log_name, commit) if log_name == server.log_name:
            is_later = lambda number: number > commit >> OFFSET_BITS  # noqa: E731
        case Transactions(ids):
            gtids = GtidSet()
            for prefix, last in map(split_id, ids):
                gtids.add(prefix, [(last, last)])
            if gtids - server.applied():
                raise BadQuery(f"{server.address} has no transaction {gtids - server.applied()}. Give one that it has.")
            is_later = lambda number: not gtids - server.head(number).earlier  # noqa: E731
        case _:
            example = server.mark().position
            raise BadQuery(
                f"{since} is not a point of {server.address}. "
                f"Give {EARLIEST!r}, a time, a GTID or a position such as {example}."
            )
    if not (count := bisect_left(numbers, True, key=is_later)):
        session.summary.notes.append(
            f"The server's log goes back only to {server.log_name}.{numbers[0]:06d}, not to {since}."
        )
    return numbers[max(count - 1, 0)]
