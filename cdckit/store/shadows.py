"""An erased row's deletes and key changes may have cascaded into rows that stay, and cascades are never stored.

So its changes go to a shadow table, which no listing shows and which has values only in the columns of keys.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import product

import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import CELLS, SAME, fields_for
from cdckit.model.schema import Version
from cdckit.model.timeline import Source
from cdckit.store.drafts import Drafts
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
