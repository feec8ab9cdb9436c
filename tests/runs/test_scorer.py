"""The learned scorer, from RL's rollouts to an export, on a tiny model that has two plans."""

import json
import shutil

import pytest
import tomlkit
import torch

import stratagem
from stratagem import Solver, StratagemError
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model
from stratagem.runs.run import dry_run
from stratagem.trainer.scorer import load_heads
from tests.launch import on_two_ranks
from tests.reader import stratagem_command
from tests.support import LAST

QUESTION = "Ada has 700 apples."
SCORED = {"kind": "eval", "strategy": ["plan-score", "plan-random"], "budget": 16}


def recipe_on(plan_recipe, model, **tables):
    data = {"train": "train.jsonl", "eval": "test.jsonl"}
    data = {key: str(plan_recipe.parent / name) for key, name in data.items()}
    engine = {"device": "cpu", "dtype": "float32"}
    return {"model": str(model), "data": data, "engine": engine, "stages": tables}


def rl(**keys):
    return (
        {"kind": "rl", "method": "plans", "steps": 3, "batch": 4, "rollouts": 8, "lr": 0}
        | LAST
        | keys
    )


@pytest.fixture(scope="module")
def scored_run(plan_recipe, taught_run, tmp_path_factory):
    """RL at a rate of 0 leaves the model undecided, so any gain is the scorer's."""
    out = tmp_path_factory.mktemp("scored") / "run"
    tables = {"rl": rl(plans={"execution_temperature": 0}), "scorer": {"kind": "scorer"}}
    stratagem.run(recipe_on(plan_recipe, taught_run, **tables, after=SCORED), out)
    return out


def summary(run):
    return json.loads((run / "summary.json").read_text())["stages"]


def test_the_scorer_finds_the_plan_that_works(scored_run):
    heads = summary(scored_run)["scorer"]["heads"]
    assert min(heads[part]["auc_within"] for part in ("plan", "answer")) > 0.9
    scored, random = summary(scored_run)["after"]["results"]
    assert scored["accuracy"] > 0.9 > random["accuracy"]
    assert scored["prompt_tokens_by_role"]["score"] > 0
    assert "AUC within a problem" in (page := (scored_run / "report.html").read_text())
    assert '"scores":' in page


def test_a_score_is_the_head_on_the_mean_state_of_a_plain_pass(scored_run):
    sample = next(
        each
        for each in map(json.loads, (scored_run / "after/samples.jsonl").read_text().splitlines())
        if each["strategy"] == "plan-score"
    )
    prompt, cue, plan, *_ = (span["ids"] for span in sample["trajectories"][0]["spans"])
    model = load_model(str(scored_run / "rl/model"), EngineConfig(device="cpu", dtype="float32"))
    states = model.base_model(torch.tensor([prompt + cue + plan])).last_hidden_state[0]
    head = json.loads((scored_run / "scorer/scorer.json").read_text())["heads"]["plan"]
    logit = states[len(prompt) :].mean(0) @ torch.tensor(head["weights"]) + head["bias"]
    assert max(sample["scores"]) == pytest.approx(logit.sigmoid().item(), abs=1e-3)


def test_solve_shows_each_plan_with_its_score(scored_run, capsys):
    stratagem_command("solve", QUESTION, "--model", str(scored_run), "--budget", "16")
    shown = capsys.readouterr().out
    assert "Strategy: plan-score" in shown
    assert shown.count("(score 0.") >= 2
    assert "chosen):\n    1. Add." in shown


def test_an_export_scores_as_its_run_does(scored_run, tmp_path):
    export = stratagem.export(scored_run, tmp_path / "export")
    first, second = (Solver(each).solve(QUESTION, budget=8) for each in (scored_run, export))
    assert first["scores"] and first["scores"] == second["scores"]


def test_a_scorer_learns_from_another_run_and_further_training_drops_it(
    plan_recipe, taught_run, scored_run, tmp_path
):
    borrowed = {"kind": "scorer", "run": str(scored_run), "limit": 40}
    stratagem.run(recipe_on(plan_recipe, taught_run, scorer=borrowed), tmp_path / "run")
    assert 2 <= summary(tmp_path / "run")["scorer"]["rollouts"] <= 40
    assert Solver(tmp_path / "run").solve(QUESTION)["strategy"] == "plan-score"

    stratagem.run(recipe_on(plan_recipe, taught_run, scorer=borrowed, rl=rl()), tmp_path / "run")
    with pytest.raises(StratagemError, match="needs a learned scorer"):
        Solver(tmp_path / "run").solve(QUESTION, strategy="plan-score")


def test_a_scorer_of_ordinary_rollouts_weighs_votes_and_no_plans(plan_recipe, taught_run, tmp_path):
    recipe = recipe_on(plan_recipe, taught_run, rl=rl(method="plain"), scorer={"kind": "scorer"})
    stratagem.run(recipe, tmp_path / "run")
    solver = Solver(tmp_path / "run", overrides={"scored": True})
    solution = solver.solve(QUESTION, strategy="self-consistency", budget=8)
    assert solution["answer"] == "1"
    assert sum(solution["votes"].values()) < 8
    assert solver.solve(QUESTION)["strategy"] == "plan-vote"
    with pytest.raises(StratagemError, match="scores no plan"):
        solver.solve(QUESTION, strategy="plan-score")


def test_samples_of_another_scorer_are_not_reused(plan_recipe, scored_run, tmp_path):
    run = shutil.copytree(scored_run, tmp_path / "run")
    stored = json.loads((file := run / "scorer/scorer.json").read_text())

    def accuracy():
        data, out = plan_recipe.parent / "test.jsonl", tmp_path / "eval"
        [result] = Solver(run).evaluate(data, strategy="plan-score", budget=16, out=out)
        return result["accuracy"]

    before = accuracy()
    stored["heads"]["plan"]["weights"] = [-each for each in stored["heads"]["plan"]["weights"]]
    file.write_text(json.dumps(stored))
    assert accuracy() < before - 0.5


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"after": SCORED}, "needs a learned scorer"),
        ({"after": {"kind": "eval", "strategy": "adaptive", "scored": True}}, "learned scorer"),
        ({"rl": rl(), "scorer": {"kind": "scorer"}, "more": rl(), "after": SCORED}, "has none"),
        ({"scorer": {"kind": "scorer"}}, "none comes before it"),
        ({"scorer": {"kind": "scorer", "run": "nowhere"}}, "nowhere has finished none"),
    ],
)
def test_a_recipe_that_cannot_score_is_refused_before_it_runs(
    plan_recipe, taught_run, tables, message
):
    with pytest.raises(StratagemError, match=message):
        dry_run(recipe_on(plan_recipe, taught_run, **tables), None, {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(status="wrong"), "needs right and wrong rollouts"),
        (lambda record: record["spans"][2].update(ids=[7, 8]), "another tokenizer"),
        (lambda record: record.update(images=["a.jpg"]), "with images"),
    ],
)
def test_rollouts_that_teach_nothing_are_explained(
    plan_recipe, taught_run, scored_run, tmp_path, change, message
):
    journal = shutil.copytree(scored_run, tmp_path / "old") / "rl/trajectories.jsonl"
    records = list(map(json.loads, journal.read_text().splitlines()))
    for record in records:
        change(record)
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    scorer = {"kind": "scorer", "run": str(tmp_path / "old")}
    with pytest.raises(StratagemError, match=message):
        stratagem.run(recipe_on(plan_recipe, taught_run, scorer=scorer), tmp_path / "run")


def test_two_ranks_fit_the_scorer_that_one_does(plan_recipe, scored_run, tmp_path):
    recipe = recipe_on(plan_recipe, scored_run, scorer={"kind": "scorer", "run": str(scored_run)})
    (tmp_path / "recipe.toml").write_text(tomlkit.dumps(recipe))
    on_two_ranks("stratagem", "run", tmp_path / "recipe.toml", "--out", tmp_path / "two")
    one, two = (load_heads(run / "scorer/scorer.json") for run in (scored_run, tmp_path / "two"))
    assert two["plan"].weights == pytest.approx(one["plan"].weights, abs=1e-3)
