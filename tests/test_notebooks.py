"""Run each shipped notebook, and check something that it should show."""

import json
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
SHOWS = {
    "tour": ["Captured 2,145 new changes", "cancelled", "607 updates"],
    "bad-update": ["UPDATE products SET price = 9.99", "undercharged", "12 updates"],
    "column-families": ["telemetry", "fewer bytes", "progress"],
    "auditing-debezium": ["assumed", "refunded", "Blame"],
    "ad-hoc-sql": ["minutes_to_pay", "25.40", "Espresso beans"],
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "clear the outputs before committing"
    NotebookClient(notebook, timeout=600, startup_timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    widgets = [
        widget["state"] for each in notebook.metadata.get("widgets", {}).values() for widget in each["state"].values()
    ]
    assert not [state["value"] for state in widgets if "cdc-error" in state.get("_dom_classes", ()) and state["value"]]
    shown = json.dumps([outputs, [state.get("value") for state in widgets]])
    assert any(output.output_type == "execute_result" for output in outputs)
    assert [words for words in SHOWS.get(path.stem, ()) if words not in shown] == []
