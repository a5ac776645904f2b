"""Take erased rows out of segments, and follow each to its other keys for as long as it lives."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model import changes
from cdckit.model.changes import CELLS, CHANGED, CLEAR, COMMIT, DELETE, FAMILY, INSERT, MOVED, OP, STEP, fields_for
from cdckit.model.errors import BadQuery
from cdckit.model.schema import Version
from cdckit.model.timeline import NEVER, STEPS, Source, seq_of
from cdckit.store import shadows
from cdckit.store.drafts import Drafts
from cdckit.store.hashing import digests
from cdckit.store.kin import Kin, is_copy, version_of, with_copies
from cdckit.store.masking import Key, masked_values
from cdckit.store.masks import Ways
from cdckit.store.rules import HASH, Erasure, Rules, Stay
from cdckit.store.segments import Segment

Digests = NDArray[np.uint64]


def are_erased(rules: Rules, table: str, key: list[pa.Array], *, ever: bool = False) -> NDArray[np.bool_]:
    """Which of these keys, as they are stored, belong to erased rows that the source may still have, or `ever` did."""
    stays = (stay for erasure in rules.erasures if table in erasure.names for stay in erasure.stays)
    living = np.array([stay.key for stay in stays if ever or (stay.end == NEVER and not stay.vacant)], np.uint64)
    return np.isin(digests(key, rules.salt).to_numpy(), living) if len(living) else np.zeros(len(key[0]), np.bool_)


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
        self._stays: dict[int, list[Stay]] = defaultdict(list)
        for stay in self.erasure.stays:
            self._stays[stay.key].append(stay)
        self._moved_at = NEVER  # from here on, a row has a key that no segment has been searched for
        self._named_at: dict[int, int] = {}
        for version in (version for version in self.versions if version.name == self.erasure.table):
            self._named_at.setdefault(version.table_id, version.start)

    def run(
        self, segments: list[Segment], searched: Collection[str], seqs: Mapping[str, Collection[int]]
    ) -> list[Segment]:
        """`searched` has the paths of those that held no erased row before. The changes at `seqs` go in any case."""
        erasure = self.erasure
        keys = key_columns(self.versions, erasure.table, erasure.columns, erasure.stays[0].erased_at)
        family = [version for version in self.versions if version.table_id in keys]
        names = {version.name for version in family}
        homes = [(s, v) for s in segments if s.table in names and (v := version_of(s, family))]
        replaced = {}
        for segment, version in sorted(homes, key=lambda home: (self._is_copy(home[1]), home[0].first)):
            doomed = [seq for seq in seqs.get(segment.table, ()) if segment.first <= seq <= segment.last]
            new = segment.path not in searched or segment.table not in erasure.names or segment.last >= self._moved_at
            if doomed or (new and any(s.start <= segment.last and segment.first <= s.end for s in erasure.stays)):
                replaced[segment.path] = self._without(segment, version, keys[version.table_id], doomed)
        for stay in (stay for stay in erasure.stays if stay.vacant and stay.seen <= stay.erased_at):
            stay.end = min(stay.end, stay.erased_at)
        erasure.names = sorted(names.union(erasure.names))
        return [each for segment in segments for each in replaced.get(segment.path, [segment])]

    def _is_copy(self, version: Version) -> bool:
        """An insert there is of a row that the table has already."""
        return is_copy(version.name) or version.start < self._named_at.get(version.table_id, 0)

    def _without(self, segment: Segment, version: Version, key: tuple[int, ...], doomed: list[int]) -> list[Segment]:
        stored = fields_for(tuple(version.names))
        positions = version.positions(key) if set(key) <= {column.id for column in version.columns} else []
        wanted = [COMMIT, STEP, OP, CELLS, MOVED, FAMILY, *(name for p in positions for name in stored[p])]
        rows = self.drafts.read(segment, [name for name in wanted if name in segment.fields])
        commits, steps = rows[COMMIT].to_numpy(), rows[STEP].to_numpy()
        found = self._follow(rows, version, positions) if positions else {}
        gone = np.zeros(len(rows), np.bool_)
        gone[list(found)] = True
        for commit, step in (divmod(seq, STEPS) for seq in doomed):
            gone |= (commits == commit) & (steps == step)
        if not gone.any():
            return [segment]
        self.commits.update(commits[gone].tolist())
        batch = self.drafts.read(segment)
        cast = [row for row, s in found.items() if s.referenced or seq_of(commits[row], steps[row]) > s.erased_at]
        shadow = shadows.of(self.drafts, self.source, version, segment, batch.take(cast)) if cast else []
        return self.drafts.rewrite(segment, batch.filter(~gone)) + shadow

    def _digests(self, rows: pa.Table, version: Version, positions: list[int]) -> tuple[Digests, Digests]:
        """Of each change's key, before and after."""
        stored, sides = fields_for(tuple(version.names)), []
        for position, was_hashed in zip(positions, self.erasure.hashed, strict=True):
            column = changes.ColumnChanges.read(rows, stored[position])
            if (version.names[position].lower() in self.masked.get(version.name, ())) != was_hashed:
                raise BadQuery(
                    f"{version.names[position]} of {version.name} cannot be masked now, since rows were erased by its "
                    "clear values. Capture into a new store with the mask, and erase them there."
                )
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

    def _follow(self, rows: pa.Table, version: Version, positions: list[int]) -> dict[int, Stay]:
        """The changes to erased rows, by their number."""
        before, after = self._digests(rows, version, positions)
        commits, steps, ops = rows[COMMIT].to_numpy(), rows[STEP].to_numpy(), changes.decode_ops(rows)
        moved = rows[MOVED].fill_null(False).to_numpy() if MOVED in rows.schema.names else ops < 0
        before = np.where(moved, np.roll(after, 1), before)
        leaves = ops == DELETE
        if version.families and FAMILY in rows.schema.names:  # every row has the first family
            leaves |= (ops == CLEAR) & np.asarray(pc.equal(rows[FAMILY].cast(pa.string()), version.families[0].name))
        found, start, copy = {}, 0, self._is_copy(version)
        while start < len(rows):
            keys = np.array(list(self._stays), np.uint64)
            hits, start = (
                start + np.flatnonzero(np.isin(before[start:], keys) | np.isin(after[start:], keys)),
                len(rows),
            )
            for row in hits.tolist():
                seq, old, new = seq_of(commits[row], steps[row]), int(before[row]), int(after[row])
                stay = self._move(seq, old, new) if old != new else self._change(seq, new, ops[row], leaves[row], copy)
                if stay:
                    found[row] = stay
                if len(self._stays) > len(keys):
                    start = row + 1
                    break
        return found

    def _stay(self, key: int, seq: int) -> Stay | None:
        return next((stay for stay in self._stays.get(key, ()) if stay.start <= seq <= stay.end), None)

    def _change(self, seq: int, key: int, op: int, leaves: bool, copy: bool) -> Stay | None:
        if not (stay := self._stay(key, seq)) or copy or seq <= stay.seen:
            return stay
        began = seq - seq % self.source.unit  # a delete and an insert in one transaction replace a row's values
        if began > max(stay.erased_at, stay.seen) and (op == INSERT or (stay.vacant and op not in (DELETE, CLEAR))):
            stay.end = began - 1
            return None
        stay.seen, stay.vacant = seq, bool(leaves) or (stay.vacant and op == CLEAR)
        return stay

    def _move(self, seq: int, old: int, new: int) -> Stay | None:
        left, reached = self._stay(old, seq), self._stay(new, seq)
        if left and seq > left.seen:
            left.seen, left.vacant = seq, True
        if left and not reached:
            reached = Stay(new, widened(self.source, seq, NEVER)[0], NEVER, left.erased_at, referenced=left.referenced)
            self.erasure.stays.append(reached)
            self._stays[new].append(reached)
            self._moved_at = min(self._moved_at, seq)
        if reached and seq > reached.seen:
            if not left and seq > reached.erased_at:
                reached.end = seq - 1
                return None
            reached.seen, reached.vacant = seq, False
        return reached


def widened(source: Source, start: int, end: int) -> tuple[int, int]:
    """To whole transactions, for a feed: it numbers the steps of one anew whenever it merges."""
    if not source.assumed:
        return start, end
    return start - start % source.unit, min(end - end % source.unit + source.unit - 1, NEVER)
