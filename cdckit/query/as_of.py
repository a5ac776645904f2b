"""A table as it was at a point, or the reason why that cannot be known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import pyarrow as pa

from cdckit.model.changes import distinct_names
from cdckit.model.errors import IncompleteHistory, UnknownTable
from cdckit.model.points import Point, show_position, show_time
from cdckit.model.schema import Inherited, Version
from cdckit.model.timeline import NEVER, Doubt, Source
from cdckit.query import quoting
from cdckit.query.cells import Epoch, Rows, visible_values
from cdckit.query.checkpoints import to_replay
from cdckit.query.cuts import Cut, cut_at
from cdckit.query.joining import joined_state
from cdckit.query.mapped import MAPPED, MappedState
from cdckit.query.resolved import epochs_for_states, epochs_of
from cdckit.query.shards import SHARD, folded
from cdckit.query.state import state, state_before
from cdckit.query.view import Life, View

_PARTIAL = "partial=True (--partial) gives the rows that the log does show."


@dataclass(frozen=True)
class TableAt:
    make_sql: Callable[[], str]
    cut: Cut
    key: list[str]  # as the query names them
    read: Callable[[], pa.Table] | None = None  # a quicker way to the same rows than the query

    @cached_property
    def sql(self) -> str:
        return self.make_sql()


def rows_at(
    view: View, name: str, at: Point | None, cut: Cut, *, partial: bool, wanted: str = "true", unsent: bool = True
) -> tuple[Version, Rows]:
    """Rows whose key fails the condition `wanted` may be wrong, and are for the caller to leave out.

    Unless `unsent`, the columns that the source never sends need not be known.
    """
    life, version = version_at(view, name, cut.seq)
    doubts = life.doubts_at(cut.seq)
    if doubts and (reversal := next((r for r in life.reversals if r.start <= cut.seq < r.snapshot), None)):
        rows = _rows_before(view, life, version, cut.seq, reversal.snapshot)
    elif doubts and not partial:
        raise incomplete(life, name, at, doubts)
    else:
        epochs, messages = epochs_for_states(view, life, version, cut.seq)
        if messages:
            rows = joined_state(view, epochs, messages, cut.seq)
        else:
            rows = state(view, epochs, cut.seq, life.unseen_until(cut.seq), complete=not doubts, wanted=wanted)
        if any(doubt.derived for doubt in doubts):
            computed = {c.id: rows.cells[c.id]._replace(unknown="true") for c in version.columns if c.native.generated}
            rows = Rows(rows.sql, rows.cells | computed)
    if not partial:
        needed = {c.id: rows.cells[c.id] for c in version.visible if unsent or c.native.sent}
        refuse_unknown_values(view, life, version, Rows(rows.sql, needed), at, backwards=bool(doubts))
    return version, rows


def _rows_before(view: View, life: Life, version: Version, cut: int, snapshot: int) -> Rows:
    index = next(index for index, each in enumerate(life.versions) if each.start == snapshot)
    epochs = epochs_of(view, life, life.versions[index - 1], with_old=True)
    dumped = [segment for segment in view.segments_of(life.source, life.versions[index]) if "snapshot" in segment.ops]
    return state_before(view, [e for e in epochs if e.version.end > cut], cut, Epoch(life.versions[index], dumped))


def as_of(view: View, name: str, at: Point | None, *, partial: bool) -> TableAt:
    cut = cut_at(view, view.source_of(name), at, within_log=not partial)
    if (shards := view.shards.get(name)) is None:
        return _table_at(view, name, at, cut, partial)
    tables = {shard: _table_at(view, shard, at, cut, partial) for shard in shards if exists(view, shard, cut.seq)}
    if not tables:
        version_at(view, shards[0], cut.seq)
    key = next(iter(tables.values())).key
    sql = folded({shard: table.sql for shard, table in tables.items()})
    return TableAt(lambda: sql, cut, [SHARD, *key] if key else [])


def changes_to_replay(view: View, name: str, at: Point | None) -> int:
    """How many changes each query of a state reads, for want of a checkpoint."""
    seq = cut_at(view, view.source_of(name), at).seq
    bearers = (version_at(view, shard, seq) for shard in view.members(name) if exists(view, shard, seq))
    parts = (epochs_for_states(view, life, version, seq) for life, version in bearers)
    return sum(to_replay(view, [*epochs, *messages]) for epochs, messages in parts)


def exists(view: View, name: str, seq: int) -> bool:
    return any(version.start <= seq < version.end for _, version in view.named[name])


def _table_at(view: View, name: str, at: Point | None, cut: Cut, partial: bool) -> TableAt:
    life, version = version_at(view, name, cut.seq)
    *names, unknown = distinct_names([*(column.name for column in version.visible), "_unknown"])
    shown = {column.id: shown for column, shown in zip(version.visible, names, strict=True)}
    key = [shown[column_id] for column_id in version.key if column_id in shown]

    def make_sql() -> str:
        _, rows = rows_at(view, name, at, cut, partial=partial)
        values = visible_values(version, rows.cells)
        selected = [f"{value} AS {quoting.name(shown)}" for value, shown in zip(values, names, strict=True)]
        if partial:
            selected.append(f"{unknown_names(version, rows)} AS {quoting.name(unknown)}")
        return f"SELECT {', '.join(selected) or 'NULL AS _'} FROM ({rows.sql})"

    if not partial and not life.doubts_at(cut.seq) and view.cache.has_any(MAPPED):
        epochs, messages = epochs_for_states(view, life, version, cut.seq)
        if not messages and (mapped := MappedState.of(view, epochs[-1], cut.seq)):
            return TableAt(make_sql, cut, key, lambda: mapped.read(names))
    sql = make_sql()  # now, since it may refuse
    return TableAt(lambda: sql, cut, key)


def version_at(view: View, name: str, seq: int) -> tuple[Life, Version]:
    for life, version in reversed(view.named[name]):
        if version.start <= seq < version.end:
            return life, version
    source = view.source_of(name)
    past = [(life, version) for life, version in view.named[name] if version.end <= seq]
    since = past[-1][1].end if past else -1
    gaps = [(earlier.end, later.start) for earlier, later in pairwise(source.spans)]
    if any(start < seq and (start > since >= 0 or seq < end) for start, end in gaps):
        cause, remedy = "the log is missing where it may have been made", "Capture the missing files."
        raise IncompleteHistory(f"Whether {name} existed is not known: {cause}. {remedy}", name, cause, "", remedy)
    if not past:
        start = place(source, view.named[name][0][1].start)
        raise UnknownTable(f"{name} does not exist at that point: the log has it from {start}. Give a later one.")
    successor = next((other for other in past[-1][0].versions if other.start >= since), None)
    fate = f"was renamed to {successor.name}" if successor else "was dropped"
    raise UnknownTable(
        f"{name} does not exist at that point: it {fate} at {place(source, since)}. Give an earlier one."
    )


def place(source: Source, seq: int) -> str:
    ts = next((change.ts for change in source.schema_changes if change.seq == seq), None)
    return show_position(source, seq) + ("" if ts is None else f" ({show_time(ts)})")


def span_of(source: Source, doubt: Doubt) -> str:
    start = place(source, doubt.start) if doubt.start else "the start of the log"
    return f"from {start} " + ("on" if doubt.end == NEVER else f"until {place(source, doubt.end)}")


def incomplete(life: Life, name: str, at: Point | None, doubts: list[Doubt]) -> IncompleteHistory:
    distinct = list({doubt.cause: doubt for doubt in sorted(doubts, key=lambda doubt: -doubt.start)}.values())[:3]
    reasons = [f"{d.cause} (this holds {span_of(life.source, d)}). {d.remedy}".strip() for d in distinct]
    message = f"{name} cannot be rebuilt {'as it is now' if at is None else f'as of {at}'}: {' Also, '.join(reasons)}"
    first = distinct[0]
    return IncompleteHistory(
        f"{message} {_PARTIAL}", name, first.cause, span_of(life.source, first), first.remedy or _PARTIAL
    )


def refuse_unknown_values(
    view: View, life: Life, version: Version, rows: Rows, at: Point | None, *, backwards: bool
) -> None:
    doubtful = [column for column in version.visible if column.id in rows.cells and rows.cells[column.id].unknown]
    flags = [f"u{column.id}" for column in doubtful]
    if not (
        found := flags and view.fetch(f"SELECT {', '.join(flags)} FROM ({rows.sql}) WHERE {' OR '.join(flags)} LIMIT 1")
    ):
        return
    column, generation = doubtful[found[0].index(True)], life.generation(version)
    start, remedy = generation[0].start, "Have the source log whole rows, or capture a snapshot."
    cause = f"for some rows neither a change nor a snapshot carries {column.name}, and it has no constant default"
    if backwards:
        cause = f"it existed before the captured log starts, and no before-image or snapshot has every {column.name}"
    for each in generation[1:]:
        if any(other.id == column.id and other.inherited == Inherited.UNKNOWN for other in each.columns):
            start, remedy = each.start, "For later states, capture a snapshot."
            how = "by a default, a conversion or a generating expression"
            cause = f"the source computed values of {column.name}, {how}, that the log does not hold"
    if not column.native.sent:
        cause = f"the source generates {column.name}, and the log does not hold its values"
        remedy = f"To have the table without that column, capture with --mask {version.name}.{column.name}=drop."
    raise incomplete(life, version.name, at, [Doubt(version.table_id, start, generation[-1].end, cause, remedy)])


def unknown_names(version: Version, rows: Rows) -> str:
    return quoting.names_where({column.name: rows.doubt(column.id, version.key) for column in version.visible})
