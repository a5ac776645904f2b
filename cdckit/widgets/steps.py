"""A table's transactions as numbered steps or as pages, and the points around each."""

from functools import cached_property
from typing import TYPE_CHECKING

from cdckit.model.changes import COMMIT, STEP
from cdckit.model.timeline import STEPS
from cdckit.query.analyses.ledger import Ledger
from cdckit.query.analyses.scope import Scope
from cdckit.widgets.cells import Record

if TYPE_CHECKING:
    from cdckit.api import Table

_MOST_GROUPED = 4_000_000  # changes


def point_of(transaction: Record | None) -> str | None:
    """None where the feed has neither positions nor ids."""
    return (transaction["_position"] or transaction["_txn"]) if transaction else None


class Steps:
    """Step n is the state after the nth transaction of a range. Pages are in the order of `rank`."""

    def __init__(self, table: "Table", since: str | None = None, until: str | None = None, rank: str = "time") -> None:
        self._view, self._rank = table._view(), rank
        self._ledger = Ledger(Scope(self._view, self._view.full_name(table.name), since, until))

    @property
    def slow_to_begin(self) -> bool:
        return self._ledger.unprepared() > _MOST_GROUPED

    @cached_property
    def total(self) -> int:
        return self._ledger.count()

    def page(self, offset: int, size: int) -> list[Record]:
        after = max(0, self.total - offset - size)
        if after < offset:
            return self._records(self._ledger.last(self.total - offset - after, self._rank, after))
        return self._records(self._ledger.select(self._rank, size, offset))

    def at(self, step: int) -> Record | None:
        if not 0 < step <= self.total:
            return None
        return self._records(self._ledger.last(1) if step == self.total else self._ledger.nth(step - 1))[0]

    def before_last(self) -> str | None:
        """The point just before the last transaction."""
        return point_of(next(iter(self._records(self._ledger.last(1, offset=1))), None))

    def before(self, seq: int) -> Record | None:
        commit, step = divmod(int(seq), STEPS)
        earlier = f"{COMMIT} <= {commit} AND ({COMMIT} < {commit} OR {STEP} < {step})"
        return next(iter(self._records(self._ledger.last(1, where=earlier))), None)

    def _records(self, sql: str) -> list[Record]:
        relation = self._view.relation(sql)
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]
