"""Rewards, advantages and the samples that they give."""

import asyncio
import logging
import math
import subprocess
import sys

import pytest

from stratagem.core.problem import Problem
from stratagem.methods.writer import Writer
from stratagem.rl.advantages import advantages, compute_advantages
from stratagem.rl.config import RolloutConfig
from stratagem.rl.rewards import assign_rewards, load_rewards
from stratagem.rl.rollouts import sample_groups
from stratagem.rl.step import RLStep
from stratagem.verifiers import Grader
from tests.stages.test_loop import GUIDED, LIBRARY, PROBLEMS, spaces
from tests.support import Scripted, tiny_prompter

ALGORITHMS = ["dr_grpo", "grpo", "rloo"]


def test_advantages_follow_their_definitions():
    rewards = [1.0, 0.0, 0.0, 0.0]
    assert advantages(rewards, "dr_grpo") == [0.75, -0.25, -0.25, -0.25]
    assert advantages(rewards, "grpo") == pytest.approx([1.5, -0.5, -0.5, -0.5], rel=1e-3)
    assert advantages(rewards, "rloo") == pytest.approx([1, -1 / 3, -1 / 3, -1 / 3])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "rewards", [[0.0] * 7, [1.0] * 7, [0.2] * 7, [0.35] * 7, [0.1 + 0.2, 0.3], [0.7], []]
)
def test_equal_rewards_give_exactly_zero(algorithm, rewards):
    assert advantages(rewards, algorithm) == [0.0] * len(rewards)


def to_samples(group, config, **others):
    unused = dict.fromkeys(("engine", "trainer", "method", "grader", "rewards"))
    return RLStep(**unused, config=config, **others).to_samples(group, seed=0)


def scored(values, cap=1500, **config):
    """The rollouts, advantages and samples of one guided group whose rewards are `values`."""
    prompter, remaining = tiny_prompter(max_tokens=cap), iter(values)
    sampler = Scripted(lambda _, params: " has" * (1 + params.seed % 5), prompter)
    method = GUIDED(Writer(sampler, sampler.prompter, 1.0))
    [group] = asyncio.run(sample_groups(method, Grader(), {0: PROBLEMS[0]}, 4, seed=0))
    config = RolloutConfig(**{"rewards": [lambda problem, response: next(remaining)]} | config)
    assign_rewards(group, load_rewards(config, sampler.prompter))
    found = compute_advantages(group, config)
    return group, found, to_samples(group, config)


@pytest.mark.parametrize("answer", ["7", "8"])
def test_only_a_right_rollout_is_imitated_and_it_ends_with_the_turn(answer):
    sampler = Scripted(lambda _, params: f"{answer}}}$" if params.role == "answer" else " has")
    method, problem = (
        GUIDED(Writer(sampler, sampler.prompter, 1.0)),
        Problem(id="a", question="?", answer="7"),
    )
    [group] = asyncio.run(sample_groups(method, Grader(), {0: problem}, 2, seed=0))
    config = RolloutConfig(imitation=0.5)
    assign_rewards(group, load_rewards(config, sampler.prompter))
    sample, _ = to_samples(group, config, end_of_turn=9999)
    assert set(sample.weights.get("ce", [0])) == {0.5 * (answer == "7")}
    assert (sample.target_ids[-1] == 9999) == (answer == "7")


def test_templates_compete_unless_each_has_its_own_baseline():
    together, apart = (scored([1, 0, 1, 0], baseline=b)[1] for b in ("problem", "template"))
    assert together == [0.5, -0.5, 0.5, -0.5]
    assert apart == [0, 0, 0, 0]


@pytest.mark.parametrize("bad", [math.nan, math.inf, None])
def test_a_rollout_without_a_finite_reward_is_left_out_and_reported(bad, caplog):
    with caplog.at_level(logging.WARNING):
        _, _, rows = scored([1, bad, 0, 0.5])
    assert [row.weights["pg"][0] for row in rows] == [0.5, -0.5, 0]
    assert "1 of 4 rollouts" in caplog.text


def test_rewards_add_up_by_weight_and_are_logged_apart():
    group, _, _ = scored([], rewards=["answer", spaces, spaces], reward_weights=[1, 2, 0.5])
    assert list(group[0].rewards) == ["answer", "spaces", "spaces_3"]
    assert [each.reward for each in group] == pytest.approx(
        [2.5 * each.rewards["spaces"] for each in group]
    )


def test_truncated_rollouts_can_be_masked_and_still_count_in_the_baseline():
    group, advantages, rows = scored([1, 0, 0, 0], cap=3, mask_truncated=True)
    kept = [a for each, a in zip(group, advantages, strict=True) if not each.trajectory.truncated]
    assert 0 < len(kept) < 4
    assert [row.weights["pg"][0] for row in rows] == kept
    assert advantages == [0.75, -0.25, -0.25, -0.25]


def test_the_rl_step_and_the_methods_import_no_torch():
    modules = (
        "stratagem.rl.step, stratagem.methods.templaterl.rollout, stratagem.methods.e2c.rollout"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"],
        check=True,
    )


def test_a_floor_on_the_deviation_keeps_a_small_penalty_small_and_leaves_real_signal():
    penalised, mixed = [-0.05] + [0.0] * 7, [1.0] + [0.0] * 7
    assert advantages(penalised, "grpo")[0] == pytest.approx(-2.46, abs=0.005)
    assert advantages(penalised, "grpo", 0.25)[0] == pytest.approx(-0.175, abs=0.001)
    assert advantages(mixed, "grpo", 0.25) == advantages(mixed, "grpo")
    assert scored([0.1, 0, 0, 0], algorithm="grpo", min_std=1)[1][0] == pytest.approx(
        0.075, rel=1e-3
    )


@pytest.mark.parametrize(("cap", "trained"), [(50, 4), (4, 0)])
def test_a_step_that_ends_at_its_actions_own_cap_is_no_truncation(cap, trained):
    sampler = Scripted(lambda *_: " has" * 9, tiny_prompter(max_tokens=cap, answer_cue=""))
    library = LIBRARY.but(pcc="lexical", templates=LIBRARY.templates[:1])
    method = GUIDED(Writer(sampler, sampler.prompter, 1.0), library=library)
    [group] = asyncio.run(sample_groups(method, Grader(), {0: PROBLEMS[0]}, 4, seed=0))
    config = RolloutConfig(mask_truncated=True)
    assign_rewards(group, load_rewards(config, sampler.prompter))
    assert {each.trajectory.spans[-1].finish for each in group} == {"length"}
    assert [len(each.target_ids) for each in to_samples(group, config)] == [6] * trained
