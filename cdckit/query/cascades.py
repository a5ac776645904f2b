"""Carry out the foreign-key actions that a source does not log, on one child table.

What a cascade reaches depends on every change before it, so this goes change by change. To keep that cheap it works
on integer codes, of just the columns and rows that can matter.
"""

import heapq
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, ASSIGNED, CHANGED, DELETE, PATCH, SAME, UPDATE, ColumnChanges, Values
from cdckit.model.schema import Version
from cdckit.model.timeline import Cascade, seq_of
from cdckit.query.chains import Indices, Mask
from cdckit.query.replay import Batch
from cdckit.query.triggers import STAMPS, Triggers

Row = tuple[int, ...]  # codes
_NULL, _UNKNOWN = 0, -1


class _Codes:
    """Numbers one column's distinct values."""

    def __init__(self, column: ColumnChanges, states: np.ndarray[Any, Any], more: Sequence[pa.Array]) -> None:
        type, count = column.new.typed.type, len(states)
        parts = [Values(pa.nulls(1, type)), column.new, column.old or column.new, *(Values(a.cast(type)) for a in more)]
        typed = pa.concat_arrays([part.typed for part in parts])
        comparable = pa.array(map(repr, typed.to_pylist())) if pa.types.is_nested(type) else typed
        codes = comparable.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)
        firsts = np.unique(codes, return_index=True)[1]
        self.values = Values(typed.take(firsts))
        if any(part.verbatim is not None for part in parts):
            blank = [pa.nulls(len(part.typed), pa.large_binary()) for part in parts]
            verbatim = [b if p.verbatim is None else p.verbatim.cast(b.type) for p, b in zip(parts, blank, strict=True)]
            self.values = Values(self.values.typed, pa.concat_arrays(verbatim).take(firsts))
        _, new, old, *self.more = np.split(codes, np.cumsum([1, count, count, *map(len, more)])[:-1])
        self.after = np.where((states == ABSENT) | (states == PATCH), _UNKNOWN, new)
        self.before = np.where(states == CHANGED, old, np.where(states == ASSIGNED, _UNKNOWN, self.after))

    def classes(self, folds: str) -> Indices:
        """For each code, one that stands for all values that the collation takes as equal. The last is for unknown."""
        if not folds:
            return np.append(np.arange(len(self.values.typed)), _NULL)
        seen: dict[str | None, int] = {}
        texts = (_fold(text, folds) for text in self.values.typed.to_pylist())
        return np.array([*(seen.setdefault(text, code) for code, text in enumerate(texts)), _NULL])

    def codes_of(self, other: "_Codes", folds: str) -> list[int]:
        """For each of another column's codes, that of an equal value here, or of NULL."""
        own = {_fold(value, folds): code for code, value in enumerate(self.values.typed.to_pylist())}
        return [*(own.get(_fold(value, folds), _NULL) for value in other.values.typed.to_pylist()), _NULL]

    def take(self, codes: Indices) -> Values:
        typed, verbatim = self.values
        return Values(typed.take(codes), None if verbatim is None else verbatim.take(codes))


def _fold(text: Any, folds: str) -> Any:
    if not folds or text is None:
        return text
    text = text.rstrip(" ") if "p" in folds else text
    if "a" in folds:
        text = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return text.casefold() if "c" in folds else text


@dataclass
class _Key:
    """A foreign key, with the child's rows by the value that they refer to."""

    cascade: Cascade
    places: list[int]  # in a Row
    classes: list[list[int]]
    referenced: list[tuple[int, list[int]]]  # where the parent is the child itself: places, and codes translated
    referring: dict[Row, dict[int, Row]]

    def value(self, codes: Sequence[int]) -> Row | None:
        value = tuple([classes[code] for classes, code in zip(self.classes, codes, strict=True)])
        return None if _NULL in value else value

    def assignments(self, old: Row, new: Row | None) -> dict[int, int]:
        """Only the parts that changed are copied, so a child keeps its own spelling of the others."""
        if new is None:
            return dict.fromkeys(self.places, _NULL)
        return {place: code for place, was, code in zip(self.places, old, new, strict=True) if code != was}


class _Table:
    def __init__(self, identity: list[int], keys: list[_Key]) -> None:
        self._identity, self._keys = identity, keys
        self._rows: dict[Row, dict[int, Row]] = defaultdict(dict)
        self._count = 0
        self.derived: list[tuple[int, Row, Row | None]] = []  # the stamp's index, before, after

    def _buckets(self, row: Row) -> Iterator[dict[int, Row]]:
        yield self._rows[tuple([row[place] for place in self._identity])]
        for key in self._keys:
            if value := key.value([row[place] for place in key.places]):
                yield key.referring[value]

    def _replace(self, number: int, old: Row | None, new: Row | None) -> None:
        for bucket in self._buckets(old) if old else ():
            del bucket[number]
        for bucket in self._buckets(new) if new else ():
            bucket[number] = new or ()

    def change(self, before: Row | None, after: Row | None, seq: int, stamp: int | None) -> None:
        """Apply a logged change. With a stamp, it may set off the table's own keys."""
        self._count += 1
        number, found = (
            next(iter(next(self._buckets(before)).items()), (self._count, None)) if before else (self._count, None)
        )
        if found:
            before, after = (
                row and tuple([f if c < 0 else c for c, f in zip(row, found, strict=True)]) for row in (before, after)
            )
        self._replace(number, found, after)
        if before and stamp is not None:
            self.act(self._own_actions(before, after, seq), seq, stamp)

    def _own_actions(self, before: Row, after: Row | None, seq: int) -> list[tuple[_Key, Row, Row | None]]:
        """Only a delete cascades within one table; InnoDB refuses an update that would."""
        keys = [key for key in self._keys if key.referenced and key.cascade.start <= seq < key.cascade.end]
        return [(key, tuple([codes[before[at]] for at, codes in key.referenced]), None) for key in keys if not after]

    def act(self, pending: list[tuple[_Key, Row, Row | None]], seq: int, stamp: int) -> None:
        while pending:
            key, old, new = pending.pop()
            action = key.cascade.on_update if new else key.cascade.on_delete
            referring = key.referring.get(key.value(old) or (), {}) if action != "restrict" else {}
            for number, row in list(referring.items()):
                after = None
                if new or action == "set null":
                    values = key.assignments(old, new if action == "cascade" else None)
                    after = tuple([values.get(place, code) for place, code in enumerate(row)])
                if after != row:
                    self._replace(number, row, after)
                    self.derived.append((stamp, row, after))
                    pending += self._own_actions(row, after, seq)


def derive(
    rows: pa.Table, batch: Batch, version: Version, found: Sequence[tuple[Triggers, pa.Table | None]]
) -> pa.Table | None:
    """The changes that cascades add to `rows`, as partial ones for the replay to fill in."""
    cascades = list(dict.fromkeys(triggers.cascade for triggers, _ in found))
    fired = [(triggers.cascade, table) for triggers, table in found if table is not None and len(table)]
    own = [cascade for cascade in cascades if cascade.parent == cascade.child]
    wanted = {*(version.key or (c.id for c in version.columns)), *(c for cascade in cascades for c in cascade.columns)}
    ids = sorted(wanted.union(*(cascade.parent_columns for cascade in own)))
    codes = []
    for column_id, position in zip(ids, version.positions(ids), strict=True):
        names = [(table, cascade.columns.index(column_id)) for cascade, table in fired if column_id in cascade.columns]
        more = [table[f"{label}{index}"].combine_chunks() for table, index in names for label in ("old", "new")]
        codes.append(_Codes(batch.columns[position], batch.states[:, position], more))
    keys = {cascade: _key(cascade, ids, codes) for cascade in cascades}
    table = _Table([ids.index(column_id) for column_id in version.key or ids], list(keys.values()))
    stamps, sources, hot = [_stamps(rows)], [], np.full(len(rows), bool(own))
    for cascade, triggers in fired:
        key = keys[cascade]
        old, new = zip(*((codes[place].more.pop(0), codes[place].more.pop(0)) for place in key.places), strict=True)
        classes, first = np.array(key.classes[0]), codes[key.places[0]]
        values = classes[np.append(old[0], new[0])]
        hot |= np.isin(classes[first.after], values) | np.isin(classes[first.before], values)
        sources.append(_actions(key, triggers, old, new, sum(map(len, stamps))))
        stamps.append(_stamps(triggers))
    hot = _with_same_rows(hot, codes[ids.index(version.key[0])]) if version.key else hot
    for seq, _, stamp, key, before, after in heapq.merge(
        _logged(rows, batch, codes, hot), *sources, key=lambda item: item[:2]
    ):
        if key:
            table.act([(key, before, after)], seq, stamp)
        else:
            table.change(before, after, seq, stamp if own else None)
    return _as_changes(table.derived, pa.concat_tables(stamps, promote_options="permissive"), rows, version, ids, codes)


def _key(cascade: Cascade, ids: list[int], codes: list[_Codes]) -> _Key:
    places = [ids.index(column_id) for column_id in cascade.columns]
    classes = [codes[place].classes(folds).tolist() for place, folds in zip(places, cascade.folds, strict=True)]
    referenced = []
    for index, column_id in enumerate(cascade.parent_columns if cascade.parent == cascade.child else ()):
        place = ids.index(column_id)
        referenced.append((place, codes[places[index]].codes_of(codes[place], cascade.folds[index])))
    return _Key(cascade, places, classes, referenced, defaultdict(dict))


def _stamps(table: pa.Table) -> pa.Table:
    stamps = table.select([name for name in STAMPS if name in table.schema.names])
    return stamps.cast(
        pa.schema([f.with_type(changes.TIMESTAMP) if f.name == changes.TS else f for f in stamps.schema])
    )


def _seqs(table: pa.Table) -> Iterator[int]:
    return map(seq_of, table[changes.COMMIT].to_pylist(), table[changes.STEP].to_pylist())


def _with_same_rows(hot: Mask, key: _Codes) -> Mask:
    """Add every change that shares a key, old or new, with a hot one."""
    while True:
        values = np.append(key.before[hot], key.after[hot])
        wider = np.isin(key.before, values) | np.isin(key.after, values)
        if np.array_equal(wider, hot):
            return hot
        hot = wider


def _actions(
    key: _Key, triggers: pa.Table, old: Sequence[Indices], new: Sequence[Indices], first_stamp: int
) -> Iterator[Any]:
    olds, news = (zip(*(column.tolist() for column in side), strict=True) for side in (old, new))
    for index, (seq, op, before, after) in enumerate(
        zip(_seqs(triggers), changes.decode_ops(triggers).tolist(), olds, news, strict=True)
    ):
        yield seq, 1, first_stamp + index, key, before, None if op == DELETE else after


def _logged(rows: pa.Table, batch: Batch, codes: list[_Codes], hot: Mask) -> Iterator[Any]:
    indices = np.flatnonzero(hot)
    spared = rows[changes.NO_CASCADE].take(indices).to_pylist() if changes.NO_CASCADE in rows.schema.names else None
    befores = zip(*(column.before[hot].tolist() for column in codes), strict=True)
    afters = zip(*(column.after[hot].tolist() for column in codes), strict=True)
    seqs = _seqs(rows.select([changes.COMMIT, changes.STEP]).take(indices))
    for turn, (index, seq, op, before, after) in enumerate(
        zip(indices.tolist(), seqs, batch.ops[hot].tolist(), befores, afters, strict=True)
    ):
        stamp = None if spared and spared[turn] else index
        yield seq, 0, stamp, None, before if op in (UPDATE, DELETE) else None, None if op == DELETE else after


def _as_changes(
    derived: list[tuple[int, Row, Row | None]],
    stamps: pa.Table,
    rows: pa.Table,
    version: Version,
    ids: list[int],
    codes: list[_Codes],
) -> pa.Table | None:
    if not derived:
        return None
    before = np.array([row for _, row, _ in derived])
    after = np.array([new or row for _, row, new in derived])
    states = np.full((len(derived), len(version.columns)), ABSENT, np.uint8)
    arrays = dict(zip(stamps.schema.names, stamps.take([stamp for stamp, _, _ in derived]).columns, strict=True))
    stored = changes.fields_for(tuple(version.names))
    for place, position in enumerate(version.positions(ids)):
        old, new = before[:, place], after[:, place]
        states[:, position] = np.where(new < 0, ABSENT, np.where(old == new, SAME, CHANGED))
        was = codes[place].take(np.where(old == new, _NULL, old)) if (old != new).any() else None
        arrays |= ColumnChanges(codes[place].take(np.maximum(new, _NULL)), was).arrays(stored[position])
    ops = np.array([UPDATE if new else DELETE for _, _, new in derived])
    arrays[changes.OP] = changes.encode_ops(ops).cast(rows[changes.OP].type)
    arrays[changes.CELLS] = changes.encode_states(states).cast(rows[changes.CELLS].type)
    return pa.table(arrays | {changes.ORIGIN: pa.repeat("cascade", len(derived))})
