"""Find where a table's columns changed. A feed sends no DDL: its messages just start to differ."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from cdckit.model.jit import Ints
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import starts_of
from cdckit.sources.feeds.facts import Run, TableFacts

_MOST_RUNS = 200  # no table is altered this often; its messages leave out NULLs

Sighting = tuple[int, Ints]  # a shape, and commits that show it


def add_runs(table: TableFacts, sightings: Iterable[Sighting]) -> bool:
    """Returns False, adding nothing, if a sighting lies inside another shape's run, whose rows must be seen again."""
    families, by_family = table.family_names(), defaultdict[str | None, list[Sighting]](list)
    for shape, commits in sightings:
        others = (run for run in table.runs if run.shape != shape and families[run.shape] == families[shape])
        if any(((commits > run.first) & (commits < run.last)).any() for run in others):
            return False
        if len(commits):
            by_family[families[shape]].append((shape, commits))
    for run in table.runs:
        by_family[families[run.shape]].append((run.shape, np.array([run.first, run.last])))
    runs = [_runs(table, seen) for seen in by_family.values()]
    table.sparse |= any(_leaves_out_columns(table, each) for each in runs)
    table.runs = [] if table.sparse else sorted((run for each in runs for run in each), key=lambda run: run.first)
    return True


def _runs(table: TableFacts, sightings: list[Sighting]) -> list[Run]:
    firsts: dict[int, int] = {}
    for shape, commits in sightings:
        firsts[shape] = min(firsts.get(shape, 2**63), int(commits.min()))
    if len(firsts) == 1:
        return [Run(*firsts.popitem(), max(int(commits.max()) for _, commits in sightings))]
    # A commit that shows two shapes ends with the newer.
    by_age = sorted(firsts, key=lambda shape: (firsts[shape], len(table.shapes[shape].columns)))
    commits = np.concatenate([commits for shape in by_age for other, commits in sightings if other == shape])
    counts = [sum(len(commits) for other, commits in sightings if other == shape) for shape in by_age]
    order = np.argsort(commits, kind="stable")
    commits, shapes = commits[order], np.repeat(np.array(by_age, np.int32), counts)[order]
    closing = np.roll(starts_of(commits), -1)
    commits, shapes = commits[closing], shapes[closing]
    bounds = [*np.flatnonzero(starts_of(shapes))[: _MOST_RUNS + 1].tolist(), len(shapes)]
    return [Run(int(shapes[start]), int(commits[start]), int(commits[stop - 1])) for start, stop in pairwise(bounds)]


def _leaves_out_columns(table: TableFacts, runs: list[Run]) -> bool:
    seen, gone, returned = set[str](), set[str](), False
    for names in (set(table.shapes[run.shape].names) for run in runs):
        returned |= not gone.isdisjoint(names)
        seen, gone = seen | names, gone | (seen - names)
    omits_unsent = ms.CELLS in table.traits and ms.NULL_CELLS not in table.traits
    return len(runs) > _MOST_RUNS or (returned and ms.FLATTENED in table.traits) or (bool(gone) and omits_unsent)
