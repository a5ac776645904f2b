"""Find every cell of a run of rows events, and compare each update's two images.

A *slot* says where a value is: its offset in the upper 32 bits, its length plus one in the lower. 0 is no value.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cdckit.model import changes
from cdckit.model.buffers import allocate, little, plain, same_bytes
from cdckit.model.changes import ABSENT, ASSIGNED, CHANGED, PATCH, SAME, States
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import Damage, Records, packed

LENGTH_MASK = 0xFFFFFFFF
PATCH_WITH_BASE = ord("P")  # a cell state that the decoder resolves before anything is stored

_MOST_CELLS = 6 << 20  # per batch; rows of NULLs take far more room here than in the log
_NOT_SENT = -1
_EVENT, _POSITION, _ROW = range(3)
# Per column, across the batch:
HAS_NULL, HAS_OLD, HAS_PATCH, NOT_IN_BEFORE = range(4)

OPS = np.zeros(256, np.uint8)
OPS[[ev.UPDATE_V1, ev.UPDATE, ev.PARTIAL_UPDATE]] = changes.UPDATE
OPS[[ev.DELETE_V1, ev.DELETE]] = changes.DELETE


@helper
def _bit(data: Bytes, at: int, index: int) -> int:
    return int(data[at + (index >> 3)]) >> (index & 7) & 1


@helper
def _count_bits(data: Bytes, at: int, bits: int) -> int:
    count = 0
    for index in range(bits):
        count += _bit(data, at, index)
    return count


@helper
def _read_image(data: Bytes, at: int, present: int, count: int, widths: Ints, image: Ints) -> int:
    nulls, seen = at, 0
    at += (count + 7) >> 3
    for column in range(len(widths)):
        if count < len(widths) and not _bit(data, present, column):
            image[column] = _NOT_SENT
            continue
        if _bit(data, nulls, seen):
            image[column] = 0
        else:
            length = widths[column]
            if length < 0:
                at, length = at - length, little(data, at, -length)
            image[column] = at << 32 | length + 1
            at += length
        seen += 1
    return at


@helper
def _same(data: Bytes, left: int, right: int) -> bool:
    if (left ^ right) & LENGTH_MASK:
        return False
    return not left or same_bytes(data, left >> 32, right >> 32, (left & LENGTH_MASK) - 1)


@kernel
def _locate(
    data: Bytes,
    events: Records,
    widths: Ints,
    json_ranks: Ints,
    json_count: int,
    cursor: Ints,
    before: Ints,
    after: Ints,
    new: Ints,
    old: Ints,
    states: States,
    traits: Bytes,
    owners: Ints,
    steps: Ints,
) -> int:
    """Fill the outputs from `cursor` on, until they are full; return the number of rows."""
    columns, row = len(widths), 0
    for index in range(cursor[_EVENT], len(events)):
        cursor[_EVENT] = index
        event = events[index]
        op, stop = OPS[event["type"]], event["stop"]
        stated, first = packed(data, event["body"])
        if stated != columns:
            raise ValueError("its column count is not the table map's")
        second = first + ((columns + 7) >> 3 if op == changes.UPDATE else 0)
        at = cursor[_POSITION] or second + ((columns + 7) >> 3)
        first_count, second_count = _count_bits(data, first, columns), _count_bits(data, second, columns)
        if op != changes.INSERT and first_count < columns:
            for column in range(columns):
                traits[column, NOT_IN_BEFORE] |= 1 - _bit(data, first, column)
        while at < stop or not cursor[_ROW]:  # an insert of defaults alone is a row of no bytes
            if row == len(owners):
                cursor[_POSITION] = at
                return row
            start, patched = at, 0
            if op == changes.UPDATE:
                at = _read_image(data, at, first, first_count, widths, before)
                if event["type"] == ev.PARTIAL_UPDATE:
                    options, at = packed(data, at)
                    if options & 1:
                        patched, at = at, at + ((json_count + 7) >> 3)
            at = _read_image(data, at, second, second_count, widths, after)
            if at > stop or at == start < stop:
                raise ValueError("a row does not end with its event")
            for column in range(columns):
                value, state, was = after[column], plain(SAME), 0
                if op == changes.UPDATE:
                    was = before[column]
                    is_patch = patched and value > 0 and json_ranks[column] >= 0
                    is_patch = is_patch and _bit(data, patched, json_ranks[column])
                    if value == _NOT_SENT or (is_patch and value & LENGTH_MASK == 1):
                        value, was = was, 0
                    elif is_patch:
                        state = PATCH if was == _NOT_SENT else PATCH_WITH_BASE
                        traits[column, HAS_PATCH] = 1
                    elif was == _NOT_SENT:
                        state = ASSIGNED
                    elif not _same(data, was, value):
                        state = CHANGED
                    if state in (CHANGED, PATCH_WITH_BASE):
                        if not traits[column, HAS_OLD]:
                            traits[column, HAS_OLD] = 1
                            for other in range(len(owners)):
                                old[column, other] = 0
                        old[column, row] = was
                if value <= 0:
                    traits[column, HAS_NULL] = 1
                    value, state = 0, ABSENT if value == _NOT_SENT else state
                new[column, row], states[row, column] = value, state
            owners[row], steps[row] = index, event["step"] + cursor[_ROW]
            cursor[_ROW] += 1
            row += 1
        cursor[_POSITION] = cursor[_ROW] = 0
    cursor[_EVENT] = len(events)
    return row


@dataclass(frozen=True, slots=True)
class Cells:
    new: Ints  # slots, columns by rows
    old: Ints  # meaningful only in the columns that have HAS_OLD
    states: States
    traits: NDArray[np.uint8]
    owners: Ints  # each row's event
    steps: Ints


def locate(data: Bytes, events: Records, widths: Ints, is_json: NDArray[np.bool_]) -> Iterator[Cells]:
    """`widths` gives a column's size in bytes or, negated, the size of its length prefix."""
    columns = len(widths)
    json_ranks = np.where(is_json, np.cumsum(is_json) - 1, -1)
    cursor, images = np.zeros(3, np.int64), np.empty((2, columns), np.int64)
    # A row takes at least a byte. An odd count of cache lines keeps the columns' write positions from colliding.
    capacity = min(int((events["stop"] - events["body"]).sum()), _MOST_CELLS // (columns + 4)) // 16 * 16 + 8

    def next_batch() -> Cells:
        new, (owners, steps) = (allocate(8 * n * capacity).view(np.int64).reshape(n, -1) for n in (columns, 2))
        old = np.empty_like(new)  # fresh pages take no memory until a column changes
        states, traits = allocate(capacity * columns).reshape(capacity, columns), np.zeros((columns, 4), np.uint8)
        inputs = (data, events, widths, json_ranks, int(is_json.sum()), cursor, images[0], images[1])
        try:
            rows = _locate(*inputs, new, old, states, traits, owners, steps)
        except (ValueError, IndexError) as error:
            event = events[cursor[_EVENT]]
            raise Damage(f"a rows event does not fit its table ({error})", event["start"], event["commit"]) from error
        return Cells(new[:, :rows], old[:, :rows], states[:rows], traits, owners[:rows], steps[:rows])

    while cursor[_EVENT] < len(events):
        yield next_batch()
