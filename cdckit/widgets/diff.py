"""The Diff view: the net change between the two ends of the range."""

from collections.abc import Sequence
from typing import Any

from cdckit.model.errors import BadQuery
from cdckit.widgets.cells import Changes
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Words, row
from cdckit.widgets.reads import Read
from cdckit.widgets.steps import Steps

_PAGE_ROWS = 12


class Diff(Panel):
    """The rows that differ between `since` and `until`. With no `since`, those that the last transaction changed."""

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        self.heading, self.totals = Words("heading"), Words("counts")
        self.grid = self._grid(_PAGE_ROWS, filterable=True)
        return [], [row(self.heading, self.totals), self.grid]

    def _load(self) -> None:
        def fill(read: Read) -> None:
            self._fill("rows", self.grid, read, Changes(), order=order, empty="No row differs between these points")

        table, (since, until) = self._table, self.toolbar.span.values()
        start, order = since or self._before_last(until), ["_shard", *(table.key or [*table.schema, "_op"])]
        self._link_to_history(self.grid)
        self._partial_if_need_be(Read(table.name, "diff", {"start": start, "end": until, "partial": False}), fill)
        self.heading.say(f"from {start} to {until or 'the last commit'}", "Net change")
        self.totals.count(
            self.grid.counts, "" if since else "That is the last transaction. Set From to go further back."
        )

    def _before_last(self, until: str | None) -> str:
        if point := Steps(self._table, None, until).before_last():
            return point
        raise BadQuery("There is no earlier point to compare with. Type a time or a position under From.")
