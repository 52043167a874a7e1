"""The header of an exported C function: how to call it, where, and what its bound rests on."""

from ..arrays import FIELD
from ..domain import Domain
from ..domain.where import Linear
from ..program.admission import STATUSES
from ..program.scalar import Code
from .c_source import comment, literal, stack_bytes
from .torch_module import Portable

_TEMPLATE = """\
{about}

#ifndef {macro}_SURROGATE_H
#define {macro}_SURROGATE_H

#include <math.h>

#define {macro}_INPUTS {inputs}
#define {macro}_OUTPUTS {outputs}
#define {macro}_BOUND {bound} /* the largest over the outputs */

#ifdef __cplusplus
extern "C" {{
#endif

{value}
int {name}(const double *x, double *y);

{gradient}
int {name}_gradient(const double *x, double *dy);

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(name: str, module: Portable, value: Code, gradient: Code, *, smooth: bool) -> str:
    """The text of name.h, for a surrogate that has a `smooth` model or none."""
    domain, bounds = module.domain, module.bounds.ravel().tolist()
    about = [f"A surrogate from adaptive_lip: {module.summary}.", "", "Domain:"]
    about += [f"  x[{j}] {label}: {_range(domain, j)}" for j, label in enumerate(domain.names)]
    for limit in domain.limits:
        untested = ", which the caller must test" * (not isinstance(limit, Linear))
        about.append(f"  where {limit!r}{untested}")
    about += ["", f"In that domain, the {module.kind} error |f - y| is at most {module.bound!r}:"]
    if len(bounds) > FIELD:
        about.append(
            f"  y holds a field of shape {module.shape}, with its last axis running fastest"
        )
    else:
        labels = [f" {label}" for label in module.names] or [""] * len(bounds)
        about += [f"  y[{i}]{labels[i]}: {bound!r}" for i, bound in enumerate(bounds)]
    if module.goal:
        about.append(f"The target, {module.goal}, is {'met' if module.met else 'NOT met'}.")
    about += ["", f"Assuming: {module.premise or 'nothing'}", *module.notes, ""]
    about.append(
        "Both functions are reentrant, allocate nothing, and need only libm and at most "
        f"{stack_bytes(value):,} and {stack_bytes(gradient):,} bytes of stack, besides libm's own. "
        "Their two arrays must not overlap. They return 0 if x is in the domain. Otherwise what "
        "they write has no bound, and they return:"
    )
    about += [f"  {status} if x {meaning}" for status, meaning in STATUSES.items()]
    macro = name.upper()
    slopes = f"dy[i * {macro}_INPUTS + j] is the derivative of output i along input j."
    rough = ""
    if module.guarded and smooth:
        slopes += " It is of the smooth model inside the guard."
    elif module.guarded:
        rough = (
            "An Interpolant has no smooth model, so these are the slopes of the corridor's centre,"
            " which jump, and may be FAR FROM the simulator's. For those, use surrogate='gp'."
        )
    return _TEMPLATE.format(
        about=comment(about),
        name=name,
        macro=macro,
        inputs=value.x.size,
        outputs=value.y.size,
        bound=literal(module.bound),
        value=comment([f"Writes {macro}_OUTPUTS values to y, from {macro}_INPUTS in x."]),
        gradient=comment(
            [slopes + " The bound says nothing of derivatives.", *[rough] * bool(rough)]
        ),
    )


def _range(domain: Domain, j: int) -> str:
    low, high = domain.low[j].item(), domain.high[j].item()
    if choice := domain.choices.get(j):
        coded = zip(choice.codes, choice.values, strict=True)
        listed = [f"{code:.0f} for {v!r}" if isinstance(v, str) else repr(v) for code, v in coded]
        return "one of " + ", ".join(listed)
    if low == high:
        return f"fixed at {low!r}"
    if domain.whole[j]:
        return f"a whole number from {low:.0f} to {high:.0f}"
    return f"{low!r} to {high!r}" + " (the input itself, not its logarithm)" * bool(domain.log[j])
