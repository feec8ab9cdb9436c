"""Interrupting a user's function. It stays in the main thread, where it may use signals itself."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_TICKS = 0.5


class Interrupted(KeyboardInterrupt):
    """Raised inside a user's function. It passes `except Exception`, and ends an event loop."""


@contextmanager
def ticking(tick: Callable[[], None]) -> Iterator[None]:
    """Call `tick` every half second or so from within the block's code, which it may end by raising
    `Interrupted`. Outside the main thread and on Windows, it is never called."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not hasattr(signal, "setitimer"):
        yield
        return
    over = threading.Event()

    def wake() -> None:
        while not over.wait(_SECONDS_BETWEEN_TICKS):
            signal.pthread_kill(main.ident or 0, signal.SIGVTALRM)

    # Not SIGALRM, which graders such as Math-Verify use. The thread reaches code that waits, and
    # the timer of processor time reaches code that holds the GIL, such as a regular expression.
    before = signal.signal(signal.SIGVTALRM, lambda *_: None if over.is_set() else tick())
    waker = threading.Thread(target=wake, daemon=True)
    waker.start()
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_BETWEEN_TICKS, _SECONDS_BETWEEN_TICKS)
        yield
    finally:
        over.set()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        waker.join()
        # By default, a tick that comes late would end the process.
        signal.signal(signal.SIGVTALRM, before or signal.SIG_IGN)
