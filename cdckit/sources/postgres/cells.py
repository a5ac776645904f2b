"""Find each cell of a change message or a COPY row.

A cell is named by a *slot*: the offset of its text, which follows four bytes of length. Slot 0 is NULL.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model import changes
from cdckit.model.buffers import SLACK, allocate, big, move, same_bytes, to_strings
from cdckit.model.changes import ABSENT, ASSIGNED, CHANGED, SAME, States
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.sources.feeds.arrays import bitmap
from cdckit.sources.postgres.messages import DELETE, INSERT, Records

Slots = NDArray[np.int32]
Flags = NDArray[np.bool_]

_UNSENT = -1
_NULL, _UNCHANGED, _TEXT, _NEW, _OLD = b"nutNO"
_DATA, _TAB, _NEWLINE, _BACKSLASH, _QUOTE, _COMMA, _OPEN = b'd\t\n\\",{'
_UNESCAPED = np.frombuffer(bytes.maketrans(b"bfnrtv", b"\b\f\n\r\t\v"), np.uint8)
_NULL_ITEM = int.from_bytes(b"NULL")
_OP_INSERT, _OP_UPDATE, _OP_DELETE, _OP_UPSERT = changes.INSERT, changes.UPDATE, changes.DELETE, changes.UPSERT


@helper
def _read_row(data: Bytes, at: int, places: Ints, slots: Ints) -> int:
    if big(data, at, 2) != len(places):
        raise ValueError("a row does not have its relation's columns")
    at += 2
    for column in range(len(places)):
        if data[at] == _TEXT:
            slots[places[column]] = at + 5
            at += 5 + big(data, at + 1, 4)
        elif data[at] in (_NULL, _UNCHANGED):
            slots[places[column]] = 0 if data[at] == _NULL else _UNSENT
            at += 1
        else:
            raise ValueError("a value is not text")
    return at


@helper
def _same(data: Bytes, left: int, right: int) -> bool:
    if left == 0 or right == 0:
        return left == right
    return same_bytes(data, left - 4, right - 4, 4) and same_bytes(data, left, right, big(data, left - 4, 4))


@kernel
def locate(
    data: Bytes,
    messages: Records,
    relations: Ints,
    places: Ints,
    full: Flags,
    is_key: Flags,
    upserts: bool,
    out: tuple[Slots, Slots, States, Ints, Flags],
) -> None:
    """`places` and `full` are by relation, since partitions differ in column order and in replica identity."""
    new, old, states, ops, has_old = out
    before, after = np.full(len(is_key), _UNSENT), np.full(len(is_key), _UNSENT)
    for row in range(len(messages)):
        kind, at, order = messages[row]["kind"], messages[row]["start"] + 5, places[relations[row]]
        has_before, whole = data[at] != _NEW, data[at] == _OLD and full[relations[row]]
        if has_before:
            at = _read_row(data, at + 1, order, before)
            for column in range(len(is_key)):  # where YugabyteDB has no old row, it sends one of NULLs
                has_before &= not is_key[column] or before[column] != 0
        if kind != DELETE:
            at = _read_row(data, at + 1, order, after)
        if at != messages[row]["stop"]:
            raise ValueError("a row does not fill its message")
        ops[row] = _OP_DELETE if kind == DELETE else _OP_UPDATE if kind != INSERT else _OP_INSERT
        if kind == INSERT and upserts:
            ops[row] = _OP_UPSERT
        for column in range(len(is_key)):
            was = before[column] if has_before and (whole or is_key[column]) else _UNSENT
            slot, state = _UNSENT if kind == DELETE else after[column], SAME
            if kind == INSERT:
                slot, state = max(slot, 0), ASSIGNED if upserts and not is_key[column] else SAME
            elif slot == _UNSENT:
                slot, state = max(was, 0), ABSENT if was == _UNSENT else SAME
            elif was == _UNSENT:
                state = SAME if is_key[column] else ASSIGNED
            elif not _same(data, was, slot):
                old[column, row], has_old[column], state = was, True, CHANGED
            new[column, row], states[row, column] = slot, state


@kernel
def split_copy(data: Bytes, size: int, out: Bytes, slots: Slots) -> int:
    """Rewrite COPY's rows as cells, and return how many there were."""
    frame = to = row = 0
    while frame < size:
        at, stop = frame + 5, frame + 1 + big(data, frame + 1, 4)
        for column in range(len(slots) if data[frame] == _DATA else 0):
            start = to = to + 4
            if data[at] == _BACKSLASH and data[at + 1] == _NEW:
                slots[column, row], at = 0, at + 3
                continue
            while data[at] != _TAB and data[at] != _NEWLINE:
                byte = data[at]
                if byte == _BACKSLASH:
                    at += 1
                    byte = _UNESCAPED[data[at]]
                out[to] = byte
                at, to = at + 1, to + 1
            for place in range(4):
                out[start - 1 - place] = (to - start) >> 8 * place & 255
            slots[column, row], at = start, at + 1
        if data[frame] == _DATA and len(slots) and at != stop:
            raise ValueError("a row does not have its table's columns")
        frame, row = stop, row + (data[frame] == _DATA)
    return row


@kernel
def _measure(data: Bytes, slots: Slots, offsets: Ints) -> None:
    total = offsets[0] = 0
    for row in range(len(slots)):
        total += big(data, slots[row] - 4, 4) if slots[row] else 0
        offsets[row + 1] = total


@kernel
def _copy(data: Bytes, slots: Slots, offsets: Ints, out: Bytes) -> None:
    for row in range(len(slots)):
        if slots[row]:
            move(out, offsets[row], data, np.int64(slots[row]), offsets[row + 1] - offsets[row])


def texts(data: Bytes, slots: Slots) -> pa.Array:
    offsets = np.empty(len(slots) + 1, np.int64)
    _measure(data, slots, offsets)
    out = allocate(offsets[-1] + SLACK)
    _copy(data, slots, offsets, out)
    return to_strings(out, offsets, pa.large_string(), bitmap(slots != 0))


@kernel
def split_arrays(data: Bytes, bounds: Ints, out: Bytes, offsets: Ints, valid: Flags, ends: Ints, odd: Flags) -> None:
    """Find the items of array literals. One with bounds or several dimensions is marked `odd`, and has none."""
    to = count = 0
    for row in range(len(odd)):
        at, stop = bounds[row] + 1, bounds[row + 1] - 1
        odd[row] = at < stop and (data[at - 1] != _OPEN or data[at] == _OPEN)
        while at < stop and not odd[row]:
            quoted = data[at] == _QUOTE
            first = at = at + quoted
            while at < stop and data[at] != (_QUOTE if quoted else _COMMA):
                at += data[at] == _BACKSLASH
                out[to] = data[at]
                at, to = at + 1, to + 1
            valid[count] = quoted or at - first != 4 or big(out, to - 4, 4) != _NULL_ITEM
            offsets[count + 1] = to
            at, count = at + 1 + quoted, count + 1
        ends[row + 1] = count
