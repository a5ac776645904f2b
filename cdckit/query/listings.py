"""The store's own bookkeeping, as queries."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from cdckit.model.points import Point, show_position, show_time
from cdckit.model.summary import counted
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.as_of import span_of
from cdckit.query.cuts import span_between
from cdckit.query.view import View
from cdckit.store.segments import Segment


def listing(types: dict[str, str], rows: Iterable[Sequence[object]]) -> str:
    """Rows of plain values. They travel as one JSON text, which DuckDB reads far quicker than a long VALUES list."""
    plain = {name: "BIGINT" if type == "TIMESTAMPTZ" else type for name, type in types.items()}
    data, shape = json.dumps([dict(zip(types, row, strict=True)) for row in rows]), json.dumps([plain])
    selected = (f'make_timestamptz("{n}") AS "{n}"' if t == "TIMESTAMPTZ" else f'"{n}"' for n, t in types.items())
    return (
        f"SELECT {', '.join(selected)} FROM (SELECT unnest(from_json({quoting.text(data)}, '{shape}'), max_depth := 2))"
    )


def tables(view: View) -> str:
    rows = []
    for name in view.tables:
        (life, version), segments = view.latest(name), _segments(view, name)
        current = [view.named[member][-1] for member in view.members(name)]
        doubted = any(each.doubts_at(NEVER - 1) for each, _ in current)
        status = (
            "dropped"
            if version.end < NEVER
            else "incomplete"
            if doubted
            else "assumed"
            if life.source.assumed
            else "complete"
        )
        counts = (len(version.visible), version.key_names, sum(segment.rows for segment in segments))
        rows.append((name, *counts, *_times(segments), status, life.source.label))
    types = {"table": "VARCHAR", "columns": "INTEGER", "key": "VARCHAR[]", "changes": "BIGINT"}
    types |= {"first_change": "TIMESTAMPTZ", "last_change": "TIMESTAMPTZ", "history": "VARCHAR", "source": "VARCHAR"}
    return listing(types, rows)


def schema_changes(view: View, since: Point | None = None, until: Point | None = None) -> str:
    spans = {source.id: span_between(view, source, since, until) for source in view.contents.sources.values()}
    rows = [
        (c.ts, c.table, c.kind, c.statement, c.txn, show_position(source, c.seq), source.label)
        for source in view.contents.sources.values()
        for c in sorted(source.schema_changes, key=lambda change: change.seq)
        if spans[source.id][0] < c.seq <= spans[source.id][1]
    ]
    texts = dict.fromkeys(("table", "kind", "statement", "_txn", "_position", "source"), "VARCHAR")
    return listing({"_ts": "TIMESTAMPTZ", **texts}, rows)


def about(view: View, name: str) -> list[str]:
    """A few sentences on what the store holds of a table."""
    life, segments, ops = view.latest(name)[0], _segments(view, name), Counter[str]()
    for segment in segments:
        ops.update(segment.ops)
    counts, (first, last) = ", ".join(counted(count, op) for op, count in ops.items()), _times(segments)
    held = (counts or "No changes") + ("" if first is None else f", from {show_time(first)} to {show_time(last)}")
    doubts = [doubt for doubt in life.doubts if doubt.end > 1]  # seq 0 is before every change
    return [f"{held}.", *(f"Incomplete {span_of(life.source, doubt)}: {doubt.cause}." for doubt in doubts[:5])]


def _segments(view: View, name: str) -> list[Segment]:
    return [segment for member in view.members(name) for segment in view.segments(view.source_of(name), member)]


def _times(segments: list[Segment]) -> tuple[int | None, int | None]:
    times = [ts for segment in segments for ts in (segment.first_ts, segment.last_ts) if ts is not None]
    return min(times, default=None), max(times, default=None)
