"""Plain, slow ways to compute what the published bounds compute, sharing no code with them."""

import numpy as np
from scipy.spatial import HalfspaceIntersection, cKDTree


def radii(X, low, high, rows=None):
    """Voronoi radii in a box, each cell intersected from all of its half-spaces by Qhull."""
    X, sides = X - low, np.asarray(high, float) - low
    d, found = X.shape[1], []
    for site in X if rows is None else X[rows]:
        steps = np.unique(X[(site != X).any(1)] - site, axis=0)
        gaps = np.linalg.norm(steps, axis=1)
        normals = np.vstack([steps / gaps[:, None], np.eye(d), -np.eye(d)])
        offsets = np.concatenate([gaps / 2, sides - site, site])
        if d == 1:
            found.append(max(offsets[normals[:, 0] > 0].min(), offsets[normals[:, 0] < 0].min()))
            continue
        inside = (sides / 2 - site) * min(1, gaps.min(initial=np.inf) / 4 / np.linalg.norm(sides))
        planes = np.column_stack([normals, -offsets])
        cell = HalfspaceIntersection(planes, inside, qhull_options="Qt Qx Q12")
        found.append(np.nanmax(np.linalg.norm(cell.intersections, axis=1)))
    return np.array(found)


def centres(sides, p, flat):
    """Some centres of the grid of p cells along each side of the box [0, sides]."""
    return (np.column_stack(np.unravel_index(flat, (p,) * len(sides))) + 0.5) * sides / p


def grid_bound(g, X, y, sides, p, k_f, k_g):
    """The grid-mapping formula, on every cell of the box [0, sides]."""
    tree, fitted, cells, best = cKDTree(X), g(X), p ** len(sides), 0.0
    for start in range(0, cells, 2**18):
        at = centres(sides, p, np.arange(start, min(start + 2**18, cells)))
        distance, i = tree.query(at, workers=-1)
        errors = np.multiply.outer(distance, k_f) + abs(g(at) - fitted[i]) + abs(y[i] - fitted[i])
        best = np.maximum(best, errors.max(0))
    return best + (k_f + k_g) * np.linalg.norm(sides) / (2 * p)
