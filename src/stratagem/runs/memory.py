"""How much memory a stage needs on each device, from the model's shapes alone.

Caches are sized from these estimates and not from the memory that happens to be free, so that the
batches of a seeded run repeat.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from stratagem.models.attention import has_key_biases
from stratagem.models.devices import COPIES, EngineConfig, default_cache_bytes, device_bytes
from stratagem.models.loading import empty_model
from stratagem.runs.origin import find_origin
from stratagem.trainer.config import PPOConfig, TrainConfig
from stratagem.trainer.head import logits_at_once
from stratagem.trainer.logprob_model import default_pack_tokens
from stratagem.trainer.sharding import blocks

_PROMPT_TOKENS = 256
# An fp32 master and Adam's two moments. The gradient's 4 bytes are held only during an update.
OPTIMISER_BYTES = 12
# Four bits, and a share of a block's scale.
_NF4_BYTES = 0.52
# The logits, their scaled copy and its log-softmax, and one more to spare, in fp32.
_LOGIT_BYTES = 16
# Left for the CUDA context, NCCL, a prefill's activations and fragmentation.
_RESERVED_SHARE, _RESERVED_BYTES = 0.15, 6e9
# The KV cache of a judge, merger or miner, as a share of the GPU.
HELPER_SHARE = 0.1
# vLLM's own activations and CUDA graphs come out of its share.
_VLLM_OVERHEAD = 2e9


@dataclass(frozen=True, slots=True)
class Estimate:
    """A stage's memory in bytes. It samples and updates in turn, so the larger peak counts."""

    state: float = 0
    """Weights, gradients and optimiser, during an update."""
    resting: float = 0
    """The part of `state` that is still held while the stage samples."""
    activations: float = 0
    sampler: float = 0
    """The embedded sampler's weights, where they are not the trainer's."""
    packed: float = 0
    """Its packed copy of them on a CPU, which it holds only while it samples."""
    helpers: float = 0
    cache: float = 0
    """The embedded sampler's KV cache, or all that vLLM takes inside the process."""
    least_cache: float = 0
    """What `cache` needs for one sequence; for vLLM, with the weights."""

    @property
    def beside_cache(self) -> float:
        return self.resting + self.sampler + self.packed + self.helpers

    @property
    def updating(self) -> float:
        return self.state + self.activations + self.sampler + self.helpers

    @property
    def total(self) -> float:
        return max(self.updating, self.beside_cache + self.cache)


def parameters(model: Any) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_trained_parameters(model: Any, stage: TrainConfig) -> int:
    if not stage.lora.rank:
        return parameters(model)
    named = tuple(f".{name}.weight" for name in stage.lora.modules or () if name != "all-linear")
    return sum(
        stage.lora.rank * sum(matrix.shape)
        for block in blocks(model)
        for name, matrix in block.named_parameters(prefix="block")
        if matrix.ndim == 2 and name.endswith(named or "")
    )


def estimate(
    model: Any,
    stage: TrainConfig | None,
    engine: EngineConfig,
    max_tokens: int,
    devices: int,
    device: torch.device,
    capacity: float,
    helpers: float = 0,
) -> Estimate:
    """Estimate memory on a device of `capacity` bytes. `stage` is None where nothing is trained."""
    width, rollout = engine.torch_dtype().itemsize, max_tokens + _PROMPT_TOKENS
    weights = parameters(model) * width
    found = _training(model, stage, width, rollout, devices, device) if stage else Estimate()
    found = replace(found, helpers=helpers)
    if not samples(stage) or (engine.sampler == "vllm" and engine.vllm.servers):
        return found
    per_token = _kv_values_per_token(model)
    if engine.sampler == "vllm":
        least = weights + engine.vllm.longest(max_tokens) * per_token * width + _VLLM_OVERHEAD
        share = engine.vllm.memory
        cache = share * capacity if share else max(room(capacity, found.beside_cache), least)
        return replace(found, cache=cache, least_cache=least)
    own = weights * (not stage or devices > 1)
    packs = device.type == "cpu" and weights <= capacity / COPIES
    packs = packs and not (stage and stage.lora.quantized)
    found = replace(found, sampler=own, packed=weights * packs)
    least = rollout * per_token * (4 if has_key_biases(model) else width)
    allowed = (
        room(capacity, found.beside_cache)
        if device.type == "cuda"
        else default_cache_bytes(device, capacity)
    )
    if engine.cache_gb:
        allowed = engine.cache_gb * 2**30
    cache = max(min(2 * engine.max_rows * least, allowed), least)
    return replace(found, cache=cache, least_cache=least)


def samples(stage: TrainConfig | None) -> bool:
    return not stage or isinstance(stage, PPOConfig) or stage.validates


def room(capacity: float, held: float) -> float:
    """The GPU bytes left for the KV cache. Always positive, so that a run can still try."""
    reserved = max(_RESERVED_SHARE * capacity, min(_RESERVED_BYTES, 0.4 * capacity))
    return max(capacity - reserved - held, 0.02 * capacity)


def fit_cache(engine: EngineConfig, held: float) -> EngineConfig:
    """`engine` with its KV cache size filled in if unset, given that `held` GPU bytes are taken."""
    device = engine.torch_device()
    if device.type != "cuda":
        return engine
    capacity = device_bytes(device)
    free = room(capacity, held)
    if engine.sampler == "vllm":
        return engine.but(vllm=engine.vllm.but(memory=engine.vllm.memory or free / capacity))
    return engine.but(cache_gb=engine.cache_gb or free / 2**30)


def estimate_held_bytes(
    weights: str, engine: EngineConfig, helpers: Iterable[str | None] = (), scores: bool = False
) -> float:
    """What a GPU holds beside the cache of a model that is not being trained."""
    device = engine.torch_device()
    if device.type != "cuda":
        return 0
    own = own_weights_bytes(empty_model(weights, engine), engine, scores)
    return own + estimate_helper_bytes(helpers, engine, device_bytes(device))


def own_weights_bytes(model: Any, engine: EngineConfig, scores: bool) -> int:
    """Our copy of a frozen model on the device. Beside vLLM it is there only if it `scores`."""
    is_there = scores or engine.sampler != "vllm"
    return parameters(model) * engine.torch_dtype().itemsize * is_there


def estimate_helper_bytes(
    models: Iterable[str | None], engine: EngineConfig, capacity: float
) -> float:
    """The weights and caches of the judges, mergers and miners that run in this process."""
    origins = (find_origin(model) for model in set(models) if model)
    cache = engine.cache_gb * 2**30 if engine.cache_gb else HELPER_SHARE * capacity
    return sum(
        parameters(empty_model(origin.weights, engine)) * engine.torch_dtype().itemsize + cache
        for origin in origins
        if not origin.endpoint
    )


def _training(
    model: Any, stage: TrainConfig, width: int, rollout: int, devices: int, device: torch.device
) -> Estimate:
    config, count = model.config.get_text_config(), parameters(model)
    layers = [parameters(block) for block in blocks(model)] or [count]
    trained = count_trained_parameters(model, stage)
    if stage.lora.quantized:
        frozen = sum(layers) * _NF4_BYTES + (count - sum(layers)) * width
    elif stage.lora.rank:
        frozen = count * (4 if devices > 1 else width)
    else:
        copies = (devices == 1 and width < 4) + bool(isinstance(stage, PPOConfig) and stage.kl)
        frozen = count * copies * width
    resting = (trained * OPTIMISER_BYTES + frozen) / devices
    state = resting + trained * 4 / devices
    if devices > 1:
        # The embeddings and two blocks are whole at a time, with a gradient and its fp32 sum.
        gathered = count - sum(layers) + 2 * max(layers)
        resting, state = resting + gathered * width, state + gathered * (2 * width + 4)

    tokens = max(stage.micro_batch_tokens or default_pack_tokens(device), rollout)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    block = (14 * config.hidden_size + 4 * inner) * width
    kept = config.hidden_size * width if stage.gradient_checkpointing else block
    activations = tokens * (len(layers) * kept + block) + logits_at_once(device) * _LOGIT_BYTES
    return Estimate(state, resting, activations)


def _kv_values_per_token(model: Any) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * key_heads * size)
