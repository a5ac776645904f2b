"""A column of JSON values, which is taken apart a level at a time and all rows at once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdckit.model.buffers import allocate, from_strings
from cdckit.model.jit import Bytes, Ints
from cdckit.sources.feeds import spans
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import EVERY, PADDING, Mask, Rows, Unreadable, groups_of, mask_of, transcode
from cdckit.sources.feeds.tape import START, Tape
from cdckit.sources.feeds.walking import Parser, describe, list_children, survey

PROBLEMS = {
    tp.INVALID: "this record is not valid JSON",
    tp.CUT_SHORT: "this record's JSON stops before its end",
    tp.CROWDED: "this line holds more than one record, with tabs between them",
    tp.TOO_DEEP: f"this record nests deeper than the limit of {tp.DEEPEST:,} levels",
}


class Malformed(Exception):
    """A record that cannot be used. Whoever gave it its arrival number can tell where it came from."""

    def __init__(self, problem: str, arrival: int, remedy: str = "") -> None:
        super().__init__(f"{problem}. {remedy or 'Correct or remove it, and capture again.'}")
        self.problem, self.arrival, self.remedy = problem, int(arrival), remedy


@lru_cache(maxsize=4096)
def _load(text: bytes) -> Any:
    return json.loads(text) if text else None


@dataclass(slots=True, eq=False)
class Json:
    data: Bytes
    tape: Tape
    nodes: Ints
    arrivals: Ints  # of the records that the values belong to
    _found: tuple[Ints, Ints, Bytes] | None = None
    _survey: tuple[Ints, Ints] | None = None

    @classmethod
    def parse(cls, texts: pa.Array, arrivals: Ints) -> "Json":
        source, offsets = from_strings(texts)
        offsets, source = offsets - offsets[0], source[offsets[0] : offsets[-1]]
        data, parser, roots = allocate(len(source) + PADDING), Parser(len(source) + len(texts)), np.empty_like(arrivals)

        def parse() -> tuple[int, int]:
            data[: len(source)], data[len(source) :] = source, 0
            return tp.parse_each(data, offsets, parser.tape, parser.stack, parser.schemas, roots)

        outcome, index = parser.run(parse)
        if outcome != tp.WHOLE:
            raise Malformed(PROBLEMS[outcome], arrivals[index])
        return cls(data, parser.tape, roots, arrivals)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: Rows) -> "Json":
        if rows is EVERY:
            return self
        part = Json(self.data, self.tape, np.ascontiguousarray(self.nodes[rows]), self.arrivals[rows])
        if self._found is not None and isinstance(rows, slice) and rows.step is None:
            part._found = self._found[0][rows], self._found[1][rows], self._found[2][rows]
        return part

    @classmethod
    def stacked(cls, columns: Sequence["Json"]) -> "Json":
        """Columns of one text and length, end to end. A step on all of them then costs the calls of one."""
        first = columns[0]
        if len(columns) == 1:
            return first
        nodes, arrivals = (
            np.concatenate([each.nodes for each in columns]),
            np.concatenate([first.arrivals] * len(columns)),
        )
        return cls(first.data, first.tape, nodes, arrivals)

    def _with(self, nodes: Ints) -> "Json":
        return Json(self.data, self.tape, nodes, self.arrivals)

    @property
    def _described(self) -> tuple[Ints, Ints, Bytes]:
        if self._found is None:  # cached_property would hold one lock for all threads
            count = len(self.nodes)
            self._found = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.uint8)
            describe(self.tape, self.nodes, *self._found)
        return self._found

    @property
    def starts(self) -> Ints:
        return self._described[0]

    @property
    def ends(self) -> Ints:
        return self._described[1]

    @property
    def kinds(self) -> NDArray[np.uint8]:
        return self._described[2]

    @property
    def sent(self) -> Mask:
        return np.not_equal(self.nodes, 0)

    @property
    def valued(self) -> Mask:
        return self.kinds > tp.NULL

    def where(self, rows: Mask, other: "Json | None" = None) -> "Json":
        """These values in the given rows; elsewhere the other's, which share the text, or none."""
        return (
            self
            if np.count_nonzero(rows) == len(rows)
            else self._with(np.where(rows, self.nodes, 0 if other is None else other.nodes))
        )

    def otherwise(self, other: "Json") -> "Json":
        return self.where(self.valued, other) if other.nodes.any() else self

    def require(self, sound: Mask, problem: str) -> None:
        if np.count_nonzero(sound) < len(sound):
            raise Malformed(problem, self.arrivals[np.argmin(sound)])

    def _surveyed(self) -> tuple[Ints, Ints]:
        if self._survey is None:
            self._survey = np.empty(len(self), np.int64), np.empty(len(self), np.int64)
            survey(self.data, self.tape, self.nodes, *self._survey)
        return self._survey

    def outlines(self) -> Ints:
        """Equal for objects with the same member names, and for arrays of one length."""
        if not self.nodes.any():
            return self.nodes
        counts, patterns = self.where(self.kinds >= tp.ARRAY)._surveyed()
        return counts + patterns

    def nests(self) -> Mask:
        """The objects that have an object or an array with something in it."""
        objects = self.where(self.kinds == tp.OBJECT)
        return np.asarray(self.tape[objects.nodes, tp.NEXT] - objects.nodes - 1 > objects._surveyed()[0])

    def groups(self) -> Iterator[tuple[Rows, "Members"]]:
        """The rows that have the same member names, with those members. Only objects have any."""
        objects = self.where(self.kinds == tp.OBJECT)
        (counts, patterns), text = objects._surveyed(), self.data.data
        for rows in groups_of(patterns):
            group = objects[rows]
            children = np.empty((counts[rows][0], len(group)), np.int64)
            list_children(self.tape, group.nodes, np.arange(len(group)), len(group), children.reshape(-1))
            members = Members(group)
            for nodes, (start, end) in zip(children, self.tape[children[:, 0], :START].tolist(), strict=True):
                members[_load(bytes(text[start:end]))] = Json(self.data, self.tape, nodes, group.arrivals)
            yield rows, members

    def members(self) -> "Members":
        if not self.nodes.any():
            return Members(self)
        merged: dict[str, Ints] = defaultdict(lambda: np.zeros(len(self), np.int64))
        for rows, members in self.groups():
            if isinstance(rows, slice):
                return members
            for name, member in members.items():
                merged[name][rows] = member.nodes
        return Members(self, ((name, self._with(nodes)) for name, nodes in merged.items()))

    def elements(self) -> tuple["Json", Ints]:
        """The elements of all the arrays, and how many each has."""
        arrays = self.where(self.kinds == tp.ARRAY)
        counts, _ = arrays._surveyed()
        children = np.empty(counts.sum(), np.int64)
        list_children(self.tape, arrays.nodes, np.cumsum(counts) - counts, 1, children)
        within = self.tape[children, START] - np.repeat(self.starts, counts)
        return Json(self.data, self.tape, children, np.repeat(self.arrivals, counts) + within), counts

    def _texts(self, kernel: Any) -> pa.Array:
        valued = self.valued
        try:
            return transcode(
                kernel, self.data, self.starts, np.where(valued, self.ends, self.starts), valued, pa.large_string()
            )
        except Unreadable as error:
            raise Malformed("a string holds half of a surrogate pair", self.arrivals[error.index]) from None

    def literals(self) -> pa.Array:
        """Each value as JSON text; NULL for null."""
        return self._texts(spans.compact)

    def strings(self) -> pa.Array:
        return self._texts(spans.unquote)

    def parsed(self) -> "Json":
        """The JSON inside strings. Other values are as they were."""
        return Json.parse(self.strings(), self.arrivals)

    def digits(self, starts: Ints | None = None) -> tuple[Ints, Ints]:
        """The first whole number in each value's text, or -1, and where it ends."""
        values, stops = np.empty(len(self), np.int64), np.empty(len(self), np.int64)
        spans.read_digits(self.data, self.starts if starts is None else starts, self.ends, values, stops)
        return values, stops

    def naturals(self) -> Ints:
        """Whole numbers; -1 for anything else."""
        values, stops = self.digits()
        quoted = self.kinds == tp.STRING
        return np.where((stops == self.ends - quoted) & (self.data[self.starts + quoted] != tp.MINUS), values, -1)

    def digests(self, ends: Ints | None = None) -> Ints:
        states = np.zeros(len(self), np.int64)
        spans.digest_each(self.data, self.starts, self.ends if ends is None else ends, states)
        return states

    def load(self, row: int = 0) -> Any:
        """One value as Python's, for the few that describe others. It is shared, so leave it unchanged."""
        return _load(self.text(row))

    def loads(self, rows: Ints) -> list[Any]:
        text = self.data.data
        return [_load(bytes(text[start:end])) for start, end in self.tape[self.nodes[rows], START : tp.NEXT].tolist()]

    def text(self, row: int = 0) -> bytes:
        _, _, start, end, _, _ = self.tape[self.nodes[row]].tolist()
        return self.data[start:end].tobytes()

    def distinct(self) -> Iterator[tuple[Rows, Any]]:
        return ((rows, self[rows].load()) for rows in groups_of(self.digests()))

    def mapped(self, convert: Callable[[Any], int]) -> Ints:
        """A number for each row, worked out once for each distinct value."""
        found = np.empty(len(self), np.int64)
        for rows, value in self.distinct():
            found[rows] = convert(value)
        return found

    def equals(self, other: "Json") -> Mask:
        if other.data is not self.data:
            return mask_of(pc.equal(self.literals(), other.literals()))
        same = np.empty(len(self), np.uint8)
        spans.compare(self.data, self.starts, self.ends, other.starts, other.ends, same)
        return same.view(np.bool_)

    def among(self, literals: tuple[str, ...]) -> Mask:
        fitting = _lengths_of(literals)
        lengths = np.minimum(self.ends - self.starts, len(fitting) - 1)
        found: Mask = fitting[lengths] | ((self.kinds == tp.ARRAY) & (lengths >= fitting.argmax()))
        if np.count_nonzero(found):
            found[found] = mask_of(pc.is_in(self[found].literals(), pa.array(literals, pa.large_string())))
        return found


@cache
def _lengths_of(literals: tuple[str, ...]) -> Mask:
    """By length, whether one has it. The last entry stands for all greater lengths."""
    return np.bincount([len(literal) for literal in literals], minlength=max(map(len, literals)) + 2) > 0


class Members(dict[str, Json]):
    """The members of a column of objects. A name that none of them has gives a column of missing values."""

    def __init__(self, parent: Json, members: Iterable[tuple[str, Json]] = ()) -> None:
        super().__init__(members)
        self.parent = parent

    @cached_property
    def _missing(self) -> Json:
        return self.parent.where(np.zeros(len(self.parent), np.bool_))

    def __missing__(self, name: str) -> Json:
        return self._missing

    def digests(self, names: Sequence[str]) -> Ints:
        """A hash of those members' values, for each object."""
        states = np.zeros(len(self.parent), np.int64)
        for member in (self[name] for name in names if name in self):
            spans.digest_each(member.data, member.starts, member.ends, states)
        return states

    def of(self, rows: Rows, names: Iterable[str] | None = None) -> "Members":
        """`names` spares the members that are of no more use."""
        kept = self if names is None else filter(self.__contains__, names)
        return self if rows is EVERY else Members(self.parent[rows], ((name, self[name][rows]) for name in kept))
