"""Resolve a batch of one table's events: load them with the rows that they touch, add cascades, and replay."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, CELLS, COMMIT, OP, SAME, SENT, STEP, ColumnChanges, Values, fields_for
from cdckit.model.errors import StoreError
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, STEPS
from cdckit.query import quoting
from cdckit.query.cascades import derive
from cdckit.query.cells import Epoch, Rows
from cdckit.query.chains import Mask
from cdckit.query.replay import Batch, choose, replay
from cdckit.query.state import state
from cdckit.query.triggers import Triggers
from cdckit.query.view import Life, View
from cdckit.store.segments import Segment


@dataclass
class Window:
    """A stretch of a table's history: at most one segment, and what may cascade into it meanwhile."""

    segment: Segment | None
    after: int
    through: int
    triggers: list[Triggers]
    digest: str = ""

    @property
    def has_triggers(self) -> bool:
        return any(found.parent.segments for found in self.triggers)

    @property
    def first(self) -> int:
        starts = [
            max(found.parent.segments[0].first, found.after + 1) for found in self.triggers if found.parent.segments
        ]
        return min([*starts, self.segment.first if self.segment else NEVER])

    def dependencies(self, unseen_until: int) -> bytes:
        parents = [
            (t.cascade, [s.digest or s.path for s in t.parent.segments]) for t in self.triggers if self.has_triggers
        ]
        return msgspec.json.encode([self.segment and self.segment.path, unseen_until, parents])


def resolve(view: View, life: Life, epochs: list[Epoch], windows: Sequence[Window]) -> Iterator[tuple[pa.Table, bool]]:
    """Yield each window's resolved changes, and whether some of them were derived."""
    version = epochs[-1].version
    segments = [window.segment for window in windows if window.segment]
    triggers = [found for window in windows if window.has_triggers for found in window.triggers]
    seed, events = _load(view, life, epochs, Epoch(version, segments), triggers, windows[0].first)
    rows = pa.concat_tables([seed, *events], promote_options="permissive")
    if triggers and len(rows):
        batch = _batch(rows, version, life.source.unit)
        _fill_defaults(view, version, batch, batch.ops == changes.INSERT)
        found = [
            (each, view.arrow(each.sql(view, version)) if each.parent.segments and not each.own else None)
            for each in triggers
        ]
        if (derived := derive(rows, batch, version, found)) is not None:
            rows = pa.concat_tables([rows, derived], promote_options="permissive")
            rows = rows.sort_by([(COMMIT, "ascending"), (STEP, "ascending")])  # stable: a cause precedes its effects
    rows = _replayed(view, life, version, rows).slice(len(seed)) if len(rows) > len(seed) else rows[:0]
    commits, steps, start = rows[COMMIT].to_numpy(), rows[STEP].to_numpy(), 0
    for window in windows:
        commit, step = divmod(min(window.through, NEVER - 1), STEPS)
        stop = int(np.count_nonzero((commits < commit) | ((commits == commit) & (steps <= step))))
        yield rows[start:stop], stop - start > (window.segment.rows if window.segment else 0)
        start = stop


def _load(
    view: View, life: Life, epochs: list[Epoch], run: Epoch, triggers: Sequence[Triggers], first: int
) -> tuple[pa.Table, list[pa.Table]]:
    """The earlier rows that a run may touch, and its events."""
    earlier = sum(segment.rows for epoch in epochs for segment in epoch.segments)
    reading = (view.catalog.read(segment.path) for segment in run.segments)
    if not earlier and run.segments and all(f.value in run.fields for f in fields_for(tuple(run.version.names))):
        events = list(reading)
        return events[0][:0], events  # a query would add neither a row nor a column
    before = state(view, epochs, NEVER, life.unseen_until(first), complete=not life.doubts_at(first))
    with ThreadPoolExecutor(1) as threads:
        seeding = threads.submit(view.arrow, _seed_sql(view, before, run, triggers, earlier))
        events = list(reading)
    seed = seeding.result()
    if events:
        types = {field.name: field for table in events for field in table.schema}
        seed = seed.cast(pa.schema([types.get(field.name, field) for field in seed.schema]))
    return seed, events


def _seed_sql(view: View, before: Rows, run: Epoch, triggers: Sequence[Triggers], earlier: int) -> str:
    """The rows that these changes or their cascades may touch, as snapshot changes that come first."""
    version, cells = run.version, before.cells
    selected = [f"-1::BIGINT AS {COMMIT}", f"0::BIGINT AS {STEP}", f"'snapshot' AS {OP}"]
    states = []
    for column, fields in zip(version.columns, fields_for(tuple(version.names)), strict=True):
        cell = cells[column.id]
        selected.append(f"{cell.value} AS {quoting.name(fields.value)}")
        selected += [f"{cell.verbatim} AS {quoting.name(fields.verbatim)}"] if cell.verbatim else []
        unknown = before.doubt(column.id, version.key)
        states.append(f"CASE WHEN {unknown} THEN '{chr(ABSENT)}' ELSE '{chr(SAME)}' END")
    wanted = ["false"]
    if version.key and earlier <= sum(segment.rows for segment in run.segments):
        wanted.append("true")  # so few changes cannot have left enough rows to be worth choosing among
    elif version.key and run.segments:
        old_keys = ", ".join(run.before()[column_id].value for column_id in version.key)
        touched = f"SELECT ({old_keys}, 0) FROM {view.scan(run.segments)} WHERE {OP} <> 'insert'"
        wanted.append(f"({', '.join(f'c{column_id}' for column_id in version.key)}, 0) IN ({touched})")
    for found in triggers:
        exact = not found.own and not found.cascade.folds[0]
        wanted.append(
            f"c{found.cascade.columns[0]} IN (SELECT old0 FROM ({found.sql(view, version)}))" if exact else "true"
        )
    known = " AND ".join(f"NOT {cells[column_id].unknown or 'false'}" for column_id in version.key) or "true"
    listed = ", ".join([*selected, f"concat({', '.join(states)}) AS {CELLS}"])
    return f"SELECT {listed} FROM ({before.sql}) WHERE {known} AND ({' OR '.join(wanted)})"


def _batch(rows: pa.Table, version: Version, unit: int) -> Batch:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        states = threads.submit(_states, rows)
        reading = threads.map(partial(ColumnChanges.read, rows), fields_for(tuple(version.names)))
        ops, columns = changes.decode_ops(rows), list(reading)
    moved = rows[changes.MOVED].fill_null(False).to_numpy() if changes.MOVED in rows.schema.names else ops < 0
    commits, units = rows[COMMIT].to_numpy(), rows[STEP].to_numpy() // unit
    transactions = np.zeros(len(rows), np.int32)
    np.cumsum((commits[1:] != commits[:-1]) | (units[1:] != units[:-1]), out=transactions[1:])
    return Batch(columns, states.result(), ops, moved, transactions)


def _states(rows: pa.Table) -> changes.States:
    """With each column's together in memory."""
    patterns, which = changes.distinct_states(rows)
    return np.ascontiguousarray(patterns.T).take(which, axis=1).T


def _replayed(view: View, life: Life, version: Version, rows: pa.Table) -> pa.Table:
    batch = _batch(rows, version, life.source.unit)
    try:
        replay(batch, version.key_positions, markers_of(version), partial(_fill_defaults, view, version, batch))
    except (ValueError, IndexError) as error:
        raise StoreError(
            f"A partial JSON update of {version.name} does not fit the document before it ({error}). "
            "The table was changed without logging, or the log is damaged. Capture a log from after that."
        ) from error
    arrays = {name: rows[name] for name in rows.schema.names} | {SENT: rows[CELLS]}
    for column, fields in zip(batch.columns, fields_for(tuple(version.names)), strict=True):
        arrays |= column.arrays(fields)
    return pa.table(arrays | {CELLS: changes.encode_states(batch.states), OP: changes.encode_ops(batch.ops)})


def markers_of(version: Version) -> Sequence[int]:
    return version.positions(family.marker for family in version.families if family.marker is not None)


def _fill_defaults(view: View, version: Version, batch: Batch, new_rows: Mask) -> None:
    for position, column in enumerate(version.columns):
        if column.default and (omitted := new_rows & (batch.states[:, position] == ABSENT)).any():
            new = batch.columns[position].new
            default = view.arrow(f"SELECT {quoting.constant(column.default, column.type)}")
            odd = column.default.verbatim
            verbatim = None if odd is None else pa.scalar(odd.encode(), pa.large_binary())
            batch.columns[position].new = choose(omitted, Values(default[0].cast(new.typed.type)[0], verbatim), new)
            batch.states[omitted, position] = SAME
