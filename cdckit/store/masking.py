"""Put hashes, or nothing, in place of masked columns' values: in change batches, and in the tables' descriptions."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import ASSIGNED, CELLS, DELETE, PATCH, RECEIPT, fields_for
from cdckit.model.schema import Column, Constant, Inherited
from cdckit.model.timeline import NEVER, Doubt, Source
from cdckit.store.hashing import are_hashed, digests, hashed, typed_constant
from cdckit.store.kin import generation_end, lives
from cdckit.store.masks import Ways
from cdckit.store.rules import DROP
from cdckit.store.segments import Segment

Key = Callable[[], bytes]  # asked for only if something is still clear

_INTEGER = r"U?(TINY|SMALL|BIG)?INT(EGER)?"
_SPELT_ALIKE = (f"{_INTEGER}|DECIMAL.*", f"{_INTEGER}|VARCHAR|BLOB|JSON")  # a value hashes the same in these


def masked_values(values: pa.Array, verbatim: pa.Array | None, how: str, key: Key) -> pa.Array:
    if how == DROP or (values.null_count == len(values) and verbatim is None):
        return pa.nulls(len(values), pa.large_string())
    if verbatim is None:
        return values.cast(pa.large_string()) if are_hashed(values) else hashed(values, key())
    return pc.coalesce(hashed(verbatim, key()), hashed(values, key()))


def masked_receipts(receipts: pa.Array, key: Key) -> pa.Array:
    """A delete's receipt is an even digest with its row's clear key in it. A keyed, odd one takes its place."""
    keyed = np.asarray(digests([receipts], key().hex())).view(np.int64) | 1
    return pc.if_else(pc.equal(pc.bit_wise_and(receipts, 1), 0), keyed, receipts)


def masked_batch(batch: pa.Table, names: Sequence[str], ways: Ways, key: Key) -> pa.Table:
    """`names` are those of all of the table's columns. The batch itself comes back if it is masked already."""
    arrays, patched, clear = dict(zip(batch.schema.names, batch.columns, strict=True)), [], False
    for position, (name, fields) in enumerate(zip(names, fields_for(tuple(names)), strict=True)):
        if how := ways.get(name.lower()):
            patched.append(position)
            for value, verbatim in ((fields.value, fields.verbatim), (fields.old, fields.old_verbatim)):
                odd = arrays.pop(verbatim).combine_chunks() if verbatim in arrays else None
                if value in arrays and (odd is not None or not _is_masked(arrays[value], how)):
                    arrays[value], clear = masked_values(arrays[value].combine_chunks(), odd, how, key), True
    if (changes.distinct_states(batch)[0][:, patched] == PATCH).any():
        states = changes.decode_states(batch)
        for position in patched:  # no patch applies to a hash, so its own hash stands for the new document
            states[states[:, position] == PATCH, position] = ASSIGNED
        arrays[CELLS] = changes.encode_states(states)
    if RECEIPT in arrays:
        receipts = arrays[RECEIPT].combine_chunks()
        arrays[RECEIPT] = pc.if_else(changes.decode_ops(batch) == DELETE, masked_receipts(receipts, key), receipts)
        clear |= not arrays[RECEIPT].equals(receipts)
    return pa.table(arrays) if clear else batch


def _is_masked(values: pa.ChunkedArray, how: str) -> bool:
    is_text = values.type in (pa.string(), pa.large_string())
    return is_text and (values.null_count == len(values) if how == DROP else are_hashed(values))


def masked_source(source: Source, masked: Mapping[str, Ways], key: Key) -> Source:
    versions, types = [], dict[tuple[int, int], str | None]()
    for version in source.versions:
        if ways := masked.get(version.name):
            columns = []
            for column in version.columns:
                before = types.get((version.table_id, column.id))
                types[version.table_id, column.id] = None if column.mask else column.type
                how = ways.get(column.name.lower())
                columns.append(_masked_column(column, before, how, key) if how and how != column.mask else column)
            version = replace(version, columns=tuple(columns))
        versions.append(version)
    return replace(source, versions=tuple(versions))


def _masked_column(column: Column, type_before: str | None, how: str, key: Key) -> Column:
    plain = replace(column, type="VARCHAR", mask=how, reordered=())
    if how == DROP:
        inherited = Inherited.DEFAULT if column.inherited == Inherited.UNKNOWN else column.inherited
        return replace(plain, hidden=True, default=Constant(None), inherited=inherited)
    if (default := column.default) and (default.text is not None or default.verbatim is not None):
        odd = None if default.verbatim is None else pa.array([default.verbatim.encode()])
        plain = replace(
            plain, default=Constant(masked_values(typed_constant(default, column.type), odd, how, key)[0].as_py())
        )
    types = {type_before or column.type, column.type}
    alike = len(types) == 1 or any(all(re.fullmatch(kind, type) for type in types) for kind in _SPELT_ALIKE)
    respelt = column.inherited == Inherited.KEPT and (column.reordered or not alike)
    return replace(plain, inherited=Inherited.UNKNOWN) if respelt else plain


def with_folded_cascades(source: Source, masked: Mapping[str, Ways], segments: Sequence[Segment]) -> Source:
    """Doubt the tables whose cascades go by a hashed column and a collation, since only equal values hash alike."""
    cause = "a foreign key cascades into it by a hashed column, whose collation also matches unequal text"
    doubts, by_id = [doubt for doubt in source.doubts if doubt.cause != cause], lives(source.versions)
    for cascade in (cascade for cascade in source.cascades if any(cascade.folds)):
        seqs = [
            max(segment.first, cascade.start)
            for version in by_id[cascade.parent]
            for column, fields in zip(version.columns, fields_for(tuple(version.names)), strict=True)
            if column.id in cascade.parent_columns and column.name.lower() in masked.get(version.name, ())
            for segment in segments
            if segment.cascading and segment.table == version.name and version.start <= segment.first < version.end
            if ("delete" in segment.ops and cascade.on_delete != "restrict")
            or (fields.old in segment.fields and cascade.on_update != "restrict")
            if segment.last >= cascade.start
        ]
        if (start := min(seqs, default=NEVER)) < cascade.end:
            end = generation_end(by_id[cascade.child], start)
            doubts.append(Doubt(cascade.child, start, end, cause, "Capture a later snapshot."))
    return replace(source, doubts=tuple(doubts))
