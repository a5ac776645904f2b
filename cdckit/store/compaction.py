"""Merge runs of small segments, since opening a file costs as much as reading thousands of rows."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from cdckit.model.timeline import Source
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_FULL_ROWS, _FULL_BYTES = 400_000, 16 << 20


def compact(writer: Writer) -> int:
    """Return how many fewer files there are. Each source is one commit."""
    contents, saved = writer.catalog.contents(), 0
    for source in contents.sources.values():
        runs = [
            run
            for (owner, table), segments in contents.segments.items()
            if owner == source.id
            for run in _runs(segments, _barriers(source, table))
        ]
        if fewer := sum(len(run) - 1 for run in runs):
            merged = [run[0] if len(run) == 1 else writer.merge(run) for run in runs]
            writer.commit(source, writer.catalog.state(source.id), merged)
            saved += fewer
    return saved


def _barriers(source: Source, table: str) -> list[int]:
    """What is learnt later may start a new version at any of these, so no file may span one."""
    ids = {version.table_id for version in source.versions if version.name == table}
    seqs = {version.start for version in source.versions if version.name == table}
    seqs |= {change.seq for change in source.schema_changes if change.table_id in ids}
    return sorted(seqs | {span.start for span in source.spans})


def _runs(segments: Sequence[Segment], barriers: list[int]) -> Iterator[list[Segment]]:
    def kind(segment: Segment) -> object:
        return segment.note, "snapshot" in segment.ops, bisect_right(barriers, segment.first)

    run: list[Segment] = []
    rows = size = 0
    for segment in segments:
        rows, size = rows + segment.rows, size + segment.size
        if run and (kind(segment) != kind(run[0]) or rows > _FULL_ROWS or size > _FULL_BYTES):
            yield run
            run, rows, size = [], segment.rows, segment.size
        run.append(segment)
    yield run
