"""Random DDL runs on a real server, whose catalog, dump and rows then judge the definitions."""

import os
import random
import subprocess
from contextlib import suppress
from dataclasses import replace

import pymysql
import pytest

from cdckit.model.schema import Inherited
from cdckit.sources.mysql.alter import alter, create, revert
from cdckit.sources.mysql.charsets import canonical
from cdckit.sources.mysql.definitions import Session
from cdckit.sources.mysql.grammar import parse
from cdckit.sources.mysql.schema_file import read_schema

SEED = int(os.environ.get("CDCKIT_SEED", "1"))
TABLES = int(os.environ.get("CDCKIT_DDL_TABLES", "25"))
NAMES = ["a", "b", "c", "d", "e", "f", "2nd", "`x y`", "first", "period"]
KEY_NAMES = ["a", "b", "a_2", "k1", "k2"]
NUMBERS = (
    "INT|INT|INT|INT|INT8|INT(4) ZEROFILL|MIDDLEINT UNSIGNED|BOOL|DEC|NUMERIC(7,2)|REAL|FLOAT(30)|FLOAT(6,2)|BIT(4)"
)
TEXTS = "VARCHAR(9)|CHAR VARYING(5)|CHAR|CHAR(6)|TEXT|TEXT(70)|TINYTEXT|LONG|ENUM('1 ','b')|SET('1',x'62')"
OTHERS = "SERIAL|NATIONAL CHAR VARYING(5)|CHAR(3) BYTE|BLOB(300)|LONG VARBINARY|JSON|POINT|YEAR|TIME(2)|DATETIME(3)"
CHARSETS = ["CHARSET latin1", "CHARACTER SET utf8", "CHARSET binary", "COLLATE utf8mb4_bin", "CHARSET gbk"]
GEOMETRIES = {"point": "geometry"}


class Author:
    """Writes statements, many of which the server refuses."""

    def __init__(self, seed, mariadb):
        self.random = random.Random(seed)
        self.mariadb = mariadb
        self.names = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, text, chance=0.25):
        return f" {text}" if self.random.random() < chance else ""

    def old(self):
        name = self.pick(*self.names)
        return self.pick(name, name.upper())

    def type(self):
        text = self.pick(*TEXTS.split("|")) + self.maybe(self.pick(*CHARSETS, "BINARY", "ASCII"))
        return self.pick(*[self.pick(*NUMBERS.split("|"))] * 2, text, self.pick(*OTHERS.split("|")), text)

    def column(self, name):
        if self.names and self.random.random() < 0.06:
            return f"{name} BIGINT AS (LENGTH({self.old()})) {self.pick('VIRTUAL', 'STORED')}"
        if self.random.random() < 0.08:
            return f"{name} TIMESTAMP" + self.maybe(self.pick("NULL", "NOT NULL", "DEFAULT NOW()"), 0.6)
        key = self.pick("UNIQUE", "UNIQUE KEY", "KEY", "UNIQUE PRIMARY KEY", "REFERENCES parent (id) ON DELETE CASCADE")
        default = self.maybe(f"DEFAULT {self.pick('1', repr('1'), 'NULL')}")
        return f"{name} {self.type()}{self.maybe('NOT NULL', 0.4)}{default}{self.maybe(key, 0.12)}"

    def key(self):
        name, constraint = self.maybe(self.pick(*KEY_NAMES)), self.maybe(f"CONSTRAINT {self.pick(*KEY_NAMES)}")
        parts = ", ".join(self.old() + self.maybe("(5)", 0.15) for _ in range(self.pick(1, 1, 2)))
        return self.pick(
            f"{constraint} UNIQUE{name} ({parts})",
            f"UNIQUE INDEX{name} ({parts})",
            f"KEY{name} ({parts})",
            f"{constraint} PRIMARY KEY ({parts})",
            f"{constraint} FOREIGN KEY{name} ({self.old()}) REFERENCES parent (id){self.maybe('ON UPDATE SET NULL')}",
        )

    def create(self):
        self.names, elements = [], []
        for name in self.random.sample(NAMES, 4):
            elements.append(self.column(name))
            self.names.append(name)
        elements += [self.key() for _ in range(self.pick(0, 1, 2))]
        return f"CREATE TABLE t ({', '.join(elements)}){self.maybe(self.pick(*CHARSETS))}"

    def clause(self):
        new, place = self.pick(*NAMES), self.maybe(self.pick("FIRST", f"AFTER {self.old()}"), 0.4)
        exists, absent = (self.maybe(text, 0.3 * self.mariadb) for text in ("IF EXISTS", "IF NOT EXISTS"))
        one, other = self.old(), self.old()
        return self.pick(
            f"ADD COLUMN{absent} {self.column(new)}{place}",
            f"ADD ({self.column(new)}, {self.column(self.pick(*NAMES))})",
            f"DROP{exists} {self.pick(one, new)}",
            f"MODIFY{exists} {self.column(one)}{place}",
            f"CHANGE {one} {self.column(new)}{place}",
            f"CHANGE {one} {self.column(other)}, CHANGE {other} {self.column(one)}{place}",
            f"RENAME COLUMN {one} TO {new}",
            f"ALTER {self.pick(one, one, new)} {self.pick('SET DEFAULT 1', 'DROP DEFAULT')}",
            f"ADD {self.key()}",
            f"ADD {self.key()}",
            self.pick("DROP PRIMARY KEY", f"DROP KEY {one}", f"DROP CONSTRAINT {self.pick(*KEY_NAMES)}"),
            self.pick("DROP FOREIGN KEY t_ibfk_1", f"RENAME INDEX {one} TO {self.pick(*KEY_NAMES)}"),
            self.pick(f"CONVERT TO {self.pick(*CHARSETS[:3])}", f"DEFAULT {self.pick(*CHARSETS)}"),
        )

    def alter(self, table):
        self.names = [f"`{column.name}`" for column in table.columns]
        return "ALTER TABLE t " + ", ".join(self.clause() for _ in range(self.pick(1, 1, 2, 3)))


def query(cursor, sql):
    cursor.execute(sql)
    return list(cursor.fetchall())


def catalog(cursor, view, fields, rest=""):
    schema = "constraint_schema" if view == "referential_constraints" else "table_schema"
    return query(
        cursor, f"SELECT {fields} FROM information_schema.{view} WHERE {schema}='ddl' AND table_name='t' {rest}"
    )


def check_catalog(cursor, table):
    fields = "column_name, data_type, is_nullable, character_set_name, column_type"
    columns = catalog(cursor, "columns", fields, "ORDER BY ordinal_position")
    assert [(c.name, c.type.name, c.nullable, c.type.charset or "binary", c.type.unsigned) for c in table.columns] == [
        (name, GEOMETRIES.get(type, type), nullable == "YES", canonical(charset or "binary"), "unsigned" in spelled)
        for name, type, nullable, charset, spelled in columns
    ]
    indexes = {}
    for _, repeats, name, _, column, *_ in query(cursor, "SHOW INDEX FROM t"):
        indexes.setdefault((name.lower(), not repeats), []).append(column)
    ours = {("primary", True): list(table.primary_key)} if table.primary_key else {}
    ours |= {(i.name.lower(), i in table.unique_keys): list(i.columns) for i in table.unique_keys + table.indexes}
    assert ours == indexes
    keys = catalog(cursor, "referential_constraints", "constraint_name, delete_rule, update_rule")
    assert sorted((key.name, key.on_delete, key.on_update) for key in table.foreign_keys) == sorted(
        (name, *(rule.lower().replace("no action", "restrict") for rule in rules)) for name, *rules in keys
    )


def check_shown(cursor, table, session):
    """The server's own spelling of the table reads as the same definition."""
    ((_, shown),) = read_schema(query(cursor, "SHOW CREATE TABLE t")[0][1], "shown", session)
    assert shown.key == table.key
    for theirs, ours in zip(shown.columns, table.columns, strict=True):
        assert replace(theirs.type, collation=None) == replace(ours.type, collation=None)
        assert ours.type.collation in (None, theirs.type.collation) or theirs.type.collation is None
        assert ours.default in (None, theirs.default) or theirs.default is None
        assert bool(theirs.generated) == bool(ours.generated)


def session_of(cursor, mariadb):
    ((version, explicit),) = query(cursor, "SELECT version(), @@explicit_defaults_for_timestamp")
    major, minor, patch = map(int, version.split("-")[0].split("."))
    cursor.execute("SET sql_mode = 'STRICT_ALL_TABLES'")
    return Session("ddl", mariadb, major * 10000 + minor * 100 + patch, 1 << 22, None, "+00:00", bool(explicit))


def runs(cursor, sql):
    with suppress(pymysql.MySQLError):
        cursor.execute(sql)
        return True
    cursor.execute("DO 1")  # raises if the server is gone
    return False


@pytest.fixture(params=["mysql", "mariadb", "mysql57", "mysql9"])
def server(request):
    server = request.getfixturevalue(request.param)
    server.execute("CREATE DATABASE ddl CHARSET utf8mb4", "CREATE TABLE ddl.parent (id INT PRIMARY KEY)")
    yield server
    server.execute("DROP DATABASE ddl")


def follow_one_table(cursor, author, session, history):
    cursor.execute("DROP TABLE IF EXISTS t")
    while not runs(cursor, sql := author.create()):
        pass
    history.append(sql)
    table = create(parse(sql, session), session, "utf8mb4", None)
    check_catalog(cursor, table)
    check_shown(cursor, table, session)
    for _ in range(20):
        if not runs(cursor, sql := author.alter(table)):
            continue
        history.append(sql)
        statement = parse(sql, session)
        altered = alter(table, statement, session)
        check_catalog(cursor, altered.table)
        check_shown(cursor, altered.table, session)
        assert all(held != Inherited.KEPT for origin, held in altered.origins if origin is None)
        if before := revert(altered.table, statement):
            assert [(c.name.lower(), c.type) for c in before.columns] == [
                (c.name.lower(), c.type) for c in table.columns
            ]
        table = altered.table


def test_random_ddl_gives_the_servers_definitions(server):
    with server.connect(database="ddl") as connection, connection.cursor() as cursor:
        session = session_of(cursor, server.flavor == "mariadb")
        for number in range(TABLES):
            history = []
            try:
                follow_one_table(cursor, Author(f"{SEED}/{number}", session.mariadb), session, history)
            except Exception as error:
                error.add_note(";\n".join(history))
                raise


def test_reads_the_servers_own_dump(server):
    server.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(30) DEFAULT 'a;\\nCREATE TABLE x (') PARTITION BY KEY ()",
        "INSERT INTO t VALUES (1, 'it''s; \\\\'), (2, '/* -- ')",
        "CREATE VIEW v AS SELECT id FROM t",
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET @a = 1; DELETE FROM parent; END",
        "CREATE PROCEDURE p() BEGIN DROP TABLE t;\nCREATE TABLE inside (a INT); END",
        database="ddl",
    )
    command = [*server.client_command("mysqldump"), "--routines", "--single-transaction", "ddl"]
    tables = dict(read_schema(subprocess.run(command, capture_output=True, text=True, check=True).stdout, "dump"))
    assert sorted(map(str, tables)) == ["ddl.parent", "ddl.t"]
    assert tables["ddl", "t"].columns[1].default.text == "a;\nCREATE TABLE x ("
