"""The Diff view: the net change between the two ends of the range."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cdckit.model.errors import BadQuery
from cdckit.query.diff import fronts_of_diff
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
        self.grid.on_count = self._count
        return [], [row(self.heading, self.totals), self.grid]

    def _load(self) -> None:
        def fill(read: Read) -> None:
            def fronts(_: int) -> Iterable[str]:
                return () if read.arguments["partial"] else fronts_of_diff(table._view(), table.name, start, until)

            empty = "No row differs between these points"
            self._fill("rows", self.grid, read, Changes(), order=order, empty=empty, once=True, fronts=fronts)

        table, (since, until) = self._table, self.toolbar.span.values()
        start, order = since or self._before_last(until), ["_shard", *(table.key or [*table.schema, "_op"])]
        self._note = "" if since else "That is the last transaction. Set From to go further back."
        self._link_to_history(self.grid)
        self._partial_if_need_be(Read(table.name, "diff", {"start": start, "end": until, "partial": False}), fill)
        self.heading.say(f"from {start} to {until or 'the last commit'}", "Net change")

    def _count(self, counts: Mapping[str, int] | None) -> None:
        self.totals.count(counts or {}, "Counting…" if counts is None else self._note)

    def _before_last(self, until: str | None) -> str:
        if point := Steps(self._table, None, until).before_last():
            return point
        raise BadQuery("There is no earlier point to compare with. Type a time or a position under From.")
