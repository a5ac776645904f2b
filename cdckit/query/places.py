"""Find a place among a segment's changes in memory, which spares a cut the fixed cost of a query."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model.changes import COMMIT, STEP, TS
from cdckit.model.timeline import NEVER, STEPS, seq_of
from cdckit.store.catalog import Catalog
from cdckit.store.segments import Segment

NO_TIME = np.iinfo(np.int64).min


def integers(array: pa.Array) -> NDArray[Any]:
    """An array without NULLs, uncopied, and without the import of pandas that `to_numpy` brings."""
    return np.from_dlpack(array)


def count_through(commits: NDArray[np.int64], steps: NDArray[np.int64], seq: int) -> int:
    """How many of these places, which are in order, lie at or before a seq."""
    if seq >= NEVER:
        return len(commits)
    commit, step = divmod(seq, STEPS)
    start, stop = int(commits.searchsorted(commit)), int(commits.searchsorted(commit, "right"))
    return start + int(steps[start:stop].searchsorted(step, "right"))


@dataclass(frozen=True)
class Places:
    commits: NDArray[np.int64]
    steps: NDArray[np.int64]
    times: NDArray[np.int64]

    def count_through(self, seq: int) -> int:
        return count_through(self.commits, self.steps, seq)

    def seq(self, row: int) -> int:
        return seq_of(int(self.commits[row]), int(self.steps[row]))

    def time(self, row: int) -> int | None:
        return None if self.times[row] == NO_TIME else int(self.times[row])

    def first_after(self, micros: int) -> int:
        """The seq of the first change with a later time. There must be one."""
        return self.seq(int(np.argmax(self.times > micros)))


@lru_cache(maxsize=8)  # a segment never changes
def places_in(catalog: Catalog, path: str) -> Places:
    commits, steps, times = catalog.read(path, [COMMIT, STEP, TS]).columns
    return Places(integers(commits.combine_chunks()), integers(steps.combine_chunks()), micros_of(times))


def changes_through(catalog: Catalog, segments: Iterable[Segment], seq: int) -> int:
    return sum(
        each.rows if each.last <= seq else places_in(catalog, each.path).count_through(seq)
        for each in segments
        if each.first <= seq
    )


def micros_of(column: pa.ChunkedArray) -> NDArray[np.int64]:
    times = column.combine_chunks()
    micros = np.frombuffer(times.buffers()[1], np.int64, len(times), 8 * times.offset)
    return np.where(integers(times.is_valid().cast(pa.uint8())), micros, NO_TIME) if times.null_count else micros
