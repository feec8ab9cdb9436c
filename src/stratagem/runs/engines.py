"""Loads a model into an engine, for inference only."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from stratagem.core.errors import StratagemError
from stratagem.core.launch import launched_ranks
from stratagem.core.plugins import require
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.tasks import run_sync
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.engines.embedded.fused import can_prepack
from stratagem.engines.embedded.int8 import has_int8
from stratagem.engines.embedded.runner import Frozen
from stratagem.engines.embedded.widening import use_stored_weights
from stratagem.engines.endpoint import EndpointEngine
from stratagem.engines.vllm import VllmEngine, open_vllm
from stratagem.models.devices import (
    EngineConfig,
    copy_limit,
    device_bytes,
    dtype_name,
    share_of_cores,
)
from stratagem.models.loading import (
    adapter_base,
    empty_model,
    load_model,
    read_model,
    save_model,
    stored_dtype,
    weights_fingerprint,
)
from stratagem.models.main_memory import can_page_out, require_free, return_freed_memory
from stratagem.models.probe import KVShape, probe
from stratagem.models.vision import is_vlm
from stratagem.runs.memory import HELPER_SHARE, estimate_held_bytes, fit_cache, parameters
from stratagem.runs.origin import Origin, find_origin
from stratagem.stages.base import LoadedModel
from stratagem.trainer.logprob_model import LogprobModel

# With a queue behind it, a batch stays full while rows end.
_BATCHES_UNDER_WAY = 8


def check_engine(engine: EngineConfig) -> None:
    device = engine.torch_device()
    is_colocated = engine.sampler == "vllm" and not engine.vllm.servers
    if is_colocated and device.index and launched_ranks() == 1:
        raise StratagemError(
            f"vLLM inside this process would take GPU 0, and not {device}. Leave engine.device "
            f"out, and set CUDA_VISIBLE_DEVICES={device.index}."
        )
    if engine.sampler == "vllm" and (
        not engine.vllm.servers or engine.vllm.weights in ("nccl", "ipc")
    ):
        require("vllm", "vllm", "vLLM inside this process, or its weight transfer,")


@dataclass(frozen=True, slots=True)
class Models:
    """Loads a model and its helpers on demand. `held` is as in `load_engine`."""

    origin: Origin
    prompter: Prompter
    config: EngineConfig
    seed: int
    held: float | None = None

    def load(self) -> LoadedModel:
        return load_engine(self.origin, self.prompter, self.config, self.seed, self.held)

    def load_helper(self, name: str, alone: bool = False) -> LoadedModel:
        """Load a helper, with the main model's token cap. It is embedded: vLLM has no room."""
        origin, config = find_origin(name), self.config.but(sampler="embedded")
        if not alone and (device := config.torch_device()).type == "cuda":
            config = config.but(
                cache_gb=config.cache_gb or HELPER_SHARE * device_bytes(device) / 2**30
            )
        format = origin.prompt.but(max_tokens=self.prompter.format.max_tokens)
        return load_engine(origin, origin.prompter(format, config), config, self.seed)

    def at(self, folder: Path, format: PromptFormat) -> Self:
        origin = Origin(str(folder))
        return replace(self, origin=origin, prompter=origin.prompter(format, self.config))

    def save(self, folder: Path) -> None:
        save_model(
            read_model(self.origin.weights, self.config, torch.float32), self.prompter, folder
        )


def _fit_cpu(name: str, config: EngineConfig) -> tuple[EngineConfig, Frozen]:
    """A model that is large for this CPU's memory stays in the bfloat16 that it is stored in, and
    gets a small KV cache. Settings that the user has stated stay as they are."""
    if config.torch_device().type != "cpu":
        return config, Frozen()
    size, stored = parameters(empty_model(name, config)), stored_dtype(name, config)
    if 2 * size > copy_limit():
        is_narrow = config.dtype == "auto" and stored == torch.bfloat16
        config = config.but(
            dtype="bfloat16" if is_narrow else config.dtype, cache_gb=config.cache_gb or 1.0
        )
    int8, dtype = config.int8 and has_int8(), config.torch_dtype()
    is_widened = (stored, dtype) == (torch.bfloat16, torch.float32)
    mapped = (stored == dtype or is_widened) and not adapter_base(name) and can_page_out()
    width = 1 if int8 and mapped and not is_widened else dtype.itemsize
    require_free(
        size * width, f"The model '{name}'", "Close other programs, or choose a smaller model."
    )
    return config, Frozen(int8, mapped)


def _narrow(model: Any, name: str, config: EngineConfig) -> bool:
    """Where the engine packs an fp32 copy of the weights, let go of the model's own."""
    is_packed = can_prepack(model.dtype, model.device) and isinstance(probe(model), KVShape)
    done = is_packed and not is_vlm(model) and use_stored_weights(model, read_model(name, config))
    return_freed_memory()
    return done


def load_engine(
    origin: Origin,
    prompter: Prompter,
    config: EngineConfig,
    seed: int,
    held: float | None = None,
) -> LoadedModel:
    """Load a model. `held` is the GPU bytes kept from the KV cache; by default, the weights."""
    name, sampling = origin.weights, {"seed": seed, "prompt": prompter.format.model_dump()}
    conditions: dict[str, Any] = {"weights": None, "dtype": None, **sampling}
    if served := origin.endpoint:
        endpoint = EndpointEngine(name, served)
        conditions = {"model": run_sync(endpoint.find_model()), "continues": served.continues}
        if served.extra_body:
            # As text, so that a null differs from an absent field.
            conditions["extra_body"] = json.dumps(served.extra_body, sort_keys=True)
        # Few problems at a time, so that a failure finds most of the paid work finished.
        return LoadedModel(name, endpoint, prompter, conditions | sampling, served.concurrency)

    def identify(model: Any, dtype: Any) -> None:
        conditions["weights"] = weights_fingerprint(model, dtype)
        conditions["dtype"] = dtype_name(dtype)

    concurrency = _BATCHES_UNDER_WAY * config.max_rows
    if (own := origin.model) is not None:
        if config.sampler == "vllm":
            raise StratagemError("vLLM reads a model from disk. Save it, and give its folder.")
        embedded = EmbeddedEngine(own, prompter, config)

        def take_up_changes() -> None:
            embedded.refresh()
            identify(own, own.dtype)

        identify(own, own.dtype)
        return LoadedModel(name, embedded, prompter, conditions, concurrency, take_up_changes, own)
    config = fit_cache(config, estimate_held_bytes(name, config) if held is None else held)
    if config.sampler == "embedded":
        config, frozen = _fit_cpu(name, config)
        identify(model := load_model(name, config), config.torch_dtype())
        if frozen.mapped and model.dtype != stored_dtype(name, config):
            frozen = frozen._replace(mapped=_narrow(model, name, config))
        conditions |= {"dtype": "int8"} if frozen.int8 else {}
        embedded = EmbeddedEngine(model, prompter, config, frozen)
        return LoadedModel(name, embedded, prompter, conditions, concurrency, model=model)
    if adapter_base(name):
        raise StratagemError(
            f"{name} is an adapter, and vLLM is given whole models. Export the run without "
            "--adapter."
        )
    # Our own copy stays on the CPU, and scores a few tokens for the weight sync check.
    with share_of_cores():
        identify(model := read_model(name, config), config.torch_dtype())
        reference = LogprobModel(model, prompter.vocabulary)
    vllm = open_vllm(name, prompter, config)

    def load_weights(unless_loaded: bool = True) -> None:
        if not (unless_loaded and vllm.salt == VllmEngine.last_loaded):
            vllm.load(name)
            vllm.verify(share_of_cores()(reference.logprobs))

    load_weights(unless_loaded=False)
    is_there = config.torch_device().type == "cpu"
    copy = None if is_there else partial(load_model, name, config)
    return LoadedModel(name, vllm, prompter, conditions, concurrency, load_weights, model, copy)
