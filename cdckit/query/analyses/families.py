"""SQL for the writes to each column family."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from cdckit.model.changes import CELLS, OP
from cdckit.model.points import Point
from cdckit.query.analyses.layouts import Layout, families_written, layout_of, named_families
from cdckit.query.analyses.numbering import Numbering
from cdckit.query.analyses.operations import keyed_writes
from cdckit.query.analyses.scope import Bucket, Scope
from cdckit.query.analyses.tallies import COPIES, WRITES
from cdckit.query.analyses.workload import Kind, workload
from cdckit.query.listings import listing
from cdckit.query.shards import SHARD
from cdckit.query.view import View


def families(
    view: View, table: str, since: Point | None = None, until: Point | None = None, count_rows: bool = True
) -> str:
    scope = Scope(view, table, since, until)
    layout, counts, sizes = layout_of(scope), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    writes = list(_writes(scope, layout))
    for kind, family in writes:
        counts[family, kind.op] += kind.rows
        sizes[family, kind.op] += kind.bytes_in(layout[family])
    totals = {family: sum(counts[family, op] for op in WRITES) for family in layout}
    countable = count_rows and bool(scope.key(scope.latest))
    touched, everything = _rows_touched(scope, writes) if countable else {}, sum(totals.values())
    rows = [
        (
            *(family, columns, totals[family], round(totals[family] / everything, 4) if everything else None),
            *(touched.get(family, 0) if countable else None, sum(sizes[family, op] for op in WRITES)),
            *(tally[family, op] for ops in (WRITES, COPIES) for tally in (counts, sizes) for op in ops),
        )
        for family, columns in layout.items()
    ]
    numbers = ["rows_touched", "bytes", *(f"{op}{unit}" for unit in ("s", "_bytes") for op in WRITES)]
    numbers += [f"{op}_{unit}" for unit in ("rows", "bytes") for op in COPIES]
    types = {"family": "VARCHAR", "columns": "VARCHAR[]", "writes": "BIGINT", "share": "DOUBLE"}
    return listing(types | dict.fromkeys(numbers, "BIGINT"), rows)


def family_writes(
    view: View, table: str, since: Point | None = None, until: Point | None = None, bucket: Bucket = None
) -> str:
    scope = Scope(view, table, since, until)
    layout, width = layout_of(scope), scope.bucket_width(bucket)
    counts, sizes = Counter[tuple[int | None, str, str]](), Counter[tuple[int | None, str, str]]()
    for kind, family in _writes(scope, layout, width):
        counts[kind.bucket, family, kind.op] += kind.rows
        sizes[kind.bucket, family, kind.op] += kind.bytes_in(layout[family])
    rows = [
        (start, None if start is None else start + width, family, op, count, sizes[start, family, op])
        for (start, family, op), count in counts.items()
    ]
    types = {"bucket_start": "TIMESTAMPTZ", "bucket_end": "TIMESTAMPTZ", "family": "VARCHAR", OP: "VARCHAR"}
    return f"FROM ({listing(types | {'writes': 'BIGINT', 'bytes': 'BIGINT'}, rows)}) ORDER BY ALL"


def _writes(scope: Scope, layout: Layout, width: int | None = None) -> Iterator[tuple[Kind, str]]:
    """The source's messages tell which of its own families were written. For others, the changed columns do."""
    own = not named_families(scope)
    for kind in workload(scope, width):
        sent = [family for family in kind.families_sent if own and family in layout]
        yield from ((kind, family) for family in sent or families_written(kind, layout))


def _rows_touched(scope: Scope, writes: list[tuple[Kind, str]]) -> dict[str, int]:
    if numbering := Numbering.of(scope):
        groups: dict[tuple[str, int, tuple[str, str, str]], frozenset[str]] = defaultdict(frozenset)
        for kind, family in (write for write in writes if write[0].op in WRITES):
            shard, epoch = scope.parts[kind.part]
            groups[shard, epoch.version.start, (kind.op, kind.cells, kind.sent)] |= {family}
        if (touched := numbering.keys_touched(groups)) is not None:
            return touched
    types = {"part": "INTEGER", OP: "VARCHAR", CELLS: "VARCHAR", "_sent": "VARCHAR"}
    kinds = listing(types | {"family": "VARCHAR"}, ((k.part, k.op, k.cells, k.sent, family) for k, family in writes))
    key = [f"v{index}" for index in range(len(scope.key(scope.latest)))] + [SHARD] * (scope.table in scope.view.shards)
    joined = f"({keyed_writes(scope)}) JOIN ({kinds}) USING ({', '.join(types)})"
    rows = f"SELECT DISTINCT family, {', '.join(key)} FROM {joined}"
    return dict(scope.view.fetch(f"SELECT family, count(*) FROM ({rows}) GROUP BY family"))
