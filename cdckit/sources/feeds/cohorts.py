"""Decode, sort and deduplicate small new tables of one layout together, since each alone costs more in calls."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT
from cdckit.sources.feeds.arrays import arrow, numbers
from cdckit.sources.feeds.merging import steps_of
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.repeats import arrange
from cdckit.sources.feeds.tables import TableUpdate

_TABLE = "_feed:table"
_COHORT_BYTES = 8 << 20


def cohorts(tables: Iterable[tuple[str, object, int]]) -> Iterator[list[str]]:
    """Names of tables that may prove alike, given each one's likeness and size."""
    open_ones, sizes = defaultdict[object, list[str]](list), defaultdict[object, int](int)
    for name, likeness, size in tables:
        open_ones[likeness].append(name)
        sizes[likeness] += size
        if sizes[likeness] >= _COHORT_BYTES:
            yield open_ones.pop(likeness)
            del sizes[likeness]
    yield from open_ones.values()


def store_all(updates: Sequence[TableUpdate]) -> None:
    alike = defaultdict[object, list[TableUpdate]](list)
    for update in updates:
        alike[update.likeness() or update].append(update)
    for cohort in alike.values():
        if len(cohort) == 1 or not _store_together(cohort):
            for update in cohort:
                update.store()


def _store_together(updates: list[TableUpdate]) -> bool:
    """False if a value does not fit its column: each table by itself can then say whose it is."""
    conformer, parts = updates[0].conformer(updates[0].stages[-1]), defaultdict[int, list[tuple[pa.Table, int]]](list)
    for number, update in enumerate(updates):
        for batch in update.batches:
            parts[batch.shape].append((batch.held.read(), number))
    conformed = []
    for shape, each in parts.items():
        rows = pa.concat_tables([part for part, _ in each], promote_options="default").combine_chunks()
        owners = np.repeat([number for _, number in each], [len(part) for part, _ in each])
        rows = rows.append_column(COMMIT, arrow(updates[0].placer.of_rows(rows)))
        try:
            conformed.append(conformer.conform(rows, shape, ()).append_column(_TABLE, arrow(owners)))
        except Malformed:
            return False
    rows = arrange(pa.concat_tables(conformed, promote_options="default"), conformer, _TABLE).combine_chunks()
    bounds = np.searchsorted(numbers(rows[_TABLE]), np.arange(len(updates) + 1)).tolist()
    rows = rows.drop_columns(_TABLE)
    for update, start, stop in zip(updates, bounds, bounds[1:], strict=False):
        mine, last = rows[start:stop], len(update.stages) - 1
        update.segments.append(update.write(last, mine, steps_of(mine, update.stages[last], conformer, (-1, 0))))
        for batch in update.batches:
            batch.held.release()
    return True
