"""One run of a transport: what it is given, what it reports, and its retries."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cdckit.model.errors import Disconnected, DiskFull
from cdckit.model.grid import printable
from cdckit.model.summary import Summary
from cdckit.sources.options import Options
from cdckit.store.compaction import compact
from cdckit.store.writer import Writer

CONNECTING, CATCHING_UP, FOLLOWING = "connecting", "catching up", "following"

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 15.0  # seconds
_PATIENCE = 120  # seconds without a commit, after which a capture that does not follow gives up


class Stopped(Exception):
    """Leaves a transport from wherever it is. What it had not committed is read again next time."""


class Session:
    def __init__(self, writer: Writer, options: Options, summary: Summary, *, follow: bool = False) -> None:
        self.writer, self.options, self.summary, self.follow = writer, options, summary, follow
        self.status = CONNECTING
        self.commits = 0
        self.announcements: list[str] = []  # the last few
        self.established = threading.Event()
        self.listeners: list[Callable[[], object]] = []  # called after each commit
        self._stop = threading.Event()
        self._old_notes = 0

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def stop(self) -> None:
        self._stop.set()

    def check(self) -> None:
        """Call it within long work, such as a snapshot."""
        if self.stopping:
            raise Stopped

    def wait(self, seconds: float) -> None:
        """Sleep, but no longer than until a stop."""
        self._stop.wait(seconds)

    def connected(self) -> None:
        """The source has answered and is the right one. Failures before the first such call are not retried."""
        self.status = CATCHING_UP
        self.established.set()

    def announce(self, text: str) -> None:
        """Tell the user now, of something that happens seldom."""
        self.announcements = [*self.announcements[-4:], text]
        print("\n".join(map(printable, text.splitlines())), file=sys.stderr, flush=True)

    def committed(self, *, caught_up: bool = True) -> None:
        """Call it after each commit, with no segment written and not yet committed. It may replace segments."""
        self.commits += 1
        if self.follow:
            compact(self.writer, gradually=True)
            self.writer.sweep()
            if len(self.summary.notes) > self._old_notes:  # a commit's notes outdate those before
                del self.summary.notes[: self._old_notes]
                self._old_notes = len(self.summary.notes)
        self.status = FOLLOWING if caught_up else CATCHING_UP
        for listener in list(self.listeners):
            listener()

    def run(self, transport: Callable[["Session"], object]) -> None:
        """Call the transport again after each failure that may pass. It resumes from its last commit."""
        pause, commits, failing_since = _FIRST_PAUSE, -1, 0.0
        with suppress(Stopped):
            while not self.stopping:
                try:
                    transport(self)
                    return
                except (Disconnected, DiskFull) as error:
                    if self.commits != commits:
                        pause, commits, failing_since = _FIRST_PAUSE, self.commits, time.monotonic()
                    hopeless = isinstance(error, DiskFull) or time.monotonic() - failing_since > _PATIENCE
                    if not self.established.is_set() or (hopeless and not self.follow):
                        raise
                    self.status = "waiting for disk space" if isinstance(error, DiskFull) else "reconnecting"
                    if (news := f"{error} Trying again.") not in self.announcements[-1:] or pause == _FIRST_PAUSE:
                        self.announce(news)
                with suppress(DiskFull):
                    self.writer.sweep()
                self.wait(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
