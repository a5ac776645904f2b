"""The columns and the key of a table in the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from cdckit.model.changes import fields_for
from cdckit.model.errors import BadInput
from cdckit.model.schema import Version
from cdckit.outputs.sync.column_types import chosen_type
from cdckit.outputs.sync.columns_file import Choice
from cdckit.query.heading import common_type
from cdckit.query.shards import SHARD
from cdckit.query.view import Life, View

IS_DELETED, UNKNOWN = "is_deleted", "_unknown"

Members = Mapping[str, tuple[Life, Version]]  # the table itself, or the shards that exist now


class Role(StrEnum):
    DATA = "data"
    SHARD = "shard"
    UNKNOWN = "unknown"
    DELETED = "deleted"


@dataclass(frozen=True)
class Field:
    name: str
    type: str  # a DuckDB type
    role: Role = Role.DATA


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]
    key: tuple[str, ...]  # none for a multiset
    own_key: bool  # the source keeps it unique

    def has(self, role: Role) -> bool:
        return any(field.role == role for field in self.fields)

    def with_field(self, field: Field) -> "Layout":
        return replace(self, fields=(*self.fields, field))

    @property
    def slots(self) -> dict[Field, str]:
        """What staged files call the fields, so that no name of a user's has to survive a loader."""
        return {field: f"f{index}" for index, field in enumerate(self.fields)}

    @property
    def key_fields(self) -> list[Field]:
        return [field for field in self.fields if field.name in self.key]


def layout_of(view: View, table: str, members: Members, choices: Sequence[Choice], notes: list[str]) -> Layout:
    stored: dict[str, str] = {}
    for _, version in members.values():
        for column in version.visible:
            stored[column.name] = common_type(column.type, stored.get(column.name, column.type))
    keys = {_source_key(view, *member) for member in members.values()}
    source_key = keys.pop() if len(keys) == 1 else ()
    types, key = _choose(table, stored, choices, notes) if choices else (stored, ())
    if not key and set(source_key) <= types.keys():
        key = source_key
    own_key = set(key) == set(source_key) and all(types[name] == stored[name] for name in key)
    layout = Layout(tuple(Field(*item) for item in types.items()), tuple(sorted(key)), own_key)
    if table not in view.shards:
        return layout
    return replace(layout.with_field(Field(SHARD, "VARCHAR", Role.SHARD)), key=layout.key and (SHARD, *layout.key))


def _source_key(view: View, life: Life, version: Version) -> tuple[str, ...]:
    """None where the values that are shown may not tell rows apart: two zero dates both read as NULL."""
    for each in life.generation(version):
        odd = {fields_for(tuple(each.names))[position].verbatim for position in each.key_positions}
        if any(odd & segment.fields for segment in view.segments_of(life.source, each)):
            return ()
    return tuple(version.key_names)


def _choose(
    table: str, stored: dict[str, str], choices: Sequence[Choice], notes: list[str]
) -> tuple[dict[str, str], tuple[str, ...]]:
    folded = {name.lower(): name for name in stored}
    chosen: dict[str, tuple[str, bool]] = {}
    for choice in choices:
        if (name := choice.column if choice.column in stored else folded.get(choice.column.lower())) is None:
            raise BadInput(f"{table} has no column {choice.column!r}. It has {', '.join(stored)}.", choice.place)
        if (type := chosen_type(choice, stored[name])) is None:
            notes.append(f"{choice.place}: the type {choice.type!r} is not known, so {name} keeps its own.")
        wanted = (type or stored[name], choice.is_key)
        if chosen.setdefault(name, wanted) != wanted:  # each shard may repeat its columns
            raise BadInput(f"{table}.{name} is listed before with another type or key. Keep one line.", choice.place)
    return {name: type for name, (type, _) in chosen.items()}, tuple(name for name in chosen if chosen[name][1])
