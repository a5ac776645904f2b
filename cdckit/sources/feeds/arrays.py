"""Small steps between NumPy, Arrow and the kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.buffers import allocate, from_strings, to_strings
from cdckit.model.changes import from_numpy
from cdckit.model.jit import Bytes, Ints
from cdckit.sources.feeds import spans

Mask = NDArray[np.bool_]
Rows = Ints | Mask | slice
Transcoder = Callable[[Bytes, Ints, Ints, Bytes, Ints], int]

EVERY = slice(None)
PADDING = 32  # kernels read and write whole words past the end of a text


class Unreadable(ValueError):
    """The value at `index` is not in the encoding that was expected."""

    def __init__(self, index: int) -> None:
        super().__init__("it is not validly encoded")
        self.index = index


def numbers(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """The values of a column of fixed width. What lies under a NULL is arbitrary."""
    array = whole(column)
    kind = "u1" if array.type == pa.uint8() else f"i{array.type.byte_width}"
    return np.frombuffer(array.buffers()[1] or b"", kind, len(array), array.offset * array.type.byte_width)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def bitmap(valid: Mask | None) -> pa.Buffer | None:
    return (
        None
        if valid is None or np.count_nonzero(valid) == len(valid)
        else pa.py_buffer(np.packbits(valid, bitorder="little"))
    )


def arrow(values: NDArray[Any], type: pa.DataType | None = None, valid: Mask | None = None) -> pa.Array:
    if values.dtype == np.bool_:
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, None, "little"))])
    return from_numpy(values, type or pa.from_numpy_dtype(values.dtype), bitmap(valid))


def mask_of(flags: pa.Array | pa.ChunkedArray) -> Mask:
    """NULL counts as false."""
    return numbers(whole(flags).fill_null(False).cast(pa.uint8())).view(np.bool_)


def is_one_of(codes: NDArray[Any], first: int, *others: int) -> Mask:
    """`np.isin`, without its cost for each call."""
    found: Mask = codes == first
    for other in others:
        found |= codes == other
    return found


def present(array: pa.Array) -> Mask:
    return mask_of(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def transcode(
    kernel: Transcoder, data: Bytes, starts: Ints, ends: Ints, valid: Mask | None, type: pa.DataType
) -> pa.Array:
    out, offsets = allocate(int(ends.sum() - starts.sum()) + PADDING), np.zeros(len(starts) + 1, np.int64)
    if (index := kernel(data, starts, ends, out, offsets)) >= 0:
        raise Unreadable(index)
    return to_strings(out, offsets, type, bitmap(valid))


def recode(kernel: Transcoder, texts: pa.Array, type: pa.DataType) -> pa.Array:
    data, offsets = from_strings(texts)
    valid = present(texts)
    return transcode(kernel, data, offsets[:-1], np.where(valid, offsets[1:], offsets[:-1]), valid, type)


def groups_of(codes: Ints) -> Iterator[Rows]:
    """The rows of each distinct code, in the order in which the codes first appear."""
    order, stretches = grouped(codes)
    return (order if isinstance(order, slice) else order[stretch] for stretch in stretches)


def grouped(codes: Ints) -> tuple[Rows, list[slice]]:
    """An order that brings those groups together, and the stretch of it that each then has."""
    if not len(codes) or not np.count_nonzero(codes != codes[0]):
        return EVERY, [EVERY] if len(codes) else []
    dense = numbers(arrow(codes).dictionary_encode().indices)
    order = np.argsort(dense.astype(np.min_scalar_type(dense.max())), kind="stable")
    return order, [slice(*bounds) for bounds in pairwise([0, *np.cumsum(np.bincount(dense)).tolist()])]


def distinct_of(codes: Ints) -> tuple[Ints, Ints]:
    """The codes numbered from 0 in the order in which they first appear, and the row at which each does."""
    if not np.count_nonzero(codes != codes[:1]):
        return np.zeros(len(codes), np.int64), np.arange(min(len(codes), 1))
    dense = numbers(arrow(codes).dictionary_encode().indices).astype(np.int64)
    return dense, np.flatnonzero(starts_of(np.maximum.accumulate(dense)))


def combined(first: Ints, *others: Ints | Mask) -> Ints:
    """One code for each row's several."""
    for other in others:
        first = first * -0x61C8864680B583EB + other
    return first


def taken(fields: Mapping[str, pa.Array], rows: Rows) -> dict[str, pa.Array]:
    if rows is EVERY:
        return dict(fields)
    if isinstance(rows, slice):
        return {name: field.slice(rows.start, rows.stop - rows.start) for name, field in fields.items()}
    return dict(zip(fields, pa.record_batch(dict(fields)).take(arrow(rows)).columns, strict=True))


def within(rows: Rows, inner: Rows) -> Rows:
    """Some rows of one of the groups that `groups_of` gave."""
    return inner if isinstance(rows, slice) else rows[inner]


def starts_of(*columns: NDArray[Any]) -> Mask:
    """Where a row differs from the one before it."""
    starts = np.zeros(len(columns[0]), np.bool_)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def sort_order(columns: Sequence[Ints]) -> Ints | None:
    """A stable order by these columns, or None if the rows are in it already."""
    varied = [column for column in columns if len(column) and (column != column[0]).any()]
    tied = np.ones(max(len(columns[0]) - 1, 0), np.bool_)
    for column in varied:
        if (tied & (column[1:] < column[:-1])).any():
            keys = pa.RecordBatch.from_arrays(list(map(arrow, varied)), list(map(str, range(len(varied)))))
            return numbers(pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names]))
        tied &= column[1:] == column[:-1]
    return None


def digests(columns: Sequence[pa.Array | pa.ChunkedArray], count: int) -> Ints:
    """A 64-bit hash of each row."""
    states = np.zeros(count, np.int64)
    for column in map(whole, columns):
        valid = present(column)
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            items = column.flatten()
            data, width = digests([items], len(items)).view(np.uint8), 8
            offsets = np.append(0, np.cumsum(numbers(pc.list_value_length(column).fill_null(0)), dtype=np.int64)) * 8
        elif column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            data, offsets = from_strings(column)
        else:
            fixed = column.cast(pa.uint8()) if column.type == pa.bool_() else column
            data, width = np.require(np.frombuffer(fixed.buffers()[1], np.uint8), None, "W"), fixed.type.byte_width
            offsets = np.arange(fixed.offset, fixed.offset + count + 1) * width
        states += valid
        spans.digest_each(data, offsets[:-1], np.where(valid, offsets[1:], offsets[:-1]), states)
    return states
