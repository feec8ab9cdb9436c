"""From a step's rows to new weights."""

import copy
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.core.prompts import Prompter
from stratagem.training.config import RLConfig
from stratagem.training.loss import kl_penalty, policy_loss
from stratagem.training.optimizer import Optimizer
from stratagem.training.packing import Pack
from stratagem.training.rows import Row, normalize
from stratagem.training.scorer import Scorer

logger = logging.getLogger(__name__)

Sums = defaultdict[str, float]

_MOST_FAILURES_IN_A_ROW = 3


class Updater:
    def __init__(
        self, model: Any, dtype: torch.dtype, prompter: Prompter, config: RLConfig
    ) -> None:
        self.config, self.max_tokens = config, prompter.format.max_tokens
        self.optimizer = Optimizer(model, dtype, config)
        sizes = (prompter.vocabulary, config.micro_batch_tokens)
        self.scorer = Scorer(model, *sizes, recompute=config.gradient_checkpointing)
        self.reference = Scorer(copy.deepcopy(model), *sizes) if config.kl else None
        self._failures = 0

    def update(self, groups: Sequence[Sequence[Row]], lr: float) -> dict[str, Any]:
        """One optimiser step for each mini-batch of `groups`; returns the figures to log."""
        size = self.config.mini_batch or len(groups)
        batches = [
            self.prepare([row for group in groups[at : at + size] for row in group])
            for at in range(0, len(groups), size)
        ]
        # The first mini-batch is on policy, and is its own old policy.
        later = [row for batch in batches[1:] for row in batch]
        for row, logprobs in zip(later, self.scorer.logprobs(later), strict=True):
            row.old_logprobs = logprobs

        sums: Sums = defaultdict(float)
        norms = []
        for batch in batches:
            for name, value in self.backward(batch).items():
                sums[name] += value
            norms.append(self._step(lr))
        finite = [norm for norm in norms if math.isfinite(norm)]
        tokens = sums["tokens"]
        return {
            "loss": sums["loss"] / len(batches) if math.isfinite(sums["loss"]) else None,
            "grad_norm": fmean(finite) if finite else None,
            "skipped_updates": len(norms) - len(finite),
            "clip_fraction": sums["clipped"] / tokens if tokens else 0.0,
            "kl": sums["kl"] / tokens if tokens and self.reference else None,
            "logprob_gap": sums["gap"] / sums["sampled"] if sums["sampled"] else None,
            "trained_tokens": int(tokens),
        }

    def prepare(self, rows: Sequence[Row]) -> list[Row]:
        """The rows of one mini-batch that need a backward pass, scaled as parts of the whole."""
        rows = normalize(rows, self.config.normalizer, self.max_tokens)
        if self.reference is None:
            return [row for row in rows if row.advantage]
        for row, logprobs in zip(rows, self.reference.logprobs(rows), strict=True):
            row.reference_logprobs = logprobs
        return rows

    def backward(self, rows: Sequence[Row]) -> Sums:
        """Add the gradient of prepared rows to the masters'; returns sums over their tokens."""
        sums: Sums = defaultdict(float)
        for pack in self.scorer.packs(rows):
            self.scorer.backward(pack, _PackLoss(pack, self.config, self.scorer.model.device, sums))
        return sums

    def _step(self, lr: float) -> float:
        norm = self.optimizer.step(lr)
        self._failures = 0 if math.isfinite(norm) else self._failures + 1
        if self._failures >= _MOST_FAILURES_IN_A_ROW:
            raise StratagemError(
                f"The gradient was not finite in {self._failures} updates in a row; none reached "
                "the weights. Check the size of the rewards, lower lr or set engine.dtype=float32."
            )
        if self._failures:
            logger.warning("The gradient was not finite, so this update was skipped.")
        return norm


class _PackLoss:
    def __init__(self, pack: Pack, config: RLConfig, device: torch.device, sums: Sums) -> None:
        self.config, self.sums = config, sums
        columns = [
            (row.advantage * target.weight, row.scale, target.sampler_logprob, old, reference)
            for row in pack.rows
            for target, old, reference in zip(
                row.targets,
                row.old_logprobs or [math.nan] * len(row.targets),
                row.reference_logprobs or [math.nan] * len(row.targets),
                strict=True,
            )
        ]
        self.columns = torch.tensor(columns, device=device)

    def __call__(self, which: Tensor, logprobs: Tensor) -> Tensor:
        advantages, scales, sampled, old, reference = self.columns[which].T
        old = torch.where(old.isnan(), logprobs.detach(), old)
        losses, clipped = policy_loss(
            logprobs, old, advantages, self.config.clip_low, self.config.clip_high
        )
        if self.config.kl:
            divergence = kl_penalty(logprobs, reference)
            losses = losses + self.config.kl * divergence
            self.sums["kl"] += divergence.sum().item()
        loss = (losses * scales).sum()
        gaps = (old - sampled).abs()
        self.sums["loss"] += loss.item()
        self.sums["tokens"] += len(which)
        self.sums["clipped"] += clipped.sum().item()
        self.sums["gap"] += gaps.nansum().item()
        self.sums["sampled"] += gaps.isfinite().sum().item()
        return loss
