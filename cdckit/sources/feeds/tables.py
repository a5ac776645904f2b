"""Bring one table's segments up to date with new messages and new facts, rewriting only those that they touch."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.changes import COMMIT, TS
from cdckit.model.jit import Ints
from cdckit.model.timeline import STEPS
from cdckit.sources.debezium.ddl import Effect
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import overtaking, placing
from cdckit.sources.feeds.appending import Stored, among
from cdckit.sources.feeds.arrays import Mask, arrow, groups_of, numbers, present, whole
from cdckit.sources.feeds.conforming import Conformer, Typed, as_messages
from cdckit.sources.feeds.facts import Facts
from cdckit.sources.feeds.finishing import finish
from cdckit.sources.feeds.layout import Note, note_of, spell_note
from cdckit.sources.feeds.merging import Sorted, merge
from cdckit.sources.feeds.messages import Dialect, Ordering
from cdckit.sources.feeds.records import Channel
from cdckit.sources.feeds.runs import Sighting, add_runs
from cdckit.sources.feeds.spool import Held, Spool
from cdckit.sources.feeds.stages import Stage, plan
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_BATCH_BYTES = 16 << 20
QUIET = 16  # captures without a row for it, after which a commit is taken to be whole
CROWDED = 4096  # rows that cost more to rewrite than a file costs to write


class Batch(NamedTuple):
    """Messages of one shape that wait to be stored."""

    held: Held
    shape: int
    typed: Typed = ()
    key: tuple[str, ...] = ()
    unplaced: bool = False
    channel: Channel = Channel()


class Shelving(NamedTuple):
    """Where a table's segments go."""

    writer: Writer
    source: int
    table: str
    stored: Stored
    live: bool  # many small captures are to come


class TableUpdate:
    def __init__(self, place: Shelving, spool: Spool, facts: Facts, name: str, segments: list[Segment]) -> None:
        self._place, self._writer, self._spool, self._facts = place, place.writer, spool, facts
        self._name, self._table, self.placer = name, facts.table(name), placing.Placer(facts, name)
        self.segments, self._masks = segments, place.writer.masks(place.table)
        self.batches, self.stages = list[Batch](), list[Stage]()
        self._unproven: dict[int, tuple[int, int]] = {}  # by receipt: see `Stored.refuse_repeats`
        self._earliest = 2**63  # of the new messages' commits

    def prepare(self, batches: list[Batch], effects: Sequence[Effect]) -> None:
        """Plan the stages, and take back the stored changes that no longer fit them."""
        if batches and self._facts.feed.ordering == Ordering.SEQUENCE:
            self.placer.settle(self._with_contemporaries(batches))
        batches = self._placed(batches)
        moved = any(note_of(segment).placing != self.placer.stamp(segment.last_ts) for segment in self.segments)
        if moved or not add_runs(self._table, self._sightings(batches)):
            batches, self._table.runs = batches + self._unstore(self.segments), []
            add_runs(self._table, self._sightings(batches))
        self._spool.tidy()
        self.stages = stages = plan(self._facts, self._name, effects)
        homes = self._homes()
        stale = [segment for segment in self.segments if self._is_stale(segment, stages, homes[segment.path])]
        for commit in [commit for commit, quiet in self._table.unsorted.items() if quiet >= QUIET]:
            stale += [segment for segment in self.segments if segment.first // STEPS <= commit <= segment.last // STEPS]
            del self._table.unsorted[commit]
        self.batches = batches + self._unstore(self._with_neighbours(stale))

    def _homes(self) -> dict[str, int]:
        starts = [stage.seq for stage in self.stages]
        return {segment.path: bisect_right(starts, segment.first) - 1 for segment in self.segments}

    def likeness(self) -> object:
        """Equal for tables whose batches can be stored together. None unless all are new, and of the last stage."""
        stage, table = self.stages[-1], self._table
        unusual = (
            self.segments or self._masks or table.settled_marks or any(b.typed or b.unplaced for b in self.batches)
        )
        if unusual or not self.batches or self._earliest < stage.commit + bool(stage.lane) or self._started_over(stage):
            return None
        return stage.layout, self.placer.stamp(None), *table.shapes, ms.FLATTENED in table.traits

    def store(self) -> None:
        batches, stages, homes = self.batches, self.stages, self._homes()
        by_stage: dict[int, list[Sorted]] = defaultdict(list)
        self._sort(batches, by_stage)
        if ms.EMPTY_DELETES in self._table.traits and any(batch.channel.is_broker for batch in batches):
            self._sort(self._overtaken(by_stage.get(len(stages) - 1, [])), by_stage)
        self._spool.tidy()
        for number, pieces in by_stage.items():
            self._merge(
                pieces, stages, number, [segment for segment in self.segments if homes.get(segment.path) == number]
            )
        self.segments.sort(key=lambda segment: segment.first)
        if self._unproven and stages[-1].layout.key:
            latest = [segment for segment in self.segments if segment.first >= stages[-1].seq]
            self._place.stored.refuse_repeats(latest, self._unproven, stages[-1].layout)

    def _sort(self, batches: list[Batch], by_stage: dict[int, list[Sorted]]) -> None:
        for found in self._spool.in_order(partial(self._conform, group, self.stages) for group in _coalesced(batches)):
            for number, piece in found:
                by_stage[number].append(piece)

    def _overtaken(self, pieces: list[Sorted]) -> list[Batch]:
        """Take back the stored changes among which a delete must give way to these."""
        stage, stored = self.stages[-1], self._place.stored
        segments = [segment for segment in self.segments if segment.first >= stage.seq]
        late = [each.held.read() for each in pieces if segments and each.samples[0][0] <= segments[-1].last // STEPS]
        if not late or not stage.layout.key:
            return []
        rows = pa.concat_tables(late, promote_options="default").sort_by(COMMIT)
        if not (commits := overtaking.overtaken(stored, segments, rows, self.conformer(stage))):
            return []
        receipts = stored.receipts(self.segments)
        holders = [
            each for each in segments if each.path in receipts and np.isin([*commits], receipts[each.path]).any()
        ]
        batches = self._unstore(self._with_neighbours(holders))
        left = [(batch, overtaking.moved(batch.held.read(), commits)) for batch in batches]
        return [batch._replace(held=Held(self._spool, rows)) for batch, rows in left if len(rows)]

    def _with_contemporaries(self, batches: list[Batch]) -> Iterator[pa.Table]:
        """The positions of the new messages, and of the stored ones that are not older than all of them."""
        earliest = 2**63
        for rows in (batch.held.read(placing.FIELDS) for batch in batches):
            earliest = min(earliest, pc.min(rows[TS]).value or earliest)
            yield rows
        for segment in (segment for segment in self.segments if (segment.last_ts or 0) >= earliest):
            yield self._writer.read(segment, [name for name in placing.FIELDS if name in segment.fields])

    def _placed(self, batches: list[Batch]) -> list[Batch]:
        deletes, others = [batch for batch in batches if batch.unplaced], [b for b in batches if not b.unplaced]
        if not deletes or self._facts.feed.ordering == Ordering.ARRIVAL:
            return batches
        shape = self._table.shapes[deletes[0].shape]
        key = [ms.cell_fields(name)[0] for name in [*map(ms.key_part, range(shape.key_parts))] or shape.names]
        deletes = [batch for batch in deletes if set(key) <= set(batch.held.names)]
        narrow = (b.held.read([*key, *placing.FIELDS, ms.ARRIVAL]) for b in others if set(key) <= set(b.held.names))
        end = self.segments[-1].last // STEPS if self.segments else None
        receipts = self._place.stored.receipts(self.segments)
        waiting = [
            placing.waiting(b.held.read(), b.channel.in_turn, self._facts.feed.kind == ms.DEBEZIUM) for b in deletes
        ]
        mask_key = self._writer.key if self._masks else None
        placed = placing.after_their_rows(waiting, narrow, key, self.placer, end, receipts.values(), mask_key)
        # Where a delete is read again, the place that it is given now replaces the one that it has.
        again = np.sort(np.concatenate([numbers(rows[ms.RECEIPT]) for rows in placed]))
        self._unproven = placing.unproven(placed)
        holders = [
            each for each in self.segments if each.path in receipts and among(again, [receipts[each.path]]).any()
        ]
        return [
            *others,
            *self._unstore(self._with_neighbours(holders), again),
            *(b._replace(held=Held(self._spool, rows)) for b, rows in zip(deletes, placed, strict=True) if len(rows)),
        ]

    def _sightings(self, batches: list[Batch]) -> Iterator[Sighting]:
        table, families = self._table, self._table.family_names()
        rivals = [family for family, shape in zip(families, table.shapes, strict=True) if shape.columns]
        # A delete may carry only the key, unless whole rows are what tells them apart.
        keyless = self._facts.feed.kind == ms.DEBEZIUM and not table.given_key and not any(b.key for b in batches)
        whole_rows = self._facts.feed.dialect == Dialect.MYSQL or (keyless and ms.FULL_BEFORE in table.traits)
        for group in _coalesced(batches):
            batch, rows = (
                group[0],
                pa.concat_tables([each.held.read(placing.FIELDS) for each in group], promote_options="default"),
            )
            commits, actions = self.placer.of_rows(rows), numbers(rows[ms.ACTION])
            self._earliest = min(self._earliest, int(commits.min()))
            if batch.key:
                table.sight_key(int(commits.min()), batch.key)
            commits = commits[(actions != ms.ERASE) & ((actions != ms.DELETE) | whole_rows)]
            if len(commits) and table.shapes[batch.shape].columns and not table.sparse:
                alone = rivals.count(families[batch.shape]) == 1
                yield batch.shape, np.array([commits.min(), commits.max()]) if alone else commits

    def _is_stale(self, segment: Segment, stages: list[Stage], number: int) -> bool:
        note, stage = note_of(segment), stages[number]
        opens = stage.seq if segment.first // STEPS == stage.commit else None
        crossed = any(
            later.commit <= segment.last // STEPS for later in stages[number + 1 : number + 2] if later.lane == 0
        )
        # A truncate within a commit renumbers its steps.
        divided = any(
            other.lane and segment.first // STEPS <= other.commit <= segment.last // STEPS for other in stages
        ) and note.lanes != sum(other.lane for other in stages)
        return self._facts.layouts[note.layout] != stage.layout or note.opens != opens or crossed or divided

    def _with_neighbours(self, chosen: Iterable[Segment]) -> list[Segment]:
        """Steps run on through a commit, so segments that share one are rewritten together."""
        paths, chains = {segment.path for segment in chosen}, list[list[Segment]]()
        for segment in sorted(self.segments, key=lambda segment: segment.first):
            if not chains or chains[-1][-1].last // STEPS != segment.first // STEPS:
                chains.append([])
            chains[-1].append(segment)
        return [segment for chain in chains if any(each.path in paths for each in chain) for segment in chain]

    def _take(self, segments: Iterable[Segment]) -> list[Segment]:
        taken = {segment.path: segment for segment in segments}
        self.segments = [segment for segment in self.segments if segment.path not in taken]
        return list(taken.values())

    def _unstore(self, segments: list[Segment], but_receipts: Ints | None = None) -> list[Batch]:
        def read(segment: Segment) -> list[Batch]:
            stored = self._writer.read(segment)
            if but_receipts is not None and ms.RECEIPT in segment.fields:
                receipts = whole(stored[ms.RECEIPT])
                stored = stored.filter(arrow(~(present(receipts) & among(numbers(receipts), [but_receipts]))))
            layout = self._facts.layouts[note_of(segment).layout]
            found = as_messages(stored, layout, self._table, self._masks)
            return [Batch(Held(self._spool, rows), shape, typed) for rows, shape, typed in found]

        return [b for batches in self._spool.in_order(partial(read, s) for s in self._take(segments)) for b in batches]

    def conformer(self, stage: Stage) -> Conformer:
        return Conformer(self._facts.feed, self._name, self._table, stage.layout, self._masks, self._writer.key)

    def _conform(self, group: list[Batch], stages: list[Stage]) -> list[tuple[int, Sorted]]:
        rows = pa.concat_tables([batch.held.read() for batch in group], promote_options="default")
        for batch in group:
            batch.held.release()
        commits, orders = self.placer.of_rows(rows), numbers(rows[ms.ORDER])
        rows = rows.append_column(COMMIT, arrow(commits))
        homes = np.searchsorted([stage.commit for stage in stages], commits, "right") - 1
        for stage in (stage for stage in reversed(stages) if stage.lane):
            homes -= (commits == stage.commit) & (orders < stage.order)
        pieces = []
        for part in groups_of(homes):
            stage = stages[number := int(homes[part][0])]
            mine = rows if isinstance(part, slice) else rows.take(arrow(part))
            if not stage.layout.key and stage.snapshot in self._table.snapshots:
                mine = mine if (taken := self._one_attempt(mine, stage)).all() else mine.filter(arrow(taken))
            if len(mine):
                conformed = self.conformer(stage).conform(mine, group[0].shape, group[0].typed)
                pieces.append((number, Sorted.of(conformed, self._spool)))
        return pieces

    def _started_over(self, stage: Stage) -> bool:
        snapshot = None if stage.layout.key or stage.snapshot is None else self._table.snapshots.get(stage.snapshot)
        return snapshot is not None and (len(snapshot.firsts) > 1 or len(snapshot.lasts) > 1)

    def _one_attempt(self, rows: pa.Table, stage: Stage) -> Mask:
        """A snapshot of a quiet database that starts over has the same position. Equal rows would then add up."""
        snapshot, emitted = self._table.snapshots[stage.snapshot or 0], numbers(rows[ms.EMITTED])
        end = min(snapshot.lasts, default=2**63 - 1)
        start = max((first for first in snapshot.firsts if first <= end), default=0)
        if not self._started_over(stage):
            return np.ones(len(rows), np.bool_)
        return np.asarray((numbers(rows[ms.ACTION]) != ms.SNAPSHOT) | ((start <= emitted) & (emitted <= end)))

    def _merge(self, pieces: list[Sorted], stages: list[Stage], number: int, stored: list[Segment]) -> None:
        stage = stages[number]
        conformer = self.conformer(stage)
        if stored and stage.layout.key and ms.EMPTY_DELETES in self._table.traits:
            pieces = self._filtered(pieces, [self._not_erased(stored, each.held.read(), conformer) for each in pieces])
        if not pieces:
            return
        first, ranges = min(piece.samples[0][0] for piece in pieces), [(p.samples[0][0], p.last[0]) for p in pieces]
        overlapping = (s for s in stored if any(s.first // STEPS <= b and a <= s.last // STEPS for a, b in ranges))
        paths = {segment.path for segment in stored}
        touched = [s for s in self._with_neighbours(overlapping) if s.path in paths and s.last // STEPS >= first]
        fences = []
        if self._place.live and sum(segment.rows for segment in touched) >= CROWDED:
            # The next late input is likely to be as recent as this, so keep the old rows out of its way.
            fences, ending = [first], [segment for segment in touched if segment.last // STEPS == first]
            if sum(segment.rows for segment in ending) >= CROWDED and not self._started_over(stage):
                new = [self._place.stored.behind(ending, piece.held.read(), conformer) for piece in pieces]
                if all(mask is not None for mask in new):
                    pieces, touched, fences = self._filtered(pieces, new), touched[len(ending) :], [first + 1]
                    if any(piece.samples[0][0] == first for piece in pieces):
                        self._table.unsorted[first] = 0
        else:
            self._place.stored.forget_endings()
        self._take(touched)
        staying = [segment for segment in self.segments if segment.path in paths]

        def reopen(segment: Segment) -> Sorted:
            rows = conformer.reopen(self._writer.read(segment))
            if not stage.layout.key and stage.snapshot in self._table.snapshots:
                rows = rows.filter(arrow(self._one_attempt(rows, stage)))
            return Sorted.of(rows, self._spool)

        pieces = [*self._spool.in_order(partial(reopen, segment) for segment in touched), *pieces]
        fences += [segment.first // STEPS for segment in staying]
        after = max((segment.last for segment in staying if segment.last // STEPS <= first), default=-1)
        if pieces := [piece for piece in pieces if piece.samples]:
            self.segments += merge(pieces, fences, stage, conformer, self._spool, partial(self.write, number), after)

    def write(self, number: int, rows: pa.Table, steps: Ints) -> Segment:
        """Rows of that stage, in their final order."""
        stages, stage = self.stages, self.stages[number]
        batch, marks = finish(rows, steps, self.conformer(stage), stage, stages[number - 1] if number else None)
        segment = self._writer.write(self._place.source, self._place.table, batch)
        opens = stage.seq if segment.first // STEPS == stage.commit else None
        layout, lanes = self._facts.layout_number(stage.layout), sum(other.lane for other in stages)
        return replace(segment, note=spell_note(Note(layout, opens, self.placer.stamp(segment.last_ts), lanes), marks))

    def _not_erased(self, stored: list[Segment], rows: pa.Table, conformer: Conformer) -> Mask:
        """A row cannot be deleted twice, so such a delete with no position is a repeat."""
        alone: Mask = (numbers(rows[ms.ACTION]) == ms.ERASE) & (numbers(rows[ms.ORDER]) == placing.LATE_IN_COMMIT)
        if alone.any():
            alone[alone] = self._place.stored.already_erased(stored, rows.filter(arrow(alone)), conformer)
        return ~alone

    def _filtered(self, pieces: list[Sorted], masks: Sequence[Mask | None]) -> list[Sorted]:
        kept = []
        for piece, mask in zip(pieces, masks, strict=True):
            if mask is None or mask.all():
                kept.append(piece)
            elif mask.any():
                kept.append(Sorted.of(piece.held.read().filter(arrow(mask)), self._spool))
        return kept


def _coalesced(batches: list[Batch]) -> Iterator[list[Batch]]:
    """Small batches cost more in calls than in rows, so those that are alike go together."""
    open_groups: dict[object, list[Batch]] = defaultdict(list)
    sizes: dict[object, int] = defaultdict(int)
    for batch in batches:
        kind = batch.shape, batch.typed, batch.key
        if sizes[kind] and sizes[kind] + batch.held.size > _BATCH_BYTES:
            yield open_groups.pop(kind)
            sizes[kind] = 0
        open_groups[kind].append(batch)
        sizes[kind] += batch.held.size
    yield from open_groups.values()
