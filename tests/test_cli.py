"""The command, run as users run it."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import cdckit
from cdckit.cli import app, reading
from cdckit.demo import sample
from tests.scripts import CASES

CDCKIT = Path(sys.executable).with_name("cdckit")
COMMANDS = get_command(app).commands
DOCS = Path(__file__).parent.parent / "docs"


def run(*arguments, **options):
    return subprocess.run([CDCKIT, *arguments], capture_output=True, text=True, check=False, **options)


def test_the_demo_shows_the_table_on_both_sides_of_the_accident(tmp_path):
    shown = run("demo", "shop.cdc", cwd=tmp_path).stdout
    assert re.search(r"before the accident.*Espresso machine +449\.00.*after it.*Espresso machine +9\.99", shown, re.S)
    assert re.search(r"changefeed.*telemetry.*Debezium.*office\.tickets", shown, re.S)


def test_capture_then_read(tmp_path):
    captured = run(
        "capture", "s.cdc", sample("shop"), "--include", "shop.products,orders", "--exclude", "orders", cwd=tmp_path
    )
    assert re.search(r"shop\.products +12 +506 +0", captured.stdout)
    zoned = {**os.environ, "TZ": "Asia/Tokyo"}
    state = run("as-of", "s.cdc", "products", "--at", "2026-03-04 14:08", cwd=tmp_path, env=zoned)
    assert {row["price"] for row in csv.DictReader(state.stdout.splitlines())} == {"9.99"}
    assert json.loads(
        run("sql", "s.cdc", "select count(*) n from products", "--format", "jsonl", cwd=tmp_path).stdout
    ) == {"n": 12}


@pytest.mark.parametrize(
    "name", [name for name, command in COMMANDS.items() if command.callback.__module__ == reading.__name__]
)
def test_each_read_commands_example_runs(shop, name):
    example = COMMANDS[name].help.splitlines()[-1]
    done = run(*shlex.split(example)[1:], cwd=shop.path.parent)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) > 1


def test_a_script_shows_no_progress_bar_whatever_it_has_imported():
    script = """
import ipykernel, time
from cdckit.model.progress import progress_bar
with progress_bar("work", 2, "B") as advance:
    time.sleep(0.4)
    advance(1)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""


def test_every_call_has_a_command_that_the_reference_lists():
    methods = {name for kind in (cdckit.Store, cdckit.Table) for name, member in vars(kind).items() if callable(member)}
    names = {name.replace("_", "-") for name in methods if not name.startswith("_")} - {"close", "table", "grid"}
    assert names <= set(COMMANDS)
    reference = (DOCS / "reference.md").read_text()
    assert [name for name in COMMANDS if f"`cdckit {name}" not in reference] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tables", "typo.cdc"], "no store at typo.cdc"),
        (["capture", "new.cdc", CASES / "file_flipped_byte" / "bad"], r"binlog\.000001, offset \d+: .*checksum"),
    ],
)
def test_a_failure_is_one_message_and_no_traceback(tmp_path, arguments, message):
    done = run(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"cdckit: .*{message}.*\n", done.stderr)
    assert not (tmp_path / "typo.cdc").exists()


def test_help_loads_nothing_slow():
    program = "import sys, cdckit.cli; print(sorted({'duckdb', 'pyarrow', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
