"""Which columns are in which family: as the user says, else as the source does, else all in one."""

import difflib
from collections.abc import Mapping, Sequence

from cdckit.model.changes import distinct_names
from cdckit.model.errors import BadQuery
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.workload import Kind
from cdckit.query.view import View

Layout = dict[str, list[str]]  # columns by family
NamedFamilies = Mapping[str, Mapping[str, str | Sequence[str]]]

_ONLY_FAMILY, _UNNAMED = "primary", "other"


def layout_of(scope: Scope) -> Layout:
    """Every column that the table has had. The key is in a family only if that is said, since all of them carry it."""
    named = named_families(scope)
    homes: dict[str, str] = {}
    for version in reversed(scope.versions):
        names = dict(zip((column.id for column in version.columns), scope.names(version), strict=True))
        ids = {column.name: column.id for column in version.visible}
        by_source = {} if named else {family.name: family.columns for family in version.families}
        by_user = {family: tuple(ids[c] for c in columns if c in ids) for family, columns in named.items()}
        for family, columns in (by_source | by_user).items():
            for name in filter(None, map(names.get, columns)):
                homes.setdefault(name, family)
    of_source = (family.name for version in reversed(scope.versions) for family in version.families)
    layout: Layout = {family: [] for family in named or of_source}
    rest = distinct_names([_UNNAMED], list(named))[0] if named else next(iter(layout), _ONLY_FAMILY)
    key = scope.key(scope.latest) if layout else []
    for name in scope.heading.types:
        if name in homes or name not in key:
            layout.setdefault(homes.get(name, rest), []).append(name)
    return layout or {_ONLY_FAMILY: []}


def named_families(scope: Scope) -> Mapping[str, Sequence[str]]:
    """Names given to a table also hold for its shards, and for its earlier and later names."""
    view, given = scope.view, scope.view.contents.settings.families
    folded = [name for name, shards in view.shards.items() if scope.table in shards]
    renamed = [version.name for version in view.latest(scope.table)[0].versions]
    return next((given[name] for name in (scope.table, *folded, *renamed) if name in given), {})


def families_written(kind: Kind, layout: Layout) -> list[str]:
    """Those that a store with this layout would write. An update that changes nothing still writes one."""
    there = [family for family, columns in layout.items() if not kind.sizes.keys().isdisjoint(columns)]
    written = there if kind.whole_row else [family for family in there if not kind.changed.isdisjoint(layout[family])]
    return written or (there or list(layout))[:1]


def checked_families(view: View, given: NamedFamilies) -> dict[str, Layout]:
    """The store's named families with these laid over them. No groups for a table means that it forgets its own."""
    if not isinstance(given, Mapping) or not all(isinstance(groups, Mapping) for groups in given.values()):
        raise BadQuery("Give families by table and then by name, as in {'shop.orders': {'money': ['total']}}.")
    checked = dict(view.contents.settings.families)
    for table, groups in given.items():
        name = view.full_name(table)
        known = [column.name for version in Scope(view, name).versions for column in version.visible]
        checked[name] = {str(family): _columns(name, family, columns, known) for family, columns in groups.items()}
        listed = [column for columns in checked[name].values() for column in columns]
        if twice := next((column for column in listed if listed.count(column) > 1), None):
            raise BadQuery(f"The families of {name} list {twice!r} twice. Put each column in one family.")
    return {name: layout for name, layout in checked.items() if layout}


def _columns(table: str, family: str, given: str | Sequence[str], known: list[str]) -> list[str]:
    columns = [given] if isinstance(given, str) else list(given)
    if not (family and columns):
        raise BadQuery(f"The family {family!r} of {table} needs a name and at least one column.")
    for column in columns:
        if column not in known:
            close = difflib.get_close_matches(str(column), known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(dict.fromkeys(known))}."
            raise BadQuery(f"{table} has no column {column!r} to put in the family {family!r}. {advice}")
    return columns
