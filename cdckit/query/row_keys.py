"""A row's key as a user gives it, and the SQL that finds it in stored changes."""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cdckit.model.errors import BadQuery
from cdckit.model.schema import Column, Version
from cdckit.query import quoting
from cdckit.query.cells import Row
from cdckit.query.heading import Heading

RowKey = Any  # a value, a sequence of values or a mapping from column names
KeyText = tuple[str | None, ...]  # each part as the text of a Constant


def parse_key(version: Version, key: RowKey) -> KeyText:
    names = version.key_names
    if not names:
        raise BadQuery(f"{version.name} has no key, so no row of it can be named. Filter changes() instead.")
    if isinstance(key, Mapping):
        given = {str(name).lower(): value for name, value in key.items()}
        parts = [given[name.lower()] for name in names] if given.keys() == {name.lower() for name in names} else []
    else:
        parts = list(key) if isinstance(key, tuple | list) else [key]
    if len(parts) != len(names):
        raise BadQuery(f"The key of {version.name} is ({', '.join(names)}), but {key!r} was given.")
    return tuple(_as_text(part, version.columns[p].type) for part, p in zip(parts, version.key_positions, strict=True))


def _as_text(value: Any, type: str) -> str | None:
    if isinstance(value, dt.timedelta):
        return str(value // dt.timedelta(microseconds=1))
    if type == "BLOB" and value is not None:
        is_hex = isinstance(value, str) and value.startswith("0x")
        return value[2:] if is_hex else (value if isinstance(value, bytes) else str(value).encode()).hex()
    return None if value is None else str(value)


@dataclass(frozen=True)
class KeyColumns:
    """Where one version keeps the columns that are the table's key in another."""

    columns: Sequence[Column]

    @classmethod
    def of(cls, heading: Heading, keyed: Version, version: Version) -> "KeyColumns | None":
        def label(owner: Version, column: Column) -> str:
            return heading.names.get((owner.table_id, column.id), column.name)

        by_label = {label(version, column): column for column in version.columns}
        wanted = [label(keyed, keyed.columns[position]) for position in keyed.key_positions]
        return cls([by_label[name] for name in wanted]) if by_label.keys() >= set(wanted) else None

    def equal(self, row: Row, key: KeyText) -> str:
        """Plain equality with a constant, so that Parquet statistics can skip rows."""
        conditions = []
        for column, part in zip(self.columns, key, strict=True):
            text = quoting.text(part)
            value = (
                f"unhex({text})" if column.type == "BLOB" else f"TRY_CAST({text} AS {quoting.stored_type(column.type)})"
            )
            conditions.append(f"{row[column.id].value} {'ISNULL' if part is None else f'= {value}'}")
        return " AND ".join(conditions)

    def text(self, row: Row) -> str:
        values = (
            ("lower(hex({}))" if c.type == "BLOB" else "({})::VARCHAR").format(row[c.id].value) for c in self.columns
        )
        return f"[{', '.join(values)}]"
