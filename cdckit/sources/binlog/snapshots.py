"""Store tables, from a dump or from the server, as snapshots at their binlog positions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdckit.model import changes
from cdckit.model.changes import ABSENT, SAME, ColumnChanges, Values, fields_for, from_numpy
from cdckit.model.errors import BadInput
from cdckit.model.points import file_commit
from cdckit.model.progress import Advance
from cdckit.model.selection import Selection
from cdckit.model.timeline import STEPS, end_of, seq_of
from cdckit.sources.binlog.ledger import Ledger
from cdckit.sources.dump.reader import Batch, DumpPosition, read_position, read_tables
from cdckit.sources.files import InputFile
from cdckit.sources.mysql.definitions import TableDefinition, TableName
from cdckit.sources.mysql.facts import DumpedShape
from cdckit.sources.mysql.members import suspects, with_labels_seen
from cdckit.store.segments import TRANSACTIONS, Segment
from cdckit.store.writer import Writer

_FIRST_STEP = STEPS // 2  # after every change of the transaction that ends at the dump's position


@dataclass(frozen=True)
class Dump:
    file: InputFile
    position: DumpPosition

    @classmethod
    def of(cls, file: InputFile) -> "Dump":
        return cls(file, read_position(file))

    @property
    def commit(self) -> int:
        return file_commit(self.position.number, self.position.offset)


def store_dump(dump: Dump, ledger: Ledger, writer: Writer, selection: Selection, advance: Advance) -> Iterator[Segment]:
    stored = stored_at(ledger, dump.commit)

    def wanted(name: TableName) -> bool:
        return name not in stored and selection.takes(str(name))

    for name, definition, batches in read_tables(dump.file, wanted, advance, ledger.state.facts.learn):
        yield from store_table(shape_at(dump.commit, name, definition), batches, ledger, writer)


def stored_at(ledger: Ledger, commit: int) -> set[TableName]:
    return {snapshot.name for snapshot in ledger.state.facts.snapshots if snapshot.seq // STEPS == commit}


def shape_at(commit: int, name: TableName, definition: TableDefinition, *, exact: bool = False) -> DumpedShape:
    return DumpedShape(seq_of(commit, _FIRST_STEP), name, definition, exact)


def store_table(shape: DumpedShape, batches: Iterable[Batch], ledger: Ledger, writer: Writer) -> list[Segment]:
    """The ledger learns of the snapshot only if every batch comes."""
    segments, step = [], _FIRST_STEP + 1
    seen = {
        place: set[str]() for place, column in enumerate(shape.table.columns) if suspects(column) and not shape.exact
    }
    for count, columns in batches:
        for place, values in ((place, values) for place in seen if (values := columns[place])):
            seen[place].update(values.typed.drop_null().unique().to_pylist())
        batch = _as_changes(shape.table, count, columns, shape.seq // STEPS, step)
        segments.append(writer.write(ledger.source.id, ledger.full_name(shape.name), batch))
        step += count
    defined = (with_labels_seen(each, seen[at]) if at in seen else each for at, each in enumerate(shape.table.columns))
    ledger.add_snapshot(replace(shape, table=replace(shape.table, columns=tuple(defined))))
    return segments


def _as_changes(table: TableDefinition, count: int, columns: list[Values | None], commit: int, step: int) -> pa.Table:
    arrays: dict[str, pa.Array] = {}
    stored = fields_for(tuple(column.name for column in table.columns))
    for values, column, fields in zip(columns, table.columns, stored, strict=True):
        arrays |= ColumnChanges(values or Values(pa.nulls(count, changes.arrow_type(column.type.engine_type)))).arrays(
            fields
        )
    states = np.tile(np.array([SAME if values else ABSENT for values in columns], np.uint8), (count, 1))
    return pa.table(
        {
            **arrays,
            changes.OP: changes.encode_ops(np.full(count, changes.SNAPSHOT)),
            changes.CELLS: changes.encode_states(states),
            changes.COMMIT: from_numpy(np.full(count, commit), pa.int64()),
            changes.STEP: from_numpy(np.arange(step, step + count), pa.int64()),
            changes.TS: pa.nulls(count, changes.TIMESTAMP),
        }
    )


def refuse_foreign(dump: Dump, writer: Writer, segments: list[Segment]) -> None:
    """A dump does not name its server. But a position inside one of this log's transactions is not of this log."""
    for segment in segments:
        if segment.table == TRANSACTIONS and segment.first <= end_of(dump.commit) < segment.last:
            listed = writer.read(segment)
            ends, sizes = listed[changes.COMMIT].to_numpy(), listed[changes.BYTES].to_numpy()
            if ((ends - sizes < dump.commit) & (dump.commit < ends)).any():
                problem = "its position lies inside a transaction of the captured log, so it is another server's dump."
                raise BadInput(f"{problem} Capture it with a name (name=..., --name).", dump.file.path)
