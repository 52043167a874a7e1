"""Surrogates of slow simulators, with a proven worst-case error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assumptions.first_order.lipschitz import Lipschitz as Lipschitz
    from .assumptions.first_order.slopes import Slopes as Slopes
    from .assumptions.range import Range as Range
    from .assumptions.regional import Regions as Regions
    from .assumptions.second_order.axis_curvature import AxisCurvature as AxisCurvature
    from .assumptions.second_order.curvature import Curvature as Curvature
    from .campaign.command import Command as Command
    from .certificates.audit import Audit as Audit
    from .certificates.certificate import Certificate as Certificate
    from .certification import certify as certify
    from .designs.forecast import Forecast as Forecast
    from .domain import Domain as Domain
    from .domain import Log as Log
    from .errors import AdaptiveLipError as AdaptiveLipError
    from .errors import AssumptionError as AssumptionError
    from .errors import InputError as InputError
    from .errors import StoreError as StoreError
    from .estimation.learnt import Learnt as Learnt
    from .estimation.lipschitz import estimate_lipschitz as estimate_lipschitz
    from .estimation.patchwork import Patchwork as Patchwork
    from .geometry.voronoi import cell_radii as cell_radii
    from .hybrid import Hybrid as Hybrid
    from .loop import Loop as Loop
    from .persistence import load as load
    from .replays import Replay as Replay
    from .replays import replay as replay
    from .result import Result as Result
    from .stopping import Stop as Stop
    from .surrogates.gp.model import GaussianProcess as GaussianProcess
    from .surrogates.guard import Guarded as Guarded
    from .surrogates.guard import Interpolant as Interpolant
    from .surrogates.networks.orthogonal import Orthogonal as Orthogonal
    from .surrogates.networks.sandwich import Sandwich as Sandwich
    from .surrogates.polynomial import Polynomial as Polynomial
    from .surrogates.wrapped import Wrapped as Wrapped
    from .verification import verify as verify

# Names load on first use, so that `--help` and the simulator's workers never import torch.
_HOMES = {
    "AdaptiveLipError": "errors",
    "AssumptionError": "errors",
    "Audit": "certificates.audit",
    "AxisCurvature": "assumptions.second_order.axis_curvature",
    "Certificate": "certificates.certificate",
    "Command": "campaign.command",
    "Curvature": "assumptions.second_order.curvature",
    "Domain": "domain",
    "Forecast": "designs.forecast",
    "GaussianProcess": "surrogates.gp.model",
    "Guarded": "surrogates.guard",
    "Hybrid": "hybrid",
    "InputError": "errors",
    "Interpolant": "surrogates.guard",
    "Learnt": "estimation.learnt",
    "Lipschitz": "assumptions.first_order.lipschitz",
    "Log": "domain",
    "Loop": "loop",
    "Orthogonal": "surrogates.networks.orthogonal",
    "Patchwork": "estimation.patchwork",
    "Polynomial": "surrogates.polynomial",
    "Range": "assumptions.range",
    "Regions": "assumptions.regional",
    "Replay": "replays",
    "Result": "result",
    "Sandwich": "surrogates.networks.sandwich",
    "Slopes": "assumptions.first_order.slopes",
    "Stop": "stopping",
    "StoreError": "errors",
    "Wrapped": "surrogates.wrapped",
    "cell_radii": "geometry.voronoi",
    "certify": "certification",
    "estimate_lipschitz": "estimation.lipschitz",
    "load": "persistence",
    "replay": "replays",
    "verify": "verification",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
