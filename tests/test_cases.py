"""Recorded inputs, each with the answers that its source gave. See cases/README.md."""

from pathlib import Path

import pytest

import cdckit
from tests.conformance import run_case

GROUPS = ["binlog", "changefeed", "debezium", "yugabyte"]
CASES = Path(__file__).with_name("cases")


@pytest.mark.parametrize(
    "case", [f"{group}/{folder.name}" for group in GROUPS for folder in sorted((CASES / group).iterdir())]
)
def test_case(case, tmp_path):
    with cdckit.open(tmp_path / "store.cdc") as store:
        run_case(CASES / case, store)
