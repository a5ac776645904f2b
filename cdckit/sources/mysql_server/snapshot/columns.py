"""Select each column in a form that loses nothing, and give it the values that the binlog decoder gives."""

import pyarrow as pa

from cdckit.model.changes import Values
from cdckit.sources.binlog.meaning import interpret
from cdckit.sources.dump.columns import read_column
from cdckit.sources.mysql.definitions import ColumnDefinition, DataType
from cdckit.sources.mysql_server.connection import quoted


def expression(column: ColumnDefinition) -> str:
    name = quoted(column.name)
    if column.type.name in ("float", "double"):
        return f"{name} * 1e0"  # the column itself would be rounded to six digits, or to its scale
    return f"CAST({name} AS UNSIGNED)" if _by_number(column.type) else name


def values_of(raw: pa.Array, type: DataType) -> Values:
    """Raises ValueError for what is not a value of the type."""
    if _by_number(type):
        return interpret(raw.view(pa.large_string()).cast(pa.uint64()).view(pa.int64()), type)
    return read_column(raw, type, "binary")


def _by_number(type: DataType) -> bool:
    """The label cannot tell an empty member from no member."""
    return type.name in ("enum", "set") and "" in type.members
