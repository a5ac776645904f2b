"""Reduce a table's events to row changes, and those to tallies: one per transaction and kind of change.

Tallies of large files are kept in the resolved layer, so an analysis costs by transactions and not by changes.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, COMMIT, FAMILY, OP, ORIGIN, STEP, TS
from cdckit.model.timeline import STEPS
from cdckit.query import quoting
from cdckit.query.analyses.scope import Part, Scope
from cdckit.query.cells import Epoch, identity
from cdckit.query.positions import between, position_sql, txn_sql
from cdckit.query.view import View
from cdckit.store.segments import Segment

SMALLEST_KEPT = 50_000  # changes; fewer are quick to tally each time
SEPARATOR = "\x1f"  # between the names of the families that a row change was sent in
WRITES = ("insert", "update", "delete")
COPIES = ("snapshot", "backfill")  # rows sent again by the capture, which no application wrote

_RULES = "1"  # changing what a tally holds must change this, so that old files are not used
_LABELS = (model.TXN_PREFIX, model.TXN_NUMBER, model.POSITION)
_ROWS = "rows"


def row_changes(scope: Scope, epoch: Epoch, *values: str, where: str = "true") -> str:
    """One row per change to a row, however many family messages told of it, with `values` as v0, v1 and so on."""
    op = f"CASE WHEN {ORIGIN} = 'backfill' THEN 'backfill' ELSE {OP} END" if ORIGIN in epoch.fields else OP
    step = "0::BIGINT" if scope.source.unit == STEPS else f"{STEP} - {STEP} % {scope.source.unit}"
    labels = {name: name for name in (TS, *_LABELS) if name in epoch.fields}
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


def tallies(scope: Scope, part: Part, *, sized: bool = False) -> str:
    """The place, time and id of each transaction, with `rows` by `_op`, `_cells` and `_sent`.

    If `sized`, s0, s1 and so on are the bytes of each column in those rows.
    """
    runs = list(_runs(scope, part.epoch))
    large = [run for run in runs if sum(segment.rows for segment in run) >= SMALLEST_KEPT]
    small = [segment for run in runs if sum(s.rows for s in run) < SMALLEST_KEPT for segment in run]
    span, selects = between(scope.after, scope.through), []
    if large:
        scope.view.cache.names_in("")  # lists the cache before the threads share it
        with ThreadPoolExecutor(os.cpu_count()) as threads:  # DuckDB gives a file of one row group one thread
            paths = list(threads.map(lambda run: _kept(scope, replace(part.epoch, segments=run), sized), large))
        selects.append(f"FROM {scope.view.read(*paths, differ=True)} WHERE {span}")
    if small:
        selects.append(_tally(scope, replace(part.epoch, segments=small), sized, span))
    return quoting.union(selects)


def with_tallies(view: View) -> View:
    """Tally every large table ahead of the first analysis."""
    for name, bearers in view.named.items():
        if sum(segment.rows for segment in view.segments(bearers[0][0].source, name)) >= SMALLEST_KEPT:
            scope = Scope(view, name)
            for part in scope.parts:
                tallies(scope, part, sized=True)
    return view


def changed_nothing(epoch: Epoch) -> str:
    """The condition that a row change or a tally is an update that left every visible column as it was."""
    pattern = "".join("." if column.hidden else "[-=]" for column in epoch.version.columns)
    return f"({OP} = 'update' AND regexp_full_match({CELLS}, '{pattern}'))"


def _sent_by_family(epoch: Epoch) -> bool:
    return FAMILY in epoch.fields and bool(epoch.version.key)


def _runs(scope: Scope, epoch: Epoch) -> Iterator[list[Segment]]:
    """Each file alone, unless a row's messages may lie in two."""
    unit, run = scope.source.unit, [epoch.segments[0]]
    for segment in epoch.segments[1:]:
        if not (_sent_by_family(epoch) and run[-1].last // unit == segment.first // unit):
            yield run
            run = []
        run.append(segment)
    yield run


def _kept(scope: Scope, run: Epoch, sized: bool) -> str:
    view, digests = scope.view, f"{_RULES}{run.segments[0].digest}-{run.segments[-1].digest}"
    name = f"sizes{digests}"
    if not (sized or view.cache.find(name, bool)):
        name = f"counts{digests}"
    if not view.cache.find(name, bool):
        copy = f"COPY ({_tally(scope, run, sized)} ORDER BY {COMMIT}) TO "
        options = " (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)"
        with view.catalog.reporting_failures():
            view.cache.add(name, {_ROWS: lambda path: view.fetch(copy + quoting.path(path) + options)}, lambda: True)
    return view.cache.path(name, _ROWS)


def _tally(scope: Scope, epoch: Epoch, sized: bool, where: str = "true") -> str:
    row = epoch.after()
    sizes = [_size(row[column.id].value, column.type) for column in epoch.version.columns] if sized else []
    totals = [f"max({name}) AS {name}" for name in (TS, *_LABELS) if name in epoch.fields]
    totals += ["count(*) AS rows", *(f"coalesce(sum(v{i}), 0)::BIGINT AS s{i}" for i in range(len(sizes)))]
    kind = f"{COMMIT}, {STEP}, {OP}, {CELLS}, _sent"
    grouped = f"SELECT {kind}, {', '.join(totals)} FROM ({row_changes(scope, epoch, *sizes, where=where)}) GROUP BY ALL"
    labels = f"{txn_sql(scope.source, epoch.fields)} AS txn, {position_sql(scope.source, epoch.fields)} AS position"
    return f"SELECT {kind}, {TS}, {labels}, rows{''.join(f', s{i}' for i in range(len(sizes)))} FROM ({grouped})"


def _size(value: str, type: str) -> str:
    """A value's bytes: the length of text, the width of anything else, and nothing for NULL."""
    if type == "BLOB":
        return f"octet_length({value})"
    if type in ("VARCHAR", "JSON") or type.endswith("[]"):
        return f"strlen({value}::VARCHAR)"
    width = 8 if type.startswith("DECIMAL") else max(model.arrow_type(type).bit_width // 8, 1)
    return f"({value} NOTNULL)::INTEGER * {width}"
