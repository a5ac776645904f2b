"""Names, text and types in Spark's SQL, written so that they mean the same under any of a session's settings."""

import re
from collections.abc import Callable
from typing import Any

from duckdb.sqltypes import DuckDBPyType
from pyspark.sql import types

from cdckit.model.errors import BadQuery

_EXACT = {
    **{name: name for name in ("BOOLEAN", "TINYINT", "SMALLINT", "BIGINT", "FLOAT", "DOUBLE", "DATE")},
    **{"INTEGER": "INT", "VARCHAR": "STRING", "BLOB": "BINARY", '"NULL"': "VOID"},
    **{"TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP_LTZ"},
    **{"INTERVAL": "INTERVAL DAY TO SECOND", "TIME": "INTERVAL HOUR TO SECOND"},  # Spark's own TIME is off by default
}
_WIDER = {
    **{"UTINYINT": "SMALLINT", "USMALLINT": "INT", "UINTEGER": "BIGINT", "UBIGINT": "DECIMAL(20,0)"},
    **{"HUGEINT": "DECIMAL(38,0)", "JSON": "STRING"},
}
_FROM_SPARK = {spark: ours for ours, spark in _EXACT.items()} | {"TIMESTAMP": "TIMESTAMPTZ"}


def name(given: str) -> str:
    """What a column goes by inside a query. Spark expands `${...}` even between quotes, so no such name gets there."""
    return f"`{plain_name(given)}`"


def plain_name(given: str) -> str:
    return given if re.fullmatch(r"(?!x__)\w+", given, re.ASCII | re.IGNORECASE) else f"x__{given.encode().hex()}"


def text(value: str) -> str:
    return f"'{value}'" if re.fullmatch(r"[\w .,:=%+-]*", value, re.ASCII) else f"string(X'{value.encode().hex()}')"


def true_name(given: str) -> str:
    """For a schema, which is not a query."""
    return "`" + given.replace("`", "``") + "`"


def spark_type(type: DuckDBPyType, naming: Callable[[str], str] = name) -> str:
    children: list[tuple[str, Any]] = type.children if type.id in ("list", "struct") else []
    if type.id == "list":
        return f"ARRAY<{spark_type(children[0][1], naming)}>"
    if type.id == "struct":
        return f"STRUCT<{', '.join(f'{naming(field)}: {spark_type(child, naming)}' for field, child in children)}>"
    if not (found := str(type) if type.id == "decimal" else (_EXACT | _WIDER).get(str(type))):
        raise BadQuery(f"Spark has no type for {type}. Open the store without an engine to read this table.")
    return found


def duckdb_type(type: types.DataType) -> str:
    if isinstance(type, types.ArrayType):
        return f"{duckdb_type(type.elementType)}[]"
    if isinstance(type, types.StructType):
        return "STRUCT(" + ", ".join(f'"{field.name}" {duckdb_type(field.dataType)}' for field in type) + ")"
    shown = type.simpleString().upper()
    return _FROM_SPARK.get(shown, shown)
