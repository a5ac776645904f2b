"""Put each table's rows at a point in the place of all its history up to there."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from cdckit.api.removal import Removal
from cdckit.model.changes import TS, fields_for
from cdckit.model.errors import BadQuery, IncompleteHistory
from cdckit.model.points import EPOCH, Instant, Point, is_time, parse_point, show_position, show_time, to_datetime
from cdckit.model.progress import progress_bar
from cdckit.model.schema import Version
from cdckit.model.summary import some_of
from cdckit.model.timeline import Horizon, Notation, Source
from cdckit.query.base_rows import base_batches
from cdckit.query.cuts import cut_at
from cdckit.query.expired import Expired, base_of, events_by
from cdckit.query.positions import SEQ, between, position_sql, txn_sql, up_to
from cdckit.query.resolved import resolve_ahead
from cdckit.query.view import Life, View
from cdckit.store.catalog import Catalog
from cdckit.store.horizon import base_start
from cdckit.store.masks import is_unnamed
from cdckit.store.rules import Base, Expiry
from cdckit.store.segments import BASE, Segment
from cdckit.store.writer import Writer


def expire(catalog: Catalog, new_view: Callable[[], View], before: Point, label: str | None, confirm: bool) -> Removal:
    if not confirm:
        return _plan(new_view(), before, label)[0]
    with Writer(catalog) as writer:
        removal = _carry_out(writer, new_view(), before, label)
    resolve_ahead(view := new_view(), view.named if removal.done else ())
    return removal


def _carry_out(writer: Writer, view: View, before: Point, label: str | None) -> Removal:
    (removal, pasts), rules = _plan(view, before, label), view.contents.settings.rules
    expiries, bases = dict(rules.expiries), {}
    with progress_bar("expire", removal.changes, " changes") as advance:
        for past in pasts:
            expiries[past.source.id], bases[past.source.id] = past.condense(writer, advance)
    if pasts:
        writer.revise(
            replace(rules, expiries=expiries, removals=rules.removals + 1, cached_before=time.time_ns()), bases
        )
    return replace(removal, done=bool(pasts))


def _plan(view: View, before: Point, label: str | None) -> tuple[Removal, list["_Past"]]:
    pasts, failures, removal = [], [], Removal(f"the history before {before}")
    sources = [source for source in view.contents.sources.values() if label in (None, source.label)]
    if label is not None and not sources:
        raise BadQuery(f"The store has no source {label!r}. tables() shows each table's.")
    for source in sources:
        try:
            if last := _last_change(view, source, _limit(view, source, before)):
                pasts.append(_Past(view, source, last, before))
        except Expired:
            continue
        except (BadQuery, IncompleteHistory) as error:  # the point may be another source's
            failures.append(error)
            removal.notes.append(f"{source.label} is left as it is: that is no point of its history.")
    if failures and len(failures) == len(sources):
        raise failures[0]
    if len(sources) - len(failures) > 1 and not is_time(before):
        raise BadQuery(f"{before} may be a position of more than one source. Say which, with source (--source).")
    for past in pasts:
        past.refuse_unnamed()
        removal.tables |= past.counts
        removal.notes += past.notes()
    return replace(removal, possible=bool(pasts)), pasts


def _limit(view: View, source: Source, before: Point) -> int:
    """A feed may have more to send of its last transaction, and of anything that it has not called resolved."""
    seq = cut_at(view, source, before).seq
    if not source.assumed:
        return seq
    segments = [segment for chain in view.all_segments(source) for segment in chain if not segment.own]
    if settled := source.resolved or max((segment.last_ts or 1 for segment in segments), default=1) - 1:
        return min(seq, cut_at(view, source, to_datetime(settled)).seq)
    return min(seq, max((segment.last - segment.last % source.unit - 1 for segment in segments), default=-1))


def _last_change(view: View, source: Source, seq: int) -> int | None:
    """The end of the last transaction by `seq`, unless that has expired already."""
    segments = [segment for chain in view.all_segments(source) for segment in chain if segment.first <= seq]
    seqs = [s.last for s in segments if s.last <= seq] + [c.seq for c in source.schema_changes if c.seq <= seq]
    for segment in (segment for segment in segments if segment.last > seq):
        seqs += [
            int(last) for (last,) in view.fetch(f"SELECT max({SEQ}) FROM {view.scan([segment])} WHERE {up_to(seq)}")
        ]
    last = max(seqs, default=-1)
    return (
        last - last % source.unit + source.unit - 1 if last > (source.horizon.seq if source.horizon else -1) else None
    )


class _Past:
    """One source's history up to a new horizon."""

    def __init__(self, view: View, source: Source, seq: int, before: Point) -> None:
        self._view, self.source, self._seq = view, source, seq
        self._segments = [segment for chain in view.all_segments(source) for segment in chain]
        self._parts = {s.path: self._part(s) for s in self._segments if s.first <= seq and s.note != BASE}
        self.counts: Counter[str] = Counter()
        for segment in (
            segment for segment in self._segments if segment.path in self._parts and segment.table in view.named
        ):
            self.counts[segment.table] += self._parts[segment.path][0]
        self.horizon = Horizon(seq, self._earliest(before), *self._names())

    def _part(self, segment: Segment) -> tuple[int, int | None]:
        """Of its changes by the horizon: their number and the latest time."""
        if segment.last <= self._seq:
            return segment.rows, segment.last_ts
        rows = f"{self._view.scan([segment])} WHERE {up_to(self._seq)}"
        [(count, ts)] = self._view.fetch(f"SELECT count(*), epoch_us(max({TS})) FROM {rows}")
        return count, ts

    def _earliest(self, before: Point) -> int | None:
        """The first time that is known to lie at the horizon or after it. A dump has no time of its own."""
        source, view = self.source, self._view
        past = [ts for _, ts in self._parts.values()] + [c.ts for c in source.schema_changes if c.seq <= self._seq]
        latest = max(filter(None, [*past, source.horizon.ts if source.horizon else None]), default=0)
        times = [latest, source.reached, *(segment.first_ts for segment in self._segments if segment.first > self._seq)]
        times += [point.micros] if is_time(before) and isinstance(point := parse_point(before), Instant) else []
        for micros in sorted({ts for ts in times if ts and ts >= latest}):
            with suppress(IncompleteHistory):
                if cut_at(view, source, to_datetime(micros) or EPOCH).seq >= self._seq:
                    return micros
        return None

    def _names(self) -> tuple[str | None, str | None]:
        """The position and the id of the last transaction."""
        source, start = self.source, base_start(self.source, self._seq)
        for segment in (segment for segment in self._segments if segment.first <= self._seq and segment.last >= start):
            names = f"{position_sql(source, segment.fields)}, {txn_sql(source, segment.fields)}"
            rows = f"{self._view.scan([segment])} WHERE {between(start - 1, self._seq)}"
            for position, txn in self._view.fetch(f"SELECT {names} FROM {rows} ORDER BY {SEQ} DESC LIMIT 1"):
                return position, txn
        change = next(change for change in source.schema_changes if start <= change.seq <= self._seq)
        return change.position if source.notation == Notation.LISTED else show_position(source, change.seq), change.txn

    def _living(self) -> Iterator[tuple[Life, Version]]:
        lives = [life for bearers in self._view.named.values() for life, _ in bearers if life.source is self.source]
        for life in dict.fromkeys([*lives, *(parent for child in lives for parent in child.parents.values())]):
            yield from ((life, version) for version in life.versions if version.start <= self._seq < version.end)

    def refuse_unnamed(self) -> None:
        """Base rows cannot be read anew, as changes are when their columns' names and types come to light."""
        if unnamed := [version.name for _, version in self._living() if is_unnamed(version)]:
            raise BadQuery(
                f"The log does not name the columns of {some_of(unnamed)}, and they could not be named after an "
                "expiry. First capture it with schema (--schema), or capture a dump."
            )

    def notes(self) -> Iterator[str]:
        place = filter(None, [show_time(self.horizon.ts) if self.horizon.ts else None, self.horizon.position])
        yield f"The history of {self.source.label} then begins with each table's rows at {', '.join(place)}."
        if doubted := [version.name for life, version in self._living() if life.doubts_at(self._seq)]:
            yield f"Incomplete at that point, which only a later snapshot can then mend: {some_of(doubted)}."

    def condense(self, writer: Writer, advance: Callable[[int], object]) -> tuple[Expiry, list[Segment]]:
        """Write the base rows."""
        source, bases, segments = self.source, dict[str, Base](), []
        for life, version in self._living():
            base, written = self._base(writer, life, version)
            bases |= {version.name: base} if version.name in self._view.named else {}
            segments += written
            advance(self.counts[version.name])
        earlier = self._view.contents.settings.rules.expiries.get(source.id)
        names = {version.name for version in source.versions if version.start <= self._seq and version.table_id >= 0}
        return Expiry(
            self.horizon, source.reached, frozenset(names.union(earlier.names if earlier else ())), bases
        ), segments

    def _base(self, writer: Writer, life: Life, version: Version) -> tuple[Base, list[Segment]]:
        view, seq, written, stale = self._view, self._seq, [], 0
        empty = dict(zip(version.names, fields_for(tuple(version.names)), strict=True))
        for batch, unseen in base_batches(view, life, version, self.horizon) if version.columns else ():
            written.append(writer.write(self.source.id, version.name, batch, BASE))
            stale += unseen
            empty = {name: fields for name, fields in empty.items() if batch[fields.value].null_count == len(batch)}
        generation, earlier = life.generation(version), base_of(view, life, version)
        events, last_ts = events_by(view, life, version, seq)
        base = Base(
            version,
            tuple(replace(doubt, unseen_until=0) for doubt in life.doubts_at(seq)),
            base_start(self.source, seq) + stale if stale else 0,
            frozenset(empty),
            earlier.start if earlier else generation[0].start,
            events - sum(segment.rows for segment in written),
            last_ts,
        )
        return base, written
