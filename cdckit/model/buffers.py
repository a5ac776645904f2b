"""Bounds-checked reads and writes on byte arrays, for kernels. Writers return the position after what they wrote."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from cdckit.model.jit import Bytes, Ints, helper, kernel

SLACK = 8  # reads are a word wide, so a buffer ends with this many spare bytes
_LARGE_TEXTS = (pa.large_string().id, pa.large_binary().id)


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, length: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    # Unsigned comparisons catch negative values too.
    outside = builder.or_(
        builder.icmp_unsigned(">", position, view.nitems),
        builder.icmp_unsigned(">", length, builder.sub(view.nitems, position)),
    )
    with builder.if_then(outside, likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(view.data, [position])


def _word(typing: Any, data: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        eight = context.get_constant(types.int64, 8)
        address = _address(context, builder, data, arguments[0], arguments[1], eight)
        return builder.load(builder.bitcast(address, eight.type.as_pointer()), align=1)

    return types.int64(data, types.int64), generate


def _swap_bytes(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.bswap(arguments[0])


def _shift_right(typing: Any, value: Any, bits: Any) -> Any:
    return types.int64(types.int64, types.int64), lambda context, builder, _, arguments: builder.lshr(*arguments)


def _move(typing: Any, target: Any, at: Any, source: Any, start: Any, length: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to = _address(context, builder, target, arguments[0], arguments[1], arguments[4])
        origin = _address(context, builder, source, arguments[2], arguments[3], arguments[4])
        cgutils.raw_memmove(builder, to, origin, arguments[4], 1)
        return builder.add(arguments[1], arguments[4])

    return types.int64(target, types.int64, source, types.int64, types.int64), generate


def _plain(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: arguments[0]


word = intrinsic(_word)  # (data, position): eight little-endian bytes
swap_bytes = intrinsic(_swap_bytes)
shift_right = intrinsic(_shift_right)  # (value, bits): fills with zeros
move = intrinsic(_move)  # (target, at, source, start, length): the two may overlap
plain = intrinsic(_plain)  # Numba compiles a function anew for each constant argument; this hides the constant


@helper
def little(data: Bytes, position: int, width: int) -> int:
    spare = 64 - 8 * width
    return shift_right(word(data, position) << spare, spare) if width else 0


@helper
def big(data: Bytes, position: int, width: int) -> int:
    return shift_right(swap_bytes(word(data, position)), 64 - 8 * width) if width else 0


@helper
def same_bytes(data: Bytes, left: int, right: int, length: int) -> bool:
    while length > 8:
        if word(data, left) != word(data, right):
            return False
        left, right, length = left + 8, right + 8, length - 8
    return bool(little(data, left, length) == little(data, right, length))


@helper
def put_byte(out: Bytes, at: int, byte: int) -> int:
    out[at] = byte
    return at + 1


@helper
def put_digits(out: Bytes, at: int, value: int, width: int) -> int:
    """Write an unsigned number, padded with zeros to at least `width` digits."""
    rest, ten = np.uint64(value), np.uint64(10)
    count = 1
    while rest >= ten:
        rest //= ten
        count += 1
    count = max(count, width)
    rest = np.uint64(value)
    for index in range(count):
        out[at + count - 1 - index] = np.uint64(48) + rest % ten
        rest //= ten
    return at + count


@kernel
def copy_ranges(source: Bytes, starts: Ints, lengths: Ints, target: Bytes, offsets: Ints) -> None:
    for index in range(len(starts)):
        move(target, offsets[index], source, starts[index], lengths[index])


def allocate(size: int) -> Bytes:
    """Uninitialised bytes from Arrow's pool, which reuses pages where NumPy would fault in new ones."""
    return np.frombuffer(pa.allocate_buffer(int(size)), np.uint8)


def offsets_of(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gather(source: Bytes, starts: Ints, lengths: Ints) -> tuple[Bytes, Ints]:
    """Copy ranges end to end, into a buffer with slack; return it with their offsets."""
    offsets = offsets_of(lengths)
    target = allocate(offsets[-1] + SLACK)
    copy_ranges(source, np.ascontiguousarray(starts), np.ascontiguousarray(lengths), target, offsets)
    return target, offsets


def to_strings(data: Bytes, offsets: Ints, type: pa.DataType, validity: pa.Buffer | None = None) -> pa.Array:
    """Wrap as a large string or large binary array."""
    return pa.Array.from_buffers(type, len(offsets) - 1, [validity, pa.py_buffer(offsets), pa.py_buffer(data)])


def from_strings(array: pa.Array) -> tuple[Bytes, Ints]:
    """The bytes and offsets of a string or binary array. Both are writable, so that kernels see one type of array."""
    if array.type.id not in _LARGE_TEXTS:
        array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    content = np.frombuffer(data or b"", np.uint8)
    return content if content.flags.writeable else content.copy(), bounds if bounds.flags.writeable else bounds.copy()
