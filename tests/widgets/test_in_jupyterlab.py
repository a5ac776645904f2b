import json
import re

import pytest
from playwright.sync_api import expect

from cdckit.widgets.launching import notebook_for
from tests.widgets.lab import CHROMIUM, drag, notebook, serving
from tests.widgets.screen import ACCIDENT

MARKUP = '<img src="x.png"><b>$1$</b>'


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_finding_the_accident_by_clicking(shop, tmp_path):
    outside, notes = [], tmp_path / "notes.ndjson"
    notes.write_text(json.dumps({"after": {"id": 1, MARKUP: MARKUP}, "key": [1], "topic": "notes"}) + "\n")
    shop.capture(notes)
    with serving(shop.path, tmp_path) as address, notebook(address, outside, timezone_id="Asia/Tokyo") as page:
        app = page.locator(".cdc-app")
        rows, timeline = app.locator("tbody tr:visible"), app.locator(".cdc-figure svg").first
        expect(timeline).to_contain_text("alter")
        app.get_by_label("Table", exact=True).select_option("shop.products")
        expect(timeline).not_to_contain_text("alter")
        expect(rows.first).to_contain_text("14:07:31")

        drag(page, timeline.bounding_box(), 0.78, 0.95)
        expect(app.get_by_label("From", exact=True)).to_have_value(re.compile("2026-03-04 (0[89]|10):"))
        expect(timeline).to_contain_text("Mar 04, 2026, UTC")
        expect(app.locator(".cdc-busy")).to_have_count(0)

        rows.first.click()
        detail = app.locator(".cdc-detail")
        expect(detail).to_contain_text(ACCIDENT)
        expect(detail).to_contain_text("UPDATE products SET price = 9.99")
        expect(detail.locator(".cdc-changed").first).to_have_text("25.40 → 9.99")

        app.get_by_role("button", name="Table before").click()
        price = rows.first.locator("td").nth(2)
        expect(price).to_have_text("25.40")
        handle, track = app.locator(".noUi-handle"), app.locator(".noUi-base")
        expect(handle).to_be_visible()
        box, grip = track.bounding_box(), handle.bounding_box()
        drag(page, box, (grip["x"] + grip["width"] / 2 - box["x"]) / box["width"], 0.9)
        expect(price).to_have_text("9.99")

        name_filter = app.get_by_label("Filter name")
        name_filter.fill("kettle")
        name_filter.press("Enter")
        expect(rows).to_have_text([re.compile("Gooseneck kettle9.99")])
        expect(app.locator(".cdc-footer:visible")).to_contain_text("kettle")

        app.get_by_label("At", exact=True).fill(MARKUP)
        page.keyboard.press("Enter")
        expect(app.locator(".cdc-error:visible")).to_contain_text(MARKUP)

        app.get_by_role("button", name="Families").click()
        expect(app.locator(".cdc-figure:visible svg")).to_have_count(4)

        app.get_by_role("button", name="Zoom out").click()
        app.get_by_label("Table", exact=True).select_option("notes")
        app.get_by_role("button", name="Time travel").click()
        expect(rows.locator("td")).to_have_text(["1", MARKUP])
        expect(app.locator("img")).to_have_count(0)
    assert outside == []


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_a_capture_that_follows_shows_its_progress(store, tmp_path):
    (tmp_path / "feed").mkdir()
    path = notebook_for(store.path)
    path.write_text(path.read_text().replace("store.explore()", "store.capture('feed', follow=True)"))
    with serving(store.path, tmp_path) as address, notebook(address, []) as page:
        output = page.locator(".jp-OutputArea")
        expect(output).to_contain_text("feed: following; 0 new changes")
        (tmp_path / "feed" / "1.ndjson").write_text(
            json.dumps({"after": {"id": 1}, "key": [1], "topic": "<b>t</b>"}) + "\n"
        )
        expect(output.locator("td").first).to_have_text("<b>t</b>")
        output.get_by_role("button", name="Stop").click()
        expect(output).to_contain_text("feed: stopped; 1 new change")
