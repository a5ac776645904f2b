"""Decide the least work that makes a table in the target equal to the store's. It knows no dialect."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from cdckit.model.schema import Inherited
from cdckit.outputs.sync.layout import Field, Layout, Members, Role
from cdckit.outputs.sync.options import Scope
from cdckit.outputs.sync.rows import Member
from cdckit.outputs.sync.watermarks import Watermark, fingerprint
from cdckit.query import quoting
from cdckit.query.cells import Carrier, carriers
from cdckit.query.cuts import Cut
from cdckit.query.view import View


class Action(StrEnum):
    CREATE = "create"
    REBUILD = "rebuild"  # replace the table
    RELOAD = "reload"  # replace its rows
    MERGE = "merge"
    NONE = "none"


@dataclass(frozen=True)
class Plan:
    action: Action
    reason: str
    mark: Watermark  # once it is carried out
    cut: Cut
    rows: str = ""  # SQL on the store
    added: tuple[Field, ...] = ()
    filled: tuple[Field, ...] = ()  # the added fields that hold one constant in all older rows
    constants: str = ""  # SQL for those


@dataclass(frozen=True)
class _Reload:
    reason: str
    scope: Scope


class Planner:
    def __init__(self, view: View, table: str, members: Members, layout: Layout, cut: Cut, scope: Scope) -> None:
        self._view, self._layout, self._cut, self._scope = view, layout, cut, scope
        self._members = {name: Member(view, *member, cut, layout) for name, member in members.items()}
        fingerprints = {name: fingerprint(view, life, cut.seq) for name, (life, _) in members.items()}
        erasures = (e for e in view.contents.settings.rules.erasures if not members.keys().isdisjoint(e.names))
        erased = sum(stay.asked for erasure in erasures for stay in erasure.stays)
        hashed = tuple(sorted({c.name for _, version in members.values() for c in version.visible if c.mask}))
        self._mark = Watermark(table, view.source_of(table).label, layout, cut.seq, fingerprints, erased, hashed)

    def create(self) -> Plan:
        return self._load(Action.CREATE, "", Scope.NEW_TABLES)

    def rebuild(self, reason: str) -> Plan:
        return self._load(Action.REBUILD, reason, Scope.SHAPES)

    def update(self, old: Watermark, present: Collection[Field]) -> Plan:
        """`present` has the fields, old or new, for which the target has a column."""
        if reason := _reshaped(old.layout, self._layout, present):
            return self.rebuild(reason)
        added = tuple(field for field in self._layout.fields if field not in old.layout.fields)
        note = f"added {', '.join(field.name for field in added)}" if added else ""
        if not added and (old.fingerprints, old.erased) == (self._mark.fingerprints, self._mark.erased):
            return self._nothing()
        found = self._merge(old, added, note)
        if isinstance(found, Plan):
            return found
        reason = "; ".join(filter(None, [note, found.reason]))
        plan = self._load(Action.RELOAD, reason, Scope.SHAPES if added else found.scope)
        return replace(plan, added=added) if plan.rows else plan

    def _nothing(self, reason: str = "") -> Plan:
        return Plan(Action.NONE, reason, self._mark, self._cut)

    def _load(self, action: Action, reason: str, scope: Scope) -> Plan:
        if scope not in self._scope:
            return self._nothing("left for sync")
        rows = quoting.union(member.all_rows() for member in self._members.values())
        return Plan(action, reason, self._mark, self._cut, rows)

    def _merge(self, old: Watermark, added: tuple[Field, ...], note: str) -> Plan | _Reload:
        if gone := old.fingerprints.keys() - self._members.keys():
            return _Reload(f"{min(gone)} is gone", Scope.SHAPES)
        if old.erased != self._mark.erased:
            return _Reload("a row was erased", Scope.ROWS)
        known = {name: member for name, member in self._members.items() if name in old.fingerprints}
        for name, member in known.items():
            if obstacle := self._obstacle(member, old.seq, old.fingerprints[name], added):
                return obstacle
        if (Scope.SHAPES if added else Scope.ROWS) not in self._scope:
            return self._nothing("left for sync")
        parts = [member.all_rows() for name, member in self._members.items() if name not in known]
        for member in known.values():
            if not (moves := member.moves(old.seq)):
                continue
            ops = {op for part in moves for segment in part.epoch.segments for op in segment.ops}
            if not self._layout.key and (ops != {"insert"} or self._layout.has(Role.DELETED)):
                return _Reload("it has no key", Scope.ROWS)
            if any(part.comes[column_id].unknown for part in moves for column_id in member.version.key):
                return _Reload("some changes do not carry the key", Scope.ROWS)
            parts.append(member.net_changes(moves))
        if not (parts or added):
            return self._nothing()
        plan = Plan(Action.MERGE, note, self._mark, self._cut, quoting.union(parts), added)
        return self._with_defaults(plan, old.seq) if added else plan

    def _obstacle(self, member: Member, seq: int, synced: str, added: Sequence[Field]) -> _Reload | None:
        """Why the changes after `seq` are not all that the target lacks."""
        life, version = member.life, member.version
        versions = [each for each in life.generation(version) if each.end > seq]
        if versions[0].start > seq or versions[0].name != version.name:
            return _Reload("it was emptied, replaced or snapshotted", Scope.SHAPES)
        if seq > self._cut.seq or fingerprint(self._view, life, seq) != synced:
            return _Reload("the history that was synced has changed", Scope.ROWS)
        if self._layout.has(Role.UNKNOWN) or any(d.start <= self._cut.seq and d.end > seq for d in life.doubts):
            return _Reload("its history is incomplete", Scope.ROWS)
        if any(each.key != version.key for each in versions):
            return _Reload("its key changed", Scope.SHAPES)
        if any(column.inherited == Inherited.UNKNOWN for each in versions[1:] for column in each.columns):
            return _Reload("it was rewritten", Scope.SHAPES)
        before = {column.name: column.id for column in versions[0].visible}
        now = {column.name: column.id for column in version.visible}
        routes = carriers(versions)[0].routes
        for field in self._layout.fields:
            route = routes[now[field.name]] if field.name in now else None
            if field in added:
                expected = route and route.fixed and not self._layout.has(Role.SHARD)
            else:
                expected = before.get(field.name) == now.get(field.name) and not (
                    route and (route.fixed or route.casts)
                )
            if not expected:
                return _Reload(f"{field.name} has new values", Scope.SHAPES)
        return None

    def _with_defaults(self, plan: Plan, seq: int) -> Plan:
        [member] = self._members.values()
        versions = [each for each in member.life.generation(member.version) if each.end > seq]
        fixed = Carrier({column_id: r for column_id, r in carriers(versions)[0].routes.items() if r.fixed})({})
        [values] = self._view.fetch(f"SELECT COLUMNS(*) NOTNULL FROM ({member.constants(fixed, plan.added)})")
        filled = tuple(field for field, has_value in zip(plan.added, values, strict=True) if has_value)
        return replace(plan, filled=filled, constants=member.constants(fixed, filled) if filled else "")


def _reshaped(old: Layout, new: Layout, present: Collection[Field]) -> str | None:
    """Why adding columns does not make the one layout into the other."""
    types = {field.name: field.type for field in new.fields}
    if old.has(Role.UNKNOWN) != new.has(Role.UNKNOWN):
        return f"its history is {'incomplete' if new.has(Role.UNKNOWN) else 'complete'} now"
    if old.has(Role.DELETED) != new.has(Role.DELETED):
        return "logical_deletes changed"
    for field in old.fields:
        if field not in new.fields:
            return f"{field.name} is now {types[field.name]}" if field.name in types else f"{field.name} is gone"
    if (old.key, old.own_key) != (new.key, new.own_key):
        return "its key changed"
    if set(present) != set(old.fields):  # a sync was stopped halfway, or someone altered the table
        return "its columns in the target are not as recorded"
    return None
