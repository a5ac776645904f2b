"""Build checkpoints, so that a state costs by the table's size and not by the length of its history."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from cdckit.model.changes import COMMIT, OP, STEP
from cdckit.model.timeline import NEVER
from cdckit.query import checkpoints, mapped, quoting
from cdckit.query.cells import Epoch, Row, Rows, identity, named, visible_values
from cdckit.query.checkpoints import BASE, NOT_REPLACED, NUMBER, REPLACED_AT, SORTED, Checkpoint, slot_of
from cdckit.query.engine import reporting_failures
from cdckit.query.places import integers
from cdckit.query.resolved import epochs_of
from cdckit.query.state import state
from cdckit.query.view import Life, View
from cdckit.store.segments import Segment

SMALLEST_RUN = 200_000  # changes; fewer are quick to apply as they are

_YOUNG = 4  # changes per row, up to which a table's states are also mapped
_ROW_GROUP = 24_576  # the least that one key's lookup reads
_FILE_OPTIONS = f"FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2, ROW_GROUP_SIZE {_ROW_GROUP}, USE_TMP_FILE false"


def build_checkpoints(view: View, life: Life, advance: Callable[[int], object], *, thorough: bool = False) -> int:
    """Return how many were made. `thorough` adds what the next commit would outdate, however few changes it covers."""
    made = 0
    for version in life.generation_ends():
        epochs = epochs_of(view, life, version, with_old=True)
        for number, start, stop, due in _runs(epochs):
            epoch = epochs[number]
            run = Epoch(epoch.version, epoch.segments[start:stop])
            name = f"{slot_of(run.segments[0].digest)}-{run.segments[-1].digest}"
            if not (due or thorough):
                checkpoints.find(view, epoch, start)  # keeps the one that is there
            elif not life.unseen_until(run.segments[0].first) and not view.cache.find(name, Checkpoint):
                _build(view, name, _state_before(view, life, epochs, number, start), run)
                made += 1
            advance(sum(segment.rows for segment in run.segments))
        for number, run in _young(epochs):
            if not thorough:
                mapped.find(view, run)
            elif not life.doubts_at(run.segments[0].first) and not view.cache.find(mapped.name_of(run), dict):
                _map(view, _state_before(view, life, epochs, number, 0), run)
    return made


def _state_before(view: View, life: Life, epochs: Sequence[Epoch], number: int, start: int) -> Rows:
    epoch = epochs[number]
    before = [*epochs[:number], Epoch(epoch.version, epoch.segments[:start])]
    return state(view, before, NEVER, complete=not life.doubts_at(epoch.segments[start].first))


def growth(segment: Segment) -> int:
    return segment.ops.get("insert", 0) + segment.ops.get("snapshot", 0) - segment.ops.get("delete", 0)


def _runs(epochs: Sequence[Epoch]) -> Iterator[tuple[int, int, int, bool]]:
    """A run has as many changes as the table has rows, which balances room against reading time.

    The last may have fewer, and is not due if they are quick to apply.
    """
    size = total = uncovered = 0
    for number, epoch in enumerate(epochs):
        start, wanted = 0, max(size, SMALLEST_RUN)
        for stop, segment in enumerate(epoch.segments, 1):
            uncovered, total, size = uncovered + segment.rows, total + segment.rows, size + growth(segment)
            at_end = stop == len(epoch.segments) and number == len(epochs) - 1
            if uncovered >= wanted or (at_end and total >= SMALLEST_RUN):
                yield number, start, stop, uncovered >= SMALLEST_RUN
                start, uncovered, wanted = stop, 0, max(size, SMALLEST_RUN)


def _young(epochs: Sequence[Epoch]) -> Iterator[tuple[int, Epoch]]:
    """Each epoch's segments from while the table was young, unless they are few beside the rows before them."""
    size = total = 0
    for number, epoch in enumerate(epochs):
        before, stop = size, 0
        for index, segment in enumerate(epoch.segments, 1):
            size += growth(segment)
            stop = index if total < _YOUNG * size else stop
            total += segment.rows
        count = sum(segment.rows for segment in epoch.segments[:stop])
        if stop and SMALLEST_RUN <= before + count < NOT_REPLACED and (count * _YOUNG >= before or epoch is epochs[-1]):
            yield number, Epoch(epoch.version, epoch.segments[:stop])


def _map(view: View, base: Rows, run: Epoch) -> None:
    version, names = run.version, named([base.cells, run.after(), run.before()])
    if not version.key or any(names[c.id].unknown for c in version.columns if not c.hidden or c.id in version.key):
        return
    queries = _by_key(view, f"SELECT * EXCLUDE (stale) FROM ({base.select(names)})", run, names)
    replaced_at = np.empty(sum(segment.rows for segment in run.segments), np.int32)

    def select(row: Row, *more: str) -> str:
        values = (f"{value} AS f{place}" for place, value in enumerate(visible_values(version, row)))
        return f"SELECT {', '.join([*values, *more])}"

    with view.catalog.reporting_failures(), reporting_failures():
        numbered = f"SELECT {NUMBER}, {REPLACED_AT}::INTEGER FROM ({queries[SORTED][0]})"
        for batch in view.relation(numbered).to_arrow_reader():
            replaced_at[integers(batch[0])] = integers(batch[1])
        before = f"{select(names, f'{REPLACED_AT}::INTEGER AS {REPLACED_AT}')} FROM ({queries[BASE][0]})"
        mapped.build(
            view, run, before, f"{select(run.after(), COMMIT, STEP)} FROM {view.scan(run.segments)}", replaced_at
        )


def _build(view: View, name: str, base: Rows, run: Epoch) -> None:
    key, names = run.version.key, named([base.cells, run.after(), run.before()])
    keyed = bool(key) and not any(names[column_id].unknown for column_id in key)
    rows = f"SELECT * EXCLUDE (stale) FROM ({base.select(names)})"
    queries = {BASE: rows}
    if keyed:
        queries = {part: f"{sql} ORDER BY {order}" for part, (sql, order) in _by_key(view, rows, run, names).items()}

    def copy(query: str) -> Callable[[Path], object]:
        return lambda path: view.fetch(f"COPY ({query}) TO {quoting.path(path)} ({_FILE_OPTIONS})")

    checkpoint = Checkpoint(tuple(segment.digest for segment in run.segments), names, keyed)
    with view.catalog.reporting_failures():
        view.cache.add(name, {part: copy(query) for part, query in queries.items()}, lambda: checkpoint)


def _by_key(view: View, base: str, run: Epoch, names: Row) -> dict[str, tuple[str, str]]:
    """Each part's rows and their order. A row is replaced by the next change to its key, or one that moves it."""
    key = run.version.key
    base_key = identity(names, key)
    aliases = [f"{NUMBER}_key{index}" for index in range(len(base_key))]
    listed = ", ".join(aliases)

    def keys(row: Row) -> str:
        alike = {c: row[c]._replace(verbatim=names[c].verbatim and (row[c].verbatim or "NULL")) for c in key}
        return ", ".join(f"{part} AS {alias}" for part, alias in zip(identity(alike, key), aliases, strict=True))

    starts = [0, *accumulate(segment.rows for segment in run.segments)]
    number = f"({starts}[file_index::BIGINT + 1] + file_row_number)::INTEGER AS {NUMBER}"
    selects = [f"SELECT {keys(run.after())}, {number}, * FROM {view.scan(run.segments)}"]
    if moved := run.changes_any(key):
        selects.append(f"SELECT {keys(run.before())}, {number} FROM {view.scan(run.segments)} WHERE {moved}")
    touches = quoting.union(selects)
    following = f"lead({NUMBER}, 1, {NOT_REPLACED}) OVER (PARTITION BY {listed} ORDER BY {NUMBER})"
    replaced = f"CASE WHEN {OP} = 'delete' THEN {NUMBER} ELSE {following} END AS {REPLACED_AT}"
    first = f"SELECT {listed}, min({NUMBER}) AS {NUMBER} FROM ({touches}) GROUP BY ALL"
    same = " AND ".join(f"{part} IS NOT DISTINCT FROM {alias}" for part, alias in zip(base_key, aliases, strict=True))
    return {
        BASE: (
            f"SELECT base.*, coalesce({NUMBER}, {NOT_REPLACED}) AS {REPLACED_AT} FROM ({base}) AS base "
            f"LEFT JOIN ({first}) ON {same}",
            ", ".join(base_key),
        ),
        SORTED: (
            f"SELECT * EXCLUDE ({listed}) FROM (SELECT *, {replaced} FROM ({touches})) WHERE {OP} NOTNULL",
            f"{listed}, {NUMBER}",
        ),
    }
