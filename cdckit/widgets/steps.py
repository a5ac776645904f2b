"""A table's transactions as numbered steps, and the points around each."""

from typing import TYPE_CHECKING

from cdckit.query.result import Result
from cdckit.widgets.cells import Record

if TYPE_CHECKING:
    from cdckit.api import Table


def records(result: Result, limit: int, offset: int = 0, where: str = "true", order: str = "_seq") -> list[Record]:
    rows = result.relation.filter(where).order(order).limit(limit, offset).fetchall()
    return [dict(zip(result.columns, row, strict=True)) for row in rows]


def point_of(transaction: Record | None) -> str | None:
    """None where the feed has neither positions nor ids."""
    return (transaction["_position"] or transaction["_txn"]) if transaction else None


class Steps:
    """Step n is the state after the nth transaction of a range."""

    def __init__(self, table: "Table", since: str | None = None, until: str | None = None) -> None:
        self._listed = table.top_transactions(since, until, "time", None)

    def count(self) -> int:
        return int(self._listed.relation.aggregate("count(*)").fetchall()[0][0])

    def at(self, step: int) -> Record | None:
        return next(iter(records(self._listed, 1, step - 1)), None) if step > 0 else None

    def before_last(self) -> str | None:
        """The point just before the last transaction."""
        return point_of(self.at(self.count() - 1))

    def before(self, seq: int) -> Record | None:
        return next(iter(records(self._listed, 1, where=f"_seq < {int(seq)}", order="_seq DESC")), None)
