"""Turn one column's literals into the values that the binlog decoder gives for it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdckit.model.buffers import copy_ranges, from_strings
from cdckit.model.changes import TIMESTAMP, Values, from_numpy
from cdckit.model.jit import Ints
from cdckit.sources.binlog.meaning import interpret
from cdckit.sources.mysql.definitions import BINARIES, INTEGER_BYTES, TEXTS, WIDEST_DECIMAL, DataType
from cdckit.sources.mysql.members import BEYOND_UTF8MB3
from cdckit.sources.mysql.transcode import to_text

_NUMBERS = {"float": pa.float32(), "double": pa.float64(), "year": pa.int16()}
_MOMENTS = {"date": pa.date32(), "datetime": pa.timestamp("us"), "timestamp": pa.timestamp("us")}
_SHORT_TEXTS = frozenset({"enum", "set", "inet4", "inet6"})
_ZERO_MOMENT = "0000-00-00 00:00:00.000000"


class LostCharacters(Exception):
    """The server may have put a question mark for a character that the client's character set lacks."""


def read_column(raw: pa.Array, type: DataType, client_charset: str) -> Values:
    """Raises ValueError for a literal that is not a value of the type."""
    if type.name in TEXTS or type.name in ("enum", "set", "json"):
        return _texts(raw, type, client_charset)
    if type.name in BINARIES or type.name == "geometry":
        return interpret(raw, type)
    if type.name == "bit":
        return Values(_bits(raw))
    if type.name == "vector":
        return Values(_vectors(raw))
    text = raw.view(pa.large_string())
    if type.name in INTEGER_BYTES:
        size = INTEGER_BYTES[type.name]
        return Values(text.cast(f"{'u' * type.unsigned}int{32 if size == 3 else 8 * size}"))
    if type.name in _NUMBERS:
        return Values(text.cast(_NUMBERS[type.name]))
    if type.name == "decimal":
        return Values(_decimals(text, type))
    if type.name in _MOMENTS:
        return _moments(text, type)
    if type.name == "time":
        return Values(_durations(text, type.length))
    return _texts(raw, type, "utf8mb4")


def _texts(raw: pa.Array, type: DataType, client_charset: str) -> Values:
    own = type.charset or "utf8mb4"
    sent = own if client_charset == "binary" else client_charset
    text, verbatim = to_text(raw, sent)
    holds_all = own in (sent, "ascii") or sent == "utf8mb4" or (sent == "utf8mb3" and own not in BEYOND_UTF8MB3)
    if not holds_all and pc.any(pc.match_substring(text, "?")).as_py():
        raise LostCharacters
    if verbatim is not None and (sent != type.charset or type.name not in TEXTS):
        raise ValueError(f"its text is not {sent}")
    return Values(text.cast(pa.string()) if type.name in _SHORT_TEXTS else text, verbatim)


def _bits(raw: pa.Array) -> pa.Array:
    data, offsets = from_strings(raw)
    lengths = np.diff(offsets)
    if lengths.max() > 8:
        raise ValueError("it has more than 64 bits")
    words = np.zeros(8 * len(raw), np.uint8)
    copy_ranges(data, offsets[:-1], lengths, words, 8 * np.arange(1, len(raw) + 1) - lengths)
    return from_numpy(words.view(">u8").astype(np.uint64), pa.uint64(), raw.buffers()[0])


def _vectors(raw: pa.Array) -> pa.Array:
    data, offsets = from_strings(raw)
    floats = from_numpy(data[: offsets[-1]].view(np.float32), pa.float32())
    buffers = [raw.buffers()[0], pa.py_buffer(offsets // 4)]
    return pa.Array.from_buffers(pa.large_list(pa.float32()), len(raw), buffers, children=[floats])


def _decimals(text: pa.Array, type: DataType) -> pa.Array:
    if type.length <= WIDEST_DECIMAL:
        return text.cast((pa.decimal64 if type.length <= 18 else pa.decimal128)(type.length, type.scale))
    return pc.replace_substring_regex(text, r"^0+(\d)", r"\1") if type.zerofill else text.cast(pa.large_string())


def _integers(text: pa.Array) -> Ints:
    """NULL reads as any number."""
    return np.frombuffer(text.cast(pa.int64()).buffers()[1], np.int64, len(text))


def _durations(text: pa.Array, digits: int) -> pa.Array:
    number = _integers(pc.replace_substring(pc.replace_substring(text, ":", ""), ".", ""))
    clock, fraction = np.divmod(np.abs(number), 10**digits)
    seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
    micros = np.sign(number) * (seconds * 1_000_000 + fraction * 10 ** (6 - digits))
    return from_numpy(micros, pa.int64(), text.buffers()[0])


def _moments(text: pa.Array, type: DataType) -> Values:
    verbatim = None
    try:
        # Arrow refuses every odd date but those of the year 0.
        typed = None if pc.any(pc.starts_with(text, "0000")).as_py() else text.cast(_MOMENTS[type.name])
    except pa.ArrowInvalid:
        typed = None
    if typed is None:
        odd = _odd_days(text)
        typed, verbatim = pc.if_else(odd, None, text).cast(_MOMENTS[type.name]), _spelled(pc.if_else(odd, text, None))
    return Values(typed.view(TIMESTAMP) if type.name == "timestamp" else typed, verbatim)


def _odd_days(text: pa.Array) -> pa.Array:
    raw = text.view(pa.large_binary())
    year, month, day = (_integers(pc.binary_slice(raw, *span)) for span in ((0, 4), (5, 7), (8, 10)))
    first = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    length = ((first + 1).astype("datetime64[D]") - first).astype(np.int64)
    odd = (year == 0) | (month == 0) | (day == 0) | (day > length)
    return from_numpy(odd.view(np.uint8), pa.uint8()).cast(pa.bool_())


def _spelled(odd: pa.Array) -> pa.Array:
    """As `times.write_times` does: with six digits of a fraction, and the zero date empty."""
    padded = pc.replace_substring_regex(odd, r"(:\d\d)(?:\.(\d+))?$", r"\1.\2000000")
    cut = pc.utf8_slice_codeunits(padded, 0, len(_ZERO_MOMENT))
    return pc.replace_substring_regex(cut, r"^[-0 :.]+$", "").cast(pa.large_binary())
