"""Read the checkpoints that `optimize()` leaves in the resolved layer.

A checkpoint covers a run of segments. It has the table's rows before the run and, if the table has a key, the run's
changes again, sorted by key. Changes are numbered, and every row carries the number of the change that replaces it.
The state at any cut in the run is then a filter, and one key's changes lie together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from cdckit.query import quoting
from cdckit.query.cells import Epoch, Row, Rows, named, select_as
from cdckit.query.places import changes_through
from cdckit.query.view import View

BASE, SORTED = "base", "sorted"
NUMBER, REPLACED_AT = "_number", "_replaced_at"
NOT_REPLACED = 2**31 - 1


@dataclass(frozen=True)
class Checkpoint:
    digests: tuple[str, ...]  # of the run's segments
    cells: Row  # of the base
    sorted: bool


def slot_of(digest: str) -> str:
    return f"checkpoint{digest}"


def starts_at(view: View, digest: str) -> bool:
    return bool(view.cache.names_in(slot_of(digest)))


def find(view: View, epoch: Epoch, index: int) -> tuple[str, Checkpoint, int] | None:
    """The checkpoint that starts at a segment, with how many of its segments are still the epoch's."""
    found = []
    for name in view.cache.names_in(slot_of(epoch.segments[index].digest)):
        if checkpoint := view.cache.find(name, Checkpoint):
            pairs = zip(checkpoint.digests, epoch.segments[index:], strict=False)
            found.append((name, checkpoint, len(list(takewhile(lambda pair: pair[0] == pair[1].digest, pairs)))))
    return max(found, key=lambda entry: entry[2], default=None)


def resume(view: View, epochs: Sequence[Epoch], cut: int) -> tuple[Rows, list[Epoch]] | None:
    """The latest rows by `cut` that a checkpoint gives, and the changes that are still to be applied to them."""
    for number, epoch in reversed(list(enumerate(epochs))):
        for index in reversed(range(len(epoch.segments))):
            if epoch.segments[index].first <= cut and (found := find(view, epoch, index)):
                name, checkpoint, valid = found
                rows = Rows(f"SELECT *, false AS stale FROM {view.read(view.cache.path(name, BASE))}", checkpoint.cells)
                if checkpoint.sorted:
                    rows = _rows_at(view, name, rows, Epoch(epoch.version, epoch.segments[index : index + valid]), cut)
                rest = replace(epoch, segments=epoch.segments[index + valid * checkpoint.sorted :])
                return rows, [rest, *epochs[number + 1 :]]
    return None


def to_replay(view: View, epochs: Sequence[Epoch]) -> int:
    """How many of the last changes no checkpoint covers."""
    count = 0
    for epoch in reversed(epochs):
        for index in reversed(range(len(epoch.segments))):
            count += epoch.segments[index].rows
            if found := find(view, epoch, index):
                return count - sum(
                    segment.rows for segment in epoch.segments[index : index + found[2] * found[1].sorted]
                )
    return count


def _rows_at(view: View, name: str, base: Rows, run: Epoch, cut: int) -> Rows:
    count = changes_through(view.catalog, run.segments, cut)
    names = named([base.cells, run.after()])
    changed = (
        f"SELECT {', '.join(select_as(run.after(), names))}, false AS stale "
        f"FROM {view.read(view.cache.path(name, SORTED))} WHERE {NUMBER} < {count} AND {REPLACED_AT} >= {count}"
    )
    return Rows(quoting.union([f"{base.select(names)} WHERE {REPLACED_AT} >= {count}", changed]), names)


def by_key(view: View, epoch: Epoch) -> Iterator[tuple[Epoch, str]]:
    """The epoch's changes in parts, each with the relation in which a key is quickest to find."""
    index, paths, covered, plain = 0, [], [], []
    while index < len(epoch.segments):
        name, checkpoint, valid = find(view, epoch, index) or ("", None, 0)
        if checkpoint and checkpoint.sorted and valid == len(checkpoint.digests):
            paths.append(view.cache.path(name, SORTED))
            covered += epoch.segments[index : index + valid]
            index += valid
        else:
            plain.append(epoch.segments[index])
            index += 1
    if covered:
        yield Epoch(epoch.version, covered), view.read(*paths, differ=len({segment.fields for segment in covered}) > 1)
    if plain:
        yield Epoch(epoch.version, plain), view.scan(plain)
