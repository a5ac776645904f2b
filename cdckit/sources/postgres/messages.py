"""Find the messages of `pgoutput` (protocol version 1) in the frames that carry them."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdckit.model.buffers import big
from cdckit.model.jit import Bytes, Ints, kernel

Records = NDArray[Any]

EPOCH = 946_684_800_000_000  # the server counts microseconds from the year 2000
BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"BCRIUDT"
_DATA, _LOG, _KEEPALIVE = b"dwk"
_FRAME, _ENVELOPE = 5, 25  # bytes before a frame's payload, and from there to the message

# What `walk` keeps. BOUNDARY is the last offset that no transaction spans, and REACHED the position there.
SCANNED, BOUNDARY, REACHED, INSIDE, ASKED, FRAMES, COMMITTED, REPLICATING, YUGABYTE, PROGRESS_FIELDS = range(10)

_STAMP = [("commit", "i8"), ("step", "i8"), ("ts", "i8"), ("xid", "i8")]
MESSAGE = np.dtype([*_STAMP, ("kind", "i8"), ("oid", "i8"), ("start", "i8"), ("stop", "i8")])
TRANSACTION = np.dtype([*_STAMP, ("bytes", "i8")])


class Relation(NamedTuple):
    oid: int
    schema: str
    name: str
    full: bool  # an old row is sent whole
    columns: tuple[tuple[str, int, int], ...]  # name, type, modifier
    key: tuple[str, ...]


@kernel
def walk(data: Bytes, size: int, progress: Ints) -> int:
    """Pass over the whole frames that are new. Stop after one that holds no data, and return where it starts."""
    at = progress[SCANNED]
    while at + _FRAME <= size:
        stop = at + 1 + big(data, at + 1, 4)
        if stop > size:
            break
        progress[SCANNED] = stop
        if data[at] != _DATA:
            return int(at)
        progress[FRAMES] += 1
        payload, message = at + _FRAME, at + _FRAME + _ENVELOPE
        if progress[REPLICATING] and data[payload] == _KEEPALIVE:
            progress[ASKED] |= data[payload + 17]
            if not progress[INSIDE] and not progress[YUGABYTE]:
                progress[REACHED] = max(progress[REACHED], big(data, payload + 1, 8))
        elif progress[REPLICATING] and data[message] == BEGIN:
            progress[INSIDE] = 1
        elif progress[REPLICATING] and data[message] == COMMIT:
            progress[INSIDE] = 0
            progress[COMMITTED] += 1
            progress[REACHED] = max(progress[REACHED], big(data, message + (2 if progress[YUGABYTE] else 10), 8))
        if not progress[INSIDE]:
            progress[BOUNDARY] = stop
        at = stop
    return -1


@kernel
def count_frames(data: Bytes, size: int) -> int:
    at = count = 0
    while at < size:
        at, count = at + 1 + big(data, at + 1, 4), count + 1
    return count


@kernel
def index(
    data: Bytes, size: int, yugabyte: bool, running: Records, found: Records, transactions: Records
) -> tuple[int, int]:
    """List the changes and relations, and the transactions that end here. `running` has the one that is open.

    A change's commit is filled in when its transaction ends, and stays 0 if that is in a later block.
    """
    at = count = ended = first = 0
    current = running[0]
    while at < size:
        stop, start = at + 1 + big(data, at + 1, 4), at + _FRAME + _ENVELOPE
        kind = data[start] if data[at] == _DATA and data[at + _FRAME] == _LOG else 0
        current["bytes"] += stop - start if kind else 0
        if kind == BEGIN:
            current["ts"], current["xid"] = big(data, start + 9, 8) + EPOCH, big(data, start + 17, 4)
            current["step"], current["bytes"], first = 0, stop - start, count
        elif kind == COMMIT:
            current["commit"] = big(data, start + (2 if yugabyte else 10), 8)
            for earlier in range(first, count):
                found[earlier]["commit"] = current["commit"]
            transactions[ended] = current
            ended, first = ended + 1, count
        elif kind in (INSERT, UPDATE, DELETE, TRUNCATE, RELATION):
            message = found[count]
            message["commit"], message["step"] = 0, current["step"] + 1
            message["ts"], message["xid"] = current["ts"], current["xid"]
            message["kind"], message["oid"] = kind, big(data, start + 1, 4)
            message["start"], message["stop"] = start, stop
            current["step"] += kind != RELATION  # which of those are sent depends on where the stream began
            count += 1
        at = stop
    return count, ended


def read_relation(message: bytes) -> Relation:
    schema, name, rest = message[5:].split(b"\0", 2)
    at, columns, key = 3, [], []
    for _ in range(int.from_bytes(rest[1:3])):
        end = rest.index(b"\0", at + 1)
        type, modifier = struct.unpack_from("!Ii", rest, end + 1)
        columns.append((rest[at + 1 : end].decode(), type, modifier))
        key += [columns[-1][0]] * (rest[at] & 1)
        at = end + 9
    full = rest[:1] == b"f"
    oid = int.from_bytes(message[1:5])
    return Relation(oid, schema.decode(), name.decode(), full, tuple(columns), () if full else tuple(key))


def read_insert(message: bytes, relation: Relation) -> dict[str, bytes]:
    """The values that are not NULL."""
    at, row = 8, {}
    for name, _, _ in relation.columns:
        at += 1
        if message[at - 1 : at] == b"t":
            stop = at + 4 + int.from_bytes(message[at : at + 4])
            row[name], at = message[at + 4 : stop], stop
    return row


def read_truncated(message: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"!{int.from_bytes(message[1:5])}I", message, 6)


def status(position: int, micros: int, *, ask: bool) -> bytes:
    """Tells the server that everything up to a position is safe with us."""
    return struct.pack("!cqqqq?", b"r", position, position, position, micros - EPOCH, ask)
