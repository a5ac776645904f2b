"""Copy tables as they were at one position."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from cdckit.model.jit import Bytes
from cdckit.model.progress import Advance
from cdckit.model.timeline import STEPS, seq_of
from cdckit.sources.postgres import batches, messages
from cdckit.sources.postgres.batches import Layout, Sink
from cdckit.sources.postgres.catalog import Table
from cdckit.sources.postgres.connections import Check, Refused, quoted
from cdckit.sources.postgres.server import Moment, Reader, Server
from cdckit.sources.postgres.wire import BLOCK_BYTES, Wire
from cdckit.store.segments import Segment

FIRST_STEP = STEPS // 2  # after every change of a transaction that ends at the same position


class Altered(Exception):
    """DDL came between a snapshot's position and the reading of this table."""


@dataclass
class Copy:
    table: Table
    textual: frozenset[str]
    segments: list[Segment]


@dataclass
class Snapshot:
    moment: Moment
    copies: list[Copy] = field(default_factory=list)

    @property
    def seq(self) -> int:
        return seq_of(self.moment.position, FIRST_STEP)


class Copier:
    def __init__(self, server: Server, reader: Reader, check: Check, advance: Advance) -> None:
        self._server, self._reader, self._check, self._advance = server, reader, check, advance

    def snapshot(
        self, tables: Sequence[Table], textual: Mapping[int, frozenset[str]], sink: Sink, prefix: str
    ) -> Snapshot:
        """Leaves out the tables that were altered before they could be read."""
        snapshot = Snapshot(self._reader.moment)
        for table in tables:
            try:
                snapshot.copies.append(self._store(table, textual.get(table.oid, frozenset()), snapshot, sink, prefix))
            except Altered:
                sink.finish()
        return snapshot

    def _store(self, table: Table, textual: frozenset[str], snapshot: Snapshot, sink: Sink, prefix: str) -> Copy:
        layout, seq = Layout.of(table, prefix, textual), snapshot.seq + 1
        for data, rows in self.blocks(table):
            sink.add(len(data), partial(batches.from_copy, data, rows, layout, seq, snapshot.moment.ts))
            seq += rows
            self._advance(rows)
        segments, misfits = sink.finish()
        if misfits:
            return self._store(table, textual | {misfit.column for misfit in misfits}, snapshot, sink, prefix)
        return Copy(table, textual, segments)

    def blocks(self, table: Table) -> Iterator[tuple[Bytes, int]]:
        """COPY's frames, with the number of their rows.

        A rewrite or a TRUNCATE that commits later takes the old rows from the snapshot too, and a rename would have
        other rows read. Once COPY has its lock none can commit, so a look at the catalog after it is enough.
        """
        server, connection = self._server, self._reader.connection
        server.ask("SAVEPOINT copying", on=connection)
        try:
            yield from self._copy(table)
        except Refused:
            if self._is_intact(table):
                raise
            intact = False
        else:
            intact = server.yugabyte or self._is_intact(table)  # which reads its catalog as of the position too
        server.ask("ROLLBACK TO SAVEPOINT copying; RELEASE copying", on=connection)  # lets DDL on this table go on
        if not intact:
            raise Altered

    def _is_intact(self, table: Table) -> bool:
        found = [(now.shape, [leaf.file for leaf in now.leaves]) for now in self._server.tables([table.oid])]
        return found == [(table.shape, [leaf.file for leaf in table.leaves])]

    def _copy(self, table: Table) -> Iterator[tuple[Bytes, int]]:
        # An update would leave a copied value of an unsent column standing, and wrong.
        columns = ", ".join(quoted(column.name) if column.sent else "NULL" for column in table.columns)
        name = quoted(table.schema, table.name)
        command = f"COPY (SELECT {columns} FROM {'' if table.partitioned else 'ONLY '}{name}) TO STDOUT"
        server, most = self._server, max(batches.MOST_CELLS // len(table.columns), 1)
        with closing(Wire(server.address, self._reader.connection, command, encrypted=server.encrypted)) as wire:
            progress = wire.progress
            while not wire.finished:
                self._check()
                wire.receive(0.1)
                rows = int(progress[messages.FRAMES])
                if rows and (wire.finished or wire.size >= BLOCK_BYTES or rows >= most):
                    progress[messages.FRAMES] = 0
                    yield wire.take(int(progress[messages.SCANNED])), rows
