"""A long prefix that several micro-batches share, which is computed once for all of them.

Micro-batches attend to its stored keys and values, and leave their gradients there. Those then go
backward through the prefix, a chunk at a time, so that it takes no more memory than a micro-batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stratagem.core.sequences import common_length
from stratagem.core.training import TrainingSample
from stratagem.models.attention import Layer, run_layers
from stratagem.trainer.tree_attention import TreeAttention


class Stem:
    def __init__(self, ids: Sequence[int], model: Any, chunk: int) -> None:
        self.ids, self._model = ids, model
        count = -(-len(ids) // chunk)
        self._chunks = [
            range(n * len(ids) // count, (n + 1) * len(ids) // count) for n in range(count)
        ]
        self._states: dict[int, Any] = {}
        """By layer: [2, tokens, heads, head size], in fp32 so that gradients add up exactly."""
        with torch.no_grad():
            for places in self._chunks:
                for index, new in self._forward(places).items():
                    if index not in self._states:
                        shape = (2, len(ids), *new.shape[2:])
                        self._states[index] = torch.empty(shape, device=new.device)
                    self._states[index][:, places.start : places.stop] = new
        for states in self._states.values():
            states.requires_grad_()

    def __len__(self) -> int:
        return len(self.ids)

    def before(self, tree: TreeAttention, length: int | None = None) -> "_AfterStem":
        """The layout for a tree whose paths begin with this many of the stem's tokens."""
        return _AfterStem(tree, self._states, len(self) if length is None else length)

    def backward(self) -> None:
        """Later chunks go first, as they add to the gradients of earlier ones."""
        for places in reversed(self._chunks):
            # Below the first adapter, nothing is trained.
            trained = {n: new for n, new in self._forward(places).items() if new.requires_grad}
            own = [self._states[n].grad[:, places.start : places.stop].clone() for n in trained]
            torch.autograd.backward(list(trained.values()), own)

    def _forward(self, places: range) -> dict[int, Tensor]:
        tree = TreeAttention([range(places.stop)], [places.start], self._model)
        layout, ids = self.before(tree, places.start), self.ids[places.start : places.stop]
        layout.new = found = dict[int, Tensor]()
        run_layers(self._model, ids, places, layout)
        # Gradient checkpointing runs the layers again.
        layout.new = None
        return found


@dataclass(slots=True)
class _AfterStem:
    tree: TreeAttention
    stored: dict[int, Tensor]
    length: int
    new: dict[int, Tensor] | None = field(default=None, init=False)
    """If given, it collects the keys and values of this pass."""

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        states = torch.stack([key, value])
        if self.new is not None:
            self.new[layer.index] = states
        if self.length:
            earlier = self.stored[layer.index][:, : self.length].to(states.dtype)
            states = torch.cat([earlier, states], 1)
        return self.tree.attend(layer, F.pad(query, (0, 0, 0, 0, self.length, 0)), *states)


def group_by_stem(
    samples: Sequence[TrainingSample], least: int
) -> Iterator[tuple[int, list[TrainingSample]]]:
    """Groups of samples that share `least` tokens or more before any target, each with the length
    that it shares. All other samples come last, with a length of 0."""
    groups: list[tuple[int, list[TrainingSample]]] = []
    for sample in sorted(samples, key=lambda each: each.input_ids):
        own = min(sample.positions, default=0)
        length, members = groups[-1] if groups else (0, [])
        length = min(length, own)
        if length >= least:
            length = min(length, common_length(members[0].input_ids, sample.input_ids))
        if length >= least:
            groups[-1] = length, members
            members.append(sample)
        else:
            groups.append((own, [sample]))
    yield from (group for group in groups if group[1][1:])
    yield 0, [members[0] for _, members in groups if not members[1:]]
