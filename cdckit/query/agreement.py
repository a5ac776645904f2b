"""Find the changes whose before-image is not the row that the changes before them left."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from cdckit.model import changes as model
from cdckit.model.changes import CELLS, CHANGED, NO_CASCADE, OP, ORIGIN, SAME, TS
from cdckit.model.schema import Column, Inherited, Version
from cdckit.model.timeline import NEVER
from cdckit.query import quoting
from cdckit.query.cells import Carrier, Cell, Epoch, Row, Rows, carriers, identity, named, select_as, state_is
from cdckit.query.positions import SEQ, position_sql, txn_sql
from cdckit.query.resolved import epochs_of
from cdckit.query.state import state
from cdckit.query.view import Life, View

_TURN = f"{SEQ}::HUGEINT"
_LONGEST_SHOWN = 60


@dataclass(frozen=True)
class Disagreement:
    """The first in a table."""

    count: int  # of all
    seq: int
    op: str
    ts: int | None
    txn: str | None
    position: str | None
    problem: str


def first_disagreement(view: View, life: Life) -> Disagreement | None:
    found = [
        Disagreement(count, int(seq), *rest)
        for version in life.generation_ends()
        for sql in _queries(view, life, epochs_of(view, life, version))
        for count, seq, *rest in view.fetch(
            f"SELECT count(*) OVER (), seq, op, ts, txn, position, problem FROM ({sql}) ORDER BY seq LIMIT 1"
        )
    ]
    return replace(found[0], count=sum(each.count for each in found)) if found else None


def _queries(view: View, life: Life, epochs: list[Epoch]) -> Iterator[str]:
    """One for each run of versions that only add columns."""
    starts = [0, *(n for n, (a, b) in enumerate(pairwise(epochs), 1) if not _only_adds(a.version, b.version))]
    for start, stop in pairwise([*starts, len(epochs)]):
        stage = _Stage(view, life, epochs, start, stop)
        if stage.sent and stage.version.visible:
            yield from stage.by_key() if stage.version.key else stage.by_count()


def _only_adds(earlier: Version, later: Version) -> bool:
    kept = {(c.id, c.type) for c in later.columns if c.inherited == Inherited.KEPT and not c.reordered}
    return earlier.key == later.key and all((column.id, column.type) in kept for column in earlier.columns)


class _Stage:
    def __init__(self, view: View, life: Life, epochs: list[Epoch], start: int, stop: int) -> None:
        self._view, self._life, self._source = view, life, life.source
        versions = [epoch.version for epoch in epochs[start:stop]]
        self.version, self._start, carry = versions[-1], versions[0].start, carriers(versions)
        self._resolved = [pair for pair in zip(epochs[start:stop], carry, strict=True) if pair[0].segments]
        logged = [Epoch(version, view.segments_of(life.source, version)) for version in versions]
        self.sent = [pair for pair in zip(logged, carry, strict=True) if pair[0].segments]
        self._earlier = [*epochs[:start], Epoch(versions[0], [])]
        self._carry = carry[0]
        self._dumped = any(epoch.has("snapshot") for epoch in epochs[:stop])

    def _seed(self) -> Rows:
        life, seq = self._life, self._start
        rows = state(self._view, self._earlier, NEVER, life.unseen_until(seq), complete=not life.doubts_at(seq))
        return rows.carried(self._carry)

    def _told(self, epoch: Epoch) -> str:
        txn, position = (sql(self._source, epoch.fields) for sql in (txn_sql, position_sql))
        return f"{_TURN} AS seq, {OP}::VARCHAR AS op, epoch_us({TS}) AS ts, {txn} AS txn, {position} AS position"

    def _sure(self, seq: str) -> str:
        """The condition that the log has all of the table's rows there."""
        return " AND ".join(f"{seq} NOT BETWEEN {d.start} AND {d.end - 1}" for d in self._life.doubts) or "true"

    def _is_comparable(self, column: Column) -> bool:
        """A dump rounds FLOATs, and a patched document has no true hash."""
        rounded = column.type == "FLOAT" and self._dumped
        return not (column.hidden or rounded or (column.mask and column.native.type == "json"))

    def _states(self, names: Row, seed: Rows) -> str:
        """What each change left at a key."""
        selects = [f"SELECT *, -1::HUGEINT AS turn, true AS there FROM ({seed.select(names)}) WHERE NOT stale"]
        for epoch, carry in self._resolved:
            rows = f"0 AS stale, {_TURN} AS turn, file_row_number AS tie FROM {self._view.scan(epoch.segments)}"
            selects.append(
                f"SELECT {', '.join(select_as(carry(epoch.after()), names))}, {OP} <> 'delete' AS there, {rows}"
            )
            if moved := epoch.changes_any(self.version.key):
                left = ", ".join(select_as(carry(epoch.before()), names))
                selects.append(f"SELECT {left}, false AS there, {rows} WHERE {moved}")
        if not any(ORIGIN in epoch.fields for epoch, _ in self._resolved):
            return quoting.union(selects)
        same = ", ".join([*identity(names, self.version.key), "turn"])  # several cascades of one change may reach a row
        return f"FROM ({quoting.union(selects)}) QUALIFY row_number() OVER (PARTITION BY {same} ORDER BY tie DESC) = 1"

    def by_key(self) -> Iterator[str]:
        seed, version = self._seed(), self.version
        images = [_before_image(epoch, carry) for epoch, carry in self.sent]
        names = named(
            [seed.cells, *images, *(carry(row) for e, carry in self._resolved for row in (e.after(), e.before()))]
        )
        # The messages of a row's families all have the row from before their transaction.
        turn = f"{_TURN} - {model.STEP} % {self._source.unit}" if version.families else _TURN
        imaged = f"{OP} IN ('update', 'delete') OR {OP} = 'upsert' AND contains({CELLS}, '{chr(CHANGED)}')"
        claims = quoting.union(
            f"SELECT {', '.join(select_as(image, names))}, {self._told(epoch)}, {turn} AS turn, "
            f"{f'coalesce({NO_CASCADE}, false)' if NO_CASCADE in epoch.fields else 'false'} AS may_repeat "
            f"FROM {self._view.scan(epoch.segments)} WHERE {imaged} OR {OP} = 'insert'"
            for (epoch, _), image in zip(self.sent, images, strict=True)
        )
        said, had = (_prefixed(names, side) for side in ("said", "had"))
        same = (
            f"{a} IS NOT DISTINCT FROM {b}"
            for a, b in zip(*(identity(s, version.key) for s in (said, had)), strict=True)
        )
        problems = {}
        if not self._source.assumed:  # a feed repeats itself, and deletes rows that never were
            sure, repeated = self._sure("seq"), "may_repeat AND op = 'delete' AND there NOTNULL"
            problems[f"op = 'insert' AND there AND {sure}"] = "'a row with that key was there already'"
            problems[f"op <> 'insert' AND there IS NOT TRUE AND {sure} AND NOT ({repeated})"] = (
                "'there was no such row'"
            )
        for column in filter(self._is_comparable, version.columns):
            ours, theirs = said[column.id], had[column.id]
            known = " AND ".join(f"NOT {cell.unknown}" for cell in (ours, theirs) if cell.unknown) or "true"
            words = quoting.text(f"its before-image has {column.name} = ")
            problems[f"op <> 'insert' AND there AND {known} AND {ours.value} IS DISTINCT FROM {theirs.value}"] = (
                f"concat({words}, {_shown(ours, column)}, ', but the row had ', {_shown(theirs, column)})"
            )
        unseen = [f"(seq >= {d.start} AND had.turn <= {d.unseen_until})" for d in self._life.doubts if d.unseen_until]
        skipped = [*unseen, *(f"{cell.unknown}" for column_id in version.key if (cell := said[column_id]).unknown)]
        keys = [version.columns[position] for position in version.key_positions]
        key = ", ', ', ".join(
            f"{quoting.text(f'{column.name} = ')}, {_shown(said[column.id], column)}" for column in keys
        )
        cases = " ".join(f"WHEN {condition} THEN {words}" for condition, words in problems.items())
        if cases and not any(seed.cells[column_id].unknown for column_id in version.key):
            yield (
                f"FROM (SELECT seq, op, ts, txn, position, concat('at ', {key}, ', ') || CASE {cases} END AS problem "
                f"FROM ({claims}) AS said ASOF LEFT JOIN ({self._states(names, seed)}) AS had "
                f"ON {' AND '.join(same)} AND said.turn > had.turn "
                f"WHERE ({quoting.any_of([*problems])}) AND ({' OR '.join(skipped) or 'false'}) IS NOT TRUE)"
            )

    def by_count(self) -> Iterator[str]:
        """With no key, a change must find a row that equals its before-image in every column."""
        seed = self._seed()
        sides = [(epoch, carry(epoch.after()), carry(epoch.replaced())) for epoch, carry in self._resolved]
        names = named([seed.cells, *(row for _, *rows in sides for row in rows)])
        compared = [c.id for c in self.version.columns if self._is_comparable(c) and not names[c.id].unknown]
        selects = [f"SELECT *, 1 AS delta, -1::HUGEINT AS seq FROM ({seed.select(names)})"]
        for epoch, after, before in sides:
            for row, delta, ops in ((after, 1, "NOT IN ('delete')"), (before, -1, "IN ('update', 'delete')")):
                selects.append(
                    f"SELECT {', '.join(select_as(row, names))}, {delta} AS delta, {self._told(epoch)}, "
                    f"file_row_number FROM {self._view.scan(epoch.segments)} WHERE {OP} {ops}"
                )
        groups = ", ".join(["true", *(names[column_id].value for column_id in compared)])
        window = f"PARTITION BY {groups} ORDER BY seq, file_row_number, delta ROWS UNBOUNDED PRECEDING"
        yield (
            f"SELECT *, 'no row was like its before-image' AS problem FROM ({quoting.union(selects)}) "
            f"QUALIFY sum(delta) OVER ({window}) < 0 AND delta < 0 AND {self._sure('seq')}"
        )


def _before_image(epoch: Epoch, carry: Carrier) -> Row:
    """Only what the source sent of it."""
    row = epoch.before()
    if any(segment.lacks_old for segment in epoch.segments):
        for position, column in enumerate(epoch.version.columns):
            unsent = f"NOT ({state_is(position, SAME)} OR {state_is(position, CHANGED)})"
            row[column.id] = row[column.id]._replace(unknown=f"({unsent})")
    return carry(row)


def _prefixed(names: Row, table: str) -> Row:
    return {id: Cell(f"{table}.{c.value}", *(name and f"{table}.{name}" for name in c[1:])) for id, c in names.items()}


def _shown(cell: Cell, column: Column) -> str:
    return f"coalesce(left(({quoting.shown(cell.value, column.type)})::VARCHAR, {_LONGEST_SHOWN}), 'NULL')"
