"""On every kind of table, the analyses agree with a plain count over `changes()`."""

from collections import Counter, defaultdict
from itertools import combinations

import pytest

from cdckit.query.analyses import numbering, tallies
from tests.analyses.cases import CASES, captured, tables_of

WRITES = ("insert", "update", "delete")
KEPT = ["binlog/cascades_mysql84", "binlog/ddl_columns", "changefeed/cloud-storage", "changefeed/family-all-null"]
KEPT += ["debezium/mysql-partitions-truncate", "debezium/postgres-default-identity", "shards/equal-keys"]


def row_changes(table):
    """(operation, row, changed columns), with a row's family messages of one transaction as one."""
    result, found = table.changes(), defaultdict(set)
    key = [f"{name}_" if f"{name}_" in result.columns else name for name in table.key]
    key += ["_shard"] if key and "_shard" in result.columns else []
    quoted = ", ".join('"' + name.replace('"', '""') + '"::text' for name in key)
    place = "coalesce(_position, (_seq::hugeint // 1000000000000000000)::text)"
    rows = result.relation.project(f"_op, _origin, _family, {place}, _changed, [{quoted}]").fetchall()
    for number, (op, origin, family, position, changed, row) in enumerate(rows):
        found["backfill" if origin == "backfill" else op, tuple(row), position if family else number].update(changed)
    return [(op, row, changed) for (op, row, _), changed in found.items()]


def column(result, name):
    return result.arrow()[name].to_pylist()


@pytest.mark.parametrize("case", CASES)
def test_counts(case, tmp_path):
    for table in tables_of(captured(case, tmp_path)):
        changes = row_changes(table)
        writes = [(op, row, changed) for op, row, changed in changes if op in WRITES]
        idle = sum(op == "update" and not changed for op, _, changed in writes)

        operations = table.operations()
        assert dict(operations.relation.aggregate("_op, sum(rows)").fetchall()) == Counter(op for op, *_ in changes)
        assert sum(column(operations, "unchanged")) == len(table.noop_updates().arrow()) == idle
        assert sum(column(table.top_transactions(top=None), "updates")) == sum(op == "update" for op, *_ in writes)

        activity = {name: count for name, _, count, *_ in table.column_activity().fetchall() if count}
        assert activity == Counter(name for *_, changed in writes for name in changed)
        pairs = {frozenset(pair): count for *pair, count, _ in table.column_pairs().fetchall()}
        assert pairs == Counter(frozenset(pair) for *_, changed in writes for pair in combinations(changed, 2))

        families = table.families().arrow().to_pylist()
        if len(families) == 1:
            assert families[0]["writes"] == len(writes)
        if table.key and "ddl" not in case:  # there, older rows have other keys
            by_row = Counter(row for _, row, _ in writes)
            assert column(table.hot_keys(top=None), "writes") == sorted(by_row.values(), reverse=True)
            assert len(families) > 1 or families[0]["rows_touched"] == len(by_row)
        costs = dict(table.suggest_families().relation.aggregate("layout, sum(bytes)").fetchall())
        assert costs["suggested"] <= costs["present"]


@pytest.mark.parametrize("case", KEPT)
def test_what_is_kept_gives_the_same_answers(case, tmp_path, monkeypatch):
    def answers():
        for table in tables_of(store):
            points = [point for point in column(table.top_transactions(rank="time", top=None), "_position") if point]
            for span in [(), *([(points[len(points) // 4], points[-2])] if len(points) > 3 else [])]:
                reads = ("operations", "top_transactions", "family_writes", "families", "hot_keys")
                yield from (getattr(table, read)(*span).fetchall() for read in reads)
                yield table.hot_keys(*span, top=2).fetchall()
                yield table.top_transactions(*span, rank="duration", top=None).fetchall()

    store = captured(case, tmp_path)
    direct = list(answers())
    monkeypatch.setattr(tallies, "SMALLEST_KEPT", 1)
    monkeypatch.setattr(numbering, "_WORTH_IT", 1)
    assert list(answers()) == direct
    assert list(store.path.glob("resolved/counts*.parquet"))
    store.optimize()
    assert all(list(store.path.glob(f"resolved/{kind}*.parquet")) for kind in ("sizes", "ledger", "keys"))
    assert list(answers()) == direct
