"""From what each message says of its position to its commit."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.changes import TS, TXN_NUMBER
from cdckit.model.jit import Ints
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.appending import among
from cdckit.sources.feeds.arrays import Mask, arrow, digests, mask_of, numbers, present, starts_of, whole
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.messages import Ordering, Statement
from cdckit.sources.feeds.records import FILE_BITS
from cdckit.store.masking import Key, masked_receipts

FIELDS = (ms.MARK, ms.ORDER, ms.ACTION, TS, TXN_NUMBER)

_SKEW = 3600 * 10**6  # more than a connector's clock and its server's will differ by
# Fields of deletes that have no position, while they are placed.
IN_TURN = "_feed:in turn"  # see Channel
ORDERED = "_feed:ordered"  # its feed repeats messages only in their order, and to their end
SINCE = "_feed:since"  # the latest commit that it is known to follow
_SURE = 2**63 - 1
LATE_IN_COMMIT = 1 << 29  # the order of a delete that no message of its key came before


class Placer:
    """A PostgreSQL transaction that was open during a snapshot has earlier LSNs, or an earlier time, yet follows it."""

    def __init__(self, facts: Facts, table: str) -> None:
        self._ordering, self._times = facts.feed.ordering, dict[int, int]()
        self._settled = facts.table(table).settled_marks
        self.shifts = self._ordering in (Ordering.SEQUENCE, Ordering.TIME)
        tables = facts.tables.values() if self._ordering == Ordering.SEQUENCE else [facts.table(table)]
        for lsn, snapshot in (entry for each in tables for entry in each.snapshots.items() if self.shifts):
            self._times[lsn] = min(self._times.get(lsn, 2**63 - 1), snapshot.ts or 2**63 - 1)

    def stamp(self, last_ts: int | None) -> int:
        """Changes when a snapshot comes to light that may move changes up to this time."""
        near = sorted(entry for entry in self._times.items() if last_ts is None or entry[1] <= last_ts + _SKEW)
        return zlib.crc32(repr((near, sorted(self._settled.items()))).encode())

    def settle(self, batches: Iterable[pa.Table]) -> None:
        """After a restart, a transaction may name another commit as the one before it. The latest of them counts."""
        pairs = []
        for rows in (rows for rows in batches if TXN_NUMBER in rows.schema.names):
            known = present(whole(rows[TXN_NUMBER]))
            transactions, marks = _transactions(rows)[known], numbers(rows[ms.MARK])[known]
            pairs.append(np.stack([transactions, marks])[:, starts_of(transactions, marks)])
        transactions, marks = np.hstack([np.zeros((2, 0), np.int64), *pairs])
        order = np.argsort(transactions, kind="stable")
        transactions, marks = transactions[order], marks[order]
        for row in np.flatnonzero(~starts_of(transactions) & starts_of(marks)):
            transaction = int(transactions[row])
            self._settled[transaction] = max(self._settled.get(transaction, -1), *marks[row - 1 : row + 1].tolist())

    def of_snapshot(self, mark: int) -> int:
        return self._times[mark] if self._ordering == Ordering.TIME else mark

    def of_statement(self, statement: Statement) -> int:
        parts = (statement.mark, statement.order, ms.CREATE, statement.ts or -1)
        return int(self._commits(*(np.array([part]) for part in parts))[0])

    def of_rows(self, rows: pa.Table) -> Ints:
        marks, orders, actions, micros = (numbers(rows[name]) for name in FIELDS[:4])
        if not self.shifts:
            return marks
        if self._settled and TXN_NUMBER in rows.schema.names:
            transactions, settled = (arrow(np.array(part)) for part in zip(*self._settled.items(), strict=True))
            found = settled.take(pc.index_in(arrow(_transactions(rows)), transactions))
            marks = np.where(present(found) & (actions < ms.SNAPSHOT), numbers(found), marks)
        return self._commits(marks, orders, actions, np.where(present(whole(rows[TS])), micros, -1))

    def _commits(self, marks: Ints, orders: Ints, actions: Ints, micros: Ints) -> Ints:
        commits, scanned = np.where(marks < 0, orders, marks), actions == ms.SNAPSHOT
        for lsn, ts in self._times.items():
            later = orders >= lsn if self._ordering == Ordering.TIME else (orders >= lsn) | (micros >= ts)
            commits = np.where(later & ~scanned, np.maximum(commits, self.of_snapshot(lsn) + 1), commits)
            commits[scanned & (marks == lsn)] = self.of_snapshot(lsn)
        return commits


def _transactions(rows: pa.Table) -> Ints:
    """A number for each row's transaction. Ids wrap round, so the time goes in too."""
    return np.asarray(numbers(whole(rows[TS]).fill_null(0)) * 4099 + numbers(rows[TXN_NUMBER]))


def waiting(deletes: pa.Table, in_turn: bool, ordered: bool) -> pa.Table:
    for name, flag in ((IN_TURN, in_turn), (ORDERED, ordered)):
        deletes = deletes.append_column(name, arrow(np.full(len(deletes), flag)))
    return deletes


def unproven(placed: Iterable[pa.Table]) -> dict[int, tuple[int, int]]:
    """By receipt, the deletes that may be older than their place: the commit that each does follow, and its arrival."""
    found: dict[int, tuple[int, int]] = {}
    for rows in placed:
        receipts, since, marks, arrivals = (numbers(rows[name]) for name in (ms.RECEIPT, SINCE, ms.MARK, ms.ARRIVAL))
        found |= {int(receipts[row]): (int(since[row]), int(arrivals[row])) for row in np.flatnonzero(since < marks)}
    return found


def after_their_rows(
    deletes: Sequence[pa.Table],
    others: Iterable[pa.Table],
    key: Sequence[str],
    placer: Placer,
    stored_end: int | None,
    stored_receipts: Iterable[Ints],
    mask_key: Key | None,
) -> list[pa.Table]:
    """Give each delete that has no position the one just after the message for its key that arrived before it.

    One that was read before is left out, unless a message for its key now shows where it belongs.
    """

    def narrow(rows: pa.Table, commits: Ints) -> Ints:
        keys = digests([rows[name] for name in key], len(rows))
        return np.stack([keys, numbers(rows[ms.ARRIVAL]), commits, numbers(rows[ms.ORDER])])

    placed = [narrow(rows, placer.of_rows(rows)) for rows in others]
    keys, arrivals, commits, orders = np.hstack([*(narrow(rows, np.full(len(rows), -1)) for rows in deletes), *placed])
    order = np.lexsort((arrivals, keys))
    anchors = np.empty_like(order)
    anchors[order] = order[
        np.maximum.accumulate(np.where((commits >= 0)[order] | starts_of(keys[order]), np.arange(len(order)), 0))
    ]
    alone = commits[anchors] < 0
    fallback = np.full(len(order), stored_end or (int(commits[commits >= 0].min()) - 1 if placed else 1))
    # Input that overlaps the store may open with a delete, which must still come before its key's next message.
    starts = starts_of(keys[order])
    earliest = np.minimum.reduceat(np.where(commits >= 0, commits, 2**63 - 1)[order], np.flatnonzero(starts))
    fallback[order] = np.minimum(fallback, earliest[np.cumsum(starts) - 1] - 1)
    marks, orders = np.where(alone, fallback, commits[anchors]), np.where(alone, LATE_IN_COMMIT, orders[anchors] + 1)
    places = np.concatenate(
        [numbers(rows[ms.RECEIPT if ms.RECEIPT in rows.schema.names else ms.ARRIVAL]) for rows in deletes] or [keys[:0]]
    )
    count = len(places)
    receipts = digests([arrow(keys[:count].copy()), arrow(places)], count) & -2
    receipts = numbers(masked_receipts(arrow(receipts), mask_key)) if mask_key else receipts
    apart = alone | (arrivals[anchors] >> FILE_BITS != arrivals >> FILE_BITS)
    best = np.lexsort((arrivals[:count], apart[:count], receipts))
    new = np.zeros(count, np.bool_)
    new[best[starts_of(receipts[best])]] = True
    new &= ~(alone[:count] & among(receipts, stored_receipts))
    in_turn, ordered = (np.concatenate([mask_of(rows[f]) for rows in deletes] or [new]) for f in (IN_TURN, ORDERED))
    since, rewound = _evidence(keys, arrivals, commits, orders, anchors, order)
    new &= ~(rewound[:count] & ordered)
    since = np.where((in_turn | ~apart[:count]) & ~rewound[:count], _SURE, since[:count])
    np.maximum.at(best_since := np.full(len(order), -1), anchors[:count], np.where(alone[:count], -1, since))
    since = np.maximum(since, best_since[anchors[:count]])  # those after one message are one delete
    found, start = [], 0
    for rows in deletes:
        mine, start = slice(start, start + len(rows)), start + len(rows)
        fields = {name: rows[name] for name in rows.schema.names}
        fields |= {ms.MARK: arrow(marks[mine]), ms.ORDER: arrow(orders[mine]), ms.RECEIPT: arrow(receipts[mine])}
        found.append(pa.table(fields | {SINCE: arrow(since[mine])}).filter(arrow(new[mine])))
    return found


def _evidence(
    keys: Ints, arrivals: Ints, commits: Ints, orders: Ints, anchors: Ints, by_key: Ints
) -> tuple[Ints, Mask]:
    """For deletes: the commit that each is known to follow, and whether its file then goes back for its key."""
    files, placed, count = arrivals >> FILE_BITS, commits >= 0, len(keys)
    earlier, later, by_arrival = np.empty_like(keys), np.empty_like(keys), np.argsort(arrivals)
    earlier[by_arrival] = by_arrival[np.maximum.accumulate(np.where(placed[by_arrival], np.arange(count), 0))]
    later[by_key] = by_key[np.minimum.accumulate(np.where(placed[by_key], np.arange(count), count - 1)[::-1])[::-1]]
    goes_on = placed[later] & (keys[later] == keys)
    tied = (commits[later] == commits[anchors]) & (orders[later] <= orders[anchors])
    back = goes_on & ((commits[later] < commits[anchors]) | tied)
    since = np.where(files[earlier] == files, commits[earlier], -1)
    return np.where(goes_on & ~back, _SURE, since), back & (files[later] == files)
