"""What the conformance cases leave out: checkpoints, odd names and conversions, and the life of a DataFrame."""

import gc
import re
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

import cdckit
from cdckit.demo import sample
from cdckit.query.spark.frames import to_frame
from cdckit.store.parquet import write_parquet
from tests.feeds.test_random_feeds import FAMILIES, changefeed, history
from tests.spark.comparing import assert_same, rows_of

LOGS = sorted(sample("shop").glob("binlog.*"))


def tables(store, spark, name):
    return store.table(name), cdckit.open(store.path, engine=spark).table(name)


def test_the_work_is_shared_by_two_executors_over_a_published_stores_checkpoints(spark, store, tmp_path, monkeypatch):
    monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 100)
    store.capture(LOGS[0])
    assert store.optimize().checkpoints
    for log in LOGS[1:]:
        store.capture(log)
    url = (tmp_path / "a [b] {c} 100%").as_uri()
    store.publish(url)
    orders = cdckit.open(url, engine=spark).table("orders")
    assert any("checkpoint" in file for file in orders.as_of().inputFiles())
    assert assert_same(store.table("orders"), orders, "as_of")
    assert assert_same(store.table("orders"), orders, "diff", "2026-03-03", "2026-03-04 14:08")
    executors = spark.sparkContext._jsc.sc().statusStore().executorList(True)
    assert sum(executors.apply(index).totalTasks() > 0 for index in range(executors.size())) == 2


def test_a_store_that_has_had_history_removed(spark, store):
    store.capture(LOGS)
    store.erase("orders", 300, confirm=True)
    store.expire("2026-03-04", confirm=True)
    assert assert_same(*tables(store, spark, "orders"), "versions")


def test_names_and_text_stay_as_they_are(spark, script):
    names = ["${system:java.home}", "a``b.c", "it's \\ {t0}", "_metadata", "file_index", "é", "x__c3a9"]
    script.run(
        f"CREATE TABLE `${{x}}` (id INT PRIMARY KEY, {', '.join(f'`{name}` INT' for name in names)})",
        "INSERT INTO `${x}` VALUES (1, 1, 2, 3, 4, 5, 6, 7)",
        r"ALTER TABLE `${x}` ADD note VARCHAR(40) DEFAULT '${system:java.home} \\n ''{}'",
        f"UPDATE `${{x}}` SET {', '.join(f'`{name}` = 0' for name in names)}",
        "ALTER TABLE `${x}` ADD last VARCHAR(40) DEFAULT '${system:java.home}'",
    )
    both = tables(script.captured(), spark, "${x}")
    assert assert_same(*both, "changes")
    assert assert_same(*both, "changes", layout="flat")
    assert assert_same(*both, "as_of")


def test_conversions_and_defaults_give_duckdbs_values(spark, script):
    script.run(
        "CREATE TABLE t (k BINARY(2), at TIMESTAMP(6), d DOUBLE, u INT UNSIGNED, day DATE, span TIME, "
        "s SET('a', 'b', 'c'), PRIMARY KEY (k, at))",
        "INSERT INTO t VALUES (x'ff2c', '2020-01-02 03:04:05.6', 1e20, 4294967295, '1000-01-01', '-800:00:01', 'a,c'), "
        "(x'0041', '2021-01-01', 0.5, 0, NULL, NULL, '')",
        "ALTER TABLE t MODIFY u BIGINT UNSIGNED, MODIFY day DATETIME, MODIFY s SET('c', 'b', 'a')",
        "ALTER TABLE t ADD made TIMESTAMP NULL DEFAULT '2001-02-03 04:05:06', ADD raw VARBINARY(4) DEFAULT x'00ff', "
        "ADD share FLOAT DEFAULT 0.1, ADD price DECIMAL(9,2) DEFAULT 1.5, ADD wait TIME DEFAULT '01:02:03'",
    )
    assert assert_same(*tables(script.captured(), spark, "t"), "as_of", partial=True) == 2
    script.run("ALTER TABLE t MODIFY d TEXT, MODIFY span TEXT", "UPDATE t SET u = 1")
    assert assert_same(*tables(script.captured(), spark, "t"), "changes", layout="flat") == 4


def test_odd_conversions_give_duckdbs_values(spark, store):
    casts = {
        ("'24:00:00'::TIME", "VARCHAR"),
        ("'01:02:03.4'", "TIME"),
        ("'{1,2}'", "INTEGER"),
        ("'[1, NULL]'", "INTEGER[]"),
        ("['1.5'::FLOAT, NULL]", "VARCHAR"),
        ("'0.00000001'::DECIMAL(9,8)", "VARCHAR"),
        ("'2.5'::DECIMAL(9,1)", "INTEGER"),
        ("'-1'::BIGINT", "UBIGINT"),
        ("'-1'::BIGINT", "UINTEGER"),
        ("'300'::BIGINT", "TINYINT"),
        ("'0.1'::FLOAT", "DOUBLE"),
        ("'2020-01-02 03:04:05'::TIMESTAMP", "TIMESTAMPTZ"),
        ("'0001-01-01'::DATE", "TIMESTAMP"),
    }
    values = (f"TRY_CAST({value} AS {type}) AS c{index}" for index, (value, type) in enumerate(sorted(casts)))
    sql = f"SELECT {', '.join(values)}"
    assert rows_of(to_frame(spark, store._view(), sql).toArrow()) == rows_of(store.sql(sql).arrow())


def test_shards_whose_columns_differ(spark, script):
    script.run(
        "CREATE TABLE t_1 (id INT PRIMARY KEY, code INT)",
        "CREATE TABLE t_2 (id BIGINT PRIMARY KEY, code TEXT, `due by` DATE)",
        "INSERT INTO t_1 VALUES (1, 7)",
        "INSERT INTO t_2 VALUES (1, '007', '2020-01-01')",
        "UPDATE t_1 SET code = 8",
        "UPDATE t_2 SET code = 'x'",
    )
    both = tables(script.captured(shards=r"_\d+$"), spark, "t")
    assert assert_same(*both, "as_of") == 2
    assert assert_same(*both, "changes") == 4


def test_a_dataframe_keeps_its_files_until_the_store_is_closed(spark, store):
    for log in LOGS:
        store.capture(log)
    with cdckit.open(store.path, engine=spark) as theirs:
        ids = theirs.table("orders").changes().select("id")
        gc.collect()
        assert store.optimize().files_merged_away
        assert ids.count() == len(store.table("orders").changes().fetchall())
        assert theirs.table("orders").history(1).fetchall() == store.table("orders").history(1).fetchall()
    gc.collect()
    store.optimize()
    assert not all(Path(file.removeprefix("file://")).exists() for file in ids.inputFiles())


def test_spark_reads_unsigned_integers_by_itself(spark, tmp_path):
    numbers = [index * 7919 % 10007 for index in range(10_000)]
    batch = pa.table({f"u{bits}": pa.array(numbers, f"uint{bits}") for bits in (16, 32, 64)})
    write_parquet(batch, tmp_path / "numbers.parquet")
    assert spark.read.parquet(str(tmp_path)).groupBy().sum().collect()[0] == (sum(numbers),) * 3


def test_the_manuals_example_runs(spark, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/spark.md").read_text(), re.DOTALL)
    exec(re.sub(r'"(shop\.cdc|order_versions)"', rf'"{tmp_path}/\1"', example), {})
    assert spark.read.parquet(str(tmp_path / "order_versions")).count() > 0


def test_an_engine_must_be_a_session(tmp_path):
    with pytest.raises(cdckit.BadQuery, match="Give a SparkSession"):
        cdckit.open(tmp_path / "new.cdc", engine="spark")
    assert not (tmp_path / "new.cdc").exists()


def test_families_that_nothing_has_resolved_are_joined(spark, store, tmp_path):
    lines = list(changefeed(list(history(Random(0), {9})), FAMILIES, diff=False))
    (tmp_path / "feed.ndjson").write_text("\n".join([*lines, ""]))
    store.capture(tmp_path / "feed.ndjson")
    assert assert_same(*tables(store, spark, "t"), "as_of")
    assert not list(store.path.glob("resolved/*"))
