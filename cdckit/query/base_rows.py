"""A table's rows at a horizon, as the snapshot changes that take the place of its older history."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, CELLS, SAME, fields_for, from_numpy
from cdckit.model.schema import Version
from cdckit.model.timeline import STEPS, Horizon, Notation
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.query.resolved import epochs_of
from cdckit.query.state import state
from cdckit.query.view import Life, View
from cdckit.store.horizon import base_start

_STALE = "_seq"  # a name that no column is stored under
_ROWS_AT_A_TIME, _MOST_ROWS, _MOST_BYTES = 16_384, 1 << 19, 64 << 20


def base_batches(view: View, life: Life, version: Version, horizon: Horizon) -> Iterator[tuple[pa.Table, int]]:
    """Each batch, with how many of its rows may have changed unseen. Those come first of all."""
    commit, step = divmod(base_start(life.source, horizon.seq) + 1, STEPS)
    for rows in _pieces(view, _select(view, life, version, horizon.seq)):
        count = len(rows)
        arrays = {name: rows[name] for name in rows.schema.names if name != _STALE} | {
            changes.OP: changes.encode_ops(np.full(count, changes.SNAPSHOT)),
            changes.COMMIT: from_numpy(np.full(count, commit), pa.int64()),
            changes.STEP: from_numpy(np.arange(step, step + count), pa.int64()),
            changes.TS: pa.repeat(pa.scalar(horizon.ts, changes.TIMESTAMP), count),
        }
        if life.source.notation == Notation.LISTED:
            arrays[changes.POSITION] = pa.repeat(pa.scalar(horizon.position, pa.string()), count)
        yield pa.table(arrays), int(np.count_nonzero(rows[_STALE]))
        step += count


def _select(view: View, life: Life, version: Version, seq: int) -> str:
    epochs = epochs_of(view, life, version, seq)
    rows = state(view, epochs, seq, life.unseen_until(seq), complete=not life.doubts_at(seq))
    selected, states = [], []
    for column, fields in zip(version.columns, fields_for(tuple(version.names)), strict=True):
        value, verbatim, unknown = rows.cells[column.id]
        selected.append(f"rows.{value} AS {quoting.name(fields.value)}")
        selected += [f"rows.{verbatim} AS {quoting.name(fields.verbatim)}"] if verbatim else []
        states.append(
            f"CASE WHEN rows.{unknown} THEN '{chr(ABSENT)}' ELSE '{chr(SAME)}' END" if unknown else f"'{chr(SAME)}'"
        )
    order = ", ".join(["rows.stale DESC", *(f"rows.{rows.cells[column_id].value}" for column_id in version.key)])
    listed = ", ".join([*selected, f"concat({', '.join(states)}) AS {CELLS}", f"rows.stale AS {_STALE}"])
    return f"SELECT {listed} FROM ({rows.sql}) AS rows ORDER BY {order}"


def _pieces(view: View, sql: str) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    with reporting_failures():
        for batch in view.relation(sql).to_arrow_reader(_ROWS_AT_A_TIME):
            held.append(batch)
            if sum(map(len, held)) >= _MOST_ROWS or sum(each.nbytes for each in held) >= _MOST_BYTES:
                yield pa.Table.from_batches(held)
                held = []
    if any(map(len, held)):
        yield pa.Table.from_batches(held)
