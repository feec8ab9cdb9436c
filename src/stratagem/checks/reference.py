"""Log-probabilities and gradients from transformers' own forward pass, one sample at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stratagem.checks.setting import TEMPERATURE
from stratagem.core.training import TrainingSample

_POSITIONS_AT_ONCE = 512


@torch.no_grad()
def logprobs(model: Any, samples: Sequence[TrainingSample]) -> Tensor:
    """The log-probabilities [targets] of all samples' targets, in order."""
    return torch.cat([_logprobs(model, sample) for sample in samples]).cpu()


def gradients(model: Any, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
    """The gradients of the on-policy policy-gradient loss, by parameter name."""
    with _checkpointed(model):
        for sample in samples:
            (-sample.weights["pg"][0] * sample.scale * _logprobs(model, sample).sum()).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def _logprobs(model: Any, sample: TrainingSample) -> Tensor:
    def score(states: Tensor, tokens: Tensor) -> Tensor:
        logits = model.lm_head(states).float() / TEMPERATURE
        return logits.log_softmax(-1).gather(1, tokens[:, None])[:, 0]

    ids = torch.tensor([sample.input_ids], device=model.device)
    # Without a mask, transformers asks for grouped-query attention. In fp32 that can fall to
    # CUDA's unfused kernel, which holds all scores at once.
    mask = ids.new_ones(1, 1, ids.shape[1], ids.shape[1], dtype=torch.bool).tril()
    hidden = model.model(ids, attention_mask=mask, use_cache=False).last_hidden_state[0]
    places, tokens = ids.new_tensor([sample.positions, sample.target_ids])
    chunks = (each.split(_POSITIONS_AT_ONCE) for each in (hidden[places], tokens))
    return torch.cat(
        [checkpoint(score, *chunk, use_reentrant=False) for chunk in zip(*chunks, strict=True)]
    )


@contextmanager
def _checkpointed(model: Any) -> Iterator[None]:
    for layer in model.model.layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        yield
    finally:
        for layer in model.model.layers:
            del layer.forward
