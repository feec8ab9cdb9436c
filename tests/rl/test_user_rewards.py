"""What a user's reward is given, and its time limit."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from stratagem import Problem, StratagemError, Trajectory
from stratagem.core.thoughts import Marks
from stratagem.core.trajectory import Span
from stratagem.methods.rollouts import Rollout
from stratagem.rl.config import RolloutConfig
from stratagem.rl.rewards import assign_rewards, load_rewards
from tests.support import tiny_prompter

THINK = Marks.on_lines("<think>", "</think>")


def injected(role, text):
    return Span(role=role, ids=(9, 9), text=text)


def sampled(text, *ids):
    return Span(role="step", ids=ids, text=text, finish="stop")


def reward_with(function, *spans, **config):
    trajectory = Trajectory(Problem(id="", question="Why?"), spans)
    rollout = Rollout(trajectory.problem, trajectory, None)
    rewards = load_rewards(RolloutConfig(rewards=[function], **config), tiny_prompter())
    assign_rewards([rollout], rewards)


def given(*spans):
    seen = []

    def note(completions, completion_ids):
        seen.extend([*completions, *completion_ids])
        return [0]

    reward_with(note, *spans)
    return seen


def test_a_reward_sees_only_what_the_model_wrote():
    spans = injected("action", "First,"), sampled(" add.", 1, 2), injected("cue", "<answer>")
    assert given(injected("prompt", "Why?"), *spans, sampled("7", 3)) == [" add.7", [1, 2, 3]]


@pytest.mark.parametrize(
    ("start", "prompt", "written"),
    [("open", "<think>\n", ""), ("open", "<think>", ""), ("expected", "", "<think>")],
)
def test_a_thought_has_its_opening_mark_once(start, prompt, written):
    first = replace(injected("prompt", f"Why?{prompt}"), marks=replace(THINK, start=start))
    text, _ = given(first, sampled(f"{written}I add.</think>7", 1))
    assert text == f"{prompt}{written}I add.</think>7"


def test_the_limit_holds_off_the_main_thread():
    spans = injected("prompt", "Why?"), sampled("7", 1)
    with ThreadPoolExecutor(1) as thread, pytest.raises(StratagemError, match="did not return"):
        thread.submit(
            reward_with, lambda p, r: time.sleep(20), *spans, reward_timeout=0.05
        ).result()
