"""The resolved layer's files. Any reader may add one, and all can be deleted: they are rebuilt from the events.

A file stands in for one segment of events, and is named after it and after a digest of all that it depends on.
"""

import atexit
import contextlib
import os
import shutil
import tempfile
import uuid
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec
import pyarrow as pa

from cdckit.store.catalog import RESOLVED
from cdckit.store.parquet import flush_to_disk, write_parquet
from cdckit.store.segments import Segment, describe


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="cdckit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _path(store: Path, segment: Segment, digest: str) -> Path:
    return store / RESOLVED / f"{Path(segment.path).stem}-{digest}.parquet"


def _writable(store: Path) -> Path:
    return store if os.access(store, os.W_OK) else _scratch()


def find(store: Path, segment: Segment, digest: str) -> Segment | None:
    for folder in dict.fromkeys([store, _writable(store)]):
        path = _path(folder, segment, digest)
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            if path.exists():
                return replace(
                    msgspec.json.decode(path.with_suffix(".json").read_bytes(), type=Segment), path=str(path)
                )
    return None


def add(store: Path, segment: Segment, digest: str, batch: pa.Table) -> Segment:
    path = _path(_writable(store), segment, digest)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    resolved = describe(batch, path.name, segment.source, segment.table, write_parquet(batch, draft))
    flush_to_disk(draft)
    with contextlib.suppress(FileExistsError):  # another reader was quicker, and may be using its file
        if not path.exists():
            draft.rename(path)
    draft.unlink(missing_ok=True)
    path.with_suffix(".json").write_bytes(msgspec.json.encode(resolved))
    return replace(resolved, path=str(path))


def remove_stale(store: Path, listed: set[str]) -> None:
    """Keep, for each listed segment, only the files that stood in for it last."""
    stems = {Path(path).stem for path in listed}
    files = sorted((store / RESOLVED).glob("*"), key=lambda path: path.stat().st_mtime_ns)
    newest = {path.stem.partition("-")[0]: path.stem for path in files}
    for path in files:
        segment = path.stem.partition("-")[0]
        if segment not in stems or newest[segment] != path.stem:
            path.unlink()
