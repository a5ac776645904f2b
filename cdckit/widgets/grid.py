"""A paged, sortable, filterable grid. DuckDB does all three, and the browser gets one page."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import anywidget
import traitlets

from cdckit.model.errors import Error
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.query.result import Result
from cdckit.widgets.cells import Presenter, Record
from cdckit.widgets.parts import STATIC
from cdckit.widgets.reads import Read, condition, is_numeric

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from cdckit.api import Store

_COSTLY = ("diff", "hot_keys")  # a page of these takes as long as all of it, so they run once


class DataGrid(anywidget.AnyWidget):
    _esm = (STATIC / "grid.js").read_text("utf-8")
    _css = (STATIC / "explorer.css").read_text("utf-8")  # every view has a grid, so it brings the style of all

    page = traitlets.Dict().tag(sync=True)

    def __init__(self, store: "Store", size: int, changed: Callable[[], None], *, filterable: bool = False) -> None:
        super().__init__()
        self._store, self._size, self._changed, self._filterable = store, size, changed, filterable
        self.on_click: Callable[[Record], None] | None = None
        self.records: list[Record] = []
        self.counts: dict[str, int] = {}  # by operation, where the rows are changes
        self._base: Read | None = None
        self._filters: dict[str, str] = {}
        self._sort: tuple[str, bool] | None = None
        self.on_msg(self._receive)

    def load(self, read: Read, presenter: Presenter, order: Sequence[str] = (), empty: str = "No rows") -> None:
        """`order` makes pages stable. Another moment of one table keeps the filters, the sort and the page."""
        result = read.run(self._store)
        again = self._base and (self._base.table, self._base.method) == (read.table, read.method)
        kept = result.columns if again and read.method == "as_of" else []
        self._filters = {name: typed for name, typed in self._filters.items() if name in kept}
        self._sort = self._sort if self._sort and self._sort[0] in kept else None
        self._base, self._whole, self._presenter, self._empty = read, result, presenter, empty
        self._rows = result.relation
        if read.method in _COSTLY:
            with reporting_failures():  # the table goes with the result's own connection
                self._rows.query("whole", "CREATE TEMP TABLE kept AS FROM whole")
                self._rows = cast("DuckDBPyRelation", self._rows.query("whole", "FROM kept"))
        self._order = [quoting.name(name) for name in order if name in result.columns]
        self._types = {name: type.id for name, type in zip(result.columns, result.relation.types, strict=True)}
        self._refine(self.page.get("offset", 0) if kept else 0)

    def sort(self, column: str) -> None:
        """Ascending, then descending, then not at all."""
        self._sort = None if self._sort == (column, True) else (column, self._sort == (column, False))
        self._refine(0)
        self._changed()

    def filter(self, column: str, typed: str) -> None:
        self._filters = {name: text for name, text in (self._filters | {column: typed.strip()}).items() if text}
        self._refine(0)
        self._changed()

    def turn(self, offset: int) -> None:
        offset = max(0, min(offset, (self._total - 1) // self._size * self._size))
        relation, order = self._matching, self.read.order or ", ".join(self._order)
        with reporting_failures():
            rows = (relation.order(order) if order else relation).limit(self._size, offset).fetchall()
        self.records = [dict(zip(self.result.columns, row, strict=True)) for row in rows]
        self._publish(offset, "No row matches the filter" if self._filters else self._empty)

    def click(self, index: int) -> None:
        if self.on_click and 0 <= index < len(self.records):
            self.page = self.page | {"selected": index}
            self.on_click(self.records[index])

    def _refine(self, offset: int) -> None:
        assert self._base
        where = [condition(name, typed, self._types[name]) for name, typed in self._filters.items()]
        self.read = replace(self._base, where=(*self._base.where, *where), order=self._sorting())
        try:
            self.result: Result = self._whole if self.read == self._base else self.read.run(self._store)
            with reporting_failures():
                self._matching = self._rows.filter(" AND ".join(where)) if where else self._rows
            self._count()
            self.turn(offset)
        except Error as error:
            if self.read == self._base:
                raise
            self.records, self._total = [], 0  # the boxes stay, so that the filter can be put right
            self.read = replace(self._base, where=("false",))
            self.result, self._matching = self.read.run(self._store), self._rows.filter("false")
            self._publish(0, f"The filter cannot be used: {str(error).splitlines()[0]}")

    def _sorting(self) -> str:
        """Ties are broken, or pages would repeat some rows and miss others."""
        if not self._sort:
            return ""
        first = quoting.name(self._sort[0])
        ties = self._order or map(quoting.name, ["_seq"] if "_seq" in self._types else self._types)
        return ", ".join([first + " desc" * self._sort[1], *(name for name in ties if name != first)])

    def _count(self) -> None:
        by = "_op" if self.read.method != "as_of" and "_before" in self.result.columns else "''"
        with reporting_failures():
            self.counts = dict(self._matching.aggregate(f"{by}, count(*)").fetchall())
        self._total = sum(self.counts.values())

    def _publish(self, offset: int, empty: str) -> None:
        names = self._presenter.columns(self.result.columns, self.records)
        sorted_by, descending = self._sort or (None, False)
        self.page = {
            "columns": [
                {"name": name, "numeric": is_numeric(self._types[name]), "filter": self._filters.get(name, "")}
                | {"sort": ("descending" if descending else "ascending") if name == sorted_by else "none"}
                for name in names
            ],
            "rows": [[self._presenter.cell(name, record) for name in names] for record in self.records],
            **{"offset": offset, "size": self._size, "total": self._total, "empty": empty},
            **{"filterable": self._filterable, "clickable": self.on_click is not None},
        }

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        actions: dict[str, Callable[..., None]] = {
            f.__name__: f for f in (self.sort, self.filter, self.turn, self.click)
        }
        try:
            actions[message["action"]](*message["arguments"])
        except Error as error:
            self.records = []
            self._publish(0, str(error))
