"""The store's own bookkeeping, as queries."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence

from cdckit.model.points import show_time
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.as_of import span_of
from cdckit.query.view import View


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
    for name, bearers in view.named.items():
        life, version = bearers[-1]
        segments = view.segments(life.source, name)
        times = [ts for segment in segments for ts in (segment.first_ts, segment.last_ts) if ts is not None]
        status = "dropped" if version.end < NEVER else "incomplete" if life.doubts_at(NEVER - 1) else "complete"
        counts = (len(version.visible), version.key_names, sum(segment.rows for segment in segments))
        rows.append((name, *counts, min(times, default=None), max(times, default=None), status, life.source.label))
    types = {"table": "VARCHAR", "columns": "INTEGER", "key": "VARCHAR[]", "changes": "BIGINT"}
    types |= {"first_change": "TIMESTAMPTZ", "last_change": "TIMESTAMPTZ", "history": "VARCHAR", "source": "VARCHAR"}
    return listing(types, rows)


def about(view: View, name: str) -> list[str]:
    """A few sentences on what the store holds of a table."""
    life = view.named[name][-1][0]
    segments, ops = view.segments(life.source, name), Counter[str]()
    for segment in segments:
        ops.update(segment.ops)
    counts = ", ".join(f"{count:,} {op}{'s' * (count != 1)}" for op, count in ops.items())
    times = segments and f"{counts}, from {show_time(segments[0].first_ts)} to {show_time(segments[-1].last_ts)}."
    return [times or "No changes.", *(f"Incomplete {span_of(life.source, d)}: {d.cause}." for d in life.doubts[:5])]
