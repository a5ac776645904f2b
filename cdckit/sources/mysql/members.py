"""A server prints a definition in utf8mb3, so an ENUM or SET member has a `?` for each character beyond that."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from cdckit.sources.mysql.definitions import ColumnDefinition

BEYOND_UTF8MB3 = frozenset({"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"})

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def suspects(printed: ColumnDefinition) -> list[int]:
    """The places of the members that may not be what they seem."""
    members = printed.type.members if printed.type.charset in BEYOND_UTF8MB3 else ()
    return [place for place, member in enumerate(members) if "?" in member]


def with_labels(printed: ColumnDefinition, labels: Mapping[int, str]) -> ColumnDefinition:
    """Give members their true labels, by place. The other suspects are marked as unsure."""
    if not (places := suspects(printed)):
        return printed
    members = tuple(labels.get(place, member) for place, member in enumerate(printed.type.members))
    unsure = tuple(place for place in places if place not in labels)
    return replace(printed, type=replace(printed.type, members=members, unsure=unsure))


def with_labels_seen(printed: ColumnDefinition, seen: Collection[str]) -> ColumnDefinition:
    """From the values of rows, where only one member prints like them."""
    members = printed.type.members
    labels = {label for value in seen for label in (value.split(",") if printed.type.name == "set" else [value])}
    alike = ((_ASTRAL.sub("?", label), label) for label in labels)
    return with_labels(printed, {members.index(shown): label for shown, label in alike if members.count(shown) == 1})


def with_labels_of(printed: ColumnDefinition, known: ColumnDefinition) -> ColumnDefinition:
    """From another definition of the column, such as logged DDL gives."""
    ours, theirs = printed.type, known.type
    if not ours.unsure or len(ours.members) != len(theirs.members):
        return printed
    told = {
        at for at in ours.unsure if at not in theirs.unsure and ours.members[at] == _ASTRAL.sub("?", theirs.members[at])
    }
    members = tuple((theirs if at in told else ours).members[at] for at in range(len(ours.members)))
    return replace(printed, type=replace(ours, members=members, unsure=tuple(sorted({*ours.unsure} - told))))
