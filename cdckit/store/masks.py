"""Decide which columns the masks cover, and refuse input in which one of them might go unrecognised."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from cdckit.model.errors import BadQuery
from cdckit.model.schema import Column, Inherited, Version
from cdckit.model.timeline import Source
from cdckit.store.kin import Kin, lives, spellings
from cdckit.store.rules import DROP, HASH, KEEP, WAYS, Mask, Rules

Ways = dict[str, str]  # by a column's name in lower case

_STAND_IN = re.compile(r"col_\d+")
_NAME_THEM = "Capture it with schema (--schema), or with the part of the log that creates the table."


def _covers(mask: Mask, table: str, shards: str) -> bool:
    """The name may lack its leading parts."""
    wanted = mask.table.lower()
    names = (f".{name.lower()}" for name in spellings(table, shards))
    return any(name.endswith(f".{wanted}") or fnmatchcase(name, f"*.{wanted}") for name in names)


def ways_of(rules: Rules, shards: str, table: str) -> Ways:
    """As far as names and earlier commits tell."""
    found = [(mask.column.lower(), mask.how) for mask in rules.masks if _covers(mask, table, shards)]
    found += [pair for name in spellings(table, shards) for pair in rules.masked.get(name, {}).items()]
    return {column: how for column, how in sorted(found, key=lambda pair: WAYS.index(pair[1])) if how != KEEP}


def masked_in(source: Source, rules: Rules, shards: str) -> dict[str, Ways]:
    """By table."""
    named = {name: ways_of(rules, shards, name) for name in {version.name for version in source.versions}}
    kin, found = Kin(source.versions, shards, source.cascades), defaultdict[str, Ways](dict)
    for how in (HASH, DROP):
        start = ((table, column) for table, ways in named.items() for column in ways if ways[column] == how)
        for table, column in kin.of(start):
            found[table][column] = how
    return {table: rules.masked.get(table, {}) | ways for table, ways in found.items()}


def matches(mask: Mask, versions: Iterable[Version], shards: str) -> bool:
    covered = (version for version in versions if _covers(mask, version.name, shards))
    return any(column.name.lower() == mask.column.lower() for version in covered for column in version.columns)


def is_awaited(mask: Mask, coming: Iterable[str], versions: Iterable[Version], shards: str) -> bool:
    """Whether its table is one that the source has announced, and that has not come yet under any form of its name."""
    present = {version.name for version in versions}

    def alike(one: str, other: str) -> bool:
        return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")

    if any(_covers(mask, name, shards) for name in present):
        return False
    named = [name for name in coming if _covers(mask, name, shards) or alike(mask.table, name)]
    return bool(named) and not any(alike(name, other) for name in named for other in present)


def unmatched(mask: Mask, versions: Sequence[Version], shards: str) -> BadQuery:
    covered = [version for version in versions if _covers(mask, version.name, shards)]
    if any(map(is_unnamed, covered)):
        cause, remedy = "the log does not name that table's columns", _NAME_THEM
    elif covered:
        cause = f"{covered[-1].name} has no such column"
        remedy = _suggestion(mask.column, {name for version in covered for name in version.names}, "Check the name.")
    else:
        cause = "neither the store nor the input so far has such a table"
        otherwise = "Check the name, give a schema (--schema) that has the table, or capture that table first."
        remedy = _suggestion(mask.table, {version.name for version in versions}, otherwise)
    return BadQuery(f"The mask of {mask.table}.{mask.column} matches nothing: {cause}. {remedy}")


def _suggestion(given: str, names: set[str], otherwise: str) -> str:
    return next((f"Did you mean {name}?" for name in difflib.get_close_matches(given, names, 1)), otherwise)


def is_unnamed(version: Version) -> bool:
    return any(column.native.guessed and _STAND_IN.fullmatch(column.name) for column in version.columns)


def check(
    source: Source, rules: Rules, masked: dict[str, Ways], shards: str, filled: Callable[[Version], bool]
) -> None:
    """`filled` tells whether a version has rows."""
    acting = {(c.child, column) for c in source.cascades for column in c.columns}
    for life in lives(source.versions).values():
        names = {version.name for version in life}
        masks = [mask for mask in rules.masks if any(_covers(mask, name, shards) for name in names)]
        if not masks and names.isdisjoint(masked):
            continue
        for version in life:
            if filled(version) and is_unnamed(version):
                raise BadQuery(f"{version.name} has a mask, but the log does not name its columns. {_NAME_THEM}")
            _check_keys(version, masked.get(version.name, {}), acting, filled(version))
        kept = {mask.column.lower() for mask in masks if mask.how == KEEP}
        for version in filter(filled, life):
            _check_generated(version, masked.get(version.name, {}), kept)
        for table, ours, other in _possible_renames(life, masked):
            holds_rows = any(filled(version) for version in life if other.id in (c.id for c in version.columns))
            if holds_rows and other.name.lower() not in kept:
                raise BadQuery(
                    f"{other.name} of {table} may be the masked column {ours.name} under another name: one came as "
                    f'the other went, and the log does not say why. Add it to the mask as "hash", "drop" or "keep".'
                )


def _check_generated(version: Version, ways: Ways, kept: set[str]) -> None:
    for column in version.columns if ways else ():
        if column.native.generated and not column.hidden and column.name.lower() not in ways.keys() | kept:
            raise BadQuery(
                f"{column.name} of {version.name} is generated, so it may repeat a masked value. "
                'Add it to the mask as "hash", "drop" or "keep".'
            )


def _check_keys(version: Version, ways: Ways, acting: set[tuple[int, int]], filled: bool) -> None:
    for column in version.columns:
        how = ways.get(column.name.lower())
        if how == DROP and (column.id in version.key or (version.table_id, column.id) in acting):
            raise BadQuery(f'{column.name} of {version.name} is part of a key, so it cannot be dropped. Use "hash".')
        if filled and ways and column.hidden and column.id in version.key:
            raise BadQuery(
                f"{version.name} has a mask, but the feed does not name its key, which may be a masked column. "
                "Pass key (--key)."
            )


def _possible_renames(life: list[Version], masked: dict[str, Ways]) -> Iterator[tuple[str, Column, Column]]:
    """Each masked column that came or went, with each clear one that went or came at that moment."""
    for earlier, later in pairwise(life):
        went, came = _only_in(earlier, later), _only_in(later, earlier)
        came = [column for column in came if later.begins_empty or column.inherited == Inherited.UNKNOWN]
        for one, other in ((one, other) for one in went for other in came):
            hidden = [c.name.lower() in masked.get(v.name, ()) for v, c in ((earlier, one), (later, other))]
            if hidden[0] != hidden[1] and not (one.hidden and not one.mask) and not (other.hidden and not other.mask):
                yield (later.name, one, other) if hidden[0] else (later.name, other, one)


def _only_in(version: Version, other: Version) -> list[Column]:
    ids = {column.id for column in other.columns}
    return [column for column in version.columns if column.id not in ids and column.name not in other.names]
