"""Cut saved JSON into blocks of records. Small files share a block."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import allocate, from_strings, to_strings
from cdckit.model.jit import Bytes, Ints
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import PADDING
from cdckit.sources.feeds.nodes import PROBLEMS, Json, Malformed
from cdckit.sources.feeds.readings import TAIL, Reading
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.feeds.walking import Parser
from cdckit.sources.files import InputFile

BLOCK = 6 << 20  # small enough for the processor's cache
_GROUPS_PER_BLOCK, _MOST_BLOCKS = 8, 8  # each group costs calls, so a feed of many tables is read in larger blocks
LARGEST_RECORD = 256 << 20

# What the tools that save feeds print around the records.
NOISE = re.compile(
    rb"""(?!.*\{".*\}\s*\Z)  # a record that shares its line with one of these is not noise
    \s*(?:Processed\ a\ total\ of\ \d+\ messages | \(\d+\ rows?\) | \d+\ rows?(?:\ in\ set.*)? | Time:\ [\d.]+.*
    | (?:\#|%\ |--|\$\ |NOTICE:|HINT:|WARNING:|warning:|\S+@\S+>|\^C).* | SET(?:\ CLUSTER\ SETTING)?
    | (?i:(?:CREATE|EXPERIMENTAL)\ CHANGEFEED\b.*) | ERROR:\ (?:query\ execution|context)\ cancell?ed.*
    | SQLSTATE:\ 57014 | Failed\ running\ "sql" | \x1a | )\s*""",
    re.VERBOSE,
)


@dataclass
class Listener:
    """Hears how reading goes."""

    advance: Callable[[int], object]
    notes: list[str] = field(default_factory=list)

    def torn(self, file: InputFile, size: int) -> None:
        self.notes.append(
            f"{file.label} ends in an unfinished record. Its {size:,} bytes are left for the next capture."
        )


def too_large(arrival: int) -> Malformed:
    problem = f"this record is larger than the limit of {LARGEST_RECORD >> 20} MiB, or it never ends"
    return Malformed(problem, arrival)


def check_utf8(text: Bytes, arrival_at: Callable[[int], int]) -> None:
    try:
        to_strings(text, np.array([0, len(text)]), pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        try:
            text.tobytes().decode()
        except UnicodeDecodeError as error:
            raise Malformed("this is not UTF-8 text", arrival_at(error.start), "Save the feed as UTF-8.") from None


def parse_checked(texts: pa.Array, arrivals: Ints) -> Json:
    """Of bytes that may not be UTF-8."""
    data, offsets = from_strings(texts)
    check_utf8(data[: offsets[-1]], lambda place: arrivals[np.searchsorted(offsets, place, "right") - 1])
    return Json.parse(texts, arrivals)


class _Block:
    def __init__(self, capacity: int) -> None:
        self.data, self.size = allocate(capacity + PADDING), 0
        self.room, self.parser, self.count = capacity, Parser(capacity), 1
        self.found: list[Ints] = []
        self.channels: list[Channel] = []

    def frame(self, start: int, final: bool, habits: list[int]) -> tuple[int, int, Ints]:
        """The outcome, where the records stop, and the records."""
        self.data[self.size : self.size + PADDING] = 0
        parser = self.parser

        def parse() -> tuple[int, int, Ints]:
            learnt, records = np.array(habits), np.empty(5 * min(len(parser.tape), self.size - start + 1), np.int64)
            outcome, stop, self.count, found = tp.frame(
                self.data,
                start,
                self.size,
                final,
                learnt,
                parser.tape,
                self.count,
                parser.stack,
                parser.schemas,
                records,
            )
            habits[:] = learnt.tolist()
            return outcome, stop, records[: 5 * found].reshape(found, 5).copy()

        return parser.run(parse)

    def records(self) -> Records:
        arrivals, keys, values, partitions, offsets = np.ascontiguousarray(np.concatenate(self.found).T)
        codes = np.repeat(np.arange(len(self.found)), list(map(len, self.found)))
        distinct = {channel: code for code, channel in enumerate(self.channels)}
        channels = Labels(np.array([distinct[channel] for channel in self.channels])[codes], self.channels)
        value, key = (Json(self.data, self.parser.tape, nodes, arrivals) for nodes in (values, keys))
        return Records(value, key, channels).with_offsets(partitions, offsets)


class Framer:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._block: _Block | None = None
        self.groups = 1  # of one table and shape each, that a recent block held

    def flush(self) -> Iterator[Records]:
        block, self._block = self._block, None
        if block and block.found:
            yield block.records()

    def read(self, file: InputFile, reading: Reading, channel: Channel) -> Iterator[Records]:
        left, final, shown = np.empty(0, np.uint8), False, 0
        with file.open(reading.offset) as (stream, raw):
            while not final:
                size = BLOCK * min(1 + self.groups // _GROUPS_PER_BLOCK, _MOST_BLOCKS)
                block = self._block = self._block or _Block(max(size, 2 * len(left)))
                start, filled = block.size, block.size + len(left)
                block.data[start:filled] = left
                block.size = filled + stream.readinto(block.data[filled : block.room])
                final = block.size < block.room
                left = self._take(block, start, final, reading, channel)
                self._listener.advance(raw.tell() - shown)
                shown = raw.tell()
                if not final or block.size > block.room - (1 << 16):
                    yield from self.flush()
        if not NOISE.fullmatch(rest := left.tobytes()):
            lines = rest.split(b"\n")
            if len(lines) > 1 and not (len(lines[0].strip()) == 1 or lines[1].startswith((b" ", b"\t"))):
                raise Malformed(PROBLEMS[tp.CUT_SHORT], reading.arrivals(np.array([reading.offset]))[0])
            self._listener.torn(file, len(rest))

    @staticmethod
    def _take(block: _Block, start: int, final: bool, reading: Reading, channel: Channel) -> Bytes:
        """Add the whole records from `start` on, and return the bytes after them."""
        shift = reading.offset - start

        def arrival_at(place: int) -> int:
            return int(reading.arrivals(np.array([int(place) + shift]))[0])

        outcome, stop, found = block.frame(start, final, reading.habits)
        check_utf8(block.data[start:stop], lambda place: arrival_at(start + place))
        tape = block.parser.tape
        noise = tape[found[:, tp.VALUE], tp.KIND] == tp.NOISE
        for node in found[noise, tp.VALUE]:
            if not NOISE.fullmatch(block.data[tape[node, tp.START] : tape[node, tp.END]].tobytes()):
                raise Malformed("this line is not a record of a feed", arrival_at(tape[node, tp.START]))
        if outcome not in (tp.WHOLE, tp.CUT_SHORT):
            raise Malformed(PROBLEMS[outcome], arrival_at(stop))
        lengths = np.diff(found[:, tp.AT], append=(stop, block.size))
        if (lengths > LARGEST_RECORD).any():
            raise too_large(arrival_at(np.append(found[:, tp.AT], stop)[np.argmax(lengths)]))
        found[:, tp.AT] = reading.arrivals(found[:, tp.AT] + shift)
        if not noise.all():
            block.found.append(found[~noise] if noise.any() else found)
            block.channels.append(channel)
        if stop > start:
            reading.advance(stop + shift, block.data[max(start, stop - TAIL) : stop].tobytes())
        return block.data[stop : block.size]
