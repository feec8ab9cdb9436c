"""A worker process: pickled calls in, results out, under limits that end it if they must."""

import faulthandler
import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import psutil

from stratagem.core.interrupts import Interrupted, OutOfTime
from stratagem.verifiers.failures import as_failure

# Processor time rather than wall time, so that a busy machine does not change verdicts.
CPU_SECONDS = 1.5
WALL_SECONDS = 10 if sys.platform == "win32" else 120
START_SECONDS = 600
EXTRA_BYTES = 2**30


def main() -> None:
    # A verifier that prints, or a program that it starts, must not touch the pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = Path(os.devnull).open("r+b")  # noqa: SIM115
    os.dup2(nowhere.fileno(), 0)
    os.dup2(2, 1)
    if sys.platform != "win32":
        # A forked child that kept the pipe open would hide this process's end from its parent.
        os.register_at_fork(after_in_child=lambda: os.dup2(nowhere.fileno(), replies.fileno()))
        threading.Thread(target=_end_with_parent, args=[requests.fileno()], daemon=True).start()

    def send(value: Any) -> None:
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        pickle.dump(value, replies)
        replies.flush()

    with suppress(EOFError, BrokenPipeError):
        while request := pickle.load(requests):
            # A thread in C, so it also ends code that holds the GIL, and after the parent has died.
            faulthandler.dump_traceback_later(START_SECONDS, exit=True, file=nowhere)
            try:
                load, arguments, seconds = pickle.loads(request)
                function = load()
            except Exception as error:
                send(f"{type(error).__name__}: {error}")
                continue
            send(None)
            faulthandler.dump_traceback_later(seconds or WALL_SECONDS, exit=True, file=nowhere)
            try:
                with nullcontext() if seconds else _bounds():
                    result = function(*arguments)
            except BaseException as error:
                result = error if isinstance(error, OutOfTime) else as_failure(error)
            send(result)


@contextmanager
def _bounds() -> Iterator[None]:
    """Bound memory and processor time. The soft timer saves a restart, and the hard one kills."""
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(StringIO()))  # The parser's remarks on each answer.
        if sys.platform != "win32":
            import resource

            before = resource.getrlimit(resource.RLIMIT_AS)
            limit = psutil.Process().memory_info().vms + EXTRA_BYTES
            with suppress(ValueError, OSError):  # A lower limit is in force, or macOS has none.
                resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
                stack.callback(resource.setrlimit, resource.RLIMIT_AS, before)
            signal.signal(signal.SIGPROF, _interrupt)
            # A parent that ignores this signal, as after `core.interrupts`, passes that on.
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
            for timer, factor in ((signal.ITIMER_PROF, 1), (signal.ITIMER_VIRTUAL, 1.25)):
                signal.setitimer(timer, CPU_SECONDS * factor)
                stack.callback(signal.setitimer, timer, 0)
        try:
            yield
        except (Interrupted, MemoryError, OverflowError):
            raise OutOfTime from None


def _interrupt(*_: object) -> None:
    raise Interrupted


def _end_with_parent(pipe: int) -> None:
    """A parent that is killed cannot end the programs that a verifier has started."""
    hang_up = select.poll()
    hang_up.register(pipe, select.POLLHUP)
    hang_up.poll()
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
