"""Records as `kcat -J` writes them: the key and the value are JSON inside strings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.jit import Ints
from cdckit.sources.feeds import spans
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import Unreadable, transcode
from cdckit.sources.feeds.nodes import Json, Malformed, Members
from cdckit.sources.feeds.records import Records

MEMBERS = {"topic", "partition", "offset", "payload"}


def unwrapped(records: Records, members: Members) -> Records:
    values, keys = members["payload"], members["key"]
    value, schema = _without_schemas(values) or (values.parsed(), None)
    key, _ = _without_schemas(keys) or (Json.parse(only_structured(keys.strings()), keys.arrivals), None)
    inner = replace(records, value=value, key=key, schema=schema).with_topics(members["topic"].strings())
    return inner.with_offsets(members["partition"].naturals(), members["offset"].naturals())


def only_structured(keys: pa.Array) -> pa.Array:
    """A key that is not JSON, such as a rerouted topic's plain string, names no columns."""
    return pc.if_else(pc.or_(pc.starts_with(keys, "{"), pc.starts_with(keys, "[")), keys, None)


def _without_schemas(strings: Json) -> tuple[Json, Json] | None:
    """The payloads and their schemas, of which each is read once. None unless every string holds just those two."""
    data, tape, nodes, valued = strings.data, strings.tape, strings.nodes, strings.valued
    wraps = (strings.kinds == tp.STRING) & (tape[nodes, tp.NEXT] == nodes + 2) & (data[strings.ends - 2] == ord("}"))
    if not wraps.any() or (wraps != valued).any():
        return None

    def parsed(starts: Ints, ends: Ints, arrivals: Ints) -> Json:
        return Json.parse(transcode(spans.unescape, data, starts, ends, None, pa.large_string()), arrivals)

    openings = np.where(wraps, nodes + 1, nodes[wraps.argmax()] + 1)
    _, firsts, which = np.unique(tape[openings, tp.START], return_index=True, return_inverse=True)
    starts, ends = (tape[openings[firsts], column].astype(np.int64) for column in (tp.START, tp.END))
    with suppress(Malformed, Unreadable):  # it was not cut at its payload, or it is left to be refused as a whole
        schemas = parsed(starts + len(tp.WRAPPER_OPENS), ends - len(tp.PAYLOAD_OPENS), strings.arrivals[firsts])
        opened = strings.starts + (ends - starts)[which]
        payloads = parsed(opened * wraps, (strings.ends - 2) * wraps, strings.arrivals)
        if (payloads.sent == wraps).all():
            return payloads, schemas[which]
    return None
