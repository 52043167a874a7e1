"""Certifying a user's own network: python -m benchmarks.imported [activation ...]

Each network has three layers of 64, is trained in float32 by plain Adam, and is certified with
default settings, from runs on a grid. Under Curvature the corridor is then so narrow that the
network's own error decides the bound, which is the hard case for its bands.

The search that it is compared with uses the module and the corridor alone.
"""

import sys
import time

import numpy as np
import torch
from torch import nn

import adaptive_lip as al
from adaptive_lip.assumptions.combined import corridor_of
from adaptive_lip.compute import Compute
from adaptive_lip.samples import Samples

RUNS, STEPS = 625, 600


class Sine(nn.Module):
    def forward(self, x):
        return x.sin()


class GroupSort(nn.Module):
    def forward(self, x):
        first, second = x.chunk(2, 1)
        return torch.cat([first.minimum(second), first.maximum(second)], 1)


ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky": nn.LeakyReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sine": Sine,
    "groupsort": GroupSort,
}


def wave(X):
    """On [−1, 1]^d. Its slope and its curvature are each at most 1."""
    d = X.shape[1]
    return (np.sin(X.sum(1) / d**0.5 + 0.5) + np.sin(X + 0.3).sum(1) / d**0.5) / 2


def grid(d):
    side = np.linspace(-1, 1, round(RUNS ** (1 / d)))
    return np.stack(np.meshgrid(*[side] * d), -1).reshape(-1, d)


def trained(activation, X, y):
    torch.manual_seed(0)
    hidden = [part for n in (X.shape[1], 64, 64) for part in (nn.Linear(n, 64), activation())]
    model = nn.Sequential(*hidden, nn.Linear(64, 1))
    X, y = torch.tensor(X).float(), torch.tensor(y).float()
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for rows in torch.randint(len(X), (STEPS, 128)):
        optimiser.zero_grad()
        (model(X[rows])[:, 0] - y[rows]).square().mean().backward()
        optimiser.step()
        schedule.step()
    return model


@torch.no_grad()
def searched(model, corridor, start):
    """The worst error that random points, and then a shrinking cloud around the best, can find."""
    rng = np.random.default_rng(0)
    u = np.vstack([start, rng.uniform(-0.1, 1.1, (2000, len(start))).clip(0, 1)])
    for step in np.geomspace(0.05, 1e-4, 12):
        low, high = corridor.at(torch.tensor(u))
        value = model(torch.tensor(2 * u - 1).float())
        errors = torch.maximum(high - value, value - low)[:, 0].numpy()
        best = u[errors.argsort()[-10:]]
        u = np.vstack(
            [best, (best.repeat(20, 0) + rng.normal(0, step, (200, len(start)))).clip(0, 1)]
        )
    return errors.max()


def measured(activation, d):
    """For each assumption: the bound over attained and over the search, its rounding, and time."""
    X, domain = grid(d), al.Domain([(-1, 1)] * d)
    model, y = trained(activation, X, wave(X)), wave(X)
    least, most = al.Imported(model).on(domain, Compute()).ends(torch.tensor(X + 1) / 2)
    rounding = float((most - least).max()) / 2 / np.ptp(y)
    for assume in (al.Lipschitz(1), al.Curvature(1)):
        start = time.process_time()
        found = al.certify(model, X, y, domain, assume)
        seconds = time.process_time() - start
        corridor = corridor_of((assume,), Samples.of(X, y, domain), Compute())
        worst = searched(model, corridor, (found.worst + 1) / 2)
        yield found.bound / found.attained - 1, found.bound / worst - 1, rounding, seconds


def main(names):
    """A row for each activation, of the worst figures under either assumption."""
    list(measured(nn.Tanh, 2))  # so that no timing includes imports and compiling
    print("| Activation | Over attained | Over the search | Rounding | Seconds, 2 / 3 / 4 inputs |")
    print("|---|---|---|---|---|")
    for name in names or ACTIVATIONS:
        rows = np.array([list(measured(ACTIVATIONS[name], d)) for d in (2, 3, 4)])
        (attained, most, rounding, _), least = rows.max((0, 1)), rows[..., 1].min()
        seconds = " / ".join(f"{value:.1f}" for value in rows[..., 3].max(1))
        cells = f"{attained:.2%} | {least:.2%} to {most:.2%} | {rounding:.0e} | {seconds}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
