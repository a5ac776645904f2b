"""Where each event stands in its source's history, from its `source` block."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.changes import POSITION, TIMESTAMP, TS, TXN_NUMBER, TXN_PREFIX
from cdckit.model.jit import Ints
from cdckit.model.points import OFFSET_BITS
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import spans
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import Mask, arrow, groups_of
from cdckit.sources.feeds.messages import Dialect, Feed, Ordering
from cdckit.sources.feeds.nodes import Json, Malformed, Members

_DIALECTS = {
    "mysql": Dialect.MYSQL,
    "mariadb": Dialect.MYSQL,
    "postgresql": Dialect.POSTGRES,
    "yugabytedb": Dialect.YUGABYTE,
}
_LOG_FILE = re.compile(r"(.*)\.(\d+)")
_YEAR_10000 = 253_402_300_800 * 10**6


def feed_of(source: Members) -> Feed:
    """Of the first event."""
    connector, name, version = (str(source[member].load() or "") for member in ("connector", "name", "version"))
    implied = Dialect.MYSQL if "file" in source else Dialect.POSTGRES if "lsn" in source else Dialect.UNKNOWN
    dialect = Dialect.YUGABYTE if ".yb." in version else _DIALECTS.get(connector.lower(), implied)
    if connector and connector.lower() not in _DIALECTS:
        remedy = "cdckit reads those of MySQL, MariaDB, PostgreSQL and YugabyteDB."
        raise Malformed(f"this event is from Debezium's {connector} connector", source["name"].arrivals[0], remedy)
    log_name, ordering = "", Ordering.ARRIVAL
    if dialect == Dialect.MYSQL and "pos" in source and (file := _LOG_FILE.fullmatch(str(source["file"].load()))):
        log_name, ordering = file[1], Ordering.BINLOG
    elif "commit_time" in source or ":" in str(source["lsn"].load()):
        dialect, ordering = Dialect.YUGABYTE, Ordering.TABLET
    elif "lsn" in source:
        # Without `sequence`, only the time tells the order of commits. YugabyteDB's LSNs belong to one slot.
        timed = "ts_ms" in source or "ts_us" in source or "ts_usec" in source
        by_time = timed and ("sequence" not in source or dialect == Dialect.YUGABYTE)
        ordering = Ordering.TIME if by_time else Ordering.SEQUENCE
    return Feed(ms.DEBEZIUM, f"Debezium {name}".strip(), dialect, ordering, log_name)


def micros_in(members: Members) -> tuple[Ints, str]:
    """The finest time that is given, or -1, with its unit."""
    for name, factor, unit in (
        ("ts_us", 1, ms.MICROSECONDS),
        ("ts_usec", 1, ms.MICROSECONDS),
        ("ts_ms", 10**3, ms.MILLISECONDS),
        ("ts_sec", 10**6, ms.SECONDS),
    ):
        if name in members and members[name].valued.any():
            counts = members[name].naturals()
            return np.where((counts > 0) & (counts < _YEAR_10000 // factor), counts * factor, -1), unit
    return np.full(len(members["ts_ms"]), -1), ""


@dataclass
class Places:
    marks: Ints
    orders: Ints
    rows: Ints
    micros: Ints
    clock: str
    labels: dict[str, pa.Array]  # the position and the transaction, as text

    def fields(self) -> dict[str, pa.Array]:
        numbers = {ms.MARK: arrow(self.marks), ms.ORDER: arrow(self.orders), ms.ROW: arrow(self.rows)}
        return {**numbers, TS: arrow(self.micros, TIMESTAMP, self.micros >= 0), **self.labels}

    def statement(self, row: int, **about: Any) -> ms.Statement:
        shown = {name: column[row].as_py() for name, column in self.labels.items()}
        txn = "".join(str(shown[name]) for name in (TXN_PREFIX, TXN_NUMBER) if shown.get(name) is not None)
        ts = int(self.micros[row]) if self.micros[row] >= 0 else None
        return ms.Statement(int(self.marks[row]), int(self.orders[row]), ts, txn or None, shown.get(POSITION), **about)


def places_of(feed: Feed, source: Members, transaction: Members, snapshot: Mask, chunk: Mask) -> Places:
    """`snapshot` marks the rows of full snapshots, and `chunk` those of incremental ones."""
    zeros, (micros, clock) = np.zeros(len(snapshot), np.int64), micros_in(source)
    places = Places(source["pos"].arrivals, zeros, zeros, micros, clock, {})
    if feed.ordering == Ordering.BINLOG:
        _in_binlog(places, source, transaction, ~(snapshot | chunk))
    elif feed.ordering == Ordering.TABLET:
        _in_tablet(places, source)
    elif feed.ordering != Ordering.ARRIVAL:
        _in_wal(places, source, feed, snapshot, chunk)
    if "total_order" in transaction:
        counted = transaction["total_order"].naturals()
        places.rows = np.where(counted < 0, places.rows, counted)
    if feed.ordering != Ordering.ARRIVAL:
        places.orders = np.where(snapshot | (chunk & (feed.ordering == Ordering.BINLOG)), -1, places.orders)
        places.rows = np.where(snapshot | chunk, 0, places.rows)
    return places


def _texts(values: Json) -> pa.Array:
    texts = values.strings()
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _in_binlog(places: Places, source: Members, transaction: Members, streamed: Mask) -> None:
    files = source["file"].mapped(lambda name: int(found[2]) if (found := _LOG_FILE.fullmatch(str(name))) else -1)
    offsets = source["pos"].naturals()
    sound = (files >= 0) & (files < 1 << (63 - OFFSET_BITS)) & (offsets >= 0) & (offsets < 1 << OFFSET_BITS)
    source["pos"].require(sound, "its source has no usable `file` and `pos`")
    places.marks, places.rows = files << OFFSET_BITS | offsets, np.maximum(source["row"].naturals(), 0)
    gtids = source["gtid"].where(streamed)
    if gtids.valued.any():
        places.labels |= _split_gtids(gtids)
    elif streamed.any():
        places.clock = places.clock and ms.SECONDS
        if transaction["id"].valued.any():
            places.labels[TXN_PREFIX] = transaction["id"].where(streamed).strings()


def _split_gtids(gtids: Json) -> dict[str, pa.Array]:
    valued, ends = gtids.valued, gtids.ends - 1
    spans.trailing_digits(gtids.data, gtids.starts, ends, starts := np.empty_like(ends))
    prefixes, codes = list[str](), np.zeros(len(gtids), np.int32)
    for rows in groups_of(gtids.digests(np.where(valued, starts, gtids.starts))):
        codes[rows] = len(prefixes)
        prefixes.append(str(gtids[rows].load() or "").rstrip("0123456789"))
    numbers = np.where(valued, gtids.digits(starts)[0], -1)
    return {
        TXN_PREFIX: pa.array(prefixes, pa.large_string()).take(arrow(codes, valid=valued)),
        TXN_NUMBER: arrow(numbers, valid=numbers >= 0),
    }


def _in_wal(places: Places, source: Members, feed: Feed, snapshot: Mask, chunk: Mask) -> None:
    lsns, sequence = source["lsn"].naturals(), source["sequence"]
    first, stops = sequence.digits()
    opens_null = sequence.data[sequence.starts + 1 + (sequence.kinds == tp.STRING)] == ord("n")
    previous = np.where(opens_null, -1, first)
    if (lsns < 0).any():
        lsns = np.where(lsns < 0, np.where(opens_null, first, sequence.digits(stops)[0]), lsns)
    by_time = feed.ordering == Ordering.TIME
    source["lsn"].require((lsns >= 0) | (chunk & by_time), "its source has no usable `lsn`")
    source["lsn"].require((places.micros >= 0) | (not by_time), "its source has no usable time")
    places.marks = np.where(snapshot, lsns, places.micros if by_time else np.where(previous < 0, -1, previous + 1))
    places.orders = np.maximum(lsns - chunk, 0)
    txns = source["txId"].naturals()
    places.labels[POSITION] = arrow(lsns, valid=lsns >= 0).cast(pa.large_string())
    places.labels[TXN_NUMBER] = arrow(txns, valid=(txns >= 0) & ~snapshot)


def _in_tablet(places: Places, source: Members) -> None:
    """An `lsn` is term:index:key:write:time, and the key may be empty."""
    texts = source["lsn"].strings()
    parts = pc.extract_regex(texts, r"^-?\d+:-?(?P<index>\d+):[^:]*:-?(?P<write>\d+)")
    source["lsn"].require(parts.is_valid().to_numpy(zero_copy_only=False), "its source has no usable `lsn`")
    indexes, places.rows = (parts.field(name).cast(pa.int64()).to_numpy() for name in ("index", "write"))
    places.labels |= {POSITION: texts, TXN_PREFIX: _texts(source["txId"])}
    if "commit_time" in source:
        places.marks, places.orders = source["commit_time"].naturals(), np.maximum(source["record_time"].naturals(), 0)
        source["commit_time"].require(places.marks >= 0, "its source has no usable `commit_time`")
        places.micros, places.clock = places.marks >> 12, ms.MICROSECONDS
        places.labels[POSITION] = source["commit_time"].strings()  # an lsn would not be unique across tablets
    else:
        places.marks, places.micros, places.clock = indexes, np.full(len(indexes), -1), ""
