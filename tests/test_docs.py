"""The manual's code runs, its links lead somewhere, and its reference matches the code."""

import inspect
import math
import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest

import adaptive_lip as al

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs" / "reference.md").read_text("utf-8")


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


def anchors(page):
    """The headings of a page, as GitHub writes them in links."""
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text] == []


def test_the_reference_names_everything():
    assert [name for name in al.__all__ if f"`{name}" not in REFERENCE] == []


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind, p.default) for p in found if p.name != "self" and p.kind != p.VAR_KEYWORD
    ]


def test_the_reference_has_the_real_signatures():
    owners = {"": al, "loop.": al.Loop, "result.": al.Result}
    calls = re.findall(r"`(|loop\.|result\.)(\w+)\(([^`]*)\)`", REFERENCE)
    calls = [call for call in calls if call[0] or call[1] in al.__all__]
    assert len(calls) > 40
    for owner, name, arguments in calls:
        written = parameters(
            eval(f"lambda {arguments.removesuffix(', ...')}: 0", {"inf": math.inf})
        )
        real = parameters(getattr(owners[owner], name))
        assert written == (real[: len(written)] if arguments.endswith("...") else real), name


def test_the_reference_has_every_option_of_the_loop():
    table = REFERENCE.split("### Options of Loop")[1].split("\n## ")[0]
    written = {
        name: eval(default.strip("` ")) if default.strip() else inspect.Parameter.empty
        for names, default in re.findall(r"^\| (`.*?`) \|(.*?)\|", table, re.M)
        for name in re.findall(r"\w+", names)
    }
    assert written == {name: default for name, _, default in parameters(al.Loop)[3:]}


def test_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demo = runpy.run_path(str(ROOT / "examples" / "water.py"))
    assert demo["error"] <= demo["result"].certificate.bound <= 0.1
    assert (tmp_path / "water.png").stat().st_size > 10_000
