import pytest

from cdckit.model.errors import BadInput
from cdckit.sources.mysql.schema_file import read_schema

SHOWN = "CREATE TABLE `{}` (\n  `a` int NOT NULL COMMENT 'it''s',\n  `b` text\n) ENGINE=InnoDB"


def outline(text):
    return {str(name): [column.name for column in table.columns] for name, table in read_schema(text, "schema.sql")}


def test_a_dump():
    ((name, table),) = read_schema(
        """/*M!999999\\- enable the sandbox mode */
-- Host: localhost    Database: shop
-- Server version\t10.11.19-MariaDB
/*!40103 SET TIME_ZONE='+00:00' */;
DROP TABLE IF EXISTS `t`;
CREATE TABLE `t` (j JSON, at TIMESTAMP NULL DEFAULT '2020-01-01 00:00:00');
INSERT INTO `t` VALUES ('\\';
CREATE TABLE quoted (a INT);', NULL);
DELIMITER ;;
CREATE PROCEDURE p() BEGIN DROP TABLE t;
CREATE TABLE inside (a INT); END ;;
DELIMITER ;
/*!50001 CREATE TABLE `v` (`j` tinyint NOT NULL) ENGINE=MyISAM */;
/*!50001 DROP TABLE IF EXISTS `v`*/;
""",
        "dump.sql",
    )
    assert name == ("shop", "t")
    assert table.columns[0].type.name == "longtext"
    assert table.columns[1].default.text.startswith("2020-01-01 00:00:00")


def test_databases_and_later_statements():
    tables = dict(
        read_schema(
            """CREATE DATABASE /*!32312 IF NOT EXISTS*/ `s` /*!40100 DEFAULT CHARACTER SET gbk */;
            USE s
            CREATE TABLE a (id INT, name TEXT); CREATE TABLE other.b (name TEXT);
            ALTER TABLE a ADD PRIMARY KEY (id); CREATE TABLE c LIKE a; RENAME TABLE c TO d""",
            "schema.sql",
        )
    )
    assert {str(name): (table.key, table.columns[-1].type.charset) for name, table in tables.items()} == {
        "s.a": (("id",), "gbk"),
        "other.b": ((), None),
        "s.d": (("id",), "gbk"),
    }


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffcreate table t (a int,\r\n b text); -- it's\r\ncreate table u (a int, b text)",
        'CREATE TABLE "t" ("a" int, "b" text); CREATE TABLE "u" ("a" int, "b" text);',
        "\n".join(SHOWN.format(name) for name in "tu"),
        "".join(f"Table\tCreate Table\n{name}\t" + SHOWN.format(name).replace("\n", "\\n") + "\n" for name in "tu"),
        "".join(
            f"mysql> show create table {name}\\G\n***** 1. row *****\n       Table: {name}\n"
            f"Create Table: {SHOWN.format(name)}\n1 row in set (0.00 sec)\n\n"
            for name in "tu"
        ),
        "".join(
            f"+---+---+\n| Table | Create Table   |\n+---+---+\n| {name}     | {SHOWN.format(name)} |\n+---+---+\n"
            for name in "tu"
        ),
    ],
    ids=["typed", "ansi", "no semicolons", "piped", "vertical", "boxed"],
)
def test_typed_and_pasted_text(text):
    assert outline(text) == {".t": ["a", "b"], ".u": ["a", "b"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CREATE TABLE t (a INT);\n-- next\nCREATE TABLE u (a WIDGET);", "schema.sql, line 3: .*WIDGET"),
        ("CREATE TABLE t (a INT, A INT)", "line 1: .*already there"),
        ("CREATE TABLE t LIKE u", "u is not defined"),
        ("CREATE TABLE t SELECT 1", "depend on its query"),
        ("id,name\n1,'x\n", "schema.sql: .*no CREATE TABLE"),
        ("", "no CREATE TABLE"),
    ],
)
def test_bad_input(text, message):
    with pytest.raises(BadInput, match=message):
        read_schema(text, "schema.sql")
