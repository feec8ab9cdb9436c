"""Whatever ends a run, it resumes to the result of one that was never interrupted."""

import os
import resource
import subprocess
import sys

import pytest
import tomlkit

import stratagem
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, locked
from stratagem.runs.folder import RunFolder
from stratagem.trainer.checkpoints import Checkpoints
from tests.runs.test_run import ONLY_RL


def outcome(run):
    def timeless(record):
        return {key: value for key, value in record.items() if key != "seconds"}

    files = [
        *run.glob("*/model/model.safetensors"),
        *run.glob("*/trajectories.jsonl"),
        run / "library.toml",
    ]
    return (
        {path.relative_to(run): path.read_bytes() for path in files if path.exists()},
        {
            path.parent.name: list(map(timeless, Journal(path)))
            for path in run.glob("*/metrics.jsonl")
        },
        {name: timeless(stage) for name, stage in RunFolder(run).summary()["stages"].items()},
    )


def test_twenty_kills_some_during_a_save_change_no_weight_and_no_figure(
    recipe, plan_recipe, tmp_path
):
    document = tomlkit.loads(recipe.read_text()).unwrap()
    stages, taught = document["stages"], str(plan_recipe.with_name("taught.jsonl"))
    stages["rl"] |= {"checkpoint_every": 2, "kl": 0.05}
    stages["ahead"] = stages["rl"] | {"staleness": 1, "lora": {"rank": 2}, "checkpoint_every": 1}
    document["engine"] = document.get("engine", {}) | {"max_rows": 24}
    stages["data"] = {"kind": "synthesis", "writer": "data", "data": taught, "problems": 12}
    stages["sft"] = {"kind": "sft", "batch": 4, "epochs": 3, "checkpoint_every": 2}
    (tmp_path / "recipe.toml").write_text(tomlkit.dumps(document))
    command = [sys.executable, "-m", "tests.runs.killer", tmp_path / "recipe.toml", tmp_path]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, timeout=600)
    whole, killed = outcome(tmp_path / "whole"), list(tmp_path.glob("killed-*"))
    assert len(whole[0]) == 6
    assert [outcome(run) == whole for run in killed] == [True] * max(len(killed), 1)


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
