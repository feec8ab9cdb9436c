import json
import multiprocessing
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
import tomlkit

import stratagem
from stratagem.cli.main import main
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.grids import cells
from stratagem.grids.runner import GridRun
from stratagem.runs.folder import RunFolder
from tests.launch import FORKS, Process
from tests.reader import rows
from tests.runs.test_choice_of_model import RL
from tests.support import asking, small_recipe

GRID = """
seeds = [0, 1]
baseline = "plain/after"
keep_weights = false
tune = [{ stages.rl.lr = 0 }, { stages.rl.lr = 0.01 }]
set.stages.rl = { steps = 4, rollouts = 4 }
set.stages.before.samples = 2
set.stages.after.samples = 2

[arms.plain]
set.stages.rl.method = "plain"

[arms.guided]

[arms.short]
like = "guided"
seeds = [0]
set.stages.rl.steps = 1
set.stages.before = "default"
"""


def write_grid(folder, recipe, text=GRID):
    # One of the validation problems is also a test problem.
    (folder / "valid.jsonl").write_text("\n".join(map(json.dumps, rows(range(31, 48)))))
    head = f"recipe = '{recipe}'\nset.data.validation = '{folder / 'valid.jsonl'}'\n"
    (folder / "grid.toml").write_text(head + text)
    return folder / "grid.toml"


@pytest.fixture(scope="module")
def done(recipe, tmp_path_factory):
    file = write_grid(tmp_path_factory.mktemp("grid"), recipe)
    return file, file.with_name("out"), GridRun(file, file.with_name("out"), {}).run()


def test_each_arm_keeps_the_candidate_that_validated_best(done):
    _, out, summary = done
    tried = summary["arms"]["guided"]["tuning"]
    assert tried[0]["accuracy"] < tried[1]["accuracy"]
    for run in ("guided/seed-0", "guided/seed-1", "short/seed-0"):
        assert RunFolder(out / run).summary()["recipe"]["stages"]["rl"]["lr"] == 0.01
    assert summary["arms"]["short"]["tuning"] == []


def test_tuning_meets_no_test_problem_and_no_run_trains_on_validation(done):
    def met(pattern):
        records = (each for path in done[1].glob(pattern) for each in Journal(path))
        return {int(re.search(r"\d+", each["question"])[0]) for each in records}

    assert met("*/tune-*/*/samples.jsonl") == set(range(32, 48))
    assert met("*/seed-*/*/samples.jsonl") == set(range(20, 32))
    assert max(met("*/*/rl/trajectories.jsonl")) < 20


def test_the_results_are_those_of_the_runs_and_of_compare(done):
    _, out, summary = done
    assert json.loads((out / "grid.json").read_text()) == summary
    found = {(row["arm"], row["stage"]): row for row in summary["results"]}
    row = found["guided", "before"]
    stages = [RunFolder(out / f"guided/seed-{seed}").summary()["stages"] for seed in (0, 1)]
    assert row["by_seed"] == pytest.approx([each["before"]["accuracy"] for each in stages])
    [compared] = stratagem.compare(out / "plain", out / "guided/before")["benchmarks"]
    assert compared["seeds"] == 2
    assert row["versus"]["plain/after"].items() <= compared.items()
    assert compared["difference"] == pytest.approx(
        row["accuracy"] - found["plain", "after"]["accuracy"]
    )
    assert found["plain", "after"]["versus"] == {}
    assert "guided/seed-1" in (out / "report.html").read_text("utf-8")


def test_weights_are_dropped_and_the_same_command_repeats_no_work(done, cli):
    file, out, summary = done
    assert not list(out.rglob("*.safetensors"))
    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*/*/*.jsonl")}
    assert len(written) > 20
    result = cli("grid", file, "--out", out)
    assert result.returncode == 0, result.stderr
    assert "minus plain/after" in result.stdout
    assert {path: path.stat().st_mtime_ns for path in out.glob("*/*/*/*.jsonl")} == written
    assert json.loads((out / "grid.json").read_text()) == summary


def test_the_first_seed_takes_over_the_training_of_the_best_trial(done, recipe, tmp_path):
    text = GRID[: GRID.index("[arms")].replace("plain/after", "guided")
    file = write_grid(tmp_path, recipe, text + "[arms.guided]\nset.stages.before = 'default'")
    GridRun(file, tmp_path / "out", {}).run()
    arm = tmp_path / "out/guided"
    runs = ("tune-2", "seed-0", "seed-1")
    trial, first, second = ((arm / run / "rl/metrics.jsonl").read_bytes() for run in runs)
    # The logs hold timings, which no second run repeats.
    assert trial == first != second
    [row] = stratagem.compare(done[1] / "guided", arm)["benchmarks"]
    assert (row["difference"], row["seeds"], row["problems"]) == (0, 2, 12)
    assert not list(arm.rglob("*.safetensors"))


def test_jobs_give_the_same_results_and_a_failed_run_spares_the_others(
    done, recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr("stratagem.grids.cells.get_context", lambda _: FORKS)
    text = GRID.replace("tune = [{ stages.rl.lr = 0 }, { stages.rl.lr = 0.01 }]", "")
    broken = "[arms.broken]\nseeds = [0]\nset.stages.rl.tokens = 1\n[arms.plain]"
    file = write_grid(tmp_path, recipe, text.replace("[arms.plain]", broken))
    with pytest.raises(StratagemError, match=r"1 of 6 runs failed.*broken.*Raise it"):
        GridRun(file, tmp_path / "out", {}).run(jobs=2)
    [row] = stratagem.compare(done[1] / "guided", tmp_path / "out/guided")["benchmarks"]
    assert (row["difference"], row["seeds"]) == (0, 2)


def grid_with_forked_jobs(*arguments):
    """Jobs that start afresh would spend most of the test on their imports."""
    cells.get_context = lambda _: multiprocessing.get_context("fork")
    sys.argv = ["stratagem", "grid", *map(str, arguments)]
    main()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_jobs_end_with_the_command_and_save_their_work(recipe, tmp_path, number):
    text = "set.stages = { before = 'default', rl.steps = 10_000, rl.checkpoint_every = 10_000 }"
    file = write_grid(tmp_path, recipe, f"{text}\n[arms.a]")
    with Process(grid_with_forked_jobs, file, "--out", tmp_path, "--jobs", "2") as grid:
        grid.wait_until(lambda: len(list(tmp_path.glob("a/*/rl/trajectories.jsonl"))) == 2)
        jobs = psutil.Process(grid.pid).children()
        grid.send_signal(number)
        left = psutil.wait_procs(jobs, timeout=120)[1]
        for each in left:
            each.kill()
    assert (len(jobs), left) == (2, [])
    assert len(list(tmp_path.glob("a/*/rl/checkpoints/step-*"))) == 2
    assert not (tmp_path / "a" / "seed-2").exists()


def test_a_candidate_whose_model_was_rejected_loses_the_tuning(sayer, tmp_path):
    data = {}
    for name, numbers in (("train", range(4)), ("validation", range(4, 12)), ("eval", [20, 21])):
        data[name] = str(tmp_path / f"{name}.jsonl")
        Path(data[name]).write_text("\n".join(map(json.dumps, asking(2, numbers))))
    recipe = small_recipe(sayer, {"rl": RL, "after": {"kind": "eval"}}, **data)
    (file := tmp_path / "recipe.toml").write_text(tomlkit.dumps(recipe))
    text = (
        "seeds = [0]\nkeep_weights = false\ntune = [{ stages.rl.lr = 0 }, { stages.rl.lr = 0.002 }]"
    )
    (tmp_path / "grid.toml").write_text(f"recipe = '{file}'\n{text}\n[arms.a]")
    summary = GridRun(tmp_path / "grid.toml", tmp_path / "out", {}).run()
    assert [each["accuracy"] for each in summary["arms"]["a"]["tuning"]] == [0, 1]
    assert RunFolder(tmp_path / "out/a/tune-1").summary()["stages"]["rl"]["kept"] == "start"
    assert [row["accuracy"] for row in summary["results"]] == [1]
    assert not list((tmp_path / "out").rglob("*.safetensors"))


def test_an_arm_can_start_from_the_run_of_its_own_seed(recipe, tmp_path):
    file = write_grid(tmp_path, recipe, "[arms.a]\nset.model = 'start-{seed}'")
    finals = GridRun(file, tmp_path, {"stages.rl.batch": "2"}).finals("a")
    assert [cell.keys["model"] for cell in finals] == ["start-0", "start-1", "start-2"]


@pytest.mark.parametrize(
    ("old", "new", "overrides", "message"),
    [
        ("rl.method", "rl.metod", {}, "arm 'plain': Unknown key.*'stages.rl.method'"),
        ("[arms.guided]", "[arms.guided]\ntune = [{ seed = 1 }]", {}, "not tuned alike"),
        ('like = "guided"', 'like = "guide"', {}, "names no earlier arm"),
        ("plain/after", "plain/aftr", {}, "Did you mean 'plain/after'"),
        ("plain/after", "plane", {}, "Did you mean 'plain'"),
        ("arms.guided", 'arms."../up"', {}, "may hold only"),
        ("", "", {"data.validation": None}, "Tuning needs data.validation"),
        ("", "", {"stages.rl.lr": "1"}, "stages.rl.lr is tuned"),
        ("", "", {"seed": "1"}, "seeds are those of the grid"),
        ("seeds = [0, 1]", "format = 3", {}, "Upgrade Stratagem"),
    ],
)
def test_a_mistake_is_found_before_any_run(recipe, tmp_path, old, new, overrides, message):
    with pytest.raises(StratagemError, match=message):
        GridRun(write_grid(tmp_path, recipe, GRID.replace(old, new, 1)), tmp_path, overrides)


def test_a_strangers_grid_json_is_left_alone(recipe, tmp_path):
    Path(tmp_path, "grid.json").write_text("{}")
    with pytest.raises(StratagemError, match="is not a grid's folder"):
        GridRun(write_grid(tmp_path, recipe), tmp_path, {}).run()
    assert Path(tmp_path, "grid.json").read_text() == "{}"
