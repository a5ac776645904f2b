"""Show a capture's progress in a terminal or a notebook, and say when kernels are being compiled."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event
from tqdm.auto import tqdm

from cdckit.model.progress import progress_bar


class _CompileNotice(event.Listener):  # type: ignore[misc]
    shown = False

    def on_start(self, started: Any) -> None:
        if not _CompileNotice.shown and started.data["dispatcher"].py_func.__module__.startswith("cdckit."):
            _CompileNotice.shown = True
            tqdm.write("Compiling the decoder for this machine. That takes some seconds, once.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that counts bytes as done."""
    with progress_bar("capture", total, "B") as advance, noting_compilation():
        yield advance


@contextmanager
def noting_compilation() -> Iterator[None]:
    with event.install_listener("numba:compile", _CompileNotice()):
        yield
