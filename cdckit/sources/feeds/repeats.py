"""Put messages in order and drop those that were delivered again.

A position is usually enough for both. It is not where PostgreSQL's COPY, a compressed MySQL transaction or a
YugabyteDB slot gives many events one position: these go by when they were sent, and then by arrival.
"""

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT
from cdckit.model.jit import Ints
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import Mask, arrow, numbers, present, sort_order, starts_of, whole
from cdckit.sources.feeds.conforming import Conformer, contents, identities, is_unordered
from cdckit.sources.feeds.layout import Layout
from cdckit.sources.feeds.messages import Dialect, Feed
from cdckit.sources.feeds.records import FILE_BITS

POSITION = (COMMIT, ms.ORDER, ms.TIE)  # what a batch may be cut between

_ONE_DELIVERY = 100_000  # microseconds; equal events sent further apart than this are one event and its repeat


def arrange(rows: pa.Table, conformer: Conformer, *apart: str) -> pa.Table:
    """Rows that differ in the fields `apart` have nothing to do with each other."""
    feed, layout = conformer.feed, conformer.layout
    keys = [numbers(rows[name]) for name in (*apart, *POSITION, ms.ROW)]
    order = sort_order(keys)
    keys = keys if order is None else [key[order] for key in keys]
    slots = starts_of(*keys)
    if not slots.all():
        order = np.arange(len(rows)) if order is None else order
        if feed.kind == ms.CHANGEFEED:
            # A backfill may also send a row in its old shape, which says less.
            widths = np.array([len(shape.columns) for shape in conformer.table.shapes])[numbers(rows[ms.SHAPE])[order]]
            widest = sort_order([np.cumsum(slots), -widths])
            order = (order if widest is None else order[widest])[slots]
        else:
            order = _settle(rows, order, slots, np.cumsum(starts_of(*keys[:-2])), feed, layout)
    return rows if order is None else rows.take(arrow(order))


def _settle(rows: pa.Table, order: Ints, slots: Mask, places: Ints, feed: Feed, layout: Layout) -> Ints:
    """`slots` marks each new position in the order, and `places` numbers the positions less their row."""
    all_actions, all_emitted, all_arrivals = (numbers(rows[name]) for name in (ms.ACTION, ms.EMITTED, ms.ARRIVAL))
    shared = np.flatnonzero(~(slots & np.roll(slots, -1)))
    tied, slot, place = order[shared], np.cumsum(slots)[shared], places[shared]
    subset = rows.take(arrow(tied))
    content = np.where(is_unordered(feed, all_actions[tied]), 0, contents(subset, layout))
    arrivals, creates = all_arrivals[tied], all_actions[tied] == ms.CREATE
    files = arrivals >> FILE_BITS
    if ms.RECEIPT in rows.schema.names:  # a Kafka topic is one file, in however many captures it is read
        by_offset = present(whole(subset[ms.RECEIPT])) & (all_actions[tied] == ms.SNAPSHOT)
        files, arrivals = np.where(by_offset, -2, files), np.where(by_offset, numbers(subset[ms.RECEIPT]), arrivals)
    within = np.lexsort((-arrivals, files, all_emitted[tied], content, creates, slot))
    tied, content, key = tied[within], content[within], identities(subset, layout)[within]
    actions, emitted, files = all_actions[tied], all_emitted[tied], files[within]

    keep = first = starts_of(slot, content, actions == ms.CREATE)
    one, other = np.flatnonzero(first)[:-1], np.flatnonzero(first)[1:]
    rivals = slot[one] == slot[other]
    key_update = (actions[one] == ms.DELETE) & (actions[other] == ms.CREATE) & (key[one] != key[other])
    if not layout.key:
        key_update &= content[one] != content[other] + 1  # equal rows: see `contents`

    def among(chosen: Ints) -> Mask:
        return np.bincount(chosen, minlength=places[-1] + 1) > 0

    disputed, shared_by_two = among(place[other[rivals & ~key_update]]), among(place[other[rivals]])

    copied = (actions == ms.CREATE) & (not layout.key) & (feed.dialect == Dialect.POSTGRES)
    anew = starts_of(slot, content, emitted)
    soon = emitted - emitted[_last(first)] < _ONE_DELIVERY
    keep = keep | (anew & soon & (disputed[place] | copied) & (actions < ms.SNAPSHOT))
    if not layout.key:  # equal rows of a snapshot are as many as one file shows
        records = np.cumsum(starts_of(arrivals[within]) | (files != -2))
        occurrence = records - records[_last(anew | starts_of(files))]
        distinct = np.zeros(len(tied), np.bool_)
        distinct[np.unique(np.cumsum(anew) << 32 | occurrence, return_index=True)[1]] = True
        keep |= distinct & (actions == ms.SNAPSHOT)

    order, kept = order.copy(), np.ones(len(order), np.bool_)
    order[shared], kept[shared] = tied, keep
    order, left = order[kept], places[kept]
    # A delete and an insert that were sent out of their rows' order are two statements, not a key update.
    disputed |= shared_by_two & among(left[1:][(left[1:] == left[:-1]) & (np.diff(all_emitted[order]) < 0)])
    again = np.flatnonzero((disputed & among(left[all_actions[order] != ms.CREATE]))[left])
    order[again] = order[again][np.lexsort((all_arrivals[order[again]], all_emitted[order[again]], left[again]))]
    return order


def _last(marked: Mask) -> Ints:
    """For each row, the nearest marked one at or before it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))
