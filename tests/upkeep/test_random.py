"""Upkeep in the middle of a random history, judged by a real server or a model. CDCKIT_SEEDS=20 runs more."""

import random

import pytest

from tests.feeds import test_random_feeds as model
from tests.feeds.writing import moment, rows
from tests.upkeep.looking import SEEDS, hash_of
from tests.workload.checks import check_states
from tests.workload.runner import Workload


@pytest.mark.parametrize("seed", range(SEEDS or 1))
def test_a_workload_goes_on_after_an_expiry(mysql, seed, store, tmp_path):
    workload, rng = Workload(mysql, seed, ("ddl", "foreign_keys")), random.Random(seed)
    workload.run()
    files, seen = workload.server.copy_logs(tmp_path / "binlogs"), workload.observations
    start = rng.randrange(len(seen) // 4, len(seen) * 3 // 4)
    point = seen[start].position
    store.capture([file for file in files if file.name <= point.partition(":")[0]])
    store.expire(point, confirm=True)
    store.capture(files)
    check_states(workload, store, rng.sample(seen[start:], 6) + seen[-len(workload.tables) :])
    checkup = store.verify()
    assert checkup.ok, checkup


FEEDS = ["families", "postgres", "keyless", "families diff", "plain", "plain diff", "old postgres"]


@pytest.mark.parametrize("seed", range(SEEDS * 3 or 3))
def test_a_feed_goes_on_after_a_mask_an_erasure_and_an_expiry(seed, store, save):
    rng, flavour = random.Random(seed), FEEDS[seed % len(FEEDS)]
    steps = list(model.history(rng, {9, 17} if flavour != "keyless" and rng.random() < 0.5 else ()))
    families = (
        model.FAMILIES if "families" in flavour else {"": [name for names in model.FAMILIES.values() for name in names]}
    )

    def lines(count):
        if flavour.startswith(("families", "plain")):
            return list(model.changefeed(steps[:count], families, diff="diff" in flavour))
        return list(model.debezium(steps[:count], flavour))

    table = "d.public.t" if flavour.startswith(("families", "plain")) else "d.t"
    captured = rng.randrange(4, 20)
    horizon, erased = rng.randrange(2, captured), None if flavour == "keyless" else rng.randrange(model.KEYS)
    store.capture(save(lines(captured)), mask={table: {"name": "hash"}})
    if erased is not None:
        store.erase(table, erased, confirm=True)
    store.expire(moment(horizon), confirm=True)
    old, new = lines(captured), lines(len(steps))[len(lines(captured)) :]
    again = old[rng.randrange(len(old)) :] if flavour != "keyless" else old
    store.capture(save(again + new[: len(new) // 2]))
    store.capture(save(new[len(new) // 2 :]))
    gone = next((second for second, _, state in steps[captured - 1 :] if erased not in state), len(steps))
    for second, _, state in [*rng.sample(steps[horizon - 1 :], 3), steps[-1]]:
        kept = (row for id, row in state.items() if id != erased or second > gone)
        expected = [row | {"name": None if row["name"] is None else hash_of(row["name"])} for row in kept]
        assert model.exact(rows(store, table, moment(second))) == model.exact(expected), f"at second {second}"
    checkup = store.verify()
    assert checkup.ok, checkup
