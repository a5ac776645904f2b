"""A table's row changes in kinds, few enough to reason about in Python: what changed, and how large the rows were."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

from cdckit.model.changes import ASSIGNED, CELLS, CHANGED, OP
from cdckit.query import quoting
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.tallies import SEPARATOR, can_be_merged, tallies, tallies_by_version
from cdckit.query.cells import Epoch
from cdckit.query.merging import merged
from cdckit.store.catalog import Contents

_CHANGES = chr(CHANGED) + chr(ASSIGNED)


@dataclass(frozen=True)
class Kind:
    """Row changes that did the same thing to the same columns."""

    part: int
    op: str
    cells: str
    sent: str
    bucket: int | None
    rows: int
    sizes: dict[str, int]  # of all these rows together, for each column that the table then had
    key: frozenset[str]
    changed: frozenset[str]

    @property
    def families_sent(self) -> list[str]:
        return self.sent.split(SEPARATOR) if self.sent else []

    @property
    def whole_row(self) -> bool:
        """A row that comes, goes or moves to another key does so in every family."""
        return self.op != "update" or bool(self.changed & self.key)

    def bytes_in(self, columns: Collection[str]) -> int:
        """A write to a family holds the key and, unless it deletes, all of the family's values."""
        values = () if self.op == "delete" else columns
        return sum(self.sizes.get(name, 0) for name in self.key.union(values))


# The explorer and the report ask several analyses about one stretch.
_latest: WeakKeyDictionary[Contents, tuple[object, dict[int | None, list[Kind]]]] = WeakKeyDictionary()


def workload(scope: Scope, width: int | None = None) -> list[Kind]:
    """With a `width`, also by time bucket."""
    asked, known = (scope.table, scope.after, scope.through), _latest.get(scope.view.contents)
    if known is None or known[0] != asked:
        known = _latest[scope.view.contents] = asked, {}
    if width not in known[1]:
        known[1][width] = list(_kinds(scope, width))
    return known[1][width]


def updates(scope: Scope) -> list[Kind]:
    return [kind for kind in workload(scope) if kind.op == "update"]


def _kinds(scope: Scope, width: int | None) -> Iterator[Kind]:
    selects, shapes = [], []
    for epoch, numbers in _merged_parts(scope):
        versions = [scope.parts[number].epoch.version for number in numbers]
        if len(numbers) == 1:
            part, rows = f"{numbers[0]}", tallies(scope, scope.parts[numbers[0]], width, sized=True)
        else:
            part, rows = f"{numbers[0]} + version", tallies_by_version(scope, epoch, [v.start for v in versions], width)
        sizes = ", ".join(f"sum(s{position})::BIGINT" for position in range(len(epoch.version.columns)))
        selects.append(
            f"SELECT {part} AS part, {OP}, {CELLS}, _sent, bucket, sum(rows)::BIGINT AS rows, [{sizes}] AS sizes "
            f"FROM ({rows}) GROUP BY ALL"
        )
        places = {column.id: place for place, column in enumerate(epoch.version.columns)}
        shapes += [(scope.names(v), frozenset(scope.key(v)), [places[c.id] for c in v.columns]) for v in versions]
    found = scope.view.fetch(f"FROM ({quoting.union(selects)}) ORDER BY ALL") if selects else []
    for number, op, states, sent, bucket, count, totals in found:
        names, key, own = shapes[number]
        cells = "".join(states[place] for place in own)
        changed = frozenset(n for n, state in zip(names, cells, strict=True) if n and state in _CHANGES)
        by_name = {name: totals[place] for name, place in zip(names, own, strict=True) if name}
        yield Kind(number, op, cells, sent, bucket, count, by_name, key, changed if op == "update" else frozenset())


def _merged_parts(scope: Scope) -> Iterator[tuple[Epoch, list[int]]]:
    """Each epoch to read, with the numbers of the parts that it stands for."""
    parts = scope.parts
    for (_, short), run in groupby(range(len(parts)), lambda n: (parts[n].shard, can_be_merged(parts[n].epoch))):
        numbers = list(run)
        epochs = [parts[number].epoch for number in numbers]
        starts = [epoch.version.start for epoch in epochs]
        for epoch in merged(scope.view, epochs) if short else epochs:
            yield epoch, numbers[bisect_left(starts, epoch.version.start) : bisect_left(starts, epoch.version.end)]
