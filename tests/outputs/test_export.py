import csv
import datetime as dt
import gzip
import hashlib
import json
import re
import subprocess
import sys
import zipfile

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdckit
from cdckit.demo import sample

EDGES = """
    select 20.40::decimal(10,2) as price, 12345678901234567890.123456789012345678::decimal(38,18) as wide,
    18446744073709551615::ubigint as long, 12345678901234567890123456789012345678::hugeint as huge,
    0.1::double + 0.2 as fraction, '-inf'::double as infinite, '\\x00\\xff\\x5c'::blob as bytes,
    to_microseconds(-3020398999999) as duration, '2027-01-02 03:04:05.678901+00'::timestamptz as moment,
    '' as empty, null::varchar as missing, '=1+1' as formula, 'a,"b"' || chr(10) || 'é😀' as text,
    {'cost': 0.10::decimal(5,2), 'waits': [to_microseconds(-1), null]} as nested
"""
FAILS_LATE = "select case when n < 300000 then n else error('late') end as n from range(400000) t(n)"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = cdckit.open(tmp_path_factory.mktemp("export") / "shop.cdc")
    store.capture(sample("shop"))
    return store


def cells(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


def cdckit_command(*arguments):
    command = [sys.executable, "-c", "from cdckit.cli import main; main()", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("format", ["parquet", "raw-csv", "jsonl", "arrow", "duckdb"])
def test_values_survive_exactly(store, format, tmp_path):
    path = store.export(EDGES, tmp_path / f"it's.{format.removeprefix('raw-')}", format=format).path
    reader = duckdb.connect()
    expected = reader.sql(EDGES)
    types = dict(zip(expected.columns, map(str, expected.types), strict=True))
    if format == "duckdb":
        found = duckdb.connect(path).table('"it\'s"').to_arrow_table()
    elif format in ("parquet", "arrow"):
        found = pq.read_table(path) if format == "parquet" else pa.ipc.open_file(path).read_all()
    elif format == "jsonl":  # by a reader that knows nothing of decimals, and takes only standard JSON
        row = json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)
        found = pa.Table.from_pylist([row | {"long": str(row["long"]), "huge": str(row["huge"])}])
    else:
        found = reader.read_csv(str(path), header=True, all_varchar=True, allow_quoted_nulls=False).to_arrow_table()
    casts = ", ".join(f'"{name}"::{type}' for name, type in types.items())
    assert reader.from_arrow(found).project(casts).fetchall() == expected.fetchall()


def test_json_lines_keep_a_decimal_as_written(store, tmp_path):
    path = store.export("select 20.40 as a, [{'b': map {'c': 1.10}}] as d", tmp_path / "a.jsonl.gz").path
    assert json.loads(gzip.decompress(path.read_bytes())) == {"a": "20.40", "d": [{"b": {"c": "1.10"}}]}


def test_json_lines_keep_the_numbers_of_a_json_column(store, tmp_path):
    rest = (
        """20.40 as "a'""b", 'x,"\ny' as t, timestamptz '2026-03-04 12:00Z' as ts, 'nan'::double as f, null::int as n"""
    )
    document = """'{"n": [1.10, 0.12345678901234567890123,],\n "s": "a \\" ,] b"}'::json as doc, null::json as none"""
    plain = store.export(f"select {rest}", tmp_path / "plain.jsonl").path.read_text()
    exported = store.export(f"select {rest}, {document}", tmp_path / "a.jsonl.gz")
    nested = ',"doc":{"n":[1.10,0.12345678901234567890123],"s":"a \\" ,] b"},"none":null}\n'
    assert (exported.rows, gzip.decompress(exported.path.read_bytes()).decode()) == (1, plain[:-2] + nested)


def test_csv_keeps_formulas_from_running(store, tmp_path):
    texts = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "-12.50", "1=1", "plain"]
    query = f"select unnest({texts}) as \"=name\", -1 as n, '=2'::enum('=2') as label".replace("'\\t1'", "chr(9) || 1")
    with store.export(query, tmp_path / "a.csv").path.open(newline="") as file:
        heading, *rows = csv.reader(file)
    assert heading == ["'=name", "n", "label"]
    assert rows == [["'" * (index < 6) + text, "-1", "'=2"] for index, text in enumerate(texts)]


def test_excel_gets_text_for_what_it_would_round_or_run(store, tmp_path):
    more = "999999999999999 as fits, date '1899-12-31' as early, timestamptz '2027-01-02 04:04:05.678+01' as millis"
    path = store.export(f"select *, {more}, '<r><t>x</t></r>' as markup from ({EDGES})", tmp_path / "a.xlsx").path
    assert dict(zip(*cells(path)["a"], strict=True)) == {
        **{"price": 20.4, "wide": "12345678901234567890.123456789012345678", "long": "18446744073709551615"},
        **{"huge": "12345678901234567890123456789012345678", "fraction": 0.1 + 0.2, "infinite": "-inf"},
        **{"bytes": "\\x00\\xFF\\x5C", "duration": "-838:59:58.999999", "moment": "2027-01-02 03:04:05.678901+00"},
        **{"empty": "", "missing": None, "formula": "=1+1", "text": 'a,"b"\né😀'},
        **{"nested": '{"cost":"0.10","waits":["-00:00:00.000001",null]}', "fits": 999999999999999},
        **{"early": "1899-12-31", "millis": dt.datetime(2027, 1, 2, 3, 4, 5, 678000), "markup": "<r><t>x</t></r>"},
    }
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_rows_past_a_sheet_go_on_further_ones(store, tmp_path, monkeypatch):
    monkeypatch.setattr("cdckit.outputs.export.workbook.SHEET_ROWS", 2)
    assert cells(store.export("select range as n from range(4)", tmp_path / "a[1].xlsx").path) == {
        "a_1_": [("n",), (0,), (1,)],
        "a_1_ (2)": [("n",), (2,), (3,)],
    }


def test_text_too_long_for_a_cell_is_refused(store, tmp_path):
    with pytest.raises(cdckit.BadQuery, match="essay in row 1 is longer"):
        store.export("select repeat('x', 40000) as essay", tmp_path / "a.xlsx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl", "arrow", "xlsx", "duckdb"])
def test_the_target_is_replaced_only_when_complete(store, ending, tmp_path):
    path = tmp_path / f"a.{ending}"
    path.write_text("earlier")
    path.chmod(0o600)
    with pytest.raises(cdckit.Error, match="late"):
        store.export(FAILS_LATE.replace("00000", "000") if ending == "xlsx" else FAILS_LATE, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
    assert store.export("from products where false", path).rows == 0
    assert store.export(store.table("orders").changes(), path).rows == 963
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)


def test_a_table_is_exported_as_of_a_point(store, tmp_path):
    expected = store.table("orders").as_of("2026-03-03").arrow().sort_by("id").to_pylist()
    for what in ("orders", "from orders", store.table("orders")):
        path = store.export(what, tmp_path / "a.parquet", at="2026-03-03").path
        assert pq.read_table(path).sort_by("id").to_pylist() == expected


def test_paths_that_cannot_be_used(store, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "open.duckdb.wal").touch()
    refusals = {"a.txt": "End it in", "folder.csv": "not a plain file", "file/a.csv": "cannot be written"}
    for name, message in (refusals | {"open.duckdb": "open in another program"}).items():
        with pytest.raises(cdckit.Error, match=message):
            store.export("orders", tmp_path / name)


def test_every_table_at_one_point_with_a_manifest(store, tmp_path):
    store.export_tables(tmp_path / "set", format="csv")
    folder = store.export_tables(tmp_path / "set", at="2026-03-03 12:00", exclude="customers").path
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["point"] == "2026-03-03 12:00"
    assert [entry["table"] for entry in manifest["tables"]] == ["shop.order_items", "shop.orders", "shop.products"]
    assert len(list(folder.iterdir())) == 4
    for entry in manifest["tables"]:
        state, file = store.table(entry["table"]).as_of("2026-03-03 12:00"), folder / entry["file"]
        assert entry["position"] == state.position
        assert entry["rows"] == len(state.fetchall()) == len(pq.read_table(file))
        assert entry["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_folder_with_other_files_is_left_alone(store, tmp_path):
    (store.export_tables(tmp_path).path / "notes.txt").touch()
    with pytest.raises(cdckit.Error, match=r"holds notes\.txt"):
        store.export_tables(tmp_path)


def test_incomplete_history_is_exported_only_when_asked(tmp_path):
    store = cdckit.open(tmp_path / "gap.cdc")
    store.capture([sample("shop") / "binlog.000001", sample("shop") / "binlog.000003"])
    with pytest.raises(cdckit.IncompleteHistory):
        store.export_tables(tmp_path / "set")
    assert not (tmp_path / "set").exists()
    assert store.export_tables(tmp_path / "set", partial=True).manifest["partial"]


def test_commands_write_what_a_pipe_gets(store, tmp_path):
    query = "select 20.40 as price, '=1' as text"
    printed = cdckit_command("sql", store.path, query, "--format", "jsonl").stdout
    assert cdckit_command("sql", store.path, query, "-o", tmp_path / "a.jsonl").stdout == ""
    assert printed == (tmp_path / "a.jsonl").read_text() == '{"price":"20.40","text":"=1"}\n'
    cdckit_command("export", store.path, query, tmp_path / "a.csv", "--format", "raw-csv")
    assert (tmp_path / "a.csv").read_text() == "price,text\n20.40,=1\n"


def test_exporting_loads_no_library_that_it_does_not_need(store, tmp_path):
    code = (
        "import sys, cdckit; cdckit.open(sys.argv[1]).export('orders', sys.argv[2]);"
        "sys.exit(' '.join({'altair', 'numba', 'xlsxwriter', 'vl_convert'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code, store.path, tmp_path / "a.csv"], check=False).returncode == 0


@pytest.mark.parametrize("text", ["_x0041_x0042_", "_x0041\x01", "<r>_x0041_\r</r>", "_x0041_\uffff"])
def test_excel_reads_back_text_that_looks_like_its_escapes(store, text, tmp_path):
    [_, (cell,)] = cells(store.export(f"select '{text}' as v", tmp_path / "a.xlsx").path)["a"]
    assert re.sub(r"_x([0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), cell) == text


def test_map_keys_and_union_members_keep_their_digits(store, tmp_path):
    long = 12345678901234567891
    query = f"select map {{{long}::hugeint: 1}} as m, union_value(a := {long}::hugeint) as u"
    path = store.export(query, tmp_path / "a.parquet").path
    assert pq.read_table(path).to_pylist() == [{"m": [(long, 1)], "u": str(long)}]


@pytest.mark.parametrize("name", ["a" * 300, "a\0"])
def test_a_name_that_no_file_can_have(store, name, tmp_path):
    for write, ending in ((store.report, "html"), (store.sync, "duckdb"), (store.export_tables, "set")):
        with pytest.raises(cdckit.Error, match="Give another path"):
            write(tmp_path / f"{name}.{ending}")
