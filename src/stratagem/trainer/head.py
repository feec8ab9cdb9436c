"""The LM head, applied in chunks so that the logits of a whole micro-batch never exist at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.models.logits import row_blocks, scale_logits


def logits_at_once(device: torch.device) -> int:
    return 2**24 if device.type == "cpu" else 2**27


class Head:
    def __init__(self, model: Any, vocabulary: int) -> None:
        self.linear = model.get_output_embeddings()
        self.vocabulary = vocabulary
        self.transform = _find_transform(model)
        self.chunk: int | None = None
        """Positions at a time; by default as many as suit the device."""

    def logprobs(
        self,
        hidden: Tensor,
        places: Sequence[int],
        tokens: Sequence[int],
        temperatures: Sequence[float],
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield chunks of (target indexes [n], fp32 log-probabilities [n]).

        `hidden` is [tokens, hidden size], and `places` gives each target's row in it. Run each
        chunk's backward pass before asking for the next, to hold only one chunk's logits.
        """
        distinct: dict[tuple[int, float], int] = {}
        pairs = zip(places, temperatures, strict=True)
        device = hidden.device
        source = torch.tensor([distinct.setdefault(p, len(distinct)) for p in pairs], device=device)
        place = torch.tensor([place for place, _ in distinct], device=device)
        temperature = torch.tensor([temperature for _, temperature in distinct], device=device)
        token = torch.tensor(tokens, device=device)
        most = self.chunk or max(logits_at_once(device) // self.vocabulary, 1)
        size = -(-len(distinct) // -(-len(distinct) // most))
        for start in range(0, len(distinct), size):
            which = ((source >= start) & (source < start + size)).nonzero()[:, 0]
            chunk = slice(start, start + size)
            rows, wanted = source[which] - start, token[which]
            yield which, self._picked(hidden[place[chunk]], temperature[chunk], rows, wanted)

    def _picked(self, hidden: Tensor, temperature: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        logits = self.transform(self.linear(hidden))
        if logits.shape[1] > self.vocabulary:
            logits = logits[:, : self.vocabulary]
        return _PickedLogSoftmax.apply(logits, temperature[:, None], rows, tokens)


class _PickedLogSoftmax(torch.autograd.Function):
    """log_softmax(logits / temperature)[rows, tokens] in fp32. Its gradient overwrites the logits,
    where autograd would make four more tensors of their size."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        logits, temperature, rows, tokens = inputs
        ctx.kept = logits.detach(), temperature, rows, tokens
        likeliest = torch.cat(
            [_softmax(logits[own], temperature[own]).amax(-1) for own in row_blocks(logits)]
        )
        below = logits[rows, tokens].float() - logits.amax(-1)[rows]
        return below / temperature[rows, 0] + likeliest.log()[rows]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        logits, temperature, rows, tokens = ctx.kept
        del ctx.kept
        scaled = grads[0] / temperature[rows, 0]
        totals = scaled.new_zeros(len(logits)).index_put_((rows,), scaled, accumulate=True)
        for own in row_blocks(logits):
            grad = _softmax(logits[own], temperature[own]).mul_(-totals[own, None])
            inside = (rows >= own.start) & (rows < own.stop)
            picked = rows[inside] - own.start, tokens[inside]
            logits[own] = grad.index_put_(picked, scaled[inside], accumulate=True)
        return logits, None, None, None


def _softmax(logits: Tensor, temperature: Tensor) -> Tensor:
    return scale_logits(logits, temperature).softmax(-1)


@torch.no_grad()
def _find_transform(model: Any) -> Callable[[Tensor], Tensor]:
    """Find the soft cap or scale that the model applies to its logits, by testing candidates."""
    config = model.config.get_text_config()
    candidates: list[Callable[[Tensor], Tensor]] = []
    if cap := getattr(config, "final_logit_softcapping", None):
        candidates.append(lambda logits: torch.tanh(logits / cap) * cap)
    if factor := getattr(config, "logit_scale", None):
        candidates.append(lambda logits: logits * factor)
    if divisor := getattr(config, "logits_scaling", None):
        candidates.append(lambda logits: logits / divisor)
    candidates.append(lambda logits: logits)

    ids = torch.arange(3, 7, device=model.device)[None]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    expected = model(**inputs).logits.float()
    hidden, linear = model.base_model(**inputs)[0], model.get_output_embeddings()
    if hidden.shape[-1] == linear.weight.shape[1]:
        for transform in candidates:
            if torch.allclose(transform(linear(hidden)).float(), expected, rtol=0.01, atol=1e-4):
                return transform
    raise StratagemError(
        f"The architecture '{config.model_type}' computes its logits in a way that the trainer "
        "cannot reproduce. It can be evaluated; to train, choose another model."
    )
