"""A table's row changes in kinds, few enough to reason about in Python: what changed, and how large the rows were."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from cdckit.model.changes import ASSIGNED, CELLS, CHANGED, OP
from cdckit.query import quoting
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.tallies import SEPARATOR, tallies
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
    selects = []
    for number, part in enumerate(scope.parts):
        sizes = ", ".join(f"sum(s{position})::BIGINT" for position in range(len(part.epoch.version.columns)))
        selects.append(
            f"SELECT {number} AS part, {OP}, {CELLS}, _sent, bucket, "
            f"sum(rows)::BIGINT AS rows, [{sizes}] AS sizes "
            f"FROM ({tallies(scope, part, width, sized=True)}) GROUP BY ALL"
        )
    found = scope.view.fetch(f"FROM ({quoting.union(selects)}) ORDER BY ALL") if selects else []
    shapes = [(scope.names(epoch.version), frozenset(scope.key(epoch.version))) for _, epoch in scope.parts]
    for number, op, cells, sent, bucket, rows, totals in found:
        names, key = shapes[number]
        changed = frozenset(n for n, state in zip(names, cells, strict=True) if n and state in _CHANGES)
        by_name = {name: size for name, size in zip(names, totals, strict=True) if name}
        yield Kind(number, op, cells, sent, bucket, rows, by_name, key, changed if op == "update" else frozenset())
