"""Points, and counts of changes, in a source whose older history has expired."""

from cdckit.model.changes import TS
from cdckit.model.errors import IncompleteHistory
from cdckit.model.points import show_position, show_time
from cdckit.model.schema import Version
from cdckit.model.timeline import Horizon, Source
from cdckit.query.positions import up_to
from cdckit.query.view import Life, View
from cdckit.store.rules import Base
from cdckit.store.segments import BASE


class Expired(IncompleteHistory):
    def __init__(self, what: object, source: Source, horizon: Horizon, verdict: str = "is too early") -> None:
        position = horizon.position or show_position(source, horizon.seq)
        place = position if horizon.ts is None else f"{show_time(horizon.ts)} ({position})"
        cause = f"the history of {source.label} before {place} has expired"
        remedy = "Give a later point, or capture the old log into another store."
        super().__init__(f"{what} {verdict}: {cause}. {remedy}", None, cause, f"before {place}", remedy)


def from_horizon(source: Source, point: object, seq: int, micros: int | None = None) -> int:
    """Where a point lies that the remaining changes put at `seq`. `micros` is given if it is a time."""
    if horizon := source.horizon:
        if micros is not None and horizon.ts is not None:
            seq = max(seq, horizon.seq) if micros >= horizon.ts else -1
        if seq < horizon.seq:
            raise Expired(point, source, horizon)
    return seq


def base_of(view: View, life: Life, version: Version) -> Base | None:
    """What the version's generation began with, if that was at the horizon."""
    first, expiry = life.generation(version)[0], view.contents.settings.rules.expiries.get(life.source.id)
    return expiry.bases.get(first.name) if expiry and first.end == expiry.horizon.seq else None


def events_by(view: View, life: Life, version: Version, seq: int) -> tuple[int, int]:
    """How many changes and DDL statements a generation has had by `seq`, and the latest time of a change.

    Expired ones count too.
    """
    generation, base = life.generation(version), base_of(view, life, version)
    segments = [segment for each in generation for segment in view.segments_of(life.source, each)]
    parts = [(s.rows, 0 if s.note == BASE else s.last_ts) for s in segments if s.last <= seq]
    if straddling := [segment for segment in segments if segment.first <= seq < segment.last]:
        parts += view.fetch(f"SELECT count(*), epoch_us(max({TS})) FROM {view.scan(straddling)} WHERE {up_to(seq)}")
    parts += [(base.surplus, base.last_ts)] if base else []
    statements = (c for c in life.source.schema_changes if c.table_id == version.table_id)
    count = sum(rows for rows, _ in parts) + sum(generation[0].start <= c.seq <= seq for c in statements)
    return count, max((ts or 0 for _, ts in parts), default=0)
