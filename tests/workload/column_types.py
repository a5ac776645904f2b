"""Every column type, each with a way to draw SQL values that favours its boundaries."""

import datetime as dt
import struct
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from tests.workload.documents import document, quoted

# Writers work two hours east of UTC, so that a TIMESTAMP default cannot be read without its zone.
TIME_ZONE = "+02:00"
INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
LOB_SIZES = {"TINY": 60, "": 16_000, "MEDIUM": 70_000, "LONG": 70_000}  # in characters of up to four bytes
ASCII = "abAB01 ,'\"\\%\n\0"
BYTES = b"\0\0 a'\\\x80\xff"
LETTERS = {
    "ascii": "",
    "latin1": "éÿ€\x81",
    "cp1251": "жЯ",
    "gbk": "中乗",  # the second byte of 乗 is a backslash
    "sjis": "あ表",
    "utf8": "é中",
    "utf8mb4": "é中😀",
    "ucs2": "é中",
    "utf16": "é中😀",
    "utf32": "é中😀",
}
TIME_RANGES = {
    "DATETIME": (dt.datetime(1000, 1, 1), dt.datetime(9999, 12, 31, 23, 59, 59)),
    "TIMESTAMP": (dt.datetime(1970, 1, 1, 2, 0, 1), dt.datetime(2038, 1, 19, 5, 14, 7)),
}
SHAPES = {"POINT": "POINT(1.5 -2)", "LINESTRING": "LINESTRING(0 0,1 1)", "POLYGON": "POLYGON((0 0,4 0,4 4,0 0))"}


@dataclass(frozen=True)
class Type:
    name: str
    draw: Callable[[Random], str]
    arguments: tuple = ()
    unsigned: bool = False
    charset: str | None = None
    takes_default: bool = True
    labels: tuple[str, ...] = ()

    def sql(self, table_charset):
        arguments = f"({','.join(map(str, self.arguments))})" if self.arguments else ""
        charset = f" CHARACTER SET {self.charset}" if self.charset not in (None, table_charset) else ""
        return f"{self.name}{arguments}{' UNSIGNED' * self.unsigned}{charset}"


def between(rng, low, high):
    return rng.choice([low, high, max(low, 0), max(low, -1), rng.randint(low, high), rng.randint(low, high)])


def integer(name, unsigned=False):
    bits = INTEGER_BITS[name]
    low = 0 if unsigned else -(2 ** (bits - 1))
    return Type(name, lambda rng: str(between(rng, low, low + 2**bits - 1)), unsigned=unsigned)


def decimal(precision, scale):
    def draw(rng):
        limit = 10 ** rng.choice([precision, rng.randint(1, precision)]) - 1
        number = between(rng, -limit, limit)
        whole, part = divmod(abs(number), 10**scale)
        return f"{'-' * (number < 0)}{whole}" + (f".{part:0{scale}}" if scale else "")

    return Type("DECIMAL", draw, (precision, scale))


def floating(name):
    edges = ["3.4e38", "-1.2e-38", "16777217"] if name == "FLOAT" else ["1.7976931348623157e308", "-5e-324"]
    return Type(name, lambda rng: rng.choice([*edges, "0", "0.1", repr(rng.uniform(-1e6, 1e6))]))


def bit(width):
    return Type("BIT", lambda rng: f"b'{between(rng, 0, 2**width - 1):b}'", (width,))


def fraction(rng, digits):
    return f".{between(rng, 0, 10**digits - 1):0{digits}}" if digits else ""


def moment(rng, name):
    if rng.random() < 0.1:
        return None
    first, last = TIME_RANGES[name]
    return first + dt.timedelta(seconds=between(rng, 0, int((last - first).total_seconds())))


def date():
    return Type("DATE", lambda rng: f"'{day.date()}'" if (day := moment(rng, "DATETIME")) else "'0000-00-00'")


def date_time(name, digits):
    def draw(rng):
        return f"'{when}{fraction(rng, digits)}'" if (when := moment(rng, name)) else "'0000-00-00 00:00:00'"

    return Type(name, draw, (digits,))


def time(digits):
    def draw(rng):
        longest = 839 * 3600 - 1
        seconds = between(rng, 0, longest)
        clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        part = fraction(rng, digits) if seconds < longest else ""
        sign = rng.choice(["", "-"]) if seconds or part.strip(".0") else ""
        return f"'{sign}{clock}{part}'"

    return Type("TIME", draw, (digits,))


def sized(rng, limit, literal):
    """A string of at most `limit` units from `literal(length)`. Long ones repeat, to keep the statement readable."""
    length = limit if rng.random() < 0.15 else rng.randint(0, min(limit, 12))
    return literal(length) if length <= 12 else f"REPEAT({literal(5)}, {length // 5})"


def text(name, length, charset):
    alphabet = ASCII + LETTERS[charset] * 2

    def draw(rng):
        return sized(rng, length, lambda count: quoted("".join(rng.choices(alphabet, k=count))))

    is_lob = name.endswith("TEXT")
    return Type(name, draw, () if is_lob else (length,), charset=charset, takes_default=not is_lob)


def binary(name, length):
    def draw(rng):
        return sized(rng, length, lambda count: f"x'{bytes(rng.choices(BYTES, k=count)).hex()}'")

    is_lob = name.endswith("BLOB")
    return Type(name, draw, () if is_lob else (length,), takes_default=not is_lob)


def members(name, labels, charset):
    def draw(rng):
        count = 1 if name == "ENUM" else between(rng, 0, len(labels))
        return quoted(",".join(rng.sample(labels, count)))

    return Type(name, draw, tuple(map(quoted, labels)), charset=charset, labels=tuple(labels))


def random_members(rng, name, count):
    charset = rng.choice(["latin1", "utf8mb4", "cp1251", "gbk"])
    labels = ["it's", "two words", LETTERS[charset][0], *(f"m{number}" for number in range(count - 3))]
    return members(name, labels, charset)


def geometry(name):
    shapes = [SHAPES[name]] if name in SHAPES else list(SHAPES.values())
    return Type(name, lambda rng: f"ST_GeomFromText('{rng.choice(shapes)}')", takes_default=False)


def vector(size):
    def draw(rng):
        return f"x'{struct.pack(f'<{size}f', *(rng.randint(-99, 99) / 4 for _ in range(size))).hex()}'"

    return Type("VECTOR", draw, (size,), takes_default=False)


def every_type(rng, flavor):
    """One of each type that the server has, with random sizes and charsets, in random order."""

    def charset():
        return rng.choice(list(LETTERS))

    def digits():
        return rng.randint(0, 6)

    precisions = (rng.randint(1, 18), rng.randint(19, 38), rng.randint(39, 65))
    types = [
        *(integer(name, rng.random() < 0.5) for name in INTEGER_BITS),
        Type("BOOLEAN", lambda rng: rng.choice("012")),
        *(decimal(precision, between(rng, 0, min(precision, 30))) for precision in precisions),
        *(floating("FLOAT"), floating("DOUBLE"), bit(between(rng, 1, 64))),
        Type("YEAR", lambda rng: rng.choice(["0", "1901", "2026", "2155"])),
        *(date(), time(digits()), time(digits()), *(date_time(name, digits()) for name in TIME_RANGES)),
        *(text(name, length, charset()) for name in ("CHAR", "VARCHAR") for length in (rng.randint(1, 12), 255)),
        *(text(f"{size}TEXT", length, charset()) for size, length in LOB_SIZES.items()),
        *(binary("BINARY", rng.randint(1, 12)), binary("VARBINARY", rng.choice([10, 255, 300]))),
        *(binary(f"{size}BLOB", length) for size, length in LOB_SIZES.items()),
        *(random_members(rng, "ENUM", rng.choice([4, 4, 260])), random_members(rng, "SET", rng.choice([3, 9, 64]))),
        *[Type("JSON", lambda rng: document(rng, flavor), takes_default=False)] * 4,
        geometry(rng.choice([*SHAPES, "GEOMETRY"])),
    ]
    if flavor == "9":
        types.append(vector(rng.randint(1, 4)))
    if flavor == "mariadb":
        types.append(Type("UUID", lambda rng: f"'{uuid.UUID(int=rng.getrandbits(128), version=4)}'"))
        types.append(Type("INET6", lambda rng: rng.choice(["'::'", "'2001:db8::'", "'2001:db8::1:0:ff'"])))
    rng.shuffle(types)
    return types
