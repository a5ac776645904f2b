"""Suggest the column families under which the observed writes would have cost fewest bytes."""

from collections.abc import Iterator

import numpy as np

from cdckit.model.points import Point
from cdckit.query.analyses.layouts import Layout, families_written, layout_of
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.tallies import WRITES
from cdckit.query.analyses.workload import Kind, workload
from cdckit.query.listings import listing
from cdckit.query.view import View

OVERHEAD = 24  # bytes; a round figure for a key-value entry's prefix, timestamp and checksum
COST_MODEL = (
    f"A write to a family costs {OVERHEAD} bytes, plus the key, plus every value in the family. An insert writes all "
    "families, an update those with a changed column, and a delete all without their values. Reads, indexes, "
    "replication and compression are left out."
)


def suggest_families(view: View, table: str, since: Point | None = None, until: Point | None = None) -> str:
    scope = Scope(view, table, since, until)
    kinds, present = [kind for kind in workload(scope) if kind.op in WRITES], layout_of(scope)
    key, now = scope.key(scope.latest), list(_costs(kinds, present))
    groups = _cheapest_groups(kinds, [name for name in scope.heading.types if name not in key])
    best = list(_costs(kinds, {f"f{number}": group for number, group in enumerate(groups, 1)} or present))
    if sum(cost for *_, cost in best) >= sum(cost for *_, cost in now):
        best = now
    rows = [(name, *row, COST_MODEL) for name, costs in (("present", now), ("suggested", best)) for row in costs]
    types = {"layout": "VARCHAR", "family": "VARCHAR", "columns": "VARCHAR[]", "writes": "BIGINT", "bytes": "BIGINT"}
    return listing(types | {"cost_model": "VARCHAR"}, rows)


def _costs(kinds: list[Kind], layout: Layout) -> Iterator[tuple[str, list[str], int, int]]:
    written = [families_written(kind, layout) for kind in kinds]
    for family, columns in layout.items():
        own = [kind for kind, families in zip(kinds, written, strict=True) if family in families]
        writes = sum(kind.rows for kind in own)
        yield family, columns, writes, writes * OVERHEAD + sum(kind.bytes_in(columns) for kind in own)


def _cheapest_groups(kinds: list[Kind], columns: list[str]) -> list[list[str]]:
    """Start with a family per column, and keep merging the two whose union saves most."""
    if not (kinds and columns):
        return []
    # By group, then by kind of change: whether it is written, and the bytes of its values.
    written = np.array([[c in (k.sizes if k.whole_row else k.changed) for k in kinds] for c in columns])
    sizes = np.array([[0 if k.op == "delete" else k.sizes.get(c, 0) for k in kinds] for c in columns], np.int64)
    fixed = np.array([kind.rows * OVERHEAD + kind.bytes_in(()) for kind in kinds], np.int64)
    groups, alive = [[column] for column in columns], np.ones(len(columns), np.bool_)
    costs = (written * (sizes + fixed)).sum(axis=1)

    def savings_with(one: int) -> np.ndarray:
        merged = ((written | written[one]) * (sizes + sizes[one] + fixed)).sum(axis=1)
        return np.where(alive & (np.arange(len(columns)) != one), costs + costs[one] - merged, -1)

    savings = np.array([savings_with(one) for one in range(len(columns))])
    while savings.max() >= 0:
        one, other = divmod(int(savings.argmax()), len(columns))
        costs[one] += costs[other] - savings[one, other]
        written[one] |= written[other]
        sizes[one] += sizes[other]
        groups[one], alive[other] = groups[one] + groups[other], False
        savings[other, :] = savings[:, other] = -1
        savings[one, :] = savings[:, one] = savings_with(one)
    return [sorted(group, key=columns.index) for group, kept in zip(groups, alive, strict=True) if kept]
