import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import adaptive_lip as al
from adaptive_lip.campaign.store import FORMAT

from ..stores.make import DOMAIN, SLOPES, simulator


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_every_format_opens_and_resumes(version, tmp_path):
    original = Path(__file__).parents[1] / "stores" / f"format-{version}.db"
    path, facts = (
        shutil.copy(original, tmp_path),
        json.loads(original.with_suffix(".json").read_text()),
    )
    result = al.load(path)
    assert (result.X.tolist(), result.y.tolist()) == (facts["X"], facts["y"])
    assert [failure.x.tolist() for failure in result.failures] == [facts["failed"]]
    assert result.certificate.bounds.tolist() == facts["bounds"]
    assert_allclose(result.predict(facts["probes"]), facts["values"], rtol=1e-8)
    assert Path(path).read_bytes() == original.read_bytes()

    loop = al.Loop(simulator, DOMAIN, al.Slopes(SLOPES), target=0.2, store=path)
    assert loop.pending.tolist() == facts["pending"]
    loop.retry()
    result = loop.run()
    assert (
        al.verify(path)
        and result.stop == "target"
        and result.X[: len(facts["X"])].tolist() == facts["X"]
    )
