"""A graph of layers as a frozen function, enclosed on boxes by linear relaxation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...arrays import FIELD, ROUNDING, Index, Plain
from ...band import Band, Boxes
from ...compute import Compute
from ...search.objective import unknown_is_infinite
from ..enclosed import UNIT, Enclosed
from .layers import KINDS, Dense, Layer, Map
from .wiring import Wiring

_STAGE = 3  # activations in a row, through which errors are only carried forward
_SMALL = 256**2  # weights
_NEGLIGIBLE = 1e-3  # an error under this share of a layer's values widens no range that matters


class Form(NamedTuple):
    """A layer's neurons on each box: value + slope·(u − centre) ± error, from `low` to `high`.

    `size` is at least |value| + the slope's swing + error. `slope` has shape (b, d, neurons), and
    the others (b, neurons).
    """

    value: Tensor
    slope: Tensor
    error: Tensor
    low: Tensor
    high: Tensor
    size: Tensor


class Step(NamedTuple):
    """A layer as a linear map, and what it adds (b, k, neurons) to k errors that pass through."""

    factors: Tensor
    gaps: Tensor


class Graph(Enclosed):
    """Layers that each read any earlier neurons. The last layer's neurons are the outputs.

    Its bands hold for the exact function, and however it is computed in the layers' precisions.

    Args:
        width: the number of inputs.
        layers: each one's "kind" and the arguments of that class, as `Builder` writes them.
    """

    layers: Any  # of `Layer`s, with one of the `wirings` for each
    wirings: Any
    _plain: Any  # each layer and then its wiring, as they were given
    outputs: int
    _last_reader: dict[int, int]

    def __init__(self, width: int, layers: Sequence[Plain]) -> None:
        super().__init__()
        self.width, starts = width, [0, width]
        plain, made, wirings = [], [], []
        for given in layers:
            plain += _built(given, np.array(starts))
            unrolled = _unrolled(given, np.array(starts), plain[-1])
            layer, wiring = _built(unrolled, np.array(starts)) if unrolled else plain[-2:]
            made.append(layer)
            wirings.append(wiring)
            starts.append(starts[-1] + layer.neurons)
        self.layers, self.wirings, self._plain = map(torch.nn.ModuleList, (made, wirings, plain))
        self.outputs = m = made[-1].neurons
        self._survey()
        self.rounds = any(layer.unit > 2 * UNIT for layer in made)
        operands = [len(wiring.places) for wiring in wirings]
        self._widest = max(*operands, *np.diff(starts))
        products = [x.neurons * x.terms for x in plain if getattr(x, "rows", 1) > 1]
        self.forward_footprint = int(6 * self._widest + max(products, default=0))
        per_operand = 6 * width + 3 * min(m, FIELD) + 24
        per_operand += sum(made[i].neurons for i in self._retraced)
        self.footprint = int(starts[-1] + sum(operands) + self._widest * per_operand)

    def _survey(self) -> None:
        """Each layer's last reader, its enclosure's own rounding, and whether it is retraced."""
        depths, uses, self._last_reader = [0], np.zeros(len(self.layers) + 1), {}
        stages, due = [0], []  # for each layer, the latest stage that was retraced on its way
        pairs = list(zip(self.layers, self.wirings, strict=True))
        fed_on = {s for layer, wiring in pairs if isinstance(layer, Dense) for s in wiring.sources}
        for i, (layer, wiring) in enumerate(pairs):
            dense, stage = isinstance(layer, Dense), max(stages[s] for s in wiring.sources)
            depths.append(isinstance(layer, Map) + max(depths[s] for s in wiring.sources))
            # Of several dense layers in a row, the last gains the most.
            last = dense and layer.neurons > 1 and i + 1 not in fed_on
            stages.append(depths[-1] // _STAGE if last else stage)
            due += [i] * (stages[-1] > stage)
            uses[wiring.sources] += np.array(wiring.repeats) * (layer.neurons if dense else 1)
            self._last_reader |= dict.fromkeys(wiring.sources, i)
        self._depths = depths[1:]
        self._retraced = {i for i in due if self._depths[i] + 1 < max(depths)}
        # Sums run over a layer's terms going forward, and over its operands' uses going back.
        self._own = [
            2 * UNIT * float(layer.terms + uses[wiring.sources].max() + self.width + 8)
            for layer, wiring in zip(self.layers, self.wirings, strict=True)
        ]

    def forward(self, u: Tensor) -> Tensor:
        values = {0: u}
        for i in range(len(self.layers)):
            values[i + 1] = y = self._plain[2 * i](
                self._plain[2 * i + 1].take(self._read(values, i), traced=True)
            )
        return y

    def ends(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if not self.rounds:
            return super().ends(u)
        band = self.band(Boxes(u, u))
        return band.low, band.high

    def band(self, boxes: Boxes) -> Band:
        form, _, lost = self._relax(boxes)
        slope = form.slope.mT
        # Allowing also for the rounding of whoever adds the plane to these ends.
        tilted = Band.around(form.value, slope, form.error + 4 * UNIT * form.size)
        # A level band must win by much: beside a function of its slope, it is wider by its swing.
        keep = (form.error <= 2 * (form.high - form.low)) & form.size.isfinite() & ~lost[:, None]
        return Band(
            tilted.low.where(keep, form.low.masked_fill(lost[:, None], -np.inf)),
            tilted.high.where(keep, form.high.masked_fill(lost[:, None], np.inf)),
            slope.where(keep[..., None], 0.0),
        )

    def gradient(self, boxes: Boxes) -> tuple[Tensor, Tensor]:
        return self._jacobians(boxes)[:2]

    def ceiling(self, lengths: Tensor, box: Boxes) -> Tensor:
        """From a constant for each layer as a whole, and one for each of its neurons.

        Each is the lesser of two: the product of norms, and the norm of the enclosed Jacobian.
        """
        seen: list[tuple[Tensor, Tensor, Tensor]] = []
        middle, radius, lost = self._jacobians(box, seen)
        wholes, singles = [1 / lengths.min()], [1 / lengths]
        for layer, wiring, found in zip(self.layers, self.wirings, seen, strict=True):
            factors, jacobian, doubt = found
            jacobian, doubt = jacobian[0] / lengths[:, None], doubt[0] / lengths[:, None]
            known = torch.stack([wholes[source] for source in wiring.sources])
            whole, single = _stretched(layer, wiring, factors, known)
            operands = wiring.take([singles[source] for source in wiring.sources])
            single = single.fmin(layer.push(operands[None, None], factors.abs())[0, 0])
            single = single.fmin((jacobian.abs() + doubt).norm(dim=0))
            if jacobian.isfinite().all():
                whole = whole.fmin(torch.linalg.matrix_norm(jacobian, 2) + doubt.norm())
            margin = 1 + ROUNDING * (layer.terms + layer.neurons)
            wholes.append(whole.fmin(single.norm()) * margin)
            singles.append(single.fmin(whole) * margin)
        traced = ((middle.abs() + radius)[0] / lengths).norm(dim=1) * (1 + ROUNDING)
        return unknown_is_infinite(singles[-1].fmin(traced)).masked_fill(lost, np.inf)

    @property
    def pace(self) -> Tensor:
        """The size of the first activations' slopes, at the cube's centre."""
        seen: list[tuple[Tensor, Tensor, Tensor]] = []
        centre = Boxes.cube(self.width, self.device).centre
        self._jacobians(Boxes(centre, centre), seen)
        fed = {
            s for i, wiring in enumerate(self.wirings) if self._depths[i] for s in wiring.sources
        }
        first = [seen[s - 1][1][0] for s in sorted(fed) if s and not self._depths[s - 1]]
        pace = torch.cat(first, 1).norm(dim=1) if first else centre[0]
        return pace + 1e-6 * pace.max() + 1e-300

    def _read(self, values: dict[int, Any], i: int) -> list[Any]:
        """What layer i reads. Those that no later layer needs are dropped from `values`."""
        return [
            values.pop(source) if self._last_reader[source] == i else values[source]
            for source in self.wirings[i].sources
        ]

    def _relax(self, boxes: Boxes, ranges: bool = False) -> tuple[Form, list[Any], Tensor]:
        """The outputs' form, the ranges of each layer's operands if asked for, and a mask (b,) of
        the boxes on which some neuron may overflow or not be a number.
        """
        centre, half = boxes.centre, boxes.half
        identity = torch.eye(self.width, dtype=half.dtype, device=half.device)
        slope, size = identity.expand(len(boxes), -1, -1), centre.abs() + half
        forms = {0: Form(centre, slope, torch.zeros_like(half), boxes.low, boxes.high, size)}
        steps, kept, lost = [], [], torch.zeros_like(half[:, 0], dtype=torch.bool)
        for i, layer in enumerate(self.layers):
            x = Form(*map(self.wirings[i].take, zip(*self._read(forms, i), strict=True)))
            kept += [(x.low, x.high)] * ranges
            factors, offset, gap, low, high = layer.relax(x.low, x.high)
            sizes = factors.abs()
            size = layer.push(x.size[:, None], sizes)[:, 0].add_(offset.abs()).add_(gap)
            gap = gap.add_(size, alpha=self._own[i])
            steps.append(Step(factors, gap[:, None]))
            value = layer.push(x.value[:, None], factors)[:, 0].add_(offset)
            slope = layer.push(x.slope, factors)
            error = layer.push(x.error[:, None], sizes)[:, 0].add_(gap)
            if i + 1 == len(self.layers) and self.outputs <= FIELD and not ranges:
                error = error.fmin(self._traced(steps)[..., 0])
            if not isinstance(layer, Map):  # whose own range is exact already
                swing = (half[:, None] @ slope.abs())[:, 0]
                if i in self._retraced:
                    self._retrace(steps, error, swing + _NEGLIGIBLE * value.abs())
                reach = swing.add_(error)
                low, high = low.maximum(value - reach), high.minimum(value + reach)
                size = reach.add_(value.abs())
            lost |= ~(torch.maximum(high.amax(1), -low.amin(1)) <= layer.largest)
            forms[i + 1] = form = Form(value, slope, error, low, high, size)
        return form, kept, lost

    def _retrace(self, steps: list[Step], error: Tensor, scale: Tensor) -> None:
        """Trace a hidden layer's errors back, on the boxes where they have outgrown `scale`.

        Carried forward alone, they would grow about tenfold in each layer of a deep network.
        """
        rows = (error.sum(1) > scale.sum(1)).nonzero()[:, 0]
        chunks = Compute(self.device).chunks(len(rows), 4 * self._widest * error.shape[1])
        for part in (rows[chunk] for chunk in chunks if len(rows)):
            some = [
                Step(step.factors if _shared(layer, step) else step.factors[part], step.gaps[part])
                for layer, step in zip(self.layers, steps, strict=False)
            ]
            error[part] = error[part].fmin(self._traced(some)[..., 0])

    def _traced(self, steps: list[Step]) -> Tensor:
        """Shape (b, neurons, k): the errors of the last of these layers, from the gaps of all.

        Tracing back through signed weights lets paths cancel, at a cost that a field cannot afford.
        """
        gaps = steps[-1].gaps
        influences = {len(steps): torch.diag(gaps.new_ones(gaps.shape[-1]))[None]}
        total: Any = 0
        for i in reversed(range(len(steps))):
            if (influence := influences.pop(i + 1, None)) is None:
                continue
            total = total + influence.abs() @ steps[i].gaps.mT
            if self.wirings[i].sources != [0]:  # the inputs have no error
                pulled = self.layers[i].pull(influence, steps[i].factors)
                for source, part in self.wirings[i].give_back(pulled):
                    influences[source] = part + influences[source] if source in influences else part
        return total * (1 + sum(self._own))

    def _jacobians(self, boxes: Boxes, seen: Any = None) -> tuple[Tensor, Tensor, Tensor]:
        """`gradient`, and the boxes that are lost. A list `seen` is given each layer's largest
        factors, and the middle and the radius (b, d, neurons) of its Jacobian.
        """
        _, ranges, lost = self._relax(boxes, ranges=True)
        middle = torch.diag(boxes.low.new_ones(self.width)).expand(len(boxes), -1, -1)
        known, steps = {0: (middle, torch.zeros_like(middle))}, []
        for i, layer in enumerate(self.layers):
            middle, radius = map(self.wirings[i].take, zip(*self._read(known, i), strict=True))
            factors, play = layer.slopes(*ranges[i])
            sizes = factors.abs()
            most = factors if play is None else sizes + play
            doubt = self._own[i] * most.abs() + (0 if play is None else play)
            steps.append(Step(factors, layer.push(middle.abs() + radius, doubt)))
            middle, radius = layer.push(middle, factors), layer.push(radius, sizes) + steps[-1].gaps
            known[i + 1] = middle, radius
            if seen is not None:
                seen.append((most, middle, radius))
        radius = radius.mT.fmin(self._traced(steps)) if self.outputs <= FIELD else radius.mT
        unknown = lost[:, None, None] | ~(middle.mT + radius).isfinite()
        return middle.mT.masked_fill(unknown, 0), radius.masked_fill(unknown, np.inf), lost


def _built(given: Plain, starts: Index) -> list[Any]:
    arguments = {name: value for name, value in given.items() if name != "kind"}
    return [KINDS[given["kind"]](**arguments), Wiring(given["index"], starts)]


def _unrolled(given: Plain, starts: Index, wiring: Wiring) -> Plain | None:
    """A small dense layer as one matrix over its sources, which is faster than its gathers."""
    index, read = (
        given["index"],
        np.concatenate([np.arange(*starts[s : s + 2]) for s in wiring.sources]),
    )
    if (
        given["kind"] != "dense"
        or max(wiring.repeats) > 1
        or len(read) * len(given["bias"]) > _SMALL
    ):
        return None
    matrix = np.zeros((len(read), len(index), given["weights"].shape[1]))
    matrix[read.searchsorted(index), np.arange(len(index))[:, None]] = given["weights"]
    return given | {"index": read[None], "weights": matrix.reshape(len(read), -1)}


def _shared(layer: Layer, step: Step) -> bool:
    """Whether a step's factors are the same for every box."""
    return isinstance(layer, Dense) or len(step.factors) == 1


def _stretched(layer: Layer, wiring: Wiring, most: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Constants of a layer and of each neuron, from its factors and its sources' constants."""
    repeats = known.new_tensor(wiring.repeats)
    if isinstance(layer, Dense):
        operands = (repeats * known**2).sum().sqrt()
        columns = most.norm(dim=0).repeat(layer.rows)
        return torch.linalg.matrix_norm(most, 2) * operands, columns * operands
    # Schur's test: a matrix's norm is at most √(its largest row sum × its largest column sum).
    whole = known.new_zeros(())
    for i, (_, columns) in enumerate(wiring.give_back(most.abs())):
        rows = layer.push((wiring.owners == i).to(most)[None, None], most.abs())
        whole = whole + (rows.max() * columns.max()).sqrt() * known[i]
    return whole, whole.expand(layer.neurons)
