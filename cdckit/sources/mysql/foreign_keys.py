"""Work out which table each foreign key's actions come from, through renames and re-creations of either side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cdckit.model.schema import Version
from cdckit.model.timeline import Cascade
from cdckit.sources.mysql.definitions import TEXTS, DataType, ForeignKey, TableName
from cdckit.sources.mysql.facts import Blind
from cdckit.sources.mysql.lineage import Lineage, Phase, Tracer
from cdckit.sources.mysql.placement import Placement

INCLUDE_PARENT = "Capture again with that table included: if it is in another database, by a URL that names none."


class ForeignKeys:
    """Adds to each child's blind stretches those in which cascades may have reached it unseen."""

    def __init__(
        self, tracer: Tracer, known: Placement, versions: Mapping[Phase, Version], blind: Sequence[Blind]
    ) -> None:
        self._fold, self._known, self._versions = tracer.fold, known, versions
        self._lineages = {lineage.id: lineage for lineage in tracer.lineages}
        self._bearers: dict[TableName, list[tuple[Lineage, int, int]]] = defaultdict(list)
        self._left_out = [stretch for stretch in blind if stretch.hides]
        for lineage in tracer.lineages:
            for phase, end in lineage.intervals():
                self._bearers[phase.name].append((lineage, phase.start, end))
        for lineage in tracer.lineages:
            self._doubt_lost_keys(lineage)
        found = [cascade for lineage in tracer.lineages for cascade in self._of_child(lineage)]
        referenced = {(cascade.parent, column) for cascade in found for column in cascade.parent_columns}
        self.cascades = [replace(cascade, spreads=self._spreads(cascade, referenced)) for cascade in found]
        for cascade in self.cascades:
            self._doubt_cycle(cascade)
        while any([self._pass_on_blindness(cascade) for cascade in self.cascades]):  # noqa: C419
            pass

    def _doubt_lost_keys(self, child: Lineage) -> None:
        """Where a key is known only from its DROP, any table's delete or change of key may have set it off."""
        cause = "it had a constraint that was dropped before the schema or dump was made, and that may have cascaded"
        for phase, end in child.intervals():
            if phase in self._known and self._known[phase].lost_key:
                span = Cascade(child.id, (), 0, (), phase.start, end, "", "", ())
                for other in (other for lineage in self._lineages.values() for other in lineage.phases):
                    key = self._versions[other].key_positions
                    for seen in other.sightings:
                        if seen.removes and (seen.deletes or set(seen.changed).intersection(key or seen.changed)):
                            _blind(child, span, Blind(seen.seq, seen.last, cause, "Give an earlier schema."))

    def _of_child(self, child: Lineage) -> Iterator[Cascade]:
        """Each key from the phase in which it appears to the last that has it, whatever it is called meanwhile."""
        open_keys: dict[tuple[ForeignKey, Cascade], int] = {}  # with their starts
        for phase in [*child.phases, None]:
            seq, present = (phase.start, self._acting_keys(child, phase)) if phase else (child.end, [])
            for key, cascade in [pair for pair in open_keys if pair not in present]:
                yield from self._with_parents(
                    child, key, replace(cascade, start=open_keys.pop((key, cascade)), end=seq)
                )
            open_keys |= {pair: seq for pair in present if pair not in open_keys}

    def _acting_keys(self, child: Lineage, phase: Phase) -> list[tuple[ForeignKey, Cascade]]:
        """Each without the names that the child's own DDL may change."""
        if phase not in self._known or (table := self._known[phase].table).engine != "innodb":
            return []
        keys, names = [], [column.name for column in table.columns]
        for key in (key for key in table.foreign_keys if {key.on_delete, key.on_update} != {"restrict"}):
            positions = [names.index(name) for name in key.columns]
            ids = tuple(self._versions[phase].columns[position].id for position in positions)
            folds = tuple(_folds(table.columns[position].type) for position in positions)
            cascade = Cascade(child.id, ids, 0, (), 0, 0, key.on_delete, key.on_update, folds)
            keys.append((replace(key, name="", columns=()), cascade))
        return keys

    def _with_parents(self, child: Lineage, key: ForeignKey, cascade: Cascade) -> Iterator[Cascade]:
        """A key follows its parent through renames, and passes to the next table of that name if it is dropped."""
        name, start = self._fold(key.parent), cascade.start
        names = {name}
        while bearing := [
            (max(since, start), lineage.id) for lineage, since, end in self._bearers[name] if end > start
        ]:
            since, parent = min(bearing)[0], self._lineages[min(bearing)[1]]
            if since >= cascade.end:
                break
            linked = replace(
                cascade,
                parent=parent.id,
                parent_columns=self._referenced(parent, key, since),
                start=start,
                end=min(parent.end, cascade.end),
            )
            self._doubt_unknown_values(child, parent, linked)
            if len(linked.parent_columns) == len(linked.columns):
                yield linked
            else:
                self._pass_on_blindness(linked)
            names |= {phase.name for phase in parent.phases}
            name, start = parent.phases[-1].name, parent.end
        for stretch in self._left_out:
            if stretch.hides and any(stretch.hides(name) and str(name) in stretch.removals for name in names):
                cause = f"include or exclude left out {key.parent}, whose changes cascade into it"
                _blind(child, cascade, replace(stretch, cause=cause, remedy=INCLUDE_PARENT))

    def _referenced(self, parent: Lineage, key: ForeignKey, since: int) -> tuple[int, ...]:
        for phase, end in parent.intervals():
            ids = {column.name.lower(): column.id for column in self._versions[phase].columns}
            if end > since and all(name.lower() in ids for name in key.parent_columns):
                return tuple(ids[name.lower()] for name in key.parent_columns) or self._versions[phase].key
        return ()

    def _doubt_unknown_values(self, child: Lineage, parent: Lineage, cascade: Cascade) -> None:
        for phase in parent.phases:
            ids = [column.id for column in self._versions[phase].columns]
            for sighting in (sighting for sighting in phase.sightings if sighting.removes):
                left_out = {
                    ids[position] for position in sighting.not_in_before if position < len(ids) and parent.blind
                }
                if not cascade.parent_columns or not set(cascade.parent_columns) <= set(ids) - left_out:
                    cause = f"changes to {phase.name} cascade into it, and the log does not show which keys they had"
                    _blind(
                        child,
                        cascade,
                        Blind(sighting.seq, sighting.last, cause, "Give that table's definition as schema."),
                    )

    def _spreads(self, cascade: Cascade, referenced: set[tuple[int, int]]) -> bool:
        """Whether its action can remove a row, or change what another key refers to or a later change looks for."""
        keys = {column for phase in self._lineages[cascade.child].phases for column in self._versions[phase].key}
        return cascade.on_delete == "cascade" or any(
            c in keys or (cascade.child, c) in referenced for c in cascade.columns
        )

    def _doubt_cycle(self, cascade: Cascade) -> None:
        reached: set[int] = set()
        pending = [cascade.child] if cascade.spreads and cascade.parent != cascade.child else []
        while pending:
            table = pending.pop()
            further = {other.child for other in self.cascades if other.parent == table and other.spreads} - reached
            reached |= further
            pending += further
        if cascade.parent in reached:
            cause = "its foreign keys cascade in a circle through other tables, which is not followed"
            for sighting in (
                s for phase in self._lineages[cascade.parent].phases for s in phase.sightings if s.removes
            ):
                _blind(self._lineages[cascade.child], cascade, Blind(sighting.seq, sighting.last, cause, ""))

    def _pass_on_blindness(self, cascade: Cascade) -> bool:
        parent, child, passed = self._lineages[cascade.parent], self._lineages[cascade.child], False
        for stretch in list(parent.blind):
            if stretch.cascades and parent is not child:
                cause = (
                    stretch.cause
                    if "cascade" in stretch.cause
                    else f"{parent.phases[-1].name} cascades into it, and {stretch.cause}"
                )
                passed |= _blind(child, cascade, replace(stretch, cause=cause))
        return passed


def _blind(child: Lineage, cascade: Cascade, stretch: Blind) -> bool:
    """Return whether that was news."""
    inside = Blind(
        max(stretch.seq, cascade.start), min(stretch.until, cascade.end), stretch.cause, stretch.remedy, cascades=True
    )
    news = inside.seq <= inside.until and inside.seq < cascade.end and inside not in child.blind
    child.blind += [inside] * news
    return news


def _folds(type: DataType) -> str:
    """What the collation ignores: `p`adding, `c`ase and `a`ccents."""
    if type.name not in TEXTS:
        return ""
    traits = (type.collation or "_ci").split("_")
    pads = not {"0900", "nopad"}.intersection(traits) and (type.collation is not None or type.charset != "utf8mb4")
    return "p" * pads + "c" * ("ci" in traits) + "a" * ("ai" in traits or ("ci" in traits and "as" not in traits))
