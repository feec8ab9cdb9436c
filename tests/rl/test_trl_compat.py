import functools

import numpy as np
import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.rl.trl_compat import load_reward

PROBLEMS = [
    Problem(id="1", question="2 + 2?", answer="4", columns={"level": 1}),
    Problem(id="2", question="3 + 3?", answer="6", columns={"level": 5}),
]
PROMPTS = [[{"role": "user", "content": problem.question}] for problem in PROBLEMS]
RESPONSES = ["<think>\nAdd.\n</think>\n4", "seven"]


def score(function):
    return load_reward(function)(PROBLEMS, PROMPTS, RESPONSES, [(1, 2, 3), (4,)])


def ends_right(problem, response):
    return response.endswith(problem.answer)


async def ends_right_later(problem, response):
    return ends_right(problem, response)


def on_strings(prompts, completions, **kwargs):
    return [len(prompt + text) > 20 for prompt, text in zip(prompts, completions, strict=True)]


def on_messages(completions, **kwargs):
    return ["4" in completion[0]["content"] for completion in completions]


def on_messages_through_a_helper(completions, **kwargs):
    return on_messages(completions)


def swallows_its_errors(completions, **kwargs):
    try:
        return [float("4" in completion[-1]["content"]) for completion in completions]
    except TypeError:
        return [0.0] * len(completions)


async def on_columns(completions, level, answer):
    return [float(rank == 1 and gold == "4") for rank, gold in zip(level, answer, strict=True)]


class OnIds:
    def __call__(self, completion_ids, log_metric, **kwargs):
        log_metric("longest", 3)
        return np.array([len(ids) == 3 for ids in completion_ids])


@pytest.mark.parametrize(
    "function",
    [
        ends_right,
        ends_right_later,
        on_strings,
        on_messages,
        on_messages_through_a_helper,
        swallows_its_errors,
        on_columns,
        OnIds(),
        functools.partial(on_messages, unused=1),
        lambda **kwargs: [level == 1 for level in kwargs["level"]],
    ],
)
def test_each_form_of_reward_function_works_as_it_is(function):
    assert score(function) == [1.0, 0.0]


def test_the_rewards_of_trl_work_as_they_are():
    rewards = pytest.importorskip("trl.rewards")
    assert score(rewards.think_format_reward) == [1.0, 0.0]
    assert score(rewards.get_soft_overlong_punishment(2, 1)) == [-1.0, 0.0]
    accuracy = load_reward("trl.rewards:accuracy_reward")
    assert accuracy(PROBLEMS, PROMPTS, [r"\boxed{4}", r"\boxed{7}"], [[], []]) == [1.0, 0.0]


def test_none_means_not_applicable_and_non_finite_scores_are_left_for_the_loop_to_report():
    assert score(lambda completions: [None, float("inf")]) == [None, float("inf")]


def test_a_reward_is_found_by_module_and_name(tmp_path, monkeypatch):
    (tmp_path / "my_rewards.py").write_text("def brevity(problem, text):\n    return -len(text)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_reward("my_rewards:brevity").name == "brevity"
    assert score("my_rewards:brevity")[1] == -5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda problem, response: 1 / 0, r"ZeroDivisionError.*test_trl_compat.py, line"),
        (lambda problem, response: "1", "score '1'"),
        (lambda problem, response: [1.0], r"score \[1.0\]"),
        (lambda completions: 1.0, "returned 1.0 for 2"),
        (lambda completions: [1.0], r"returned \[1.0\] for 2"),
        (lambda completions: completions.missing, "AttributeError"),
        (lambda completions, topic: [], "needs 'topic'.*level"),
        (lambda only: 1.0, r"takes \(only\)"),
    ],
)
def test_a_faulty_reward_function_is_named(function, message):
    with pytest.raises(StratagemError, match=f"'<lambda>'.*{message}"):
        score(function)


@pytest.mark.parametrize("spec", ["math:pi", OnIds])
def test_what_is_not_a_function_is_refused(spec):
    with pytest.raises(StratagemError, match="not a function"):
        load_reward(spec)


@pytest.mark.parametrize(("format", "expected"), [("strings", 0.0), ("messages", 1.0)])
def test_a_stated_format_is_never_guessed(format, expected):
    def hides_its_errors(completions, key="content", **_):
        return [float(isinstance(each, list) and key in each[0]) for each in completions]

    problem = Problem(id="", question="")
    reward = load_reward(hides_its_errors, format)
    assert reward([problem], [[{"role": "user", "content": "?"}]], ["4"], [[1]]) == [expected]


def test_a_reward_that_fails_is_called_once_and_told_of_the_format():
    calls = []

    def by_role(completions, **_):
        calls.append(1)
        return [len([m for m in each if m["role"] == "assistant"]) for each in completions]

    with pytest.raises(StratagemError, match='reward_format = "messages"'):
        score(by_role)
    assert calls == [1]


def test_a_text_can_be_read_as_a_string_and_as_its_chat():
    def both(prompts, completions):
        prompt, text = prompts[0], completions[0]
        read = (prompt[-1]["role"], prompt[0].get("content"), text[0], text[-1], text[1:6], text)
        return [read == ("user", "2 + 2?", "<", "4", "think", RESPONSES[0]), 0]

    assert score(both) == [1, 0]


def test_one_completion_and_a_gold_is_refused_by_name():
    def matches_gold(completion, answer, **kwargs):
        return 0

    with pytest.raises(StratagemError, match=r"'matches_gold' takes .* f\(problem, response\)"):
        load_reward(matches_gold, "messages")
