"""What has been read of each file, so that a capture takes only what is new, and can name a record's line."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

import msgspec
import numpy as np
from msgspec import Struct, field, structs

from cdckit.model.errors import BadInput
from cdckit.model.jit import Ints
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.records import FILE_BITS
from cdckit.sources.files import InputFile
from cdckit.store.catalog import Catalog

TAIL = 256  # bytes before the place reached, which must be the same if the file has only grown


class Reading(Struct, array_like=True):
    name: str
    head: tuple[int, int]  # the length and checksum of its opening bytes
    stamp: tuple[int, int] = (0, 0)  # its size and time of change
    capture: int = 0
    offset: int = 0
    tail: int = 0
    habits: list[int] = field(default_factory=lambda: [0, 0])
    stretches: list[tuple[int, int]] = []  # where each capture of it began, and that stretch's number

    def arrivals(self, offsets: Ints) -> Ints:
        """A record keeps its number when it is read again, and what was appended comes after all earlier input."""
        if len(self.stretches) == 1:
            return offsets + (self.stretches[0][1] << FILE_BITS)
        starts, numbers = np.array(self.stretches).T
        arrivals: Ints = offsets + (numbers[np.searchsorted(starts, offsets, "right") - 1] << FILE_BITS)
        return arrivals

    def advance(self, offset: int, before: bytes) -> None:
        self.offset, self.tail = offset, zlib.crc32(before[-TAIL:]) if len(before) >= min(offset, TAIL) else -1


class Capture(Struct, frozen=True):
    settings: str  # the options that decide what is taken from a file
    tables: tuple[str, ...] = ()


class Shelf(Struct):
    captures: list[Capture] = []  # each kind once
    stretches: int = 0
    streamed: tuple[int, int] = (0, 0)  # the stretch and the offset that records from a server have reached
    heartbeats: tuple[int, ...] = ()  # the earliest and the latest that no connector was there to take


class Librarian:
    """Keeps the shelf and a reading of each file. Each is a bookmark, so a commit writes only those that changed."""

    def __init__(self, catalog: Catalog, name: str | None, settings: str) -> None:
        self._prefix, self._settings = f"feeds {name!r} ", settings
        saved, decoder = catalog.bookmarks(self._prefix), msgspec.json.Decoder(Reading)
        self.shelf = msgspec.json.decode(saved.pop("", b"{}"), type=Shelf)
        self._readings = {path: decoder.decode(content) for path, content in saved.items()}
        self._by_name: dict[str, dict[str, Reading]] = defaultdict(dict)
        for path, reading in self._readings.items():
            self._by_name[reading.name][path] = reading
        # Of the capture in hand:
        self._new: dict[str, Reading] = {}
        self._files: dict[int, tuple[InputFile, bool]] = {}  # by stretch, with whether it is text
        self._earlier: set[int] = set()

    def is_done(self, file: InputFile) -> bool:
        """Tells without opening the file."""
        reading = self._readings.get(file.identity)
        if reading is None or reading.stamp != file.stamp or not self._alike(reading):
            return False
        self._earlier.add(reading.capture)
        return True

    def _alike(self, reading: Reading) -> bool:
        return self.shelf.captures[reading.capture].settings == self._settings

    def pass_over(self, file: InputFile) -> None:
        self._new[file.identity] = Reading(file.path.name, (0, 0), file.stamp)

    def allot(self, size: int) -> int:
        """The first of so many arrival numbers, for input that is in no file."""
        shelf = self.shelf
        stretch, offset = shelf.streamed
        if not stretch or stretch != shelf.stretches or offset + size >= 1 << FILE_BITS:
            shelf.stretches = stretch = shelf.stretches + 1
            offset = 0
        shelf.streamed = stretch, offset + size
        return (stretch << FILE_BITS) + offset

    def open(self, file: InputFile, *, text: bool = True) -> Reading:
        """The reading to go on with. A file of the same name and opening is the same file, wherever it lies now."""
        head, known = file.head, self._readings.get(file.identity)
        candidates = [*([known] if known else []), *self._by_name[file.path.name].values()]
        same = next((r for r in candidates if r.head[0] and r.head[1] == zlib.crc32(head[: r.head[0]])), None)
        reading = Reading(file.path.name, (len(head), zlib.crc32(head)), file.stamp)
        reading.stretches = list(same.stretches) if same else []
        if same and self._alike(same):
            self._earlier.add(same.capture)
            if text and file.size > same.stamp[0] and self._has_grown(file, same):
                reading = structs.replace(reading, offset=same.offset, tail=same.tail, habits=list(same.habits))
        if not same or (reading.stretches[-1][1] != self.shelf.stretches and same.offset > same.stretches[-1][0]):
            self.shelf.stretches += 1
            reading.stretches.append((same.offset if same else 0, self.shelf.stretches))
        self._files |= {number: (file, text) for _, number in reading.stretches}
        self._new[file.identity] = reading
        return reading

    @staticmethod
    def _has_grown(file: InputFile, reading: Reading) -> bool:
        with file.open(max(reading.offset - TAIL, 0)) as (stream, _):
            return zlib.crc32(stream.read(min(reading.offset, TAIL))) == reading.tail

    def tables_of_done(self) -> set[str]:
        """Of the files that were not read again."""
        return {table for number in self._earlier for table in self.shelf.captures[number].tables}

    def conclude(self, tables: Iterable[str] | None, *, by_arrival: bool) -> dict[str, bytes]:
        """End a capture that found these tables, and give the bookmarks to commit. With None, no file counts as read.

        Only a feed that goes `by_arrival` needs each record to keep its number.
        """
        new, shelf = {} if tables is None else self._new, self.shelf
        self._new, self._files, self._earlier = {}, {}, set()
        if new and (capture := Capture(self._settings, tuple(sorted(tables or ())))) not in shelf.captures:
            shelf.captures.append(capture)
        for path, reading in new.items():
            reading.capture = shelf.captures.index(capture)
            if not by_arrival:
                reading.stretches = [(0, number) for _, number in reading.stretches[-1:]]
            self._readings[path] = self._by_name[reading.name][path] = reading
        return {self._prefix + path: msgspec.json.encode(each) for path, each in (("", shelf), *new.items())}

    def blame(self, error: Malformed) -> BadInput:
        number, offset = divmod(error.arrival, 1 << FILE_BITS)
        if number not in self._files:
            return BadInput(f"in an earlier capture, {error}")
        file, text = self._files[number]
        return BadInput(
            str(error), f"{file.label}, line {_line(file, offset)}" if text else f"{file.label}, row {offset + 1}"
        )


def _line(file: InputFile, offset: int) -> int:
    line = 1
    with file.open() as (stream, _):
        while offset and (chunk := stream.read(min(offset, 1 << 22))):
            line, offset = line + chunk.count(b"\n"), offset - len(chunk)
    return line
