"""The resolved layer's files. Any reader may add some, and all can be deleted: they are rebuilt from the events.

An entry is a JSON record and the files that it describes. It is named `slot-digest`: what it stands for, and a
digest of all that it depends on. So an entry is never wrong, only unused.
"""

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import msgspec
import pyarrow as pa

from cdckit.model.errors import StoreError
from cdckit.store.catalog import RESOLVED, Catalog
from cdckit.store.parquet import flush_to_disk

_Record = TypeVar("_Record")


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="cdckit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


class Cache:
    def __init__(self, catalog: Catalog) -> None:
        self._own, self._locate, self._published = catalog.folder / RESOLVED, catalog.locate, catalog.records
        self._catalog = catalog
        self.is_published = not Path(catalog.locate(RESOLVED)).is_absolute()
        self.used: set[str] = set()

    @cached_property
    def _writable(self) -> Path:
        """A published copy that is opened as a folder is left as it is."""
        catalog = self._catalog
        ours = self.is_published or (os.access(catalog.folder, os.W_OK) and not catalog.is_publication())
        return self._own if ours else _scratch()

    @cached_property
    def _slots(self) -> dict[str, dict[str, Path]]:
        slots: dict[str, dict[str, Path]] = {}
        for folder in {self._own, self._writable}:
            files = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208 (a Path for each is slow)
            for name in (file for file in files if file.endswith(".json")):
                slots.setdefault(name.partition("-")[0], {})[name.removesuffix(".json")] = folder
        for name in self._published:
            slots.setdefault(name.partition("-")[0], {})[name] = Path(RESOLVED)
        return slots

    def _folder(self, name: str) -> Path | None:
        return self._slots.get(name.partition("-")[0], {}).get(name)

    def names_in(self, slot: str) -> list[str]:
        return list(self._slots.get(slot, ()))

    def has_any(self, kind: str) -> bool:
        """Whether a slot's name begins with this."""
        return any(slot.startswith(kind) for slot in self._slots)

    def path(self, name: str, part: str) -> str:
        return self._locate(Path(f"{self._folder(name)}", f"{name}.{part}.parquet").as_posix())

    def is_local(self, name: str) -> bool:
        return name not in self._published

    def mapped(self, name: str, part: str) -> pa.RecordBatchFileReader:
        """An Arrow part of a local entry. Its batches are the file's own memory, which outlives the file's name."""
        path = f"{self._folder(name)}/{name}.{part}"
        try:
            return pa.ipc.open_file(pa.memory_map(path))
        except (OSError, pa.ArrowException) as error:
            raise StoreError(f"{path}: cannot be read ({error}). Delete {self._own}, which is a cache.") from error

    def record(self, name: str) -> str:
        return self._published.get(name) or Path(f"{self._folder(name)}", f"{name}.json").read_text("utf-8")

    def files(self, names: Iterable[str]) -> list[Path]:
        """The Parquet files of these entries."""
        folders = {name: self._folder(name) for name in names}
        found = (path for folder in {self._own, self._writable} for path in folder.glob("*.parquet"))
        return [path for path in found if folders.get(path.name.partition(".")[0]) == path.parent]

    def find(self, name: str, kind: type[_Record]) -> _Record | None:
        if not self._folder(name):
            return None
        self.used.add(name)
        return msgspec.json.decode(self.record(name), type=kind)

    def add(self, name: str, parts: Mapping[str, Callable[[Path], object]], describe: Callable[[], object]) -> None:
        """The record appears last, and each file appears whole. A part is Parquet unless its name ends in `.arrow`."""
        self._writable.mkdir(exist_ok=True)
        writers = {f"{name}.{part}{'' if '.' in part else '.parquet'}": write for part, write in parts.items()}
        writers[f"{name}.json"] = lambda path: path.write_bytes(msgspec.json.encode(describe()))
        for file, write in writers.items():
            draft, path = self._writable / f"{uuid.uuid4().hex}.tmp", self._writable / file
            try:
                write(draft)
                flush_to_disk(draft)
                if not path.exists():  # else another reader was quicker, and may be using it
                    draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        self._slots.setdefault(name.partition("-")[0], {})[name] = self._writable
        self.used.add(name)


def stale_files(store: Path, used: set[str] | None) -> Iterator[Path]:
    """Those of entries outside `used` or, without it, of entries that a newer one has replaced. Records come first."""
    files = sorted((store / RESOLVED).glob("*"), key=lambda path: (path.suffix != ".json", path.stat().st_mtime_ns))
    if used is None:
        used = set({path.stem.partition("-")[0]: path.stem for path in files if path.suffix == ".json"}.values())
    return (path for path in files if path.name.partition(".")[0] not in used)
