"""Follow erased rows from key to key, through changes that are known only by the digests of their keys."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdckit.model.changes import CLEAR, DELETE, INSERT
from cdckit.model.timeline import NEVER, Source, seq_of
from cdckit.store.rules import Stay

Digests = NDArray[np.uint64]


class Keyed(NamedTuple):
    """A segment's changes."""

    commits: NDArray[np.int64]
    steps: NDArray[np.int64]
    ops: NDArray[np.int8]
    before: Digests
    after: Digests
    leaves: NDArray[np.bool_]  # it takes its row away
    copy: bool  # an insert in this table is of a row that the original has already


def widened(source: Source, start: int, end: int) -> tuple[int, int]:
    """To whole transactions, for a feed: it numbers the steps of one anew whenever it merges."""
    if not source.assumed:
        return start, end
    return start - start % source.unit, min(end - end % source.unit + source.unit - 1, NEVER)


class Trail:
    """It adds to the stays that it is given, and changes them."""

    def __init__(self, source: Source, stays: list[Stay]) -> None:
        self._source, self._all = source, stays
        self._stays: dict[int, list[Stay]] = defaultdict(list)
        for stay in stays:
            self._stays[stay.key].append(stay)
        self.added: list[Stay] = []

    def _at(self, key: int, seq: int) -> Stay | None:
        return next((stay for stay in self._stays.get(key, ()) if stay.start <= seq <= stay.end), None)

    def _add(self, stay: Stay) -> Stay:
        for stays in (self._all, self.added, self._stays[stay.key]):
            stays.append(stay)
        return stay

    def _hits(self, changes: Keyed, rows: NDArray[np.int64]) -> Iterator[tuple[int, int, int, int]]:
        """Those of the rows that have a key of some stay, even of one added meanwhile, with their seqs and keys."""
        while len(rows):
            keys, waiting, rows = np.array(list(self._stays), np.uint64), rows, rows[:0]
            for turn in np.flatnonzero(np.isin(changes.before[waiting], keys) | np.isin(changes.after[waiting], keys)):
                row = int(waiting[turn])
                seq = seq_of(changes.commits[row], changes.steps[row])
                yield row, seq, int(changes.before[row]), int(changes.after[row])
                if len(self._stays) > len(keys):
                    rows = waiting[turn + 1 :]
                    break

    def back(self, changes: Keyed) -> None:
        """Input from before an erasure may show the keys that a row had earlier still, and when it got them."""
        unit = self._source.unit
        for row, seq, old, new in self._hits(changes, np.arange(len(changes.ops))[::-1]):
            stay = self._at(new, seq)
            if stay and old != new and seq <= stay.erased_at and not self._at(old, seq - 1):
                end = widened(self._source, 0, seq - 1)[1]
                self._add(Stay(old, 0, end, stay.erased_at, referenced=stay.referenced))
            held = stay or self._at(old, seq)
            if not held or held.asked or held.start or changes.copy:
                continue
            if stay and (old != new or changes.ops[row] == INSERT):
                held.start = widened(self._source, seq, seq)[0]
            elif (changes.leaves[row] or not stay) and seq // unit < held.end // unit:  # a row that had the key before
                held.start = widened(self._source, seq, seq)[1] + 1

    def forward(self, changes: Keyed) -> dict[int, Stay]:
        """The changes to erased rows, by their number."""
        found = {}
        for row, seq, old, new in self._hits(changes, np.arange(len(changes.ops))):
            if old != new:
                stay = self._move(seq, old, new)
            elif (stay := self._at(new, seq)) and not changes.copy and seq > stay.seen:
                stay = self._change(stay, seq, int(changes.ops[row]), bool(changes.leaves[row]))
            if stay:
                found[row] = stay
        return found

    def _change(self, stay: Stay, seq: int, op: int, leaves: bool) -> Stay | None:
        began = seq - seq % self._source.unit  # a delete and an insert in one transaction replace a row's values
        if began > max(stay.erased_at, stay.seen) and (op == INSERT or (stay.vacant and op not in (DELETE, CLEAR))):
            stay.end = began - 1
            return None
        stay.seen, stay.vacant = seq, leaves or (stay.vacant and op == CLEAR)
        return stay

    def _move(self, seq: int, old: int, new: int) -> Stay | None:
        left, reached = self._at(old, seq), self._at(new, seq)
        if left and seq > left.seen:
            left.seen, left.vacant = seq, True
        if left and not reached:
            reached = self._add(Stay(new, *widened(self._source, seq, NEVER), seq, referenced=left.referenced))
        if reached and seq > reached.seen:
            if not left and seq > reached.erased_at:
                reached.end = seq - 1
                return None
            reached.seen, reached.vacant = seq, False
        return reached
