"""How far a table in the target has been synced, and a way to tell that the history up to there still stands."""

import hashlib
from dataclasses import dataclass

import msgspec

from cdckit.model.schema import Version
from cdckit.outputs.sync.layout import Layout
from cdckit.query.expired import events_by
from cdckit.query.view import Life, View


@dataclass(frozen=True)
class Watermark:
    table: str
    source: str
    layout: Layout
    seq: int
    fingerprints: dict[str, str]  # by member
    erased: int = 0  # how many keys had been erased from the members
    hashed: tuple[str, ...] = ()  # the columns that were masked


def fingerprint(view: View, life: Life, seq: int) -> str:
    """Of all that a table's rows at `seq` depend on.

    Stored events never change, so late input shows in their number. Unlike the names of files, that number is the
    same after `optimize()` and `expire()`, and the catalog has it.
    """
    columns = [(c.name, c.type, c.default, c.mask) for c in _version_at(life, seq).columns]
    facts: list[object] = [columns, sorted({doubt.cause for doubt in life.doubts_at(seq)})]
    related = [life]
    for each in related:  # grows by the tables whose changes cascade into these
        cascades = [cascade for cascade in each.cascades if cascade.start <= seq < cascade.end and cascade.parent >= 0]
        related += [
            parent for parent in dict.fromkeys(each.parents[c.parent] for c in cascades) if parent not in related
        ]
        facts += [(cascade.on_delete, cascade.on_update) for cascade in cascades]
        then = _version_at(each, seq)
        facts.append((then.name, then.key_names, events_by(view, each, then, seq)))
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:24]


def _version_at(life: Life, seq: int) -> Version:
    return next((version for version in reversed(life.versions) if version.start <= seq), life.versions[0])
