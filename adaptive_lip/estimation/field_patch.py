"""A patch of a field, whose bars are worked out for groups of nodes and not for each."""

from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from ..arrays import Array, Index
from .parts import node_parts
from .patch import ALL, IDLE, Patch, Runs

GROUPS = 64
_COMPONENTS = 64  # the small ones are the roughest, and so have most say in the errors
_SAMPLE = 4096  # nodes, among which the pattern of each group is chosen


class FieldPatch(Patch):
    """Its columns are groups of nodes whose left-out errors rise and fall together over the runs.

    At each run a group takes the largest error of its nodes. A bar only grows with the errors, and
    in proportion, so a node's own bar is at most its group's times `_ratios`: the most that its
    error is of the group's. The patch keeps no weights for the nodes, but reads the runs as needed.
    """

    def spread(self, columns: Array) -> Array:
        return columns[..., self._groups] * self._ratios

    def value(self, u: Array, nodes: slice = ALL) -> Array:
        return self._combined(self.cardinal(u), nodes)

    @cached_property
    def swings(self) -> Array:
        """Shape (d, 1): the largest over the nodes, each in units of what is idle at that node."""

        def scaled(swings: Array) -> Array:
            return (swings / np.minimum(1, IDLE * swings.max(0) + 1e-300)).max(1, keepdims=True)

        moves = self._moves()
        steps = np.array([self.cardinal(u) for u in moves[1:]]) - self.cardinal(moves[0])
        if ((most := scaled(np.abs(steps @ (self.values - self.values[0])).max(1))) < 1).any():
            for nodes in node_parts(len(self._groups), max(steps[..., 0].size, len(self.sites))):
                most = np.maximum(most, scaled(np.abs(steps @ self._rises(nodes)).max(1)))
        return most

    def _fit(self) -> Array:
        """Each group is stood for by its worst node, wherever an output's values are needed."""
        n, m = len(self.sites), len(self.runs.unit)
        inverse = self._whiten.T @ self._whiten - np.outer(self._mean_weights, self._mean_weights)
        leave_out, noise = inverse / self._precision, self.runs.noise

        def errors_at(nodes: slice) -> Array:
            """Shape (nodes, n + 1), with the noise as one more run, since it too raises a bar."""
            errors = np.abs(self._rises(nodes).T @ leave_out.T)
            errors -= noise[nodes, None]
            return np.c_[np.maximum(errors, 0, out=errors), noise[nodes]]

        parts, first = node_parts(m, n), errors_at(slice(None, None, -(-m // _SAMPLE)))
        patterns, envelopes = _patterns(first), np.zeros((GROUPS, n + 1))
        self._groups, self._ratios, sizes = np.empty(m, np.uint8), np.empty(m), np.empty(m)
        for nodes in parts:
            errors = first[nodes] if m <= _SAMPLE else errors_at(nodes)
            groups = self._groups[nodes] = (errors @ patterns.T).argmax(1)
            for group in np.unique(groups):
                envelopes[group] = np.maximum(envelopes[group], errors[groups == group].max(0))
            # An envelope can only rise in later parts, so these ratios stay valid.
            self._ratios[nodes] = (errors / (envelopes + 1e-300)[groups]).max(1)
            sizes[nodes] = errors.max(1)
        used = np.unique(self._groups)
        worst = [np.where(self._groups == group, sizes, -1).argmax() for group in used]
        self._groups = np.searchsorted(used, self._groups).astype(np.uint8)
        errors, self.noise = envelopes[used, :-1].T.copy(), envelopes[used, -1]
        self._interpolate(self.runs.y[np.ix_(self.members, worst)] / self.runs.unit[worst])
        # What the nugget leaves at a run is this share of the error when the run is left out.
        self.misfit = np.maximum(self.misfit, self._nugget * self._precision * errors)
        return errors

    def _rises(self, nodes: slice) -> Array:
        """Shape (n, nodes): its runs less the first, in units of the allowed error."""
        y = self.runs.y[self._rows, nodes]
        return (y - y[0]) / self.runs.unit[nodes]

    def _combined(self, weights: Array, nodes: slice) -> Array:
        y, unit = self.runs.y[:, nodes], self.runs.unit[nodes]
        values = np.empty((len(weights), len(unit)))
        for part in node_parts(len(unit), len(self.sites)):
            own = y[self._rows, part]  # less the first, as the weights sum to 1 only roughly
            values[:, part] = (own[0] + weights @ (own - own[0])) / unit[part]
        return values

    @cached_property
    def _rows(self) -> Index | slice:
        """Its members; as a slice if they are the first runs, since that takes no copy."""
        n = len(self.members)
        return slice(n) if self.members[-1] == n - 1 else self.members


def components(runs: Runs, members: Index) -> Array:
    """Shape (n, k): a field's principal components at some runs, for a kernel to be chosen on.

    They are scaled to the node that varies most, as no node may have its detail taken for noise.
    """
    n, widest = len(members), 0.0
    gram = np.zeros((n, n))
    for nodes in node_parts(len(runs.unit), n):
        y = runs.y[members, nodes] / runs.unit[nodes]
        y -= y.mean(0)
        gram, widest = gram + y @ y.T, max(widest, np.einsum("ij,ij->j", y, y).max())
    values, vectors = eigh(gram, subset_by_index=(max(n - _COMPONENTS, 0), n - 1))
    values = np.where(values > n * np.finfo(float).eps * values[-1], values, 0)
    return vectors * np.sqrt(values * widest / (values.mean() or 1))


def _patterns(errors: Array) -> Array:
    """Unit rows, at most GROUPS, for errors (nodes, n). Large errors get the closest patterns."""
    rows = errors[np.unique(errors.argmax(0))] / (errors.max() + 1e-300)
    sizes = np.linalg.norm(rows, axis=1)
    rows /= sizes[:, None] + 1e-300
    cosines, apart, chosen = rows @ rows.T, sizes.copy(), []
    for _ in range(min(GROUPS, len(rows))):
        chosen.append(best := apart.argmax())
        apart = np.minimum(apart, sizes * np.sqrt(np.maximum(1 - cosines[best] ** 2, 0)))
    return rows[chosen]
