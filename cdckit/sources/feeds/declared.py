"""What a CREATE TABLE statement says about a table, in the terms of a feed."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct

from cdckit.model.schema import Constant, Native
from cdckit.sources.feeds.codecs import Codec

_Found = TypeVar("_Found")


class Field(Struct, frozen=True):
    codec: Codec | None  # None for a type that is not known here
    required: bool = False
    default: Constant | None = None  # None where only the server can compute it
    native: Native = Native()


class Declared(Struct):
    fields: dict[str, Field]
    key: tuple[str, ...] = ()
    families: dict[str, tuple[str, ...]] = {}  # family 0 comes first
    parents: tuple[str, ...] = ()  # that its foreign keys name


def look_up(table: str, by_name: Mapping[str, _Found]) -> _Found | None:
    """Either name may lack the database or the schema, as long as only one fits."""
    if table in by_name:
        return by_name[table]
    parts = table.split(".")
    short = ".".join(part for part in parts if part != "public")
    fitting = [
        found
        for name, found in by_name.items()
        if f".{name}".endswith(f".{table}") or f".{table}".endswith(f".{name}") or name == short
    ]
    return fitting[0] if len(fitting) == 1 else None
