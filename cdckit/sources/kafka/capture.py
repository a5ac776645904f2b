"""`kafka://`: read Debezium and changefeed topics. Offsets commit in the store, with the data."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from cdckit.model.errors import BadInput, BadQuery, SourceError
from cdckit.model.jit import Ints
from cdckit.model.summary import some_of
from cdckit.sources.feeds.framing import BLOCK, parse_checked
from cdckit.sources.feeds.inputs import Job
from cdckit.sources.feeds.intake import Intake
from cdckit.sources.feeds.kcat import only_structured
from cdckit.sources.feeds.messages import Backlog, Finding, Loss
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.feeds.routing import decode
from cdckit.sources.kafka.registry import Registry
from cdckit.sources.kafka.settings import Settings
from cdckit.sources.kafka.topics import OutOfRange, Partition, Topics
from cdckit.sources.live.address import Address
from cdckit.sources.live.session import Session

RELIST_SECONDS = 5
COMMIT_BYTES = 256 << 20  # at most, while it catches up
_COMMIT_SECONDS = 5  # and so long
_POLL_SECONDS = 0.1


class _Place(Struct, array_like=True):
    next: int
    first: int = -1  # the offset of the first record that was read
    last: tuple[int, int] = (-1, 0)  # the offset and the time of the last, by which the partition is known again


class _State(Struct):
    cluster: str = ""
    places: dict[str, _Place] = {}  # by partition


class _Block(NamedTuple):
    """Where some records came from."""

    arrivals: Ints
    partitions: Labels[Partition]
    offsets: Ints


def capture(session: Session, address: Address) -> None:
    if session.options.since not in (None, "earliest"):
        raise BadQuery("Kafka topics are read from their start, and then from where the store is. Leave since out.")
    settings = Settings.of(address)
    registry, intake = Registry(settings.registry), Intake(session, address.scheme)
    with closing(Topics(address, settings)) as topics:
        for _ in topics.connect():
            session.check()
        while not session.stopping:
            with suppress(OutOfRange):  # what was not committed is read again, after the loss is recorded
                if _Reader(session, address, settings, registry, intake, topics).run():
                    if not session.stopping:
                        intake.settle()
                    return


def _made_anew(partition: Partition, sign: str) -> SourceError:
    problem = f"Partition {partition.number} of {partition.topic} {sign}: it was made anew or cut back."
    return SourceError(f"{problem} Capture it into another store.")


class _Reader:
    """Reads one set of partitions."""

    def __init__(
        self, session: Session, address: Address, settings: Settings, registry: Registry, intake: Intake, topics: Topics
    ) -> None:
        self._session, self._address, self._settings = session, address, settings
        self._registry, self._intake, self._topics = registry, intake, topics
        self._state = intake.saved(_State)
        self._partitions: list[Partition] = []
        self._behind: dict[Partition, int] = {}  # with the end that each had at first
        self._stale: list[Partition] = []  # left out now, and grown since an earlier capture read them
        self._unchecked: set[Partition] = set()  # whose last record is being read again
        self._blocks: list[_Block] = []  # of the commit in hand

    def run(self) -> bool:
        """Returns False if there are other partitions to read."""
        session = self._session
        self._start()
        listed = time.monotonic()
        while not session.stopping and (session.follow or self._behind or self._unchecked):
            records, ends = self._read(_POLL_SECONDS)
            self._commit(records, ends)
            if time.monotonic() > listed + RELIST_SECONDS:
                _, partitions, others = self._topics.listed()
                if session.follow and (partitions, self._grown(others)) != (self._partitions, self._stale):
                    return False
                listed = time.monotonic()
        return True

    def _start(self) -> None:
        state, session = self._state, self._session
        cluster, self._partitions, others = self._topics.listed()
        if state.cluster not in ("", cluster):
            raise SourceError(
                f"{self._address} is another cluster than the one whose offsets this store has. "
                "Capture it with a name (--name), or into another store."
            )
        state.cluster, self._stale = cluster, self._grown(others)
        missing = set(self._settings.names) - {partition.topic for partition in self._partitions}
        if (missing or not self._partitions) and not session.established.is_set():
            problem = f"{self._address} has no topic {some_of(missing) or 'that matches'}, or the user may not see it."
            if missing or not session.follow:
                raise SourceError(f"{problem} Check the name. To wait for a topic, follow a pattern.")
            session.announce(f"{problem} Waiting for one.")
        losses = []
        for partition, (low, high) in self._topics.ends(self._partitions).items():
            place = state.places.setdefault(str(partition), _Place(low))
            if place.next > high:
                raise _made_anew(partition, f"ends at offset {high:,}, and the store has read it up to {place.next:,}")
            if place.last[0] >= low:
                self._unchecked.add(partition)
            if place.next < low:
                losses.append(Loss(*partition, (place.next, low - 1), time.time_ns() // 1000))
                place.next = low
            if place.next < high:
                self._behind[partition] = high
        read = {partition.topic for partition in self._partitions if state.places[str(partition)].first >= 0}
        session.writer.coming |= {partition.topic for partition in self._partitions} - read
        session.connected()
        places = {partition: state.places[str(partition)] for partition in self._partitions}
        self._topics.assign({p: place.last[0] if p in self._unchecked else place.next for p, place in places.items()})
        found: list[Finding] = [*losses, *([] if self._behind else [self._backlog()])]
        self._intake.commit([partial(list, found)], self._blame, state)
        for loss in losses:
            session.announce(f"{loss.cause}. That is recorded as a gap.")
        if losses or not self._behind:  # else it is no progress, and would make a failure that comes again look new
            session.committed(caught_up=not self._behind)

    def _grown(self, partitions: list[Partition]) -> list[Partition]:
        places = self._state.places
        ends = self._topics.ends([partition for partition in partitions if str(partition) in places])
        return [partition for partition, (_, high) in ends.items() if high > places[str(partition)].next]

    def _read(self, seconds: float) -> tuple[list[Any], dict[Partition, int]]:
        records, ends = self._topics.read(seconds)
        if self._unchecked:
            records = list(filter(self._is_new, records))
            self._unchecked -= ends.keys()
        return records, ends

    def _is_new(self, record: Any) -> bool:
        """A partition that was made anew may have grown past our offset, but has other records before it."""
        if (partition := Partition(record.topic(), record.partition())) not in self._unchecked:
            return True
        self._unchecked.remove(partition)
        if record.offset() >= (place := self._state.places[str(partition)]).next:  # compaction took the last one
            return True
        if (record.offset(), record.timestamp()[1]) != place.last:
            raise _made_anew(partition, f"has another record at offset {record.offset():,} than the store has read")
        return False

    def _commit(self, records: list[Any], ends: dict[Partition, int]) -> None:
        places = self._state.places
        moved = any(end > places[str(partition)].next or partition in self._behind for partition, end in ends.items())
        if not records and not moved:
            return
        self._blocks = []
        self._intake.commit(self._jobs(records, ends), self._blame, self._state)
        self._session.committed(caught_up=not self._behind)

    def _jobs(self, records: list[Any], ends: dict[Partition, int]) -> Iterator[Job]:
        """Those at hand, and all that follow at once, up to a limit."""
        deadline, total, size, block = time.monotonic() + _COMMIT_SECONDS, 0, 0, list[Any]()
        all_ends = dict(ends)
        while True:
            block, size = block + records, size + sum(map(len, records))
            last = total + size >= COMMIT_BYTES or time.monotonic() > deadline or self._session.stopping
            waits = any(partition not in all_ends for partition in self._behind)
            records, ends = ([], {}) if last else self._read(_POLL_SECONDS * waits)
            all_ends |= ends
            if block and (size >= BLOCK or not (records or ends)):
                yield self._job(block)
                total, size, block = total + size, 0, []
            if not (records or ends):
                break
        self._pass(all_ends)
        yield partial(list, [self._backlog()])

    def _backlog(self) -> Backlog:
        unread = [Channel(topic, partition=number) for topic, number in (*self._behind, *self._stale)]
        return Backlog({topic for topic, _ in (*self._partitions, *self._stale)}, unread)

    def _pass(self, ends: dict[Partition, int]) -> None:
        """A transaction's markers take offsets too. What an open one holds back does not count as there."""
        places = self._state.places
        for partition, end in ends.items():
            places[str(partition)].next = max(places[str(partition)].next, end)
        self._behind = {p: high for p, high in self._behind.items() if p not in ends and places[str(p)].next < high}

    def _job(self, records: list[Any]) -> Job:
        numbers: dict[tuple[str, int], int] = {}
        codes = np.array([numbers.setdefault((each.topic(), each.partition()), len(numbers)) for each in records])
        offsets = np.array([each.offset() for each in records])
        keys, values = [each.key() for each in records], [each.value() for each in records]
        partitions, channels = Labels(codes, [Partition(*each) for each in numbers]), []
        for rows, partition in partitions.groups():
            self._session.writer.coming.discard(partition.topic)
            place = self._state.places[str(partition)]
            last = records[np.arange(len(records))[rows][-1]]
            place.next, place.last = last.offset() + 1, (last.offset(), last.timestamp()[1])
            place.first = int(offsets[rows][0]) if place.first < 0 else place.first
            channels.append(Channel(partition.topic, partition=partition.number, first_offset=place.first))
        for topic, number, offset in self._settings.skipped:
            for row in np.flatnonzero((codes == numbers.get((topic, number), -1)) & (offsets == offset)):
                keys[row] = values[row] = None
        arrivals = self._intake.arrivals(np.array([len(each) for each in records]))
        self._blocks.append(_Block(arrivals, partitions, offsets))
        headers = self._registry.headers_of(records)
        key_texts = only_structured(self._registry.as_json(keys, headers, arrivals, keys=True))
        value_texts = self._registry.as_json(values, headers, arrivals, keys=False)
        places = Records.places_of(np.array([each.number for each in partitions.values])[codes], offsets)
        return partial(self._decoded, value_texts, key_texts, arrivals, Labels(codes, channels), places)

    def _decoded(
        self, values: pa.Array, keys: pa.Array, arrivals: Ints, channels: Labels[Channel], places: Ints
    ) -> list[Finding]:
        records = Records(parse_checked(values, arrivals), parse_checked(keys, arrivals), channels, places=places)
        return decode(records, self._session.options)

    def _blame(self, error: Malformed) -> BadInput:
        for block in reversed(self._blocks):
            if (row := int(np.searchsorted(block.arrivals, error.arrival, "right")) - 1) >= 0:
                partition, offset = block.partitions.values[block.partitions.codes[row]], block.offsets[row]
                remedy = error.remedy or f"To go on without it, add skip={partition}:{offset} to the URL."
                place = f"{partition.topic}, partition {partition.number}"
                return BadInput(f"{error.problem}. {remedy}", place, int(offset))
        return BadInput(f"in an earlier capture, {error}")
