"""Read one server's logs in order, and pass on the rows and statements of the transactions that committed."""

import re
import struct
from bisect import bisect_right
from dataclasses import dataclass, field

import numpy as np

from cdckit.model.errors import BadInput
from cdckit.model.jit import Ints
from cdckit.model.points import file_commit
from cdckit.model.progress import Advance
from cdckit.model.timeline import seq_of
from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog import scan
from cdckit.sources.binlog.compressed import expand
from cdckit.sources.binlog.decode import may_cascade
from cdckit.sources.binlog.events import Block, Damage, Framer, Records
from cdckit.sources.binlog.fields import Cursor
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.ledger import Ledger
from cdckit.sources.binlog.logs import ENCRYPTED, Log, LogCopy
from cdckit.sources.binlog.parcels import ENTRY, TEXT, Parcel, Spool
from cdckit.sources.binlog.queries import Query, parse_query
from cdckit.sources.binlog.scan import Scanned, Scanner
from cdckit.sources.binlog.sink import Sink
from cdckit.sources.binlog.state import LogFile, Reading
from cdckit.sources.binlog.xa import Waiting

_SKIPPED = -2
_MICROS = 1_000_000
_XA_OUTCOME = re.compile(r"XA (COMMIT|ROLLBACK) (X'\w*',X'\w*',-?\d+)")


@dataclass
class _Open:
    """A transaction whose end has not been read."""

    rows: Spool = field(default_factory=Spool)
    savepoints: dict[str, int] = field(default_factory=dict)
    queries: list[tuple[int, Query | None]] = field(default_factory=list)  # None for an incident
    xid: str = ""


class Reader:
    def __init__(self, ledger: Ledger, scanner: Scanner, sink: Sink) -> None:
        self._ledger, self._scanner, self._sink = ledger, scanner, sink
        self.waiting = Waiting(ledger.state, sink, self._scanner)
        self._open = _Open()
        self._shapes_by_id: dict[int, int] = {}
        self._unfinished: list[LogFile] = []  # relay logs that end inside the open transaction
        self._just_closed = -2
        self._ended = False  # by a rotation or a shutdown
        self._log: Log
        self._file: LogFile
        self._reading: Reading
        self._before: LogFile  # as earlier captures left it

    @property
    def between_transactions(self) -> bool:
        return not self._unfinished

    def read(self, log: LogCopy, advance: Advance) -> int:
        """Read what is new in a file. Return how many bytes at its end belong to an unfinished transaction."""
        start, reported = self.open(log), 0
        fills_head = self._file.start < self._before.start
        if self._file.closed and self._reading.end == self._file.size and not (fills_head or self._unfinished):
            advance(log.file.size)
            return 0
        with log.file.open(start - log.shift) as (stream, file):
            framer = Framer(stream, start, checksums=log.format.checksums, own_positions=not log.format.relay)
            for block in framer:
                self.take(block)
                advance(file.tell() - reported)
                reported = file.tell()
        advance(log.file.size - reported)
        if fills_head and framer.offset < self._before.start:
            raise BadInput("this copy ends before the part of that file in the store. Capture all of it.", log.place)
        return self._finish_file(framer)

    def open(self, log: Log, clock: int = 0) -> int:
        """Turn to a file, and return the offset of the first event that is wanted. No commit is before `clock`."""
        continuing = bool(self._unfinished) and log.number == self._log.number + 1
        self._file, self._before, self._reading = self._ledger.open(log)
        anew = log.format.relay or self._file.start < self._before.start
        if continuing:
            self._file.start = 0
        else:
            if not (self._file.end_for() == 0 and self._just_closed == log.number - 1):
                self._sink.flush()  # a file of rows never spans what was not read with it
            self._reading.clock = max(self._reading.clock, clock)
            self._scanner.restart(0 if anew else self._reading.clock, 0 if log.format.relay else self._file.opened)
            self._open, self._unfinished = _Open(), []
            self._shapes_by_id.clear()  # a server gives a table a new id each time that it opens it
        self._log, self._ended = log, False
        return max(0 if anew else self._reading.end, log.first_event + log.shift)

    def take(self, block: Block) -> None:
        for expanded in expand(block):
            self._take(expanded)
        self._ledger.state.exact_clock |= self._scanner.exact_clock

    def reach(self, offset: int, *, ended: bool = False) -> None:
        """Every event before this offset has been taken. With `ended`, the server has gone on to its next file."""
        if not self._scanner.in_transaction:
            self._reading.end = max(self._reading.end, offset)
        if ended or (self._ended and not self._scanner.in_transaction):
            self._file.closed, self._just_closed = True, self._log.number
            self._file.size = self._reading.end

    def _finish_file(self, framer: Framer) -> int:
        if self._scanner.in_transaction and self._ended and self._log.format.relay:
            self._unfinished.append(self._file)
            return 0
        self._unfinished = []
        whole = not self._scanner.in_transaction and not framer.torn
        self.reach(framer.offset)
        self._file.recovered = whole and not self._log.format.in_use and framer.offset >= self._file.end_for()
        return 0 if whole else framer.offset + framer.torn - max(self._reading.end, self._log.first_event)

    def _take(self, block: Block) -> None:
        scanned = self._scanner.scan(block)
        txns, notes = scanned.txns, self._notes_that_matter(scanned)
        txns["commit"] += file_commit(self._log.number, 0)
        shapes = self._shapes(block, scanned)
        entries, owners = self._entries(scanned.rows, shapes)
        # Plain committed transactions go on in bulk. The first may have begun in an earlier block.
        unusual = np.flatnonzero(txns["outcome"] != scan.COMMITTED).tolist()
        singled = sorted({0, len(txns), *notes, *unusual})
        done = passed = 0
        starts, stops = owners.searchsorted(singled).tolist(), owners.searchsorted(singled, "right").tolist()
        for index, start, stop in zip(singled, starts, stops, strict=True):
            if start > done:
                self._deliver(Parcel(block.data, entries[done:start]), txns, owners[done:start])
            if stop > start:
                self._open.rows.add(Parcel(block.data, entries[start:stop]))
            if index in notes or index == len(txns):  # DDL may make a MERGE table
                since, passed = passed, bisect_right(scanned.rows["txn"], index, passed)
                self._pass_over(scanned.rows[since:passed], shapes)
            for step, event, kind in notes.get(index, ()):
                try:
                    self._note(block, step, event, kind)
                except (IndexError, struct.error) as error:
                    raise Damage(str(error), block.events[event]["start"]) from error
            if index < len(txns):
                self._close(txns[index : index + 1])
            done = stop
        if len(txns):
            self._record(txns)

    def _notes_that_matter(self, scanned: Scanned) -> dict[int, list[tuple[int, int, int]]]:
        """By transaction. A savepoint matters only if its transaction rolls back, or may yet."""
        notes = scanned.notes
        rolling_back = np.append(notes["txn"][notes["kind"] == scan.ROLLBACK_TO], len(scanned.txns))
        by_txn: dict[int, list[tuple[int, int, int]]] = {}
        for txn, *note in notes[(notes["kind"] != scan.SAVEPOINT) | np.isin(notes["txn"], rolling_back)].tolist():
            by_txn.setdefault(txn, []).append(tuple(note))
        return by_txn

    def _shapes(self, block: Block, scanned: Scanned) -> list[int]:
        """The ledger's number for each of the block's table maps."""
        rows, shapes = scanned.rows, []
        for index, (table_id, event) in enumerate(scanned.maps.tolist()):
            if event >= 0:
                table_map, offset = block.body(event)[8:], block.events[event]["start"]
                self._shapes_by_id[table_id] = self._ledger.shape_number(table_map, self._log, offset)
            elif table_id not in self._shapes_by_id and not (self._log.format.relay or self._log.shift):
                raise Damage("a rows event has no table map", rows["start"][rows["map"] == index][0])
            shapes.append(self._shapes_by_id.get(table_id, _SKIPPED))
        return shapes

    def _entries(self, rows: Records, shapes: list[int]) -> tuple[Records, Ints]:
        """The rows events of the selected tables, and the transaction of each."""
        entries = np.empty(len(rows), ENTRY)
        entries["shape"] = np.array([*shapes, TEXT])[rows["map"]]
        for name in ("step", "type", "flags", "body", "stop", "start"):
            entries[name] = rows[name]
        if self._ledger.takes_everything and _SKIPPED not in shapes:
            return entries, rows["txn"]
        selected = np.array([*(shape >= 0 and self._ledger.selects(shape) for shape in shapes), False])[rows["map"]]
        removing = np.unique(entries["shape"][~selected & may_cascade(entries) & (entries["shape"] >= 0)])
        self._file.removals.update(map(self._ledger.table_of, removing.tolist()))
        # A statement's text shows values, so it goes where the rows after it go.
        followed = np.append(selected[1:], False)
        wanted = np.flatnonzero(selected | ((entries["shape"] == TEXT) & followed))
        return entries.take(wanted), rows["txn"].take(wanted)

    def _pass_over(self, rows: Records, shapes: list[int]) -> None:
        for index in np.unique(rows["map"]).tolist() if self._ledger.passes_over and len(rows) else ():
            if index >= 0 and shapes[index] >= 0:
                starts = rows["start"][rows["map"] == index]
                commits = starts[[0, -1]] + file_commit(self._log.number, 1)  # after the transaction before
                self._ledger.pass_over(shapes[index], *map(seq_of, commits.tolist()))

    def _deliver(self, parcel: Parcel, txns: Records, owners: Ints | int) -> None:
        self._sink.add(self._not_yet_stored(parcel.stamped(txns, owners)))

    def _not_yet_stored(self, parcel: Parcel) -> Parcel:
        entries, base = parcel.entries, file_commit(self._log.number, 0)
        if not len(entries) or entries["commit"][0] > base + self._before.end_for():
            return parcel
        shapes, which = np.unique(entries["shape"], return_inverse=True)
        ends = [self._before.end_for(None if shape == TEXT else self._ledger.table_of(shape)) for shape in shapes]
        stored = (entries["commit"] > base + self._before.start) & (entries["commit"] <= base + np.take(ends, which))
        return Parcel(parcel.data, entries[~stored])

    def _is_new(self, txns: Records) -> Records:
        offsets = txns["commit"] - file_commit(self._log.number, 0)
        new: Records = (offsets <= self._before.start) | (offsets > self._before.end_for())
        return new

    def _note(self, block: Block, step: int, index: int, kind: int) -> None:
        event, body, txn = block.events[index], block.body(index), self._open
        if kind == scan.XA_PREPARE:
            format_id, *lengths = struct.unpack_from("<iII", body, 1)
            cursor = Cursor(body, 13)
            txn.xid = "".join(f"X'{cursor.take(length).hex()}'," for length in lengths) + str(format_id)
        elif kind != scan.OTHER:
            query = parse_query(body, event["type"], int(block.data[event["body"] - 2]), self._log.format)
            name = query.text.split(maxsplit=1 if kind == scan.SAVEPOINT else 2)[-1:] if query and kind else []
            savepoint = "".join(name).strip('`"').lower()
            if kind == scan.SAVEPOINT:
                txn.savepoints[savepoint] = step
            elif kind == scan.ROLLBACK_TO:
                # One that was set before the transaction's first write is not logged.
                txn.rows.undone.append((txn.savepoints.get(savepoint, 0), step))
            elif query:
                txn.queries.append((step, query))
        elif event["type"] == ev.INCIDENT:
            txn.queries.append((step, None))
        elif event["type"] == ev.START_ENCRYPTION and isinstance(self._log, LogCopy):  # a server sends plain events
            raise BadInput(ENCRYPTED, self._log.place, int(event["start"]))
        elif event["type"] in (ev.GTID_LIST, ev.PREVIOUS_GTIDS) and not self._log.format.relay:
            self._ledger.state.gtids.update(earlier := GtidSet.from_event(event["type"], body))
            self._file.earlier_gtids = str(earlier).split(",") if self._log.format.mariadb else []
        elif event["type"] in (ev.ROTATE, ev.STOP):
            # A relay log also holds its source's rotations, which name the source's files.
            following = body[8:].rpartition(b".")[2]
            is_own = following.isdigit() and int(following) == self._log.number + 1 and self._log.name.encode() in body
            if is_own or not self._log.format.relay or event["type"] == ev.STOP:
                self._ended = True
                if not self._log.format.relay:
                    self._file.reached = max(self._file.reached, int(event["time"]) * _MICROS)

    def _close(self, txns: Records) -> None:
        txn, self._open = self._open, _Open()
        outcome, commit = int(txns["outcome"][0]), int(txns["commit"][0])
        if outcome == scan.HEADLESS:
            if self._reading.end > self._before.end_for() or not (self._log.format.relay or self._log.shift):
                raise Damage("a transaction ends that never began", commit - file_commit(self._log.number, 0))
            if not self._before.readings or self._before.start:
                self._file.start = commit - file_commit(self._log.number, 0)
        if outcome in (scan.HEADLESS, scan.ABANDONED):
            return
        if outcome == scan.COMMITTED:
            for parcel in txn.rows.drain():
                self._deliver(parcel, txns, 0)
        elif outcome == scan.PREPARED:
            waiting = Spool()
            for parcel in txn.rows.drain():
                waiting.add(self._not_yet_stored(parcel.stamped(txns, 0)).compacted())
            self.waiting.prepare(txn.xid, commit, waiting)
        for step, query in txn.queries:
            if query and (match := _XA_OUTCOME.fullmatch(query.text)):
                self.waiting.settle(match[2], txns, committed=match[1] == "COMMIT")
            elif self._is_new(txns)[0]:
                self._ledger.record(query, txns[0], step, self._scanner.prefixes)

    def _record(self, txns: Records) -> None:
        last = txns[-1]
        if self._file.start and not self._file.started:  # the file's opening may lie long before
            self._file.started = int(txns["ts"][0])
        if not (self._file.head or self._file.start):
            self._file.head = int(txns["commit"][0] - txns["bytes"][0]) - file_commit(self._log.number, 0)
        if (end := int(last["commit"]) - file_commit(self._log.number, 0)) > self._reading.end:
            self._reading.end, self._reading.clock = end, int(last["ts"])
            self._file.reached = max(self._file.reached, int(last["ts"]))
            self._file.last_gtid = f"{self._scanner.prefixes[last['origin']]}{last['number']}"
        for file in self._unfinished:
            file.closed = True
        self._unfinished = []
        finished = scan.finished(txns) & self._is_new(txns)
        txns = txns if finished.all() else txns[finished]
        self._sink.add_transactions(txns)
        self._ledger.state.gtids.add_transactions(txns, self._scanner.prefixes)
