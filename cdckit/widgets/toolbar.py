"""The table and the range that views share."""

import datetime as dt
from collections.abc import Callable
from typing import TYPE_CHECKING

import ipywidgets as widgets

from cdckit.model.errors import BadQuery
from cdckit.model.grid import spell
from cdckit.model.points import Point, is_time, parse_point, to_datetime
from cdckit.widgets.parts import Quiet, button, styled, text_box

if TYPE_CHECKING:
    from cdckit.api import Store

Range = tuple[str | None, str | None]


def as_text(point: Point | None) -> str:
    return "" if point is None else spell(point).removesuffix("Z")


def as_time(point: str | None) -> dt.datetime | None:
    try:
        return to_datetime(getattr(parse_point(point), "micros", None)) if point and is_time(point) else None
    except OverflowError:  # in UTC it is outside the years 1 to 9999
        return None


class Toolbar(widgets.HBox):  # type: ignore[misc]
    def __init__(self, store: "Store", table: str | None, since: Point | None, until: Point | None) -> None:
        self.store, self._quiet = store, Quiet()
        self.listeners: list[Callable[[], None]] = []
        self._range: Range = as_text(since) or None, as_text(until) or None
        self._earlier: list[Range] = []
        self.picker = widgets.Dropdown(description="Table")
        self.picker.observe(lambda _: self._changed(), "value")
        self.since_box = text_box("From", "the start", self._typed, as_text(since))
        self.until_box = text_box("To", "the last commit", self._typed, as_text(until))
        self._back = button("Zoom out", self.zoom_out, "search-minus", "Go back to the range before this one")
        self._back.disabled = not any(self._range)
        refresh = button("Refresh", self.refresh, "refresh", "Pick up new commits")
        super().__init__([self.picker, self.since_box, self.until_box, self._back, refresh])
        styled(self, "row", "toolbar")
        self._list_tables(None if table is None else store.table(table).name)

    @property
    def table(self) -> str:
        if self.picker.value is None:
            raise BadQuery("The store has no tables yet. Capture a log with store.capture(...), then press Refresh.")
        return str(self.picker.value)

    @property
    def span(self) -> dict[str, str | None]:
        """As the reads take it."""
        since, until = map(as_time, self._range)
        if since and until and since > until:
            raise BadQuery(f"From ({self._range[0]}) is after To ({self._range[1]}). Swap them.")
        return dict(zip(("since", "until"), self._range, strict=True))

    def zoom(self, since: Point | None, until: Point | None) -> None:
        self._earlier.append(self._range)
        self._set_range((as_text(since) or None, as_text(until) or None))

    def zoom_out(self) -> None:
        self._set_range(self._earlier.pop() if self._earlier else (None, None))

    def refresh(self) -> None:
        self._list_tables(self.picker.value)
        self._changed()

    def _list_tables(self, wanted: str | None) -> None:
        sizes = dict(self.store.tables().relation.project('"table", changes').fetchall())
        with self._quiet():
            self.picker.options = sorted({*sizes, *filter(None, [wanted])})
            self.picker.value = wanted or max(sizes, key=sizes.__getitem__, default=None)

    def _typed(self) -> None:
        if not self._quiet.on:
            self.zoom(self.since_box.value.strip(), self.until_box.value.strip())

    def _set_range(self, new: Range) -> None:
        self._range, self._back.disabled = new, not (self._earlier or any(new))
        with self._quiet():
            self.since_box.value, self.until_box.value = map(as_text, new)
        self._changed()

    def _changed(self) -> None:
        for listener in () if self._quiet.on else self.listeners:
            listener()
