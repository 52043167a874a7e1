"""Running a benchmark's sections by name."""

import argparse
from collections.abc import Callable


def main(doc: str, *sections: Callable[[bool], None]) -> None:
    """Each section takes whether to run at a reduced size."""
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(named))
    parser.add_argument("--quick", action="store_true", help="at a reduced size")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(named):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    for name in args.sections or named:
        print(f"== {name}", flush=True)
        named[name](args.quick)
