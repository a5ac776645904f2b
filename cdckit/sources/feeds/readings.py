"""What has been read of each file, so that a capture takes only what is new, and can name a record's line."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec import Struct, field, structs

from cdckit.model.errors import BadInput
from cdckit.model.jit import Ints
from cdckit.sources.feeds.nodes import Malformed
from cdckit.sources.feeds.records import FILE_BITS
from cdckit.sources.files import InputFile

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


class Capture(Struct):
    settings: str  # the options that decide what is taken from a file
    tables: list[str] = []


class Shelf(Struct):
    readings: dict[str, Reading] = {}  # by path
    captures: dict[int, Capture] = {}
    stretches: int = 0


class Librarian:
    """Keeps the shelf during one capture."""

    def __init__(self, shelves: Iterable[Shelf], settings: str) -> None:
        latest = max(shelves, key=lambda shelf: max(shelf.captures, default=0), default=Shelf())
        self.shelf = Shelf(dict(latest.readings), dict(latest.captures), latest.stretches)
        self._number = max(self.shelf.captures, default=0) + 1
        self._capture = self.shelf.captures[self._number] = Capture(settings)
        self._files: dict[int, tuple[InputFile, bool]] = {}  # by stretch, with whether it is text
        self._by_name: dict[str, list[Reading]] = defaultdict(list)
        for reading in self.shelf.readings.values():
            self._by_name[reading.name].append(reading)
        self._earlier: set[int] = set()

    def is_done(self, file: InputFile) -> bool:
        """Tells without opening the file."""
        reading = self.shelf.readings.get(file.identity)
        if reading is None or reading.stamp != file.stamp or not self._alike(reading):
            return False
        self._earlier.add(reading.capture)
        return True

    def _alike(self, reading: Reading) -> bool:
        return self.shelf.captures[reading.capture].settings == self._capture.settings

    def pass_over(self, file: InputFile) -> None:
        self.shelf.readings[file.identity] = Reading(file.path.name, (0, 0), file.stamp, self._number)

    def open(self, file: InputFile, *, text: bool = True) -> Reading:
        """The reading to go on with. A file of the same name and opening is the same file, wherever it lies now."""
        head, known = file.head, self.shelf.readings.get(file.identity)
        candidates = [*([known] if known else []), *self._by_name[file.path.name]]
        same = next((r for r in candidates if r.head[0] and r.head[1] == zlib.crc32(head[: r.head[0]])), None)
        reading = Reading(file.path.name, (len(head), zlib.crc32(head)), file.stamp, self._number)
        reading.stretches = list(same.stretches) if same else []
        if same and self._alike(same):
            self._earlier.add(same.capture)
            if text and file.size > same.stamp[0] and self._has_grown(file, same):
                reading = structs.replace(reading, offset=same.offset, tail=same.tail, habits=list(same.habits))
        if not same or (reading.stretches[-1][1] != self.shelf.stretches and same.offset > same.stretches[-1][0]):
            self.shelf.stretches += 1
            reading.stretches.append((same.offset if same else 0, self.shelf.stretches))
        self._files |= {number: (file, text) for _, number in reading.stretches}
        self.shelf.readings[file.identity] = reading
        return reading

    @staticmethod
    def _has_grown(file: InputFile, reading: Reading) -> bool:
        with file.open(max(reading.offset - TAIL, 0)) as (stream, _):
            return zlib.crc32(stream.read(min(reading.offset, TAIL))) == reading.tail

    def conclude(self, tables: Iterable[str]) -> set[str]:
        """Note the tables that were found; return them with those of the files that were not read again."""
        found = set(tables).union(*(self.shelf.captures[number].tables for number in self._earlier))
        self._capture.tables = sorted(found)
        used = {self._number, *(reading.capture for reading in self.shelf.readings.values())}
        self.shelf.captures = {number: capture for number, capture in self.shelf.captures.items() if number in used}
        return found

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
