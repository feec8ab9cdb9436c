import asyncio
from collections import Counter
from itertools import cycle

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.evaluator import Evaluator
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import summarize
from stratagem.grading import Grader
from stratagem.methods.templates.actions import Action
from stratagem.methods.templates.library import Library
from stratagem.strategies import STRATEGIES, Strategy
from tests.support import Scripted, tiny_prompter

PROBLEMS = [Problem(id=str(n), question=f"Say {n}.", answer=str(n)) for n in range(1, 5)]


def library(prompt="Go"):
    actions = {"A": Action(prompt=prompt), "B": Action(prompt="Then")}
    return Library(actions=actions, templates=[{"actions": [n], "pcc": 1} for n in "AB"])


def saying(*replies, **format):
    replies = cycle(replies)
    return Scripted(lambda *_: next(replies), tiny_prompter(**format))


def evaluate(sampler, folder=None, problems=PROBLEMS, library=None, conditions=None, **config):
    folder = folder and EvaluationFolder(folder, "scripted", conditions or {"seed": 0})
    evaluator = Evaluator(sampler, sampler.prompter, Grader(), library, 0, folder)
    return asyncio.run(evaluator.evaluate({"set": problems}, EvalConfig(**config)))


def boxed(*answers):
    return [rf"\boxed{{{answer}}}" for answer in answers]


@pytest.mark.parametrize("samples", [4, 16, 64])
def test_each_problem_has_exactly_its_samples_and_accuracy_does_not_move_with_their_number(samples):
    sampler = saying(*boxed(1, 1, 1, 2))
    [result] = evaluate(sampler, samples=samples)
    assert set(Counter(context[0].text for context, _ in sampler.calls).values()) == {samples}
    assert result["accuracy"] == pytest.approx(result["pass_at"]["1"]) == (0.75 + 0.25) / 4
    assert (result["pass_at"][str(samples)], result["majority_accuracy"]) == (0.5, 0.25)


def test_a_result_carries_its_sample_count_interval_seed_and_settings():
    [result] = evaluate(saying(*boxed(1)), samples=2, temperature=0.7, top_p=0.9, limit=3)
    expected = {"strategy": "sample", "samples": 2, "seed": 0, "temperature": 0.7, "top_p": 0.9}
    assert result.items() >= (expected | {"problems": 3, "max_tokens": 1500}).items()
    assert result["ci95"][0] < result["accuracy"] == 1 / 3 < result["ci95"][1]


def test_greedy_is_one_chain_at_temperature_zero():
    sampler = saying(*boxed(1))
    [result] = evaluate(sampler, strategy="greedy", budget=[4, 8], samples=3)
    assert (result["budget"], result["samples"]) == (1, 1)
    assert [params.temperature for _, params in sampler.calls] == [0] * 4


def test_a_vote_merges_equal_answers_and_every_chain_is_paid_for():
    sampler = saying(*boxed(3, 3, "1.0", r"\frac{2}{2}", 1))
    [result] = evaluate(sampler, problems=PROBLEMS[:1], strategy="self-consistency", budget=5)
    tokens = [
        sampler.prompter.inject(text, "step").ids for text in boxed(3, 3, "1.0", r"\frac{2}{2}", 1)
    ]
    assert (result["accuracy"], result["tokens_per_problem"]) == (1, sum(map(len, tokens)))


def test_templates_get_one_rollout_each_and_the_result_says_it_was_guided():
    sampler = saying(*boxed(1))
    plain, guided = evaluate(
        sampler,
        problems=PROBLEMS[:1],
        library=library(),
        strategy=["sample", "templates"],
        budget=2,
    )
    assert (plain["guided"], guided["guided"]) == (False, True)
    assert [context[-1].action for context, _ in sampler.calls] == [None, "A", "B"]


def test_strategies_never_see_the_gold(monkeypatch):
    seen = []

    async def peeking(attempt):
        seen.append(attempt.problem)
        return await STRATEGIES["sample"].write(attempt)

    monkeypatch.setitem(STRATEGIES, "greedy", Strategy(peeking, takes_budget=False))
    problem = Problem(id="1", question="?", answer="1", solution="1", columns={"answer": 1})
    assert evaluate(saying(*boxed(1)), problems=[problem])[0]["accuracy"] == 1
    assert (seen[0].answer, seen[0].solution, seen[0].columns) == (None, None, {})


def test_endings_and_missing_answers_are_reported():
    [result] = evaluate(saying(" has" * 9, " has", max_tokens=5, answer_cue=""))
    assert (result["truncated"], result["no_answer"], result["accuracy"]) == (0.5, 1, 0)
    assert result["endings"] == {"eos": 0, "stop": 0.5, "length": 0.5}


def test_a_missing_sample_is_an_error_and_not_a_wrong_answer():
    with pytest.raises(StratagemError, match="missing"):
        summarize(PROBLEMS, {}, EvalConfig().settings()[0], Grader())


def test_an_interrupted_evaluation_resumes_and_keeps_every_sample(tmp_path):
    def reply(context, params):
        return rf"\boxed{{{params.seed % 4}}}"

    whole = evaluate(Scripted(reply), tmp_path, samples=3)
    samples = tmp_path / "samples.jsonl"
    lines = samples.read_text().splitlines(keepends=True)
    samples.write_text("".join(lines[:7]) + lines[7][:50])
    resumed = Scripted(reply)
    assert evaluate(resumed, tmp_path, samples=3) == whole
    assert len(resumed.calls) == 5
    assert sorted(samples.read_text().splitlines(keepends=True)) == sorted(lines)


def test_stored_samples_are_not_reused_under_other_conditions(tmp_path):
    options = {"strategy": "templates", "budget": 1}
    evaluate(saying(*boxed(1)), tmp_path, library=library(), **options)
    for changes in ({"library": library("Reworded")}, {"library": library(), "temperature": 0.1}):
        assert evaluate(saying(*boxed(9)), tmp_path, **options | changes)[0]["accuracy"] == 0
    with pytest.raises(StratagemError, match="seed was 0 and is now 1"):
        evaluate(saying(*boxed(1)), tmp_path, conditions={"seed": 1})
