"""The Time travel view: the table as it was."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from cdckit.model.points import Point
from cdckit.query.analyses.tallies import WRITES
from cdckit.query.as_of import changes_to_replay
from cdckit.query.fronts import fronts_of_state
from cdckit.widgets.cells import Presenter, Record
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Quiet, Words, button, row, show, styled, text_box
from cdckit.widgets.reads import Read
from cdckit.widgets.steps import Steps, point_of
from cdckit.widgets.toolbar import as_text

if TYPE_CHECKING:
    from cdckit.api import Store

_PAGE_ROWS, _MOST_REPLAYED = 12, 2_000_000


class TimeTravel(Panel):
    """The slider has a stop after each of the table's transactions in the range. Any point can be typed."""

    def __init__(self, store: "Store", table: str | None = None, *, at: Point | None = None, **options: Any) -> None:
        self._at, self._quiet = as_text(at) or None, Quiet()
        self._scope: object = None
        super().__init__(store, table, **options)

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        self.slider = styled(widgets.IntSlider(readout=False, continuous_update=False, tooltip="Transaction"), "slider")
        self.slider.observe(lambda _: self._slid(), "value")
        self.previous = button("Previous", lambda: self._step(-1), "step-backward", "The previous transaction")
        self.next = button("Next", lambda: self._step(1), "step-forward", "The next transaction")
        self.at_box = text_box("At", "a time or a position", self._typed)
        self.heading, self.step, self.grid = Words("heading"), Words("counts"), self._grid(_PAGE_ROWS, filterable=True)
        slow = Words("note", "Each move replays a long history. Checkpoints make it quick, and take disk space.")
        self.advice = row(slow, button("Optimize", self._optimize, tooltip="Runs store.optimize()"))
        return [row(self.previous, self.slider, self.next, self.at_box)], [
            row(self.heading, self.step),
            self.grid,
            self.advice,
        ]

    def go_to(self, point: Point | None) -> None:
        self._at, self._scope = as_text(point) or None, None
        if self.app:
            self.app.open_view(self)
        else:
            self.reload()

    def _load(self) -> None:
        self.slider.disabled = self.previous.disabled = self.next.disabled = True  # until there are steps to take
        table, (since, until) = self._table, self.toolbar.span.values()
        if self._scope not in (None, (table.name, since, until)):
            self._at = None  # it was a point of another table or range
        self._scope, self._steps = (table.name, since, until), Steps(table, since, until)
        with self._quiet():
            self.at_box.value = self._at or ""
        count = self._steps.total
        step = Steps(table, since, self._at).total if self._at else count
        transaction = self._steps.at(step)
        self._movable = bool(point_of(transaction or self._steps.at(1)))
        with self._quiet():
            self.slider.min = 0
            self.slider.max = count
            self.slider.min, self.slider.value = min(count, int(since is None)), min(step, count)
        self._show(self._at or until, step, transaction)

    def _show(self, at: str | None, step: int, transaction: Record | None) -> None:
        def fill(read: Read) -> None:
            presenter = Presenter(partial=read.arguments["partial"])
            name = (view := table._view()).full_name(table.name)
            slow = changes_to_replay(view, name, at) > _MOST_REPLAYED

            def fronts(count: int) -> Iterable[str]:
                return fronts_of_state(view, name, at, count) if slow and not read.arguments["partial"] else ()

            empty = "The table had no rows"
            self._fill("rows", self.grid, read, presenter, order=order, empty=empty, once=slow, fronts=fronts)
            show(self.advice, slow)

        table, slider = self._table, self.slider
        slider.disabled = not self._movable
        self.previous.disabled = slider.disabled or step <= slider.min
        self.next.disabled = slider.disabled or step >= slider.max
        order = [*["_shard"] * (table.members != [table.name]), *(table.key or table.schema)]
        self._link_to_history(self.grid)
        self._partial_if_need_be(Read(table.name, "as_of", {"at": at, "partial": False}), fill)
        self._head(step, transaction)

    def _head(self, step: int, transaction: Record | None) -> None:
        if transaction is None:
            outside = "After the range" if step else "Before the range's first transaction"
            self.heading.say("", outside if step or self.slider.max else "No changes in this range")
            return self.step.say()
        when = f"{as_text(transaction['_ts'])} UTC" if transaction["_ts"] else "This feed has no timestamps."
        stuck = "" if self._movable else " With no positions either, only its last state can be shown."
        self.heading.say(when + stuck, f"After transaction {step:,} of {self.slider.max:,}")
        return self.step.count({op: transaction[f"{op}s"] for op in WRITES}, transaction["schema_change"] or "")

    def _optimize(self) -> None:
        with self._reporting():
            self.store.optimize()
            self._load()

    def _step(self, by: int) -> None:
        self.slider.value += by

    def _slid(self) -> None:
        if self._quiet.on or self.slider.disabled:
            return
        with self._reporting(), self._quiet():
            transaction = self._steps.at(self.slider.value)
            self._at = point_of(transaction) or self.toolbar.span["since"]
            self.at_box.value = self._at or ""
            self._show(self._at, self.slider.value, transaction)

    def _typed(self) -> None:
        if not self._quiet.on:
            self._at = self.at_box.value.strip() or None
            self.reload()
