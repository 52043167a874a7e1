import os
import runpy
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import adaptive_lip as al

EXAMPLES = Path(__file__).parents[2] / "examples"


def cooled(rate, minutes):
    return 20 + 80 * np.exp(-rate * minutes)


def period(length, angle):
    return 2 * np.pi * np.sqrt(length / 9.81) * (1 + np.radians(angle) ** 2 / 16)


@pytest.mark.parametrize(
    ("name", "line", "truth"),
    [
        ("external_program", "adaptive-lip run study.toml", cooled),
        ("ask_tell", "sh campaign.sh", period),
    ],
)
def test_an_example_reaches_a_true_bound(name, line, truth, tmp_path):
    folder = shutil.copytree(
        EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("*.db")
    )
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    subprocess.run(line.split(), cwd=folder, env=os.environ | {"PATH": path}, check=True)
    result = al.load(folder / "study.db")
    X = result.domain.from_unit(np.random.default_rng(0).random((2000, 2)))
    assert abs(result.predict(X) - truth(*X.T)).max() <= result.certificate.bound <= result.target


def test_the_replay_example_shows_a_saving_and_a_shortfall():
    found = runpy.run_path(str(EXAMPLES / "replay.py"))
    assert found["enough"].calls < found["enough"].needed["stored"]
    assert len(found["short"].next_points)


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_the_filter_is_signed_off(tmp_path):
    folder = shutil.copytree(
        EXAMPLES / "ngspice", tmp_path / "filter", ignore=shutil.ignore_patterns("*.db")
    )
    program = Path(sysconfig.get_path("scripts"), "adaptive-lip")
    subprocess.run([program, "run", "study.toml"], cwd=folder, check=True)
    result = al.load(folder / "study.db")
    assert (result.answer.kind, result.answer.verdict) == ("estimated", "holds")
    assert 12.14 < result.y.max() <= 12.5 - result.answer.margin
