"""Fill in what changes leave out, from the earlier changes to the same rows. Works on whole columns at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.changes import (
    ABSENT,
    ASSIGNED,
    CHANGED,
    DELETE,
    INSERT,
    PATCH,
    SAME,
    SNAPSHOT,
    UPDATE,
    UPSERT,
    ColumnChanges,
    States,
    Values,
)

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


@dataclass
class Batch:
    """Changes in order. Replaying updates it in place; cells that stay ABSENT are unknown."""

    columns: list[ColumnChanges]
    states: States
    ops: NDArray[np.int8]
    moved: Mask
    transactions: Indices  # equal within a transaction


def replay(batch: Batch, key: Sequence[int], markers: Sequence[int], fill_defaults: Callable[[Mask], None]) -> None:
    """`fill_defaults` is given the changes that begin a row."""
    ops = batch.ops
    fill_defaults((ops == INSERT) & ~batch.moved)  # first, since a key may be left to its default
    previous = _previous(batch, key) if key else np.full(len(ops), -1)
    previous[batch.moved] = np.flatnonzero(batch.moved) - 1
    undecided = ops >= UPSERT
    fill_defaults(undecided & (previous < 0))
    order = np.argsort(_roots(previous), kind="stable")
    for position, column in enumerate(batch.columns):
        batch.columns[position] = _fill(column, batch.states[:, position], previous, order)
    if markers:
        _join_families(batch, markers, previous, order)
    else:
        ops[undecided] = np.where(previous[undecided] < 0, INSERT, UPDATE)
    batch.states[(ops != UPDATE)[:, None] & (batch.states != ABSENT)] = SAME


def _join_families(batch: Batch, markers: Sequence[int], previous: Indices, order: Indices) -> None:
    """One key's messages in one transaction are one change, and a row lives while it has any family."""
    alive = np.any([batch.columns[marker].new.typed.is_valid().to_numpy(False) for marker in markers], axis=0)
    opens = (previous < 0) | (batch.transactions != batch.transactions[previous])
    first = _latest(opens, previous, order)
    last = np.zeros_like(first)
    np.maximum.at(last, first, np.arange(len(first)))
    before, after = previous[first], last[first]
    was_alive = (before >= 0) & alive[before]
    decided = np.where(alive[after], np.where(was_alive, UPDATE, INSERT), DELETE)
    batch.ops[:] = np.where(batch.ops >= UPSERT, decided, batch.ops)
    shown = np.where((batch.ops == DELETE) & was_alive, before, after)
    everywhere = np.ones(len(shown), np.bool_)
    for position, column in enumerate(batch.columns):
        new, states = _take(column.new, shown, everywhere), batch.states[:, position]
        old = _take(column.new, before, was_alive)
        # Each message tells the changes of its own family.
        states[:] = np.where(
            (states == CHANGED) & _differ(old, new), CHANGED, np.where(states[shown] == ABSENT, ABSENT, SAME)
        )
        batch.columns[position] = ColumnChanges(new, _take(old, np.arange(len(shown)), states == CHANGED))


def choose(mask: Mask, chosen: Values, other: Values) -> Values:
    """Either side may hold scalars."""
    typed = pc.if_else(mask, chosen.typed, other.typed)
    if chosen.verbatim is None and other.verbatim is None:
        return Values(typed)
    return Values(typed, pc.if_else(mask, chosen.verbatim, other.verbatim))


def _previous(batch: Batch, key: Sequence[int]) -> Indices:
    """For each change to a row, the change that left the row it found, or -1."""
    columns, states, ops, count = batch.columns, batch.states, batch.ops, len(batch.ops)
    ids = np.zeros(2 * count, np.int64)  # of the key before each change, then of the key after it
    for position in key:
        new, old = columns[position].new, columns[position].old
        before = choose(states[:, position] == CHANGED, old, new) if old else new
        parts = [(before.typed, new.typed)]
        if before.verbatim is not None:
            parts.append((_verbatim(before), _verbatim(new)))
        for part in parts:
            encoded = pa.concat_arrays(part).dictionary_encode(null_encoding="encode")
            ids = ids * len(encoded.dictionary) + encoded.indices.to_numpy()
            if len(key) > 1 or len(parts) > 1:
                ids = pa.array(ids).dictionary_encode().indices.to_numpy().astype(np.int64)
    # A change leaves its old key, then arrives at its new one.
    turns = np.flatnonzero(np.column_stack([(ops != INSERT) & (ops != SNAPSHOT), ops != DELETE]))
    keys = ids.reshape(2, count).T.ravel()[turns]
    by_key = np.argsort(keys, kind="stable")
    turns, keys = turns[by_key], keys[by_key]
    linked = np.flatnonzero((keys[1:] == keys[:-1]) & (turns[1:] & 1 == 0) & (turns[:-1] & 1 == 1))
    previous = np.full(count, -1)
    previous[turns[linked + 1] >> 1] = turns[linked] >> 1
    return previous


def _verbatim(values: Values) -> pa.Array:
    verbatim = pa.nulls(len(values.typed)) if values.verbatim is None else values.verbatim
    return verbatim.cast(pa.large_binary()).fill_null(b"")


def _roots(previous: Indices) -> Indices:
    """The first known change to each row, by following links that double in length."""
    roots = np.where(previous < 0, np.arange(len(previous)), previous)
    while not np.array_equal(further := roots[roots], roots):
        roots = further
    return roots


def _latest(marked: Mask, previous: Indices, order: Indices) -> Indices:
    """For each change, the latest marked one to its row, itself included; failing that, the row's first."""
    places = np.where((marked | (previous < 0))[order], np.arange(len(order)), 0)
    latest = np.empty_like(order)
    latest[order] = order[np.maximum.accumulate(places)]
    return latest


def _take(values: Values, indices: Indices, valid: Mask) -> Values:
    masked = pa.array(np.where(valid, indices, 0), mask=~valid)
    return Values(values.typed.take(masked), None if values.verbatim is None else values.verbatim.take(masked))


def _fill(column: ColumnChanges, states: NDArray[np.uint8], previous: Indices, order: Indices) -> ColumnChanges:
    absent, patch = states == ABSENT, states == PATCH
    compared = patch | (states == ASSIGNED)
    if not (absent.any() or compared.any()):
        return column
    whole = ~absent & ~patch
    known = whole[_latest(whole, previous, order)]
    holders, new = _latest(~absent, previous, order), column.new
    if (patch & known).any():
        from cdckit.model.json_patch import apply_patches  # brings in Numba, which other queries must not wait for

        patched = apply_patches(new.typed, np.where(patch & known, holders[previous], -1))
        new = Values(pc.if_else(patch, patched, new.typed))
    new = _take(new, holders, known)
    states[absent & known] = SAME
    states[~known] = ABSENT
    compared &= known & (previous >= 0) & known[previous]
    old = _take(new, previous, compared)
    changed = compared & _differ(old, new)
    states[compared] = np.where(changed[compared], CHANGED, SAME)
    if not changed.any():
        return ColumnChanges(new, column.old)
    return ColumnChanges(new, choose(changed, old, column.old or Values(pa.scalar(None, old.typed.type))))


def _differ(left: Values, right: Values) -> Mask:
    differ = np.zeros(len(left.typed), np.bool_)
    for one, other in zip(left, right, strict=True):
        if one is None or other is None:
            continue
        if pa.types.is_nested(one.type):
            differ |= [a != b for a, b in zip(one.to_pylist(), other.to_pylist(), strict=True)]
        else:
            unequal = pc.coalesce(pc.not_equal(one, other), pc.xor(one.is_null(), other.is_null()))
            differ |= unequal.to_numpy(zero_copy_only=False)
    return differ
