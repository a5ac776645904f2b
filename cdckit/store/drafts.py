"""Write segment files, which no reader sees until they are committed, and read them back."""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa

from cdckit.model.changes import COMMIT, STEP
from cdckit.model.timeline import STEPS
from cdckit.store.catalog import EVENTS, Catalog
from cdckit.store.parquet import encode_parquet, read_parquet
from cdckit.store.sealing import seal, unseal
from cdckit.store.segments import Segment, describe, joined_note


def count_before(batch: pa.Table, seq: int) -> int:
    commit, step = divmod(seq, STEPS)
    commits, steps = batch[COMMIT].to_numpy(), batch[STEP].to_numpy()
    return int(np.count_nonzero((commits < commit) | ((commits == commit) & (steps < step))))


class Drafts:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._folder = catalog.folder
        self.secretive = catalog.contents().settings.rules.secretive  # if so, whatever waits on disk is encrypted
        self._sealed: dict[str, bool] = {}  # by path, for each that is not committed

    def write(self, source: int, table: str, batch: pa.Table, note: str = "") -> Segment:
        """Threads may call this together. Until it is committed, only `read` can read the file."""
        path, content = f"{EVENTS}/{uuid.uuid4().hex}.parquet", encode_parquet(batch)
        self._sealed[path] = self.secretive
        with self.catalog.reporting_failures():
            (self._folder / path).write_bytes(seal(content) if self.secretive else content)
        return describe(batch, path, source, table, content.size, note)

    def rewrite(self, segment: Segment, batch: pa.Table) -> list[Segment]:
        """Other rows in a segment's place."""
        return [self.write(segment.source, segment.table, batch, segment.note)] if len(batch) else []

    def read(self, segment: Segment, fields: list[str] | None = None) -> pa.Table:
        path = self._folder / segment.path
        if not self._sealed.get(segment.path):
            return read_parquet(path, fields)
        with self.catalog.reporting_failures():
            return read_parquet(pa.BufferReader(unseal(path.read_bytes())), fields)

    def _finished(self, segment: Segment) -> Path:
        """Make it plain Parquet, once it holds nothing secret."""
        path = self._folder / segment.path
        if self._sealed.get(segment.path):
            path.write_bytes(unseal(path.read_bytes()))
            self._sealed[segment.path] = False
        return path

    def split(self, segment: Segment, seq: int) -> list[Segment]:
        """The changes before `seq` and the rest, as two segments."""
        if not segment.first < seq <= segment.last:
            return [segment]
        batch = self.read(segment)
        count = count_before(batch, seq)
        return self.rewrite(segment, batch[:count]) + self.rewrite(segment, batch[count:])

    def merge(self, run: list[Segment]) -> Segment:
        """One segment with the changes of several, each once."""
        merged = pa.concat_tables([self.read(segment) for segment in run], promote_options="permissive")
        merged = merged.sort_by([(COMMIT, "ascending"), (STEP, "ascending")])
        commits, steps = (np.from_dlpack(merged[name].combine_chunks()) for name in (COMMIT, STEP))
        first_delivery = np.append(True, (np.diff(commits) != 0) | (np.diff(steps) != 0))
        return self.write(run[0].source, run[0].table, merged.filter(first_delivery), joined_note(run))
