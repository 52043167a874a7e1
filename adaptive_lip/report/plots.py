"""Maps of the surrogate, the runs and the cells' bounds, and the bound as the calls grew."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..arrays import Array, brief
from ..certificates.certificate import rounded_up
from ..domain import Domain
from ..errors import InputError, nearest_name
from ..estimation.parts import by_rows
from ..result import Result
from .answers import answer_map, asks_error, headline, levels, worst_run
from .facts import model_of, worst_output
from .slices import Slice

INK, BLUE, RED, GREY = "#1c2530", "#2563a8", "#d92b2b", "#667382"
_MARKERS = 20_000  # more runs than this are thinned
_VALUES = 2e6  # points times outputs at which the surrogate is evaluated for one map
_PIXELS = 384  # along each side of a map of the bounds
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's names stay text
_STAR: dict[str, Any] = {"marker": "*", "ms": 14, "mfc": "white", "mec": INK, "ls": ""}
_STAR |= {"clip_on": False, "zorder": 5}


class Picture(Figure):
    """A figure that a notebook can show without pyplot, which would keep it alive."""

    def _repr_png_(self) -> bytes:
        return self.png(100)

    def png(self, dpi: int) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=dpi)
        return buffer.getvalue()


class Plots:
    """The panels of one result. The arguments are those of `Result.plot`.

    Args:
        names: one for each flat output, in place of the result's.
    """

    def __init__(
        self,
        result: Result,
        inputs: Any = None,
        through: Any = None,
        output: Any = None,
        names: tuple[str, ...] = (),
    ) -> None:
        self.result, self.certificate, self.samples = result, result.certificate, result.samples
        domain = self.domain = result.domain
        self.target = result.study.tolerance(result.samples).max()
        self.asks_error = asks_error(result) or not len(result.samples)
        self.worst, worst = worst_run(result) or (self.certificate.worst, worst_output(result))
        self.output = worst if output is None else _flat(output, result)
        self.label = names[self.output] if names else self.samples.label(self.output)
        self.worst = domain.rows(self.worst)[0]
        self.point = _start(self.worst, result) if through is None else _point(through, result)
        u = domain.to_unit(self.point[None])[0]
        self.slices = [Slice(domain, list(axes), u) for axes in _axes(inputs, result)]
        failed = np.tile(self.point, (len(result.failures), 1))  # a run has no place on a mesh
        places = result.study.inputs.rows([failure.x for failure in result.failures])
        failed[:, : places.shape[1]] = places
        self.failed = failed[domain.admits(failed)]

    def figure(self, *, maps: bool = True, convergence: bool = True) -> Picture:
        count = len(self.slices) * maps
        rows = [[f"{kind}{i}" for i in range(count)] for kind in ("values", "bounds")]
        rows = rows if count > 1 else [rows[0] + rows[1]]
        rows = [row + ["convergence"] * convergence for row in rows]
        width = len(rows[0]) * (4.6 if count == 1 else 3.9) if maps else 9.2
        figure = Picture(figsize=(width, 0.5 + 3.4 * len(rows) - 0.9 * (not maps)))
        figure.set_layout_engine("constrained")
        panels = figure.subplot_mosaic(rows)  # type: ignore[arg-type]
        for i, cut in enumerate(self.slices[:count]):
            self._values(panels[f"values{i}"], cut)
            (self._bounds if self.asks_error else self._answer)(panels[f"bounds{i}"], cut)
        if convergence:
            (self._convergence if self.asks_error else self._runs)(panels["convergence"])
        legend: dict[str, Any] = {}
        for ax in panels.values():
            ax.tick_params(labelsize=8, color=GREY, which="both")
            ax.spines[:].set_color(GREY)
            legend |= {
                name: mark for mark, name in zip(*ax.get_legend_handles_labels(), strict=True)
            }
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": 7, "frameon": False}
        figure.legend(legend.values(), legend, fontsize=9, **place)
        if maps and self.slices[0].others:
            where = zip(self.domain.names, self.domain.shown(self.point), strict=True)
            point = _short(", ".join(f"{name}={_word(value)}" for name, value in where), 110)
            figure.suptitle(f"Slices through {point}", fontsize=10, color=GREY, **_PLAIN)
        return figure

    def _values(self, ax: Axes, cut: Slice) -> None:
        samples, shown = self.samples, _thinned(cut.near(self.samples.u))
        X, y = samples.X[shown][:, cut.columns].T, samples.y[shown, self.output]
        modelled, line = model_of(self.result) is not None, len(cut.axes) == 1
        steps = self._steps(cut)
        ticks = cut.ticks(steps)
        dots: dict[str, Any] = {"s": np.clip(1500 / max(len(y), 1), 0.3, 14), "linewidths": 0}
        dots |= {"label": "runs near the slice" if cut.others else "runs", "zorder": 3}
        if len(y) > _MARKERS / 20:
            dots["rasterized"] = True
        if line:
            if len(samples):
                low, high = cut.sample(self._interval, steps).T
                ax.fill_between(ticks[0], low, high, color=BLUE, alpha=0.2, lw=0, label="corridor")
            if modelled:
                ax.plot(*ticks, cut.sample(self._predict, steps), c=BLUE, label="surrogate")
            ax.scatter(X[0], y, color=INK, **dots)
            self._levels(ax)
        elif modelled:
            image = cut.sample(self._predict, steps).reshape(len(steps), -1).T
            mesh = ax.pcolormesh(*ticks, image, shading="gouraud", cmap="GnBu", rasterized=True)
            mesh.set_clim(_stretched(image))
            ax.scatter(X[0], X[1], color=INK, **dots)
            _colorbar(ax, mesh)
        else:
            _colorbar(ax, ax.scatter(X[0], X[1], c=y, **dots))
        title = f"Surrogate of {_short(self.label)}, and runs" if modelled else "Runs"
        self._frame(ax, cut, title)

    def _bounds(self, ax: Axes, cut: Slice) -> None:
        side, target = _PIXELS * (4 if len(cut.axes) == 1 else 1), self.target
        cells, shown = self.certificate.cells, "bound on each cell"
        if cells.half_widths is not None:
            cells, shown = replace(cells, bounds=cells.half_widths), "half-width of the corridor"
        image = cut.paint(cells, side, self.result.corridor.lengths)
        edges, endless = cut.ticks(np.linspace(0, 1, side + 1)), np.isinf(image)
        top = image[np.isfinite(image)].max(initial=target)
        image = np.where(endless, 2 * top, image)
        place = self.worst[cut.columns].tolist()
        if len(cut.axes) == 1:
            ax.stairs(image, *edges, fill=True, color="#b5e2d3")
            ax.stairs(np.where(image > target, image, 0), *edges, fill=True, color="#fcb583")
            ax.axhline(target, color=RED, ls="--", lw=1, label="target")
            ax.set_ylim(0, 1.12 * top)
            place.append(min(self.certificate.bound, 1.12 * top))
        else:
            shades, norm = _shades(target, top)
            mesh = ax.pcolormesh(*edges, image.T, cmap=shades, norm=norm, rasterized=True)
            bar = _colorbar(ax, mesh, extend="max" if endless.any() else "neither")
            bar.ax.axhline(target, color=RED, lw=1.5, clip_on=False)
            if top > target:
                bar.set_ticks(marks := [0, target, top], labels=[f"{mark:.3g}" for mark in marks])
        if np.array_equal(self.worst, self.point) or not cut.others:
            ax.plot(*place, **_STAR, label="worst place")
        title = f"{self.certificate.kind.capitalize()} {shown}"
        self._frame(ax, cut, title + " (grey: none)" * bool(endless.any() and len(cut.axes) > 1))

    def _answer(self, ax: Axes, cut: Slice) -> None:
        steps = self._steps(cut)
        title, _, limit = answer_map(self.result, self.point[None])
        values = cut.sample(self._in_parts(lambda X: answer_map(self.result, X).values), steps)
        ticks, finite = cut.ticks(steps), values[np.isfinite(values)]
        place = self.worst[cut.columns].tolist()
        if len(cut.axes) == 1:
            ax.plot(ticks[0], values, c=BLUE)
            for side, color in ((values <= limit, "#b5e2d3"), (values > limit, "#fcb583")):
                ax.fill_between(ticks[0], values, limit, where=side.tolist(), color=color, lw=0)
            ax.axhline(limit, color=RED, ls="--", lw=1)
            place.append(np.interp(place[0], ticks[0], values))
        else:
            bottom, top = finite.min(initial=limit), finite.max(initial=limit)
            shades, norm = _shades(limit, top, bottom - 1e-3 * (top - bottom) - 1e-300)
            image = np.minimum(values, 2 * top - bottom + 1).reshape(len(steps), -1).T
            mesh = ax.pcolormesh(*ticks, image, cmap=shades, norm=norm, rasterized=True)
            bar = _colorbar(ax, mesh, extend="max" if np.isinf(values).any() else "neither")
            bar.ax.axhline(limit, color=RED, lw=1.5, clip_on=False)
        if worst_run(self.result) and (np.array_equal(self.worst, self.point) or not cut.others):
            ax.plot(*place, **_STAR, label="worst run")
        self._frame(ax, cut, title)

    def _runs(self, ax: Axes) -> None:
        y = self.samples.y[:, self.output]
        shown = _thinned(np.arange(len(y)))
        ax.scatter(shown + 1, y[shown], s=np.clip(3000 / len(shown), 1, 14), color=INK, lw=0)
        self._levels(ax)
        ax.set_xlabel("runs, in order")
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
        title = f"{headline(self.result)}: {self.result.calls:,} calls"
        ax.set_title(title, fontsize=10, loc="left", **_PLAIN)

    def _levels(self, ax: Axes) -> None:
        """Names the output along the y axis, and marks the values that the answer is about."""
        ax.set_ylabel(_short(self.label), **_PLAIN)
        for name, values in ({} if self.asks_error else levels(self.result, self.output)).items():
            for value in values:
                ax.axhline(value, color=RED, ls="--", lw=1, label=name)

    def _steps(self, cut: Slice) -> Array:
        """Unit positions along each axis of a slice; fewer if there are many outputs."""
        most = 1500 if len(cut.axes) == 1 else 80**2
        points = np.clip(_VALUES / self.samples.y.shape[1], 400, most)
        return np.linspace(0, 1, int(points ** (1 / len(cut.axes))))

    def _convergence(self, ax: Axes) -> None:
        result, bound = self.result, self.certificate.bound
        earlier = [step for step in result.history if step.calls < result.calls]
        rounds = np.array([*earlier, (result.calls, bound)])
        rounds = rounds[(np.isfinite(rounds) & (rounds > 0)).all(1)]
        label = f"{self.certificate.kind} bound"
        ax.plot(*rounds.T, "o-", color=BLUE, ms=4, markevery=len(rounds) // 60 + 1, label=label)
        ax.axhline(self.target, color=RED, ls="--", lw=1, label="target")
        if len(rounds):
            wide = rounds[:, 0].max() > 20 * rounds[:, 0].min()
            tall = rounds[:, 1].max() > 10 * min(rounds[:, 1].min(), self.target)
            ax.set(xscale="log" if wide else "linear", yscale="log" if tall else "linear")
            if not tall:
                ax.set_ylim(0, 1.1 * ax.dataLim.y1)
            if not wide:
                ax.set_xlim(0, 1.05 * result.calls)
        ax.set_xlabel("simulator calls")
        ax.grid(alpha=0.25)
        ax.spines[["top", "right"]].set_visible(False)
        title = f"Error ≤ {rounded_up(bound)} after {result.calls:,} calls"
        ax.set_title(f"{title}; target {brief(result.target)}", fontsize=10, loc="left")

    def _frame(self, ax: Axes, cut: Slice, title: str) -> None:
        """The failed runs, the axes and the title."""
        failed = self.failed[_thinned(cut.near(self.domain.to_unit(self.failed)))][:, cut.columns]
        if len(failed):
            marks: dict[str, Any] = {"ms": 7, "mfc": RED, "mec": "white", "mew": 0.7}
            marks |= {"label": "failed", "clip_on": False}
            if len(cut.axes) == 1:
                marks["transform"] = ax.get_xaxis_transform()
            ax.plot(*np.c_[failed, np.zeros(len(failed))].T[:2], "X", zorder=4, **marks)
        for letter, axis, j in zip("xy", (ax.xaxis, ax.yaxis), cut.columns, strict=False):
            scale, ends = self.domain.log[j], (self.domain.low[j], self.domain.high[j])
            ax.set(**{f"{letter}scale": "log" if scale else "linear", f"{letter}lim": ends})
            if choice := self.domain.choices.get(j):
                names = [_short(_word(value), 12) for value in choice.values]
                axis.set_ticks(choice.codes, names, **_PLAIN)
            elif self.domain.whole[j]:
                axis.set_major_locator(MaxNLocator(integer=True))
            axis.set_label_text(_short(self.domain.names[j]), **_PLAIN)
        ax.set_title(title, fontsize=10, loc="center", **_PLAIN)

    def _predict(self, X: Array) -> Array:
        return self._in_parts(lambda X: self._chosen(self.result.predict(X)))(X)

    def _interval(self, X: Array) -> Array:
        def ends(X: Array) -> Array:
            return np.transpose([self._chosen(end) for end in self.result.interval(X)])

        return self._in_parts(ends)(X)

    def _in_parts(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return partial(by_rows, function, nodes=self.samples.y.shape[1])

    def _chosen(self, values: Array) -> Array:
        return values.reshape(len(values), -1)[:, self.output].copy()  # a view keeps a field


def _axes(inputs: Any, result: Result) -> list[tuple[int, ...]]:
    """The slices to draw: by default, the pairs among the three inputs that matter most."""
    names = result.domain.free_names
    if inputs is None:
        order = np.argsort(-result.corridor.aspect, kind="stable").tolist()
        chosen = sorted([j for j in order if j not in result.domain.choice_axes][:3])
    else:
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        for name in given:
            if name not in names:
                hint = nearest_name(name, names)
                raise InputError(f"inputs names {name!r}, which is not a free input. {hint}")
        chosen = [names.index(name) for name in given]
        if not 0 < len(set(chosen)) == len(chosen) <= 4:
            raise InputError(f"inputs takes one to four different names; got {inputs!r}.")
    return list(combinations(chosen, min(len(chosen), 2)))


def _start(worst: Array, result: Result) -> Array:
    """The worst place; or if that is outside the region, as it may be with no run, one inside."""
    domain = result.domain
    if domain.admits(worst[None])[0]:
        return worst
    return domain.from_unit(result.samples.region.nearest(domain.to_unit(worst[None])))[0]


def _word(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"


def _point(through: Any, result: Result) -> Array:
    domain: Domain = result.domain
    rows = domain.rows(through)
    if len(rows) != 1 or not domain.admits(rows).all():
        raise InputError(f"through must be one point inside {domain}; got {through!r:.80}.")
    return rows[0]


def _flat(output: Any, result: Result) -> int:
    shape, names = result.samples.shape, result.names
    if isinstance(output, str) and names:
        if output not in names:
            raise InputError(f"There is no output {output!r}. {nearest_name(output, names)}")
        return names.index(output)
    numbered = np.arange(int(np.prod(shape)))
    try:
        return numbered.reshape(shape if isinstance(output, tuple) else -1)[output].item()
    except (IndexError, ValueError):
        raise InputError(
            f"output must be the index of one value in an output of shape {shape}; got {output!r}."
        ) from None


def _thinned(index: Any) -> Any:
    if len(index) <= _MARKERS:
        return index
    return np.random.default_rng(0).choice(index, _MARKERS, replace=False)


def _shades(target: float, top: float, bottom: float = 0.0) -> tuple[Colormap, Normalize]:
    """Greens up to the target, oranges above it, and grey where there is no bound."""
    colors, norm = colormaps["BuGn"](np.linspace(0, 0.8, 128) ** 1.8), Normalize(bottom, top)
    if top > target:
        colors = np.vstack([colors, colormaps["OrRd"](np.linspace(0.3, 0.7, 128))])
        norm = TwoSlopeNorm(
            np.nextafter(target, top), bottom, max(top, 1.001 * target - 0.001 * bottom)
        )
    return ListedColormap(colors).with_extremes(over="#b9c0c8", bad="white"), norm


def _stretched(image: Array) -> tuple[float, float]:
    """Colour limits that leave out the darkest shades, against which runs would not show."""
    finite = image[np.isfinite(image)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    return low, high + 0.15 * (high - low)


def _colorbar(ax: Axes, drawn: Any, **options: Any) -> Any:
    bar = ax.figure.colorbar(drawn, ax=ax, pad=0.02, **options)
    bar.ax.tick_params(labelsize=8, color=GREY)
    bar.ax.spines[:].set_visible(False)
    return bar


def _short(text: str, length: int = 30) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else text[: length - 1] + "…"
