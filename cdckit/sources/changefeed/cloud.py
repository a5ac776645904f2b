"""What the names of a cloud-storage sink's files say."""

import datetime as dt
import re

from cdckit.model.points import to_micros
from cdckit.sources.changefeed.envelopes import TIMED
from cdckit.sources.feeds.messages import Progress
from cdckit.sources.feeds.records import Channel

_DATA = re.compile(r"\d{33}-[0-9a-f]+-\d+-\d+-[0-9a-f]+-(.+)-[0-9a-f]+\.(?:ndjson|json|csv|parquet)(?:\.gz|\.zstd?)?")
_RESOLVED = re.compile(r"(\d{20})\d{13}\.RESOLVED")


def is_from_sink(name: str) -> bool:
    return bool(_DATA.fullmatch(name) or _RESOLVED.fullmatch(name))


def topic_in(name: str) -> str | None:
    """Always as table+family, since a dot in a file's name does not start a family."""
    match = _DATA.fullmatch(name)
    return match[1] + "+" * ("+" not in match[1]) if match else None


def resolved_in(name: str) -> Progress | None:
    """The name is enough, which is as well: a Parquet feed's RESOLVED files cannot be read by ordinary means."""
    match = _RESOLVED.fullmatch(name)
    if not match:
        return None
    return Progress(TIMED, to_micros(dt.datetime.strptime(match[1], "%Y%m%d%H%M%S%f")), Channel())
