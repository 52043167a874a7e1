"""Constants that differ from place to place, and the table that stands for them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..arrays import Array, Plain, numbers
from ..band import Boxes
from ..compute import host
from ..domain import Domain
from ..errors import InputError
from ..geometry.table import Table
from ..names import by_input
from ..region import Region

_CELLS = 2**18  # in the table made from a function
# In many inputs, looking up one box reads most of the table, so the table is kept small.
_FEW_INPUTS, _COARSE_CELLS = 6, 2**12
_MOST_CELLS = 2**22  # in the table made from `Regions`
_MOST_ALONG_AXIS = 2**14
_MOST_INPUTS = 60  # the table has an axis for each, and a NumPy array at most 64
_FACE_POINTS = 20_000  # about how many pairs of points are tested on the cells' faces
_OVERLAP = 1e-9  # boxes put to a function overlap, so that a kink on a seam lies inside one


class Regions:
    """A regional constant, given as boxes.

    Args:
        regions: pairs (box, constant). A box is written like a domain, in physical units; by
            name, it may leave out the inputs that it does not limit. Where boxes overlap, the
            least constant holds.
        elsewhere: the constant outside every box, up to and on their faces. Needed unless the
            boxes cover the domain.
    """

    def __init__(self, regions: Iterable[tuple[Any, float]], *, elsewhere: float | None = None):
        try:
            self.regions = [(by_input(box), float(constant)) for box, constant in regions]
            self.elsewhere = np.nan if elsewhere is None else float(elsewhere)
        except (TypeError, ValueError):
            raise InputError(
                "Regions takes pairs (box, constant), as in [({'T': (300, 320)}, 2.0)], "
                "and a number for elsewhere."
            ) from None
        if any(np.isnan(constant) for _, constant in self.regions):
            raise InputError("A region's constant is NaN. Where none is known, give inf.")

    def raster(self, domain: Domain) -> "Raster":
        boxes = [_unit_box(box, domain) for box, _ in self.regions]
        faces = np.vstack([np.zeros(domain.d), np.ones(domain.d), *boxes])
        edges = [np.unique(axis) for axis in faces.T]
        shape = [len(axis) - 1 for axis in edges]
        if np.prod(shape, dtype=float) > _MOST_CELLS:
            raise InputError(f"These regions cut the domain into over {_MOST_CELLS:,} parts.")
        values = np.full(shape, np.nan)
        for box, (_, constant) in zip(boxes, self.regions, strict=True):
            inside = tuple(slice(*axis.searchsorted(box[:, j])) for j, axis in enumerate(edges))
            values[inside] = np.fmin(values[inside], constant)
        values[np.isnan(values)] = self.elsewhere
        if np.isnan(values).any():
            raise InputError("The regions do not cover the domain. Give a constant for elsewhere.")
        return Raster(domain, edges, values)

    def __repr__(self) -> str:
        rest = "" if np.isnan(self.elsewhere) else f", elsewhere={self.elsewhere:g}"
        return f"Regions({self.regions}{rest})"


class Raster:
    """A regional constant as a table over one domain: what is used, and what is stored.

    Attributes:
        edges: for each free input, the faces of the cells, in unit coordinates.
        values: the constant on each cell.
    """

    def __init__(self, domain: Domain, edges: list[Array], values: Array) -> None:
        self.domain, self.edges, self.values = domain, edges, values

    @classmethod
    def of(cls, source: "Callable[..., Any] | Regions | Raster", domain: Domain) -> "Raster":
        """Tabulate `source`. A function gets corners of shape (n, D), in physical units."""
        if isinstance(source, Raster):
            if source.domain.box != domain.box:
                raise InputError(f"This regional constant was tabulated on {source.domain}.")
            return source
        if domain.d > _MOST_INPUTS:
            raise InputError(
                f"A regional constant takes at most {_MOST_INPUTS} inputs that vary; got "
                f"{domain.d}. State one constant for the whole domain."
            )
        if isinstance(source, Regions):
            return source.raster(domain)
        cells = _CELLS if domain.d <= _FEW_INPUTS else _COARSE_CELLS
        side = min(int(cells ** (1 / domain.d) + 1e-9), _MOST_ALONG_AXIS)
        corner = np.indices((side,) * domain.d).reshape(domain.d, -1).T
        low = domain.from_unit(corner / side - _OVERLAP)
        high = domain.from_unit((corner + 1) / side + _OVERLAP)
        values = numbers(source(low, high), "A constant")
        if values.shape not in ((), (len(low),), (len(low), 1)) or np.isnan(values).any():
            raise InputError(
                f"A regional constant is called with corners of shape {low.shape}, and must "
                f"return one number for each box, none NaN; got shape {values.shape}."
            )
        values = np.broadcast_to(values.ravel(), len(low)).reshape((side,) * domain.d)
        return cls(domain, [np.linspace(0, 1, side + 1)] * domain.d, values.copy())

    @cached_property
    def table(self) -> Table:
        return Table.of(self.edges, self.values)

    @property
    def effort(self) -> float:
        """Of looking up one box, as `Corridor.effort` counts it."""
        return self.values.size / 20 if self.domain.d > 3 else 0

    def over(self, low: Any, high: Any) -> Any:
        """The largest constant on each unit box (..., d), as arrays or tensors like those given."""
        if isinstance(low, Tensor):
            return low.new_tensor(self.over(host(low), host(high)))
        return self.table.over(low, high)

    def is_infinite_in(self, region: Region) -> bool:
        """Whether a cell with no finite constant may hold a point of the region."""
        cells = np.nonzero(np.isinf(self.values))
        low, high = (
            torch.tensor(
                np.column_stack([x[i + end] for x, i in zip(self.edges, cells, strict=True)])
            )
            for end in (0, 1)
        )
        return len(low) > 0 and not region.excludes(Boxes(low, high)).all()

    def faces_near(self, u: Array) -> Array:
        """Some of the points u (n, d), each moved along every axis to the faces on either side."""
        u = u[:: 1 + u.size // _FACE_POINTS]
        moved = [u[:0]]
        for j, axis in enumerate(self.edges):
            after = axis.searchsorted(u[:, j]).clip(1, len(axis) - 1)
            for side in (after - 1, after) if len(axis) > 2 else ():
                moved.append(np.where(np.arange(u.shape[1]) == j, axis[side, None], u))
        return np.vstack(moved)

    def state(self) -> Plain:
        return {"domain": self.domain.state(), "edges": list(self.edges), "values": self.values}

    @classmethod
    def restore(cls, state: Plain) -> Self:
        return cls(Domain.restore(state["domain"]), state["edges"], state["values"])

    def __repr__(self) -> str:
        return f"regional, {self.values.min():.4g} to {self.values.max():.4g}"


def restored(constant: Any) -> Any:
    """The constant, as a `Raster` again if it is the state of one."""
    is_state = isinstance(constant, dict) and constant.keys() == {"domain", "edges", "values"}
    return Raster.restore(constant) if is_state else constant


def is_regional(constant: Any) -> bool:
    return callable(constant) or isinstance(constant, Regions | Raster)


def _unit_box(box: Any, domain: Domain) -> Array:
    """Shape (2, d): the part of a user's box that lies in the domain."""
    whole = dict(zip(domain.names, zip(domain.low, domain.high, strict=True), strict=True))
    if isinstance(box, Mapping):
        box = whole | dict(box)
    ends = numbers(domain.per_input(box, "A region"), "A region")
    if ends.shape != (domain.d, 2) or not (ends[:, 0] < ends[:, 1]).all():
        raise InputError(f"A region needs a (low, high) with low < high for each input; got {box}.")
    if isinstance(box, Mapping) or len(box) == len(whole):
        sides = [box[name] for name in whole] if isinstance(box, Mapping) else box
        held = zip(sides, domain.low, domain.free, strict=True)
        if not all(free or np.min(side) <= x <= np.max(side) for side, x, free in held):
            return np.zeros((2, domain.d))  # it misses the value of a fixed input
    corners = np.tile(domain.low, (2, 1))
    corners[:, domain.free] = ends.T
    return domain.to_unit(np.clip(corners, domain.low, domain.high))
