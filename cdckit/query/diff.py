"""SQL for the net change to each row between two points."""

from collections.abc import Iterator
from dataclasses import dataclass

from cdckit.model.errors import BadQuery
from cdckit.model.points import Point
from cdckit.model.schema import Inherited, Version
from cdckit.query import optimize, quoting
from cdckit.query.as_of import exists, incomplete, refuse_unknown_values, rows_at, version_at
from cdckit.query.cells import Rows, carriers
from cdckit.query.checkpoints import slot_of, to_replay
from cdckit.query.cuts import Cut, cut_at
from cdckit.query.fronts import keys_written, up_to_nth_key
from cdckit.query.heading import Heading
from cdckit.query.net import apply, moves_of
from cdckit.query.places import changes_through
from cdckit.query.resolved import epochs_of
from cdckit.query.shards import per_shard
from cdckit.query.state import keeps_its_key, no_rows
from cdckit.query.triggers import can_trigger
from cdckit.query.view import View

_PROBED_ROWS, _PROBED_CHANGES = (2_000, 50_000), (500, 50_000)


@dataclass(frozen=True)
class _Side:
    version: Version
    rows: Rows

    def where(self, condition: str) -> "_Side":
        return _Side(self.version, Rows(f"FROM ({self.rows.sql}) WHERE {condition}", self.rows.cells))


def diff(view: View, table: str, start: Point, end: Point | None = None, partial: bool = False) -> str:
    first, last = (cut_at(view, view.source_of(table), point, within_log=not partial) for point in (start, end))
    if first.seq > last.seq:
        raise BadQuery(f"The start, {start}, is after the end, {end}. Swap them.")

    def one_table(name: str) -> str:
        long = _changes_per_row(view, name, first, last) >= 1
        sides = None if long else _from_changes(view, name, first, last, end, partial)
        return _compare(*(sides or _from_states(view, name, ((start, first), (end, last)), partial)))

    return per_shard(view, table, one_table)


def fronts_of_diff(view: View, name: str, start: Point, end: Point | None) -> Iterator[str]:
    """Ever larger parts of a long diff, each with its lowest keys and far quicker to find than the whole."""
    first, last = (cut_at(view, view.source_of(name), point, within_log=True) for point in (start, end))
    if name in view.shards or not _long_span(view, name, first, last):
        return
    if _changes_per_row(view, name, first, last):
        sides = _from_states(view, name, ((start, first), (end, last)), partial=False)
        for nth in _PROBED_ROWS:
            if not (low := up_to_nth_key(view, sides[1].version, [side.rows.sql for side in sides], nth)):
                return
            yield _compare(*(side.where(low) for side in sides))
        return
    life, version = version_at(view, name, last.seq)
    epochs = epochs_of(view, life, version, last.seq, with_old=True)
    written = keys_written(
        moves_of(view, epochs, carriers(life.generation(version)), (first.seq, last.seq)), version.key
    )
    for nth in _PROBED_CHANGES:
        low = up_to_nth_key(view, version, [written], nth)
        if not low or not (touched := _from_changes(view, name, first, last, end, False, low)):
            return
        yield _compare(*(side.where(low) for side in touched))


def _long_span(view: View, name: str, first: Cut, last: Cut) -> int:
    """Its changes, if they are many and its two states are wholly known and have one key. Otherwise 0."""
    if not (exists(view, name, first.seq) and exists(view, name, last.seq)):
        return 0
    (earlier, old), (life, version) = (version_at(view, name, cut.seq) for cut in (first, last))
    versions = life.generation(version)
    stored = [segment for each in versions for segment in view.segments_of(life.source, each)]
    count = changes_through(view.catalog, stored, last.seq) - changes_through(view.catalog, stored, first.seq)
    if count < optimize.SMALLEST_RUN or earlier is not life or old not in versions:
        return 0
    unknown = any(column.inherited == Inherited.UNKNOWN for each in versions[1:] for column in each.columns)
    doubted = any(doubt.start <= last.seq and doubt.end > first.seq for doubt in life.doubts)
    return 0 if unknown or doubted or not keeps_its_key(versions) else count


def _changes_per_row(view: View, name: str, first: Cut, last: Cut) -> float:
    """Of a long span whose two states come from checkpoints. Of any other, 0."""
    if not (view.cache.has_any(slot_of("")) and (count := _long_span(view, name, first, last))):
        return 0
    (_, old), (life, version) = (version_at(view, name, cut.seq) for cut in (first, last))
    before, epochs = (epochs_of(view, life, v, cut.seq, with_old=True) for v, cut in ((old, first), (version, last)))
    segments = [segment for epoch in epochs for segment in epoch.segments]
    replayed = max(to_replay(view, before), to_replay(view, epochs))
    if replayed > optimize.SMALLEST_RUN or any(segment.lacking for segment in segments):
        return 0
    return count / max(sum(map(optimize.growth, segments)), 1)


def _from_changes(
    view: View, name: str, first: Cut, last: Cut, end: Point | None, partial: bool, wanted: str = "true"
) -> tuple[_Side, _Side] | None:
    """Just the rows that the span touches, where its changes tell everything. That costs by the span."""
    if not (exists(view, name, first.seq) and exists(view, name, last.seq)):
        return None
    (earlier, _), (life, version) = (version_at(view, name, cut.seq) for cut in (first, last))
    versions = [each for each in life.generation(version) if each.end > first.seq]
    rewritten = any(column.inherited == Inherited.UNKNOWN for each in versions[1:] for column in each.columns)
    if earlier is not life or versions[0].start > first.seq or rewritten or any(v.key != version.key for v in versions):
        return None
    # Rows that were never seen matter only to a cascade, or if the span starts before the log does.
    if life.doubts_at(first.seq) and (
        first.seq < life.source.spans[0].start
        or any(can_trigger(view, parent, first.seq, last.seq) for parent in life.parents.values())
    ):
        return None
    blind = [
        d for d in life.doubts if d.start <= last.seq and d.end > first.seq and max(d.start, d.unseen_until) > first.seq
    ]
    if blind and not partial:
        raise incomplete(life, name, end, blind)
    epochs = [
        e.within(first.seq, last.seq) for e in epochs_of(view, life, version, last.seq, with_old=True)[-len(versions) :]
    ]
    snapshots = any(segment.ops.get("snapshot") and segment.last > first.seq for e in epochs for segment in e.segments)
    if snapshots:
        return None
    sides = []
    for backwards in (True, False):
        moves = moves_of(view, epochs, carriers(versions), (first.seq, last.seq), backwards=backwards)
        rows = apply(moves, None, version.key, complete=False, wanted=wanted) if moves else no_rows(version)
        if not partial:
            refuse_unknown_values(view, life, version, rows, end, backwards=backwards)
        sides.append(_Side(version, rows))
    return sides[0], sides[1]


def _from_states(
    view: View, name: str, ends: tuple[tuple[Point | None, Cut], ...], partial: bool
) -> tuple[_Side, _Side]:
    old, new = (
        _Side(*rows_at(view, name, at, cut, partial=partial)) if exists(view, name, cut.seq) else None
        for at, cut in ends
    )
    version = (new or old or _Side(view.named[name][-1][1], Rows("", {}))).version
    if old and new and old.version.table_id == new.version.table_id:
        life, _ = version_at(view, name, ends[1][1].seq)
        between = [each for each in life.versions if old.version.start <= each.start and each.end <= version.end]
        if not any(column.inherited == Inherited.UNKNOWN for each in between[1:] for column in each.columns):
            old = _Side(version, old.rows.carried(carriers(between)[0]))  # a new column's default is no change to a row
    return old or _Side(version, no_rows(version)), new or _Side(version, no_rows(version))


def _compare(old: _Side, new: _Side) -> str:
    heading = Heading.of([old.version, new.version])
    slots = {name: f"n{index}" for index, name in enumerate(heading.types)}

    def rows(side: _Side) -> str:
        values = zip(heading.values(side.version, side.rows.cells), slots.values(), strict=True)
        selected = [*(f"{value} AS {slot}" for value, slot in values), "true AS present"]
        return f"(SELECT {', '.join(selected)} FROM ({side.rows.sql}))"

    before, after = rows(old), rows(new)
    keys = [
        [heading.names.get((side.version.table_id, column_id)) for column_id in side.version.key] for side in (old, new)
    ]
    if keys[0] and keys[0] == keys[1] and None not in keys[0]:
        same = " AND ".join(f"o.{slots[name]} IS NOT DISTINCT FROM n.{slots[name]}" for name in keys[0] if name)
    else:
        before, after, same = (
            f"(FROM {before} EXCEPT ALL FROM {after})",
            f"(FROM {after} EXCEPT ALL FROM {before})",
            "o.present = (NOT n.present)",  # never so; unlike `false`, it is not tried on every pair of rows
        )
    differs = {name: f"o.{slot} IS DISTINCT FROM n.{slot}" for name, slot in slots.items()}
    select = heading.select(
        [f"CASE WHEN n.present THEN n.{slot} ELSE o.{slot} END" for slot in slots.values()],
        op="CASE WHEN o.present ISNULL THEN 'insert' WHEN n.present ISNULL THEN 'delete' ELSE 'update' END",
        before=f"CASE WHEN o.present THEN {heading.struct([f'o.{slot}' for slot in slots.values()])} END",
        changed=f"CASE WHEN o.present AND n.present THEN {quoting.names_where(differs)} ELSE [] END",
    )
    wanted = " OR ".join(["o.present ISNULL", "n.present ISNULL", *differs.values()])
    return f"{select} FROM {before} AS o FULL JOIN {after} AS n ON {same} WHERE {wanted}"
