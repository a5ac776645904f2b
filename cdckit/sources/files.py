"""Find the files that a user names, and read them whether or not they are compressed."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from cdckit.model.errors import BadInput

Location = str | os.PathLike[str]

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_HEAD = 4096


@dataclass(frozen=True)
class InputFile:
    path: Path
    named: bool  # by the user, and not just found in a folder or by a glob

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def head(self) -> bytes:
        with self.open() as (stream, _):
            return bytes(stream.read(_HEAD))

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        """The content from `offset` on, and the file beneath it, whose position shows progress."""
        try:
            with pa.OSFile(str(self.path)) as file:
                codec = _CODECS.get(file.read(2))
                file.seek(0 if codec else offset)
                stream = pa.CompressedInputStream(file, codec) if codec else file
                while codec and offset and (skipped := stream.read_buffer(min(offset, 1 << 22)).size):
                    offset -= skipped
                yield stream, file
        except OSError as error:
            raise BadInput(f"cannot be read ({error}). Check its permissions, or copy it again.", self.path) from error


def find_files(source: Location | Iterable[Location]) -> list[InputFile]:
    """Files, folders and globs, as files."""
    found: dict[Path, InputFile] = {}
    for location in [source] if isinstance(source, str | os.PathLike) else source:
        path = Path(location).expanduser()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in ([match] if match.is_file() else _files_under(match))]
        if not files:
            problem = "holds no regular file" if path.exists() else "no such file or folder"
            raise BadInput(f"{problem}. Give a file, a folder or a glob.", location)
        for file in sorted(files):
            found.setdefault(file.resolve(), InputFile(file, named=file == path))
    return list(found.values())


def _files_under(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            yield path
