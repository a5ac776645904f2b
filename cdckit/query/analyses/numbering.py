"""Number a large table's keys, so that counting by key is arithmetic on arrays and not a hash table of every change.

An entry covers a run of segments. It has, for each change, its key's number and its kind, and the keys that are new.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.changes import CELLS, OP, TS, from_numpy
from cdckit.query import quoting
from cdckit.query.analyses import tallies
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.tallies import WRITES, row_changes, runs_of
from cdckit.query.cells import Epoch
from cdckit.query.chains import number_rows
from cdckit.query.mapped import write_batches
from cdckit.query.places import NO_TIME, changes_through, integers, micros_of
from cdckit.store.parquet import write_parquet

KEY_NUMBER = "key_number"

_RULES = "1"  # changing what an entry holds must change this, so that old files are not used
_CHANGES, _KEYS = "changes.arrow", "keys"
_WORTH_IT = 20  # times SMALLEST_KEPT; fewer changes are quick to group in SQL
_BATCH_ROWS, _MOST_KEYS, _MOST_MARKS = 1 << 22, 50_000_000, 1 << 29  # these bound the memory
_UNNUMBERED = ("[]", "FLOAT", "DOUBLE", "INTERVAL")  # Arrow does not compare these as DuckDB does

Kind = tuple[str, str, str]  # operation, cells, and the families sent


@dataclass(frozen=True)
class _Entry:
    kinds: list[Kind]  # the first is for a message that only adds to another's row change
    keys: int  # how many there are by its end


@dataclass(frozen=True)
class _Run:
    name: str
    shard: str
    epoch: Epoch

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.epoch.segments)


class Numbering:
    """Of the changes in a scope."""

    def __init__(self, scope: Scope, runs: Sequence[_Run], entries: Sequence[_Entry]) -> None:
        self._scope, self._view, self._size = scope, scope.view, entries[-1].keys
        self.keys = self._view.read(*(self._view.cache.path(run.name, _KEYS) for run in runs))
        self._runs = [
            (run, entry)
            for run, entry in zip(runs, entries, strict=True)
            if run.epoch.within(scope.after, scope.through).segments
        ]

    @classmethod
    def of(cls, scope: Scope, *, build: bool = False) -> "Numbering | None":
        """Without `build`, only where most of the table's changes are numbered already."""
        cache, slot = scope.view.cache, f"keys{_RULES}"
        changes = sum(segment.rows for _, epoch in scope.parts for segment in epoch.segments)
        if changes < _WORTH_IT * tallies.SMALLEST_KEPT or not (build or cache.has_any(slot)):
            return None
        whole, types = Scope(scope.view, scope.table), scope.key_heading.types
        if not types or whole.key_heading.types != types or any(type.endswith(_UNNUMBERED) for type in types.values()):
            return None
        runs = list(_runs(whole, slot))
        entries: list[_Entry] = []
        for run in runs:
            if not cache.is_local(run.name) or not (entry := cache.find(run.name, _Entry)):
                break
            entries.append(entry)
        done, rest = runs[: len(entries)], runs[len(entries) :]
        if not build and sum(run.rows for run in rest) * 4 > sum(run.rows for run in done):
            return None
        entries += _number(whole, done, rest) if rest else []
        return cls(scope, runs, entries) if runs and len(entries) == len(runs) else None

    def _changes(self) -> Iterator[tuple[_Run, list[Kind], int, NDArray[Any], NDArray[Any]]]:
        """Each run's kinds, where the scope begins in it, and from there each change's key and kind."""
        for run, entry in self._runs:
            ends = self._scope.after, self._scope.through
            start, stop = (changes_through(self._view.catalog, run.epoch.segments, seq) for seq in ends)
            keys, kinds = map(integers, self._view.cache.mapped(run.name, _CHANGES).get_batch(0).columns)
            yield run, entry.kinds, start, keys[start:stop], kinds[start:stop]

    def most_written(self, top: int) -> list[tuple[int | None, ...]]:
        """Each one's number, its writes, those by operation, and the time of the last. Ties go to the lower keys."""
        changes, writes = list(self._changes()), np.zeros(self._size, np.int32)
        for _, listed, _, keys, kinds in changes:
            counted = np.array([op in WRITES for op, _, _ in listed])
            every = counted[1:].all() and kinds.all()
            np.add.at(writes, keys if every else keys[counted.take(kinds)], np.int32(1))
        least = max(1, int(np.partition(writes, -top)[-top]) if top < self._size else 0)
        chosen, tied = np.flatnonzero(writes > least), np.flatnonzero(writes == least)
        chosen = np.concatenate([chosen, self._lowest(tied, top - len(chosen))])
        wanted = np.zeros(self._size, np.bool_)
        wanted[chosen] = True
        chosen = np.flatnonzero(wanted)
        counts, times = np.zeros((len(chosen), len(WRITES)), np.int64), np.full(len(chosen), NO_TIME)
        for run, listed, start, keys, kinds in reversed(changes):
            rows = np.flatnonzero(wanted.take(keys))
            ops = np.array([WRITES.index(op) if op in WRITES else -1 for op, _, _ in listed])[kinds[rows]]
            rows, ops = rows[ops >= 0], ops[ops >= 0]
            np.add.at(counts, (places := chosen.searchsorted(keys[rows]), ops), 1)
            if (times[places] < max(segment.last_ts or NO_TIME for segment in run.epoch.segments)).any():
                stamps = pa.concat_tables(self._view.catalog.read(each.path, [TS]) for each in run.epoch.segments)[0]
                np.maximum.at(times, places, micros_of(stamps.take(from_numpy(start + rows, pa.int64()))))
        found = zip(chosen.tolist(), counts.tolist(), times.tolist(), strict=True)
        return [(key, sum(each), *each, None if time == NO_TIME else time) for key, each, time in found]

    def _lowest(self, numbers: NDArray[np.int64], count: int) -> NDArray[Any]:
        if len(numbers) <= count:
            return numbers
        keys = self._view.arrow(f"SELECT * EXCLUDE ({KEY_NUMBER}) FROM {self.keys}").take(
            from_numpy(numbers, pa.int64())
        )
        lowest = self._view.from_arrow(keys.append_column(KEY_NUMBER, from_numpy(numbers, pa.int64())))
        return np.array([row[-1] for row in lowest.order("ALL").limit(count).fetchall()], np.int64)

    def keys_touched(self, groups: Mapping[tuple[str, int, Kind], frozenset[str]]) -> dict[str, int] | None:
        """For each name, the keys with a change that `groups` gives it, by shard, its version's start and kind."""
        rows = {names: row for row, names in enumerate(dict.fromkeys([frozenset[str](), *groups.values()]))}
        if len(rows) * self._size > _MOST_MARKS:
            return None
        marks = np.zeros((len(rows), self._size), np.bool_)
        for run, listed, _, keys, kinds in self._changes():
            names = (groups.get((run.shard, run.epoch.version.start, kind), frozenset()) for kind in listed)
            marks.ravel()[np.array([rows[each] * self._size for each in names]).take(kinds) + keys] = True
        return {
            name: int(np.count_nonzero(marks[[row for names, row in rows.items() if name in names]].any(axis=0)))
            for name in frozenset[str]().union(*rows)
        }


def _runs(whole: Scope, slot: str) -> Iterator[_Run]:
    chain = hashlib.sha256(repr((whole.table, whole.key_heading.types, whole.table in whole.view.shards)).encode())
    for _, (shard, epoch) in whole.keyed_parts():
        for run in runs_of(whole, epoch):
            chain.update(repr((shard, run.segments[-1].digest, whole.key_values(run))).encode())
            yield _Run(f"{slot}{run.segments[0].digest}-{chain.hexdigest()[:24]}", shard, run)


def _number(whole: Scope, done: Sequence[_Run], runs: Sequence[_Run]) -> Iterator[_Entry]:
    """Stop early if the keys outgrow memory."""
    view, paths = whole.view, [whole.view.cache.path(run.name, _KEYS) for run in done]
    known = [view.arrow(f"SELECT * EXCLUDE ({KEY_NUMBER}) FROM {view.read(*paths)}")] if paths else []
    while runs and (count := sum(map(len, known))) <= _MOST_KEYS:
        taken = max(1, sum(total <= max(_BATCH_ROWS, count) for total in accumulate(run.rows for run in runs)))
        batch, runs = runs[:taken], runs[taken:]
        loaded = [_load(whole, run) for run in batch]
        keys = [changes.drop_columns(["place", "kind"]) for changes in loaded]
        numbers = number_rows(pa.concat_tables(known + keys).columns)[count:]
        for run, changes, own in zip(batch, loaded, keys, strict=True):
            mine, numbers = numbers[: len(own)], numbers[len(own) :]
            highest = np.maximum.accumulate(np.append(count - 1, mine))
            fresh = np.flatnonzero(np.diff(highest))
            known.append(own.take(from_numpy(fresh, pa.int64())))
            count += len(fresh)
            numbered = known[-1].append_column(KEY_NUMBER, from_numpy(mine[fresh], pa.int64()))
            yield _save(whole, run, changes, mine, numbered, count)


def _load(whole: Scope, run: _Run) -> pa.Table:
    values = whole.key_values(run.epoch) + [quoting.text(run.shard)] * (whole.table in whole.view.shards)
    starts = [0, *accumulate(segment.rows for segment in run.epoch.segments)]
    rows = row_changes(whole, run.epoch, *values, f"{starts}[file_index::BIGINT + 1] + file_row_number")
    keys = ", ".join(f"v{index}" for index in range(len(values)))
    return whole.view.arrow(
        f"SELECT {keys}, v{len(values)} AS place, concat_ws(' ', {OP}, {CELLS}, _sent) AS kind FROM ({rows})"
    )


def _save(
    whole: Scope, run: _Run, changes: pa.Table, numbers: NDArray[np.int64], fresh: pa.Table, count: int
) -> _Entry:
    encoded = pc.dictionary_encode(changes["kind"]).combine_chunks()
    listed = [(op, cells, sent) for op, cells, sent in (kind.split(" ", 2) for kind in encoded.dictionary.to_pylist())]
    entry, places = _Entry([("", "", ""), *listed], count), integers(changes["place"].combine_chunks())
    keys, kinds = np.zeros(run.rows, np.int32), np.zeros(run.rows, np.min_scalar_type(len(listed)))
    keys[places], kinds[places] = numbers, integers(encoded.indices) + 1
    arrays = [from_numpy(each, pa.from_numpy_dtype(each.dtype)) for each in (keys, kinds)]
    batches = iter([pa.record_batch(arrays, ["key", "kind"])])
    with whole.view.catalog.reporting_failures():
        whole.view.cache.add(
            run.name, {_CHANGES: partial(write_batches, batches), _KEYS: partial(write_parquet, fresh)}, lambda: entry
        )
    return entry
