"""What can be exported of a result, and the bound that goes with it."""

import json
import os
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.stats import qmc

from ..arrays import ROUNDING, Array, brief
from ..assumptions.base import Corridor
from ..assumptions.combined import Intersection
from ..assumptions.first_order.cones import Cones
from ..assumptions.range import Slab
from ..band import Boxes
from ..certificates.certificate import Certificate, rounded_up
from ..certification import certify_samples
from ..compute import host
from ..errors import AdaptiveLipError, InputError
from ..estimation.estimate import METHOD as ESTIMATE
from ..files import destination, replacing
from ..search.refinement import Refinement
from ..surrogates.base import Surrogate
from ..surrogates.guard import GuardedSurrogate
from ..surrogates.model import Model, ModelError
from .torch_module import Portable

if TYPE_CHECKING:
    from ..result import Result

_PROBES = 128


def portable(result: "Result", guard: bool = True) -> Portable:
    """The certified function, or else the model inside a guard with a bound of its own."""
    model, certificate, notes = result.fitted(), result.certificate, []
    bare = model.smooth
    if not isinstance(bare, Surrogate | None):
        raise InputError("A model of your own is code, and only a built-in one can be exported.")
    function = None if bare is None else bare.on(result.domain, result.study.compute)
    parts = (
        _plain_parts(model.function_.corridor)
        if isinstance(model, GuardedSurrogate) and guard
        else None
    )
    if isinstance(model, GuardedSurrogate) and parts:
        epsilon = host(model.function_.epsilon)
        module = Portable(
            result.domain, result.samples.shape, function, parts, epsilon, model.limits_
        )
        # However the model inside rounds, the guard holds it. Only the corridor's rounding counts.
        allowance = _corridor_rounding(result, parts)
    else:
        why = "as asked" if not guard else "as only Lipschitz with one K, Slopes and Range export"
        if bare is None:
            raise InputError(
                f"The guard is left out, {why}, and an Interpolant has no model inside it. "
                "Run the study again with surrogate='gp', which goes on from the stored runs."
            )
        if bare is not model:
            certificate = _own_certificate(result, bare)
            notes.append(
                f"The guard is left out, {why}. This is the bare {bare!r}, with a bound of its "
                f"own, {rounded_up(certificate.bound)}; with the guard it was "
                f"{rounded_up(result.certificate.bound)}."
            )
        module = Portable(result.domain, result.samples.shape, function)
        allowance = _model_rounding(result, bare)
    if certificate.method == ESTIMATE:  # its own margin dwarfs any rounding
        allowance = np.zeros_like(allowance)
    module.bounds = np.asarray(certificate.bounds + allowance.reshape(result.samples.shape))
    module.bound, module.target = float(module.bounds.max()), np.array(result.target)
    module.kind, module.premise = certificate.kind, certificate.premise
    within = bool((module.bounds.ravel() <= result.study.tolerance(result.samples)).all())
    module.met = within and (certificate.kind == "certified" or result.met)
    if notes and not within:
        notes.append("That misses the target. With surrogate='gp' the loop certifies a bare model.")
    elif not module.met:
        notes.append(_shortfall(module, within))
    if np.isinf(module.bound):
        notes.insert(0, "The exported model has no finite error bound over the whole domain.")
    module.notes = tuple(notes)
    return module.eval()


def export(result: "Result", path: str | os.PathLike[str], guard: bool = True) -> Portable:
    """Write an ONNX file, once onnxruntime agrees with `predict` on it. Returns what it holds."""
    path = destination(path, ".onnx")
    try:
        from . import onnx_graph
    except ImportError as error:
        raise InputError(f"Export needs pip install 'adaptive-lip[onnx]': {error}.") from None
    module, model = portable(result, guard), result.fitted()
    data = onnx_graph.serialized(module, metadata(module))
    bare = model.smooth
    X = np.vstack([result.domain.from_unit(_probes(result)), result.samples.X[:_PROBES]])
    expected = (model if module.guarded else bare).predict(X).reshape(len(X), -1)  # type: ignore[union-attr]
    found = onnx_graph.evaluate(data, X).reshape(expected.shape)
    allowed = _corridor_rounding(result, _plain_parts(result.corridor) or [])
    if bare is not None:
        allowed = allowed + _model_rounding(result, bare)
    if not (np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)).all():
        raise AdaptiveLipError(
            f"onnxruntime differs from predict by {np.abs(found - expected).max():.3g}, which is "
            "more than rounding, so nothing was written. Upgrade onnxruntime, or use to_torch()."
        )
    with replacing(path) as draft:
        draft.write_bytes(data)
    return module


def metadata(module: Portable) -> dict[str, str]:
    """What a file says of itself. `float` reads the bound, and JSON all that is not prose."""
    domain = module.domain
    ranges = dict(zip(domain.names, np.c_[domain.low, domain.high].tolist(), strict=True))
    bounds = np.where(np.isfinite(module.bounds), module.bounds, None)  # type: ignore[call-overload]
    data = {"domain": ranges, "inputs": domain.names, "bounds": bounds.tolist()}
    data |= {"target": module.target.tolist(), "guarded": module.guarded, "met": module.met}
    words = {"kind": module.kind, "assumptions": module.premise, "notes": " ".join(module.notes)}
    return {"bound": repr(module.bound), **words, **{k: json.dumps(v) for k, v in data.items()}}


def _shortfall(module: Portable, within: bool) -> str:
    bound = f"The {module.kind} bound, {rounded_up(module.bound)},"
    if within:
        return f"{bound} has not passed the loop's checks, so the target is not yet met."
    return f"{bound} misses the target, {brief(module.target)}."


def _plain_parts(corridor: Corridor) -> list[Cones | Slab] | None:
    """The corridors that this one is made of, if each is a formula over the samples."""
    parts = corridor.parts if isinstance(corridor, Intersection) else [corridor]
    plain = [p for p in parts if isinstance(p, Slab) or (isinstance(p, Cones) and not p.raster)]
    return plain if len(plain) == len(parts) else None


def _own_certificate(result: "Result", bare: Model) -> Certificate:
    study, samples, assumptions = result.study, result.samples, result.certificate.assumptions
    if result.certificate.method == ESTIMATE:
        return certify_samples(bare, samples, assumptions, study.method, study.compute)
    error = ModelError(result.corridor, bare.on(result.domain, study.compute))
    refinement = Refinement(error, study.tolerance(samples), max_cells=study.method.max_cells)
    return Certificate.of(refinement.tighten(study.method.rtol), "refine", samples, assumptions)


def _corridor_rounding(result: "Result", parts: list[Cones | Slab]) -> Array:
    """Shape (m,): how far two ways to compute a guard may differ, each within its allowance."""
    bounds = np.nan_to_num(result.certificate.bounds.ravel(), posinf=0)
    own = ROUNDING * (np.abs(result.samples.y).max(0) + bounds)
    return 2 * sum((part.allowance for part in parts if isinstance(part, Cones)), own)


@torch.no_grad()
def _model_rounding(result: "Result", model: Model) -> Array:
    """Shape (m,): how far two ways to compute a model may differ.

    A band on a box as small as the rounding of an input is the model's own allowance. That grows
    with the size of its sums, slowly and towards the corners, so twice the most seen covers it.
    """
    compute, widths = result.study.compute, []
    function, u = model.on(result.domain, compute), compute.tensor(_probes(result))
    for part in compute.chunks(len(u), function.footprint):
        boxes = Boxes(u[part] - ROUNDING, u[part] + ROUNDING)
        band = function.band(boxes)
        widths.append((band.high - band.low + 2 * boxes.swing(band.slope)).amax(0))
    return 2 * host(torch.stack(widths).amax(0).nan_to_num(np.inf, np.inf))


def _probes(result: "Result") -> Array:
    """Unit points spread over the domain, some of its corners, and the worst place."""
    spread = qmc.Sobol(result.domain.d, scramble=False).random(_PROBES)
    worst = result.domain.to_unit(result.certificate.worst[None])
    return np.vstack([spread, np.unique(spread >= 0.5, axis=0), worst])
