"""Tell a feed's repeat of an expired change from a change that was missing when its time expired.

Each expired change leaves a digest of its place and its row's key, and nothing else.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdckit.model.changes import COMMIT, FAMILY, ORDER, ROW, STEP, TIMESTAMP, TS, fields_for
from cdckit.model.schema import Version
from cdckit.model.timeline import STEPS
from cdckit.store.drafts import Drafts
from cdckit.store.hashing import digests
from cdckit.store.segments import EXPIRED, Segment

_DIGEST = "digest"


def telling_columns(version: Version) -> list[str]:
    return version.key_names or version.names


def _digests(batch: pa.Table, version: Version) -> NDArray[np.int64]:
    stored = dict(zip(version.names, fields_for(tuple(version.names)), strict=True))
    names = [COMMIT, ORDER, ROW, FAMILY, *(stored[name].value for name in telling_columns(version))]
    parts = [batch[n].combine_chunks() if n in batch.schema.names else pa.nulls(len(batch), "int8") for n in names]
    return np.asarray(digests(parts, EXPIRED)).view(np.int64)


def remembered(drafts: Drafts, segment: Segment, expired: pa.Table, version: Version) -> Segment:
    """Of the first changes of a segment. Only the first and the last place are true, which keeps the file small."""
    commits, steps = np.full(len(expired), segment.first // STEPS), np.arange(len(expired)) + segment.first % STEPS
    commits[-1], steps[-1] = expired[COMMIT][-1].as_py(), expired[STEP][-1].as_py()
    batch = {COMMIT: commits, STEP: steps, TS: pa.nulls(len(expired), TIMESTAMP), _DIGEST: _digests(expired, version)}
    return drafts.write(segment.source, EXPIRED + segment.table, pa.table(batch), EXPIRED)


def are_repeats(drafts: Drafts, offered: pa.Table, version: Version, segments: Iterable[Segment]) -> bool:
    """`segments` are the source's."""
    unknown, first, last = _digests(offered, version), offered[COMMIT][0].as_py(), offered[COMMIT][-1].as_py()
    for segment in segments:
        if (
            segment.table == EXPIRED + version.name
            and segment.first // STEPS <= last
            and first <= segment.last // STEPS
        ):
            unknown = unknown[~np.isin(unknown, drafts.read(segment, [_DIGEST])[_DIGEST].to_numpy())]
    return not len(unknown)
