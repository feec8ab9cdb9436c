"""A hook that runs transformers' models with custom attention over packed tokens.

The engine and the trainer both pass one flat row of tokens with explicit positions. Attention is
the only layer that mixes tokens, so it is the only one that they replace.
"""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

_IMPLEMENTATION = "stratagem"
_KEY_BIAS = re.compile(r"\.(k_proj|qkv_proj|query_key_value|c_attn)(\.base_layer)?\.bias$")


@dataclass(frozen=True, slots=True)
class Layer:
    index: int
    scale: float
    window: int | None
    softcap: float | None

    def probabilities(self, scores: Tensor, mask: Tensor) -> Tensor:
        if self.softcap is None:
            return torch.add(mask, scores, alpha=self.scale).softmax(-1)
        return (torch.tanh(scores * (self.scale / self.softcap)) * self.softcap + mask).softmax(-1)


class Layout(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All tensors, the result too, are [tokens, heads, head size]."""


def eval_view(model: Any) -> Any:
    """A copy of the modules that shares the weights, in evaluation mode."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared).eval()


def accept_layouts(model: Any) -> None:
    """Switch `model`'s text side to custom attention. Its calls then take `layout=`."""
    model.config.get_text_config()._attn_implementation = _IMPLEMENTATION


def run_layers(model: Any, ids: Sequence[int], positions: Sequence[int], layout: Layout) -> Tensor:
    """The last hidden states [tokens, hidden size] of a model that accepts layouts."""
    inputs = torch.tensor([[list(ids)], [list(positions)]], device=model.device)
    output = model.base_model(
        input_ids=inputs[0], position_ids=inputs[1], use_cache=False, layout=layout
    )
    return output.last_hidden_state[0]


def has_key_biases(model: Any) -> bool:
    return any(_KEY_BIAS.search(name) for name, _ in model.named_parameters())


def score_dtype(model: Any) -> torch.dtype:
    """The dtype of attention scores: fp32 if key biases, as in Qwen2, make them too large."""
    return torch.float32 if has_key_biases(model) else model.dtype


def additive_mask(distance: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """A causal, sliding-window mask shaped like `distance`, the query position minus the key's."""
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    mask = torch.zeros(distance.shape, dtype=dtype, device=distance.device)
    return mask.masked_fill_(hidden, -1e30)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_ids: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if unknown := [name for name, each in others.items() if isinstance(each, Tensor)]:
        raise NotImplementedError(f"its attention also takes {', '.join(unknown)}")
    if attention_mask is not None:
        raise NotImplementedError("its attention makes a mask of its own")
    layer = Layer(module.layer_idx, scaling or query.shape[-1] ** -0.5, sliding_window, softcap)
    by_token = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    return layout.attend(layer, *by_token).to(query.dtype).unsqueeze(0), None


AttentionInterface.register(_IMPLEMENTATION, _attention)
