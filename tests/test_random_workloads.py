"""`as_of` must equal what SELECT returned, after every commit of a random workload on a real server.

CDCKIT_SEEDS=50 runs seeds 0 to 49, and CDCKIT_SEEDS=17:18 just seed 17. `-k` picks servers and features.
"""

import os
from random import Random

import pytest

import cdckit
from tests.conformance import noted
from tests.dump.dumping import dump
from tests.workload.checks import check_diff, check_states, check_versions_and_history
from tests.workload.runner import DATABASE, Workload

SEEDS = range(*map(int, os.environ.get("CDCKIT_SEEDS", "1").split(":")))
FEATURES = {"plain": (), "ddl": ("ddl",), "cascades": ("foreign_keys",), "everything": ("ddl", "foreign_keys")}
SHUFFLED_SAMPLE = 12


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("server", ["mysql", "mysql57", "mysql9", "mariadb"])
def test_as_of_equals_select(server, features, seed, request, tmp_path, monkeypatch):
    workload = Workload(request.getfixturevalue(server), seed, FEATURES[features])
    workload.run()
    files = workload.server.copy_logs(tmp_path / "binlogs")
    observations = workload.observations
    rng = Random(seed)
    rng.shuffle(files)
    sample = rng.sample(observations, SHUFFLED_SAMPLE) + observations[-len(workload.tables) :]

    with noted(f"seed {seed}: repeat with CDCKIT_SEEDS={seed}:{seed + 1}; the logs are in {tmp_path}"):
        whole = captured(workload, [tmp_path / "binlogs"], tmp_path / "whole.cdc")
        check_states(workload, whole, observations)
        shuffled = captured(workload, files, tmp_path / "shuffled.cdc")
        monkeypatch.setattr("cdckit.query.merging.FEWEST_MERGED", 2)
        check_states(workload, shuffled, sample)
        monkeypatch.setattr("cdckit.query.optimize.SMALLEST_RUN", 2)
        monkeypatch.setattr("cdckit.store.compaction._FULL_ROWS", 12)
        monkeypatch.setattr("cdckit.query.mapped.BLOCK_ROWS", 5)
        assert shuffled.optimize().checkpoints
        check_states(workload, shuffled, sample)
        for last in sample[-6:]:
            earlier = [seen for seen in observations if seen.table == last.table and seen.statements <= last.statements]
            check_diff(workload, shuffled, rng.choice(earlier), last)
        for last in (seen for seen in observations if seen.position == observations[-1].position):
            check_versions_and_history(workload, shuffled, last, rng)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("server", ["mysql", "mariadb"])
def test_a_later_dump_gives_the_states_before_it(server, seed, request, tmp_path):
    workload = Workload(request.getfixturevalue(server), seed, ["reversible"])
    workload.run()
    snapshot = dump(workload.server, tmp_path / "dump.sql", "--databases", DATABASE).path
    files = workload.server.copy_logs(tmp_path / "binlogs")
    store = captured(workload, Random(seed).sample([*files[1:], snapshot], len(files)), tmp_path / "store.cdc")

    covered = [seen for seen in workload.observations if not seen.position.startswith(files[0].name)]
    assert covered
    check_states(workload, store, covered)


def captured(workload, sources, folder):
    store = cdckit.open(folder)
    with noted(f"captured: {', '.join(source.name for source in sources)}\n{workload.script()}"):
        for source in sources:
            store.capture(source)
    return store
