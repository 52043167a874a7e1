"""What made a campaign's runs, and whether the simulator in hand would make the same ones."""

import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from ..arrays import Array, brief
from ..errors import InputError
from .evaluation import Evaluator
from .ledger import Ledger
from .runs import Withdrawn
from .store import intact

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_OBJECTS = 50_000  # the most that a fingerprint looks at, nearest to the simulator first
_REMEMBERED = 16  # fingerprints that a store keeps
SAME_OUTPUT = 1e-3  # of the target: two simulators that differ by less at a point agree there
_TRIES = 3  # stored points at which a simulator may fail before it is refused


def fingerprint(simulator: Any) -> str:
    """A hash of a simulator's code, and of the functions and values that the code can reach.

    It is the same in another process, and after a comment is edited. Installed libraries count by
    name and version. A simulator with a `fingerprint` method of its own is asked instead.
    """
    if hasattr(type(simulator), "fingerprint"):
        return simulator.fingerprint()
    digest, queue, seen = hashlib.sha256(), [simulator], set()
    for item in queue:  # which grows as it is read
        if isinstance(item, str | bytes | int | float | complex | PurePath | np.generic | None):
            digest.update(repr(item).encode())
        elif isinstance(item, np.ndarray) and not item.dtype.hasobject:
            digest.update(repr(item.shape).encode() + item.tobytes())
        elif id(item) not in seen and len(queue) < _OBJECTS:
            seen.add(id(item))
            with suppress(Exception):  # an object that cannot be looked into counts by its type
                queue += chain([type(item).__qualname__], _parts(item))
    return digest.hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    """What an object's behaviour depends on."""
    if isinstance(item, dict):
        yield from (part for pair in list(item.items()) for part in pair)
    elif isinstance(item, list | tuple | np.ndarray):
        yield from item.flat if isinstance(item, np.ndarray) else item
    elif isinstance(item, set | frozenset):
        yield from sorted(item, key=repr)
    elif isinstance(item, CodeType):
        yield from (item.co_code, item.co_names, item.co_consts)
    elif isinstance(item, FunctionType):
        yield from _function_parts(item)
    elif isinstance(item, MethodType | staticmethod | classmethod):
        yield from (item.__func__, getattr(item, "__self__", None))
    elif isinstance(item, ModuleType):
        yield from (item.__name__, vars(item).get("__version__"))
    elif isinstance(item, type):
        own = (kind for kind in item.__mro__ if _is_users(inspect.getmodule(kind)))
        members = (pair for kind in own for pair in vars(kind).items())
        yield item.__qualname__
        yield from (value for name, value in members if callable(value) or name[:2] != "__")
    elif isinstance(item, property):
        yield item.fget
    elif isinstance(item, getattr(sys.modules.get("torch"), "Tensor", ())):
        yield cast(Any, item).numpy(force=True)
    else:
        yield type(item)
        try:  # its state, as pickle would take it
            state = item.__reduce_ex__(2)
        except Exception:  # such as an open file or a compiled solver
            state = (getattr(item, "__dict__", None),)
        yield [list(part) if isinstance(part, Iterator) else part for part in state]


def _function_parts(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is still empty
            yield cell.cell_contents
    if function.__code__.co_filename.startswith(_LIBRARIES):
        yield from (function.__module__, function.__qualname__)
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names, scopes = _names(function.__code__), [function.__globals__]
    for scope in scopes:  # the function's globals, and the user's modules that it names
        for value in (scope[name] for name in names if name in scope):
            yield value
            if _is_users(value) and not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that some code names, in its inner functions too."""
    inner = (name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item))
    return [*code.co_names, *inner]


def _is_users(module: Any) -> bool:
    """Whether it is a module of the user's own, and not an installed one."""
    if not isinstance(module, ModuleType):
        return False
    file = vars(module).get("__file__")
    return module.__name__ == "__main__" or bool(file and not file.startswith(_LIBRARIES))


def confirm(ledger: Ledger, evaluator: Evaluator, tolerance: Array, budget: float = np.inf) -> None:
    """Refuse a simulator that did not make the ledger's runs, and would not make them alike.

    Args:
        tolerance: how far each output may differ from the stored one, besides rounding.
        budget: the calls that are left.
    """
    known = fingerprints(ledger)
    if len(ledger.X) and known != [] and fingerprint(evaluator.simulator) not in (known or ()):
        if budget < 1:
            raise InputError(
                "The simulator has changed since the stored runs were made, and max_calls leaves "
                "no call to compare it with them. Raise it by one."
            )
        with evaluator:
            _compare(ledger, evaluator, tolerance)
    vouch(ledger, evaluator.simulator)


def vouch(ledger: Ledger, simulator: Any = None) -> None:
    """Record that this simulator makes the ledger's runs. With none, that they are all told."""
    known = fingerprints(ledger)
    prints = list(known or ())
    if simulator is not None and (own := fingerprint(simulator)) not in prints:
        prints.append(own)
    if prints != known:
        ledger.put("simulator", {"fingerprints": prints[-_REMEMBERED:]})


@intact()
def fingerprints(ledger: Ledger) -> list[str] | None:
    """Of the simulators that made the runs: empty if all were told, and None if not recorded."""
    known = ledger.get("simulator") if len(ledger.X) else None
    return None if known is None else list(known["fingerprints"])


def _compare(ledger: Ledger, run: Evaluator, tolerance: Array) -> None:
    """Run one stored point again, and raise if its output differs."""
    domain, X, y = ledger.domain, ledger.X, ledger.y.reshape(len(ledger.X), -1)
    # Many a change does not show on a face, at the centre, or where the output is 0.
    u = domain.to_unit(np.clip(X, domain.low, domain.high))
    revealing = np.abs(np.sin(2 * np.pi * u)).min(1) + y.any(1)
    if not len(rows := np.flatnonzero(domain.contains(X))):
        raise InputError(
            "The simulator has changed since the stored runs were made, and none of them lies in "
            "this domain, where it could be run again to compare the two. Name a new store."
        )
    for row in rows[np.argsort(-revealing[rows], kind="stable")[:_TRIES]]:
        outcome, where = run(domain.shown(X[[row]])), domain.describe(X[row])
        if isinstance(outcome, str):
            output, gave = np.empty(0), f"fails:\n{outcome}\n"
        else:
            values = ledger.in_order(outcome)
            output = values[0] if len(values) == 1 else values
            gave = f"gives {brief(output)}."
        ledger.keep(Withdrawn(X[row].copy(), np.array(output), "Run again, to compare simulators."))
        if not output.size or not np.isfinite(output).all():
            continue
        if output.size != y.shape[1]:
            gave = f"gives shape {output.shape}, where the runs have {ledger.shape}."
        elif np.isclose(output.reshape(ledger.y.shape[1:]), ledger.y[row], 1e-12, tolerance).all():
            return
        break
    raise InputError(
        f"The stored runs were made by another simulator. Run {row}, at {where}, gave "
        f"{brief(y[row])}, and this one {gave} Name a new store, or `forget` the runs that no "
        "longer hold. If the simulator does not repeat itself exactly, state noise=."
    )
