"""What the Lipschitz networks share: their options, and training for the largest error."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from ...arrays import Array, count, non_negative
from ...band import Boxes
from ...compute import GPU_WORK, host
from ...errors import InputError
from ..base import Surrogate, physical_lengths
from ..model import Training
from ..targets import Targets
from .layers import Layers
from .soap import Soap

Weights = dict[str, Tensor]

LOG_PACE = 3.0  # a factor stored as a logarithm learns this much faster than a matrix entry
_RATE, _GENTLE_RATE = 0.02, 0.003  # the learning rate of a first round, and the least of any
_WARM_UP = 20  # steps over which a round's learning rate rises from zero
_BATCH = 512  # rows in one step
_WIDE = 256  # neurons in a layer, from which "auto" trains on a GPU
_POOL = 32_768  # rows that one round draws its batches from
_CHECKED = 200_000  # rows that a round is judged on, before all of them are
_REWEIGH = 50  # steps between updates of the rows' weights
_FIRST_ROUND = 500  # steps; each later round is twice as long
_PENALTY = 0.1  # a learnt constant may rise by 1% to lower the error by this many percent
# The gain is (rows/_ROWS_AT_UNIT_GAIN)^(2/d), an empirical rule. It is set for at least
# _FEWEST_ROWS, because a loop starts with few rows and keeps its first gain.
_ROWS_AT_UNIT_GAIN, _FEWEST_ROWS = 100, 4000
_AMPLE_RISE = 30  # half-spreads of the output: a constant that allows this rise is no constraint


@dataclass(kw_only=True, eq=False, repr=False)
class Network(Surrogate):
    """A 1-Lipschitz body between a gain on each input and a linear last layer.

    The last layer's norm sets the constant. `Sandwich` describes the options.
    """

    frozen: ClassVar[type[Layers]]
    _gains: ClassVar[tuple[float, float]]  # the least and the most `_gain`
    lipschitz: Any = None
    width: int = 32
    depth: int = 3
    steps: int = 8000
    _weights = cast(Weights | None, None)  # of the last fit, for a warm start; not an option
    _gain = 1.0  # the length that the last fit stretched a side of the unit cube to

    @abstractmethod
    def _draw(self, shape: tuple[int, int, int], rng: np.random.Generator) -> dict[str, Array]:
        """The body's free weights at the start, given (depth, width, width). Each is 3-D."""

    @abstractmethod
    def _body(self, weights: Weights, d: int) -> Weights:
        """The body's arrays as `frozen` takes them, `bias` and `leak` among them."""

    def _train(self, training: Training) -> Layers:
        n, d = training.samples.u.shape
        width, left = max(count(self.width, "width", 2), d), count(self.steps, "steps")
        depth, length, least = count(self.depth, "depth"), _FIRST_ROUND, np.inf
        last = self._weights if training.warm else None
        if last is None or last["bias"].shape != (depth, 1, width):
            # Starting with finer bends than the samples can pin down would generalise badly.
            gain = (max(n, _FEWEST_ROWS) / _ROWS_AT_UNIT_GAIN) ** (2 / d)
            last, self._gain = None, np.clip(gain, *self._gains).item()
        trainer = _Trainer(self, training)
        if not trainer.targets.demanded:
            left = max(left // 4, 1)
        if last is not None:
            weights = {name: w.to(trainer.u, copy=True) for name, w in last.items()}
            best, least = trainer.judged(weights)
        else:
            weights = trainer.start(depth, width)
        with torch.enable_grad():
            optimiser = Soap([weight.requires_grad_() for weight in weights.values()])
            while left and least > 1:
                length = left if left < 2 * length else length
                # The full rate would undo a fit that is nearly right.
                miss = least * float(trainer.targets.tolerance.min())
                rate = np.clip(2 * _RATE * miss**0.5, _GENTLE_RATE, _RATE).item()
                trainer.descend(weights, optimiser, length, rate)
                function, excess = trainer.judged(weights)
                if excess < least:
                    best, least = function, excess
                    self._weights = {name: w.detach().clone() for name, w in weights.items()}
                left, length = left - length, 2 * length
        return best


def first_rows(matrices: Tensor, d: int) -> Tensor:
    """Square matrices, one a layer, with zeros in the rows of the first that no input uses."""
    used = torch.ones_like(matrices[..., :1])
    used[0, d:] = 0
    return matrices * used


class _Trainer:
    """One fit's data. Descent runs in float32; the function that is kept is built in float64."""

    def __init__(self, network: Network, training: Training) -> None:
        # A step is a long chain of small operations, so a GPU gains only if the layers are wide.
        work = GPU_WORK * (count(network.width, "width", 2) / _WIDE) ** 2
        self.network, self.targets = network, Targets(training, default=1e-3, work=work)
        samples, targets = training.samples, self.targets
        self.emphasis = (targets.tolerance.min() / targets.tolerance).float()
        self.lengths = targets.compute.tensor(physical_lengths(samples.domain, samples.domain.low))
        self.gain = torch.full_like(self.lengths, network._gain)
        self.limit: Tensor | None = None
        if network.lipschitz is not None:
            limit = non_negative(network.lipschitz, "lipschitz")
            if not limit.all():
                raise InputError("lipschitz must be above 0, or None to learn it; got 0.")
            self.limit = targets.compute.tensor(samples.per_output(limit, "lipschitz"))
            # The constant is in physical units, so each gain follows its input's length, up to the
            # length over which the constant no longer constrains the fit.
            ample = (_AMPLE_RISE * targets.scale / self.limit).max()
            longest = ample.clamp(self.lengths.min(), self.lengths.max())
            self.gain *= (self.lengths / longest).clamp(max=1)
            self.largest_norm = self.limit * longest / (network._gain * targets.scale)
        self._draw_pool(targets.rows(0))

    def start(self, depth: int, width: int) -> Weights:
        rng, m = self.targets.rng, self.y.shape[1]
        arrays = self.network._draw((depth, width, width), rng)
        arrays["last"] = rng.normal(0, 0.1 / width**0.5, (width, m))
        arrays["output"] = np.zeros((2, m))
        return {name: self.u.new_tensor(array) for name, array in arrays.items()}

    def descend(self, weights: Weights, optimiser: Soap, steps: int, rate: float) -> None:
        """Steps on log(error) + penalty·log(constant), with the rate falling to zero."""
        for step in range(steps):
            if step % _REWEIGH == 0:
                batches = self._batches(weights)
            arrays = self._arrays(weights)
            residual = self._residual(arrays, batches[step % _REWEIGH])
            loss = (residual.square().mean() + 1e-14).log()
            if self.limit is None:
                # log1p fades the penalty out once the network can barely span the outputs.
                square = (arrays["last"] * (self.network._gain / 4)).square().sum(0).mean()
                loss = loss + _PENALTY * square.log1p()
            gradients = torch.autograd.grad(loss, optimiser.weights)
            optimiser.step(gradients, rate * min((step + 1) / _WARM_UP, (1 - step / steps) ** 1.5))

    @torch.no_grad()
    def judged(self, weights: Weights) -> tuple[Layers, float]:
        """The frozen function, and its largest residual as a multiple of the tolerance."""
        targets, function = self.targets, self._frozen(weights)
        rows = None
        if len(targets) > _CHECKED:
            rows = torch.cat([self.pool, targets.rows(_CHECKED)]).unique()
        excess = targets.excess(targets.residual(function, rows))
        if rows is not None and excess.max() <= 1:
            rows, excess = None, targets.excess(targets.residual(function))
        if len(targets) > _POOL:
            worst = excess.topk(_POOL // 8).indices
            self._draw_pool(worst if rows is None else rows[worst])
        return function, float(excess.max())

    def _draw_pool(self, kept: Tensor) -> None:
        self.pool = torch.cat([kept, self.targets.rows(_POOL - len(kept))])
        self.u = (self.targets.u[self.pool] - 0.5).float()
        self.y = self.targets.y[self.pool].float()
        self.row_weights = torch.ones_like(self.pool, dtype=torch.float64)

    def _frozen(self, weights: Weights) -> Layers:
        arrays = self._arrays({name: weight.double() for name, weight in weights.items()})
        arrays["last"] = arrays["last"] * self.targets.scale
        arrays["offset"] = arrays["offset"] * self.targets.scale + self.targets.offset
        if self.limit is not None:
            cube = Boxes.cube(len(self.gain), self.gain.device)
            constants = self.network.frozen(**arrays).ceiling(self.lengths, cube)
            arrays["last"] *= ((1 - 1e-9) * self.limit / constants).clamp(max=1)
        return self.network.frozen(**arrays)

    def _arrays(self, weights: Weights) -> Weights:
        """The frozen function's arrays, for outputs of unit spread."""
        offset, log_size = weights["output"]
        last = weights["last"] * (LOG_PACE * log_size).exp()
        if self.limit is not None:
            last = last / (last.norm(dim=0) / self.largest_norm.to(last)).clamp(min=1)
        body = self.network._body(weights, len(self.gain))
        return {**body, "gain": self.gain.to(last), "last": last, "offset": offset}

    def _residual(self, arrays: Weights, rows: Tensor | slice) -> Tensor:
        *matrices, final = self.network.frozen.matrices(arrays)
        h, leak = self.u[rows], arrays["leak"]
        for matrix, bias in zip(matrices, arrays["bias"], strict=True):
            z = torch.addmm(bias, h, matrix)
            h = z.prelu(leak) if len(leak) else z.tanh()  # `activate`, with a far quicker gradient
        return (torch.addmm(arrays["offset"], h, final) - self.y[rows]) * self.emphasis

    @torch.no_grad()
    def _batches(self, weights: Weights) -> Tensor:
        """Rows of the pool for the next steps.

        Lawson's rule turns least squares into minimax: multiply each row's weight by its error.
        Here old errors fade, and a third of each batch is drawn evenly, to keep descent stable.
        """
        targets, arrays = self.targets, self._arrays(weights)
        chunks = targets.compute.chunks(len(self.pool), 4 * sum(arrays["last"].shape))
        errors = torch.cat([self._residual(arrays, part).abs().amax(1) for part in chunks])
        errors = errors.double().square() + 1e-30
        self.row_weights = self.row_weights**0.9 * (errors / errors.mean() + 0.1).sqrt()
        self.row_weights /= self.row_weights.mean()
        # Summed on the CPU, as a GPU's running sums differ from one run to the next.
        odds, size = host(self.row_weights + 0.5).cumsum(), min(_BATCH, 4 * len(errors))
        # One draw from each of `size` equal shares, so that a small pool is always covered.
        draws = (np.arange(size) + targets.rng.random((_REWEIGH, size))) / size
        return torch.as_tensor(odds[:-1].searchsorted(draws * odds[-1]), device=self.u.device)
