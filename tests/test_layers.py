"""Imports run one way, in the order that the architecture page gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "adaptive_lip"


def test_imports_run_downward():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    depth = {name: i for i, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    depth |= {"__init__": -1, "__main__": -1, "testing": -1}
    upward = []
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                imported = (node.module or node.names[0].name).split(".")[0]
                if depth.get(imported, len(rows)) < depth.get(parts[0], len(rows)):
                    upward.append(f"{'.'.join(parts)} imports {imported}")
    assert upward == []
