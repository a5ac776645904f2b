"""The SQLite catalog: which segments make up the store, and what each source has told us."""

import copy
import errno
import os
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec
import pyarrow as pa

from cdckit.model.errors import DiskFull, StoreError
from cdckit.model.timeline import Source
from cdckit.store import locks
from cdckit.store.parquet import read_parquet
from cdckit.store.rules import Rules
from cdckit.store.sealing import unlocked
from cdckit.store.segments import Segment

if TYPE_CHECKING:
    import duckdb

FORMAT_VERSION = 1
CATALOG, WRITER_LOCK = "catalog.sqlite", "writer.lock"
EVENTS, RESOLVED, READERS, SPOOL = "events", "resolved", "readers", ".spool"
PUBLISHED = "published"  # the table that `publish` adds to its copy of the catalog

_WAIT_SECONDS = 60
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, "SQLITE_FULL"}
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS revision (number INTEGER NOT NULL, token BLOB NOT NULL);
    INSERT OR IGNORE INTO revision (rowid, number, token) VALUES (1, 0, randomblob(16));
    CREATE TABLE IF NOT EXISTS sources (id INTEGER PRIMARY KEY, description TEXT NOT NULL, state BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS segments (
        path TEXT PRIMARY KEY, table_name TEXT NOT NULL, description TEXT NOT NULL, added INTEGER NOT NULL
    );
    CREATE TABLE IF NOT EXISTS retired (path TEXT PRIMARY KEY, added INTEGER NOT NULL, removed INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS bookmarks (name TEXT PRIMARY KEY, content BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS settings (description TEXT NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
# Unlike REPLACE, an update that keeps a row's size writes only the pages that differ.
_SAVE_SOURCE = "INSERT INTO sources VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET description = ?2, state = ?3"


@dataclass(frozen=True)
class Settings:
    """What users have said about how to present the tables, and what to leave out."""

    shards: str = ""  # the pattern that is cut from table names
    families: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # columns, by table and family
    rules: Rules = field(default_factory=Rules)


Change = tuple[Source, bytes, list[Segment], list[Segment]]  # with its state, and the segments added and removed

_Record = TypeVar("_Record", Source, Settings)


@dataclass(frozen=True, eq=False)
class Contents:
    """The store as of one commit."""

    revision: bytes
    sources: dict[int, Source]
    segments: dict[tuple[int, str], list[Segment]]  # by source and table name; in order, and never overlapping
    settings: Settings


class Catalog:
    def __init__(self, folder: Path) -> None:
        self.folder, self.file = folder, folder / CATALOG
        self.records: dict[str, str] = {}  # of the resolved layer's entries, where the catalog holds them
        self._contents: Contents | None = None
        self._released: set[str] = set()  # replaced segments that the next commit can forget
        self._leases: weakref.WeakValueDictionary[int, locks.Lock] = weakref.WeakValueDictionary()
        with self.reporting_failures():
            self._create_or_check()

    def _create_or_check(self) -> None:
        if not self.file.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(not path.name.startswith((".", CATALOG)) for path in self.folder.iterdir()):
                raise StoreError(f"{self.folder} holds other files and is not a store. Give a new or an empty folder.")
        with self._connect() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                connection.executescript(_SCHEMA)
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
            codes = getattr(error, "errno", None), getattr(error, "sqlite_errorname", None)
            raise (StoreError if _NO_ROOM.isdisjoint(codes) else DiskFull)(
                f"The store {self.folder} cannot be used: {error}. It stays as of its last commit. "
                "Check the path, its permissions and the free disk space, then try again."
            ) from error

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.file, timeout=_WAIT_SECONDS, isolation_level=None))

    def check_writable(self) -> None:
        """A published copy refuses."""

    def is_publication(self) -> bool:
        """Whether `publish` wrote this folder, and so removes whatever else appears in it."""
        with self._reading() as (connection, _):
            return bool(connection.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [PUBLISHED]).fetchone())

    def take_over(self) -> None:
        """A published copy that is written to becomes a store of its own. Only for the writer."""
        if self.is_publication():
            with self._revising() as (connection, _):
                connection.execute(f"DROP TABLE {PUBLISHED}")

    def locate(self, path: str) -> str:
        """Where DuckDB finds a file of the store."""
        return str(self.folder / path)

    def serve(self, engine: "duckdb.DuckDBPyConnection") -> None:
        """Let DuckDB read the files, if it cannot by itself."""

    def address(self, located: str) -> str:
        """Where another engine finds that file."""
        return located

    def read(self, path: str, fields: list[str] | None = None) -> pa.Table:
        return read_parquet(self.folder / path, fields)

    @contextmanager
    def frozen(self, file: Path) -> Iterator["Catalog"]:
        """A copy in `file` that takes no more commits. None passes during the block, so lease the copy in it."""
        frozen = copy.copy(self)
        frozen.file = file
        with self._reading() as (connection, _), frozen._connect() as copied:
            connection.backup(copied)
            yield frozen

    def lease(self) -> tuple[Contents, locks.Lock | None]:
        """The contents, and a lock that keeps their files for as long as it lives."""
        with self._reading() as (connection, number):  # no commit can pass meanwhile
            lease = self._leases.get(number)
            if not lease and (path := self._lease_file(number)).exists():
                lease = locks.acquire(path, exclusive=False, wait=_WAIT_SECONDS)
            if lease:
                self._leases[number] = lease
            return self._read(connection), lease

    def contents(self) -> Contents:
        with self._reading() as (connection, _):
            return self._read(connection)

    def held(self) -> set[str]:
        """The paths of replaced segments that a reader still has. Only for the writer."""
        with self._reading() as (connection, current):
            retired = connection.execute("SELECT path, added, removed FROM retired").fetchall()
            leased = []
            for path in (path for path in (self.folder / READERS).glob("*.lock") if int(path.stem) < current):
                if unused := locks.acquire(path, exclusive=True):
                    unused.release()
                    path.unlink()
                else:
                    leased.append(int(path.stem))
        held = {path for path, added, removed in retired if any(added <= number < removed for number in leased)}
        self._released = {path for path, _, _ in retired} - held
        return held

    @contextmanager
    def without_readers(self) -> Iterator[bool]:
        """Whether nobody is reading. If so, nobody starts before the block ends. Only for the writer."""
        with self._reading() as (_, current):
            path = self._lease_file(current)
            alone = [path] == [*path.parent.glob("*.lock")] and locks.acquire(path, exclusive=True)
        try:
            yield bool(alone)
        finally:
            if alone:
                alone.release()

    def _lease_file(self, revision: int) -> Path:
        path = self.folder / READERS / f"{revision}.lock"
        if not path.exists() and os.access(self.folder, os.W_OK):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        return path

    @contextmanager
    def _reading(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        with self.reporting_failures(), self._connect() as connection:
            connection.execute("BEGIN")
            yield connection, connection.execute("SELECT number FROM revision").fetchone()[0]

    def _read(self, connection: sqlite3.Connection) -> Contents:
        (revision,), last = connection.execute("SELECT token FROM revision").fetchone(), self._contents
        if last and last.revision == revision:
            return last
        known = {segment.path: segment for each in last.segments.values() for segment in each} if last else {}
        decode, segments = msgspec.json.Decoder(Segment).decode, defaultdict(list)
        rows = connection.execute("SELECT path, description FROM segments")
        for segment in sorted((known.get(path) or decode(text) for path, text in rows), key=lambda each: each.first):
            segments[segment.source, segment.table].append(segment)
        sources = {source.id: source for source in _load(connection, "sources", Source)}
        [settings] = _load(connection, "settings", Settings) or [Settings()]
        self._contents = contents = Contents(revision, sources, dict(segments), settings)
        return contents

    def state(self, source: int) -> bytes:
        """What the source's reader saved in order to resume."""
        return unlocked(self.stored_state(source))

    def stored_state(self, source: int) -> bytes:
        """The same, perhaps encrypted. It can be committed again without the key."""
        with self.reporting_failures(), self._connect() as connection:
            return bytes(connection.execute("SELECT state FROM sources WHERE id = ?", [source]).fetchone()[0])

    def bookmarks(self, prefix: str) -> dict[str, bytes]:
        """How far readers are in inputs that belong to no one source, by the rest of their names."""
        with self.reporting_failures(), self._connect() as connection:
            query = "SELECT name, content FROM bookmarks WHERE name BETWEEN ?1 AND ?1 || char(0x10FFFF)"
            return {name.removeprefix(prefix): content for name, content in connection.execute(query, [prefix])}

    @contextmanager
    def _revising(self) -> Iterator[tuple[sqlite3.Connection, int]]:
        with self.reporting_failures(), self._connect() as connection:
            connection.execute("PRAGMA secure_delete = ON")  # a state may have held an open transaction's rows
            connection.execute("BEGIN IMMEDIATE")
            [(number,)] = connection.execute(
                "UPDATE revision SET number = number + 1, token = randomblob(16) RETURNING number"
            )
            yield connection, number
            self._lease_file(number)  # a reader may have no right to make it
            connection.executemany("DELETE FROM retired WHERE path = ?", [[path] for path in self._released])
            connection.execute("COMMIT")

    def commit(
        self, changes: Iterable[Change], bookmarks: Mapping[str, bytes], settings: Settings | None = None
    ) -> None:
        with self._revising() as (connection, number):
            for source, state, added, removed in changes:
                connection.execute(_SAVE_SOURCE, [source.id, _to_json(source), state])
                for segment in removed:
                    retire = "REPLACE INTO retired SELECT path, added, ? FROM segments WHERE path = ?"
                    connection.execute(retire, [number, segment.path])
                    connection.execute("DELETE FROM segments WHERE path = ?", [segment.path])
                rows = [(segment.path, segment.table, _to_json(segment), number) for segment in added]
                connection.executemany("INSERT INTO segments VALUES (?, ?, ?, ?)", rows)
            connection.executemany("REPLACE INTO bookmarks VALUES (?, ?)", bookmarks.items())
            if settings:
                connection.execute("REPLACE INTO settings (rowid, description) VALUES (1, ?)", [_to_json(settings)])

    def save(self, settings: Settings) -> None:
        self.commit([], {}, settings)


def _to_json(record: Source | Segment | Settings) -> str:
    return msgspec.json.encode(record).decode()


def _load(connection: sqlite3.Connection, table: str, kind: type[_Record]) -> list[_Record]:
    decoder = msgspec.json.Decoder(kind)
    return [decoder.decode(text) for (text,) in connection.execute(f"SELECT description FROM {table}")]
