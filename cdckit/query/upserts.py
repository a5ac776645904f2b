"""Tell an upsert's insert from its update by keys alone, in one query for any number of small tables.

Resolving tells the same, and much more, but has a fixed cost for each table.
"""

from collections.abc import Iterable, Sequence

from cdckit.model.changes import COMMIT, MOVED, OP, STEP, TS
from cdckit.query.cells import Epoch
from cdckit.query.view import Life

MOST_CHANGES = 20_000  # with more, it pays to resolve them once and keep that

KeyFields = tuple[tuple[str, str], ...]  # each as SQL names it, with its type


def key_fields(life: Life, epoch: Epoch) -> KeyFields:
    """Empty, unless the keys of this version's own events decide all of its upserts."""
    version, segments = epoch.version, epoch.segments
    if sum(segment.rows for segment in segments) > MOST_CHANGES or len(life.generation(version)) > 1:
        return ()
    if life.cascades or version.families or epoch.has("clear") or MOVED in epoch.fields:
        return ()
    row, columns = epoch.after(), [version.columns[position] for position in version.key_positions]
    inexact = any(row[c.id].verbatim or row[c.id].unknown or c.type in ("FLOAT", "DOUBLE") for c in columns)
    return () if inexact or epoch.changes_any(version.key) else tuple((row[c.id].value, c.type) for c in columns)


def decided(files: str, epochs: Sequence[Epoch], key: KeyFields, fields: Iterable[str]) -> str:
    """The places, operations and `fields` of the changes in `files`, a scan of these epochs in order."""
    owners = [number for number, epoch in enumerate(epochs) for _ in epoch.segments]
    row = ", ".join([f"{owners}[file_index::BIGINT + 1]", *(name for name, _ in key)])
    previous = f"lag({OP}) OVER (PARTITION BY {row} ORDER BY {COMMIT}, {STEP})"
    op = f"CASE WHEN {OP} <> 'upsert' THEN {OP} WHEN {previous} <> 'delete' THEN 'update' ELSE 'insert' END"
    return f"SELECT file_index, {', '.join(sorted({COMMIT, STEP, TS, *fields}))}, {op} AS {OP} FROM {files}"
