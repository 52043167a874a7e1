"""Nearest-neighbour search behind one interface: a k-d tree, torch, or faiss."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from ..arrays import Array
from ..compute import Compute, host
from ..cores import most_threads
from ..errors import InputError


class Neighbors(ABC):
    """A Euclidean search among fixed points (n, d).

    It gives indices only, so that every distance in a bound is the caller's own, in float64.
    """

    def __init__(self, points: Array, compute: Compute) -> None:
        self.n, self.d = points.shape
        self.compute = compute

    def nearest(self, queries: Tensor, k: int) -> Tensor:
        """For queries (b, d), the indices (b, min(k, n)) of the nearest points, nearest first."""
        k, device = min(k, self.n), self.compute.device
        if not k or not len(queries):
            return torch.zeros(len(queries), k, dtype=torch.int64, device=device)
        found = self._search(queries.detach(), k)
        return torch.as_tensor(found, dtype=torch.int64, device=device).reshape(len(queries), k)

    @abstractmethod
    def _search(self, queries: Tensor, k: int) -> Tensor | np.ndarray:
        """As `nearest`, given a query or more and 1 ≤ k ≤ n."""


def neighbors(points: Array, compute: Compute) -> Neighbors:
    """The search that `compute.neighbors` names."""
    kinds: dict[str, type[Neighbors]] = {"tree": Tree, "torch": TorchTree, "faiss": Faiss}
    return kinds[compute.neighbors](points, compute)


class Tree(Neighbors):
    """SciPy's k-d tree, on as many threads as torch uses."""

    def __init__(self, points: Array, compute: Compute) -> None:
        super().__init__(points, compute)
        self.tree = cKDTree(points, balanced_tree=False)

    def _search(self, queries: Tensor, k: int) -> np.ndarray:
        # Starting threads costs more than a small batch does.
        workers = most_threads() if len(queries) * k > 2000 else 1
        return self.tree.query(host(queries), k, workers=workers)[1]


class TorchTree(Neighbors):
    """An exact float64 search in tensor operations, for any device.

    Median splits sort the points into equal leaves, under a tree of bounding boxes that is wide
    and shallow, so that a GPU launches few kernels. Each query takes a first answer from around
    one leaf, and then opens only the boxes that are nearer than its k-th point so far.
    """

    LEAF, FAN = 32, 16

    def __init__(self, points: Array, compute: Compute) -> None:
        super().__init__(points, compute)
        depth = (max(self.n - 1, 0) // self.LEAF).bit_length()
        self.leaf = max(1, -(-self.n // 2**depth))
        # Points at infinity fill the last leaves: they sort last, and are never near.
        self.points = compute.tensor(np.full((1, self.d), np.inf)).repeat(self.leaf << depth, 1)
        self.points[: self.n] = compute.tensor(points)
        self.order = torch.arange(len(self.points), device=compute.device)
        for level in range(depth):
            low, high = self._boxes(2**level)
            nodes = self.points.view(2**level, -1, self.d)
            axis = (high - low).argmax(1)[:, None, None].expand(-1, nodes.shape[1], 1)
            ranks = nodes.gather(2, axis)[..., 0].argsort(dim=1)
            moved = (ranks + nodes.shape[1] * self._range(len(nodes))[:, None]).ravel()
            self.points, self.order = self.points[moved], self.order[moved]
        # levels[l][0][i] and levels[l][1][i] are the corners of the children of node i.
        self.levels, parents = [], 1
        for level in reversed(range(depth, 0, 1 - self.FAN.bit_length())):
            self.levels.append([end.view(parents, -1, self.d) for end in self._boxes(2**level)])
            parents = 2**level

    def _range(self, stop: int) -> Tensor:
        return torch.arange(stop, device=self.compute.device)

    def _boxes(self, count: int) -> tuple[Tensor, Tensor]:
        nodes = self.points.view(count, -1, self.d)
        return nodes.amin(1), nodes.nan_to_num(posinf=-np.inf).amax(1)

    def _gaps(self, queries: Tensor, level: int, nodes: Tensor) -> Tensor:
        """The distance from each query to each child of its node, be they boxes or points."""
        at = queries[:, None]
        if level == len(self.levels):
            return self.points.view(-1, self.leaf, self.d)[nodes].sub_(at).norm(dim=-1)
        low, high = self.levels[level]
        return torch.maximum(low[nodes], torch.minimum(high[nodes], at)).sub_(at).norm(dim=-1)

    def _search(self, queries: Tensor, k: int) -> Tensor:
        window = min(self.n, 2 * max(k, self.leaf))
        parts = self.compute.chunks(len(queries), 2 * window * (self.d + 2))
        return torch.cat([self._descend(queries[part], k, window) for part in parts])

    def _descend(self, queries: Tensor, k: int, window: int) -> Tensor:
        everyone = self._range(len(queries))
        root = nodes = torch.zeros_like(everyone)
        for level in range(len(self.levels)):
            gaps = self._gaps(queries, level, nodes)
            nodes = nodes * gaps.shape[1] + gaps.argmin(1)
        start = (nodes * self.leaf // window * window).clamp(max=self.n - window)
        gaps = (self.points[start[:, None] + self._range(window)] - queries[:, None]).norm(dim=-1)
        best, found = gaps.topk(k, largest=False)
        found += start[:, None]

        stack = [(0, everyone, root)]
        while stack:
            level, who, nodes = stack.pop()
            gaps = self._gaps(queries[who], level, nodes)
            pair, child = (gaps < best[who, -1:]).nonzero(as_tuple=True)
            who, nodes = who[pair], nodes[pair] * gaps.shape[1] + child
            if level < len(self.levels):
                parts = self.compute.chunks(len(who), self.LEAF * (self.d + 4))
                stack += [(level + 1, who[part], nodes[part]) for part in parts]
            else:
                new = ((nodes < start[who]) | (nodes >= start[who] + window)).nonzero()[:, 0]
                self._merge(best, found, who[new], gaps[pair[new], child[new]], nodes[new])
        return self.order[found]

    def _merge(self, best: Tensor, found: Tensor, who: Tensor, gaps: Tensor, index: Tensor) -> None:
        """Fold candidates, listed in the order of their queries, into each query's k best."""
        k = best.shape[1]
        rows, counts = who.unique_consecutive(return_counts=True)
        who = torch.cat([who, rows.repeat_interleave(k)])
        gaps, index = torch.cat([gaps, best[rows].ravel()]), torch.cat([index, found[rows].ravel()])
        order = gaps.argsort()
        order = order[who[order].argsort(stable=True)]
        first = (counts + k).cumsum(0) - (counts + k)
        kept = order[first[:, None] + self._range(k)]
        best[rows], found[rows] = gaps[kept], index[kept]


class Faiss(Neighbors):
    """faiss's flat float32 index, on the GPU if the device is one and the build has one.

    Rounding can misorder near ties, so a few spare neighbours are fetched and ranked in float64.
    """

    SPARE = 4
    MOST_ON_GPU = 2048  # faiss's own limit on k

    def __init__(self, points: Array, compute: Compute) -> None:
        super().__init__(points, compute)
        try:
            import faiss
        except ImportError:
            raise InputError(
                "neighbors='faiss' needs faiss, which is not installed. Install faiss-cpu or "
                "'adaptive-lip[gpu]', or use neighbors='auto'."
            ) from None
        self.points = compute.tensor(points)
        self.middle = points.mean(0) if self.n else np.zeros(self.d)
        self.size = np.abs(points - self.middle).max(initial=0.0) or 1.0
        self.on_cpu = faiss.IndexFlatL2(self.d)
        self.index: faiss.Index = self.on_cpu
        self.index.add(self._single(points))
        if compute.device.type == "cuda" and faiss.get_num_gpus():
            self.resources = faiss.StandardGpuResources()
            self.resources.setTempMemory(int(compute.memory / 4))
            gpu = compute.device.index or 0
            self.index = faiss.index_cpu_to_gpu(self.resources, gpu, self.on_cpu)

    def _single(self, points: Array) -> np.ndarray:
        return np.ascontiguousarray((points - self.middle) / self.size, dtype=np.float32)

    def _search(self, queries: Tensor, k: int) -> Tensor:
        fetch, ranked = min(k + self.SPARE, self.n), []
        index = self.index if fetch <= self.MOST_ON_GPU else self.on_cpu
        for part in self.compute.chunks(len(queries), 2 * fetch * (self.d + 2)):
            labels = index.search(self._single(host(queries[part])), fetch)[1]
            found = torch.as_tensor(labels, device=self.compute.device)
            gaps = (self.points[found] - queries[part, None]).norm(dim=-1)
            # faiss marks a missing neighbour −1. Any real point is a sound stand-in.
            ranks = gaps.masked_fill(found < 0, np.inf).topk(k, largest=False)[1]
            ranked.append(found.gather(1, ranks).clamp(min=0))
        return torch.cat(ranked)
