"""`cockroachdb://`: run a core changefeed, and commit at each resolved time.

So a scan is stored whole or not at all, and each table resumes from the last time that was resolved for it.
"""

import json
import re
import time
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from decimal import Decimal
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cdckit.model.buffers import from_strings
from cdckit.model.errors import BadInput, BadQuery, SourceError
from cdckit.model.points import Hlc, Instant, parse_point
from cdckit.model.summary import some_of
from cdckit.model.timeline import NEVER, RANKS, seq_of
from cdckit.sources.changefeed.cluster import Cluster, Ended, Name, Row
from cdckit.sources.changefeed.envelopes import TIMED
from cdckit.sources.changefeed.statements import FEED_OPTIONS, create_changefeed, literal, quoted
from cdckit.sources.feeds.framing import parse_checked
from cdckit.sources.feeds.inputs import Job
from cdckit.sources.feeds.intake import Intake, as_texts
from cdckit.sources.feeds.messages import Finding, Gap, Messages, Notice, Shape, Statement, Watch
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.feeds.routing import decode
from cdckit.sources.feeds.stages import FIRST
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session

RELIST_SECONDS = 30
_NEAR = 10 * 10**9  # nanoseconds; a feed that has caught up is still a few seconds behind
_PART = r'("(?:[^"]|"")*"|[^."]+)'
_TOPIC = re.compile(rf"{_PART}\.{_PART}\.{_PART}(?:\.(.+))?", re.DOTALL)


class _State(Struct):
    cluster: str = ""
    cursors: dict[str, Decimal] = {}  # by table: the last time that was resolved
    ended: dict[str, str] = {}  # why a table cannot go on from its cursor


def capture(session: Session, address: Address) -> None:
    intake = Intake(session, address.scheme)
    with closing(Cluster(address)) as cluster:
        _Follower(session, address, intake, cluster).run()


class _Follower:
    def __init__(self, session: Session, address: Address, intake: Intake, cluster: Cluster) -> None:
        self._session, self._address, self._intake, self._cluster = session, address, intake, cluster
        self._state = intake.saved(_State)
        self._shapes: set[tuple[str, Shape]] = set()  # whose table's definition has been read since they came
        self._since = _cursor_of(session)

    def run(self) -> None:
        state, session, identity = self._state, self._session, self._cluster.identity()
        if identity and state.cluster not in ("", identity):
            raise SourceError(
                f"{self._address} is another cluster than the one that this store follows. "
                "Capture it with a name (--name), or into another store."
            )
        state.cluster = identity or state.cluster
        while not session.stopping:
            tables, now = self._selected(), self._cluster.now()
            if not tables:
                raise SourceError(f"{self._address} has no table to capture. Check the database, include and exclude.")
            try:
                if new := [name for name in tables if str(name) not in state.cursors or str(name) in state.ended]:
                    self._join(new, [name for name in tables if name not in new], now)
                self._level(tables, now)
                self._feed(tables, None if session.follow else max(now, *state.cursors.values()))
            except _Rescan:
                self._shapes.clear()  # some were not committed
                continue
            if not session.follow:
                return

    def _selected(self) -> list[Name]:
        return [name for name in self._cluster.tables() if self._session.options.selection.takes(str(name))]

    def _join(self, new: list[Name], old: list[Name], now: Decimal) -> None:
        """Scan the new tables. All then share one feed, so the old ones must first pass the scan's time."""
        state, at = self._state, int(now if self._state.cursors else self._since or now)
        self._level(old, now)
        if old and min(state.cursors[str(name)] for name in old) < now:
            self._feed(old, now)
        watches = [Watch(TIMED, str(name), scan=at, gap=self._gap_until(str(name), at)) for name in new]
        with closing(self._stream(new, Decimal(at), scan=True)) as batches:
            try:
                self._commit(new, watches, batches, Decimal(at))
            except Ended as error:
                remedy = "Give a later point as since, or none." if self._since else "Capture again."
                raise SourceError(f"{self._address} cannot scan its tables: {error}. {remedy}") from None

    def _gap_until(self, table: str, scan: int) -> Gap | None:
        if table not in self._state.ended:
            return None
        cause = f"its changefeed ended ({self._state.ended[table]})"
        return Gap(_after(self._state.cursors[table]), seq_of(scan), cause, "Give a point before or after that.")

    def _level(self, tables: list[Name], now: Decimal) -> None:
        """Bring up those that were left out for a while. At their cursor, the others may not have been there."""
        cursors = self._state.cursors
        while len(times := {cursors[str(name)] for name in tables}) > 1 and min(times) < now:
            self._feed([name for name in tables if cursors[str(name)] == min(times)], now)

    def _feed(self, tables: list[Name], until: Decimal | None) -> None:
        """Go on until that time is resolved or, with none, until there are other tables to take."""
        state, listed = self._state, time.monotonic()
        cursor = min(state.cursors[str(name)] for name in tables)
        try:
            with closing(self._stream(tables, cursor, scan=False)) as batches:
                while until is None or cursor < until:
                    cursor = self._commit(tables, [], batches, cursor)
                    if until is None and time.monotonic() > listed + RELIST_SECONDS:
                        if self._selected() != tables:
                            return
                        listed = time.monotonic()
        except Ended as error:
            there, cause = self._cluster.tables(), str(error)
            named = [name for name in tables if name not in there or re.search(f'[."]{re.escape(name.table)}"', cause)]
            state.ended |= dict.fromkeys(map(str, named or tables), str(error))
            ended = some_of(map(str, named or tables))
            self._session.announce(f"The changefeed of {ended} ended: {error}. That is a gap, until a new scan.")
            raise _Rescan from None

    def _stream(self, tables: list[Name], cursor: Decimal, *, scan: bool) -> Generator[list[Row], None, None]:
        options = [*FEED_OPTIONS, "full_table_name", f"cursor={literal(f'{cursor:.10f}')}"]
        options += ["initial_scan='yes'"] * scan
        started = False
        for rows in self._cluster.stream(create_changefeed([quoted(*name) for name in tables], options)):
            self._session.check()
            if not started:  # a feed that is refused says so at once
                self._session.connected()
                started = True
            yield rows

    def _commit(
        self, tables: list[Name], watches: list[Watch], batches: Iterator[list[Row]], least: Decimal
    ) -> Decimal:
        """Store all up to the next resolved message that is not before `least`, and return its time."""
        state, names, resolved = self._state, {str(name): name for name in tables}, Decimal(0)

        def jobs() -> Iterator[Job]:
            nonlocal resolved
            undefined = {watch.table for watch in watches}
            emptied = {watch.table for watch in watches if watch.gap}
            for rows in filter(None, batches):
                found = self._decoded(rows)
                shapes = {(name, each.shape) for each in found if isinstance(each, Messages) for name in each.tables}
                undefined |= {table for table, _ in shapes - self._shapes}
                emptied -= {table for table, _ in shapes}
                self._shapes |= shapes
                yield partial(list, found)
                if rows[-1][0] is None and (resolved := Decimal(json.loads(rows[-1][2] or b"")["resolved"])) >= least:
                    break
            truncate = Statement(int(least), FIRST, int(least) // 1000, None, None)  # no row shows when it was empty
            notices = [Notice(TIMED, table, truncate) for table in emptied]
            yield partial(list, [*self._advance(names, resolved), *watches, *notices])
            for name in undefined.intersection(names, map(str, self._cluster.tables() if undefined else ())):
                yield partial(list, [Watch(TIMED, name, self._cluster.definition(names[name]))])

        def blame(error: Malformed) -> BadInput:
            return BadInput(str(error), str(self._address))

        self._intake.commit(jobs(), blame, state)
        self._session.committed(caught_up=resolved > time.time_ns() - _NEAR)
        return resolved

    def _advance(self, fed: Collection[str], resolved: Decimal) -> Iterator[Watch]:
        """Move the cursors. A table that falls behind the others is not known from its own cursor on."""
        state = self._state
        old = dict(state.cursors)
        state.cursors |= {name: max(resolved, old.get(name, resolved)) for name in fed}
        state.ended = {name: cause for name, cause in state.ended.items() if name not in fed}
        latest, was_latest = max(state.cursors.values()), max(old.values(), default=0)
        for name, cursor in state.cursors.items():
            if name in old and old[name] < was_latest and old[name] < cursor:
                yield Watch(TIMED, name, gap=Gap(_after(old[name]), 0))
            if cursor < latest and (old.get(name) != cursor or cursor == was_latest):
                cause = state.ended.get(name, "it is left out of the capture")
                remedy = "Give an earlier point, or capture the table again."
                gap = Gap(_after(cursor), NEVER, f"its changefeed has not gone on ({cause})", remedy)
                yield Watch(TIMED, name, gap=gap)

    def _decoded(self, rows: list[Row]) -> list[Finding]:
        topics, keys, values = map(as_texts, zip(*rows, strict=True))
        arrivals, encoded = self._intake.arrivals(np.diff(from_strings(values)[1])), topics.dictionary_encode()
        names = pa.array([_stored_topic(topic) for topic in encoded.dictionary.to_pylist()], pa.large_string())
        channels = Labels(np.zeros(len(rows), np.int64), [Channel()])
        records = Records(parse_checked(values, arrivals), parse_checked(keys, arrivals), channels)
        return decode(records.with_topics(names.take(encoded.indices), changefeed=True), self._session.options)


class _Rescan(Exception):
    pass


def _cursor_of(session: Session) -> int | None:
    """`since`, in nanoseconds."""
    if (since := session.options.since) is None:
        return None
    match None if since == "earliest" else parse_point(since):
        case Instant(micros):
            return micros * 1000
        case Hlc(nanos):
            return nanos
    raise BadQuery("For CockroachDB, since is a time or an HLC within the tables' gc.ttlseconds. Give one, or none.")


def _after(cursor: Decimal) -> int:
    """The first seq after a time."""
    wall, _, logical = f"{cursor:.10f}".partition(".")
    return seq_of(int(wall), (int(logical) + 1) * RANKS)


@lru_cache(maxsize=4096)
def _stored_topic(topic: bytes) -> str:
    """As table+family, with no quotes."""
    if not (parts := _TOPIC.fullmatch(topic.decode())):
        return topic.decode()
    names = (part[1:-1].replace('""', '"') if part.startswith('"') else part for part in parts.groups()[:3])
    return f"{'.'.join(names)}+{parts[4] or ''}"
