"""Turn a page of a result into cells for the browser, which only ever sets them as text."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

from cdckit.charts import OP_COLORS
from cdckit.model.changes import CHANGE_COLUMNS
from cdckit.model.grid import printable, spell

Cell = dict[str, Any]
Record = dict[str, Any]

_LONGEST = 300  # characters
_LEADING, _TRAILING = ("_op", "_ts", "_family", "_shard"), ("_origin", "_txn")
# A column that holds only its usual value is left out.
_USUAL = {"_origin": "log", **dict.fromkeys(("_family", "_ts", "_txn", "_position", "duration", "schema_change"))}


class Presenter:
    """For rows of a table as they were. `_unknown` marks the cells that partial history leaves open."""

    def __init__(self, *, partial: bool = False) -> None:
        self._partial = partial

    def columns(self, names: Sequence[str], page: Sequence[Record]) -> list[str]:
        return list(names[:-1] if self._partial else names)

    def cell(self, name: str, record: Record) -> Cell:
        unknown = self._partial and name in list(record.values())[-1]
        return _doubted(record[name], "unknown", "It may have changed unseen") if unknown else plain(record[name])


class Figures(Presenter):
    """For analyses: bookkeeping is left out, and counts and shares are made easy to read."""

    def __init__(self, *hidden: str, verbatim: int = 0) -> None:
        super().__init__()
        self._hidden, self._verbatim = hidden, verbatim  # so many columns hold the table's own values

    def columns(self, names: Sequence[str], page: Sequence[Record]) -> list[str]:
        ours = [name for name in names[self._verbatim :] if name not in self._hidden and _tells(name, page)]
        return [*names[: self._verbatim], *ours]

    def cell(self, name: str, record: Record) -> Cell:
        value = record[name]
        if name in list(record)[: self._verbatim]:
            return plain(value)
        if name == "_op" and value:
            return _operation(value)
        match value:
            case None:
                return {"text": "–", "kind": "none"}
            case int():
                return {"text": f"{value:,}", "kind": "" if value else "none"}
            case float() if name == "share":
                return {"text": f"{value:.1%}"}
            case dt.timedelta():
                return {"text": f"{value.total_seconds():,.3f} s"}
            case list():
                return plain(", ".join(value))
        return _id(value) if name == "_txn" else plain(value)


class Changes(Presenter):
    """For results with `_before` and `_changed`: a changed cell shows what it was."""

    def __init__(self, *hidden: str) -> None:
        super().__init__()
        self._hidden = hidden

    def columns(self, names: Sequence[str], page: Sequence[Record]) -> list[str]:
        def ours(wanted: Sequence[str]) -> list[str]:
            return [name for name in wanted if name in names and name not in self._hidden and _tells(name, page)]

        return [*ours(_LEADING), *(name for name in names if name not in CHANGE_COLUMNS), *ours(_TRAILING)]

    def cell(self, name: str, record: Record) -> Cell:
        value = record[name]
        if name in CHANGE_COLUMNS:
            return _operation(value) if name == "_op" else _id(value) if name == "_txn" else plain(value)
        # The struct has the source's own names, in the order of the columns.
        own, old = list(record["_before"].items())[list(record).index(name)] if record["_before"] else (name, None)
        if own in record["_changed"]:
            return plain(value) | {"old": plain(old)}
        if own in record.get("_absent", ()):
            return _doubted(value, "absent", "This event did not carry it")
        return plain(value)


def plain(value: object) -> Cell:
    if value is None or value == "":
        return {"text": "NULL", "kind": "null"} if value is None else {"text": "empty", "kind": "empty"}
    text = printable(spell(value)[: _LONGEST + 1])
    return {"text": text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"}


def key_in(record: Mapping[str, Any], names: Sequence[str]) -> tuple[Any, ...]:
    """A clicked row's key, in values that can be typed and that `repr` writes without imports."""
    values = [record.get(f"{name}_" if "_before" in record and name in CHANGE_COLUMNS else name) for name in names]
    return tuple(map(typeable, values))


def typeable(value: object) -> object:
    if isinstance(value, dt.timedelta):
        return value // dt.timedelta.resolution
    return value if value is None or isinstance(value, int | str) else spell(value)


def _doubted(value: object, word: str, why: str) -> Cell:
    return ({"text": word, "kind": "absent"} if value is None else {"kind": "carried"} | plain(value)) | {"title": why}


def _operation(op: str) -> Cell:
    return {"text": op, "kind": "op", "color": OP_COLORS.get(op, OP_COLORS["snapshot"])}


def _id(txn: str | None) -> Cell:
    """A GTID is mostly the UUID of its server."""
    return (
        plain(f"{txn[:8]}…{txn[txn.rfind(':') :]}") | {"title": txn}
        if txn and len(txn) > 36 and ":" in txn
        else plain(txn)
    )


def _tells(name: str, page: Sequence[Record]) -> bool:
    return name not in _USUAL or not page or any(record[name] != _USUAL[name] for record in page)
