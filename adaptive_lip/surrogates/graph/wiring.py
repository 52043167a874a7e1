"""Which neurons of the earlier layers a layer reads."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ...arrays import Index


class Wiring(torch.nn.Module):
    """A gather from earlier layers, and its transpose.

    Args:
        index: the neurons to read, numbered through the inputs and then through all the layers.
        starts: the number of the first neuron of the inputs and of each layer, and then the total.

    Attributes:
        sources: the layers that it reads, where 0 is the inputs.
        repeats: for each of those, the most times that it reads one neuron.
    """

    places: Tensor  # (operands,); in the sources, side by side
    owners: Tensor  # (operands,); which of the sources each comes from

    def __init__(self, index: Index, starts: Index) -> None:
        super().__init__()
        index, sizes = index.ravel(), np.diff(starts)
        layer = starts.searchsorted(index, "right") - 1
        sources, owners = np.unique(layer, return_inverse=True)
        places = index - starts[layer] + (sizes[sources].cumsum() - sizes[sources])[owners]
        self.sources: list[int] = sources.tolist()
        self.in_order = np.array_equal(places, np.arange(sizes[sources].sum()))
        self.register_buffer("places", torch.tensor(places), persistent=False)
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.repeats = []
        for source in self.sources:
            readers = _readers(index - starts[source], sizes[source])
            self.register_buffer(f"readers{source}", torch.tensor(readers), persistent=False)
            self.repeats.append(len(readers))

    def take(self, values: Sequence[Tensor], traced: bool = False) -> Tensor:
        """The operands along the last axis, from a tensor for each of the `sources`.

        Args:
            traced: whether to keep to operations that a program can hold, which are slower.
        """
        joined = values[0] if len(values) == 1 else torch.cat(list(values), -1)
        if self.in_order:
            return joined
        return joined.index_select(-1, self.places) if traced else _gathered(joined, self.places)

    def give_back(self, operands: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each source, with the sum of the entries that were taken from each of its neurons.

        It gathers, since a GPU would scatter the sums in no fixed order.
        """
        if self.in_order and len(self.sources) == 1:
            yield self.sources[0], operands
            return
        padded = torch.nn.functional.pad(operands, (0, 1))
        for source in self.sources:
            readers = self.get_buffer(f"readers{source}")
            yield source, _gathered(padded, readers.ravel()).unflatten(-1, readers.shape).sum(-2)


def _gathered(values: Tensor, places: Tensor) -> Tensor:
    """values[..., places], in a fifth of the time."""
    return values.gather(-1, places.expand(*values.shape[:-1], -1))


def _readers(index: Index, size: int) -> Index:
    """Shape (repeats, size): where `index` has each number under `size`, or else its length."""
    where = np.flatnonzero((index >= 0) & (index < size))
    where = where[np.argsort(index[where], kind="stable")]
    read = index[where]
    rank = np.arange(len(read)) - read.searchsorted(read)
    table = np.full((rank.max() + 1, size), len(index))
    table[rank, read] = where
    return table
