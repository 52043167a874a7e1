"""A store knows what made its runs, keeps every output, and lets a mistaken run be withdrawn."""

import shutil
import signal
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pytest

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.campaign.provenance import fingerprint
from adaptive_lip.campaign.store import sqlite_uri
from adaptive_lip.strategies.certified import Certified

from ..stores import make

LINE = {"x": (0, 1)}


def loop(simulator, store=None, **options):
    options = {"target": 0.05, "surrogate": "interpolant", "rng": 0} | options
    return al.Loop(simulator, LINE, al.Lipschitz(1), store=store, **options)


def wave(x, gain=1.0):
    return gain * np.sin(x[0])


class Model:
    def __init__(self, gain):
        self.table = pd.DataFrame({"gain": [gain]})

    def solve(self, x):
        return wave(x, self.table["gain"][0])


def closure(gain):
    settings = {"gain": np.array([gain])}
    return lambda x: wave(x, settings["gain"][0])


def script(gain, comment=""):
    exec(f"{comment}\ndef g(): return GAIN\ndef f(x): return g() * x[0]", scope := {"GAIN": gain})
    return scope["f"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs.db"


@pytest.mark.parametrize(
    "build",
    [closure, script, lambda gain: Model(gain).solve, lambda gain: partial(wave, gain=gain)],
)
def test_another_simulator_on_the_same_store_is_refused(build, store):
    first = loop(build(1.0), store).run()
    assert loop(build(1.0), store).run().calls == first.calls
    for finish in al.Loop.run, al.Loop.result:
        with pytest.raises(al.InputError, match="made by another simulator"):
            finish(loop(build(0.5), store))
    assert np.array_equal(al.load(store).y, first.y) and len(al.load(store).withdrawn) == 2
    with pytest.raises(al.InputError, match="made by another simulator"):
        first.hybrid(build(0.5), 0.05, store=store)


def test_a_rewritten_simulator_that_agrees_costs_one_call(store):
    first = loop(wave, store).run()
    assert loop(closure(1.0), store).run().calls == first.calls + 1
    assert loop(closure(1.0), store).run().calls == loop(wave, store).run().calls == first.calls + 1
    assert fingerprint(script(1.0)) == fingerprint(script(1.0, "# a comment"))


def test_a_store_of_format_1_is_compared_too(tmp_path):
    path = shutil.copy(Path(make.__file__).with_name("format-1.db"), tmp_path)
    study = make.DOMAIN, al.Slopes(make.SLOPES)
    with pytest.raises(al.InputError, match="made by another simulator"):
        al.Loop(lambda x: -make.simulator(x), *study, target=0.2, store=path).run()


@pytest.mark.parametrize("stored", [True, False])
def test_a_mistaken_run_is_forgotten(stored, store):
    campaign = loop(None, store if stored else None)
    other = loop(None, store) if stored else campaign
    X = campaign.ask(6)
    y = np.sin(X[:, 0]) * [1, 1, 100, 1, 1, 1]
    with pytest.raises(al.AssumptionError, match="forget") as caught:
        campaign.tell(X, y)
    assert 2 in caught.value.rows
    other.forget([2])
    campaign.tell(X, y)  # telling the same table again does not bring it back
    while len(X := campaign.ask(8)):
        campaign.tell(X, np.sin(X[:, 0]))
    result = al.load(store) if stored else campaign.result()
    assert result.stop == "target" and result.y.max() < 1 and result.calls == len(result.X) + 1
    assert [entry.y for entry in result.withdrawn] == [y[2]] and (not stored or al.verify(store))
    other.reinstate(0)
    with pytest.raises(al.AssumptionError):
        campaign.result()


def test_nothing_rests_on_a_forgotten_run(store):
    campaign = loop(wave, store, checks=0)
    before = campaign.run()
    campaign.forget(before.X[:, 0] > 0.5)
    for result in campaign.result(), al.load(store):
        assert result.certificate.bound > 0.45 and not result.met
    assert campaign.run().stop == "target"
    for rows in [999], [0.5], "a":
        with pytest.raises(al.InputError, match="rows must"):
            campaign.forget(rows)


def test_a_first_output_of_another_shape_is_withdrawn_and_the_rest_are_kept(store):
    calls = []

    def simulator(x):
        calls.append(x)
        return -1 if len(calls) == 1 else [x[0], 0.0]

    campaign = loop(simulator, store)
    with pytest.raises(al.InputError, match=r"shape \(2,\).*is \(\)") as caught:
        campaign.run()
    assert len(calls) == 2 and caught.value.withdrawn[0].y.tolist() == [calls[1][0], 0]
    campaign.forget([0])
    result = campaign.run()
    assert result.stop == "target" and not result.failures and result.calls == len(calls)
    assert np.array_equal(al.load(store).X, calls[1:])


def test_an_output_whose_length_varies_stops_the_loop(store):
    with pytest.raises(al.InputError, match=r"shape \(\d+,\).*is \(\d+,\)"):
        loop(lambda x: np.zeros(int(40 * x[0]) + 1), store, target=0.001).run()
    result = al.load(store)
    assert result.calls <= 5 and len(result.X) + len(result.withdrawn) == result.calls


def test_one_more_output_on_an_old_store_is_refused(store):
    loop(wave, store).run()
    with pytest.raises(al.InputError, match=r"shape \(2,\).*have \(\)"):
        loop(lambda x: [wave(x), 1], store).run()
    assert al.load(store).withdrawn[0].y[1] == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_last_certificate_loses_no_run(number, monkeypatch):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Certified, "conclude", lambda *_: signal.raise_signal(number))
        result = loop(wave).run()
    signal.signal(signal.SIGINT, before)
    assert result.stop == "interrupted" and result.certificate.bound <= 0.05


def paths(document, path=()):
    for key, value in document.items():
        yield (*path, key)
        if isinstance(value, dict) and len(path) < 1:
            yield from paths(value, (*path, key))


@pytest.mark.parametrize("name", ["study", "result", "history", "checks", "simulator"])
def test_a_document_that_lacks_a_field_is_a_store_error(name, store, tmp_path):
    loop(wave, store, target=0.3).run()
    domain, errors = al.Domain(LINE), 0
    for *parents, key in paths(Ledger.read(store).get(name)):
        ledger = Ledger(domain, copy := shutil.copy(store, tmp_path / "copy.db"))
        document = ledger.get(name)
        del (document[parents[0]] if parents else document)[key]
        ledger.put(name, document)
        try:
            repr(al.load(copy)), al.verify(copy), loop(wave, copy, target=0.3).run()
        except al.StoreError:
            errors += 1
    assert errors or name in ("history", "simulator")


def test_a_damaged_document_is_a_store_error(store):
    loop(wave, store).run()
    with closing(sqlite3.connect(store)) as db, db:
        db.execute("UPDATE documents SET bytes = substr(bytes, 1, 99)")
    with pytest.raises(al.StoreError, match="damaged"):
        al.load(store)


def test_a_store_on_a_windows_share_has_no_host_in_its_uri():
    assert sqlite_uri(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert sqlite_uri(PureWindowsPath(r"C:\runs\a.db")) == "file:///C:/runs/a.db"
