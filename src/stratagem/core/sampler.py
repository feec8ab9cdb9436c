"""What every sampler offers to methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stratagem.core.errors import StratagemError
from stratagem.core.trajectory import Span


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

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and 0 < self.top_p <= 1 and all(self.stop)):
            raise StratagemError(
                f"Cannot sample with {self}. Use a temperature of 0 or more, a top_p above 0 and "
                "at most 1, and no empty stop string."
            )


class Sampler(Protocol):
    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        """Continue `context` with one step, capped by the room left in the model's context."""
        ...


@dataclass(slots=True)
class Meter:
    """A sampler that counts the tokens sampled through it."""

    sampler: Sampler
    tokens: int = 0

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        span = await self.sampler.sample(context, params)
        self.tokens += len(span.ids)
        return span
