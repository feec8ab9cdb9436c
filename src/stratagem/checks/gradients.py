"""Checks of the trainer's gradients against those of transformers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from stratagem.checks import reference
from stratagem.checks.finding import Finding
from stratagem.checks.setting import TEMPERATURE, Setting
from stratagem.checks.tolerance import Error, judged
from stratagem.core import ranks
from stratagem.core.training import TrainingSample
from stratagem.core.trajectory import Span
from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer.sharding import unsharded
from stratagem.trainer.trainer import Trainer


def gradients_short(setting: Setting) -> Finding:
    """Check short samples, in both batched and single-path blocks of tree attention."""
    length = setting.workload.short
    prompt = length // 12
    replies = [length - prompt, length // 4, *(length // 15 - n for n in range(4))]
    config = RLConfig(micro_batch_tokens=setting.workload.micro_batch_tokens)
    return _compared(setting, random_group(setting, prompt, replies, seed=0), config)


def gradients_long(setting: Setting) -> Finding:
    """Check two long samples in one micro-batch. The second has fewer queries than keys, which on
    a GPU takes the lower-right causal kernel."""
    length = setting.workload.long
    samples = random_group(setting, length // 4, [length * 3 // 4, length * 3 // 8], seed=0)
    config = RLConfig(micro_batch_tokens=2 * length, gradient_checkpointing=True)
    return _compared(setting, samples, config)


def random_group(
    setting: Setting, prompt: int, replies: Sequence[int], seed: int
) -> list[TrainingSample]:
    """Random replies of these lengths to one random prompt, with advantages of 1 and -1."""
    spans = [
        Span(role="step", ids=setting.tokens(size, n), weight=1.0, temperature=TEMPERATURE)
        for n, size in enumerate(replies, 100 * seed + 1)
    ]
    asked = Span(role="prompt", ids=setting.tokens(prompt, 100 * seed))
    samples = (TrainingSample.of((asked, span), pg=(-1.0) ** n) for n, span in enumerate(spans))
    return [replace(sample, scale=1 / sum(replies)) for sample in samples]


def _compared(setting: Setting, samples: Sequence[TrainingSample], config: RLConfig) -> Finding:
    # Each rank weighs the same samples differently, so one reference pass gives the sum over ranks.
    def weighed(over: Iterable[int]) -> list[TrainingSample]:
        factors = (sum(1 + (rank + n) % 3 for rank in over) for n in range(len(samples)))
        pairs = zip(samples, factors, strict=True)
        return [
            replace(sample, weights={"pg": [a * by for a in sample.weights["pg"]]})
            for sample, by in pairs
        ]

    own, summed = weighed([ranks.rank()]), weighed(range(ranks.size()))
    expected = reference.gradients(setting.model(torch.float32), summed)

    def error(dtype: torch.dtype) -> Error:
        theirs = 0.0
        if dtype != torch.float32:
            _, theirs = _worst(reference.gradients(setting.model(dtype), summed).items(), expected)
        policy = setting.policy(config, dtype)
        Trainer(policy, config).backward(own)
        masters = policy.optimizer.masters.items()
        module, ours = _worst(((name, unsharded(each.grad)) for name, each in masters), expected)
        return Error(ours, theirs, {"worst_module": module})

    return judged(
        f"relative error of the gradient, at up to {len(samples[0].input_ids) + 1:,} tokens",
        {dtype: error(dtype) for dtype in setting.dtypes},
        "Do not train here. Try one rank, or another release of torch or transformers.",
    )


def _worst(
    found: Iterable[tuple[str, Tensor]], expected: Mapping[str, Tensor]
) -> tuple[str, float]:
    """The kind of module with the largest error over all layers. In one norm over the model, the
    large modules would hide the small."""
    squares: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2))
    for name, gradient in found:
        kind = re.sub(r"^model\.(layers\.\d+\.)?|\.(weight|bias)$", "", name)
        pair = (gradient - expected[name], expected[name])
        squares[kind] += torch.stack([each.square().sum() for each in pair]).cpu()
    errors = {
        kind: (wrong / size).sqrt().nan_to_num(torch.inf, torch.inf).item()
        for kind, (wrong, size) in squares.items()
    }
    return max(errors.items(), key=lambda entry: entry[1])
