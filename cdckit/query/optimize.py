"""Build checkpoints, so that a state costs by the table's size and not by the length of its history."""

from collections.abc import Callable, Iterator, Sequence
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
    """Each has about as many changes as the table has rows, so checkpoints take about twice the changes' room."""
    size = uncovered = 0
    for number, epoch in enumerate(epochs):
        start, wanted = 0, max(size, SMALLEST_RUN)
        for stop, segment in enumerate(epoch.segments, 1):
            uncovered += segment.rows
            size += segment.ops.get("insert", 0) + segment.ops.get("snapshot", 0) - segment.ops.get("delete", 0)
            at_end = stop == len(epoch.segments)
            if uncovered >= wanted or (at_end and number == len(epochs) - 1 and uncovered >= SMALLEST_RUN):
                yield number, start, stop
                start, uncovered, wanted = stop, 0, max(size, SMALLEST_RUN)


def _build(view: View, name: str, base: Rows, run: Epoch) -> None:
    key, after = run.version.key, run.after()
    names = named([base.cells, after, run.before()])
    keyed = bool(key) and not any(names[column_id].unknown for column_id in key)
    queries = {BASE: f"SELECT * EXCLUDE (stale) FROM ({base.select(names)})"}
    if keyed:
        key_names = {column_id: names[column_id] for column_id in key}
        starts = [sum(segment.rows for segment in run.segments[:index]) for index in range(len(run.segments))]
        changes = f"(SELECT *, ({starts}[file_index::BIGINT + 1] + file_row_number)::INTEGER AS {NUMBER} FROM {view.scan(run.segments)})"

        def keys(row: Row, *more: str) -> str:
            parts = identity(
                {c: row[c]._replace(verbatim=names[c].verbatim and (row[c].verbatim or "NULL")) for c in key}, key
            )
            return ", ".join([*(f"{part} AS {NUMBER}_key{index}" for index, part in enumerate(parts)), *more])

        listed = ", ".join(f"{NUMBER}_key{index}" for index in range(len(identity(key_names, key))))
        touches = [f"SELECT {keys(after, '*')} FROM {changes}"]
        if moved := run.changes_any(key):
            touches.append(f"SELECT {keys(run.before(), NUMBER)} FROM {changes} WHERE {moved}")
        following = f"lead({NUMBER}, 1, {NOT_REPLACED}) OVER (PARTITION BY {listed} ORDER BY {NUMBER})"
        queries[SORTED] = (
            f"SELECT * EXCLUDE ({listed}) FROM (SELECT *, CASE WHEN {OP} = 'delete' THEN {NUMBER} ELSE {following} END "
            f"AS {REPLACED_AT} FROM ({quoting.union(touches)})) WHERE {OP} NOTNULL ORDER BY {listed}, {NUMBER}"
        )
        first = f"SELECT {listed}, min({NUMBER}) AS {NUMBER} FROM ({quoting.union(touches)}) GROUP BY ALL"
        same = " AND ".join(
            f"{part} IS NOT DISTINCT FROM {NUMBER}_key{i}" for i, part in enumerate(identity(names, key))
        )
        queries[BASE] = (
            f"SELECT base.*, coalesce({NUMBER}, {NOT_REPLACED}) AS {REPLACED_AT} FROM ({queries[BASE]}) AS base "
            f"LEFT JOIN ({first}) ON {same} ORDER BY {', '.join(identity(names, key))}"
        )

    def copy(query: str) -> Callable[[Path], object]:
        options = (
            f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2, ROW_GROUP_SIZE {_ROW_GROUP}"
        )
        return lambda path: view.fetch(f"COPY ({query}) TO {quoting.path(path)} ({options}, USE_TMP_FILE false)")

    checkpoint = Checkpoint(tuple(segment.digest for segment in run.segments), names, keyed)
    with view.catalog.reporting_failures():
        view.cache.add(name, {part: copy(query) for part, query in queries.items()}, lambda: checkpoint)
