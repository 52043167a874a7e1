"""What a campaign's outputs are called: the document `outputs` of its ledger.

It may hold "names", as in `Outputs`; "own", if the runs came with those names, which a study
then cannot change; and "axis", as in `Curve`.
"""

import numpy as np

from ..arrays import Array, Plain
from ..errors import InputError
from ..outputs import UNNAMED, Outputs, base_names

_SAME_AXIS = 1e-9  # the relative difference up to which two runs' axes are the same


def labelled(outputs: Outputs, known: Plain, *, first: bool) -> tuple[Array, Plain]:
    """The values in the order of the `known` document, and that document with what they add.

    Args:
        first: whether no run has succeeded yet, so that only a study's names are binding.

    Raises:
        InputError: if they have other names or another axis, and so are other quantities.
    """
    known, values = dict(known), outputs.values
    if outputs.names:
        names = () if first and known.get("own") else tuple(known.get("names", ()))
        if names in ((), UNNAMED, base_names(outputs.names)):
            names = outputs.names
        values = outputs.ordered(names)
        known |= {"names": list(names), "own": True}
    if axis := outputs.axis:
        old, new = (axis if first else known.get("axis", axis))["values"], axis["values"]
        if len(old) == len(new) and (moved := ~np.isclose(new, old, _SAME_AXIS, 0)).any():
            raise InputError(
                f"This run has {axis['name']} = {new[moved][0]:.9g} where earlier runs have "
                f"{old[moved][0]:.9g}. Make the program write every run at the same values."
            )
        known["axis"] = axis if first else known.get("axis", axis)
    return values, known
