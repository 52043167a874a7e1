"""The manual's code runs, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

import adaptive_lip as al

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if code(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("__main__")  # so that what a page defines can be pickled
    monkeypatch.setitem(sys.modules, "__main__", module)
    namespace = vars(module)
    for block in code(page):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace["al"] is al


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in al.__all__ if f"`{name}" not in text] == []


def test_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = runpy.run_path(str(ROOT / "examples" / "water.py"))
    assert demo["error"] <= demo["result"].certificate.bound <= 0.1
    assert (tmp_path / "water.png").stat().st_size > 10_000
