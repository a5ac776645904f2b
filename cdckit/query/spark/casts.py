"""Conversions on Spark that give DuckDB's values.

The two agree on whole numbers, and on making room. They spell floats, times and bytes differently, and round
differently, so the executors hand any other conversion to DuckDB itself, a batch at a time.
"""

import hashlib
import re
from collections.abc import Callable

import duckdb
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.functions import arrow_udf

from cdckit.query.heading import common_type
from cdckit.query.spark import spelling

_INTEGER = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DECIMAL\(\d+,0\)")
_SPELT_ALIKE = re.compile(rf"{_INTEGER.pattern}|BOOLEAN")


def converted(session: SparkSession, value: str, old: str, new: str) -> str:
    """A value that does not fit becomes NULL. The types are DuckDB's."""
    target = spelling.spark_type(duckdb.sqltype(new), spelling.true_name)
    if new == "UBIGINT" and _INTEGER.fullmatch(old):
        return f"CASE WHEN {value} BETWEEN 0 AND {2**64 - 1} THEN CAST({value} AS {target}) END"
    if new == "VARCHAR":
        native = old == new or bool(_SPELT_ALIKE.fullmatch(old))
    else:
        native = common_type(old, new) == new or (all(map(_INTEGER.fullmatch, (old, new))) and new[0] != "U")
    if native or old == '"NULL"':
        return f"TRY_CAST({value} AS {target})"
    function = f"cdckit_cast_{hashlib.sha256(f'{old} {new}'.encode()).hexdigest()[:12]}"
    session.udf.register(function, arrow_udf(_by_duckdb(old, new), target))  # type: ignore[call-overload]
    return f"{function}({value})"


def _by_duckdb(old: str, new: str) -> Callable[[pa.Array], pa.Array]:
    """The function is sent by value, so executors need DuckDB and Arrow but not cdckit."""
    expression = f"TRY_CAST({'value::VARCHAR::TIME' if old == 'TIME' else 'value'} AS {new})"

    def convert(values: pa.Array) -> pa.Array:
        with duckdb.connect(config={"threads": 1}) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            result = connection.from_arrow(pa.table({"value": values})).select(expression).to_arrow_table()[0]
        return (result.cast(pa.int64()).cast(pa.duration("us")) if new == "TIME" else result).combine_chunks()

    return convert
