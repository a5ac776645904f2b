"""Run a conformance case by the rules of cases/README.md."""

import datetime as dt
import json
import math
import re
import struct
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal

import pyarrow as pa
import pytest

import cdckit


def run_case(folder, store):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    for entry in case["capture"]:
        options = {name: value for name, value in entry.items() if name not in ("path", "error")}
        if "schema" in options:
            options["schema"] = folder / options["schema"]
        with noted(f"capturing {entry['path']}"), expected_error(entry):
            store.capture(folder / entry["path"], **options)
    for number, check in enumerate(case["checks"]):
        with noted(f"check {number}: {check['table']} at {check.get('at')}"), expected_error(check):
            run_check(store.table(check["table"]), check)


def run_check(table, check):
    if "ops" in check:
        assert Counter(pa.table(table.changes())["_op"].to_pylist()) == Counter(check["ops"])
    elif check.get("changes"):
        assert_rows(pa.table(table.changes()), check["columns"], check["rows"])
    else:
        state = pa.table(table.as_of(check["at"], partial=check.get("partial", False)))
        if "rows" in check:
            assert set(state.column_names) | {"_unknown"} == set(check["columns"]) | {"_unknown"}
            assert_rows(state, check["columns"], check["rows"])


@contextmanager
def noted(note):
    """Add `note` to whatever is raised inside."""
    try:
        yield
    except BaseException as error:
        error.add_note(note)
        raise


@contextmanager
def expected_error(step):
    try:
        yield
    except cdckit.Error as error:
        if "error" not in step or not re.search(step["error"], str(error), re.IGNORECASE):
            raise
    else:
        if "error" in step and "rows" not in step:
            pytest.fail(f"no error, expected one matching {step['error']!r}")


def assert_rows(table, kinds, rows):
    """Compare an Arrow table, as a multiset, with rows written as a case writes them. `kinds` is by column name."""
    wanted, found = [], []
    for index, (name, kind) in enumerate(kinds.items()):
        cells = [row[index] for row in rows]
        if kind == "float" and not all(map(could_be_single, cells)):
            kind = "double"
        read_case, read_result = KINDS[kind]
        with noted(f"in column {name}"):
            wanted.append([None if cell is None else read_case(cell) for cell in cells])
            found.append([None if cell is None else read_result(cell) for cell in table[name].to_pylist()])
    wanted, found = (Counter(zip(*columns, strict=True)) for columns in (wanted, found))
    if wanted != found:
        pytest.fail(describe(list(kinds), list((wanted - found).elements()), list((found - wanted).elements())))


def describe(names, missing, unexpected):
    """Count the rows that differ and show one: only the cells that differ, if the other side has a row like it."""
    summary = f"{len(missing)} rows missing, {len(unexpected)} unexpected"
    if not (missing and unexpected):
        cells = [f"{name}: {cell!r:.200}" for name, cell in zip(names, (missing or unexpected)[0], strict=True)]
    else:
        pairings = (zip(names, missing[0], row, strict=True) for row in unexpected)
        cells = min(
            ([f"{name}: expected {a!r:.400}, got {b!r:.400}" for name, a, b in pairs if a != b] for pairs in pairings),
            key=len,
        )
    return "\n  ".join([summary, *cells])


def only(*types):
    """A reader that refuses other types, because Python holds 1, 1.0 and True to be equal."""

    def read(value):
        assert type(value) in types, f"{value!r} is of type {type(value).__name__}, not {types[0].__name__}"
        return value

    return read


def double(value):
    number = float(value)
    assert not (isinstance(value, str) and math.isfinite(number)), f"{value!r} is text, not a number"
    return "NaN" if math.isnan(number) else number


def single(value):
    return double(struct.unpack("f", struct.pack("f", float(double(value))))[0])


def could_be_single(value):
    """Whether a case's value is a 32-bit float, written in full or to the 8 digits that tell those apart."""
    if not value or isinstance(value, str):
        return True
    return 1e-45 < abs(value) < 3.4028236e38 and value in (single(value), float(f"{value:.8g}"))


def microseconds(value):
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date.min, value) - dt.datetime.min
    elif isinstance(value, pa.MonthDayNano) and not value.months:
        value = dt.timedelta(days=value.days, microseconds=value.nanoseconds // 1000)
    return only(dt.timedelta)(value) // dt.timedelta.resolution


def document(value):
    return hashable(json.loads(value, parse_float=Decimal) if isinstance(value, str) else value)


def hashable(node):
    match node:
        case dict():
            return frozenset((key, hashable(item)) for key, item in node.items())
        case list():
            return tuple(map(hashable, node))
        case float():
            return Decimal(repr(node))
        case bool() | None:
            return repr(node).encode()  # apart from 1, from any string and from SQL's NULL
    return node


# How to read a case's value, and how to read cdckit's.
KINDS = {
    "int": (int, only(int, Decimal)),
    "bool": (bool, only(bool)),
    "text": (str, only(str)),
    "float": (single, single),
    "double": (double, double),
    "decimal": (Decimal, lambda value: Decimal(only(Decimal, int, str)(value))),
    "bytes": (bytes.fromhex, only(bytes)),
    "date": (dt.date.fromisoformat, only(dt.date)),
    "datetime": (dt.datetime.fromisoformat, only(dt.datetime)),
    "timestamp": (dt.datetime.fromisoformat, only(dt.datetime)),
    "time": (int, microseconds),
    "json": (document, document),
    "any": (lambda _: None, lambda _: None),
}
