"""Where array work runs, and how much of it is in memory at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .arrays import Array, non_negative
from .cores import LARGE_JOB, LARGE_PASS, expect_work, sharing_cores
from .errors import InputError, nearest_name

CPU = torch.device("cpu")
MEMORY = 2e9  # bytes
SEARCHES = ("auto", "tree", "torch", "faiss")
_CPU_CHUNK = 32e6  # bytes; larger chunks fall out of the cache and run slower
# The least work that "auto" takes to a GPU, in floats written: a few seconds on a CPU, which repay
# the GPU's start and the copies. `python -m benchmarks.speed gpu` times jobs on both sides of it.
GPU_WORK = 1e9


@dataclass(frozen=True)
class Compute:
    """A device, a neighbour search, and a cap in bytes on working memory."""

    device: torch.device = CPU
    neighbors: str = "tree"
    memory: float = MEMORY

    @staticmethod
    def of(device: Any = "auto", neighbors: str = "auto", memory: float = MEMORY) -> "Compute":
        """Check the user's options. With device "auto" it is the CPU, except in `for_work`."""
        kind, device = (_Automatic, CPU) if device == "auto" else (Compute, _device(device))
        if neighbors not in SEARCHES:
            raise InputError(
                f"Unknown neighbors {neighbors!r}. {nearest_name(neighbors, SEARCHES)}"
            )
        if neighbors == "auto":
            neighbors = "tree" if device == CPU else "torch"
        if non_negative(memory, "memory") < 1e6:
            raise InputError(f"memory is in bytes, and must be at least 1e6; got {memory!r}.")
        return kind(device, neighbors, float(memory))

    def for_work(self, floats: float) -> "Compute":
        """Where to run dense tensor work that writes about so many floats."""
        expect_work(floats >= LARGE_JOB)
        return self

    def options(self) -> dict[str, Any]:
        """The arguments of `of` that give this again."""
        return dict(vars(self))

    def tensor(self, array: Any) -> Tensor:
        """A float64 tensor on the device, sharing memory with `array` where it can."""
        if not isinstance(array, Tensor):
            array = np.require(array, np.float64, ["C", "W"])
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    def chunks(self, rows: int, footprint: int) -> Iterator[slice]:
        """Slices over rows that each need `footprint` floats of working memory; at least one."""
        expect_work(rows * footprint >= LARGE_PASS)
        room = min(self.memory / 4, _CPU_CHUNK if self.device.type == "cpu" else np.inf)
        step = max(1, int(room / (8 * footprint)))
        return (slice(start, start + step) for start in range(0, max(rows, 1), step))

    def map(self, function: Callable[[Tensor], Tensor], points: Array, footprint: int) -> Array:
        """`function` over the rows of `points`, in chunks and without gradients."""
        with torch.no_grad(), sharing_cores():
            for part in self.chunks(len(points), footprint):
                found = host(function(self.tensor(points[part])))
                # Chunks that were kept to the end would pin the freed memory around them.
                if not part.start:
                    values = np.empty((len(points), *found.shape[1:]), found.dtype)
                values[part] = found
        return values


class _Automatic(Compute):
    """The CPU, which hands large dense work to a GPU if there is one that works."""

    def for_work(self, floats: float) -> Compute:
        if floats < GPU_WORK or not torch.cuda.is_available() or _fault(torch.device("cuda")):
            return super().for_work(floats)
        return Compute.of(
            "cuda", "auto" if self.neighbors == "tree" else self.neighbors, self.memory
        )

    def options(self) -> dict[str, Any]:
        return super().options() | {"device": "auto"}


def _device(name: Any) -> torch.device:
    """The device in the form that its tensors report, so that the two compare equal."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda'; got {name!r}.") from None
    if device.type == "cpu":
        return CPU
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device '{device}' is not a CUDA GPU that torch sees. Use 'auto'.")
    if fault := _fault(device):
        raise InputError(f"device '{device}' failed a small check: {fault}\nUse 'auto' or 'cpu'.")
    return torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"


@cache
def _fault(gpu: torch.device) -> str | None:
    """Why a GPU cannot be used, or None. torch also lists GPUs that it has no kernels for."""

    def trial(device: torch.device) -> Array:
        x = torch.linspace(0, 1, 64, dtype=torch.float64, device=device).view(8, 8)
        matrix = (x @ x.T).neg().exp() + torch.diag(x[:, 0] + 8)
        return host(torch.linalg.cholesky(matrix).sort().values)

    try:
        agrees = np.allclose(trial(gpu), trial(CPU), rtol=0, atol=1e-12)
    except RuntimeError as error:
        return str(error)
    return None if agrees else "its float64 results differ from the CPU's."


def host(tensor: Tensor) -> Any:
    """A tensor as a NumPy array."""
    return tensor.detach().cpu().numpy()
