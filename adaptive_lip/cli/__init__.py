"""The `adaptive-lip` command. A module adds its commands to `app` with `shell.command`."""

from . import campaigns, datasets, signoff  # noqa: F401
from .shell import app


def main() -> None:
    app(prog_name="adaptive-lip")
