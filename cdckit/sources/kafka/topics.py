"""Read partitions from given offsets. No consumer group is joined, and Kafka is told of no offset."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from cdckit.model.errors import BadQuery, Disconnected, SourceError
from cdckit.sources.kafka.settings import Settings
from cdckit.sources.live.address import Address

_ATTEMPTS, _ATTEMPT_SECONDS = 10, 1.0
_TIMEOUT_SECONDS = 10
_BATCH = 2_000  # records
_EARLIEST, _LATEST = -2, -1  # as times, for which Kafka gives a partition's ends
_REFUSALS = ("_AUTHENTICATION", "_SSL", "SASL_AUTHENTICATION_FAILED", "UNSUPPORTED_SASL_MECHANISM")
_UNHEARD = logging.Logger(__name__, logging.CRITICAL + 1)  # failures come as errors too


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.number}"


class OutOfRange(Exception):
    """A partition no longer has the offset that was asked for."""


class Topics:
    def __init__(self, address: Address, settings: Settings) -> None:
        self._address, self._settings = address, settings
        self._failure: KafkaError | None = None  # the most telling so far
        try:
            self._consumer = Consumer({**settings.consumer, "error_cb": self._failed, "logger": _UNHEARD})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else error
            raise BadQuery(f"A Kafka setting is refused: {cause}. Use librdkafka's names and values.") from None

    def close(self) -> None:
        self._consumer.close()

    def _failed(self, error: KafkaError) -> None:
        if error.name() in _REFUSALS or not (self._failure and self._failure.name() in _REFUSALS):
            self._failure = self._failure if error.name() == "_ALL_BROKERS_DOWN" and self._failure else error

    def _error(self, error: KafkaError) -> SourceError:
        error = self._failure if self._failure and error.name().startswith("_") else error
        problem = f"{self._address}: {error.str().rstrip('.')}."
        if error.name() in _REFUSALS or error.name().endswith("AUTHORIZATION_FAILED"):
            return SourceError(f"{problem} Check the security.protocol, sasl and ssl settings, and the user's rights.")
        return Disconnected(f"{problem} Check that the brokers are up and can be reached.")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self._error(error.args[0]) from None

    def connect(self) -> Iterator[None]:
        """Yields after each attempt that fails. Call it before anything is assigned."""
        for left in reversed(range(_ATTEMPTS)):
            try:
                self._consumer.list_topics(timeout=_ATTEMPT_SECONDS + (not left) * 4)
                self._failure = None
                return
            except KafkaException as error:
                self._consumer.poll(0)  # which tells `_failed` why
                failure = self._error(error.args[0])
                if not left or not isinstance(failure, Disconnected) or "refused" in str(failure):
                    raise failure from None
                yield

    def listed(self) -> tuple[str, list[Partition], list[Partition]]:
        """The cluster's id, the partitions of the topics that were asked for, and those of the others."""
        with self._reporting():
            found = self._consumer.list_topics(timeout=_TIMEOUT_SECONDS)
        self._failure = None
        every = [Partition(name, n) for name, topic in sorted(found.topics.items()) for n in sorted(topic.partitions)]
        asked = {name for name in found.topics if self._settings.takes(name)}
        return (
            found.cluster_id or "",
            [p for p in every if p.topic in asked],
            [p for p in every if p.topic not in asked],
        )

    def ends(self, partitions: list[Partition]) -> dict[Partition, tuple[int, int]]:
        """Each one's first offset, and the one after its last."""

        def offsets(time: int) -> Iterator[int]:
            asked = [TopicPartition(*partition, time) for partition in partitions]
            for answer in self._consumer.offsets_for_times(asked, _TIMEOUT_SECONDS) if asked else ():
                if answer.error:
                    raise KafkaException(answer.error)
                yield answer.offset

        with self._reporting():
            return dict(zip(partitions, zip(offsets(_EARLIEST), offsets(_LATEST), strict=True), strict=True))

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        with self._reporting():
            self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])

    def read(self, seconds: float) -> tuple[list[Any], dict[Partition, int]]:
        """Records that are there or come within so many seconds, and the ends of the partitions that were read out."""
        with self._reporting():
            first = self._consumer.poll(seconds)
            found = [] if first is None else [first, *self._consumer.consume(_BATCH, 0)]
        records, ends = [], {}
        for message in found:
            if (error := message.error()) is None:
                records.append(message)
            elif error.name() == "_PARTITION_EOF":
                ends[Partition(message.topic() or "", message.partition() or 0)] = message.offset() or 0
            elif error.name() in ("_AUTO_OFFSET_RESET", "OFFSET_OUT_OF_RANGE"):
                raise OutOfRange
            else:
                raise self._error(error)
        return records, ends
