"""Show a source from its horizon on: each table begins with its base rows, whatever the source tells of before."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from cdckit.model.schema import Column, Constant, Inherited, Version
from cdckit.model.timeline import NEVER, STEPS, Doubt, Source, Span
from cdckit.store.kin import generation_end, lives
from cdckit.store.rules import Base, Expiry

LATE = "some of its changes were captured only after their part of history had expired"
REMEDY = "That part of history has expired, so capture a later snapshot, or everything into a new store."

_NUMBER = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?|DECIMAL\(.*\)|FLOAT|DOUBLE")


def base_start(source: Source, horizon: int) -> int:
    """Base rows take the steps of the last expired transaction."""
    return horizon - source.unit + 1


def expired_names(source: Source, expiry: Expiry) -> set[str]:
    """A table that was first captured after the expiry keeps its history until the next."""
    early = lives(version for version in source.versions if version.start <= expiry.horizon.seq).values()
    return {v.name for life in early if any(v.name in expiry.names for v in life) for v in life} | expiry.names


def from_horizon(source: Source, expiry: Expiry) -> Source:
    """It makes no difference whether `source` has been through this before."""
    horizon, names, bases = expiry.horizon.seq, expired_names(source, expiry), dict(expiry.bases)
    start, doubted = base_start(source, horizon), defaultdict[int, list[Doubt]](list)
    for doubt in source.doubts:
        doubted[doubt.table_id].append(doubt)
    versions: list[Version] = []
    doubts: list[Doubt] = []
    for table_id, life in [*lives(source.versions).items(), *_forgotten(source, expiry)]:
        later = [version for version in life if version.end > horizon]
        if not any(version.start <= horizon and version.name in names for version in life):
            versions += life
            doubts += doubted[table_id]
            if any(cascade.child == table_id and cascade.start < horizon for cascade in source.cascades):
                doubts.append(Doubt(table_id, start, generation_end(life, horizon), LATE, REMEDY))
        elif later:
            base = bases.get(later[0].name) if later[0].start <= horizon else None
            versions += [*_joined(base, later[0], start, horizon), *later[1:]] if base else later
            if not base and later[0].start <= horizon:
                doubts.append(Doubt(table_id, start, generation_end(later, horizon), LATE, REMEDY))
            doubts += _doubts(doubted[table_id], base, later, start, horizon)
    ids = {version.table_id for version in versions}
    marks = [mark for mark in source.landmarks if mark[0] > horizon // STEPS]
    return replace(
        source,
        horizon=expiry.horizon,
        spans=_spans(source.spans, expiry, start),
        versions=tuple(versions),
        doubts=tuple(dict.fromkeys(doubts)),
        schema_changes=tuple(change for change in source.schema_changes if change.seq > horizon),
        cascades=tuple(each for each in source.cascades if each.end > horizon and {each.child, each.parent} <= ids),
        reversals=tuple(replace(r, start=max(r.start, start)) for r in source.reversals if r.snapshot > horizon),
        landmarks=((horizon // STEPS, expiry.horizon.position), *marks) if expiry.horizon.position else tuple(marks),
    )


def left_lacking(source: Source) -> list[Version]:
    """The latest versions of the tables that only a snapshot can mend, since their base is incomplete."""
    ids = {doubt.table_id for doubt in source.doubts if doubt.end == NEVER and doubt.remedy == REMEDY}
    return [version for version in source.versions if version.table_id in ids and version.end == NEVER]


def _forgotten(source: Source, expiry: Expiry) -> Iterator[tuple[int, list[Version]]]:
    """The tables that the source knew only from changes that have expired."""
    horizon, ids = expiry.horizon.seq, count(max((version.table_id for version in source.versions), default=0) + 1)
    alive = {version.name for version in source.versions if version.start <= horizon < version.end}
    for name, base in expiry.bases.items():
        if name not in alive:
            end = min((v.start for v in source.versions if v.name == name and v.start > horizon), default=NEVER)
            version = replace(base.version, table_id=next(ids), end=min(end, base.version.end))
            yield version.table_id, [version]


def _joined(base: Base, version: Version, start: int, horizon: int) -> list[Version]:
    """The base's own version, and the source's as its successor. The source may have learnt more since the expiry."""
    frozen, version = base.version, version if version.columns else replace(version, columns=base.version.columns)
    by_name = {column.name: column for column in frozen.columns}
    origins = {column.id: by_name[column.name] for column in version.columns if column.name in by_name}
    if len(frozen.key) == len(version.key):  # the feed has named its key
        unnamed = zip(version.key, (frozen.columns[position] for position in frozen.key_positions), strict=True)
        origins |= {column_id: was for column_id, was in unnamed if was.hidden and column_id not in origins}
    spare = count(max((column.id for column in version.columns), default=0) + 1_000_000)
    ids = {column.id: next(spare) for column in frozen.columns} | {was.id: id for id, was in origins.items()}
    present = {family.marker for family in version.families if origins.keys() & set(family.columns)}
    first = replace(
        frozen,
        table_id=version.table_id,
        start=start,
        end=horizon,
        columns=tuple(replace(c, id=ids[c.id], inherited=Inherited.KEPT, reordered=()) for c in frozen.columns),
        key=tuple(ids[column_id] for column_id in frozen.key),
        families=(),
        begins_empty=True,
        ignores_snapshot=False,
    )
    columns = tuple(_inherited(c, origins.get(c.id), base, c.id in present) for c in version.columns)
    return [first, replace(version, start=horizon, columns=columns, begins_empty=False, ignores_snapshot=False)]


def _inherited(column: Column, was: Column | None, base: Base, marks_rows: bool) -> Column:
    if was is None:
        default = Constant("true") if marks_rows else column.default
        return replace(column, default=default, inherited=Inherited.DEFAULT if default else Inherited.UNKNOWN)
    numbers = _NUMBER.fullmatch(was.type) and _NUMBER.fullmatch(column.type)
    kept = was.type == column.type or numbers or was.mask or column.mask or was.name in base.empty
    return replace(column, inherited=Inherited.KEPT if kept else Inherited.UNKNOWN, reordered=())


def _doubts(told: list[Doubt], base: Base | None, life: list[Version], start: int, horizon: int) -> Iterator[Doubt]:
    """What was in doubt at the expiry stays so, even if the missing log is captured later."""
    frozen, stale_until = (base.doubts, base.stale_until) if base else ((), 0)
    ends = {doubt.cause: doubt.end for doubt in told if doubt.start <= horizon < doubt.end}
    for doubt in frozen:
        end = min(ends.get(doubt.cause, doubt.end), generation_end(life, horizon))
        yield Doubt(life[0].table_id, start, end, doubt.cause, REMEDY, stale_until)
    for doubt in (doubt for doubt in told if doubt.end > horizon):
        if doubt.start > horizon:
            yield doubt
        elif doubt.unseen_until > horizon or all(doubt.cause != other.cause for other in frozen):
            yield replace(doubt, start=start, unseen_until=doubt.unseen_until * (doubt.unseen_until > horizon))


def _spans(spans: Sequence[Span], expiry: Expiry, start: int) -> tuple[Span, ...]:
    """A feed's span is that of the changes that are left, so it may begin later or end earlier than it did."""
    horizon = expiry.horizon
    ends = [ts for ts in (expiry.reached, *(span.end_ts for span in spans)) if ts is not None]
    first, *rest = [span for span in spans if span.end >= start] or [Span(start, horizon.seq, None, None)]
    later = [replace(first, start=start, start_ts=horizon.ts), *rest]
    if max((span.end_ts or 0 for span in later), default=0) < max(ends, default=0):
        later[-1] = replace(later[-1], end_ts=max(ends))
    return tuple(later)
