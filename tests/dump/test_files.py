"""One real dump, as it looks after it was compressed, cut, edited or sent through Windows."""

from pathlib import Path

import pyarrow as pa
import pytest

from cdckit.model.errors import BadInput
from cdckit.sources.dump import reader
from cdckit.sources.dump import rows as scanning
from cdckit.sources.dump.reader import is_dump, read_position, read_tables
from cdckit.sources.files import InputFile
from tests.dump.dumping import rows

CASE = Path(__file__).parents[1] / "cases/binlog/dump_after_log"
DUMP = (CASE / "dump.sql").read_bytes()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "dump.sql").write_bytes(content)
        return InputFile(tmp_path / "dump.sql", named=True)

    return save


def test_values(saved):
    file = saved(DUMP)
    assert read_position(file) == ("binlog", 2, 2146, False)
    tables = rows(file)
    _, name, _, _, document, raw = tables["shop.items"][0]
    assert (name, document, raw) == ('it\'s \\ "odd"),(\n🙂', '{"a": "b\\"c"}', b"\0\xff'\\\n")
    assert tables["shop.quiet"] == [(1,), (2,)]


def test_other_files_are_not_dumps(saved):
    assert not is_dump(InputFile(CASE / "binlog.000002", named=True))
    assert not is_dump(saved(b"CREATE TABLE t (id INT);"))
    assert not is_dump(saved(b""))


@pytest.mark.parametrize(
    "change",
    [
        lambda content: pa.compress(content, "gzip", asbytes=True),
        lambda content: pa.compress(content, "zstd", asbytes=True),
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"),
        lambda content: b"mysqldump: [Warning] Using a password can be insecure.\n" + content.rstrip(),
        lambda content: content.replace(b"VALUES (", b"VALUES\n(").replace(b"),(2", b"),\n(2"),
    ],
)
@pytest.mark.parametrize("block", [1, 50, 1 << 20])
def test_same_rows_in_any_form_and_block_size(saved, monkeypatch, change, block):
    expected = rows(saved(DUMP))
    monkeypatch.setattr(reader, "BLOCK", block)
    monkeypatch.setattr(scanning, "MOST_CELLS", block)
    file, counts = saved(change(DUMP)), []
    assert is_dump(file)
    assert read_position(file).offset == 2146
    assert rows(file, advance=counts.append) == expected
    assert sum(counts) == file.size
    assert rows(file, wanted=lambda name: name.table == "quiet") == {"shop.quiet": [(1,), (2,)]}


def test_batches_may_be_left_unread(saved):
    assert [table.name.table for table in read_tables(saved(DUMP), lambda _: True, lambda _: None)] == [
        "items",
        "quiet",
    ]


def test_cut_anywhere(saved):
    for length in range(DUMP.index(b"-- Position"), DUMP.index(b"=@OLD_SQL_MODE"), 7):
        with pytest.raises(BadInput, match=r"offset \d+: the dump is cut short"):
            rows(saved(DUMP[:length]))
    with pytest.raises(BadInput, match="cannot be read"):
        rows(saved(pa.compress(DUMP, "gzip", asbytes=True)[:-40]))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"(1),(2)", b"(1),(2,3)", "does not fit its table"),
        (b"(1),(2)", b"(1),('2)", "damaged"),
        (b"(1),(2)", b"(1),(x)", "shop.quiet.id holds a value that is no int"),
        (b"(1),(2)", b"(1),(2147483648)", "shop.quiet.id holds a value that is no int"),
        (b"`quiet` VALUES", b"`quiet` (`other`) VALUES", "no column other"),
        (b"`price` decimal", b"`price` dozen", "statement cannot be read"),
        (b"SQL_MODE='NO_AUTO_VALUE_ON_ZERO'", b"SQL_MODE=''", "--tab"),
        (b"-- Dump completed", DUMP.replace(b"2146", b"2999"), "a second dump"),
    ],
    ids=range(8),
)
def test_refused(saved, old, new, cause):
    with pytest.raises(BadInput, match=cause):
        rows(saved(DUMP.replace(old, new)))


def test_no_position(saved):
    with pytest.raises(BadInput, match=r"--source-data=2.*--master-data=2.*`schema`"):
        read_position(saved(DUMP.replace(b"-- CHANGE", b"--")))


@pytest.mark.parametrize("whose", [b"(the source for this replica)", b"(the master of this slave)"])
def test_position_of_another_server(saved, whose):
    with pytest.raises(BadInput, match="--dump-replica"):
        read_position(saved(DUMP.replace(b"recovery from", b"recovery from " + whose)))
