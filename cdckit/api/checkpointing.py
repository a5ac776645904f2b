"""Keep the resolved layer current beside a capture that follows, without delaying its commits."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from types import TracebackType
from typing import Self

from cdckit.model.errors import Error
from cdckit.model.summary import Summary
from cdckit.query import optimize
from cdckit.query.analyses.ahead import with_tallies
from cdckit.query.view import View
from cdckit.store.writer import Writer

_REST = 5  # times as long as the last pass took


class _Abandoned(Exception):
    pass


class Checkpointer:
    def __init__(self, writer: Writer, summary: Summary, new_view: Callable[[], View]) -> None:
        self._writer, self._summary, self._new_view = writer, summary, new_view
        self._thread = ThreadPoolExecutor(1, "cdckit-checkpoints")
        self._pass: Future[set[str]] | None = None
        self._changes: int | None = None  # captured when the last pass began
        self._not_before = 0.0
        self._closing = False

    def after_commit(self) -> None:
        if self._pass and self._pass.done():
            finished, self._pass = self._pass, None
            with suppress(Error):  # a capture must not end for the sake of a cache
                self._writer.sweep_cache(finished.result())
        due = self._changes is None or self._summary.changes - self._changes >= optimize.SMALLEST_RUN
        if due and not self._pass and time.monotonic() >= self._not_before:
            self._changes, self._pass = self._summary.changes, self._thread.submit(self._build)

    def _build(self) -> set[str]:
        """Return the cache's entries that are in use."""
        started, view = time.monotonic(), self._new_view()
        try:
            for life in dict.fromkeys(life for bearers in view.named.values() for life, _ in bearers):
                optimize.build_checkpoints(view, life, self._go_on)
            return with_tallies(view).cache.used
        finally:
            self._not_before = time.monotonic() + _REST * (time.monotonic() - started)

    def _go_on(self, _: int) -> None:
        if self._closing:
            raise _Abandoned

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._closing = True
        self._thread.shutdown()
        self._pass = None  # its traceback would hold a lease
