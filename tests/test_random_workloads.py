"""`as_of` must equal what SELECT returned, after every commit of a random workload on a real server.

CDCKIT_SEEDS=50 runs seeds 0 to 49, and CDCKIT_SEEDS=17:18 just seed 17. `-k` picks servers and features.
"""

import os
from random import Random

import pyarrow as pa
import pytest

import cdckit
from tests.conformance import assert_rows, noted
from tests.workload.runner import Workload

SEEDS = range(*map(int, os.environ.get("CDCKIT_SEEDS", "1").split(":")))
FEATURES = {"plain": (), "ddl": ("ddl",), "cascades": ("foreign_keys",), "everything": ("ddl", "foreign_keys")}
SHUFFLED_SAMPLE = 12


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("server", ["mysql", "mysql57", "mysql9", "mariadb"])
def test_as_of_equals_select(server, features, seed, request, tmp_path):
    workload = Workload(request.getfixturevalue(server), seed, FEATURES[features])
    workload.run()
    files = workload.server.copy_logs(tmp_path / "binlogs")
    observations = workload.observations
    rng = Random(seed)
    rng.shuffle(files)
    sample = rng.sample(observations, SHUFFLED_SAMPLE) + observations[-len(workload.tables) :]

    with noted(f"seed {seed}: repeat with CDCKIT_SEEDS={seed}:{seed + 1}; the logs are in {tmp_path}"):
        check(workload, [tmp_path / "binlogs"], observations, tmp_path / "whole.cdc")
        check(workload, files, sample, tmp_path / "shuffled.cdc")


def check(workload, sources, observations, folder):
    with cdckit.open(folder) as store, noted(f"captured: {', '.join(source.name for source in sources)}"):
        with noted(workload.script()):
            for source in sources:
                store.capture(source)
        for seen in observations:
            with noted(f"{seen.table} at {seen.position}, after:\n{workload.script(seen)}"):
                try:
                    state = pa.table(store.table(seen.table).as_of(seen.position))
                except cdckit.IncompleteHistory:
                    if not seen.in_doubt:
                        raise
                else:
                    assert state.column_names == list(seen.state.kinds)
                    assert_rows(state, seen.state.kinds, seen.state.rows)
