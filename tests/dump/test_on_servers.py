"""Real dumps give the values that capturing the binlog gives."""

from random import Random

import pyarrow as pa
import pytest

import cdckit
from cdckit.model.errors import BadInput
from cdckit.sources.binlog import decode
from cdckit.sources.dump.reader import is_dump, read_position
from tests.dump.dumping import dump, read, rows
from tests.workload import column_types, schema

UTF8 = "--default-character-set=utf8mb4"
BINARY = "--default-character-set=binary"
STYLES = [
    [UTF8],
    [UTF8, "--hex-blob", "--complete-insert", "--skip-extended-insert", "--insert-ignore"],
    [UTF8, "--replace", "--skip-comments", "--skip-quote-names"],
    [UTF8, "--compatible=ansi"],
    [BINARY],
]
ODD_VALUES = {
    "DATE": ["'0000-00-00'", "'2024-02-30'", "'2024-00-01'", "'0000-01-01'", "'2024-02-29'"],
    "DATETIME": ["0", "'2024-01-00 10:00:00'", "'0000-00-00 00:00:01'", "'2023-02-29'", "'0001-01-01'"],
    "DATETIME(2)": ["0", "'2024-04-31 10:00:00.25'", "'2024-04-30 10:00:00.25'"],
    "TIME(3)": ["'-00:00:00.001'", "'-838:59:59'", "'100:02:03.4'"],
    "INT(8) ZEROFILL": ["0", "89"],
    "DECIMAL(6,2) ZEROFILL": ["0", "1.5"],
    "DECIMAL(50,2) ZEROFILL": ["0", "10.5"],
    "DOUBLE(8,3) ZEROFILL": ["0", "1.1"],
    "BIT(16)": ["0", "0x275c", "0x0a0d"],
    "VARCHAR(9)": ["'NULL'", "'0x41'", "'),(\\Z\\r'", "'_binary'", "''"],
    "ENUM('a','NULL')": ["'refused'", "'NULL'"],
}


def run(server, *statements):
    server.execute("SET time_zone = '+02:00', sql_mode = 'ALLOW_INVALID_DATES'", *statements, database="dumped")


def fill(server, types, values):
    columns = ", ".join(f"c{place} {type} NULL" for place, type in enumerate(types))
    tuples = ", ".join(f"({number}, {', '.join(row)})" for number, row in enumerate(values))
    run(server, f"CREATE TABLE t (id INT PRIMARY KEY, {columns}) CHARSET=utf8mb4", f"INSERT INTO t VALUES {tuples}")


@pytest.fixture
def decoded(server, tmp_path, monkeypatch):
    """Captures the log, and returns each column as the decoder gave it to the store."""

    def capture():
        columns, read_column = [], decode.read_column

        def spy(*arguments, **options):
            columns.append(read_column(*arguments, **options))
            return columns[-1]

        monkeypatch.setattr(decode, "read_column", spy)
        cdckit.open(tmp_path / "store").capture(server.copy_logs(tmp_path / "logs"))
        return columns

    return capture


def assert_same(file, expected, in_bytes=False):
    definition, [(count, columns)] = read(file)["dumped.t"]
    for column, ours, theirs in zip(definition.columns, columns, expected, strict=True):
        typed = theirs.typed.dictionary_decode() if pa.types.is_dictionary(theirs.typed.type) else theirs.typed
        assert (ours.typed.type, len(ours.typed)) == (typed.type, count), column
        if column.type.name == "float":  # the server prints six digits
            typed = pa.array([value and float(f"{value:.6g}") for value in typed.to_pylist()], typed.type)
        assert ours.typed.to_pylist() == typed.to_pylist(), column
        # Two codes of sjis are a backslash, and only a dump in bytes tells them apart.
        assert ours.verbatim == theirs.verbatim or (column.type.charset == "sjis" and not in_bytes), column


@pytest.mark.parametrize("seed", range(2))
def test_every_type_in_every_style(server, decoded, tmp_path, seed):
    rng = Random(f"{server.flavor} {seed}")
    columns = [schema.Column("", type, nullable=True) for type in column_types.every_type(rng, server.flavor)]
    values = [[column.value(rng) for column in columns] for _ in range(12)]
    fill(server, [column.type.sql("utf8mb4") for column in columns], values)
    expected = decoded()
    for options in STYLES:
        assert_same(dump(server, tmp_path / "dump.sql", *options, "--databases", "dumped"), expected, BINARY in options)


def test_odd_values(server, decoded, tmp_path):
    odd = ODD_VALUES | ({"INET4": ["'10.0.0.1'"], "INET6": ["'::ffff:1.2.3.4'"]} if server.flavor == "mariadb" else {})
    fill(server, odd, [[values[row] if row < len(values) else "NULL" for values in odd.values()] for row in range(6)])
    assert_same(dump(server, tmp_path / "dump.sql", UTF8, "dumped"), decoded())


def test_only_tables_with_their_rows(server, tmp_path):
    invisible = "" if server.flavor == "5.7" else "INVISIBLE"
    run(
        server,
        f"CREATE TABLE `a``) VALUES (` (id INT PRIMARY KEY, twice INT AS (id * 2), `h;` INT {invisible} DEFAULT 7)",
        "INSERT INTO `a``) VALUES (` (id) VALUES (1), (2)",
        "CREATE TABLE nothing (id INT) ENGINE=MyISAM",
        "CREATE TABLE merged (id INT) ENGINE=MERGE UNION=(nothing)",
        "CREATE VIEW seen AS SELECT * FROM nothing",
        "CREATE TRIGGER copy BEFORE DELETE ON nothing FOR EACH ROW BEGIN\nINSERT INTO `nothing` VALUES (1);\nEND",
        "CREATE PROCEDURE p() BEGIN\nCREATE TABLE made (id INT);\nINSERT INTO `made` VALUES (1);\nEND",
    )
    file = dump(server, tmp_path / "dump.sql", "--routines", "--databases", "dumped")
    found = rows(file)
    twice = (2, 4) if found["dumped.a`) VALUES ("][0][1] else (None, None)  # only some clients dump it
    assert found == {"dumped.a`) VALUES (": [(1, twice[0], 7), (2, twice[1], 7)], "dumped.nothing": []}
    assert rows(dump(server, tmp_path / "dump.sql", "--no-data", "dumped")) == {}
    if server.flavor == "mariadb":
        file = dump(server, tmp_path / "dump.sql", "--ignore-table-data=dumped.nothing", "dumped")
        assert "dumped.nothing" not in rows(file)


@pytest.mark.parametrize("options", [[], ["--skip-comments"], ["--compact"]])
def test_position(server, tmp_path, options):
    run(server, "CREATE TABLE t (id INT, at TIMESTAMP NULL)", "INSERT INTO t VALUES (1, '2024-01-01 12:00:00')")
    file = dump(server, tmp_path / "dump.sql", *options, "--databases", "dumped")
    assert is_dump(file)
    name, number, offset, mariadb = read_position(file)
    assert (f"{name}.{number:06}:{offset}", mariadb) == (server.position(), server.flavor == "mariadb")
    with cdckit.open(tmp_path / "store") as store:
        store.capture(server.copy_logs(tmp_path / "logs"))
        assert rows(file) == {"dumped.t": store.table("t").as_of().fetchall()}


def test_refusals(server, tmp_path):
    fill(server, ["TIMESTAMP", "TEXT"], [["'2024-01-01'", "'é😀'"]])
    causes = {
        "--where=id > 0": "--where",
        "--no-create-info": "--no-create-info",
        "--xml": "--xml",
        "--skip-tz-utc": "--skip-tz-utc",
        "--skip-comments": "--databases",
        "--default-character-set=utf8": r"dumped.t.c1 holds a `\?`",
        "--default-character-set=latin1": r"dumped.t.c1 holds a `\?`",
        "--default-character-set=gbk": "gbk cannot be read",
    }
    for option, cause in causes.items():
        file = dump(server, tmp_path / "dump.sql", UTF8, option, "dumped")
        assert is_dump(file)
        with pytest.raises(BadInput, match=cause):
            read(file)


@pytest.mark.parametrize("charset", ["utf8", "latin1"])
def test_narrow_client_that_lost_nothing(server, tmp_path, charset):
    fill(server, ["TEXT", "TEXT CHARSET latin1"], [["'é€'", "'é?'"]])
    file = dump(server, tmp_path / "dump.sql", f"--default-character-set={charset}", "dumped")
    assert rows(file) == {"dumped.t": [(0, "é€", "é?")]}


def test_members_that_a_dump_prints_with_a_question_mark(server, store, tmp_path):
    members = "ENUM('what?', 'x😀', 'y😁')"
    run(
        server,
        f"CREATE TABLE t (id INT PRIMARY KEY, e {members}) CHARSET=utf8mb4",
        "INSERT INTO t VALUES (1, 1), (2, 2)",
    )
    server.reset_logs()
    file = dump(server, tmp_path / "dump.sql", UTF8, "--databases", "dumped")
    run(server, "INSERT INTO t VALUES (3, 1), (4, 2)")
    store.capture([file.path, *server.copy_logs(tmp_path / "logs")])
    assert sorted(store.table("t").as_of().fetchall()) == [(1, "what?"), (2, "x😀"), (3, "what?"), (4, "x😀")]
    run(server, "INSERT INTO t VALUES (5, 3)")
    store.capture(server.copy_logs(tmp_path / "logs"))
    with pytest.raises(cdckit.IncompleteHistory, match="may stand for a character"):
        store.table("t").as_of()
