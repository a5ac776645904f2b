"""A dump's bytes, a block of whole lines at a time. Dumps escape line breaks in values, so no row spans two lines."""

import re
from collections.abc import Callable, Iterator

from cdckit.sources.files import InputFile

_LIKELY_EXPANSION = 16  # of a compressed file; a small one needs no large buffer


class Lines:
    """`buffer[at:end]` is what has been read and not yet used."""

    def __init__(self, file: InputFile, block: int, advance: Callable[[int], object]) -> None:
        self.buffer = bytearray(min(block, _LIKELY_EXPANSION * file.size + 1))
        self.at = self.end = 0
        self._passed = 0
        self._ends = self._read_blocks(file, advance)

    @property
    def offset(self) -> int:
        """In the uncompressed content."""
        return self._passed + self.at

    def has_more(self) -> bool:
        if self.at == self.end:
            self._passed += self.end
            self.at, self.end = 0, next(self._ends, 0)
        return self.at < self.end

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        return pattern.match(self.buffer, self.at, self.end)

    def take(self) -> bytes:
        """The next line, with its line break; empty at the end of the file."""
        if not self.has_more():
            return b""
        start, self.at = self.at, self.buffer.index(b"\n", self.at) + 1
        return bytes(self.buffer[start : self.at])

    def skip_to(self, pattern: re.Pattern[bytes]) -> None:
        """Go past the next match, which must end with a line break, or to the end of the block."""
        found = pattern.search(self.buffer, self.at, self.end)
        self.at = found.end() if found else self.end

    def _read_blocks(self, file: InputFile, advance: Callable[[int], object]) -> Iterator[int]:
        held = reported = 0
        with file.open() as (stream, beneath):
            while True:
                if held == len(self.buffer):
                    self.buffer = self.buffer + bytes(held)
                count = stream.readinto(memoryview(self.buffer)[held:])
                advance(beneath.tell() - reported)
                reported, held = beneath.tell(), held + count
                if not count:
                    break
                if end := self.buffer.rfind(b"\n", 0, held) + 1:
                    yield end
                    self.buffer[: held - end] = self.buffer[end:held]
                    held -= end
        if held:
            self.buffer[held] = ord("\n")
            yield held + 1
