"""Make a commit keep the store's rules. Every source passes through here, so none needs to know of them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT, SQL
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, STEPS, Doubt, Source
from cdckit.store import horizon, masks, repeats, shadows, statements
from cdckit.store.catalog import Contents
from cdckit.store.drafts import Drafts, count_before
from cdckit.store.erasures import Eraser, with_emptied
from cdckit.store.hashing import mask_key
from cdckit.store.kin import version_of
from cdckit.store.masking import masked_batch, masked_source, with_folded_cascades
from cdckit.store.masks import Ways
from cdckit.store.rules import Expiry, Rules
from cdckit.store.segments import BASE, EXPIRED, SHADOW, STATEMENTS, TRANSACTIONS, Segment

_THREADS = 2


@dataclass(frozen=True)
class Traces:
    """Where a query has found a row that is being erased."""

    seqs: Mapping[str, Collection[int]] = field(default_factory=dict)  # by table
    in_text: Callable[[pa.Array], object] | None = None  # picks the SQL texts that show it


class Enforcer:
    """For one commit."""

    def __init__(self, drafts: Drafts, contents: Contents, rules: Rules, traces: Traces) -> None:
        self.rules = replace(rules, erasures=copy.deepcopy(rules.erasures), expiries=dict(rules.expiries))
        self._drafts, self._contents, self._traces, self._shards = drafts, contents, traces, contents.settings.shards
        self._committed = {segment.path for segments in contents.segments.values() for segment in segments}
        self._key = cache(lambda: mask_key(rules.key_print))
        self._versions = {source.id: source.versions for source in contents.sources.values()}
        self._adds = False
        self.withheld: dict[str, Counter[str]] = defaultdict(Counter)  # changes by table and operation

    def apply(self, source: Source, segments: list[Segment]) -> tuple[Source, list[Segment]]:
        """The source as queries see it, and the segments that may be stored."""
        self._adds |= any(not segment.own and segment.path not in self._committed for segment in segments)
        told, expiry = shadows.without_shadows(source), self.rules.expiries.get(source.id)
        told = with_emptied(told, self._contents.sources.get(source.id), self.rules.erasures)
        shown = horizon.from_horizon(told, expiry) if expiry else told
        masked = masks.masked_in(shown, self.rules, self._shards) if self.rules.masks else {}
        self._versions[source.id] = shown.versions
        offered, (segments, commits) = segments, self._erased(told, shown, segments, masked)
        if masked:
            told = with_folded_cascades(told, masked, segments)
        if expiry:
            segments = self._expired(told, segments, expiry)
        self._count_withheld(offered, segments)
        shown = horizon.from_horizon(told, self.rules.expiries[source.id]) if expiry else told
        added = {table for table, ways in masked.items() if ways != self.rules.masked.get(table)}
        if self.rules.masks:
            segments = self._masked(shown, segments, masked, added, commits)
            shown = masked_source(shown, masked, self._key)
            self.rules = replace(self.rules, masked=self.rules.masked | masked)
        segments = self._blanked(segments, commits, masked, everywhere=bool(added))
        segments = self._without_idle_shadows(shown, segments)
        seqs = {seq for erasure in self.rules.erasures if erasure.source == source.id for seq in erasure.statements}
        shown = replace(shown, schema_changes=statements.blanked_ddl(shown.schema_changes, masked, seqs))
        return shadows.with_shadows(shown, {segment.table for segment in segments}), segments

    def conclude(self, coming: Collection[str]) -> Rules:
        """The rules to save. Rows are stored only once every mask has found its column, or its table is `coming`."""
        versions = [version for each in self._versions.values() for version in each]
        found = [replace(m, matched=m.matched or masks.matches(m, versions, self._shards)) for m in self.rules.masks]
        for mask in found if self._adds else ():
            if not mask.matched and not masks.is_awaited(mask, coming, versions, self._shards):
                raise masks.unmatched(mask, versions, self._shards)
        return replace(self.rules, masks=tuple(found))

    def _count_withheld(self, offered: list[Segment], left: list[Segment]) -> None:
        if left != offered:
            for segment in offered:
                self.withheld[segment.table].update(segment.ops)
            for segment in left:
                self.withheld[segment.table].subtract(segment.ops)

    def _note_removal(self, before: Iterable[Segment], after: Iterable[Segment]) -> None:
        if self._committed & ({segment.path for segment in before} - {segment.path for segment in after}):
            self.rules = replace(self.rules, removals=self.rules.removals + 1, purge_due=True)

    def _erased(
        self, told: Source, shown: Source, segments: list[Segment], masked: dict[str, Ways]
    ) -> tuple[list[Segment], set[int]]:
        """Also the commits of the changes that were taken out."""
        left, commits = segments, set[int]()
        versions = list({id(version): version for version in (*told.versions, *shown.versions)}.values())
        for erasure in (erasure for erasure in self.rules.erasures if erasure.source == told.id):
            eraser = Eraser(self._drafts, told, versions, erasure, self.rules.salt, masked, self._key)
            left = eraser.run(left, self._committed, self._traces.seqs)
            commits |= eraser.commits
        self._note_removal(segments, left)
        return left, commits

    def _without_idle_shadows(self, source: Source, segments: list[Segment]) -> list[Segment]:
        """An erasure may have taken the last row that referred to an earlier one."""
        left = []
        for segment in segments:
            due = segment.table.startswith(SHADOW) and (self._traces.seqs or segment.path not in self._committed)
            left += shadows.needed(self._drafts, source, segment, segments) if due else [segment]
        self._note_removal(segments, left)
        return left

    def _expired(self, source: Source, segments: list[Segment], expiry: Expiry) -> list[Segment]:
        """The last expired transaction stays listed, so that its id is still a point."""
        last, left = expiry.horizon.seq, []
        start, names = (
            horizon.base_start(source, last),
            horizon.expired_names(source, expiry) | {STATEMENTS, TRANSACTIONS},
        )
        for segment in segments:
            first = start if segment.table == TRANSACTIONS or segment.note == BASE else last + 1
            if segment.first >= first or segment.table.removeprefix(SHADOW) not in names:
                left.append(segment)
                continue
            judged = source.assumed and not segment.own
            if judged or segment.last >= first:
                batch = self._drafts.read(segment)
                count = count_before(batch, first)
                left += self._drafts.rewrite(segment, batch[count:])
                left += self._judged(source, segment, batch[:count], segments) if judged else ()
        for change in source.schema_changes if source.assumed else ():
            if change.kind == "truncate" and change.seq <= last:
                self._doubt_late(source, change.table_id, change.seq)
        return left

    def _judged(self, source: Source, segment: Segment, expired: pa.Table, segments: list[Segment]) -> list[Segment]:
        """A feed repeats itself. But a change that was not stored when its time expired is missing from the base."""
        if not (version := version_of(segment, source.versions)):
            return []
        if segment.path in self._committed:
            return [repeats.remembered(self._drafts, segment, expired, version)]
        if not repeats.are_repeats(self._drafts, expired, version, segments):
            self._doubt_late(source, version.table_id, segment.last)
        return []

    def _doubt_late(self, source: Source, table_id: int, seq: int) -> None:
        """Unless the table was emptied between then and the horizon."""
        expiry = self.rules.expiries[source.id]
        names = (v.name for v in source.versions if v.table_id == table_id and v.start <= expiry.horizon.seq < v.end)
        base = expiry.bases.get(name := next(names, ""))
        if base and seq > base.start and all(doubt.cause != horizon.LATE for doubt in base.doubts):
            doubted = replace(base, doubts=(*base.doubts, Doubt(0, 0, NEVER, horizon.LATE, horizon.REMEDY)))
            self.rules.expiries[source.id] = replace(expiry, bases=expiry.bases | {name: doubted})

    def _masked(
        self, source: Source, segments: list[Segment], masked: dict[str, Ways], added: set[str], commits: set[int]
    ) -> list[Segment]:
        """`added` are the tables that gain a mask. `commits` gains those that change a masked table."""
        bearers, firsts = defaultdict[str, list[Version]](list), defaultdict[str, list[int]](list)
        for version in source.versions:
            bearers[version.name].append(version)
        for segment in segments:
            firsts[segment.table].append(segment.first)
        masks.check(
            source, self.rules, masked, self._shards, lambda v: any(v.start <= s < v.end for s in firsts[v.name])
        )

        def rewritten(segment: Segment) -> Sequence[Segment]:
            if segment.note == EXPIRED:  # a digest of clear values would let them be guessed
                table = segment.table.removeprefix(EXPIRED)
                hidden_now = masked.get(table, {}).items() - self.rules.masked.get(table, {}).items()
                telling = {name.lower() for version in bearers[table] for name in repeats.telling_columns(version)}
                return [segment] if telling.isdisjoint(dict(hidden_now)) else []
            table = segment.table.removeprefix(SHADOW)
            due = table in added or (table in masked and segment.path not in self._committed)
            if not due or not (version := version_of(segment, bearers[table])):
                return [segment]
            batch = self._drafts.read(segment)
            commits.update(np.unique(batch[COMMIT]).tolist() if firsts[STATEMENTS] else ())
            hidden = masked_batch(batch, version.names, masked[table], self._key)
            return [segment] if hidden is batch else self._drafts.rewrite(segment, hidden)

        with ThreadPoolExecutor(_THREADS) as threads:
            left = [each for found in threads.map(rewritten, segments) for each in found]
        self._note_removal(segments, left)
        return left

    def _blanked(
        self, segments: list[Segment], commits: set[int], masked: dict[str, Ways], *, everywhere: bool
    ) -> list[Segment]:
        """SQL texts lose their values in those commits, and wherever they name a masked table or column."""
        words = {word for table, ways in masked.items() for word in (table.rpartition(".")[2], *ways)}
        touched, in_text, left = np.array(sorted(commits), np.int64), self._traces.in_text, []
        for segment in segments:
            near = np.ptp(np.searchsorted(touched, [segment.first // STEPS, segment.last // STEPS + 1]))
            new = words and (everywhere or segment.path not in self._committed)
            if segment.table != STATEMENTS or not (near or new or in_text):
                left.append(segment)
                continue
            batch = self._drafts.read(segment)
            texts = batch[SQL].combine_chunks()
            chosen = np.isin(batch[COMMIT].to_numpy(), touched) | np.asarray(statements.mention(texts, words))
            blanked = statements.blanked(texts, chosen | (np.asarray(in_text(texts)) if in_text else False))
            batch = batch.set_column(batch.schema.get_field_index(SQL), SQL, blanked)
            left += [segment] if blanked.equals(texts) else self._drafts.rewrite(segment, batch)
        self._note_removal(segments, left)
        return left
