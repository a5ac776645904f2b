"""The conformance cases as stores: between them they have every kind of table."""

import json
from pathlib import Path

import cdckit

ROOT = Path(__file__).parents[1] / "cases"
# YugabyteDB's feeds are left to the conformance suite.
CASES = sorted(
    str(path.parent.relative_to(ROOT))
    for source in ("binlog", "changefeed", "debezium", "shards")
    for path in ROOT.glob(f"{source}/*/case.json")
)


def captured(case, folder):
    store = cdckit.open(folder / "case.cdc")
    for entry in json.loads((ROOT / case / "case.json").read_text("utf-8"))["capture"]:
        options = {name: ROOT / case / value if name == "schema" else value for name, value in entry.items()}
        if "error" not in options:
            store.capture(ROOT / case / options.pop("path"), **options)
    return store


def tables_of(store):
    return [store.table(name) for name in store.tables().arrow()["table"].to_pylist()]
