"""Build checkpoints, so that a state costs by the table's size and not by the length of its history."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from cdckit.model.changes import OP
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.cells import Epoch, Row, Rows, identity, named
from cdckit.query.checkpoints import BASE, NOT_REPLACED, NUMBER, REPLACED_AT, SORTED, Checkpoint, slot_of
from cdckit.query.resolved import epochs_of
from cdckit.query.state import state
from cdckit.query.view import Life, View

SMALLEST_RUN = 200_000  # changes; fewer are quick to apply as they are

_ROW_GROUP = 24_576  # the least that one key's lookup reads
_FILE_OPTIONS = f"FORMAT parquet, COMPRESSION lz4, PARQUET_VERSION v2, ROW_GROUP_SIZE {_ROW_GROUP}, USE_TMP_FILE false"


def build_checkpoints(view: View, life: Life, advance: Callable[[int], object]) -> int:
    """Return how many were made."""
    made = 0
    for version in life.generation_ends():
        epochs = epochs_of(view, life, version, with_old=True)
        for number, start, stop in _runs(epochs):
            epoch = epochs[number]
            run = Epoch(epoch.version, epoch.segments[start:stop])
            name = f"{slot_of(run.segments[0].digest)}-{run.segments[-1].digest}"
            if not life.unseen_until(run.segments[0].first) and not view.cache.find(name, Checkpoint):
                before = [*epochs[:number], Epoch(epoch.version, epoch.segments[:start])]
                _build(view, name, state(view, before, NEVER, complete=not life.doubts_at(run.segments[0].first)), run)
                made += 1
            advance(sum(segment.rows for segment in run.segments))
    return made


def _runs(epochs: Sequence[Epoch]) -> Iterator[tuple[int, int, int]]:
    """A run has as many changes as the table has rows, which balances room against reading time.

    While the history is short a run has fewer, since reading all of the history would be nearly as quick.
    """
    size = total = uncovered = 0
    for number, epoch in enumerate(epochs):
        start, wanted = 0, max(min(size, total // 4), SMALLEST_RUN)
        for stop, segment in enumerate(epoch.segments, 1):
            uncovered, total = uncovered + segment.rows, total + segment.rows
            size += segment.ops.get("insert", 0) + segment.ops.get("snapshot", 0) - segment.ops.get("delete", 0)
            at_end = stop == len(epoch.segments) and number == len(epochs) - 1
            if uncovered >= (SMALLEST_RUN if at_end else wanted):
                yield number, start, stop
                start, uncovered, wanted = stop, 0, max(min(size, total // 4), SMALLEST_RUN)


def _build(view: View, name: str, base: Rows, run: Epoch) -> None:
    key, names = run.version.key, named([base.cells, run.after(), run.before()])
    keyed = bool(key) and not any(names[column_id].unknown for column_id in key)
    rows = f"SELECT * EXCLUDE (stale) FROM ({base.select(names)})"
    queries = _by_key(view, rows, run, names) if keyed else {BASE: rows}

    def copy(query: str) -> Callable[[Path], object]:
        return lambda path: view.fetch(f"COPY ({query}) TO {quoting.path(path)} ({_FILE_OPTIONS})")

    checkpoint = Checkpoint(tuple(segment.digest for segment in run.segments), names, keyed)
    with view.catalog.reporting_failures():
        view.cache.add(name, {part: copy(query) for part, query in queries.items()}, lambda: checkpoint)


def _by_key(view: View, base: str, run: Epoch, names: Row) -> dict[str, str]:
    """A row is replaced by the next change that gives its key another row, or moves it to another key."""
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
        BASE: f"SELECT base.*, coalesce({NUMBER}, {NOT_REPLACED}) AS {REPLACED_AT} FROM ({base}) AS base "
        f"LEFT JOIN ({first}) ON {same} ORDER BY {', '.join(base_key)}",
        SORTED: f"SELECT * EXCLUDE ({listed}) FROM (SELECT *, {replaced} FROM ({touches})) "
        f"WHERE {OP} NOTNULL ORDER BY {listed}, {NUMBER}",
    }
