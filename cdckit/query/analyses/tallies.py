"""Reduce a table's events to row changes, and those to tallies: one per short stretch of time and kind of change.

Tallies of large files are kept in the resolved layer, so an analysis reads only the files at the ends of its span.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, COMMIT, FAMILY, OP, ORIGIN, STEP, TS
from cdckit.model.timeline import STEPS
from cdckit.query import quoting
from cdckit.query.analyses.scope import MOST_BUCKETS, Part, Scope, bucket_of
from cdckit.query.cells import Epoch, identity
from cdckit.query.merging import merged
from cdckit.query.positions import between, up_to
from cdckit.query.view import View

SMALLEST_KEPT = 50_000  # changes; fewer are quick to tally each time
SEPARATOR = "\x1f"  # between the names of the families that a row change was sent in
WRITES = ("insert", "update", "delete")
COPIES = ("snapshot", "backfill")  # rows sent again by the capture, which no application wrote

_RULES = "2"  # changing what a tally holds must change this, so that old files are not used
LABELS = (model.TXN_PREFIX, model.TXN_NUMBER, model.POSITION)
_ROWS = "rows"
_GRAINS = [1000 * count for count in (1, 10, 100)] + [10**6 * count for count in (1, 5, 30, 60, 300, 1800, 3600, 21600)]

_Outcome = TypeVar("_Outcome")


def row_changes(scope: Scope, epoch: Epoch, *values: str, where: str = "true") -> str:
    """One row per change to a row, however many family messages told of it, with `values` as v0, v1 and so on."""
    op = f"CASE WHEN {ORIGIN} = 'backfill' THEN 'backfill' ELSE {OP} END" if ORIGIN in epoch.fields else OP
    step = "0::BIGINT" if scope.source.unit == STEPS else f"{STEP} - {STEP} % {scope.source.unit}"
    labels = {name: name for name in (TS, *LABELS) if name in epoch.fields}
    carried = labels | {f"v{index}": value for index, value in enumerate(values)}
    rows = f"FROM {scope.view.scan(epoch.segments)} WHERE {where}"
    if not _sent_by_family(epoch):
        listed = ", ".join(f"{value} AS {name}" for name, value in carried.items())
        return f"SELECT {COMMIT}, {step} AS {STEP}, {op} AS {OP}, {CELLS}, '' AS _sent, {listed} {rows}"
    # The states that mean a change sort after those that do not.
    cells = ", ".join(f"max(substr({CELLS}, {index + 1}, 1))" for index in range(len(epoch.version.columns)))
    listed = ", ".join(f"any_value({value}) AS {name}" for name, value in carried.items())
    sent = f"coalesce(string_agg(DISTINCT {FAMILY}, chr({ord(SEPARATOR)}) ORDER BY {FAMILY}), '')"
    row = ", ".join([COMMIT, step, op, *identity(epoch.after(), epoch.version.key)])
    return (
        f"SELECT {COMMIT}, {step} AS {STEP}, {op} AS {OP}, concat({cells}) AS {CELLS}, {sent} AS _sent, {listed} "
        f"{rows} GROUP BY {row}"
    )


def tallies(scope: Scope, part: Part, width: int | None = None, *, sized: bool = False) -> str:
    """`rows` by `_op`, `_cells`, `_sent` and `bucket`, the start in microseconds of a time of that width, if given.

    If `sized`, s0, s1 and so on are the bytes of each column in those rows.
    """

    def fits(run: Epoch) -> bool:
        return is_large(run) and is_inside(scope, run) and (width or 0) % _grain(run) == 0

    runs = list(runs_of(scope, part.epoch))
    rest, selects = [segment for run in runs if not fits(run) for segment in run.segments], []
    if paths := in_threads(scope.view, lambda run: _kept(scope, run, sized), list(filter(fits, runs))):
        bucket = f"bucket // {width} * {width}" if width else "NULL"
        selects.append(f"SELECT * REPLACE ({bucket} AS bucket) FROM {scope.view.read(*paths, differ=not sized)}")
    if rest:
        span = between(scope.after, scope.through)
        selects.append(_tally(scope, replace(part.epoch, segments=rest), width, sized, span))
    return quoting.union(selects)


def tallies_by_version(scope: Scope, merged: Epoch, starts: Sequence[int], width: int | None) -> str:
    """Sized tallies of a merged epoch, with `version` as a place among the `starts` of its versions."""

    def place(low: int, high: int) -> str:
        if (middle := (low + high) // 2) == low:
            return str(low)
        return f"CASE WHEN {up_to(starts[middle] - 1)} THEN {place(low, middle)} ELSE {place(middle, high)} END"

    return _tally(scope, merged, width, True, between(scope.after, scope.through), place(0, len(starts)))


def merged_if_short(view: View, epochs: Iterable[Epoch]) -> Iterator[Epoch]:
    for short, run in groupby(epochs, can_be_merged):
        alike = list(run)
        yield from merged(view, alike) if short else alike


def counted_parts(scope: Scope, width: int | None) -> Iterator[tuple[Epoch, str]]:
    """The unsized tallies of all parts, each with the epoch that its cells are of."""
    for shard, parts in groupby(scope.parts, lambda part: part.shard):
        for epoch in merged_if_short(scope.view, (part.epoch for part in parts)):
            if epoch.segments[0].digest:
                yield epoch, tallies(scope, Part(shard, epoch), width)
            else:  # a merged one, which has no name to keep tallies under
                yield epoch, _tally(scope, epoch, width, False, between(scope.after, scope.through))


def can_be_merged(epoch: Epoch) -> bool:
    return not (is_large(epoch) or _sent_by_family(epoch))


def is_large(run: Epoch) -> bool:
    return sum(segment.rows for segment in run.segments) >= SMALLEST_KEPT


def is_inside(scope: Scope, run: Epoch) -> bool:
    return scope.after < run.segments[0].first and run.segments[-1].last <= scope.through


def in_threads(view: View, work: Callable[[Epoch], _Outcome], runs: Sequence[Epoch]) -> list[_Outcome]:
    """DuckDB gives a file of one row group one thread."""
    view.cache.names_in("")  # lists the cache before the threads share it
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(work, runs))


def changed_nothing(epoch: Epoch) -> str:
    """The condition that a row change or a tally is an update that left every visible column as it was."""
    pattern = "".join("." if column.hidden else "[-=]" for column in epoch.version.columns)
    return f"({OP} = 'update' AND regexp_full_match({CELLS}, '{pattern}'))"


def _sent_by_family(epoch: Epoch) -> bool:
    return FAMILY in epoch.fields and bool(epoch.version.key)


def runs_of(scope: Scope, epoch: Epoch) -> Iterator[Epoch]:
    """Each file alone, unless a row's messages may lie in two."""
    unit, run = scope.source.unit, [epoch.segments[0]]
    for segment in epoch.segments[1:]:
        if not (_sent_by_family(epoch) and run[-1].last // unit == segment.first // unit):
            yield replace(epoch, segments=run)
            run = []
        run.append(segment)
    yield replace(epoch, segments=run)


def _grain(run: Epoch) -> int:
    """Fine enough to divide the default bucket of any span that holds the whole run."""
    times = [ts for segment in run.segments for ts in (segment.first_ts, segment.last_ts) if ts is not None] or [0]
    return max(grain for grain in _GRAINS if grain == _GRAINS[0] or grain * MOST_BUCKETS <= max(times) - min(times))


def _kept(scope: Scope, run: Epoch, sized: bool) -> str:
    view, digests = scope.view, f"{_RULES}{run.segments[0].digest}-{run.segments[-1].digest}"
    name = f"sizes{digests}"
    if not (sized or view.cache.find(name, bool)):
        name = f"counts{digests}"
    if not view.cache.find(name, bool):
        copy = f"COPY ({_tally(scope, run, _grain(run), sized)}) TO "
        options = " (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)"
        with view.catalog.reporting_failures():
            view.cache.add(name, {_ROWS: lambda path: view.fetch(copy + quoting.path(path) + options)}, lambda: True)
    return view.cache.path(name, _ROWS)


def _tally(scope: Scope, epoch: Epoch, width: int | None, sized: bool, where: str = "true", version: str = "") -> str:
    row = epoch.after()
    sizes = [_size(row[column.id].value, column.type) for column in epoch.version.columns] if sized else []
    totals = ["count(*) AS rows", *(f"coalesce(sum(v{i}), 0)::BIGINT AS s{i}" for i in range(len(sizes)))]
    kind = f"{bucket_of(TS, width) if width else 'NULL::BIGINT'} AS bucket, {OP}, {CELLS}, _sent"
    if version:
        kind, sizes = f"{kind}, v{len(sizes)} AS version", [*sizes, version]
    return f"SELECT {kind}, {', '.join(totals)} FROM ({row_changes(scope, epoch, *sizes, where=where)}) GROUP BY ALL"


def _size(value: str, type: str) -> str:
    """A value's bytes: the length of text, the width of anything else, and nothing for NULL."""
    if type == "BLOB":
        return f"octet_length({value})"
    if type in ("VARCHAR", "JSON") or type.endswith("[]"):
        return f"strlen({value}::VARCHAR)"
    width = 8 if type.startswith("DECIMAL") else max(model.arrow_type(type).bit_width // 8, 1)
    return f"({value} NOTNULL)::INTEGER * {width}"
