"""Sort Debezium's records into changes, truncates, schema changes and signs of life."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cdckit.model.jit import Ints
from cdckit.sources.debezium import ddl, flattened
from cdckit.sources.debezium.images import add_images
from cdckit.sources.debezium.positions import Places, feed_of, micros_in, places_of
from cdckit.sources.debezium.types import shape_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import EVERY, Mask, Rows, arrow, groups_of, within
from cdckit.sources.feeds.messages import Dialect, Feed, Finding, Messages, Notice, Ordering, Progress, Snapshot
from cdckit.sources.feeds.nodes import Malformed, Members
from cdckit.sources.feeds.records import Records, key_members
from cdckit.sources.options import Options

_TRUNCATE, _NO_ROW, _ODD = -1, -2, -3
_ACTIONS = {"c": ms.CREATE, "u": ms.UPDATE, "d": ms.DELETE, "r": ms.SNAPSHOT, "t": _TRUNCATE, "m": _NO_ROW}
_UNMARKED, _STREAMED, _INCREMENTAL, _SCANNED, _FIRST, _LAST = range(6)
_MARKERS = {
    "false": _STREAMED,
    **dict.fromkeys(("first", "first_in_data_collection"), _FIRST),
    **dict.fromkeys(("last", "last_in_data_collection"), _LAST),
    "true": _SCANNED,
    "incremental": _INCREMENTAL,
}
_NAMING = ("connector", "name", "db", "schema", "table", "file")


def is_event(members: Members) -> bool:
    if _has_envelope(members):
        source = members["source"].load()
        return isinstance(source, dict) and source.get("origin") != "cockroachdb"
    return _shows_only_time(members) or flattened.has_added_fields(members)


def _has_envelope(members: Members) -> bool:
    if "source" not in members or members.keys().isdisjoint(("op", "ddl")) or flattened.has_added_fields(members):
        return False
    return "after" in members or bool((members["source"].kinds == tp.OBJECT).any())  # else a flattened row's columns


def _shows_only_time(members: Members) -> bool:
    return members.keys() in ({"ts_ms"}, {"ts_ms", "ts_us", "ts_ns"}) or members.keys() >= {
        "status",
        "id",
        "event_count",
        "data_collections",
    }


def read(records: Records, members: Members, options: Options) -> Iterator[Finding]:
    if _shows_only_time(members):
        yield Progress(None, int(micros_in(members)[0].max()))
        return
    is_flat = not _has_envelope(members)
    envelope, sources = flattened.parts(members) if is_flat else (members, None)
    for rows, source in [(EVERY, sources)] if sources is not None else members["source"].groups():
        codes = source.digests(_NAMING) + records.channels.codes[rows]
        if records.schema is not None:
            codes += records.schema.starts[rows] << 32
        for inner in groups_of(codes):
            part = within(rows, inner)
            yield from _of_one_table(records[part], envelope.of(part), source.of(inner), is_flat, options)


def _table_name(records: Records, source: Members, feed: Feed, options: Options) -> str:
    owner = source["db" if feed.dialect == Dialect.MYSQL or "schema" not in source else "schema"].load()
    table = source["table"].load()
    if owner and table:
        return f"{owner}.{table}"
    schema = records.schema.load() if records.schema is not None else None
    described = str(schema.get("name") or "").rpartition(".")[0] if isinstance(schema, dict) else ""
    topic = records.channels.values[records.channels.codes[0]].topic or described
    routed = ".".join(topic.split(".")[-2:])
    if name := (routed if routed.endswith(f".{table}") else table) or (None if options.table else routed):
        return str(name)
    if options.table:
        return options.table
    remedy = "Give its name as table='...' (--table)."
    raise Malformed("this event does not name its table", records.value.arrivals[0], remedy)


def _of_one_table(
    records: Records, envelope: Members, source: Members, is_flat: bool, options: Options
) -> Iterator[Finding]:
    feed = feed_of(source)
    markers = source["snapshot"].mapped(lambda marker: _MARKERS.get(str(marker).lower(), _UNMARKED))
    if "ddl" in envelope:
        none = np.zeros(len(records), np.bool_)
        places = places_of(feed, source, envelope["transaction"].members(), none, none)
        yield from ddl.notices(feed, records.value, places, markers >= _SCANNED)
        return
    actions = _actions(envelope, source, markers, feed, is_flat)
    if (actions == _NO_ROW).all():
        yield Progress(feed, int(micros_in(source)[0].max()))
        return
    table = _table_name(records, source, feed, options)
    if not options.selection.takes(table) and not is_flat:  # flattened events must first claim their tombstones
        return
    transaction = flattened.transaction(envelope) if is_flat else envelope["transaction"].members()
    places = places_of(feed, source, transaction, actions == ms.SNAPSHOT, actions == ms.CHUNK)
    if feed.ordering != Ordering.TIME:  # a chunk bears the time it was sent, which may be after later commits
        places.micros = np.where(markers == _INCREMENTAL, -1, places.micros)
    yield from (Notice(feed, table, places.statement(row)) for row in np.flatnonzero(actions == _TRUNCATE).tolist())
    emitted, unit = micros_in(envelope)
    fields = places.fields() | {
        ms.ACTION: arrow(actions.astype(np.int8)),
        ms.EMITTED: arrow(np.maximum(emitted, 0) * ((actions == ms.SNAPSHOT) | (unit == ms.MICROSECONDS))),
        ms.ARRIVAL: arrow(records.value.arrivals),
    }
    if records.places is not None and (actions == ms.SNAPSHOT).any() and not records.key.valued.any():
        fields[ms.RECEIPT] = arrow(records.places, valid=(records.places >= 0) & (actions == ms.SNAPSHOT))
    channels = [channel for _, channel in records.channels.groups()]
    for rows, row in _rows(records, envelope, actions, is_flat):
        shape = records.from_schema(partial(shape_of, list(row), feed.dialect))
        taken = fields if isinstance(rows, slice) else {name: field.take(arrow(rows)) for name, field in fields.items()}
        messages = Messages(feed, table, shape, dict(taken), channels)
        updated = actions[rows] == ms.UPDATE
        add_images(messages, row, envelope["before"][rows].where(updated).members(), actions[rows])
        keys = records.key[rows]
        if (keys.kinds == tp.OBJECT).any():
            named = key_members(keys[np.argmax(keys.kinds == tp.OBJECT) + np.arange(1)])
            messages.key = tuple(name for name in named if name in row)
        if feed.ordering not in (Ordering.TABLET, Ordering.ARRIVAL):
            messages.snapshots = _snapshots(places, rows, actions == ms.SNAPSHOT, markers, emitted)
        messages.traits |= {places.clock, *flattened.traits(envelope, is_flat)} - {""}
        yield messages


def _actions(envelope: Members, source: Members, markers: Ints, feed: Feed, is_flat: bool) -> Ints:
    actions = envelope["op"].mapped(lambda op: ms.UPSERT if op is None and is_flat else _ACTIONS.get(str(op), _ODD))
    envelope.parent.require(actions != _ODD, "its `op` is none of c, u, d, r, t and m")
    if feed.dialect == Dialect.MYSQL:  # early 1.x releases wrote snapshot rows as creates
        actions[(actions == ms.CREATE) & (markers >= _SCANNED)] = ms.SNAPSHOT
    incremental = markers == _INCREMENTAL
    if is_flat:
        actions[envelope["deleted"].among(('"true"', "true"))] = ms.DELETE
        incremental |= (markers == _UNMARKED) & ~source["lsn"].valued  # it may be one, so it must not replace the table
    actions[(actions == ms.SNAPSHOT) & incremental] = ms.CHUNK
    if feed.dialect == Dialect.YUGABYTE:
        actions[actions == ms.CREATE] = ms.FRESH
    return actions


def _rows(records: Records, envelope: Members, actions: Ints, is_flat: bool) -> Iterator[tuple[Rows, Members]]:
    """The changes, grouped by their columns. A delete's row is its old one or, failing that, its key."""
    changes: Mask = actions >= 0
    rows = EVERY if changes.all() else np.flatnonzero(changes)
    deletes = actions[rows] == ms.DELETE
    images = records.value[rows] if is_flat else envelope["before"][rows].where(deletes, envelope["after"][rows])
    images.require((images.kinds == tp.OBJECT) | (deletes & ~images.valued), "this event has no row")
    for inner, row in images.groups():
        part = within(rows, inner)
        row = flattened.row_of(row) if is_flat else row
        yield part, row or key_members(records.key[part])


def _snapshots(places: Places, rows: Rows, scanned: Mask, markers: Ints, emitted: Ints) -> dict[int, Snapshot]:
    found, mine = {}, np.arange(len(scanned))[rows][scanned[rows]]
    for group in (mine[inner] for inner in groups_of(places.marks[mine])):
        firsts, lasts = (set(emitted[group[markers[group] == marker]].tolist()) for marker in (_FIRST, _LAST))
        earliest = int(places.micros[group].min())
        found[int(places.marks[group[0]])] = Snapshot(earliest if earliest >= 0 else None, firsts, lasts)
    return found
