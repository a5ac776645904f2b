"""How one schema version of a feed's table is stored, and what a segment notes about itself."""

import json
from enum import StrEnum
from functools import lru_cache

import msgspec
from msgspec import Struct

from cdckit.model.changes import Fields, fields_for
from cdckit.sources.feeds.codecs import Codec
from cdckit.sources.feeds.messages import key_part
from cdckit.store.segments import Segment

FIRST_FAMILY = "primary"  # what the messages of a table that was split only later belong to


class NullRows(StrEnum):
    """What a bare message means if all but its key is NULL."""

    DELETE = "delete"
    PROBABLY_DELETE = "probably delete"
    ROW = "row"


class Layout(Struct, frozen=True):
    columns: tuple[tuple[str, Codec], ...]
    key: tuple[str, ...]
    families: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each with its columns, less the key
    fillers: bool = False  # a delete's cells, but for the key, are made up
    null_rows: NullRows = NullRows.PROBABLY_DELETE
    unsent: tuple[str, ...] = ()  # columns that the table still has, though its events no longer carry them

    @property
    def markers(self) -> dict[str, str]:
        """By family. One family needs none, since it is the row."""
        split = self.key and len(self.families) > 1
        return {family: f"_has_{family}" for family, _ in self.families} if split else {}

    @property
    def names(self) -> tuple[str, ...]:
        return *(name for name, _ in self.columns), *self.markers.values()

    @property
    def hidden(self) -> set[str]:
        unnamed = {name for index, name in enumerate(self.key) if name == key_part(index)}
        return {*self.markers.values(), *(unnamed if len(unnamed) < len(self.columns) else ())}

    @property
    def fields(self) -> dict[str, Fields]:
        return dict(zip(self.names, fields_for(self.names), strict=True))


class Note(Struct, frozen=True, omit_defaults=True):
    """What segments must have in common to be merged."""

    layout: int
    opens: int | None  # the start of its version, if it holds that commit
    placing: int  # stands for the snapshots that decided its commits
    lanes: int = 0  # and this for the truncates that divided any


class Mark(StrEnum):
    """Kinds of change, of which a segment notes the first and the last."""

    ANY = "any"  # where changes carry their position as text
    PRESUMES = "presumes"  # it says that its row was there before
    NEEDS_KEY = "needs_key"
    GUESSED = "guessed"
    UNTIMED = "untimed"
    CHUNK = "chunk"


Marks = dict[Mark, list[tuple[int, str | None]]]  # seqs in order, each with its commit's position


def spell_note(note: Note, marks: Marks) -> str:
    lines = (f"{mark} {json.dumps(place)}" for mark, places in marks.items() for place in dict.fromkeys(places))
    return "\n".join([msgspec.json.encode(note).decode(), *lines])


def note_of(segment: Segment) -> Note:
    return _read_note(segment.note)[0]


def marks_of(segment: Segment) -> Marks:
    return _read_note(segment.note)[1]


@lru_cache(maxsize=4096)
def _read_note(text: str) -> tuple[Note, Marks]:
    head, *lines = text.split("\n")
    marks: Marks = {}
    for mark, _, place in (line.partition(" ") for line in lines):
        marks.setdefault(Mark(mark), []).append(tuple(json.loads(place)))
    return msgspec.json.decode(head, type=Note), marks
