"""Fold sharded tables into one."""

from collections.abc import Callable, Mapping

from cdckit.query import quoting
from cdckit.query.view import View

SHARD = "_shard"


def folded(queries: Mapping[str, str]) -> str:
    """Each shard's rows, with its name."""
    return quoting.union(f"SELECT *, {quoting.text(shard)} AS {SHARD} FROM ({sql})" for shard, sql in queries.items())


def per_shard(view: View, name: str, query: Callable[[str], str], order: str = "") -> str:
    """A query on one table, run on each of a folded table's shards."""
    if name not in view.shards:
        return query(name)
    return f"FROM ({folded({shard: query(shard) for shard in view.shards[name]})})" + (order and f" ORDER BY {order}")
