"""Runs users' verifiers under their time limit, and counts their failures.

A verifier named as `module:name` runs in worker processes, which a time limit can kill. An object
from Python may not survive pickling, so it runs in a thread, and an async one on an event loop.
"""

import asyncio
import ctypes
import inspect
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stratagem.core.problem import Problem
from stratagem.verifiers.base import Verdict
from stratagem.verifiers.custom import CustomVerifier, checked_score, describe_error

logger = logging.getLogger(__name__)

_MOST_WORKERS, _MOST_ASYNC_CALLS = 4, 64


class _Failure(Exception):
    """What a worker process reported, already in words."""


class _OutOfTime(BaseException):
    pass


class VerifierRunner:
    def __init__(self) -> None:
        self.calls, self.failures = 0, Counter[str]()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        # Waiting for a turn does not count against the time limit.
        self._async_turn = asyncio.Semaphore(_MOST_ASYNC_CALLS)
        self._thread_turn = asyncio.Semaphore(1)
        self._worker_turn = asyncio.Semaphore(min(_MOST_WORKERS, os.cpu_count() or 1))
        self._idle: list[subprocess.Popen[bytes]] = []

    def submit(
        self, verifier: CustomVerifier, problem: Problem, response: str, answer: str
    ) -> Future[Verdict]:
        work = self._verdict(verifier, problem, response, answer)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        async def cancel() -> None:
            pending = asyncio.all_tasks() - {asyncio.current_task()}
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

        # An async verifier that blocks has taken the loop with it.
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(cancel(), self._loop).result(5)
        self._loop.call_soon_threadsafe(self._loop.stop)
        while self._idle:
            _kill(self._idle.pop())
        if failed := self.failures.total():
            causes = ", ".join(f"{kind} {count}" for kind, count in self.failures.most_common(5))
            logger.warning(
                "The verifier failed on %d of %d responses: %s.", failed, self.calls, causes
            )

    async def _verdict(
        self, verifier: CustomVerifier, problem: Problem, response: str, answer: str
    ) -> Verdict:
        call = self._in_worker if verifier.importable else self._in_thread
        self.calls += 1
        try:
            score, feedback = await (self._on_loop if verifier.is_async else call)(
                verifier, problem, response
            )
            passed = score >= verifier.pass_score
            return Verdict(answer, "correct" if passed else "wrong", score, feedback=feedback)
        except _OutOfTime:
            late = f"Timeout: no score within {verifier.timeout:g} s. See ::verifier_timeout="
            verdict = Verdict(answer, "timeout", failure=late)
        except Exception as error:
            cause = str(error) if isinstance(error, _Failure) else describe_error(error)
            verdict = Verdict(answer, "error", failure=cause)
        kind = str(verdict.failure).partition(":")[0]
        self.failures[kind] += 1
        if self.failures[kind] == 1:
            logger.warning(
                "The verifier '%s' failed on %s (%s). Such a response is left out of training, and "
                "is not counted as correct.",
                *(verifier.name, problem.place or f"problem {problem.id}", verdict.failure),
            )
        return verdict

    async def _on_loop(self, verifier: CustomVerifier, problem: Problem, response: str) -> Any:
        async with self._async_turn:
            return checked_score(
                await _within(_awaited(verifier.call(problem, response)), verifier.timeout)
            )

    async def _in_thread(self, verifier: CustomVerifier, problem: Problem, response: str) -> Any:
        async with self._thread_turn:
            thread, outcome = _started(verifier.call, problem, response)
            try:
                result = await _within(outcome, verifier.timeout)
            finally:
                if thread.is_alive() and outcome.cancelled():
                    # Ends a loop in Python code, which would take half the processor for good.
                    stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    stop(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_OutOfTime))
        if inspect.isawaitable(result):
            result = await _within(_awaited(result), verifier.timeout)
        return checked_score(result)

    async def _in_worker(self, verifier: CustomVerifier, problem: Problem, response: str) -> Any:
        plain = replace(problem, verifier=None, scorer=None)
        request = pickle.dumps((verifier.name, verifier.timeout, plain, response))
        async with self._worker_turn:
            worker = self._idle.pop() if self._idle else _new_worker()
            try:
                result = await _started(_ask, worker, request, verifier.timeout)[1]
            except BaseException:
                _kill(worker)
                raise
            self._idle.append(worker)
        if isinstance(result, str):
            raise _Failure(result)
        return result


async def _within(work: Any, seconds: float) -> Any:
    """Unlike `asyncio.wait_for`, it tells the limit from a TimeoutError of the verifier's own."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        late = task.cancel()
    if late:
        raise _OutOfTime
    if task.cancelled():
        raise _Failure("CancelledError: it cancelled itself")
    return task.result()


async def _awaited(work: Any) -> Any:
    """An exit would end the event loop, and leave every verdict waiting for good."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise _Failure(describe_error(error)) from None


def _started(function: Any, *arguments: Any) -> tuple[threading.Thread, asyncio.Future[Any]]:
    """A daemon thread, since one from an executor would keep the process from ending."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            kept = isinstance(error, Exception | _OutOfTime) and not isinstance(
                error, StopIteration
            )
            outcome.set_exception(error if kept else _Failure(describe_error(error)))

    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread, asyncio.wrap_future(outcome)


def _new_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "stratagem.verifiers.custom_worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,
    )


def _ask(worker: subprocess.Popen[bytes], request: bytes, timeout: float) -> Any:
    assert worker.stdin and worker.stdout
    started = None
    try:
        worker.stdin.write(request)
        worker.stdin.flush()
        pickle.load(worker.stdout)  # It has loaded the verifier.
        started = time.monotonic()
        return pickle.load(worker.stdout)
    except (OSError, EOFError, ValueError):
        if started and time.monotonic() - started > 0.9 * timeout:
            raise _OutOfTime from None
        raise _Failure("Crash: its process ended") from None


def _kill(worker: subprocess.Popen[bytes]) -> None:
    """With any programs that the verifier started."""
    with suppress(OSError, AttributeError):
        os.killpg(worker.pid, signal.SIGKILL)
    with suppress(OSError), worker:
        worker.kill()
