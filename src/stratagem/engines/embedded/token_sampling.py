"""Temperature and top-p sampling, seeded per request and without sorting the vocabulary."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.engines.embedded.request import Request
from stratagem.models.logits import row_blocks, scale_logits

_BLOCK = 256
# Colder than this, logits overflow, and one request would fail its whole batch.
_COLDEST = 1e-6


def choose_tokens(logits: Tensor, requests: Sequence[Request]) -> None:
    """Sample a token for each request from `logits` [requests, vocabulary], and append it.
    Log-probabilities are in fp32, and before top-p."""
    for rows in row_blocks(logits):
        _choose(logits[rows], requests[rows])


def _choose(logits: Tensor, requests: Sequence[Request]) -> None:
    params = [request.params for request in requests]
    temperatures = [[max(each.temperature or 1.0, _COLDEST)] for each in params]
    scaled = scale_logits(logits, torch.tensor(temperatures, device=logits.device))
    probs = scaled.softmax(-1)

    if all(each.temperature == 0 for each in params):
        tokens = _argmax(scaled)
    else:
        seeds = np.array([each.seed % 2**64 for each in params], dtype=np.uint64)
        steps = np.array([len(request.ids) for request in requests], dtype=np.uint64)
        top_p = scaled.new_tensor([each.top_p if each.temperature else 1.0 for each in params])
        tokens = draw_nucleus(probs, top_p, _mix(_mix(seeds) + steps))
        if greedy := [row for row, each in enumerate(params) if each.temperature == 0]:
            tokens[greedy] = _argmax(scaled[greedy])

    logprobs = probs.gather(1, tokens[:, None])[:, 0].log()
    log_normaliser = scaled.gather(1, tokens[:, None])[:, 0] - logprobs
    entropies = (log_normaliser - scaled.mul_(probs).sum(-1)).clamp_(min=0)
    if not logprobs.isfinite().all():
        raise StratagemError(
            "The model gave logits that are not finite. Its weights may be damaged; if not, set "
            "engine.dtype=float32."
        )
    rows = zip(requests, tokens.tolist(), logprobs.tolist(), entropies.tolist(), strict=True)
    for request, token, logprob, entropy in rows:
        request.accept(token, logprob, entropy)


def _argmax(rows: Tensor) -> Tensor:
    # NumPy's is vectorised, and over ten times as fast as torch's on a CPU.
    return torch.from_numpy(rows.numpy().argmax(-1)) if rows.is_cpu else rows.argmax(-1)


def draw_nucleus(probs: Tensor, top_p: Tensor, keys: np.ndarray) -> Tensor:
    """Exact top-p by rejection. `probs` is [B, vocabulary]; `top_p`, `keys` and the result are [B].

    A token is in the nucleus when the likelier tokens hold less than `top_p`. After a miss, only
    those are drawn from, so the rounds are few. A row's draw depends on its own random key alone.
    """
    # A top_p that underflows to 0 would reject even the likeliest token, for ever.
    top_p = top_p.clamp(min=torch.finfo(top_p.dtype).tiny)
    tokens = _draw(probs, keys)
    rows = torch.arange(len(probs), device=probs.device)
    drawn = tokens
    while True:
        chance = probs.gather(1, drawn[:, None])
        # The likelier tokens hold at most 1 - chance, which clears most rows without a pass.
        doubtful = (1 - chance[:, 0] > top_p[rows]).nonzero()[:, 0]
        if not len(doubtful):
            return tokens
        probs = probs.index_select(0, doubtful)
        probs *= (probs - chance[doubtful]).sign_().clamp_(min=0)
        missed = (probs.sum(-1) >= top_p[rows[doubtful]]).nonzero()[:, 0]
        if not len(missed):
            return tokens
        probs, rows, keys = probs[missed], rows[doubtful][missed], _mix(keys)
        drawn = _draw(probs, keys[rows.cpu().numpy()])
        tokens[rows] = drawn


def _draw(weights: Tensor, keys: np.ndarray) -> Tensor:
    """Inverse-CDF sampling of `weights` [B, vocabulary]: first a block, then a token in it."""
    if remainder := -weights.shape[1] % _BLOCK:
        weights = F.pad(weights, (0, remainder))
    blocks = weights.view(len(weights), -1, _BLOCK)
    block = _invert(blocks.sum(-1), keys)
    within = _invert(blocks[torch.arange(len(blocks), device=block.device), block], _mix(~keys))
    return block * _BLOCK + within


def _invert(weights: Tensor, keys: np.ndarray) -> Tensor:
    uniform = torch.from_numpy(((keys >> np.uint64(40)) + 1).astype(np.float32) / 2**24)
    cumulative = weights.cumsum(-1)
    # The mark lies in (0, total], so an entry of weight 0 is never the first to reach it.
    mark = uniform.to(weights.device)[:, None] * cumulative[:, -1:]
    return (cumulative < mark).sum(-1)


def _mix(keys: np.ndarray) -> np.ndarray:
    """SplitMix64: a random stream for each row, with no generator to keep."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
