"""The check that a weight sync reached vLLM.

Each engine continues a fixed prompt, through the same prefix cache as a rollout, and the trainer's
log-probabilities of the reply must match. Rounding can hide one small update, so the engine's
reply must also change once the trainer's log-probabilities of it do.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.sampler import SamplingParams
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span

logger = logging.getLogger(__name__)

Logprobs = Callable[[Sequence[TrainingSample]], list[list[float]]]
Sample = Callable[[Sequence[Span], SamplingParams, int], Awaitable[Span]]
"""Samples from the engine with the given number."""

# Random tokens and a high temperature leave the model unsure, where a change shows most.
_PROMPT_TOKENS = 160
_PARAMS = SamplingParams(max_tokens=24, seed=1, temperature=1.5)
# Mean absolute gaps in log-probability.
_LARGEST_NOISE, _LEAST_TOLERANCE, _TIMES_THE_NOISE, _NOTICEABLE = 0.15, 0.02, 5, 1e-3


@dataclass(frozen=True, slots=True)
class _Reply:
    span: Span
    scores: list[float]
    """The trainer's log-probabilities, when the engine first gave this reply."""


class WeightSyncCheck:
    def __init__(self, sample: Sample, urls: Sequence[str], vocabulary: int, context: int) -> None:
        self.sample, self.urls = sample, urls
        # The middle of a vocabulary holds ordinary tokens, with no special ones.
        middle = range(vocabulary // 4, vocabulary // 2)
        ids = Random(0).choices(middle, k=min(_PROMPT_TOKENS, context // 2))
        self.prompt = Span(role="prompt", ids=tuple(ids))
        self._replies: list[_Reply] = []
        self._suspicious = math.inf
        self._tolerance, self._noticeable = _LARGEST_NOISE, _NOTICEABLE

    def check(self, logprobs: Logprobs) -> None:
        spans = ranks.on_rank_zero(self._ask) if self.urls else self._ask()
        scores = logprobs([TrainingSample.of((self.prompt, span)) for span in spans])
        replies = list(map(_Reply, spans, scores))
        gaps = [_gap(reply.span.logprobs or (), reply.scores) for reply in replies]
        for engine, gap in enumerate(gaps):
            if not gap <= self._tolerance:
                raise self._stale(engine, f"its log-probabilities are {gap:.2g} from ours")
        for engine, old in enumerate(self._replies):
            if old.span == spans[engine]:
                if _gap(old.scores, scores[engine]) > self._noticeable:
                    raise self._stale(engine, "the weights changed and its reply did not")
                replies[engine] = old
        if max(gaps) > self._suspicious:
            logger.warning(
                "vLLM's log-probabilities have drifted to %.1g from ours, so a part of its weights "
                "may be stale. A CPU server does not reload a last layer that is tied to the "
                "embedding; there, use LoRA adapters or vLLM inside the process.",
                max(gaps),
            )
            self._suspicious = math.inf
        if not self._replies:
            self._suspicious = 1e-4 + 20 * max(gaps)
            self._tolerance = max(_LEAST_TOLERANCE, _TIMES_THE_NOISE * max(gaps))
            # An engine that computes in fp32 shows far smaller changes.
            self._noticeable = min(_NOTICEABLE, 1e-5 + _TIMES_THE_NOISE * max(gaps))
        self._replies = replies

    def _ask(self) -> list[Span]:
        async def ask(engine: int) -> Span:
            span = await self.sample([self.prompt], _PARAMS, engine)
            for seed in range(2, 10):
                if len(span.ids) < _PARAMS.max_tokens // 2:
                    params = replace(_PARAMS, seed=seed)
                    span = await self.sample([self.prompt], params, engine)
            return span

        return run_sync(all_of(map(ask, range(len(self.urls) or 1))))

    def _stale(self, engine: int, evidence: str) -> StratagemError:
        who = f"The vLLM server at {self.urls[engine]}" if self.urls else "vLLM"
        return StratagemError(
            f"{who} does not hold this run's weights, or its cache is stale: {evidence}. Give each "
            "run a server of its own, started on this model with --logprobs-mode "
            "processed_logprobs. Then run the same command to resume."
        )


def _gap(first: Sequence[float], second: Sequence[float]) -> float:
    return fmean(abs(a - b) for a, b in zip(first, second, strict=True)) if first else 0.0
