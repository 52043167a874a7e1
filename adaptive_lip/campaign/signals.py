"""SIGTERM, which a batch system sends at the end of a job's time, treated as Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def catching_signals(handler: Callable[..., object] = signal.default_int_handler) -> Iterator[None]:
    """Ctrl-C and SIGTERM both call `handler`, which by default raises KeyboardInterrupt.

    It nests: an inner handler takes over from that default. A signal that the user's program
    handles or ignores is left alone, and so are both outside the main thread.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
