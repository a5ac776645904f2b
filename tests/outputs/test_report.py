from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pytest

import cdckit
from cdckit.demo import run, sample
from tests.conformance import run_case
from tests.outputs.undoing import Shop

CASES = Path(__file__).parents[1] / "cases"
SECTIONS = ["Coverage", "Operations", "Families", "Largest transactions", "Schema changes"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = Counter(), [], {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.setdefault(self.lasttag, []).extend(filter(None, [text.strip()]))


def sheets(path):
    rows = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}
    return {title: [dict(zip(names, row, strict=True)) for row in body] for title, (names, *body) in rows.items()}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = cdckit.open(tmp_path_factory.mktemp("report") / "shop.cdc")
    store.capture(sample("shop"))
    return store


def test_the_demo_writes_a_page_that_needs_nothing_else(tmp_path, capsys):
    run(tmp_path / "demo.cdc")
    path = tmp_path / "demo.cdc" / "report.html"
    assert path.as_uri() in capsys.readouterr().out
    page = Page(path)
    assert page.texts["h2"] == SECTIONS
    assert any(text.startswith("ALTER TABLE orders") for text in page.texts["td"])
    assert page.tags["svg"] >= 4
    assert not page.tags.keys() & {"script", "link", "img", "image", "iframe"}
    assert not [name for name, _ in page.attributes if name.endswith(("src", "href"))]
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    assert {value[5:-1] for name, value in page.attributes if name == "clip-path"} <= set(ids)


def test_the_workbook_counts_what_changes_lists(store, tmp_path):
    span = "2026-03-03", "2026-03-04"
    book = sheets(store.report(tmp_path / "report.xlsx", *span))
    assert set(SECTIONS) < set(book)
    for row in book["Operations"]:
        counts = Counter(store.table(row["table"]).changes(*span).arrow()["_op"].to_pylist())
        assert [row[f"{op}s"] for op in ("insert", "update", "delete")] == [
            counts[op] for op in ("insert", "update", "delete")
        ]
    sizes = sorted(filter(None, store.transactions(*span).arrow()["rows"].to_pylist()), reverse=True)
    assert [row["rows"] for row in book["Largest transactions"]] == sizes[:10]
    assert [(row["table"], row["kind"]) for row in book["Schema changes"]] == [("shop.orders", "alter")]
    [summary] = book["Summary"]
    assert summary["transactions"] == len(sizes)
    assert summary["row_changes"] == sum(row["rows"] for row in book["Operations over time"])


def test_names_and_statements_stay_text(mysql, tmp_path):
    shop, name = Shop(mysql, tmp_path), "<img src=x></text></svg><script>"
    shop.run(f"CREATE TABLE `{name}` (`=1+1` INT, `{name}` INT) COMMENT '</td><script>'")
    shop.run(f"INSERT INTO `{name}` VALUES (1, 1)", f"UPDATE `{name}` SET `=1+1` = 2, `{name}` = 2")
    store = shop.store()
    page = Page(store.report(tmp_path / "report.html"))
    assert not page.tags.keys() & {"script", "img"}
    assert f"shop.{name}" in page.texts["figcaption"]
    families = openpyxl.load_workbook(store.report(tmp_path / "report.xlsx"))["Families"]
    assert (families["C2"].value, families["C2"].data_type) == (f"=1+1, {name}", "s")


@pytest.mark.parametrize(
    ("case", "tag", "text"),
    [
        ("changefeed/family-change-rows", "text", "Writes by family"),
        ("changefeed/webhook-families", "text", "rows (these changes have no timestamps)"),
        ("binlog/file_missing", "td", "incomplete"),
    ],
)
def test_families_untimed_feeds_and_gaps_show(case, tag, text, tmp_path):
    store = cdckit.open(tmp_path / "store.cdc")
    run_case(CASES / case, store)
    assert text in Page(store.report(tmp_path / "report.html")).texts[tag]


def test_a_report_on_nothing_says_so(store, tmp_path):
    assert "None." in Page(store.report(tmp_path / "quiet.html", until="2020-01-01")).texts["p"]
    empty = cdckit.open(tmp_path / "empty.cdc")
    assert sheets(empty.report(tmp_path / "empty.xlsx"))["Summary"][0]["row_changes"] == 0


def test_requests_that_make_no_report(store, tmp_path):
    with pytest.raises(cdckit.BadQuery, match=r"\.html or \.xlsx"):
        store.report(tmp_path / "report.pdf")
    with pytest.raises(cdckit.BadQuery, match="comes before"):
        store.report(tmp_path / "report.html", "2026-03-04", "2026-03-03")
