"""Check a store against itself: its files against its catalog, and its before-images against its states."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np

from cdckit.model.changes import COMMIT, STEP
from cdckit.model.checkup import Check, Checkup, Status
from cdckit.model.errors import BadQuery, StoreError
from cdckit.model.points import show_position, show_time
from cdckit.model.progress import progress_bar
from cdckit.model.schema import Version
from cdckit.model.selection import Selection
from cdckit.query.agreement import first_disagreement
from cdckit.query.view import Life, View
from cdckit.store.catalog import RESOLVED
from cdckit.store.segments import Segment, describe, has_cells

_DESCRIBED = ("rows", "first", "last", "first_ts", "last_ts", "fields", "ops", "lacking", "lacks_old", "patches")
_RESTORE = "Restore the store from a backup, or capture into a new one."
_UNLOGGED = (
    "The table was changed in a way that the log does not show, or part of the log is missing.\n"
    "Its states from there on may be wrong. Capture a new snapshot."
)
_THREADS = 2


def verify_store(view: View, selection: Selection) -> Checkup:
    if unmatched := selection.unmatched(view.named):
        raise BadQuery(f"No table matches {unmatched[0]!r}. tables() lists them.")
    chains = (chain for (_, table), chain in view.contents.segments.items() if selection.takes(table))
    segments = [segment for chain in chains for segment in chain]
    lives = dict.fromkeys(life for name, bearers in view.named.items() if selection.takes(name) for life, _ in bearers)
    with progress_bar("verify", 2 * sum(segment.rows for segment in segments), " changes") as advance:
        faults = []
        with ThreadPoolExecutor(_THREADS) as threads:
            for segment, fault in zip(segments, threads.map(partial(_file_fault, view), segments), strict=True):
                faults += [(segment, fault)] if fault else []
                advance(segment.rows)
        checks = [
            _catalog(view),
            *(Check(s.path, Status.FAILED, f"of {s.table}, {fault}", _RESTORE) for s, fault in faults),
        ]
        if not faults:
            size = sum(segment.size for segment in segments)
            checks.append(
                Check("files", Status.OK, f"{len(segments):,} ({size / 1e6:,.1f} MB) are as the catalog says")
            )
        damaged = {segment.table for segment, _ in faults}
        for life in lives:
            rows = sum(s.rows for version in life.versions for s in view.segments_of(life.source, version))
            if rows and damaged.isdisjoint(version.name for version in life.versions):
                checks.append(_before_images(view, life, rows))
            advance(rows)
    return Checkup(f"The store {view.catalog.folder.name}", checks)


def _catalog(view: View) -> Check:
    with view.catalog.reporting_failures(), closing(sqlite3.connect(view.catalog.file)) as connection:
        faults = [text for (text,) in connection.execute("PRAGMA integrity_check") if text != "ok"]
    if fault := next(iter(faults), None) or next(_misplaced(view), None):
        return Check("catalog", Status.FAILED, fault, _RESTORE)
    return Check("catalog", Status.OK, "every table's files are in order")


def _misplaced(view: View) -> Iterator[str]:
    versions: dict[tuple[int, str], list[Version]] = defaultdict(list)
    for source in view.contents.sources.values():
        for version in source.versions:
            versions[source.id, version.name].append(version)
    for (source_id, table), chain in view.contents.segments.items():
        yield from (f"{a.path} and {b.path} of {table} overlap" for a, b in pairwise(chain) if a.last >= b.first)
        for segment in chain if has_cells(table) else ():
            if not any(v.start <= segment.first and segment.last < v.end for v in versions[source_id, table]):
                yield f"{segment.path} lies in no one version of {table}"


def _file_fault(view: View, segment: Segment) -> str | None:
    try:
        batch = view.catalog.read(segment.path)
        found = describe(batch, segment.path, segment.source, segment.table, segment.size)
    except StoreError as error:
        return f"cannot be read: {error.__cause__ or error}"
    except (LookupError, ValueError):
        return "holds something other than changes"
    if differing := next((name for name in _DESCRIBED if getattr(found, name) != getattr(segment, name)), None):
        return f"differs from the catalog in its {differing}"
    file = view.catalog.folder / segment.path
    if file.exists() and (size := file.stat().st_size) != segment.size:
        return f"has {size:,} bytes, and not {segment.size:,}"
    commits, steps = (np.diff(batch[name].to_numpy()) for name in (COMMIT, STEP))
    return "has its changes out of order" if ((commits < 0) | ((commits == 0) & (steps <= 0))).any() else None


def _before_images(view: View, life: Life, rows: int) -> Check:
    name = life.versions[-1].name
    try:
        found = first_disagreement(view, life)
    except StoreError as error:
        return Check(
            name, Status.FAILED, str(error), f"If the file is in {RESOLVED}/, delete that folder: it is a cache."
        )
    if not found:
        return Check(name, Status.OK, f"{rows:,} change{'s agree' if rows != 1 else ' agrees'} with the states before")
    position = found.position or show_position(life.source, found.seq)
    about = [f"transaction {found.txn}"] * (found.txn not in (None, position)) + [show_time(found.ts)] * bool(found.ts)
    change = f"the {found.op.replace('upsert', 'write')} at {position}" + f" ({', '.join(about)})" * bool(about)
    others = f" {found.count - 1:,} later changes disagree too." if found.count > 1 else ""
    return Check(name, Status.FAILED, f"{change} disagrees: {found.problem}.{others}", _UNLOGGED)
