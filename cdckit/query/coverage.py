"""For each table, the stretches of its history that can be rebuilt, and why the others cannot."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

from cdckit.model.points import show_position
from cdckit.model.schema import Inherited, Version
from cdckit.model.timeline import NEVER
from cdckit.query.cuts import time_at
from cdckit.query.listings import listing
from cdckit.query.view import Life, View
from cdckit.store.segments import BASE

Verdict = tuple[str, str | None, str | None]  # status, cause, remedy

_TYPES = {
    **{"table": "VARCHAR", "status": "VARCHAR", "start": "TIMESTAMPTZ", "end": "TIMESTAMPTZ"},
    **dict.fromkeys(("start_position", "end_position", "cause", "remedy", "clock"), "VARCHAR"),
    **{"resolved": "TIMESTAMPTZ", "source": "VARCHAR"},
}


def coverage(view: View) -> str:
    clocks = {source.id: cache(partial(time_at, view, source)) for source in view.contents.sources.values()}
    rows = []
    for name, bearers in view.named.items():
        source = bearers[0][0].source
        log_start, log_end = (source.spans[0].start, source.spans[-1].end) if source.spans else (0, NEVER)
        stretches = [stretch for life, version in bearers for stretch in _stretches(view, life, version, log_start)]
        for start, end, (status, cause, remedy) in _joined(stretches):
            times = clocks[source.id](start), source.reached if end == NEVER else clocks[source.id](end)
            positions = (show_position(source, seq) if seq < NEVER else None for seq in (start, min(end, log_end)))
            rows.append((name, status, *times, *positions, cause, remedy, source.clock, source.resolved, source.label))
    return listing(_TYPES, rows)


def _stretches(view: View, life: Life, version: Version, log_start: int) -> Iterator[tuple[int, int, Verdict]]:
    edges = {seq for doubt in life.doubts for seq in (doubt.start, doubt.end)} | {r.start for r in life.reversals}
    first = min(max(version.start, log_start), version.end)
    for start, end in pairwise(sorted({first, version.end, *(seq for seq in edges if first < seq < version.end)})):
        yield start, end, _verdict(view, life, version, start)


def _verdict(view: View, life: Life, version: Version, seq: int) -> Verdict:
    if doubts := life.doubts_at(seq):
        if any(reversal.start <= seq < reversal.snapshot for reversal in life.reversals):
            return "complete", "rebuilt backwards from a later snapshot", None
        latest = max(doubts, key=lambda doubt: doubt.start)
        return "incomplete", "; ".join(dict.fromkeys(doubt.cause for doubt in doubts)), latest.remedy
    kept, has_rows, unknown = {column.id for column in version.visible}, False, []
    for each in life.generation(version):
        unknown += [c.name for c in each.columns if has_rows and c.id in kept and c.inherited == Inherited.UNKNOWN]
        segments = view.segments_of(life.source, each)
        lacking = (each.columns[position] for s in segments if s.note == BASE for position in s.lacking)
        unknown += [column.name for column in lacking if column.id in kept]
        has_rows = has_rows or bool(segments)
    if unknown:
        cause = f"the source computed values of {', '.join(dict.fromkeys(unknown))} that the log does not hold"
        return "incomplete", f"{cause}, so a row is not known until it is written again", "Capture a later snapshot."
    return "assumed" if life.source.assumed else "complete", None, None


def _joined(stretches: list[tuple[int, int, Verdict]]) -> list[tuple[int, int, Verdict]]:
    """Neighbours with one verdict become one."""
    joined = stretches[:1]
    for start, end, verdict in stretches[1:]:
        if joined[-1][1:] == (start, verdict):
            start = joined.pop()[0]
        joined.append((start, end, verdict))
    return joined
