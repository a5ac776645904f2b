"""A segment is one immutable Parquet file of one table's changes, in order, under one schema version."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import COMMIT, STEP, TS
from cdckit.model.timeline import seq_of

# Kept like tables, under names that no table has. Their rows have a commit, a step and a time, but no cells.
TRANSACTIONS, STATEMENTS = "/transactions", "/statements"
# The notes of the store's own segments: the rows that an expiry leaves, and the keys that erased rows cascade by.
BASE, SHADOW = "/base", "/erased/"  # the second also begins the names of those tables
EXPIRED = "/expired/"  # as the second, for the digests of a feed's expired changes


def has_cells(table: str) -> bool:
    return table not in (TRANSACTIONS, STATEMENTS) and not table.startswith(EXPIRED)


@dataclass(frozen=True, slots=True)
class Segment:
    path: str  # relative to the store
    source: int
    table: str
    first: int  # seq
    last: int
    rows: int
    size: int
    first_ts: int | None  # the earliest and the latest, whichever rows hold them
    last_ts: int | None
    fields: frozenset[str]
    ops: dict[str, int]
    lacking: tuple[int, ...]  # columns whose value some row does not carry
    lacks_old: bool  # some change does not tell all of what it replaced
    patches: bool
    note: str = ""  # for the source's own use: see `kind` and `joined_note`
    cascading: bool = False  # it has an update or a delete whose foreign-key actions are not logged
    digest: str = ""  # set by queries: of this segment and all before it in its generation

    @property
    def own(self) -> bool:
        """Sources never see the store's own."""
        return self.note in (BASE, SHADOW, EXPIRED)

    @property
    def kind(self) -> str:
        """The note's first line. Only segments that share it may be merged."""
        return self.note.partition("\n")[0]


def joined_note(run: Sequence[Segment]) -> str:
    """A note's other lines mark places. Of those that begin with one word, the first and the last are kept."""
    marks: dict[str, list[str]] = {}
    for line in (line for segment in run for line in segment.note.split("\n")[1:]):
        marks.setdefault(line.partition(" ")[0], [])[1:] = [line]
    return "\n".join([run[0].kind, *(line for lines in marks.values() for line in lines)])


def describe(batch: pa.Table, path: str, source: int, table: str, size: int, note: str = "") -> Segment:
    first, last = (seq_of(batch[COMMIT][row].as_py(), batch[STEP][row].as_py()) for row in (0, -1))
    times = pc.min_max(batch[TS])
    ops, lacking, lacks_old, patches, cascading = {}, [], False, False, np.False_
    if has_cells(table):
        codes, (patterns, which) = changes.decode_ops(batch), changes.distinct_states(batch)
        counts = (int(np.count_nonzero(codes == code)) for code in range(len(changes.OPS)))
        ops = {op: count for op, count in zip(changes.OPS, counts, strict=True) if count}
        missing = (patterns == changes.ABSENT) | (patterns == changes.PATCH)
        lacks_old = changes.ASSIGNED in patterns or bool(missing.any()) or "upsert" in ops or "clear" in ops
        patches = changes.PATCH in patterns
        if missing.any():  # what a delete leaves out has no bearing on the state
            used = np.bincount(which[codes != changes.DELETE], minlength=len(patterns)) > 0
            lacking = np.flatnonzero(missing[used].any(axis=0)).tolist()
        cascading = (codes == changes.UPDATE) | (codes == changes.DELETE)
        if changes.NO_CASCADE in batch.schema.names:
            cascading &= ~batch[changes.NO_CASCADE].fill_null(False).to_numpy()
    extent = (first, last, len(batch), size, times["min"].value, times["max"].value)
    return Segment(
        path,
        source,
        table,
        *extent,
        frozenset(batch.schema.names),
        ops,
        tuple(lacking),
        lacks_old,
        patches,
        note,
        bool(cascading.any()),
    )
