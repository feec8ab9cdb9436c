"""How each source is posed, and what is said of problems that sources share."""

import json
from pathlib import Path

import pytest

import stratagem
from stratagem.cli.run import print_outcome
from stratagem.core.files import Journal
from tests.reader import stratagem_command
from tests.runs.test_stored_work import EVAL, RL, project, save  # noqa: F401
from tests.support import asking, small_recipe

OVERLAP = "was trained on {} of the {} problems of {}"


def prompts(stage):
    samples = Journal(Path(stage, "samples.jsonl"))
    return {each["data"]: each["trajectories"][0]["spans"][0]["text"] for each in samples}


def test_problems_that_a_run_trained_on_are_counted_beside_the_figure(sayer, capsys):
    questions = ["What's 3 + 4?", "Find x if 2x = 6.", "Who has 5 pears?", "Is 9 odd?"]
    copies = ["What’s 3 + 4?", "Find $x$ if $2x = 6$.", "Who has 5 pears", "Is 11 odd?"]  # noqa: RUF001
    train, test = (
        save(name, [{"question": question, "answer": 1} for question in own])
        for name, own in (("a.jsonl", questions), ("b.jsonl", copies))
    )
    stratagem.run(small_recipe(sayer, {"rl": RL}, train=train), "run")
    stratagem_command("eval", "--model", "run", "--data", train, "--data", test, "--out", "out")
    out = capsys.readouterr().out
    assert OVERLAP.format(4, 4, train) in out and OVERLAP.format(3, 4, test) in out
    stratagem_command("report", "out", "--out", "page.html")
    assert OVERLAP.format(3, 4, test) in Path("page.html").read_text("utf-8")

    later = stratagem.run(small_recipe("run", {"test": EVAL}, eval=test), "later")
    assert later["stages"]["test"]["results"][0]["trained_on"] == 3
    assert "trained_on" not in stratagem.evaluate(sayer, train, max_tokens=8)[0]


def test_held_out_problems_and_an_untrained_model_count_as_unseen(sayer):
    train = save("a.jsonl", asking(1, range(48)))
    stratagem.run(small_recipe(sayer, {"rl": RL | {"keep": "best"}}, train=train), "run")
    assert stratagem.evaluate("run", train)[0]["trained_on"] == 32


def test_a_scorer_that_was_fitted_on_the_test_problems_says_so(sayer, capsys):
    test = save("b.jsonl", asking(1, range(8)))
    stratagem.run(
        small_recipe(sayer, {"rl": RL | {"batch": 8, "rollouts": 4}}, train=test), "other"
    )
    stages = {"scorer": {"kind": "scorer", "run": "other"}, "after": EVAL}
    print_outcome(Path("run"), stratagem.run(small_recipe(sayer, stages, eval=test), "run"))
    assert OVERLAP.format(8, 8, test) in capsys.readouterr().out


@pytest.mark.parametrize(("second", "pooled"), [(range(12), 12), (range(6, 18), 18)])
def test_a_problem_that_two_sources_hold_is_pooled_once(sayer, second, pooled):
    def rows(numbers):
        return [row for n in numbers for row in asking(1 + n % 2, [n])]

    sources = [save("a.jsonl", rows(range(12))), save("b.jsonl", rows(second))]
    both = stratagem.run(small_recipe(sayer, {"test": EVAL}, eval=sources), "run")["stages"]["test"]
    [alone] = stratagem.evaluate("run", rows(range(pooled)))
    assert (both["problems"], both["accuracy"], both["ci95"]) == (pooled, 0.5, alone["ci95"])


def test_a_generator_keeps_its_prompt_and_a_file_can_have_its_own(sayer):
    own = save("own.jsonl", asking(1, [7])) + "::instruction=Count them."
    sources = [save("b.jsonl", asking(1, [9])), "arithmetic::count=1", own]
    stages = {"rl": RL, "test": EVAL}
    recipe = small_recipe(sayer, stages, train=save("a.jsonl", asking(1, range(4))), eval=sources)
    stratagem.run(recipe, "run", {"prompt.instruction": "Which queue?", "prompt.system": "Route."})
    stratagem.evaluate("run", sources, out="again")
    found = prompts("run/test")
    task, generated, counted = map(found.get, sources)
    assert "Which queue?" in task and "Route." in task and "boxed" not in task
    assert "\\boxed{}" in generated and "queue" not in generated and "Route." not in generated
    assert "Count them." in counted and "queue" not in counted
    assert prompts("again") == found


def test_a_run_on_a_generator_gives_its_instruction_to_all(sayer):
    data = {"train": "arithmetic::count=4", "eval": "arithmetic::count=1,split=test"}
    recipe = small_recipe(sayer, {"test": EVAL}, **data)
    stratagem.run(recipe, "run", {"prompt.instruction": "Be brief."})
    assert "Be brief." in prompts("run/test")[data["eval"]]


def test_problems_without_answers_are_not_asked_for_one(guesser):
    rows = [{"prompt": f"Write a slogan for shop {n}."} for n in range(4)]
    stage = RL | {"steps": 1, "rewards": lambda problem, response: len(response)}
    data = {"train": save("a.jsonl", rows) + "::answer=none", "eval": asking(1, [9])}
    recipe = small_recipe(guesser, {"rl": stage, "test": EVAL}, **data)
    stratagem.run(recipe | {"prompt": {"max_tokens": 4, "answer_tokens": 4}}, "run")
    for rollout in stratagem.read_rollouts("run"):
        assert [span["role"] for span in rollout.record["spans"]] == ["prompt", "step"]
        assert "boxed" not in json.dumps(rollout.record["spans"][0]["text"])
    assert "\\boxed{}" in prompts("run/test")["(given in Python)"]
    solution = stratagem.Solver("run").solve("Write a slogan for shop 9.")
    assert list(solution["tokens"]) == ["step"]
