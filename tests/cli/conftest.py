import sys
from pathlib import Path

import pytest

from .commands import MODEL, STUDY


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("study.toml").write_text(STUDY)
    Path("model.py").write_text(MODEL)
    Path("line.csv").write_text("x,y\n0,0\n1,0\n2,0\n")
