"""List and read the input files at a URL, in few round trips and with no copy on disk."""

import io
import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import pyarrow as pa
from fsspec.utils import glob_translate

from cdckit.store.urls import TRANSFERS, Url

Stamp = tuple[int, int]  # a file's size, and when it last changed

_SMALL = 1 << 20  # such files are fetched whole, and ahead of their turn
_FIRST_RANGE, _LARGEST_RANGE = 1 << 16, 16 << 20


def list_files(url: Url) -> dict[Url, Stamp]:
    """Of a file, a folder or a glob, in order of name."""
    base, pattern = url, ""
    while re.search(r"[*\[]", base.path):
        base, pattern = base.parent, f"{base.name}/{pattern}"
    if not pattern and (info := url.info()).is_file:
        return {url: (info.size, info.mtime_ns or 0)}
    wanted = re.compile(glob_translate(pattern.rstrip("/") or "*").replace(r"\Z", "") + r"(/|\Z)")
    return {
        base / path: (info.size, info.mtime_ns or 0)
        for path, info in sorted(base.files().items())
        if wanted.match(path) and "/." not in f"/{path}"
    }


class Downloads:
    """The files of one listing, which are mostly read in its order."""

    def __init__(self, files: dict[Url, Stamp]) -> None:
        self.stamps = files
        self._small: Sequence[Url] = [url for url, (size, _) in files.items() if 0 < size <= _SMALL]
        self._turns = {url: turn for turn, url in enumerate(self._small)}
        self._fetched: dict[Url, Future[pa.Buffer]] = {}
        self._threads, self._lock = ThreadPoolExecutor(TRANSFERS, "cdckit"), Lock()

    def open(self, url: Url) -> pa.NativeFile:
        if (turn := self._turns.get(url)) is None:
            return pa.PythonFile(_Ranges(url), "r") if self.stamps[url][0] else pa.BufferReader(b"")
        with self._lock:
            self._fetched = {
                each: self._fetched.get(each) or self._threads.submit(_whole, each)
                for each in self._small[turn : turn + 2 * TRANSFERS]
            }
            content = self._fetched[url]
        return pa.BufferReader(content.result())


def _whole(url: Url) -> pa.Buffer:
    with url.reporting_failures(), url.open() as file:
        return file.read_buffer()


class _Ranges(io.RawIOBase):
    """Each request is larger than the last, so that a look at the head is cheap and a long read takes few."""

    def __init__(self, url: Url) -> None:
        with url.reporting_failures():
            self._url, self._file = url, url.open()
        self._offset, self._range = 0, _FIRST_RANGE
        self._start, self._held = 0, b""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size())[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        left = max(self._file.size() - self._offset, 0)
        size, skip = left if size < 0 else min(size, left), self._offset - self._start
        if size and not 0 <= skip <= len(self._held) - size:
            kept = self._held[skip:] if skip >= 0 else b""
            with self._url.reporting_failures():
                more = self._file.read_at(min(max(size, self._range), left) - len(kept), self._offset + len(kept))
            self._start, self._held, skip = self._offset, kept + more, 0
            self._range = min(4 * self._range, _LARGEST_RANGE)
        content = self._held[skip : skip + size]
        self._offset += len(content)
        return content
