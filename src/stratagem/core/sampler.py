"""The token generation interface. Methods call it, and the engines implement it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from stratagem.core.errors import StratagemError
from stratagem.core.seeds import fingerprint
from stratagem.core.training import Weights
from stratagem.core.trajectory import UNKNOWN_ID, Role, Span, context_ids


@dataclass(frozen=True, slots=True, kw_only=True)
class SamplingParams:
    """Everything that decides a sample. Nothing is filled in from the checkpoint."""

    max_tokens: int
    seed: int
    temperature: float = 1.0
    """0 is greedy; its log-probabilities are those of temperature 1."""
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    """The token that completes a stop string is kept whole, in ids and text alike."""
    role: Role = field(default="step", compare=False)
    """What the tokens are for. It decides only where they are counted."""
    listener: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
    """Called with each new piece of text, by an engine that can stream."""

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and 0 < self.top_p <= 1 and all(self.stop)):
            raise StratagemError(
                f"Cannot sample with {self}. Use a temperature of 0 or more, a top_p above 0 and "
                "at most 1, and no empty stop string."
            )


def request_key(context: Sequence[Span], params: SamplingParams) -> str:
    """What identifies a request to a sampler that caches: its tokens, or an endpoint's text."""
    ids = context_ids(context)
    texts = [span.text for span in context] if not ids or UNKNOWN_ID in ids else None
    settings = params.max_tokens, params.seed, params.temperature, params.top_p, params.stop
    return fingerprint(texts or ids, settings)


class Sampler(Protocol):
    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        """Continue `context` with one step, capped by the room left in the model's context."""


class Engine(Sampler, Protocol):
    """A sampler as a stage sees it: the embedded engine, vLLM or an endpoint."""

    def update_weights(self, weights: Weights, version: int) -> None:
        """Take the trainer's weights. Later spans carry `version` as their policy version."""

    def release(self) -> None:
        """Free device memory for the trainer, until the next `update_weights`."""

    def token_counts(self) -> dict[str, int]:
        """Running totals, for the step's log."""

    def close(self) -> None: ...


class TrainingEngine(Engine, Protocol):
    """An engine whose requests can be interrupted by a weight update: embedded or vLLM."""

    @property
    def concurrent(self) -> bool:
        """Whether it can sample while the trainer works."""

    @property
    def chunk_tokens(self) -> int | None:
        """The most that one `resume` samples, if the engine cannot be interrupted."""

    @property
    def cache_tokens(self) -> float:
        """With chunks, how many tokens of this rank's requests stay cached between them."""

    async def resume(
        self, context: Sequence[Span], params: SamplingParams, begun: Span | None
    ) -> Span:
        """Like `sample`, but the span may come back unfinished, with `finish` None. Given as
        `begun`, it is continued, and its tokens are the first of the result."""

    def pause(self) -> None:
        """Have the calls of `resume` that are under way return soon."""


@dataclass(slots=True)
class Meter:
    """A sampler that counts the tokens written and read through it, by role."""

    sampler: Sampler
    written: Counter[str] = field(default_factory=Counter)
    read: Counter[str] = field(default_factory=Counter)

    @property
    def tokens(self) -> int:
        return self.written.total()

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        span = await self.sampler.sample(context, params)
        self.written[params.role] += len(span.ids)
        known = span.context_tokens
        self.read[params.role] += len(context_ids(context)) if known is None else known
        return span


@dataclass(slots=True)
class Memo:
    """A sampler that answers a repeated request without sampling it again."""

    sampler: Sampler
    _spans: dict[str, asyncio.Task[Span]] = field(default_factory=dict)

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        decisive = params if params.temperature else replace(params, seed=0, top_p=1.0)
        key = request_key(context, decisive)
        if key not in self._spans:
            self._spans[key] = asyncio.create_task(self.sampler.sample(context, params))
        return await self._spans[key]
