"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from cdckit.api import Result

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/binlogs.md", "docs/live.md", "docs/queries.md", "docs/remote.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes, make = [], Result.__init__

    def make_and_run(result, *arguments, **options):
        make(result, *arguments, **options)
        sizes.append(len(result.fetchall()))

    monkeypatch.setattr(Result, "__init__", make_and_run)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), names)
    assert names["store"].tables().fetchall()
    assert any(sizes)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
