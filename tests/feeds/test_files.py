"""Files as people save them, damaged ones, and what is remembered of them."""

import gzip
import io
import json

import pyarrow as pa
import pytest

import cdckit
from cdckit.sources.files import InputFile
from tests.feeds.writing import hlc, message, ops, rows

MESSAGES = [message(n, n, {"doc": {"a b": [n, None]}, "id": n, "name": f"Zoë\t{n}"}) for n in range(1, 4)]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in MESSAGES)
ROWS = [{"id": n, "doc": f'{{"a b":[{n},null]}}', "name": f"Zoë\t{n}"} for n in range(1, 4)]


def shell(delimiter, spell):
    lines = (delimiter.join(["t", spell(json.dumps(m["key"])), spell(json.dumps(m))]) for m in MESSAGES)
    return "\n".join([delimiter.join(["table", "key", "value"]), *lines, ""])


def in_hex(text):
    return "\\x" + text.encode().hex()


def escaped(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '""') + '"'


BANNER = "#\n# Welcome to the CockroachDB SQL shell.\n#\n"
FORMS = {
    "bom and crlf": "\ufeff" + LINES.replace("\n", "\r\n"),
    "blank lines": "\n" + LINES.replace("\n", "\n \t\n\n"),
    "no last newline": LINES.rstrip(),
    "run together": LINES.replace("\n", ""),
    "pretty": "\n".join(json.dumps(each, indent="\t") for each in MESSAGES),
    "array": json.dumps(MESSAGES),
    "pretty array": json.dumps(MESSAGES, indent=2),
    "webhook": json.dumps({"payload": MESSAGES, "length": 3}, indent=1),
    "banner": f"{BANNER}{LINES}(3 rows)\n\nTime: 12ms\n",
    "console": "".join(
        f"CreateTime:1\tPartition:0\tOffset:{n}\tNO_HEADERS\t{m['key']}\t{json.dumps(m)}\n"
        for n, m in enumerate(MESSAGES)
    ),
    "tsv": shell("\t", escaped),
    "csv with carriage returns": shell(",", escaped).replace("\n", "\r"),
    "csv with a banner": f"\ufeff{BANNER}{shell(',', in_hex)}\n(3 rows)".replace("\n", "\r\n"),
    "csv with no header or last newline": shell(",", in_hex).partition("\n")[2].rstrip(),
    "shell ndjson": "".join(
        json.dumps({"key": in_hex(str(m["key"])), "table": "t", "value": in_hex(json.dumps(m))}) + "\n"
        for m in MESSAGES
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [150, 1 << 20])
def test_saved_forms_agree(form, block, store, tmp_path, monkeypatch):
    for module in ("feeds.framing", "changefeed.shell"):
        monkeypatch.setattr(f"cdckit.sources.{module}.BLOCK", block)
    (tmp_path / "feed").write_bytes(FORMS[form].encode())
    summary = store.capture(tmp_path / "feed")
    assert rows(store, "t") == ROWS
    assert not any("unfinished" in note for note in summary.notes)


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True), bytes])
def test_standard_input(pack, store, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(pack(LINES.encode()))))
    store.capture("-")
    assert rows(store, "t") == ROWS


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"after": {"id": 9', "not valid JSON"),
        (b'{"after": {"id": 09}}', "not valid JSON"),
        (b'{"after": {"id": 9,}}', "not valid JSON"),
        (b'{"after": {"id": "\\q"}}', "not valid JSON"),
        (b'{"after": {"id": NaN}}', "not valid JSON"),
        (b'{"after": {"id": "\xff"}}', "UTF-8"),
        (b"Exception in thread main", "not a record"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"hello": 1}', "neither"),
        (b'{"after": 5, "key": [1], "topic": "t"}', "not a JSON object"),
        (b'{"after": {}, "key": [1], "topic": "t", "updated": 1.77e18}', "HLC"),
        (b'{"after": {"id": 1}, "key": [1]}', "does not name its table"),
        (b'{"payload": [], "length": 1}', "length"),
        (b'{"schema": {"fields": 5}, "payload": {"after": {"id": 1}, "topic": "t"}}', "Connect schema"),
        (b'{"after": ' + b"[" * 1001 + b"]" * 1001 + b"}", "1,000 levels"),
    ],
)
def test_a_malformed_record_is_named_and_nothing_is_stored(line, problem, store, tmp_path):
    (tmp_path / "feed.ndjson").write_bytes(LINES.encode() + b"\n" + line + b"\n" + LINES.encode())
    with pytest.raises(cdckit.Error, match=rf"feed\.ndjson, line 5: .*{problem}"):
        store.capture(tmp_path / "feed.ndjson")
    assert store.tables().fetchall() == []


@pytest.mark.parametrize("line", ["t,[1]", "t,[1],\\x7bzz7d", 't,[1],"{""after"": ', "t,[1],\\x7b7d7d"])
def test_a_malformed_shell_row_is_named(line, store, save):
    lines = shell(",", in_hex).splitlines()
    with pytest.raises(cdckit.Error, match="line 4: "):
        store.capture(save([*lines[:2], "", line, *lines[2:]], "feed.csv"))


def test_a_record_past_the_size_limit_is_refused(store, save, monkeypatch):
    monkeypatch.setattr("cdckit.sources.feeds.framing.LARGEST_RECORD", 1 << 20)
    with pytest.raises(cdckit.Error, match=r"line 2: .*limit of 1 MiB"):
        store.capture(save([MESSAGES[0], message(2, 2, {"id": 2, "name": "x" * (2 << 20)})]))


@pytest.mark.parametrize("form", ["bom and crlf", "pretty array", "console", "tsv"])
def test_a_growing_file_gives_each_record_once(form, store, tmp_path):
    path, content = tmp_path / "feed", FORMS[form].encode()
    for size in [*range(len(content) // 2, len(content), 13), len(content)]:
        path.write_bytes(content[:size])
        store.capture(path)
    assert rows(store, "t") == ROWS
    assert ops(store, "t") == {"insert": 3}


def test_a_torn_line_is_reported(store, tmp_path):
    (tmp_path / "feed").write_text(LINES[:-9], encoding="utf-8")
    assert any("left for the next capture" in note for note in store.capture(tmp_path / "feed").notes)
    assert rows(store, "t") == ROWS[:2]


def cloud_name(number):
    return f"bucket/20260202024000{number:019d}-c41d9e07b25a6f38-1-2-{number:08x}-my-t+f-1a.ndjson"


def test_only_the_new_file_of_a_folder_is_read(store, save, tmp_path, monkeypatch):
    for number in (1, 3):
        save([{"after": {"id": number}, "key": [number], "updated": hlc(number)}], cloud_name(number))
    save(["CREATE TABLE t (id INT);"], "bucket/schema.sql")
    store.capture(tmp_path / "bucket")
    (tmp_path / "bucket/schema.sql").unlink()
    new, opened, open = (
        save([{"after": {"id": 2}, "key": [2], "updated": hlc(2)}], cloud_name(2)),
        set(),
        InputFile.open,
    )
    monkeypatch.setattr(InputFile, "open", lambda file, *more: opened.add(file.path) or open(file, *more))
    assert store.capture(tmp_path / "bucket").changes == 1
    assert opened == {new}
    assert rows(store, "my-t") == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_a_feed_with_no_timestamps_is_not_doubled_by_another_selection(store, save):
    path = save({"after": {"id": 1, "n": n}, "key": [1], "topic": topic} for n in (1, 2) for topic in "ab")
    store.capture(path, include="a", name="east")
    assert [row[0] for row in store.tables().fetchall()] == ["east.a"]
    store.capture(path, name="east")
    assert ops(store, "east.a") == ops(store, "east.b") == {"insert": 1, "update": 1}


def test_format_settles_a_bare_row(store, save):
    path = save([{"id": 1, "n": 1}, {"id": 1, "n": 2}])
    with pytest.raises(cdckit.Error, match="format"):
        store.capture(path, table="t")
    store.capture(path, format="debezium", table="t", key="id")
    assert rows(store, "t") == [{"id": 1, "n": 2}]
