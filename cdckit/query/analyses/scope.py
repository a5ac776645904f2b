"""The stretch of one table that an analysis looks at."""

import datetime as dt
from functools import cached_property
from typing import NamedTuple

from cdckit.model.errors import BadQuery
from cdckit.model.points import Point, is_time, parse_point
from cdckit.model.schema import Version
from cdckit.model.timeline import SchemaChange
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.changes import epochs_between
from cdckit.query.cuts import span_between, time_at
from cdckit.query.heading import Heading
from cdckit.query.view import View

Bucket = dt.timedelta | str | None

MOST_BUCKETS = 100
_SECOND, _MINUTE, _HOUR, _DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86400 * 10**6
_ROUND_WIDTHS = [
    *(count * 1000 for count in (1, 10, 100)),
    *(count * unit for unit in (_SECOND, _MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 30, 365)),
]


class Part(NamedTuple):
    """One shard's changes under one schema version."""

    shard: str
    epoch: Epoch


class Scope:
    def __init__(self, view: View, table: str, since: Point | None = None, until: Point | None = None) -> None:
        self.view, self.table, self.source = view, table, view.source_of(table)
        self.after, self.through = span_between(view, self.source, since, until)
        self._ends = ((since, self.after), (until, self.through))
        every = sorted((v for shard in view.members(table) for _, v in view.named[shard]), key=lambda v: v.start)
        self.versions = [version for version in every if version.start <= self.through] or every[:1]
        self.latest = self.versions[-1]
        self.heading = Heading.of(self.versions)

    @cached_property
    def parts(self) -> list[Part]:
        return [
            Part(shard, epoch)
            for shard in self.view.members(self.table)
            for epoch in epochs_between(self.view, self.view.named[shard], self.after, self.through)
            if epoch.segments
        ]

    @property
    def schema_changes(self) -> list[SchemaChange]:
        shards = self.view.members(self.table)
        return [c for c in self.source.schema_changes if c.table in shards and self.after < c.seq <= self.through]

    def names(self, version: Version) -> list[str | None]:
        """What results call each of a version's columns. A hidden one has no name."""
        return [self.heading.names.get((version.table_id, column.id)) for column in version.columns]

    def key(self, version: Version) -> list[str]:
        names = self.names(version)
        return [name for position in version.key_positions if (name := names[position])]

    @cached_property
    def key_heading(self) -> Heading:
        return self.heading.only(self.key(self.latest))

    def keyed_parts(self) -> list[tuple[int, Part]]:
        """Those whose rows the latest key can name, each with its place among all."""
        key = self.key_heading.types.keys()
        return [(n, part) for n, part in enumerate(self.parts) if key and key <= set(self.names(part.epoch.version))]

    def key_values(self, epoch: Epoch) -> list[str]:
        return self.key_heading.values(epoch.version, epoch.after())

    def bucket_width(self, bucket: Bucket) -> int:
        """In microseconds. By default a round width that suits a chart."""
        if bucket is None:
            return next((w for w in _ROUND_WIDTHS if w * MOST_BUCKETS >= self._duration()), _ROUND_WIDTHS[-1])
        if isinstance(bucket, dt.timedelta):
            width = bucket // dt.timedelta.resolution
        else:
            [(width,)] = self.view.fetch(f"SELECT epoch_us(TRY_CAST({quoting.text(str(bucket))} AS INTERVAL))")
        if not width or width < 0:
            raise BadQuery(f"{bucket!r} is not a bucket. Give a length of time, such as '15 minutes' or '1 day'.")
        return int(width)

    def _duration(self) -> int:
        times = [ts for _, epoch in self.parts for s in epoch.segments for ts in (s.first_ts, s.last_ts) if ts]
        times += [change.ts for change in self.schema_changes if change.ts]
        if not times:
            return 0
        start, end = (self._time_of(point, seq) for point, seq in self._ends)
        return min(end or max(times), max(times)) - max(start or 0, min(times))

    def _time_of(self, point: Point | None, seq: int) -> int | None:
        if point is None:
            return None
        micros: int | None = getattr(parse_point(point), "micros", None) if is_time(point) else None
        return micros or time_at(self.view, self.source, seq)


def bucket_of(ts: str, width: int) -> str:
    """SQL for the start of a time's bucket, in microseconds."""
    return f"epoch_us({ts}) // {width} * {width}"
