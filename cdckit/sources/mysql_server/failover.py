"""Find, by GTID, where a replica's own log goes on from what was captured of its source."""

import time
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cdckit.model import changes
from cdckit.model.errors import Disconnected
from cdckit.model.timeline import Source
from cdckit.sources.binlog import scan
from cdckit.sources.binlog.compressed import expand
from cdckit.sources.binlog.events import Block, Damage, Format, Record
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.queries import parse_query
from cdckit.sources.binlog.scan import Scanned, Scanner
from cdckit.sources.binlog.state import State
from cdckit.sources.live.session import Session
from cdckit.sources.mysql.facts import parse_logged
from cdckit.sources.mysql_server.server import Mark, Server
from cdckit.store.segments import TRANSACTIONS

_STALLED_SECONDS = 3  # after which a writable server is taken to have applied all that it ever will
_SAME_TIME = 1_000_000  # microseconds


@dataclass(frozen=True)
class Entry:
    """Where to go on in a server's log."""

    number: int  # the server's own
    offset: int = 0  # 0 for the file's start or, if the store has the file, for where that ends
    started: int = 0  # the time there, if it is known
    new_log: bool = False  # its positions do not follow on from the store's
    unbroken: bool = False  # GTIDs show that nothing is missing before it
    gtids: GtidSet | None = None  # all before it, if those in the store no longer count
    news: str = ""


def at_mark(mark: Mark, news: str) -> Entry:
    return Entry(mark.position.number, mark.position.offset, mark.after, new_log=True, gtids=mark.gtids, news=news)


def after_failover(session: Session, source: Source, state: State, server: Server) -> Entry | None:
    """None if the server has none of the source's transactions."""
    ours, mariadb = state.gtids, server.dialect.mariadb
    # MariaDB's GTIDs name a server only by its id, which it cannot share with its replica.
    if (mariadb and server.contact.server_id == server_id_of(source, state)) or not ours & server.applied():
        return None
    if not go_by_gtids(state, server):
        return None
    lost = _wait_for(ours, session, server)
    shared, numbers = ours - lost, list(server.files())
    found = next((number for number in numbers[::-1] if shared - server.head(number).earlier), None)
    search = _Search(ours, shared, GtidSet())
    if found:
        search.read(session, server, found)
        if mariadb and not _is_stored(search, session, source):
            return None
    origin = f"{server.address} is now a replica of {source.label}, or has taken its place"
    if found and not shared - search.seen:
        number, offset, before, unseen = found, search.end, search.seen, search.unseen
    elif found != numbers[-1]:  # its log begins after those transactions
        number = numbers[numbers.index(found) + 1] if found else numbers[0]
        offset, before = 0, server.head(number).earlier
        unseen = bool(before - ours)
    else:
        return at_mark(server.mark(), _with_gap(origin, "it did not log the transactions that it applied"))
    started = search.ts if offset else 0
    if lost or unseen:
        cause = (
            f"it lacks the captured transactions {lost}"
            if lost
            else "it has earlier transactions that were not captured"
        )
        return Entry(number, offset, started, new_log=True, gtids=before, news=_with_gap(origin, cause))
    return Entry(number, offset, started, new_log=True, unbroken=True, news=f"{origin}. Capture goes on by GTID.")


def _with_gap(origin: str, cause: str) -> str:
    return f"{origin}, but {cause}. That is recorded as a gap, and the tables get a new snapshot."


def go_by_gtids(state: State, server: Server) -> bool:
    """A transaction without one could not be found again, nor missed."""
    last = next((file.last_gtid for _, file in sorted(state.files.items())[::-1] if file.last_gtid), "-")
    return not last.isdigit() and (server.dialect.mariadb or server.ask("SELECT @@global.gtid_mode")[0][0] == "ON")


def server_id_of(source: Source, state: State) -> int:
    return state.contact.server_id if state.contact else int(source.identity.rpartition(" ")[2])


def _wait_for(ours: GtidSet, session: Session, server: Server) -> GtidSet:
    """Give a replica that is behind the time to catch up. Return the transactions that it will not get."""
    missing, since = ours - server.applied(), time.monotonic()
    if missing and server.ask("SELECT @@global.read_only")[0][0] not in (0, "OFF"):
        raise Disconnected(
            f"{server.address}: this replica has not yet applied the captured transactions {missing}. Wait for that. "
            "If it never will, make it writable, and capture records a gap."
        )
    while missing and time.monotonic() - since < _STALLED_SECONDS:
        session.wait(0.1)
        session.check()
        if (still := ours - server.applied()) != missing:
            missing, since = still, time.monotonic()
    return missing


@dataclass
class _Search:
    """Reads a file up to the last transaction that the store has too."""

    ours: GtidSet
    shared: GtidSet
    seen: GtidSet
    unseen: bool = False  # before `end`, tables were changed by a transaction that the store lacks
    end: int = 0
    ts: int = 0
    last: tuple[str, int, int] = ("", 0, 0)  # that transaction's GTID, and when it began

    def read(self, session: Session, server: Server, number: int) -> None:
        head, scanner = server.head(number), Scanner()
        self.seen.update(head.earlier)
        stranger, open_acts = bool(head.earlier - self.ours), False
        scanner.restart(0, head.log.format.time * 1_000_000)
        try:
            blocks = (item for item in server.read_file(number, 0.05) if isinstance(item, Block))
            for block in chain.from_iterable(map(expand, blocks)):
                session.check()
                scanned = scanner.scan(block)
                txns, acts = scanned.txns, _changes_tables(block, scanned, head.log.format)
                acts[0] |= open_acts
                held = self.ours.holds(txns, scanner.prefixes) & scan.finished(txns)
                strangers, open_acts = acts[:-1] & ~held & scan.finished(txns), bool(acts[-1])
                if held.any():
                    count = int(np.flatnonzero(held)[-1]) + 1
                    self.unseen = stranger or bool(strangers[:count].any())
                    self._note(txns[count - 1], scanner.prefixes)
                    self.seen.add_transactions(txns[held], scanner.prefixes)
                    if not self.shared - self.seen:
                        return
                stranger = stranger or bool(strangers.any())
        except Damage as damage:
            raise server.damaged(damage, number) from damage

    def _note(self, txn: Record, prefixes: list[str]) -> None:
        self.end, self.ts = int(txn["commit"]), int(txn["ts"])
        self.last = prefixes[txn["origin"]], int(txn["number"]), int(txn["began"])


def _changes_tables(block: Block, scanned: Scanned, format: Format) -> Record:
    """For each transaction, and for the one left open."""
    acts = np.zeros(len(scanned.txns) + 1, bool)
    acts[scanned.rows["txn"]] = True
    for txn, _, index, _ in scanned.notes[scanned.notes["kind"] == scan.STATEMENT].tolist():
        query = parse_query(block.body(index), block.events[index]["type"], 0, format)
        acts[txn] |= bool(query and (query.text.startswith("XA ") or parse_logged(query.text, query.session)))
    return acts


def _is_stored(search: _Search, session: Session, source: Source) -> bool:
    """Unrelated MariaDB servers give out the same GTIDs, but not at the same moments."""
    prefix, number, began = search.last
    fields = [changes.TXN_PREFIX, changes.TXN_NUMBER, changes.BEGAN]
    for segment in reversed(session.writer.catalog.contents().segments.get((source.id, TRANSACTIONS), [])):
        if prefix and segment.fields.issuperset(fields):
            listed = session.writer.read(segment, fields)
            for row in np.flatnonzero(listed[changes.TXN_NUMBER].to_numpy() == number):
                if listed[changes.TXN_PREFIX][row].as_py() == prefix:
                    return bool(abs(listed[changes.BEGAN][row].value - began) <= _SAME_TIME)
    return True
