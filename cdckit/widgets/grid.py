"""A paged, sortable, filterable grid. DuckDB does all three, and the browser gets one page."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import anywidget
import traitlets

from cdckit.model.errors import Error
from cdckit.query import quoting
from cdckit.query.engine import reporting_failures
from cdckit.query.result import Copier
from cdckit.widgets.cells import Presenter, Record
from cdckit.widgets.parts import STATIC
from cdckit.widgets.reads import Read, condition, is_numeric

if TYPE_CHECKING:
    from cdckit.api import Store

_STOPPING_SECONDS = 0.01


class Pages(Protocol):
    """A quicker way to a read's pages, as long as they are neither sorted nor filtered."""

    @property
    def total(self) -> int: ...
    def page(self, offset: int, size: int) -> list[Record]: ...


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
        self.on_count: Callable[[Mapping[str, int] | None], None] = lambda _: None  # None while they are counted
        self._total: int | None = 0
        self._loading: tuple[Copier, threading.Thread] | None = None
        self._turning = threading.Lock()  # against that thread
        self._base: Read | None = None
        self._filters: dict[str, str] = {}
        self._sort: tuple[str, bool] | None = None
        self.on_msg(self._receive)

    def load(
        self,
        read: Read,
        presenter: Presenter,
        order: Sequence[str] = (),
        empty: str = "No rows",
        *,
        pages: Pages | None = None,
        once: bool = False,
        fronts: Callable[[int], Iterable[str]] = lambda _: (),
    ) -> None:
        """`order` makes pages stable. Another moment of one table keeps the filters, the sort and the page.

        `once` is for a read whose page takes as long as all of it. `fronts` gives queries for its first rows, when
        told how many are wanted. The first that has so many is paged through while the rest is worked out.
        """
        self._abandon()
        result = read.run(self._store)
        again = self._base and (self._base.table, self._base.method) == (read.table, read.method)
        kept = result.columns if again and read.method == "as_of" else []
        self._filters = {name: typed for name, typed in self._filters.items() if name in kept}
        self._sort = self._sort if self._sort and self._sort[0] in kept else None
        self._base, self._whole, self._presenter, self._empty, self._pages = read, result, presenter, empty, pages
        self._order = [quoting.name(name) for name in order if name in result.columns]
        self._types = {name: type.id for name, type in zip(result.columns, result.relation.types, strict=True)}
        offset = self.page.get("offset", 0) if kept else 0
        for sql in () if self._filters or self._sort else fronts(offset + self._size):
            self._matching = result._copier(sql).run()
            self._in_front = len(self._matching)
            if self._in_front >= offset + self._size:
                break
        else:
            self._rows = result._copier().run() if once else result.relation
            return self._refine(offset)
        self.read, self.result, self._total, self.counts = read, result, None, {}
        self._show(offset)
        self.on_count(None)
        copier = result._copier()
        self._loading = copier, threading.Thread(target=self._finish, args=(copier,), name="cdckit-grid")
        self._loading[1].start()

    def _finish(self, copier: Copier) -> None:
        try:
            self._rows = copier.run()
            with self._turning:
                self._refine(self.page["offset"])
        except KeyboardInterrupt:  # it was abandoned
            pass
        except Error as error:
            with self._turning:
                self.records, self._total, self._rows = [], 0, self._whole.relation
                self._publish(0, str(error))

    def wait(self) -> None:
        """Until all the rows behind a front are there."""
        if self._loading:
            self._loading[1].join()
            self._loading = None

    def _abandon(self) -> None:
        while self._loading and self._loading[1].is_alive():  # a query that has not begun cannot be stopped yet
            self._loading[0].stop()
            self._loading[1].join(_STOPPING_SECONDS)
        self._loading = None

    def sort(self, column: str) -> None:
        """Ascending, then descending, then not at all."""
        self.wait()
        self._sort = None if self._sort == (column, True) else (column, self._sort == (column, False))
        self._refine(0)
        self._changed()

    def filter(self, column: str, typed: str) -> None:
        self.wait()
        self._filters = {name: text for name, text in (self._filters | {column: typed.strip()}).items() if text}
        self._refine(0)
        self._changed()

    def turn(self, offset: int) -> None:
        with self._turning:
            if self._total is None and offset + self._size <= self._in_front:
                return self._show(max(0, offset))
        self.wait()
        return self._turn(offset)

    def _turn(self, offset: int) -> None:
        self._show(max(0, min(offset, ((self._total or 0) - 1) // self._size * self._size)))

    def _show(self, offset: int) -> None:
        self.records = self._fetch(offset)
        self._publish(offset, "No row matches the filter" if self._filters else self._empty)

    def _fetch(self, offset: int) -> list[Record]:
        relation, order = self._matching, self.read.order or ", ".join(self._order)
        with reporting_failures():
            if self._pages and self.read == self._base:
                return self._pages.page(offset, self._size)
            after = max(0, (self._total or 0) - offset - self._size)
            if self._total and after < offset and self._order and not self.read.order:  # spares a whole sort
                backwards = relation.order(", ".join(f"{name} DESC NULLS FIRST" for name in self._order))
                rows = backwards.limit(self._total - offset - after, after).fetchall()[::-1]
            else:
                rows = (relation.order(order) if order else relation).limit(self._size, offset).fetchall()
        return [dict(zip(self.result.columns, row, strict=True)) for row in rows]

    def click(self, index: int) -> None:
        if self.on_click and 0 <= index < len(self.records):
            self.page = self.page | {"selected": index}
            self.on_click(self.records[index])

    def _refine(self, offset: int) -> None:
        assert self._base
        where = [condition(name, typed, self._types[name]) for name, typed in self._filters.items()]
        self.read = replace(self._base, where=(*self._base.where, *where), order=self._sorting())
        try:
            self.result = self._whole if self.read == self._base else self.read.run(self._store)
            with reporting_failures():
                self._matching = self._rows.filter(" AND ".join(where)) if where else self._rows
            self._count()
            self._turn(offset)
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
            pages = self._pages if self.read == self._base else None
            self.counts = {"": pages.total} if pages else dict(self._matching.aggregate(f"{by}, count(*)").fetchall())
        self._total = sum(self.counts.values())
        self.on_count(self.counts)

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
