"""Mend a Parquet footer. CockroachDB writes a DECIMAL as text, but labels it as a binary decimal.

The footer is in Thrift's compact encoding: each field starts with a byte that holds its type and how far its id is
past the previous field's.
"""

from collections.abc import Iterator
from typing import NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_SCHEMA = 2  # of the file's metadata
_TYPE, _NAME, _CHILDREN, _CONVERTED_TYPE, _SCALE, _PRECISION, _LOGICAL_TYPE = 1, 4, 5, 6, 7, 8, 10  # of its elements
_BYTE_ARRAY, _DECIMAL = 6, 5


class _Field(NamedTuple):
    id: int
    type: int
    start: int  # of its value
    end: int


def without_decimals(content: bytes) -> tuple[bytes, set[str]]:
    """The file with such columns labelled as plain bytes, and their names."""
    if not content.endswith(b"PAR1"):
        raise ValueError("it lacks its closing bytes")
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8]
    schema = next(field for field in _fields(footer, 0) if field.id == _SCHEMA)
    count, _, at = _list_header(footer, schema.start)
    mended, names, column, descendants = bytearray(footer[:at]), set(), "", -1
    for _ in range(count):
        fields = {field.id: field for field in _fields(footer, at)}
        if descendants <= 0:
            column = footer[_varint(footer, fields[_NAME].start)[1] : fields[_NAME].end].decode()
        children = _integer(footer, fields.get(_CHILDREN)) or 0
        descendants = 0 if descendants < 0 else max(descendants - 1, 0) + children
        at = _skip(footer, at, _STRUCT)
        if _is_text_decimal(footer, fields):
            names.add(column)
            fields = {
                id: f for id, f in fields.items() if id not in (_CONVERTED_TYPE, _SCALE, _PRECISION, _LOGICAL_TYPE)
            }
        for field in fields.values():  # the long form of a field's header, which gives its id outright
            mended += bytes([field.type, 2 * field.id]) + footer[field.start : field.end]
        mended.append(0)
    mended += footer[at:]
    return content[:start] + mended + len(mended).to_bytes(4, "little") + b"PAR1", names


def _is_text_decimal(footer: bytes, fields: dict[int, _Field]) -> bool:
    logical = [field.id for field in _fields(footer, fields[_LOGICAL_TYPE].start)] if _LOGICAL_TYPE in fields else []
    labelled = _DECIMAL in logical or _integer(footer, fields.get(_CONVERTED_TYPE)) == _DECIMAL
    return labelled and _integer(footer, fields.get(_TYPE)) == _BYTE_ARRAY


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _integer(data: bytes, field: _Field | None) -> int | None:
    return field and _varint(data, field.start)[0] >> 1


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    count, end = _varint(data, at + 1) if data[at] >> 4 == 15 else (data[at] >> 4, at + 1)
    return count, data[at] & 15, end


def _fields(data: bytes, at: int) -> Iterator[_Field]:
    id = 0
    while header := data[at]:
        if header >> 4:
            id, start = id + (header >> 4), at + 1
        else:
            zigzag, start = _varint(data, at + 1)
            id = zigzag >> 1
        at = start if header & 15 in (_TRUE, _FALSE) else _skip(data, start, header & 15)
        yield _Field(id, header & 15, start, at)


def _skip(data: bytes, at: int, type: int) -> int:
    if type in (_I16, _I32, _I64, _BINARY):
        value, end = _varint(data, at)
        return end + value * (type == _BINARY)
    if type in (_LIST, _SET):
        count, element, at = _list_header(data, at)
        for _ in range(min(count, len(data))):
            at = _skip(data, at, element)
        return at
    if type == _STRUCT:
        return max((field.end for field in _fields(data, at)), default=at) + 1
    if type not in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        raise ValueError("its footer is damaged")
    return at + (8 if type == _DOUBLE else 1)
