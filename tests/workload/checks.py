"""Hold a store's answers to what the server held during a workload."""

from collections import Counter
from contextlib import contextmanager

import pyarrow as pa

import cdckit
from tests.conformance import assert_rows, noted


@contextmanager
def exact_unless_in_doubt(workload, *observations):
    seen = observations[-1]
    with noted(f"{seen.table} at {[each.position for each in observations]}, after:\n{workload.script(seen)}"):
        try:
            yield
        except cdckit.IncompleteHistory:
            if not any(each.in_doubt for each in observations):
                raise


def check_states(workload, store, observations):
    for seen in observations:
        with exact_unless_in_doubt(workload, seen):
            state = pa.table(store.table(seen.table).as_of(seen.position))
            assert state.column_names == list(seen.state.kinds)
            assert_rows(state, seen.state.kinds, seen.state.rows)


def bag(rows, names):
    return Counter(repr([row[name] for name in names]) for row in rows)


def check_diff(workload, store, first, last):
    """Applied to the first state, it gives the last, and it has no row to spare."""
    table = store.table(last.table)
    with exact_unless_in_doubt(workload, first, last):
        old, new = (table.as_of(seen.position).arrow() for seen in (first, last))
        found = table.diff(first.position, last.position).arrow()
        if old.schema == new.schema and found.schema.types[: new.num_columns] == new.schema.types:
            rows, names = found.to_pylist(), new.column_names
            before, after = bag(old.to_pylist(), names), bag(new.to_pylist(), names)
            assert bag((row["_before"] for row in rows if row["_op"] != "insert"), names) == before - after
            assert bag((row for row in rows if row["_op"] != "delete"), names) == after - before


def check_versions_and_history(workload, store, last, rng):
    table = store.table(last.table)
    with exact_unless_in_doubt(workload, *(seen for seen in workload.observations if seen.family == last.family), last):
        state = table.as_of().arrow()
        rows, names = state.to_pylist(), state.column_names
        versions = table.versions().arrow()
        if versions.schema.types[: len(names)] == state.schema.types:
            assert bag((row for row in versions.to_pylist() if row["_valid_to"] is None), names) == bag(rows, names)
        if table.key and rows:
            row = rng.choice(rows)
            key = {name: row[name] for name in table.key}
            changes = {
                change["_seq"] for change in table.changes().arrow().to_pylist() if key.items() <= change.items()
            }
            assert changes <= {change["_seq"] for change in table.history(key).arrow().to_pylist()}
            blamed = table.blame(key).arrow()
            assert blamed["column"].to_pylist() == names
            assert blamed["_position"].null_count == 0
