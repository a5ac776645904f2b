"""A capture that keeps going in the background."""

import atexit
import datetime as dt
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Self

from cdckit.api.checkpointing import Checkpointer
from cdckit.model.grid import Grid, Shown
from cdckit.model.points import to_datetime
from cdckit.model.summary import Summary, counted
from cdckit.query.view import View

if TYPE_CHECKING:
    from cdckit.sources.live.session import Session

_REDRAW_SECONDS = 1


class Following(Shown):
    """What `capture(follow=True)` returns. As a context manager, it stops at the end of the block."""

    def __init__(self, session: "Session", transport: Callable[["Session"], object], view: Callable[[], View]) -> None:
        self._session = session
        self._started = time.perf_counter()
        self._seconds: float | None = None  # once it has ended
        self._catalog = session.writer.catalog
        self._reached_before = {id: source.reached for id, source in self._catalog.contents().sources.items()}
        self.error: BaseException | None = None
        self._watched = False  # someone waits, and so will get the error
        self._ended = threading.Event()  # Thread.join misreports a thread after an interrupt
        atexit.register(self._end)  # before the thread, which may end at once and take it back
        threading.Thread(target=self._run, args=(transport, view), name="cdckit-follow", daemon=True).start()
        try:
            session.established.wait()
        except KeyboardInterrupt:
            session.stop()
            raise
        if self.error:
            raise self.error

    def _run(self, transport: Callable[["Session"], object], view: Callable[[], View]) -> None:
        session = self._session
        try:
            with session.writer, Checkpointer(session.writer, session.summary, view) as checkpointer:
                session.listeners.append(checkpointer.after_commit)
                session.run(transport)
        except BaseException as error:
            self.error = error
            if session.established.is_set() and not self._watched:
                session.announce(f"The capture of {session.summary.origin} has failed: {error}")
        finally:
            session.status = "failed" if self.error else "stopped"
            self._seconds = time.perf_counter() - self._started
            atexit.unregister(self._end)
            self._ended.set()
            session.established.set()

    @property
    def status(self) -> str:
        """Such as "catching up", "following", "reconnecting", "stopped" or "failed"."""
        return self._session.status

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    @property
    def reached(self) -> dt.datetime | None:
        """The source's time up to which the store is current."""
        times = {id: source.reached for id, source in self._catalog.contents().sources.items() if source.reached}
        moved = [reached for id, reached in times.items() if reached != self._reached_before.get(id)]
        return to_datetime(min(moved) if moved else max(times.values(), default=None))

    @property
    def lag(self) -> dt.timedelta | None:
        """How far the store is behind this machine's clock. None where the source has shown no time."""
        reached = self.reached
        return None if reached is None else max(dt.datetime.now(dt.UTC) - reached, dt.timedelta())

    @property
    def summary(self) -> Summary:
        """What has been captured so far."""
        live = self._session.summary
        tables = {name: Counter(dict(ops)) for name, ops in dict(live.tables).items()}
        seconds = self._seconds or time.perf_counter() - self._started
        return replace(live, seconds=seconds, tables=tables, notes=list(dict.fromkeys(list(live.notes))))

    @property
    def announcements(self) -> list[str]:
        """The last few things that it printed, such as a webhook's CREATE CHANGEFEED statement."""
        return self._session.announcements

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether it has ended within so many seconds. If it failed, raise its error."""
        self._watched = True
        ended = self._ended.wait(timeout)
        if ended and self.error:
            raise self.error
        return ended

    def stop(self) -> Summary:
        """Finish the commit in hand and release the store. If it had failed, raise its error."""
        self._session.stop()
        self.wait()
        return self.summary

    def _end(self) -> None:
        self._session.stop()
        self._ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.stop()

    def headline(self) -> str:
        lag = self.lag if self.running else None
        behind = "" if lag is None else f", {_span(lag)} behind"
        summary = self.summary
        return f"{summary.origin}: {self.status}{behind}; {counted(summary.changes, 'new change')}"

    def grid(self) -> Grid:
        grid = self.summary.grid()
        return replace(grid, title=self.headline(), notes=[*grid.notes, *([str(self.error)] if self.error else [])])

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        """In a notebook, a display that stays current."""
        bundle = super()._repr_mimebundle_(**options)
        if self.running and "ipykernel" in sys.modules:
            from cdckit.widgets.following import live_display

            bundle |= live_display(self.grid, lambda: self._ended.wait(_REDRAW_SECONDS), self._session.stop)
        return bundle


def _span(lag: dt.timedelta) -> str:
    seconds = lag.total_seconds()
    return f"{seconds:.1f} s" if seconds < 60 else str(dt.timedelta(seconds=round(seconds)))
