"""Cut a store's large transactions into small ones. A server would take hours to commit so many."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.churn import TABLE, TRANSACTION_ROWS
from cdckit.model.changes import BEGAN, COMMIT, TS
from cdckit.store.catalog import Catalog
from cdckit.store.segments import TRANSACTIONS, Segment
from cdckit.store.writer import Writer

_RANDOM = np.random.default_rng(0)
_PIECES = np.repeat(np.arange(TRANSACTION_ROWS), _RANDOM.integers(1, 6, TRANSACTION_ROWS))  # by a row's place
_OPENS = np.diff(_PIECES, prepend=-1) > 0


def into_small_transactions(folder: Path) -> int:
    """Of 1 to 5 changes, with positions and times just before their whole's. Return how many there are."""
    catalog = Catalog(folder)
    [source], segments = catalog.contents().sources.values(), catalog.contents().segments
    changes, listed = (
        segments[source.id, TABLE],
        pa.concat_tables(
            (catalog.read(each.path) for each in segments[source.id, TRANSACTIONS]), promote_options="permissive"
        ),
    )
    commits = np.concatenate([catalog.read(each.path, [COMMIT])[0].to_numpy() for each in changes])
    starts = np.cumsum([0, *(each.rows for each in changes)])

    def recut(segment: Segment, start: int) -> list[Segment]:
        own = commits[start : start + segment.rows]
        places = np.arange(start, start + segment.rows) - commits.searchsorted(own)
        pieces, opens = _PIECES[places], _OPENS[places]
        wholes = listed.take(listed[COMMIT].to_numpy().searchsorted(own[opens]))
        return [
            writer.write(source.id, TABLE, _moved(writer.read(segment), pieces), segment.note),
            writer.write(source.id, TRANSACTIONS, _moved(wholes, pieces[opens])),
        ]

    with Writer(catalog) as writer, ThreadPoolExecutor(2) as threads:
        made = [segment for pair in threads.map(recut, changes, starts) for segment in pair]
        schema = writer.write(source.id, TRANSACTIONS, listed.filter(listed[COMMIT].to_numpy() < commits[0]))
        writer.commit(source, catalog.state(source.id), [schema, *made])
    return sum(segment.rows for segment in made if segment.table == TRANSACTIONS)


def _moved(rows: pa.Table, pieces: np.ndarray) -> pa.Table:
    def numbers(name: str) -> np.ndarray:
        return rows[name].cast(pa.int64()).to_numpy()

    earlier = _PIECES[TRANSACTION_ROWS] - pieces
    changed = {COMMIT: numbers(COMMIT) - earlier, TS: numbers(TS) - earlier}
    changed[BEGAN] = changed[TS] - changed[COMMIT] * 7919 % 5000
    return pa.table(
        {n: pa.array(changed[n]).cast(rows[n].type) if n in changed else rows[n] for n in rows.column_names}
    )
