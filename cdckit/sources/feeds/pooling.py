"""Messages that alike tables share wait here, and are cut by table only once there are many."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from cdckit.model.jit import Ints
from cdckit.sources.feeds.arrays import arrow, whole
from cdckit.sources.feeds.inference import Sightings, sightings_of
from cdckit.sources.feeds.messages import Messages, Owner, cell_fields, key_part
from cdckit.sources.feeds.records import Labels
from cdckit.sources.feeds.spool import Held, Spool

POOL_BYTES = 48 << 20

Piece = tuple[Messages, Held]


@dataclass
class _Alike:
    parts: list[pa.Table] = field(default_factory=list)
    codes: list[Ints] = field(default_factory=list)
    owners: dict[Owner, int] = field(default_factory=dict)
    first_offsets: dict[int, int] = field(default_factory=dict)  # by owner
    sample: Messages | None = None
    size: int = 0

    def number(self, owner: Owner) -> int:
        if (offset := owner.channel.first_offset) < 0:
            return self.owners.setdefault(owner, len(self.owners))
        number = self.number(owner._replace(channel=owner.channel._replace(first_offset=-1)))
        self.first_offsets[number] = min(self.first_offsets.get(number, offset), offset)
        return number


class Pool:
    def __init__(self, spool: Spool) -> None:
        self._spool, self._size = spool, 0
        self._kinds: dict[object, _Alike] = defaultdict(_Alike)
        self._cutting: Future[list[Piece]] | None = None

    def add(self, messages: Messages, owners: Labels[Owner]) -> list[Piece]:
        """Returns the pieces that are ready, in the order of their input."""
        alike = self._kinds[messages.feed, messages.shape, messages.key, messages.unplaced, *sorted(messages.traits)]
        numbers = np.array([alike.number(owner) for owner in owners.values])
        alike.parts.append(pa.table(messages.fields))
        alike.codes.append(numbers[owners.codes])
        alike.sample = replace(messages, fields={}, owners=None)
        alike.size += (size := alike.parts[-1].nbytes)
        self._size += size
        if self._size < POOL_BYTES:
            return []
        ready = self._cutting.result() if self._cutting else []
        self._cutting = self._spool.workers.submit(self._cut, self._emptied())
        return ready

    def drain(self) -> list[Piece]:
        last, cutting, self._cutting = self._cut(self._emptied()), self._cutting, None
        return (cutting.result() if cutting else []) + last

    def _emptied(self) -> list[_Alike]:
        kinds, self._size = list(self._kinds.values()), 0
        self._kinds.clear()
        return kinds

    def _cut(self, kinds: list[_Alike]) -> list[Piece]:
        # Once some pieces go to disk, one that stays must not keep all the pool's memory alive.
        has_room = self._spool.reserve(size := sum(alike.size for alike in kinds))
        self._spool.reserve(-size * has_room)
        return [
            (messages, Held(self._spool, rows if has_room else rows.take(arrow(np.arange(len(rows))))))
            for alike in kinds
            for messages, rows in _by_owner(alike)
        ]


def _by_owner(alike: _Alike) -> Iterator[tuple[Messages, pa.Table]]:
    assert alike.sample
    sample, codes = alike.sample, np.concatenate(alike.codes).astype(np.min_scalar_type(len(alike.owners)))
    rows, alike.parts = pa.concat_tables(alike.parts, promote_options="default"), []
    rows = rows.take(arrow(np.argsort(codes, kind="stable")))
    bounds = [0, *np.cumsum(np.bincount(codes, minlength=len(alike.owners))).tolist()]
    seen: dict[str, list[Sightings]] = {}
    for name in (*sample.shape.names, *map(key_part, range(sample.shape.key_parts))):
        value, _, old = cell_fields(name)
        seen[name] = sightings_of(whole(rows[value]), bounds)
        if old in rows.schema.names:
            seen[name] = [a | b for a, b in zip(seen[name], sightings_of(whole(rows[old]), bounds), strict=True)]
    for owner, number in alike.owners.items():
        channel = owner.channel._replace(first_offset=alike.first_offsets.get(number, -1))
        messages = Messages(sample.feed, owner.table, sample.shape, {}, [channel], key=sample.key)
        messages.sightings = {name: each[number] for name, each in seen.items()}
        messages.key_matches, messages.traits = list(map(set, owner.key_matches)), sample.traits.union(owner.traits)
        messages.unplaced, messages.home = sample.unplaced, owner.home
        yield messages, rows[bounds[number] : bounds[number + 1]]
