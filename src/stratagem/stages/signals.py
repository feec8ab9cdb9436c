"""Defers SIGINT, SIGTERM and a step's errors until all ranks can save a checkpoint and exit."""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.interrupts import Interrupted
from stratagem.core.tasks import run_sync

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.1


class Stopped(Exception):
    """Raised on all ranks when a signal, or an `error`, ends a step before its update."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error


class Stop:
    def __init__(self) -> None:
        self.signal = 0
        self._interruptible = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def agreed(self) -> bool:
        """Whether any rank has received a signal. A collective: call it on all ranks."""
        found = max(ranks.gather(self.signal))
        self.signal = self.signal or found
        return bool(found)

    def run(self, program: Coroutine[Any, Any, T]) -> T:
        """Run `program` until it ends or a signal comes: sampling can outlast a grace period."""

        async def watched() -> Any:
            task = asyncio.ensure_future(program)
            while not (task.done() or self.signal):
                await asyncio.wait([task], timeout=_SECONDS_BETWEEN_LOOKS)
            return task.result() if task.done() else None

        return self._together(lambda: run_sync(watched()))

    def call(self, function: Callable[[], None]) -> None:
        """Call a user's `function`, which a signal interrupts: it may never return."""

        def interruptibly() -> None:
            with suppress(Interrupted):
                try:
                    self._interruptible = True
                    if not self.signal:
                        function()
                finally:
                    self._interruptible = False

        self._together(interruptibly)

    def leave(self) -> NoReturn:
        raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def _together(self, work: Callable[[], Any]) -> Any:
        """Do `work`, and raise `Stopped` on all ranks if any has failed or has had a signal."""
        result, failure = None, None
        try:
            result = work()
        except Exception as error:
            failure = error
        except SystemExit as error:
            failure = StratagemError(f"The method called sys.exit({error.code!r}). Take that out.")
        said = [text for text in ranks.gather(failure and (str(failure) or repr(failure))) if text]
        if self.agreed() or said:
            raise Stopped(failure or (StratagemError(said[0]) if said else None))
        return result

    def _note(self, number: int, _: object) -> None:
        # A launcher passes on a signal that its ranks may also get directly.
        if self.signal and number == signal.SIGINT and ranks.size() == 1:
            raise KeyboardInterrupt
        self.signal = number
        # Unbuffered, as the signal may have arrived in the middle of a print.
        os.write(2, b"" if ranks.rank() else b"Saving a checkpoint before stopping.\n")
        if self._interruptible:
            raise Interrupted
