"""A small study, and ways to call the command line on it."""

import json
from pathlib import Path

from typer.testing import CliRunner

from adaptive_lip.cli import app

STUDY = """
simulator = "model.py:hill"
outputs = "height"
target = 0.15
surrogate = "interpolant"

[domain]
a = [0, 1]
b = [0, 1]

[assume]
lipschitz = 1
"""
MODEL = """
import os
import numpy as np

def hill(x):
    print("solving"), os.write(1, b"still solving")
    return np.sin(x[0]) * np.sin(x[1])
"""


def call(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def data(line, status=0):
    return json.loads(call(f"{line} --json", status).stdout)


def error(line):
    result = call(line, 2)
    assert not result.stdout and result.stderr.startswith("Error: ")
    return result.stderr


def edit(old, new):
    assert old in STUDY
    Path("study.toml").write_text(STUDY.replace(old, new))
