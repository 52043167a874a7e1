"""Samples that are scattered runs crossed with mesh axes, kept without listing every point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .arrays import ROUNDING, Array, Index, Shape, numbers
from .domain import Domain
from .errors import InputError
from .names import by_input
from .outputs import Outputs, flat_names
from .samples import Samples, read_noise

_SAME_PLACE = 1e-6  # of an axis: how far rounding, even to float32, is taken to move a node


@dataclass(frozen=True, eq=False)
class Product:
    """Each of n runs at each of the P nodes of a mesh. Sample i·P + j is run i at node j.

    Attributes:
        meshed: shape (d,); which free inputs are mesh axes. There may be none, or no others.
        u: shape (n, others); the runs, in unit coordinates.
        nodes: for each mesh axis, in unit coordinates and rising order.
        y: shape (n, P, m).
        rows: broadcasts to (n, P); the row of the user's X that each sample came from.
    """

    domain: Domain
    meshed: np.ndarray
    u: Array
    nodes: list[Array]
    y: Array
    shape: Shape
    noise: Array
    rows: Index
    names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, X: Any, y: Any, mesh: Any, domain: Domain, noise: Any = 0.0, *, linear: bool = False
    ) -> Self:
        """From nodes for the domain's last axes, X for the others, and y of shape (n, p1, ...).

        A field that is `linear` between its nodes gets a node on each face of the domain.
        """
        axes = read_mesh(mesh, domain)
        lead, sizes = len(domain.names) - len(axes), tuple(map(len, axes))
        y, names, _ = Outputs.of(y, "y")
        if not domain.is_box:
            X = domain.leading(lead).rows(X)
        elif lead:
            X = Domain(dict.fromkeys(domain.names[:lead], (0, 1))).rows(X)
        elif X is None or not np.size(X):
            X, y = np.zeros((1, 0)), y if y.shape[: len(sizes) + 1] == (1, *sizes) else y[None]
        else:
            raise InputError("mesh covers every input, so X must be None.")
        if y.shape[: len(sizes) + 1] != (len(X), *sizes):
            raise InputError(
                f"With this mesh, y must have shape {(len(X), *sizes)}, and then the output's "
                f"shape if it has one; got {y.shape}."
            )
        if not np.isfinite(y).all():
            raise InputError(
                f"y must be finite; y{np.argwhere(~np.isfinite(y))[0].tolist()} is not. A missing "
                "value voids the mesh: leave that run out, or list the other samples as a flat "
                "table and use method='voronoi' or 'refine'."
            )
        shape = y.shape[len(sizes) + 1 :]
        names = flat_names(names, shape)
        noise = read_noise(noise, shape, names)
        for j, axis in enumerate(axes if linear else ()):
            axes[j], y = _to_faces(axis, y, j + 1, domain, lead + j)

        def inside(columns: slice, values: Array) -> tuple[Index, Array]:
            points = np.tile(domain.low, (len(values), 1))
            points[:, columns] = values
            kept = np.flatnonzero(domain.admits(points))
            return kept, domain.to_unit(points[kept])

        meshed = (np.arange(len(domain.names)) >= lead)[domain.free]
        rows, u = inside(slice(lead), X)
        kept, nodes = [rows], []
        for j, axis in enumerate(axes, lead):
            order = np.argsort(axis)
            within, unit = inside(slice(j, j + 1), axis[order, None])
            kept.append(order[within] if domain.free[j] else order[within[:1]])
            if domain.free[j]:
                nodes.append(unit[:, domain.free[:j].sum()])
        y = y[np.ix_(*kept)].reshape(len(rows), int(np.prod([*map(len, kept[1:])])), len(noise))
        return cls(domain, meshed, u[:, ~meshed], nodes, y, shape, noise, rows[:, None], names)

    @classmethod
    def blocks(cls, samples: Samples, mesh: Any, *, linear: bool = False) -> Self:
        """Undoes `listed`: from the samples of whole runs on this mesh, one run after another."""
        domain, lead = samples.domain, len(samples.domain.names) - len(mesh)
        field = np.zeros((1, *map(len, mesh)))
        one = cls.of(domain.low[None, :lead], field, mesh, domain, linear=linear)
        places, u = one.points(np.arange(len(one)))[:, one.meshed], samples.u
        runs = u[:: len(one), ~one.meshed]
        expected = np.c_[runs.repeat(len(one), 0), np.tile(places, (len(runs), 1))]
        if u.shape != expected.shape or np.abs(u - expected).max(initial=0) > _SAME_PLACE:
            raise InputError("Under between='linear' the samples must be whole fields: give mesh=.")
        y = samples.y.reshape(len(runs), len(one), samples.y.shape[1])
        about = samples.shape, samples.noise, samples.rows[:: len(one), None], samples.names
        return cls(domain, one.meshed, runs, one.nodes, y, *about)

    @classmethod
    def plain(cls, samples: Samples) -> Self:
        """Any samples, as a product with no mesh axis."""
        meshed, y, rows = np.zeros(samples.domain.d, bool), samples.y, samples.rows
        about = samples.shape, samples.noise, rows[:, None], samples.names
        return cls(samples.domain, meshed, samples.u, [], y[:, None], *about)

    @classmethod
    def within(cls, samples: Samples) -> Self:
        """A flat table, in any order of rows and columns, with every mesh axis that it has.

        Hashes of the rows propose the axes, and the coordinates themselves then confirm them.
        """
        # Input j is a mesh axis if the distinct rows are its values times the rows without it.
        u, d = samples.u, samples.domain.d
        whole = sum((_hashes(u[:, j], j) for j in range(1, d)), _hashes(u[:, 0], 0))
        distinct, axes = _distinct(whole), [np.unique(column) for column in u.T]
        meshed = np.array(
            [_distinct(whole - _hashes(u[:, j], j)) * len(axes[j]) == distinct for j in range(d)]
        )
        if not len(u) or not meshed.any():
            return cls.plain(samples)
        node, nodes = np.zeros(len(u), np.intp), [axes[j] for j in np.flatnonzero(meshed)]
        for j in np.flatnonzero(meshed).tolist():
            whole -= _hashes(u[:, j], j)
            node = node * len(axes[j]) + axes[j].searchsorted(u[:, j])
        run = np.unique(whole, return_inverse=True)[1]
        table = np.full((run.max() + 1, np.prod([*map(len, nodes)])), -1)
        table[run, node] = np.arange(len(u))
        runs = u[table[:, 0]][:, ~meshed]
        if (table < 0).any() or (runs[run] != u[:, ~meshed]).any():
            return cls.plain(samples)
        about = samples.shape, samples.noise, samples.rows[table], samples.names
        return cls(samples.domain, meshed, runs, nodes, samples.y[table], *about)

    def __len__(self) -> int:
        return self.y.shape[0] * self.y.shape[1]

    @property
    def sizes(self) -> Shape:
        return tuple(map(len, self.nodes))

    def joined(self, others: Array, node: Index, axes: list[Array] | None = None) -> Array:
        """Unit points (k, d), from their other coordinates and their nodes' places on `axes`."""
        points = np.empty((len(node), self.domain.d))
        points[:, ~self.meshed] = others
        along = np.unravel_index(node, self.sizes) if self.nodes else ()
        for j, axis, i in zip(np.flatnonzero(self.meshed), axes or self.nodes, along, strict=True):
            points[:, j] = axis[i]
        return points

    def points(self, index: Index) -> Array:
        """The unit coordinates of some samples."""
        run, node = np.divmod(index, self.y.shape[1])
        return self.joined(self.u[run], node)

    def take(self, index: Index) -> Samples:
        """Some samples, listed."""
        u, at = self.points(index), np.divmod(index, self.y.shape[1])
        about = self.shape, self.noise, np.broadcast_to(self.rows, self.y.shape[:2])[at]
        return Samples(
            self.domain, self.domain.from_unit(u, clip=False), u, self.y[at], *about, self.names
        )

    def over_nodes(self, terms: list[Array]) -> Array:
        """Shape (P,): the sum of one term for each mesh axis."""
        return sum(np.ix_(*terms), np.zeros(())).ravel()

    def far_ends(self) -> list[Array]:
        """For each mesh axis and node, the farther end of the node's Voronoi interval."""
        found = []
        for axis in self.nodes:
            ends = np.concatenate([[0.0], (axis[1:] + axis[:-1]) / 2, [1.0]])
            found.append(np.where(axis - ends[:-1] > ends[1:] - axis, ends[:-1], ends[1:]))
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class Fields(Samples):
    """Runs on a mesh, as samples of the other inputs alone whose output is the whole field.

    Attributes:
        nodes: as in `Product`.
        first: the first run at each node, as samples of all the inputs. It knows the outputs as
            the user does.
    """

    nodes: list[Array]
    first: Samples

    @classmethod
    def of_product(cls, product: Product, axes: int) -> Self:
        """`axes` is how many of the domain's last inputs are the mesh's."""
        (n, count, m), whole = product.y.shape, product.domain
        domain, u = whole.leading(len(whole.names) - axes), product.u
        X, y = domain.from_unit(u, clip=False), product.y.reshape(n, count * m)
        about = (count, *product.shape), np.tile(product.noise, count), product.rows[:, 0]
        first = product.take(np.arange(count * min(n, 1)))
        return cls(domain, X, u, y, *about, nodes=product.nodes, first=first)

    def at_nodes(self, index: Index) -> Self:
        """Some of the nodes, which then need no longer be a mesh."""
        m = self.first.y.shape[1]
        columns = (index[:, None] * m + np.arange(m)).ravel()
        y, shape = self.y.take(columns, 1), (len(index), *self.shape[1:])
        return replace(
            self,
            y=y,
            shape=shape,
            noise=self.noise[columns],
            first=self.first.take(index[: len(self.first)]),
        )

    def per_output(self, value: Any, what: str, default: float | None = None) -> Array:
        """Every node gets what the user gave for each output."""
        return np.tile(self.first.per_output(value, what, default), self.shape[0])

    def label(self, output: int) -> str:
        node, own = divmod(output, self.first.y.shape[1])
        lead, first = len(self.domain.names), self.first
        place = zip(first.domain.names[lead:], first.X[node, lead:], strict=True)
        return f"{first.label(own)}({', '.join(f'{name}={z:.9g}' for name, z in place)})"

    @cached_property
    def slopes(self) -> Array:
        """Shape (axes, m): the steepest along each axis of the mesh, in unit coordinates."""
        m, found = self.first.y.shape[1], []
        y = self.y.reshape(len(self), *map(len, self.nodes), m)
        for j, axis in enumerate(self.nodes, 1):
            rises = np.abs(np.diff(y, axis=j)).max(0, initial=0).swapaxes(j - 1, -2)
            found.append((rises / np.diff(axis)[:, None]).reshape(-1, m).max(0))
        return np.reshape(found, (-1, m))


def listed(samples: Samples | Product) -> Samples:
    """The samples one by one."""
    return samples.take(np.arange(len(samples))) if isinstance(samples, Product) else samples


def read_mesh(mesh: Any, domain: Domain) -> list[Array]:
    """A user's nodes, for each of the domain's last axes."""
    if isinstance(mesh := by_input(mesh), dict):
        last = domain.names[-len(mesh) :]
        if set(mesh) != set(last):
            raise InputError(f"mesh must name the domain's last inputs, {last}; got {list(mesh)}.")
        mesh = [mesh[name] for name in last]
    axes = [numbers(axis, "mesh") for axis in mesh] if np.iterable(mesh) else []
    flat = all(axis.ndim == 1 and len(axis) and np.isfinite(axis).all() for axis in axes)
    if not (flat and 1 <= len(axes) <= len(domain.names)):
        raise InputError(
            f"mesh must be a list with the finite nodes of each of the domain's last axes, 1 to "
            f"{len(domain.names)} of them, as in mesh=[x_nodes, y_nodes]; got {mesh!r:.80}."
        )
    return axes


def _to_faces(nodes: Array, y: Array, along: int, domain: Domain, j: int) -> tuple[Array, Array]:
    """The same interpolant along one axis of y, on nodes that run from face to face of input j."""
    name, order = domain.names[j], np.argsort(nodes)
    nodes, y, ends = nodes[order], y.take(order, along), np.array([domain.low[j], domain.high[j]])
    if not np.diff(nodes).all():
        raise InputError(f"mesh repeats a node of {name}, so the field has two values there.")
    if domain.log[j] and nodes[0] <= 0:
        raise InputError(f"{name} is a Log axis, so its nodes must be above 0; got {nodes[0]:g}.")
    scale = np.log if domain.log[j] else np.asarray
    places, (low, high) = scale(nodes), scale(ends)
    if max(places[0] - low, high - places[-1]) > _SAME_PLACE * (high - low or abs(low)):
        raise InputError(
            f"between='linear' says nothing past the outer nodes, and those of {name} run from "
            f"{nodes[0]:.9g} to {nodes[-1]:.9g}. End its range there, and not at ({ends[0]:.9g}, "
            f"{ends[1]:.9g}), or add nodes on the boundary."
        )
    inner = (places - low > ROUNDING * (high - low)) & (high - places > ROUNDING * (high - low))
    faces = []
    for place in np.interp([low, high], places, np.arange(len(nodes))):
        below, share = int(place), place % 1
        pair = y.take([below], along), y.take([min(below + 1, len(nodes) - 1)], along)
        faces.append((1 - share) * pair[0] + share * pair[1])
    y = np.concatenate([faces[0], y.compress(inner, along), faces[1]], along)
    return np.r_[ends[0], nodes[inner], ends[1]], y


def _hashes(column: Array, salt: int) -> np.ndarray:
    """The finaliser of SplitMix64, on the bits of each number. Adding 0 makes −0 into 0."""
    mixed = (column + 0.0).view(np.uint64) + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed


def _distinct(hashes: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))
