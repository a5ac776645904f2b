"""Give queries changes that carry whole rows: the events themselves where they do, else cached stand-ins."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, SAME, ColumnChanges, States, Values, fields_for
from cdckit.model.errors import StoreError
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.engine import reporting_failures
from cdckit.query.replay import Batch, Mask, choose, replay
from cdckit.query.state import state
from cdckit.query.view import Life, View
from cdckit.store import cache
from cdckit.store.parquet import read_parquet
from cdckit.store.segments import Segment

_RULES = b"1"  # changing how changes are resolved must change this, so that old files are not used
_MOST_CELLS, _MOST_BYTES = 32 << 20, 48 << 20  # in memory at once; the bytes are as compressed


def epochs_of(view: View, life: Life, version: Version, until: int = NEVER, *, with_old: bool = False) -> list[Epoch]:
    """The version's generation, as far as `until`. With `with_old`, updates also tell what they replaced."""

    def needs_work(segment: Segment) -> bool:
        return bool(segment.lacking) or (with_old and segment.lacks_old)

    epochs: list[Epoch] = []
    generation = life.generation(version)
    events = [[s for s in view.segments_of(life.source, each) if s.first <= until] for each in generation]
    if not any(needs_work(segment) for segments in events for segment in segments):
        return list(map(Epoch, generation, events))
    chain = hashlib.sha256(_RULES)
    for each, segments in zip(generation, events, strict=True):
        chain.update(msgspec.json.encode(replace(each, table_id=0, end=0)))
        done: list[Segment] = []
        batch: dict[str, Segment] = {}  # by digest
        for segment in [*segments, None]:
            if batch and not (segment and _fits(life, [*batch.values(), segment], each)):
                resolved = _resolve(view, life, [*epochs, Epoch(each, done)], list(batch.values()))
                with view.catalog.reporting_failures():
                    done = done + [
                        cache.add(view.catalog.folder, event, digest, rows) if needs_work(event) else event
                        for (digest, event), rows in zip(batch.items(), resolved, strict=True)
                    ]
                batch = {}
            if segment:
                chain.update(f"{segment.path} {life.unseen_until(segment.first)}".encode())
                digest = chain.hexdigest()[:24]
                ready = cache.find(view.catalog.folder, segment, digest) if needs_work(segment) else segment
                if ready and not batch:
                    done.append(ready)
                else:
                    batch[digest] = segment
        epochs.append(Epoch(each, done))
    return epochs


def apply_json_patches(view: View, tables: Iterable[str]) -> None:
    """Resolve these tables now if they hold JSON patches, so that queries need not load the kernel for it."""
    for life, version in (bearer for name in tables for bearer in view.named.get(name, ())):
        if any(segment.patches for segment in view.segments_of(life.source, version)):
            epochs_of(view, life, version)


def _fits(life: Life, batch: Sequence[Segment], version: Version) -> bool:
    if version.families and batch[-2].last // life.source.unit == batch[-1].first // life.source.unit:
        return True  # a row's messages in one transaction are resolved together
    width = len(version.columns)
    small = sum(s.rows for s in batch) * width <= _MOST_CELLS and sum(s.size for s in batch) <= _MOST_BYTES
    return small and life.unseen_until(batch[-1].first) < batch[0].first


def _resolve(view: View, life: Life, epochs: list[Epoch], segments: list[Segment]) -> list[pa.Table]:
    version, stored = epochs[-1].version, fields_for(tuple(epochs[-1].version.names))
    batches = [read_parquet(view.catalog.folder / segment.path) for segment in segments]
    seed, seed_states = _seed(view, life, epochs, segments)
    events = pa.concat_tables(batches, promote_options="permissive")
    seed = seed.cast(pa.schema([events.field(f.name) if f.name in events.schema.names else f for f in seed.schema]))
    rows = pa.concat_tables([seed, events], promote_options="permissive")
    states = np.asfortranarray(np.concatenate([seed_states, changes.decode_states(events)]))
    ops = np.append(np.full(len(seed), changes.SNAPSHOT, np.int8), changes.decode_ops(events))
    moved = rows[changes.MOVED].fill_null(False).to_numpy() if changes.MOVED in rows.schema.names else ops < 0
    commits, units = events[changes.COMMIT].to_numpy(), events[changes.STEP].to_numpy() // life.source.unit
    begins = (np.diff(commits, prepend=-1) != 0) | (np.diff(units, prepend=-1) != 0)
    transactions = np.append(np.zeros(len(seed), np.int64), begins.cumsum())
    replayed = Batch([ColumnChanges.read(rows, fields) for fields in stored], states, ops, moved, transactions)
    markers = version.positions(family.marker for family in version.families if family.marker is not None)
    try:
        replay(
            replayed, version.key_positions, markers, lambda new_rows: _fill_defaults(view, version, replayed, new_rows)
        )
    except (ValueError, IndexError) as error:
        raise StoreError(
            f"A partial JSON update of {version.name} does not fit the document before it ({error}). "
            "The table was changed without logging, or the log is damaged. Capture a log from after that."
        ) from error
    arrays = {
        name: array
        for c, fields in zip(replayed.columns, stored, strict=True)
        for name, array in c.arrays(fields).items()
    }
    whole = pa.table({**arrays, changes.CELLS: changes.encode_states(states), changes.OP: changes.encode_ops(ops)})
    resolved, start = [], len(seed)
    for batch in batches:
        part = whole.slice(start, len(batch))
        parts = {name: batch[name] for name in batch.schema.names} | {changes.SENT: batch[changes.CELLS]}
        resolved.append(pa.table(parts | {name: part[name] for name in part.schema.names}))
        start += len(batch)
    return resolved


def _seed(view: View, life: Life, epochs: list[Epoch], segments: list[Segment]) -> tuple[pa.Table, States]:
    """The rows that these changes touch, as they were before them."""
    version, first = epochs[-1].version, segments[0].first
    rows = state(view, epochs, NEVER, life.unseen_until(first), complete=not life.doubts_at(first))
    before = Epoch(version, segments).before()
    touched = ", ".join(f"{before[column_id].value} AS k{column_id}" for column_id in version.key) or "NULL"
    same = " AND ".join(
        f"c{c} IS NOT DISTINCT FROM k{c} AND NOT {rows.cells[c].unknown or 'false'}" for c in version.key
    )
    selected = []
    for column, fields in zip(version.columns, fields_for(tuple(version.names)), strict=True):
        cell = rows.cells[column.id]
        selected.append(f"{cell.value} AS {quoting.name(fields.value)}")
        selected += [f"{cell.verbatim} AS {quoting.name(fields.verbatim)}"] if cell.verbatim else []
    unknown = [
        f"{rows.cells[c.id].unknown or 'false'} OR {'false' if c.id in version.key else 'stale'}"
        for c in version.columns
    ]
    sql = (
        f"SELECT {', '.join(selected)}, [{', '.join(unknown)}] AS {changes.CELLS} FROM ({rows.sql}) "
        f"SEMI JOIN (SELECT {touched} FROM {view.scan(segments)} WHERE {changes.OP} <> 'insert') ON {same or 'false'}"
    )
    with reporting_failures():
        seed = view.relation(sql).to_arrow_table()
    flags = seed[changes.CELLS].combine_chunks().flatten().to_numpy(zero_copy_only=False)
    states = np.where(flags, ABSENT, SAME).astype(np.uint8).reshape(-1, len(version.columns))
    return seed.drop_columns([changes.CELLS]), states


def _fill_defaults(view: View, version: Version, batch: Batch, new_rows: Mask) -> None:
    for position, column in enumerate(version.columns):
        if column.default and (omitted := new_rows & (batch.states[:, position] == ABSENT)).any():
            new = batch.columns[position].new
            default = view.relation(f"SELECT {quoting.constant(column.default, column.type)}").to_arrow_table()
            batch.columns[position].new = choose(omitted, Values(default[0].cast(new.typed.type)[0]), new)
            batch.states[omitted, position] = SAME
