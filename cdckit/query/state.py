"""SQL for the rows that a table holds at a cut, given changes that carry whole rows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from cdckit.model.schema import Inherited, Version
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.cells import Cell, Epoch, Rows, carrier_back, carriers, named, select_as
from cdckit.query.checkpoints import resume
from cdckit.query.merging import with_carriers
from cdckit.query.net import apply, moves_of
from cdckit.query.view import View


def state(
    view: View, epochs: Sequence[Epoch], cut: int, unseen_until: int = 0, *, complete: bool = True, wanted: str = "true"
) -> Rows:
    """Work forwards from the generation's start, or from a checkpoint. `wanted` is as for `apply`."""
    rows = None
    if not unseen_until and (resumed := resume(view, epochs, cut)):
        rows, epochs = resumed
    steps: list[str] = []
    previous = epochs[0].version
    for stage in _stages(epochs):
        versions = [epoch.version for epoch in stage]
        if rows and previous is not versions[-1]:
            rows = rows.carried(carriers(versions if previous is versions[0] else [previous, *versions])[0])
        if moves := moves_of(view, *with_carriers(view, stage), (-1, cut), unseen_until=unseen_until):
            only = wanted if stage[-1] is epochs[-1] else "true"
            rows = apply(moves, rows, versions[-1].key, complete=complete, wanted=only)
        if rows and rows.cells:  # named, not nested: DuckDB limits how deep a query may go
            steps.append(f"stage{len(steps)} AS NOT MATERIALIZED ({rows.sql})")
            rows = Rows(f"FROM stage{len(steps) - 1}", rows.cells)
        else:
            rows = None
        previous = versions[-1]
    return Rows(f"WITH {', '.join(steps)} {rows.sql}", rows.cells) if rows else no_rows(previous)


def state_before(view: View, epochs: Sequence[Epoch], cut: int, snapshot: Epoch) -> Rows:
    """Work backwards from a snapshot, through the epochs that lead up to it, to a cut in the first of them."""
    versions = [epoch.version for epoch in (*epochs, snapshot)]
    *back, from_snapshot = (carrier_back(versions[: index + 1]) for index in range(len(versions)))
    seed = (state(view, [snapshot], NEVER) if snapshot.segments else no_rows(snapshot.version)).carried(from_snapshot)
    moves = moves_of(view, epochs, back, (cut, NEVER), backwards=True)
    key = versions[0].key if all(version.key == versions[0].key for version in versions) else ()
    return apply(moves, seed, key, complete=True) if moves else seed


def keeps_its_key(versions: Sequence[Version]) -> bool:
    """Whether one key tells rows apart in all of these consecutive versions."""
    key = versions[-1].key
    kept = all(c.inherited == Inherited.KEPT for version in versions[1:] for c in version.columns if c.id in key)
    return bool(key) and kept and all(version.key == key for version in versions)


def no_rows(version: Version) -> Rows:
    blank = {column.id: Cell(quoting.null(column.type)) for column in version.columns}
    return Rows(
        f"SELECT {', '.join([*select_as(blank, named([blank])), 'false AS stale'])} WHERE false", named([blank])
    )


def _stages(epochs: Sequence[Epoch]) -> Iterator[Sequence[Epoch]]:
    """Cut wherever the way to tell rows apart changes. Each stage starts from the rows that the one before left."""
    starts = [0]
    for index, (earlier, later) in enumerate(pairwise(epoch.version for epoch in epochs), 1):
        unknown = {column.id for column in later.columns if column.inherited == Inherited.UNKNOWN}
        if (opening := epochs[index - 1].segments) and all(set(segment.ops) == {"snapshot"} for segment in opening):
            unknown |= {earlier.columns[position].id for segment in opening for position in segment.lacking}
        if earlier.key != later.key or (unknown.intersection(later.key) if later.key else unknown):
            starts.append(index)
    return (epochs[start:stop] for start, stop in pairwise([*starts, len(epochs)]))
