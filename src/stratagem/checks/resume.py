"""A check that a run resumed from its checkpoint matches one that was never stopped."""

import shutil
from pathlib import Path
from typing import Any

import tomlkit
import torch
from safetensors.torch import load_file
from torch import Tensor

from stratagem.checks.finding import REPORT, Finding
from stratagem.checks.rl_step import random_questions, random_reward
from stratagem.checks.scratch import NOT_SHARED, folder_with_model
from stratagem.checks.setting import Setting
from stratagem.checks.workload import TINY
from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.runs.run import run

_STEPS, _PROBLEMS_A_RANK, _ROLLOUTS = 3, 2, 4
_LARGEST_SHARE = 0.1


def resume(setting: Setting) -> Finding:
    """The run's folder is copied during its last step, as a kill would leave it, and the copy
    resumes. Two runs from the start could part through rounding, and then sample other tokens."""
    with folder_with_model(TINY) as folder:
        if folder is None:
            return NOT_SHARED
        recipe, whole, resumed = folder / "recipe.toml", folder / "whole", folder / "resumed"
        ranks.on_rank_zero(
            lambda: recipe.write_text(tomlkit.dumps(_recipe(setting, folder)), "utf-8")
        )
        responses: list[str] = []
        in_a_step = _PROBLEMS_A_RANK * _ROLLOUTS

        def reward(problem: Problem, response: str) -> float:
            if len(responses) == (_STEPS - 1) * in_a_step and not ranks.rank():
                shutil.copytree(whole, resumed)
            responses.append(response)
            return random_reward(problem, response)

        questions = random_questions(_STEPS * _PROBLEMS_A_RANK * ranks.size(), 16)
        rows = [{"question": question, "answer": "1"} for question in questions]
        for out in (whole, resumed):
            run(recipe, out, {"data.train": rows, "stages.rl.rewards": reward})
        start, end, other = map(_weights, (folder, whole / "rl", resumed / "rl"))

    # Adam's steps are about equally large, and nearly at right angles under a random reward.
    update = (end - start).norm() / _STEPS**0.5
    share, exact = ((other - end).norm() / update).item(), torch.equal(other, end)
    repeated = len(responses) // in_a_step - _STEPS
    if repeated != 1:
        summary = f"the resumed run took {repeated} steps where 1 was left"
    elif exact:
        summary = "the resumed run's weights are exactly those of a run that never stopped"
    else:
        summary = f"not exact: the weights differ by {share:.1e} of an update"
        summary += f" (limit {_LARGEST_SHARE})"
    return Finding(
        repeated == 1 and share <= _LARGEST_SHARE,
        summary,
        share,
        _LARGEST_SHARE,
        f"Do not rely on resuming here. Try another release of torch or safetensors. {REPORT}",
        {
            "exact": exact,
            "same_rollouts": responses[-in_a_step:] == responses[-2 * in_a_step : -in_a_step],
        },
    )


def _recipe(setting: Setting, folder: Path) -> dict[str, Any]:
    stage = {"kind": "rl", "method": "plain", "steps": _STEPS, "checkpoint_every": _STEPS - 1}
    stage |= {"batch": _PROBLEMS_A_RANK * ranks.size(), "rollouts": _ROLLOUTS}
    return {
        "model": str(folder / "model"),
        "prompt": {"instruction": "", "answer_cue": "", "max_tokens": 12},
        "engine": {"device": setting.engine.device, "dtype": setting.engine.dtype},
        "stages": {"rl": stage | {"lr": 1e-3, "schedule": "constant", "warmup": 0, "keep": "last"}},
    }


def _weights(parent: Path) -> Tensor:
    shards = map(load_file, sorted(parent.glob("model/*.safetensors")))
    tensors = {name: tensor for shard in shards for name, tensor in shard.items()}
    return torch.cat([tensors[name].flatten().float() for name in sorted(tensors)])
