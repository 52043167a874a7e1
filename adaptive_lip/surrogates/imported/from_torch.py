"""Reading a torch module, by watching the operations that it runs on a batch of two points.

Each element of memory that depends on the first point is tagged with its neuron. Views and writes
in place then need no rules of their own, as the tags are viewed and written in the same way.
"""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...arrays import Array, Index, Plain
from ...compute import host
from ...errors import InputError
from ..graph.builder import FOREIGN, Builder, Unsupported, Value, varies
from ..graph.layers import DOUBLE, SINGLE
from .torch_rules import MOVES, RULES, SHAPE_ONLY

_UNITS = {torch.float64: DOUBLE, torch.float32: SINGLE}
_CONSTANT = -2  # the tag of an element that depends on no input
TRIED = 0.5, 1.0  # the range of the inputs that a module is first run on
_MOST_INPUTS = 64  # the widths up to this are tried, to find one that a module accepts


def evaluating_copy(module: torch.nn.Module) -> Any:
    """A copy in evaluation mode. `deepcopy` alone refuses the weight that `weight_norm` derives."""
    derived = [value for value in _attributes(module) if not value.is_leaf]
    with torch.inference_mode(False):
        copied = deepcopy(module, {id(value): value.detach().clone() for value in derived})
    with suppress(NotImplementedError):  # an exported program has its mode built in
        copied.eval()
    return copied


def _attributes(module: torch.nn.Module) -> list[Tensor]:
    """The tensors that it keeps as neither parameters nor buffers."""
    held = [value for part in module.modules() for value in vars(part).values()]
    return [value for value in held if isinstance(value, Tensor)]


class Module:
    """A private copy of a user's module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = evaluating_copy(module)
        # A frozen TorchScript module has no mode.
        self.originals = [part for part in module.modules() if hasattr(part, "training")]
        held = [*self.module.parameters(), *self.module.buffers(), *_attributes(self.module)]
        self.like = next((t for t in held if t.is_floating_point()), torch.zeros(0)).detach()
        self.widths = [t.shape[1] for t in held if t.ndim == 2][:1]

    def run(self, X: Array) -> Array:
        with torch.no_grad():
            return host(self._forward(self.like.new_tensor(X)).double())

    def _forward(self, x: Tensor) -> Tensor:
        """A lambda in the copy still calls the user's own layers, so those must not train."""
        modes = [part.training for part in self.originals]
        try:
            for part in self.originals:
                part.training = False
            return _joined(self.module(x))
        finally:
            for part, mode in zip(self.originals, modes, strict=True):
                part.training = mode

    def read(self, width: int | None) -> Plain:
        """For points of this width, or of the first width that the module accepts."""
        failures = []
        for tried in [width] if width else [*self.widths, *range(1, _MOST_INPUTS + 1)]:
            try:
                self.run(X := np.random.default_rng(0).uniform(*TRIED, (2, tried)))
            except Exception as error:  # whatever the user's code raises
                failures.append(f"On shape (2, {tried}) it raised {error!r:.300}.")
            else:
                return self._recorded(X)
        raise InputError(
            f"The model must take one tensor of shape (n, {width or 'inputs'}), and return tensors "
            f"of n rows. {failures[0]} If it takes several, wrap it in a module that splits one."
        )

    def _recorded(self, X: Array) -> Plain:
        builder = Builder(X.shape[1])
        with torch.inference_mode(False), torch.no_grad():
            x, recorder = self.like.new_tensor(X), _Recorder(builder)
            builder.unit = _unit(x)
            recorder.tag(
                x, np.stack([builder.rounded(builder.inputs), np.full(x.shape[1], FOREIGN)])
            )
            with _NoEscape(recorder), recorder:
                y = self._forward(x)
        if y.shape[:1] != (2,):
            raise InputError(f"For 2 points the model returned shape {tuple(y.shape)}.")
        layers = builder.finished(recorder.value(y)[:1])
        return {"width": X.shape[1], "shape": list(y.shape[1:]), "layers": layers}


def _joined(output: Any) -> Tensor:
    """A module's output. Several tensors are set side by side."""
    if isinstance(output, Tensor):
        return output
    return torch.cat([part.reshape(len(part), -1) for part in tree_leaves(output)], 1)


def _unit(tensor: Tensor) -> float:
    if tensor.dtype not in _UNITS:
        raise Unsupported(f"values of type {tensor.dtype}, and not float32 or float64")
    return _UNITS[tensor.dtype]


class _Recorder(TorchDispatchMode):
    """Adds layers for each operation on a tagged tensor. The rest just run, and give constants."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.builder = builder
        self.tags: dict[int, tuple[Tensor, Index]] = {}  # the tensor keeps its address in use

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.overloadpacket.__name__, kwargs or {}
        given = [item for item in tree_leaves((args, kwargs)) if isinstance(item, Tensor)]
        plain, tagged = name.rstrip("_"), any(map(self.is_tagged, given))
        if torch.is_inference_mode_enabled() and plain not in RULES | MOVES:
            with self:  # in that mode, torch has not yet broken up operations such as `linear`
                if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise Unsupported(f"random numbers (torch's {name!r}) in evaluation mode")
        looks = function.is_view or torch.Tag.inplace_view in function.tags or name in SHAPE_ONLY
        if not tagged or (looks and "view.dtype" not in str(function)):
            return function(*args, **kwargs)
        if plain not in MOVES and plain not in RULES:
            branch = name in ("_local_scalar_dense", "is_nonzero")
            raise Unsupported("an input's value in Python code" if branch else f"torch's {plain!r}")
        # Operands are read first, since the operation may overwrite one.
        options = {key: value for key, value in kwargs.items() if key != "out"}
        if plain in MOVES:
            found = self._moved(plain, args, options)
        else:
            read = (None, *args[1:]) if plain in ("copy", "fill", "zero") else args
            operands, options = tree_map_only(Tensor, self.value, (read, options))
        result = function(*args, **kwargs)
        first, *others = tree_leaves(result)
        self.builder.unit = _unit(first)
        if plain not in MOVES:
            found = self._applied(plain, operands, options)
        elif any(_UNITS.get(item.dtype, 1) < self.builder.unit for item in given):
            found = self.builder.rounded(found)
        self.tag(first, found)
        for other in others:  # such as a maximum's index, which is refused only if it is used
            self.tag(other, np.array(FOREIGN))
        return result

    def is_tagged(self, tensor: Tensor) -> bool:
        return tensor.numel() > 0 and tensor.untyped_storage().data_ptr() in self.tags

    def value(self, tensor: Tensor) -> Value:
        """Its neurons, or its values in float64 if it depends on no input."""
        if not self.is_tagged(tensor):
            return host(tensor).astype(float)
        _unit(tensor)
        tags = self._view(tensor).copy()
        if (constant := tags == _CONSTANT).all():
            return host(tensor).astype(float)
        if constant.any():
            tags[constant] = self.builder.neurons(host(tensor).astype(float)[constant])
        return tags

    def tag(self, tensor: Tensor, value: Value) -> None:
        if tensor.numel():
            storage = tensor.untyped_storage()
            blank = np.full(storage.nbytes() // tensor.element_size(), _CONSTANT)
            self.tags.setdefault(storage.data_ptr(), (tensor, blank))
            self._view(tensor)[...] = value if varies(value) else _CONSTANT

    def _view(self, tensor: Tensor) -> Index:
        tags = self.tags[tensor.untyped_storage().data_ptr()][1][tensor.storage_offset() :]
        strides = [stride * tags.itemsize for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(tags, tuple(tensor.shape), strides)

    def _moved(self, name: str, args: Any, kwargs: Any) -> Index:
        """An operation that only copies elements is run on their tags."""

        def tags(tensor: Tensor) -> Tensor:
            neurons = self.builder.neurons(self.value(tensor)) if tensor.numel() else tensor.cpu()
            return torch.as_tensor(neurons, dtype=torch.int64)

        def index(tensor: Tensor) -> Tensor:
            if self.is_tagged(tensor):
                raise Unsupported("an index that depends on the inputs")
            return tensor.cpu()

        if name == "index_put" and any(args[3:]):
            raise Unsupported("torch's 'index_put' with accumulate")
        args = [
            tree_map_only(Tensor, tags if i in MOVES[name] else index, arg)
            for i, arg in enumerate(args)
        ]
        return getattr(torch.ops.aten, name)(*args, **kwargs).numpy()

    def _applied(self, name: str, operands: Any, options: Any) -> Value:
        if not any(map(varies, tree_leaves((operands, options)))):
            return 0.0  # the parts of tagged memory that it read were constant
        return RULES[name](self.builder, *operands, **options)


class _NoEscape(TorchFunctionMode):
    """Refuses the ways out of torch that no operation would reveal."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        read = [args[0]] if name in ("numpy", "tolist", "__array__", "__dlpack__") else []
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):  # of a list of elements
            given = [*args, *(kwargs or {}).values()]
            read = tree_leaves([item for item in given if isinstance(item, list | tuple)])
        if any(isinstance(item, Tensor) and self.recorder.is_tagged(item) for item in read):
            raise Unsupported(f"code outside torch, by way of {name!r}")
        return function(*args, **kwargs or {})
