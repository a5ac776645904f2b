"""SQL for a table's changes, in the one model that every source shares."""

from collections.abc import Iterator, Sequence
from typing import Literal

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, FAMILY, OP, ORIGIN, SENT, TS
from cdckit.model.errors import BadQuery
from cdckit.model.points import Point, show_position
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, SchemaChange, Source
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.cuts import span_between
from cdckit.query.heading import Heading
from cdckit.query.merging import merged
from cdckit.query.positions import SEQ, SEQ_TYPE, between, position_sql, txn_sql
from cdckit.query.resolved import epochs_of
from cdckit.query.shards import per_shard
from cdckit.query.view import Life, View

Bearers = Sequence[tuple[Life, Version]]
Layout = Literal["nested", "flat"]


def changes(
    view: View, table: str, since: Point | None = None, until: Point | None = None, layout: Layout = "nested"
) -> str:
    if layout not in ("nested", "flat"):
        raise BadQuery(f"There is no layout {layout!r}. Give 'nested' or 'flat'.")
    after, through = span_between(view, view.source_of(table), since, until)
    return per_shard(view, table, lambda name: _changes(view, name, after, through, layout), "_seq")


def _changes(view: View, name: str, after: int, through: int, layout: Layout) -> str:
    source = view.source_of(name)
    bearers = [(life, version) for life, version in view.named[name] if version.start <= through]
    versions = [version for _, version in bearers or view.named[name][:1]]
    heading, emptied = Heading.of(versions), truncations(source, name)
    selects = []
    for epoch in merged(view, epochs_between(view, bearers, after, through)):
        if after < epoch.version.start and (truncation := emptied.get(epoch.version.start)):
            selects.append(select_truncation(source, heading, truncation))
        if epoch.segments:
            rows = f"FROM {view.scan(epoch.segments)} WHERE {between(after, through)}"
            selects.append(f"{select_changes(source, heading, epoch)} {rows}")
    sql = quoting.union(selects or [no_changes(source, heading)])
    return _flat(sql, name, heading, versions[-1]) if layout == "flat" else sql


def truncations(source: Source, name: str) -> dict[int, SchemaChange]:
    return {
        change.seq: change for change in source.schema_changes if change.table == name and change.kind == "truncate"
    }


def epochs_between(view: View, bearers: Bearers, after: int = -1, through: int = NEVER) -> Iterator[Epoch]:
    """The versions that overlap a span, each with its resolved files that do."""
    wanted = [(life, version) for life, version in bearers if version.end > after and version.start <= through]
    resolved: dict[int, Epoch] = {}
    for life, version in reversed(wanted):
        if id(version) not in resolved:
            resolved |= {id(epoch.version): epoch for epoch in epochs_of(view, life, version, through, with_old=True)}
    return (resolved[id(version)].within(after, through) for _, version in wanted)


def select_changes(source: Source, heading: Heading, epoch: Epoch) -> str:
    """The SELECT clause over an epoch's files."""
    version = epoch.version
    names = quoting.texts(heading.names.get((version.table_id, column.id)) for column in version.columns)
    sent = f"coalesce({SENT}, {CELLS})" if SENT in epoch.fields else CELLS
    if ORIGIN in epoch.fields:
        sent = f"CASE WHEN {ORIGIN} = 'cascade' THEN '' ELSE {sent} END"
    absent = SENT in epoch.fields or any(segment.lacks_old for segment in epoch.segments)
    before = heading.struct(heading.values(version, epoch.replaced()))
    changed = _names_where(names, CELLS, model.CHANGED, model.ASSIGNED)
    return heading.select(
        heading.values(version, epoch.after()),
        op=OP,
        origin=f"coalesce({ORIGIN}, 'log')" if ORIGIN in epoch.fields else "'log'",
        ts=TS,
        seq=SEQ,
        txn=txn_sql(source, epoch.fields),
        position=position_sql(source, epoch.fields),
        family=FAMILY if FAMILY in epoch.fields else "NULL::VARCHAR",
        before=f"CASE WHEN {OP} IN ('update', 'delete') THEN {before} END",
        changed=f"CASE WHEN {OP} = 'update' THEN {changed} ELSE [] END",
        absent=_names_where(names, sent, model.ABSENT) if absent else quoting.texts([]),
    )


def _names_where(names: str, states: str, *wanted: int) -> str:
    listed = ", ".join(f"'{chr(state)}'" for state in wanted)
    return f"list_filter({names}, lambda _name, _index: substr({states}, _index, 1) IN ({listed}) AND _name NOTNULL)"


def select_truncation(source: Source, heading: Heading, change: SchemaChange) -> str:
    return heading.select(
        heading.blank(),
        op="'truncate'",
        origin="'log'",
        ts=quoting.instant(change.ts),
        seq=f"'{change.seq}'::{SEQ_TYPE}",
        txn=quoting.text(change.txn),
        position=quoting.text(show_position(source, change.seq)),
        family="NULL::VARCHAR",
        before=f"CASE WHEN false THEN {heading.struct(heading.blank())} END",
        changed=quoting.texts([]),
        absent=quoting.texts([]),
    )


def no_changes(source: Source, heading: Heading) -> str:
    return f"{select_truncation(source, heading, SchemaChange(0, '', 0, None, None, ''))} WHERE false"


def _flat(sql: str, name: str, heading: Heading, latest: Version) -> str:
    plain = model.distinct_names(list(heading.types))
    shown = dict(zip(heading.types, map(quoting.name, heading.shown), strict=True))
    rows = [f"{value} AS {quoting.name(f'row_{column}')}" for column, value in zip(plain, shown.values(), strict=True)]
    rows += [f"_before.{quoting.name(column)} AS {quoting.name(f'old_row_{column}')}" for column in plain]
    key = [f"{shown[column]}::VARCHAR" for column in latest.key_names if column in shown]
    # A comma or a backslash in one part of a key must not make two keys read the same.
    parts = [rf"replace(replace({part}, '\', '\\'), ',', '\,')" for part in key] if len(key) > 1 else key
    primary_key = " || ',' || ".join(parts) or "NULL::VARCHAR"
    return (
        f"SELECT {''.join(f'{row}, ' for row in rows)}_op = 'delete' AS is_delete, {primary_key} AS primary_key, "
        f"{quoting.text(name)} AS full_table_name, _op, _origin, _ts, _seq, _txn, _position, _family FROM ({sql})"
    )
