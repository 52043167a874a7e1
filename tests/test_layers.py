"""Imports run one way, in the order that the architecture page gives, and form no circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "adaptive_lip"
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
CONVENIENCES = {"report", "export", "hybrid"}  # which `Result` offers as methods


def imports(module):
    """The package's modules that one imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            for name in node.names:
                found = (*base, name.name) if (*base, name.name) in MODULES else base
                if not (module == ("result",) and found[0] in CONVENIENCES):
                    yield found


def test_imports_run_downward():
    page = (
        (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layers")[1].split("\n## ")[0]
    )
    rows = re.findall(r"^\| (`.*?) \|", page, re.M)
    depth = {name: i for i, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    depth |= {"__init__": -1, "__main__": -1, "testing": -1}
    assert {module[0] for module in MODULES} == set(depth)
    pairs = {(module[0], other[0]) for module in MODULES for other in imports(module)}
    assert [pair for pair in pairs if depth[pair[1]] < depth[pair[0]]] == []


def test_no_modules_or_folders_import_each_other():
    TopologicalSorter({module: set(imports(module)) for module in MODULES}).prepare()
    folders = TopologicalSorter()
    for module in MODULES:
        folders.add(module[0], *{other[0] for other in imports(module)} - {module[0]})
    folders.prepare()
