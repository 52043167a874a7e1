"""Benchmark simulators, with the constants that the call counts in docs/benchmarks.md rest on.

Needs NumPy and SciPy; `water` and `co2` need CoolProp, `flame` Cantera, `plate` scikit-fem.
Constants are in the inputs' own units. Those marked proven follow from the formula or the
physics; the others were measured by dense finite differences and then given a margin.
The solver objects are cached per process and are not thread-safe.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

Limits = tuple[tuple[float, float], ...]  # a (low, high) per input


@dataclass(frozen=True)
class Problem:
    simulator: Callable
    domain: Limits
    spread: float  # largest output minus smallest
    proven: bool = False
    lipschitz: float | None = None  # Euclidean
    curvature: float | None = None  # spectral norm of the Hessian
    slopes: Limits | None = None  # of each first partial derivative
    axis_curvature: Limits | None = None  # of each pure second derivative


def sine(x):
    return np.sin(x[0]) * np.sin(x[1])


def holder(x):
    return abs(np.sin(x[0]) * np.cos(x[1]) * np.exp(abs(1 - np.hypot(x[0], x[1]) / np.pi)))


def holder_lipschitz(low, high):
    """Proven Euclidean constant of `holder` on each box; low and high have shape (n, 2)."""
    nearest = np.linalg.norm(np.clip(0, low, high), axis=-1)
    farthest = np.linalg.norm(np.maximum(abs(low), abs(high)), axis=-1)
    return 1.05 * np.exp(np.maximum(1 - nearest / np.pi, farthest / np.pi - 1))


@cache
def _laplacian(p):
    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (p, p))
    return splu(sparse.kronsum(line, line).tocsc())


def heat(x, p=32):
    """Four wall temperatures -> the steady field at the p x p interior nodes k / (p + 1).

    By the maximum principle each node is 1-Lipschitz in the walls, in the max norm (and so
    in the Euclidean one), and each node is linear in them.
    """
    load = np.zeros((p, p))
    load[0] += x[0]
    load[-1] += x[1]
    load[:, 0] += x[2]
    load[:, -1] += x[3]
    return _laplacian(p).solve(load.ravel()).reshape(p, p)


@cache
def _fluid(name):
    import CoolProp

    return CoolProp.AbstractState("HEOS", name)


def _density(name, x):
    import CoolProp

    state = _fluid(name)
    state.update(CoolProp.PT_INPUTS, x[1], x[0])
    return state.rhomass()


def water(x):
    """(T in K, p in Pa) -> density of liquid water in kg/m3."""
    return _density("Water", x)


def co2(x):
    """(T in K, p in Pa) -> density of CO2 just above its critical point, in kg/m3."""
    return _density("CO2", x)


@cache
def _methane():
    import cantera

    return cantera.Solution("gri30.yaml")


def flame(x):
    """(equivalence ratio, T in K, p in Pa) -> adiabatic methane-air flame temperature in K."""
    gas = _methane()
    gas.set_equivalence_ratio(x[0], "CH4", "O2:1,N2:3.76")
    gas.TP = x[1], x[2]
    gas.equilibrate("HP")
    return gas.T


@cache
def _plate():
    from skfem import Basis, BilinearForm, ElementTriP1, FacetBasis, LinearForm, MeshTri
    from skfem.helpers import dot, grad

    mesh, element = MeshTri.init_tensor(*[np.linspace(0, 0.04, 41)] * 2), ElementTriP1()

    def part(inside):
        return Basis(mesh, element, elements=mesh.elements_satisfying(inside))

    def chip(at):
        square = part(lambda x: (abs(x[0] - at) < 0.004) & (abs(x[1] - 0.01) < 0.004))
        return LinearForm(lambda v, _: 1.0 * v).assemble(square) / 0.008**2

    conduction = BilinearForm(lambda u, v, _: dot(grad(u), grad(v)))
    top = FacetBasis(mesh, element, facets=mesh.facets_satisfying(lambda x: x[1] > 0.04 - 1e-9))
    left = conduction.assemble(part(lambda x: x[0] < 0.02))
    right = conduction.assemble(part(lambda x: x[0] > 0.02))
    return left, right, BilinearForm(lambda u, v, _: u * v).assemble(top), chip(0.01), chip(0.03)


def plate(x):
    """(two conductivities, film coefficient, left chip's share of the power) -> peak rise in K.

    The peak jumps from one chip to the other, so there is a kink: no curvature bound holds.
    """
    from skfem import solve

    left, right, cooling, first, second = _plate()
    matrix = x[0] * left + x[1] * right + x[2] * cooling
    return solve(matrix, 1000 * (x[3] * first + (1 - x[3]) * second)).max()


def circuit(x):
    """Five resistors in kOhm -> mid-point voltage of the OTL push-pull circuit, at gain 175."""
    base1, base2, feedback, collector1, collector2 = x
    gain = 175 * (collector2 + 9)
    bias = 12 * base2 / (base1 + base2) + 0.74
    return (bias * gain + 11.35 * feedback + 0.74 * feedback * gain / collector1) / (
        gain + feedback
    )


def bowl(x):
    """Spans a factor of 21, so a relative target is far cheaper than an absolute one."""
    return 0.1 + x[0] ** 2 + x[1] ** 2


def stack(x):
    """`sine` of two inputs, plus ten that each push one way. Its maximum is 1 + tanh(1) / 2."""
    return sine(x) + np.tanh(x[2:]) @ np.resize([0.1, -0.1], 10)


def superheated(X):
    """Which rows of (p in Pa, T in K) are R134a vapour, at least 0.01 K above saturation."""
    from CoolProp.CoolProp import PropsSI

    return X[:, 1] >= PropsSI("T", "P", np.ascontiguousarray(X[:, 0]), "Q", 1, "R134a") + 0.01


def vapour(x):
    """(p, T) -> density, enthalpy and viscosity of R134a, which is liquid outside `superheated`."""
    import CoolProp

    state = _fluid("R134a")
    state.update(CoolProp.PT_INPUTS, x[0], x[1])
    return np.array([state.rhomass(), state.hmass(), state.viscosity()])


def lowpass(x):
    """(R1, R2, C1, C2, Rg, Rf, op-amp bandwidth) -> a Sallen-Key filter's dB at 61 frequencies.

    The op-amp has a gain of 1e5, one pole, and 50 Ohm at its output.
    """
    r1, r2, c1, c2, rg, rf, bandwidth = x
    s = 2j * np.pi * np.logspace(2, 5, 61)
    drive, share = 1 / (1e-5 + s / (2 * np.pi * bandwidth)) / 50, rg / (rg + rf)
    nodes = np.zeros((61, 3, 3), complex)  # between the resistors, the + input, the output
    nodes[:, 0] = np.c_[1 / r1 + 1 / r2 + s * c1, np.full(61, -1 / r2), -s * c1]
    nodes[:, 1] = np.c_[np.full(61, -1 / r2), 1 / r2 + s * c2, np.zeros(61)]
    nodes[:, 2] = np.c_[-s * c1, -drive, s * c1 + 1 / (rg + rf) + 1 / 50 + drive * share]
    return 20 * np.log10(abs(np.linalg.solve(nodes, [1 / r1, 0, 0])[:, 2]))


def plume(x, p=38):
    """(source x and y, wind angle, diffusivity, source width) in [0, 1] -> a p x p field."""
    h = 1 / (p + 1)
    t, same = h * np.arange(1, p + 1), sparse.identity(p)
    spread = -0.02 * 3 ** x[3] * sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], (p, p)) / h**2
    drift, angle = sparse.diags([-1.0, 1.0], [-1, 1], (p, p)) / (2 * h), x[2] - 0.5
    along, across = spread + np.cos(angle) * drift, spread + np.sin(angle) * drift
    apart = (t[:, None] - 0.2 - 0.3 * x[0]) ** 2 + (t - 0.3 - 0.4 * x[1]) ** 2
    source = np.exp(-apart / (0.01 + 0.01 * x[4])).ravel()
    matrix = (sparse.kron(along, same) + sparse.kron(same, across)).tocsc()
    return splu(matrix).solve(source / source.sum() / h**2).reshape(p, p)


def sparse20(x):
    """Twenty inputs in [0, 1]: 3, 8 and 14 matter much, 0 and 17 a little, and the rest not."""
    return np.sin(4 * x[3]) * x[8] + 2 * (x[14] - 0.4) ** 2 + 0.1 * x[0] - 0.1 * x[17]


PROBLEMS = {
    "sine": Problem(sine, ((-np.pi, np.pi),) * 2, 2.0, True, lipschitz=1.0, curvature=1.0),
    "holder": Problem(holder, ((-10.0, 10.0),) * 2, 19.21, True, lipschitz=34.9),
    "heat": Problem(heat, ((0.0, 1.0),) * 4, 1.0, True, lipschitz=1.0, curvature=0.0),
    "water": Problem(
        water,
        ((280.0, 360.0), (1e5, 2e7)),
        41.98,
        slopes=((-0.70, -0.03), (4.0e-7, 5.0e-7)),
        axis_curvature=((-0.016, 0.0), (-1.4e-15, 0.0)),
    ),
    "co2": Problem(co2, ((308.0, 340.0), (7.5e6, 1.2e7)), 606.2),
    "flame": Problem(
        flame,
        ((0.6, 1.4), (300.0, 700.0), (1e5, 2e6)),
        850.4,
        axis_curvature=((-39_000.0, 400.0), (-3.7e-4, 3.7e-4), (-4.7e-9, 7e-11)),
    ),
    "plate": Problem(plate, ((20.0, 60.0), (20.0, 60.0), (1000.0, 3000.0), (0.3, 0.7)), 46.7),
    "circuit": Problem(
        circuit, ((50.0, 150.0), (25.0, 70.0), (0.5, 3.0), (1.2, 2.5), (0.25, 1.2)), 6.99
    ),
    "bowl": Problem(bowl, ((0.0, 1.0),) * 2, 2.0, True, lipschitz=8**0.5),
    "stack": Problem(
        stack,
        ((-np.pi, np.pi),) * 2 + ((0.0, 1.0),) * 10,
        2.76,
        True,
        slopes=((-1.0, 1.0),) * 2 + ((0.0, np.inf), (-np.inf, 0.0)) * 5,
    ),
    "vapour": Problem(vapour, ((1e5, 3e6), (245.0, 420.0)), np.nan),  # p is best a Log axis
    "lowpass": Problem(
        lowpass,
        ((9.9e3, 10.1e3),) * 2
        + ((1.52e-9, 1.68e-9),) * 2
        + ((9.9e3, 10.1e3), (11.88e3, 12.12e3), (3e5, 3e6)),
        49.2,
    ),
    "plume": Problem(plume, ((0.0, 1.0),) * 5, 3.85),
    "sparse20": Problem(sparse20, ((0.0, 1.0),) * 20, 2.68),
}
