"""Take erased rows out of segments."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model import changes
from cdckit.model.changes import CELLS, CHANGED, CLEAR, COMMIT, DELETE, FAMILY, MOVED, OP, STEP, fields_for
from cdckit.model.errors import BadQuery
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, Source, seq_of
from cdckit.store import shadows
from cdckit.store.drafts import Drafts, count_before
from cdckit.store.hashing import digests
from cdckit.store.kin import Kin, is_copy, lives, version_of, with_copies
from cdckit.store.masking import Key, masked_values
from cdckit.store.masks import Ways
from cdckit.store.rules import HASH, Erasure, Rules
from cdckit.store.segments import Segment
from cdckit.store.trails import Digests, Keyed, Trail


def are_erased(rules: Rules, table: str, key: list[pa.Array], *, ever: bool = False) -> NDArray[np.bool_]:
    """Which of these keys, as they are stored, belong to erased rows that the source may still have, or `ever` did."""
    stays = (stay for erasure in rules.erasures if table in erasure.names for stay in erasure.stays)
    living = np.array([stay.key for stay in stays if ever or (stay.end == NEVER and not stay.vacant)], np.uint64)
    return np.isin(digests(key, rules.salt).to_numpy(), living) if len(living) else np.zeros(len(key[0]), np.bool_)


def with_emptied(source: Source, stored: Source | None, erasures: Iterable[Erasure]) -> Source:
    """A source may know a table only from its rows. One whose rows have all been erased stays as it was `stored`."""
    lost = {erasure.table for erasure in erasures if erasure.source == source.id} - {v.name for v in source.versions}
    if not (stored and lost):
        return source
    for table_id, life in lives(version for version in stored.versions if version.name in lost).items():
        new_id = max((version.table_id for version in source.versions), default=0) + 1
        versions = (replace(version, table_id=new_id) for version in life)
        doubts = (replace(doubt, table_id=new_id) for doubt in stored.doubts if doubt.table_id == table_id)
        source = replace(source, versions=(*source.versions, *versions), doubts=(*source.doubts, *doubts))
    return source


def key_columns(versions: Sequence[Version], table: str, names: Sequence[str], seq: int) -> dict[int, tuple[int, ...]]:
    """By id, the tables that hold a table's rows, each with the ids of the columns that had these names at `seq`."""
    family = with_copies(versions, table)
    kin, found = Kin(version for life in family for version in life), {}
    places = [kin.of([(table, name.lower())]) for name in names]
    for life in family:
        nearest = [*(v for v in reversed(life) if v.start <= seq), *(v for v in life if v.start > seq)]
        columns = [(version.name, column.name.lower(), column.id) for version in nearest for column in version.columns]
        ids = [
            [id for _, own, id in columns if own == name.lower()]
            or [id for *place, id in columns if tuple(place) in same]
            for name, same in zip(names, places, strict=True)
        ]
        if all(ids):
            found[life[0].table_id] = tuple(each[0] for each in ids)
    return found


@dataclass
class Eraser:
    """One table's erasures, in one commit."""

    drafts: Drafts
    source: Source
    versions: Sequence[Version]  # as the source has them, and as the store shows them
    erasure: Erasure
    salt: str
    masked: dict[str, Ways]
    key: Key
    commits: set[int] = field(default_factory=set)  # of the changes taken out

    def __post_init__(self) -> None:
        erasure = self.erasure
        self._trail = Trail(self.source, erasure.stays)
        self._keys = key_columns(self.versions, erasure.table, erasure.columns, erasure.stays[0].erased_at)
        self._named_at: dict[int, int] = {}
        for version in (version for version in self.versions if version.name == erasure.table):
            self._named_at.setdefault(version.table_id, version.start)

    def run(
        self, segments: list[Segment], searched: Collection[str], seqs: Mapping[str, Collection[int]]
    ) -> list[Segment]:
        """`searched` has the paths of those that held no erased row before. The changes at `seqs` go in any case."""
        erasure, family = self.erasure, [version for version in self.versions if version.table_id in self._keys]
        names = {version.name for version in family}
        self._refuse_new_masks(family)
        homes = [(s, v) for s in segments if s.table in names and (v := version_of(s, family))]
        homes.sort(key=lambda home: (self._is_copy(home[1]), home[0].first))

        def may_hold(segment: Segment) -> bool:
            stays = self._trail.added if segment.path in searched and segment.table in erasure.names else erasure.stays
            return any(stay.start <= segment.last and segment.first <= stay.end for stay in stays)

        latest, replaced = max(stay.erased_at for stay in erasure.stays), {}
        for segment, version in reversed(homes) if not seqs else ():
            if segment.first <= latest and may_hold(segment) and (keyed := self._keyed(segment, version)):
                self._trail.back(keyed)
        for segment, version in homes:
            doomed = [seq for seq in seqs.get(segment.table, ()) if segment.first <= seq <= segment.last]
            # Where a query has just looked, only what it found needs reading.
            if doomed or (may_hold(segment) and (not seqs or self._trail.added)):
                replaced[segment.path] = self._without(segment, version, doomed)
        for stay in (stay for stay in erasure.stays if stay.vacant and stay.seen <= stay.erased_at):
            stay.end = min(stay.end, stay.erased_at)
        erasure.names = sorted(names.union(erasure.names))
        return [each for segment in segments for each in replaced.get(segment.path, [segment])]

    def _refuse_new_masks(self, family: list[Version]) -> None:
        """The digest of a key tells nothing of its hash."""
        for version in (version for version in family if version.name in self.masked):
            clear = {id for id, was in zip(self._keys[version.table_id], self.erasure.hashed, strict=True) if not was}
            for column in version.columns:
                if column.id in clear and column.name.lower() in self.masked[version.name]:
                    raise BadQuery(
                        f"{column.name} of {version.name} cannot be masked now, since rows were erased by its clear "
                        "values. Capture into a new store with the mask, and erase them there."
                    )

    def _is_copy(self, version: Version) -> bool:
        return is_copy(version.name) or version.start < self._named_at.get(version.table_id, 0)

    def _without(self, segment: Segment, version: Version, doomed: list[int]) -> list[Segment]:
        found = self._trail.forward(keyed) if (keyed := self._keyed(segment, version)) else {}
        if not found and not doomed:
            return [segment]
        batch = self.drafts.read(segment)
        commits, steps = batch[COMMIT].to_numpy(), batch[STEP].to_numpy()
        gone = np.zeros(len(batch), np.bool_)
        gone[list(found)] = True
        gone[[count_before(batch, seq) for seq in set(doomed) - {seq_of(commits[r], steps[r]) for r in found}]] = True
        self.commits.update(commits[gone].tolist())
        cast = [row for row, s in found.items() if s.referenced or seq_of(commits[row], steps[row]) > s.erased_at]
        shadow = shadows.of(self.drafts, self.source, version, segment, batch.take(cast)) if cast else []
        return self.drafts.rewrite(segment, batch.filter(~gone)) + shadow

    def _keyed(self, segment: Segment, version: Version) -> Keyed | None:
        """None if the table did not yet have the key's columns."""
        if not set(key := self._keys[version.table_id]) <= {column.id for column in version.columns}:
            return None
        stored, positions = fields_for(tuple(version.names)), version.positions(key)
        wanted = [COMMIT, STEP, OP, CELLS, MOVED, FAMILY, *(name for p in positions for name in stored[p])]
        rows = self.drafts.read(segment, [name for name in wanted if name in segment.fields])
        (before, after), ops = self._digests(rows, version, positions), changes.decode_ops(rows)
        if MOVED in segment.fields:
            before = np.where(rows[MOVED].fill_null(False).to_numpy(), np.append(after[:1], after[:-1]), before)
        leaves = ops == DELETE
        if version.families and FAMILY in segment.fields:  # every row has the first family
            leaves |= (ops == CLEAR) & np.asarray(pc.equal(rows[FAMILY].cast(pa.string()), version.families[0].name))
        return Keyed(rows[COMMIT].to_numpy(), rows[STEP].to_numpy(), ops, before, after, leaves, self._is_copy(version))

    def _digests(self, rows: pa.Table, version: Version, positions: list[int]) -> tuple[Digests, Digests]:
        """Of each change's key, before and after."""
        stored, sides = fields_for(tuple(version.names)), []
        for position, was_hashed in zip(positions, self.erasure.hashed, strict=True):
            column = changes.ColumnChanges.read(rows, stored[position])
            new, old = (
                v and (masked_values(*v, HASH, self.key) if was_hashed else v.typed) for v in (column.new, column.old)
            )
            if old is not None:
                patterns, which = changes.distinct_states(rows)
                old = pc.if_else((patterns[:, position] == CHANGED)[which], old, new)
            sides.append((new if old is None else old, new))
        befores, afters = map(list, zip(*sides, strict=True))
        after = digests(afters, self.salt).to_numpy()
        return after if all(old is new for old, new in sides) else digests(befores, self.salt).to_numpy(), after
