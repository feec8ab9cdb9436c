"""One verifier serves search, synthesis, RL, evaluation and solving."""

import json
import logging
from itertools import cycle

import pytest

import stratagem
from stratagem.core.files import Journal
from tests.stand_ins import ChatApi
from tests.verifiers.test_custom import OWN

ROWS = [{"question": f"Ada has {n} apples.", "word": "neon"} for n in range(32)]
# The tiny models write on to the cap, and a cut reply needs a declared answer to be verified.
UNENDING = {"answer_pattern": r"(?s)\A\s*(\S)"}


def has_an_o(problem, response):
    return "o" in response and bool(problem.columns["word"])


def test_search_fading_mining_rl_and_evaluation_all_use_it(recipe, untaught, tmp_path):
    problems = stratagem.load_problems(ROWS, verifier=has_an_o, **UNENDING)
    changes = {"data.train": problems[:20], "data.eval": problems[20:], "prompt.max_tokens": 2}
    changes |= {"stages.rl.guidance": {"unaided": 2, "growth": "keywords"}, "stages.rl.lr": 0.02}
    done = stratagem.run(recipe, tmp_path, changes | {"model": untaught})["stages"]
    assert done["library"]["solved"] > 0
    assert 0 < done["before"]["accuracy"] < done["after"]["accuracy"]
    rollouts = list(stratagem.read_rollouts(tmp_path))
    assert all(each.correct == ("o" in each.response) for each in rollouts if each.response.strip())
    assert {each.template is None for each in rollouts} == {True, False}
    assert not any("boxed" in each.record["spans"][0]["text"] for each in rollouts)


def test_rollouts_that_the_verifier_fails_on_are_left_out_whatever_else_rewards_them(
    recipe, tmp_path
):
    divisors = cycle([0, 1, 1, 2])

    def fragile(problem, response):
        return 1 / next(divisors)

    stage = {
        "kind": "rl",
        "method": "plain",
        "steps": 1,
        "batch": 2,
        "rewards": ["answer", "length"],
        "keep": "last",
    }
    changes = {
        "data.train": stratagem.load_problems(ROWS, verifier=fragile, **UNENDING),
        "data.eval": None,
    }
    stratagem.run(recipe, tmp_path, changes | {"stages": {"rl": stage}})
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    assert step["verifier_errors"] == step["no_reward"] == 0.25
    assert "The verifier failed on" in (tmp_path / "report.html").read_text()


def test_failed_samples_and_those_of_another_verifier_are_graded_again(tmp_path):
    def evaluated(verifier):
        problems = stratagem.load_problems(ROWS[:4], verifier=verifier)
        return stratagem.evaluate(api.url, problems, out=tmp_path)[0]

    def flaky(problem, response):
        return next(scores) / next(scores)

    with ChatApi(lambda _: "neon") as api:
        scores = iter([1, 0, 1, 2, 1, 1, 1, 1])
        first = evaluated(flaky)
        scores = iter([1, 1, 1, 2, 1, 1, 1, 1])
        second = evaluated(flaky)
        assert (first["verifier_failures"], first["accuracy"]) == ({"ZeroDivisionError": 1}, 0.5)
        assert (second["verifier_failures"], second["mean_score"]) == ({}, 0.875)
        assert evaluated(lambda problem, response: False)["accuracy"] == 0


def test_a_run_on_a_chat_endpoint_hands_its_verifier_to_the_solver(recipe, tmp_path):
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS[:8])))
    replies = cycle(["So => iron", "So => Neon", "So => NEON"])
    with ChatApi(lambda _: next(replies)) as api:
        changes = {"model": api.url, "data": {"train": f"{file}::verifier={OWN}:Words"}}
        changes |= {f"stages.{name}": None for name in ("before", "rl", "after")}
        assert stratagem.run(recipe, tmp_path / "run", changes)["stages"]["library"]["solved"]
        solved = stratagem.Solver(tmp_path / "run").solve(
            "Which?", strategy="self-consistency", budget=3
        )
    assert (solved["answer"].lower(), sorted(solved["votes"].values())) == ("neon", [1, 2])


def test_synthesised_examples_keep_the_tasks_own_form(plan_recipe, tmp_path):
    rows = [row | {"plan": "1. Name it.", "execution": "1. Name it.\n=> neon"} for row in ROWS[:4]]
    rows[0]["execution"] = "1. Name it.\n=> iron"
    data = stratagem.load_problems(rows, verifier=f"{OWN}:Words")
    stages = {"data": {"kind": "synthesis", "writer": "data", "data": data}, "sft": {"kind": "sft"}}
    done = stratagem.run(plan_recipe, tmp_path, {"stages": stages, "prompt.instruction": None})[
        "stages"
    ]
    assert (done["data"]["dropped"], done["sft"]["taught"]) == ({"wrong_execution": 1}, 3)
    assert "boxed" not in (tmp_path / "data" / "examples.jsonl").read_text()


def test_a_judge_on_an_endpoint_grades_by_the_rubric(tmp_path, caplog):
    (rubric := tmp_path / "rubric.txt").write_text("It names a gas, and costs $5.")
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS[:3])))
    verdicts = ["No doubt. **Verdict:** Yes", "Verdict: yes? Verdict: no", "Hard to say."]

    def judge(body):
        asked = body["messages"][-1]["content"]
        assert "costs $5." in asked and "<response>\nneon" in asked
        return verdicts[int(asked.split("has ")[1].split()[0])]

    with (
        ChatApi(lambda _: "neon") as model,
        ChatApi(judge) as api,
        caplog.at_level(logging.WARNING),
    ):
        source = f"{file}::verifier=judge,judge={api.url},rubric={rubric}"
        [result] = stratagem.evaluate(model.url, source)
    assert (result["accuracy"], result["verifier_failures"]) == (1 / 3, {"ValueError": 1})
    assert "gave no verdict" in caplog.text
    with pytest.raises(stratagem.StratagemError, match="no rubric file"):
        stratagem.Judge(api.url, "missing.txt")


def test_a_local_judge_is_asked_in_the_process(guesser):
    problems = stratagem.load_problems(ROWS[:2], verifier=stratagem.Judge(guesser), **UNENDING)
    [result] = stratagem.evaluate(guesser, problems, max_tokens=4)
    # The tiny model knows no "yes" or "no", and that is a failure and not a 0.
    assert (result["mean_score"], result["verifier_failures"]) == (None, {"ValueError": 2})
