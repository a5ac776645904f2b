"""A store's Parquet files as a DataFrame, with the types that DuckDB reads from them."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession, functions
from sqlglot import exp

from cdckit.query.spark import spelling
from cdckit.query.view import View

FILE_COLUMNS = ("file_index", "file_row_number")  # DuckDB's reader adds these to whatever names them

_HADOOP_SCHEMES = {"s3": "s3a", "gcs": "gs"}


def scan(session: SparkSession, view: View, call: exp.Expr, *, numbered: bool) -> DataFrame:
    """`call` is one of `read_parquet`."""
    listed = next(call.find_all(exp.Array)).expressions
    paths = [view.catalog.address(re.sub(r"\[(.)\]", r"\1", path.name)) for path in listed]
    relation = view.relation(f"FROM {call.sql('duckdb')}")
    columns = zip(relation.columns, relation.types, strict=True)
    schema = ", ".join(f"{spelling.true_name(name)} {spelling.spark_type(type)}" for name, type in columns)
    reader = session.read.schema(schema).options(datetimeRebaseMode="CORRECTED", recursiveFileLookup=True)
    frame = reader.options(ignoreMissingFiles=False, ignoreCorruptFiles=False).parquet(*map(for_hadoop, paths))
    names = [spelling.plain_name(name) for name in relation.columns]
    if not numbered:
        return frame.toDF(*names)
    file = frame.metadataColumn("_metadata")
    frame = frame.select("*", file["file_name"], file["row_index"]).toDF(*names, *FILE_COLUMNS)
    places = sorted((path.rpartition("/")[2], index) for index, path in enumerate(paths))
    return frame.withColumn(FILE_COLUMNS[0], functions.expr(_index_by_name(places)))


def _index_by_name(places: Sequence[tuple[str, int]]) -> str:
    """A binary search, since it runs for every row."""
    if (half := len(places) // 2) == 0:
        return str(places[0][1])
    lower, upper = _index_by_name(places[:half]), _index_by_name(places[half:])
    return f"if({FILE_COLUMNS[0]} < {spelling.text(places[half][0])}, {lower}, {upper})"


def for_hadoop(address: str) -> str:
    """Every path is a glob to it, and one with no scheme would be on the cluster's own file system."""
    scheme, _, path = address.partition("://") if "://" in address else ("file", "", address)
    return f"{_HADOOP_SCHEMES.get(scheme, scheme)}://" + re.sub(r"[][{}*?\\]", r"\\\g<0>", path)
