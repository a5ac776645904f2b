import json

import pytest

import cdckit
from cdckit.demo import sample

START = 1770000000  # 2026-02-02 02:40:00 UTC


@pytest.fixture
def shop(tmp_path):
    store = cdckit.open(tmp_path / "shop.cdc")
    store.capture(sample("shop"))
    return store


@pytest.fixture
def feed(tmp_path):
    """Captures changefeed messages, each given as (second, topic, key, after), and returns the store."""
    store = cdckit.open(tmp_path / "feed.cdc")

    def capture(*messages, **options):
        path = tmp_path / f"feed{len(list(tmp_path.iterdir()))}.ndjson"
        with path.open("w") as file:
            for second, topic, key, after in messages:
                timed = {} if second is None else {"updated": f"{START + second}000000000.0000000000"}
                print(json.dumps({"after": after, "key": [key], "topic": topic} | timed), file=file)
        store.capture(path, **options)
        return store

    return capture


@pytest.fixture
def boats(feed):
    """Two families. At second 3 a row is written again as it was, and at second 4 only one of its families is."""
    return feed(
        (1, "boats.hull", 1, {"id": 1, "name": "Tern"}),
        (1, "boats.hire", 1, {"renter": "Ivo"}),
        (2, "boats.hull", 2, {"id": 2, "name": "Auk"}),
        (3, "boats.hull", 1, {"id": 1, "name": "Tern"}),
        (3, "boats.hire", 1, {"renter": "Ivo"}),
        (4, "boats.hull", 1, {"id": 1, "name": "Tern"}),
        (4, "boats.hire", 1, {"renter": "Meike"}),
        (5, "boats.hire", 1, {"renter": "Jo"}),
        (6, "boats.hull", 1, None),
        (6, "boats.hire", 1, None),
    )
