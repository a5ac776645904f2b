"""The server's side of `verify`: its tables as they are at one position."""

from collections.abc import Callable, Generator, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import SLACK
from cdckit.model.changes import fields_for
from cdckit.model.jit import Bytes
from cdckit.model.points import show_lsn
from cdckit.model.timeline import Notation, Source, end_of
from cdckit.sources.live.address import Address
from cdckit.sources.live.comparing import Counterpart, Interrupted, ServerTable
from cdckit.sources.options import Options
from cdckit.sources.postgres import batches
from cdckit.sources.postgres.batches import Layout
from cdckit.sources.postgres.catalog import Table
from cdckit.sources.postgres.identity import captured
from cdckit.sources.postgres.server import Server
from cdckit.sources.postgres.snapshots import Altered, Copier
from cdckit.sources.postgres.yugabyte import server_at
from cdckit.store.catalog import Catalog


def counterpart(catalog: Catalog, address: Address) -> Counterpart | None:
    with server_at(address) as server:
        for source, state in captured(catalog):
            if source.identity == server.identity:
                return Counterpart(source.id, Options(name=source.name, selection=state.selection))
    return None


def server_tables(address: Address, wanted: Callable[[str], bool]) -> Generator[ServerTable, None, None]:
    """A table that is altered before it can be read comes again, at a later position."""
    with server_at(address) as server:
        left: list[int] | None = None
        while left is None or left:
            with server.reading(lambda: None, position=server.now().position) as reader:
                copier, position = Copier(server, reader, lambda: None, lambda _: None), reader.moment.position
                tables, left = server.tables(left, on=reader.connection), []
                for table in (t for t in tables if t.columns and not t.unlogged and wanted(t.full_name)):
                    tries = [frozenset[str]()]  # the columns to read as text
                    for textual in tries:
                        rows = _rows(copier, table, textual, tries, left)
                        yield ServerTable(table.full_name, show_lsn(position), partial(_seq, server, position), rows)


def _seq(server: Server, position: int, source: Source) -> int | None:
    """YugabyteDB does not say that a quiet stream has passed a position."""
    return end_of(position) if source.notation == Notation.LSN and not server.yugabyte else None


def _rows(
    copier: Copier, table: Table, textual: frozenset[str], tries: list[frozenset[str]], left: list[int]
) -> Iterator[pa.Table]:
    layout, misfits = Layout.of(table, "", textual), set[str]()

    def decoded(data: Bytes, count: int) -> pa.Table:
        batch = batches.from_copy(data, count, layout, 0, 0)
        misfits.update(misfit.column for misfit in batch.misfits)
        return batch.rows.select([fields.value for fields in fields_for(layout.names)]).rename_columns(layout.names)

    try:
        yield decoded(np.zeros(SLACK, np.uint8), 0)
        yield from (decoded(*block) for block in copier.blocks(table))
    except Altered:
        left.append(table.oid)
        raise Interrupted from None
    if misfits:
        tries.append(textual | misfits)
        raise Interrupted
