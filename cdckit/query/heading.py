"""The columns of a result that spans schema versions: the latest ones first, then those that went away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cdckit.model.changes import CHANGE_COLUMNS, INTEGER_BITS, distinct_names
from cdckit.model.schema import Version
from cdckit.query import quoting
from cdckit.query.cells import Row

_RANGES = {
    **{name: range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in INTEGER_BITS.items()},
    **{f"U{name}": range(2**bits) for name, bits in INTEGER_BITS.items()},
}
_WIDER = {frozenset({"FLOAT", "DOUBLE"}): "DOUBLE", frozenset({"DATE", "TIMESTAMP"}): "TIMESTAMP"}


@dataclass(frozen=True)
class Heading:
    types: dict[str, str]  # by name; each holds every value that its column ever had
    names: dict[tuple[int, int], str]  # by table id and column id

    @classmethod
    def of(cls, versions: Sequence[Version]) -> "Heading":
        types: dict[str, str] = {}
        names: dict[tuple[int, int], str] = {}
        for version in reversed(versions):
            taken = {names.get((version.table_id, column.id)) for column in version.visible}
            for column in version.visible:
                if (name := names.get((version.table_id, column.id))) is None:
                    name = column.name
                    while name in taken:
                        name += "_"
                    taken.add(name)
                    names[version.table_id, column.id] = name
                types[name] = common_type(column.type, types.get(name, column.type))
        return cls(types, names)

    def only(self, wanted: Sequence[str]) -> "Heading":
        types = {name: self.types[name] for name in wanted if name in self.types}
        return Heading(types, {column: name for column, name in self.names.items() if name in types})

    @property
    def shown(self) -> list[str]:
        """A source's name that clashes with one of ours gains an underscore."""
        return distinct_names(list(self.types), CHANGE_COLUMNS)

    def select(self, values: list[str], **ours: str) -> str:
        theirs = (f"{value} AS {quoting.name(name)}" for value, name in zip(values, self.shown, strict=True))
        return f"SELECT {', '.join([*theirs, *(f'{value} AS _{name}' for name, value in ours.items())])}"

    def values(self, version: Version, row: Row) -> list[str]:
        found = {}
        for column in version.visible:
            if name := self.names.get((version.table_id, column.id)):
                found[name] = quoting.converted(row[column.id].value, column.type, self.types[name])
        return [quoting.shown(found.get(name, quoting.null(type)), type) for name, type in self.types.items()]

    def blank(self) -> list[str]:
        return [quoting.shown(quoting.null(type), type) for type in self.types.values()]

    def struct(self, values: list[str]) -> str:
        fields = zip(distinct_names(list(self.types)), values, strict=True)
        return "{" + ", ".join(f"{quoting.name(name)}: {value}" for name, value in fields) + "}" if values else "NULL"


def common_type(one: str, other: str) -> str:
    """A type that holds the values of both without loss; text, where no other does."""
    if one == other:
        return one
    if one in _RANGES and other in _RANGES:
        ends = [end for type in (one, other) for end in (_RANGES[type][0], _RANGES[type][-1])]
        holding = [name for name, values in _RANGES.items() if all(end in values for end in ends)]
        if holding:
            return min(holding, key=lambda name: _RANGES[name][-1])
    if (left := _digits(one)) and (right := _digits(other)):
        whole, scale = map(max, left, right)
        if whole + scale <= 38:
            return f"DECIMAL({whole + scale},{scale})"
    return _WIDER.get(frozenset({one, other}), "VARCHAR")


def _digits(type: str) -> tuple[int, int] | None:
    """Before and after the point."""
    if match := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type):
        return int(match[1]) - int(match[2]), int(match[2])
    return (len(str(_RANGES[type][-1])), 0) if type in _RANGES else None
