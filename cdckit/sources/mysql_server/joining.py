"""Find which of a store's sources a server is, and where in the server's log that source goes on."""

from dataclasses import dataclass, replace

from cdckit.model.errors import SourceError
from cdckit.model.points import OFFSET_BITS, show_position
from cdckit.model.timeline import STEPS, Notation, Source
from cdckit.sources.binlog.gtids import GtidSet
from cdckit.sources.binlog.recorder import KIND, saved_state
from cdckit.sources.binlog.state import State
from cdckit.sources.live.session import Session
from cdckit.sources.mysql.definitions import TableName
from cdckit.sources.mysql_server.connection import quoted
from cdckit.sources.mysql_server.failover import Entry, after_failover, at_mark, go_by_gtids, server_id_of
from cdckit.sources.mysql_server.server import Server

_GAP = "That is recorded as a gap, and the tables get a new snapshot."


@dataclass
class Joined:
    source: Source
    state: State
    entry: Entry | None  # None for a source that has nothing yet


def join(session: Session, server: Server, tables: set[TableName]) -> Joined:
    writer, name = session.writer, session.options.name
    sources = writer.catalog.contents().sources
    known = [
        (each, saved_state(writer.catalog, each)) for each in sources.values() if (each.kind, each.name) == (KIND, name)
    ]
    files = server.files()
    identity = server.head(max(files)).log.identity
    for source, state in known:
        if state.files and (entry := on_same_server(source, state, server, files)):
            return Joined(source, state, entry)
    for source, state in known:
        if state.files and (entry := after_failover(session, source, state, server)):
            return Joined(source, state, entry)
    for source, state in known:
        if not state.files and source.log_name == server.log_name and (entry := _after_dump(state, server, files)):
            return Joined(replace(source, identity=identity), state, entry)
    reset = "; or its log was reset, which looks the same" if server.dialect.mariadb else ""
    rivals = [source for source, state in known if state.contact and state.contact.address == server.contact.address]
    names = {f"{name}.{table}" if name else str(table) for table in tables}
    for source in sources.values():
        if source in rivals or (name and source.name == name) or any(each.name in names for each in source.versions):
            raise SourceError(
                f"{server.address}: this is not the server that the store has as {source.label}, nor a GTID replica "
                f"of it{reset}. Check the address. To keep both, capture it with {'another' if name else 'a'} name "
                "(name=..., --name), which prefixes its tables, or into another store."
            )
    if server.address.path:  # refuses a database that is misspelt, or that the account may not read
        server.ask(f"USE {quoted(server.address.path)}")
    source = Source(max(sources, default=0) + 1, KIND, name, identity, Notation.FILE_OFFSET, server.log_name)
    return Joined(source, State(), None)


def on_same_server(source: Source, state: State, server: Server, files: dict[int, int]) -> Entry | None:
    contact, log = state.contact, source.logs[-1]
    if contact and contact.uuid != server.contact.uuid:
        return None
    ours = {number - log.shift: file for number, file in state.files.items() if number >= log.first}
    last, end = max(ours), show_position(source, state.end)
    shared = sorted(ours.keys() & files.keys()) if log.log_name == server.log_name else []
    certain = bool(contact and contact.uuid)
    if shared and not certain:
        file, theirs = ours[shared[0]], server.head(shared[0]).log
        # A file too short for the fingerprint is matched only by the second in which it was opened.
        short = len(theirs.head) < file.fingerprint_length
        if not file.matches(theirs) or (short and theirs.format.server_id != server_id_of(source, state)):
            return None
    if last in shared and ours[last].matches(server.head(last).log) and ours[last].end_for() <= files[last]:
        return Entry(last)
    if not shared and log.log_name == server.log_name and min(files) > last:
        head = server.head(min(files))
        # A log that was reset, or another server's, has not got the transactions that we have.
        later = head.log.format.time * 1_000_000 >= ours[last].opened and not state.gtids - head.earlier
        alike = later and head.log.format.server_id == server_id_of(source, state)
        if certain or (alike and (not state.witnesses or set(state.witnesses).intersection(server.witnesses()))):
            if head.log.number == last + 1 and ours[last].closed:
                return Entry(head.log.number)
            if later and state.gtids and not head.earlier - state.gtids and go_by_gtids(state, server):
                return Entry(head.log.number, unbroken=True)
            news = f"The server has purged its log from {end} up to {head.log.name}.{head.log.number:06d}. {_GAP}"
            return Entry(head.log.number, gtids=GtidSet(), news=news)
    if not certain and not shared:
        return None
    news = f"The server's log no longer reaches {end}: it was reset, or the server was restored. {_GAP}"
    if server.head(min(files)).log.format.time * 1_000_000 > ours[last].reached:
        return Entry(min(files), new_log=True, gtids=GtidSet(), news=news)
    return at_mark(server.mark(), news)


def _after_dump(state: State, server: Server, files: dict[int, int]) -> Entry | None:
    """A dump does not name its server, so any whose log has reached its position will do."""
    commits = [snapshot.seq // STEPS for snapshot in state.facts.snapshots]
    if max(commits, default=0) > server.mark().position.commit:
        return None
    return Entry(max(min(commits, default=0) >> OFFSET_BITS, min(files)))
