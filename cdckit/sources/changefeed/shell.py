"""The SQL shell's output of a core changefeed: rows of table, key and value, the last two as SQL writes bytes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cdckit.model.buffers import gather
from cdckit.model.jit import Ints
from cdckit.sources.feeds import spans
from cdckit.sources.feeds.arrays import Unreadable, recode, whole
from cdckit.sources.feeds.framing import BLOCK, LARGEST_RECORD, NOISE, Listener, check_utf8, parse_checked, too_large
from cdckit.sources.feeds.nodes import Json, Malformed
from cdckit.sources.feeds.readings import Reading
from cdckit.sources.feeds.records import Channel, Labels, Records
from cdckit.sources.files import InputFile

_COLUMNS = ["table", "key", "value"]
_HEADER = rb'(?:\xef\xbb\xbf)?"?table"?([,\t])"?key"?[,\t]"?value"?(?:\s*$|\r)'
_FIRST_ROW = re.compile(_HEADER + rb'|^[^\s,{]+([,\t])[^\n]*\2(?:\\x7b|"\{"")', re.MULTILINE)
_NOT_A_ROW = "this line is not a row of table, key and value"


def delimiter_of(head: bytes) -> str | None:
    """None unless the file is the shell's csv or tsv."""
    match = _FIRST_ROW.search(head) if b"value" in head or b"\\x" in head or b'"{""' in head else None
    return (match[1] or match[2]).decode() if match else None


def read(file: InputFile, reading: Reading, delimiter: str, listener: Listener) -> Iterator[Callable[[], Records]]:
    left, shown = b"", 0

    def block(text: bytes) -> Callable[[], Records]:
        return partial(_parse, text, delimiter, reading.offset, reading.arrivals)

    with file.open(reading.offset) as (stream, raw):
        while chunk := stream.read(max(BLOCK, len(left))):
            text = left + (chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
            end = text.rfind(b"\n") + 1
            text, left = text[:end], text[end:]
            if text:
                yield block(text)
                reading.advance(reading.offset + end, text)
            if len(left) > LARGEST_RECORD:
                raise too_large(reading.arrivals(np.array([reading.offset]))[0])
            listener.advance(raw.tell() - shown)
            shown = raw.tell()
    if not NOISE.fullmatch(left) and not re.match(_HEADER, left):
        if _is_whole(last := block(left + b"\n")):
            yield last
        else:
            listener.torn(file, len(left))


def _is_whole(line: Callable[[], Records]) -> bool:
    try:
        return bool(line().value.valued.all())
    except Malformed:
        return False


def _parse(text: bytes, delimiter: str, offset: int, arrivals_of: Callable[[Ints], Ints]) -> Records:
    data = np.frombuffer(bytearray(text), np.uint8)
    ends = np.flatnonzero(data == ord("\n")) + 1
    starts = np.append(0, ends[:-1])
    arrivals = arrivals_of(starts + offset)
    check_utf8(data, lambda place: arrivals[np.searchsorted(ends, place, "right")])
    # A row's value ends in a quote, a brace or a brace's hex, so few lines need a closer look.
    last = data[ends - 2 - (data[ends - 2] == ord("\r"))]
    rows = np.ones(len(starts), np.bool_)
    for line in np.flatnonzero(
        ~np.isin(last, list(b'"}d')) | (ends - starts < 40) | np.isin(data[starts], list(b"#-$"))
    ):
        content = text[starts[line] : ends[line]].removeprefix(b"\xef\xbb\xbf")
        rows[line] = not (NOISE.fullmatch(content) or re.match(_HEADER, content))
    if not rows.all():
        data, bounds = gather(data, starts[rows], (ends - starts)[rows])
        data, arrivals = data[: bounds[-1]], arrivals[rows]
    refused: list[int] = []

    def refuse(row: csv.InvalidRow) -> str:
        refused.append(row.number - 1)
        return "skip"

    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data) if len(data) else b"\n"),
        csv.ReadOptions(column_names=_COLUMNS, use_threads=False, block_size=len(data) + 1024),
        csv.ParseOptions(delimiter=delimiter, invalid_row_handler=refuse),
        csv.ConvertOptions(column_types=dict.fromkeys(_COLUMNS, pa.large_string()), check_utf8=False),
    )
    if len(table) != len(arrivals):
        unbalanced = (n for n, line in enumerate(data.tobytes().split(b"\n")) if line.count(b'"') & 1)
        raise Malformed(_NOT_A_ROW, arrivals[min([*refused[:1], next(unbalanced, len(arrivals) - 1)])])
    return records_of(list(map(whole, table.columns)), arrivals)


def records_of(columns: Sequence[pa.Array], arrivals: Ints) -> Records:
    tables, keys, values = columns
    channels = Labels(np.zeros(len(arrivals), np.int64), [Channel()])
    records = Records(_json(values, arrivals), _json(keys, arrivals), channels)
    return records.with_topics(_nullable(tables), changefeed=True)


def _nullable(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, "NULL"), None, texts)


def _json(texts: pa.Array, arrivals: Ints) -> Json:
    try:
        decoded = recode(spans.from_bytea, _nullable(texts), pa.large_string())
    except Unreadable as error:
        raise Malformed("its key or value is not bytes in hex or escape form", arrivals[error.index]) from None
    return parse_checked(decoded, arrivals)
