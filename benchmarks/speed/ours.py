"""Stratagem's side of each comparison."""

import asyncio
import json
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.speed.workload import TEMPERATURE, TOP_P, Workload, emit, peak_gb, report
from stratagem import Problem, load_problems
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.seeds import derive_seed
from stratagem.core.training import TrainingSample
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.engines.embedded.fused import PackedLinear
from stratagem.methods.base import Method
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.writer import Writer
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model, load_prompter
from stratagem.runs.engines import load_engine
from stratagem.runs.memory import parameters
from stratagem.runs.origin import Origin
from stratagem.stages.base import StageContext
from stratagem.stages.rl_loop import RLConfig, RLLoop
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.verifiers import Grader


def engine_for(work: Workload) -> EngineConfig:
    keys = {"device": "cpu", "dtype": work.dtype} | json.loads(work.engine)
    return EngineConfig.model_validate(keys)


def prompter_for(work: Workload) -> Prompter:
    """No answer cue, as the peers have none."""
    format = PromptFormat(max_tokens=work.tokens, answer_cue="")
    return load_prompter(work.model, format, engine_for(work))


def problems_for(work: Workload, batch: int = 0) -> list[Problem]:
    problems = load_problems(work.data)[batch * work.prompts : (batch + 1) * work.prompts]
    system = " ".join(islice(cycle(["think", "well", "and", "be", "brief"]), work.shared))
    return [replace(problem, system=system or None) for problem in problems]


def prompt_ids(work: Workload) -> list[list[int]]:
    prompter = prompter_for(work)
    return [list(prompter.prompt(problem).ids) for problem in problems_for(work)]


def sampling(work: Workload, guided: bool = False) -> None:
    """Every sequence runs to the cap, as the peers' do, so that all do the same work."""
    prompter, engine = prompter_for(work), engine_for(work)
    prompter.eos_ids = frozenset()
    idle = peak_gb()
    sampler: Any = load_engine(Origin(work.model), prompter, engine, seed=0).engine
    weights = parameters(sampler.model) * engine.torch_dtype().itemsize / 1e9
    writer = Writer(sampler, prompter, TEMPERATURE, TOP_P)
    method = _guided(writer, work.tokens) if guided else Plain(writer)
    problems = problems_for(work)

    async def rollouts(repeat: int) -> dict[str, float]:
        before, samples = sampler.decoder.computed_tokens, range(work.samples)
        seeds = [(p, n, derive_seed(repeat, p.id, n)) for p in problems for n in samples]
        written = await asyncio.gather(*(method.rollout(*each) for each in seeds))
        sampler.release()
        tokens = sum(trajectory.sampled_tokens for trajectory in written)
        computed = sampler.decoder.computed_tokens - before
        return {"tokens": tokens, "computed": computed, "idle_gb": idle, "weights_gb": weights}

    report(lambda repeat: asyncio.run(rollouts(repeat)), work.repeats)


def guided_sampling(work: Workload) -> None:
    sampling(work, guided=True)


def _guided(writer: Writer, tokens: int) -> Method:
    """Templates of three and of five default actions, which share the cap evenly."""
    actions = {
        name: a.but(max_tokens=-(-tokens // 5), stop=()) for name, a in DEFAULT_ACTIONS.items()
    }
    actions["CoT"] = DEFAULT_ACTIONS["CoT"]
    sequences = [("SA", "OST", "CoT"), ("DC", "OST", "OST", "SR", "CoT")]
    templates = tuple(Template(actions=sequence, pcc=1) for sequence in sequences)
    return TemplateRL(writer, Library(actions=actions, templates=templates), GuidanceConfig())


def matrix_products(work: Workload) -> None:
    """Only the linear layers of one decoding pass: the limit for this model on this machine."""
    engine, rows = engine_for(work), min(work.prompts * work.samples, 128)
    sampler: Any = EmbeddedEngine(load_model(work.model, engine), prompter_for(work), engine)
    model = sampler.decoder.runner.model
    layers = [m for m in model.modules() if isinstance(m, PackedLinear | torch.nn.Linear)]
    widths = [layer.weight.shape[1] for layer in layers]
    inputs = {width: torch.randn(rows, width, dtype=model.dtype) for width in widths}

    @torch.inference_mode()
    def passes(_: int) -> dict[str, int]:
        for layer, width in list(zip(layers, widths, strict=True)) * 12:
            layer(inputs[width])
        return {"tokens": rows * 12}

    passes(0)  # The first use of a layer packs its weights.
    report(passes, max(work.repeats, 5))


def step(work: Workload, reward: Any = "answer") -> None:
    """One step for each repeat, on the source's problems in order."""
    settings = {"batch": work.prompts, "rollouts": work.samples, "steps": work.repeats}
    settings |= {"algorithm": "grpo", "lr": 1e-6, "rewards": (reward,)}
    config = RLConfig.model_validate(settings | json.loads(work.stage))
    engine = engine_for(work)
    model = load_model(work.model, engine, None if config.lora.rank else torch.float32)
    with Grader() as grader:
        setup = StageContext(prompter_for(work), grader, engine, Path(), seed=0)
        problems = [each for n in range(work.repeats) for each in problems_for(work, n)]
        loop = _InOrder(model, problems, config, setup, Plain)
        for number in range(1, work.repeats + 1):
            started = time.perf_counter()
            metrics, _ = loop.step(loop.batch(number), number, config.lr)
            tokens, phases = metrics["tokens"], metrics["seconds"]
            emit(
                {"seconds": time.perf_counter() - started, "no_signal": metrics["no_signal"]}
                | {"tokens": tokens["sampled"], "trained": tokens["trained"]}
                | {"sampling": phases["sample"], "sync": phases["sync"]}
                | {"update": phases["update"]}
            )


class _InOrder(RLLoop):
    def batch(self, step: int) -> list[Problem]:
        return list(self.items[(step - 1) * self.config.batch : step * self.config.batch])


def dense_step(work: Workload) -> None:
    """A pseudo-random reward, which leaves no group to skip."""
    step(work, lambda problem, response: derive_seed(response) / 2**63)


def large_vocabulary(work: Workload) -> None:
    """One row of 4,096 tokens backward through two layers with Qwen's 151,936 words."""
    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    config = Qwen2Config(**shape, num_attention_heads=4, num_key_value_heads=2)
    model = AutoModelForCausalLM.from_config(config, dtype=engine_for(work).torch_dtype())
    ids = torch.randint(config.vocab_size, (4097,)).tolist()
    row = TrainingSample(ids[:-1], None, list(range(4096)), ids[1:], [1.0] * 4096)
    scorer = LogprobModel(model, config.vocab_size)

    def backward(_: int) -> dict[str, int]:
        scorer.backward([row], lambda pack: lambda _, logprobs: -logprobs.sum())
        return {"tokens": len(row.target_ids)}

    report(backward, work.repeats)
