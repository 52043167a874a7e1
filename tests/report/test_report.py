import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import adaptive_lip as al
from adaptive_lip.campaign.ledger import Ledger
from adaptive_lip.certificates.certificate import rounded_up
from adaptive_lip.cli import app
from adaptive_lip.report import facts
from adaptive_lip.report.slices import Slice

SQUARE = {"a": (0, 1), "b": (0, 1)}
MARKUP = r'<i onclick="x">$\frac$ {{1}}'
NODES = np.linspace(0, 1, 12)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hill(x):
    return np.sin(x[0]) * np.sin(x[1])


def brittle(x):
    if x[0] > 0.8:
        raise RuntimeError(MARKUP)
    return hill(x)


def run(f=hill, domain=SQUARE, assume=None, target=0.2, **options):
    assume = al.Lipschitz(1) if assume is None else assume
    return al.Loop(f, domain, assume, target=target, rng=0, **options).run()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_of(result, **options):
    result.report("page.html", **options)
    return Page(Path("page.html").read_text("utf-8"))


def command(line, status=0):
    reply = CliRunner().invoke(app, f"{line} --json", catch_exceptions=False)
    assert reply.exit_code == status, reply.output
    return json.loads(reply.stdout)


def test_a_line_on_a_log_axis_beside_a_fixed_input():
    result = run(lambda x: np.log10(x[1]) / 2, {"k": 2, "p": al.Log(1, 100)})
    figure = result.plot()
    values, _, convergence = figure.axes
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    assert (values.get_xlabel(), values.get_xscale(), values.get_xlim()) == ("p", "log", (1, 100))
    np.testing.assert_array_equal(
        values.collections[-1].get_offsets(), np.c_[result.X[:, 1], result.y]
    )
    assert convergence.lines[0].get_xydata()[-1].tolist() == [
        result.calls,
        result.certificate.bound,
    ]


def test_slices_of_a_field():
    result = run(lambda x: np.full((2, 3), x[3] / 2), [(0, 1)] * 4, max_calls=30)
    assert sum(bool(ax.get_title()) for ax in result.plot().axes) == 6
    ax = result.plot(inputs=["x3", "x0"], through=[0.5] * 4, output=(1, 2)).axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x3", "x0") and "y[1, 2]" in ax.get_title()
    for bad in ({"inputs": "x9"}, {"inputs": []}, {"through": [2] * 4}, {"output": 6}):
        with pytest.raises(al.InputError, match=next(iter(bad))):
            result.plot(**bad)


def test_pixels_take_the_bounds_of_their_cells():
    result = run(lambda x: x.sum() / 2, [(0, 1)] * 3, target=0.5, surrogate="interpolant")
    cells, cut = result.certificate.cells, Slice(result.domain, [2, 0], np.array([0, 0.3, 0]))
    u = cut.grid((np.arange(64) + 0.5) / 64)[:, None]
    expected = cells.bounds[((cells.low <= u) & (u < cells.high)).all(2).argmax(1)]
    painted = cut.paint(cells, 64, np.ones(3)).ravel()
    assert (painted >= expected).all() and (painted == expected).mean() > 0.9


def test_the_page_states_the_certificate_and_loads_nothing():
    result = run(surrogate=al.Polynomial(degree=2), noise=0.01)
    page, parts = page_of(result), facts.split(result, 0)
    utilization = f"{result.corridor.utilization():.1%}"
    for words in ("Certified", "Target met", "Lipschitz(1)", utilization, f"{parts.misfit:.4g}"):
        assert words in page.text
    assert f"Error ≤ {rounded_up(result.certificate.bound)}" in page.text
    assert parts.residual == abs(result.predict(result.X) - result.y).max()
    assert sum(parts[:3]) == pytest.approx(result.certificate.bound)
    assert [link[:15] for link in page.links] == ["data:image/png;"] * 2


def test_a_guard_is_not_evaluated_on_very_many_runs(monkeypatch):
    monkeypatch.setattr(facts, "_PREDICTED", 500)
    assert "off by at most" not in page_of(run(target=0.012, surrogate="interpolant")).text


def test_an_estimate_is_never_called_certified():
    result = run(assume=[], target=0.01)
    for page in (page_of(result), Page(result._repr_html_())):
        assert "certified" not in page.text.lower()
        for words in (
            "Estimated",
            "not a proof",
            "Learnt from the runs",
            repr(result.certificate.audit),
        ):
            assert words in page.text


def test_names_and_errors_stay_text():
    result = run(
        brittle, {MARKUP: (0, 1), "b": (0, 1)}, al.Slopes({MARKUP: (0, 1), "b": (0, 1)}), 0.1
    )
    page = page_of(result, title=MARKUP, outputs=[MARKUP])
    assert f"RuntimeError: {MARKUP}" in page.text and "Target not met" in page.text
    assert not {"i", "script"} & (page.tags | Page(result._repr_html_()).tags)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"f": lambda x: np.nan}, "No bound on the error"),
        ({"max_calls": 0, "domain": [(0, 1)]}, "No bound on the error"),
        ({"method": "voronoi", "surrogate": al.Wrapped(lambda X: hill(X.T), 1)}, "never stored"),
        (
            {"f": lambda x: x[0] * NODES / 2 if x[0] < 0.7 else np.nan, "mesh": [NODES]},
            "not finite",
        ),
        ({"f": lambda x: hill(x) * np.linspace(0, 1, 20), "surrogate": "interpolant"}, "12 of 20"),
    ],
)
def test_unusual_results_have_a_page(options, words):
    run(store="runs.db", **options)
    assert words in page_of(al.load("runs.db")).text


def test_the_commands():
    result = run(store="runs.db")
    assert command("report runs.db --to r.html")["bound"] == result.certificate.bound
    assert "sign-off: runs" in Path("r.html").read_text("utf-8")
    assert command("verify runs.db")["verified"] is True
    exported = command("export runs.db --to m.onnx")
    assert exported["guarded"] and exported["bound"] == pytest.approx(result.certificate.bound)
    for line in ("report runs.db --to runs.db", "export runs.db --to no/m.onnx", "verify none.db"):
        assert "error" in command(line, 2)
    ledger = Ledger(result.domain, "runs.db")
    (saved := ledger.get("result"))["certificate"]["bound"] /= 2
    ledger.put("result", saved)
    assert "allow an error" in command("verify runs.db", 1)["problem"]


def test_a_bare_export_that_misses_the_target_exits_with_1():
    poor = al.Guarded(al.Polynomial(degree=1))
    assert run(assume=al.Curvature(1), target=0.02, surrogate=poor, store="runs.db").met
    assert command("export runs.db")["met"]
    exported = command("export runs.db --no-guard --to bare.onnx", 1)
    assert not exported["guarded"] and exported["bound"] > 0.02 and Path("bare.onnx").exists()
    assert "misses the target" in " ".join(exported["notes"])


def test_plots_leave_pyplot_alone():
    code = "import sys, adaptive_lip.report.page; print('matplotlib.pyplot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
