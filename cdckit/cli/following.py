"""Keep a capture that follows in the foreground, until a signal stops it."""

import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdckit.api import Following, Summary


def end_on_signals() -> None:
    """Both raise KeyboardInterrupt, also in a background job, which starts with SIGINT ignored."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def watch(following: "Following") -> "Summary":
    """A terminal gets one line that stays current. A log gets a line whenever the status changes."""
    on_terminal, shown = sys.stderr.isatty(), None
    try:
        while not following.wait(0.5):
            if on_terminal:
                print(f"\x1b[K{following.headline()}", end="\r", file=sys.stderr, flush=True)
            elif shown != following.status:
                shown = following.status
                print(following.headline(), file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        for number in (signal.SIGINT, signal.SIGTERM):  # a second one ends it at once, which is safe too
            signal.signal(number, signal.SIG_DFL)
    finally:
        print("\x1b[K" * on_terminal, end="", file=sys.stderr)
    return following.stop()
