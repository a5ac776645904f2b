"""What SELECT returns, written as the conformance cases write their rows."""

import struct
from dataclasses import dataclass

from tests.workload.column_types import INTEGER_BITS, LOB_SIZES, SHAPES

WIDEST_DECIMAL = 38
BYTES = ["BINARY", "VARBINARY", "GEOMETRY", *SHAPES, *(f"{size}BLOB" for size in LOB_SIZES)]

# By type: the kind of comparison, and the expression to select. Any other type is compared as the server's text.
READINGS = {
    **dict.fromkeys([*INTEGER_BITS, "YEAR"], ("int", "{}")),
    **dict.fromkeys(BYTES, ("bytes", "HEX({})")),
    **dict.fromkeys(["FLOAT", "DOUBLE"], ("double", "{} + 0e0")),  # a bare FLOAT prints only six digits
    "BIT": ("int", "CAST({} AS UNSIGNED)"),
    "DECIMAL": ("decimal", "{}"),
    "DATE": ("date", "NULLIF(CONCAT({}), '0000-00-00')"),
    "DATETIME": ("datetime", "IF(CONCAT({0}) LIKE '0000%', NULL, CONCAT({0}))"),
    "TIMESTAMP": ("timestamp", "IF(CONCAT({0}) LIKE '0000%', NULL, CONCAT({0}, 'Z'))"),
    "TIME": ("time", "{}"),
    "VECTOR": ("json", "HEX({})"),
}


@dataclass(frozen=True)
class State:
    kinds: dict[str, str]  # by column name, in order
    rows: list[list]


def select(cursor, table):
    """Columns come from the server too, so a slip in the generator's model cannot become the expected answer."""
    cursor.execute(
        "SELECT column_name, UPPER(data_type), numeric_precision FROM information_schema.columns"
        " WHERE table_schema = DATABASE() AND table_name = %s ORDER BY ordinal_position",
        [table],
    )
    kinds, expressions = {}, []
    for name, data_type, precision in cursor.fetchall():
        as_text = data_type not in READINGS or (data_type == "DECIMAL" and precision > WIDEST_DECIMAL)
        kinds[name], expression = ("text", "CONCAT({})") if as_text else READINGS[data_type]
        expressions.append(expression.format(f"`{name}`"))
    cursor.execute(f"SELECT {', '.join(expressions)} FROM {table}")
    return State(kinds, [list(map(written, kinds.values(), row)) for row in cursor.fetchall()])


def written(kind, value):
    if value is not None and kind == "time":
        return value // value.resolution
    if value is not None and kind == "json":
        return [number for (number,) in struct.iter_unpack("<f", bytes.fromhex(value))]
    return value
