"""After a random workload on a real server, the script must give the earlier tables back."""

import pytest

import cdckit
from tests.conformance import noted
from tests.outputs.undoing import contents, run_script
from tests.test_random_workloads import SEEDS
from tests.workload.runner import DATABASE, Workload


class Recorded(Workload):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.states = {}

    def observe(self):
        super().observe()
        self.states[self.server.position()] = contents(self.server, DATABASE)


def captured(server, seed, features, folder):
    workload = Recorded(server, seed, features)
    workload.run()
    store = cdckit.open(folder / "store.cdc")
    store.capture(server.copy_logs(folder / "binlogs"))
    return workload, store


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("features", [(), ("foreign_keys",)], ids=["plain", "cascades"])
@pytest.mark.parametrize("server", ["mysql", "mysql57", "mysql9", "mariadb"])
def test_the_script_gives_the_earlier_tables_back(server, features, seed, request, tmp_path):
    workload, store = captured(request.getfixturevalue(server), seed, features, tmp_path)
    positions = list(workload.states)
    for position in (workload.rng.choice(positions[1:-1]), positions[0]):  # the second also undoes the first script
        # The workload makes orphans on purpose, which the check would refuse to bring back.
        plan = store.undo(since=position, check_foreign_keys=not features)
        with noted(f"seed {seed}, since {position}; the script is {plan.save(tmp_path / 'undo.sql')}"):
            assert plan.conflicts.fetchall() == []
            assert run_script(workload.server, plan) == ""
            assert contents(workload.server, DATABASE) == workload.states[position]
        store.capture(workload.server.copy_logs(tmp_path / "binlogs"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("features", [(), ("ddl", "foreign_keys")], ids=["plain", "everything"])
def test_every_guard_holds_when_later_changes_stay(mysql, features, overwrite, seed, tmp_path):
    workload, store = captured(mysql, seed, features, tmp_path)
    positions = list(workload.states)
    since, until = positions[1], positions[len(positions) // 2]
    plan = store.undo(since=since, until=until, overwrite=overwrite, partial=True, check_foreign_keys=False)
    with noted(f"seed {seed}; the script is {plan.save(tmp_path / 'undo.sql')}"):
        errors = run_script(mysql, plan)
        # Only the server knows which keys its collations and prefixes take for equal.
        assert errors == "" or "Duplicate entry" in errors
        assert (contents(mysql, DATABASE) == workload.states[positions[-1]]) == bool(errors or not plan.statements)
