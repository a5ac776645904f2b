"""A broker gives a key's messages in order, so a stored delete with no position precedes all that comes after it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT
from cdckit.model.timeline import STEPS
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.appending import Stored, among
from cdckit.sources.feeds.arrays import arrow, numbers, present, whole
from cdckit.sources.feeds.conforming import Conformer, identities
from cdckit.sources.feeds.placing import LATE_IN_COMMIT
from cdckit.store.segments import Segment

_GONE = -1


def overtaken(stored: Stored, segments: Sequence[Segment], rows: pa.Table, conformer: Conformer) -> dict[int, int]:
    """By receipt, the new commit of each delete that would otherwise undo one of these new rows.

    One that Debezium follows with a repeat has none: it is a repeat itself, or it will be sent again.
    """
    layout = conformer.layout
    keys, commits = identities(rows, layout), numbers(rows[COMMIT])
    late = (commits <= segments[-1].last // STEPS) & (numbers(rows[ms.ACTION]) != ms.ERASE)
    late[late] = among(keys[late], stored.erased(segments, layout))
    if not late.any():
        return {}
    firsts = dict(zip(keys[late][::-1].tolist(), commits[late][::-1].tolist(), strict=True))
    written, last_deletes = dict[int, int](), dict[int, tuple[int, int]]()
    for key, commit, receipt in stored.changes_of(segments, np.sort(keys[late]), layout):
        if receipt is None:
            written[key] = commit
            last_deletes.pop(key, None)
        else:
            last_deletes[key] = commit, receipt
    return {
        receipt: firsts[key] - 1 if is_new else _GONE
        for key, (commit, receipt) in last_deletes.items()
        if firsts[key] <= commit
        if (is_new := firsts[key] > written.get(key, -1)) or conformer.feed.kind == ms.DEBEZIUM
    }


def moved(messages: pa.Table, commits: Mapping[int, int]) -> pa.Table:
    if ms.RECEIPT not in messages.schema.names:
        return messages
    receipts, marks, orders = (numbers(messages[name]).copy() for name in (ms.RECEIPT, ms.MARK, ms.ORDER))
    theirs = present(whole(messages[ms.RECEIPT])) & np.isin(receipts, list(commits))
    marks[theirs], orders[theirs] = [commits[receipt] for receipt in receipts[theirs].tolist()], LATE_IN_COMMIT
    fields = {name: messages[name] for name in messages.schema.names} | {ms.MARK: arrow(marks), ms.ORDER: arrow(orders)}
    return pa.table(fields).filter(arrow(~theirs | (marks != _GONE)))
