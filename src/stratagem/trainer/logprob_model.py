"""Log-probabilities of samples' targets under one model, with or without a backward pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.training import TrainingSample
from stratagem.models.attention import accept_layouts, eval_view
from stratagem.models.probe import KVShape, probe
from stratagem.trainer.head import Head
from stratagem.trainer.packing import Pack, TreePack, packs
from stratagem.trainer.sharding import Backbone, blocks, shard
from stratagem.trainer.stem import Stem, group_by_stem

ChunkLoss = Callable[[Tensor, Tensor], Tensor]
"""Maps (indexes [n] into a micro-batch's targets, their log-probabilities [n]) to a scalar."""

_FILLER = TrainingSample([0], positions=[0], target_ids=[0], temperatures=[1.0])


class LogprobModel:
    """Computes log-probabilities by micro-batch, in evaluation mode to match the engine."""

    def __init__(
        self, model: Any, vocabulary: int, pack_tokens: int | None = None, recompute: bool = False
    ) -> None:
        self.model = eval_view(model)
        self.backbone: Any = Backbone(self.model)
        self.head = Head(self.model, vocabulary)
        self.computed_tokens = 0
        self.sharded = False
        self._pack_tokens = pack_tokens
        self.probed = probe(model)
        self.tree = isinstance(self.probed, KVShape)
        self._own_attention = self.model.config.get_text_config()._attn_implementation
        if recompute:
            _recompute_activations(self.model)

    def shard(self, device: torch.device, stored: torch.dtype, computed: torch.dtype) -> None:
        """Shard with FSDP2. Every later call is a collective."""
        shard(self.backbone, device, stored, computed)
        self.sharded = True

    def packs(self, samples: Sequence[TrainingSample], stem: Stem | None = None) -> list[Pack]:
        return list(packs(samples, self._budget, self._packs_trees(samples), stem))

    @torch.no_grad()
    def logprobs(self, samples: Sequence[TrainingSample]) -> list[list[float]]:
        found: dict[int, Tensor] = {}
        for pack in self._micro_batches(samples):
            counts = [len(sample.target_ids) for sample in pack.samples]
            flat = torch.empty(sum(counts), device=self.model.device)
            for which, logprobs in self._chunks(pack, self._hidden_states(pack)):
                flat[which] = logprobs
            found.update(zip(map(id, pack.samples), flat.split(counts), strict=True))
            if self.sharded:
                self.backbone.reshard()
        return [found[id(sample)].tolist() for sample in samples]

    @torch.no_grad()
    def mean_states(self, samples: Sequence[TrainingSample]) -> Tensor:
        """The last hidden state, averaged over each sample's positions: [samples, hidden size]."""
        found: dict[int, Tensor] = {}
        for pack in self.packs(samples):
            hidden = self._hidden_states(pack)
            for sample, path in zip(pack.samples, pack.paths, strict=True):
                found[id(sample)] = hidden[[path[at] for at in sample.positions]].float().mean(0)
        return torch.stack([found[id(sample)] for sample in samples]).cpu()

    def backward(
        self, samples: Sequence[TrainingSample], loss_of: Callable[[Pack], ChunkLoss]
    ) -> None:
        """Add the gradient of the loss, summed over the samples of all ranks."""
        for pack in self._micro_batches(samples):
            hidden = self._hidden_states(pack)
            # The head goes backward chunk by chunk, and the layers below it once.
            cut = hidden.detach().requires_grad_()
            loss = _no_loss if pack.samples[0] is _FILLER else loss_of(pack)
            for which, logprobs in self._chunks(pack, cut):
                # FSDP2 averages gradients over the ranks, and the loss is a sum.
                (loss(which, logprobs) * (ranks.size() if self.sharded else 1)).backward()
            hidden.backward(cut.grad)

    @property
    def _budget(self) -> int:
        return self._pack_tokens or default_pack_tokens(self.model.device)

    def _packs_trees(self, samples: Sequence[TrainingSample]) -> bool:
        return self.tree and not any(sample.images for sample in samples)

    def _micro_batches(self, samples: Sequence[TrainingSample]) -> Iterator[Pack]:
        """With gradients on, a stem goes backward once its last micro-batch has. A sharded model
        has no stems, as all ranks must make the same passes."""
        if self.sharded or not self._packs_trees(samples):
            yield from self._lockstep_packs(samples)
            return
        others = []
        for length, members in group_by_stem(samples, -(-self._budget // 2)):
            # A stem goes forward twice, which a single micro-batch would not repay.
            if not length or len(self.packs(members)) == 1:
                others += members
                continue
            accept_layouts(self.model)
            stem = Stem(members[0].input_ids[:length], self.model, self._budget)
            self.computed_tokens += length
            yield from self.packs(members, stem)
            if torch.is_grad_enabled():
                stem.backward()
        yield from self.packs(others)

    def _hidden_states(self, pack: Pack) -> Tensor:
        """A vision model takes both kinds of micro-batch: trees of text, and padded ones."""
        if isinstance(pack, TreePack):
            accept_layouts(self.model)
        else:
            self.model.config.get_text_config()._attn_implementation = self._own_attention
        return self.backbone(pack)

    def _lockstep_packs(self, samples: Sequence[TrainingSample]) -> list[Pack]:
        """Micro-batches, padded to the same number on all ranks, as FSDP2 all-gathers in each."""
        own = self.packs(samples)
        most = max(ranks.gather(len(own))) if self.sharded else len(own)
        return own + self.packs([_FILLER]) * (most - len(own))

    def _chunks(self, pack: Pack, hidden: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        self.computed_tokens += pack.size
        pairs = zip(pack.samples, pack.paths, strict=True)
        places = [path[position] for sample, path in pairs for position in sample.positions]
        tokens = [token for sample in pack.samples for token in sample.target_ids]
        temperatures = [each for sample in pack.samples for each in sample.temperatures]
        return self.head.logprobs(hidden, places, tokens, temperatures)


def default_pack_tokens(device: torch.device) -> int:
    return 512 if device.type == "cpu" else 8192


def _no_loss(_: Tensor, logprobs: Tensor) -> Tensor:
    return logprobs.sum() * 0


def _recompute_activations(model: Any) -> None:
    """Turn on gradient checkpointing. transformers' switch needs training mode, and so dropout."""
    if not (layers := blocks(model)):
        raise StratagemError(
            f"The architecture '{model.config.model_type}' has no gradient checkpointing. Turn it "
            "off, and lower micro_batch_tokens to save memory."
        )
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
