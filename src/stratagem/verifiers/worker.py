"""A grading process: answers one JSON line with another, under limits that the kernel keeps.

It ends when its input closes, and a limit ends it while it is busy, so it never outlives its
parent for long.
"""

import faulthandler
import json
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import psutil

from stratagem.verifiers.maths.comparison import Algebra, Comparison

# Processor time rather than wall time, so that a busy machine does not change verdicts.
CPU_SECONDS = 1.5
WALL_SECONDS = 10 if sys.platform == "win32" else 120
START_SECONDS = 600
EXTRA_BYTES = 2**30

_SELF_CHECK = [
    (r"\frac{1}{\sqrt{4}}", "0.5", True),
    (r"\sqrt{1}", "2", False),
    (r"(x+1)^{2}", r"x^{2}+2x+\sin^{2}(x)+\cos^{2}(x)", True),
    (r"x \ge 1", r"[1,\infty)", True),
]


class _OutOfTime(BaseException):
    """The CPU timeout. Not an Exception, which sympy and math-verify would swallow."""


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    faulthandler.dump_traceback_later(START_SECONDS, exit=True)
    try:
        algebra = _checked_algebra()
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), file=replies, flush=True)
        return
    faulthandler.cancel_dump_traceback_later()
    print(json.dumps("ready"), file=replies, flush=True)
    for request in map(json.loads, sys.stdin):
        if "scorer" in request:
            # Pickled by the parent process; never read from a file.
            check = partial(_accepts, pickle.loads(bytes.fromhex(request["scorer"])).load())
        else:
            check = partial(Comparison(algebra, request["tolerance"]).holds, request["gold"])
        try:
            with _memory_limit(), _deadline():
                outcome = "correct" if check(request["answer"]) else "wrong"
        except (_OutOfTime, MemoryError, OverflowError):
            outcome = "timeout"
        print(json.dumps(outcome), file=replies, flush=True)


def _checked_algebra() -> Algebra:
    """Load, warm and self-test the algebra: a broken installation would mark every answer wrong."""
    from stratagem.verifiers.maths.algebra import same_maths

    for gold, answer, expected in _SELF_CHECK:
        if Comparison(same_maths, None).holds(gold, answer) != expected:
            raise RuntimeError(f"the self-check misjudged {answer} against {gold}")
    return same_maths


def _accepts(scorer: Callable[[str], float], answer: str) -> bool:
    try:
        return scorer(answer) >= 1
    except MemoryError:
        raise
    except Exception:  # Models write things that no scorer expects.
        return False


@contextmanager
def _memory_limit() -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            import resource

            before = resource.getrlimit(resource.RLIMIT_AS)
            limit = psutil.Process().memory_info().vms + EXTRA_BYTES
            with suppress(ValueError, OSError):  # A lower limit is in force, or macOS has none.
                resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
                stack.callback(resource.setrlimit, resource.RLIMIT_AS, before)
        yield


@contextmanager
def _deadline() -> Iterator[None]:
    faulthandler.dump_traceback_later(WALL_SECONDS, exit=True)
    _set_cpu_timers(CPU_SECONDS)
    try:
        yield
    finally:
        _set_cpu_timers(0)
        faulthandler.cancel_dump_traceback_later()


def _set_cpu_timers(seconds: float) -> None:
    """Set a soft CPU timer, which raises and saves a restart, and a hard one, which kills."""
    if sys.platform != "win32":
        signal.signal(signal.SIGPROF, _interrupt)
        # A parent that ignores this signal, as after `core.interrupts`, passes that on.
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds * 1.25)


def _interrupt(*_: Any) -> None:
    raise _OutOfTime


if __name__ == "__main__":
    main()
