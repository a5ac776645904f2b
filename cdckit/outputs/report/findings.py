"""The tables of a report. The page and the workbook show the same ones."""

import datetime as dt
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyRelation

from cdckit.model.errors import BadQuery
from cdckit.model.points import Point
from cdckit.model.progress import progress_bar
from cdckit.query import listings, quoting
from cdckit.query.analyses.families import families
from cdckit.query.analyses.operations import operations
from cdckit.query.analyses.scope import Scope
from cdckit.query.coverage import coverage
from cdckit.query.cuts import span_between
from cdckit.query.listings import listing
from cdckit.query.transactions import transactions
from cdckit.query.view import View

LARGEST = 10

_LONGEST_SQL = 2000  # characters
_COUNTS = {"inserts": "insert", "updates": "update", "deletes": "delete", "truncates": "truncate"}
_FAMILY_TYPES = {
    **dict.fromkeys(("table", "family", "columns"), "VARCHAR"),
    **dict.fromkeys(("writes", "inserts", "updates", "deletes", "rows_touched", "bytes"), "BIGINT"),
}
_TIMELINE_TYPES = {"table": "VARCHAR", "start": "TIMESTAMPTZ", "end": "TIMESTAMPTZ", "operation": "VARCHAR"}


class Findings:
    def __init__(self, view: View, since: Point | None, until: Point | None) -> None:
        for source in view.contents.sources.values():
            after, through = span_between(view, source, since, until)
            if through < after:
                raise BadQuery(f"until ({until}) comes before since ({since}). Swap them.")
        self.view, self.since, self.until = view, since, until

    def ask(self, question: Callable[..., str], *table: str, **options: Any) -> pa.Table:
        return self.view.arrow(question(self.view, *table, self.since, self.until, **options))

    @cached_property
    def timelines(self) -> dict[str, pa.Table]:
        """`operations()` of each table that changed, the busiest first. They share one width of bucket."""
        scopes = [Scope(self.view, name, self.since, self.until) for name in self.view.tables]
        changed = [scope for scope in scopes if scope.parts or scope.schema_changes]
        bucket = dt.timedelta(microseconds=max((scope.bucket_width(None) for scope in changed), default=1))
        found = {}
        with progress_bar("report", len(changed), " tables") as advance:
            for scope in changed:
                found[scope.table] = self.ask(operations, scope.table, bucket=bucket)
                advance(1)
        busiest = sorted(found, key=lambda name: -sum(found[name]["rows"].to_pylist()))
        return {name: found[name] for name in busiest if len(found[name])}

    @cached_property
    def summary(self) -> DuckDBPyRelation:
        sums = f"sum({') + sum('.join(_COUNTS)})"
        [(changes,)] = self.operations.aggregate(f"coalesce({sums}, 0)").fetchall()
        [(count, first, last)] = self._transactions.aggregate("any_value(total), min(first), max(last)").fetchall()
        [(doubted,)] = self.coverage.filter("status = 'incomplete'").aggregate('count(DISTINCT "table")').fetchall()
        counts = {
            **{"row_changes": int(changes), "transactions": count or 0, "tables_changed": len(self.timelines)},
            **{"schema_changes": len(self.schema_changes), "incomplete_tables": doubted},
        }
        points = {name: None if point is None else str(point) for name, point in self._points.items()}
        types = {**dict.fromkeys(("store", *points), "VARCHAR"), "first": "TIMESTAMPTZ", "last": "TIMESTAMPTZ"}
        row = (self.view.catalog.folder.name, *points.values(), first, last, *counts.values())
        return self.view.relation(listing(types | dict.fromkeys(counts, "BIGINT"), [row]))

    @property
    def _points(self) -> dict[str, Point | None]:
        return {"since": self.since, "until": self.until}

    @cached_property
    def coverage(self) -> DuckDBPyRelation:
        """Of the whole log, since a gap before the report's stretch bears on it too."""
        columns = '"table", status, start, "end", start_position, end_position, cause, remedy'
        return self.view.relation(coverage(self.view)).project(columns)

    @cached_property
    def timeline(self) -> DuckDBPyRelation:
        rows = [
            (name, *row)
            for name, found in self.timelines.items()
            for row in zip(
                *(found[column].cast(pa.int64()).to_pylist() for column in ("bucket_start", "bucket_end")),
                *(found[column].to_pylist() for column in ("_op", "rows")),
                strict=True,
            )
        ]
        return self.view.relation(listing(_TIMELINE_TYPES | {"rows": "BIGINT"}, rows))

    @cached_property
    def operations(self) -> DuckDBPyRelation:
        kinds = {name: f"= '{op}'" for name, op in _COUNTS.items()} | {"rows_copied": f"NOT IN {(*_COUNTS.values(),)}"}
        sums = (f"coalesce(sum(rows) FILTER (operation {test}), 0)::BIGINT AS {name}" for name, test in kinds.items())
        totals = self.timeline.aggregate(f'"table", {", ".join(sums)}', '"table"')
        return totals.order(f'{" + ".join(kinds)} DESC, "table"')

    @cached_property
    def families(self) -> DuckDBPyRelation:
        rows = []
        for name in self.timelines:
            for family in self.ask(families, name).to_pylist():
                shown = family | {"table": name, "columns": ", ".join(family["columns"])}
                rows.append([shown[column] for column in _FAMILY_TYPES])
        return self.view.relation(listing(_FAMILY_TYPES, rows))

    @cached_property
    def _transactions(self) -> DuckDBPyRelation:
        """The largest, each with figures about them all, so that one pass gives both."""
        every = f"FROM ({transactions(self.view, self.since, self.until)}) WHERE rows > snapshot_rows"
        about = "count(*) AS total, epoch_us(min(_ts)) AS first, epoch_us(max(_ts)) AS last"
        largest = f"FROM every ORDER BY rows DESC, _ts, _position LIMIT {LARGEST}"
        found = self.view.arrow(f"WITH every AS ({every}) FROM ({largest}), (SELECT {about} FROM every)")
        return self.view.from_arrow(found)

    @cached_property
    def largest_transactions(self) -> DuckDBPyRelation:
        columns = "_ts AS committed, rows, inserts, updates, deletes, array_to_string(tables, ', ') AS tables"
        ordered = self._transactions.order("rows DESC, _ts, _position")
        return ordered.project(f"{columns}, _txn AS transaction, _position AS position, {_shortened('sql')}")

    @cached_property
    def schema_changes(self) -> DuckDBPyRelation:
        found = self.view.relation(listings.schema_changes(self.view, self.since, self.until))
        return found.project(f'_ts AS committed, "table", kind, _position AS position, {_shortened("statement")}')

    def sheets(self) -> Iterator[tuple[str, DuckDBPyRelation]]:
        yield "Summary", self.summary
        yield "Coverage", self.coverage
        yield "Operations", self.operations
        yield "Operations over time", self.timeline
        yield "Families", self.families
        yield "Largest transactions", self.largest_transactions
        yield "Schema changes", self.schema_changes


def _shortened(column: str) -> str:
    name = quoting.name(column)
    return (
        f"CASE WHEN length({name}) > {_LONGEST_SQL} THEN left({name}, {_LONGEST_SQL}) || '…' ELSE {name} END AS {name}"
    )
