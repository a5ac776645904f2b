"""Turn an event's rows into cells: YugabyteDB's wrappers come off, and placeholders become absent cells."""

import base64
import hashlib
import json
import uuid

import numpy as np

from cdckit.model.changes import ASSIGNED, SAME
from cdckit.model.jit import Ints
from cdckit.sources.feeds import messages as ms
from cdckit.sources.feeds import tape as tp
from cdckit.sources.feeds.arrays import arrow, is_one_of, numbers
from cdckit.sources.feeds.codecs import MISFITS, decimal_text
from cdckit.sources.feeds.messages import Messages
from cdckit.sources.feeds.nodes import Json, Malformed, Members

_UNAVAILABLE = "__debezium_unavailable_value"
_SPELLINGS = (_UNAVAILABLE, base64.b64encode(_UNAVAILABLE.encode()).decode(), _UNAVAILABLE.encode().hex())
_AS_UUID = str(uuid.UUID(bytes=hashlib.md5(_UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3))
_AS_MAP = {_UNAVAILABLE: _UNAVAILABLE}
_PLACEHOLDERS = tuple(
    json.dumps(value, separators=(",", ":"))
    for value in (
        *_SPELLINGS,
        *([spelling] for spelling in (*_SPELLINGS, _AS_UUID)),
        list(_UNAVAILABLE.encode()),
        _AS_MAP,
        json.dumps(_AS_MAP, separators=(",", ":")),
    )
)
_FEW_ROWS = 4096
_LARGEST_SCALE = 1 << 17  # PostgreSQL's own limit on a number's digits


def add_images(messages: Messages, row: Members, before: Members, actions: Ints) -> None:
    new, old, had_cells = dict(row), dict(before), False
    if old and messages.shape.columns and row.keys() <= old.keys():
        whole_rows = Json.stacked([before[name] for name in row]).sent.reshape(len(row), -1).all(axis=0)
        messages.add_trait(ms.FULL_BEFORE, np.asarray(whole_rows))
    if not (_is_plain(row) and _is_plain(before)):
        (new, had_cells), (old, _) = _without_wrappers(row), _without_wrappers(before)
        if had_cells and any((value.kinds == tp.NULL).any() for value in row.values()):
            messages.traits.add(ms.NULL_CELLS)
        old = {name: _available(value) for name, value in old.items()}
        new = {name: _available(value, old.get(name)) for name, value in new.items()}
        new, old = ({name: _as_number(value) for name, value in image.items()} for image in (new, old))
    messages.add_cells(new, old, is_one_of(actions, ms.UPDATE, ms.UPSERT, ms.FRESH))
    if had_cells:  # a new row holds NULL where nothing was sent
        messages.traits.add(ms.CELLS)
        whole = np.isin(actions, (ms.CREATE, ms.FRESH, ms.SNAPSHOT, ms.CHUNK))
        for name, value in new.items():
            field = ms.cell_fields(name)[1]
            carried = np.where(actions == ms.FRESH, np.uint8(ASSIGNED), np.uint8(SAME))
            messages.fields[field] = arrow(np.where(whole & ~value.sent, carried, numbers(messages.fields[field])))


def _is_plain(image: Members) -> bool:
    """A few rows are cheaper to look at all at once than a column at a time."""
    if not image or len(image.parent) > _FEW_ROWS:
        return not image
    cells = Json.stacked(list(image.values()))
    return not np.count_nonzero((cells.kinds == tp.OBJECT) | cells.among(_PLACEHOLDERS))


def _available(values: Json, earlier: Json | None = None) -> Json:
    withheld = values.among(_PLACEHOLDERS)
    return values.where(~withheld, earlier) if withheld.any() else values


def _without_wrappers(row: Members) -> tuple[dict[str, Json], bool]:
    """Debezium sends JSON columns as strings, so an object of `value` and `set` is never a column's own value."""
    inner = {name: value.members() for name, value in row.items() if (value.kinds == tp.OBJECT).any()}
    cells = {name: members for name, members in inner.items() if members.keys() == {"value", "set"}}
    if not cells:
        return dict(row), False
    unsent = np.zeros(len(row.parent), np.bool_)
    return {
        name: cells[name]["value"].where(~cells[name]["set"].among(("false",)))
        if name in cells
        else value.where(unsent)
        for name, value in row.items()
    }, True


def _as_number(values: Json) -> Json:
    """Write out a decimal that brings its own scale."""
    if not (values.kinds == tp.OBJECT).any() or (members := values.members()).keys() != {"scale", "value"}:
        return values
    scales = members["scale"]
    signed = np.where(values.valued, scales.digits()[0] * np.where(scales.data[scales.starts] == tp.MINUS, -1, 1), 0)
    values.require(np.abs(signed) <= _LARGEST_SCALE, "a decimal's scale is out of range")
    try:
        text = decimal_text(members["value"].literals(), signed).fill_null("null")
    except MISFITS as error:
        raise Malformed("a decimal's digits are not base64", values.arrivals[getattr(error, "index", 0)]) from None
    return Json.parse(text, values.arrivals).where(values.sent)
