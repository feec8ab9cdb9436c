"""The thread in which the model works, so that the server answers while it does."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stratagem.core.errors import StratagemError
from stratagem.core.plan_tags import knows_plans
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of
from stratagem.core.tools import MALFORMED
from stratagem.evaluation.config import Setting
from stratagem.runs.solver import Solver
from stratagem.serve.protocol import ApiError, ChatRequest, Choice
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
    strategy: str
    attempts: list[tuple[Attempt, Relay]]
    """One for each choice."""

    async def run(self) -> list[Choice]:
        return await all_of(self._write(*each) for each in self.attempts)

    async def _write(self, attempt: Attempt, relay: Relay) -> Choice:
        outcome = await STRATEGIES[self.strategy].write(attempt)
        solution = describe(attempt, outcome, self.strategy)
        text, calls = attempt.writer.find_calls(attempt.decide(outcome)[1])
        # The client gets a call that cannot be parsed as the text that it is.
        if calls and MALFORMED not in calls:
            relay.finish(text)
            return Choice(relay.text, "tool_calls", solution, calls)
        relay.finish(solution["response"])
        finish = "length" if solution["truncated"] and not relay.stopped else "stop"
        return Choice(relay.text, finish, solution)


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

    async def prepare(self, request: ChatRequest, send: Callable[[int, str], None]) -> Job:
        """Check a request. `send` gets each new piece of text, after its choice's index."""
        writer, format = self.tools.writer, self.tools.writer.prompter.format
        cap = request.max_completion_tokens or request.max_tokens or format.max_tokens
        options = format.chat_options | (request.chat_template_kwargs or {})
        try:
            setting, problem = self._requested(request), await self._checked(request)
            prompter = writer.prompter.but(
                max_tokens=min(cap, format.max_tokens), chat_options=options
            )
        except StratagemError as error:
            raise ApiError(400, str(error).removeprefix("Options, ")) from None
        prefill = prompter.begin(problem).response if problem.prefill else ""
        # A plan that is asked for in words has a chat of its own.
        roles = ["step", "execution", "answer", *(["plan"] if knows_plans(prompter) else [])]
        is_one_chain = not STRATEGIES[setting.strategy].takes_budget
        if problem.tools and not (problem.tools.is_runnable or is_one_chain):
            message = "A request with tools takes one chain. Use the strategy greedy or sample."
            raise ApiError(400, message, "strategy")
        # Until a turn has ended, its text may still turn out to be a call.
        streams = is_one_chain and not problem.tools
        seed = secrets.randbits(63) if request.seed is None else request.seed
        attempts = []
        for index in range(request.n or 1):
            relay = Relay(partial(send, index), request.stops, prefill)
            sampler = Relayed(writer.sampler, relay, roles, streams)
            tools = replace(self.tools, writer=replace(writer, sampler=sampler, prompter=prompter))
            own_seed = derive_seed(seed, index) if index else seed
            attempts.append((self._attempt(problem, setting, tools, own_seed), relay))
        return Job(setting.strategy, attempts)

    async def _checked(self, request: ChatRequest) -> Problem:
        """A request's problem. Long ones are tokenised in turn, outside the model's thread."""
        if request.tools or sum(len(each.text) for each in request.messages) > _SHORT_CHARACTERS:
            return await self._loop.run_in_executor(
                self._long_prompts, lambda: self._problem(request.problem())
            )
        return self._problem(request.problem())

    def _requested(self, request: ChatRequest) -> Setting:
        """The setting that a request asks for, in its fields or as model=NAME:STRATEGY@BUDGET."""
        named, budget = self._read_model(request.model or self.name)
        budget = request.budget or budget
        default = "greedy" if request.tools else self.default.strategy
        strategy = request.strategy or named or default
        if strategy == "greedy" and request.temperature and not (request.strategy or named):
            strategy = "sample"
        sampling = {"temperature": request.temperature, "top_p": request.top_p}
        setting = self._setting(strategy, budget, **sampling)
        if not budget:
            setting = setting._replace(budget=min(setting.budget, self.limits.budget))
        if max(setting.budget * (request.n or 1), budget or 0) > self.limits.budget:
            message = f"The budget, times n, may be at most {self.limits.budget}. Lower it."
            raise ApiError(400, message, "budget")
        return setting

    def _read_model(self, model: str) -> tuple[str | None, int | None]:
        """The strategy, perhaps misspelt, and budget in a name. Clients send any name at all."""
        name, _, suffix = model.rpartition(":")
        strategy, at, budget = suffix.partition("@")
        near = get_close_matches(strategy.lower()[:40], STRATEGIES, cutoff=0.85)
        if model == self.name or not (name == self.name or near or budget.isdecimal()):
            return None, None
        if at and not (budget.isdecimal() and len(budget) < 10):
            raise ApiError(400, "Write the model as NAME:STRATEGY@BUDGET, with a number.", "model")
        return strategy, int(budget) if at else None
