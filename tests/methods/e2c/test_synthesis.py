import asyncio
from dataclasses import replace

import pytest

from stratagem.core.problem import Problem
from stratagem.data.generators import arithmetic, measures
from stratagem.methods.e2c.steps import without_working
from stratagem.methods.e2c.synthesis import Synthesis, SynthesisConfig
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from tests.support import Scripted, tiny_prompter

PROBLEM = Problem(id="1", question="Halve 30 and 4.", answer="17", solution="SECRET: 34 / 2 = 17.")
GOOD = {
    "step": "MY OWN WAY gives \\boxed{17}",
    "plan": " Add them.\n2. Halve it.\nGood luck!",
    "execution": " Add them.\n34\n2. Halve it.\nThe answer is 17.",
}


def attempt(problem=PROBLEM, replies=(), **config):
    replies = GOOD | dict(replies)
    sampler = Scripted(lambda _, p: replies.get(p.role, "}$"), tiny_prompter(4096, max_tokens=200))
    writer = Writer(sampler, sampler.prompter, 0.7)
    record = asyncio.run(Synthesis(problem, writer, Grader(), SynthesisConfig(**config), 0).run())
    return record, {params.role: context[0].text for context, params in sampler.calls}


@pytest.mark.parametrize(("solutions", "first"), [("auto", "SECRET"), ("sampled", "MY OWN WAY")])
def test_the_execution_is_written_anew_from_the_problem_and_the_plan_alone(solutions, first):
    record, asked = attempt(solutions=solutions)
    assert (record["dropped"], record["plan"]) == (None, "1. Add them.\n2. Halve it.")
    assert record["execution"] == f"1.{GOOD['execution']}\n\\boxed{{17}}"
    assert first in asked["plan"]
    assert record["plan"] in asked["execution"]
    assert first not in asked["execution"]
    assert "17" not in asked["execution"]


def test_the_flawed_variant_keeps_the_first_solution():
    record, asked = attempt(mode="summary")
    assert (record["dropped"], record["adherence"], list(asked)) == (None, 0, ["plan"])
    assert record["execution"].startswith("SECRET")


def test_plans_alone_take_the_domains_prompt_or_ones_own():
    record, asked = attempt(mode="plans_only", distill_prompt="medical")
    assert (record["dropped"], record["execution"], list(asked)) == (None, "", ["plan"])
    assert "medical student" in asked["plan"]
    assert "As a lawyer" in attempt(distill_prompt="As a lawyer, list steps.")[1]["plan"]


def test_a_steps_working_is_cut_off():
    record, _ = attempt(replies={"plan": " Add them: 30 + 4 = 34\n2. Halve it: 34 / 2 = 17"})
    assert (record["dropped"], record["plan"]) == (None, "1. Add them.\n2. Halve it.")


@pytest.mark.parametrize(
    ("reason", "replies", "config"),
    [
        ("wrong_solution", {"step": "\\boxed{3}"}, {"solutions": "sampled"}),
        ("empty_plan", {"plan": "\n"}, {}),
        ("plan_has_result", {"plan": " The answer is \\boxed{3}."}, {}),
        ("plan_has_result", {"plan": " Use 3 + 4 = 7."}, {}),
        ("plan_too_long", {}, {"plan_tokens": 3}),
        ("plan_too_long", {"plan": " Add" + " more" * 14}, {"mode": "plans_only"}),
        ("plan_too_long", {"plan": " Add." + "\n2. Add." * 5}, {"mode": "plans_only"}),
        ("truncated", {"execution": " has" * 300}, {}),
        ("malformed", {"execution": GOOD["execution"] + "<EXECUTION>"}, {}),
        ("wrong_execution", {"execution": GOOD["execution"].replace("17", "18")}, {}),
        ("strayed", {"execution": " Guess.\n\\boxed{17}"}, {}),
    ],
)
def test_what_is_dropped_says_why(reason, replies, config):
    assert attempt(replies=replies, **config)[0]["dropped"] == reason


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        ("17", "The answer is 17."),
        ("17", "The result is 17.\n4. The final answer is \\boxed{17}"),
        ("Friday", "That is Friday."),
    ],
)
def test_closing_steps_that_give_the_answer_are_taken_off_a_plan(answer, ending):
    plan = {"plan": f" Add them.\n2. Halve it.\n3. {ending}"}
    record, _ = attempt(replace(PROBLEM, answer=answer), plan, mode="plans_only")
    assert (record["dropped"], record["plan"]) == (None, "1. Add them.\n2. Halve it.")


def test_a_problem_without_a_solution_gets_a_sampled_one_unless_that_is_ruled_out():
    bare = Problem(id="1", question="Halve 30 and 4.", answer="17")
    assert attempt(bare)[0]["dropped"] is None
    assert attempt(bare, solutions="data")[0]["dropped"] == "no_solution"


@pytest.mark.parametrize(
    "problems",
    [arithmetic.generate(count=300, difficulty=d) for d in (1, 2, 5)]
    + [measures.generate(count=300)],
)
def test_generated_plans_are_true_and_their_executions_follow_them(problems):
    grader = Grader()
    for problem in problems:
        record = asyncio.run(Synthesis(problem, None, grader, SynthesisConfig(), 0).run())
        assert (record["dropped"], record["adherence"]) == (None, 1)
        sums = [line.split(" = ") for line in record["execution"].splitlines() if " = " in line]
        assert all(eval(left) == int(right) > 0 for left, right in sums)
        assert sums[-1][1] == problem.answer


def test_each_generated_problem_has_several_strategies(monkeypatch):
    counts = []
    for module in (arithmetic, measures):
        monkeypatch.setattr(
            module, "plan_columns", lambda _, routes, __: counts.append(len({*map(tuple, routes)}))
        )
        module.generate(count=200)
    assert set(counts) == {2, 3}


def test_the_second_domains_splits_share_no_wording_and_can_be_drawn_in_full():
    for kind in measures.kinds():
        wordings = [text for split in ("train", "validation", "test") for text in kind[split]]
        assert len(set(wordings)) == len(wordings)
    assert len(measures.generate("test", 2000)) == 2000


@pytest.mark.parametrize(
    ("title", "plain"),
    [
        ("Add 13 and 88. 13 + 88 = 101", "Add 13 and 88."),
        ("Subtract 67 from 101: 101 - 67 = 34", "Subtract 67 from the result."),
        ("Find the sum (13 + 88) = 101.", "Find the sum."),
        ("Halve it, using 2 steps.", "Halve it, using 2 steps."),
    ],
)
def test_working_and_results_are_taken_out_of_a_plan(title, plain):
    assert without_working([title], "13 + 88 - 67?", "13 + 88 = 101\n101 - 67 = 34") == [plain]
