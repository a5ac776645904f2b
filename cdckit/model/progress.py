"""A progress bar for a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

Advance = Callable[[int], object]

_QUIET_SECONDS = 0.3


@contextmanager
def progress_bar(label: str, total: int, unit: str) -> Iterator[Advance]:
    only_if_watched = None  # as tqdm spells it
    with tqdm(
        total=total, desc=label, unit=unit, unit_scale=True, leave=False, delay=_QUIET_SECONDS, disable=only_if_watched
    ) as bar:
        yield bar.update
