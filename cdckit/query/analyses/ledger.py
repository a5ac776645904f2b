"""A table's transactions, one row each. There may be millions, so those of large files are kept ready.

A kept transaction needs no grouping unless more of it may lie elsewhere: in the next file, in another shard, in a
schema change or, where a source scatters them, anywhere.
"""

import hashlib
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model.changes import BEGAN, COMMIT, OP, POSITION, STEP, TS, TXN_NUMBER, TXN_PREFIX, from_numpy
from cdckit.model.points import OFFSET_BITS, show_position
from cdckit.model.timeline import STEPS, Notation
from cdckit.query import quoting
from cdckit.query.analyses.scope import Scope
from cdckit.query.analyses.tallies import (
    LABELS,
    WRITES,
    in_threads,
    is_inside,
    is_large,
    merged_if_short,
    row_changes,
    runs_of,
)
from cdckit.query.cells import Epoch
from cdckit.query.listings import listing
from cdckit.query.places import integers
from cdckit.query.positions import SEQ, between, position_sql, txn_sql
from cdckit.store.parquet import write_parquet
from cdckit.store.segments import TRANSACTIONS

Ranking = Literal["rows", "duration", "time"]

# Each column with whether it descends.
ORDERS: dict[str, dict[str, bool]] = {
    "rows": {"rows": True, "inserts": False},
    "duration": {"took": True, "rows": True},
    "time": {},
}

_RULES = "1"  # changing what is kept must change this, so that old files are not used
_INNER, _EDGES = "inner", "edges"
_COUNTS = ("rows", *(f"{op}s" for op in WRITES))
_TYPES = {
    **{COMMIT: "BIGINT", STEP: "BIGINT", TS: "TIMESTAMPTZ", **dict.fromkeys(_COUNTS, "BIGINT"), "last": "BIGINT"},
    **dict.fromkeys(("txn", "position", "ddl"), "VARCHAR"),
}


class Ledger:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._view, self._source = scope, scope.view, scope.source
        self._fields = frozenset().union(*(epoch.fields for _, epoch in scope.parts))
        self._span = between(scope.after, scope.through)

    def select(self, rank: str, limit: int | None = None, offset: int = 0, *, where: str = "true") -> str:
        return self._shown(f"FROM ({self._rows}) WHERE {where}", rank, limit, offset)

    def last(self, count: int, rank: str = "time", offset: int = 0, *, where: str = "true") -> str:
        """The last few in that order, which spares sorting those before them."""
        rows = (
            f"FROM ({self._rows}) WHERE {where} ORDER BY {_order(rank, backwards=True)} LIMIT {count} OFFSET {offset}"
        )
        return self._shown(f"FROM ({rows})", rank)

    def count(self) -> int:
        return int(self._view.fetch(f"SELECT count(*) FROM ({self._rows})")[0][0])

    def nth(self, index: int) -> str:
        """In commit order, from 0."""
        commit = self._commits[index] if index < len(self._commits) else -1
        earlier = int(self._commits.searchsorted(commit))
        return self.select("time", 1, index - earlier, where=f"{COMMIT} = {commit}")

    @cached_property
    def _commits(self) -> NDArray[Any]:
        commits = self._view.arrow(f"SELECT {COMMIT} FROM ({self._rows})")[0]
        return np.sort(np.concatenate([np.empty(0, np.int64), *map(integers, commits.chunks)]))

    def _shown(self, rows: str, rank: str, limit: int | None = None, offset: int = 0) -> str:
        counts = ", ".join(f"{name}::BIGINT AS {name}" for name in _COUNTS)
        txn, position = txn_sql(self._source, self._fields), position_sql(self._source, self._fields)
        labelled = f"CASE WHEN labelled THEN txn ELSE {txn} END AS _txn"
        return (
            f"SELECT {TS}, {counts}, to_microseconds(took) AS duration, ddl AS schema_change, {labelled}, "
            f"CASE WHEN labelled THEN position ELSE {position} END AS _position, {SEQ} AS _seq "
            f"FROM ({rows} ORDER BY {_order(rank)} {'' if limit is None else f'LIMIT {limit} OFFSET {offset}'})"
        )

    def keep(self) -> list[str]:
        """Make the entries that are missing, and return the names of all."""
        return in_threads(self._view, self._kept, self._runs[0])

    def unprepared(self) -> int:
        """How many changes the first query has to group before it can answer."""
        runs = (run for run in self._runs[0] if not self._view.cache.find(self._name(run)[0], bool))
        return sum(segment.rows for run in runs for segment in run.segments)

    @cached_property
    def _runs(self) -> tuple[list[Epoch], list[Epoch]]:
        """Those whose transactions are kept, and the rest."""
        scope, kept, others = self._scope, [], []
        for _, epoch in scope.parts:
            rest = []
            for run in runs_of(scope, epoch):
                if is_large(run) and (not self._source.scattered or is_inside(scope, run)):
                    kept.append(run)
                else:
                    rest += run.segments
            others += [replace(epoch, segments=rest)] if rest else []
        return kept, others

    @cached_property
    def _rows(self) -> str:
        scope, view, scattered, (kept, others) = self._scope, self._view, self._source.scattered, self._runs
        pieces = [self._of(run, self._span) for run in merged_if_short(view, others)]
        whole: list[str] = []
        if names := self.keep():
            differ = len({run.fields & set(LABELS) for run in kept}) > 1
            files = (view.read(*(view.cache.path(n, part) for n in names), differ=differ) for part in (_INNER, _EDGES))
            inner, edges = (f"FROM {file} WHERE {self._span}" for file in files)
            pieces.append(edges)
            (pieces if scattered or len({shard for shard, _ in scope.parts}) > 1 else whole).append(inner)
        types = {TXN_PREFIX: "VARCHAR", TXN_NUMBER: "BIGINT", POSITION: "VARCHAR", "took": "BIGINT"}
        blank = f"SELECT {', '.join(f'NULL::{type} AS {name}' for name, type in types.items())} WHERE false"
        return quoting.union([self._joined(quoting.union([blank, *pieces]) if pieces else None), *whole, blank])

    def _joined(self, pieces: str | None) -> str:
        """A TRUNCATE counts as a transaction of no rows."""
        source, ddl = self._source, []
        for change in self._scope.schema_changes:
            commit, step = divmod(change.seq - change.seq % source.unit, STEPS)
            position = change.position if source.notation == Notation.LISTED else show_position(source, change.seq)
            ddl.append((commit, step, change.ts, 0, 0, 0, 0, commit, change.txn, position, change.kind))
        selects = [listing(_TYPES, ddl)]
        if pieces:
            labels = f"{txn_sql(source, self._fields)} AS txn, {position_sql(source, self._fields)} AS position"
            at_end = f"SELECT * REPLACE (last AS {COMMIT}), {COMMIT} AS first FROM ({pieces})"
            selects.append(f"SELECT * REPLACE (first AS {COMMIT}) FROM (SELECT *, {labels} FROM ({at_end}))")
        places = sorted((row[0], row[0]) for row in ddl)
        selects[0] = self._timed(selects[0], places)
        # A scattered transaction has a commit for each change. Its id holds them together, but may be used again.
        same = f"txn, {COMMIT} >> {OFFSET_BITS}" if source.scattered else f"{COMMIT}, {STEP}"
        return (
            f"SELECT min({COMMIT}) AS {COMMIT}, min({STEP}) AS {STEP}, max({TS}) AS {TS}, max(took) AS took, "
            f"{', '.join(f'sum({name})::BIGINT AS {name}' for name in _COUNTS)}, max(txn) AS txn, true AS labelled, "
            f"arg_max(position, last) AS position, max(ddl) AS ddl FROM ({quoting.union(selects)}) GROUP BY {same}"
        )

    def _of(self, run: Epoch, where: str = "true") -> str:
        counts = ["count(*) AS rows", *(f"count_if({OP} = '{op}')::BIGINT AS {op}s" for op in WRITES)]
        ids = [name for name in (TXN_PREFIX, TXN_NUMBER) if name in run.fields]
        labels = [f"any_value({name}) AS {name}" for name in ids]
        labels += [f"arg_max({POSITION}, {COMMIT}) AS {POSITION}"] * (POSITION in run.fields)
        same = f"{COMMIT}, {STEP}"
        if self._source.scattered:
            same = f"{txn_sql(self._source, run.fields)}, {COMMIT} >> {OFFSET_BITS}"
        grouped = (
            f"SELECT min({COMMIT}) AS {COMMIT}, min({STEP}) AS {STEP}, max({TS}) AS {TS}, max({COMMIT}) AS last, "
            f"{', '.join(counts + labels)} FROM ({row_changes(self._scope, run, where=where)}) GROUP BY {same}"
        )
        return self._timed(grouped, [(segment.first // STEPS, segment.last // STEPS) for segment in run.segments])

    def _timed(self, rows: str, stretches: list[tuple[int, int]]) -> str:
        """Add how long each took, which only the source's own list of transactions tells."""
        listed = [
            segment
            for segment in self._view.segments(self._source, TRANSACTIONS)
            if BEGAN in segment.fields
            and any(segment.first // STEPS <= last and segment.last // STEPS >= first for first, last in stretches)
        ]
        if not listed:
            return f"SELECT *, NULL::BIGINT AS took FROM ({rows})"
        within = f"{COMMIT} BETWEEN {stretches[0][0]} AND {stretches[-1][1]}"
        starts = f"SELECT {COMMIT}, min({BEGAN}) AS {BEGAN} FROM {self._view.scan(listed)} WHERE {within} GROUP BY ALL"
        took = f"epoch_us({TS}) - epoch_us(CASE WHEN {BEGAN} > {TS} THEN {TS} ELSE {BEGAN} END) AS took"
        return f"SELECT * EXCLUDE ({BEGAN}), {took} FROM ({rows}) LEFT JOIN ({starts}) USING ({COMMIT})"

    def _name(self, run: Epoch) -> tuple[str, list[int]]:
        """Of its entry, with the commits that may go on elsewhere."""
        first, last = run.segments[0], run.segments[-1]
        ddl = (c.seq for c in self._source.schema_changes if first.first <= c.seq <= last.last)
        edges = sorted({seq // STEPS for seq in (first.first, last.last, *ddl)})
        digest = hashlib.sha256(f"{last.digest}{edges}".encode()).hexdigest()[:24]
        return f"ledger{_RULES}{first.digest}-{digest}", edges

    def _kept(self, run: Epoch) -> str:
        view, (name, edges) = self._view, self._name(run)
        if not view.cache.find(name, bool):
            rows = view.arrow(f"{self._of(run)} ORDER BY {COMMIT}")
            at_edge = np.isin(integers(rows[COMMIT].combine_chunks()), edges)
            parts = {_INNER: _only(rows, ~at_edge), _EDGES: _only(rows, at_edge)}
            with view.catalog.reporting_failures():
                view.cache.add(name, {part: partial(write_parquet, each) for part, each in parts.items()}, lambda: True)
        return name


def _only(rows: pa.Table, wanted: NDArray[np.bool_]) -> pa.Table:
    return rows.take(from_numpy(np.flatnonzero(wanted), pa.int64()))


def _order(rank: str, *, backwards: bool = False) -> str:
    columns = ORDERS[rank] | {COMMIT: False, STEP: False}
    nulls = "FIRST" if backwards else "LAST"
    return ", ".join(f"{name} {'DESC' if down != backwards else 'ASC'} NULLS {nulls}" for name, down in columns.items())
