"""The examples that rerun the talk, at a small size."""

import sys

from examples.talk import heat, planar


def test_planar(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "planar.png"
    monkeypatch.setattr(planar, "SIZES", 2)
    monkeypatch.setattr(sys, "argv", ["", "--points=300", "--steps=40", f"--picture={picture}"])
    planar.main()
    printed = capsys.readouterr().out
    assert printed.count(" bound ") == 12 and "worse than a constant" in printed
    assert picture.stat().st_size


def test_heat(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--runs=12", "--cells=3", "--steps=40"])
    heat.main()
    assert capsys.readouterr().out.count("estimated bound") == 5
