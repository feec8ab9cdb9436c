"""Stored responses are reused, verdicts are worked out again, and no earlier result is lost."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import tomlkit

import stratagem
from stratagem import StopRun, StratagemError
from stratagem.evaluation.folder import read_results
from stratagem.methods.plain import Plain
from tests.reader import stratagem_command
from tests.stand_ins import ChatApi
from tests.support import LAST, asking, read_weights, small_recipe

EVAL = {"kind": "eval"}
RL = {"kind": "rl", "method": "plain", "steps": 2, "batch": 2, "rollouts": 2, "lr": 0} | LAST


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    yield
    for name in ("my_check", "my_rule"):
        sys.modules.pop(name, None)


def save(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def write_verifier(wanted):
    """As a new process would find it. What it accepts lies in a module that it imports."""
    Path("my_rule.py").write_text(f"WANTED = {wanted!r}\n")
    Path("my_check.py").write_text(
        "import my_rule\ndef check(problem, response):\n    return my_rule.WANTED in response\n"
    )
    for name in ("my_check", "my_rule"):
        sys.modules.pop(name, None)
    return "::verifier=my_check:check"


def stop(metrics):
    raise StopRun


def test_a_verifier_that_is_edited_during_a_run_grades_both_ends(sayer):
    option = write_verifier("2")
    data = {"train": save("a.jsonl", asking(1, range(4))) + option}
    data["eval"] = save("b.jsonl", asking(1, range(10, 22))) + option
    recipe = small_recipe(sayer, {"before": EVAL, "rl": RL, "after": EVAL}, **data)
    assert stratagem.run(recipe, "run", callbacks=[stop])["stages"]["before"]["accuracy"] == 0
    write_verifier("1")
    summary = stratagem.run(recipe, "run")
    assert [summary["stages"][name]["accuracy"] for name in ("before", "after")] == [1, 1]
    assert stratagem.compare("run/before", "run/after")["benchmarks"][0]["difference"] == 0
    assert [each.correct for each in stratagem.read_samples("run/before")] == [True] * 12


def test_evaluations_under_two_verifiers_are_not_compared():
    with ChatApi(lambda _: "It is 1.") as api:
        for wanted in "12":
            verifier = partial(lambda problem, response, text: text in response, text=wanted)
            problems = stratagem.load_problems(asking(1, range(3)), verifier=verifier)
            stratagem.evaluate(api.url, problems, out=wanted)
    with pytest.raises(StratagemError, match="graded by different verifiers"):
        stratagem.compare("1", "2")


def reads_a_column(problem, response):
    return problem.columns["word"] in response


def wants(problem, response, word):
    return word in response


def by_column(right):
    rows = asking(1, range(3), word="1.04" if right else "gold")
    return stratagem.load_problems(rows, verifier=reads_a_column)


def by_tolerance(right):
    return asking(1, range(3), tolerance=0.1 if right else 0.01)


def by_argument(right):
    verifier = partial(wants, word="1.04" if right else "gold")
    return stratagem.load_problems(asking(1, range(3)), verifier=verifier)


def by_import(right):
    return save("a.jsonl", asking(1, range(3))) + write_verifier("1.04" if right else "gold")


@pytest.mark.parametrize("source", [by_column, by_tolerance, by_argument, by_import])
def test_responses_are_reused_and_graded_as_things_are_now(source):
    with ChatApi(lambda _: "\\boxed{1.04}") as api:
        found = [stratagem.evaluate(api.url, source(right), out="out")[0] for right in (0, 1)]
    assert [each["accuracy"] for each in found] == [0, 1]
    assert sum(body is not None for _, body in api.requests) == 3
    assert [each["accuracy"] for each in read_results(Path("out"))] == [1]
    assert [each.correct for each in stratagem.read_samples("out")] == [True] * 3


class Tagged(Plain):
    def __init__(self, writer, tag):
        super().__init__(writer)


@pytest.mark.parametrize(
    ("key", "make"),
    [
        ("method", lambda n: partial(Tagged, tag=n)),
        ("rewards", lambda n: lambda problem, response: n),
        ("rewards", lambda n: [lambda problem, response: 1, lambda problem, response: 2][n]),
        ("loss", lambda n: lambda inputs: -inputs.logprobs * n),
    ],
    ids=["partial", "closure", "lambda", "loss"],
)
def test_other_code_under_the_same_name_is_refused_by_its_key(sayer, key, make):
    def run(number):
        stage = RL | {"steps": 1, key: make(number)}
        return stratagem.run(small_recipe(sayer, {"rl": stage}, train=asking(1, range(4))), "run")

    assert run(0) == run(0)
    with pytest.raises(StratagemError, match=f"another recipe: stages.rl.{key} was"):
        run(1)


def test_a_run_is_evaluated_with_its_own_verifier_and_the_output_names_it(sayer, capsys):
    train = save("a.jsonl", asking(1, range(4))) + write_verifier("2")
    stratagem.run(small_recipe(sayer, {"rl": RL}, train=train), "run")
    stratagem_command("eval", "--model", "run", "--data", save("b.jsonl", asking(1, range(10, 14))))
    out = capsys.readouterr().out
    assert ("Graded by my_check:check." in out, " 0.0%" in out, "100.0%" in out) == (1, 1, 0)
    [built_in] = stratagem.evaluate("run", "b.jsonl::answer_type=math")
    [generated] = stratagem.evaluate("run", "arithmetic::count=2")
    assert (built_in["accuracy"], "verifier" in built_in, "verifier" in generated) == (1, 0, 0)


def test_a_verifier_that_cannot_be_loaded_again_is_asked_for(sayer):
    stratagem.run(small_recipe(sayer, {"rl": RL}, train=by_argument(True)), "run")
    with pytest.raises(StratagemError, match="::verifier=module:name"):
        stratagem.evaluate("run", save("b.jsonl", asking(1, range(10, 14))))


def test_a_runs_own_evaluation_is_not_written_over(finished_run):
    run = shutil.copytree(finished_run, "run")
    stored = read_results(Path("run/after"))
    for out in ("run/after", "run/rl/../after/", "run/rl"):
        with pytest.raises(StratagemError, match="is a stage of the run"):
            stratagem.evaluate(run, asking(1, range(3)), out=out)
    assert read_results(Path("run/after")) == stored


def test_a_second_evaluation_in_one_folder_keeps_the_first():
    def results():
        return [(r["data"], r["problems"], r["strategy"]) for r in read_results(Path("out"))]

    first, second = save("a.jsonl", asking(1, range(3))), save("b.jsonl", asking(1, range(5, 9)))
    with ChatApi(lambda _: "\\boxed{1}") as api:
        evaluate = partial(stratagem.evaluate, api.url, out="out")
        evaluate(first), evaluate(second), evaluate(first, strategy="sample"), evaluate(second)
        assert sorted(results()) == [
            *((first, 3, "greedy"), (first, 3, "sample"), (second, 4, "greedy"))
        ]
        evaluate(second, limit=1)
    assert (second, 4, "greedy") in results()


@pytest.mark.parametrize(
    "text", ['{"mine": 1}', "[1, 2]", "my notes", "{}", '{"conditions": "dry"}']
)
def test_a_users_own_file_of_that_name_is_left_alone(text):
    (file := Path("evaluation.json")).write_text(text)
    with ChatApi(lambda _: "1") as api, pytest.raises(StratagemError, match=r"evaluation\.json"):
        stratagem.evaluate(api.url, asking(1, range(3)), out=".")
    assert file.read_text() == text


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"data.train": "project/a.jsonl", "data.eval": "project/b.jsonl"},
        {"data.train": "c.jsonl"},
    ],
    ids=["as begun", "corrected", "renamed"],
)
def test_a_run_resumes_from_another_directory(sayer, monkeypatch, keys):
    Path("my_rule.py").write_text("def twos(problem, response):\n    return response.count('2')\n")
    stage = RL | {"lr": 0.01, "rollouts": 8, "rewards": "my_rule:twos"}
    data = {"train": save("a.jsonl", asking(1, range(4))), "eval": save("b.jsonl", asking(1, [9]))}
    recipe = small_recipe(sayer, {"before": EVAL, "rl": stage, "after": EVAL}, **data)
    Path("recipe.toml").write_text(tomlkit.dumps(recipe))
    stratagem.run("recipe.toml", "whole")
    stratagem.run("recipe.toml", "../run", callbacks=[stop])
    sys.path.remove(str(Path.cwd()))
    del sys.modules["my_rule"]
    monkeypatch.chdir("..")
    shutil.copy("project/a.jsonl", "c.jsonl")
    summary = stratagem.run("project/recipe.toml", "run", keys)
    assert read_weights("run/rl/model").equal(read_weights("project/whole/rl/model"))
    assert summary["outcome"]["changes"][0]["problems"] == 1
    assert stratagem.run("run/recipe.toml", "run")["stages"] == summary["stages"]
