"""Keep a copy of a store at a URL: upload the files that it lacks, swap its catalog, then remove what is left over."""

import hashlib
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cdckit.model.errors import StoreError, TargetError
from cdckit.model.grid import Grid, Shown
from cdckit.model.progress import progress_bar
from cdckit.model.summary import counted
from cdckit.query.entries import prepare_entries
from cdckit.query.view import View
from cdckit.store import locks
from cdckit.store.catalog import CATALOG, EVENTS, RESOLVED, Catalog, Contents
from cdckit.store.parquet import flush_to_disk
from cdckit.store.published import Manifest, PublishedCatalog
from cdckit.store.rules import WAYS
from cdckit.store.urls import TRANSFERS, Url, is_url

GRACE_SECONDS = 3600  # for which a replaced file stays, since a query may still be reading it

_ID = "[0-9a-f]{32}"
_OURS = re.compile(rf"{EVENTS}/{_ID}\.parquet|{RESOLVED}/\w+-[0-9a-f]+\.[\w.]+|{CATALOG}\.{_ID}\.tmp")
_WITH_FOLDERS = ("local", "hdfs")  # these rename a file in one step; object stores copy one in one step


@dataclass(frozen=True, repr=False)
class Published(Shown):
    url: str
    files: int  # uploaded, the catalog aside
    size: int
    removed: int
    seconds: float

    def grid(self) -> Grid:
        sent = f"{counted(self.files, 'new file')} ({self.size / 1e6:,.1f} MB)"
        return Grid([], [], f"Published {sent} to {self.url} and removed {self.removed:,} in {self.seconds:.1f} s")


def publish(catalog: Catalog, view_of: Callable[[Catalog], View], target: str | os.PathLike[str]) -> Published:
    started = time.perf_counter()
    catalog.check_writable()
    url = Url.parse(str(target) if is_url(target) else Path(target).expanduser().resolve().as_uri(), TargetError)
    with _alone(catalog, url), tempfile.TemporaryDirectory(prefix="cdckit-") as scratch, url.reporting_failures():
        with catalog.frozen(Path(scratch) / CATALOG) as frozen:
            view = view_of(frozen)
        there = {path: info.size for path, info in url.files().items()}
        before, earlier = _last_publication(url, there, view.contents) or (Manifest(), view.contents)
        entries = prepare_entries(view)
        local = {s.path: catalog.folder / s.path for segments in view.contents.segments.values() for s in segments}
        local |= {f"{RESOLVED}/{file.name}": file for file in view.cache.files(entries)}
        with catalog.reporting_failures():
            sizes = {path: file.stat().st_size for path, file in local.items()}
        # An entry that was rebuilt here may differ in its bytes, but not in what it holds.
        sizes |= {path: size for path, size in before.files.items() if path in local and there.get(path) == size}
        missing = [path for path in local if there.get(path) != sizes[path]]
        _upload(url, {path: local[path] for path in missing}, sum(sizes[path] for path in missing))

        now = time.time()
        replaced = dict.fromkeys(before.files, now) | before.retired
        unchanged = all(measure(earlier) == measure(view.contents) for measure in (_removals, _withheld))
        spared = replaced if unchanged else {}
        retired = {path: since for path, since in spared.items() if path not in local and now - since < GRACE_SECONDS}
        manifest = Manifest(view.contents.revision, sizes, {name: view.cache.record(name) for name in entries}, retired)
        if manifest != before or CATALOG not in there:
            manifest.add_to(frozen.file)
            _swap_in(url, frozen.file)
        ours = {path for path in there if path in replaced or _OURS.fullmatch(path)}
        unwanted = ours - local.keys() - retired.keys()
        with ThreadPoolExecutor(TRANSFERS) as threads:
            list(threads.map(url.filesystem.delete_file, [(url / path).path for path in unwanted]))
    size = sum(sizes[path] for path in missing)
    return Published(str(url), len(missing), size, len(unwanted), time.perf_counter() - started)


def _removals(contents: Contents) -> int:
    """How often values were erased, expired or masked."""
    return contents.settings.rules.removals


def _withheld(contents: Contents) -> set[object]:
    """The masks and the erased keys. A backup, or a second capture, may have as many removals and lack some."""
    rules, found = contents.settings.rules, set[object]()
    for mask in (mask for mask in rules.masks if mask.matched):
        found.update((mask.table, mask.column, how) for how in WAYS[1 : WAYS.index(mask.how) + 1])
    return found | {stay.key for erasure in rules.erasures for stay in erasure.stays}


@contextmanager
def _alone(catalog: Catalog, url: Url) -> Iterator[None]:
    """Two at once would each remove what the other has uploaded."""
    name = f"publish-{hashlib.sha256(str(url).encode()).hexdigest()[:8]}.lock"
    with catalog.reporting_failures():
        lock = locks.acquire(catalog.folder / name, exclusive=True)
    if lock is None:
        raise StoreError(f"{catalog.folder} is being published to {url} already. Wait for that to end, or stop it.")
    try:
        yield
    finally:
        lock.release()


def _last_publication(url: Url, there: dict[str, int], contents: Contents) -> tuple[Manifest, Contents] | None:
    """Refuse to write over anything else."""
    if CATALOG not in there:
        if other := next((path for path in there if not (_OURS.fullmatch(path) or path.startswith("."))), None):
            raise TargetError(f"{url} holds other files, such as {other}. Give a new or an empty prefix.")
        return None
    try:
        published = PublishedCatalog(url)
    except StoreError as error:
        raise TargetError(f"Nothing was published: {error}") from None
    earlier, ours = published.contents(), {source.identity for source in contents.sources.values()}
    if foreign := next((source for source in earlier.sources.values() if source.identity not in ours), None):
        raise TargetError(f"{url} holds another store, of {foreign.label}. Give another URL, or delete that one.")
    if _removals(earlier) > _removals(contents) or _withheld(earlier) - _withheld(contents):
        raise TargetError(
            f"History was erased, masked or expired in the copy at {url}, and this store could bring it back. "
            "Publish the store that it came from, or give another URL."
        )
    return published.manifest, earlier


def _upload(url: Url, files: dict[str, Path], size: int) -> None:
    if url.filesystem.type_name in _WITH_FOLDERS:
        for folder in (EVENTS, RESOLVED):
            url.filesystem.create_dir((url / folder).path)
    with progress_bar("publish", size, "B") as advance, ThreadPoolExecutor(TRANSFERS) as threads:
        for sent in threads.map(lambda path: _put(files[path], url / path), files):
            advance(sent)


def _put(file: Path, url: Url) -> int:
    with file.open("rb") as source, url.filesystem.open_output_stream(url.path, compression=None) as sink:
        shutil.copyfileobj(source, sink, 8 << 20)
        size = source.tell()
    if url.filesystem.type_name == "local":
        flush_to_disk(Path(url.path))
    return size


def _swap_in(url: Url, catalog: Path) -> None:
    """By way of a draft, since an upload that is interrupted still leaves its first part."""
    draft, filesystem = url / f"{CATALOG}.{uuid.uuid4().hex}.tmp", url.filesystem
    _put(catalog, draft)
    if filesystem.type_name in _WITH_FOLDERS:
        filesystem.move(draft.path, (url / CATALOG).path)
    else:
        filesystem.copy_file(draft.path, (url / CATALOG).path)
        filesystem.delete_file(draft.path)
