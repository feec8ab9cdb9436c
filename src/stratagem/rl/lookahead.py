"""Asynchronous RL: sampling runs on into later steps' problems, and resumes after each update.

A coroutine cannot be stored in a checkpoint, so a rollout in flight is kept as the spans that it
has sampled. After an update its method runs again from the start, gets those spans back at once,
and goes on where it was. A run that is never interrupted does the same, so resuming is exact.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from stratagem.core.sampler import SamplingParams, TrainingEngine, request_key
from stratagem.core.trajectory import Span
from stratagem.rl.admission import Admission

T = TypeVar("T")


class Place(NamedTuple):
    """A group's step, and its index in that step's batch."""

    step: int
    slot: int


Programs = Mapping[Place, Callable[[], Awaitable[Any]]]
"""For each group, the function that samples its rollouts."""


@dataclass(slots=True)
class _Replay:
    """The spans that one run of a group's program can reuse, and the requests it has made."""

    spans: dict[str, Span]
    step: int
    ahead: bool
    asked: Counter[str] = field(default_factory=Counter)


_replay: ContextVar[_Replay | None] = ContextVar("replay", default=None)


class Lookahead:
    """A sampler that keeps each group's spans, finished or not, until the group is trained on.
    Requests from outside a group go straight to the engine."""

    def __init__(self, engine: TrainingEngine) -> None:
        self.engine, self._cache_tokens = engine, engine.cache_tokens
        self.discarded_tokens = 0
        """Sampled ahead for requests that the method did not make again."""
        self._spans: dict[Place, dict[str, Span]] = {}

    @property
    def tokens(self) -> int:
        """How many tokens have been sampled for later steps."""
        return sum(len(span.ids) for spans in self._spans.values() for span in spans.values())

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        if not (replay := _replay.get()):
            return await self.engine.sample(context, params)
        request = request_key(context, params)
        key = f"{request}-{replay.asked[request]}"
        replay.asked[request] += 1
        span = replay.spans.get(key)
        own = sum(len(each.ids) for each in context[1:])
        with self._admission.ticket(replay.step, context[0].ids) as ticket:
            while not (span and span.finish):
                if replay.ahead:
                    await self._running.wait()
                if chunk := self.engine.chunk_tokens:
                    done = len(span.ids) if span else 0
                    await self._admission.reserve(
                        ticket, own + min(done + chunk, params.max_tokens)
                    )
                if replay.ahead:
                    # Sampling may have been paused meanwhile.
                    await self._running.wait()
                else:
                    self._running.set()
                span = await self._resume(context, params, span)
                replay.spans[key] = span
        return span

    async def write(self, place: Place, program: Callable[[], Awaitable[T]]) -> T:
        """Run the program of a group of this step, from what has been sampled for it."""
        replay = _Replay(self._spans.pop(place, {}), place.step, ahead=False)
        written = await _run_as_group(replay, program)
        self.discarded_tokens += sum(
            len(span.ids)
            for key, span in replay.spans.items()
            # A PCC count is asked for once, and then remembered.
            if key.partition("-")[0] not in replay.asked and span.role != "count"
        )
        return written

    async def run_with_prefetch(
        self, work: Awaitable[T], later: Programs, at_once: bool = False
    ) -> T:
        """Await `work`, and sample for `later` groups until it ends. Unless `at_once`, they wait
        for its first request, so that they queue behind it and never run alone."""
        self._running, self._idle, self._busy = asyncio.Event(), asyncio.Event(), 0
        self._idle.set()
        self._admission = Admission(self._cache_tokens)
        if at_once:
            self._running.set()
        tasks = [
            asyncio.ensure_future(
                _run_as_group(_Replay(self._spans.setdefault(at, {}), at.step, True), program)
            )
            for at, program in later.items()
        ]
        try:
            result = await work
            self._running.clear()
            # A task that has just been woken sends its request in the next turn of the loop.
            await asyncio.sleep(0)
            self.engine.pause()
            await self._idle.wait()
            for task in tasks:
                if task.done():
                    task.result()
            return result
        finally:
            for task in tasks:
                task.cancel()

    @contextmanager
    def in_background(self, later: Programs) -> Iterator[None]:
        """Sample for `later` groups in a thread while the block runs, if the engine can."""
        if not (later and self.engine.concurrent):
            yield
            return
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        async def sample() -> None:
            await self.run_with_prefetch(asyncio.wrap_future(ended), later, at_once=True)

        with ThreadPoolExecutor(1, "lookahead") as thread:
            sampling = thread.submit(lambda: asyncio.run(sample()))
            try:
                yield
            finally:
                ended.set_result(None)
            sampling.result()

    def state(self) -> list[dict[str, Any]]:
        return [
            {**place._asdict(), "key": key, "span": span.record(exact=True)}
            for place, spans in self._spans.items()
            for key, span in spans.items()
        ]

    def restore(self, state: Sequence[Mapping[str, Any]], slots: Collection[int]) -> None:
        """Load the spans of this rank's `slots` from all ranks' states."""
        self._spans = {}
        for each in (each for each in state if each["slot"] in slots):
            spans = self._spans.setdefault(Place(each["step"], each["slot"]), {})
            spans[each["key"]] = Span.from_record(each["span"])

    async def _resume(
        self, context: Sequence[Span], params: SamplingParams, begun: Span | None
    ) -> Span:
        self._busy += 1
        self._idle.clear()
        try:
            span = await self.engine.resume(context, params, begun)
        finally:
            self._busy -= 1
            if not self._busy:
                self._idle.set()
        older = begun.token_versions if begun else ()
        versions = (*older, *span.versions[len(older) :])
        oldest = next(iter(versions), None)
        return replace(span, role=params.role, token_versions=versions, policy_version=oldest)


async def _run_as_group(replay: _Replay, program: Callable[[], Awaitable[T]]) -> T:
    """Run `program` so that its requests, and those of the tasks it starts, are the group's."""
    before = _replay.set(replay)
    try:
        return await program()
    finally:
        _replay.reset(before)
