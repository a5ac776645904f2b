"""A segment is one immutable Parquet file of one table's changes, in order, under one schema version."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdckit.model import changes
from cdckit.model.changes import CELLS, COMMIT, OP, STEP, TS
from cdckit.model.errors import StoreError
from cdckit.model.timeline import seq_of

# Kept like tables, under names that no table has. Their rows have a commit, a step and a time, but no cells.
TRANSACTIONS, STATEMENTS = "/transactions", "/statements"

_ROW_GROUP = 1 << 18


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
    note: str = ""  # for the source's own use


def describe(batch: pa.Table, path: str, source: int, table: str, size: int, note: str = "") -> Segment:
    first, last = (seq_of(batch[COMMIT][row].as_py(), batch[STEP][row].as_py()) for row in (0, -1))
    times = pc.min_max(batch[TS])
    ops, lacking, lacks_old, patches = {}, [], False, False
    if table not in (TRANSACTIONS, STATEMENTS):
        codes, (patterns, which) = changes.decode_ops(batch), changes.distinct_states(batch)
        counts = (int(np.count_nonzero(codes == code)) for code in range(len(changes.OPS)))
        ops = {op: count for op, count in zip(changes.OPS, counts, strict=True) if count}
        missing = (patterns == changes.ABSENT) | (patterns == changes.PATCH)
        lacks_old = changes.ASSIGNED in patterns or bool(missing.any()) or "upsert" in ops or "clear" in ops
        patches = changes.PATCH in patterns
        if missing.any():  # what a delete leaves out has no bearing on the state
            used = np.bincount(which[codes != changes.DELETE], minlength=len(patterns)) > 0
            lacking = np.flatnonzero(missing[used].any(axis=0)).tolist()
    extent = (first, last, len(batch), size, times["min"].value, times["max"].value)
    return Segment(
        path, source, table, *extent, frozenset(batch.schema.names), ops, tuple(lacking), lacks_old, patches, note
    )


def write_parquet(batch: pa.Table, path: Path) -> int:
    """Write and flush to disk; return the size. Deltas beat dictionaries on both size and time for numbers."""
    fields = list(batch.schema)
    numbers = [field.name for field in fields if _is_stored_as_integer(field.type)]
    sink = pa.BufferOutputStream()
    pq.write_table(
        batch,
        sink,
        compression="zstd",
        row_group_size=_ROW_GROUP,
        use_dictionary=[field.name for field in fields if pa.types.is_dictionary(field.type)],
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        write_statistics=numbers,
        store_decimal_as_integer=True,
        store_schema=False,
        write_batch_size=8192,
        max_rows_per_page=_ROW_GROUP,
    )
    with path.open("wb") as file:
        size = file.write(sink.getvalue())
        file.flush()
        os.fsync(file.fileno())
    return size


def read_parquet(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path, read_dictionary=[OP, CELLS], binary_type=pa.large_binary()) as file:
            return file.read()
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"{path}: cannot be read ({error}). Restore it, or capture into a new store.") from error


def _is_stored_as_integer(type: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(type) or pa.types.is_temporal(type) or (pa.types.is_decimal(type) and type.precision <= 18)
    )
