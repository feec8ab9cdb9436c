"""What earlier releases stored still opens, whole. Format 1 was written by commit 2840720."""

import json
import shutil
from pathlib import Path

import pytest

import stratagem
from stratagem.core.files import Journal
from stratagem.grids.runner import GridRun
from stratagem.methods.e2c.examples import PlanExample
from stratagem.methods.templaterl.library_file import load_library
from stratagem.report import write_report
from stratagem.runs.folder import RunFolder

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return Path("run")


@pytest.mark.parametrize("recipe", ["recipe.toml", "run/recipe.toml"])
def test_a_run_resumes_from_its_checkpoint_and_examples(run, recipe):
    stored = RunFolder(run).summary()["stages"]
    assert stratagem.run(recipe, run)["stages"] == stored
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
    assert (first, first["strategy"]) == (second, "templates")


def test_a_run_exports_as_it_did(run):
    stratagem.export(run, "again")
    for name in ("model.safetensors", "library.toml"):
        assert Path("again", name).read_bytes() == Path("export", name).read_bytes()
    assert stratagem.Solver("again").solve("Ada has 3.") == stratagem.Solver(run).solve(
        "Ada has 3."
    )
