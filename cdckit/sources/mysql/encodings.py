"""Which bytes mean which character in each of the servers' character sets: a Python codec, and where it differs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

Form = tuple[bytes, ...]  # the bytes allowed at each position of a code
Corrections = dict[bytes, str | None]

_REPLACEMENT = "\ufffd"


@dataclass(frozen=True, eq=False)
class Encoding:
    codec: str
    shapes: str = "00-FF"  # the forms of the Basic Multilingual Plane's codes, as `_form` reads them, joined by |
    astral_shape: str = ""  # the four-byte form that holds all the other planes
    correct: Callable[[], Corrections] = dict
    second_choice: bytes = b""  # first bytes of the codes that the server avoids where a character has two

    @property
    def is_utf8(self) -> bool:
        return self.codec == "utf-8"

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        return tuple(_form(shape) for shape in (*self.shapes.split("|"), self.astral_shape) if shape)

    @cached_property
    def max_bytes(self) -> int:
        return max(map(len, self.forms))

    @cached_property
    def keeps_ascii(self) -> bool:
        return all(self.character(bytes([byte])) == chr(byte) for byte in range(128))

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """Matches one code, or else one stray byte."""
        forms = (b"".join(b"[%s]" % re.escape(allowed) for allowed in form) for form in self.forms)
        return re.compile(b"|".join((*forms, b".")), re.DOTALL)

    @cached_property
    def characters(self) -> dict[bytes, str]:
        """Every code that the server maps into the Basic Multilingual Plane."""
        forms = self.forms[:-1] if self.astral_shape else self.forms
        codes = (bytes(code) for form in forms for code in product(*form))
        return {code: character for code in codes if (character := self.character(code))}

    @cached_property
    def codes(self) -> dict[str, bytes]:
        """The code in which each of those characters is written."""
        ranked = sorted(self.characters, key=lambda code: code[0] in self.second_choice)
        placeholders = {code for code, character in self._corrections.items() if character == _REPLACEMENT}
        return {self.characters[code]: code for code in reversed(ranked) if code not in placeholders}

    @cached_property
    def _corrections(self) -> Corrections:
        return self.correct()

    def character(self, code: bytes) -> str | None:
        if code in self._corrections:
            return self._corrections[code]
        try:
            text = code.decode(self.codec)
        except UnicodeDecodeError:
            return None
        return text if len(text) == 1 else None

    def holds(self, text: Iterable[str]) -> bool:
        """Whether every character has a code."""
        return all(self._holds(character) for character in set(text))

    def _holds(self, character: str) -> bool:
        if character > "\uffff":
            return bool(self.astral_shape)
        if self.codec.startswith("utf"):
            return not "\ud800" <= character <= "\udfff"
        return (self.keeps_ascii and character.isascii()) or character in self.codes


def encoding_of(charset: str) -> Encoding:
    """Takes a canonical name. Binary and unknown ones are read as UTF-8."""
    return ENCODINGS.get(charset, UTF8)


def _form(shape: str) -> Form:
    """Read "81-9F,E0-FC 40-7E": positions apart by spaces, each a list of hexadecimal ranges."""
    return tuple(
        bytes(byte for span in position.split(",") for byte in range(int(span[:2], 16), int(span[-2:], 16) + 1))
        for position in shape.split()
    )


def _assign(shape: str, characters: Iterable[str | None]) -> Corrections:
    """Give the codes of a shape, in order, these characters."""
    return dict(zip(map(bytes, product(*_form(shape))), characters, strict=True))


def _unmapped(shape: str) -> Corrections:
    return dict.fromkeys(map(bytes, product(*_form(shape))))


def _run(first: int, count: int) -> str:
    return "".join(map(chr, range(first, first + count)))


def _armscii8() -> Corrections:
    letters = (chr(case + letter) for letter in range(38) for case in (0x531, 0x561))
    return _assign("A1-B1,FE-FF", "❁§։)(»«—.՝,-՟…՜՛՞’'") | _assign("B2-FD", letters)


def _geostd8() -> Corrections:
    letters = _assign("C0-E5,FD", "აბგდევზჱთიკლმნჲოპჟრსტჳუფქღყშჩცძწჭხჴჯჰჵ№")
    return letters | _unmapped("83,88,8A,8C,8E,98-9A,9C,9E-9F,E6-FC,FE-FF")


def _keybcs2() -> Corrections:
    return _assign("80-AB", "ČüéďäĎŤčěĚĹÍľĺÄÁÉžŽôöÓůÚýÖÜŠĽÝŘťáíóúňŇŮÔšřŕŔ")


def _big5() -> Corrections:
    unknown = dict.fromkeys(map(bytes.fromhex, ("A15A", "A1C3", "A1C5", "A1FE", "A240", "A2CC", "A2CE")), _REPLACEMENT)
    return _assign("F9 D6-DC", bytes.fromhex("F9D6F9D7F9D8F9D9F9DAF9DBF9DC").decode("cp950")) | unknown


def _euc_private_use() -> Corrections:
    return _assign("F5-FE A1-FE", _run(0xE000, 940)) | _assign("8F F5-FE A1-FE", _run(0xE3AC, 940))


def _eucjpms() -> Corrections:
    """EUC-JP with the characters that Windows adds to Shift JIS."""

    def windows(shape: str) -> list[str | None]:
        return [ENCODINGS["cp932"].character(bytes(code)) for code in product(*_form(shape))]

    # IBM's kanji get codes of their own only where JIS X 0212 lacks them.
    kanji = windows("FA 5C-7E,80-FC") + windows("FB 40-7E,80-FC") + windows("FC 40-4B")
    added = [each for each in kanji if each and not each.encode("euc_jp", "ignore")]
    ibm = [*windows("FA 40-53,56-5A"), *added]
    return (
        _euc_private_use()
        | _assign("A1 C1-C2,DD,F1-F2", "～∥－￠￡")
        | _assign("A2 CC", "￢")
        | _assign("AD A1-FC", windows("87 40-7E,80-9C"))
        | _assign("8F A2 B7,C3", "～￤")
        | _assign("8F F3 F3-FE", ibm[:12])
        | _assign("8F F4 A1-FE", ibm[12:])
    )


_UTF8 = "00-7F|C2-DF 80-BF|E0-EF 80-BF 80-BF"
_SHIFT_JIS = "00-7F,A1-DF|81-9F,E0-FC 40-7E,80-FC"
_EUC_JP = "00-7F|A1-FE A1-FE|8E A1-DF|8F A1-FE A1-FE"
_GBK = "00-7F|81-FE 40-7E,80-FE"

UTF8 = Encoding("utf-8", _UTF8, "F0-F4 80-BF 80-BF 80-BF")
ENCODINGS = {
    "utf8mb4": UTF8,
    "utf8mb3": Encoding("utf-8", _UTF8),
    "ucs2": Encoding("utf-16-be", "00-FF 00-FF"),
    "utf16": Encoding("utf-16-be", "00-D7,E0-FF 00-FF", "D8-DB 00-FF DC-DF 00-FF"),
    "utf16le": Encoding("utf-16-le", "00-FF 00-D7,E0-FF", "00-FF D8-DB 00-FF DC-DF"),
    "utf32": Encoding("utf-32-be", "00 00 00-FF 00-FF", "00 01-10 00-FF 00-FF"),
    "big5": Encoding("big5", "00-7F|A1-F9 40-7E,A1-FE", correct=_big5),
    "cp932": Encoding("cp932", _SHIFT_JIS, second_choice=b"\xed\xee"),
    "sjis": Encoding("shift_jis", _SHIFT_JIS, correct=lambda: _assign("81 5F", "\\")),
    "ujis": Encoding("euc_jp", _EUC_JP, correct=lambda: _euc_private_use() | _assign("A1 C0", "\\")),
    "eucjpms": Encoding("euc_jp", _EUC_JP, correct=_eucjpms),
    "euckr": Encoding("cp949", "00-7F|81-FE 41-5A,61-7A,81-FE"),
    "gb2312": Encoding("gb2312", "00-7F|A1-F7 A1-FE"),
    "gbk": Encoding("gbk", _GBK),
    "gb18030": Encoding(
        "gb18030",
        f"{_GBK}|81-84 30-39 81-FE 30-39",
        "85-FE 30-39 81-FE 30-39",
        lambda: _assign("A8 BC", "\u1e3f") | _assign("81 35 F4 37", "\ue7c7"),  # the 2005 edition swapped these
    ),
    "armscii8": Encoding("latin-1", correct=_armscii8),
    "cp1256": Encoding("cp1256", correct=lambda: _unmapped("8A,8F,98,9A,9F,AA,C0,FF")),
    "cp866": Encoding("cp866", correct=lambda: _assign("FC-FD", "ⁿ²")),
    "dec8": Encoding(
        "latin-1", correct=lambda: _assign("A8,D7,DD,F7,FD", "¤ŒŸœÿ") | _unmapped("A4,A6,AC-AF,B4,B8,BE,D0,DE,F0,FE-FF")
    ),
    "geostd8": Encoding("cp1252", correct=_geostd8),
    "greek": Encoding("iso8859-7", correct=lambda: _assign("A1-A2", "\u02bd\u02bc") | _unmapped("A4-A5,AA")),
    "hebrew": Encoding("iso8859-8", correct=lambda: _assign("AF", "‾")),
    "hp8": Encoding("hp-roman8"),
    "keybcs2": Encoding("cp437", correct=_keybcs2),
    "koi8r": Encoding("koi8-r"),
    "koi8u": Encoding("koi8-u", correct=lambda: _assign("95", "•")),
    "latin1": Encoding("cp1252", correct=lambda: _assign("81,8D,8F-90,9D", "\x81\x8d\x8f\x90\x9d")),
    "latin2": Encoding("iso8859-2"),
    "latin5": Encoding("iso8859-9"),
    "latin7": Encoding("iso8859-13"),
    "macce": Encoding("mac-latin2"),
    "macroman": Encoding("mac-roman"),
    "swe7": Encoding("ascii", correct=lambda: _assign("40,5B-5E,60,7B-7E", "ÉÄÖÅÜéäöåü") | _unmapped("7F")),
    "tis620": Encoding("tis-620", correct=lambda: _assign("A0,DB-DE,FC-FF", _REPLACEMENT * 9)),
    **{name: Encoding(name) for name in ("ascii", "cp850", "cp852", "cp1250", "cp1251", "cp1257")},
}
