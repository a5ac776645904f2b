"""What every view has: a toolbar, a banner for what went wrong, a body, and the footer."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import ipywidgets as widgets

from cdckit.model.errors import BadQuery, Error, IncompleteHistory
from cdckit.model.points import Point
from cdckit.query.engine import reporting_failures
from cdckit.query.result import Result
from cdckit.widgets.cells import Presenter, Record, key_in
from cdckit.widgets.footer import Footer, Shown
from cdckit.widgets.grid import DataGrid
from cdckit.widgets.parts import Words, column, show, styled
from cdckit.widgets.reads import Read
from cdckit.widgets.toolbar import Toolbar, as_text, as_time

if TYPE_CHECKING:
    from cdckit.api import Store, Table
    from cdckit.widgets.explorer import Explorer


class _Drawn(NamedTuple):
    read: Read
    result: Result


class Panel(widgets.VBox):  # type: ignore[misc]
    def __init__(
        self,
        store: "Store",
        table: str | None = None,
        since: Point | None = None,
        until: Point | None = None,
        *,
        app: "Explorer | None" = None,
    ) -> None:
        """In an `app`, the toolbar is the app's, and the app says when to load."""
        super().__init__()
        self.store, self.app = store, app
        self.toolbar: Toolbar = app.toolbar if app else Toolbar(store, table, since, until)
        self.error, self.banner, self.footer = Words("error"), Words("banner"), Footer(store)
        self._shown: dict[str, Shown] = {}
        self._main: str | None = None
        self._afterwards: Callable[[], None] | None = None  # the slow end of a load, for another thread
        self._finishing: threading.Thread | None = None
        controls, body = self._build()
        self._body = column(*body)
        self.children = [*([] if app else [self.toolbar]), *controls, self.error, self.banner, self._body, self.footer]
        styled(self, "column", *([] if app else ["app"]))
        if not app:
            self.toolbar.listeners.append(self.reload)
            self.reload()

    @property
    def result(self) -> Result:
        """The view's main data, filtered and sorted as on screen, with all of its pages."""
        self.wait()
        if self._main is None:
            raise BadQuery(f"The view shows no data. {self.error.text}".strip())
        return self._shown[self._main].result

    @property
    def results(self) -> dict[str, Result]:
        """All of the view's data, by the names in `code`."""
        self.wait()
        return {name: shown.result for name, shown in self._shown.items()}

    @property
    def code(self) -> str:
        """The Python that gives `results`."""
        self.wait()
        return str(self.footer.code.text)

    def wait(self) -> None:
        """Until the view is whole."""
        if self._finishing and self._finishing is not threading.current_thread():
            self._finishing.join()

    def reload(self) -> None:
        self.wait()
        self._shown, self._main = {}, None
        self.banner.say()
        with self._reporting():
            self._load()

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        """The controls, which stay when there is an error, and the body, which does not."""
        raise NotImplementedError

    def _load(self) -> None:
        raise NotImplementedError

    @property
    def _table(self) -> "Table":
        return self.store.table(self.toolbar.table)

    def _read(self, method: str, **more: Any) -> Read:
        """Of the shared table and range."""
        return Read(self.toolbar.table, method, self.toolbar.span | more)

    def _run(self, name: str, read: Read) -> Result:
        self._shown[name] = _Drawn(read, read.run(self.store))
        return self._shown[name].result

    def _grid(self, size: int, *, filterable: bool = False) -> DataGrid:
        return DataGrid(self.store, size, self._describe, filterable=filterable)

    def _fill(self, name: str, grid: DataGrid, read: Read, presenter: Presenter, **options: Any) -> None:
        """The grid that was filled last is the main data."""
        grid.load(read, presenter, **options)
        self._shown[name], self._main = grid, name

    def _partial_if_need_be(self, read: Read, fill: Callable[[Read], None]) -> None:
        try:
            fill(read)
            self.banner.say()
        except IncompleteHistory as doubt:
            self._warn(doubt.cause, doubt.span, doubt.remedy)
            fill(replace(read, arguments=read.arguments | {"partial": True}))

    def _warn_of_gaps(self, coverage: Result) -> None:
        """For the analyses, which count what the store holds and never refuse. An end with no time is taken as open."""
        members, (since, until) = self._table.members, map(as_time, self.toolbar.span.values())
        for gap in coverage.arrow().to_pylist():
            outside = (since and gap["end"] and gap["end"] < since) or (until and gap["start"] and gap["start"] > until)
            if gap["table"] in members and gap["status"] == "incomplete" and not outside:
                span = f"from {as_text(gap['start'])} UTC" if gap["start"] else ""
                self._warn(gap["cause"], span, gap["remedy"])
                break

    def _warn(self, cause: str, span: str | None, remedy: str) -> None:
        cause = cause[:1].upper() + cause[1:] + (f" ({span})" if span else "")
        self.banner.say(f"{cause}.\n{remedy}\nBelow is what the log does show.", "Incomplete history.")

    def _link_to_history(self, grid: DataGrid) -> None:
        def open_row(record: Record) -> None:
            assert self.app
            self.app.row_history.show_row(key_in(record, key))

        key = self._table.key
        grid.on_click = open_row if self.app and key else None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        self.wait()
        self.add_class("cdc-busy")
        try:
            with reporting_failures():
                yield
            self.error.say()
        except Error as error:
            self._shown, self._main = {}, None
            self.banner.say()
            self.error.say(str(error))
        finally:
            show(self._body, not self.error.text)
            self._describe()
            self.remove_class("cdc-busy")
        if work := self._afterwards:
            self._afterwards, self._finishing = (
                None,
                threading.Thread(target=self._reporting()(work), name="cdckit-view"),
            )
            self._finishing.start()

    def _describe(self) -> None:
        self.footer.describe(self._shown, self._main)
