"""The `adaptive-lip` command. A module adds its commands to `app` with `shell.command`."""

import atexit
import gc

from . import campaigns, datasets, predictions, signoff  # noqa: F401
from .shell import app

_YOUNG_OBJECTS = 10_000  # made between two looks for garbage, where Python has 700


def main() -> None:
    # The garbage collector would otherwise take a third of a short command's time: on the
    # libraries' objects while they load, and once more at exit.
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    app(prog_name="adaptive-lip")
