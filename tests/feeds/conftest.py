import itertools
import json

import pytest

import cdckit


@pytest.fixture
def store(tmp_path):
    with cdckit.open(tmp_path / "store.cdc") as store:
        yield store


@pytest.fixture
def save(tmp_path):
    """Write records, which are text or become JSON, a line each; give the file."""
    numbers = itertools.count()

    def save(records, name=None):
        path = tmp_path / (name or f"feed{next(numbers)}.ndjson")
        path.parent.mkdir(exist_ok=True)
        lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
        return path

    return save


@pytest.fixture
def small_parts(monkeypatch):
    """Make a few hundred messages go through many blocks, the disk and many segments."""
    monkeypatch.setattr("cdckit.sources.feeds.framing.BLOCK", 9000)
    monkeypatch.setattr("cdckit.sources.feeds.spool.IN_MEMORY", 20_000)
    monkeypatch.setattr("cdckit.sources.feeds.merging.PART_BYTES", 6000)
    for module in ("spool", "merging"):
        monkeypatch.setattr(f"cdckit.sources.feeds.{module}.STRIDE", 8)
