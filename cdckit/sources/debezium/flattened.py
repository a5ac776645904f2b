"""Events that ExtractNewRecordState has flattened: the value is the row, with any added fields beside its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from cdckit.model.changes import TIMESTAMP, TS
from cdckit.sources.debezium.images import add_images
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import arrow, groups_of, numbers
from cdckit.sources.feeds.facts import TableFacts
from cdckit.sources.feeds.messages import Dialect, Feed, Finding, Messages, Ordering, Shape
from cdckit.sources.feeds.nodes import Members
from cdckit.sources.feeds.records import Records, key_members

STRAY = Feed(ms.DEBEZIUM, "", Dialect.UNKNOWN, Ordering.ARRIVAL)  # of tombstones whose table is not known yet

_ADDED = "__"
_OF_ENVELOPE = ("op", "deleted", "ts_ms", "ts_us", "ts_ns", "transaction_id", "transaction_total_order")
_OF_SOURCE = (
    *("version", "connector", "name", "snapshot", "db", "schema", "table", "sequence", "txId", "lsn", "xmin"),
    *("origin", "origin_lsn", "server_id", "gtid", "file", "pos", "row", "thread", "query", "ts_sec", "ts_usec"),
    *("commit_time", "record_time", "tablet_id", "partition_id"),
)
_ADDED_NAMES = {_ADDED + name for name in (*_OF_ENVELOPE, *_OF_SOURCE)}
_ADDED_PREFIXES = ("__source_", "__transaction_", "__dbz__", "__before_", "__after_")
_TELLING = {"__op", "__deleted", "__table", "__lsn", "__source_ts_ms", "__source_table", "__pos"}
_REWRITTEN = "deletes were rewritten as rows"


def has_added_fields(members: Members) -> bool:
    return not _TELLING.isdisjoint(members)


def _is_added(name: str) -> bool:
    """A column's own name may begin with two underscores too."""
    return name in _ADDED_NAMES or name.startswith(_ADDED_PREFIXES)


def parts(members: Members) -> tuple[Members, Members]:
    """The added fields, as the envelope and the source block that they came from."""
    added = {name.removeprefix(_ADDED): value for name, value in members.items() if _is_added(name)}
    envelope = ((name, value) for name, value in added.items() if name in _OF_ENVELOPE)
    source = ((name.removeprefix("source_"), value) for name, value in added.items() if name not in _OF_ENVELOPE)
    return Members(members.parent, envelope), Members(members.parent, source)


def transaction(envelope: Members) -> Members:
    names = (name for name in envelope if name.startswith("transaction_"))
    return Members(envelope.parent, ((name.removeprefix("transaction_"), envelope[name]) for name in names))


def row_of(members: Members) -> Members:
    return Members(members.parent, ((name, value) for name, value in members.items() if not _is_added(name)))


def traits(envelope: Members, is_flat: bool) -> list[str]:
    return [ms.FLATTENED, _REWRITTEN if "deleted" in envelope else ""] if is_flat else []


def deletes(tombstones: Records, found: Sequence[Finding]) -> Iterator[Finding]:
    """A tombstone is a delete only where nothing else shows one. It belongs to the table of the event before it."""
    tables = [finding for finding in found if isinstance(finding, Messages) and finding.feed.kind == ms.DEBEZIUM]
    if tables and not any(map(needs_tombstones, tables)):
        return
    for rows, channel in tombstones.channels.groups():
        group = tombstones[rows]
        for inner, key in key_members(group.key).parent.groups():
            fitting = [t for t in tables if set(t.key) == key.keys() and t.channels[0].carrier == channel.carrier]
            if fitting:
                yield from _after_neighbours(key, group[inner], fitting)
            elif key:
                shape = Shape(tuple((name, None) for name in key))
                yield _erasures(key, group[inner], Messages(STRAY, "", shape, {}, [channel], key=(*key,)))


def adopted(strays: Messages, feed: Feed, name: str, table: TableFacts) -> Messages | None:
    """Tombstones that came apart from any event, as deletes of this table if they can be its own."""
    key = next((key for key in table.sent_keys if set(key) == set(strays.key)), None)
    if key is None or ((topic := strays.channels[0].topic) and topic not in table.carriers):
        return None
    types = {column: codec for shape in table.shapes for column, codec in shape.columns}
    return replace(strays, feed=feed, table=name, key=key, shape=Shape(tuple((part, types[part]) for part in key)))


def needs_tombstones(table: Messages | TableFacts) -> bool:
    return ms.FLATTENED in table.traits and _REWRITTEN not in table.traits


def _after_neighbours(key: Members, tombstones: Records, tables: list[Messages]) -> Iterator[Messages]:
    others = [numbers(table.fields[ms.ARRIVAL]) for table in tables]
    order = np.argsort(np.concatenate(others))
    previous = np.maximum(np.searchsorted(np.concatenate(others)[order], tombstones.value.arrivals) - 1, 0)
    owners = np.repeat(np.arange(len(tables)), list(map(len, others)))[order][previous]
    for rows in groups_of(owners):
        if needs_tombstones(table := tables[owners[rows][0]]):
            yield _erasures(key.of(rows), tombstones[rows], table)


def _erasures(key: Members, tombstones: Records, table: Messages) -> Messages:
    arrivals = tombstones.value.arrivals
    count, types = len(arrivals), dict(table.shape.columns)
    actions, zeros = np.full(count, ms.ERASE), arrow(np.zeros(count, np.int64))
    fields = dict.fromkeys((ms.ORDER, ms.ROW, ms.EMITTED), zeros) | {
        **dict.fromkeys((ms.MARK, ms.ARRIVAL), arrow(arrivals)),
        ms.ACTION: arrow(actions.astype(np.int8)),
        ms.RECEIPT: arrow(tombstones.receipts),
        TS: pa.nulls(count, TIMESTAMP),
    }
    shape = Shape(tuple((name, types[name]) for name in key))
    messages = Messages(table.feed, table.table, shape, fields, table.channels, key=table.key, unplaced=True)
    add_images(messages, key, Members(key.parent), actions)
    return messages
