"""Alike tables are read and stored together. Each must come out as it does by itself."""

import json
import random

import pytest

import cdckit
from tests.feeds.test_random_feeds import FAMILIES, changefeed, debezium, history
from tests.feeds.writing import hlc, message, rows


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


@pytest.mark.parametrize("seed", range(3))
def test_transactions_tell_upserts_apart_as_resolving_does(seed, store, save, monkeypatch):
    chance, lines = random.Random(seed), {}
    keys = {"a": lambda n: n, "b": lambda n: n, "c": lambda n: f"k{n}", "d": lambda n: n / 4}
    for _ in range(400):
        table, second = chance.choice("abcd"), chance.randrange(1, 60)
        id = keys[table](chance.randrange(1, 9))
        after = {"id": id, f"of_{table}": chance.randrange(3)} if chance.random() < 0.75 else None
        lines[second, table, id] = message(second, id, after, table)
    for part in range(3):
        store.capture(save([line for (second, *_), line in sorted(lines.items()) if second // 20 == part]))
    spans = [(None, None), (hlc(25), None), (None, hlc(30)), (hlc(41), hlc(50))]
    by_keys = [store.transactions(*span).fetchall() for span in spans]
    assert not list(store.path.glob("resolved/*"))
    monkeypatch.setattr("cdckit.query.upserts.MOST_CHANGES", 0)
    assert by_keys == [store.transactions(*span).fetchall() for span in spans]
    assert list(store.path.glob("resolved/*"))
