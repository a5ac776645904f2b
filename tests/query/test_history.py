"""The change model, and the questions that follow rows through time."""

import pytest

import cdckit
from tests.dump.dumping import dump
from tests.scripts import CASES, column, rows


def picked(result, *names):
    return [tuple(row[name] for name in names) for row in result.arrow().to_pylist()]


def test_absent_is_not_null(script):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, a INT DEFAULT 7, b INT)", "SET binlog_row_image = MINIMAL")
    script.run("INSERT INTO t (id, b) VALUES (1, 2)", "UPDATE t SET a = 7, b = NULL", "DELETE FROM t", "TRUNCATE t")
    assert picked(script.captured().table("t").changes(), "_op", "a", "b", "_before", "_changed", "_absent") == [
        ("insert", 7, 2, None, [], ["a"]),
        ("update", 7, None, {"id": 1, "a": 7, "b": 2}, ["b"], []),
        ("delete", 7, None, {"id": 1, "a": 7, "b": None}, [], ["a", "b"]),
        ("truncate", None, None, None, [], []),
    ]


def test_a_row_is_followed_through_new_keys_and_names(script):
    script.run(
        "CREATE TABLE t (id INT PRIMARY KEY, who VARCHAR(5), n INT)", "INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0)"
    )
    moved = script.run("UPDATE t SET id = id + 1 ORDER BY id DESC")
    added = script.run("ALTER TABLE t RENAME COLUMN who TO name, ADD flag INT DEFAULT 1")
    counted = script.run("UPDATE t SET n = 5")
    table = script.captured().table("t")
    assert picked(table.history(3), "id", "name", "n") == [(2, "b", 0), (3, "b", 0), (3, "b", 5)]
    assert picked(table.history({"ID": 1}), "id", "name", "n") == [(1, "a", 0), (2, "a", 0), (2, "a", 5)]
    blamed = {name: rest for name, *rest in picked(table.blame(3), "column", "value", "_op", "_position")}
    assert (blamed["id"], blamed["n"], blamed["flag"]) == (
        ["3", "update", moved],
        ["5", "update", counted],
        ["1", "alter", added],
    )
    assert blamed["name"][:2] == ["b", "insert"]
    with pytest.raises(cdckit.BadQuery, match="no row with the key 1"):
        table.blame(1)
    with pytest.raises(cdckit.BadQuery, match=r"key of db\.t is \(id\)"):
        table.history((1, 2))


def test_history_and_diff_run_on_through_a_cut_over(store):
    store.capture(CASES / "ddl_tables")
    orders = store.table("shop.orders")
    assert picked(orders.history(2), "_op", "paid") == [
        ("insert", None),
        ("truncate", None),
        ("insert", None),
        ("update", 1),
    ]
    assert sorted(picked(orders.diff("2027-01-02T10:49:05.676660Z"), "id", "_op")) == [
        (1, "delete"),
        (2, "update"),
        (3, "insert"),
    ]
    assert [kind for name, kind in picked(store.schema_changes(), "table", "kind") if name == "shop.orders"] == [
        "create",
        "truncate",
        "rename",
    ]


@pytest.mark.parametrize(
    ("case", "name"), [("keyless_duplicates", "visits"), ("keys_and_upserts", "seats"), ("commit_order", "acct")]
)
def test_the_versions_valid_at_a_time_are_the_state_then(store, case, name):
    store.capture(CASES / case)
    versions = store.table(name).versions().fetchall()
    for (moment,) in store.sql(f"select distinct _ts from changes('{name}')").fetchall():
        valid = [tuple(row) for *row, start, end in versions if start <= moment and (end is None or moment < end)]
        assert sorted(valid, key=repr) == rows(store.table(name).as_of(moment))


def test_versions_of_chosen_columns_skip_other_changes(shop):
    prices = picked(shop.table("products").versions("price"), "id", "_valid_to")
    assert len(prices) == 12 + sum("price" in names for names in column(shop.table("products").changes(), "_changed"))
    assert sum(end is None for _, end in prices) == 12


def test_the_flat_layout(shop):
    flat = shop.table("order_items").changes(layout="flat").arrow().to_pylist()
    deleted = next(row for row in flat if row["is_delete"])
    assert deleted["primary_key"] == f"{deleted['row_order_id']},{deleted['old_row_product_id']}"
    assert (flat[0]["full_table_name"], flat[0]["old_row_quantity"]) == ("shop.order_items", None)


def test_transactions_add_up(shop):
    listed = shop.transactions().arrow().to_pylist()
    assert sum(row["rows"] for row in listed) == sum(column(shop.tables(), "changes"))
    assert [row["_ts"] for row in listed] == sorted(row["_ts"] for row in listed)
    assert listed[-1]["bytes"] > 100
    assert listed[-1]["thread"] > 0


def test_cascades_show_their_origin(store):
    store.capture(CASES / "cascades_mysql84")
    derived = [
        row for row in picked(store.table("items").changes(), "_origin", "_op", "sku", "_txn") if row[0] == "cascade"
    ]
    deletes = [txn for op, txn in picked(store.table("customers").changes(), "_op", "_txn") if op == "delete"]
    assert [row[1:] for row in derived] == [
        ("delete", sku, deletes[n]) for sku, n in zip("aabc", (0, 0, 0, 2), strict=True)
    ]


def test_cascades_follow_renames_and_cycles(script):
    script.run(
        "CREATE TABLE team (id INT PRIMARY KEY, boss INT)",
        "CREATE TABLE staff (id INT PRIMARY KEY, team INT, FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE)",
        "ALTER TABLE team ADD FOREIGN KEY (boss) REFERENCES staff (id) ON DELETE SET NULL",
        "INSERT INTO team VALUES (1, NULL), (2, NULL), (3, NULL)",
        "INSERT INTO staff VALUES (10, 1), (20, 2), (30, 3)",
        "UPDATE team SET boss = 10 WHERE id = 2",
        "RENAME TABLE team TO crew",
        "ALTER TABLE crew RENAME COLUMN id TO number",
        "DELETE FROM crew WHERE number = 1",
    )
    store = script.captured()
    for name in ("crew", "staff"):
        assert rows(store.table(name).as_of()) == script.select(f"SELECT * FROM {name} ORDER BY 1")


def test_cascades_from_an_excluded_parent_are_a_doubt(store):
    store.capture(CASES / "cascades_mysql84", exclude="customers")
    for name in ("orders", "items"):
        with pytest.raises(cdckit.IncompleteHistory, match=r"left out shop\.customers"):
            store.table(name).as_of()


def test_a_statement_write_puts_in_doubt_only_what_it_can_reach(script):
    script.run(
        *(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in ("t", "audit", "other")),
        "INSERT INTO other VALUES (1)",
    )
    before = script.run("CREATE TRIGGER log AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)")
    script.run("SET binlog_format = STATEMENT", "INSERT INTO t SELECT id FROM other", "TRUNCATE t")
    store = script.captured()
    assert picked(store.coverage(), "table", "status") == [
        *[("db.audit", "complete"), ("db.audit", "incomplete"), ("db.other", "complete")],
        *[("db.t", "complete"), ("db.t", "incomplete"), ("db.t", "complete")],
    ]
    assert store.table("audit").as_of(before).fetchall() == store.table("t").as_of().fetchall() == []
    with pytest.raises(cdckit.IncompleteHistory, match="statement") as caught:
        store.table("audit").diff(before)
    assert "binlog_format=ROW" in caught.value.remedy


def test_a_gap_marks_the_rows_last_seen_before_it(script, store):
    start = script.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    script.rotate()
    script.rotate()
    resumed = script.run("UPDATE t SET n = 3 WHERE id = 2")
    script.run("UPDATE t SET n = 4 WHERE id = 2")
    store.capture(script.logs()[::2])
    table = store.table("t")
    assert rows(table.as_of(table.as_of(start).at)) == [(1, 1), (2, 2)]
    assert rows(table.as_of(partial=True)) == [(1, 1, ["n"]), (2, 4, [])]
    assert picked(table.diff(resumed), "n", "_changed") == [(4, ["n"])]
    assert "missing between binlog.000002" in column(store.coverage(), "cause")[-1]


def test_invented_values_are_unknown_until_the_log_shows_them(script):
    script.run("CREATE TABLE t (name CHAR(1))", "INSERT INTO t VALUES ('a'), ('b')")
    script.run("ALTER TABLE t ADD id INT AUTO_INCREMENT PRIMARY KEY")
    half = script.run("UPDATE t SET name = 'x' WHERE id = 1")
    script.run("UPDATE t SET name = 'y' WHERE id = 2")
    table = script.captured().table("t")
    with pytest.raises(cdckit.IncompleteHistory, match="the source computed values of id"):
        table.as_of(half)
    assert rows(table.as_of(half, partial=True)) == [("b", None, ["id"]), ("x", 1, [])]
    assert rows(table.as_of()) == [("x", 1), ("y", 2)]


def test_unreadable_ddl_marks_just_its_table(store, tmp_path):
    content = (CASES / "mysql57_checksum_off" / "binlog.000001").read_bytes()
    (tmp_path / "binlog.000001").write_bytes(content.replace(b"wide DECIMAL(65,30)", b"wide NEWTYPE(65,30)"))
    store.capture(tmp_path / "binlog.000001")
    with pytest.raises(cdckit.IncompleteHistory, match="cannot be followed"):
        store.table("reals").as_of()
    assert len(store.table("reals").changes().fetchall()) == 3
    assert len(store.table("ints").as_of().fetchall()) == 1


def test_a_dump_is_undone_through_an_alter_but_not_through_a_cascade(script, store, tmp_path):
    script.run("CREATE TABLE p (id INT PRIMARY KEY)", "INSERT INTO p VALUES (1), (2)")
    script.run(
        "CREATE TABLE c (p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)", "INSERT INTO c VALUES (1), (2)"
    )
    script.rotate()
    start = script.run("INSERT INTO p VALUES (3)")
    script.run("DELETE FROM p WHERE id = 1", "ALTER TABLE p ADD n INT DEFAULT 5", "UPDATE p SET n = 6 WHERE id = 2")
    snapshot = dump(script.server, tmp_path / "dump.sql", "db").path
    script.run("DELETE FROM p WHERE id = 2")
    store.capture([snapshot, script.logs()[1]])
    assert rows(store.table("p").as_of(start)) == [(1,), (2,), (3,)]
    assert rows(store.table("p").as_of()) == [(3, 5)]
    assert rows(store.table("c").as_of()) == []
    with pytest.raises(cdckit.IncompleteHistory):
        store.table("c").as_of(start)
    assert store.capture(snapshot).changes == 0


def test_a_dump_with_no_position_names_the_flag(store):
    with pytest.raises(cdckit.BadInput, match="--source-data=2"):
        store.capture(CASES / "dump_after_log" / "schema.sql")


def test_shards_fold_into_one_table(script):
    start = script.run(
        "CREATE TABLE sales_part_1 (id INT PRIMARY KEY, n INT)", "INSERT INTO sales_part_1 VALUES (1, 1)"
    )
    script.run(
        "CREATE TABLE sales_part_2 LIKE sales_part_1",
        "INSERT INTO sales_part_2 VALUES (1, 2)",
        "UPDATE sales_part_1 SET n = 3",
    )
    store = script.captured(shards=r"_part_\d+$")
    sales = store.table("sales")
    assert picked(store.tables(), "table", "changes") == [("db.sales", 3)]
    assert rows(store.sql("from sales")) == [(1, 2, "db.sales_part_2"), (1, 3, "db.sales_part_1")]
    assert rows(sales.as_of(start)) == [(1, 1, "db.sales_part_1")]
    assert column(sales.changes(), "n") == column(sales.history(1), "n") == [1, 2, 3]
    assert sorted(column(sales.diff(start), "_op")) == ["insert", "update"]
    assert (len(sales.versions().fetchall()), len(sales.blame(1).fetchall())) == (3, 4)


@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_many_short_versions_read_as_they_do_one_by_one(script, monkeypatch, image):
    script.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b TEXT)", f"SET binlog_row_image = {image}")
    edits = ["ADD c INT DEFAULT 3", "ADD d TIME FIRST", "DROP c", "ADD c TEXT AFTER a", "RENAME COLUMN b TO e"]
    edits += ["MODIFY a BIGINT", "DROP d", "ADD b INT", "MODIFY e TEXT FIRST", "ADD f INT", "DROP f"]
    for number, edit in enumerate(edits):
        script.run(f"ALTER TABLE t {edit}", f"INSERT INTO t (id, a) VALUES ({number}, 0), ({number + 50}, 0)")
        script.run("UPDATE t SET a = a + 1", f"UPDATE t SET id = id + 100 WHERE id % 100 = {number % 2}")
        script.run(f"DELETE FROM t WHERE id = {number + 50}")
    table = (store := script.captured()).table("t")

    def answers():
        middle = column(table.changes(), "_position")[20]
        ordered = (table.changes(), table.changes(middle), table.history(0), table.blame(2))
        ordered += (table.families(), table.column_activity(middle), table.family_writes(), table.suggest_families())
        bags = (table.as_of(), table.as_of(middle), table.versions())
        return [*(each.fetchall() for each in ordered), *(sorted(map(repr, each.fetchall())) for each in bags)]

    apart = answers()
    monkeypatch.setattr("cdckit.query.merging.FEWEST_MERGED", 2)
    assert answers() == apart
    assert list(store.path.glob("resolved/merged*"))
