"""Work on a store that changes none of its answers."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cdckit.model.grid import Grid, Shown
from cdckit.model.progress import progress_bar
from cdckit.query.optimize import build_checkpoints
from cdckit.query.view import View
from cdckit.store.catalog import Catalog
from cdckit.store.compaction import compact
from cdckit.store.writer import Writer


@dataclass(frozen=True, repr=False)
class Optimized(Shown):
    files_merged_away: int
    checkpoints: int
    seconds: float

    def grid(self) -> Grid:
        made = f"Merged away {self.files_merged_away:,} small files and made {self.checkpoints:,} checkpoints"
        return Grid([], [], f"{made} in {self.seconds:.1f} s")


def optimize(catalog: Catalog, new_view: Callable[[], View]) -> Optimized:
    started = time.perf_counter()
    with Writer(catalog) as writer:
        merged = compact(writer)
        view = new_view()
        lives = dict.fromkeys(life for bearers in view.named.values() for life, _ in bearers)
        total = sum(segment.rows for segments in view.contents.segments.values() for segment in segments if segment.ops)
        with progress_bar("optimize", total, " changes") as advance:
            made = sum(build_checkpoints(view, life, advance, thorough=True) for life in lives)
        writer.cache_in_use = view.cache.used
        del view  # its lease would keep the replaced files
    return Optimized(merged, made, time.perf_counter() - started)
