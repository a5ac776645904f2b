"""An erased row's deletes and key changes may have cascaded into rows that stay, and cascades are never stored.

So its changes go to a shadow table, which no listing shows and which has values only in the columns of keys.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import CELLS, SAME, fields_for
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, Source
from cdckit.store.drafts import Drafts
from cdckit.store.kin import version_of
from cdckit.store.segments import BASE, SHADOW, Segment


def of(drafts: Drafts, source: Source, version: Version, segment: Segment, erased: pa.Table) -> list[Segment]:
    """The shadow of a segment's erased changes, if its table's changes cascade."""
    if not (linking := {c for each in source.cascades if each.parent == version.table_id for c in each.parent_columns}):
        return []
    linking.update(version.key, *(each.columns for each in source.cascades if each.child == version.table_id))
    arrays, states = dict(zip(erased.schema.names, erased.columns, strict=True)), changes.decode_states(erased)
    for position, (column, fields) in enumerate(zip(version.columns, fields_for(tuple(version.names)), strict=True)):
        if column.id not in linking:
            arrays[fields.value], states[:, position] = pa.nulls(len(erased), erased[fields.value].type), SAME
            for name in fields[1:]:
                arrays.pop(name, None)
    batch = pa.table(arrays | {CELLS: changes.encode_states(states)})
    return [drafts.write(segment.source, SHADOW + segment.table, batch, BASE if segment.note == BASE else SHADOW)]


def needed(drafts: Drafts, source: Source, shadow: Segment, segments: list[Segment]) -> list[Segment]:
    """Less the changes to keys that no other row has held."""
    if not (version := version_of(shadow, source.versions)) or _may_matter(source, version, segments):
        return [shadow]
    cascades = [cascade for cascade in source.cascades if cascade.parent == version.table_id]
    ours = list(_values(drafts, shadow, version, version.key[0])) if cascades else []
    wanted = np.zeros(shadow.rows, np.bool_)
    for cascade in cascades:
        children = [each for each in source.versions if each.table_id == cascade.child]
        for child, segment in ((child, s) for s in segments if (child := version_of(s, children))):
            if (column := next((c for c in child.columns if c.id == cascade.columns[0]), None)) is None:
                continue
            default = [pa.array([column.default.text])] if column.default and column.default.text else []
            for theirs, values in product([*_values(drafts, segment, child, column.id), *default], ours):
                spelt = (_folded(each, cascade.folds[0]) for each in (values, theirs))
                wanted |= np.asarray(pc.is_in(*spelt, skip_nulls=True))
    return [shadow] if wanted.all() else drafts.rewrite(shadow, drafts.read(shadow).filter(wanted))


def _may_matter(source: Source, version: Version, segments: list[Segment]) -> bool:
    """Whether a shadow's change may reach rows whose stored values do not show its key."""
    doubted = {doubt.table_id for doubt in source.doubts if doubt.end == NEVER}
    life = [each for each in source.versions if each.table_id == version.table_id]
    moves = any(
        fields_for(tuple(each.names))[position].old in segment.fields
        for segment in segments
        if segment.table.startswith(SHADOW) and (each := version_of(segment, life))
        for position in each.key_positions
    )
    return any(
        cascade.child == version.table_id  # its own delete may be derived from the row's earlier changes
        or cascade.parent_columns != version.key
        or cascade.child in doubted
        or (moves and cascade.on_update == "cascade")
        for cascade in source.cascades
        if version.table_id in (cascade.parent, cascade.child)
    )


def _values(drafts: Drafts, segment: Segment, version: Version, column_id: int) -> Iterator[pa.Array]:
    """New and old."""
    fields = fields_for(tuple(version.names))[version.positions([column_id])[0]]
    for column in drafts.read(segment, [name for name in fields if name in segment.fields]).columns:
        yield column.combine_chunks()


def _folded(values: pa.Array, folds: str) -> pa.Array:
    """What the collation takes as equal is equal here, as is a little more."""
    if values.type in (pa.binary(), pa.large_binary()):
        return values.cast(pa.large_binary())
    texts = values.cast(pa.large_string())
    if folds:
        texts = pc.utf8_upper(pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"\pM| +$", ""))
        texts = pc.replace_substring(texts, "\N{LATIN CAPITAL LETTER SHARP S}", "SS")
    return texts.cast(pa.large_binary())


def without_shadows(source: Source) -> Source:
    versions = tuple(version for version in source.versions if version.table_id >= 0)
    return replace(source, versions=versions, cascades=tuple(c for c in source.cascades if min(c.child, c.parent) >= 0))


def with_shadows(source: Source, tables: Collection[str]) -> Source:
    """`tables` have segments. A shadow's id is the complement of its table's, and it has the same foreign keys."""
    ids = {version.table_id for version in source.versions if SHADOW + version.name in tables}
    versions = [replace(v, table_id=~v.table_id, name=SHADOW + v.name) for v in source.versions if v.table_id in ids]
    cascades = [
        replace(cascade, child=child, parent=parent)
        for cascade in source.cascades
        for child, parent in product(*([id, ~id] if id in ids else [id] for id in (cascade.child, cascade.parent)))
    ]
    return replace(source, versions=(*source.versions, *versions), cascades=tuple(cascades))
