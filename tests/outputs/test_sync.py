"""What a sync does about each kind of change, on both targets."""

import pytest

import cdckit
from tests.outputs.warehouses import actions

TABLE = ("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))", "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")


@pytest.fixture
def step(script, warehouse):
    """Run statements and sync. Every table must then equal `as_of`."""

    def step(*statements, **options):
        script.run(*statements)
        store = script.captured()
        synced = store.sync(warehouse.url, **options)
        for table in synced.tables:
            warehouse.assert_equal(store, table)
        return synced

    return step


def test_net_changes_are_merged_one_row_per_key(step):
    assert actions(step(*TABLE)) == {"t": "create"}
    merged = step(
        *("UPDATE t SET v = 'x' WHERE id = 1", "UPDATE t SET v = 'y' WHERE id = 1", "UPDATE t SET id = 9 WHERE id = 2"),
        *("INSERT INTO t VALUES (4, 'd')", "DELETE FROM t WHERE id = 4"),
    ).tables["db.t"]
    assert (merged.action, merged.rows) == ("merge", 4)
    again = step()
    assert (actions(again), again.statements) == ({"t": "none"}, [])


def test_each_change_of_shape(step):
    step(*TABLE)
    for statements, action in [
        (
            ["ALTER TABLE t ADD a INT, ADD b VARCHAR(9) DEFAULT 'it''s' FIRST", "UPDATE t SET a = 1 WHERE id = 1"],
            "merge",
        ),
        (["ALTER TABLE t DROP a", "ALTER TABLE t ADD a INT DEFAULT 7"], "reload"),
        (["ALTER TABLE t MODIFY a BIGINT", "UPDATE t SET a = id << 40"], "rebuild"),
        (["ALTER TABLE t RENAME COLUMN v TO w"], "rebuild"),
        (["ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (a)"], "rebuild"),
        (["CREATE TABLE n LIKE t", "INSERT INTO n (id, a) VALUES (5, 5)", "RENAME TABLE t TO o, n TO t"], "reload"),
        (["TRUNCATE t"], "reload"),
        (["INSERT INTO t (id, a) VALUES (6, 6)"], "merge"),
    ]:
        assert actions(step(*statements))["t"] == action, statements


def test_keyless_tables_keep_their_duplicates(step):
    step("CREATE TABLE t (v INT)", "INSERT INTO t VALUES (1), (1), (NULL)")
    assert actions(step("INSERT INTO t VALUES (1), (NULL)")) == {"t": "merge"}
    assert actions(step("DELETE FROM t WHERE v = 1 LIMIT 1", "UPDATE t SET v = 2 WHERE v IS NULL LIMIT 1")) == {
        "t": "reload"
    }


def test_keys_that_read_alike_stay_two_rows(step):
    step("SET sql_mode = ''", "CREATE TABLE t (d DATE PRIMARY KEY, v INT)", "INSERT INTO t VALUES ('2020-01-01', 0)")
    step("INSERT INTO t VALUES ('0000-00-00', 1), ('2020-00-00', 2)")
    assert step("UPDATE t SET v = 3 WHERE v = 1").tables["db.t"].rows == 3


def test_logical_deletes_keep_the_last_values(step, warehouse):
    step("SET binlog_row_image = MINIMAL", *TABLE, "DELETE FROM t WHERE id = 3", logical_deletes=True)
    assert warehouse.rows("t") == [(1, "a", False), (2, "b", False), (3, "c", True)]
    step("UPDATE t SET v = 'last' WHERE id = 1", "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 'back')")
    assert warehouse.rows("t") == [(1, "last", True), (2, "b", False), (3, "back", False)]
    step(
        "UPDATE t SET id = 4 WHERE id = 2",
        "UPDATE t SET v = 'end' WHERE id = 3",
        "TRUNCATE t",
        "INSERT t VALUES (4, 'n')",
    )
    kept = [(1, "last", True), (2, "b", True), (3, "end", True), (4, "n", False)]
    assert warehouse.rows("t") == kept
    assert actions(step("ALTER TABLE t MODIFY id BIGINT")) == {"t": "rebuild"}
    assert warehouse.rows("t") == kept
    step(logical_deletes=False)
    assert warehouse.rows("t") == [(4, "n")]


def test_logical_deletes_without_a_key(step, warehouse):
    step(
        "CREATE TABLE t (v INT)",
        "INSERT INTO t VALUES (1), (2), (3)",
        "DELETE FROM t WHERE v < 3",
        logical_deletes=True,
    )
    step("INSERT INTO t VALUES (2)")
    assert warehouse.rows("t") == [(1, True), (2, False), (3, False)]
    step("TRUNCATE t")
    assert warehouse.rows("t") == [(1, True), (2, True), (3, True)]


def test_a_rebuild_keeps_deleted_rows_that_the_store_does_not_have(script, step, warehouse, store):
    step(*TABLE, "DELETE FROM t WHERE id = 1", logical_deletes=True)
    script.server.reset_logs()
    script.run("DROP TABLE t", "CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT)", "INSERT INTO t VALUES (2, 'new')")
    store.capture(script.server.copy_logs(script.folder / "later"))
    store.sync(warehouse.url, reload=True)
    assert warehouse.rows("t") == [(1, "a", True), (2, "new", False), (3, "c", True)]


def test_each_half_does_only_its_part(script, step, warehouse):
    step(*TABLE, "CREATE TABLE quiet (id INT PRIMARY KEY)")
    script.run("ALTER TABLE t ADD n INT DEFAULT 5", "INSERT INTO quiet VALUES (1)", "CREATE TABLE u (id INT)")
    store = script.captured()
    assert actions(store.update_existing_tables(warehouse.url)) == {"quiet": "none", "t": "merge", "u": "none"}
    assert warehouse.rows("t", "n") == [(5,)] * 3
    step("ALTER TABLE t ADD m INT", exclude="*")
    assert actions(store.add_new_tables(warehouse.url)) == {"quiet": "none", "t": "none", "u": "create"}
    assert warehouse.rows("quiet") == []
    assert actions(step()) == {"quiet": "merge", "t": "merge", "u": "none"}


def test_shards_fold_and_may_come_and_go(script, warehouse):
    for statements, action in [
        (["CREATE TABLE s_1 (id INT PRIMARY KEY)", "INSERT INTO s_1 VALUES (1), (2)"], "create"),
        (["CREATE TABLE s_2 LIKE s_1", "INSERT INTO s_2 VALUES (1), (2)"], "merge"),
        (["DELETE FROM s_1 WHERE id = 1"], "merge"),
        (["ALTER TABLE s_1 ADD v INT DEFAULT 1"], "reload"),
        (["ALTER TABLE s_2 ADD v INT DEFAULT 2"], "reload"),
        (["DROP TABLE s_1"], "reload"),
    ]:
        script.run(*statements)
        assert actions(script.captured(shards="").sync(warehouse.url, shards=r"_\d+$")) == {"s": action}
        warehouse.assert_equal(script.captured(shards=r"_\d+$"), "db.s")


def test_optimize_costs_no_reload(script, step):
    step(*TABLE)
    step("UPDATE t SET v = 'x'")
    script.run("DELETE FROM t WHERE id = 1")
    assert script.captured().optimize().files_merged_away
    merged = step().tables["db.t"]
    assert (merged.action, merged.rows) == ("merge", 1)


def test_incomplete_history_is_synced_only_when_asked(script, warehouse, store):
    script.run(*TABLE)
    script.rotate()
    script.run("DELETE FROM t WHERE id = 1")
    script.rotate()
    script.run("INSERT INTO t VALUES (4, 'd')", "CREATE TABLE u (id INT)")
    first, missing, last = script.logs()
    store.capture(first)
    store.sync(warehouse.url)
    store.capture(last)
    with pytest.raises(cdckit.IncompleteHistory, match=r"Not synced: db\.t\. The other tables were"):
        store.sync(warehouse.url)
    assert (warehouse.rows("t", "id"), warehouse.rows("u")) == ([(1,), (2,), (3,)], [])
    store.sync(warehouse.url, partial=True)
    warehouse.assert_equal(store, "db.t", partial=True)
    with pytest.raises(cdckit.IncompleteHistory):
        store.sync(warehouse.url)
    store.capture(missing)
    store.sync(warehouse.url)
    warehouse.assert_equal(store, "db.t")


def test_names_and_values_stay_text(step, warehouse):
    name = "`a\"b'; DROP TABLE t; --\\`"
    if str(warehouse.url).startswith("snowflake"):  # fakesnow pastes names into SQL of its own
        name = name.replace("'", "")
    value = "'x''); -- \\\\ %s {}'"
    step(*TABLE, f"CREATE TABLE {name} ({name} INT PRIMARY KEY, gone INT, f0 INT, `é %s` INT)")
    step(f"INSERT INTO {name} VALUES (1, 2, 3, 4)")
    synced = step(f"ALTER TABLE {name} ADD `s.f1` VARCHAR(20) DEFAULT {value}")
    assert sorted(actions(synced).values()) == ["merge", "none"]
    assert len(warehouse.rows("t")) == 3


def test_a_new_column_is_filled_as_later_changes_left_its_default(step):
    step(*TABLE)
    added = ("ALTER TABLE t ADD s SET('x', 'y') DEFAULT 'x,y'", "ALTER TABLE t MODIFY s SET('y', 'x')")
    assert actions(step(*added)) == {"t": "merge"}
