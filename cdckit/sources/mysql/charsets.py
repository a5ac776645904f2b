"""Character sets and collations by name and number, and short texts in them."""

from functools import cache

from cdckit.sources.mysql.encodings import encoding_of

# The collation ids below 256, which both servers share: (_ci, _bin, _cs).
_CLASSIC: dict[str, tuple[tuple[int, ...], int, tuple[int, ...]]] = {
    "armscii8": ((32,), 64, ()),
    "ascii": ((11,), 65, ()),
    "big5": ((1,), 84, ()),
    "cp1250": ((26, 44, 99), 66, (34,)),
    "cp1251": ((51, 14, 23), 50, (52,)),
    "cp1256": ((57,), 67, ()),
    "cp1257": ((59, 29), 58, ()),
    "cp850": ((4,), 80, ()),
    "cp852": ((40,), 81, ()),
    "cp866": ((36,), 68, ()),
    "cp932": ((95,), 96, ()),
    "dec8": ((3,), 69, ()),
    "eucjpms": ((97,), 98, ()),
    "euckr": ((19,), 85, ()),
    "gb18030": ((248, 250), 249, ()),
    "gb2312": ((24,), 86, ()),
    "gbk": ((28,), 87, ()),
    "geostd8": ((92,), 93, ()),
    "greek": ((25,), 70, ()),
    "hebrew": ((16,), 71, ()),
    "hp8": ((6,), 72, ()),
    "keybcs2": ((37,), 73, ()),
    "koi8r": ((7,), 74, ()),
    "koi8u": ((22,), 75, ()),
    "latin1": ((8, 5, 15, 31, 48, 94), 47, (49,)),
    "latin2": ((9, 21, 27), 77, (2,)),
    "latin5": ((30,), 78, ()),
    "latin7": ((41,), 79, (20, 42)),
    "macce": ((38,), 43, ()),
    "macroman": ((39,), 53, ()),
    "sjis": ((13,), 88, ()),
    "swe7": ((10,), 82, ()),
    "tis620": ((18,), 89, ()),
    "ucs2": ((35, 159), 90, ()),
    "ujis": ((12,), 91, ()),
    "utf16": ((54,), 55, ()),
    "utf16le": ((56,), 62, ()),
    "utf32": ((60,), 61, ()),
    "utf8mb3": ((33, 76, 223), 83, ()),
    "utf8mb4": ((45,), 46, ()),
}
# Where each block starts: the 24 shared Unicode collations, MariaDB's 3 more, and its 256 of UCA 14.
_UNICODE = {
    "utf8mb3": (192, 576, 2048),
    "utf8mb4": (224, 608, 2304),
    "ucs2": (128, 640, 2560),
    "utf16": (101, 672, 2816),
    "utf32": (160, 736, 3072),
}
_NO_PAD = 1024  # MariaDB adds this to the id of the collation that pads


def canonical(name: str) -> str:
    """The one spelling of a character set or collation."""
    charset, separator, rest = name.lower().partition("_")
    return ("utf8mb3" if charset == "utf8" else charset) + separator + rest


def charset_of_collation(name: str) -> str:
    return canonical(name).partition("_")[0]


def max_bytes(charset: str) -> int:
    """The most bytes that one character takes."""
    name = canonical(charset)
    return 1 if name == "binary" else encoding_of(name).max_bytes


def collation_name(collation_id: int, mariadb: bool) -> str | None:
    """A name with the collation's character set, case, accent and padding traits. Its language is left out."""
    return _collations(mariadb).get(collation_id)


def charset_of(collation_id: int, mariadb: bool) -> str | None:
    name = collation_name(collation_id, mariadb)
    return name and charset_of_collation(name)


def decode(data: bytes, charset: str | None) -> str:
    """Read a statement or a name. Bytes that mean nothing become surrogate escapes."""
    encoding = encoding_of(canonical(charset or "binary"))
    if encoding.is_utf8 or (encoding.keeps_ascii and data.isascii()):
        return data.decode("utf-8", "surrogateescape")
    codes = encoding.pattern.findall(data)
    characters = {code: encoding.character(code) or "".join(chr(0xDC00 + byte) for byte in code) for code in set(codes)}
    return "".join(map(characters.__getitem__, codes))


@cache
def _collations(mariadb: bool) -> dict[int, str]:
    names: dict[int, str] = {}
    for charset, (blind, binary, sensitive) in _CLASSIC.items():
        names |= dict.fromkeys(blind, f"{charset}_general_ci")
        names |= dict.fromkeys(sensitive, f"{charset}_general_cs")
        names[binary] = f"{charset}_bin"
    for charset, (first, _, _) in _UNICODE.items():
        names |= dict.fromkeys(range(first, first + 24), f"{charset}_unicode_ci")
    return names | (_mariadb_collations(names) if mariadb else _mysql_collations()) | {63: "binary"}


def _mysql_collations() -> dict[int, str]:
    blind = (*range(255, 278), 306, *range(310, 324, 2))
    sensitive = (*range(278, 305), 307, 308, *range(311, 324, 2))
    traits = dict.fromkeys(blind, "ai_ci") | dict.fromkeys(sensitive, "as_cs") | {305: "as_ci", 309: "bin"}
    return {number: f"utf8mb4_0900_{trait}" for number, trait in traits.items()}


def _mariadb_collations(shared: dict[int, str]) -> dict[int, str]:
    names = {number + _NO_PAD: "_nopad_".join(name.rsplit("_", 1)) for number, name in shared.items()}
    for charset, (_, extra, uca) in _UNICODE.items():
        names |= {extra: f"{charset}_croatian_ci", extra + 1: f"{charset}_myanmar_ci"}
        names[extra + 2] = f"{charset}_thai_520_w2"
        for bits in range(256):
            pad, accent, case = "_nopad" if bits & 4 else "", "as" if bits & 2 else "ai", "cs" if bits & 1 else "ci"
            names[uca + bits] = f"{charset}_uca1400{pad}_{accent}_{case}"
    # MariaDB 11.4 took MySQL's numbers for its aliases of the 0900 collations.
    return names | _mysql_collations() | {611: "utf8mb4_general1400_as_ci", 579: "utf8mb3_general1400_as_ci"}
