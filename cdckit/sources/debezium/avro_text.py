"""Write Avro's binary encoding out as JSON text, by a table that is made from the schema."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from cdckit.model.buffers import allocate, from_strings, little, move, put_byte, put_digits, shift_right, to_strings
from cdckit.model.jit import Bytes, Ints, helper, kernel
from cdckit.sources.feeds import codecs
from cdckit.sources.feeds.arrays import PADDING, arrow
from cdckit.sources.feeds.tape import BACKSLASH, COMMA, DOT, MINUS, QUOTE, SPACE, ZERO, byte_at

# A step is four numbers: what to do, two operands, and the step to go on with.
_END, _TEXT, _LONG, _FLOAT, _STRING, _BYTES, _BRANCH, _ITEMS, _DECIMAL = range(9)
_DONE, _FULL, _DAMAGED = range(3)
_BASE64 = np.frombuffer(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", np.uint8)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_ESCAPE = np.frombuffer(b"\\u00", np.uint8)
_ROOM = 64  # for any one number
_LONGEST_DECIMAL = 1 << 12  # bytes


class Program:
    def __init__(self, schema: Any, opening: str, closing: str, *, decimals: bool = False) -> None:
        """Each datum's text goes between `opening` and `closing`. With `decimals`, those are numbers and not base64."""
        self._decimals = decimals
        self._steps, self._texts, self._named = [[_END, 0, 0, 0]], bytearray(), dict[str, Any]()
        self._name(schema)
        self._start = self._text(opening, self._compile(schema, self._text(closing, 0)))

    def _name(self, schema: Any) -> None:
        if isinstance(schema, dict) and schema.get("type") in ("record", "enum", "fixed"):
            self._named[schema["name"].rpartition(".")[2]] = schema
        for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
            self._name(part)

    def _step(self, *step: int) -> int:
        self._steps.append(list(step))
        return len(self._steps) - 1

    def _text(self, text: str, then: int) -> int:
        start = len(self._texts)
        self._texts += text.encode()
        return self._step(_TEXT, start, len(self._texts) - start, then)

    def _branch(self, targets: list[int], shift: int = 0) -> int:
        """The choices follow as steps that write nothing."""
        step = self._step(_BRANCH, len(targets), shift, 0)
        self._steps += [[_TEXT, 0, 0, target] for target in targets]
        return step

    def _compile(self, schema: Any, then: int) -> int:
        if isinstance(schema, list):
            return self._branch([self._compile(choice, then) for choice in schema])
        match schema["type"] if isinstance(schema, dict) else schema:
            case "null":
                return self._text("null", then)
            case "boolean":  # a byte of 1 reads as the number -1
                return self._branch([self._text("true", then), self._text("false", then)], shift=1)
            case "int" | "long":
                return self._step(_LONG, 0, 0, then)
            case "float" | "double" as type:
                return self._step(_FLOAT, 4 if type == "float" else 8, 0, then)
            case "string":
                return self._step(_STRING, -1, 0, then)
            case "bytes" if self._decimals and isinstance(schema, dict) and schema.get("logicalType") == "decimal":
                return self._step(_DECIMAL, -1, max(int(schema.get("scale", 0)), 0), then)
            case "bytes" | "fixed" as type:
                return self._step(_BYTES, schema["size"] if type == "fixed" else -1, 0, then)
            case "enum":
                return self._branch([self._text(json.dumps(symbol), then) for symbol in schema["symbols"]])
            case "record":
                then = self._text("}", then)
                for number, field in reversed(list(enumerate(schema["fields"]))):
                    label = f"{',' * bool(number)}{json.dumps(field['name'])}:"
                    then = self._text(label, self._compile(field["type"], then))
                return self._text("{", then)
            case "array" | "map" as type:
                loop = self._step(_ITEMS, 0, 0, self._text("]" if type == "array" else "}", then))
                item = self._compile(schema["items" if type == "array" else "values"], loop)
                self._steps[loop][1] = item if type == "array" else self._step(_STRING, -1, 0, self._text(":", item))
                return self._text("[" if type == "array" else "{", loop)
            case str(name):
                return self._compile(self._named[name.rpartition(".")[2]], then)
            case inner:
                return self._compile(inner, then)

    def run(self, content: bytes, count: int) -> pa.Array:
        """The text of `count` data that lie end to end."""
        data, texts = (np.frombuffer(bytearray(part) + bytes(PADDING), np.uint8) for part in (content, self._texts))
        floats, offsets = np.empty((len(content) // 4 + 1) * 2, np.int64), np.zeros(count + 1, np.int64)
        spelt, bounds, room = texts, np.zeros(0, np.int64), 4 * len(content) + count * len(texts)
        while True:
            steps, out = np.array(self._steps).ravel(), allocate(room)
            outcome, found = _write(data, len(content), steps, self._start, texts, floats, spelt, bounds, out, offsets)
            if outcome == _DAMAGED:
                raise ValueError("a block does not fit the schema")
            if outcome == _FULL:
                room *= 2
            elif found and not len(bounds):  # Arrow spells the floats, and a second run puts them in
                widths, bits = floats[: 2 * found].reshape(found, 2).T
                with np.errstate(invalid="ignore"):
                    values = np.where(widths == 4, bits.astype(np.uint32).view(np.float32), bits.view(np.float64))
                spelt, bounds = from_strings(codecs.encode(arrow(values), codecs.Codec("DOUBLE")))
            else:
                return to_strings(out, offsets, pa.large_binary())


@helper
def _long(data: Bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while byte_at(data, at) >= 0x80:
        value, shift, at = value | (byte_at(data, at) & 0x7F) << shift, min(shift + 7, 63), at + 1
    value |= byte_at(data, at) << shift
    return shift_right(value, 1) ^ -(value & 1), at + 1


@helper
def _put_string(out: Bytes, to: int, data: Bytes, start: int, end: int) -> int:
    for at in range(start, end):
        byte = byte_at(data, at)
        if byte < SPACE or byte in (QUOTE, BACKSLASH):
            for part in _ESCAPE:
                to = put_byte(out, to, int(part))
            to = put_byte(out, put_byte(out, to, int(_HEX[byte >> 4])), int(_HEX[byte & 15]))
        else:
            to = put_byte(out, to, byte)
    return to


@helper
def _put_base64(out: Bytes, to: int, data: Bytes, start: int, end: int) -> int:
    for at in range(start, end, 3):
        length, bits = min(end - at, 3), 0
        for place in range(length):
            bits |= byte_at(data, at + place) << 16 - 8 * place
        for place in range(4):
            to = put_byte(out, to, int(_BASE64[bits >> 18 - 6 * place & 63]) if place <= length else ord("="))
    return to


@helper
def _put_decimal(out: Bytes, to: int, data: Bytes, start: int, end: int, scale: int) -> int:
    """Of a big-endian signed integer. Its digits are worked out in place, the lowest first."""
    negative = start < end and byte_at(data, start) >= 0x80
    to, length = put_byte(out, to, MINUS) if negative else to, scale + 1
    for place in range(length):
        put_byte(out, to + place, ZERO)
    for at in range(start, end):
        carry, place = (byte_at(data, at) ^ 0xFF) + (at == end - 1) if negative else byte_at(data, at), 0
        while place < length or carry:
            carry += 256 * (byte_at(out, to + place) - ZERO) if place < length else 0
            put_byte(out, to + place, ZERO + carry % 10)
            carry, place = carry // 10, place + 1
        length = place
    if scale:
        move(out, to + scale + 1, out, to + scale, length - scale)
        put_byte(out, to + scale, DOT)
        length += 1
    for place in range(length // 2):
        out[to + place], out[to + length - 1 - place] = out[to + length - 1 - place], out[to + place]
    return to + length


@kernel
def _write(
    data: Bytes,
    end: int,
    steps: Ints,
    start: int,
    texts: Bytes,
    floats: Ints,
    spelt: Bytes,
    bounds: Ints,
    out: Bytes,
    offsets: Ints,
) -> tuple[int, int]:
    """Returns the outcome and the number of floats. An _ITEMS step counts down its block in its own third number."""
    at = to = found = 0
    for datum in range(1, len(offsets)):
        step = start
        while step:
            deed, first, second, then = steps[4 * step], steps[4 * step + 1], steps[4 * step + 2], steps[4 * step + 3]
            number = first
            if deed in (_LONG, _BRANCH) or first < 0 or (deed == _ITEMS and not second):
                number, at = _long(data, at)
            sized = deed in (_STRING, _BYTES, _FLOAT, _DECIMAL)
            if at > end or (sized and not 0 <= number <= end - at) or (deed == _DECIMAL and number > _LONGEST_DECIMAL):
                return _DAMAGED, found
            if to + _ROOM + (6 * number + second if sized else second * (deed == _TEXT)) > len(out):
                return _FULL, found
            if deed == _TEXT:
                to = move(out, to, texts, first, second)
            elif deed == _LONG:
                to = put_digits(out, put_byte(out, to, MINUS) if number < 0 else to, abs(number), 1)
            elif deed == _FLOAT:
                floats[2 * found], floats[2 * found + 1] = number, little(data, at, number)
                if len(bounds):
                    to = move(out, to, spelt, bounds[found], bounds[found + 1] - bounds[found])
                found += 1
            elif deed == _BRANCH:
                if not 0 <= number + second < first:
                    return _DAMAGED, found
                then = step + 1 + number + second
            elif deed == _ITEMS:
                if not second and number < 0:  # the block's size follows
                    at = _long(data, at)[1]
                if left := second or abs(number):
                    if left > end + _ROOM:
                        return _DAMAGED, found
                    steps[4 * step + 2], then = left - 1, first
                    if out[to - 1] | 32 != ord("{"):
                        to = put_byte(out, to, COMMA)
            elif deed == _DECIMAL:
                to = _put_decimal(out, to, data, at, at + number, second)
            elif deed == _STRING:
                to = put_byte(out, _put_string(out, put_byte(out, to, QUOTE), data, at, at + number), QUOTE)
            else:
                to = put_byte(out, _put_base64(out, put_byte(out, to, QUOTE), data, at, at + number), QUOTE)
            at, step = at + number * sized, then
        offsets[datum] = to
    return _DONE if at == end else _DAMAGED, found
