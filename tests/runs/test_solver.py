import asyncio

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from tests.support import UNSCORED

QUESTION = "Ada has 600 apples."


def letters(texts):
    return [[text.count(letter) for letter in "Aadeu1."] for text in texts]


@pytest.fixture(scope="module")
def solver(plan_run):
    return stratagem.Solver(plan_run, overrides={"encoder": "tests.runs.test_solver:letters"})


def test_a_plan_of_ones_own_is_followed(taught_run):
    solver = stratagem.Solver(taught_run)
    answers = [solver.solve(QUESTION, plan=plan)["answer"] for plan in ("Add.", "1. Subtract.")]
    assert answers == ["1", "2"]


def test_a_model_that_plans_does_so_by_default(solver):
    found = solver.solve(QUESTION)
    assert (found["strategy"], len(found["considered"]), found["plan"]) == (
        "plan-vote",
        4,
        "1. Add.",
    )
    assert solver.plans(QUESTION, budget=8)[0] == "1. Add."


def test_every_strategy_runs_on_a_real_model_in_one_call(solver):
    names = UNSCORED
    results = solver.evaluate([{"question": QUESTION, "answer": 1}], strategy=names, budget=[4, 8])
    assert len(results) == 2 * len(names) - 2
    assert all(result["tokens_per_problem"] > 0 for result in results)
    voted = next(r for r in results if (r["strategy"], r["budget"]) == ("plan-vote", 4))
    assert voted["tokens_by_role"] == solver.solve(QUESTION)["tokens"]


def test_it_works_inside_a_running_event_loop(solver):
    async def cell():
        return solver.solve(QUESTION), solver.evaluate([{"question": QUESTION, "answer": 1}])

    solution, [result] = asyncio.run(cell())
    assert (solution, result["problems"]) == (solver.solve(QUESTION), 1)


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        (" ", {}, "question is empty"),
        ("Ada " * 600, {}, "no room"),
        (QUESTION, {"plan": " \n"}, "plan is empty"),
        (QUESTION, {"plan": "Add.", "strategy": "greedy"}, "one of the two"),
        (QUESTION, {"strategy": "plan-clutser"}, "Did you mean 'plan-cluster'"),
        (QUESTION, {"budget": 0}, "budget"),
    ],
)
def test_bad_input_is_explained(solver, question, options, message):
    with pytest.raises(StratagemError, match=message):
        solver.solve(question, **options)
