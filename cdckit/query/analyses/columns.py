"""SQL for how often updates change each column, alone and together with others."""

from collections import Counter
from itertools import combinations

from cdckit.model.points import Point
from cdckit.query.analyses.layouts import layout_of
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.workload import Kind, updates, workload
from cdckit.query.listings import listing
from cdckit.query.view import View


def column_activity(view: View, table: str, since: Point | None = None, until: Point | None = None) -> str:
    scope = Scope(view, table, since, until)
    kinds, homes = updates(scope), {name: family for family, names in layout_of(scope).items() for name in names}
    changes, pairs, rows = _changes(kinds), _pairs(scope, kinds), []
    for name in scope.heading.types:
        chances = sum(kind.rows for kind in kinds if name in kind.sizes)
        alone = sum(kind.rows for kind in kinds if kind.changed == {name})
        partners = [next(iter({*pair} - {name})) for pair, _ in pairs.most_common() if name in pair]
        sized = [kind for kind in workload(scope) if name in kind.sizes and kind.op != "delete"]
        size = round(sum(kind.sizes[name] for kind in sized) / sum(kind.rows for kind in sized), 1) if sized else None
        share = round(changes[name] / chances, 4) if chances else None
        rows.append((name, homes.get(name), changes[name], share, alone, partners, size))
    types = {"column": "VARCHAR", "family": "VARCHAR", "changes": "BIGINT", "share": "DOUBLE", "alone": "BIGINT"}
    types |= {"changes_with": "VARCHAR[]", "average_bytes": "DOUBLE"}
    return listing(types, sorted(rows, key=lambda row: -row[2]))


def column_pairs(view: View, table: str, since: Point | None = None, until: Point | None = None) -> str:
    scope = Scope(view, table, since, until)
    kinds = updates(scope)
    changes = _changes(kinds)
    rows = [
        (one, other, together, round(together / (changes[one] + changes[other] - together), 4))
        for (one, other), together in _pairs(scope, kinds).most_common()
    ]
    return listing({"column": "VARCHAR", "other": "VARCHAR", "together": "BIGINT", "overlap": "DOUBLE"}, rows)


def _changes(kinds: list[Kind]) -> Counter[str]:
    changes = Counter[str]()
    for kind in kinds:
        changes.update(dict.fromkeys(kind.changed, kind.rows))
    return changes


def _pairs(scope: Scope, kinds: list[Kind]) -> Counter[tuple[str, str]]:
    pairs = Counter[tuple[str, str]]()
    for kind in kinds:
        changed = [name for name in scope.heading.types if name in kind.changed]
        pairs.update(dict.fromkeys(combinations(changed, 2), kind.rows))
    return pairs
