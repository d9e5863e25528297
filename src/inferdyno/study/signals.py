"""Signals while a study runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from inferdyno.targets.process_tree import impatient


@contextmanager
def interrupted_once() -> Iterator[None]:
    """The first Ctrl-C, SIGTERM or hang-up raises KeyboardInterrupt. Later ones only hurry.

    Left alone, SIGTERM would end this process and not its engine, and a second Ctrl-C could
    break into the code that stops it.
    """
    interrupted = False

    def handle(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            impatient.set()
            return
        interrupted = True
        raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if in_main_thread else ()
    usual = (signal.SIG_DFL, signal.default_int_handler)
    before = {n: signal.signal(n, handle) for n in numbers if signal.getsignal(n) in usual}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        impatient.clear()
