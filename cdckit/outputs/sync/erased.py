"""A table with logical deletes keeps the rows that the store no longer has. Erased and masked values must not stay."""

from dataclasses import dataclass

import pyarrow as pa

from cdckit.outputs.sync.layout import Field, Layout, Role
from cdckit.outputs.sync.ledger import Entry
from cdckit.outputs.sync.planner import Action, Plan
from cdckit.outputs.sync.target import Target
from cdckit.query import quoting
from cdckit.query.listings import listing
from cdckit.query.row_keys import parse_key
from cdckit.query.view import View
from cdckit.store.erasures import are_erased


@dataclass(frozen=True)
class Purge:
    """What becomes of the rows that a reloaded table keeps from before."""

    layout: Layout | None = None  # of `keys`
    keys: str = ""  # SQL on the store for the source's keys of those that go
    blank: frozenset[str] = frozenset()  # columns that have been masked since
    everything: bool = False  # they all go, since the target cannot tell which ones must


def purge_of(view: View, target: Target, name: str, entry: Entry | None, plan: Plan) -> Purge:
    new = plan.mark
    if not entry or plan.action not in (Action.RELOAD, Action.REBUILD):
        return Purge()
    if not (new.layout.key and new.layout.has(Role.DELETED) and entry.mark.layout.has(Role.DELETED)):
        return Purge()
    old, blank = entry.mark, frozenset(new.hashed).difference(entry.mark.hashed)
    if not blank.isdisjoint(new.layout.key):
        return Purge(everything=True)
    if old.erased == new.erased:
        return Purge(blank=blank)
    erasures = view.contents.settings.rules.erasures
    members = [member for member in new.fingerprints if any(member in erasure.names for erasure in erasures)]
    versions = [view.named[member][-1][1] for member in members]
    keys = {Field(v.columns[p].name, v.columns[p].type) for v in versions for p in v.key_positions}
    wanted = keys.union(field for field in new.layout.fields if field.role == Role.SHARD)
    layout = Layout(tuple(field for field in old.layout.fields if field in wanted), tuple(f.name for f in wanted), True)
    if not keys or len(layout.fields) < len(wanted) or not blank.isdisjoint(layout.key):
        return Purge(everything=True)
    return Purge(layout, _erased_keys(view, target, name, members, layout), blank)


def _erased_keys(view: View, target: Target, name: str, members: list[str], layout: Layout) -> str:
    """Those that the target has, if any. The store knows only their digests, so it reads all."""
    rules = view.contents.settings.rules
    names = [field.name for field in layout.key_fields]
    keys = target.execute(f"SELECT {', '.join(map(target.column, names))} FROM {target.table(name)}")
    found = []
    for member in members:
        version = view.named[member][-1][1]
        shard = next((names.index(field.name) for field in layout.key_fields if field.role == Role.SHARD), None)
        ours = [
            [key[names.index(part)] for part in version.key_names]
            for key in keys
            if shard is None or key[shard] == member
        ]
        erased = are_erased(rules, member, list(map(pa.array, zip(*ours, strict=True))), ever=True) if ours else ()
        for key in (key for key, gone in zip(ours, erased, strict=True) if gone):
            parts = dict(zip(version.key_names, parse_key(version, key), strict=True))
            found.append([parts.get(part, member) for part in names])
    return _typed(layout, found) if found else ""


def _typed(layout: Layout, keys: list[list[str | None]]) -> str:
    slots = {layout.slots[field]: field.type for field in layout.key_fields}
    values = (
        f"{f'unhex({slot})' if type == 'BLOB' else f'{slot}::{quoting.stored_type(type)}'} AS {slot}"
        for slot, type in slots.items()
    )
    return f"SELECT {', '.join(values)} FROM ({listing(dict.fromkeys(slots, 'VARCHAR'), keys)})"
