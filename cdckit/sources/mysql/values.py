"""The values that DDL puts in a column without logging them: defaults, and what survives a change of type."""

import ipaddress
import json
import math
import re
import struct
import uuid
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NamedTuple
from typing import Literal as OneOf

from cdckit.model.schema import Constant
from cdckit.sources.mysql import temporals
from cdckit.sources.mysql.charsets import decode
from cdckit.sources.mysql.conversions import LARGE_BYTES, fold, integer_range, is_strict, keeps_values
from cdckit.sources.mysql.definitions import BINARIES, INTEGER_BYTES, TEXTS, DataType, Session
from cdckit.sources.mysql.encodings import encoding_of

__all__ = ["Literal", "constant", "implicit_default", "is_strict", "keeps_values"]

_EMPTY_STRING_IS_NULL = 1 << 32  # MariaDB's meaning of the bit
_NUMBER = re.compile(r" *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})? *", re.ASCII)
_EXACT = Context(prec=200, rounding=ROUND_HALF_UP)
_IMPLICIT = {
    **dict.fromkeys((*INTEGER_BYTES, "float", "double", "bit", "year", "time"), "0"),
    **dict.fromkeys((*TEXTS, *BINARIES, "set"), ""),
    **dict.fromkeys(("date", "datetime", "timestamp")),
    "json": "null",
    "uuid": str(uuid.UUID(int=0)),
    "inet4": "0.0.0.0",
    "inet6": "::",
}


class Literal(NamedTuple):
    kind: OneOf["null", "number", "string", "hex", "bits"]
    text: str  # a number as spelled, with its sign; a string unescaped; the bare digits of hex and bits


def constant(literal: Literal, type: DataType, session: Session) -> Constant | None:
    """What a column holds for `DEFAULT literal`, or None where that is not certain."""
    empty_is_null = session.mariadb and session.sql_mode & _EMPTY_STRING_IS_NULL
    if literal.kind == "null" or (empty_is_null and literal == ("string", "")):
        return Constant(None)
    if not literal.text and type.name in (*LARGE_BYTES, "json") and not session.mariadb and not is_strict(session):
        return None  # MySQL then ignores DEFAULT '' but obeys DEFAULT ('')
    reader = _READERS.get(type.name)
    try:
        text = reader(literal, type, session) if reader else None
        if reader and text is None:  # a date with a zero in it
            return Constant(None, literal.text if re.search("[1-9]", literal.text) else "")
        return Constant(text) if reader else None
    except (ValueError, ArithmeticError, RecursionError):
        return None


def implicit_default(type: DataType) -> Constant | None:
    """What a NOT NULL column with no default holds where no value was given."""
    if type.name == "decimal":
        return Constant(f"{0:.{type.scale}f}")
    if type.name == "binary":
        return Constant("00" * type.length)
    if type.name == "enum":
        return Constant(type.members[0]) if type.members else None
    if type.name in _IMPLICIT and _IMPLICIT[type.name] is None:
        return Constant(None, "")  # the zero date
    return Constant(_IMPLICIT[type.name]) if type.name in _IMPLICIT else None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("the server's reading of this literal is not certain")


def _is_double(literal: Literal) -> bool:
    return literal.kind == "number" and "e" in literal.text.lower()


def _as_bytes(literal: Literal) -> bytes:
    if literal.kind == "hex":
        return bytes.fromhex("0" * (len(literal.text) % 2) + literal.text)
    if literal.kind == "bits":
        return int(literal.text or "0", 2).to_bytes((len(literal.text) + 7) // 8)
    # The bytes of any other character depend on the connection's character set.
    return _as_text(literal).encode("ascii", "surrogateescape")


def _as_text(literal: Literal, charset: str | None = "ascii") -> str:
    if literal.kind == "string":
        return literal.text
    if literal.kind == "number":
        _require(_NUMBER.fullmatch(literal.text) and not _is_double(literal) and len(literal.text) <= 65)
        return _plain(Decimal(literal.text))
    _require(charset)
    return decode(_as_bytes(literal), charset)


def _as_number(literal: Literal, session: Session) -> Decimal:
    if literal.kind in ("hex", "bits"):
        data = _as_bytes(literal)
        # MariaDB reads x'31' as the text 1, and 0x31 as 49.
        _require(not (session.mariadb and literal.kind == "hex" and _NUMBER.match(data.decode("latin-1").strip())))
        _require(0 < len(data) <= 8 and int.from_bytes(data) < 1 << 63)
        return Decimal(int.from_bytes(data))
    _require(_NUMBER.fullmatch(literal.text))
    return Decimal(repr(float(literal.text)) if _is_double(literal) else literal.text)


def _plain(number: Decimal) -> str:
    return f"{number or number.copy_abs():f}"


def _whole(literal: Literal, session: Session) -> int:
    number = _as_number(literal, session)
    return round(float(number)) if _is_double(literal) else int(_EXACT.to_integral_value(number))


def _integer(literal: Literal, type: DataType, session: Session) -> str:
    value = _whole(literal, session)
    _require(value in integer_range(type))
    return str(value)


def _decimal(literal: Literal, type: DataType, session: Session) -> str:
    value = _EXACT.quantize(_as_number(literal, session), Decimal(f"1e-{type.scale}"))
    _require(value.copy_abs() < 10 ** (type.length - type.scale) and not (type.unsigned and value < 0))
    return _plain(value)


def _float(literal: Literal, type: DataType, session: Session) -> str:
    value = float(_as_number(literal, session))
    if value == 0 and literal.kind == "number" and not _is_double(literal):
        value = 0.0  # an exact zero has no sign
    _require(repr(value) != "-0.0")  # the servers differ on keeping this one's
    if type.length:
        whole, unit = math.floor(value), 10.0**type.scale
        value = whole + round((value - whole) * unit) / unit
        _require(abs(value) < 10 ** (type.length - type.scale))
    _require(math.isfinite(value) and not (type.unsigned and value < 0))
    if type.name == "double":
        return repr(value)
    stored = struct.pack("<f", value)
    exact = struct.unpack("<f", stored)[0]
    spellings = (float(f"{exact:.{digits}g}") for digits in (6, 7, 8, 9))
    return repr(next(short for short in spellings if struct.pack("f", short) == struct.pack("f", exact)))


def _bit(literal: Literal, type: DataType, session: Session) -> str:
    if literal.kind == "number":
        _require(literal.text.lstrip("+").isdecimal())
        return _integer(literal, type, session)
    value = int.from_bytes(_as_bytes(literal))
    _require(value in integer_range(type))
    return str(value)


def _year(literal: Literal, type: DataType, session: Session) -> str:
    number = _as_number(literal, session)
    _require(number == int(number))
    year = int(number)
    if literal.kind == "string" and year == 0:
        _require(literal.text.isdecimal())
        return "0" if len(literal.text) == 4 else "2000"
    _require(0 <= year <= 99 or 1901 <= year <= 2155)
    return str(temporals.full_year(year) if 0 < year <= 99 else year)


def _moment(literal: Literal, type: DataType, session: Session) -> str | None:
    return temporals.read_moment(_as_text(literal), literal.kind == "number", type, session)


def _time(literal: Literal, type: DataType, session: Session) -> str:
    return str(temporals.read_time(_as_text(literal), type, session))


def _text(literal: Literal, type: DataType, session: Session) -> str:
    text = _as_text(literal, type.charset)
    encoding = encoding_of(type.charset or "utf8mb4")
    _require(encoding.holds(text))
    if type.name in LARGE_BYTES:
        size = len(text.encode()) if encoding.is_utf8 else len(text) * encoding.max_bytes
        _require(size <= LARGE_BYTES[type.name])
        return text
    _require(len(text.rstrip(" ")) <= type.length)
    return text.rstrip(" ") if type.name == "char" else text[: type.length]


def _binary(literal: Literal, type: DataType, session: Session) -> str:
    data = _as_bytes(literal)
    _require(len(data) <= LARGE_BYTES.get(type.name, type.length))
    return data.ljust(type.length if type.name == "binary" else 0, b"\0").hex()


def _member(name: str, type: DataType, session: Session) -> int | None:
    """The place of the member that a name means. The statement succeeded, so a lone likeness is the match."""
    alike = [place for place, member in enumerate(type.members) if fold(member) == fold(name)]
    if len(alike) <= 1:
        return alike[0] if alike else None
    # Strict mode refuses members that the collation finds equal; otherwise the first of them wins.
    place = type.members.index(name)
    _require(place == alike[0] or is_strict(session) or (type.collation or "").endswith(("_bin", "_cs")))
    return place


def _ordinal(text: str) -> int:
    _require(text.isascii() and text.isdecimal())
    return int(text)


def _enum(literal: Literal, type: DataType, session: Session) -> str:
    name = _as_text(literal, type.charset).rstrip(" ")
    place = _member(name, type, session)
    _require(literal.kind != "number" or place is None or place == _ordinal(name) - 1)  # a name to MySQL 9 only
    if place is None:
        place = _ordinal(name) - 1
    _require(0 <= place < len(type.members))
    return type.members[place]


def _set(literal: Literal, type: DataType, session: Session) -> str:
    text = _as_text(literal, type.charset)
    places = [_member(name, type, session) for name in text.split(",")] if text else []
    _require(literal.kind != "number" or None in places)  # else a name to MySQL 9 only
    if None in places:
        mask = _ordinal(text)
        _require(mask < 1 << len(type.members))
        places = [place for place in range(len(type.members)) if mask >> place & 1]
    _require(all(type.members))  # an empty member makes the commas unpredictable
    return ",".join(member for place, member in enumerate(type.members) if place in places)


def _json(literal: Literal, type: DataType, session: Session) -> str:
    _require(literal.kind == "string")
    if session.mariadb:
        return literal.text

    def integer(text: str) -> int:
        _require(-(1 << 63) <= int(text) < 1 << 64 and text != "-0")
        return int(text)

    def double(text: str) -> float:
        # Beyond these bounds MySQL's parser may be a bit off, and it prints exponents its own way.
        number = Decimal(text)
        _require(number.is_finite() and len(number.as_tuple().digits) <= 15 and -4 <= number.adjusted() < 15)
        return float(text)

    def ordered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(sorted(pairs, key=lambda pair: (len(pair[0].encode()), pair[0].encode())))

    document = json.loads(
        literal.text, parse_int=integer, parse_float=double, parse_constant=double, object_pairs_hook=ordered
    )
    return json.dumps(document, ensure_ascii=False).encode().decode()  # a lone surrogate raises


def _address_bytes(literal: Literal, size: int, parse: Callable[[str], bytes]) -> bytes:
    _require(literal.kind in ("string", "hex"))
    data = parse(literal.text) if literal.kind == "string" else _as_bytes(literal)
    _require(len(data) == size)
    return data


def _uuid(literal: Literal, type: DataType, session: Session) -> str:
    return str(uuid.UUID(bytes=_address_bytes(literal, 16, lambda text: bytes.fromhex(text.replace("-", "")))))


def _inet4(literal: Literal, type: DataType, session: Session) -> str:
    return str(ipaddress.IPv4Address(_address_bytes(literal, 4, lambda text: ipaddress.IPv4Address(text).packed)))


def _inet6(literal: Literal, type: DataType, session: Session) -> str:
    return format_inet6(_address_bytes(literal, 16, lambda text: ipaddress.IPv6Address(text).packed))


def format_inet6(address: bytes) -> str:
    """As MariaDB prints it: unlike Python, it shortens a single zero group and shows embedded IPv4 addresses."""
    groups = struct.unpack(">8H", address)
    if not any(groups[:5]) and (groups[5] == 0xFFFF or (groups[5] == 0 and groups[6])):
        return ("::ffff:" if groups[5] else "::") + str(ipaddress.IPv4Address(address[12:]))
    text = ":" + "".join(f"{group:x}:" for group in groups)
    gap = max(re.findall(r":(?:0:)+", text), key=len, default="")
    if not gap:
        return text.strip(":")
    before, _, after = text.partition(gap)
    return f"{before[1:]}::{after[:-1]}"


_READERS: dict[str, Callable[[Literal, DataType, Session], str | None]] = {
    **dict.fromkeys(INTEGER_BYTES, _integer),
    **dict.fromkeys(("float", "double"), _float),
    **dict.fromkeys(("date", "datetime", "timestamp"), _moment),
    **dict.fromkeys(TEXTS, _text),
    **dict.fromkeys(BINARIES, _binary),
    "decimal": _decimal,
    "bit": _bit,
    "year": _year,
    "time": _time,
    "enum": _enum,
    "set": _set,
    "json": _json,
    "uuid": _uuid,
    "inet4": _inet4,
    "inet6": _inet6,
}
