"""Surrogates of slow simulators, with a proven worst-case error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assumptions.estimate import estimate_lipschitz as estimate_lipschitz
    from .assumptions.first_order.lipschitz import Lipschitz as Lipschitz
    from .assumptions.first_order.slopes import Slopes as Slopes
    from .assumptions.range import Range as Range
    from .assumptions.regional import Regions as Regions
    from .assumptions.second_order.axis_curvature import AxisCurvature as AxisCurvature
    from .assumptions.second_order.curvature import Curvature as Curvature
    from .bounds.audit import Audit as Audit
    from .bounds.certificate import Certificate as Certificate
    from .bounds.guarded import Guarded as Guarded
    from .bounds.guarded import Interpolant as Interpolant
    from .campaign.command import Command as Command
    from .certification import certify as certify
    from .domain import Domain as Domain
    from .domain import Log as Log
    from .errors import AdaptiveLipError as AdaptiveLipError
    from .errors import AssumptionError as AssumptionError
    from .errors import InputError as InputError
    from .errors import StoreError as StoreError
    from .geometry.voronoi import cell_radii as cell_radii
    from .hybrid import Hybrid as Hybrid
    from .learning.learnt import Learnt as Learnt
    from .learning.patchwork import Patchwork as Patchwork
    from .loop import Loop as Loop
    from .pool import Replay as Replay
    from .pool import replay as replay
    from .report.verification import verify as verify
    from .result import Result as Result
    from .result import Stop as Stop
    from .sampling.forecast import Forecast as Forecast
    from .stored import load as load
    from .surrogates.gp import GaussianProcess as GaussianProcess
    from .surrogates.orthogonal import Orthogonal as Orthogonal
    from .surrogates.polynomial import Polynomial as Polynomial
    from .surrogates.sandwich import Sandwich as Sandwich
    from .surrogates.wrapped import Wrapped as Wrapped

# Names load on first use, so that `--help` and the simulator's workers never import torch.
_HOMES = {
    "AdaptiveLipError": "errors",
    "AssumptionError": "errors",
    "Audit": "bounds.audit",
    "AxisCurvature": "assumptions.second_order.axis_curvature",
    "Certificate": "bounds.certificate",
    "Command": "campaign.command",
    "Curvature": "assumptions.second_order.curvature",
    "Domain": "domain",
    "Forecast": "sampling.forecast",
    "GaussianProcess": "surrogates.gp",
    "Guarded": "bounds.guarded",
    "Hybrid": "hybrid",
    "InputError": "errors",
    "Interpolant": "bounds.guarded",
    "Learnt": "learning.learnt",
    "Lipschitz": "assumptions.first_order.lipschitz",
    "Log": "domain",
    "Loop": "loop",
    "Orthogonal": "surrogates.orthogonal",
    "Patchwork": "learning.patchwork",
    "Polynomial": "surrogates.polynomial",
    "Range": "assumptions.range",
    "Regions": "assumptions.regional",
    "Replay": "pool",
    "Result": "result",
    "Sandwich": "surrogates.sandwich",
    "Slopes": "assumptions.first_order.slopes",
    "Stop": "result",
    "StoreError": "errors",
    "Wrapped": "surrogates.wrapped",
    "cell_radii": "geometry.voronoi",
    "certify": "certification",
    "estimate_lipschitz": "assumptions.estimate",
    "load": "stored",
    "replay": "pool",
    "verify": "report.verification",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
