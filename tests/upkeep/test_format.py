"""A store that was written in format 1 opens, answers and can be written to, whatever has changed since."""

import json
import shutil

import pytest

import cdckit
from tests.conformance import expected_error, run_check
from tests.scripts import rows
from tests.upkeep.looking import CASES, capture_case, hash_of
from tests.upkeep.make_format1 import HORIZON, PLAIN, STORE


@pytest.fixture
def old(tmp_path):
    shutil.copytree(STORE, tmp_path / "old.cdc")
    return cdckit.open(tmp_path / "old.cdc")


def test_it_gives_the_answers_of_its_cases(old):
    for name, case in PLAIN.items():
        for check in json.loads((CASES / case / "case.json").read_text(encoding="utf-8"))["checks"]:
            with expected_error(check):
                run_check(old.table(f"{name}.{check['table']}"), check)
    assert old.verify().ok


def test_its_rules_hold_and_its_input_is_known(old):
    before = old.tables().fetchall()
    for name, case in [*PLAIN.items(), ("kept", PLAIN["cascades"])]:
        capture_case(old, case, name=name)
    assert old.tables().fetchall() == before
    assert rows(old.table("kept.shop.customers").as_of(HORIZON)) == [(3, hash_of("cy"))]
    assert rows(old.table("kept.shop.orders").as_of()) == rows(old.table("cascades.shop.orders").as_of())
    with pytest.raises(cdckit.IncompleteHistory, match="has expired"):
        old.table("kept.shop.orders").as_of("2027-01-02T10:49:06.603708Z")
