import random
import subprocess
import sys
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from cdckit.sources.mysql import charsets
from cdckit.sources.mysql.encodings import ENCODINGS
from cdckit.sources.mysql.transcode import to_bytes, to_text


@pytest.fixture(params=["mysql", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)


def binary(*values):
    return pa.array(values, pa.large_binary())


def traits(collation):
    words = set(collation.replace("_cs_0900", "_czech_0900").split("_")[1:])
    return charsets.charset_of_collation(collation), words & {"bin", "cs", "ci", "ai", "as", "0900", "nopad"}


def test_every_collation_of_the_server(server):
    mariadb = server.flavor == "mariadb"
    query = "SELECT id, collation_name, character_set_name FROM information_schema.collations"
    if mariadb:
        query = query.replace("collation_name", "full_collation_name")[:-1] + "_character_set_applicability"
    for number, name, charset in server.execute(query):
        assert traits(charsets.collation_name(number, mariadb)) == traits(name)
        assert charsets.charset_of(number, mariadb) == charsets.canonical(charset)
    for charset, longest in server.execute("SELECT character_set_name, maxlen FROM information_schema.character_sets"):
        assert charsets.max_bytes(charset) == longest


def test_names():
    assert charsets.canonical("UTF8") == "utf8mb3"
    assert charsets.canonical("utf8_General_ci") == "utf8mb3_general_ci"
    assert charsets.charset_of_collation("binary") == "binary"
    assert charsets.max_bytes("klingon") == 4
    assert charsets.collation_name(0, False) is None
    assert charsets.charset_of(9999, True) is None


def candidate_codes(charset, longest):
    """Every code of one or two bytes and a sample of the longer ones, chosen without the tables under test."""
    draw = random.Random(charset)
    every = range(256)
    if charset.startswith(("utf", "ucs")):
        points = [*range(0xD800), *range(0xE000, 0x10000)]
        points = points if longest == 2 else points[:0x800] + draw.sample(points, 3000)
        points += [0x10000, 0x10FFFF, *draw.sample(range(0x10000, 0x110000), 1000)] if longest == 4 else []
        return [chr(point).encode(ENCODINGS[charsets.canonical(charset)].codec) for point in points]
    codes = list(product(every))
    if longest > 1:
        codes += product(range(128, 256), range(32, 256))
    if longest == 3:
        codes += product([0x8F], range(0xA1, 0xFF), range(0xA1, 0xFF))
    if longest == 4:
        digits = range(0x30, 0x3A)
        codes += product([0x81, 0x84, 0x85, 0x90, 0xE3, 0xFE], digits, range(0x81, 0xFF, 5), digits)
    return list(map(bytes, codes))


def test_every_code_reads_as_on_the_server(server):
    listed = "SELECT character_set_name, maxlen FROM information_schema.character_sets"
    with server.connect(sql_mode="") as connection, connection.cursor() as cursor:
        cursor.execute("CREATE DATABASE IF NOT EXISTS charsets")
        cursor.execute("SET sql_log_bin = 0")
        for charset, longest in server.execute(f"{listed} WHERE character_set_name != 'binary'"):
            rows = ",".join(f"(x'{code.hex()}')" for code in candidate_codes(charset, longest))
            cursor.execute(f"CREATE TEMPORARY TABLE charsets.t (v VARCHAR(4) CHARSET {charset}) ENGINE=MyISAM")
            cursor.execute(f"INSERT INTO charsets.t VALUES {rows}")
            cursor.execute(
                "SELECT DISTINCT CAST(v AS BINARY), CAST(CONVERT(v USING utf8mb4) AS BINARY) FROM charsets.t"
            )
            stored, shown = zip(*cursor.fetchall(), strict=True)
            cursor.execute("DROP TEMPORARY TABLE charsets.t")

            text, originals = to_text(binary(*stored), charset)
            read = zip(stored, shown, text.to_pylist(), strict=True)
            assert [(charset, code, want, got) for code, want, got in read if want.decode() != got][:5] == []
            back = to_bytes(text, charset).to_pylist()
            kept = originals.to_pylist() if originals else [None] * len(stored)
            assert kept == [None if code == again else code for code, again in zip(stored, back, strict=True)]
            mapped = [(code, want) for code, want in zip(stored, shown, strict=True) if b"?" not in want]
            codes, characters = map(b"".join, zip(*mapped, strict=True))
            assert charsets.decode(codes, charset) == characters.decode()
        cursor.execute("DROP DATABASE charsets")


@pytest.mark.parametrize(
    "charset", ["utf8mb4", "utf8", "latin1", "swe7", "sjis", "ujis", "gb18030", "utf16le", "utf32"]
)
def test_any_bytes_can_be_restored(charset):
    draw = random.Random(1)
    values = [draw.randbytes(draw.randrange(9)) if draw.random() < 0.9 else None for _ in range(3000)]
    text, originals = to_text(binary(*values)[3:], charset)
    text.validate(full=True)
    restored = to_bytes(text, charset)
    assert (pc.coalesce(originals, restored) if originals else restored).to_pylist() == values[3:]
    for value in filter(None, values):
        charsets.decode(value, charset)


def test_only_cells_that_lose_something_keep_their_bytes():
    text, originals = to_text(binary(b"\xfa\x40", b"\xee\xef", None, b"a\x82", b"\xa0b"), "cp932")
    assert text.to_pylist() == ["ⅰ", "ⅰ", None, "a?", "?b"]
    assert originals.to_pylist() == [None, b"\xee\xef", None, b"a\x82", b"\xa0b"]


def test_a_character_does_not_span_cells():
    assert to_text(binary(b"a\xc3", b"\xa9b"), "utf8mb4")[0].to_pylist() == ["a?", "?b"]


def test_a_surrogate_which_mariadb_stores_becomes_valid_text():
    text, originals = to_text(binary(b"\xed\xa0\x80", "é".encode()), "utf8mb4")
    assert (text.to_pylist(), originals.to_pylist()) == (["?", "é"], [b"\xed\xa0\x80", None])


@pytest.mark.parametrize(("charset", "value"), [("utf8mb4", "é😀".encode()), ("latin1", b"abc"), ("gbk", b"abc")])
def test_utf8_and_ascii_are_not_copied(charset, value):
    values = binary(value, None)
    text, originals = to_text(values, charset)
    assert originals is None
    assert text.buffers()[2].address == values.buffers()[2].address


@pytest.mark.parametrize("charset", ["utf8mb4", "latin1", "utf16"])
@pytest.mark.parametrize("values", [[], [None], [b"", None]])
def test_arrays_with_no_bytes(charset, values):
    text, originals = to_text(binary(*values), charset)
    assert originals is None
    assert to_bytes(text, charset).to_pylist() == values


def test_decode_escapes_what_it_cannot_read():
    assert charsets.decode(b"\x81\x80", "latin1") == "\x81€"
    assert charsets.decode(b"\x81\\'\xff", "gbk") == "乗'\udcff"
    assert charsets.decode(b"\x00a\x00", "utf16") == "a\udc00"
    assert charsets.decode(b"\xc3\xa9\xff", None) == charsets.decode(b"\xc3\xa9\xff", "binary") == "é\udcff"


def test_schemas_can_be_read_without_numba_or_arrow():
    code = "import sys, cdckit.sources.mysql.values; assert not {'numba', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
