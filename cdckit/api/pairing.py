"""Bring a store and a server to the same position."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import pyarrow as pa

from cdckit.api.capturing import capture
from cdckit.model.errors import BadQuery, Error
from cdckit.model.progress import progress_bar
from cdckit.model.summary import some_of
from cdckit.model.timeline import NEVER, Source
from cdckit.query import engine
from cdckit.query.comparison import Copy
from cdckit.query.cuts import Cut, cut_at
from cdckit.query.view import View
from cdckit.sources.live.comparing import Counterpart, Interrupted, ServerTable, server_with
from cdckit.store import locks
from cdckit.store.catalog import WRITER_LOCK, Catalog
from cdckit.store.hashing import mask_key
from cdckit.store.masking import masked_values
from cdckit.store.masks import ways_of

FOLLOWER_SECONDS, FEED_SECONDS = 60.0, 5.0  # without a commit, after which another capture is no longer waited for
SNAPSHOT_SECONDS = 10.0

_POLL_SECONDS = 0.1
_MOST_THREADS = 4  # each needs its share of the memory


class Pairing:
    """Only a store that was captured from this very server is ever written to. Tables go by the server's names."""

    def __init__(self, catalog: Catalog, url: str, name: str | None) -> None:
        self._catalog, self._url = catalog, url
        self.address, self._transport = server_with("server_tables", url, "verify")
        self._engine = engine.connect()
        self._engine.execute("SET GLOBAL preserve_insertion_order = false")
        self._engine.execute(f"SET GLOBAL threads = least(current_setting('threads'), {_MOST_THREADS})")
        catalog.serve(self._engine)
        if not (sources := catalog.contents().sources):
            raise BadQuery("The store is empty, so there is nothing to verify. Capture first.")
        found: Counterpart | None = self._transport.counterpart(catalog, self.address)
        self._found = found if found and name in (None, sources[found.source].name) else None
        self._options = self._found and self._found.options
        if self._found and self._found.any_database:
            self._url = re.sub(r"^([^/]*//[^/?]*)[^?]*", r"\1", url)
        named = [id for id, source in sources.items() if source.name == name or (name is None and len(sources) == 1)]
        if not (ids := [self._found.source] if self._found else named):
            names = some_of(source.name for source in sources.values() if source.name) or "none has a name"
            raise BadQuery(f"Say which of the store's sources {self.address} is, as name (--name): {names}.")
        self._ids, self.prefix = ids, f"{sources[ids[0]].name}." if sources[ids[0]].name else ""
        self.covers = self._options.selection.takes if self._options else self.stored(self.view()).__contains__

    def view(self) -> View:
        return View(self._catalog, lambda: self._engine)

    def stored(self, view: View) -> set[str]:
        return {name.removeprefix(self.prefix) for name in view.named if view.source_of(name).id in self._ids}

    def copy_tables(self, wanted: Callable[[str], bool], folder: Path) -> list[tuple[ServerTable, Copy]]:
        """Then let the store reach their position, so that the server's transaction does not wait for that."""
        copies = {}
        tables = self._transport.server_tables(self.address, wanted)
        with closing(tables), progress_bar("verify", 0, " rows") as advance:
            for table in tables:
                with suppress(Interrupted):
                    copies[table.name] = table, Copy.of(self._masked(table), folder, advance)

        def reached() -> bool:
            sources = map(self._catalog.contents().sources.__getitem__, self._ids)
            return all((self._seq(s, table) or 0) <= _end(s) for s in sources for table, _ in [*copies.values()][-1:])

        self._await(reached, FOLLOWER_SECONDS if self._options else FEED_SECONDS, renewed=True)
        self._catch_up()
        return list(copies.values())

    def _masked(self, table: ServerTable) -> Iterator[pa.Table]:
        """Before they reach a file, even a temporary one."""
        settings = self._catalog.contents().settings
        ways = ways_of(settings.rules, settings.shards, self.prefix + table.name)
        key = cache(lambda: mask_key(settings.rules.key_print))
        for batch in table.batches:
            for place, name in enumerate(batch.column_names):
                if how := ways.get(name.lower()):
                    batch = batch.set_column(place, name, masked_values(batch[place].combine_chunks(), None, how, key))
            yield batch

    def await_snapshots(self, tables: set[str]) -> bool:
        """Whether any of these tables has become known again."""

        def known() -> bool:
            view = self.view()
            lives = (view.latest(self.prefix + table)[0] for table in tables)
            return any(all(doubt.end < NEVER for doubt in life.doubts) for life in lives)

        return bool(self._options) and self._await(known, SNAPSHOT_SECONDS, renewed=False)

    def cut(self, view: View, source: Source, table: ServerTable | None) -> tuple[Cut, bool]:
        """The server's position and True, or else the store's last and False."""
        seq = self._seq(source, table) if table else None
        if seq is not None and source.spans and source.spans[0].start <= seq <= _end(source):
            return Cut(seq), True
        return cut_at(view, source, None), False

    def _seq(self, source: Source, table: ServerTable) -> int | None:
        """A log names its server, and another's positions mean nothing in it. A feed has to be taken on trust."""
        return table.seq_in(source) if self._found or source.assumed else None

    def _catch_up(self) -> None:
        if self._options and self._can_write():
            capture(self._catalog, self.view, self._url, self._options, None, None, False)

    def _can_write(self) -> bool:
        try:
            self._catalog.check_writable()
        except Error:
            return False
        return not self._is_being_written()

    def _is_being_written(self) -> bool:
        path = self._catalog.folder / WRITER_LOCK
        with self._catalog.reporting_failures():
            return path.exists() and not locks.acquire(path, exclusive=False)

    def _await(self, condition: Callable[[], bool], seconds: float, *, renewed: bool) -> bool:
        """For as long as another capture is writing to the store. If `renewed`, the time starts anew at each commit."""
        revision, deadline = self._catalog.contents().revision, time.monotonic() + seconds
        while not condition():
            if renewed and revision != (revision := self._catalog.contents().revision):
                deadline = time.monotonic() + seconds
            if time.monotonic() > deadline or not self._is_being_written():
                return condition()
            time.sleep(_POLL_SECONDS)
        return True


def _end(source: Source) -> int:
    return max((span.end for span in source.spans), default=0)
