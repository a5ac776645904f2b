"""A server's tables, for comparing with a store."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial

import pyarrow as pa

from cdckit.model.changes import arrow_type
from cdckit.model.points import file_commit
from cdckit.model.timeline import Notation, Source, end_of
from cdckit.sources.binlog.recorder import KIND, saved_state
from cdckit.sources.live.address import Address
from cdckit.sources.live.comparing import Counterpart, ServerTable
from cdckit.sources.mysql_server.connection import LogPosition
from cdckit.sources.mysql_server.joining import on_same_server
from cdckit.sources.mysql_server.server import Server
from cdckit.sources.mysql_server.snapshot import SnapshotTable, read_tables
from cdckit.sources.options import Options
from cdckit.store.catalog import Catalog


def server_tables(address: Address, wanted: Callable[[str], bool]) -> Generator[ServerTable, None, None]:
    with closing(read_tables(address, lambda name: wanted(str(name)))) as tables:
        for table in tables:
            yield ServerTable(str(table.name), str(table.position), partial(_seq, table.position), _batches(table))


def _batches(table: SnapshotTable) -> Iterator[pa.Table]:
    names, empty = [column.name for column in table.definition.columns], True
    for _, columns in table.batches:
        yield pa.table([values.typed for values in columns if values], names)
        empty = False
    if empty:
        yield pa.table([pa.nulls(0, arrow_type(column.type.engine_type)) for column in table.definition.columns], names)


def _seq(position: LogPosition, source: Source) -> int | None:
    log = source.logs[-1]
    if (source.notation, log.log_name) != (Notation.FILE_OFFSET, position.log_name):
        return None
    return end_of(file_commit(position.number + log.shift, position.offset))


def counterpart(catalog: Catalog, address: Address) -> Counterpart | None:
    """A store that was captured from this address goes on from it, so that capture settles a failover or refuses."""
    with closing(Server(address)) as server:
        for source in (source for source in catalog.contents().sources.values() if source.kind == KIND):
            state = saved_state(catalog, source)
            entry = on_same_server(source, state, server, server.files()) if state.files else None
            if state.contact and (entry or state.contact.address == server.contact.address):
                return Counterpart(
                    source.id, Options(source.name, selection=state.contact.selection), any_database=True
                )
            if entry and not entry.new_log:
                return Counterpart(source.id, None)
    return None
