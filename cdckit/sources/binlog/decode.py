"""Rows events of one table and shape, to change batches."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import CHANGED, PATCH, SAME, ColumnChanges, Values, fields_for, from_numpy
from cdckit.model.jit import Bytes, Ints
from cdckit.model.json_patch import apply_patches
from cdckit.sources.binlog import cells
from cdckit.sources.binlog.cells import PATCH_WITH_BASE, Cells
from cdckit.sources.binlog.columns import read_column, read_json
from cdckit.sources.binlog.events import Damage, Records
from cdckit.sources.binlog.meaning import reinterpret
from cdckit.sources.binlog.table_map import Shape
from cdckit.sources.mysql.definitions import DataType
from cdckit.store.hashing import are_hashed

_NO_FOREIGN_KEY_CHECKS, _CASCADES_LOGGED = 0x02, 0x10


class Layout(NamedTuple):
    """The names and types under which rows are stored."""

    names: tuple[str, ...]
    types: tuple[DataType, ...]


def decode(
    data: Bytes, events: Records, shape: Shape, layout: Layout, prefixes: Sequence[str]
) -> Iterator[tuple[pa.Table, tuple[int, ...]]]:
    """Each batch, with the columns that some of its before-images left out."""
    widths = np.array([column.width for column in shape.columns])
    widths[: len(layout.types)] = [column.width_as(type) for column, type in zip(shape.columns, layout.types)]  # noqa: B905
    is_json = np.array([column.type.name == "json" for column in shape.columns])

    def batch(located: Cells) -> tuple[pa.Table, tuple[int, ...]]:
        arrays: dict[str, pa.Array] = {}
        for position, fields in enumerate(fields_for(layout.names)):
            try:
                arrays |= _read_changes(data, located, position, shape, layout.types[position]).arrays(fields)
            except (ValueError, IndexError, zlib.error) as error:
                first = events[located.owners[0]]
                problem = f"column {layout.names[position]} of {shape.table} has an impossible value here or later"
                raise Damage(f"{problem} ({error})", first["start"], first["commit"]) from error
        ops = cells.OPS[events["type"]]
        arrays[changes.OP] = changes.encode_ops(ops.take(located.owners))
        arrays[changes.CELLS] = changes.encode_states(located.states[:, : len(layout.names)])
        arrays |= stamps(events, located.steps, prefixes, located.owners)
        spared = ~may_cascade(events) & (ops != changes.INSERT)
        if spared.any():
            arrays[changes.NO_CASCADE] = pa.array(spared.take(located.owners))
        left_out = np.flatnonzero(located.traits[: len(layout.names), cells.NOT_IN_BEFORE])
        return pa.Table.from_arrays(list(arrays.values()), list(arrays)), tuple(left_out.tolist())

    return map(batch, cells.locate(data, events, widths, is_json))  # frees the cells before a batch is written


def may_cascade(events: Records) -> Records:
    """Which events are updates or deletes whose foreign-key actions, if any, the server did not log."""
    silent = events["flags"] & (_NO_FOREIGN_KEY_CHECKS | _CASCADES_LOGGED) == 0
    return np.asarray(silent & (cells.OPS[events["type"]] != changes.INSERT))


def stamps(events: Records, steps: Ints, prefixes: Sequence[str], owners: Ints | None = None) -> dict[str, pa.Array]:
    """The fields that place each row in the log. `owners` gives a row's event, where it is not one row to each."""

    def per_row(values: Ints) -> Ints:
        return values if owners is None else values.take(owners)

    arrays = {
        changes.COMMIT: from_numpy(per_row(events["commit"]), pa.int64()),
        changes.STEP: from_numpy(steps, pa.int64()),
        changes.TS: from_numpy(per_row(events["ts"]), changes.TIMESTAMP),
    }
    if events["origin"].any():
        origins = per_row(events["origin"].astype(np.int32))
        named = None if origins.all() else pa.py_buffer(np.packbits(origins != 0, bitorder="little"))
        indices = from_numpy(origins, pa.int32(), named)
        arrays[changes.TXN_PREFIX] = pa.DictionaryArray.from_arrays(
            indices, changes.from_texts(list(prefixes)), safe=False
        )
        arrays[changes.TXN_NUMBER] = from_numpy(per_row(events["number"]), pa.int64(), named)
    return arrays


def _read_changes(data: Bytes, located: Cells, position: int, shape: Shape, type: DataType) -> ColumnChanges:
    column, traits, slots = shape.columns[position], located.traits[position], located.new[position]
    old = read_column(data, located.old[position], column, type, has_null=True) if traits[cells.HAS_OLD] else None
    if not traits[cells.HAS_PATCH]:
        return ColumnChanges(read_column(data, slots, column, type, has_null=bool(traits[cells.HAS_NULL])), old)
    states = located.states[:, position]
    based = states == PATCH_WITH_BASE
    documents = read_json(data, slots, (based | (states == PATCH)).view(np.uint8))
    if old and (count := int(based.sum())):
        bases = old.typed.filter(based)
        texts = pa.concat_arrays([bases, documents.filter(based)])
        patched = apply_patches(texts, np.append(np.full(count, -1), np.arange(count)))[count:]
        states[based] = np.where(pc.equal(bases, patched), SAME, CHANGED)
        documents = pc.replace_with_mask(documents, based, patched)
    return ColumnChanges(Values(documents), old)


def _retyped(values: Values, old: DataType, new: DataType) -> Values:
    is_masked = old != new and values.typed.null_count < len(values.typed) and are_hashed(values.typed)
    return values if is_masked else reinterpret(values, old, new)


def relabel(batch: pa.Table, old: Layout, new: Layout) -> pa.Table:
    """The same events under what is now known of their table. Only MariaDB's hidden columns come or go."""
    old_fields = fields_for(old.names)
    arrays = {}
    for position, fields in enumerate(fields_for(new.names)):
        if position >= len(old.names):
            arrays[fields.value] = pa.nulls(len(batch), pa.int64())
            continue
        stored, types = ColumnChanges.read(batch, old_fields[position]), (old.types[position], new.types[position])
        before = stored.old and _retyped(stored.old, *types)
        arrays |= ColumnChanges(_retyped(stored.new, *types), before).arrays(fields)
    replaced = {name for fields in old_fields for name in fields}
    arrays |= {name: batch[name] for name in batch.schema.names if name not in replaced}
    if len(old.names) != len(new.names):
        added = np.full((len(batch), len(new.names)), SAME, np.uint8)
        arrays[changes.CELLS] = changes.encode_states(
            np.hstack([changes.decode_states(batch), added])[:, : len(new.names)]
        )
    return pa.table(arrays)
