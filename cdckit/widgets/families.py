"""The Families view: where the writes go, and a layout under which they would cost less."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from cdckit import charts
from cdckit.query.analyses.suggestion import COST_MODEL
from cdckit.widgets.cells import Figures
from cdckit.widgets.figure import Figure
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Words, button, choice, row, show

_MOST_COUNTED = 1_000_000  # writes; above this, rows touched are counted when asked for
_MATRIX_WIDTH = 400  # about what the browser will give it, which decides whether its figures fit
_DETAILS = [f"{op}_bytes" for op in ("insert", "update", "delete", "snapshot", "backfill")]
_ONE_FAMILY = (
    "This table has one family. To compare groups of columns, name them: "
    'store.name_families({table: {"money": ["total"]}})'
)


class Families(Panel):
    """Writes and bytes by family and operation, the columns that change together, and a suggested layout."""

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        self.measure, self.hint = choice(["Writes", "Bytes"], self._redraw), Words("note")
        self.figure, self.families, self.layouts = Figure(), self._grid(8), self._grid(8)
        self.count_button = button("Count rows touched", self._count_rows, tooltip="This reads every key in the range")
        self.verdict = Words("heading")
        body = [row(self.measure, self.hint), self.figure, self.families, row(self.count_button), self.verdict]
        return [], [*body, self.layouts, Words("note", COST_MODEL, "Cost model.")]

    def _load(self) -> None:
        names = {"writes": "family_writes", "columns": "column_activity", "pairs": "column_pairs"}
        self._data = {name: self._run(name, self._read(method)).arrow() for name, method in names.items()}
        self._fill("layouts", self.layouts, self._read("suggest_families"), Figures("cost_model"))
        self._data["layouts"] = self.layouts.result.arrow()
        self._judge()
        self._warn_of_gaps(self.store.coverage())
        self._list(sum(self._data["writes"]["writes"].to_pylist()) <= _MOST_COUNTED)
        self.hint.say(_ONE_FAMILY if self.families.page["total"] == 1 else "")
        self._redraw()

    def _list(self, count_rows: bool) -> None:
        read = self._read("families", **({} if count_rows else {"count_rows": False}))
        seen = set(self._data["writes"]["_op"].to_pylist())
        unseen = [f"{op}_rows" for op in ("snapshot", "backfill") if op not in seen]
        self._fill("families", self.families, read, Figures(*_DETAILS, *unseen))
        show(self.count_button, not count_rows)

    def _count_rows(self) -> None:
        with self._reporting():
            self._list(count_rows=True)

    def _judge(self) -> None:
        costs = Counter[str]()
        for family in self._data["layouts"].to_pylist():
            costs[family["layout"]] += family["bytes"]
        saved = 1 - costs["suggested"] / costs["present"] if costs["present"] else 0
        verdict = f"It would have written {saved:.1%} fewer bytes." if saved else "None found beats the present one."
        self.verdict.say(verdict, "Suggested layout")

    def _redraw(self) -> None:
        measure, data = self.measure.value.lower(), self._data
        self.figure.draw(
            charts.family_timeline(data["writes"], measure),
            charts.family_heat_map(data["writes"], measure),
            charts.co_change_matrix(data["columns"], data["pairs"], width=_MATRIX_WIDTH),
            charts.layout_costs(data["layouts"]),
        )
