"""Take the wrappers off records, and hand each message to the reader of its kind. Any transport can call `decode`."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cdckit.sources.changefeed import envelopes, shell
from cdckit.sources.debezium import events, flattened
from cdckit.sources.feeds import kcat
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.messages import CHANGEFEED, DEBEZIUM, Finding, Messages, Notice
from cdckit.sources.feeds.nodes import PROBLEMS, Json, Malformed, Members
from cdckit.sources.feeds.records import Records, is_connect_wrapper, key_members
from cdckit.sources.options import Options

_HLC = re.compile(r"\d+\.\d{10}")
_SHELL = {"table", "key", "value"}


def decode(records: Records, options: Options) -> list[Finding]:
    found: list[Finding] = []
    tombstones: list[Records] = []
    _refuse_messages_as_keys(records.key)
    for group, members in _messages(records):
        if members is None:
            arrays = group.key.kinds == tp.ARRAY
            found += envelopes.read_empty_values(group[arrays], options)
            tombstones.append(group[group.key.kinds == tp.OBJECT])
        elif _kind(group, members, options) == CHANGEFEED:
            found += envelopes.read(group, members, options)
        else:
            found += events.read(group, members, options)
    found += [finding for group in tombstones for finding in flattened.deletes(group, found)]
    return [
        each
        for each in found
        if not isinstance(each, Messages | Notice) or not each.table or options.selection.takes(each.table)
    ]


def _refuse_messages_as_keys(keys: Json) -> None:
    """What comes before a tab is taken for a key, which would lose it if it were a message."""
    objects = keys.kinds == tp.OBJECT
    if not objects.any():
        return
    for _, members in key_members(keys[objects]).parent.groups():
        if _is_no_key(members):
            raise Malformed(PROBLEMS[tp.CROWDED], members.parent.arrivals[0], "Put each on a line of its own.")


def _is_no_key(members: Members) -> bool:
    """A key's columns may bear any names, so these go by what they hold too."""
    names = members.keys()
    if names == {"resolved"}:
        return bool(_HLC.fullmatch(str(members["resolved"].load())))
    if names <= {"payload", "length"}:
        return bool(members["payload"].kinds[0] == tp.ARRAY)
    if "after" in names and members["after"].kinds[0] in (tp.OBJECT, tp.NULL):
        return True
    if names == _SHELL:
        return str(members["value"].load()).startswith("{")
    is_event = names != {"ts_ms"} and events.is_event(members)
    return is_event or "__crdb__" in names or names >= kcat.MEMBERS or names >= {"op", "ts_ns", "key"}


def _messages(records: Records, depth: int = 0) -> Iterator[tuple[Records, Members | None]]:
    """Messages with the same members, or None for those with no value."""
    valued = records.value.valued
    if not valued.all():
        yield records[~valued], None
        records = records[valued]
    records.value.require(records.value.kinds == tp.OBJECT, "this record is not a JSON object")
    for rows, members in records.value.groups():
        group = records[rows]
        inner = _unwrapped(group, members) if depth < 3 and group.schema is None else None
        yield from [(group, members)] if inner is None else _messages(inner, depth + 1)


def _unwrapped(records: Records, members: Members) -> Records | None:
    names = members.keys()
    if is_connect_wrapper(members):
        return replace(records, value=members["payload"], schema=members["schema"])
    if names <= {"payload", "length"} and (members["payload"].kinds == tp.ARRAY).all():
        values, counts = members["payload"].elements()
        stated = members["length"].naturals()
        records.value.require((stated < 0) | (stated == counts), "this body's length is not that of its payload")
        return replace(records[np.repeat(np.arange(len(records)), counts)], value=values)
    if "__crdb__" in names or flattened.has_added_fields(members) or records.key.valued.any():
        return None  # a row, whose columns may bear any names
    if names >= kcat.MEMBERS:
        return kcat.unwrapped(records, members)
    if names == _SHELL and (members["value"].kinds == tp.STRING).all():
        return shell.records_of([members[name].strings() for name in ("table", "key", "value")], records.value.arrivals)
    return None


def _kind(records: Records, members: Members, options: Options) -> str:
    if options.format:
        return options.format
    if "__crdb__" in members or records.channels.values[records.channels.codes[0]].changefeed:
        return CHANGEFEED
    if events.is_event(members):
        return DEBEZIUM
    if envelopes.is_message(members) or records.key.kinds[0] == tp.ARRAY:
        return CHANGEFEED
    if records.key.kinds[0] == tp.OBJECT or records.schema is not None:
        return DEBEZIUM
    raise Malformed(
        "this record is neither a changefeed message nor a Debezium event",
        records.value.arrivals[0],
        "If it is a bare row, say which with format='changefeed' or format='debezium' (--format).",
    )
