"""Log-probabilities of rows' targets under one model, with or without a backward pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from stratagem.core.attention import accept_layouts, twin, why_unsupported
from stratagem.core.errors import StratagemError
from stratagem.training.head import Head
from stratagem.training.packing import Pack, packs
from stratagem.training.rows import Row

ChunkLoss = Callable[[Tensor, Tensor], Tensor]
"""(which of a pack's targets, their log-probabilities) to a scalar."""


class Scorer:
    """Works on a twin in evaluation mode: dropout would score tokens unlike the sampler."""

    def __init__(
        self, model: Any, vocabulary: int, pack_tokens: int | None = None, recompute: bool = False
    ) -> None:
        self.model = twin(model)
        self.head = Head(self.model, vocabulary)
        self.pack_tokens = pack_tokens or (1024 if model.device.type == "cpu" else 8192)
        self.computed_tokens = 0
        self.tree = why_unsupported(model) is None
        if self.tree:
            accept_layouts(self.model)
        if recompute:
            _recompute_activations(self.model)

    def packs(self, rows: Sequence[Row]) -> Iterator[Pack]:
        return packs(rows, self.pack_tokens, self.tree)

    @torch.no_grad()
    def logprobs(self, rows: Sequence[Row]) -> list[list[float]]:
        found: dict[int, Tensor] = {}
        for pack in self.packs(rows):
            counts = [len(row.targets) for row in pack.rows]
            flat = torch.empty(sum(counts), device=self.model.device)
            for which, logprobs in self._chunks(pack, pack.hidden_states(self.model)):
                flat[which] = logprobs
            found.update(zip(map(id, pack.rows), flat.split(counts), strict=True))
        return [found[id(row)].tolist() for row in rows]

    def backward(self, pack: Pack, loss: ChunkLoss) -> None:
        hidden = pack.hidden_states(self.model)
        # The head goes backward chunk by chunk, and the layers below it once.
        cut = hidden.detach().requires_grad_()
        for which, logprobs in self._chunks(pack, cut):
            loss(which, logprobs).backward()
        hidden.backward(cut.grad)

    def _chunks(self, pack: Pack, hidden: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        self.computed_tokens += pack.size
        places, tokens, temperatures = zip(
            *(
                (path[target.after], target.token, target.temperature)
                for row, path in zip(pack.rows, pack.paths, strict=True)
                for target in row.targets
            ),
            strict=True,
        )
        return self.head.logprobs(hidden, places, tokens, temperatures)


def _recompute_activations(model: Any) -> None:
    """transformers' own switch acts only in training mode, which would bring dropout with it."""
    layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]
    if not layers:
        raise StratagemError(
            f"The architecture '{model.config.model_type}' has no gradient checkpointing. Turn it "
            "off, and lower micro_batch_tokens to save memory."
        )
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
