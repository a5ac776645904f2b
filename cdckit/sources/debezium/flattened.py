"""Events that ExtractNewRecordState has flattened: the value is the row, with any added fields beside its columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdckit.model.changes import TIMESTAMP, TS
from cdckit.model.jit import Ints
from cdckit.sources.debezium.images import add_images
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import arrow, groups_of, numbers
from cdckit.sources.feeds.messages import Finding, Messages, Remark, Shape
from cdckit.sources.feeds.nodes import Members
from cdckit.sources.feeds.records import Records, key_members

_ADDED = "__"
_OF_ENVELOPE = ("op", "deleted", "ts_ms", "ts_us", "ts_ns", "transaction_id", "transaction_total_order")
_TELLING = {"__op", "__deleted", "__table", "__lsn", "__source_ts_ms", "__source_table", "__pos"}
_REWRITTEN = "deletes were rewritten as rows"


def has_added_fields(members: Members) -> bool:
    return not _TELLING.isdisjoint(members)


def parts(members: Members) -> tuple[Members, Members]:
    """The added fields, as the envelope and the source block that they came from."""
    added = {name.removeprefix(_ADDED): value for name, value in members.items() if name.startswith(_ADDED)}
    envelope = ((name, value) for name, value in added.items() if name in _OF_ENVELOPE)
    source = ((name.removeprefix("source_"), value) for name, value in added.items() if name not in _OF_ENVELOPE)
    return Members(members.parent, envelope), Members(members.parent, source)


def transaction(envelope: Members) -> Members:
    names = (name for name in envelope if name.startswith("transaction_"))
    return Members(envelope.parent, ((name.removeprefix("transaction_"), envelope[name]) for name in names))


def row_of(members: Members) -> Members:
    return Members(members.parent, ((name, value) for name, value in members.items() if not name.startswith(_ADDED)))


def traits(envelope: Members, is_flat: bool) -> list[str]:
    return [ms.FLATTENED, _REWRITTEN if "deleted" in envelope else ""] if is_flat else []


def deletes(tombstones: Records, found: Sequence[Finding]) -> Iterator[Finding]:
    """A tombstone is a delete only where nothing else shows one. It belongs to the table of the event before it."""
    tables = [finding for finding in found if isinstance(finding, Messages) and finding.feed.kind == ms.DEBEZIUM]
    if len(tombstones) and not tables:
        yield Remark(
            "came as tombstones with no event of a captured table beside them, and were left out", len(tombstones)
        )
    if not any(_needs_tombstones(table) for table in tables):
        return
    for rows, channel in tombstones.channels.groups():
        group = tombstones[rows]
        for inner, key in key_members(group.key).parent.groups():
            fitting = [t for t in tables if set(t.key) == key.keys() and t.channels[0].topic == channel.topic]
            if fitting:
                yield from _after_neighbours(key, group.value.arrivals[inner], fitting)


def _needs_tombstones(table: Messages) -> bool:
    return ms.FLATTENED in table.traits and _REWRITTEN not in table.traits


def _after_neighbours(key: Members, arrivals: Ints, tables: list[Messages]) -> Iterator[Messages]:
    others = [numbers(table.fields[ms.ARRIVAL]) for table in tables]
    order = np.argsort(np.concatenate(others))
    previous = np.maximum(np.searchsorted(np.concatenate(others)[order], arrivals) - 1, 0)
    owners = np.repeat(np.arange(len(tables)), list(map(len, others)))[order][previous]
    for rows in groups_of(owners):
        if _needs_tombstones(table := tables[owners[rows][0]]):
            count, types = len(arrivals[rows]), dict(table.shape.columns)
            actions, zeros = np.full(count, ms.ERASE), arrow(np.zeros(count, np.int64))
            fields = dict.fromkeys((ms.ORDER, ms.ROW, ms.EMITTED), zeros) | {
                **dict.fromkeys((ms.MARK, ms.ARRIVAL), arrow(arrivals[rows])),
                ms.ACTION: arrow(actions.astype(np.int8)),
                TS: pa.nulls(count, TIMESTAMP),
            }
            shape = Shape(tuple((name, types[name]) for name in key))
            messages = Messages(table.feed, table.table, shape, fields, table.channels, key=table.key, unplaced=True)
            add_images(messages, key.of(rows), Members(key.parent[rows]), actions)
            yield messages
