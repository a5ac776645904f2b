"""Look things up in stored segments, so that a small capture need not rewrite large ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT
from cdckit.model.jit import Ints
from cdckit.model.timeline import STEPS
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import Mask, arrow, digests, numbers, whole
from cdckit.sources.feeds.conforming import Conformer, identities, is_unordered
from cdckit.sources.feeds.layout import Layout
from cdckit.sources.feeds.nodes import Malformed
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_Found = TypeVar("_Found")


class _Ending(NamedTuple):
    """A segment's rows of its last commit."""

    order: int  # of the last
    places: Ints  # sorted
    versions: Ints  # the same, with each row's shape


class Stored:
    """Of one table. What was read of a segment is kept for as long as it is of use."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._known: dict[str, dict[str, Any]] = {}

    def _each(self, topic: str, segments: Iterable[Segment], read: Callable[[Segment], _Found]) -> list[_Found]:
        known = self._known.get(topic, {})
        self._known[topic] = {each.path: known[each.path] if each.path in known else read(each) for each in segments}
        return list(self._known[topic].values())

    def behind(self, segments: Sequence[Segment], rows: pa.Table, conformer: Conformer) -> Mask | None:
        """Which of these rows can follow the segments, which end in the rows' first commit. The rest are repeats.

        None if some belong among the stored ones. A scan has no order of its own, so its rows may always follow.
        """

        def read(segment: Segment) -> _Ending:
            stored = conformer.reopen(self._writer.read(segment))
            stored = stored[int(np.searchsorted(numbers(stored[COMMIT]), segment.last // STEPS)) :]
            return _Ending(int(numbers(stored[ms.ORDER]).max()), *map(np.sort, _fingerprints(stored, conformer)))

        endings = self._each("endings", segments, read)
        orders, last = numbers(rows[ms.ORDER]), max(ending.order for ending in endings)
        later = (numbers(rows[COMMIT]) > segments[-1].last // STEPS) | (orders > last)
        unordered = ~later & is_unordered(conformer.feed, numbers(rows[ms.ACTION]))
        places, versions = _fingerprints(rows, conformer)
        new = later | (unordered & (orders == last) & ~among(places, (ending.places for ending in endings)))
        repeats = unordered & bool(conformer.layout.key) & among(versions, (ending.versions for ending in endings))
        return new if (new | repeats).all() else None

    def forget_endings(self) -> None:
        self._known.pop("endings", None)

    def receipts(self, segments: Iterable[Segment]) -> dict[str, Ints]:
        """By path and sorted, of the deletes that came with no position."""

        def read(segment: Segment) -> Ints:
            return np.sort(numbers(whole(self._writer.read(segment, [ms.RECEIPT])[ms.RECEIPT]).drop_null()))

        holders = [segment for segment in segments if ms.RECEIPT in segment.fields]
        return dict(zip((segment.path for segment in holders), self._each("receipts", holders, read), strict=True))

    def _history(self, segment: Segment, layout: Layout) -> tuple[Ints, Ints, Mask]:
        """Each change's key and commit, and whether it is a delete that tells nothing more."""
        rows = self._writer.read(segment, [COMMIT, ms.ACTION, *(layout.fields[name].value for name in layout.key)])
        return identities(rows, layout), numbers(rows[COMMIT]), numbers(rows[ms.ACTION]) == ms.ERASE

    def erased(self, segments: Iterable[Segment], layout: Layout) -> list[Ints]:
        def read(segment: Segment) -> Ints:
            keys, _, erases = self._history(segment, layout)
            return np.sort(keys[erases])

        return self._each("erasures", (segment for segment in segments if ms.RECEIPT in segment.fields), read)

    def changes_of(
        self, segments: Sequence[Segment], wanted: Ints, layout: Layout
    ) -> Iterator[tuple[int, int, int | None]]:
        """In order, for these few sorted keys: the key, the commit and, of a delete with no position, the receipt."""
        for segment in segments if len(wanted) else ():
            keys, commits, erases = self._history(segment, layout)
            receipts = self._writer.read(segment, [ms.RECEIPT])[ms.RECEIPT] if ms.RECEIPT in segment.fields else None
            for row in np.flatnonzero(among(keys, [wanted])).tolist():
                yield int(keys[row]), int(commits[row]), receipts[row].as_py() if receipts and erases[row] else None

    def refuse_repeats(
        self, segments: Sequence[Segment], unproven: Mapping[int, tuple[int, int]], layout: Layout
    ) -> None:
        """A delete that may be older than its row, which was deleted once before, is as likely that one over again."""
        erased = np.sort(np.concatenate([np.zeros(0, np.int64), *self.erased(segments, layout)]))
        twice = erased[1:][erased[1:] == erased[:-1]]
        once, written = set[int](), dict[int, int]()
        for key, commit, receipt in self.changes_of(segments, twice, layout):
            if receipt is None:
                written[key] = commit
                continue
            since, arrival = unproven.get(receipt, (2**63, 0))
            if written.pop(key, -1) > since and key in once:
                problem = "this tombstone may delete a row that was inserted again, or repeat the one before that"
                remedy = "Save it with its Kafka partition and offset, or in one file with its key's other events."
                raise Malformed(problem, arrival, remedy)
            once.add(key)

    def already_erased(self, segments: Sequence[Segment], deletes: pa.Table, conformer: Conformer) -> Mask:
        """The deletes whose row, when they come, was last deleted by one with no position."""
        layout = conformer.layout
        wanted, limits = identities(deletes, layout), numbers(deletes[COMMIT])
        erased = self.erased(segments, layout)
        waiting, found = among(wanted, erased), np.zeros(len(deletes), np.bool_)
        for segment in reversed(segments):
            if not waiting.any():
                break
            keys, commits, erases = self._history(segment, layout)
            asked = np.flatnonzero(waiting)[np.argsort(wanted[waiting])]
            rows = np.flatnonzero(among(keys, [wanted[asked]]))
            theirs = asked[np.searchsorted(wanted[asked], keys[rows])]
            rows, theirs = (each[commits[rows] <= limits[theirs]] for each in (rows, theirs))
            found[theirs], waiting[theirs] = erases[rows], False  # the last row of each key is assigned last
        return found


def among(values: Ints, sorted_arrays: Iterable[Ints]) -> Mask:
    found = np.zeros(len(values), np.bool_)
    for each in (each for each in sorted_arrays if len(each)):
        found |= each[np.searchsorted(each, values) % len(each)] == values
    return found


def _fingerprints(rows: pa.Table, conformer: Conformer) -> tuple[Ints, Ints]:
    sent = [] if conformer.layout.key else [name for name in (ms.EMITTED,) if name in rows.schema.names]
    places = digests([rows[name] for name in (ms.ORDER, ms.TIE, ms.ROW, *sent)], len(rows))
    return places, digests([arrow(places), rows[ms.SHAPE]], len(rows))
