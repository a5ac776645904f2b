"""A place in a file system that `pyarrow.fs` reaches. The credentials in its URL are never shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa

from cdckit.model.errors import BadQuery, Error

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

TRANSFERS = 16  # at once; an object store is slow to answer, but answers many

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
# A secret may hold slashes, as those of AWS do. HDFS has none, and its colon comes before a port.
_LOGIN = r"(?<!hdfs://)([^/:?]*):([^@]*(?:@[^/@?]*)*)@"
_PARTS = re.compile(rf"({_SCHEME})(?:{_LOGIN})?([^?]*)\??(.*)", re.DOTALL)
_UNREACHABLE = "{} cannot be reached: {}. Check the URL, the credentials and the network, then try again."
_PUBLIC_OPTIONS = ("region", "scheme", "endpoint_override")


def is_url(location: object) -> bool:
    return isinstance(location, str) and bool(re.match(_SCHEME, location))


def shown(location: object) -> str:
    """A path as it is, and a URL without its credentials and options."""
    if not is_url(location):
        return str(location)
    scheme, _, _, place, _ = _PARTS.findall(str(location))[0]
    return f"{scheme.lower()}{unquote(place).rstrip('/')}"


@dataclass(frozen=True)
class Url:
    shown: str
    options: str  # those that are no secret
    filesystem: "FileSystem" = field(repr=False, compare=False)
    path: str = field(repr=False)  # as the file system names it
    secrets: tuple[str, ...] = field(repr=False, compare=False)
    failure: type[Error] = field(repr=False, compare=False)  # what to raise when it cannot be reached

    @classmethod
    def parse(cls, text: str, failure: type[Error]) -> Self:
        from pyarrow.fs import FileSystem  # loads the clouds' libraries

        scheme, user, password, place, query = _PARTS.findall(text)[0]
        options = parse_qsl(query)
        public = [(name, value) for name, value in options if name in _PUBLIC_OPTIONS]
        hidden = [unquote(password), *(value for name, value in options if name not in _PUBLIC_OPTIONS)]
        secrets = tuple(form for secret in hidden if len(secret) > 5 for form in (secret, quote(secret, safe="")))
        login = f"{quote(unquote(user), safe='')}:{quote(unquote(password), safe='')}@" if user or password else ""
        whole = f"{scheme.lower()}{login}{quote(unquote(place).rstrip('/'), safe='/:@')}{'?' * bool(query)}{query}"
        try:
            filesystem, path = FileSystem.from_uri(whole)
        except (OSError, ImportError, ValueError, pa.ArrowException) as error:
            cause, unreachable = _without(secrets, str(error).replace(whole, shown(text))), isinstance(error, OSError)
        else:
            return cls(shown(text), urlencode(public, safe=":/"), filesystem, path, secrets, failure)
        if unreachable:  # raised here, so that the error that quotes the URL is not its context
            raise failure(_UNREACHABLE.format(shown(text), cause))
        raise BadQuery(f"{shown(text)} cannot be used: {cause}. Give a URL such as s3://bucket/prefix.")

    def __str__(self) -> str:
        return self.shown

    def __fspath__(self) -> str:
        return self.shown

    def __truediv__(self, relative: str) -> Self:
        return replace(self, shown=f"{self.shown}/{relative}", path=f"{self.path}/{relative}")

    @property
    def public(self) -> str:
        """Enough to open it again, given credentials from elsewhere."""
        return f"{self.shown}?{self.options}" if self.options else self.shown

    @property
    def parent(self) -> Self:
        return replace(self, shown=self.shown.rpartition("/")[0], path=self.path.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.path).suffix

    def info(self) -> "FileInfo":
        return self.filesystem.get_file_info(self.path)

    def files(self) -> dict[str, "FileInfo"]:
        """All that lie under it, by relative path."""
        from pyarrow.fs import FileSelector

        found = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True, recursive=True))
        return {info.path.removeprefix(f"{self.path}/"): info for info in found if info.is_file}

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise self.failure(_UNREACHABLE.format(self, _without(self.secrets, str(error)))) from None


def _without(secrets: tuple[str, ...], message: str) -> str:
    for secret in secrets:
        message = message.replace(secret, "***")
    return message.rstrip(". ")
