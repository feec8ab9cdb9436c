"""A run knows its local model: by its weights, and from any directory."""

import json
import shutil
from pathlib import Path

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from tests.support import LAST, save_tiny_model

RL = {"kind": "rl", "method": "plain", "steps": 1, "batch": 1, "rollouts": 2, "lora": {"rank": 1}}
RL |= LAST
TRAINS = {"model": "models/base", "stages": {"rl": RL}}
LONGER = TRAINS | {"stages.rl.steps": 2}


@pytest.fixture
def project(guesser, tmp_path, monkeypatch):
    shutil.copytree(guesser, tmp_path / "project/models/base")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def as_released(run):
    summary = json.loads((run / "summary.json").read_text())
    kept = {key: value for key, value in summary.items() if not key.startswith("model_")}
    (run / "summary.json").write_text(json.dumps(kept))


def test_a_run_resumes_only_over_the_weights_that_it_began_with(project, recipe, guesser):
    stratagem.run(recipe, "run", TRAINS)
    save_tiny_model("models/base", seed=1, num_hidden_layers=1)
    refused = r"base/model\.safetensors does not hold the weights"
    with pytest.raises(StratagemError, match=refused):
        stratagem.run(recipe, "run", LONGER)
    with pytest.raises(StratagemError, match=refused):
        stratagem.export("run", "adapter", adapter=True)
    shutil.copyfile(Path(guesser, "model.safetensors"), "models/base/model.safetensors")
    assert stratagem.run(recipe, "run", LONGER)["stages"]["rl"]["steps"] == 2


@pytest.mark.parametrize("layout", ["outside", "moved", "released"])
def test_a_run_is_used_and_resumed_from_another_directory(project, recipe, monkeypatch, layout):
    runs = project.parent / "runs" if layout == "outside" else project / "runs"
    stratagem.run(recipe, runs / "eval", TRAINS | {"stages": {"eval": {"kind": "eval"}}})
    stratagem.run(recipe, runs / "rl", TRAINS)
    expected = stratagem.Solver(runs / "eval").solve("Ada has 3.")
    monkeypatch.chdir(project.parent)
    if layout == "moved":
        runs = project.rename("renamed").resolve() / "runs"
    for run in runs.iterdir() if layout == "released" else ():
        as_released(run)
    assert stratagem.Solver(runs / "eval").solve("Ada has 3.") == expected
    stratagem.export(runs / "rl", "adapter", adapter=True)
    assert "base_model:" not in Path("adapter/README.md").read_text()
    base = json.loads(Path("adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    assert Path(base, "model.safetensors").is_file()
    assert stratagem.run(recipe, runs / "rl", LONGER)["stages"]["rl"]["steps"] == 2


def test_a_folder_that_is_gone_is_not_taken_for_a_hub_id(project, recipe):
    stratagem.run(recipe, "eval", TRAINS | {"stages": {"eval": {"kind": "eval"}}})
    stratagem.run(recipe, "rl", TRAINS)
    shutil.rmtree("models")
    with pytest.raises(StratagemError, match="models/base, which is gone"):
        stratagem.Solver("eval")
    as_released(Path("rl"))
    assert "base_model:" not in (stratagem.export("rl", "export") / "README.md").read_text()
