"""Sort Debezium's records into changes, truncates, schema changes and signs of life."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from cdckit.model.jit import Ints
from cdckit.sources.debezium import ddl, flattened
from cdckit.sources.debezium.images import add_images
from cdckit.sources.debezium.positions import Places, feed_of, micros_in, places_of
from cdckit.sources.debezium.types import shape_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import (
    EVERY,
    Mask,
    Rows,
    arrow,
    combined,
    distinct_of,
    grouped,
    groups_of,
    numbers,
    taken,
    within,
)
from cdckit.sources.feeds.messages import Dialect, Feed, Finding, Messages, Notice, Ordering, Owner, Progress, Snapshot
from cdckit.sources.feeds.nodes import Json, Malformed, Members
from cdckit.sources.feeds.records import Labels, Records, key_members, key_outlines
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
_FEW_TABLES = 4
_OF_FEED, _OF_TABLE = ("connector", "name", "version", "file"), ("db", "schema", "table")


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
        for inner in groups_of(source.digests(_OF_FEED)):
            part = within(rows, inner)
            yield from _of_one_feed(records[part], envelope.of(part), source.of(inner), is_flat, options)


def _home(source: Members, feed: Feed) -> Json:
    return source["db" if feed.dialect == Dialect.MYSQL or "schema" not in source else "schema"]


def _table_name(records: Records, source: Members, feed: Feed, options: Options) -> str:
    owner, table = _home(source, feed).load(), source["table"].load()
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


def _of_one_feed(
    records: Records, envelope: Members, source: Members, is_flat: bool, options: Options
) -> Iterator[Finding]:
    """All that does not depend on the table is done once, since there may be hundreds."""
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
    transaction = flattened.transaction(envelope) if is_flat else envelope["transaction"].members()
    places = places_of(feed, source, transaction, actions == ms.SNAPSHOT, actions == ms.CHUNK)
    if feed.ordering != Ordering.TIME:  # a chunk bears the time it was sent, which may be after later commits
        places.micros = np.where(markers == _INCREMENTAL, -1, places.micros)
    (emitted, unit), scanned = micros_in(envelope), actions == ms.SNAPSHOT
    fields = places.fields() | {
        ms.ACTION: arrow(actions.astype(np.int8)),
        ms.EMITTED: arrow(np.maximum(emitted, 0) * (scanned | (unit == ms.MICROSECONDS))),
        ms.ARRIVAL: arrow(records.value.arrivals),
    }
    keyless = scanned & ~records.key.valued
    codes = source.digests(_OF_TABLE) + records.channels.codes
    owners, shares = None, np.zeros(len(records), np.bool_)
    if not is_flat and records.schema is None and (owners := _many_owners(records, source, codes, feed)):
        before, after = envelope["before"], envelope["after"]
        taking = np.array([options.selection.takes(owner.table) for owner in owners.values])[owners.codes]
        shares = taking & (actions >= 0) & ~scanned & ~before.nests() & ~after.nests()
        looks = after.where(actions != ms.DELETE, before).outlines()
        codes = np.where(shares, combined(looks, key_outlines(records.key)), codes)
    order, stretches = grouped(codes if records.schema is None else codes + (records.schema.starts << 32))
    fields, rows_in_order = taken(fields, order), np.arange(len(records))[order]
    records, images, named = records[order], envelope.of(order, ("before", "after")), source.of(order, _OF_TABLE)
    traits, rare = {places.clock, *flattened.traits(envelope, is_flat)} - {""}, bool((actions < 0).any())
    has_scans = feed.ordering not in (Ordering.TABLET, Ordering.ARRIVAL) and scanned.any()
    for stretch in stretches:
        events, rows = records[stretch], rows_in_order[stretch]
        if rare and (actions[rows] == _NO_ROW).all():
            yield Progress(feed, int(places.micros[rows].max()))
            continue
        table = _table_name(events, named.of(stretch), feed, options)
        if not options.selection.takes(table) and not is_flat:  # flattened events must first claim their tombstones
            continue
        for row in rows[actions[rows] == _TRUNCATE].tolist() if rare else ():
            yield Notice(feed, table, places.statement(row))
        own = taken(fields, stretch)
        if events.places is not None and keyless[rows].any():
            own[ms.RECEIPT] = arrow(events.places, valid=(events.places >= 0) & keyless[rows])
        theirs = Labels(np.zeros(len(rows), np.int64), [Owner(table, events.channels.values[events.channels.codes[0]])])
        theirs = owners[rows] if owners and shares[rows[0]] else theirs
        for part, messages in _changes(feed, theirs, events, images.of(stretch), own, is_flat):
            messages.snapshots = _snapshots(places, rows[part], scanned, markers, emitted) if has_scans else {}
            messages.traits |= traits
            yield messages


def _many_owners(records: Records, source: Members, codes: Ints, feed: Feed) -> Labels[Owner] | None:
    """The events' tables, if there are enough to gain by reading alike ones together, and the events name them."""
    codes, firsts = distinct_of(codes)
    if len(firsts) <= _FEW_TABLES:
        return None
    names = list(zip(_home(source, feed).loads(firsts), source["table"].loads(firsts), strict=True))
    channels = (records.channels.values[code] for code in records.channels.codes[firsts].tolist())
    owners = [Owner(f"{home}.{table}", channel) for (home, table), channel in zip(names, channels, strict=True)]
    return Labels(codes, owners) if all(map(all, names)) else None


def _changes(
    feed: Feed, owners: Labels[Owner], records: Records, envelope: Members, fields: dict[str, pa.Array], is_flat: bool
) -> Iterator[tuple[Rows, Messages]]:
    actions = numbers(fields[ms.ACTION])
    for rows, row in _rows(records, envelope, actions, is_flat):
        shape = records.from_schema(partial(shape_of, list(row), feed.dialect))
        messages = Messages.of(feed, owners[rows].used(), shape, taken(fields, rows))
        add_images(messages, row, envelope["before"][rows].where(actions[rows] == ms.UPDATE).members(), actions[rows])
        keys = records.key[rows]
        if np.count_nonzero(keys.nodes) and (keys.kinds == tp.OBJECT).any():
            named = key_members(keys[np.argmax(keys.kinds == tp.OBJECT) + np.arange(1)])
            messages.key = tuple(name for name in named if name in row)
        yield rows, messages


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


def _snapshots(places: Places, rows: Ints, scanned: Mask, markers: Ints, emitted: Ints) -> dict[int, Snapshot]:
    found, mine = {}, rows[scanned[rows]]
    for group in (mine[inner] for inner in groups_of(places.marks[mine])):
        firsts, lasts = (set(emitted[group[markers[group] == marker]].tolist()) for marker in (_FIRST, _LAST))
        earliest = int(places.micros[group].min())
        found[int(places.marks[group[0]])] = Snapshot(earliest if earliest >= 0 else None, firsts, lasts)
    return found
