"""The Voronoi bound, max_i e_i + (K_f + K_g)·r_i, and its recursion over mesh axes.

The cell of run i at node j is a product, so its radius is √(r_i² + ρ_j²): only the runs need a
diagram. Scattered samples are the case of no mesh axis, and a regular grid that of no other axis.
"""

import numpy as np

from ..arrays import Array
from ..errors import InputError
from ..geometry.voronoi import Diagram, check_size
from ..mesh import Product
from ..samples import Samples
from ..search.finding import Finding
from .constants import Constants

_LISTED = 2**18  # samples in a certificate, beyond which each run lists only its worst node
_FIRST = 64  # cells that are finished before any other is measured against them


def as_product(samples: Samples | Product, method: str) -> Product:
    """The samples with their mesh axes found, if the method can take them."""
    product = samples if isinstance(samples, Product) else Product.within(samples)
    if method == "mesh" and len(product) and not product.nodes:
        raise InputError(
            "method='mesh' needs mesh=[nodes, ...], or a table in which every run has a row at "
            "every node of some input. This one has no such input, and one missing row is enough "
            "for that. Use method='voronoi' or 'refine'."
        )
    check_size(len(product.u), product.u.shape[1], "Use method='refine'.")
    return product


def voronoi_bound(constants: Constants, product: Product) -> Finding:
    """The formula's value. `attained` is left to `with_attained`."""
    if not len(product):
        return constants.unbounded()
    (n, nodes, m), total, meshed = product.y.shape, constants.total, product.meshed
    errors = _errors(constants, product)
    if len(meshed) == 1:
        return _on_a_line(constants, product.points(np.arange(n * nodes)), errors.reshape(-1, m))

    sides, squares = constants.lengths[~meshed], _mesh_squares(constants, product)
    radii, farthest, notes = np.zeros(n), product.u, [f"It rests on {constants}."]
    if len(sides):
        radii, farthest, cut_short = _radii(constants, product.u * sides, sides, errors, squares)
        farthest = farthest / sides
        if cut_short:
            notes.append("A cell had too many vertices to finish, so the bound may be loose.")

    bounds, tops = np.zeros(m), np.empty((n, nodes))
    for part in constants.compute.chunks(n, 3 * nodes * m):
        values = _formula(errors[part], total, radii[part], squares)
        bounds, tops[part] = np.maximum(bounds, values.max((0, 1))), values.max(2)
    run, node = np.divmod([tops.argmax()], nodes)
    worst = product.joined(farthest[run], node, product.far_ends())[0].clip(0, 1)
    listed = np.arange(tops.size) if tops.size <= _LISTED else np.arange(n) * nodes + tops.argmax(1)
    points = product.points(listed)
    return Finding(bounds, np.nan, worst, points, points, tops.ravel()[listed], tuple(notes))


def voronoi_holes(constants: Constants, product: Product, target: Array) -> tuple[Array, Array]:
    """The farthest points (k, d) of the runs' cells that are over the target, and bound/target."""
    sides, total = constants.lengths[~product.meshed], constants.total
    errors, squares = _errors(constants, product), _mesh_squares(constants, product)
    enough = _radius_within(target, errors, total, squares)
    diagram = Diagram(product.u * sides, sides)
    radii, farthest, _ = diagram.farthest(np.arange(len(enough)), enough)
    over = np.flatnonzero(radii > enough)
    values = _formula(errors[over], total, radii[over], squares)
    excess = (values / target).max(2)
    holes = product.joined(farthest[over] / sides, excess.argmax(1))
    return holes.clip(0, 1), excess.max(1)


def _formula(errors: Array, total: Array, radii: Array, squares: Array) -> Array:
    """The bound on the cell of each run at each node, shape (n, P, m)."""
    return errors + total * np.sqrt(radii[:, None] ** 2 + squares)[..., None]


def _radius_within(limit: Array, errors: Array, total: Array, squares: Array) -> Array:
    """Shape (n,): a radius for each run at which `_formula` is just under `limit`."""
    with np.errstate(invalid="ignore", over="ignore"):
        room = np.fmin((limit - errors) / total, 1e150).min(2).clip(min=0)
    return np.sqrt((room**2 - squares).min(1).clip(min=0)) * (1 - 1e-9)


def _errors(constants: Constants, product: Product) -> Array:
    """At least |f − g| at each run and node, shape (n, P, m)."""
    m = product.y.shape[2]
    errors = np.empty((len(product), m))
    for part in constants.compute.chunks(len(errors), 4 * (m + len(product.meshed))):
        index = np.arange(*part.indices(len(errors)))
        fitted = constants.predict(product.points(index))
        errors[part] = constants.errors(fitted, product.y.reshape(-1, m)[part])
    return errors.reshape(product.y.shape)


def _mesh_squares(constants: Constants, product: Product) -> Array:
    """Σρ² at each node, shape (P,)."""
    halves = zip(product.far_ends(), product.nodes, constants.lengths[product.meshed], strict=True)
    return product.over_nodes([((end - axis) * side) ** 2 for end, axis, side in halves])


def _radii(
    constants: Constants, sites: Array, sides: Array, errors: Array, squares: Array
) -> tuple[Array, Array, bool]:
    """Radii that are exact wherever they could set the bound, and never too small.

    Also the farthest points, and whether a cell that matters had to be left unfinished.
    """
    (n, nodes, m), total = errors.shape, constants.total
    diagram, best, cut_short = Diagram(sites, sides), np.zeros(m), False
    radii, farthest = np.empty(n), np.empty_like(sites)
    # The largest values tend to be where the model misses most, and near the box's corners.
    cornered = np.minimum(sites, sides - sites).sum(1)
    ranks = [np.argsort(key).argsort() for key in (cornered, -(errors.max(1) / total).max(1))]
    order, done = np.argsort(np.minimum(*ranks)), 0
    most = next(constants.compute.chunks(n, 4 * nodes * m)).stop
    while done < n:
        rows = order[done : done + min(max(_FIRST, 3 * done), most)]
        enough = _radius_within(best, errors[rows], total, squares)
        radii[rows], farthest[rows], settled = diagram.farthest(rows, enough)
        cut_short |= bool((~settled & (radii[rows] > enough + 1e-9 * sides.max())).any())
        values = _formula(errors[rows], total, radii[rows], squares)
        best, done = np.maximum(best, values.max((0, 1))), done + len(rows)
    return radii, farthest, cut_short


def _on_a_line(constants: Constants, points: Array, errors: Array) -> Finding:
    """In a gap the cones of both ends meet, which gives (e + e′ + K·gap)/2; an end has one cone."""
    order = np.argsort(points[:, 0])
    u, errors, rate = points[order], errors[order], constants.total * constants.lengths
    gaps = (errors[1:] + errors[:-1] + rate * np.diff(u, axis=0)) / 2
    values = np.vstack([errors[:1] + rate * u[0], gaps, errors[-1:] + rate * (1 - u[-1])])
    tops, places = values.max(1), np.vstack([[0.0], (u[1:] + u[:-1]) / 2, [1.0]])
    about = np.maximum(tops[1:], tops[:-1]), (f"It rests on {constants}.",)
    return Finding(values.max(0), np.nan, places[tops.argmax()], u, u, *about)
