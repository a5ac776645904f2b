"""On every kind of input, expiring, erasing and masking change just what they should."""

import random
from collections import Counter

import pytest

import cdckit
from tests.upkeep.looking import answer, capture_case, cases, hash_of, names


def points_of(store):
    """One for each transaction, in order."""
    listed = store.sql("select _position, _ts from transactions()").fetchall()
    return [position or ts for position, ts in listed if position or ts]


def expire_on_odd_seeds(store, seed):
    if seed % 2 and len(store._view().contents.sources) == 1 and len(points := points_of(store)) > 2:
        expire(store, points[len(points) // 2])
    return store


def expire(store, point):
    try:
        store.expire(point, confirm=True)
    except cdckit.BadQuery as error:
        if "does not name the columns" not in str(error):
            raise
        pytest.skip(str(error))


def states(store, tables, points):
    return {
        (table, point, partial): answer(lambda: store.table(table).as_of(point, partial=partial))  # noqa: B023
        for table in tables
        for point in points
        for partial in (False, True)
    }


def filled(row):
    return {k: str(filled(v) if isinstance(v, dict) else v) for k, v in sorted(row.items()) if v is not None}


def later_changes(store, table, point):
    """Columns that were dropped before the point are NULL in all of these, and may be left out."""
    try:
        changes = store.table(table).changes(since=point).arrow().to_pylist()
    except cdckit.UnknownTable:
        return []
    return sorted(map(repr, map(filled, changes)))


@pytest.mark.parametrize(
    ("case", "seed"),
    cases(["binlog/cascades_mysql84", "binlog/file_missing", "binlog/dump_after_log", "changefeed/cloud-storage"], 1),
)
def test_expiring_changes_no_later_answer(store, case, seed):
    rng, tables = random.Random(f"{case} {seed}"), names(capture_case(store, case))
    if len(store._view().contents.sources) > 1 or len(points := points_of(store)) < 3:
        pytest.skip("it has too few points of one source")
    first, second = sorted(rng.sample(range(1, len(points)), 2))
    asked = [points[second], points[rng.randrange(second, len(points))], None]
    tables = rng.sample(tables, min(len(tables), 4))

    def answers():
        return states(store, tables, asked), [later_changes(store, table, points[second]) for table in tables]

    before, checked = answers(), store.verify().ok
    for point in (points[first], points[second]):
        expire(store, point)
    assert answers() == before
    counts = store.tables().fetchall()
    capture_case(store, case, anew=True)
    assert answers() == before
    assert store.tables().fetchall() == counts
    assert store.verify().ok >= checked


def keyed_rows(store, rng):
    """A table with a key, and a key that it had."""
    for name in rng.sample(names(store), len(names(store))):
        table = store.table(name)
        if table.key and set(table.key) <= set(table.schema):
            changes = table.changes().arrow().to_pylist()
            if keys := [key for row in changes if None not in (key := tuple(row.get(part) for part in table.key))]:
                return name, rng.choice(keys)
    pytest.skip("it has no table with a key")


def events(result):
    """Less `_seq`, since a feed numbers a transaction's changes anew."""
    changes = (row for row in result.arrow().to_pylist() if row["_op"] != "truncate")
    return Counter(repr({**row, "_seq": None}) for row in changes)


@pytest.mark.parametrize(
    ("case", "seed"),
    cases(["binlog/cascades_mysql84", "binlog/keys_and_upserts", "debezium/postgres-default-identity"], 1),
)
def test_erasing_takes_one_history_and_no_other_change(store, case, seed):
    name, key = keyed_rows(expire_on_odd_seeds(capture_case(store, case), seed), random.Random(f"{case} {seed}"))
    before, history = (
        {table: events(store.table(table).changes()) for table in names(store)},
        events(store.table(name).history(key)),
    )
    complete = [answer(store.table(table).as_of) != "incomplete" for table in before]
    removal = store.erase(name, key, confirm=True)
    assert removal.done or all("cascade" in change for change in history)
    for _ in range(2):
        assert not events(store.table(name).history(key))
        assert events(store.table(name).changes()) == before[name] - history
        for table, was_complete in zip(before, complete, strict=True):
            assert table in (name, *removal.tables) or events(store.table(table).changes()) == before[table]
            assert not was_complete or answer(store.table(table).as_of) != "incomplete"
        capture_case(store, case, anew=True)


@pytest.mark.parametrize(
    ("case", "seed"),
    cases(["binlog/row_image_minimal_noblob", "changefeed/restart-duplicates-diff", "debezium/mysql-redelivery"], 1),
)
def test_masking_hides_two_columns_and_changes_nothing_else(store, tmp_path, case, seed):
    rng, clear = random.Random(f"{case} {seed}"), capture_case(cdckit.open(tmp_path / "clear"), case)
    expire_on_odd_seeds(clear, seed)
    name = rng.choice(names(clear))
    if isinstance(answer(clear.table(name).as_of), str):
        pytest.skip("the table has no state")
    wanted, key = clear.table(name).as_of().arrow().to_pylist(), clear.table(name).key
    hashed = rng.choice([column for column in clear.table(name).schema if column != "_shard"])
    dropped = rng.choice(
        [None, *(column for column in clear.table(name).schema if column not in (*key, hashed, "_shard"))]
    )
    mask = {name: {hashed: "hash", **({dropped: "drop"} if dropped else {})}}
    try:
        capture_case(expire_on_odd_seeds(capture_case(store, case), seed) if seed % 2 else store, case, mask=mask)
    except cdckit.BadQuery as error:
        pytest.skip(str(error))
    for _ in range(2):
        found = store.table(name).as_of().arrow().to_pylist()
        assert all(dropped not in row and (row[hashed] or "masked:").startswith("masked:") for row in found)
        exact = all(isinstance(row[hashed], str | int | bytes | None) for row in wanted) and clear.table(name).schema[
            hashed
        ] not in ("JSON", "BOOLEAN")
        rest = lambda row, value: repr([{k: v for k, v in row.items() if k not in (hashed, dropped)}, exact and value])  # noqa: B023, E731
        assert Counter(rest(row, row[hashed]) for row in found) == Counter(
            rest(row, None if row[hashed] is None else hash_of(row[hashed])) for row in wanted
        )
        assert len(store.table(name).changes().fetchall()) == len(clear.table(name).changes().fetchall())
        if not (seed % 2 and (hashed in key or not key)):  # a feed's expired messages were known by that column
            capture_case(store, case, anew=True)
    assert store.verify().ok >= clear.verify().ok


@pytest.mark.parametrize(("case", "seed"), cases(["binlog/keyless_duplicates", "binlog/ddl_columns"], 2))
def test_a_sound_store_verifies(store, case, seed):
    checkup = capture_case(store, case).verify()
    assert checkup.ok, checkup
