"""The type that a columns file asks for, given a name from MySQL's or PostgreSQL's information_schema."""

import re

from cdckit.model.errors import BadInput
from cdckit.outputs.sync.columns_file import Choice

_MOST_DIGITS = 38

# Names; the stored types that already are of that kind, and so stay; and the type that any other becomes.
_KINDS = (
    (r"(tiny|small|medium|big)?(int|serial)|integer|int[248]|year|oid", r"U?(TINY|SMALL|BIG)INT|U?INTEGER", "BIGINT"),
    (r"float[48]?|double( precision)?|real", "FLOAT|DOUBLE", "DOUBLE"),
    (r"decimal|numeric|number|money|bit|varbit", ".*", ""),  # without a size, only the source's own type is exact
    (r"bool(ean)?", "", "BOOLEAN"),
    (r"date", "", "DATE"),
    (r"datetime|timestamp( without time zone)?", "TIMESTAMPTZ", "TIMESTAMP"),
    (r"timestamptz|timestamp with time zone", "", "TIMESTAMPTZ"),
    (r"time( without time zone)?", "INTERVAL", "TIME"),
    (r"(var|bp)?char|character( varying)?|(tiny|medium|long|ci)?text|string|enum|set|uuid", "", "VARCHAR"),
    (r"jsonb?|variant", r".*\[\]", "JSON"),
    (r"(tiny|medium|long)?blob|(var)?binary|bytea", "", "BLOB"),
    (r"|_.*|.*\[\]|array|interval|timetz|vector|geometry", ".*", ""),
)


def chosen_type(choice: Choice, stored: str) -> str | None:
    """None for a name that is not known."""
    name = choice.type.lower()
    if sized := re.match(r"(?:decimal|numeric|number) *\( *(\d+) *(?:, *(\d+) *)?\)", name):
        digits, scale = int(sized[1]), int(sized[2] or 0)
        if not digits or scale > digits:
            raise BadInput(f"{choice.type} is not a type. Give the digits, then how many are decimals.", choice.place)
        return f"DECIMAL({digits},{scale})" if digits <= _MOST_DIGITS else "VARCHAR"
    name = re.sub(r" *\(.*\)| unsigned| zerofill", "", name)
    for names, kept, other in _KINDS:
        if re.fullmatch(names, name):
            return stored if re.fullmatch(kept, stored) else other
    return None
