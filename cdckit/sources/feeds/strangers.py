"""Find the first change to a row that the feed never showed, which proves that the table is older than the feed."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import CELLS, CHANGED, COMMIT, FAMILY, STEP
from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.model.timeline import seq_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import arrow, digests, numbers, whole
from cdckit.sources.feeds.layout import Layout
from cdckit.sources.feeds.spool import Spool
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_FINDS, _TAKES, _LEAVES = 1, 2, 4
_COUNT = 0xFF  # a slot holds a row's hash, but for these bits, which count its copies until they are full

Epoch = tuple[Layout, list[Segment]]


@kernel
def _follow(slots: Ints, befores: Ints, afters: Ints, deeds: Bytes) -> int:
    for index in range(len(deeds)):
        for deed, row in ((_FINDS, befores[index]), (_LEAVES, afters[index])):
            if deeds[index] & deed:
                row &= ~_COUNT
                at = (row >> 8 & 0xFFFFFFFF) * len(slots) >> 32
                while slots[at] and slots[at] & ~_COUNT != row:
                    at = at + 1 if at + 1 < len(slots) else 0
                copies = slots[at] & _COUNT
                if deed == _LEAVES:
                    slots[at] = row | min(copies + 1, _COUNT)
                elif not copies:
                    return index
                elif deeds[index] & _TAKES and copies < _COUNT:
                    slots[at] -= 1
    return -1


def first_stranger(epochs: Sequence[Epoch], writer: Writer, spool: Spool) -> int | None:
    """The epochs are those of one generation."""
    layouts = [layout for layout, _ in epochs]
    types = [tuple(dict(layout.columns)[name].type for name in layout.key) for layout in layouts]
    epochs = epochs[: next((n for n, other in enumerate(types) if len(other) != len(types[0])), len(types))]
    lasting = [name for name, codec in layouts[0].columns if all((name, codec.type) in _types(e) for e, _ in epochs)]
    deeds = np.full(ms.CHUNK + 1, _LEAVES, np.uint8)
    deeds[[ms.UPDATE, ms.DELETE, ms.ERASE, ms.CHUNK]] = _FINDS | _LEAVES, _FINDS, 0, _FINDS
    deeds[[ms.UPDATE, ms.DELETE]] |= 0 if layouts[0].key else _TAKES

    def read(layout: Layout, segment: Segment) -> tuple[Ints, Ints, Bytes, Ints, Ints]:
        names = layout.key or lasting
        fields = [layout.fields[name] for name in names]
        family = [FAMILY] if layout.markers else []
        olds = [each.old for each in fields if each.old in segment.fields]
        rows = writer.read(segment, [COMMIT, STEP, ms.ACTION, CELLS, *family, *olds, *(each.value for each in fields)])
        afters = [whole(rows[each.value]) for each in fields]
        befores, states = list(afters), changes.decode_states(rows) if olds else None
        for index, (name, each) in enumerate(zip(names, fields, strict=True)):
            if states is not None and each.old in olds:
                changed = arrow(states[:, layout.names.index(name)] == CHANGED)
                befores[index] = pc.if_else(changed, whole(rows[each.old]), afters[index])
        retyped = layout.key and len(set(types)) > 1
        hashes = [
            digests(
                [*(part.cast("string") if retyped else part for part in row), *(rows[name] for name in family)],
                len(rows),
            )
            for row in ([befores, afters] if olds else [afters])
        ]
        return hashes[0], hashes[-1], deeds[numbers(rows[ms.ACTION])], numbers(rows[COMMIT]), numbers(rows[STEP])

    slots = np.zeros(sum(segment.rows for _, segments in epochs for segment in segments) * 3 // 2 + 1, np.int64)
    jobs = (partial(read, layout, segment) for layout, segments in epochs for segment in segments)
    for befores, afters, done, commits, steps in spool.in_order(jobs):
        if (index := _follow(slots, befores, afters, done)) >= 0:
            return seq_of(commits[index], steps[index])
    return None


def _types(layout: Layout) -> set[tuple[str, str]]:
    return {(name, codec.type) for name, codec in layout.columns}
