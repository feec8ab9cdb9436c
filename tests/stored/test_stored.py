"""What earlier releases stored still opens, whole, and resumes.

make.py writes these folders. `format-1` is from commit 2840720, which also ran the recipes in its
`odd/`; a later release of one format has its commit in its folder's name.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import stratagem
from stratagem.core.files import Journal
from stratagem.core.formats import FORMAT
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory, context_ids
from stratagem.grids.runner import GridRun
from stratagem.methods.e2c.examples import PlanExample
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.library_file import load_library, merge_libraries
from stratagem.report import write_report
from stratagem.rl.imitation import Demonstrations
from stratagem.runs.folder import RunFolder
from tests.support import read_weights

HERE = Path(__file__).parent
FORMATS = sorted(path.name for path in HERE.glob("format-*"))


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda name: monkeypatch.chdir(shutil.copytree(HERE / name, tmp_path / "copy"))


@pytest.fixture(params=FORMATS)
def run(request, enter):
    enter(request.param)
    return Path("run")


@pytest.mark.parametrize("recipe", ["recipe.toml", "run/recipe.toml"])
def test_a_run_resumes_from_its_checkpoint_and_examples(run, recipe):
    stored = RunFolder(run).summary()["stages"]
    assert stratagem.run(recipe, run)["stages"] == stored
    assert json.loads((run / "summary.json").read_bytes())["format"] == FORMAT
    [first] = Journal(run / "rl" / "metrics.jsonl")
    longer = stratagem.run(recipe, run, {"stages.rl.steps": 2})["stages"]
    assert (longer["rl"]["steps"], next(iter(Journal(run / "rl" / "metrics.jsonl")))) == (2, first)
    assert sum(template.uses for template in load_library(run).templates) == 4


def test_its_results_library_and_examples_are_read(run):
    assert stratagem.compare(run / "before", run)["benchmarks"][0]["problems"] == 2
    examples = map(PlanExample.of, stratagem.load_problems(run / "data" / "examples.jsonl"))
    assert [example.execution.count("\\boxed") for example in examples] == [1, 1]
    write_report([run], Path("report.html"))
    assert '"role":"action"' in Path("report.html").read_text("utf-8")


def test_a_grid_resumes_with_the_results_that_it_had(run):
    [stored] = json.loads(Path("grid/grid.json").read_bytes())["results"]
    [found] = GridRun(Path("grid.toml"), Path("grid"), {}).run()["results"]
    assert (found["by_seed"], found["tokens_per_problem"]) == (
        stored["by_seed"],
        stored["tokens_per_problem"],
    )
    assert stratagem.compare("grid/plain", "run/before")["benchmarks"][0]["seeds"] == 2


def test_its_export_answers_as_the_run_does(run):
    first, second = (stratagem.Solver(model).solve("Ada has 3.") for model in (run, "export"))
    # Format 1 did not validate, and so did not know how its model is meant to be used.
    is_old = json.loads(Path("export/stratagem.json").read_bytes())["format"] == 1
    assert (first, first["strategy"]) == (second, "templates" if is_old else "greedy")


def test_a_run_exports_as_it_did(run):
    stratagem.export(run, "again")
    assert torch.equal(read_weights("again"), read_weights("export"))
    assert load_library(Path("again")) == load_library(Path("export"))
    assert stratagem.Solver("again").solve("Ada has 3.") == stratagem.Solver(run).solve(
        "Ada has 3."
    )


def test_a_run_of_format_1_keeps_the_defaults_that_it_began_with(enter):
    enter("format-1-22f01a8")
    summary = stratagem.run("searched.toml", "searched")
    rl = summary["recipe"]["stages"]["rl"]
    assert (rl["keep"], rl["truncated_reward"], rl["cue_weight"]) == ("last", 1, 0)
    assert (summary["data"]["held_out"], "validation" in summary["stages"]["rl"]) == (0, False)


@pytest.mark.parametrize("name", [n for n in FORMATS if (HERE / n / "searched").exists()])
def test_a_search_by_kind_goes_on_with_its_demonstrations_and_its_rollouts_in_flight(
    enter, name, monkeypatch
):
    enter(name)
    shown, choose = [], Demonstrations.__init__
    monkeypatch.setattr(Demonstrations, "__init__", lambda *a: (choose(*a), shown.append(a[0]))[0])
    begun = list(Journal(Path("searched/rl/metrics.jsonl")))
    stratagem.run("searched.toml", "searched")
    steps = list(Journal(Path("searched/rl/metrics.jsonl")))
    assert (len(begun), len(steps), steps[:2]) == (2, 4, begun)
    assert steps[2]["staleness"]["max"] == 1

    later = [each for each in stratagem.read_rollouts("searched") if each.step > 2]
    guides = {(each.question.split()[1], each.template) for each in later}
    assert guides == {("routed?", "three"), ("guessed?", None)}
    assert [template.name for template in load_library(Path("searched")).templates] == ["three"]

    routed = Problem(id="", question="?", kind="routed")
    group = [Rollout(routed, Trajectory(routed, (), "three"), None)]
    prompt, *reply = shown[0].choose(group, seed=0)
    assert "routed?" in prompt.text
    assert shown[0].prompter.decode(context_ids(reply)).startswith("\\boxed{3}")


def test_a_library_with_fallbacks_still_opens_once_it_is_rewritten(enter):
    enter("format-1-22f01a8")
    assert 'guessed = ["go"]' in Path("searched/library.toml").read_text()
    stratagem.run("searched.toml", "searched")
    stratagem.export("searched", "exported", measure=0)
    merge_libraries(Path("run"), Path("searched"), Path("merged.toml"))
    merge_libraries(Path("searched"), Path("run"), Path("reversed.toml"))
    for name in ("searched", "exported", "merged.toml", "reversed.toml"):
        assert "three" in [template.name for template in load_library(Path(name)).templates]


@pytest.mark.parametrize("name", ["proofs", "prefills"])
def test_rows_that_are_read_otherwise_today_are_not_taken_for_changed_data(enter, name):
    enter("format-1")
    recipe, out = f"odd/{name}.toml", f"odd/{name}"
    assert stratagem.run(recipe, out, {"stages.rl.steps": 2})["stages"]["rl"]["steps"] == 2
    with Path(f"odd/{name}.jsonl").open("a") as file:
        file.write(Path(f"odd/{name}.jsonl").read_text().replace("What is", "Work out"))
    with pytest.raises(stratagem.StratagemError, match=r"data\.train have changed"):
        stratagem.run(recipe, out, {"stages.rl.steps": 2})
