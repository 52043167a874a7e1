"""A stand-in for a CUDA GPU: CPU tensors that carry a mark, under CUDA's rules on mixing devices.

Inside `with FakeGpu():` torch reports one GPU. An operation raises if CUDA would refuse it, or if
its outcome on CUDA could differ from run to run. It says nothing of real kernels or of speed.
"""

import sys
from contextlib import ExitStack
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
# These take only a shape or a type from their other tensors, or copy between devices.
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
# Other operations accept a CPU tensor with no dimensions, as they would a Python number.
NO_CPU_SCALARS = {"stack", "cat", "clamp", "clamp_", "searchsorted", "lerp"}
FLOATS_ONLY = {"matmul", "__matmul__", "mm", "bmm", "mv", "addmm", "dot", "einsum", "tensordot"}
# CUDA adds floats in no fixed order in these.
UNORDERED_SUMS = {"index_add", "index_add_", "scatter_add", "scatter_add_", "cumsum"}


class FakeGpu(TorchFunctionMode):
    """`operations` counts those that ran on the GPU. Each first calls `fault`, if there is one."""

    def __init__(self, fault=None):
        super().__init__()
        self.fault, self.operations, self._patches = fault, 0, ExitStack()

    def __enter__(self):
        parse, new_tensor = torch._C._nn._parse_to, Tensor.new_tensor

        def is_available():  # torch's own code must not go looking for the driver
            return not sys._getframe(1).f_globals["__name__"].startswith("torch.")

        def parse_to(*args, **kwargs):  # how `Module.to(tensor)` finds the device
            parsed = parse(*args, **kwargs)
            return (GPU, *parsed[1:]) if args and on_gpu(args[0]) else parsed

        def new_beside(self, data, **kwargs):
            return new_tensor(self, data, **{"device": self.device} | kwargs)

        for owner, name, value in [
            (torch.cuda, "is_available", is_available),
            (torch.cuda, "device_count", lambda: 1),
            (torch._C._nn, "_parse_to", parse_to),
            (Tensor, "new_tensor", new_beside),
        ]:
            self._patches.enter_context(patch.object(owner, name, value))
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("__get__", "__set__"):
            return attribute(function, *args)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("to", "cpu") or kwargs.get("device") is not None:
            return placed(function, name, args, kwargs)
        tensors = list(tensors_in([*args, *kwargs.values()]))
        if not any(map(on_gpu, tensors)):
            return function(*args, **kwargs)
        self.operations += 1
        if self.fault:
            self.fault(name, args)
        if name in ("__getitem__", "__setitem__"):
            return indexed(function, *args)
        if name in MAY_MIX or name.startswith("new_"):
            return marked(function(*args, **kwargs), on_gpu(args[0]))
        check(name, tensors, kwargs)
        result = function(*args, **kwargs)
        return iter(marked(list(result))) if name == "__iter__" else marked(result)


def on_gpu(value):
    return isinstance(value, Tensor) and vars(value).get("on_gpu", False)


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def marked(value, gpu=True):
    for tensor in tensors_in(value):
        tensor.on_gpu = gpu
    return value


def attribute(accessor, tensor, *value):
    name = getattr(accessor.__self__, "__name__", "")
    if value and name == "data":
        marked(tensor, on_gpu(value[0]))
    if value or not on_gpu(tensor):
        return accessor(tensor, *value)
    places = {"device": GPU, "is_cuda": True}
    return places[name] if name in places else marked(accessor(tensor))


def placed(function, name, args, kwargs):
    """An operation that names the device of its result. A move to another device is a copy."""
    source, args = args[0] if args else None, list(args)
    gpu = name == "to" and on_gpu(source)
    for i, argument in enumerate(args if name == "to" else []):
        if i and isinstance(argument, Tensor):
            gpu = on_gpu(argument)
        elif isinstance(argument, str | torch.device):
            gpu, args[i] = torch.device(argument).type == "cuda", CPU
    if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
        gpu, kwargs = True, kwargs | {"device": CPU}
    elif kwargs.get("device") is not None:
        gpu = False
    result = function(*args, **kwargs)
    return marked(result.clone() if gpu != on_gpu(source) else result, gpu)


def indexed(function, tensor, key, *value):
    indices = [index for index in tensors_in(key) if index.dim()]
    if not on_gpu(tensor) and any(map(on_gpu, indices)):
        raise RuntimeError("A tensor on the CPU is indexed by one on the GPU.")
    if not value:
        return marked(function(tensor, key), on_gpu(tensor))
    function(tensor, key, *value)
    if indices and isinstance(written := value[0], Tensor) and written.dim():
        if on_gpu(written) != on_gpu(tensor):
            raise RuntimeError("Values are written by index from one device to another.")
        if not torch.isclose(tensor[key], written.to(tensor), 0, 0, equal_nan=True).all():
            raise RuntimeError("Different values are written to one index, in no fixed order.")
    return None


def check(name, tensors, kwargs):
    """Raise if CUDA would refuse an operation on these tensors, of which some are on the GPU."""
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise TypeError("A tensor on the GPU cannot be converted to NumPy.")
    in_place = name.startswith("__i") or (name.endswith("_") and not name.startswith("_"))
    for i, tensor in enumerate(tensors):
        if not on_gpu(tensor) and (tensor.dim() or name in NO_CPU_SCALARS or (in_place and not i)):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device.")
    if name in FLOATS_ONLY and not tensors[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented on the GPU for {tensors[0].dtype}.")
    if name in UNORDERED_SUMS and tensors[0].is_floating_point():
        raise RuntimeError(f"{name} adds floats in no fixed order on the GPU.")
