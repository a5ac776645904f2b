"""A table that keeps changing, for the feeds that follow it to be checked against."""

import random
import time

from tests.feeds.writing import rows


class Model:
    def __init__(self, seed=0, keys=60):
        self._chance, self._keys, self._clock = random.Random(seed), keys, 0
        self.table, self.count = {}, 0

    def now(self):
        self._clock = max(self._clock + 1000, time.time_ns() // 1000 * 1000)
        return self._clock

    def change(self):
        """Its time in nanoseconds, the key, and the row before and after. Each row has the number of its change."""
        id = self._chance.randrange(self._keys)
        before, self.count = self.table.pop(id, None), self.count + 1
        if not before or self._chance.random() > 0.2:
            self.table[id] = {"id": id, "n": self.count}
        return self.now(), id, before, self.table.get(id)

    def message(self, topic="t"):
        at, id, before, after = self.change()
        return {"after": after, "before": before, "key": [id], "topic": topic, "updated": f"{at}.0000000000"}

    def check(self, store, table):
        assert {row["id"]: row for row in rows(store, table)} == self.table
        assert count(store) == self.count


def count(store):
    return store.sql("select coalesce(sum(changes), 0) from tables()").fetchone()[0]


def stored_bytes(store):
    return b"".join(path.read_bytes() for path in store.path.rglob("*") if path.is_file())
