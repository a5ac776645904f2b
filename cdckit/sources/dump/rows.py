"""Find the values in INSERT statements."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import allocate, gather, to_strings
from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.model.json_patch import BACKSLASH, COMMA, NEWLINE, SPACE, ZERO
from cdckit.sources.dump.lines import Lines

# What comes next: a statement, a row of the current one, or something that no dump has there.
BETWEEN, WITHIN, MALFORMED = range(3)

MOST_CELLS = 1 << 22
_OPEN, _CLOSE, _APOSTROPHE, _SEMICOLON, _UNDERSCORE, _X, _N = b"()';_xN"
_UNESCAPED = np.arange(256, dtype=np.uint8)
_UNESCAPED[list(b"0bnrtZ")] = list(b"\0\b\n\r\t\x1a")
_NIBBLES = np.full(256, -1, np.int8)
_NIBBLES[list(b"0123456789ABCDEF")] = _NIBBLES[list(b"0123456789abcdef")] = range(16)


class Cells(NamedTuple):
    """Valid until the next block is read."""

    data: Bytes
    starts: Ints  # by column and row
    lengths: Ints  # -1 is NULL

    @property
    def rows(self) -> int:
        return int(self.starts.shape[1])

    def column(self, index: int) -> pa.Array:
        """The bytes that each literal stands for."""
        lengths, validity = self.lengths[index], None
        if lengths.min() < 0:
            lengths, validity = np.maximum(lengths, 0), pa.py_buffer(np.packbits(lengths >= 0, bitorder="little"))
        return to_strings(*gather(self.data, self.starts[index], lengths), pa.large_binary(), validity)


def read_cells(lines: Lines, opening: bytes, width: int, state: int) -> tuple[Cells, int]:
    """Take rows from the current block, for as long as its statements start with `opening`."""
    data = np.frombuffer(lines.buffer, np.uint8, lines.end)
    capacity = min(MOST_CELLS, lines.end - lines.at) // max(width, 1) + 1
    starts, lengths = allocate(16 * width * capacity).view(np.int64).reshape(2, width, capacity)
    rows, lines.at, state = _scan(data, lines.at, np.frombuffer(opening, np.uint8), state, starts, lengths)
    return Cells(data, starts[:, :rows], lengths[:, :rows]), state


@kernel
def _scan(data: Bytes, at: int, opening: Bytes, state: int, starts: Ints, lengths: Ints) -> tuple[int, int, int]:
    """Literals are decoded where they stand. `data` ends with a line break, which stops every loop."""
    unsigned = np.uint64  # spares the test for a negative index
    width, capacity = starts.shape
    row = 0
    while True:
        while at < len(data) and data[unsigned(at)] <= SPACE:
            at += 1
        if at == len(data) or row == capacity:
            return row, at, state
        if state == BETWEEN:
            for index in range(len(opening)):
                if data[unsigned(at + index)] != opening[index]:
                    return row, at, state
            at, state = at + len(opening), WITHIN
            continue
        if data[at] != _OPEN:
            return row, at, MALFORMED
        for column in range(width):
            if column and data[unsigned(at)] != COMMA:
                return row, at, MALFORMED
            at += 1
            if data[unsigned(at)] == _UNDERSCORE:  # _binary
                while data[unsigned(at)] > SPACE and data[unsigned(at)] != _APOSTROPHE:
                    at += 1
            while data[unsigned(at)] == SPACE:
                at += 1
            start = end = at
            first = data[unsigned(at)]
            if first == _APOSTROPHE:
                while True:
                    at += 1
                    byte = data[unsigned(at)]
                    if byte == BACKSLASH and data[unsigned(at + 1)] != NEWLINE:
                        at += 1
                        byte = _UNESCAPED[data[unsigned(at)]]
                    elif byte == _APOSTROPHE:
                        at += 1
                        if data[unsigned(at)] != _APOSTROPHE:
                            break
                    elif byte == NEWLINE:
                        return row, at, MALFORMED
                    data[unsigned(end)] = byte
                    end += 1
            elif first == ZERO and data[unsigned(at + 1)] == _X:
                at += 2
                while _NIBBLES[data[unsigned(at)]] >= 0 and _NIBBLES[data[unsigned(at + 1)]] >= 0:
                    data[unsigned(end)] = _NIBBLES[data[unsigned(at)]] << 4 | _NIBBLES[data[unsigned(at + 1)]]
                    at, end = at + 2, end + 1
            else:
                while data[unsigned(at)] > _CLOSE and data[unsigned(at)] != COMMA:
                    at += 1
                if at == start:
                    return row, at, MALFORMED
                end = start - 1 if first == _N and at - start == 4 else at
            starts[unsigned(column), unsigned(row)] = start
            lengths[unsigned(column), unsigned(row)] = end - start
        at += width == 0
        if data[at] != _CLOSE or (data[at + 1] != COMMA and data[at + 1] != _SEMICOLON):
            return row, at, MALFORMED
        row, at, state = row + 1, at + 2, WITHIN if data[at + 1] == COMMA else BETWEEN
