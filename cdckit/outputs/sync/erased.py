"""A table with logical deletes keeps the rows that the store no longer has. Erased ones must not stay."""

import pyarrow as pa

from cdckit.outputs.sync.layout import Layout, Role
from cdckit.outputs.sync.ledger import Entry
from cdckit.outputs.sync.planner import Action, Plan
from cdckit.outputs.sync.target import Target
from cdckit.query import quoting
from cdckit.query.listings import listing
from cdckit.query.row_keys import parse_key
from cdckit.query.view import View
from cdckit.store.erasures import are_erased


def erased_keys(view: View, target: Target, name: str, entry: Entry | None, plan: Plan) -> str:
    """SQL on the store for those that the target has, if any. The store knows only their digests, so it reads all."""
    layout, rules = plan.mark.layout, view.contents.settings.rules
    members = [m for m in plan.mark.fingerprints if any(m in erasure.names for erasure in rules.erasures)]
    carries_over = entry and entry.mark.layout.has(Role.DELETED) and entry.mark.layout.key_fields == layout.key_fields
    if not (
        members and carries_over and layout.key and layout.own_key and plan.action in (Action.RELOAD, Action.REBUILD)
    ):
        return ""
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
