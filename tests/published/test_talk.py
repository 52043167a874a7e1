"""The examples that rerun the talk, at a small size."""

import sys

import numpy as np

from examples.talk import deeponet, heat, heat_certified, planar


def test_planar(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "planar.png"
    monkeypatch.setattr(planar, "SIZES", 2)
    monkeypatch.setattr(sys, "argv", ["", "--points=300", "--steps=40", f"--picture={picture}"])
    planar.main()
    printed = capsys.readouterr().out
    assert printed.count(" bound ") == 12 and "worse than a constant" in printed
    assert picture.stat().st_size


def test_heat(monkeypatch, capsys):
    options = ["--runs=12", "--cells=3", "--steps=40", "--max-cells=500"]
    monkeypatch.setattr(sys, "argv", ["", *options])
    heat.main()
    assert capsys.readouterr().out.count("estimated bound") == 5


def test_heat_certified(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--runs=12", "--steps=40", "--max-cells=200"])
    certificate = heat_certified.main()
    assert certificate.kind == "certified" and certificate.attained <= certificate.bound < np.inf


def test_deeponet(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--side=3", "--spacing=0.3", "--steps=200"])
    certificate, error = deeponet.main()
    assert certificate.kind == "certified" and error <= certificate.bound < 0.5
