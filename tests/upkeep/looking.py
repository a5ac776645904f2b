"""Capture the conformance cases, record a store's answers, and search its files."""

import base64
import hmac
import json
import os
import random
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq

import cdckit

CASES = Path(__file__).parent.parent / "cases"
KEY = "a key that only these tests use"
SEEDS = int(os.environ.get("CDCKIT_SEEDS", "0"))


def cases(always, drawn):
    """The named ones and a few others, with a seed each. With CDCKIT_SEEDS, every case with that many."""
    names = sorted(str(path.parent.relative_to(CASES).as_posix()) for path in CASES.glob("*/*/case.json"))
    if SEEDS:
        return [(name, seed) for name in names for seed in range(SEEDS)]
    others = random.Random(repr(always)).sample(sorted(set(names) - set(always)), drawn)
    return [(name, seed) for seed, name in enumerate([*always, *others])]


def capture_case(store, name, /, *, anew=None, **more):
    """With `anew`, a folder, the input is first copied there under other names, so that a feed is read again."""
    for entry in json.loads((CASES / name / "case.json").read_text(encoding="utf-8"))["capture"]:
        options = {option: value for option, value in entry.items() if option not in ("path", "error")}
        if "schema" in options:
            options["schema"] = CASES / name / options["schema"]
        if anew:
            options["exclude"] = "no such table"  # other options make other files of them
        with suppress(*[cdckit.BadInput] * ("error" in entry)):
            store.capture(CASES / name / entry["path"], **options, **more)
    return store


def names(store):
    return [row[0] for row in store.tables().fetchall()]


def rows(result):
    table = result.arrow()
    return Counter(repr(sorted(row.items())) for row in table.to_pylist())


def answer(ask):
    """Its rows, or the kind of refusal."""
    try:
        return rows(ask())
    except cdckit.UnknownTable:
        return "no table"
    except cdckit.IncompleteHistory:
        return "incomplete"


def hash_of(value):
    return (
        "masked:"
        + hmac.new(KEY.encode(), value if isinstance(value, bytes) else str(value).encode(), "sha256").hexdigest()[:32]
    )


def contents(folder):
    """Every file's bytes, Parquet's values once they are decompressed, and whatever is base64 in the catalog."""
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        raw = path.read_bytes()
        yield path, raw
        if raw.startswith(b"PAR1"):
            for column in pq.read_table(path).columns:
                cells = column.drop_null().to_pylist()
                yield path, b"\0".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
        elif path.suffix == ".sqlite":
            for text in re.findall(rb"[A-Za-z0-9+/]{16,}", raw):
                for shift in range(4):
                    yield path, base64.b64decode(text[shift : shift + (len(text) - shift) // 4 * 4])


def found_in(folder, *values):
    """Those of the values that some file holds."""
    return {value for _, content in contents(folder) for value in values if str(value).encode() in content}
