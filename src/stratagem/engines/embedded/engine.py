"""The embedded engine: an async queue of requests in front of a batched decoder."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import SamplingParams
from stratagem.core.tasks import require_lockstep
from stratagem.core.training import Weights
from stratagem.core.trajectory import Span
from stratagem.engines.embedded.continuous_batching import ContinuousBatchDecoder
from stratagem.engines.embedded.padded_batching import PaddedBatchDecoder
from stratagem.engines.embedded.request import Request
from stratagem.engines.embedded.runner import Frozen
from stratagem.engines.embedded.token_sampling import choose_tokens
from stratagem.models.devices import EngineConfig
from stratagem.models.main_memory import return_freed_memory
from stratagem.models.probe import probe, warn_of_general_path
from stratagem.models.vision import is_vlm

logger = logging.getLogger(__name__)

# A result takes a few turns of the event loop to pass through nested gathers and tasks.
_QUIET_TURNS = 12
_ENOUGH_ROWS_ON_A_CPU = 16


class EmbeddedEngine:
    """The in-process engine. It steps in the event loop, with no timers, so seeded runs repeat."""

    concurrent, chunk_tokens, cache_tokens = False, None, math.inf

    def __init__(
        self, model: Any, prompter: Prompter, config: EngineConfig, frozen: Frozen | None = None
    ) -> None:
        self._max_rows, self._cache_bytes = config.max_rows, config.cache_bytes(model.device)
        limits = self._max_rows, self._cache_bytes
        self._decoders: list[ContinuousBatchDecoder | PaddedBatchDecoder] = []
        """The first is for text, and the last for batches with images."""
        if isinstance(found := probe(model), str):
            warn_of_general_path(model.config.model_type, found)
        else:
            self._decoders.append(ContinuousBatchDecoder(model, found, *limits, frozen))
        if is_vlm(model) or not self._decoders:
            self._decoders.append(PaddedBatchDecoder(model, *limits))
        self.decoder = self._decoders[0]
        self._warned = False
        self._enough_rows = self._max_rows
        if model.device.type == "cpu":
            self._enough_rows = min(self._max_rows, _ENOUGH_ROWS_ON_A_CPU)
        self.model, self.prompter = model, prompter
        self.version: int | None = None
        self.sampled_tokens = 0
        self._waiting: deque[Request] = deque()
        self._unanswered: dict[Request, None] = {}
        self._driver: asyncio.Task[None] | None = None

    async def sample(self, context: Sequence[Span], params: SamplingParams) -> Span:
        return await self.resume(context, params, None)

    async def resume(
        self, context: Sequence[Span], params: SamplingParams, begun: Span | None
    ) -> Span:
        request = Request(context, params, self.prompter, begun)
        if not request.context:
            raise StratagemError("Cannot sample from an empty context. Start with a prompt.")
        if request.finish:
            return request.span()
        require_lockstep()
        self._waiting.append(request)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        self._unanswered[request] = None
        try:
            return replace(await request.result, policy_version=self.version)
        finally:
            del self._unanswered[request]

    def pause(self) -> None:
        """Answer every request now, with the tokens that it has."""
        if unanswered := [request for request in self._unanswered if not request.result.done()]:
            self._waiting.clear()
            self.decoder.reset()
        for request in unanswered:
            request.result.set_result(request.span())

    @torch.no_grad()
    def update_weights(self, weights: Weights, version: int) -> None:
        if self.model is not weights.plain_model:
            for name, tensor in weights.trained_tensors():
                self.model.get_parameter(name).copy_(tensor)
        self.version = version
        self.refresh()

    def release(self) -> None:
        """Free the KV cache, and packed weights that have their source in memory."""
        self.decoder.reset()
        return_freed_memory()

    def token_counts(self) -> dict[str, int]:
        computed = sum(decoder.computed_tokens for decoder in self._decoders)
        return {"sampled": self.sampled_tokens, "sampler_computed": computed}

    def close(self) -> None:
        self.refresh()

    def refresh(self) -> None:
        """Load the model's current weights, and drop the KV that the old ones computed."""
        with torch.no_grad():
            for decoder in self._decoders:
                decoder.refresh()
        self.release()

    async def _drive(self) -> None:
        try:
            await self._collect_requests()
            while self._waiting or self.decoder.rows:
                if self._step():
                    await self._collect_requests()
                else:
                    await asyncio.sleep(0)
        except BaseException as error:
            # Whatever stopped the engine, no caller may wait for ever.
            for request in list(self._unanswered):
                if not request.result.done():
                    if isinstance(error, Exception):
                        request.result.set_exception(error)
                    else:
                        request.result.cancel()
            self._waiting.clear()
            # A loop that closes after the last answer cancels this task, which leaves the KV valid.
            if self.decoder.rows or not isinstance(error, asyncio.CancelledError):
                self.decoder.reset()
            if not isinstance(error, Exception):
                raise

    async def _collect_requests(self) -> None:
        """Yield to the event loop until callers stop adding requests, then order the queue."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            before = len(self._waiting)
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._waiting) == before else 0
        # Rollouts under way go first: their cache is still there, and results arrive steadily.
        # Of those, the preempted and the resumed lead: only they have sampled tokens already.
        wanted = (request for request in self._waiting if not request.over)
        self._waiting = deque(sorted(wanted, key=lambda r: (not r.ids, not r.continues)))

    @torch.inference_mode()
    def _step(self) -> bool:
        """Decode one token for every running request. True if any finished."""
        logits = self._decode()
        rows = self.decoder.rows
        is_starved = self._waiting and len(rows) < self._enough_rows
        if self.decoder.memory_limited and is_starved and not self._warned:
            self._warned = True
            logger.warning(
                "The KV cache of %.3g GB limits sampling to %d sequences at once, and to fewer as "
                "they grow; engine.max_rows allows %d. If the device has memory to spare, raise "
                "engine.cache_gb to sample faster.",
                self._cache_bytes / 2**30,
                len(rows),
                self._max_rows,
            )
        choose_tokens(logits[:, : self.prompter.vocabulary], rows)
        self.sampled_tokens += len(rows)
        ended = [request for request in rows if request.over]
        for request in ended:
            if not request.result.done():
                request.result.set_result(request.span())
        self.decoder.retire()
        return bool(ended)

    def _decode(self) -> Tensor:
        """Run a pass. A vision model changes decoders between batches, as images come and go."""
        wanted = self._decoders[0]
        if len(self._decoders) > 1 and any(request.images for request in self._waiting):
            wanted = self._decoders[-1]
        if wanted is not self.decoder and not self.decoder.rows:
            self.decoder.reset()
            self.decoder = wanted
        if wanted is self.decoder:
            return self.decoder.step(self._waiting)
        preempted = deque[Request]()
        logits = self.decoder.step(preempted)
        self._waiting.extendleft(reversed(preempted))
        return logits
