"""A progress bar for a terminal or a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

Advance = Callable[[int], object]

_QUIET_SECONDS = 0.3


@contextmanager
def progress_bar(label: str, total: int, unit: str) -> Iterator[Advance]:
    hidden = "ipykernel" not in sys.modules and not sys.stderr.isatty()
    with tqdm(
        total=total, desc=label, unit=unit, unit_scale=True, leave=False, delay=_QUIET_SECONDS, disable=hidden
    ) as bar:
        yield bar.update
