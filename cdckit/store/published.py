"""Read the copy of a store that `publish` keeps at a URL.

Only the catalog is downloaded. DuckDB reads the byte ranges that it needs of the other files, through `_Files`.
"""

import datetime as dt
import io
import shutil
import sqlite3
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import msgspec
import pyarrow as pa
from fsspec import AbstractFileSystem

from cdckit.model.errors import StoreError
from cdckit.store.catalog import CATALOG, PUBLISHED, Catalog, Contents
from cdckit.store.parquet import read_parquet
from cdckit.store.urls import Url

PREFIX = "published://"  # what DuckDB knows the files by, so that no query holds the URL

_HEADER = 100  # bytes of a SQLite file
_ATTEMPTS = 5


@dataclass(frozen=True)
class Manifest:
    """What a published catalog holds beyond a store's own."""

    revision: bytes | None = None  # of the catalog when it was published
    files: dict[str, int] = field(default_factory=dict)  # sizes, by relative path
    records: dict[str, str] = field(default_factory=dict)  # of the resolved layer's entries, by name
    retired: dict[str, float] = field(default_factory=dict)  # when each file that is kept for readers was replaced

    def add_to(self, catalog: Path) -> None:
        """The header gets a random stamp, by which readers tell one publication from the next."""
        with closing(sqlite3.connect(catalog, isolation_level=None)) as connection:
            description = msgspec.json.encode(self).decode()
            connection.execute(f"DROP TABLE IF EXISTS {PUBLISHED}")  # the store may be a downloaded copy
            connection.execute(f"CREATE TABLE {PUBLISHED} AS SELECT ? AS description", [description])
            connection.execute("VACUUM")  # free pages keep what was deleted
            connection.execute(f"PRAGMA application_id = {connection.execute('SELECT random() >> 32').fetchone()[0]}")


class PublishedCatalog(Catalog):
    """Its `folder` is a temporary one, for the downloaded catalog and whatever a query has to resolve itself."""

    def __init__(self, url: Url) -> None:
        self.url, self.manifest = url, Manifest()
        self._header, self._refreshing = b"", threading.Lock()
        scratch = Path(tempfile.mkdtemp(prefix="cdckit-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        folder = scratch / (url.name.strip(".") or "store")
        folder.mkdir()
        super().__init__(folder)

    def _create_or_check(self) -> None:
        with self._refreshing, self.url.reporting_failures():
            if (content := self._download()) is None:
                return
            draft = self.folder / f"{CATALOG}.tmp"
            draft.write_bytes(content)
            draft.replace(self.file)
            super()._create_or_check()
            if not self.is_publication():
                raise StoreError(
                    f"{self.url} is a store that publish() did not write, or that has been written to since. "
                    "Open it as a folder, or give another URL."
                )
            with self._connect() as connection:
                (description,) = connection.execute(f"SELECT description FROM {PUBLISHED}").fetchone()
            self.manifest = msgspec.json.decode(description, type=Manifest)
            self.records, self._header = self.manifest.records, content[:_HEADER]

    def _download(self) -> bytes | None:
        """None if it is as it was. Asking for the size and for the bytes are two steps, and a publish may intervene."""
        for _ in range(_ATTEMPTS):
            try:
                with (self.url / CATALOG).open() as file:
                    if self._header and file.read_at(_HEADER, 0) == self._header:
                        return None
                    content = bytes(file.read_at(file.size(), 0))
            except FileNotFoundError:
                raise StoreError(f"There is no store at {self.url}. `cdckit publish STORE URL` puts one.") from None
            page_size, pages = struct.unpack_from(">H10xI", content.ljust(_HEADER), 16)
            if len(content) == page_size * pages:
                return content
        raise StoreError(f"{self.url / CATALOG} is damaged. Delete it, and publish the store again.")

    def lease(self) -> tuple[Contents, None]:
        """Catch up with the latest publication. Nothing can be locked there; replaced files stay a while instead."""
        with self.reporting_failures():
            self._create_or_check()
        return self.contents(), None

    def check_writable(self) -> NoReturn:
        raise StoreError(f"{self.url} is a published copy, which is only read. Change the original, and publish it.")

    def locate(self, path: str) -> str:
        return path if path.startswith(PREFIX) or Path(path).is_absolute() else PREFIX + path

    def address(self, located: str) -> str:
        return str(self.url / located.removeprefix(PREFIX)) if located.startswith(PREFIX) else located

    def read(self, path: str, fields: list[str] | None = None) -> pa.Table:
        if not (located := self.locate(path)).startswith(PREFIX):
            return super().read(path, fields)
        url = self.url / located.removeprefix(PREFIX)
        with _reporting_failures(url), url.open() as file:
            try:
                return read_parquet(file if fields else pa.BufferReader(file.read_buffer()), fields)
            except StoreError as error:
                advice = "Try again. If it is damaged, delete it and publish again."
                raise StoreError(f"{url} cannot be read ({error.__cause__}). {advice}") from None

    def serve(self, engine: duckdb.DuckDBPyConnection) -> None:
        engine.register_filesystem(_Files(self.url))


class _Files(AbstractFileSystem):  # type: ignore[misc]
    """The files never change, so each is asked for its size once."""

    protocol, cachable = PREFIX.removesuffix("://"), False

    def __init__(self, url: Url) -> None:
        super().__init__()
        self._url = url
        self._file = lru_cache(maxsize=256)(self._connect)

    def _connect(self, path: str) -> pa.NativeFile:
        with _reporting_failures(self._url / path):
            return (self._url / path).open()

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return {"name": path, "size": self._file(path).size(), "type": "file"}

    def glob(self, path: str, **_: Any) -> list[str]:
        return [self._strip_protocol(path)]

    def modified(self, path: str) -> dt.datetime:
        return dt.datetime.fromtimestamp(0, dt.UTC)

    def _open(self, path: str, *_: Any, **__: Any) -> io.RawIOBase:
        return _Ranges(self._url / path, self._file(path))


class _Ranges(io.RawIOBase):
    """One reader's place in a file that several share."""

    def __init__(self, url: Url, file: pa.NativeFile) -> None:
        self._url, self._file, self._offset = url, file, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size())[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        with _reporting_failures(self._url):
            content: bytes = self._file.read_at(self._file.size() - self._offset if size < 0 else size, self._offset)
        self._offset += len(content)
        return content


@contextmanager
def _reporting_failures(file: Url) -> Iterator[None]:
    with file.reporting_failures():
        try:
            yield
        except OSError:
            if file.info().is_file:
                raise
            raise StoreError(f"{file} is gone. If the store was published anew meanwhile, ask again.") from None
