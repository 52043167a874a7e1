"""A sum of many programs that are each 0 outside a box, in code that does not grow with them.

Compiled code looks up the few boxes that may hold the point. Programs that differ only in their
constants share one copy of their operations, which reads those from a table.
"""

from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..arrays import Array, Index
from .base import Program
from .tracing import Traced, inlined, leaf_of, recorded, selected

_FEW = 4  # boxes that a leaf of the tree may meet without being split
_NODES_PER_BOX = 32  # after which no leaf is split, as boxes in many inputs overlap in many ways


def sparse_sum(programs: list[Program], low: Array, high: Array, u: Traced) -> Any:
    """Σ program(u), where each is 0 unless u, clamped to the cube, is in its box (k, d)."""
    kinds = defaultdict(list)
    for i, program in enumerate(programs):
        kinds[_outline(program)].append(i)
    order = np.concatenate(list(kinds.values()))
    tree, met = _tree(low[order], high[order])
    leaf, starts = leaf_of(u.clamp(0, 1), *tree), np.cumsum([0, *map(len, kinds.values())])
    terms = []
    for slot in met.T:
        index = torch.tensor(slot).take(leaf)
        values = [
            _one_of([programs[i] for i in members], index - torch.tensor(start), u)
            for members, start in zip(kinds.values(), starts, strict=False)
        ]
        terms.append(selected(index, starts[1:] - 0.5, [*values, 0.0]))
    full = reduce(torch.add, (inlined(program, u) for program in programs))
    return recorded("either", reduce(torch.add, terms), full)


def _outline(program: Program) -> str:
    """All but the values of its constants."""
    shapes = {name: (array.dtype, array.shape) for name, array in program.constants.items()}
    steps = program.operations
    return repr([(s.kind, s.attributes, [shapes.get(n, n) for n in s.operands]) for s in steps])


def _one_of(programs: list[Program], index: Any, u: Traced) -> Any:
    """programs[index](u), for programs with one outline. Only compiled code can run it."""
    values: dict[str, Any] = {"x": u}
    for steps in zip(*(program.operations for program in programs), strict=True):
        operands = []
        for j, name in enumerate(steps[0].operands):
            if name in values:
                operands.append(values[name])
            elif all(step.operands[j] == name for step in steps):  # named after their contents
                operands.append(programs[0].constants[name])
            else:
                pairs = zip(programs, steps, strict=True)
                table = np.array([own.constants[step.operands[j]] for own, step in pairs])
                operands.append(recorded("row", table, index))
        values[steps[0].result] = recorded(steps[0].kind, *operands, **steps[0].attributes)
    return values[steps[0].result]


def _tree(low: Array, high: Array) -> tuple[tuple[Any, ...], Index]:
    """A tree for `leaf_of`, and the boxes that each leaf meets, padded with their count."""
    count, d = low.shape
    nodes = [(np.arange(count), np.zeros(d), np.ones(d), 0)]  # its boxes, corners and depth
    splits = []
    for i, (boxes, first, last, depth) in enumerate(nodes):  # which grows as it is read
        faces = np.vstack([low[boxes], high[boxes]])
        cuttable = (first < faces) & (faces < last)
        if len(boxes) <= _FEW or not cuttable.any() or len(nodes) > _NODES_PER_BOX * count:
            splits.append((0, np.inf, i))
            continue
        below, above = low[boxes] < faces[:, None], high[boxes] > faces[:, None]
        cost = np.where(cuttable, below.sum(1) ** 2 + above.sum(1) ** 2, np.inf)
        face, axis = np.unravel_index(cost.argmin(), cost.shape)
        splits.append((int(axis), cut := faces[face, axis], len(nodes)))
        along = np.arange(d) == axis
        nodes.append((boxes[below[face, :, axis]], first, np.where(along, cut, last), depth + 1))
        nodes.append((boxes[above[face, :, axis]], np.where(along, cut, first), last, depth + 1))
    axes, cuts, children = map(np.array, zip(*splits, strict=True))
    leaves = [(i, nodes[i][0]) for i in np.flatnonzero(np.isinf(cuts)).tolist()]
    met = np.full((len(nodes), max(len(boxes) for _, boxes in leaves)), count)
    for i, boxes in leaves:
        met[i, : len(boxes)] = boxes
    return (axes, cuts, children, nodes[-1][3]), met
