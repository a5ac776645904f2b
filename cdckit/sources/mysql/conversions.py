"""The one place that decides whether a change of type keeps a column's values."""

import unicodedata
from dataclasses import replace

from cdckit.sources.mysql.definitions import BINARIES, INTEGER_BYTES, TEXTS, WIDEST_DECIMAL, DataType, Session
from cdckit.sources.mysql.encodings import ENCODINGS, encoding_of
from cdckit.sources.mysql.temporals import has_fixed_offset

LARGE_BYTES = {
    f"{size}{kind}": 256**width - 1
    for width, size in enumerate(("tiny", "", "medium", "long"), start=1)
    for kind in ("text", "blob")
}

STRICT = 1 << 21 | 1 << 22  # STRICT_TRANS_TABLES, STRICT_ALL_TABLES
_PAD_CHAR_TO_FULL_LENGTH = 1 << 31
_MANTISSA_BITS = {"float": 24, "double": 53}
_PRINTED_LENGTHS = {"uuid": 36, "inet4": 15, "inet6": 39}


def is_strict(session: Session) -> bool:
    return bool(session.sql_mode & STRICT)


def integer_range(type: DataType) -> range:
    """The values of an integer, BIT or YEAR type, or the whole numbers of a DECIMAL."""
    if type.name == "year":
        return range(2156)
    if type.name == "bit":
        return range(1 << type.length)
    if type.name == "decimal":
        limit = 10 ** (type.length - type.scale)
        return range(0 if type.unsigned else 1 - limit, limit)
    count = 256 ** INTEGER_BYTES[type.name]
    return range(count) if type.unsigned else range(-count // 2, count // 2)


def fold(member: str) -> str:
    """An ENUM or SET member without the differences that common collations ignore."""
    letters = unicodedata.normalize("NFKD", member.rstrip(" ").casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def keeps_values(old: DataType, new: DataType, session: Session) -> bool:
    """Whether, once the ALTER has succeeded, each value is sure to be its old one cast to the new engine type.

    ALTER IGNORE is not strict, whatever the mode: pass it a session without the strict bits.
    """
    if old == new:
        return True
    strict = is_strict(session)
    if old.name in INTEGER_BYTES or old.name in ("decimal", "bit", "year"):
        return _keeps_exact_number(old, new, strict)
    if old.name in _MANTISSA_BITS:
        wide_enough = _MANTISSA_BITS.get(new.name, 0) >= _MANTISSA_BITS[old.name]
        unrounded = not new.length or (old.name, old.length, old.scale) == (new.name, new.length, new.scale)
        return wide_enough and unrounded and (strict or old.unsigned or not new.unsigned)
    if old.name in BINARIES:
        # MySQL 5.7 cuts a BLOB to a smaller one without a word, even in strict mode.
        refuses = strict and not (old.name in LARGE_BYTES and new.name in LARGE_BYTES)
        return new.name in BINARIES - {"binary"} and (refuses or _capacity(old) <= _capacity(new))
    if new.name in TEXTS:
        return _keeps_text(old, new, session)
    if old.name == new.name and old.name in ("enum", "set"):
        return _keeps_members(old, new, strict)
    if old.name == "date":
        return new.name == "datetime"
    if old.name == "timestamp" and not (session.mariadb or has_fixed_offset(session)):
        return False  # MySQL copies by way of local time, which moves the hour that a clock change repeats
    return old.name == new.name and old.length <= new.length


def _keeps_exact_number(old: DataType, new: DataType, strict: bool) -> bool:
    values = integer_range(old)
    if new.name in _MANTISSA_BITS:
        exact = not old.scale and not new.length and values[-1] <= 1 << _MANTISSA_BITS[new.name]
        return exact and (strict or old.unsigned or not new.unsigned)
    # DuckDB prints 0.5 as .5 where a decimal has no room for a whole part.
    prints_alike = old.name != "decimal" or old.scale < old.length or old.length > WIDEST_DECIMAL
    if new.name in TEXTS:
        width = max(len(str(values[0])), len(str(values[-1]))) + (old.scale + 1 if old.scale else 0)
        plain = prints_alike and not old.zerofill and old.name not in ("bit", "year")
        return plain and (strict or _fits(width, new))
    if new.name == "bit":
        return old.name == "bit" and (strict or old.length <= new.length)
    if new.name not in INTEGER_BYTES and new.name != "decimal":
        return False
    if new.scale < old.scale or (new.length > WIDEST_DECIMAL and (new.scale != old.scale or not prints_alike)):
        return False
    room = integer_range(new)
    signed = old.name in (*INTEGER_BYTES, "decimal") and not old.unsigned
    fits = values[0] in room and values[-1] in room and not (signed and new.unsigned)
    return fits or (strict and old.name != "bit")  # a BIT's top bit may turn into a sign


def _capacity(type: DataType) -> int:
    """In bytes for TEXT and BLOB, else in the type's own unit."""
    return int(LARGE_BYTES.get(type.name, type.length))


def _fits(characters: int, new: DataType) -> bool:
    width = encoding_of(new.charset or "utf8mb4").max_bytes if new.name in LARGE_BYTES else 1
    return characters * width <= _capacity(new)


def _keeps_text(old: DataType, new: DataType, session: Session) -> bool:
    strict = is_strict(session)
    if old.name in _PRINTED_LENGTHS:
        return strict or _fits(_PRINTED_LENGTHS[old.name], new)
    if old.name == "json":
        old = DataType("longtext", charset="utf8mb4")
    elif old.name in ("enum", "set"):
        longest = len(",".join(old.members)) if old.name == "set" else max(map(len, old.members), default=0)
        old = replace(old, name="char", length=longest)
    elif old.name not in TEXTS:
        return False
    if not _keeps_characters(old.charset, new.charset, strict):
        return False
    if (old.name != "char" and new.name == "char") or (
        old.name == "char" and new.name != "char" and session.sql_mode & _PAD_CHAR_TO_FULL_LENGTH
    ):
        return False
    same_bytes = old.charset == new.charset or (old.charset, new.charset) == ("utf8mb3", "utf8mb4")
    if old.name in LARGE_BYTES and (same_bytes or strict) and _capacity(old) <= _capacity(new):
        return True
    return _fits(_capacity(old), new) or (strict and _refuses_to_cut(old, new))


def _refuses_to_cut(old: DataType, new: DataType) -> bool:
    """Strict mode lets spaces at the end go, except between two VARCHARs that are stored alike."""
    if old.name == "char":
        return True  # it has none
    width = encoding_of(old.charset or "utf8mb4").max_bytes
    same_prefix = (old.length * width > 255) == (new.length * width > 255)
    return old.name == "varchar" and old.charset is not None and same_prefix and new == replace(old, length=new.length)


def _keeps_characters(old: str | None, new: str | None, strict: bool) -> bool:
    if old == new:
        return True
    source, target = ENCODINGS.get(old or ""), ENCODINGS.get(new or "")
    if target is None or old == "binary":
        return False
    if target.astral_shape:
        return True
    if source is None:
        return False
    if target.codec.startswith("utf"):
        return strict or not source.astral_shape
    return strict or (not source.astral_shape and target.holds(source.characters.values()))


def _keeps_members(old: DataType, new: DataType, strict: bool) -> bool:
    if "binary" in (old.charset, new.charset) and old.charset != new.charset:
        return False
    if old.charset != new.charset and not encoding_of(new.charset or "ascii").holds("".join(old.members)):
        return False
    if new.members[: len(old.members)] == old.members and (old.charset, old.collation) == (new.charset, new.collation):
        return True
    wanted = set(new.members)
    kept = [member for member in old.members if member in wanted]
    removed = set(old.members) - wanted
    added = wanted - set(old.members)
    folded = {fold(member) for member in new.members}
    if not strict and (removed or len(folded) < len(new.members)):
        return False
    if old.name == "set" and kept != [member for member in new.members if member not in added]:
        return False
    # A value whose member is gone is refused, unless it passes for another member or for a member's number.
    if any(fold(member) in folded or not member or member.lstrip(" +-").isdecimal() for member in removed):
        return False
    comparable = added if old.collation == new.collation and old.charset == new.charset else wanted
    return not removed or not comparable or "".join(removed | comparable).isascii()
