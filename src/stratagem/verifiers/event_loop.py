"""The event loop of async verifiers. They share one, as their clients and semaphores need."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Any

from stratagem.core.interrupts import OutOfTime, interrupt

_SECONDS_BETWEEN_LOOKS = 0.05


@dataclass(eq=False)
class _Call:
    start: float
    deadline: float


_CALL = ContextVar[_Call | None]("call", default=None)


class Abandoned(Exception):
    """The loop has ended before the call did, through no fault of this call."""


class TimedLoop(asyncio.SelectorEventLoop):
    """Runs in its own thread. While one call blocks it, the clocks of the others stand still."""

    def __init__(self) -> None:
        super().__init__()
        self.ended = Future[None]()
        self._calls: set[_Call] = set()
        self._holder: _Call | None = None
        self._host = threading.Thread(target=self._serve, daemon=True)
        self._host.start()

    def run(self, start: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        """Wait for `start()`, from another thread. A call that blocks past its limit ends the
        loop, since nothing else can run on it."""
        call = _Call(monotonic(), monotonic() + seconds)

        async def timed() -> Any:
            _CALL.set(call)
            await asyncio.sleep(0)  # The next step is the first that is known as this call's.
            result = await start()
            if monotonic() > call.deadline:
                raise OutOfTime
            return result

        self._calls.add(call)
        outcome = asyncio.run_coroutine_threadsafe(timed(), self)
        try:
            while not (outcome.done() or self.ended.done()):
                now, holder = monotonic(), self._holder
                if now > call.deadline and (holder is call or holder not in self._calls):
                    outcome.cancel()
                    if holder:
                        self.end()
                    raise OutOfTime
                pause = max(call.deadline - now, _SECONDS_BETWEEN_LOOKS)
                wait([outcome, self.ended], pause, FIRST_COMPLETED)
        finally:
            self._calls.discard(call)
        if self.ended.done():
            raise Abandoned
        return outcome.result()

    def end(self) -> None:
        """Cancel all calls, and interrupt one that blocks."""
        with suppress(InvalidStateError):
            self.ended.set_result(None)
            if self._holder:
                interrupt(self._host)

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return super().call_soon(self._step, callback, args, context=context)

    def _step(self, callback: Callable[..., object], args: Any) -> None:
        self._holder, start = _CALL.get(), monotonic()
        try:
            # The task has kept the exit as its error. Raised here, it would end the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                callback(*args)
        finally:
            for call in self._calls - {self._holder}:
                call.deadline += monotonic() - max(start, call.start)
            self._holder = None

    def _serve(self) -> None:
        async def until_ended() -> None:
            await asyncio.wrap_future(self.ended)

        with suppress(KeyboardInterrupt), asyncio.Runner(loop_factory=lambda: self) as runner:
            runner.run(until_ended())
