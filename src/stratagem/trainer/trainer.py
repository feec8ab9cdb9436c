"""The trainer: from a step's samples to new weights, one optimiser step a mini-batch."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stratagem.core import ranks
from stratagem.core.errors import StratagemError, suggest
from stratagem.core.plugins import load_plugin, plugin_name
from stratagem.core.training import Metrics, TrainingSample
from stratagem.trainer.config import LossConfig
from stratagem.trainer.logprob_model import ChunkLoss
from stratagem.trainer.losses import (
    POLICY_LOSSES,
    LossFn,
    LossInputs,
    Normalizer,
    cross_entropy,
    importance_weights,
    kl_penalty,
)
from stratagem.trainer.packing import Pack
from stratagem.trainer.policy import Policy

logger = logging.getLogger(__name__)

_WIDE_SEQUENCE_CLIP = 0.1


class _Tokens(NamedTuple):
    """What the loss reads of a chunk's trained tokens. Each is [T]."""

    pg: Tensor
    ce: Tensor
    kl: Tensor
    scale: Tensor
    sequence_log_ratio: Tensor
    off_policy: Tensor
    engine_logprobs: Tensor
    old_logprobs: Tensor
    reference_logprobs: Tensor


class Trainer:
    def __init__(
        self, policy: Policy, config: LossConfig, importance_sampling: bool = False
    ) -> None:
        """Truncated importance sampling weights a token by min(p_old / p_engine, importance_cap).
        Tokens from older weights always get it. `importance_sampling` gives it to all, for an
        engine whose kernels are not the trainer's."""
        self.policy, self.config, self.importance_sampling = policy, config, importance_sampling
        self.loss_fn, self._old_version = load_loss(config), self.version
        self._sequence_level = bool(config.built_in_loss and config.built_in_loss.sequence_level)
        if self._sequence_level and max(config.clip_low, config.clip_high) >= _WIDE_SEQUENCE_CLIP:
            logger.warning(
                "clip_low = %g and clip_high = %g will hardly ever clip GSPO's ratio, which is a "
                "mean over a rollout. Remove both keys for its paper's 3e-4 and 4e-4.",
                *(config.clip_low, config.clip_high),
            )

    @property
    def weights(self) -> Policy:
        return self.policy

    @property
    def version(self) -> int:
        return self.policy.optimizer.updates

    def train_step(self, groups: Sequence[Sequence[TrainingSample]], lr: float) -> Metrics:
        """`groups` has an entry for each problem of the step; those of other ranks are empty."""
        started, size = time.perf_counter(), self.config.mini_batch or len(groups)
        self._old_version = self.version
        batches = [
            self.prepare([sample for group in groups[at : at + size] for sample in group])
            for at in range(0, len(groups), size)
        ]
        # The first mini-batch meets unchanged weights, so its own pass gives its old_logprobs.
        later = [[s for s in batch if "pg" in s.weights] for batch in batches[1:]]
        # In bfloat16, another packing moves a rollout's ratio by more than GSPO's clip range.
        for together in later if self._sequence_level else [list(chain(*later))]:
            for sample, logprobs in zip(together, self.policy.logprobs(together), strict=True):
                sample.old_logprobs = logprobs

        own, norms = [], []
        for batch in batches:
            own.append(self.backward(batch))
            norms.append(self.policy.optimizer.step(lr))
        sums: Any = Counter()
        for part in (part for parts in ranks.gather(own) for part in parts):
            sums.update(part)
        tokens = sums["tokens"]
        means = {k[5:]: total / tokens for k, total in sums.items() if k.startswith("loss/")}
        return {
            "loss": sums["loss"] / len(batches) if math.isfinite(sums["loss"]) else None,
            **_describe_norms(norms),
            "clip_fraction": means.pop("clip_fraction", 0.0),
            **({"loss_metrics": means} if means else {}),
            "kl": sums["kl"] / tokens if tokens and self.config.kl else None,
            "logprob_gap": sums["gap"] / sums["sampled"] if sums["sampled"] else None,
            "capped_fraction": sums["capped"] / tokens if tokens else 0.0,
            "trained_tokens": int(tokens),
            "seconds": time.perf_counter() - started,
        }

    def prepare(self, samples: Sequence[TrainingSample]) -> list[TrainingSample]:
        """Normalise one mini-batch, and return the samples that need a backward pass."""
        config = self.config
        samples = normalize(samples, config.normalizer, self.policy.prompter.format.max_tokens)
        if config.kl:
            anchored = [sample for sample in samples if "kl" in sample.weights]
            found = self.policy.reference_logprobs(anchored)
            for sample, logprobs in zip(anchored, found, strict=True):
                sample.reference_logprobs = logprobs
        if not config.built_in_loss:
            # A user's loss may have a gradient where the advantage is 0.
            return samples
        return [sample for sample in samples if any(map(any, sample.weights.values()))]

    def backward(self, samples: Sequence[TrainingSample]) -> dict[str, float]:
        """Accumulate the gradient of prepared samples. Returns sums over their tokens."""
        sums: Any = Counter()
        log_ratios = self._sequence_log_ratios(samples) if self._sequence_level else {}

        def loss_of(pack: Pack) -> ChunkLoss:
            table = self._token_table(pack, log_ratios)
            return lambda which, logprobs: self._loss(logprobs, _Tokens(*table[:, which]), sums)

        self.policy.logprob_model.backward(samples, loss_of)
        return dict(sums)

    def _sequence_log_ratios(self, samples: Sequence[TrainingSample]) -> dict[int, float]:
        """The mean of log(p / p_old) by `id` of sample, from a pass without gradients, as the
        backward pass sees only chunks. Samples without old_logprobs have a ratio of 1."""
        moved = [sample for sample in samples if sample.old_logprobs]
        # A collective, so a rank with no samples calls it too. If no rank has any, it runs no pass.
        found = self.policy.logprobs(moved)
        return {
            id(sample): (sum(logprobs) - sum(sample.old_logprobs)) / len(logprobs)
            for sample, logprobs in zip(moved, found, strict=True)
        }

    def _token_table(self, pack: Pack, log_ratios: Mapping[int, float]) -> Tensor:
        """The fields of `_Tokens` for a micro-batch, as [fields, trained tokens]."""
        current, table = (None, self._old_version), list[list[float]]([] for _ in _Tokens._fields)
        for sample in pack.samples:
            count = len(sample.target_ids)
            own: dict[str, Sequence[float]] = {
                **{str(term): weights for term, weights in sample.weights.items()},
                "scale": [sample.scale] * count,
                "sequence_log_ratio": [log_ratios.get(id(sample), 0.0)] * count,
                "off_policy": [
                    self.importance_sampling or v not in current for v in sample.policy_versions
                ],
                "engine_logprobs": sample.engine_logprobs,
                "old_logprobs": sample.old_logprobs or [math.nan] * count,
                "reference_logprobs": sample.reference_logprobs or [math.nan] * count,
            }
            for row, name in zip(table, _Tokens._fields, strict=True):
                row += own.get(name, [0.0] * count)
        return torch.tensor(table, device=self.policy.device)

    def _loss(self, logprobs: Tensor, tokens: _Tokens, sums: Any) -> Tensor:
        """The scalar loss of a chunk: the sum of its weighted terms. `logprobs` is [T]."""
        old = torch.where(tokens.old_logprobs.isnan(), logprobs.detach(), tokens.old_logprobs)
        inputs = LossInputs(logprobs, old, tokens.pg, tokens.engine_logprobs)
        extra = [tokens.sequence_log_ratio] if self._sequence_level else []
        policy_loss, metrics = self._check_loss(self.loss_fn(inputs, *extra), logprobs)
        importance = torch.where(tokens.off_policy > 0, importance_weights(inputs), 1)
        losses = policy_loss * importance.clamp(max=self.config.importance_cap)
        losses = losses + tokens.ce * cross_entropy(logprobs)
        sums["capped"] += (importance > self.config.importance_cap).sum().item()
        if self.config.kl:
            known = ~tokens.reference_logprobs.isnan()
            reference = torch.where(known, tokens.reference_logprobs, logprobs.detach())
            divergence = kl_penalty(logprobs, reference)
            losses = losses + tokens.kl * divergence
            sums["kl"] += divergence.sum().item()
        loss, gaps = (losses * tokens.scale).sum(), (old - tokens.engine_logprobs).abs()
        sums.update({f"loss/{name}": values.sum().item() for name, values in metrics.items()})
        sums.update(loss=loss.item(), tokens=len(logprobs))
        sums.update(gap=gaps.nansum().item(), sampled=gaps.isfinite().sum().item())
        return loss

    def _check_loss(self, result: Any, logprobs: Tensor) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Refuse a loss that is not per token: a mean would broadcast, and train silently."""
        losses, metrics = result if isinstance(result, tuple) else (result, {})
        shapes = {getattr(each, "shape", None) for each in (losses, *metrics.values())}
        if shapes != {logprobs.shape} or not losses.requires_grad:
            raise StratagemError(
                f"The loss '{plugin_name(self.config.loss)}' must return one value for each token, "
                "computed from inputs.logprobs, as must each metric. Leave out mean() and sum()."
            )
        return losses, metrics


def load_loss(config: LossConfig) -> LossFn:
    loss = config.loss
    if built_in := config.built_in_loss:
        return partial(built_in.function, clip_low=config.clip_low, clip_high=config.clip_high)
    if not isinstance(loss, str):
        return loss
    if ":" not in loss:
        raise StratagemError(
            f"There is no loss '{loss}'. {suggest(loss.lower(), POLICY_LOSSES)} "
            "Name one of your own as module:name."
        )
    return load_plugin(loss, "loss")


def normalize(
    samples: Sequence[TrainingSample], normalizer: Normalizer, max_tokens: int
) -> list[TrainingSample]:
    """Set the scale of the samples that have trained tokens, over all ranks, and return those."""
    samples = [sample for sample in samples if sample.target_ids]
    counts = ranks.gather((len(samples), sum(len(sample.target_ids) for sample in samples)))
    count, tokens = map(sum, zip(*counts, strict=True))
    for sample in samples:
        length = len(sample.target_ids) if normalizer == "sequence" else max_tokens
        sample.scale = 1 / (tokens if normalizer == "token" else count * length)
    return samples


def _describe_norms(norms: Sequence[float]) -> Metrics:
    finite = [norm for norm in norms if math.isfinite(norm)]
    return {
        "grad_norm": fmean(finite) if finite else None,
        "skipped_updates": len(norms) - len(finite),
    }
