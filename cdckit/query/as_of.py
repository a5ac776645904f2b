"""A table as it was at a point, or the reason why that cannot be known."""

from dataclasses import dataclass

from cdckit.model.changes import distinct_names
from cdckit.model.errors import IncompleteHistory, UnknownTable
from cdckit.model.points import Point, show_position, show_time
from cdckit.model.schema import Inherited, Version
from cdckit.model.timeline import NEVER, Doubt, Source
from cdckit.query import quoting
from cdckit.query.cuts import Cut, cut_at
from cdckit.query.resolved import epochs_of
from cdckit.query.state import Rows, state
from cdckit.query.view import Life, View

_PARTIAL = "partial=True (--partial) gives the rows that the log does show."


@dataclass(frozen=True)
class TableAt:
    sql: str
    cut: Cut
    key: list[str]  # as the query names them


def as_of(view: View, name: str, at: Point | None, *, partial: bool) -> TableAt:
    cut = cut_at(view, view.source_of(name), at, within_log=not partial)
    life, version = version_at(view, name, cut.seq)
    doubts = life.doubts_at(cut.seq)
    if doubts and not partial:
        raise incomplete(life, name, at, doubts)
    rows = state(
        view, epochs_of(view, life, version, cut.seq), cut.seq, life.unseen_until(cut.seq), complete=not doubts
    )
    if not partial and (doubt := _unknown_values(view, life, version, rows)):
        raise incomplete(life, name, at, [doubt])
    names = distinct_names([*(column.name for column in version.visible), "_unknown"])
    selected = [
        f"{quoting.shown(rows.cells[column.id].value, column.type)} AS {quoting.name(shown)}"
        for column, shown in zip(version.visible, names, strict=False)
    ]
    if partial:
        selected.append(f"{_unknown_names(version, rows)} AS {quoting.name(names[-1])}")
    shown = {column.id: shown for column, shown in zip(version.visible, names, strict=False)}
    key = [shown[column_id] for column_id in version.key if column_id in shown]
    return TableAt(f"SELECT {', '.join(selected) or 'NULL AS _'} FROM ({rows.sql})", cut, key)


def version_at(view: View, name: str, seq: int) -> tuple[Life, Version]:
    for life, version in reversed(view.named[name]):
        if version.start <= seq < version.end:
            return life, version
    source = view.source_of(name)
    if past := [(life, version) for life, version in view.named[name] if version.end <= seq]:
        life, version = past[-1]
        successor = next((other for other in life.versions if other.start >= version.end), None)
        fate = f"was renamed to {successor.name}" if successor else "was dropped"
        raise UnknownTable(
            f"{name} does not exist at that point: it {fate} at {place(source, version.end)}. Give an earlier one."
        )
    start = view.named[name][0][1].start
    if any(earlier.end < seq < later.start for earlier, later in zip(source.spans, source.spans[1:], strict=False)):
        cause, remedy = "that point is in a gap, where the log is missing", "Capture the missing files."
        raise IncompleteHistory(f"Whether {name} existed is not known: {cause}. {remedy}", name, cause, "", remedy)
    raise UnknownTable(
        f"{name} does not exist at that point: the log has it from {place(source, start)}. Give a later one."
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


def _unknown_values(view: View, life: Life, version: Version, rows: Rows) -> Doubt | None:
    doubtful = [column for column in version.visible if rows.cells[column.id].unknown]
    flags = [f"u{column.id}" for column in doubtful]
    found = flags and view.fetch(f"SELECT {', '.join(flags)} FROM ({rows.sql}) WHERE {' OR '.join(flags)} LIMIT 1")
    if not found:
        return None
    column = doubtful[found[0].index(True)]
    generation = life.generation(version)
    for each in reversed(generation[1:]):
        if any(other.id == column.id and other.inherited == Inherited.UNKNOWN for other in each.columns):
            cause = f"an ALTER TABLE computed values of {column.name} that the log does not hold"
            return Doubt(version.table_id, each.start, version.end, cause, "")
    cause = (
        f"the log's partial row images never carry {column.name} for some rows, and its default is not a known constant"
    )
    return Doubt(version.table_id, generation[0].start, version.end, cause, "Give the table's definition as schema.")


def _unknown_names(version: Version, rows: Rows) -> str:
    entries = []
    for column in version.visible:
        reasons = [rows.cells[column.id].unknown, None if column.id in version.key else "stale"]
        entries.append(
            f"CASE WHEN {' OR '.join(filter(None, reasons)) or 'false'} THEN {quoting.text(column.name)} END"
        )
    return f"list_filter([{', '.join(entries)}]::VARCHAR[], lambda entry: entry IS NOT NULL)"
