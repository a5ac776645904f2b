import random
from contextlib import suppress
from dataclasses import replace

import pytest

from cdckit.sources.mysql.alter import Mismatch, alter, create, revert
from cdckit.sources.mysql.definitions import DataType, Session, TableName
from cdckit.sources.mysql.grammar import parse
from cdckit.sources.mysql.statements import (
    AlterDatabase,
    AlterTable,
    CreateDatabase,
    CreateTable,
    DropDatabase,
    DropTables,
    RenameTables,
    Routine,
    Truncate,
    Unreadable,
    Write,
)
from cdckit.sources.mysql.tokens import ANSI_QUOTES, NO_BACKSLASH_ESCAPES

MYSQL = Session("db", version=80402, sql_mode=1 << 21)
MARIADB = replace(MYSQL, mariadb=True, version=101119)


def names(text):
    return tuple(TableName(*name.split(".")) if "." in name else TableName("db", name) for name in text.split())


def table(elements, session=MYSQL, options=""):
    statement = parse(f"CREATE TABLE t ({elements}) {options}", session)
    assert isinstance(statement, CreateTable), statement
    return create(statement, session, "utf8mb4", None)


def column(declaration, session=MYSQL):
    return table(f"c {declaration}", session).columns[0]


TYPES = {
    "INT8": DataType("bigint"),
    "middleint(5) unsigned": DataType("mediumint", unsigned=True),
    "INT ZEROFILL": DataType("int", unsigned=True, zerofill=True),
    "SERIAL": DataType("bigint", unsigned=True),
    "REAL": DataType("double"),
    "DOUBLE PRECISION(8,2)": DataType("double", 8, 2),
    "FLOAT(24) UNSIGNED": DataType("float", unsigned=True),
    "FLOAT(25)": DataType("double"),
    "FIXED": DataType("decimal", 10),
    "DEC(0)": DataType("decimal", 10),
    "BIT": DataType("bit", 1),
    "YEAR(4)": DataType("year"),
    "NATIONAL CHAR VARYING(5)": DataType("varchar", 5, charset="utf8mb3"),
    "CHAR(4) BYTE": DataType("binary", 4),
    "CHAR CHARACTER SET latin1": DataType("char", 1, charset="latin1"),
    "VARCHAR(4) BINARY": DataType("varchar", 4, charset="utf8mb4", collation="utf8mb4_bin"),
    "VARCHAR(4) COLLATE 'utf8_BIN'": DataType("varchar", 4, charset="utf8mb3", collation="utf8mb3_bin"),
    "CHAR(4) COLLATE uca1400_ai_ci": DataType("char", 4, charset="utf8mb4", collation="utf8mb4_uca1400_ai_ci"),
    "VARCHAR(20000)": DataType("mediumtext", charset="utf8mb4"),
    "TEXT(63)": DataType("tinytext", charset="utf8mb4"),
    "TEXT(64)": DataType("text", charset="utf8mb4"),
    "TEXT CHARSET binary": DataType("blob"),
    "LONG VARBINARY": DataType("mediumblob"),
    "LONG CHAR SET ascii": DataType("mediumtext", charset="ascii"),
    "ENUM('a ', 'it''s', 0x62, '東') ASCII": DataType("enum", charset="latin1", members=("a", "it's", "b", "?")),
    "POINT SRID 4326": DataType("geometry"),
    "VECTOR(3)": DataType("vector", 3),
    "INET6": DataType("inet6"),
}


@pytest.mark.parametrize("spelling", TYPES)
def test_types(spelling):
    assert column(spelling).type == TYPES[spelling]


def test_types_that_depend_on_the_server_or_its_mode():
    assert column("REAL", replace(MYSQL, sql_mode=1)).type.name == "float"
    assert column("JSON", MARIADB).type == DataType("longtext", charset="utf8mb4", collation="utf8mb4_bin")
    oracle = replace(MARIADB, sql_mode=1 << 9)
    assert [column(type, oracle).type.name for type in ("DATE", "mariadb_schema.date")] == ["datetime", "date"]


@pytest.mark.parametrize(
    ("comment", "on_mysql", "on_mariadb"),
    [
        ("/*! UNSIGNED*/", True, True),
        ("/*!50100 UNSIGNED */", True, True),
        ("/*!80402 UNSIGNED /* why */ */", True, False),
        ("/*!80403 UNSIGNED it's */", False, False),
        ("/*M!100100 UNSIGNED */", False, True),
        ("/*M!110000 UNSIGNED */", False, False),
        ("/* UNSIGNED */ -- UNSIGNED\n # UNSIGNED\n", False, False),
    ],
)
def test_comments(comment, on_mysql, on_mariadb):
    assert [column(f"INT {comment}", session).type.unsigned for session in (MYSQL, MARIADB)] == [on_mysql, on_mariadb]


def test_names_and_quotes():
    odd = table(
        "`a``b` INT, 2nd INT, 價格 INT, $x INT, 0xg INT, first INT, period INT, vector BIT(2), \udcff INT", MARIADB
    )
    assert " ".join(column.name for column in odd.columns) == "a`b 2nd 價格 $x 0xg first period vector \udcff"
    assert table('"a""\\" INT', replace(MYSQL, sql_mode=ANSI_QUOTES)).columns[0].name == 'a"\\'
    assert column("CHAR(5) DEFAULT 'a\\'", replace(MYSQL, sql_mode=NO_BACKSLASH_ESCAPES)).default.text == "a\\"
    assert parse("TRUNCATE d2.1e5", MYSQL) == Truncate(TableName("d2", "1e5"))


@pytest.mark.parametrize(
    ("declaration", "text"),
    [
        ("INT", None),
        ("INT NOT NULL", "0"),
        ("INT DEFAULT - 1 NOT NULL", "-1"),
        ("BOOL DEFAULT TRUE", "1"),
        ("INT DEFAULT ((7))", "7"),
        ("DEC(3,2) DEFAULT .5", "0.50"),
        ("BIT(3) DEFAULT b'101'", "5"),
        ("DATE DEFAULT DATE '2020-02-29'", "2020-02-29"),
        ("TEXT DEFAULT (_utf8mb4'é')", "é"),
        (r"""CHAR(9) DEFAULT 'a\n\%''' "\"b" COLLATE utf8mb4_bin""", "a\n\\%'\"b"),
    ],
)
def test_constant_defaults(declaration, text):
    assert column(declaration).default.text == text


@pytest.mark.parametrize(
    "default", ["(1 + 1)", "(uuid())", "NOW(3)", "current_timestamp", "NEXT VALUE FOR s", "other", "_latin1'é'", "(-a)"]
)
def test_defaults_that_only_the_server_knows(default):
    defined = column(f"CHAR(40) DEFAULT {default} NOT NULL", MARIADB)
    assert (defined.default, defined.nullable) == (None, False)


def test_implicit_timestamp_defaults():
    old = table("a TIMESTAMP, b TIMESTAMP, c TIMESTAMP NULL", replace(MYSQL, explicit_timestamp_defaults=False))
    assert [(c.nullable, c.default is None) for c in old.columns] == [(False, True), (False, False), (True, False)]


def test_column_references_depend_on_the_version():
    sessions = MYSQL, replace(MYSQL, version=90000), MARIADB
    assert [len(table("a INT REFERENCES p (id)", session).foreign_keys) for session in sessions] == [0, 1, 1]


STATEMENTS = {
    "create schema if not exists s default charset=utf8": CreateDatabase("s", True, "utf8mb3"),
    "CREATE OR REPLACE DATABASE s COLLATE gbk_bin COMMENT 'x'": CreateDatabase("s", False, "gbk", "gbk_bin", True),
    "ALTER DATABASE CHARACTER SET latin1": AlterDatabase("db", "latin1"),
    "ALTER DATABASE CHARSET latin1": AlterDatabase("db", "latin1"),
    "ALTER DATABASE charset CHARSET latin1": AlterDatabase("charset", "latin1"),
    "DROP DATABASE IF EXISTS s": DropDatabase("s"),
    "DROP TABLE IF EXISTS `a`,s.B /* generated by server */": DropTables(names("a s.B")),
    "RENAME TABLES s.a TO b, c NOWAIT TO s.a": RenameTables((names("s.a b"), names("c s.a"))),
    "SET STATEMENT max_statement_time=(1) FOR TRUNCATE TABLE a": Truncate(*names("a")),
    "CREATE TABLE a (LIKE s.b)": CreateTable(*names("a"), like=TableName("s", "b")),
    "ALTER ONLINE TABLE s.a WAIT 5 RENAME AS b, LOCK=NONE;": AlterTable(*names("s.a b")),
    "ALTER TABLE a COMMENT 'DROP x' AUTO_INCREMENT=5, FORCE, ORDER BY x, y": AlterTable(*names("a")),
    "ALTER TABLE a ADD PARTITION (PARTITION p VALUES LESS THAN MAXVALUE)": AlterTable(*names("a")),
    **dict.fromkeys(
        (
            "",
            "GRANT CREATE, DROP ON a.* TO u",
            "ANALYZE TABLE a",
            "OPTIMIZE TABLE a",
            "ALTER DATABASE s READ ONLY = 1",
            "CREATE TEMPORARY TABLE a (b INT, c CHAR(3))",
            "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS a",
            "CREATE DEFINER=`u`@`%` EVENT e ON SCHEDULE EVERY 1 DAY DO DROP TABLE a",
            "RENAME USER a TO b",
            "DROP TRIGGER g",
            "CREATE TABLESPACE s",
        )
    ),
}


@pytest.mark.parametrize("sql", STATEMENTS)
def test_statements(sql):
    assert parse(sql, MYSQL) == STATEMENTS[sql]


@pytest.mark.parametrize(
    ("rest", "from_select"),
    [
        ("AS SELECT 1", True),
        ("((SELECT 1))", True),
        ("(a INT) ENGINE=InnoDB IGNORE WITH c AS (SELECT 1) SELECT * FROM c", True),
        ("(a INT) PARTITION BY HASH (a) PARTITIONS 2 SELECT 1 a", True),
        ("(a INT) START TRANSACTION", False),
        ("(a INT) WITH SYSTEM VERSIONING `PAGE_COMPRESSED`='ON', DATA DIRECTORY '/d'", False),
        ("(a INT) PARTITION BY LIST COLUMNS (a) (PARTITION p VALUES IN (1))", False),
    ],
)
def test_tables_made_from_queries(rest, from_select):
    assert parse(f"CREATE TABLE t {rest}", MYSQL).from_select == from_select


UNREADABLE = {
    "CREATE TABLE IF NOT EXISTS s.a (b WIDGET)": "s.a",
    "CREATE TABLE a (b INT SHINY)": "a",
    "CREATE TABLE a (b CHAR(1) DEFAULT 'open)": "a",
    "CREATE SHINY TABLE a (b INT)": "a",
    "ALTER TABLE a SHUFFLE ROWS, RENAME TO b": "a b",
    "RENAME TABLE a TO b, c INTO d": "a b c",
    "CREATE UNIQUE INDEX i ON a (": "a",
    "DROP TABLE": "",
}


@pytest.mark.parametrize("sql", UNREADABLE)
def test_unreadable(sql):
    statement = parse(sql, MYSQL)
    assert isinstance(statement, Unreadable)
    assert statement.tables == names(UNREADABLE[sql])


WRITES = {
    "insert into a(x) values (1, 'f(2)'), (2, \"it's\") -- g(3)": ("a", ""),
    "/* app */ REPLACE LOW_PRIORITY s . `b` SET x = s.F (1) + `g`/**/(2)": ("s.b", "s.f g"),
    "INSERT /*! IGNORE */ INTO value VALUE (1)": ("value", ""),
    "INSERT INTO s.values VALUES (1)": ("s.values", ""),
    "INSERT INTO a SELECT * FROM b ON DUPLICATE KEY UPDATE x = 1": ("a", ""),
    "UPDATE IGNORE a AS x SET y = (SELECT 1 FROM b)": ("a", ""),
    "UPDATE a x JOIN s.b y USING (id) SET y.v = x.v": ("s.b", ""),
    "UPDATE a JOIN b SET b.v = 1": ("b", ""),
    "UPDATE a, (b LEFT JOIN c ON b.i = c.i), (SELECT 1 FROM e) d SET a.v = 1, db.c.v = 2": ("a c", ""),
    "UPDATE a, b SET v = 1": ("a b", ""),
    "WITH w (n) AS (SELECT 1) UPDATE a, w SET v = n": ("a", "w"),
    "DELETE FROM a": ("a", ""),
    "DELETE FROM a ORDER BY x, y LIMIT 1": ("a", ""),
    "DELETE x, c.* FROM a x JOIN b JOIN c WHERE x.i = b.i": ("a c", ""),
    "DELETE x FROM s.a x WHERE 1": ("s.a", ""),
    "DELETE FROM y USING a JOIN b AS y": ("b", ""),
    "DELETE b FROM a USE INDEX FOR JOIN (i), c b": ("c", ""),
    "DELETE HISTORY FROM a": ("a", ""),
    "ANALYZE FORMAT=JSON DELETE FROM a": ("a", ""),
    "LOAD DATA LOCAL INFILE 'table' REPLACE INTO TABLE `a` FIELDS ESCAPED BY '\\\\'": ("a", ""),
    "SELECT `s`.`bump`(1)": ("", "s.bump"),
    "CREATE TEMPORARY TABLE a SELECT f()": ("", "f"),
}


@pytest.mark.parametrize("sql", WRITES)
def test_writes(sql):
    tables, mentions = WRITES[sql]
    write = parse(sql, MYSQL)
    assert isinstance(write, Write)
    assert (write.tables, write.mentions) == (names(tables), names(mentions))


def test_a_call_is_found_at_the_end_of_a_long_write():
    sql = "INSERT INTO a VALUES " + "(1.5, 'it\\'s f(x)', NULL)," * 100_000 + "(g(), '', 0)"
    assert parse(sql, MYSQL) == Write(names("a"), names("g"))


ROUTINES = {
    "CREATE DEFINER=view@localhost TRIGGER s.g AFTER UPDATE ON a FOR EACH ROW BEGIN "
    "INSERT INTO b VALUES (f(1)); IF NEW.x THEN DELETE FROM db.c; END IF; CALL P; END": ("s.a", "s.b db.c s.p s.f"),
    "CREATE OR REPLACE ALGORITHM=MERGE SQL SECURITY INVOKER VIEW s.v AS SELECT x FROM (a JOIN s.b)": ("s.v", "a s.b"),
    "ALTER VIEW v AS SELECT 1 FROM a, b": ("v", "a b"),
    "CREATE PROCEDURE P() BEGIN SELECT 1 FROM z FOR UPDATE; UPDATE a SET x = 1; DROP TABLE y; END": ("p", "a"),
}


@pytest.mark.parametrize("sql", ROUTINES)
def test_routines(sql):
    name, writes = ROUTINES[sql]
    assert parse(sql, MYSQL) == Routine(*names(name), names(writes))


def test_damaged_statements_never_raise():
    rng = random.Random(1)
    samples = [*STATEMENTS, *UNREADABLE, *WRITES, *ROUTINES, *(f"ALTER TABLE t ADD c {type} FIRST" for type in TYPES)]
    samples += [
        "CREATE TABLE t (a INT AS (b) UNIQUE, b TEXT DEFAULT (1), FOREIGN KEY (a) REFERENCES t (b), KEY (b(2)))"
    ] * 9
    words = [*" ".join(samples).split(), *"()'`\"\\.,;\0\udc80", "/*!", "*/", "/*", "9" * 5000, "(" * 2000]
    base = table("a INT PRIMARY KEY, b TEXT")
    for _ in range(5000):
        parts = rng.choice(samples).split(" ")
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(parts) + 1)
            parts[place : place + rng.choice((0, 1, 1, 99))] = rng.choices(words, k=rng.randint(0, 2))
        session = replace(rng.choice((MYSQL, MARIADB)), sql_mode=rng.choice((0, rng.getrandbits(34))))
        statement = parse(" ".join(parts), session)
        with suppress(Mismatch):
            if isinstance(statement, CreateTable):
                create(statement, session, None, None)
            elif isinstance(statement, AlterTable):
                revert(alter(base, statement, session).table, statement)
