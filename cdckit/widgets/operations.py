"""The Operations view: from the timeline to a transaction to its rows."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cdckit import charts
from cdckit.model.points import EPOCH
from cdckit.model.summary import counted
from cdckit.model.timeline import STEPS
from cdckit.query import quoting
from cdckit.widgets.cells import Changes, Figures, Record, typeable
from cdckit.widgets.figure import Figure
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Quiet, Words, button, choice, column, row, show
from cdckit.widgets.reads import Read
from cdckit.widgets.steps import Steps, point_of
from cdckit.widgets.toolbar import as_text, as_time

_RANKS = {"Largest transactions": "rows", "Longest": "duration", "In order": "time"}
_HOT, _IDLE = "Hot keys", "Changed nothing"
_LIST_ROWS, _DETAIL_ROWS, _LONGEST_SQL = 5, 12, 2000


class Operations(Panel):
    """A stacked timeline to brush, the transactions in the range, and the rows of the one that is clicked."""

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        self.totals, self.timeline = Words("counts"), Figure(self.brush)
        self.listing = choice([*_RANKS, _HOT, _IDLE], self._relist)
        self.list, self.rows = self._grid(_LIST_ROWS), self._grid(_DETAIL_ROWS)
        self.heading, self.statement, self.awaited = Words("heading"), Words("code"), Words("note")
        self.tables, self._quiet = choice([], self._other_table), Quiet()
        self._before: str | None = None
        self._after: str | None = None
        self._links = row(
            button("Table before", lambda: self._travel(self._before), "step-backward"),
            button("Table after", lambda: self._travel(self._after), "step-forward"),
        )
        self._detail = column(row(self.heading, self._links), self.statement, self.tables, self.rows)
        self._detail.add_class("cdc-detail")
        return [], [self.totals, self.timeline, self.listing, self.awaited, self.list, self._detail]

    def brush(self, start: float, end: float) -> None:
        """Zoom to Unix milliseconds, rounded outwards to times that are easy to read, and not to expired ones."""
        unit = next(size for size in (60_000, 1000, 1) if end - start >= 30 * size or size == 1)
        ends = math.floor(start / unit), math.ceil(end / unit)
        horizon = self._table._view().source_of(self._table.name).horizon
        micros = [unit * count * 1000 for count in ends]
        micros = [max(each, horizon.ts) for each in micros] if horizon and horizon.ts else micros
        self.toolbar.zoom(*(EPOCH + dt.timedelta(microseconds=each) for each in micros))

    def _load(self) -> None:
        operations = self._run("timeline", self._read("operations")).arrow()
        totals = Counter[str]()
        for bucket in operations.to_pylist():
            totals.update({bucket["_op"]: bucket["rows"], "unchanged": bucket["unchanged"]})
        notes = [f"{counted(totals['unchanged'], 'update')} changed nothing."] if totals["unchanged"] else []
        notes += ["Drag across the chart to zoom."] * (operations["bucket_start"].null_count < len(operations))
        self.totals.count(totals, " ".join(notes))
        coverage = self.store.coverage()
        self._warn_of_gaps(coverage)
        marks = charts.marks_of(self._table.members, self.store.schema_changes(), coverage)
        since, until = map(as_time, self.toolbar.span.values())
        chart = charts.operations_timeline(operations, marks, since=since, until=until, brush=True, legend=False)
        self.timeline.draw(chart)
        self._list()

    def _relist(self) -> None:
        with self._reporting():
            self._list()

    def _list(self) -> None:
        self._shown = {name: shown for name, shown in self._shown.items() if name == "timeline"}
        show(self._detail, False)
        self._await_list(False)
        if self.listing.value == _HOT:
            key = self._table.key
            self.list.on_click = self._open_hot_key if self.app else None
            empty = "No writes in this range" if key else "This table has no key"
            self._fill(
                "hot_keys", self.list, self._read("hot_keys"), Figures(verbatim=len(key)), empty=empty, once=True
            )
        elif self.listing.value == _IDLE:
            self._link_to_history(self.list)
            empty = "Every update in this range changed something"
            self._fill("updates", self.list, self._read("noop_updates"), Changes(), order=["_seq"], empty=empty)
        else:
            self.list.on_click = self._open
            rank, empty = _RANKS[self.listing.value], "No transactions in this range"
            read, (since, until) = self._read("top_transactions", rank=rank, top=None), self.toolbar.span.values()
            pages = Steps(self._table, since, until, rank)

            def fill() -> None:
                self._fill("transactions", self.list, read, Figures("_seq"), empty=empty, pages=pages)
                self._await_list(False)

            if pages.slow_to_begin:
                self._await_list(True)
                self._afterwards = fill
            else:
                fill()

    def _await_list(self, waiting: bool) -> None:
        self.awaited.say("Listing the transactions…" * waiting)
        show(self.list, not waiting)

    def _open(self, transaction: Record) -> None:
        with self._reporting(), self._quiet():
            table, self._opened = self._table, transaction
            self._before, self._after = point_of(Steps(table).before(transaction["_seq"])), point_of(transaction)
            tables, sql = self._whole(transaction)
            when = f"{as_text(transaction['_ts'])} UTC" if transaction["_ts"] else ""
            self.heading.say(when, f"Transaction {transaction['_txn'] or ''}".strip())
            self.statement.say(sql[:_LONGEST_SQL] + "…" * (len(sql) > _LONGEST_SQL))
            self.tables.options = [table.name, *(name for name in tables if name not in table.members)]
            self.tables.value = table.name
            self._show_rows()
            self._links.children[0].disabled = self._before is None
            show(self._links, self.app and self._after)
            show(self.tables, len(self.tables.options) > 1)
            show(self._detail, True)

    def _other_table(self) -> None:
        if not self._quiet.on:
            with self._reporting():
                self._show_rows()

    def _show_rows(self) -> None:
        name, before, after = self.tables.value, self._before, self._after
        self._link_to_history(self.rows)
        if name != self.toolbar.table:
            before, self.rows.on_click = Steps(self.store.table(name), None, after).before_last(), None
        # Where no point names the transaction, only its place in the order does.
        where = () if after else (f"_seq - _seq % {STEPS} = {self._opened['_seq']}",)
        read = Read(name, "changes", {"since": before if after else None, "until": after}, where)
        self._fill("rows", self.rows, read, Changes("_ts", "_txn"), order=["_seq"], empty="It changed no rows")

    def _whole(self, transaction: Record) -> tuple[list[str], str]:
        """Its tables and SQL text, which only the source's list of transactions has."""
        if not self._after:
            return [], ""
        ours = f'"table" = {quoting.text(self.toolbar.table)}'
        [(source,)] = self.store.tables().relation.filter(ours).project("source").fetchall() or [(None,)]
        since = transaction["_ts"] - dt.timedelta.resolution if transaction["_ts"] else self._before
        listed = self.store.transactions(since, self._after, source)
        found = listed.relation.filter(f"_txn = {quoting.text(transaction['_txn'])}").project("tables, sql").fetchall()
        [(tables, sql)] = found[-1:] or [([], None)]
        return tables, sql or ""

    def _open_hot_key(self, record: Record) -> None:
        assert self.app
        self.app.row_history.show_row(tuple(map(typeable, list(record.values())[: len(self._table.key)])))

    def _travel(self, point: str | None) -> None:
        assert self.app
        self.app.time_travel.go_to(point)
