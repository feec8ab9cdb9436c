"""What passes between the RL step, the trainer and the engines. It imports no torch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

from stratagem.core.images import Images
from stratagem.core.trajectory import Span

if TYPE_CHECKING:
    import torch

Metrics = dict[str, Any]

LossTerm = Literal["pg", "ce", "kl"]
"""Policy gradient, cross-entropy, and the KL divergence from the stage's first model."""


@dataclass(slots=True)
class TrainingSample:
    """One sequence to train on. Lists after `images` have one entry for each trained token.

    Targets are not the input shifted by one: an end-of-turn token inside a rollout is trained on,
    but is not part of the input.
    """

    input_ids: list[int]
    images: Images | None = None
    positions: list[int] = field(default_factory=list)
    """The input position whose logits predict the token."""
    target_ids: list[int] = field(default_factory=list)
    temperatures: list[float] = field(default_factory=list)
    weights: dict[LossTerm, list[float]] = field(default_factory=dict)
    """Each token's weight in each loss term; for `pg`, its advantage. SFT has only `ce`."""
    engine_logprobs: list[float] = field(default_factory=list)
    """As the engine sampled it; NaN for injected text."""
    policy_versions: list[int | None] = field(default_factory=list)
    """The version of the weights that sampled it; None for injected text."""
    old_logprobs: list[float] = field(default_factory=list)
    """Set by the trainer, for mini-batches after the first of a step."""
    reference_logprobs: list[float] = field(default_factory=list)
    """Set by the trainer, for the KL term."""
    scale: float = 1.0
    """Set by the trainer: the sample's share of the loss, which no later split changes."""
    prompt_length: int = 0

    @classmethod
    def of(
        cls,
        spans: Sequence[Span],
        *,
        pg: float | Sequence[float] | None = None,
        ce: float | Sequence[float] = 0.0,
        kl: float = 0.0,
    ) -> Self:
        """Flatten a trajectory's spans.

        The advantage `pg`, and `ce`, are multiplied by each span's weight, unless `ce` gives a
        weight for each span. `pg` may be given for each span too. `kl` applies to every trained
        token. The environment's spans are never trained.
        """
        taught = list(ce) if isinstance(ce, Sequence) else [ce * span.weight for span in spans]
        advantages = dict(enumerate(pg if isinstance(pg, Sequence) else [pg or 0.0] * len(spans)))
        sample = cls([], spans[0].images, prompt_length=len(spans[0].ids))
        terms: dict[LossTerm, list[float]] = {"pg": [], "ce": [], "kl": []}
        for at, (span, following) in enumerate(zip_longest(spans, spans[1:])):
            start, versions = len(sample.input_ids), span.versions
            read = span.ids_before(following)
            # Skip the EOS target when the next span is taught: one position predicts both.
            targets = read if following and taught[at + 1] else span.ids
            trained = span.author != "environment" and (span.weight or taught[at])
            # Nothing predicts the very first token.
            for place in range(not start, len(targets)) if trained else ():
                sample.positions.append(start + place - 1)
                sample.target_ids.append(span.ids[place])
                sample.temperatures.append(span.temperature or 1.0)
                sample.engine_logprobs.append(span.logprobs[place] if span.logprobs else math.nan)
                sample.policy_versions.append(versions[place])
                terms["pg"].append(advantages.get(at, 0.0) * span.weight)
                terms["ce"].append(taught[at])
                terms["kl"].append(kl)
            sample.input_ids += read
        del sample.input_ids[sample.positions[-1] + 1 if sample.positions else 0 :]
        sample.weights = {
            t: w for t, w in terms.items() if any(w) or (t == "pg" and pg is not None)
        }
        return sample

    def with_prompt(self, prompt: Span) -> Self:
        """The same targets after another prompt, such as the bare one in place of a guided one.

        The engine's log-probabilities stay, and importance sampling corrects a policy gradient.
        """
        shift = len(prompt.ids) - self.prompt_length
        return replace(
            self,
            input_ids=[*prompt.ids, *self.input_ids[self.prompt_length :]],
            images=prompt.images,
            positions=[position + shift for position in self.positions],
            policy_versions=[
                version if version is None else -1 for version in self.policy_versions
            ],
            prompt_length=len(prompt.ids),
        )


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
