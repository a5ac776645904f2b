"""Write beside a target, and take its place only when complete."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cdckit.model.errors import Error
from cdckit.store.parquet import flush_to_disk

Location = str | os.PathLike[str]


def absolute(path: Location) -> Path:
    try:
        target = Path(path).expanduser().resolve()
        target.exists()  # raises for a name that is too long, or in a folder that may not be read
    except (OSError, RuntimeError, ValueError) as error:
        raise Error(f"{os.fspath(path)!r} cannot be written: {error}. Give another path.") from error
    return target


@contextmanager
def replacing(target: Path, *, folder: bool = False) -> Iterator[Path]:
    """Give a path to write to. It has the target's name, in a scratch folder that goes away with all it holds."""
    if target.exists() and not (target.is_dir() if folder else target.is_file()):
        raise Error(f"{target} is not a {'folder' if folder else 'plain file'}. Give another path.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cdckit-", dir=target.parent) as scratch:
            draft = Path(scratch) / target.name
            if folder:
                draft.mkdir()
            yield draft
            if target.exists():
                for file in draft.iterdir() if folder else [draft]:  # or a power cut could lose the old and the new
                    flush_to_disk(file)
                shutil.copymode(target, draft)
                if folder:  # a rename cannot replace a folder that holds files
                    target.rename(f"{draft}.old")
            draft.replace(target)
    except OSError as error:
        problem = error.strerror or error
        raise Error(f"{target} cannot be written: {problem}. Check the folder's permissions and space.") from error
