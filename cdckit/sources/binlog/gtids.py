"""Sets of GTIDs, by which one server's log is matched with another's."""

import re
import struct
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cdckit.sources.binlog import events as ev
from cdckit.sources.binlog.events import Records
from cdckit.sources.binlog.fields import Cursor

Range = tuple[int, int]  # inclusive


@dataclass
class GtidSet:
    """MariaDB skips numbers, so one of its GTIDs stands for all the earlier ones of that domain and server."""

    ranges: dict[str, list[Range]] = field(default_factory=dict)  # by prefix; in order, and never touching

    @classmethod
    def parse(cls, text: str) -> "GtidSet":
        gtids = cls()
        for part in re.findall(r"[^\s,]+", text.lower()):
            if ":" not in part:
                prefix, _, number = part.rpartition("-")
                gtids.add(f"{prefix}-", [(1, int(number))])
                continue
            server, *items = part.split(":")
            prefix = f"{server}:"
            for item in items:
                if item[0].isdigit():
                    gtids.add(prefix, [(int(item.partition("-")[0]), int(item.rpartition("-")[2]))])
                else:
                    prefix = f"{server}:{item}:"
        return gtids

    @classmethod
    def from_event(cls, kind: int, body: bytes) -> "GtidSet":
        """What a file's head lists as logged before it. Raises IndexError or struct.error if that is damaged."""
        gtids, cursor = cls(), Cursor(body)
        if kind == ev.GTID_LIST:
            for domain, server, number in struct.iter_unpack("<IIQ", cursor.take(16 * (cursor.integer(4) % 2**28))):
                gtids.add(f"{domain}-{server}-", [(1, number)])
            return gtids
        count = cursor.integer(8) if body else 0
        tagged = count >> 56
        for _ in range(count % 2**56 >> 8 if tagged else count):
            server = uuid.UUID(bytes=cursor.take(16))
            tag = cursor.take(cursor.integer(1) >> 1).decode("ascii", "replace") if tagged else ""
            ranges = struct.iter_unpack("<QQ", cursor.take(16 * cursor.integer(8)))
            gtids.add(f"{server}:{tag}:" if tag else f"{server}:", ((first, stop - 1) for first, stop in ranges))
        return gtids

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __str__(self) -> str:
        return ",".join(
            f"{prefix}{ranges[-1][1]}"
            if prefix.endswith("-")
            else prefix + ":".join(f"{first}-{last}" if first < last else str(last) for first, last in ranges)
            for prefix, ranges in sorted(self.ranges.items())
        )

    def __sub__(self, other: "GtidSet") -> "GtidSet":
        rest = GtidSet()
        for prefix, ranges in self.ranges.items():
            for low, high in other.ranges.get(prefix, ()):
                parts = (((first, min(last, low - 1)), (max(first, high + 1), last)) for first, last in ranges)
                ranges = [(first, last) for pair in parts for first, last in pair if first <= last]
            if ranges:
                rest.ranges[prefix] = ranges
        return rest

    def __and__(self, other: "GtidSet") -> "GtidSet":
        return self - (self - other)

    def add(self, prefix: str, ranges: Iterable[Range]) -> None:
        joined: list[Range] = []
        for first, last in sorted([*self.ranges.get(prefix, ()), *ranges]):
            if joined and first <= joined[-1][1] + 1:
                joined[-1] = joined[-1][0], max(joined[-1][1], last)
            else:
                joined.append((first, last))
        if joined:
            self.ranges[prefix] = joined

    def update(self, other: "GtidSet") -> None:
        for prefix, ranges in other.ranges.items():
            self.add(prefix, ranges)

    def add_transactions(self, txns: Records, prefixes: Sequence[str]) -> None:
        for origin in (np.flatnonzero(np.bincount(txns["origin"])[1:]) + 1).tolist():
            numbers = np.sort(txns["number"][txns["origin"] == origin])
            if prefixes[origin].endswith("-"):
                self.add(prefixes[origin], [(1, int(numbers[-1]))])
            else:
                breaks = np.diff(numbers) > 1
                firsts, lasts = numbers[np.append(True, breaks)], numbers[np.append(breaks, True)]
                self.add(prefixes[origin], zip(firsts.tolist(), lasts.tolist(), strict=True))

    def holds(self, txns: Records, prefixes: Sequence[str]) -> Records:
        """For each transaction, whether it is in the set."""
        held = np.zeros(len(txns), bool)
        for origin, prefix in enumerate(prefixes):
            edges = [edge for first, last in self.ranges.get(prefix, ()) for edge in (first - 1, last)]
            held |= (txns["origin"] == origin) & (np.searchsorted(edges, txns["number"]) % 2 == 1)
        return held
