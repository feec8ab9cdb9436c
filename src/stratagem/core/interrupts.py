"""A time limit on a user's function that has to run in this process."""

import ctypes
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

_SECONDS_BETWEEN_SIGNALS = 0.5


class Interrupted(KeyboardInterrupt):
    """Raised inside a user's function. It passes `except Exception`, and ends an event loop."""


class OutOfTime(Exception):
    """A call has passed its limit. Not a TimeoutError, which the call may raise itself."""


def call_with_limit(
    function: Callable[[], Any], seconds: float, give_up: Future[None] | None = None
) -> Any:
    """Call `function`, and raise `OutOfTime` after `seconds`.

    The main thread makes the call itself, since graders such as Math-Verify set alarms, which
    work only there. Any other waits for a new thread, or until `give_up` is done.
    """
    deadline, outcome = time.monotonic() + seconds, Future[Any]()

    def work() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        _interrupt_after(deadline, work, outcome)
    else:
        (thread := threading.Thread(target=work, daemon=True)).start()
        wait([outcome, give_up or outcome], seconds, FIRST_COMPLETED)
        if not outcome.done():
            interrupt(thread)
    # The function may have caught the interruption, and returned something.
    if not outcome.done() or time.monotonic() > deadline:
        raise OutOfTime
    return outcome.result()


def interrupt(thread: threading.Thread) -> None:
    """End an abandoned thread's Python code, which would else compete for the GIL for good."""
    ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Interrupted)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)


def _interrupt_after(deadline: float, work: Callable[[], None], outcome: Future[Any]) -> None:
    over = threading.Event()

    def expire(*_: object) -> None:
        if time.monotonic() > deadline and not (outcome.done() or over.is_set()):
            raise Interrupted

    def wake() -> None:
        while not over.wait(max(deadline - time.monotonic(), _SECONDS_BETWEEN_SIGNALS)):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)

    # The thread reaches code that waits, and the timer of processor time reaches code that holds
    # the GIL, such as a regular expression. SIGALRM is left to the function.
    before = signal.signal(signal.SIGVTALRM, expire)
    threading.Thread(target=wake, daemon=True).start()
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, *[_SECONDS_BETWEEN_SIGNALS] * 2)
        work()
    finally:
        over.set()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        # By default, a signal that comes late would end the process.
        signal.signal(signal.SIGVTALRM, before or signal.SIG_IGN)
