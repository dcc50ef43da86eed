"""Turn Ctrl-C, or Jupyter's stop button, into a request to stop between two steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupt:
    requested = False


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    """The first interrupt sets ``requested``, so that no update is left half done. A second one raises."""
    interrupt = Interrupt()

    def handle_signal(*_: object) -> None:
        if interrupt.requested:
            raise KeyboardInterrupt
        interrupt.requested = True

    if threading.current_thread() is not threading.main_thread():  # only the main thread gets signals
        yield interrupt
        return
    previous_handler = signal.signal(signal.SIGINT, handle_signal)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, previous_handler)
