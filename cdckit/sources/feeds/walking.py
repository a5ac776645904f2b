"""Room for a tape, and kernels that step from values on it to their children."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from cdckit.model.buffers import allocate, little
from cdckit.model.jit import Bytes, Ints, kernel
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.spans import mix
from cdckit.sources.feeds.tape import END, KIND, NAME, NAME_END, NEXT, START, Tape

_AHEAD = 32

_Result = TypeVar("_Result")


@kernel
def describe(tape: Tape, nodes: Ints, starts: Ints, ends: Ints, kinds: Bytes) -> None:
    for index in range(len(nodes)):
        node = nodes[index]
        starts[index], ends[index], kinds[index] = tape[node, START], tape[node, END], tape[node, KIND]


@kernel
def survey(data: Bytes, tape: Tape, nodes: Ints, counts: Ints, patterns: Ints) -> None:
    """How many children each value has, and a hash of their names."""
    for index in range(len(nodes)):
        if not index % _AHEAD:  # one table's values lie far apart, and reads that wait on nothing are fetched together
            for later in range(index, min(index + _AHEAD, len(nodes))):
                first, last = nodes[later], max(tape[nodes[later], NEXT] - 1, 0)
                middle, start, end = (first + last) >> 1, tape[first, START], tape[first, END]
                counts[later] = (
                    tape[middle, KIND] + tape[last, KIND] + data[start] + data[(start + end) >> 1] + data[end]
                )
        child, stop, count, pattern = nodes[index] + 1, tape[nodes[index], NEXT], 0, 0
        while child < stop:
            at, end = int(np.int64(tape[child, NAME])), tape[child, NAME_END]
            while at < end:  # only the sum waits on the word before, so the processor can run ahead
                pattern = pattern * 0x100000001B3 + mix(end - at, little(data, at, min(end - at, 8)))
                at += 8
            child, count = tape[child, NEXT], count + 1
        counts[index], patterns[index] = count, pattern


@kernel
def list_children(tape: Tape, nodes: Ints, firsts: Ints, stride: int, children: Ints) -> None:
    for index in range(len(nodes)):
        child, stop, to = nodes[index] + 1, tape[nodes[index], NEXT], firsts[index]
        while child < stop:
            children[to] = child
            child, to = tape[child, NEXT], to + stride


class Parser:
    """The room that the parsing kernels need for one buffer of text."""

    def __init__(self, size: int) -> None:
        self._most = size // 2 + 16
        self.tape = self._tape(size // 12 + 16)
        self.tape[0] = 0
        self.stack, self.schemas = np.empty(tp.DEEPEST, np.int64), np.zeros(2 * tp.SCHEMAS_KEPT + 1, np.int64)

    @staticmethod
    def _tape(rows: int) -> Tape:
        return allocate(rows * 24).view(np.int32).reshape(rows, 6)

    def run(self, parse: Callable[[], _Result]) -> _Result:
        """Text that is denser than usual overruns the tape, and gets a longer one."""
        try:
            return parse()
        except IndexError:
            short, self.tape = self.tape, self._tape(self._most)
            self.tape[: len(short)] = short
            self.schemas[0] = 0
            return parse()
