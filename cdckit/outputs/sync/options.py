"""What a user may ask of a sync."""

import os
from dataclasses import dataclass
from enum import Flag, auto

from cdckit.model.selection import Patterns


class Scope(Flag):
    NEW_TABLES = auto()
    SHAPES = auto()
    ROWS = auto()
    EVERYTHING = NEW_TABLES | SHAPES | ROWS


@dataclass(frozen=True)
class SyncOptions:
    """The keywords of `Store.sync`, which describes them."""

    include: Patterns = None
    exclude: Patterns = None
    logical_deletes: bool | None = None
    columns: str | os.PathLike[str] | None = None
    shards: str | None = None
    partial: bool = False
    reload: bool = False
    dry_run: bool = False
    interval: float | None = None
