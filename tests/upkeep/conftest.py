import shutil

import pytest

import cdckit
from cdckit.store.hashing import KEY_VARIABLE
from cdckit.store.writer import Writer
from tests.feeds.conftest import save, small_parts  # noqa: F401
from tests.outputs.conftest import duck, snow, warehouse  # noqa: F401
from tests.upkeep.looking import KEY, found_in


@pytest.fixture(autouse=True)
def mask_key(monkeypatch, tmp_path):
    """No test may touch the user's own key."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setattr("typer.get_app_dir", lambda name: str(tmp_path / "config" / name))


@pytest.fixture
def watched(store, monkeypatch):
    """Give it values. The store's files are then searched for them whenever a commit is about to be made."""

    def watch(*values):
        commit = Writer._commit

        def searching(*arguments):
            assert not found_in(store.path, *values)
            commit(*arguments)

        monkeypatch.setattr(Writer, "_commit", searching)

    return watch


@pytest.fixture
def copied_shop(shop, tmp_path):
    shutil.copytree(shop.path, tmp_path / "shop.cdc")
    return cdckit.open(tmp_path / "shop.cdc")
