"""Compare Spark's answer with DuckDB's."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

import cdckit
from tests.conformance import describe, microseconds, noted


def assert_same(ours, theirs, method, *arguments, **options):
    """Of a Table and a SparkTable. Return the number of rows, or None if both refuse."""
    with noted(f"{ours.name}.{method}{arguments} {options}"):
        try:
            expected = getattr(ours, method)(*arguments, **options).arrow()
        except cdckit.Error as error:
            with pytest.raises(type(error)):
                getattr(theirs, method)(*arguments, **options)
            return None
        found = getattr(theirs, method)(*arguments, **options).toArrow()
        assert found.column_names == expected.column_names
        wanted, got = rows_of(expected), rows_of(found)
        if wanted != got:
            pytest.fail(describe(found.column_names, [*(wanted - got).elements()], [*(got - wanted).elements()]))
        if method == "changes":
            assert found["_seq"].to_pylist() == expected["_seq"].to_pylist()
        return len(found)


def rows_of(table):
    return Counter(zip(*(map(_plain, column.to_pylist()) for column in table.columns), strict=True))


def _plain(value):
    """Spark has no unsigned integers and no time of day. Else a value's type counts too."""
    match value:
        case dict():
            return tuple((name, _plain(item)) for name, item in value.items())
        case dt.time() | dt.timedelta() | pa.MonthDayNano():
            return "duration", microseconds(value)
        case list():
            return tuple(map(_plain, value))
        case dt.datetime() if value.tzinfo:
            return value.astimezone(dt.UTC)
        case Decimal() | int():
            return str(value), "exact"
    return repr(value)
