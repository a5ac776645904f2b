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
    UPDATE,
    UPSERT,
    ColumnChanges,
    States,
    Values,
)
from cdckit.query.chains import Chains, Indices, Mask, link, number_rows


@dataclass
class Batch:
    """Changes in order. Replaying updates it in place; cells that stay ABSENT are unknown."""

    columns: list[ColumnChanges]
    states: States
    ops: NDArray[np.int8]
    moved: Mask
    transactions: NDArray[np.int32]  # equal within a transaction


def replay(batch: Batch, key: Sequence[int], markers: Sequence[int], fill_defaults: Callable[[Mask], None]) -> None:
    """`fill_defaults` is given the changes that begin a row."""
    ops = batch.ops
    fill_defaults((ops == INSERT) & ~batch.moved)  # first, since a key may be left to its default
    chains = link(_key_ids(batch, key) if key else None, ops, batch.moved)
    fill_defaults((ops >= UPSERT) & (chains.previous < 0))
    for position, column in enumerate(batch.columns):
        batch.columns[position] = _fill(column, batch.states[:, position], chains)
    if markers:
        _join_families(batch, markers, chains)
    else:
        undecided = ops >= UPSERT
        ops[undecided] = np.where(chains.previous[undecided] < 0, INSERT, UPDATE)
    batch.states[(ops != UPDATE)[:, None] & (batch.states != ABSENT)] = SAME


def _join_families(batch: Batch, markers: Sequence[int], chains: Chains) -> None:
    """One key's messages in one transaction are one change. A row lives while it has any family."""
    alive = np.any([batch.columns[marker].new.typed.is_valid().to_numpy(False) for marker in markers], axis=0)
    previous = chains.previous
    first = chains.latest(chains.opening(batch.transactions))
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


def _key_ids(batch: Batch, key: Sequence[int]) -> tuple[Indices, Indices]:
    """A number for the key before each change, and for the key after it."""
    count, moves = len(batch.ops), any(CHANGED in batch.states[:, position] for position in key)
    parts = []
    for position in key:
        new, old = batch.columns[position].new, batch.columns[position].old
        sides = [choose(batch.states[:, position] == CHANGED, old, new) if old else new, new] if moves else [new]
        parts.append(pa.chunked_array([side.typed for side in sides]))
        if sides[0].verbatim is not None:
            parts.append(pa.chunked_array([_verbatim(side) for side in sides]))
    ids = number_rows(parts)
    return (ids[:count], ids[count:]) if moves else (ids, ids)


def _verbatim(values: Values) -> pa.Array:
    verbatim = pa.nulls(len(values.typed)) if values.verbatim is None else values.verbatim
    return verbatim.cast(pa.large_binary()).fill_null(b"")


def _take(values: Values, indices: Indices, valid: Mask) -> Values:
    masked = pa.array(indices) if valid.all() else pa.array(np.where(valid, indices, 0), mask=~valid)
    return Values(values.typed.take(masked), None if values.verbatim is None else values.verbatim.take(masked))


def _fill(column: ColumnChanges, states: NDArray[np.uint8], chains: Chains) -> ColumnChanges:
    absent, patch, previous = states == ABSENT, states == PATCH, chains.previous
    compared = patch | (states == ASSIGNED)
    if not (absent.any() or compared.any()):
        return column
    whole = ~absent & ~patch
    known = whole[chains.latest(whole)]
    holders, new = chains.latest(~absent), column.new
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
