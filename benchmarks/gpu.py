"""Parity and speed of sampler and trainer beside transformers, on random weights in the shape of
Qwen2.5-1.5B. It downloads nothing: python -m benchmarks.gpu [--tiny]"""

import argparse
import asyncio
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config

from stratagem.core.hardware import EngineConfig
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.sampler import SamplingParams
from stratagem.core.trajectory import Span, Trajectory
from stratagem.sampling.embedded import EmbeddedSampler
from stratagem.training.rows import Row, to_row
from stratagem.training.scorer import Scorer

SHAPE = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
FULL, TINY = (151_936, 1536, 8960, 28, 12), (512, 32, 64, 2, 4)
TEMPERATURE, TOP_P = 0.8, 0.95
# Only fp32 is held to a bound: in bfloat16 the order of a sum alone moves the result.
LARGEST_FP32_GAP, LARGEST_FP32_GRADIENT_ERROR = 1e-4, 1e-3


def build(shape: tuple[int, ...], device: torch.device) -> tuple[Any, Prompter]:
    sizes = dict(zip(SHAPE.split(), shape, strict=True))
    config = Qwen2Config(**sizes, num_key_value_heads=2, tie_word_embeddings=True)
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    words = models.WordLevel({str(n): n for n in range(config.vocab_size)}, unk_token="0")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))
    return model, Prompter(tokenizer, PromptFormat(), config.max_position_embeddings)


def our_rollouts(
    sampler: EmbeddedSampler, prompts: torch.Tensor, samples: int, tokens: int
) -> list[Row]:
    async def rollout(ids: list[int], seed: int) -> Row:
        prompt = Span(role="prompt", ids=tuple(ids))
        params = SamplingParams(max_tokens=tokens, seed=seed, temperature=TEMPERATURE, top_p=TOP_P)
        spans = (prompt, await sampler.sample([prompt], params))
        return to_row(Trajectory(Problem(id="", question=""), spans), 1.0)

    async def group() -> list[Row]:
        repeated = prompts.repeat_interleave(samples, 0).tolist()
        return await asyncio.gather(*(rollout(ids, seed) for seed, ids in enumerate(repeated)))

    sampler.release()
    return asyncio.run(group())


def our_backward(scorer: Scorer, rows: list[Row]) -> None:
    scorer.model.zero_grad()
    scorer.backward(rows, lambda pack: lambda _, logprobs: -logprobs.sum())


def plain_backward(model: Any, rows: list[Row]) -> torch.Tensor:
    model.zero_grad()
    found = []
    for at in range(0, len(rows), 16):
        ids = torch.tensor([row.ids for row in rows[at : at + 16]], device=model.device)
        targets = ids.new_tensor([[t.token for t in row.targets] for row in rows[at : at + 16]])
        logits = model(ids, logits_to_keep=targets.shape[1], use_cache=False).logits
        logprobs = (logits.float() / TEMPERATURE).log_softmax(-1).gather(2, targets[..., None])
        (-logprobs.sum()).backward()
        found.append(logprobs.detach().flatten())
    return torch.cat(found)


def gradient(model: Any) -> torch.Tensor:
    return torch.cat([parameter.grad.flatten().float() for parameter in model.parameters()])


def parity(model: Any, prompter: Prompter, prompts: torch.Tensor) -> tuple[float, float]:
    rows = our_rollouts(EmbeddedSampler(model, prompter, EngineConfig()), prompts[:2], 4, 24)
    expected = plain_backward(model, rows)
    sampled = expected.new_tensor(
        [target.sampler_logprob for row in rows for target in row.targets]
    )
    plain = gradient(model)
    our_backward(Scorer(model, prompter.vocabulary), rows)
    error = (gradient(model) - plain).norm() / plain.norm()
    model.zero_grad()
    return (sampled - expected).abs().max().item(), error.item()


def seconds(work: Callable[[], object]) -> float:
    """The median of three runs, after one to warm up."""
    times = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return median(times[1:])


def speed(model: Any, prompter: Prompter, prompts: torch.Tensor, samples: int, tokens: int) -> None:
    sampler = EmbeddedSampler(model, prompter, EngineConfig())
    sample = partial(our_rollouts, sampler, prompts, samples, tokens)
    generate = partial(
        model.generate,
        prompts,
        attention_mask=torch.ones_like(prompts),
        num_return_sequences=samples,
        max_new_tokens=tokens,
        do_sample=True,
        temperature=TEMPERATURE,
        top_p=TOP_P,
        top_k=0,
    )
    rows, scorer = sample(), Scorer(model, prompter.vocabulary)
    backward = (partial(our_backward, scorer, rows), partial(plain_backward, model, rows))
    for name, contenders in [("Sampling", (sample, generate)), ("Forward and backward", backward)]:
        ours, plain = map(seconds, contenders)
        work = f"{len(prompts)} x {samples} x {tokens}"
        print(f"{name} {work}: {ours:.2f} s, transformers {plain:.2f} s, {plain / ours:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a small shape, which a CPU can run")
    tiny, engine = parser.parse_args().tiny, EngineConfig()
    device = engine.torch_device()
    if device.type != "cuda" and not tiny:
        sys.exit("No CUDA device was found. Add --tiny to try the benchmark on a CPU.")
    model, prompter = build(TINY if tiny else FULL, device)
    prompts = torch.randint(prompter.vocabulary, (8, 16 if tiny else 128), device=device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)

    found = {}
    for dtype in dict.fromkeys([torch.float32, engine.torch_dtype()]):
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        gap, error = found[dtype] = parity(model, prompter, prompts)
        print(f"{dtype}: largest log-probability gap {gap:.1e}, gradient error {error:.1e}")
    speed(model, prompter, prompts, *((4, 8) if tiny else (16, 128)))
    gap, error = found[torch.float32]
    if gap > LARGEST_FP32_GAP or error > LARGEST_FP32_GRADIENT_ERROR:
        sys.exit("Parity in fp32 does not hold.")


if __name__ == "__main__":
    main()
