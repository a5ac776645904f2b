"""Turn a point into a cut: the place in a source's commit order up to which changes count."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cdckit.model.changes import COMMIT, TS, TXN_NUMBER, TXN_PREFIX
from cdckit.model.errors import BadQuery, IncompleteHistory
from cdckit.model.points import (
    FileOffset,
    Hlc,
    Instant,
    Point,
    Transactions,
    file_commit,
    is_time,
    parse_lsn,
    parse_point,
    show_position,
    show_time,
    split_id,
)
from cdckit.model.timeline import NEVER, RANKS, STEPS, Notation, Source, end_of, seq_of
from cdckit.query import quoting
from cdckit.query.expired import Expired, from_horizon
from cdckit.query.places import places_in
from cdckit.query.positions import SEQ, position_sql, txn_sql, up_to
from cdckit.query.view import View
from cdckit.store.segments import TRANSACTIONS, Segment

_SECOND = 1_000_000  # a file's opening time is cut to whole seconds
_GRACE = 60_000_000  # microseconds past the end of the log for which its last state still answers
LONGEST_TRANSACTION = 2**36  # in bytes of log; an id seen further off than this has been used again


@dataclass(frozen=True, slots=True)
class Cut:
    seq: int  # inclusive
    ts: int | None = None  # of the last transaction that counts
    position: str | None = None


def cut_at(view: View, source: Source, point: Point | None, *, within_log: bool = False) -> Cut:
    """With `within_log`, refuse a point that the capture has not reached."""
    log = _Log(view, source)
    if point is None:
        return log.cut(log.end)
    if source.horizon and str(point).strip() in (source.horizon.position, source.horizon.txn):
        return log.cut(source.horizon.seq)
    if source.notation == Notation.LISTED and not is_time(point):
        return log.cut(
            from_horizon(source, point, log.outside_transaction(log.find_listed(str(point).strip()), after=True))
        )
    micros: int | None = None
    by_lsn = source.notation == Notation.LSN and not is_time(point)
    match log.find_lsn(str(point).strip()) if by_lsn else parse_point(point):
        case int(commit):
            seq = end_of(commit)
        case Instant(instant):
            seq, micros = from_horizon(source, point, log.find_time(instant), instant), instant
        case Hlc(nanos, logical) if source.notation == Notation.HLC:
            seq, micros = seq_of(nanos, (logical + 1) * RANKS - 1), nanos // 1000
        case FileOffset() as place if any(place.log_name == each.log_name for each in source.logs):
            seq = log.find_offset(place, str(point))
        case Transactions(ids):
            seq = log.find_gtids(ids)
        case _:
            example = show_position(source, log.end)
            raise BadQuery(f"{point} is not a position of {source.label}. Its positions look like {example}.")
    beyond = seq > log.end if micros is None else source.reached is not None and micros > source.reached + _GRACE
    if beyond and within_log:
        reached = f"{show_time(source.reached)} ({log.cut(log.end).position})"
        cause, remedy = f"the captured log ends at {reached}", "Capture the later log, or leave the point out."
        message = f"{point} has not been reached: {cause}. {remedy}"
        raise IncompleteHistory(message, None, cause, f"after {reached}", remedy)
    return log.cut(from_horizon(source, point, log.outside_transaction(min(seq, log.end), after=micros is None)))


def span_between(view: View, source: Source, since: Point | None, until: Point | None) -> tuple[int, int]:
    """The seq after which, and the seq through which, changes count."""
    return (
        -1 if since is None else cut_at(view, source, since).seq,
        NEVER if until is None else cut_at(view, source, until).seq,
    )


def time_at(view: View, source: Source, seq: int) -> int | None:
    """When a place in the log was reached, as nearly as is known."""
    if change := next((change for change in source.schema_changes if change.seq == seq), None):
        return change.ts
    for span in source.spans:
        if seq in (span.start, span.end + 1):
            return span.start_ts if seq == span.start else span.end_ts
    log = _Log(view, source)
    return log.cut(log.end_of_unit(seq)).ts or next((span.start_ts for span in source.spans), None)


class _Log:
    """A source's commit order: from its list of transactions or, if it keeps none, from its tables' changes."""

    def __init__(self, view: View, source: Source) -> None:
        self._view, self._source = view, source
        listed = view.segments(source, TRANSACTIONS)
        self._chains = [listed] if listed else view.all_segments(source)
        self.end = max([*(span.end for span in source.spans), *(c[-1].last for c in self._chains)], default=0)
        self.end = self.end_of_unit(self.end)

    def end_of_unit(self, seq: int) -> int:
        return seq - seq % self._source.unit + self._source.unit - 1

    def _ask(self, segments: Iterable[Segment], select: Callable[[Segment, str], str]) -> list[tuple[Any, ...]]:
        parts = [select(segment, self._view.scan([segment])) for segment in segments]
        return self._view.fetch(quoting.union(parts)) if parts else []

    def cut(self, seq: int) -> Cut:
        last = self._last_by(seq)
        return Cut(seq, last[1], last[2]) if last else Cut(seq)

    def _last_by(self, seq: int) -> tuple[int, int | None, str | None] | None:
        counts = [(chain, bisect_right(chain, seq, key=lambda segment: segment.first)) for chain in self._chains]
        if not (segments := [chain[count - 1] for chain, count in counts if count]):
            return None
        latest = max(segments, key=lambda segment: segment.last if segment.last <= seq else segment.first)
        if all(segment.last <= seq for segment in segments) and self._source.notation != Notation.LISTED:
            return latest.last, latest.last_ts, show_position(self._source, latest.last)
        wanted = [segment for segment in segments if segment is latest or segment.last > seq]
        if self._source.notation != Notation.LISTED:
            places = (places_in(self._view.catalog, segment.path) for segment in wanted)
            rows = ((each, each.count_through(seq) - 1) for each in places)
            place, time = max(((each.seq(row), each.time(row)) for each, row in rows), key=lambda pair: pair[0])
            return place, time, show_position(self._source, place)
        found = self._ask(
            wanted,
            lambda segment, file: (
                f"SELECT {SEQ} AS seq, epoch_us({TS}) AS ts, {position_sql(self._source, segment.fields)} AS position "
                f"FROM (FROM {file} WHERE {up_to(seq)} ORDER BY {COMMIT} DESC, _step DESC LIMIT 1)"
            ),
        )
        last, ts, position = max(found, key=lambda row: row[0])
        return int(last), ts, position

    def outside_transaction(self, seq: int, *, after: bool) -> int:
        """Move a cut that would split a scattered transaction to just after it, or just before."""
        if not self._source.scattered or seq >= self.end or not (last := self._last_by(seq)):
            return seq
        commit = last[0] // STEPS
        low, high = commit - LONGEST_TRANSACTION, commit + LONGEST_TRANSACTION
        near = [s for chain in self._chains for s in chain if s.last // STEPS >= low and s.first // STEPS <= high]
        ids = [name for name in (TXN_NUMBER, TXN_PREFIX) if any(name in segment.fields for segment in near)]
        rows = f"{self._view.scan(near)} WHERE {COMMIT} BETWEEN {low} AND {high}"
        found = self._view.fetch(f"SELECT {', '.join(ids)} FROM {rows} AND {COMMIT} = {commit} LIMIT 1") if ids else []
        same = [
            f"{name} = {quoting.text(part) if isinstance(part, str) else part}"
            for name, part in zip(ids, found[0] if found else (), strict=False)
            if part is not None
        ]
        if not same:
            return seq
        [(first, final)] = self._view.fetch(f"SELECT min({COMMIT}), max({COMMIT}) FROM {rows} AND {' AND '.join(same)}")
        return seq if final == commit else end_of(final if after else first - 1)

    def find_time(self, micros: int) -> int:
        """Everything before the first transaction that committed later."""
        source = self._source
        if source.clock == "none" or source.reached is None:
            cause, remedy = f"{source.label} has no timestamps", "Leave the point out, or capture a feed that has them."
            raise IncompleteHistory(f"A time cannot be placed: {cause}. {remedy}", None, cause, "", remedy)
        starts = [ts for ts in (*(s.start_ts for s in source.spans[:1]), *(c[0].first_ts for c in self._chains)) if ts]
        if starts and micros < min(starts):
            return 0
        later = [
            next((s for s in chain if s.last_ts is not None and s.last_ts > micros), None) for chain in self._chains
        ]
        seqs = [places_in(self._view.catalog, segment.path).first_after(micros) for segment in later if segment]
        if not self._view.segments(source, TRANSACTIONS):
            seqs += [change.seq for change in source.schema_changes if (change.ts or 0) > micros]
        before_later = min((seq - seq % source.unit - 1 for seq in seqs), default=self.end)
        return self._outside_gaps(before_later, micros) if self._view.segments(source, TRANSACTIONS) else before_later

    def _outside_gaps(self, before_later: int, micros: int) -> int:
        """The next transaction may lie beyond a gap. Find the last stretch of log that had surely begun by the time."""
        timed = [span for span in self._source.spans if span.start <= before_later and span.start_ts]
        first = self._chains[0][0].first
        one_stretch = len(self._source.spans) == 1 and first <= before_later
        last = (first,) if one_stretch else self._last_by(before_later)
        for span in reversed(timed):
            began = span.start_ts or 0
            if (last and last[0] >= span.start) or micros >= began + (0 if began % _SECOND else _SECOND):
                followed = any(other.start > span.end and other.start_ts for other in self._source.spans)
                return min(before_later, span.end + (followed and micros > (span.end_ts or 0)))
        return 0

    def find_offset(self, place: FileOffset, text: str) -> int:
        """After a failover two logs may have the position. It is then the one in which a transaction ends there."""
        logs, spans, seqs = self._source.logs, self._source.spans, {}
        starts = [seq_of(file_commit(log.first, 0)) for log in logs]
        for count, (log, start, stop) in enumerate(zip(logs, starts, [*starts[1:], NEVER], strict=True), 1):
            seq = end_of(place.commit + file_commit(log.shift, 0))
            if log.log_name == place.log_name and place.log in (0, count) and start <= seq < stop:
                seqs[count] = seq
        if len(seqs) > 1:
            ends = {span.end for span in spans}
            seqs = {n: seq for n, seq in seqs.items() if seq in ends or self._ends_transaction(seq)} or seqs
        if len(seqs) > 1:
            choices = " or ".join(f"{text}@{count}" for count in seqs)
            raise BadQuery(
                f"{text} is a position in more than one of the logs that {self._source.label} has gone through. "
                f"Give a GTID or a time, or say which log, counted from the oldest: {choices}."
            )
        return self._latest(list(seqs.values()), text)

    def _ends_transaction(self, seq: int) -> bool:
        last = self._last_by(seq)
        return bool(last and last[0] // STEPS == seq // STEPS)

    def find_listed(self, text: str) -> int:
        lsn = parse_lsn(text)
        spellings = quoting.texts([text, *([] if lsn is None else [str(lsn)])])
        seqs = [change.seq for change in self._source.schema_changes if text in (change.position, change.txn)]
        for chain in self._chains:
            fields = frozenset().union(*(segment.fields for segment in chain))
            named = " OR ".join(f"{sql(self._source, fields)} IN {spellings}" for sql in (position_sql, txn_sql))
            [(seq,)] = self._view.fetch(f"SELECT max({SEQ}) FROM {self._view.scan(chain)} WHERE {named}")
            seqs += [] if seq is None else [int(seq)]
        return self.end_of_unit(self._latest(seqs, text))

    def find_lsn(self, text: str) -> int | None:
        """The commit that an LSN or a transaction's id stands for."""
        return self.find_listed(text) // STEPS if text.isdecimal() else parse_lsn(text)

    def find_gtids(self, ids: tuple[str, ...]) -> int:
        segments = [segment for chain in self._chains for segment in chain if TXN_NUMBER in segment.fields]
        seqs = []
        for prefix, number in map(split_id, ids) if segments else ():
            [(commit, first)] = self._view.fetch(
                f"SELECT max({COMMIT}) FILTER ({TXN_NUMBER} = {number}), min({TXN_NUMBER}) "
                f"FROM {self._view.scan(segments)} WHERE {TXN_PREFIX} = {quoting.text(prefix)}"
            )
            if commit is not None:
                seqs.append(end_of(commit))
            elif first is not None and number > first:  # a GTID set also lists what ended before the log began
                return self._latest([], f"{prefix}{number}")
        return self._latest(seqs, ids[-1])

    def _latest(self, seqs: list[int], point: str) -> int:
        if not seqs and self._source.horizon:
            raise Expired(point, self._source, self._source.horizon, "is not in the store, and may be too early")
        if not seqs:
            cause = f"the store has no transaction or position {point} of {self._source.label}"
            remedy = "Give a _txn or _position that changes() shows, or capture the log that holds it."
            raise IncompleteHistory(f"The point cannot be placed: {cause}. {remedy}", None, cause, "", remedy)
        return max(seqs)
