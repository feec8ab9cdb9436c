"""The thread in which the model works, so that the server answers while it does."""

import asyncio
import re
import secrets
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.evaluation.config import Setting
from stratagem.runs.solver import Solver
from stratagem.serve.protocol import ApiError, ChatRequest
from stratagem.serve.relay import Relay, Relayed
from stratagem.strategies import STRATEGIES, Attempt
from stratagem.strategies.solution import describe

T = TypeVar("T")

_SHORT_CHARACTERS = 8192


@dataclass(frozen=True, slots=True)
class Limits:
    body_bytes: int
    budget: int
    queue: int
    """Requests under way or waiting."""


@dataclass(frozen=True, slots=True)
class Job:
    attempt: Attempt
    strategy: str
    relay: Relay

    async def run(self) -> dict[str, Any]:
        outcome = await STRATEGIES[self.strategy].write(self.attempt)
        solution = describe(self.attempt, outcome, self.strategy)
        self.relay.finish(solution["response"])
        return solution

    def finish_reason(self, solution: dict[str, Any]) -> str:
        return "length" if solution["truncated"] and not self.relay.stopped else "stop"


class Worker(Solver):
    """Runs requests on a background event loop, with one sampler that batches them."""

    def __init__(self, model: str, limits: Limits, **options: Any) -> None:
        super().__init__(model, **options)
        self.limits, self.default = limits, self._setting(None, None)
        if self.default.budget > limits.budget:
            raise StratagemError(
                "The default budget is above --max-budget. Lower it, or raise that."
            )
        self.tools = self._tools
        scored = self._scores_plans
        self.strategies = [n for n, each in STRATEGIES.items() if scored or not each.needs_scorer]
        name = Path(model).resolve().name if Path(model).is_dir() else model
        self.name = str(self._model.conditions.get("model", name))
        self._long_prompts = ThreadPoolExecutor(1)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, program: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Schedule `program` on the worker's loop. Cancelling the future cancels its sampling."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(program, self._loop))

    async def prepare(self, request: ChatRequest, send: Callable[[str], None]) -> Job:
        try:
            setting, problem = self._requested(request), await self._checked(request)
        except StratagemError as error:
            raise ApiError(400, str(error).removeprefix("Options, ")) from None
        writer, relay = self.tools.writer, Relay(send, request.stops)
        if cap := request.max_completion_tokens or request.max_tokens:
            writer = replace(writer, prompter=writer.prompter.but(max_tokens=cap))
        if not STRATEGIES[setting.strategy].takes_budget:
            writer = replace(writer, sampler=Relayed(writer.sampler, relay))
        seed = secrets.randbits(63) if request.seed is None else request.seed
        attempt = self._attempt(problem, setting, replace(self.tools, writer=writer), seed)
        return Job(attempt, setting.strategy, relay)

    async def _checked(self, request: ChatRequest) -> Problem:
        """A request's problem. Long ones are tokenised in turn, outside the model's thread."""
        if sum(len(message.text) for message in request.messages) > _SHORT_CHARACTERS:
            return await self._loop.run_in_executor(
                self._long_prompts, lambda: self._problem(request.problem())
            )
        return self._problem(request.problem())

    def _requested(self, request: ChatRequest) -> Setting:
        """The setting that a request asks for, in its fields or as model=NAME:STRATEGY@BUDGET."""
        named = re.search(r"(?:^|:)([a-z-]+)(?:@(\d{1,9}))?$", request.model or "")
        if named and named[1] not in STRATEGIES and not named[2]:
            named = None
        strategy = request.strategy or (named[1] if named else self.default.strategy)
        if strategy == "greedy" and request.temperature and not (request.strategy or named):
            strategy = "sample"
        budget = request.budget or (int(named[2]) if named and named[2] else None)
        if budget and budget > self.limits.budget:
            message = f"The budget may be at most {self.limits.budget}. Lower it."
            raise ApiError(400, message, "budget")
        sampling = {"temperature": request.temperature, "top_p": request.top_p}
        setting = self._setting(strategy, budget, **sampling)
        return setting._replace(budget=min(setting.budget, self.limits.budget))
