"""SQL for the list of transactions."""

from collections.abc import Iterator

from cdckit.model import changes as model
from cdckit.model.changes import COMMIT, OP, STEP, TS
from cdckit.model.points import Point
from cdckit.model.timeline import STEPS, Source
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.changes import epochs_between
from cdckit.query.cuts import span_between
from cdckit.query.listings import listing
from cdckit.query.positions import between, position_sql, txn_sql
from cdckit.query.view import View
from cdckit.store.segments import STATEMENTS, TRANSACTIONS, Segment

_COUNTS = {"inserts": "insert", "updates": "update", "deletes": "delete", "snapshot_rows": "snapshot"}
_TYPES = {
    **{"_ts": "TIMESTAMPTZ", "_txn": "VARCHAR", "_position": "VARCHAR", "rows": "BIGINT"},
    **dict.fromkeys(_COUNTS, "BIGINT"),
    **{"tables": "VARCHAR[]", "bytes": "BIGINT", "duration": "INTERVAL", "thread": "BIGINT"},
    **{"sql": "VARCHAR", "source": "VARCHAR"},
}


def transactions(view: View, since: Point | None = None, until: Point | None = None) -> str:
    sources = view.contents.sources.values()
    return quoting.union(
        [listing(_TYPES, []), *(_of_source(view, s, *span_between(view, s, since, until)) for s in sources)]
    )


def _of_source(view: View, source: Source, after: int, through: int) -> str:
    """Each kind of file tells its part of a transaction, and one grouping puts the parts together."""

    def overlapping(table: str) -> list[Segment]:
        return [
            segment for segment in view.segments(source, table) if segment.last > after and segment.first <= through
        ]

    unit, span = f"{COMMIT}, {STEP} // {source.unit} AS tick", between(after, through)
    ddl = {(c.seq, c.table): c for c in source.schema_changes if after < c.seq <= through}.values()
    parts = [
        listing(
            {COMMIT: "BIGINT", "tick": "BIGINT", "turn": "BIGINT", TS: "TIMESTAMPTZ"}
            | dict.fromkeys(("txn", "position", "name", "text"), "VARCHAR")
            | dict.fromkeys((*_COUNTS, model.BYTES, model.THREAD), "BIGINT")
            | {model.BEGAN: "TIMESTAMPTZ"},
            [
                (
                    c.seq // STEPS,
                    c.seq % STEPS // source.unit,
                    c.seq % STEPS,
                    c.ts,
                    c.txn,
                    c.position,
                    c.table,
                    c.statement,
                    *[None] * 7,
                )
                for c in ddl
            ],
        )
    ]

    def identified(fields: frozenset[str]) -> str:
        return f"{unit}, {TS}, {txn_sql(source, fields)} AS txn, {position_sql(source, fields)} AS position"

    listed = overlapping(TRANSACTIONS)
    if listed:
        fields = frozenset().union(*(segment.fields for segment in listed))
        parts.append(
            f"SELECT {identified(fields)}, {model.BYTES}, {model.THREAD}, {model.BEGAN} FROM {view.scan(listed)} WHERE {span}"
        )
    if texts := overlapping(STATEMENTS):
        parts.append(f"SELECT {unit}, {STEP} AS turn, {model.SQL} AS text FROM {view.scan(texts)} WHERE {span}")
    for epoch in _epochs(view, source, after, through):
        # A row's several family messages count once.
        row = (
            f"DISTINCT ({', '.join(epoch.after()[c].value for c in epoch.version.key)}, 0)"
            if epoch.version.families
            else "*"
        )
        counts = ", ".join(f"count({row}) FILTER ({OP} = '{op}') AS {name}" for name, op in _COUNTS.items())
        labels = f"{unit}" if listed and not epoch.has("snapshot") else identified(epoch.fields)
        parts.append(
            f"SELECT {labels}, {quoting.text(epoch.version.name)} AS name, {counts} "
            f"FROM {view.scan(epoch.segments)} WHERE {span} GROUP BY ALL"
        )
    sums = {name: f"coalesce(sum({name}), 0)::BIGINT" for name in _COUNTS}
    statements = "list_transform(list_sort(list(DISTINCT (turn, text)) FILTER (text NOTNULL)), lambda pair: pair[2])"
    return (
        f"SELECT max({TS}) AS _ts, max(txn) AS _txn, max(position) AS _position, {' + '.join(sums.values())} AS rows, "
        f"{', '.join(f'{total} AS {name}' for name, total in sums.items())}, "
        f"list_sort(list_distinct(list(name))) AS tables, max({model.BYTES}) AS bytes, "
        f"to_microseconds(max(abs(epoch_us({TS}) - epoch_us({model.BEGAN})) * ({TS} > {model.BEGAN})::INT)) AS duration, "
        f"max({model.THREAD}) AS thread, "
        f"{f'array_to_string({statements}, chr(59) || chr(10))' if texts or ddl else 'NULL::VARCHAR'} AS sql, "
        f"{quoting.text(source.label)} AS source FROM ({quoting.union(parts)}) GROUP BY {COMMIT}, tick ORDER BY {COMMIT}, tick"
    )


def _epochs(view: View, source: Source, after: int, through: int) -> Iterator[Epoch]:
    """The events as they are stored, unless only resolving tells an insert from an update."""
    for bearers in view.named.values():
        if bearers[0][0].source is source:
            epochs = [
                Epoch(version, view.segments_of(source, version)).within(after, through) for _, version in bearers
            ]
            if any(epoch.has("upsert") or epoch.has("clear") for epoch in epochs):
                epochs = list(epochs_between(view, bearers, after, through))
            yield from (epoch for epoch in epochs if epoch.segments)
