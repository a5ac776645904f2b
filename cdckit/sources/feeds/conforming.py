"""Give messages the columns and types of their layout, and take stored changes back to messages when that changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model import changes
from cdckit.model.changes import ABSENT, ASSIGNED, CELLS, CHANGED, COMMIT, OP, SAME, STEP, States
from cdckit.model.jit import Ints
from cdckit.model.timeline import RANKS
from cdckit.sources.feeds import codecs
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import Mask, arrow, digests, groups_of, is_one_of, numbers, present, whole
from cdckit.sources.feeds.codecs import MISFITS, Codec, Form, arrow_type
from cdckit.sources.feeds.facts import TableFacts
from cdckit.sources.feeds.layout import Layout, NullRows
from cdckit.sources.feeds.messages import Cell, Feed, cell_fields, cell_of, key_part
from cdckit.sources.feeds.nodes import Malformed
from cdckit.store.masking import Key, masked_values
from cdckit.store.masks import Ways

# What travels with a change, beside its cells.
CARRIED = (
    *(COMMIT, changes.TS, changes.TXN_PREFIX, changes.TXN_NUMBER, changes.POSITION),
    *(ms.MARK, ms.ORDER, ms.ROW, ms.ACTION, ms.EMITTED, ms.SHAPE, ms.RESENT, ms.RECEIPT, ms.ARRIVAL),
)
_OPS = {
    ms.CREATE: changes.INSERT,
    ms.UPDATE: changes.UPDATE,
    **dict.fromkeys((ms.DELETE, ms.ERASE), changes.DELETE),
    **dict.fromkeys((ms.UPSERT, ms.FRESH, ms.BARE), changes.UPSERT),
    **dict.fromkeys((ms.SNAPSHOT, ms.CHUNK), changes.SNAPSHOT),
}

Typed = tuple[tuple[str, Codec], ...]  # the cells that are no longer JSON text, with how they were read


@dataclass(frozen=True)
class Conformer:
    feed: Feed
    name: str
    table: TableFacts
    layout: Layout
    masks: Ways  # applied here, so that a message that comes again equals the stored one
    key: Key

    def conform(self, rows: pa.Table, number: int, typed: Typed) -> pa.Table:
        """`rows` are messages of shape `number`. Ops come out as codes, and cell states as bytes."""
        layout, shape, count = self.layout, self.table.shapes[number], len(rows)
        actions, family = numbers(rows[ms.ACTION]), self.table.family_names()[number]
        own = set(dict(layout.families)[family]) if family else set(layout.names)
        present_fields = set(rows.schema.names)
        embedded, held, ops = dict(shape.columns), dict(typed), self._ops(actions)
        unsent = np.where(is_one_of(actions, ms.UPDATE, ms.DELETE, ms.ERASE), ABSENT, SAME).astype(np.uint8)
        unsent[(ops == changes.UPSERT) & (ms.FLATTENED not in self.table.traits)] = ASSIGNED
        unsent[(actions == ms.UPSERT) & (ms.FLATTENED in self.table.traits)] = ABSENT
        unsent[(actions == ms.UPDATE) & (self.feed.kind == ms.CHANGEFEED)] = ASSIGNED
        states, cells = np.empty((count, len(layout.names)), np.uint8), dict[str, tuple[pa.Array, pa.Array | None]]()
        for position, (name, codec) in enumerate(layout.columns):
            is_key = name in layout.key
            source = key_part(layout.key.index(name)) if is_key and shape.key_parts == len(layout.key) else name
            if cell_fields(source)[0] in present_fields and (is_key or name in own):
                cell = cell_of(rows, source)
                reading = _Reading(f"{self.name}.{name}", codec, embedded.get(source), held.get(source), rows)
                read = whole if source in held and name.lower() in self.masks else reading.of
                cells[name] = read(cell.value), None if cell.old is None else read(cell.old)
                sent = numbers(cell.states)
                states[:, position] = np.where(sent == ASSIGNED, SAME, sent) if is_key else sent
            else:
                cells[name] = pa.nulls(count, arrow_type(codec.type)), None
                states[:, position] = unsent if name in own and name not in layout.unsent else ABSENT
        mine = [position for position, (name, _) in enumerate(layout.columns) if name in own - set(layout.key)]
        if layout.null_rows != NullRows.ROW and layout.key and (bare := actions == ms.BARE).any():
            filled = np.logical_or.reduce([present(cells[layout.names[p]][0]) for p in mine] or [~bare])
            ops[bare & ~filled] = changes.DELETE
        deletes = ops == changes.DELETE
        if layout.fillers:
            states[np.flatnonzero(deletes)[:, None], mine] = ABSENT
        if (hollow := deletes & is_one_of(actions, ms.ERASE, ms.BARE)).any():  # Parquet and bare rows fill with NULL
            for position in mine:
                states[hollow & ~present(cells[layout.names[position]][0]), position] = ABSENT
        if family and layout.markers:
            ops = np.where(deletes, changes.CLEAR, changes.UPSERT).astype(np.int8)
            self._mark(family, deletes, mine, cells, states)
        fields = {}
        for name, stored in layout.fields.items():
            fields[stored.value], old = cells[name]
            fields |= {} if old is None else {stored.old: old}
        fields = self._masked(fields) | {name: rows[name] for name in CARRIED if name in present_fields}
        fields |= {ms.SHAPE: arrow(np.full(count, number, np.int32)), OP: arrow(ops), CELLS: _as_bytes(states)}
        return self._with_ties(pa.table(fields))

    def _masked(self, fields: dict[str, pa.Array]) -> dict[str, pa.Array]:
        for name, stored in self.layout.fields.items() if self.masks else ():
            for field in (stored.value, stored.old) if name.lower() in self.masks else ():
                if field in fields:
                    fields[field] = masked_values(fields[field], None, self.masks[name.lower()], self.key)
        return fields

    def _ops(self, actions: Ints) -> NDArray[np.int8]:
        ops = _OPS if self.layout.key else _OPS | {ms.FRESH: changes.INSERT}
        return np.array([ops[action] for action in sorted(ops)], np.int8).take(actions)

    def _mark(
        self,
        family: str,
        cleared: Mask,
        mine: list[int],
        cells: dict[str, tuple[pa.Array, pa.Array | None]],
        states: States,
    ) -> None:
        names = self.layout.names
        for name in (names[position] for position in mine if cleared.any()):
            if present(values := cells[name][0])[cleared].any():
                cells[name] = values.take(arrow(np.arange(len(cleared)), valid=~cleared)), cells[name][1]
        states[np.flatnonzero(cleared)[:, None], mine] = ASSIGNED
        for other, marker in self.layout.markers.items():
            there = ~cleared & (other == family)
            cells[marker] = pc.if_else(arrow(there), True, None), None
            states[:, names.index(marker)] = ASSIGNED if other == family else ABSENT

    def _with_ties(self, rows: pa.Table) -> pa.Table:
        ties, unordered = np.zeros(len(rows), np.int64), is_unordered(self.feed, numbers(rows[ms.ACTION]))
        if unordered.any():
            ties = np.where(unordered, identities(rows, self.layout), 0)
        return rows.append_column(ms.TIE, arrow(ties))

    def reopen(self, stored: pa.Table) -> pa.Table:
        """A segment of this layout, as `conform` gave it."""
        fields = self._masked(_typed_fields(stored, self.layout, self.masks)) | _carried(stored)
        fields |= {OP: arrow(changes.decode_ops(stored)), CELLS: _as_bytes(changes.decode_states(stored))}
        return self._with_ties(pa.table(fields))


def is_unordered(feed: Feed, actions: Ints) -> Mask:
    return (actions >= ms.SNAPSHOT) | (feed.kind == ms.CHANGEFEED)


def identities(rows: pa.Table, layout: Layout) -> Ints:
    """A number for each row's key or, with no key, for all that the change says."""
    fields = layout.fields
    if not layout.key:
        return contents(rows, layout)
    columns = [rows[fields[name].value] for name in layout.key]
    if len(columns) == 1 and pa.types.is_integer(columns[0].type) and not columns[0].null_count:
        return numbers(columns[0]).astype(np.int64)
    return digests(columns, len(rows))


def contents(rows: pa.Table, layout: Layout) -> Ints:
    found, names = digests([rows[fields.value] for fields in layout.fields.values()], len(rows)), rows.schema.names
    for position, old in enumerate(fields.old for fields in layout.fields.values()):
        if old in names:
            found += np.where(present(whole(rows[old])), digests([rows[old]], len(rows)) * (2 * position + 1), 0)
    found += numbers(rows[OP]) == changes.DELETE
    return found


def _as_bytes(states: States) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(states.shape[1]), len(states), [None, pa.py_buffer(states)])


def states_of(rows: pa.Table) -> States:
    cells = whole(rows[CELLS])
    width = cells.type.byte_width
    flat = np.frombuffer(cells.buffers()[1], np.uint8, len(cells) * width, cells.offset * width)
    return flat.reshape(len(cells), width)


def _typed_fields(stored: pa.Table, layout: Layout, masks: Ways) -> dict[str, pa.Array]:
    types = {name: arrow_type(codec.type) for name, codec in layout.columns}
    return {
        field: whole(stored[field]).cast(stored[field].type if name.lower() in masks else types.get(name, pa.bool_()))
        for name, fields in layout.fields.items()
        for field in (fields.value, fields.old)
        if field in stored.schema.names
    }


def _carried(stored: pa.Table) -> dict[str, pa.Array]:
    """What is stored arrived before anything new."""
    fields = {name: stored[name] for name in CARRIED if name in stored.schema.names}
    return {ms.MARK: stored[COMMIT], **fields, ms.ARRIVAL: arrow(numbers(stored[STEP]) % RANKS - RANKS)}


def as_messages(
    stored: pa.Table, layout: Layout, table: TableFacts, masks: Ways
) -> Iterator[tuple[pa.Table, int, Typed]]:
    """Undo `conform`, but for the decoding. Gives the rows of each shape."""
    for group in groups_of(numbers(stored[ms.SHAPE])):
        rows = stored if isinstance(group, slice) else stored.take(arrow(group))
        number, values, states = (
            rows[ms.SHAPE][0].as_py(),
            _typed_fields(rows, layout, masks),
            changes.decode_states(rows),
        )
        shape, fields, typed = table.shapes[number], _carried(rows), []
        del fields[COMMIT]
        sources = {name: name for name in shape.names if name in layout.names}
        sources |= {key_part(index): name for index, name in enumerate(layout.key[: shape.key_parts])}
        for source, name in sources.items():
            position, stored_as = layout.names.index(name), layout.fields[name]
            sent = states[:, position].copy()
            sent[(numbers(rows[ms.ACTION]) == ms.DELETE) & layout.fillers & present(values[stored_as.value])] = SAME
            sent[(numbers(rows[ms.ACTION]) == ms.BARE) & (sent == ABSENT)] = ASSIGNED  # it may be a row after all
            cell = Cell(values[stored_as.value], arrow(sent), values.get(stored_as.old) if CHANGED in sent else None)
            fields |= {field: part for field, part in zip(cell_fields(source), cell, strict=True) if part is not None}
            typed.append((source, layout.columns[position][1]))
        yield pa.table(fields), number, tuple(typed)


@dataclass(frozen=True)
class _Reading:
    """Brings one column's values to their codec's type."""

    column: str
    codec: Codec
    embedded: Codec | None  # what the message says, which differs in a transaction that alters the column
    held: Codec | None
    rows: Mapping[str, pa.ChunkedArray]

    def of(self, values: pa.Array) -> pa.Array:
        try:
            return self._convert(values)
        except MISFITS:
            row = 0
            while len(values) > 1:
                half = len(values) // 2
                row, values = (row + half, values[half:]) if self._fits(values[:half]) else (row, values[:half])
            problem = f"{self.column} holds {str(values[0])[:60]}, which is not a value of type {self.codec.type}"
            remedy = "Correct the record, or the schema if you gave one."
            raise Malformed(problem, self.rows[ms.ARRIVAL][row].as_py(), remedy) from None

    def _fits(self, values: pa.Array) -> bool:
        try:
            self._convert(values)
        except MISFITS:
            return False
        return True

    def _convert(self, values: pa.Array) -> pa.Array:
        codec, own, type = self.codec, self.embedded, arrow_type(self.codec.type)
        if values.null_count == len(values):
            return pa.nulls(len(values), type)
        if self.held and (self.held == codec or not self.held.reversible):
            return values.cast(type)
        literals = codecs.encode(values, self.held) if self.held else values
        written_alike = own is None or (own.form, own.scale) == (codec.form, codec.scale) or codec.form == Form.PLAIN
        written_as = codec if written_alike or own is None or own.type == "DECIMAL" else own
        return codecs.as_type(codecs.decode(literals, written_as), type)
