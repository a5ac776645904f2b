"""Find the first change to a row that the feed never showed, which proves that the table is older than the feed."""

import mmap
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model import changes
from cdckit.model.changes import CELLS, CHANGED, COMMIT, FAMILY, STEP
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.model.timeline import seq_of
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds.arrays import arrow, digests, numbers, whole
from cdckit.sources.feeds.layout import Layout
from cdckit.sources.feeds.spool import Spool
from cdckit.sources.feeds.withheld import Withheld
from cdckit.store.segments import Segment
from cdckit.store.writer import Writer

_FINDS, _TAKES, _LEAVES = 1, 2, 4
_COUNT = 0xFF  # a slot holds a row's hash, but for these bits, which count its copies until they are full
_UNDOABLE_ROWS, _UNDOABLE_STEPS = 1 << 20, 256
_FIRST_SLOTS = 1 << 22  # at most
_SLOTS_IN_MEMORY = 1 << 16  # of a search that lasts

Epoch = tuple[Layout, list[Segment]]


@helper
def _slot(slots: Ints, row: int) -> int:
    at = (row >> 8 & 0xFFFFFFFF) * len(slots) >> 32
    while slots[at] and (slots[at] ^ row) & ~_COUNT:
        at = at + 1 if at + 1 < len(slots) else 0
    return at


@kernel
def _follow(slots: Ints, befores: Ints, afters: Ints, deeds: Bytes, most: int, undo: Ints) -> tuple[int, int, int]:
    """Returns the first stranger or -1, the slots newly taken, and how many former contents are in `undo`."""
    taken = noted = 0
    for index in range(len(deeds)):
        for deed, row in ((_FINDS, befores[index]), (_LEAVES, afters[index])):
            if deeds[index] & deed:
                at = _slot(slots, row)
                copies = slots[at] & _COUNT
                if deed == _FINDS and not copies:
                    return index, taken, noted
                if copies < most and (deed == _LEAVES or deeds[index] & _TAKES):
                    taken += slots[at] == 0
                    undo[noted], noted = row & ~_COUNT | copies, noted + 1
                    slots[at] = row & ~_COUNT | copies + (1 if deed == _LEAVES else -1)
    return -1, taken, noted


@kernel
def _put(slots: Ints, contents: Ints) -> None:
    for index in range(len(contents) - 1, -1, -1):
        if contents[index]:
            slots[_slot(slots, contents[index])] = contents[index]


class _Step(NamedTuple):
    """One segment's part in a search. A generation only gains rows, so `reach` stands for all up to there."""

    reach: tuple[int, int]  # its last seq, and the rows so far
    stranger: int | None
    undo: Ints


class Search:
    """Goes on from where it was, so a commit costs only its own rows. Late input takes it back a few steps."""

    def __init__(self, folder: Path | None = None) -> None:
        """With a folder, many rows are kept in a nameless file there, and not in memory."""
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._close: Callable[[], object] = bool
        self._restart([], 0)

    def _new_slots(self, count: int) -> Ints:
        self._close()
        self._file = None
        if self._folder is None or count <= _SLOTS_IN_MEMORY:
            return np.zeros(count, np.int64)
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._file, self._close = file, weakref.finalize(self, file.close)
        for _ in range(0, count, _SLOTS_IN_MEMORY):  # a hole in it would meet a full disk as a signal
            file.write(bytes(8 * _SLOTS_IN_MEMORY))
        file.flush()
        return _mapped(file)

    def _restart(self, layouts: list[Layout], rows: int) -> None:
        self._layouts, self._steps = layouts, deque[_Step]()
        self._slots, self._taken = self._new_slots(min(rows * 3 // 2 + 1, _FIRST_SLOTS)), 0

    def first_stranger(self, epochs: Sequence[Epoch], writer: Writer, spool: Spool, withheld: Withheld) -> int | None:
        """The epochs are those of one generation."""
        found = self._search(epochs, writer, spool, withheld)
        if self._file:
            self._slots = _mapped(self._file)  # the pages that were touched go with the old mapping
        return found

    def _search(self, epochs: Sequence[Epoch], writer: Writer, spool: Spool, withheld: Withheld) -> int | None:
        layouts = [layout for layout, _ in epochs]
        types = [tuple(dict(layout.columns)[name].type for name in layout.key) for layout in layouts]
        epochs = epochs[: next((n for n, other in enumerate(types) if len(other) != len(types[0])), len(types))]
        lasting = [
            name for name, codec in layouts[0].columns if all((name, codec.type) in _types(e) for e, _ in epochs)
        ]
        parts = [(layout, segment) for layout, segments in epochs for segment in segments]
        totals = accumulate(segment.rows for _, segment in parts)
        reaches = [(segment.last, total) for (_, segment), total in zip(parts, totals, strict=True)]
        done = self._rewind(reaches) if layouts == self._layouts else 0
        if not done:
            self._restart(layouts, sum(segment.rows for _, segment in parts))
            try:
                for row in withheld.base_rows(layouts[0], layouts[0].key or lasting):
                    self._seed(row, layouts[0], len(set(types)) > 1)
            except (LookupError, ValueError):  # the base was typed in another way, so no row can be called a stranger
                return None
        elif self._steps[-1].stranger is not None:
            return self._steps[-1].stranger
        deeds = np.full(ms.CHUNK + 1, _LEAVES, np.uint8)
        deeds[[ms.UPDATE, ms.DELETE, ms.ERASE, ms.CHUNK]] = _FINDS | _LEAVES, _FINDS, 0, _FINDS
        deeds[[ms.UPDATE, ms.DELETE]] |= 0 if layouts[0].key else _TAKES
        jobs = (partial(_read, writer, withheld, *part, lasting, len(set(types)) > 1) for part in parts[done:])
        for reach, (befores, afters, actions, commits, steps) in zip(reaches[done:], spool.in_order(jobs), strict=True):
            self._make_room(len(actions))
            undo, most = np.empty(2 * len(actions), np.int64), 1 if layouts[0].key else _COUNT
            index, taken, noted = _follow(self._slots, befores, afters, deeds[actions], most, undo)
            stranger = seq_of(commits[index], steps[index]) if index >= 0 else None
            self._taken += taken
            self._steps.append(_Step(reach, stranger, undo[:noted].copy()))
            while len(self._steps) > 2 and (
                len(self._steps) > _UNDOABLE_STEPS or reach[1] - self._steps[1].reach[1] > _UNDOABLE_ROWS
            ):
                self._steps.popleft()
            if stranger is not None:
                return stranger
        return None

    def _seed(self, row: list[pa.Array], layout: Layout, retyped: bool) -> None:
        """Rows that were shown in history that has expired, with every family."""
        count, row = len(row[0]), [part.cast("string") if layout.key and retyped else part for part in row]
        for family in [[pa.repeat(name, count)] for name in layout.markers] or [[]]:
            self._make_room(count)
            hashes, deeds, undo = (
                digests([*row, *family], count),
                np.full(count, _LEAVES, np.uint8),
                np.empty(count, np.int64),
            )
            self._taken += _follow(self._slots, hashes, hashes, deeds, 1 if layout.key else _COUNT, undo)[1]

    def _rewind(self, reaches: list[tuple[int, int]]) -> int:
        """Undo what was rewritten since. Returns how many of the segments are still searched."""
        counts = {reach: count for count, reach in enumerate(reaches, 1)}
        while self._steps and self._steps[-1].reach not in counts:
            _put(self._slots, self._steps.pop().undo)
        return counts[self._steps[-1].reach] if self._steps else 0

    def _make_room(self, rows: int) -> None:
        if (self._taken + rows) * 4 >= len(self._slots) * 3:
            old, self._slots = self._slots, self._new_slots((self._taken + rows) * 5 // 2 + 1)
            _put(self._slots, old)


def _mapped(file: IO[bytes]) -> Ints:
    return np.frombuffer(mmap.mmap(file.fileno(), 0), np.int64)


def _read(
    writer: Writer, withheld: Withheld, layout: Layout, segment: Segment, lasting: list[str], retyped: bool
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """A hash of each change's row before and after it, with its action, commit and step."""
    names = layout.key or lasting
    fields = [layout.fields[name] for name in names]
    family = [FAMILY] if layout.markers else []
    olds = [each.old for each in fields if each.old in segment.fields]
    cells = [CELLS] if olds else []
    rows = writer.read(segment, [COMMIT, STEP, ms.ACTION, *cells, *family, *olds, *(each.value for each in fields)])
    afters = [whole(rows[each.value]) for each in fields]
    befores, states = list(afters), changes.decode_states(rows) if olds else None
    for index, (name, each) in enumerate(zip(names, fields, strict=True)):
        if states is not None and each.old in olds:
            changed = arrow(states[:, layout.names.index(name)] == CHANGED)
            befores[index] = pc.if_else(changed, whole(rows[each.old]), afters[index])
    as_text = layout.key and retyped
    hashes = [
        digests([*(part.cast("string") if as_text else part for part in row), *(rows[n] for n in family)], len(rows))
        for row in ([befores, afters] if olds else [afters])
    ]
    commits = numbers(rows[COMMIT])
    dropped = withheld.dropped(segment.table, commits, befores if layout.key else [])
    actions = numbers(rows[ms.ACTION])
    if dropped.any():  # such a change finds no row, but what it leaves at an erased key may be another row
        actions = np.where(dropped, ms.UPSERT if layout.key else ms.ERASE, actions)
    return hashes[0], hashes[-1], actions, commits, numbers(rows[STEP])


def _types(layout: Layout) -> set[tuple[str, str]]:
    return {(name, codec.type) for name, codec in layout.columns}
