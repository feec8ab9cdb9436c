"""Checks of whole RL steps, through the classes that a run uses."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import fmean
from string import ascii_lowercase
from typing import Any

import torch

from stratagem.checks.finding import REPORT, Finding
from stratagem.checks.peak import with_peak
from stratagem.checks.setting import TEMPERATURE, Setting
from stratagem.checks.tolerance import FP32_LIMIT
from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.training import Metrics, TrainingSample
from stratagem.core.trajectory import Span
from stratagem.methods.plain import Plain
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import StageContext
from stratagem.stages.rl import RLStage
from stratagem.stages.rl_loop import RLLoop
from stratagem.trainer.config import LoraConfig
from stratagem.verifiers import Grader

PROBLEMS_A_RANK = 4

_LORA_RANK = 16
# Mean absolute gaps between the sampler's and the trainer's log-probabilities, in bfloat16.
_LARGEST_FIRST_GAP, _LEAST_LIMIT, _TIMES_THE_FIRST = 0.15, 0.05, 4


def rl_step(setting: Setting, lora: bool) -> Finding:
    stage, engine = rl_stage(setting, lora), rl_engine(setting)
    finding, peak = with_peak(lambda: two_steps(setting, stage, engine), setting.device)
    setting.peaks[lora] = peak
    return finding


def rl_stage(setting: Setting, lora: bool) -> RLStage:
    workload = setting.workload
    return RLStage(
        method="plain",
        steps=2,
        batch=PROBLEMS_A_RANK * ranks.size(),
        rollouts=workload.rollouts,
        temperature=TEMPERATURE,
        # vLLM's log-probabilities are those after top-p.
        top_p=1.0,
        rewards=(random_reward,),
        lr=workload.lora_lr if lora else workload.lr,
        lora=LoraConfig(rank=_LORA_RANK if lora else 0),
        micro_batch_tokens=workload.micro_batch_tokens,
    )


def rl_engine(setting: Setting) -> EngineConfig:
    """The engine's settings, with only the rows needed, as the memory estimate counts them all."""
    return setting.engine.but(max_rows=PROBLEMS_A_RANK * setting.workload.rollouts)


def random_reward(problem: Problem, response: str) -> float:
    """A hash of the response. It differs within every group, so no advantage is 0."""
    return derive_seed(response) % 1000 / 1000


def random_questions(count: int, letters: int) -> list[str]:
    return ["".join(Random(n).choices(ascii_lowercase, k=letters)) for n in range(count)]


def two_steps(setting: Setting, stage: RLStage, engine: EngineConfig, start: str = "") -> Finding:
    """Run two RL steps. The second shows whether the engine received the first one's weights."""
    questions = random_questions(stage.batch, setting.workload.rollout // 2)
    problems = [Problem(id=str(n), question=question) for n, question in enumerate(questions)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        grader = stack.enter_context(Grader())
        setup = StageContext(setting.prompter(), grader, engine, folder, seed=0, weights=start)
        loop = RLLoop(setting.model_to_train(stage, setting.dtype), problems, stage, setup, Plain)
        stack.callback(loop.engine.close)
        first, records = loop.step(problems, 1, stage.lr)
        gain, moved = _effect(loop, ranks.gather(records)[0])
        second, _ = loop.step(problems, 2, stage.lr)
    exact = setting.dtype == torch.float32 and engine.sampler == "embedded"
    return _judged([first, second], gain, moved, exact)


def _effect(loop: RLLoop, records: Sequence[Metrics]) -> tuple[float, float]:
    """The update's mean change to log-probabilities: weighted by advantage, and absolute."""
    own, rows = ranks.shard(records), []
    for record in own:
        prompt, reply = record["spans"]
        span = Span(role="step", ids=tuple(reply["ids"]), weight=1.0, temperature=TEMPERATURE)
        rows.append(TrainingSample.of((Span(role="prompt", ids=tuple(prompt["ids"])), span)))
    changes = [
        (record["advantage"], new - old)
        for record, scores in zip(own, loop.policy.logprobs(rows), strict=True)
        for old, new in zip(record["spans"][1]["logprobs"], scores, strict=True)
    ]
    means = ranks.gather((fmean(a * c for a, c in changes), fmean(abs(c) for _, c in changes)))
    return fmean(gain for gain, _ in means), fmean(moved for _, moved in means)


def _judged(steps: Sequence[Metrics], gain: float, moved: float, exact: bool) -> Finding:
    first, gap = (math.nan if s["logprob_gap"] is None else s["logprob_gap"] for s in steps)
    first_limit = FP32_LIMIT if exact else _LARGEST_FIRST_GAP
    limit = FP32_LIMIT if exact else max(_LEAST_LIMIT, _TIMES_THE_FIRST * first)
    fault = advice = ""
    if not all(step["grad_norm"] for step in steps):
        fault, advice = "a gradient was 0 or not finite", "Try engine.dtype=float32."
    elif not first <= first_limit:
        fault = f"sampler and trainer differ by {first:.1e} on the same weights"
        advice = "See the sampler and gradient checks, and try engine.dtype=float32."
        gap, limit = first, first_limit
    elif not gain > 0:
        fault = "the update did not favour the rollouts with higher rewards"
        advice = "Do not train here. Try another release of torch or peft."
    elif not gap <= limit:
        fault = f"after an update the sampler is {gap:.1e} from the trainer (limit {limit:.1e})"
        advice = "The sampler may hold old weights. Try the other engine.sampler."
    summary = fault or (
        f"an update moved log-probabilities by {moved:.1e}, and the sampler followed to within "
        f"{gap:.1e} (limit {limit:.1e})"
    )
    kept = ("logprob_gap", "grad_norm", "tokens", "seconds")
    details: dict[str, Any] = {"moved": moved, "gain": gain}
    details["steps"] = [{key: step[key] for key in kept} for step in steps]
    return Finding(not fault, summary, gap, limit, f"{advice} {REPORT}", details)
