from dataclasses import replace

import pytest

from cdckit.model.schema import Inherited
from cdckit.sources.mysql.alter import Mismatch, alter, revert
from cdckit.sources.mysql.definitions import ForeignKey, TableName
from cdckit.sources.mysql.grammar import parse
from tests.mysql.test_grammar import MARIADB, MYSQL, names, table

LENIENT = replace(MYSQL, sql_mode=0)
MARKS = {Inherited.KEPT: "", Inherited.DEFAULT: "=", Inherited.UNKNOWN: "?"}
BASE = "a INT PRIMARY KEY, b INT, c VARCHAR(5)"


def statement(clauses, session=MYSQL):
    return parse(f"ALTER TABLE t {clauses}", session)


def altered(clauses, elements=BASE, session=MYSQL):
    return alter(table(elements, session), statement(clauses, session), session)


def outline(result):
    """Each column's name, its old index, and = for a default or ? for unknown values."""
    pairs = zip(result.table.columns, result.origins, strict=True)
    return " ".join(f"{column.name}{'' if old is None else old}{MARKS[held]}" for column, (old, held) in pairs)


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("ADD x INT FIRST, ADD y INT DEFAULT 1 AFTER X", "x= y= a0 b1 c2"),
        ("ADD (x INT NOT NULL, y DATETIME DEFAULT NOW(), z INT AS (a))", "a0 b1 c2 x= y? z?"),
        ("ADD x SERIAL", "a0 b1 c2 x?"),
        ("DROP b, ADD b INT", "a0 c2 b="),
        ("CHANGE a b INT, CHANGE b a INT", "b0 a1 c2"),
        ("ADD x INT AFTER y, RENAME COLUMN b TO y", "a0 y1 x= c2"),
        ("MODIFY c TEXT FIRST, MODIFY b BIGINT NOT NULL", "c2 a0 b1"),
        ("MODIFY b FLOAT", "a0 b1? c2"),
        ("MODIFY a INT AUTO_INCREMENT", "a0? b1 c2"),
        ("CONVERT TO CHARACTER SET utf16", "a0 b1 c2"),
        ("ADD IF NOT EXISTS b TEXT, DROP IF EXISTS x, MODIFY IF EXISTS y INT", "a0 b1 c2"),
    ],
)
def test_what_existing_rows_hold(clauses, expected):
    result = altered(clauses)
    assert (outline(result), result.lost) == (expected, None)


def test_nulls_that_the_server_replaces():
    assert outline(altered("MODIFY b INT NOT NULL", session=LENIENT)) == "a0 b1? c2"
    assert outline(altered("ADD PRIMARY KEY (a)", "a INT", LENIENT)) == "a0?"
    assert outline(altered("MODIFY a TIMESTAMP NOT NULL", "a TIMESTAMP NULL")) == "a0?"


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("MODIFY g INT GENERATED ALWAYS AS ((`A`*2)) STORED COMMENT 'x'", "a0 g1 h2"),
        ("MODIFY g INT AS (a * 3) STORED", "a0 g1? h2?"),
        ("MODIFY g INT", "a0 g1 h2"),
        ("MODIFY a DECIMAL(12,2)", "a0 g1? h2?"),
        ("RENAME COLUMN a TO z", "z0 g1 h2"),
    ],
)
def test_generated_columns(clauses, expected):
    assert outline(altered(clauses, "a INT, g INT AS (a * 2) STORED, h INT AS (g + 1)", MARIADB)) == expected


def test_defaults():
    result = altered("ALTER a SET DEFAULT 4, ALTER COLUMN b DROP DEFAULT", "a INT, b INT NOT NULL DEFAULT 5")
    assert [column.default.text for column in result.table.columns] == ["4", "0"]


def test_character_sets():
    elements = "a TEXT CHARSET latin1, b BLOB"
    types = [column.type for column in altered("CONVERT TO CHARSET utf8 COLLATE utf8_bin", elements).table.columns]
    assert [(type.name, type.collation) for type in types] == [("mediumtext", "utf8mb3_bin"), ("blob", None)]
    columns = altered("ADD c TEXT, CHARSET gbk", elements).table.columns
    assert [column.type.charset for column in columns] == ["latin1", None, "gbk"]


def test_conversion_reads_the_bytes_of_members_anew():
    result = altered("CONVERT TO CHARSET latin1", "a ENUM('é', 'b'), b ENUM('a', 'b')")
    assert (outline(result), result.table.columns[0].type.members) == ("a0? b1", ("Ã©", "b"))


def test_mysql_8_sizes_text_by_the_old_column_when_converting():
    clauses = "CONVERT TO CHARSET utf8mb4, MODIFY a TEXT"
    results = (altered(clauses, "a TEXT CHARSET latin1", session) for session in (MYSQL, MARIADB))
    assert [result.table.columns[0].type.name for result in results] == ["mediumtext", "text"]


def test_keys():
    elements = "a INT, b CHAR(9) NOT NULL, c INT NOT NULL, KEY (c), UNIQUE (a), UNIQUE (b(3)), UNIQUE (C)"
    assert [index.name for index in table(elements).unique_keys] == ["c_2", "b", "a"]
    assert altered("RENAME COLUMN c TO d", elements).table.key == ("d",)
    assert altered("DROP INDEX c_2, DROP KEY unheard_of", elements).table.key == ()
    assert altered("DROP c, MODIFY b CHAR(3) NOT NULL", elements).table.key == ("b",)
    assert alter(table("a INT NOT NULL"), parse("CREATE UNIQUE INDEX i ON t (a)", MYSQL), MYSQL).table.key == ("a",)
    assert table("a INT NOT NULL, UNIQUE (a, (a + 1))").key == ()
    periods = "a INT, s DATE, e DATE, PERIOD FOR p (s, e), PRIMARY KEY (a, p WITHOUT OVERLAPS)"
    assert table(periods, MARIADB).key == ("a", "e", "s")


def test_foreign_keys():
    elements = "a INT KEY, b INT, FOREIGN KEY (B) REFERENCES t (a) ON UPDATE SET NULL ON DELETE CASCADE"
    assert altered("RENAME COLUMN a TO id, RENAME u", elements).table.foreign_keys == (
        ForeignKey("u_ibfk_1", ("b",), TableName("db", "u"), ("id",), "cascade", "set null"),
    )
    assert altered("DROP FOREIGN KEY t_ibfk_1", elements).table.foreign_keys == ()
    assert table(elements, options="ENGINE=MyISAM").foreign_keys == ()
    (added,) = parse("ALTER TABLE s.t ADD FOREIGN KEY (b) REFERENCES p (id)", MYSQL).clauses
    assert added.key.parent == ("s", "p")


@pytest.mark.parametrize(
    ("clauses", "cause", "tables"),
    [
        ("DROP PARTITION p0, p1", "partition", "t"),
        ("ALGORITHM=INPLACE, TRUNCATE PARTITION ALL", "partition", "t"),
        ("EXCHANGE PARTITION p WITH TABLE s.u WITHOUT VALIDATION", "partition", "t s.u"),
        ("CONVERT PARTITION p TO TABLE u", "partition", "t u"),
        ("CONVERT TABLE u TO PARTITION p VALUES LESS THAN (5)", "partition", "t u"),
        ("REORGANIZE PARTITION p INTO (PARTITION q VALUES IN (1))", "partition", "t"),
        ("IMPORT TABLESPACE", "tablespace", "t"),
        ("ENGINE = BLACKHOLE", "blackhole", "t"),
        ("ADD SYSTEM VERSIONING", "versioning", "t"),
    ],
)
def test_rows_that_come_or_go_unlogged(clauses, cause, tables):
    assert cause in altered(clauses).lost
    assert statement(clauses).tables == names(tables)


@pytest.mark.parametrize(
    "clauses",
    [
        "COALESCE PARTITION 2",
        "REORGANIZE PARTITION p, q INTO (PARTITION r VALUES LESS THAN (9))",
        "ENGINE=MyISAM REMOVE PARTITIONING",
        "ADD UNIQUE (b, a) PARTITION BY KEY (a) PARTITIONS 2",
        "ALTER INDEX i INVISIBLE, ALTER b SET INVISIBLE, ADD CHECK (b > 0) NOT ENFORCED, DROP CHECK k",
    ],
)
def test_changes_that_keep_every_row(clauses):
    result = altered(clauses)
    assert (outline(result), result.lost) == ("a0 b1 c2", None)


@pytest.mark.parametrize(
    ("clauses", "lost"), [("ADD UNIQUE (b)", True), ("MODIFY a TINYINT", True), ("MODIFY b TINYINT", False)]
)
def test_alter_ignore(clauses, lost):
    result = alter(table(BASE), parse(f"ALTER IGNORE TABLE t {clauses}", MARIADB), MARIADB)
    assert bool(result.lost) == lost
    assert ("?" in outline(result)) == ("MODIFY" in clauses)


@pytest.mark.parametrize(
    "clauses", ["ADD B INT", "DROP x", "MODIFY x INT", "ADD y INT AFTER x", "ADD PRIMARY KEY (b)", "ADD UNIQUE (x)"]
)
def test_statements_that_cannot_apply(clauses):
    with pytest.raises(Mismatch):
        altered(clauses)


@pytest.mark.parametrize(
    "clauses",
    [
        "ADD x TEXT(9) AFTER a, ADD y INT UNIQUE",
        "RENAME COLUMN a TO b, RENAME COLUMN b TO a",
        "RENAME COLUMN b TO z, ADD b INT FIRST",
        "ADD UNIQUE (b), ADD KEY k (c), COMMENT 'x', RENAME TO u",
    ],
)
def test_revert(clauses):
    assert revert(altered(clauses).table, statement(clauses)) == table(BASE)


def test_revert_forgets_a_default_that_was_replaced():
    clauses = "ALTER b SET DEFAULT 1"
    assert revert(altered(clauses).table, statement(clauses)).columns[1].default is None


@pytest.mark.parametrize("clauses", ["DROP b", "MODIFY b BIGINT", "CONVERT TO CHARSET gbk", "ADD IF NOT EXISTS x INT"])
def test_revert_cannot_know_what_was_there(clauses):
    assert revert(altered(clauses).table, statement(clauses)) is None


@pytest.mark.parametrize("clauses", ["ADD x INT", "ADD b INT", "DROP b", "MODIFY b BIGINT", "RENAME COLUMN b TO c"])
def test_revert_refuses_a_table_that_is_not_the_result(clauses):
    with pytest.raises(Mismatch):
        revert(table(BASE), statement(clauses))
