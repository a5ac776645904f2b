"""Merge sorted batches of one stage into segments, a bounded part at a time."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT
from cdckit.model.jit import Ints
from cdckit.model.timeline import RANKS, STEPS
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import arrow, numbers, sort_order, starts_of
from cdckit.sources.feeds.conforming import Conformer
from cdckit.sources.feeds.messages import Ordering
from cdckit.sources.feeds.repeats import POSITION, arrange
from cdckit.sources.feeds.spool import STRIDE, Held, Spool
from cdckit.sources.feeds.stages import FIRST, Stage
from cdckit.store.segments import Segment

PART_BYTES = 36 << 20

_Key = tuple[int, ...]
_LOWEST, _HIGHEST = (FIRST,) * 3, (2**63,) * 3


@dataclass(frozen=True)
class Sorted:
    """A batch in the order of its positions."""

    held: Held
    samples: list[_Key]  # the position that each stride starts at
    last: _Key

    @classmethod
    def of(cls, rows: pa.Table, spool: Spool) -> "Sorted":
        if (order := sort_order([numbers(rows[name]) for name in POSITION])) is not None:
            rows = rows.take(arrow(order))
        keys = [numbers(rows[name]) for name in POSITION]
        samples = list(zip(*(key[::STRIDE].tolist() for key in keys), strict=True))
        return cls(Held(spool, rows), samples, tuple(int(key[-1]) for key in keys if len(key)))

    def between(self, low: _Key, high: _Key) -> pa.Table:
        if low <= self.samples[0] and self.last < high:
            return self.held.read()
        rows = self.held.read(
            strides=range(max(bisect_left(self.samples, low) - 1, 0), bisect_left(self.samples, high))
        )
        keys = [numbers(rows[name]) for name in POSITION]
        start, stop = (
            bisect_left(range(len(rows)), bound, key=lambda row: tuple(int(key[row]) for key in keys))
            for bound in (low, high)
        )
        return rows[start:stop]


def merge(
    batches: Sequence[Sorted],
    fences: Iterable[int],
    stage: Stage,
    conformer: Conformer,
    spool: Spool,
    write: Callable[[pa.Table, Ints], Segment],
    after: int,
) -> list[Segment]:
    """No new segment spans a commit in `fences`, and steps go on from the seq `after`. `write` takes rows and steps."""

    def arranged(low: _Key, high: _Key) -> pa.Table | None:
        parts = [batch.between(low, high) for batch in batches if batch.samples[0] < high and batch.last >= low]
        if not any(map(len, parts)):
            return None
        return arrange(pa.concat_tables(parts, promote_options="default"), conformer)

    def writes() -> Iterator[Callable[[], Segment]]:
        bounds = sorted({_LOWEST, *_bounds(batches), *((fence, FIRST, FIRST) for fence in fences), _HIGHEST})
        previous = divmod(after, STEPS)  # the commit and step of the last row
        first, last = min(batch.samples[0] for batch in batches), max(batch.last for batch in batches)
        parts = [(low, high) for low, high in pairwise(bounds) if low <= last and first < high]
        for rows in spool.in_order(partial(arranged, *part) for part in parts):
            if rows is not None:
                steps = steps_of(rows, stage, conformer, previous)
                previous = int(numbers(rows[COMMIT])[-1]), int(steps[-1])
                yield partial(write, rows, steps)

    segments = list(spool.in_order(writes()))
    for batch in batches:
        batch.held.release()
    return segments


def _bounds(batches: Sequence[Sorted]) -> Iterator[_Key]:
    """Cut between commits, unless one commit is too large for that."""
    total = sum(batch.held.size for batch in batches)
    samples = sorted((sample, batch.held.size / len(batch.samples)) for batch in batches for sample in batch.samples)
    share, last, size = total / (total // PART_BYTES + 1), samples[0][0], 0.0
    for sample, weight in samples:
        if size >= share:
            last, size = (sample[0], FIRST, FIRST) if sample[0] > last[0] else sample, 0
            yield last
        size += weight


def steps_of(ordered: pa.Table, stage: Stage, conformer: Conformer, previous: tuple[int, int]) -> Ints:
    """Rank the rows of each commit and lane from 1, going on from the part before."""
    commits, rows = numbers(ordered[COMMIT]), np.arange(len(ordered))
    is_hlc = conformer.feed.ordering == Ordering.HLC
    lanes = numbers(ordered[ms.ORDER]) if is_hlc else (commits == stage.commit) * stage.lane
    firsts = np.maximum.accumulate(np.where(starts_of(commits, lanes), rows, 0))
    steps: Ints = lanes * RANKS + rows - firsts + 1
    if (commits[0], lanes[0]) == (previous[0], previous[1] // RANKS):
        steps[firsts == 0] += previous[1] % RANKS
    return steps
