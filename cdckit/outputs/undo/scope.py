"""Which changes an undo takes back, and which of them the log cannot show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from cdckit.model.errors import BadQuery, IncompleteHistory
from cdckit.model.points import Point, is_time
from cdckit.model.schema import Column, Version
from cdckit.model.selection import Patterns, Selection
from cdckit.model.timeline import NEVER, STEPS, Source
from cdckit.query import quoting
from cdckit.query.cuts import LONGEST_TRANSACTION, cut_at, span_between
from cdckit.query.expired import Expired
from cdckit.query.positions import SEQ, between, txn_sql
from cdckit.query.view import Life, View

Stretch = tuple[int, int]  # after, through


@dataclass(eq=False)
class Target:
    """A table that the script may write to, in the shape that it has now."""

    life: Life
    asked: bool  # otherwise, only what cascaded into it is undone

    @property
    def version(self) -> Version:
        return self.life.versions[-1]

    @cached_property
    def columns(self) -> list[Column]:
        real = (column for column in self.version.columns if column.mask or not column.hidden)
        return [column for column in real if not column.native.generated or column.id in self.version.key]

    @cached_property
    def key(self) -> list[int]:
        ids = [column.id for column in self.columns]
        return [ids.index(column_id) for column_id in self.version.key] if set(self.version.key) <= set(ids) else []

    @property
    def is_own_parent(self) -> bool:
        return self.life in self.life.parents.values()

    @property
    def path(self) -> tuple[str, ...]:
        prefix = f"{self.life.source.name}." if self.life.source.name else ""
        return self.version.path or tuple(self.version.name.removeprefix(prefix).split("."))


@dataclass
class Scope:
    source: Source
    stretches: list[Stretch]
    partial: bool
    transactions: Sequence[str] = ()  # where a source's order does not keep a transaction's changes together
    asked: list[Life] = field(default_factory=list)  # whether or not they changed
    targets: list[Target] = field(default_factory=list)  # parents first
    notes: list[str] = field(default_factory=list)

    @property
    def after(self) -> int:
        return min(after for after, _ in self.stretches)

    def overlaps(self, first: int, last: int) -> bool:
        return any(last > after and first <= through for after, through in self.stretches)

    def in_doubt(self, life: Life) -> bool:
        """Whether the table may have had rows that the log does not show."""
        return any(self.overlaps(doubt.start, doubt.end - 1) for doubt in life.doubts if not doubt.derived)

    def condition(self, fields: frozenset[str]) -> str:
        inside = quoting.any_of([f"({between(*stretch)})" for stretch in self.stretches])
        listed = f" AND {txn_sql(self.source, fields)} IN {quoting.texts(self.transactions)}"
        return inside + listed * bool(self.transactions)

    def lacks(self, table: str, cause: str, remedy: str) -> None:
        """Refuse, or with `partial` take note and go on."""
        if not self.partial:
            advice = "partial=True (--partial) undoes what the log does show."
            message = f"The changes to {table} cannot all be undone: {cause}. {remedy} {advice}"
            raise IncompleteHistory(message, table, cause, "", remedy)
        self.note(f"Not all of {table} is undone: {cause}.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def scope_of(
    view: View, txns: Sequence[Point], since: Point | None, until: Point | None, tables: Patterns, partial: bool
) -> Scope:
    if bool(txns) == (since is not None) or (txns and until is not None):
        raise BadQuery("Say what to undo: txn (--txn), or since (--since) with or without until, and not both.")
    if times := [txn for txn in txns if is_time(txn)]:
        raise BadQuery(f"{times[0]} is a time. Give txn a _txn or a _position, or use since and until.")
    names = _names(view, tables)
    scopes, failures = [], []
    for source in {view.source_of(name).id: view.source_of(name) for name in names}.values():
        try:
            scope = _of_transactions(view, source, txns) if txns else _of_span(view, source, since, until)
        except (BadQuery, IncompleteHistory) as error:  # the point may be another source's
            failures.append(error)
        else:
            scope.partial, scope.asked = partial, list(_lives(view, scope, names))
            scope.targets = _targets(view, scope)
            scopes.append(scope)
    if not scopes:
        raise failures[0] if failures else BadQuery("The store has no tables. Capture a log.")
    if len(busy := [scope for scope in scopes if scope.targets]) > 1:
        labels = "; ".join(scope.source.label for scope in busy)
        raise BadQuery(
            f"A script runs on one server, but several have changes then ({labels}). Give tables (--tables)."
        )
    return (busy or scopes)[0]


def _names(view: View, tables: Patterns) -> set[str]:
    patterns, names = Selection.of(tables, None).include, set()
    for pattern in patterns:
        matching = [name for name in view.named | view.shards if Selection((pattern,)).takes(name)]
        is_glob = matching and any(mark in pattern for mark in "*?[")
        names |= {
            member for name in (matching if is_glob else [view.full_name(pattern)]) for member in view.members(name)
        }
    return names if patterns else set(view.named)


def _of_span(view: View, source: Source, since: Point | None, until: Point | None) -> Scope:
    after, through = span_between(view, source, since, until)
    if through < after:
        raise BadQuery(f"until ({until}) comes before since ({since}). Swap them.")
    return Scope(source, [(after, through)], False)


def _of_transactions(view: View, source: Source, txns: Sequence[Point]) -> Scope:
    ends = [cut_at(view, source, txn, within_log=True).seq for txn in txns]
    for txn, end in zip(txns, ends, strict=True):
        if source.horizon and end <= source.horizon.seq:
            raise Expired(txn, source, source.horizon)
    if not source.scattered:
        return Scope(source, [(end - source.unit, end) for end in ends], False)
    stretches, ids = zip(*(_scattered(view, source, end) for end in ends), strict=True)
    return Scope(source, list(stretches), False, ids)


def _scattered(view: View, source: Source, end: int) -> tuple[Stretch, str]:
    """The extent and the id of the transaction that ends there. Far off, its id may have been another's."""
    after = max(end - LONGEST_TRANSACTION * STEPS, -1)
    chains = ([s for s in chain if s.last > after and s.first <= end] for chain in view.all_segments(source))
    selects = [
        f"SELECT {txn_sql(source, frozenset().union(*(s.fields for s in chain)))} AS txn, {SEQ} AS seq "
        f"FROM {view.scan(chain)} WHERE {between(after, end)}"
        for chain in filter(None, chains)
    ]
    latest = f"SELECT max(seq), min(seq), txn FROM ({quoting.union(selects)}) GROUP BY txn ORDER BY 1 DESC LIMIT 1"
    found = [(c.seq, c.seq, c.txn) for c in source.schema_changes if after < c.seq <= end]
    _, first, txn = max([*found, *(view.fetch(latest) if selects else ())], key=itemgetter(0), default=(0, end, ""))
    return (int(first) - 1, end), txn or ""


def _lives(view: View, scope: Scope, names: set[str]) -> Iterator[Life]:
    """A name means the tables that bore it during the changes, and the one that bears it now."""
    bearers = (bearer for name in sorted(names) for bearer in view.named[name] if bearer[0].source is scope.source)
    yield from dict.fromkeys(life for life, v in bearers if v.end == NEVER or scope.overlaps(v.start, v.end - 1))


def _targets(view: View, scope: Scope) -> list[Target]:
    changed = [life for life in scope.asked if _has_changes(view, scope, life)]
    roots, asked = set(changed), set(scope.asked)
    reached = [life for life in _lives(view, scope, set(view.named)) if roots & _ancestors(life, set())]
    lives = sorted(dict.fromkeys(changed + reached), key=lambda life: len(_ancestors(life, set(), view) - {life}))
    return [Target(life, life in asked) for life in lives]


def _ancestors(life: Life, found: set[Life], view: View | None = None) -> set[Life]:
    """The tables whose cascades are derived into this one and, given a view, all that it is known to refer to."""
    endings = tuple(f".{name.rpartition('.')[2]}" for name in life.versions[-1].parents)
    named = (
        {each[-1][0] for name, each in view.named.items() if f".{name}".endswith(endings)}
        if view and endings
        else set()
    )
    for parent in {*life.parents.values(), *named} - found:
        found.add(parent)
        _ancestors(parent, found, view)
    return found


def _has_changes(view: View, scope: Scope, life: Life) -> bool:
    segments = (segment for version in life.versions for segment in view.segments_of(life.source, version))
    logged = any(scope.overlaps(s.first, s.last) and set(s.ops) != {"snapshot"} for s in segments)
    emptied = any(scope.overlaps(seq, seq) for seq in truncations(life))
    return logged or emptied or any(_has_changes_above(view, scope, life))


def _has_changes_above(view: View, scope: Scope, life: Life) -> Iterator[bool]:
    for parent in _ancestors(life, set()):
        for version in parent.versions:
            yield any(s.cascading and scope.overlaps(s.first, s.last) for s in view.segments_of(life.source, version))


def truncations(life: Life) -> list[int]:
    table_id = life.versions[0].table_id
    return [c.seq for c in life.source.schema_changes if c.table_id == table_id and c.kind == "truncate"]
