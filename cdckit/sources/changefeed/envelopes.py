"""Read a changefeed's messages, in the wrapped, bare, row and enriched envelopes."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import convert, structs

from cdckit.model.changes import TIMESTAMP, TS
from cdckit.model.jit import Ints
from cdckit.model.timeline import RANKS
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import EVERY, arrow, combined, distinct_of, grouped, is_one_of, numbers, taken
from cdckit.sources.feeds.codecs import Codec, Form
from cdckit.sources.feeds.messages import Dialect, Feed, Finding, Messages, Ordering, Owner, Progress, Shape
from cdckit.sources.feeds.nodes import Json, Malformed, Members
from cdckit.sources.feeds.records import Channel, Labels, Records, kafka_topic, key_members, key_outlines
from cdckit.sources.options import Options

TIMED = Feed(ms.CHANGEFEED, "a changefeed", Dialect.COCKROACH, Ordering.HLC)
UNTIMED = Feed(ms.CHANGEFEED, "a changefeed without `updated`", Dialect.COCKROACH, Ordering.ARRIVAL)

_METADATA = "__crdb__"
_HOME = ("database_name", "schema_name")
_WRAPPED = {"after", "before", "key", "topic", "updated", "mvcc_timestamp", "op", "source", "ts_ns"}
_CONNECT_TYPES = {
    **{f"int{bits}": Codec("BIGINT") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float", "double", "float32", "float64"), Codec("DOUBLE")),
    # The enriched envelope's "time" and "timestamp" do not say whether they have a zone, so they are not used.
    "date": Codec("DATE", Form.TEMPORAL, 10**6),
    "time of day": Codec("TIME", Form.TEMPORAL, 10**6),
    "boolean": Codec("BOOLEAN"),
    "bytes": Codec("BLOB", Form.BYTEA),
    "decimal": Codec("DECIMAL"),
    "json": Codec("JSON", Form.JSON),
}


def is_message(members: Members) -> bool:
    return members.keys() == {"resolved"} or _is_wrapped(members)


def _is_wrapped(members: Members) -> bool:
    has_image = "after" in members or members.keys() >= {"op", "ts_ns"}
    timed = "updated" in members and "key" in members
    return _METADATA not in members and has_image and (timed or members.keys() <= _WRAPPED)


def read(records: Records, members: Members, options: Options) -> Iterator[Finding]:
    wrapped = _is_wrapped(members)
    metadata = members[_METADATA].members() if _METADATA in members else members
    if metadata.keys() == {"resolved"}:
        micros = _hlc(metadata["resolved"])[0] // 1000
        yield from (Progress(TIMED, int(micros[rows].max()), channel) for rows, channel in records.channels.groups())
    elif _METADATA in members:
        for rows, _ in members[_METADATA].groups():
            if rows is EVERY:
                yield from _by_table(records, members[_METADATA], False, options)
            else:
                yield from read(records[rows], records.value[rows].members(), options)
    else:
        yield from _by_table(records, records.value if wrapped else members[_METADATA], wrapped, options, members)


def read_empty_values(records: Records, options: Options) -> Iterator[Finding]:
    """The row envelope's deletes, which have a key and nothing else."""
    nothing = records.value.where(np.zeros(len(records), np.bool_))
    return (
        replace(found, unplaced=True) for found in _by_table(replace(records, value=nothing), nothing, False, options)
    )


def _hlc(times: Json) -> tuple[Ints, Ints]:
    wall, stops = times.digits()
    logical, ends = times.digits(stops)
    quoted = times.kinds == tp.STRING
    sound = (wall >= 0) & (ends == times.ends - quoted) & (ends - stops == 11) & (times.data[stops] == tp.DOT)
    times.require(sound & (logical < RANKS), 'its timestamp is not an HLC such as "1770000000123456789.0000000000"')
    return wall, logical


@lru_cache(maxsize=4096)
def table_and_family(topic: str) -> tuple[str, str | None]:
    """A table's name has one part or three, so a second or a fourth is a family."""
    if "+" in topic:
        table, _, family = topic.rpartition("+")
    elif topic.count(".") in (1, 3):
        table, _, family = topic.rpartition(".")
    else:
        return kafka_topic(topic), None
    return kafka_topic(table), kafka_topic(family) or None


def _named(topic: Any, channel: Channel, source_table: Any, options: Options) -> tuple[str, str | None] | None:
    if topic or channel.topic:
        return table_and_family(str(topic or channel.topic))
    if options.table and "+" in options.table:
        return table_and_family(options.table)
    return (str(source_table or options.table), None) if source_table or options.table else None


def _by_table(
    records: Records, about: Json, wrapped: bool, options: Options, members: Members | None = None
) -> Iterator[Messages]:
    """`about` holds each message's metadata. `members` are the values', if those are known already."""
    metadata = members if wrapped and members is not None else about.members()
    source = metadata["source"].members()
    image = metadata["after"] if wrapped else records.value
    image.require((image.kinds == tp.OBJECT) | ~image.valued, "its row is not a JSON object")
    time = metadata["updated"].otherwise(source["ts_hlc"]).otherwise(metadata["mvcc_timestamp"])
    time = time.otherwise(source["mvcc_timestamp"])
    owners, families = _owners(records, metadata, source, options)
    keys, before = metadata["key"], metadata["before"]
    codes = 2 * image.valued + time.valued + (0 if records.schema is None else records.schema.starts << 32)
    if len(owners.values) > 1:  # tables whose messages look alike are read together, as there may be hundreds
        sorts = [
            hash(f) if options.selection.takes(o.table) else -1 for o, f in zip(owners.values, families, strict=True)
        ]
        looks = image.otherwise(before).outlines(), key_outlines(keys), key_outlines(records.key)
        codes = combined(codes, np.array(sorts)[owners.codes], *looks, source.digests(["primary_keys"]))
    order, stretches = grouped(codes)
    fields, timed = taken(_placed(records, metadata, image, time, wrapped), order), time.valued[order]
    records, image, keys, before, owners = records[order], image[order], keys[order], before[order], owners[order]
    stated = source["primary_keys"][order]
    for rows in stretches:
        first = rows.start or 0
        if not options.selection.takes(owners.values[owners.codes[first]].table):
            continue
        group, own, has_row = records[rows], taken(fields, rows), bool(image.valued[first])
        for inner, columns in image[rows].groups():
            columns.pop(_METADATA, None)
            part, sent, theirs = group[inner], keys[rows][inner], owners[rows][inner].used()
            feed, row = TIMED if timed[first] else UNTIMED, columns if has_row else None
            family = families[owners.codes[first]]
            messages, columns = _messages(feed, part, taken(own, inner), before[rows][inner], row, theirs, family)
            yield _with_key(messages, sent if sent.valued.all() else part.key, stated.load(first) or (), columns)


def _owners(
    records: Records, metadata: Members, source: Members, options: Options
) -> tuple[Labels[Owner], list[str | None]]:
    """With the family of each."""
    about = (*_HOME, "table_name")
    codes, firsts = distinct_of(metadata.digests(["topic"]) + source.digests(about) + records.channels.codes)
    texts = metadata["topic"].loads(firsts), *(source[name].loads(firsts) for name in about if source)
    owners, families = list[Owner](), list[str | None]()
    for channel, topic, *place in zip(records.channels.codes[firsts].tolist(), *texts, strict=True):
        channel = records.channels.values[channel]
        if (named := _named(topic, channel, place and place.pop(), options)) is None:
            remedy = "Give its name as table='...' (--table), or as 'table+family' for one family's topic."
            raise Malformed("this message does not name its table", records.value.arrivals[firsts[len(owners)]], remedy)
        owners.append(Owner(named[0], channel, ".".join(str(part) for part in place if part is not None)))
        families.append(named[1])
    return Labels(codes, owners), families


def _placed(records: Records, metadata: Members, image: Json, time: Json, wrapped: bool) -> dict[str, pa.Array]:
    """The fields that do not depend on the table, of which there may be hundreds."""
    before, timed, has_row = metadata["before"], time.valued, image.valued
    before.require((before.kinds == tp.OBJECT) | ~before.valued, "its `before` is not a JSON object")
    actions = np.where(before.valued, ms.UPDATE, np.where(before.sent, ms.FRESH, ms.UPSERT))
    if metadata["op"].sent.any():
        ops = metadata["op"].mapped(lambda op: {"u": ms.UPDATE, "d": ms.ERASE}.get(str(op), ms.UPSERT))
        actions = np.where(before.sent & (ops != ms.ERASE), actions, ops)
    actions = np.where(has_row, actions if wrapped else ms.BARE, np.where(before.valued, ms.DELETE, ms.ERASE))
    wall, logical, rows = (
        records.value.arrivals.copy(),
        np.zeros(len(records), np.int64),
        EVERY if timed.all() else timed,
    )
    wall[rows], logical[rows] = _hlc(time[rows])
    resent = np.full(len(records), -1, np.int8)
    if (told := has_row & metadata["updated"].valued & metadata["mvcc_timestamp"].valued).any():
        resent[told] = ~metadata["updated"].equals(metadata["mvcc_timestamp"])[told]
    return {
        ms.MARK: arrow(wall),
        ms.ORDER: arrow(logical),
        ms.ACTION: arrow(actions.astype(np.int8)),
        ms.RESENT: arrow(resent),
        ms.ARRIVAL: arrow(records.value.arrivals),
        TS: arrow(wall // 1000, TIMESTAMP, timed),
    } | ({} if records.value.sent.any() else {ms.RECEIPT: arrow(records.receipts)})


def _messages(
    feed: Feed,
    records: Records,
    fields: dict[str, pa.Array],
    before: Json,
    row: Members | None,
    owners: Labels[Owner],
    family: str | None,
) -> tuple[Messages, Members]:
    """With their columns, which for deletes are those of the old row."""
    old, actions = before.members(), numbers(fields[ms.ACTION])
    columns = Members(before, sorted(old.items())) if row is None else row
    if row is not None and np.count_nonzero(before.nodes) and (numbers(fields[ms.RESENT]) < 0).any():
        differs = np.logical_or.reduce([old[name].sent != (name in columns) for name in {*columns, *old}])
        fields[ms.RESENT] = arrow((before.valued & differs).astype(np.int8))
    fields[ms.ROW] = arrow(np.full(len(actions), zlib.crc32((family or "").encode())))
    types = records.from_schema(_connect_types)
    shape = Shape(tuple((name, types.get(name)) for name in columns), family)
    messages = Messages.of(feed, owners, shape, fields)
    messages.add_cells(columns, {} if row is None else old, ~is_one_of(actions, ms.DELETE, ms.ERASE))
    return messages, columns or old


def _with_key(messages: Messages, keys: Json, stated: Sequence[str], columns: Members) -> Messages:
    messages.key, parts = _key(keys, stated)
    messages.add_cells(
        {ms.key_part(index): part for index, part in enumerate(parts)}, {}, np.zeros(len(keys), np.bool_)
    )
    messages.shape = structs.replace(messages.shape, key_parts=len(parts))
    if owners := messages.owners:
        matches = zip(owners.values, *(_mirrors_by_owner(columns, part, owners) for part in parts), strict=True)
        messages.owners = Labels(owners.codes, [Owner(o.table, o.channel, o.home, tuple(each)) for o, *each in matches])
    else:
        messages.key_matches = [_mirrors(columns, part) for part in parts]
    return messages


def _mirrors_by_owner(columns: Members, part: Json, owners: Labels[Owner]) -> list[frozenset[str]]:
    found = [frozenset[str]()] * len(owners.values)
    for name, cells in columns.items():
        if not (differs := ~cells.equals(part) & cells.sent).all():
            found = [old if no else old | {name} for old, no in zip(found, owners.any(differs).tolist(), strict=True)]
    return found


def _mirrors(columns: Members, part: Json) -> set[str]:
    """The columns that equal this part of the key. Most fail at the first row."""
    first = part.text()
    likely = (name for name, cells in columns.items() if cells.data is not part.data or cells.text() in (first, b""))
    return {name for name in likely if (columns[name].equals(part) | ~columns[name].sent).all()}


def _key(keys: Json, stated: Sequence[str]) -> tuple[tuple[str, ...], list[Json]]:
    """The key's names, if it has them, and its parts."""
    if not keys.valued.any():
        return tuple(stated), []
    keys.require(keys.valued & (keys.kinds == keys.kinds[0]) & (keys.kinds >= tp.ARRAY), "its key is missing or odd")
    if keys.kinds[0] == tp.OBJECT:
        members = key_members(keys)
        names = tuple(stated if members.keys() == set(stated) else sorted(members))
        return names, [members[name] for name in names]
    parts, counts = keys.elements()
    keys.require(counts == counts[0], "its key has another length than the table's other keys")
    return (), [parts[index :: counts[0]] for index in range(counts[0])]


def _connect_types(schema: Any) -> dict[str, Codec | None]:
    fields = schema.get("fields", ()) if isinstance(schema, dict) else ()
    after = next((field.get("fields", ()) for field in fields if field.get("field") == "after"), ())
    return {field["field"]: _connect_type(field) for field in after}


def _connect_type(field: Any) -> Codec | None:
    if field.get("codec"):  # as `avro` writes it
        return convert(field["codec"], Codec)
    return _CONNECT_TYPES.get(field.get("name") or field.get("type"))
