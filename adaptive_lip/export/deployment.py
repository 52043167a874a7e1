"""What can be exported of a result, and the bound that goes with it."""

import json
import os
from collections.abc import Callable

import numpy as np
import torch

from ..arrays import ROUNDING, Array, brief
from ..certificates.certificate import Certificate, rounded_up
from ..certification import certify_samples
from ..errors import AdaptiveLipError, InputError
from ..estimation.estimate import METHOD as ESTIMATE
from ..files import destination, replacing
from ..result import Result
from ..search.refinement import Refinement
from ..surrogates.model import Model
from ..surrogates.wrapped import Wrapped
from .torch_module import Portable

_PROBES = 128  # spread points, and as many runs, at which an export is compared with `predict`


def portable(result: Result, guard: bool = True) -> Portable:
    """The certified function, or else the model inside its guard with a bound of its own."""
    model, certificate, notes = result.fitted(), result.certificate, []
    if isinstance(bare := model.smooth, Wrapped):
        raise InputError("A model of your own is code, and only a built-in one can be exported.")
    program = model.program(result.domain) if guard or not model.guarded else None
    if program is None:
        why = "as asked" if not guard else "as only Lipschitz with one K, Slopes and Range export"
        if bare is None or (program := bare.program(result.domain)) is None:
            raise InputError(
                f"The guard is left out, {why}, and an Interpolant has no model inside it. "
                "Run the study again with surrogate='gp', which goes on from the stored runs."
            )
        model, certificate = bare, _own_certificate(result, bare)
        notes.append(
            f"The guard is left out, {why}. This is the bare {bare!r}, with a bound of its "
            f"own, {rounded_up(certificate.bound)}; with the guard it was "
            f"{rounded_up(result.certificate.bound)}."
        )
    module = Portable(program, result.domain, result.samples.shape)
    # An estimate's own margin dwarfs any rounding.
    allowance = 0 if certificate.method == ESTIMATE else _rounding(result, model)
    module.bounds = (certificate.bounds.ravel() + allowance).reshape(module.shape)
    module.bound, module.guarded = float(module.bounds.max()), model.guarded
    module.kind, module.premise = certificate.kind, certificate.premise
    module.names = result.names
    notes += _judge(module, result, unguarded=bool(notes))
    if np.isinf(module.bound):
        notes.insert(0, "The exported model has no finite error bound over the whole domain.")
    module.notes = tuple(notes)
    _confirm(result, module, "The torch module", lambda X: module(torch.tensor(X)).numpy())
    return module.eval()


def export(result: Result, path: str | os.PathLike[str], guard: bool = True) -> Portable:
    """Write an ONNX file, once onnxruntime agrees with `predict` on it. Returns what it holds."""
    path = destination(path, ".onnx")
    try:
        from . import onnx_graph
    except ImportError as error:
        raise InputError(f"Export needs pip install 'adaptive-lip[onnx]': {error}.") from None
    module = portable(result, guard)
    data = onnx_graph.serialized(module, metadata(module))
    _confirm(result, module, "onnxruntime", lambda X: onnx_graph.evaluate(data, X))
    with replacing(path) as draft:
        draft.write_bytes(data)
    return module


def metadata(module: Portable) -> dict[str, str]:
    """What a file says of itself. `float` reads the bound, and JSON all that is not prose."""
    domain = module.domain
    ranges = dict(zip(domain.names, np.c_[domain.low, domain.high].tolist(), strict=True))
    bounds = np.where(np.isfinite(module.bounds), module.bounds, None)  # type: ignore[call-overload]
    data = {"domain": ranges, "inputs": domain.names, "bounds": bounds.tolist()}
    data |= {
        "target": np.array(module.target).tolist(),
        "outputs": module.names,
        "guarded": module.guarded,
        "met": module.met,
    }
    words = {"kind": module.kind, "assumptions": module.premise, "notes": " ".join(module.notes)}
    return {"bound": repr(module.bound), **words, **{k: json.dumps(v) for k, v in data.items()}}


def _confirm(result: Result, module: Portable, name: str, run: Callable[[Array], Array]) -> None:
    """Compare with `predict`. The guard, if it is included, and the model inside may each round."""
    models = [m for m in (module.guarded and result.fitted(), result.fitted().smooth) if m]
    X = np.vstack([result.domain.from_unit(_probes(result)), result.samples.X[:_PROBES]])
    found, expected = run(X).reshape(len(X), -1), models[0].predict(X).reshape(len(X), -1)
    allowed = sum(_rounding(result, model) for model in models)
    if not np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True).all():
        raise AdaptiveLipError(
            f"{name} differs from predict by {np.abs(found - expected).max():.3g}, which is more "
            "than rounding, so nothing was exported."
        )


def _judge(module: Portable, result: Result, unguarded: bool) -> list[str]:
    """Set the module's `target` and `met`, and say how it falls short of a limit on the error."""
    goal = result.study.goal
    if (limit := goal.error_limit(result.samples)) is None:
        module.target, module.met = None, result.met and not (unguarded and goal.about_model)
        return []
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


def _own_certificate(result: Result, bare: Model) -> Certificate:
    study, samples, assumptions = result.study, result.samples, result.certificate.assumptions
    if result.certificate.method == ESTIMATE:
        return certify_samples(bare, samples, assumptions, study.method, study.compute)
    error = bare.error(result.corridor)
    refinement = Refinement(error, study.tolerance(samples), max_cells=study.method.max_cells)
    return Certificate.of(refinement.tighten(study.method.rtol), "refine", samples, assumptions)


def _rounding(result: Result, model: Model) -> Array:
    """Shape (m,): how far two ways to compute a model may differ, as each of them rounds."""
    bounds = np.nan_to_num(result.certificate.bounds.ravel(), posinf=0)
    last_sums = ROUNDING * (np.abs(result.samples.y).max(0) + bounds)
    return 2 * (last_sums + model.rounding(result.domain, _probes(result), result.study.compute))


def _probes(result: Result) -> Array:
    """Unit points: spread ones, the corners nearest to those, and the worst place."""
    spread = result.samples.region.probes(_PROBES)
    worst = result.domain.to_unit(result.certificate.worst[None])
    return np.vstack([spread, np.unique(spread.round(), axis=0), worst])
