"""Networks of every kind that `Imported` reads, each of three inputs."""

import torch
from torch import nn
from torch.nn import functional as F


class Apply(nn.Module):
    """function(x, *parts)"""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def sort_pairs(x):
    """GroupSort on pairs, as deel-torchlip writes it."""
    pairs = x.view(x.shape[0], -1, 2)
    ends = [pairs.min(2, keepdim=True)[0], pairs.max(2, keepdim=True)[0]]
    return torch.cat(ends, 2).view(x.shape)


def sorter(size):
    return lambda: Apply(lambda x: x.reshape(x.shape[0], -1, size).sort(2)[0].reshape(x.shape))


ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky relu": lambda: nn.LeakyReLU(0.1),
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sine": lambda: Apply(torch.sin),
    "groupsort": lambda: Apply(sort_pairs),
}
RARER = {
    "relu in place": lambda: nn.ReLU(inplace=True),
    "prelu": lambda: nn.PReLU(12, init=1.5),
    "relu6": nn.ReLU6,
    "selu": nn.SELU,
    "celu": lambda: nn.CELU(0.5),
    "steep softplus": lambda: nn.Softplus(30),
    "tanh gelu": lambda: nn.GELU("tanh"),
    "mish": nn.Mish,
    "softsign": nn.Softsign,
    "softmax": lambda: nn.Softmax(1),
    "gaussian": lambda: Apply(lambda x: torch.exp(-(x**2))),
    "rms norm": lambda: nn.RMSNorm(12),
    "own norm": lambda: Apply(lambda x: x / x.std(1, keepdim=True) + x.var(1, False)[:, None]),
    "glu": lambda: nn.Sequential(nn.Linear(12, 24), nn.GLU()),
    "hard swish": lambda: nn.Sequential(nn.Hardswish(), Apply(lambda x: F.hardsigmoid(20 * x))),
    "padded": lambda: Apply(lambda x: F.pad(x, (2, -2), value=0.3)),
    "unit length": lambda: Apply(lambda x: x / x.norm(dim=1, keepdim=True)),
    "sort by 3": sorter(3),
    "sort by 4": sorter(4),
}


def mlp(activation=nn.Tanh, inputs=3, width=12, depth=2, outputs=1):
    sizes = [inputs, *[width] * depth]
    hidden = [(nn.Linear(a, b), activation()) for a, b in zip(sizes, sizes[1:], strict=False)]
    return nn.Sequential(*(part for pair in hidden for part in pair), nn.Linear(width, outputs))


def residual():
    def block():
        inner = nn.Sequential(nn.LayerNorm(8), mlp(nn.GELU, 8, depth=1, outputs=8), nn.Dropout(0.3))
        return Apply(lambda x, f: x + f(x), inner)

    return nn.Sequential(nn.Linear(3, 8), block(), block(), nn.Linear(8, 2))


def batch_normed():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 8), nn.BatchNorm1d(8), mlp(inputs=8))
    for _ in range(20):
        model(3 + 2 * torch.randn(50, 3))
    return model


def reparametrised():
    first, second, third = nn.Linear(3, 8), nn.Linear(8, 8), nn.Linear(8, 1)
    rules = nn.utils.parametrizations
    parts = rules.weight_norm(first), rules.orthogonal(second), rules.spectral_norm(third)
    return nn.Sequential(parts[0], nn.SiLU(), parts[1], nn.Tanh(), parts[2])


def deeponet(outputs=2):
    def forward(x, branch, trunk):
        coefficients = branch(x[:, :2]).reshape(-1, outputs, 6)
        return torch.einsum("nop,np->no", coefficients, trunk(x[:, 2:])) + 0.1

    return Apply(forward, mlp(inputs=2, outputs=6 * outputs), mlp(inputs=1, outputs=6))


def field():
    """A DeepONet whose trunk is evaluated on a fixed grid."""

    def forward(x, branch, trunk):
        grid = torch.linspace(0, 1, 20, dtype=x.dtype)[:, None]
        return (branch(x) @ trunk(grid).T).reshape(-1, 4, 5)

    return Apply(forward, mlp(outputs=6), mlp(inputs=1, outputs=6))


def pointwise():
    """One network, run at several fixed places for each point."""

    def forward(x, f):
        places = torch.linspace(0, 1, 4, dtype=x.dtype).expand(x.shape[0], 4)
        return f(torch.cat([x[:, None].expand(-1, 4, -1), places[..., None]], 2)).squeeze(-1)

    return Apply(forward, mlp(inputs=4))


def features(x, f):
    x = (x - x.new_tensor([0.1, 0.2, 0.3])) / x.new_tensor([2.0, 3.0, 0.5])
    a, b, c = x.unbind(1)
    made = [a * b, torch.cos(3 * c), (1 + a**2).sqrt(), torch.log(2 + b * b), 1 / (2 + c.abs())]
    made += [torch.maximum(a, b), x.mean(1), x.clamp(-0.1, 0.2).sum(1)]
    return 100 * f(torch.stack(made, 1)).squeeze(-1) + 5


def written_in_place(x, f):
    h = torch.zeros(x.shape[0], 5, dtype=x.dtype)
    h[:, 1:4] = x
    view = h[:, 2:]
    view *= 2
    h[:, 0] += F.relu(x[:, 1])
    return f(h[:, [4, 2, 0, 1, 3]])


NETWORKS = {
    **{name: lambda made=made: mlp(made) for name, made in (ACTIVATIONS | RARER).items()},
    "deep": lambda: mlp(depth=7, outputs=2),
    "siren": lambda: mlp(lambda: Apply(lambda x: torch.sin(30 * x))),
    "residual": residual,
    "batch norm": batch_normed,
    "reparametrised": reparametrised,
    "deeponet": deeponet,
    "field": field,
    "pointwise": pointwise,
    "features": lambda: Apply(features, mlp(inputs=8)),
    "in place": lambda: Apply(written_in_place, mlp(inputs=5)),
}


def network(name, dtype=torch.float32):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return NETWORKS[name]().to(dtype).eval()
