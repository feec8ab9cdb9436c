"""What went amiss in an endpoint's replies: for one sample, for a result, and in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stratagem.core.sampler import Sampler, SamplingParams
from stratagem.core.trajectory import Span


@dataclass(frozen=True, slots=True)
class Watched:
    """A sampler that writes into `notes`. They stay empty while nothing is amiss."""

    sampler: Sampler
    notes: dict[str, Any]

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        span = await self.sampler.sample(context, params)
        # An endpoint reads nothing of a prompt that it refuses.
        refused = span.context_tokens == 0 and not any(each.sampled for each in context)
        found = {"only_reasoning": span.only_reasoning, "left_out": span.left_out}
        self.notes.update(summarize_replies([self.notes, found | {"refused": refused}]))
        return span


def summarize_replies(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    figures = {
        "only_reasoning": sum(sample.get("only_reasoning", 0) for sample in samples),
        "refused": sum(sample.get("refused", 0) for sample in samples),
        "left_out": sorted({name for sample in samples for name in sample.get("left_out", ())}),
    }
    return {key: value for key, value in figures.items() if value}


def remarks(results: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    figures = summarize_replies(results)
    if count := figures.get("only_reasoning"):
        yield (
            f"{count} {'reply' if count == 1 else 'replies'} held only reasoning and no text. "
            "Reasoning counts against the cap, so raise prompt.max_tokens (--max-tokens)."
        )
    if count := figures.get("refused"):
        yield (
            f"The endpoint refused {count} {'prompt' if count == 1 else 'prompts'} as too long or "
            "as against its rules, and each counts as a failure."
        )
    if fields := figures.get("left_out"):
        yield f"The endpoint did not get these fields as they were set: {', '.join(fields)}."
