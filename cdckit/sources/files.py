"""Find the files that a user names, and read them whether or not they are compressed."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from cdckit.model.errors import BadInput, Disconnected
from cdckit.store.sealing import open_scratch
from cdckit.store.urls import Url, is_url

if TYPE_CHECKING:
    from cdckit.sources.downloads import Downloads

Location = str | os.PathLike[str]

STDIN = "-"

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_HEAD = 4096


@dataclass(frozen=True)
class InputFile:
    path: Path | Url
    named: bool  # by the user, and not just found in a folder or by a glob
    piped: bool = False  # a copy of standard input

    @property
    def label(self) -> Location:
        return "standard input" if self.piped else self.path

    @cached_property
    def identity(self) -> str:
        return STDIN if self.piped else os.path.realpath(self.path)

    @cached_property
    def stamp(self) -> tuple[int, int]:
        """Its size and when it last changed."""
        status = Path(self.path).stat()
        return status.st_size, status.st_mtime_ns

    @property
    def size(self) -> int:
        return self.stamp[0]

    @cached_property
    def head(self) -> bytes:
        with self.open() as (stream, _):
            return bytes(stream.read(_HEAD))

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        """The content from `offset` on, and the file beneath it, whose position shows progress."""
        try:
            with self._stored() as file:
                codec = _CODECS.get(file.read(2))
                file.seek(0 if codec else offset)
                stream = pa.CompressedInputStream(file, codec) if codec else file
                while codec and offset and (skipped := stream.read_buffer(min(offset, 1 << 22)).size):
                    offset -= skipped
                yield stream, file
        except OSError as error:
            raise BadInput(f"cannot be read ({error}). Check its permissions, or copy it again.", self.label) from error

    def _stored(self) -> pa.NativeFile:
        return open_scratch(Path(self.path), "r", sealed=self.piped)


@dataclass(frozen=True, kw_only=True)
class _RemoteFile(InputFile):
    path: Url
    downloads: "Downloads"

    @cached_property
    def identity(self) -> str:
        return str(self.path)

    @cached_property
    def stamp(self) -> tuple[int, int]:
        return self.downloads.stamps[self.path]

    def _stored(self) -> pa.NativeFile:
        return self.downloads.open(self.path)


def find_files(source: Location | Iterable[Location], scratch: Path) -> list[InputFile]:
    """Files, folders and globs, as files. Standard input is copied into `scratch`, since it is read more than once."""
    found: dict[str, InputFile] = {}
    for location in [source] if isinstance(source, str | os.PathLike) else source:
        if str(location) == STDIN:
            if STDIN not in found:
                with open_scratch(scratch / "stdin", "w", sealed=True) as copy:  # it may hold what is to be masked
                    shutil.copyfileobj(sys.stdin.buffer, copy, 1 << 20)
            found[STDIN] = InputFile(scratch / "stdin", named=True, piped=True)
            continue
        if is_url(location):
            found |= {file.identity: file for file in files_at(str(location)) if file.identity not in found}
            continue
        path = Path(location).expanduser()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in ([match] if match.is_file() else _files_under(match))]
        if not files:
            problem = "holds no regular file" if path.exists() else "no such file or folder"
            raise BadInput(f"{problem}. Give a file, a folder or a glob.", location)
        for file in (InputFile(each, named=each == path) for each in sorted(files, key=str)):
            found.setdefault(file.identity, file)
    return list(found.values())


def files_at(location: str) -> list[InputFile]:
    """Those of a URL, which may name a file, a folder or a glob."""
    from cdckit.sources.downloads import Downloads, list_files  # brings in fsspec

    url = Url.parse(location, Disconnected)
    with url.reporting_failures():
        downloads = Downloads(list_files(url))
    if not downloads.stamps:
        raise BadInput("no such file or folder. Give a file, a folder or a glob.", url)
    return [_RemoteFile(path=each, named=each == url, downloads=downloads) for each in downloads.stamps]


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from filter(Path.is_file, (Path(parent, name) for name in names if not name.startswith(".")))
