"""The base of both vLLM engines. Requests hold token ids and state every sampling field."""

import logging
import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from uuid import uuid4

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.images import Images
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import SamplingParams
from stratagem.core.seeds import derive_seed
from stratagem.core.training import Weights
from stratagem.core.trajectory import Finish, Span, context_ids
from stratagem.engines.vllm.sync_check import Logprobs, WeightSyncCheck

logger = logging.getLogger(__name__)


class Completion(NamedTuple):
    ids: Sequence[int]
    logprobs: Sequence[float]
    finish_reason: str | None
    """None if it was paused."""
    prompt: Sequence[int] | None = None
    """As the engine expanded it around the images."""


class VllmEngine(ABC):
    engines = 1
    chunk_tokens: int | None = None
    cache_tokens = math.inf
    urls: Sequence[str] = ()
    """The servers' URLs, which all ranks share. Empty for an engine inside the process."""
    scratch: Path | None = None
    """Set for training: where weights are written if they travel as files."""
    last_loaded: ClassVar[str] = ""
    """The cache salt of the object in this process that last loaded weights into vLLM."""

    def __init__(self, prompter: Prompter, context_length: int) -> None:
        self.prompter = prompter
        self.context_length = min(prompter.context_length, context_length)
        self.sampled_tokens = 0
        self.version: int | None = None
        self._warned = False
        self._check = WeightSyncCheck(
            self.sample, self.urls, prompter.vocabulary, self.context_length
        )
        self._logprobs: Logprobs | None = None
        self.forget_cache()

    async def sample(
        self,
        context: Sequence[Span],
        params: SamplingParams,
        engine: int | None = None,
        pausable: bool = False,
    ) -> Span:
        prompt = context_ids(context)
        room = min(params.max_tokens, self.context_length - len(prompt))
        if room < min(params.max_tokens, self.prompter.context_length - len(prompt)):
            self._warn_of_context()
        completion = Completion((), (), "length")
        if room > 0:
            # The rollouts of a group go to one engine, which then computes their prompt once.
            chosen = hash(context[0].ids) % self.engines if engine is None else engine
            images = context[0].images
            sent = (*images.bare_ids, *prompt[len(context[0].ids) :]) if images else prompt
            fields = self._fields(params, room)
            completion = await self.complete(chosen, sent, fields, images, pausable)
            if images and completion.ids and tuple(completion.prompt or ()) != prompt:
                raise StratagemError(
                    f"vLLM made {len(completion.prompt or ())} tokens of a prompt with images, and "
                    f"not the {len(prompt)} that are trained on. Give a server the values of "
                    "prompt.image_options as --mm-processor-kwargs."
                )
        self.sampled_tokens += len(completion.ids)
        return self._span(prompt, completion, params)

    @property
    def concurrent(self) -> bool:
        """Only servers: inside the process, vLLM and the trainer take turns on one device."""
        return bool(self.urls)

    async def resume(
        self, context: Sequence[Span], params: SamplingParams, begun: Span | None
    ) -> Span:
        """Sample on, until a pause or a chunk's end. Weights change only between calls."""
        done = len(begun.ids) if begun else 0
        seed = derive_seed(params.seed, done) if done else params.seed
        left = params.max_tokens - done
        part = replace(params, max_tokens=min(left, self.chunk_tokens or left), seed=seed)
        span = await self.sample([*context, begun] if begun else context, part, pausable=True)
        if span.finish == "length" and len(span.ids) == part.max_tokens < left:
            span = replace(span, finish=None)
        return self._joined(context, params, begun, span) if begun else span

    def pause(self) -> None:  # noqa: B027
        """With chunks there is nothing to do, as they are short."""

    def update_weights(self, weights: Weights, version: int) -> None:
        assert self.scratch
        self.update(weights, self.scratch)
        self.version = version
        self.verify(weights.logprobs)

    def verify(self, logprobs: Logprobs) -> None:
        """Fail unless vLLM agrees with `logprobs`, which come from our own copy of the weights."""
        self._logprobs, sampled = logprobs, self.sampled_tokens
        self._check.check(logprobs)
        self.sampled_tokens = sampled

    def release(self) -> None:
        # A server may have been restarted, or given other weights, while it sampled.
        if self._logprobs:
            self.verify(self._logprobs)
        self.sleep()

    def token_counts(self) -> dict[str, int]:
        return {"sampled": self.sampled_tokens}

    def close(self) -> None:
        self.sleep()
        if self.scratch and not ranks.rank():
            shutil.rmtree(self.scratch, ignore_errors=True)

    def forget_cache(self) -> None:
        """Invalidate the prefix cache by a new salt, as vLLM's reset can fail and answer 200."""
        self.salt = VllmEngine.last_loaded = uuid4().hex

    @abstractmethod
    async def complete(
        self,
        engine: int,
        prompt: Sequence[int],
        fields: dict[str, Any],
        images: Images | None,
        pausable: bool,
    ) -> Completion: ...

    @abstractmethod
    def load(self, model: str) -> None:
        """Take the weights of a model folder or hub id."""

    @abstractmethod
    def update(self, weights: Weights, scratch: Path) -> None:
        """Take the trainer's weights, by way of `scratch` if they travel as files."""

    def sleep(self) -> None:  # noqa: B027
        """Free the device until the next `load` or `update`."""

    def _joined(
        self, context: Sequence[Span], params: SamplingParams, begun: Span, chunk: Span
    ) -> Span:
        """One span of both, which ends at a stop string that lies across them: vLLM missed it."""
        prompt, ids, finish = context_ids(context), (*begun.ids, *chunk.ids), chunk.finish
        # A token holds a byte or more.
        window = max((len(stop.encode()) + 1 for stop in params.stop), default=0)
        start = max(len(begun.ids) - window, 0)
        for end in range(len(begun.ids) + 1, min(len(begun.ids) + window, len(ids)) + 1):
            tail = self.prompter.decode(ids[start:end], after=(*prompt, *ids[:start]))
            if any(stop in tail for stop in params.stop):
                ids, finish = ids[:end], "stop"
                break
        logprobs = (*(begun.logprobs or ()), *(chunk.logprobs or ()))
        reason = "stop" if finish in ("stop", "eos") else "length"
        span = self._span(prompt, Completion(ids, logprobs, reason), params)
        return span if finish else replace(span, finish=None)

    def _warn_of_context(self) -> None:
        if not self._warned:
            logger.warning(
                "vLLM's context of %d tokens, less than the model's, leaves some rollouts too "
                "little room. Raise engine.vllm.context, or a server's --max-model-len.",
                self.context_length,
            )
        self._warned = True

    def _fields(self, params: SamplingParams, max_tokens: int) -> dict[str, Any]:
        """Every sampling field, as vLLM fills any left out from generation_config.json."""
        return {
            "n": 1,
            "max_tokens": max_tokens,
            "min_tokens": 0,
            "seed": params.seed % 2**63,
            "temperature": params.temperature,
            "top_p": params.top_p,
            "top_k": -1,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "watermarking": False,
            "stop": list(params.stop),
            "stop_token_ids": sorted(self.prompter.eos_ids),
            "ignore_eos": True,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            "logprobs": 0,
        }

    def _span(self, prompt: Sequence[int], found: Completion, params: SamplingParams) -> Span:
        ids = tuple(found.ids)
        finish: Finish | None = None
        if found.finish_reason:
            finish = "length" if found.finish_reason == "length" else "stop"
        # vLLM can draw an id that only pads the embedding, which has no text and cannot be scored.
        # An image's placeholder without an image would fail the next request.
        processor, vocabulary = self.prompter.image_processor, self.prompter.vocabulary
        barred = processor.placeholder_ids if processor else ()
        if unknown := [n for n, token in enumerate(ids) if token >= vocabulary or token in barred]:
            ids, finish = ids[: unknown[0]], "length"
        elif ids and ids[-1] in self.prompter.eos_ids:
            finish = "eos"
        logprobs = tuple(found.logprobs[: len(ids)])
        return Span(
            role="step",
            ids=ids,
            text=self.prompter.decode(ids[:-1] if finish == "eos" else ids, after=prompt),
            weight=1.0,
            logprobs=logprobs,
            temperature=params.temperature,
            # Only the drawn tokens' probabilities are known; their surprisal estimates the entropy.
            entropy=-sum(logprobs),
            finish=finish,
            policy_version=self.version,
        )
