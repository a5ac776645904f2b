"""Find the changes of a parent table that set a foreign key's action off."""

from dataclasses import dataclass, replace

from cdckit.model import changes
from cdckit.model.changes import NO_CASCADE, OP, fields_for
from cdckit.model.schema import Version
from cdckit.model.timeline import Cascade
from cdckit.query import quoting
from cdckit.query.cells import Epoch
from cdckit.query.positions import between
from cdckit.query.view import Life, View
from cdckit.store.segments import Segment

STAMPS = (changes.COMMIT, changes.STEP, changes.TS, changes.TXN_PREFIX, changes.TXN_NUMBER)


@dataclass(frozen=True)
class Triggers:
    cascade: Cascade
    parent: Epoch
    after: int
    through: int

    @property
    def own(self) -> bool:
        return self.cascade.parent == self.cascade.child

    def within(self, after: int, through: int) -> "Triggers | None":
        """None if the catalog shows that there are none."""
        after, through = max(after, self.after), min(through, self.through)
        segments = [segment for segment in self.parent.within(after, through).segments if self._may_hold_one(segment)]
        if after < through and (segments or (self.own and not self.parent.segments)):
            return replace(self, parent=Epoch(self.parent.version, segments), after=after, through=through)
        return None

    def _may_hold_one(self, segment: Segment) -> bool:
        version, cascade = self.parent.version, self.cascade
        if not segment.cascading or not {column.id for column in version.columns}.issuperset(cascade.parent_columns):
            return False
        stored = fields_for(tuple(version.names))
        changed = any(stored[position].old in segment.fields for position in version.positions(cascade.parent_columns))
        deletes = "delete" in segment.ops and cascade.on_delete != "restrict"
        return deletes or (cascade.on_update != "restrict" and changed and not self.own)

    def sql(self, view: View, child: Version) -> str:
        """The stamps, the operation, and the referenced values as `old0`, `new0`, ... in the child's types."""
        cascade, parent = self.cascade, self.parent
        selected = [name for name in (*STAMPS, OP) if name in parent.fields]
        types = {column.id: column.type for column in parent.version.columns}
        for index, (column_id, position) in enumerate(
            zip(cascade.parent_columns, child.positions(cascade.columns), strict=True)
        ):
            for label, row in (("old", parent.replaced()), ("new", parent.after())):
                value = quoting.converted(row[column_id].value, types[column_id], child.columns[position].type)
                selected.append(f"{value} AS {label}{index}")
        acts = [
            f"{OP} = 'delete'" if cascade.on_delete != "restrict" else None,
            parent.changes_any(cascade.parent_columns) if cascade.on_update != "restrict" else None,
        ]
        spared = f"coalesce({NO_CASCADE}, false)" if NO_CASCADE in parent.fields else "false"
        condition = (
            f"({' OR '.join(filter(None, acts)) or 'false'}) AND NOT {spared} AND {between(self.after, self.through)}"
        )
        return f"SELECT {', '.join(selected)} FROM {view.scan(parent.segments)} WHERE {condition}"


def can_trigger(view: View, life: Life, after: int, through: int, seen: frozenset[Life] = frozenset()) -> bool:
    """Whether this table, or one whose cascades reach it, has an update or a delete that may set off any."""
    segments = (segment for version in life.versions for segment in view.segments_of(life.source, version))
    if any(segment.cascading and segment.last > after and segment.first <= through for segment in segments):
        return True
    parents = (parent for parent in life.parents.values() if parent not in seen)
    return any(can_trigger(view, parent, after, through, seen | {life}) for parent in parents)
