"""Whatever ends a run, it resumes to the result of one that was never interrupted."""

import os
import resource
import signal
import sys

import pytest
import tomlkit

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, locked
from stratagem.runs.folder import RunFolder
from stratagem.trainer.checkpoints import Checkpoints
from tests.launch import run
from tests.runs.test_run import ONLY_RL


def outcome(folder):
    def timeless(record):
        return {
            key: timeless(value) if isinstance(value, dict) else value
            for key, value in record.items()
            if not key.endswith("seconds")
        }

    names = ("model.safetensors", "trajectories.jsonl", "validation.jsonl", "library.toml")
    files = [path for name in names for path in folder.rglob(name)]
    return (
        {path.relative_to(folder): path.read_bytes() for path in files},
        {
            path.parent.name: list(map(timeless, Journal(path)))
            for path in folder.glob("*/metrics.jsonl")
        },
        timeless(RunFolder(folder).summary()["stages"]),
    )


@pytest.fixture(scope="module")
def whole(recipe, plan_recipe, tmp_path_factory):
    """A run of every kind of stage that saves its work, all of which validate."""
    document, folder = tomlkit.loads(recipe.read_text()).unwrap(), tmp_path_factory.mktemp("whole")
    stages, taught = document["stages"], str(plan_recipe.with_name("taught.jsonl"))
    stages["rl"] |= {
        "steps": 4,
        "batch": 3,
        "rollouts": 4,
        "checkpoint_every": 2,
        "kl": 0.05,
        "keep": "best",
    }
    stages["ahead"] = stages["rl"] | {"staleness": 1, "lora": {"rank": 2}, "checkpoint_every": 1}
    stages["before"]["samples"] = stages["after"]["samples"] = 1
    document["engine"] |= {"max_rows": 12}
    document["data"] |= {"held_out": 6}
    stages["data"] = {"kind": "synthesis", "writer": "data", "data": taught, "problems": 12}
    stages["sft"] = {"kind": "sft", "batch": 4, "epochs": 3, "checkpoint_every": 2}
    (folder / "recipe.toml").write_text(tomlkit.dumps(document))
    stratagem.run(folder / "recipe.toml", folder / "run")
    return folder / "run"


def run_until(recipe, out, fatal=None):
    """Die at the first file operation in `out` after which the pattern `fatal` matches there."""

    def die(event, arguments):
        if (
            event in ("open", "os.rename")
            and str(out) in str(arguments[0])
            and any(out.glob(fatal))
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    if fatal:
        sys.addaudithook(die)
    stratagem.run(recipe, out)


KILLS = {
    "in the search": "library/search.jsonl",
    "in an evaluation": "before/samples.jsonl",
    "during a save": "rl/checkpoints/.step-00000004*.partial",
    "with rollouts in flight": "ahead/checkpoints/step-00000002",
    "as a rejected model is replaced": "ahead/rejected/model",
    "in SFT": "sft/checkpoints/step-00000004",
}


def test_six_kills_change_no_weight_and_no_figure(whole, tmp_path):
    recipe = whole.with_name("recipe.toml")
    for moment, fatal in KILLS.items():
        done = run(run_until, recipe, tmp_path, fatal)
        assert done.returncode == -signal.SIGKILL, (moment, done.stderr[-6000:])
    stratagem.run(recipe, tmp_path)
    assert len(outcome(whole)[0]) >= 10
    assert outcome(tmp_path) == outcome(whole)


def test_a_full_disk_is_explained_and_leaves_the_last_checkpoint_whole(recipe, tmp_path):
    settings = ONLY_RL | {
        "stages.rl.schedule": "constant",
        "stages.rl.warmup": 0,
        "stages.rl.batch": 1,
    }
    longer, out = settings | {"stages.rl.steps": 4}, tmp_path / "run"
    stratagem.run(recipe, out, settings)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    # A real failure of the write, after part of it has reached the disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        with pytest.raises(StratagemError, match="Free some disk space"):
            stratagem.run(recipe, out, longer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert Checkpoints(out / "rl" / "checkpoints").newest()["step"] == 2
    for folder in (out, tmp_path / "whole"):
        stratagem.run(recipe, folder, longer)
    assert outcome(out) == outcome(tmp_path / "whole")


def test_a_lock_keeps_a_second_run_out(recipe, tmp_path):
    with locked(tmp_path), pytest.raises(StratagemError, match="Another process"):
        stratagem.run(recipe, tmp_path, ONLY_RL)
