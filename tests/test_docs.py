"""Every link in the manual leads somewhere, and every configuration in it or in config/ loads."""

import re
from pathlib import Path

import pytest

from berth.insight.sources import dry_engine

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_configuration_loads(tmp_path):
    files = sorted((ROOT / "config").glob("*.yaml"))
    for page in PAGES:
        for number, (language, text) in enumerate(CODE.findall(page.read_text())):
            if language == "python":
                (tmp_path / text.partition("\n")[0].removeprefix("# ")).write_text(text)
            elif "kind: KubeSchedulerConfiguration" in text:
                files.append(tmp_path / f"{page.stem}-{number}.yaml")
                files[-1].write_text(text)
    assert any(file.parent == tmp_path for file in files)
    for file in files:
        assert dry_engine(file).profiles
