"""Which changes an undo takes back, and which of them the log cannot show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from cdckit.model.errors import BadQuery, IncompleteHistory
from cdckit.model.points import Point, is_time
from cdckit.model.schema import Column, Version
from cdckit.model.selection import Patterns, Selection
from cdckit.model.timeline import NEVER, Notation, Source
from cdckit.query import quoting
from cdckit.query.as_of import span_of
from cdckit.query.cuts import cut_at, span_between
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
        return [c for c in self.version.visible if not c.native.generated or c.id in self.version.key]

    @cached_property
    def key(self) -> list[int]:
        ids = [column.id for column in self.columns]
        return [ids.index(column_id) for column_id in self.version.key] if set(self.version.key) <= set(ids) else []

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
    targets: list[Target] = field(default_factory=list)  # parents first
    notes: list[str] = field(default_factory=list)

    @property
    def after(self) -> int:
        return min(after for after, _ in self.stretches)

    def overlaps(self, first: int, last: int) -> bool:
        return any(last > after and first <= through for after, through in self.stretches)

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
            scope.partial, scope.targets = partial, _targets(view, scope, names)
            scopes.append(scope)
    if not scopes:
        raise failures[0] if failures else BadQuery("The store has no tables. Capture a log.")
    if len(busy := [scope for scope in scopes if scope.targets]) > 1:
        labels = " and ".join(scope.source.label for scope in busy)
        raise BadQuery(f"A script runs on one server, and {labels} have changes there. Give tables (--tables).")
    scope = (busy or scopes)[0]
    _check_the_log(view, scope, names)
    return scope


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
    scope = Scope(source, [(end - source.unit, end) for end in ends], False)
    if source.notation == Notation.LISTED:
        ids, stretches = quoting.texts(map(str, txns)), []
        for segments in view.all_segments(source):
            txn = txn_sql(source, frozenset().union(*(segment.fields for segment in segments)))
            stretches += view.fetch(
                f"SELECT {txn}, min({SEQ}) - 1, max({SEQ}) FROM {view.scan(segments)} WHERE {txn} IN {ids} GROUP BY ALL"
            )
        if {txn for txn, _, _ in stretches} == set(map(str, txns)):
            scope.stretches = [(int(after), int(through)) for _, after, through in stretches]
            scope.transactions = list(map(str, txns))
    return scope


def _lives(view: View, scope: Scope, names: set[str]) -> Iterator[Life]:
    """A name means the tables that bore it during the changes, and the one that bears it now."""
    bearers = (bearer for name in sorted(names) for bearer in view.named[name] if bearer[0].source is scope.source)
    yield from dict.fromkeys(life for life, v in bearers if v.end == NEVER or scope.overlaps(v.start, v.end - 1))


def _targets(view: View, scope: Scope, names: set[str]) -> list[Target]:
    asked = list(_lives(view, scope, names))
    changed = [life for life in asked if _has_changes(view, scope, life)]
    reached = [life for life in _lives(view, scope, set(view.named)) if set(changed) & _ancestors(life, set())]
    lives = sorted(dict.fromkeys(changed + reached), key=lambda life: len(_ancestors(life, set()) - {life}))
    return [Target(life, life in asked) for life in lives]


def _ancestors(life: Life, found: set[Life]) -> set[Life]:
    for parent in set(life.parents.values()) - found:
        found.add(parent)
        _ancestors(parent, found)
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


def _check_the_log(view: View, scope: Scope, names: set[str]) -> None:
    source, lives = scope.source, dict.fromkeys([*_lives(view, scope, names), *(t.life for t in scope.targets)])
    log_start = source.spans[0].start if source.spans else 0
    for life in lives:
        name = life.versions[-1].name
        for doubt in life.doubts:
            unseen = doubt.start, max(doubt.start, doubt.unseen_until)
            if unseen[1] <= log_start:
                if scope.after <= 0 < log_start:
                    scope.note(f"The log begins after that point, so earlier changes to {name} are not undone.")
            elif scope.overlaps(*unseen):
                scope.lacks(name, f"{doubt.cause} ({span_of(source, doubt)})", doubt.remedy)
            elif doubt.start > scope.after and any(target.life is life for target in scope.targets):
                scope.note(f"Later edits of {name} may be missing from the conflicts: {doubt.cause}.")
    ids = {life.versions[0].table_id for life in lives}
    for change in source.schema_changes:
        if change.table_id in ids and change.kind != "truncate" and scope.overlaps(change.seq, change.seq):
            scope.note(f"Schema changes are not undone: {change.kind} of {change.table}.")
