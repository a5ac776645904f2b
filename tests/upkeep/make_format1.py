"""Make the store that `test_format.py` opens: `python -m tests.upkeep.make_format1`.

Once the format has been released, that store stands for every user's. Do not make it anew to get a test to pass.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import cdckit
from cdckit.store.catalog import CATALOG, EVENTS
from cdckit.store.hashing import KEY_VARIABLE
from tests.upkeep.looking import KEY, capture_case

STORE = Path(__file__).parent / "format1"
# By source name. These are stored as they come, so their cases say what the store must answer.
PLAIN = {
    "images": "binlog/row_image_minimal_noblob",
    "patches": "binlog/json_partial_diffs",
    "times": "binlog/types_times",
    "cascades": "binlog/cascades_mysql84",
    "families": "changefeed/webhook-families",
    "toast": "debezium/postgres-toast",
}
HORIZON = "2027-01-02T10:49:06.674979Z"


def main():
    os.environ[KEY_VARIABLE] = KEY
    with tempfile.TemporaryDirectory() as scratch:
        store = cdckit.open(Path(scratch) / "store")
        for name, case in PLAIN.items():
            capture_case(store, case, name=name)
        capture_case(store, PLAIN["cascades"], name="kept", mask={"kept.shop.customers": {"name": "hash"}})
        store.erase("kept.shop.customers", 22, confirm=True)
        store.expire(HORIZON, source="kept", confirm=True)
        shutil.rmtree(STORE, ignore_errors=True)
        shutil.copytree(store.path / EVENTS, STORE / EVENTS)
        with closing(sqlite3.connect(store.path / CATALOG, isolation_level=None)) as catalog:
            catalog.execute("DELETE FROM bookmarks")  # they name this machine's paths
            catalog.execute("VACUUM INTO ?", [str(STORE / CATALOG)])


if __name__ == "__main__":
    main()
