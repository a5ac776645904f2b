"""SQL for the list of transactions."""

from collections import defaultdict
from collections.abc import Iterator

from cdckit.model import changes as model
from cdckit.model.changes import COMMIT, OP, STEP, TS
from cdckit.model.errors import BadQuery
from cdckit.model.points import Point, show_position
from cdckit.model.timeline import STEPS, Source
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.changes import epochs_between
from cdckit.query.cuts import span_between
from cdckit.query.listings import listing
from cdckit.query.positions import between, position_sql, txn_sql
from cdckit.query.upserts import KeyFields, decided, key_fields
from cdckit.query.view import View
from cdckit.store.segments import STATEMENTS, TRANSACTIONS

_COUNTS = {"inserts": "insert", "updates": "update", "deletes": "delete", "snapshot_rows": "snapshot"}
_TYPES = {
    **{"_ts": "TIMESTAMPTZ", "_txn": "VARCHAR", "_position": "VARCHAR", "rows": "BIGINT"},
    **dict.fromkeys(_COUNTS, "BIGINT"),
    **{"tables": "VARCHAR[]", "bytes": "BIGINT", "duration": "INTERVAL", "thread": "BIGINT"},
    **{"sql": "VARCHAR", "source": "VARCHAR"},
}
_LISTED = {model.BYTES: "BIGINT", model.THREAD: "BIGINT", model.BEGAN: "TIMESTAMPTZ"}
_LABELS = (COMMIT, model.TXN_PREFIX, model.TXN_NUMBER, model.POSITION)
_FILE_TYPES = {"file": "BIGINT", "name": "VARCHAR"}
_PART_TYPES = {
    **{COMMIT: "BIGINT", "tick": "BIGINT", "turn": "BIGINT", TS: "TIMESTAMPTZ"},
    **dict.fromkeys(("txn", "position", "name", "text"), "VARCHAR"),
    **dict.fromkeys(_COUNTS, "BIGINT"),
    **_LISTED,
}


def transactions(view: View, since: Point | None = None, until: Point | None = None, source: str | None = None) -> str:
    sources = [each for each in view.contents.sources.values() if source in (None, each.label)]
    if source is not None and not sources:
        raise BadQuery(f"The store has no source {source!r}. tables() shows each table's.")
    return quoting.union(
        [listing(_TYPES, []), *(_of_source(view, s, *span_between(view, s, since, until)) for s in sources)]
    )


def _of_source(view: View, source: Source, after: int, through: int) -> str:
    """Each kind of file tells its part of a transaction, and one grouping puts the parts together."""
    sums = {name: f"coalesce(sum({name}), 0)::BIGINT" for name in _COUNTS}
    texts = "list_transform(list_sort(list((turn, text)) FILTER (text NOTNULL)), lambda pair: pair[2])"
    took = f"epoch_us({TS}) - epoch_us({model.BEGAN})"
    columns = {
        **{"_ts": f"max({TS})", "_txn": "max(txn)", "_position": "max(position)", "rows": " + ".join(sums.values())},
        **sums,
        "tables": "coalesce(list_sort(list_distinct(list(name) FILTER (name NOTNULL))), [])",
        "bytes": f"max({model.BYTES})",
        "duration": f"to_microseconds(max(CASE WHEN {took} < 0 THEN 0 ELSE {took} END))",
        "thread": f"nullif(max({model.THREAD}), 0)",
        "sql": f"array_to_string({texts}, chr(59) || chr(10))",
        "source": quoting.text(source.label),
    }
    selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    parts = quoting.union(_parts(view, source, after, through))
    return f"SELECT {selected} FROM ({parts}) GROUP BY {COMMIT}, tick ORDER BY {COMMIT}, tick"


def _parts(view: View, source: Source, after: int, through: int) -> Iterator[str]:
    unit, span = f"{COMMIT}, {STEP} // {source.unit} AS tick", between(after, through)

    def identified(fields: frozenset[str]) -> str:
        return f"{unit}, {TS}, {txn_sql(source, fields)} AS txn, {position_sql(source, fields)} AS position"

    listed, texts = (
        [segment for segment in view.segments(source, kind) if segment.last > after and segment.first <= through]
        for kind in (TRANSACTIONS, STATEMENTS)
    )
    ddl, told = [], set()
    for change in (change for change in source.schema_changes if after < change.seq <= through):
        commit, step = divmod(change.seq, STEPS)
        stamp = (commit, step // source.unit, step, change.ts, change.txn, show_position(source, change.seq))
        said = (*stamp, change.table, None if change.seq in told else change.statement)  # once for all its tables
        ddl.append((*said, *[None] * (len(_PART_TYPES) - len(said))))
        told.add(change.seq)
    yield listing(_PART_TYPES, ddl)
    if listed:
        own = ", ".join([identified(frozenset().union(*(s.fields for s in listed))), *_LISTED])
        yield f"SELECT {own} FROM {view.scan(listed)} WHERE {span}"
    if texts:
        yield f"SELECT {unit}, {STEP} AS turn, {model.SQL} AS text FROM {view.scan(texts)} WHERE {span}"

    def counted(rows: str, fields: frozenset[str], row: str, which: str) -> str:
        counts = ", ".join(f"count({row}) FILTER ({OP} = '{op}') AS {name}" for name, op in _COUNTS.items())
        return (
            f"SELECT {identified(fields) if fields else unit}, {which}, {counts} FROM {rows} WHERE {span} GROUP BY ALL"
        )

    alike: dict[tuple[frozenset[str], KeyFields], list[Epoch]] = defaultdict(list)  # one scan for thousands of tables
    for epoch, key in _epochs(view, source, after, through):
        version, labels = epoch.version, frozenset(() if listed and not epoch.has("snapshot") else _LABELS)
        if version.families and version.key:  # a row's messages count once
            row = ", ".join(epoch.after()[column_id].value for column_id in version.key)
            name = f"{quoting.text(version.name)} AS name"
            yield counted(view.scan(epoch.segments), epoch.fields & labels, f"DISTINCT ({row}, 0)", name)
        elif key:
            alike[epoch.fields & labels, key].append(epoch)
        else:
            for segment in epoch.segments:
                alike[segment.fields & labels, ()].append(Epoch(version, [segment]))
    for (fields, key), epochs in alike.items():
        paths = [view.catalog.locate(segment.path) for epoch in epochs for segment in epoch.segments]
        names = enumerate(epoch.version.name for epoch in epochs for _ in epoch.segments)
        rows = f"({decided(view.read(*paths), epochs, key, fields)})" if key else view.read(*paths)
        by_file = counted(rows, fields, "*", "file_index::BIGINT AS file")
        yield f"SELECT * EXCLUDE (file) FROM ({by_file}) JOIN ({listing(_FILE_TYPES, names)}) USING (file)"


def _epochs(view: View, source: Source, after: int, through: int) -> Iterator[tuple[Epoch, KeyFields]]:
    """The events as they are stored, unless only resolving tells an insert from an update.

    Where keys can tell instead, an epoch comes with their fields, and with its events from before the span too.
    """
    for bearers in view.named.values():
        if bearers[0][0].source is not source:
            continue
        stored = [(life, Epoch(version, view.segments_of(source, version))) for life, version in bearers]
        stored = [(life, epoch.within(-1, through)) for life, epoch in stored if epoch.within(after, through).segments]
        epochs = [epoch.within(after, through) for _, epoch in stored]
        if any(epoch.has("upsert") or epoch.has("clear") for epoch in epochs):
            keyed = [(epoch, key_fields(life, epoch)) for life, epoch in stored]
            if all(key and len({s.fields.intersection(_LABELS) for s in epoch.segments}) == 1 for epoch, key in keyed):
                yield from keyed
                continue
            epochs = list(epochs_between(view, bearers, after, through))
        yield from ((epoch, ()) for epoch in epochs if epoch.segments)
