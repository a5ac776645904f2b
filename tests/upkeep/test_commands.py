"""The commands, and the examples in the manual."""

import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import cdckit
from cdckit.cli import app
from cdckit.demo import sample

DOCS = Path(__file__).parents[2] / "docs"


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def test_the_commands_remove_only_when_confirmed(tmp_path, monkeypatch):
    path = tmp_path / "shop.cdc"
    assert "not a mask" in str(run("capture", path, sample("shop"), "--mask", "email").exception)
    assert run("capture", path, sample("shop"), "--mask", "shop.customers:email=hash,name=drop").exit_code == 0
    store = cdckit.open(path)
    assert "name" not in store.table("customers").schema
    for command in (["erase", path, "shop.customers", 7], ["expire", path, "2026-03-03"]):
        before, refused = store.tables().fetchall(), run(*command, input="y\n")
        assert "would remove" in refused.stdout and "--confirm" in str(refused.exception)
        assert store.tables().fetchall() == before
        assert run(*command, "--confirm").stdout.startswith("Removed")
        assert store.tables().fetchall() != before
    monkeypatch.setattr("typer.testing._NamedTextIOWrapper.isatty", lambda stream: True)
    assert run("erase", path, "shop.customers", 8, input="n\n").exit_code == 1
    assert "Removed" in run("erase", path, "shop.customers", 8, input="y\n").stdout
    assert run("verify", path).exit_code == 0
    next(path.glob("events/*")).unlink()
    assert run("verify", path).exit_code == 1


@pytest.mark.parametrize("page", ["upkeep.md", "format.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)), names)
    if page == "format.md":
        assert names["rows"] and sorted(names["rows"]) == sorted(
            names["store"].table("shop.products").as_of(names["at"]).fetchall()
        )
    else:
        assert names["checkup"].ok
