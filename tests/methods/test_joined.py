"""Credit for plans, fading guidance, and templates for plans."""

import asyncio
from itertools import cycle

import pytest

from stratagem.grading import Grader
from stratagem.methods.plans.format import parse
from stratagem.methods.plans.rollout import PlanConfig, Planned
from stratagem.methods.templates.library import Library
from stratagem.methods.templates.rollout import GuidanceConfig, Guided
from stratagem.methods.writer import Writer
from stratagem.training.config import RLConfig
from stratagem.training.rewards import Rewards
from stratagem.training.rollouts import sample_groups
from tests.methods.test_rollouts import LIBRARY, PROBLEM
from tests.support import Scripted


def writer_saying(**replies):
    """Each role's replies come in turn."""
    turns = {role: cycle(texts) for role, texts in replies.items()}
    sampler = Scripted(lambda _, params: next(turns[params.role]))
    return Writer(sampler, sampler.prompter, 1.0)


def group_of(method, count):
    return asyncio.run(sample_groups(method, Grader(), {0: PROBLEM}, count, 0))[0]


def credits(plans, answers, weight=1, **config):
    """What multiplies the gradient of each rollout's plan tokens, and of its execution's."""
    writer = writer_saying(
        plan=[f"1. {plan}.</EXPLORATION>" for plan in plans],
        execution=[f"\\boxed{{{answer}}}</EXECUTION>" for answer in answers],
    )
    group = group_of(Planned(writer, PlanConfig(executions=2, weight=weight)), len(answers))
    assert sum(params.role == "plan" for _, params in writer.sampler.calls) == len(plans)
    rewards = Rewards(RLConfig(**config), writer.prompter)
    rewards.score([group])
    found = []
    for rollout, row in zip(group, rewards.rows(group), strict=True):
        plan, execution = (len(span.ids) for span in rollout.trajectory.spans if span.sampled)
        factors = [row.advantage * target.weight for target in row.targets]
        assert factors == [factors[0]] * plan + [factors[-1]] * execution
        found.append((factors[0], factors[-1]))
    return found


def test_a_plan_gets_the_advantage_of_its_mean_and_an_execution_its_own_within_that():
    found = credits(["Add", "Halve", "Guess"], [7, 7, 7, 1, 1, 1])
    assert found == [(0.5, 0), (0.5, 0), (0, 0.5), (0, -0.5), (-0.5, 0), (-0.5, 0)]


def test_lambda_and_the_groups_deviation_scale_the_credit():
    found = credits(["Add", "Halve"], [7, 1, 1, 1], weight=2, algorithm="grpo")
    expected = [1, 1, 1, -1, -1, 0, -1, 0]
    assert [value for pair in found for value in pair] == pytest.approx(expected, abs=1e-3)


def test_plans_that_came_out_the_same_are_one_plan():
    assert credits(["Add", "Add"], [7, 7, 1, 1]) == [(0, 0.5), (0, 0.5), (0, -0.5), (0, -0.5)]


@pytest.mark.parametrize(
    ("answers", "templates"),
    [([1, 1], [None, None, "SA>OST>SR", "DC>CoT"]), ([1, 7], [None] * 4)],
)
def test_only_a_problem_that_fails_unaided_is_guided(answers, templates):
    writer = writer_saying(step=[" so"], answer=[f"{answer}}}$" for answer in answers])
    group = group_of(Guided(writer, LIBRARY, GuidanceConfig(unaided=2), grader=Grader()), 4)
    assert [rollout.trajectory.template for rollout in group] == templates
    assert len({params.seed for _, params in writer.sampler.calls}) == len(writer.sampler.calls)


def test_a_templates_actions_open_the_steps_of_a_plan():
    actions = {name: {"prompt": name} for name in ("Add", "Divide")}
    library = Library(actions=actions, templates=[{"actions": ["Add", "Divide"], "pcc": 2}])
    writer = writer_saying(
        plan=[" both.\n", " by two.</EXPLORATION>"],
        execution=["1. Add both.\n2. Divide by two.\n\\boxed{7}</EXECUTION>"],
    )
    config = GuidanceConfig(plans=True)
    [rollout] = group_of(Guided(writer, library, config, inner=Planned(writer, PlanConfig())), 1)
    found = parse(rollout.trajectory.response)
    assert (found.plan, found.well_formed) == ("1. Add both.\n2. Divide by two.", True)
    assert (rollout.trajectory.template, rollout.verdict.correct) == ("Add>Divide", True)
