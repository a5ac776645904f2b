"""Turn a point into a cut: the place in a source's commit order up to which changes count."""

from bisect import bisect_right
from dataclasses import dataclass

from cdckit.model.changes import COMMIT, STEP, TS, TXN_NUMBER, TXN_PREFIX
from cdckit.model.errors import BadQuery, IncompleteHistory
from cdckit.model.points import FileOffset, Instant, Point, parse_point, show_position, show_time, split_id
from cdckit.model.timeline import STEPS, Source, end_of, seq_of
from cdckit.query import quoting
from cdckit.query.view import View
from cdckit.store.segments import TRANSACTIONS

_GRACE = 60_000_000  # microseconds past the end of the log for which its last state still answers


@dataclass(frozen=True, slots=True)
class Cut:
    seq: int  # inclusive
    ts: int | None = None  # of the last transaction that counts
    position: str | None = None


def up_to(seq: int) -> str:
    """The condition on stored rows."""
    commit, step = divmod(seq, STEPS)
    if step == STEPS - 1:
        return f"{COMMIT} <= {commit}"
    return f"({COMMIT} <= {commit} AND ({COMMIT} < {commit} OR {STEP} <= {step}))"


def cut_at(view: View, source: Source, point: Point | None, *, within_log: bool = False) -> Cut:
    """With `within_log`, refuse a point that the capture has not reached."""
    end = source.spans[-1].end if source.spans else 0
    if point is None:
        return _cut(view, source, end)
    parsed = parse_point(point)
    if isinstance(parsed, Instant):
        beyond = source.reached is not None and parsed.micros > source.reached + _GRACE
        seq = _seq_at_time(view, source, parsed.micros, end)
    elif isinstance(parsed, FileOffset):
        if parsed.log_name != source.log_name:
            raise BadQuery(f"{point} is not a position of {source.label}, whose files are {source.log_name}.NNNNNN.")
        seq = end_of(parsed.commit)
        beyond = seq > end
    else:
        seq, beyond = _seq_of_transactions(view, source, parsed.ids), False
    if beyond and within_log:
        reached = f"{show_time(source.reached)} ({show_position(source, end)})"
        cause, remedy = f"the captured log ends at {reached}", "Capture the later log, or leave the point out."
        raise IncompleteHistory(
            f"{point} has not been reached: {cause}. {remedy}", None, cause, f"after {reached}", remedy
        )
    return _cut(view, source, min(seq, end))


def _cut(view: View, source: Source, seq: int) -> Cut:
    last = _last_transaction(view, source, seq)
    return Cut(seq, last[1], show_position(source, last[0])) if last else Cut(seq)


def _last_transaction(view: View, source: Source, seq: int) -> tuple[int, int | None] | None:
    segments = view.segments(source, TRANSACTIONS)
    if not (count := bisect_right(segments, seq, key=lambda segment: segment.first)):
        return None
    if (segment := segments[count - 1]).last <= seq:
        return segment.last, segment.last_ts
    [(commit, ts)] = view.fetch(
        f"SELECT max({COMMIT}), epoch_us(max({TS})) FROM {view.scan([segment])} WHERE {up_to(seq)}"
    )
    return seq_of(commit), ts


def _seq_at_time(view: View, source: Source, micros: int, end: int) -> int:
    """Everything before the first transaction that committed later."""
    if source.spans and (start := source.spans[0].start_ts) is not None and micros < start:
        if micros < min((s.first_ts or start for s in view.segments(source, TRANSACTIONS)[:1]), default=start):
            return 0
    before_later = end
    if later := next((s for s in view.segments(source, TRANSACTIONS) if (s.last_ts or 0) > micros), None):
        [(commit,)] = view.fetch(
            f"SELECT min({COMMIT}) FROM {view.scan([later])} WHERE {TS} > {quoting.instant(micros)}"
        )
        before_later = seq_of(commit) - 1
    # If a gap comes first, the time is before it only when the log was still running then.
    for span in source.spans:
        if span.end < before_later and span.end_ts is not None and micros <= span.end_ts:
            last = _last_transaction(view, source, before_later)
            if last is None or last[0] <= span.end:
                return span.end
    return before_later


def _seq_of_transactions(view: View, source: Source, ids: tuple[str, ...]) -> int:
    segments = [segment for segment in view.segments(source, TRANSACTIONS) if TXN_PREFIX in segment.fields]
    commits = []
    for prefix, number in map(split_id, ids) if segments else ():
        [(found, first)] = view.fetch(
            f"SELECT max({COMMIT}) FILTER ({TXN_NUMBER} = {number}), min({TXN_NUMBER}) FROM {view.scan(segments)} "
            f"WHERE {TXN_PREFIX} = {quoting.text(prefix)}"
        )
        if found is None and first is not None and number > first:
            commits, ids = [], (f"{prefix}{number}",)
            break
        commits += [found] if found else []  # a GTID set also lists what ended before the log began
    if not commits:
        cause, remedy = f"the store has no transaction {ids[-1]} of {source.label}", "Capture the log that holds it."
        raise IncompleteHistory(f"The point cannot be placed: {cause}. {remedy}", None, cause, "", remedy)
    return end_of(max(commits))
