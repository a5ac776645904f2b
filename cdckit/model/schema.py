"""What a table looks like over time, in terms that fit every source."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Constant:
    """A known value, as text that DuckDB casts to the column's type. None is NULL.

    A BLOB is hex, an INTERVAL is whole microseconds and a TIMESTAMPTZ is in UTC.
    """

    text: str | None


class Inherited(StrEnum):
    """What a column holds in the rows that were there when its schema version began."""

    KEPT = "kept"  # the value under the same id in the version before, cast to this type
    DEFAULT = "default"
    UNKNOWN = "unknown"
