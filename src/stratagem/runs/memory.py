"""How much memory a training stage needs on each device, from the model's shapes alone."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from stratagem.core.hardware import EngineConfig, device_bytes
from stratagem.core.models import empty_model
from stratagem.runs.preflight import Preflight
from stratagem.runs.recipe import RLStage, SFTStage
from stratagem.training.head import logits_at_once
from stratagem.training.scorer import default_pack_tokens
from stratagem.training.sharding import blocks

logger = logging.getLogger(__name__)

_PROMPT_TOKENS = 256
# An fp32 master, its gradient and Adam's two moments.
_TRAINED_BYTES = 16
# The logits, their log-softmax and the gradients of both, in fp32.
_LOGIT_BYTES = 16


@dataclass(frozen=True, slots=True)
class Estimate:
    """In bytes. The sampler's cache and the activations are never held together."""

    state: float
    sampler: float
    cache: float
    activations: float

    @property
    def total(self) -> float:
        return self.state + self.sampler + max(self.cache, self.activations)

    def __str__(self) -> str:
        state, sampler, cache, activations, total = (
            f"{value / 1e9:.1f}"
            for value in (self.state, self.sampler, self.cache, self.activations, self.total)
        )
        return (
            f"{total} GB: weights and optimiser {state}, the sampler's weights {sampler}, and the "
            f"larger of activations {activations} and the sampler's cache {cache}"
        )


def estimate(
    model: Any,
    stage: SFTStage | RLStage,
    engine: EngineConfig,
    max_tokens: int,
    devices: int,
    device: torch.device,
    capacity: float,
) -> Estimate:
    width, config = engine.torch_dtype().itemsize, model.config.get_text_config()
    count = sum(parameter.numel() for parameter in model.parameters())
    layers = [sum(p.numel() for p in block.parameters()) for block in blocks(model)] or [count]
    if stage.lora.rank:
        matrices = [p for block in blocks(model) for p in block.parameters() if p.ndim == 2]
        adapters = sum(stage.lora.rank * sum(matrix.shape) for matrix in matrices)
        state: float = adapters * _TRAINED_BYTES + count * (4 if devices > 1 else width)
    else:
        copies = (devices == 1 and width < 4) + bool(isinstance(stage, RLStage) and stage.kl)
        state = count * (_TRAINED_BYTES + copies * width)
    if devices > 1:
        # The embeddings and two blocks are whole at a time, with a gradient and its fp32 sum.
        state = state / devices + (count - sum(layers) + 2 * max(layers)) * (2 * width + 4)

    rollout = max_tokens + _PROMPT_TOKENS
    sampler = cache = 0.0
    if isinstance(stage, RLStage) or stage.validate_every:
        if engine.sampler == "embedded":
            sampler = (
                count * width * ((devices > 1 or stage.lora.rank > 0) + (device.type == "cpu"))
            )
            heads = getattr(config, "num_attention_heads", 1)
            keys = (
                config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
            )
            wanted = 2 * engine.max_rows * rollout * 2 * len(layers) * keys * width
            cache = min(wanted, engine.cache_gb * 2**30 if engine.cache_gb else capacity / 4)
        elif not engine.vllm.servers:
            cache = engine.vllm.memory * capacity

    tokens = max(stage.micro_batch_tokens or default_pack_tokens(device), rollout)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    block = (14 * config.hidden_size + 4 * inner) * width
    kept = config.hidden_size * width if stage.gradient_checkpointing else block
    activations = tokens * (len(layers) * kept + block) + logits_at_once(device) * _LOGIT_BYTES
    return Estimate(state, sampler, cache, activations)


def estimates(checked: Preflight, devices: int) -> dict[str, Estimate]:
    recipe = checked.recipe
    stages = {n: s for n, s in recipe.stages.items() if isinstance(s, SFTStage | RLStage)}
    if not stages:
        return {}
    model, device = empty_model(checked.origin.weights, recipe.engine), recipe.engine.torch_device()
    setting = (recipe.engine, recipe.prompt.max_tokens, devices, device, device_bytes(device))
    return {name: estimate(model, stage, *setting) for name, stage in stages.items()}


def warn_unless_it_fits(checked: Preflight, devices: int) -> dict[str, Estimate]:
    found, capacity = (
        estimates(checked, devices),
        device_bytes(checked.recipe.engine.torch_device()),
    )
    for name, needed in found.items():
        if needed.total > capacity:
            logger.warning(
                "The stage '%s' will not fit in the %.0f GB of a device here. It needs about %s. "
                "Use more devices, or set lora.rank, gradient_checkpointing or micro_batch_tokens.",
                *(name, capacity / 1e9, needed),
            )
    return found
