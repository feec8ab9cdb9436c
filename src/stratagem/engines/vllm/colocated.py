"""vLLM inside the training process. On a GPU it sleeps while the trainer works."""

import asyncio
import gc
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.images import Images
from stratagem.core.prompts import Prompter
from stratagem.core.seeds import fingerprint
from stratagem.core.training import Weights
from stratagem.engines.vllm.base import Completion, VllmEngine
from stratagem.models.devices import EngineConfig, dtype_name
from stratagem.models.hub import on_disk, split_revision
from stratagem.models.loading import empty_model

_CPU_SHARE = 0.4
_request_numbers = count()
# vLLM can sleep only one engine in a process, and frees none for good, so stages share one.
_engines: dict[str, Any] = {}


@dataclass(slots=True)
class _Request:
    result: asyncio.Future[Completion]
    pausable: bool
    prompt: Sequence[int] | None = None
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def add(self, output: Any) -> None:
        new, self.prompt = output.outputs[0], self.prompt or output.prompt_token_ids
        for token, entry in zip(new.token_ids, new.logprobs or (), strict=True):
            self.ids.append(token)
            self.logprobs.append(entry[token].logprob)
        if output.finished:
            self.answer(new.finish_reason)

    def answer(self, finish_reason: str | None) -> None:
        self.result.set_result(Completion(self.ids, self.logprobs, finish_reason, self.prompt))


class ColocatedEngine(VllmEngine):
    def __init__(self, model: str, prompter: Prompter, config: EngineConfig) -> None:
        super().__init__(prompter, config.vllm.longest(prompter.format.max_tokens))
        self.sleeps = config.torch_device().type == "cuda"
        parameters = empty_model(model, config).named_parameters()
        shape = fingerprint([(name, tuple(each.shape)) for name, each in parameters], config.dtype)
        llm = _engines.get(shape)
        if llm is None or llm.model_config.max_model_len < self.context_length:
            if _engines and self.sleeps:
                raise StratagemError(
                    "vLLM already runs in this process with another model's shape or a shorter "
                    "context, and cannot start twice. Use a new process; a run resumes there."
                )
            _engines[shape] = self._start(model, config)
        self.llm = _engines[shape]
        self._unanswered: dict[str, _Request] = {}
        self._driver: asyncio.Task[None] | None = None

    async def complete(
        self,
        engine: int,
        prompt: Sequence[int],
        fields: dict[str, Any],
        images: Images | None,
        pausable: bool,
    ) -> Completion:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        name = str(next(_request_numbers))
        # An aborted request gives no output, so one that may be paused reports each token.
        kind = RequestOutputKind.DELTA if pausable else RequestOutputKind.FINAL_ONLY
        params = SamplingParams(**fields, output_kind=kind)
        tokens: dict[str, Any] = {"prompt_token_ids": list(prompt), "cache_salt": self.salt}
        if images:
            tokens["multi_modal_data"] = {"image": images.decoded()}
            tokens["mm_processor_kwargs"] = self.prompter.format.image_options
        self.llm.llm_engine.add_request(name, tokens, params)
        result = asyncio.get_running_loop().create_future()
        self._unanswered[name] = _Request(result, pausable)
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            return await result
        except asyncio.CancelledError:
            self.llm.llm_engine.abort_request([name])
            raise
        finally:
            del self._unanswered[name]

    def pause(self) -> None:
        """Abort the requests of `resume`, and answer each with the tokens that it has."""
        for name, request in self._unanswered.items():
            if request.pausable and not request.result.done():
                self.llm.llm_engine.abort_request([name])
                request.answer(None)

    def load(self, model: str) -> None:
        self._reload(weights_path=on_disk(model))

    def update(self, weights: Weights, scratch: Path) -> None:
        self._reload(weights_iterator=weights.tensors())

    def sleep(self) -> None:
        if self.sleeps and not self.llm.llm_engine.is_sleeping():
            # Level 2 drops the weights too; new ones come before the next request.
            self.llm.sleep(level=2)

    def _start(self, model: str, config: EngineConfig) -> Any:
        # Tensors can be handed over only within one process.
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        from vllm import LLM

        launched = {"distributed_executor_backend": "external_launcher"} if ranks.size() > 1 else {}
        # vLLM refuses to start unless its whole share of the device is free.
        torch.cuda.empty_cache()
        name, revision = split_revision(model)
        llm = LLM(
            name,
            **(dict.fromkeys(("revision", "tokenizer_revision"), revision) if revision else {}),
            dtype=dtype_name(config.torch_dtype()),
            max_model_len=self.context_length,
            gpu_memory_utilization=config.vllm.memory or _CPU_SHARE,
            logprobs_mode="processed_logprobs",
            enable_sleep_mode=self.sleeps,
            enforce_eager=not self.sleeps,
            trust_remote_code=config.trust_remote_code,
            seed=0,
            **launched,
        )
        # vLLM freezes every object in the process, so this stage's model would never be collected.
        gc.unfreeze()
        return llm

    def _reload(self, **source: Any) -> None:
        asleep = self.sleeps and self.llm.llm_engine.is_sleeping()
        if asleep:
            torch.cuda.empty_cache()
            self.llm.wake_up(tags=["weights"])
        self.llm.collective_rpc("reload_weights", kwargs=source)
        # A reload empties the workers' encoded images, and the scheduler has to be told.
        self.llm.llm_engine.reset_encoder_cache()
        if not self.sleeps:
            self.llm.apply_model(_repack_head)
        if asleep:
            torch.cuda.empty_cache()
            self.llm.wake_up(tags=["kv_cache"])
        self.forget_cache()

    async def _drive(self) -> None:
        try:
            await asyncio.sleep(0)
            while any(not each.result.done() for each in self._unanswered.values()):
                for output in self.llm.llm_engine.step():
                    request = self._unanswered.get(output.request_id)
                    if request and not request.result.done():
                        request.add(output)
                await asyncio.sleep(0)
        except Exception as error:
            for request in self._unanswered.values():
                if not request.result.done():
                    request.result.set_exception(error)


def _repack_head(model: Any) -> None:
    """Rebuild vLLM's packed CPU copy of the LM head, which a reload misses if it is tied."""
    for layer in model.modules():
        if type(layer).__name__ == "ParallelLMHead":
            layer.quant_method.process_weights_after_loading(layer)
