"""The talk's neural operator: a DeepONet for a finite-element problem, certified over its mesh.

From the repository's root, with scikit-fem installed: python -m examples.talk.deeponet

A disc with a hole loses heat as it conducts: −Δu + 20u³ = 0. The hole is held at 0, and the rim at
Σ a_k φ_k, for three coefficients in [0, 1] and three smooth shapes that add up to 1.

The maximum principle gives the assumption. A derivative w = ∂u/∂a_k solves −Δw + 60u²w = 0 and is
φ_k on the rim, so it lies between 0 and the harmonic function h_k with those boundary values. The
same holds for linear elements with a lumped mass, if no off-diagonal stiffness is positive.

The network predicts the value at each node. It and the solver both mean the linear interpolant of
those values, whose weights are never negative, so the bound at the nodes holds on every triangle.
"""

import argparse
import time

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import Delaunay
from scipy.stats import qmc
from skfem import Basis, ElementTriP1, MeshTri, condense, solve
from skfem.models import laplace, unit_load

import adaptive_lip as al

HOLE, RADIUS = np.array([0.3, 0.1]), 0.25
LOSS = 20.0
NOISE = 1e-9  # far more than Newton's method leaves
DOMAIN = {"a1": (0, 1), "a2": (0, 1), "a3": (0, 1)}


def circle(count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.c_[np.cos(angles), np.sin(angles)]


def triangulate(spacing):
    """Delaunay triangles on scattered points, about `spacing` apart."""
    inner = 2 * qmc.PoissonDisk(2, radius=0.4 * spacing, rng=0).fill_space() - 1
    to_edge = np.minimum(1 - np.hypot(*inner.T), np.hypot(*(inner - HOLE).T) - RADIUS)
    rim, hole = (circle(round(2 * np.pi * radius / spacing) + 4) for radius in (1, RADIUS))
    points = np.vstack([rim, HOLE + RADIUS * hole, inner[to_edge > 0.6 * spacing]])
    triangles = Delaunay(points).simplices
    solid = np.hypot(*(points[triangles].mean(1) - HOLE).T) > RADIUS
    return MeshTri(points.T.copy(), triangles[solid].T.copy())


class Solver:
    """From the three coefficients to the temperature at each node."""

    def __init__(self, mesh):
        self.basis, self.fixed = Basis(mesh, ElementTriP1()), mesh.boundary_nodes()
        self.stiffness, self.mass = laplace.assemble(self.basis), unit_load.assemble(self.basis)
        couplings = self.stiffness - sparse.diags(self.stiffness.diagonal())
        if couplings[mesh.interior_nodes()].max() > 0:
            raise ValueError("The maximum principle does not hold on this mesh.")
        angle, on_rim = np.arctan2(mesh.p[1], mesh.p[0]), np.hypot(*mesh.p) > 0.99
        shapes = [on_rim * (1 + np.cos(angle - 2 * np.pi * k / 3)) / 3 for k in range(3)]
        self.harmonic = np.array(
            [solve(*condense(self.stiffness, x=shape, D=self.fixed)) for shape in shapes]
        )

    def __call__(self, a):
        u = a @ self.harmonic
        for _ in range(30):
            residual = self.stiffness @ u + LOSS * self.mass * u**3
            jacobian = self.stiffness + sparse.diags(3 * LOSS * self.mass * u**2)
            step = solve(*condense(jacobian, residual, D=self.fixed))
            u -= step
            if abs(step).max() < NOISE:
                return u
        raise RuntimeError(f"Newton's method did not converge at {a}.")


def perceptron(inputs, width, outputs):
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    return torch.nn.Sequential(
        linear(inputs, width), tanh(), linear(width, width), tanh(), linear(width, outputs)
    )


class DeepONet(torch.nn.Module):
    """Σ_k branch_k(a)·trunk_k(x) (Lu and others, 2021), for x at each node."""

    def __init__(self, nodes, terms=16):
        super().__init__()
        self.branch, self.trunk = perceptron(3, 32, terms), perceptron(2, 48, terms)
        self.register_buffer("nodes", torch.tensor(nodes, dtype=torch.float32))

    def forward(self, a):
        return self.branch(2 * a - 1) @ self.trunk(2 * self.nodes).T


def train(nodes, X, y, steps):
    torch.manual_seed(0)
    net, (X, y) = DeepONet(nodes), (torch.tensor(part, dtype=torch.float32) for part in (X, y))
    adam = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 0.01, total_steps=steps)
    for rows in torch.randint(len(X), (steps, 64)):
        adam.zero_grad()
        torch.linalg.vector_norm(
            net(X[rows]) - y[rows], 4
        ).backward()  # the worst errors count most
        adam.step()
        schedule.step()
    return net.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=11, help="runs along each coefficient")
    parser.add_argument("--spacing", type=float, default=0.1, help="of the mesh")
    parser.add_argument("--steps", type=int, default=4000, help="of training")
    args = parser.parse_args()
    mesh = triangulate(args.spacing)
    solver = Solver(mesh)
    X = np.indices([args.side] * 3).reshape(3, -1).T / (args.side - 1)
    y = np.array([solver(a) for a in X])
    net = train(mesh.p.T, X, y, args.steps)
    print(f"{len(X):,} runs on {mesh.nvertices} nodes and {mesh.nelements} triangles")

    start = time.process_time()
    assume = al.Slopes([(0, harmonic) for harmonic in solver.harmonic])
    certificate = al.certify(net, X, y, DOMAIN, assume, noise=NOISE)
    print(f"{certificate}\nin {time.process_time() - start:.1f} s")

    # New coefficients, and a random place in every triangle.
    rng = np.random.default_rng(0)
    fresh = rng.random((20 * args.side, 3))
    weights = rng.dirichlet(np.ones(3), mesh.nelements).T
    interpolate = solver.basis.probes((mesh.p[:, mesh.t] * weights).sum(1))
    predicted = net(torch.tensor(fresh, dtype=torch.float32)).detach().numpy()
    error = abs(interpolate @ (predicted - [solver(a) for a in fresh]).T).max()
    print(f"largest error found inside the triangles: {error:.4f}")
    return certificate, error


if __name__ == "__main__":
    main()
