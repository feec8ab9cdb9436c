"""The loss terms: policy gradients (PPO's clip, CISPO, GSPO), cross-entropy and the KL penalty.

Each takes tensors [T], one entry per token, and returns them unreduced. The trainer normalises,
and calls a loss on chunks of tokens that may split a rollout.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

# exp(20) is far past any clip, and leaves fp32 room for the products in a gradient.
_LARGEST_LOG_RATIO = 20.0

Normalizer = Literal["constant", "sequence", "token"]


class LossInputs(NamedTuple):
    """Each is [T]. Log-probabilities are at the sampling temperature."""

    logprobs: Tensor
    """Under the weights being trained. Only this one has a gradient."""
    old_logprobs: Tensor
    """Under the weights before this step's first update."""
    advantages: Tensor
    engine_logprobs: Tensor
    """As the engine sampled them; NaN for injected text."""


LossFn = Callable[[LossInputs], Tensor | tuple[Tensor, Mapping[str, Tensor]]]
"""Returns the loss [T], and perhaps metrics [T] whose means over the step are logged."""


def ppo_clip_loss(
    inputs: LossInputs, clip_low: float, clip_high: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """PPO's clipped objective as GRPO uses it: -min(r A, clip(r) A), with r = p / p_old.

    TemplateRL, Eq. 9. With plan tokens' advantages weighted, it is Explore-Execute Chain's Eq. 3.
    """
    log_ratio = inputs.logprobs - inputs.old_logprobs
    return _clipped_objective(log_ratio, inputs.advantages, clip_low, clip_high)


def cispo_loss(
    inputs: LossInputs, clip_low: float, clip_high: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """CISPO, from MiniMax-M1 (arXiv:2506.13585): -stop_gradient(clip(r)) A log p.

    The clip bounds a token's weight, so a clipped token keeps a gradient.
    """
    ratio = (inputs.logprobs.detach() - inputs.old_logprobs).exp()
    weight = ratio.clamp(1 - clip_low, 1 + clip_high)
    return -weight * inputs.advantages * inputs.logprobs, {"clip_fraction": weight != ratio}


def gspo_loss(
    inputs: LossInputs, sequence_log_ratios: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Group Sequence Policy Optimization (arXiv:2507.18071): PPO's clip on a rollout's ratio.

    `sequence_log_ratios` gives each token the mean of log(p / p_old) over its rollout. This is the
    paper's GSPO-token form: the ratio has the rollout's value and the token's gradient. It equals
    GSPO where a rollout's tokens weigh the same, and otherwise keeps each weight on its own token.
    """
    log_ratio = sequence_log_ratios + (inputs.logprobs - inputs.logprobs.detach())
    return _clipped_objective(log_ratio, inputs.advantages, clip_low, clip_high)


def _clipped_objective(
    log_ratio: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, dict[str, Tensor]]:
    ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO).exp()
    plain = ratio * advantages
    clipped = ratio.clamp(1 - clip_low, 1 + clip_high) * advantages
    is_clipped = clipped < plain
    return -torch.where(is_clipped, clipped, plain), {"clip_fraction": is_clipped}


def importance_weights(inputs: LossInputs) -> Tensor:
    """p_old / p_engine, for truncated importance sampling. Injected text has a weight of 1."""
    return (inputs.old_logprobs - inputs.engine_logprobs).nan_to_num(0).exp()


def cross_entropy(logprobs: Tensor) -> Tensor:
    """The loss of SFT and of imitation. Nothing clips it, so a rare token can become likely."""
    return -logprobs


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Schulman's k3 estimator of the KL divergence from the reference. It is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(max=_LARGEST_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


class PolicyLoss(NamedTuple):
    """A policy-gradient loss, with the defaults and the inputs that it needs."""

    function: Callable[..., Any]
    clip_low: float = 0.2
    clip_high: float = 0.2
    normalizer: Normalizer | None = None
    """None leaves it to the advantage's algorithm."""
    sequence_level: bool = False
    """Whether its second argument is each token's sequence log-ratio."""


POLICY_LOSSES = {
    "ppo_clip": PolicyLoss(ppo_clip_loss),
    # No lower bound, and ScaleRL's upper bound of 5.
    "cispo": PolicyLoss(cispo_loss, 1.0, 4.0, "token"),
    "gspo": PolicyLoss(gspo_loss, 3e-4, 4e-4, "sequence", sequence_level=True),
}
