"""SQL for a table's changes, in the one model that every source shares."""

from collections.abc import Iterator

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, FAMILY, OP, ORIGIN, SENT, TS
from cdckit.model.points import Point, show_position
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, SchemaChange, Source
from cdckit.query import quoting
from cdckit.query.cells import Epoch, state_is
from cdckit.query.cuts import cut_at
from cdckit.query.heading import Heading
from cdckit.query.positions import SEQ, SEQ_TYPE, between, position_sql, txn_sql
from cdckit.query.resolved import epochs_of
from cdckit.query.view import Life, View


def changes(view: View, name: str, since: Point | None, until: Point | None) -> str:
    source = view.source_of(name)
    after = -1 if since is None else cut_at(view, source, since).seq
    through = NEVER if until is None else cut_at(view, source, until).seq
    bearers = [(life, version) for life, version in view.named[name] if version.start <= through]
    heading = Heading.of([version for _, version in bearers or view.named[name][:1]])
    truncations = {c.seq: c for c in source.schema_changes if c.table == name and c.kind == "truncate"}
    selects = []
    for epoch in epochs_between(view, bearers, after, through):
        if after < epoch.version.start and (truncation := truncations.get(epoch.version.start)):
            selects.append(_truncation(source, heading, truncation))
        if epoch.segments:
            selects.append(
                f"{_events(source, heading, epoch)} FROM {view.scan(epoch.segments)} WHERE {between(after, through)}"
            )
    return quoting.union(
        selects or [f"{_truncation(source, heading, SchemaChange(0, name, 0, None, None, ''))} WHERE false"]
    )


def epochs_between(view: View, bearers: list[tuple[Life, Version]], after: int, through: int) -> Iterator[Epoch]:
    """The versions that overlap a span, each with its resolved files that do."""
    wanted = [(life, version) for life, version in bearers if version.end > after]
    resolved: dict[int, Epoch] = {}
    for life, version in reversed(wanted):
        if id(version) not in resolved:
            resolved |= {id(epoch.version): epoch for epoch in epochs_of(view, life, version, through, with_old=True)}
    for _, version in wanted:
        yield Epoch(version, [segment for segment in resolved[id(version)].segments if segment.last > after])


def _select(heading: Heading, values: list[str], **ours: str) -> str:
    names = model.distinct_names(list(heading.types), model.CHANGE_COLUMNS)
    theirs = (f"{value} AS {quoting.name(name)}" for value, name in zip(values, names, strict=True))
    return f"SELECT {', '.join([*theirs, *(f'{value} AS _{name}' for name, value in ours.items())])}"


def _events(source: Source, heading: Heading, epoch: Epoch) -> str:
    version, before = epoch.version, epoch.before()
    if any(segment.lacks_old for segment in epoch.segments):
        for position, column in enumerate(version.columns):
            unknown = state_is(position, model.ASSIGNED)
            before[column.id] = before[column.id]._replace(
                value=f"CASE WHEN NOT {unknown} THEN {before[column.id].value} END"
            )
    names = quoting.texts(heading.names.get((version.table_id, column.id)) for column in version.columns)
    sent = f"coalesce({SENT}, {CELLS})" if SENT in epoch.fields else CELLS
    absent = SENT in epoch.fields or any(segment.lacks_old for segment in epoch.segments)
    return _select(
        heading,
        heading.values(version, epoch.after()),
        op=OP,
        origin=f"coalesce({ORIGIN}, 'log')" if ORIGIN in epoch.fields else "'log'",
        ts=TS,
        seq=SEQ,
        txn=txn_sql(source, epoch.fields),
        position=position_sql(source, epoch.fields),
        family=FAMILY if FAMILY in epoch.fields else "NULL::VARCHAR",
        before=f"CASE WHEN {OP} IN ('update', 'delete') THEN {heading.struct(heading.values(version, before))} END",
        changed=f"CASE WHEN {OP} = 'update' THEN {_names_where(names, CELLS, model.CHANGED, model.ASSIGNED)} ELSE [] END",
        absent=_names_where(names, sent, model.ABSENT) if absent else quoting.texts([]),
    )


def _names_where(names: str, states: str, *wanted: int) -> str:
    listed = ", ".join(f"'{chr(state)}'" for state in wanted)
    return f"list_filter({names}, lambda _name, _index: substr({states}, _index, 1) IN ({listed}) AND _name NOTNULL)"


def _truncation(source: Source, heading: Heading, change: SchemaChange) -> str:
    blank = heading.blank()
    return _select(
        heading,
        blank,
        op="'truncate'",
        origin="'log'",
        ts=quoting.instant(change.ts),
        seq=f"'{change.seq}'::{SEQ_TYPE}",
        txn=quoting.text(change.txn),
        position=quoting.text(show_position(source, change.seq)),
        family="NULL::VARCHAR",
        before=f"CASE WHEN false THEN {heading.struct(blank)} END",
        changed=quoting.texts([]),
        absent=quoting.texts([]),
    )
