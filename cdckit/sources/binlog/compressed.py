"""Replace compressed events by their contents: MySQL's zstd transactions and MariaDB's zlib events."""

import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import SLACK, gather, offsets_of
from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import BLOCK, Block, Damage, Framer, Records, packed
from cdckit.sources.binlog.fields import Cursor

_PLAIN_TYPES = dict(
    enumerate((ev.QUERY, ev.WRITE_V1, ev.UPDATE_V1, ev.DELETE_V1, ev.WRITE, ev.UPDATE, ev.DELETE), ev.COMPRESSED_QUERY)
)
_ALGORITHM, _PLAIN_SIZE = 2, 3


def expand(block: Block) -> Iterator[Block]:
    """Yield blocks of bounded size. Unpacked events keep the file offsets of the event that held them."""
    types = block.events["type"]
    if len(payloads := np.flatnonzero(types == ev.PAYLOAD)):
        yield from _expand_transactions(block, block.events[payloads])
    elif len(deflated := np.flatnonzero((types >= ev.COMPRESSED_QUERY) & (types <= max(_PLAIN_TYPES)))):
        yield from _expand_events(block, deflated.tolist())
    else:
        yield block


def inflate(data: bytes) -> bytes:
    """MariaDB's form, in events and in columns: a header byte, the length, and a zlib or raw deflate stream."""
    start = 1 + (data[0] & 7)
    length = int.from_bytes(data[1:start], "big")
    plain = zlib.decompressobj(-15 if data[0] & 8 else 15).decompress(data[start:], min(length, ev.LARGEST_EVENT) + 1)
    if len(plain) != length:
        raise zlib.error("the length is not the stated one")
    return plain


@kernel
def _find_frames(data: Bytes, payloads: Records, starts: Ints, sizes: Ints) -> None:
    for index in range(len(payloads)):
        field, at = packed(data, payloads[index]["body"])
        while field:
            length, at = packed(data, at)
            value = packed(data, at)[0]
            if length < 0 or (field == _ALGORITHM and value != 0):
                raise ValueError("its method is not zstd")
            if field == _PLAIN_SIZE:
                sizes[index] = value
            field, at = packed(data, at + length)
        starts[index] = at


def _expand_transactions(block: Block, payloads: Records) -> Iterator[Block]:
    """Frames laid end to end are one zstd stream, so a block of small transactions takes one library call."""
    outer = block.events[block.events["type"] != ev.PAYLOAD]
    starts, sizes = np.zeros(len(payloads), np.int64), np.zeros(len(payloads), np.int64)
    owners = np.zeros(1, np.int64)
    try:
        _find_frames(block.data, payloads, starts, sizes)
        if ((starts > payloads["stop"]) | (sizes <= 0)).any():
            raise ValueError("its sizes are impossible")
        frames, _ = gather(block.data, starts, payloads["stop"] - starts)
        bounds = offsets_of(sizes)
        stream = pa.CompressedInputStream(pa.BufferReader(pa.py_buffer(frames[:-SLACK])), "zstd")
        framer = Framer(stream, 0, checksums=False)
        for inner in framer:
            owners = np.searchsorted(bounds, inner.events["start"], side="right") - 1
            if (inner.events["end"] > bounds[owners + 1]).any():
                raise ValueError("its size is not the stated one")
            inner.events["start"], inner.events["end"] = payloads["start"][owners], payloads["end"][owners]
            inner.events["body"] += len(block.data)
            inner.events["stop"] += len(block.data)
            earlier = np.searchsorted(outer["start"], inner.events["start"][-1])
            merged, outer = np.concatenate([outer[:earlier], inner.events]), outer[earlier:]
            yield Block(np.concatenate([block.data, inner.data]), merged[np.argsort(merged["start"], kind="stable")])
        if framer.offset != bounds[-1] or framer.torn:
            raise ValueError("its size is not the stated one")
    except (ValueError, IndexError, OSError, Damage) as error:
        offset = payloads["start"][min(owners[-1], len(payloads) - 1)]
        raise Damage(f"a compressed transaction here or soon after cannot be unpacked ({error})", offset) from error
    if len(outer):
        yield Block(block.data, outer)


def _expand_events(block: Block, indices: list[int]) -> Iterator[Block]:
    events, done = block.events, 0
    bodies: list[bytes] = []
    size = len(block.data)
    for index in indices:
        event = events[index]
        plain_type = _PLAIN_TYPES[int(event["type"])]
        try:
            bodies.append(_plain_body(block.body(index), plain_type))
        except (zlib.error, IndexError) as error:
            raise Damage(f"a compressed event cannot be unpacked ({error})", event["start"]) from error
        event["type"], event["body"], event["stop"] = plain_type, size, size + len(bodies[-1])
        size += len(bodies[-1])
        if size > len(block.data) + 4 * BLOCK or index == indices[-1]:
            stop = len(events) if index == indices[-1] else index + 1
            unpacked = np.frombuffer(b"".join([*bodies, bytes(SLACK)]), np.uint8)
            yield Block(np.concatenate([block.data, unpacked]), events[done:stop])
            bodies, size, done = [], len(block.data), stop


def _plain_body(body: bytes, plain_type: int) -> bytes:
    cursor = Cursor(body, 8)
    if plain_type == ev.QUERY:
        database_length = cursor.take(3)[0]
        cursor.take(cursor.integer(2) + database_length + 1)
    else:
        if plain_type >= ev.WRITE:
            cursor.take(cursor.integer(2) - 2)
        cursor.take((cursor.packed() + 7) // 8 * (2 if plain_type in (ev.UPDATE_V1, ev.UPDATE) else 1))
    return body[: cursor.at] + inflate(body[cursor.at :])
