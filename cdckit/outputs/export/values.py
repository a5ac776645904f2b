"""SQL that puts values in a form which a file format holds without loss."""

import json
import re
from collections.abc import Callable

from duckdb import DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from cdckit.model.changes import distinct_names
from cdckit.query import quoting

# From a value's SQL and its type's id to the SQL to write instead.
Conversion = Callable[[str, str], str]

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_JSON_SLACK = r"""("(?:[^"\\]|\\.)*")|\s+|,\s*([\]}])"""  # spaces and trailing commas, and the strings to pass over
_NUMBER = r"-?\d+(\.\d+)?"


def for_columnar(value: str, kind: str) -> str:
    """Parquet has no negative or sub-millisecond interval, and DuckDB would write a 128-bit integer as a double."""
    if kind in ("hugeint", "uhugeint"):
        return f"{value}::DECIMAL(38,0)"
    return f"{value}::VARCHAR" if kind in ("interval", "bignum", "bit", "time with time zone") else value


def for_json(value: str, kind: str) -> str:
    """Readers take a JSON number with a point for a double, and JSON has no NaN or infinity."""
    if kind in ("float", "double"):
        return f"CASE WHEN isfinite({value}) THEN to_json({value}) ELSE to_json({value}::VARCHAR) END"
    return f"{value}::VARCHAR" if kind in ("decimal", "bignum") else value


def converted(value: str, type: DuckDBPyType, convert: Conversion, depth: int = 0) -> str:
    """Apply a conversion at every level of a nested value."""
    item = f"_item{depth}"

    def inner(part: str, part_type: object) -> str:
        assert isinstance(part_type, DuckDBPyType)
        return converted(part, part_type, convert, depth + 1)

    def each(values: str, part_type: object) -> str:
        body = inner(item, part_type)
        return values if body == item else f"list_transform({values}, lambda {item}: {body})"

    if type.id in ("list", "array"):
        return each(value, type.children[0][1])
    if type.id == "map":
        parts = [f"map_keys({value})", f"map_values({value})"]
        changed = [each(part, child) for part, (_, child) in zip(parts, type.children, strict=True)]
        return value if changed == parts else f"map({', '.join(changed)})"
    if type.id == "union" and any(inner(value, member) != value for _, member in type.children):
        return f"{value}::VARCHAR"
    if type.id in ("struct", "tuple"):
        parts = [f"struct_extract_at({value}, {index + 1})" for index in range(len(type.children))]
        changed = [inner(part, child) for part, (_, child) in zip(parts, type.children, strict=True)]
        if changed == parts:
            return value
        names = (quoting.name(name or f"element{index}") for index, (name, _) in enumerate(type.children, 1))
        fields = ", ".join(f"{name}: {part}" for name, part in zip(names, changed, strict=True))
        return f"CASE WHEN {value} IS NOT NULL THEN {{{fields}}} END"
    return convert(value, type.id)


def select_list(relation: DuckDBPyRelation, convert: Conversion) -> str:
    values = [converted(f"#{index}", type, convert) for index, type in enumerate(relation.types, 1)]
    return _aliased(values, relation.columns)


def json_line(relation: DuckDBPyRelation) -> str:
    """A row as an object's text. DuckDB's own writer would parse a JSON column, and pass its numbers through floats."""
    members = []
    for index, (name, type) in enumerate(zip(distinct_names(relation.columns), relation.types, strict=True), 1):
        if str(type) == "JSON":
            value = rf"regexp_replace(#{index}::VARCHAR, {quoting.text(_JSON_SLACK)}, '\1\2', 'g')"
        else:
            value = f"to_json({converted(f'#{index}', type, for_json)})::VARCHAR"
        members.append(f"{quoting.text(json.dumps(name, ensure_ascii=False) + ':')} || coalesce({value}, 'null')")
    return f"concat('{{', concat_ws(',', {', '.join(members)}), '}}')"


def inert_select_list(relation: DuckDBPyRelation) -> str:
    """A spreadsheet would run CSV text that starts like a formula, unless an apostrophe comes first."""
    values = [
        _inert(f"#{index}::VARCHAR") if type.id in ("varchar", "blob", "enum", "variant", "union") else f"#{index}"
        for index, type in enumerate(relation.types, 1)
    ]
    return _aliased(values, ["'" * bool(re.match(_FORMULA, name)) + name for name in relation.columns])


def _inert(text: str) -> str:
    # Comparisons look only at a string's first bytes, and spare nearly every value the regular expressions.
    suspect = f"{text} < 'A' AND ({text} < '0' OR {text} >= '=')"
    risky = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {suspect} AND {risky} THEN '''' || {text} ELSE {text} END"


def _aliased(values: list[str], names: list[str]) -> str:
    pairs = zip(values, distinct_names(names), strict=True)
    return ", ".join(f"{value} AS {quoting.name(name)}" for value, name in pairs)
