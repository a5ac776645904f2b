import subprocess
import sys

import pytest

import cdckit
from tests.outputs.undoing import Shop, run_script

ITEMS = "CREATE TABLE items (id INT PRIMARY KEY, name VARCHAR(20), price DECIMAL(8,2))"
TWO_ITEMS = "INSERT INTO items VALUES (1, 'pen', 1.50), (2, 'ink', 20.40)"
FAMILY = (
    "CREATE TABLE parents (id INT PRIMARY KEY, boss INT, FOREIGN KEY (boss) REFERENCES parents (id) ON DELETE CASCADE)",
    "CREATE TABLE children (id INT PRIMARY KEY, parent INT,"
    " FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE)",
    "CREATE TABLE a_toys (id INT PRIMARY KEY, child INT, FOREIGN KEY (child) REFERENCES children (id) ON DELETE CASCADE)",
    "INSERT INTO parents VALUES (1, NULL), (2, 1), (3, NULL)",
    "INSERT INTO children VALUES (10, 1), (11, 2), (12, 3)",
    "INSERT INTO a_toys VALUES (100, 10), (101, 12)",
)


@pytest.fixture
def shop(mysql, tmp_path):
    return Shop(mysql, tmp_path)


def items(shop):
    return shop.rows("SELECT CONCAT_WS(' ', id, name, price) FROM items ORDER BY id")


def conflicts(plan):
    return [row[1:7] for row in plan.conflicts.fetchall()]


def writes(plan):
    return [line.partition("; SET")[0] for line in plan.sql.splitlines() if line.startswith(("INS", "UPD", "DEL"))]


def test_newest_first_and_only_the_changed_columns(shop):
    start = shop.run(ITEMS, TWO_ITEMS)
    shop.run("UPDATE items SET price = 0 WHERE id = 2", "DELETE FROM items WHERE id = 1")
    assert writes(shop.store().undo(since=start)) == [
        "INSERT INTO `shop`.`items` (`id`, `name`, `price`) VALUES (1, 'pen', 1.50)",
        "UPDATE `shop`.`items` SET `price` = 20.40 WHERE `id` = 2 AND `price` <=> 0.00 LIMIT 1",
    ]
    assert items(shop) == [("2 ink 0.00",)]


@pytest.mark.parametrize(
    ("overwrite", "expected"), [(False, ["2 ink 7.00", "5 quill 1.50"]), (True, ["2 ink 20.40", "5 quill 1.50"])]
)
def test_a_cell_edited_since_is_a_conflict(shop, overwrite, expected):
    accident = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET price = 0")
    later = shop.run("UPDATE items SET price = 7 WHERE id = 2")
    shop.run("UPDATE items SET id = 5 WHERE id = 1", "UPDATE items SET name = 'quill' WHERE id = 5")
    plan = shop.undo(accident, overwrite=overwrite)
    assert conflicts(plan) == [("id = 2", "price", "edited since", "20.40", "7.00", not overwrite)]
    assert plan.conflicts.arrow().select(["_txn", "later_txn"]).to_pylist() == [{"_txn": accident, "later_txn": later}]
    assert items(shop) == [(row,) for row in expected]


@pytest.mark.parametrize(
    ("overwrite", "expected"), [(False, ["1 usurper 9.00", "3 kept 3.00"]), (True, ["1 pen 1.50"])]
)
def test_rows_that_were_replaced_edited_or_deleted_since(shop, overwrite, expected):
    shop.run(ITEMS, TWO_ITEMS)
    accident = shop.run(
        *("BEGIN", "DELETE FROM items WHERE id = 1", "UPDATE items SET price = 0 WHERE id = 2"),
        *("INSERT INTO items VALUES (3, 'new', 3), (4, 'brief', 4)", "COMMIT"),
    )
    shop.run("INSERT INTO items VALUES (1, 'usurper', 9)", "DELETE FROM items WHERE id IN (2, 4)")
    shop.run("UPDATE items SET name = 'kept' WHERE id = 3")
    plan = shop.undo(accident, overwrite=overwrite)
    assert [(key, reason) for key, _, reason, *_ in conflicts(plan)] == [
        ("id = 3", "edited since"),
        ("id = 2", "deleted since"),
        ("id = 1", "key taken"),
    ]
    assert items(shop) == [(row,) for row in expected]


def test_several_transactions_leave_those_between_them(shop):
    first = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET id = id + 1 ORDER BY id DESC")
    shop.run("UPDATE items SET name = 'nib' WHERE id = 2")
    shop.undo([first, shop.run("UPDATE items SET price = 0")])
    assert items(shop) == [("1 nib 1.50",), ("2 ink 20.40",)]


@pytest.mark.parametrize("options", [(), ("--force",)])
def test_a_failed_guard_rolls_everything_back(shop, options):
    accident = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET name = 'x'")
    plan = shop.store().undo(accident)
    shop.run("UPDATE items SET name = 'X' WHERE id = 1")  # equal, but only to the collation
    before = shop.contents()
    assert "statement 2 did not find its row" in run_script(shop.server, plan, *options)
    assert shop.contents() == before


def test_one_of_several_equal_rows_is_undone(shop):
    shop.run("CREATE TABLE bag (word VARCHAR(5))", "INSERT INTO bag VALUES ('A'), ('a'), ('a'), ('b')")
    before = shop.contents()
    shop.undo(shop.run("UPDATE bag SET word = 'a' WHERE word = 'b'"))
    assert shop.contents() == before


def test_cascaded_deletes_come_back_parents_first(shop):
    shop.run(*FAMILY)
    before = shop.contents()
    plan = shop.undo(shop.run("DELETE FROM parents WHERE id = 1"), tables="parents")
    assert shop.contents() == before
    shop.run("DELETE FROM parents WHERE id = 1", *writes(plan))  # with the foreign keys in force
    assert shop.contents() == before


def test_children_stay_away_if_their_parent_cannot_return(shop):
    earlier = shop.run(*FAMILY, "UPDATE a_toys SET child = 12 WHERE id = 100")
    accident = shop.run("DELETE FROM parents WHERE id = 3")
    shop.run("INSERT INTO parents VALUES (3, 1)")
    plan = shop.undo([earlier, accident])
    assert [reason for _, _, reason, *_ in conflicts(plan)] == ["key taken", *["cause stays"] * 3, "deleted since"]
    assert plan.statements == 0


def test_a_row_that_is_its_own_parent_comes_back_once(mysql9, tmp_path):
    shop = Shop(mysql9, tmp_path)
    shop.run(FAMILY[0], "INSERT INTO parents VALUES (4, 4), (5, 4)")
    before = shop.contents()
    shop.undo(shop.run("DELETE FROM parents WHERE id = 4"))
    assert shop.contents() == before


def test_it_never_leaves_orphans_or_deletes_later_children(shop):
    accident = shop.run(*FAMILY, "INSERT INTO parents VALUES (4, NULL)")
    shop.run("INSERT INTO children VALUES (13, 4)")
    before = shop.contents()
    assert "without their parent" in run_script(shop.server, shop.store().undo(accident))
    assert shop.contents() == before


def test_timestamps_that_refresh_themselves_and_generated_columns(shop):
    shop.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, twice INT AS (2 * n) STORED, thrice INT AS (3 * n),"
        " touched TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6))",
        "INSERT INTO t (id, n, touched) VALUES (1, 1, '2020-01-01'), (2, 2, '2020-01-01'), (3, 3, NULL)",
    )
    before, start = shop.contents(), shop.server.position()
    shop.run("UPDATE t SET n = 8 WHERE id = 1", "UPDATE t SET n = 9, touched = touched WHERE id = 2")
    shop.run("DELETE FROM t WHERE id = 3")
    assert "twice" not in " ".join(writes(shop.undo(since=start)))
    assert shop.contents() == before


def test_values_that_no_type_holds_and_names_that_look_like_sql(shop):
    shop.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', binlog_row_image = MINIMAL",
        "CREATE TABLE `a.b``; --` (id INT AUTO_INCREMENT PRIMARY KEY, `{0}'` DATE, zero DATETIME DEFAULT '0000-00-00',"
        " e ENUM('x'), f ENUM('x', ''), s VARCHAR(9) CHARSET cp932, `_op` TEXT, j JSON)",
        "INSERT INTO `a.b``; --` (id, `{0}'`, e, f, s, `_op`, j) VALUES"
        " (0, '2023-02-30', 'wrong', 'wrong', _cp932 X'ED40', '\\\\''); DROP TABLE t; --\\n', JSON_ARRAY(1.10, 0.1e0)),"
        " (1, '2023-00-00', 'x', '', '?', '', JSON_OBJECT('a''', 12345678901234567890.123456789))",
    )
    before = shop.contents()
    shop.undo(shop.run("SET binlog_row_image = MINIMAL", "DELETE FROM `a.b``; --`"))
    assert shop.contents() == before
    assert shop.rows("SELECT f + 0 FROM `a.b``; --` ORDER BY id") == [(0,), (2,)]


def test_the_script_fits_the_table_as_it_is_now(shop):
    shop.run(ITEMS, TWO_ITEMS)
    accident = shop.run("BEGIN", "DELETE FROM items WHERE id = 1", "UPDATE items SET name = 'x', price = 0", "COMMIT")
    shop.run("ALTER TABLE items DROP name, CHANGE price cost DECIMAL(12,3), ADD stock INT NOT NULL DEFAULT 5 FIRST")
    shop.run("ALTER TABLE items ADD seen DATETIME DEFAULT NOW()", "RENAME TABLE items TO goods")
    plan = shop.undo(accident, tables="items")
    assert shop.rows("SELECT CONCAT_WS(' ', stock, id, cost) FROM goods ORDER BY id") == [
        ("5 1 1.500",),
        ("5 2 20.400",),
    ]
    assert plan.notes == ["shop.items has been renamed, so the script writes to shop.goods."]


def test_a_truncate_is_undone_and_a_later_one_is_a_conflict(shop):
    update = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET price = 3 WHERE id = 1")
    before, truncate = shop.contents(), shop.run("TRUNCATE items")
    assert conflicts(shop.store().undo(update)) == [("id = 1", "price", "deleted since", "1.50", None, True)]
    shop.undo(truncate)
    assert shop.contents() == before


def test_shards_of_a_named_source_are_written_under_their_own_names(shop):
    for name in ("log_1", "log_2", "other"):
        shop.run(f"CREATE TABLE {name} (id INT PRIMARY KEY)", f"INSERT INTO {name} VALUES (1)")
    before = shop.contents()
    accident = shop.run("BEGIN", "DELETE FROM log_1", "DELETE FROM log_2", "DELETE FROM other", "COMMIT")
    plan = shop.store(name="eu.west", shards=r"_\d+$").undo(accident, tables="eu.west.shop.log")
    assert run_script(shop.server, plan) == ""
    assert shop.contents() == before | {"other": {}}


def test_a_table_older_than_the_log_needs_names_and_old_values(shop, tmp_path):
    shop.run(ITEMS, TWO_ITEMS)
    shop.server.reset_logs()
    whole = shop.run("UPDATE items SET price = 0 WHERE id = 1")
    minimal = shop.run("SET binlog_row_image = MINIMAL", "UPDATE items SET price = 0 WHERE id = 2")
    with pytest.raises(cdckit.IncompleteHistory, match="names and types of its columns"):
        shop.store().undo(whole)
    (tmp_path / "schema.sql").write_text(f"USE shop; {ITEMS};")
    store = shop.store(schema=tmp_path / "schema.sql")
    with pytest.raises(cdckit.IncompleteHistory, match="the value that price had"):
        store.undo([whole, minimal])
    assert conflicts(shop.undo([whole, minimal], partial=True)) == [("id = 2", "price", "not known", None, None, True)]
    assert items(shop) == [("1 pen 1.50",), ("2 ink 0.00",)]


def test_changes_that_the_log_lacks_and_dropped_tables_are_refused(shop):
    insert = shop.run(ITEMS, TWO_ITEMS)
    shop.run("SET binlog_format = STATEMENT", "UPDATE items SET price = 0")
    with pytest.raises(cdckit.IncompleteHistory, match="cannot all be undone"):
        shop.store().undo(since=insert)
    shop.run("DROP TABLE items")
    with pytest.raises(cdckit.IncompleteHistory, match="has been dropped"):
        shop.store().undo(insert)


def test_a_request_that_picks_nothing_is_refused(shop):
    create, insert = shop.run(ITEMS, "CREATE TABLE other (id INT)"), shop.run(TWO_ITEMS)
    store = shop.store()
    for options, message in [
        ({}, "Say what to undo"),
        ({"txn": insert, "since": create}, "Say what to undo"),
        ({"txn": "2027-01-01"}, "is a time"),
        ({"since": insert, "until": create}, "comes before"),
        ({"txn": insert, "tables": "itmes"}, "no table"),
        ({"txn": insert, "tables": "other"}, "changed no rows"),
    ]:
        with pytest.raises(cdckit.BadQuery, match=message):
            store.undo(**options)


def test_the_command_prints_only_the_script(shop, tmp_path):
    accident = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET price = 0")
    shop.run("UPDATE items SET price = 7 WHERE id = 2")
    store = shop.store()
    command = [sys.executable, "-c", "from cdckit.cli import main; main()", "undo", store.path, "--txn", accident]
    done = subprocess.run([*command, "--conflicts", tmp_path / "c.csv"], capture_output=True, text=True, check=True)
    assert done.stdout == store.undo(accident).sql
    assert "1 left out" in done.stderr
    assert "id = 2,price,edited since" in (tmp_path / "c.csv").read_text()


def test_a_cascade_into_rows_that_the_log_lacks_is_refused(shop, tmp_path):
    shop.run(*FAMILY)
    shop.server.reset_logs()
    harmless, delete = (
        shop.run("UPDATE parents SET boss = 1 WHERE id = 3"),
        shop.run("DELETE FROM parents WHERE id = 2"),
    )
    (tmp_path / "schema.sql").write_text(f"USE shop; {'; '.join(FAMILY[:3])};")
    store = shop.store(schema=tmp_path / "schema.sql")
    assert store.undo(harmless).statements == 1
    with pytest.raises(cdckit.IncompleteHistory, match="cascade into it"):
        store.undo(delete)


def test_an_invalid_enum_value_does_not_let_other_values_be_cut(shop):
    shop.run("CREATE TABLE t (e ENUM('a'), v VARCHAR(9))", "INSERT IGNORE INTO t VALUES ('wrong', 'too long')")
    accident = shop.run("DELETE FROM t")
    shop.run("ALTER TABLE t MODIFY v VARCHAR(3)")
    assert "undo rolled back: statement 1" in run_script(shop.server, shop.store().undo(accident))
    assert shop.rows("SELECT * FROM t") == []


def test_a_table_that_was_swapped_out_is_pointed_out(shop):
    accident = shop.run(ITEMS, TWO_ITEMS, "UPDATE items SET price = 0")
    shop.run("CREATE TABLE copy LIKE items", "RENAME TABLE items TO retired, copy TO items")
    assert "Another table is now named shop.items" in shop.store().undo(accident).notes[-1]
