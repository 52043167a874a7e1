"""Where array work runs, and how much of it is in memory at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .arrays import Array, non_negative
from .errors import InputError, nearest_name

MEMORY = 2e9  # bytes
SEARCHES = ("auto", "tree", "torch", "faiss")
_CPU_CHUNK = 32e6  # bytes; larger chunks fall out of the cache and run slower


@dataclass(frozen=True)
class Compute:
    """A device, a neighbour search, and a cap in bytes on working memory."""

    device: torch.device = torch.device("cpu")
    neighbors: str = "tree"
    memory: float = MEMORY

    @classmethod
    def of(cls, device: Any = "auto", neighbors: str = "auto", memory: float = MEMORY) -> Self:
        """Check the user's options, and settle each "auto"."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            device = torch.device(device)
        except (RuntimeError, TypeError):
            raise InputError(f"device must be 'auto', 'cpu' or 'cuda'; got {device!r}.") from None
        gpus = torch.cuda.device_count() if device.type == "cuda" else 0
        if device.type != "cpu" and (device.index or 0) >= gpus:
            raise InputError(f"device '{device}' is not a CUDA GPU that torch sees. Use 'auto'.")
        if neighbors not in SEARCHES:
            raise InputError(
                f"Unknown neighbors {neighbors!r}. {nearest_name(neighbors, SEARCHES)}"
            )
        if neighbors == "auto":
            neighbors = "tree" if device.type == "cpu" else "torch"
        if non_negative(memory, "memory") < 1e6:
            raise InputError(f"memory is in bytes, and must be at least 1e6; got {memory!r}.")
        return cls(device, neighbors, float(memory))

    def tensor(self, array: Any) -> Tensor:
        """A float64 tensor on the device, sharing memory with `array` where it can."""
        if not isinstance(array, Tensor):
            array = np.require(array, np.float64, ["C", "W"])
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    def chunks(self, rows: int, footprint: int) -> Iterator[slice]:
        """Slices over rows that each need `footprint` floats of working memory; at least one."""
        room = min(self.memory / 4, _CPU_CHUNK if self.device.type == "cpu" else np.inf)
        step = max(1, int(room / (8 * footprint)))
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def map(self, function: Callable[[Tensor], Tensor], points: Array, footprint: int) -> Array:
        """`function` over the rows of `points`, in chunks and without gradients."""
        with torch.no_grad():
            chunks = self.chunks(len(points), footprint)
            return np.concatenate([host(function(self.tensor(points[part]))) for part in chunks])


def host(tensor: Tensor) -> Any:
    """A tensor as a NumPy array."""
    return tensor.detach().cpu().numpy()
