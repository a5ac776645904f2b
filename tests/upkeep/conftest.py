import pytest

from cdckit.store.hashing import KEY_VARIABLE
from tests.upkeep.looking import KEY


@pytest.fixture(autouse=True)
def mask_key(monkeypatch, tmp_path):
    """No test may touch the user's own key."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setattr("typer.get_app_dir", lambda name: str(tmp_path / "config" / name))
