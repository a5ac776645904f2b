"""The questions that can be asked of one table."""

from collections.abc import Callable, Sequence
from typing import Any

from cdckit.model.grid import Grid, Shown
from cdckit.model.points import Point
from cdckit.model.schema import Version
from cdckit.query import analyses, listings
from cdckit.query.as_of import as_of
from cdckit.query.changes import Layout, changes
from cdckit.query.diff import diff
from cdckit.query.result import Result
from cdckit.query.row_history import blame, history
from cdckit.query.row_keys import RowKey
from cdckit.query.versions import versions
from cdckit.query.view import View


class Table(Shown):
    """A name in a store. At each point it means whichever table bore the name then."""

    def __init__(self, view: Callable[[], View], name: str) -> None:
        self._view = view
        self.name = name

    @property
    def schema(self) -> dict[str, str]:
        """The latest columns, with their DuckDB types."""
        return {column.name: column.type for column in self._latest().visible}

    @property
    def key(self) -> tuple[str, ...]:
        """The columns that tell rows apart; none for a table that is a multiset."""
        return tuple(self._latest().key_names)

    @property
    def members(self) -> list[str]:
        """The shards that are folded into this table, or just its own name."""
        return self._view().members(self.name)

    def as_of(self, at: Point | None = None, partial: bool = False) -> Result:
        """The rows at a point, by default the last captured one.

        Raises IncompleteHistory where the log cannot tell. With `partial`, it gives the rows that the log does show,
        and lists in `_unknown` the columns whose values are not known.
        """
        view = self._view()
        return Result(view, as_of(view, view.full_name(self.name), at, partial=partial), self.name)

    def changes(self, since: Point | None = None, until: Point | None = None, layout: Layout = "nested") -> Result:
        """One row per change after `since` and up to `until`, in commit order.

        The "flat" layout has `row_*`, `old_row_*`, `is_delete`, `primary_key` and `full_table_name`.
        """
        return self._ask("Changes to", changes, since, until, layout)

    def diff(self, start: Point, end: Point | None = None, partial: bool = False) -> Result:
        """One row per row that differs between two points: its new values, `_op`, `_before` and `_changed`."""
        return self._ask("Net change to", diff, start, end, partial)

    def history(self, key: RowKey) -> Result:
        """The changes to the row with a key (a value, a tuple or a dict), followed through changes of that key."""
        return self._ask("History of a row of", history, key)

    def blame(self, key: RowKey, at: Point | None = None, partial: bool = False) -> Result:
        """One row per cell of a row: column, value, and the change that last set it."""
        return self._ask("Last changes to a row of", blame, key, at, partial)

    def versions(self, columns: str | Sequence[str] | None = None, partial: bool = False) -> Result:
        """Each value that a row had, with `_valid_from` and `_valid_to`. `columns` limits it to those and the key."""
        return self._ask("Row versions of", versions, columns, partial)

    def operations(
        self, since: Point | None = None, until: Point | None = None, bucket: analyses.Bucket = None
    ) -> Result:
        """Row changes by time bucket (such as "1 hour") and operation. A row's several family messages count once."""
        return self._ask("Row changes to", analyses.operations, since, until, bucket)

    def hot_keys(self, since: Point | None = None, until: Point | None = None, top: int | None = 20) -> Result:
        """The keys that were written most, with their writes by operation."""
        return self._ask("Most written rows of", analyses.hot_keys, since, until, top)

    def top_transactions(
        self,
        since: Point | None = None,
        until: Point | None = None,
        rank: analyses.Ranking = "rows",
        top: int | None = 20,
    ) -> Result:
        """The transactions on this table: largest ("rows"), longest ("duration") or earliest ("time") first."""
        return self._ask("Transactions on", analyses.top_transactions, since, until, rank, top)

    def noop_updates(self, since: Point | None = None, until: Point | None = None) -> Result:
        """The updates that changed nothing, as `changes()` shows them."""
        return self._ask("Updates that changed nothing in", analyses.noop_updates, since, until)

    def families(self, since: Point | None = None, until: Point | None = None, count_rows: bool = True) -> Result:
        """One row per column family: columns, writes and bytes by operation, share of the writes, and rows touched.

        Counting the rows reads every key. Without `count_rows` they are NULL.
        """
        return self._ask("Column families of", analyses.families, since, until, count_rows)

    def family_writes(
        self, since: Point | None = None, until: Point | None = None, bucket: analyses.Bucket = None
    ) -> Result:
        """Writes and bytes by time bucket, family and operation."""
        return self._ask("Family writes to", analyses.family_writes, since, until, bucket)

    def column_activity(self, since: Point | None = None, until: Point | None = None) -> Result:
        """One row per column: how often updates changed it, how often alone, and with which others."""
        return self._ask("Column activity in", analyses.column_activity, since, until)

    def column_pairs(self, since: Point | None = None, until: Point | None = None) -> Result:
        """One row per pair of columns that an update changed together, with how often."""
        return self._ask("Columns changed together in", analyses.column_pairs, since, until)

    def suggest_families(self, since: Point | None = None, until: Point | None = None) -> Result:
        """The present families and suggested ones, with the bytes that the observed writes cost under each."""
        return self._ask("Family layouts for", analyses.suggest_families, since, until)

    def _ask(self, title: str, question: Callable[..., str], *arguments: Any) -> Result:
        view = self._view()
        return Result(view, question(view, view.full_name(self.name), *arguments), f"{title} {self.name}")

    def _latest(self) -> Version:
        view = self._view()
        return view.latest(view.full_name(self.name))[1]

    def grid(self) -> Grid:
        version = self._latest()
        rows = [(column.name, column.type, "key" * (column.id in version.key)) for column in version.visible]
        return Grid(["column", "type", ""], rows, f"Table {self.name}", listings.about(self._view(), self.name))
