"""Group a block's events into transactions, and tie each rows event to its table map."""

import time
import uuid
from dataclasses import dataclass

import numpy as np

from cdckit.model.buffers import SLACK, allocate, little, move, plain, same_bytes, shift_right, word
from cdckit.model.jit import Bytes, helper, kernel
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import HEADER, Block, Damage, Record, Records, record

# `origin` indexes the GTID prefixes, with 0 for none. Times are microseconds. `size` counts unpacked bytes, and
# `commit` is the offset of the transaction's end until the reader adds the file's number.
TRANSACTION = record("outcome", "bytes", "commit", "ts", "began", "thread", "origin", "number", "size", "explicit")
# `txn` indexes the block's transactions; one past the last is the transaction that is still open.
# The statement text that may precede rows events is listed with them, under `map` -1.
ROWS = record("txn", "step", "map", "type", "flags", "body", "stop", "start")
NOTE = record("txn", "step", "event", "kind")
# A table id as it was mapped, by `event` in this block or, if that is -1, in an earlier one.
MAP = record("table_id", "event")
_PROGRESS = record("event", "txns", "rows", "notes", "maps", "origins", "clock", "exact_clock", "opened", "now")

IDLE, OPEN, COMMITTED, ROLLED_BACK, PREPARED, ABANDONED, HEADLESS = range(7)
STATEMENT, SAVEPOINT, ROLLBACK_TO, XA_PREPARE, OTHER = range(5)

_ORIGIN = 56  # bytes: the event type, a UUID or a domain and server id, and a tag
_MOST_ORIGINS = 1 << 16
_MICROS = 1_000_000
_CLOCK_SKEW = 86_400  # seconds by which a server's clock may be ahead of this machine's
_IGNORABLE = 0x80
_MARIADB_STANDALONE = 0x01
_BEGIN, _COMMIT, _ROLLBACK, _SAVEPOINT, _XA_START, _XA_END = (
    int.from_bytes(text[:8], "little")
    for text in (b"BEGIN", b"COMMIT", b"ROLLBACK", b"SAVEPOINT", b"XA START", b"XA END X")
)

_UNKNOWN, _SKIPPED, _NOTED, _TEXT, _OPENER, _ROWS = range(6)
_ROLES = np.zeros(256, np.uint8)
_ROLES[[5, 9, 11, 13, 14, 17, 27, 28, 36, 37, 41, 161]] = _SKIPPED  # variables, heartbeats, lists
_ROLES[[ev.STOP, ev.ROTATE, ev.INCIDENT, ev.PREVIOUS_GTIDS, ev.GTID_LIST, ev.START_ENCRYPTION]] = _NOTED
_ROLES[[ev.ROWS_QUERY, ev.ANNOTATE]] = _TEXT
_ROLES[[ev.GTID, ev.ANONYMOUS_GTID, ev.TAGGED_GTID, ev.MARIADB_GTID]] = _OPENER
_ROLES[[ev.WRITE_V1, ev.UPDATE_V1, ev.DELETE_V1, ev.WRITE, ev.UPDATE, ev.DELETE, ev.PARTIAL_UPDATE]] = _ROWS


@helper
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """Tagged GTIDs count an integer's bytes in the trailing one-bits of its first."""
    width = 1
    while width < 9 and int(data[at]) >> width - 1 & 1:
        width += 1
    return word(data, at + 1) if width == 9 else shift_right(little(data, at, width), width), at + width


@helper
def _read_tagged(data: Bytes, at: int, stop: int, origins: Bytes, origin: int) -> tuple[int, int]:
    number = micros = 0
    for _ in range(3):
        at = _varint(data, at)[1]
    while at < stop and not micros:
        field, at = _varint(data, at)
        for index in range(16 if field == 1 else 1):
            value, at = _varint(data, at)
            if field == 1:
                origins[origin + 1 + index] = value
        if field == 2:
            number = shift_right(value, 1)
        elif field == 3:
            move(origins, origin + 17, data, at, min(value, 32))
            at += value
        elif field == 6:
            micros = value
    return number, micros


@helper
def _read_opener(data: Bytes, event: Record, txn: Record, origins: Bytes, progress: Record) -> None:
    kind, at, origin = event["type"], event["body"], progress["origins"] * _ORIGIN
    for index in range(_ORIGIN):
        origins[origin + index] = 0
    if kind == ev.TAGGED_GTID:
        txn["number"], txn["ts"] = _read_tagged(data, at, event["stop"], origins, origin)
    elif kind == ev.MARIADB_GTID:
        txn["number"], txn["explicit"] = word(data, at), not data[at + 12] & _MARIADB_STANDALONE
        move(origins, move(origins, origin + 1, data, at + 8, 4), data, at - HEADER + 5, 4)
    else:
        txn["number"] = word(data, at + 17)
        move(origins, origin + 1, data, at + 1, 16)
        if event["stop"] - at >= 49:
            txn["ts"] = word(data, at + 42) & (1 << 55) - 1
    if kind != ev.ANONYMOUS_GTID:
        origins[origin] = kind
        found = progress["origins"] - 1
        while found and not same_bytes(origins, found * _ORIGIN, origin, plain(_ORIGIN)):
            found -= 1
        txn["origin"] = found or progress["origins"]
        progress["origins"] += not found


@helper
def _begin(txn: Record, event: Record) -> None:
    txn["outcome"], txn["began"] = OPEN, event["time"] * _MICROS
    txn["bytes"] = txn["commit"] = txn["ts"] = txn["thread"] = txn["origin"] = txn["number"] = txn["size"] = txn[
        "explicit"
    ] = 0


@helper
def _finish(txn: Record, event: Record, outcome: int, txns: Records, progress: Record) -> None:
    progress["exact_clock"] |= txn["ts"] != 0
    # A header's time is when its statement began, or whatever SET timestamp said. A commit is no earlier than the
    # one before it or its file's opening, and is not in the future.
    began = event["time"] * _MICROS
    progress["clock"] = max(progress["clock"], txn["ts"] or max(began * (began < progress["now"]), progress["opened"]))
    txn["commit"], txn["ts"] = event["start"] if outcome == ABANDONED else event["end"], progress["clock"]
    txn["outcome"] = HEADLESS if txn["outcome"] == IDLE else outcome
    txns[progress["txns"]] = txn
    progress["txns"] += 1
    txn["outcome"] = IDLE


@helper
def _read_query(data: Bytes, event: Record, txn: Record) -> tuple[int, int]:
    """Return the outcome if the query ends the transaction, and the kind of note if Python must see it."""
    at = event["body"]
    text = at + (13 if event["type"] == ev.QUERY else 26) + (word(data, at + 11) & 0xFFFF) + int(data[at + 8]) + 1
    length = event["stop"] - text
    if length < 0:
        raise ValueError("a query event is shorter than its fields")
    opening = little(data, text, min(length, 8))
    if opening == _COMMIT:
        return COMMITTED, -1
    if opening == _ROLLBACK:
        return (ROLLED_BACK, -1) if length == 8 else (OPEN, ROLLBACK_TO)
    if opening in (_SAVEPOINT, _XA_END):
        return OPEN, SAVEPOINT if opening == _SAVEPOINT else -1
    if txn["outcome"] == IDLE:
        _begin(txn, event)
    txn["thread"] = word(data, at) & 0xFFFFFFFF
    if opening in (_BEGIN, _XA_START):
        txn["explicit"] = True
        return OPEN, -1
    return OPEN if txn["explicit"] else COMMITTED, STATEMENT


@helper
def _find_map(data: Bytes, events: Records, index: int, maps: Records, slots: Records, progress: Record) -> int:
    """The entry for the event's table id. A table map that differs from the last one for that id gets a new entry."""
    event = events[index]
    table_id, length = word(data, event["body"]) & (1 << 48) - 1, event["stop"] - event["body"]
    if length < 10:
        raise ValueError("an event is shorter than its fields")
    slot = table_id & len(slots) - 1
    while slots[slot] and maps[slots[slot] - 1]["table_id"] != table_id:
        slot = slot + 1 & len(slots) - 1
    found, is_map = slots[slot] - 1, event["type"] == ev.TABLE_MAP
    if found >= 0 and is_map:
        last = events[maps[found]["event"]]
        known = maps[found]["event"] >= 0 and last["stop"] - last["body"] == length
        if not (known and same_bytes(data, last["body"] + 8, event["body"] + 8, length - 8)):
            found = -1
    if found < 0:
        found = progress["maps"]
        maps[found]["table_id"], maps[found]["event"] = table_id, index if is_map else -1
        progress["maps"] = slots[slot] = found + 1
    return int(found)


@kernel
def _scan(
    data: Bytes,
    events: Records,
    open_txn: Records,
    progresses: Records,
    origins: Bytes,
    slots: Records,
    txns: Records,
    rows: Records,
    notes: Records,
    maps: Records,
) -> None:
    txn, progress = open_txn[0], progresses[0]
    for index in range(len(events)):
        progress["event"] = index
        event = events[index]
        kind, at = event["type"], event["body"]
        role, outcome, note = _ROLES[kind], OPEN, -1
        if kind == ev.TABLE_MAP:
            _find_map(data, events, index, maps, slots, progress)
        elif role in (_ROWS, _TEXT):
            entry = rows[progress["rows"]]
            entry["txn"], entry["step"], entry["type"] = progress["txns"], txn["size"], kind
            entry["map"], entry["flags"], entry["body"] = -1, 0, at + int(kind == ev.ROWS_QUERY)
            entry["stop"], entry["start"] = event["stop"], event["start"]
            if role == _ROWS:
                entry["map"] = _find_map(data, events, index, maps, slots, progress)
                entry["flags"] = word(data, at + 6) & 0xFFFF
                entry["body"] = at + 8 + (word(data, at + 8) & 0xFFFF if kind >= ev.WRITE else 0)
            if entry["body"] > entry["stop"]:
                raise ValueError("an event is shorter than its fields")
            progress["rows"] += 1
        elif role == _OPENER:
            if txn["outcome"] == OPEN:
                _finish(txn, event, plain(ABANDONED), txns, progress)
            _begin(txn, event)
            _read_opener(data, event, txn, origins, progress)
        elif kind in (ev.QUERY, ev.LOAD_QUERY):
            outcome, note = _read_query(data, event, txn)
        elif kind == ev.XID:
            outcome = COMMITTED
        elif kind == ev.XA_PREPARE:
            outcome, note = (COMMITTED, -1) if data[at] else (PREPARED, XA_PREPARE)
        elif role == _NOTED:
            note = OTHER
            if kind == ev.INCIDENT and txn["outcome"] == IDLE:
                _begin(txn, event)
            outcome = COMMITTED if kind == ev.INCIDENT and not txn["explicit"] else OPEN
        elif role == _UNKNOWN and not data[at - 2] & _IGNORABLE:
            raise ValueError("an event of an unknown type")
        if note >= 0:
            entry = notes[progress["notes"]]
            entry["txn"], entry["step"], entry["event"], entry["kind"] = progress["txns"], txn["size"], index, note
            progress["notes"] += 1
        if role != _NOTED:
            txn["size"] += event["stop"] - at
            txn["bytes"] += event["end"] - event["start"] if event["end"] != txn["commit"] else 0
            txn["commit"] = event["end"]
            txn["began"] = min(txn["began"], event["time"] * _MICROS)
        if outcome != OPEN:
            _finish(txn, event, outcome, txns, progress)


@dataclass(frozen=True, slots=True)
class Scanned:
    txns: Records
    rows: Records
    notes: Records
    maps: Records


class Scanner:
    """Carries the open transaction from one block to the next."""

    def __init__(self) -> None:
        self._open = np.zeros(1, TRANSACTION)
        self._progress = np.zeros(1, _PROGRESS)
        self._progress["origins"] = 1
        self._origins = np.zeros(_MOST_ORIGINS * _ORIGIN + SLACK, np.uint8)
        self.prefixes = [""]  # of GTIDs, by origin

    @property
    def in_transaction(self) -> bool:
        return bool(self._open["outcome"][0] == OPEN)

    @property
    def exact_clock(self) -> bool:
        return bool(self._progress["exact_clock"][0])

    def origin_of(self, prefix: str) -> int:
        """For a GTID that was read by an earlier capture."""
        if prefix not in self.prefixes:
            self.prefixes.append(prefix)
            self._progress["origins"] += 1
        return self.prefixes.index(prefix)

    def restart(self, clock: int, opened: int) -> None:
        self._open["outcome"] = IDLE
        self._progress["clock"], self._progress["opened"] = clock, opened * (opened < _latest_time())

    def scan(self, block: Block) -> Scanned:
        count, progress = len(block.events), self._progress[0]
        progress["txns"] = progress["rows"] = progress["notes"] = progress["maps"] = 0
        progress["now"] = _latest_time()
        txns, rows, notes, maps = (
            allocate(count * kind.itemsize).view(kind) for kind in (TRANSACTION, ROWS, NOTE, MAP)
        )
        slots = np.zeros(2 << count.bit_length(), np.int32)
        try:
            _scan(block.data, block.events, self._open, self._progress, self._origins, slots, txns, rows, notes, maps)
        except (ValueError, IndexError) as error:
            event = block.events[progress["event"]]
            raise Damage(f"{error} (type {event['type']})", event["start"]) from error
        for origin in range(len(self.prefixes), progress["origins"]):
            self.prefixes.append(_prefix(self._origins[origin * _ORIGIN :][:_ORIGIN].tobytes()))
        return Scanned(
            txns[: progress["txns"]], rows[: progress["rows"]], notes[: progress["notes"]], maps[: progress["maps"]]
        )


def finished(txns: Records) -> Records:
    """Which of them the server logged whole."""
    return np.isin(txns["outcome"], (COMMITTED, PREPARED, ROLLED_BACK))


def _latest_time() -> int:
    return (int(time.time()) + _CLOCK_SKEW) * _MICROS


def _prefix(origin: bytes) -> str:
    if origin[0] == ev.MARIADB_GTID:
        return f"{int.from_bytes(origin[1:5], 'little')}-{int.from_bytes(origin[5:9], 'little')}-"
    tag = origin[17:].rstrip(b"\0").decode("ascii", "replace")
    return f"{uuid.UUID(bytes=origin[1:17])}:" + (f"{tag}:" if tag else "")
