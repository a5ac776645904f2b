"""Merge runs of small segments, since opening a file costs as much as reading thousands of rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cdckit.model.timeline import Source
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_FULL_ROWS, _FULL_BYTES = 400_000, 16 << 20
_FILE_ROWS = 2_000  # that cost as much to read as opening a file does
_FEWEST_MERGED, _UNSETTLED = 5, 2


def compact(writer: Writer, *, gradually: bool = False) -> int:
    """Return how many fewer files there are. Each source is one commit.

    `gradually` is for a store that keeps growing: a change is rewritten only a few times, and few files remain.
    """
    contents, saved = writer.catalog.contents(), 0
    for source in contents.sources.values():
        runs: list[list[Segment]] = []
        barriers = _barriers(source)
        for (owner, table), segments in contents.segments.items():
            if owner == source.id:
                *closed, last = _runs(segments, barriers[table])
                runs += [*closed, *(_tiers(last) if gradually else [last])]
        if fewer := sum(len(run) - 1 for run in runs):
            merged = [run[0] if len(run) == 1 else writer.merge(run) for run in runs]
            writer.commit(source, writer.catalog.stored_state(source.id), merged)
            saved += fewer
    return saved


def _tiers(run: list[Segment]) -> list[list[Segment]]:
    """Merge the newest files once there are a few, back to the last that they outweigh.

    The very newest stay out of a large merge, since input that is a little late would have it rewritten at once.
    """
    weights, alone = [segment.rows + _FILE_ROWS for segment in run], [[segment] for segment in run]
    for start in range(len(run) - _FEWEST_MERGED + 1):
        if weights[start] <= sum(weights[start + 1 :]):
            stop = len(run) - _UNSETTLED * (sum(segment.rows for segment in run[start:]) > _FEWEST_MERGED * _FILE_ROWS)
            return [*alone[:start], run[start:stop], *alone[stop:]]
    return alone


def _barriers(source: Source) -> dict[str, list[int]]:
    """By table. What is learnt later may start a new version at any of these, so no file may span one."""
    changes, spans = defaultdict(list), [span.start for span in source.spans]
    for change in source.schema_changes:
        changes[change.table_id].append(change.seq)
    seqs: dict[str, set[int]] = defaultdict(set)
    for version in source.versions:
        seqs[version.name].update((version.start, *changes[version.table_id]))
    return defaultdict(lambda: sorted(spans), {name: sorted(each.union(spans)) for name, each in seqs.items()})


def _runs(segments: Sequence[Segment], barriers: list[int]) -> Iterator[list[Segment]]:
    def kind(segment: Segment) -> object:
        return segment.kind, "snapshot" in segment.ops, bisect_right(barriers, segment.first)

    run: list[Segment] = []
    rows = size = 0
    for segment in segments:
        rows, size = rows + segment.rows, size + segment.size
        if run and (kind(segment) != kind(run[0]) or rows > _FULL_ROWS or size > _FULL_BYTES):
            yield run
            run, rows, size = [], segment.rows, segment.size
        run.append(segment)
    yield run
