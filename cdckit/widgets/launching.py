"""Open JupyterLab on a notebook for a store."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from cdckit.model.errors import Error
from cdckit.store.urls import Url


def notebook_for(store: Path | Url) -> Path:
    """Beside the store, or here for a URL. One that is there already may hold the user's work, and is left alone."""
    folder, name = (Path.cwd(), store.public) if isinstance(store, Url) else (store.parent, store.name)
    path = folder / f"{store.name}.ipynb"
    source = f"import cdckit\n\nstore = cdckit.open({name!r})\napp = store.explore()\napp  # Shift+Enter runs this"
    cell = {"cell_type": "code", "id": "explore", "metadata": {}, "source": source}
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {"cells": [cell | {"execution_count": None, "outputs": []}], "metadata": {"kernelspec": kernel}}
    try:
        if not path.exists():
            path.write_text(json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 5}, indent=1), "utf-8")
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}. Call store.explore() in your own notebook.") from None
    return path


def launch(store: Path | Url, options: Sequence[str]) -> NoReturn:
    """This process becomes the server."""
    if not find_spec("jupyterlab"):
        raise Error("explore needs JupyterLab. Install cdckit's `notebook` extra.")
    notebook = notebook_for(store)
    os.chdir(notebook.parent)
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", str(notebook), *options])
