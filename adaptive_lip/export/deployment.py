"""A result as a torch module, a file or a compiled function, each checked and with its bound."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from ..arrays import Array, brief
from ..assumptions.base import Corridor
from ..assumptions.switched import SwitchedCorridor
from ..certificates.certificate import STORED_CELLS, Certificate, rounded_up
from ..certificates.slices import part_of
from ..errors import InputError
from ..files import destination, replacing
from ..program.admission import admission
from ..program.derivative import differentiated
from ..program.lowering import lower
from ..program.native import Native
from ..program.scalar import Code
from ..result import Result
from ..surrogates.compiled import confirm
from ..surrogates.model import Model
from ..surrogates.switched import model_on
from . import c_header, c_source
from .jit import jitted
from .selection import Selection, Selector
from .torch_module import Portable


def portable(result: Result, guard: bool = True) -> Portable:
    """The certified function, or the model inside its guard with a bound of its own."""
    return _described(result, _selected(result, guard, compact=False), guard)


def compiled(result: Result, guard: bool, compact: bool, extrapolate: bool) -> tuple[Any, Portable]:
    """A numba function of D floats, and what it holds."""
    module = _described(result, found := _selected(result, guard, compact), guard)
    return jitted(_native(result, found)[1], module, extrapolate), module


def export(
    result: Result, path: str | os.PathLike[str], guard: bool = True, *, compact: bool = True
) -> Portable:
    """Write an ONNX file, or C and its header, once it is checked. Returns what it holds."""
    path = destination(path, ".onnx", ".c")
    if path.suffix.lower() == ".onnx":
        module, data = _onnx(result, guard)
        contents = {path: data}
    else:
        name, header = c_source.identifier(path.stem), destination(path.with_suffix(".h"), ".h")
        module = _described(result, found := _selected(result, guard, compact), guard)
        value, gradient = _native(result, found)[0], lower(found.smooth, admission(result.domain))
        codes = value, differentiated(gradient)
        stated = c_header.header(name, module, *codes, smooth=result.fitted().smooth is not None)
        texts = c_source.source(name, header.name, *codes), stated
        contents = {path: texts[0].encode(), header: texts[1].encode()}
    with ExitStack() as drafts:  # a header and its source are replaced together, or not at all
        for target, data in contents.items():
            drafts.enter_context(replacing(target)).write_bytes(data)
    return module


def _onnx(result: Result, guard: bool) -> tuple[Portable, bytes]:
    try:
        from . import onnx_graph
    except ImportError as error:
        raise InputError(f"Export needs pip install 'adaptive-lip[onnx]': {error}.") from None
    module = _described(result, found := _selected(result, guard, compact=False), guard)
    data = onnx_graph.serialized(module, metadata(module))
    _confirm(result, found, "onnxruntime", lambda X: onnx_graph.evaluate(data, X))
    return module, data


def _native(result: Result, found: Selection) -> tuple[Code, Native]:
    native = Native(code := lower(found.program, admission(result.domain)))
    _confirm(result, found, "Compiled code", lambda X: native(X)[0])
    return code, native


def _selected(result: Result, guard: bool, compact: bool) -> Selection:
    model, certificate, domain = result.fitted(), result.certificate, result.domain

    def select(own: Model, corridor: Corridor, certificate: Certificate) -> Selection:
        terms = result.met, len(result.certificate.cells) != STORED_CELLS
        return Selector(result.study, own, corridor, certificate, *terms).select(guard, compact)

    if not isinstance(result.corridor, SwitchedCorridor):
        return select(model, result.corridor, certificate)
    parts = [
        (own := model_on(model, part)) and select(own, corridor, part_of(certificate, part))
        for part, corridor in zip(domain.slices(), result.corridor.slices, strict=True)
    ]
    return Selection.switched(domain, parts)


def _described(result: Result, found: Selection, guard: bool) -> Portable:
    module, certificate = (
        Portable(found.program, result.domain, result.samples.shape),
        result.certificate,
    )
    module.bounds, module.bound = found.bounds.reshape(module.shape), float(found.bounds.max())
    module.kind, module.premise = certificate.kind, certificate.premise
    module.names, module.guarded, module.summary = result.names, found.guarded, found.summary
    notes = []
    if unguarded := result.fitted().guarded and not guard:
        notes.append(
            f"The guard is left out, as asked. This is the bare {found.summary}, with a bound of "
            f"its own, {rounded_up(module.bound)}; with the guard it was "
            f"{rounded_up(certificate.bound)}."
        )
    notes += _judge(module, result, found, unguarded)
    if np.isinf(module.bound):
        notes.insert(0, "The exported model has no finite error bound over the whole domain.")
    if result.met and not module.met and (missing := result.domain.missing):
        notes.append(
            f"The code of {missing[0]} may mend that: hand it back with load(path, where=...)."
        )
    module.notes = tuple(notes)
    _confirm(result, found, "The torch module", lambda X: module(torch.tensor(X)).numpy())
    return module.eval()


def metadata(module: Portable) -> dict[str, str]:
    """What a file says of itself. `float` reads the bound, and JSON all that is not prose."""
    domain = module.domain
    ranges = dict(zip(domain.names, np.c_[domain.low, domain.high].tolist(), strict=True))
    bounds = np.where(np.isfinite(module.bounds), module.bounds, None)  # type: ignore[call-overload]
    data: dict[str, Any] = {"domain": ranges, "inputs": domain.names, "bounds": bounds.tolist()}
    data |= {
        "target": np.array(module.target).tolist(),
        "outputs": module.names,
        "guarded": module.guarded,
        "met": module.met,
    }
    words = {"kind": module.kind, "assumptions": module.premise, "notes": " ".join(module.notes)}
    words |= {"model": module.summary, "goal": module.goal}
    data |= {key: domain.state().get(key, []) for key in ("integers", "choices")}
    data["where"] = list(map(repr, domain.limits))
    return {"bound": repr(module.bound), **words, **{k: json.dumps(v) for k, v in data.items()}}


def _confirm(result: Result, found: Selection, name: str, run: Callable[[Array], Array]) -> None:
    confirm(name, run, found.reference, result.samples, found.rounding)


def _judge(module: Portable, result: Result, found: Selection, unguarded: bool) -> list[str]:
    """Set the module's `goal`, `target` and `met`, and say how it falls short."""
    goal = result.study.goal
    module.goal = repr(goal) if goal.about_model else ""
    if (limit := goal.error_limit(result.samples)) is None:
        module.target, module.met = None, result.met and (found.reaches or not goal.about_model)
        missed = goal.about_model and not module.met
        return [f"What is exported misses the target, as it is not shown to meet {goal}."] * missed
    within = bool((module.bounds.ravel() <= limit).all())
    module.target = np.array(result.target)
    module.met = within and (module.kind == "certified" or result.met)
    bound = f"The {module.kind} bound, {rounded_up(module.bound)},"
    if within:
        unchecked = f"{bound} has not passed the loop's checks, so the target is not yet met."
        return [] if module.met else [unchecked]
    if unguarded:
        return ["That misses the target. With surrogate='gp' the loop certifies a bare model."]
    return [f"{bound} misses the target, {brief(module.target)}."]
