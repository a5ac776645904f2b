"""The SQLite catalog: which segments make up the store, and what each source has told us."""

import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from cdckit.model.errors import StoreError
from cdckit.model.timeline import Source
from cdckit.store import locks
from cdckit.store.segments import Segment

FORMAT_VERSION = 1
CATALOG, WRITER_LOCK, READER_LOCK = "catalog.sqlite", "writer.lock", "readers.lock"
EVENTS, RESOLVED = "events", "resolved"

_WAIT_SECONDS = 60
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS revision (token BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS sources (id INTEGER PRIMARY KEY, description TEXT NOT NULL, state BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS segments (path TEXT PRIMARY KEY, table_name TEXT NOT NULL, description TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS settings (description TEXT NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


@dataclass(frozen=True)
class Settings:
    """What users have said about how to present the tables."""

    shards: str = ""  # the pattern that is cut from table names
    families: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # columns, by table and family


_Record = TypeVar("_Record", Source, Segment, Settings)


@dataclass(frozen=True, eq=False)
class Contents:
    """The store as of one commit."""

    revision: bytes | None
    sources: dict[int, Source]
    segments: dict[tuple[int, str], list[Segment]]  # by source and table name; in order, and never overlapping
    settings: Settings


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._contents: Contents | None = None
        self._leases: weakref.WeakSet[locks.Lock] = weakref.WeakSet()
        with self.reporting_failures():
            self._create_or_check()

    def _create_or_check(self) -> None:
        if not (self.folder / CATALOG).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(not path.name.startswith((".", CATALOG)) for path in self.folder.iterdir()):
                raise StoreError(f"{self.folder} holds other files and is not a store. Give a new or an empty folder.")
        with self._connect() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                connection.executescript(_SCHEMA)
                (self.folder / READER_LOCK).touch()
            elif version > FORMAT_VERSION:
                raise StoreError(
                    f"{self.folder} has format version {version}, newer than version {FORMAT_VERSION}, "
                    "which this release reads. Upgrade cdckit."
                )

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
            raise StoreError(
                f"The store {self.folder} cannot be used: {error}. It stays as of its last commit. "
                "Check the path, its permissions and the free disk space, then try again."
            ) from error

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.folder / CATALOG, timeout=_WAIT_SECONDS, isolation_level=None))

    def lease(self) -> locks.Lock | None:
        """While a lease lives, no file is removed. Take it before reading the contents."""
        with self.reporting_failures():
            lease = next(iter(self._leases), None)
            lease = lease or locks.acquire(self.folder / READER_LOCK, exclusive=False, wait=_WAIT_SECONDS)
        if lease:
            self._leases.add(lease)
        return lease

    def contents(self) -> Contents:
        with self.reporting_failures(), self._connect() as connection:
            connection.execute("BEGIN")
            (revision,) = connection.execute("SELECT max(token) FROM revision").fetchone()
            if self._contents is None or self._contents.revision != revision:
                sources = _load(connection, "sources", Source)
                segments = defaultdict(list)
                for segment in sorted(_load(connection, "segments", Segment), key=lambda segment: segment.first):
                    segments[segment.source, segment.table].append(segment)
                [settings] = _load(connection, "settings", Settings) or [Settings()]
                self._contents = Contents(revision, {source.id: source for source in sources}, dict(segments), settings)
            return self._contents

    def state(self, source: int) -> bytes:
        """What the source's reader saved in order to resume."""
        with self.reporting_failures(), self._connect() as connection:
            return bytes(connection.execute("SELECT state FROM sources WHERE id = ?", [source]).fetchone()[0])

    @contextmanager
    def _revising(self) -> Iterator[sqlite3.Connection]:
        with self.reporting_failures(), self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("REPLACE INTO revision (rowid, token) VALUES (1, randomblob(16))")
            connection.execute("COMMIT")

    def commit(self, source: Source, state: bytes, added: Iterable[Segment], removed: Iterable[Segment]) -> None:
        with self._revising() as connection:
            connection.execute("REPLACE INTO sources VALUES (?, ?, ?)", [source.id, _to_json(source), state])
            connection.executemany("DELETE FROM segments WHERE path = ?", [[segment.path] for segment in removed])
            rows = [(segment.path, segment.table, _to_json(segment)) for segment in added]
            connection.executemany("INSERT INTO segments VALUES (?, ?, ?)", rows)

    def save(self, settings: Settings) -> None:
        with self._revising() as connection:
            connection.execute("REPLACE INTO settings (rowid, description) VALUES (1, ?)", [_to_json(settings)])


def _to_json(record: Source | Segment | Settings) -> str:
    return msgspec.json.encode(record).decode()


def _load(connection: sqlite3.Connection, table: str, kind: type[_Record]) -> list[_Record]:
    decoder = msgspec.json.Decoder(kind)
    return [decoder.decode(text) for (text,) in connection.execute(f"SELECT description FROM {table}")]
