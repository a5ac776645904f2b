"""The app: every view, under one table picker and one range."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import ipywidgets as widgets

from cdckit.model.points import Point
from cdckit.query.result import Result
from cdckit.widgets.diff import Diff
from cdckit.widgets.families import Families
from cdckit.widgets.operations import Operations
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Quiet, choice, show, styled
from cdckit.widgets.row_history import RowHistory
from cdckit.widgets.time_travel import TimeTravel
from cdckit.widgets.toolbar import Toolbar

if TYPE_CHECKING:
    from cdckit.api import Store

_TABS = {"Operations": Operations, "Families": Families, "Time travel": TimeTravel, "Diff": Diff}
_TABS["Row history"] = RowHistory

_View = TypeVar("_View", bound=Panel)


class Explorer(widgets.VBox):  # type: ignore[misc]
    """A view is made when it is first wanted, and runs queries only while it is the one on screen."""

    def __init__(
        self, store: "Store", table: str | None = None, since: Point | None = None, until: Point | None = None
    ) -> None:
        self.store, self._quiet = store, Quiet()
        self.toolbar = Toolbar(store, table, since, until)
        self.tabs = choice(list(_TABS), self._switch, "tabs")
        self._views: dict[type[Panel], Panel] = {}
        self._current: set[Panel] = set()  # those that show the toolbar's table and range
        super().__init__([self.toolbar, self.tabs])
        styled(self, "column", "app")
        self.toolbar.listeners.append(self._follow_toolbar)
        self._switch()

    @property
    def view(self) -> Panel:
        """The one on screen."""
        return self._made(_TABS[self.tabs.value])

    @property
    def result(self) -> Result:
        return self.view.result

    @property
    def code(self) -> str:
        return self.view.code

    @cached_property
    def time_travel(self) -> TimeTravel:
        return self._made(TimeTravel)

    @cached_property
    def row_history(self) -> RowHistory:
        return self._made(RowHistory)

    def open_view(self, view: Panel) -> None:
        """Bring a view to the front, loaded anew."""
        self._current.discard(view)
        with self._quiet():
            self.tabs.value = next(label for label, kind in _TABS.items() if kind is type(view))
        self._switch()

    def _made(self, kind: type[_View]) -> _View:
        if kind not in self._views:
            self._views[kind] = kind(self.store, app=self)
            show(self._views[kind], False)
            self.children = [self.toolbar, self.tabs, *self._views.values()]
        return self._views[kind]

    def _follow_toolbar(self) -> None:
        self._current.clear()
        self._switch()

    def _switch(self) -> None:
        if self._quiet.on:
            return
        front = self.view
        if front not in self._current:
            front.reload()
            self._current.add(front)
        for view in self._views.values():
            show(view, view is front)
