"""Finds out whether a model can run on packed tokens, by trying it beside a plain forward pass."""

import logging
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stratagem.models.attention import Layer, accept_layouts, additive_mask, eval_view

_LENGTHS = (7, 24)
# Far below the probe's length, so that a window which only the model's mask knows of shows.
_WINDOW = 5
_WINDOWS = ("sliding_window", "attention_chunk_size")
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 2e-3, 0.1


class KVShape(NamedTuple):
    layers: int
    key_heads: int
    head_size: int


def probe(model: Any) -> KVShape | str:
    """The shape of the model's KV cache, or the reason why it cannot run on packed tokens."""
    config = model.config.get_text_config()
    if model.device.type not in ("cpu", "cuda"):
        return f"it runs on {model.device.type}"
    if any(isinstance(module, torch.nn.Conv1d) for module in model.get_decoder().modules()):
        return "it has state-space or convolution layers"
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
        return "its rotary embedding changes with the sequence length"
    layout = _TwoSequences(model.device)
    try:
        error = _parity_error(model, layout)
    except NotImplementedError as reason:
        return str(reason)
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # A model may refuse a packed row in any way.
        return f"it cannot take packed tokens ({failure!r:.200})"
    if [index for index, _ in layout.seen] != list(range(config.num_hidden_layers)):
        return "its layers do not each use transformers' attention interface once"
    if len(shapes := {shape for _, shape in layout.seen}) > 1:
        return "its layers differ in the shape of their keys"
    if not error <= (_TOLERANCE if model.dtype == torch.float32 else _HALF_PRECISION_TOLERANCE):
        return f"on packed tokens its logits differ from its own by {error:.1%}"
    return KVShape(len(layout.seen), *shapes.pop())


@cache
def warn_of_general_path(architecture: str, reason: str) -> None:
    """Once, though the engine and the trainer of every stage find it again."""
    logging.getLogger(__name__).warning(
        "This %s model takes the general, slower path: %s.", architecture, reason
    )


@torch.no_grad()
def _parity_error(model: Any, layout: "_TwoSequences") -> float:
    """The median relative error of the second sequence's logits. In half precision, a mixture of
    experts may route a few tokens otherwise."""
    view, length = eval_view(model), _LENGTHS[1]
    for holder in (view.config.get_text_config(), *view.modules()):
        for name in _WINDOWS:
            if isinstance(vars(holder).get(name), int) and getattr(holder, name):
                setattr(holder, name, _WINDOW)
    vocabulary = len(view.get_input_embeddings().weight)
    steps = torch.arange(sum(_LENGTHS), device=model.device)
    ids = (vocabulary // 4 + steps * 37 % (vocabulary // 4))[None]
    # SDPA leaves out a cap on scores. The eager kernel rounds them to bfloat16, which Qwen2's
    # large key biases do not survive.
    capped = getattr(view.config.get_text_config(), "attn_logit_softcapping", None)
    view.config._attn_implementation = "sdpa" if model._supports_sdpa and not capped else "eager"
    own = ids[:, -length:]
    plain = view(input_ids=own, attention_mask=torch.ones_like(own), use_cache=False).logits[0]
    accept_layouts(view)
    inputs = {"position_ids": layout.positions[None], "logits_to_keep": steps[-length:]}
    packed = view(input_ids=ids, **inputs, use_cache=False, layout=layout).logits[0]
    spread = plain.float().std(-1)
    return float(((packed.float() - plain).square().mean(-1).sqrt() / spread).median())


class _TwoSequences:
    """Plain causal attention over two sequences in one row. It notes each layer's shape."""

    def __init__(self, device: torch.device) -> None:
        self.positions = torch.cat([torch.arange(length, device=device) for length in _LENGTHS])
        second = torch.arange(sum(_LENGTHS), device=device) >= _LENGTHS[0]
        distance = self.positions[:, None] - self.positions
        self.distance = distance.masked_fill(second[:, None] != second, -1)
        self.seen: list[tuple[int, tuple[int, int]]] = []

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if key.shape != value.shape:
            raise NotImplementedError("its keys and values differ in size")
        self.seen.append((layer.index, (key.shape[1], key.shape[2])))
        group = query.shape[1] // key.shape[1]
        key, value = (each.float().repeat_interleave(group, 1) for each in (key, value))
        scores = torch.einsum("qhd,khd->hqk", query.float(), key)
        mask = additive_mask(self.distance, layer.window, torch.float32)
        return torch.einsum("hqk,khd->qhd", layer.probabilities(scores, mask), value)
