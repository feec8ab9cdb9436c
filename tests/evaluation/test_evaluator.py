import asyncio
from collections import Counter
from itertools import cycle

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.evaluator import Evaluator
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import mark_pareto_front, summarize
from stratagem.evaluation.steering import corrupt_plan
from stratagem.methods.e2c.format import parse
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Library
from stratagem.strategies import STRATEGIES, Strategy
from stratagem.verifiers import Grader
from tests.support import Scripted, tiny_prompter, tools_for

PROBLEMS = [Problem(id=str(n), question=f"Say {n}.", answer=str(n)) for n in range(1, 5)]


def library(prompt="Go"):
    actions = {"A": Action(prompt=prompt), "B": Action(prompt="Then")}
    return Library(actions=actions, templates=[{"actions": [n], "pcc": 1} for n in "AB"])


def saying(*replies, **format):
    replies = cycle(replies)
    return Scripted(lambda *_: next(replies), tiny_prompter(**format))


def evaluate(sampler, folder=None, problems=PROBLEMS, library=None, conditions=None, **config):
    folder = folder and EvaluationFolder(folder, "scripted", conditions or {"seed": 0})
    evaluator = Evaluator(tools_for(sampler, library=library), 0, folder)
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
        summarize(PROBLEMS, {}, 1, Grader())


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


def planning(context, params):
    """Plans that add lead to 1, and others to 2."""
    if params.role == "plan":
        return ["1. Add them.", "1. Add all.", "1. Subtract."][params.seed % 3] + "</EXPLORATION>"
    if params.role == "judge":
        return " 0.5" if "Rate how" in context[0].text else " 1"
    plan = parse("".join(span.text for span in context[1:])).plan
    return f"{plan}\n\\boxed{{{1 if 'Add' in plan else 2}}}</EXECUTION>"


def test_rows_share_their_samples_and_each_pays_what_it_would_alone():
    def sampler():
        return Scripted(planning, tiny_prompter(plans=True))

    names, shared = ["plan-vote", "plan-judge", "plan-random"], sampler()
    together = evaluate(shared, strategy=names, budget=[4, 8])
    for row in together:
        [alone] = evaluate(sampler(), strategy=row["strategy"], budget=row["budget"])
        assert row | {"pareto": True} == alone
        assert sum(row["tokens_by_role"].values()) == row["tokens_per_problem"]
    assert sum(params.role == "plan" for _, params in shared.calls) == 8 * len(PROBLEMS)
    assert set(together[3]["prompt_tokens_by_role"]) == {"plan", "judge", "execution"}


def test_the_pareto_front_holds_the_rows_that_nothing_beats():
    points = [(0.5, 10), (0.5, 20), (0.7, 20), (0.6, 30), (0.7, 20), (0.1, 5)]
    rows = mark_pareto_front([{"accuracy": a, "tokens_per_problem": t} for a, t in points])
    assert [row["pareto"] for row in rows] == [True, False, True, False, True, True]


def test_adherence_is_rated_by_titles_and_by_the_judge_at_no_cost_to_the_strategy():
    plain, rated = (
        evaluate(Scripted(planning, tiny_prompter(plans=True)), strategy="plan-vote", **more)[0]
        for more in ({}, {"judge_adherence": True})
    )
    assert (rated["well_formed"], rated["adherence"], rated["judged_adherence"]) == (1, 1, 0.5)
    assert rated["tokens_by_role"] == plain["tokens_by_role"]
    assert "adherence" not in evaluate(saying(*boxed(1)))[0]


def test_a_rating_that_cannot_be_read_is_counted_and_not_guessed():
    def reply(context, params):
        return " 7/10" if params.role == "judge" else planning(context, params)

    sampler = Scripted(reply, tiny_prompter(plans=True))
    [result] = evaluate(sampler, strategy="plan-random", judge_adherence=True)
    assert (result["judged_adherence"], result["unjudged"]) == (None, 4)


@pytest.mark.parametrize("obeys", [True, False])
def test_steering_finds_a_loss_only_where_executions_follow_their_plans(obeys, tmp_path):
    problems = [
        Problem(id=str(n), question=f"{n % 2 + 1}? {n}", answer=str(n % 2 + 1)) for n in range(12)
    ]

    def reply(context, params):
        wanted = "1" if "1?" in context[0].text else "2"
        if params.role == "plan":
            return f"1. {'Add' if wanted == '1' else 'Subtract'}.</EXPLORATION>"
        return planning(context, params) if obeys else rf"\boxed{{{wanted}}}"

    samplers = [Scripted(reply, tiny_prompter(plans=True)) for _ in range(2)]
    [result], [again] = (
        evaluate(each, tmp_path, problems, strategy="plan-random", steering=True)
        for each in samplers
    )
    found = result["steering"]
    assert (found["own"]["accuracy"], again, samplers[1].calls) == (1, result, [])
    for name in ("swapped", "corrupted"):
        assert (found[name]["loss"], found[name]["p_value"] < 0.05) == (obeys, obeys)


def test_any_plan_can_be_corrupted():
    assert corrupt_plan("1. Add them.\n2. Then divide.") == "1. Subtract them.\n2. Then multiply."
    assert corrupt_plan("1. Look.\n2. Think.\n3. Decide.") == "1. Think.\n2. Look."
