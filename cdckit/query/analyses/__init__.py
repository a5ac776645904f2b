"""What was done to a table: by operation, by column family and by column. Each analysis gives SQL."""

from collections.abc import Callable

from cdckit.query.analyses.columns import column_activity, column_pairs
from cdckit.query.analyses.families import families, family_writes
from cdckit.query.analyses.ledger import Ranking
from cdckit.query.analyses.operations import hot_keys, noop_updates, operations, top_transactions
from cdckit.query.analyses.scope import Bucket
from cdckit.query.analyses.suggestion import suggest_families

__all__ = [
    "ANALYSES",
    "Bucket",
    "Ranking",
    "column_activity",
    "column_pairs",
    "families",
    "family_writes",
    "hot_keys",
    "noop_updates",
    "operations",
    "suggest_families",
    "top_transactions",
]

ANALYSES: list[Callable[..., str]] = [
    operations,
    hot_keys,
    top_transactions,
    noop_updates,
    families,
    family_writes,
    column_activity,
    column_pairs,
    suggest_families,
]
