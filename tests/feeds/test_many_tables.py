"""Alike tables are read and stored together. Each must come out as it does by itself."""

import json
import random

import pytest

import cdckit
from tests.feeds.test_random_feeds import FAMILIES, changefeed, debezium, history
from tests.feeds.writing import message, rows


@pytest.mark.parametrize("flavour", ["changefeed", "families", "postgres", "keyless"])
def test_tables_together_and_alone(flavour, store, save, tmp_path, monkeypatch):
    monkeypatch.setattr("cdckit.sources.feeds.framing.BLOCK", 30_000)
    monkeypatch.setattr("cdckit.sources.feeds.pooling.POOL_BYTES", 15_000)
    monkeypatch.setattr("cdckit.sources.feeds.spool.IN_MEMORY", 40_000)
    chance, feeds = random.Random(flavour), {}
    for number in range(7):
        steps = list(history(random.Random(number % 5), {9} if number == 3 and flavour != "keyless" else ()))
        if flavour in ("changefeed", "families"):
            families = FAMILIES if flavour == "families" else {"": [n for names in FAMILIES.values() for n in names]}
            lines = changefeed(steps, families, diff=True)
        else:
            lines = debezium(steps, flavour)
        lines = [line if isinstance(line, str) else json.dumps(line) for line in lines]
        named = [line.replace("public.t", f"public.t{number}").replace('"t"', f'"t{number}"') for line in lines]
        feeds[f"t{number}"] = named + chance.sample(named, 9 * (flavour != "keyless"))
    mixed = [line for lines in feeds.values() for line in lines]
    chance.shuffle(mixed)
    store.capture(save(mixed), exclude="t6")
    assert len(store.tables().fetchall()) == 6
    for name in ("t0", "t3", "t5"):
        with cdckit.open(tmp_path / name) as alone:
            alone.capture(save(feeds[name]))
            assert alone.table(name).changes().arrow() == store.table(name).changes().arrow()
            assert rows(alone, name) == rows(store, name)


def test_each_has_its_own_types_key_and_errors(store, save):
    values = {"a": 1, "b": 1.25, "c": "x", "d": 2}
    lines = [message(1, 1, {"k": 1 + (t == "d"), "id": 1 + (t != "d"), "v": v}, t) for t, v in values.items()]
    schema = save([f"CREATE TABLE {t} (k INT PRIMARY KEY, id INT, v INT);" for t in "ac"], "schema.sql")
    with pytest.raises(cdckit.BadInput, match=r"line 3: c\.v holds"):
        store.capture(save(lines), schema=schema)
    store.capture(save(lines))
    assert [rows(store, t)[0]["v"] for t in values] == list(values.values())
    assert [list(store.table(t).key) for t in values] == [["k"], ["k"], ["k"], ["id"]]
