"""Running async methods from ordinary code."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# The embedded engine decodes at most one token in each turn of the event loop.
_TURNS_OF_OVERLAP = 64
_in_lockstep = WeakSet[asyncio.AbstractEventLoop]()


def run_sync(program: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also inside a running loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside_loop(program)
    return asyncio.run(program)


def _run_beside_loop(program: Coroutine[Any, Any, T]) -> T:
    loop = asyncio.new_event_loop()
    task = loop.create_task(program)

    async def finish() -> T:
        return await task

    def work() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(finish())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(work).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Keep `at_once` items under way, so that memory does not grow with their number."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await all_of(worker() for _ in range(at_once))


def shared(program: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
    """Wrap `program` to run once: the first caller starts it, and all get its result."""
    return cache(lambda: asyncio.ensure_future(program()))


async def all_of(programs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but a failure ends the others, so that they spend no more tokens."""
    tasks = [asyncio.ensure_future(program) for program in programs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def require_lockstep() -> None:
    """Say that the running loop's results depend on the order of its events, as batches do."""
    _in_lockstep.add(asyncio.get_running_loop())


async def rejoin(work: Future[T], seconds: float) -> bool:
    """Wait for another thread's work; False if it takes too long. In lockstep, the loop goes on for
    a fixed number of turns and then blocks, so that the work's speed changes no result."""
    if asyncio.get_running_loop() not in _in_lockstep:
        # Its error is the caller's to read from `work`.
        with suppress(Exception):
            await asyncio.wait_for(asyncio.wrap_future(work), seconds)
        return work.done() and not work.cancelled()
    for _ in range(_TURNS_OF_OVERLAP):
        await asyncio.sleep(0)
    return bool(wait([work], seconds).done)
