"""What passes between the RL step, the trainer and the engines. It imports no torch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from stratagem.core.images import Images
from stratagem.core.trajectory import Span

if TYPE_CHECKING:
    import torch

Metrics = dict[str, Any]


@dataclass(slots=True)
class TrainingSample:
    """One sequence to train on, for RL or SFT. Lists after `images` have one entry for each
    trained token.

    Targets are not the input shifted by one: an end-of-turn token inside a rollout is trained on,
    but is not part of the input.
    """

    input_ids: list[int]
    images: Images | None = None
    positions: list[int] = field(default_factory=list)
    """The input position whose logits predict the token."""
    target_ids: list[int] = field(default_factory=list)
    temperatures: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    engine_logprobs: list[float] = field(default_factory=list)
    """As the engine sampled it; NaN for injected text."""
    policy_versions: list[int | None] = field(default_factory=list)
    """The version of the weights that sampled it; None for injected text."""
    old_logprobs: list[float] = field(default_factory=list)
    """Set by the trainer, for mini-batches after the first of a step."""
    reference_logprobs: list[float] = field(default_factory=list)
    """Set by the trainer, for a KL penalty."""
    scale: float = 1.0
    """Set by the trainer: the sample's share of the loss, which no later split changes."""

    imitation: list[float] = field(default_factory=list)
    """The weight of the token's log-likelihood; none for any token if empty."""

    @classmethod
    def of(cls, spans: Sequence[Span], advantage: float = 0.0, imitation: float = 0.0) -> Self:
        """Flatten a trajectory's spans. Each span's weight multiplies its tokens' advantage.
        `imitation` weighs the likelihood of the response, with its action prompts and cues."""
        sample = cls([], spans[0].images)
        first = next((n for n, s in enumerate(spans) if s.weight or s.role == "action"), len(spans))
        taught = [imitation * (n >= first and s.role != "prompt") for n, s in enumerate(spans)]
        for span, own, following in zip(spans, taught, [*taught[1:], 0.0], strict=True):
            start, versions = len(sample.input_ids), span.versions
            # An end of turn would compete for its place with the prompt that is taught there.
            end = len(span.context_ids if following else span.ids)
            # Nothing predicts the very first token.
            for at in range(not start, end) if span.weight or own else ():
                sample.imitation.append(own)
                sample.positions.append(start + at - 1)
                sample.target_ids.append(span.ids[at])
                sample.temperatures.append(span.temperature or 1.0)
                sample.advantages.append(advantage * span.weight)
                sample.engine_logprobs.append(span.logprobs[at] if span.logprobs else math.nan)
                sample.policy_versions.append(versions[at])
            sample.input_ids += span.context_ids
        del sample.input_ids[sample.positions[-1] + 1 if sample.positions else 0 :]
        return sample


class Weights(Protocol):
    """The trainer's weights, as an engine reads them. Under FSDP2 every method is a collective."""

    dtype: "torch.dtype"
    plain_model: Any
    """A transformers model that always holds the current weights, LoRA layers and all, if there
    is one."""

    def shapes(self) -> dict[str, tuple[int, ...]]: ...

    def tensors(self) -> Iterator[tuple[str, "torch.Tensor"]]: ...

    def trained_tensors(self) -> Iterator[tuple[str, "torch.Tensor"]]: ...

    def logprobs(self, samples: Sequence[TrainingSample]) -> list[list[float]]: ...

    def save(self, folder: Path, dtype: "torch.dtype") -> None: ...

    def save_adapter(self, folder: Path) -> None: ...


class RLTrainer(Protocol):
    """What the RL step needs of a trainer. `trainer.Trainer` implements it."""

    @property
    def weights(self) -> Weights: ...

    @property
    def version(self) -> int:
        """How many optimiser steps the weights have taken."""

    def train_step(self, groups: Sequence[Sequence[TrainingSample]], lr: float) -> Metrics: ...
