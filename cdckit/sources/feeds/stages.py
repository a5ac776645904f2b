"""Lay out a table's history as stages: stretches with one layout, between schema changes, snapshots and truncates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

from cdckit.model.timeline import RANKS, seq_of
from cdckit.sources.debezium.ddl import Effect
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.choosing import choose_codec, choose_key
from cdckit.sources.feeds.codecs import Codec
from cdckit.sources.feeds.declared import Declared, Field, look_up
from cdckit.sources.feeds.facts import Facts, Run
from cdckit.sources.feeds.inference import Sightings
from cdckit.sources.feeds.layout import FIRST_FAMILY, Layout, NullRows
from cdckit.sources.feeds.messages import Dialect, Ordering, Statement
from cdckit.sources.feeds.placing import Placer

FIRST = -(2**63)  # an order before all of a commit's messages


@dataclass
class Stage:
    commit: int
    order: int = FIRST
    lane: int = 0  # counts the truncates before it within its commit
    layout: Layout = field(default_factory=lambda: Layout((), ()))
    shapes: list[int] = field(default_factory=list)  # that begin here
    snapshot: int | None = None  # its mark
    truncate: Statement | None = None
    effect: Effect | None = None
    gone: bool = False  # no table bears the name
    declared: Declared | None = None

    @property
    def seq(self) -> int:
        return seq_of(self.commit, self.lane * RANKS)

    @property
    def empties(self) -> bool:
        created = self.effect is not None and self.effect.kind in ("create", "truncate")
        return created or self.snapshot is not None or self.truncate is not None


def plan(facts: Facts, name: str, effects: Sequence[Effect]) -> list[Stage]:
    walk, stages = _Walk(facts, name, effects), list[Stage]()
    for stage in _turning_points(facts, name, effects):
        walk.reach(stage)
        last = stages[-1] if stages else None
        stated = stage.effect is not None and stage.effect.kind != "describe"
        if last is None or stage.empties or stated or (stage.layout, stage.gone) != (last.layout, last.gone):
            stage.lane = last.lane + 1 if last and last.commit == stage.commit else int(stage.order != FIRST)
            stages.append(stage)
    return stages


def _turning_points(facts: Facts, name: str, effects: Sequence[Effect]) -> list[Stage]:
    table, placer, points = facts.table(name), Placer(facts, name), dict[tuple[int, int], Stage]()

    def at(commit: int, order: int = FIRST) -> Stage:
        return points.setdefault((commit, order), Stage(commit, order))

    at(0)
    for run in table.runs:
        at(run.first).shapes.append(run.shape)
    for first, _ in table.keys:
        at(first)
    for mark in table.snapshots:
        at(placer.of_snapshot(mark)).snapshot = mark
    for truncate in table.truncates:
        shares_commit = facts.feed.ordering not in (Ordering.BINLOG, Ordering.ARRIVAL)
        at(placer.of_statement(truncate), truncate.order if shares_commit else FIRST).truncate = truncate
    for effect in effects:
        stage = at(effect.statement.mark)
        stage.effect = effect
        # A snapshot that describes a table and then sends rows only for others has found it empty.
        scans = (each.snapshots.get(stage.commit) for each in facts.tables.values())
        if effect.kind == "describe" and any(scan and scan.lasts for scan in scans):
            stage.snapshot = stage.commit
    return [points[place] for place in sorted(points)]


class _Walk:
    """What is in force as the table's history goes by."""

    def __init__(self, facts: Facts, name: str, effects: Sequence[Effect]) -> None:
        self._feed, self._name, self._table = facts.feed, name, facts.table(name)
        table, first = self._table, effects[0] if effects else None
        self._families = table.family_names()
        self._given = look_up(name, facts.declared)
        self._defined = first.declared if first and first.kind in ("describe", "alter") else None
        self._gone = first is not None and first.kind in ("create", "rename")
        self._columns: dict[str | None, dict[str, Codec | None]] = defaultdict(dict)  # by family, as messages type them
        self._shapes: dict[str | None, int] = {}
        self._unsent: tuple[str, ...] = ()
        # Until a family's first message, it is taken to have been as that shows it.
        by_width = sorted(range(len(table.shapes)), key=lambda shape: len(table.shapes[shape].columns))
        for shape in [*by_width, *(run.shape for run in reversed(table.runs))]:
            self._adopt(shape)
        for shape in reversed(by_width) if table.sparse else ():
            self._columns[self._families[shape]] |= dict(table.shapes[shape].columns)

    def _adopt(self, shape: int) -> None:
        self._shapes[self._families[shape]] = shape
        self._columns[self._families[shape]] = dict(self._table.shapes[shape].columns)

    def reach(self, stage: Stage) -> None:
        if effect := stage.effect:
            self._gone = effect.kind in ("drop", "leave")
            if effect.declared:
                # A table's first ALTER stands in for the definition before it, but cannot say what was added.
                first_alter = effect.kind == "alter" and effect.declared is self._defined
                self._redefine(effect.declared, first_alter or effect.kind in ("create", "rename"))
            elif effect.kind != "truncate":
                self._defined = None
        for shape in stage.shapes:
            earlier = self._columns[self._families[shape]]
            self._adopt(shape)
            if self._feed.dialect == Dialect.POSTGRES:
                self._keep_unsent(earlier, shape)
        self._gone &= not stage.shapes and stage.snapshot is None
        stage.declared = self._defined or self._given
        stage.gone, stage.layout = self._gone, self._layout(stage)

    def _keep_unsent(self, earlier: dict[str, Codec | None], shape: int) -> None:
        """PostgreSQL's snapshots carry generated columns, and its stream may not."""
        sent, fields = self._columns[None], self._given.fields if self._given else {}
        existing = {*self._table.shapes[shape].unsent, *(name for name in fields if fields[name].native.generated)}
        self._unsent = tuple(name for name in earlier if name in existing and name not in sent)
        if self._unsent:
            self._columns[None] = {name: earlier[name] for name in earlier if name in sent or name in existing} | sent

    def _redefine(self, new: Declared, afresh: bool) -> None:
        old = {} if afresh or self._defined is None else self._defined.fields
        sent = self._columns[None]
        self._columns[None] = {
            name: sent.get(name) if name in old and old[name].codec == field.codec else None
            for name, field in new.fields.items()
            if name in sent or name not in old or not sent  # the connector may be told to leave a column out
        }
        self._defined = new

    def _layout(self, stage: Stage) -> Layout:
        table, declared = self._table, stage.declared or Declared({})
        families = self._all_families(declared)
        columns = {name: codec for members in families.values() for name, codec in members.items()}
        key = choose_key(self._name, table, stage.declared, list(self._shapes.values()), columns, stage.commit)
        if self._defined and self._defined.key and not table.given_key and set(self._defined.key) <= set(columns):
            key = self._defined.key
        names = list(dict.fromkeys([*key, *columns] if self._feed.kind == ms.CHANGEFEED else [*columns, *key]))
        if self._feed.kind == ms.CHANGEFEED and declared.fields:  # its messages sort their members by name
            names.sort(key=[*declared.fields, *names].index)
        fields = {name.lower(): field for name, field in declared.fields.items()} | declared.fields

        def field_of(name: str) -> Field | None:
            return fields.get(name) or fields.get(name.lower())

        def codec_of(name: str) -> Codec:
            sources = [name, *([ms.key_part(key.index(name))] if name in key else [])]
            seen = [table.sightings.get(source, Sightings()) for source in sources]
            return choose_codec(columns.get(name), field_of(name), seen[0] | seen[-1])

        required = any((field := field_of(name)) and field.required for name in names if name not in key)
        is_postgres = self._feed.dialect != Dialect.MYSQL and self._feed.kind == ms.DEBEZIUM
        left = self._left_behind(stage.commit)
        return Layout(
            tuple((name, codec_of(name)) for name in names),
            key,
            tuple(
                (family, tuple(n for n in members if n not in key and (family, n) not in left))
                for family, members in families.items()
                if family
            ),
            fillers=bool(key) and is_postgres and ms.FULL_BEFORE not in table.traits,
            null_rows=NullRows.ROW
            if ms.EMPTY_DELETES in table.traits
            else NullRows.DELETE
            if required
            else NullRows.PROBABLY_DELETE,
            unsent=self._unsent,
        )

    def _left_behind(self, commit: int) -> set[tuple[str | None, str]]:
        """Families, each with a column that is another's by now, or is not its own yet.

        A family whose only column is dropped sends nothing more, so that shows only if the name turns up elsewhere.
        """
        runs: dict[str | None, Run] = {}
        for run in self._table.runs:
            if (family := self._table.shapes[run.shape].family) and (run.first <= commit or family not in runs):
                runs[family] = run
        return {
            (family, name)
            for (family, mine), (other, theirs) in permutations(runs.items(), 2)
            if mine.last < theirs.first <= commit or (theirs.last < mine.first and commit < mine.first)
            for name in self._columns[family].keys() & self._columns[other].keys()
        }

    def _all_families(self, declared: Declared) -> dict[str | None, dict[str, Codec | None]]:
        """A family that is NULL in every row sends nothing. If family 0 is in sight, the others are taken to be."""
        families = dict(self._columns)
        if self._table.snapshots and not any(families.values()) and self._feed.kind == ms.CHANGEFEED:
            return {None: dict.fromkeys(declared.fields)}  # its scan found no row
        if declared.families and next(iter(declared.families)) in families:
            seen = {name for members in families.values() for name in members}
            for family, names in declared.families.items():
                if not families.get(family):
                    families[family] = dict.fromkeys(name for name in names if name not in seen)
        order = [*declared.families, FIRST_FAMILY, *sorted(filter(None, families)), None]
        return {family: families[family] for family in order if family in families}
