"""Names, values and types in DuckDB's SQL. Every name or value that goes into a query passes through here."""

from collections.abc import Iterable, Mapping, Sequence

from cdckit.model.schema import Constant

# A duration is stored as microseconds, and JSON as text: DuckDB would parse a JSON column on every read.
_STORED_AS = {"INTERVAL": "BIGINT", "JSON": "VARCHAR"}


def name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def text(value: str | None) -> str:
    if value is None:
        return "NULL::VARCHAR"
    return "('" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def path(value: object) -> str:
    """Where DuckDB takes a literal and no expression."""
    return "'" + str(value).replace("'", "''") + "'"


def texts(values: Iterable[str | None]) -> str:
    return f"[{', '.join(map(text, values))}]::VARCHAR[]"


def instant(micros: int | None) -> str:
    return "NULL::TIMESTAMPTZ" if micros is None else f"make_timestamptz({micros}::BIGINT)"


def stored_type(type: str) -> str:
    return _STORED_AS.get(type, type)


def null(type: str) -> str:
    return f"NULL::{stored_type(type)}"


def constant(value: Constant, type: str) -> str:
    if type == "BLOB":
        return f"unhex({text(value.text)})"
    return f"CAST({text(value.text)} AS {stored_type(type)})"


def shown(stored: str, type: str) -> str:
    """A stored value as users see it."""
    return f"to_microseconds({stored})" if type == "INTERVAL" else stored


def converted(stored: str, old: str, new: str) -> str:
    """Rows that were replaced before a type changed may not fit the new one, hence TRY_CAST."""
    return stored if old == new else f"TRY_CAST({shown(stored, old)} AS {stored_type(new)})"


def reordered(listed: str, order: Sequence[str]) -> str:
    """A comma-separated list with its items in another order."""
    places = f"list_transform(string_split({listed}, ','), lambda _item: list_position({texts(order)}, _item))"
    items = f"list_transform(list_sort({places}), lambda _place: coalesce(({texts(order)})[_place], ''))"
    return f"list_reduce({items}, lambda _text, _item: concat_ws(',', _text, _item))"


def names_where(conditions: Mapping[str, str]) -> str:
    """A list of the names whose condition holds."""
    entries = ", ".join(f"CASE WHEN {condition} THEN {text(name)} END" for name, condition in conditions.items())
    return f"list_filter([{entries}]::VARCHAR[], lambda _name: _name NOTNULL)"


def any_of(conditions: Sequence[str]) -> str:
    half = len(conditions) // 2
    return f"({any_of(conditions[:half])} OR {any_of(conditions[half:])})" if half else conditions[0]


def union(selects: Iterable[str]) -> str:
    """Balanced, since DuckDB limits how deep a query may nest."""
    parts = list(selects)
    if len(parts) <= 2:
        return " UNION ALL BY NAME ".join(f"({part})" for part in parts)
    return union([union(parts[: len(parts) // 2]), union(parts[len(parts) // 2 :])])
