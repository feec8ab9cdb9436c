"""Where verdicts are worked out: worker processes, threads and an event loop, started on demand.

The processes are not those of `multiprocessing`, or of a pool built on it: these run the user's
script again, or else fork a process that holds a GPU.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

import cloudpickle

from stratagem.core.errors import StratagemError
from stratagem.core.interrupts import OutOfTime
from stratagem.verifiers.base import Verdict
from stratagem.verifiers.event_loop import Abandoned, TimedLoop
from stratagem.verifiers.failures import Failure

logger = logging.getLogger(__name__)

_MOST_WORKERS, _MOST_ASYNC_CALLS, _CACHED_CHECKS = 4, 64, 50_000

Loader = Callable[[], Callable[..., Any]]
"""Gives the function that a worker is to call. No limit counts its imports and set-up."""


class Pool:
    def __init__(self) -> None:
        # Waiting for a turn does not count against a time limit.
        self.process_calls = ThreadPoolExecutor(min(_MOST_WORKERS, os.cpu_count() or 1))
        self.thread_calls = ThreadPoolExecutor(1)
        self.async_calls = ThreadPoolExecutor(_MOST_ASYNC_CALLS)
        self.cached_check = lru_cache(_CACHED_CHECKS)(self.check)
        self.closed = Future[None]()
        self.calls, self.failures = 0, Counter[str]()
        """Of users' verifiers."""
        self._lock = threading.Lock()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._workers: set[subprocess.Popen[bytes]] = set()
        self._loop: TimedLoop | None = None
        self._warn_once = lru_cache(logger.warning)

    def check(self, answer: str, load: Loader, *arguments: Any) -> Future[Verdict]:
        """Have a worker decide whether `answer` is right, in bounded processor time and memory."""

        def decide() -> Verdict:
            try:
                return Verdict(answer, "correct" if self.call(load, arguments) else "wrong")
            except OutOfTime:
                return Verdict(answer, "timeout")
            except Failure as failure:  # Models write things that no scorer expects.
                self._warn_once("An answer is wrong, as its check failed (%s).", failure.cause)
                return Verdict(answer, "wrong")

        return self.process_calls.submit(decide)

    def call(self, load: Loader, arguments: tuple[Any, ...], seconds: float | None = None) -> Any:
        """Wait for `load()(*arguments)` in a worker: for `seconds`, or else under its bounds."""
        try:
            request = cloudpickle.dumps((load, arguments, seconds))
        except (TypeError, pickle.PicklingError) as error:
            raise StratagemError(
                f"A problem cannot be sent to a worker process: {error}. Give its scorer or "
                "verifier as an object: load_problems(rows, verifier=f)."
            ) from error
        (worker, is_new), started = self._take_worker(), None
        assert worker.stdin and worker.stdout
        try:
            pickle.dump(request, worker.stdin)
            worker.stdin.flush()
            if not (refusal := pickle.load(worker.stdout)):
                started = time.monotonic()
                result = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._discard(worker)
            if self.closed.done():
                raise CancelledError from None
            if not (started or is_new):  # It had died while it was idle.
                return self.call(load, arguments, seconds)
            if not started:
                raise StratagemError("The grader cannot start: its process ended.") from None
            is_late = time.monotonic() - started > 0.9 * (seconds or 0)
            raise OutOfTime if is_late else Failure("Crash: its process ended") from None
        self._idle.append(worker)
        if refusal:
            raise StratagemError(f"The grader cannot start: {refusal}")
        if isinstance(result, Exception):
            raise result
        return result

    def call_async(self, start: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        """Wait for `start()` on the shared loop. It starts anew if another call jams the loop."""
        while True:
            with self._lock:
                if self.closed.done():
                    raise CancelledError
                if not self._loop or self._loop.ended.done():
                    self._loop = TimedLoop()
                loop = self._loop
            with suppress(Abandoned):
                return loop.run(start, seconds)

    def close(self) -> None:
        queues = (self.process_calls, self.thread_calls, self.async_calls)
        for queue in queues:
            queue.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self.closed.set_result(None)
            for worker in self._workers:
                _kill(worker)
        if self._loop:
            self._loop.end()
        for queue in queues:
            queue.shutdown()
        for worker in list(self._workers):
            self._discard(worker)

    def _take_worker(self) -> tuple[subprocess.Popen[bytes], bool]:
        """A worker, and whether it is new."""
        with self._lock:
            if self.closed.done():
                raise CancelledError
            if self._idle:
                return self._idle.pop(), False
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "stratagem.verifiers.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
            self._workers.add(worker)
            return worker, True

    def _discard(self, worker: subprocess.Popen[bytes]) -> None:
        with self._lock, suppress(OSError), worker:
            self._workers.discard(worker)
            _kill(worker)


def _kill(worker: subprocess.Popen[bytes]) -> None:
    """Kill a worker with the programs that it has started, unless its id is no longer its own."""
    if worker.returncode is None and sys.platform != "win32":
        with suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
    worker.kill()
