"""Packing samples into micro-batches: a prefix tree that computes shared tokens once, or padded."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from stratagem.core.sequences import common_length
from stratagem.core.training import TrainingSample
from stratagem.models.attention import run_layers
from stratagem.models.vision import is_vlm, language_model, text_inputs
from stratagem.trainer.stem import Stem
from stratagem.trainer.tree_attention import TreeAttention


class Pack(Protocol):
    """A micro-batch: the samples of one forward and backward pass."""

    samples: list[TrainingSample]
    paths: list[Sequence[int]]
    """For each sample, the place of each of its positions among the hidden states."""

    @property
    def size(self) -> int: ...

    def size_with(self, sample: TrainingSample) -> int: ...

    def add(self, sample: TrainingSample) -> None: ...

    def hidden_states(self, model: Any) -> Tensor:
        """Run the forward pass. Returns [size, hidden size]."""


def packs(
    samples: Sequence[TrainingSample], budget: int, tree: bool, stem: Stem | None = None
) -> Iterator[Pack]:
    """Split `samples` into micro-batches of at most `budget` tokens, or else of a single sample.
    The tokens of a `stem`, with which all samples begin, are not part of them."""
    kind: Callable[[], Pack] = partial(TreePack, stem) if tree else PaddedPack
    pack = kind()
    # Neighbours in this order share the longest prefixes, or need the least padding.
    for sample in sorted(samples, key=lambda s: s.input_ids if tree else [-len(s.input_ids)]):
        if pack.samples and pack.size_with(sample) > budget:
            yield pack
            pack = kind()
        pack.add(sample)
    if pack.samples:
        yield pack


class TreePack:
    """A micro-batch as a prefix tree. Add samples sorted: each shares with the one before."""

    def __init__(self, stem: Stem | None = None) -> None:
        self.stem, self._skipped = stem, len(stem or ())
        self.samples: list[TrainingSample] = []
        self.paths: list[Sequence[int]] = []
        """The places of a stem's tokens are negative, as they have no hidden states here."""
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._shared: list[int] = []

    @property
    def size(self) -> int:
        return len(self._ids)

    def size_with(self, sample: TrainingSample) -> int:
        return self.size + len(sample.input_ids) - self._shared_length(sample)

    def add(self, sample: TrainingSample) -> None:
        shared = self._shared_length(sample)
        inherited = self.paths[-1][:shared] if self.paths else range(-shared, 0)
        self.paths.append([*inherited, *range(self.size, self.size_with(sample))])
        self.samples.append(sample)
        self._shared.append(shared)
        self._ids += sample.input_ids[shared:]
        self._positions += range(shared, len(sample.input_ids))

    def hidden_states(self, model: Any) -> Tensor:
        paths = [[place + self._skipped for place in path] for path in self.paths]
        tree = TreeAttention(paths, self._shared, model)
        layout = self.stem.before(tree) if self.stem else tree
        return run_layers(model, self._ids, self._positions, layout)

    def _shared_length(self, sample: TrainingSample) -> int:
        if not self.samples:
            return self._skipped
        return common_length(self.samples[-1].input_ids, sample.input_ids)


class PaddedPack:
    """A right-padded micro-batch. Add the longest sample first."""

    def __init__(self) -> None:
        self.samples: list[TrainingSample] = []
        self.paths: list[Sequence[int]] = []
        self._width = 0

    @property
    def size(self) -> int:
        return len(self.samples) * self._width

    def size_with(self, sample: TrainingSample) -> int:
        return self.size + self._width

    def add(self, sample: TrainingSample) -> None:
        self._width = self._width or len(sample.input_ids)
        self.paths.append(range(self.size, self.size + len(sample.input_ids)))
        self.samples.append(sample)

    def hidden_states(self, model: Any) -> Tensor:
        padded = [s.input_ids + [0] * (self._width - len(s.input_ids)) for s in self.samples]
        ids = torch.tensor(padded, device=model.device)
        inputs = {"input_ids": ids}
        if is_vlm(model):
            positions = torch.arange(self._width, device=ids.device).expand_as(ids)
            images = [sample.images for sample in self.samples]
            inputs = text_inputs(model, ids, positions, images, [0] * len(images))
        output = language_model(model)(
            **inputs, attention_mask=torch.ones_like(ids), use_cache=False
        )
        return output[0].flatten(0, 1)
