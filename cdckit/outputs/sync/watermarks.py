"""How far a table in the target has been synced, and a way to tell that the history up to there still stands."""

import hashlib
from dataclasses import dataclass, replace

import msgspec

from cdckit.model.changes import TS
from cdckit.model.schema import Version
from cdckit.outputs.sync.layout import Layout
from cdckit.query.positions import up_to
from cdckit.query.view import Life, View


@dataclass(frozen=True)
class Watermark:
    table: str
    source: str
    layout: Layout
    seq: int
    fingerprints: dict[str, str]  # by member


def fingerprint(view: View, life: Life, version: Version, seq: int) -> str:
    """Of all that a table's rows at `seq` depend on.

    Stored events never change, so late input shows in their number. Unlike the names of files, that number is the
    same after `optimize()`, and the catalog has it.
    """
    facts: list[object] = [
        [(d.start, min(d.end, seq + 1), min(d.unseen_until, seq)) for d in life.doubts if d.start <= seq]
    ]
    related = [life]
    for each in related:  # grows by the tables whose changes cascade into these
        cascades = [cascade for cascade in each.cascades if cascade.start <= seq]
        related += [
            parent for parent in dict.fromkeys(each.parents[c.parent] for c in cascades) if parent not in related
        ]
        facts += [replace(cascade, child=0, parent=0, end=min(cascade.end, seq + 1)) for cascade in cascades]
        versions = life.generation(version) if each is life else each.versions
        facts += [(_shape(v), _extent(view, each, v, seq)) for v in versions if v.start <= seq]
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:24]


def _shape(version: Version) -> object:
    columns = [(c.id, c.name, c.type, c.default, c.inherited) for c in version.columns]
    return version.name, version.start, version.begins_empty, version.key, version.families, columns


def _extent(view: View, life: Life, version: Version, seq: int) -> tuple[int, int]:
    """How many events there are by `seq`, and the latest time among them."""
    segments = view.segments_of(life.source, version)
    parts = [(segment.rows, segment.last_ts) for segment in segments if segment.last <= seq]
    if straddling := [segment for segment in segments if segment.first <= seq < segment.last]:
        parts += view.fetch(f"SELECT count(*), epoch_us(max({TS})) FROM {view.scan(straddling)} WHERE {up_to(seq)}")
    return sum(rows for rows, _ in parts), max((ts or 0 for _, ts in parts), default=0)
