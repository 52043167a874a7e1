"""What a reviewer asks of a result, beyond its certificate."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Shape
from ..errors import InputError
from ..surrogates.choice import Model

if TYPE_CHECKING:
    from ..result import Result


def model_of(result: "Result") -> Model | None:
    """The surrogate, unless there is none, or it is a user's own and was not handed back."""
    try:
        return result.surrogate
    except InputError:
        return None


def worst_output(result: "Result") -> int:
    """The output whose bound is largest beside its target, as a flat index."""
    return int((result.certificate.bounds.ravel() / result.study.targets(result.samples)).argmax())


def output_label(index: int, shape: Shape, names: Sequence[str]) -> str:
    """`names` has one name for each output, or one for them all."""
    if len(names) > 1 or not shape:
        return names[index]
    return f"{names[0]}[{', '.join(map(str, np.unravel_index(index, shape)))}]"
