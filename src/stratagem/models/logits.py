"""How the sampler and the trainer both take a softmax over the vocabulary."""

from collections.abc import Iterator

import torch
from torch import Tensor

# A CPU makes its several passes over the logits twice as fast if they stay in its cache.
_CACHED_LOGITS = 2**20
# A token this far below the likeliest adds nothing to a sum in fp32. Further down, probabilities
# turn subnormal, and a CPU takes up to ten times as long over them.
_NEGLIGIBLE = -50.0


def row_blocks(logits: Tensor) -> Iterator[slice]:
    """The rows of `logits` [rows, vocabulary], as many at a time as suit the device."""
    rows = max(_CACHED_LOGITS // logits.shape[1], 1) if logits.is_cpu else len(logits)
    return (slice(at, at + rows) for at in range(0, len(logits), rows))


def scale_logits(logits: Tensor, temperature: Tensor) -> Tensor:
    """`logits` in fp32 over `temperature` [rows, 1], with each row's largest at 0."""
    scaled = logits.to(torch.float32, copy=True)
    return scaled.sub_(scaled.amax(-1, keepdim=True)).div_(temperature).clamp_(min=_NEGLIGIBLE)
