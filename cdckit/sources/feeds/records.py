"""Records as a transport delivers them, and the wrappers that may lie around a message."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from cdckit.model.jit import Ints
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import Mask, Rows, distinct_of, groups_of, numbers, whole
from cdckit.sources.feeds.nodes import Json, Malformed, Members

FILE_BITS = 36  # an arrival is the number of a stretch of input, above this many bits of offset in its file
_OFFSET_BITS = 46

_Label = TypeVar("_Label")


@dataclass(frozen=True)
class Labels(Generic[_Label]):
    """A column with few distinct values."""

    codes: Ints
    values: list[_Label]

    def __getitem__(self, rows: Rows) -> "Labels[_Label]":
        return Labels(self.codes[rows], self.values)

    def groups(self) -> Iterator[tuple[Rows, _Label]]:
        return ((rows, self.values[self.codes[rows][0]]) for rows in groups_of(self.codes))

    def used(self) -> "Labels[_Label]":
        """Without the values that no row has."""
        codes, firsts = distinct_of(self.codes)
        return Labels(codes, [self.values[code] for code in self.codes[firsts].tolist()])

    def any(self, rows: Mask) -> Mask:
        """For each value, whether one of these rows has it."""
        return np.bincount(self.codes[rows], minlength=len(self.values)) > 0


class Channel(NamedTuple):
    """Where a record travelled."""

    topic: str | None = None
    file: str = ""
    partition: int = -1
    first_offset: int = -1  # the lowest among the records at hand
    changefeed: bool = False  # the transport is one that only changefeeds use
    resumed: bool = False  # the file is read on from an earlier capture

    @property
    def carrier(self) -> str:
        return self.topic or self.file

    @property
    def in_turn(self) -> bool:
        """Offsets, or the file's earlier captures, show that its records follow those that are stored."""
        return self.resumed or self.first_offset >= 0

    @property
    def is_broker(self) -> bool:
        return self.first_offset >= 0 and not self.file

    @property
    def label(self) -> str:
        """Of its partition."""
        return f"{self.topic or ''}/{self.partition}" if self.partition >= 0 else ""

    @property
    def stream(self) -> tuple[str, int, str]:
        return self.topic or "", self.partition, "" if self.topic else self.file


@dataclass(frozen=True)
class Records:
    value: Json
    key: Json
    channels: Labels[Channel]
    schema: Json | None = None  # Kafka Connect's description of the value
    places: Ints | None = None  # partition and offset in one number, or -1

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: Rows) -> "Records":
        schema = None if self.schema is None else self.schema[rows]
        places = None if self.places is None else self.places[rows]
        return Records(self.value[rows], self.key[rows], self.channels[rows], schema, places)

    @property
    def receipts(self) -> Ints:
        """A number that each record has again when it is read again: by its Kafka offset, or else its file."""
        arrivals = self.value.arrivals
        return arrivals if self.places is None else np.where(self.places < 0, arrivals, ~self.places)

    def from_schema(self, read: Callable[[Any], _Label]) -> _Label:
        """What the first record's schema says. `read` gets None if there is none."""
        try:
            return read(None if self.schema is None else self.schema.load())
        except (TypeError, AttributeError, KeyError, ValueError):
            raise Malformed("its `schema` is not a Kafka Connect schema", self.value.arrivals[0]) from None

    def with_topics(self, topics: pa.Array, *, changefeed: bool = False) -> "Records":
        encoded = whole(topics).dictionary_encode(null_encoding="encode")
        names, indices = encoded.dictionary.to_pylist(), numbers(encoded.indices)
        codes, channels = np.empty(len(self), np.int64), list[Channel]()
        for rows in groups_of(indices + len(names) * (self.channels.codes * (not changefeed))):
            codes[rows] = len(channels)
            channel = self.channels.values[self.channels.codes[rows][0]]
            topic = names[indices[rows][0]]
            channels.append(Channel(topic, changefeed=True) if changefeed else channel._replace(topic=topic))
        return replace(self, channels=Labels(codes, channels))

    def with_offsets(self, partitions: Ints, offsets: Ints) -> "Records":
        if (offsets < 0).all():
            return self
        codes, channels = np.empty(len(self), np.int64), list[Channel]()
        for rows in groups_of(self.channels.codes << 32 | partitions + 1):
            codes[rows] = len(channels)
            channel = self.channels.values[self.channels.codes[rows][0]]
            channels.append(channel._replace(partition=int(partitions[rows][0]), first_offset=int(offsets[rows].min())))
        return replace(self, channels=Labels(codes, channels), places=self.places_of(partitions, offsets))

    @staticmethod
    def places_of(partitions: Ints, offsets: Ints) -> Ints:
        return np.where((partitions < 0) | (offsets < 0), -1, partitions << _OFFSET_BITS | offsets)


def is_connect_wrapper(members: Members) -> bool:
    return members.keys() == {"schema", "payload"}


def key_members(keys: Json) -> Members:
    """Of keys that are objects."""
    members = keys.members()
    if not {"schema", "payload"} <= members.keys():
        return members
    return members["payload"].where(members["payload"].kinds == tp.OBJECT, keys).members()


def key_outlines(keys: Json) -> Ints:
    objects = keys.kinds == tp.OBJECT
    if not objects.any():
        return keys.outlines()
    return key_members(keys.where(objects)).parent.where(objects, keys).outlines()


def kafka_topic(topic: str) -> str:
    return re.sub(r"_u([0-9a-f]{4})_", lambda escape: chr(int(escape[1], 16)), topic)
