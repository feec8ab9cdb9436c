"""Whole recipes on two real ranks."""

import shutil
import signal

import pytest
import tomlkit
import torch
from safetensors.torch import load_file

import stratagem
from stratagem.core.files import Journal, write_json
from stratagem.runs.folder import RunFolder
from tests.launch import on_two_ranks, start_ranks, torchrun
from tests.support import LAST


def weights(stage):
    return torch.cat(
        [t.flatten() for t in load_file(stage / "model" / "model.safetensors").values()]
    )


def responses(stage):
    return [[span["text"] for span in r["spans"]] for r in Journal(stage / "trajectories.jsonl")]


@pytest.fixture(scope="module")
def everything(recipe, plan_recipe, tmp_path_factory):
    """A recipe with every kind of stage, and its runs on one rank and on two."""
    folder, document = tmp_path_factory.mktemp("ranks"), tomlkit.loads(recipe.read_text()).unwrap()
    stages, taught = document["stages"], str(plan_recipe.with_name("taught.jsonl"))
    stages["library"]["pcc"] = "model"
    stages["before"]["samples"] = stages["after"]["samples"] = 2
    stages["rl"] |= {"steps": 4, "batch": 3, "mini_batch": 2, "checkpoint_every": 2, "lr": 0.003}
    stages["rl"] |= {"rollouts": 4, "validate_every": 2, "resample": 1}
    stages["data"] = {"kind": "synthesis", "writer": "data", "data": taught, "problems": 9}
    stages["sft"] = {"kind": "sft", "batch": 4, "lr": 0.003, "lora": {"rank": 2}} | LAST
    document["data"]["validation"] = "arithmetic::split=validation,count=3,difficulty=1"
    (folder / "recipe.toml").write_text(tomlkit.dumps(document))
    stratagem.run(folder / "recipe.toml", folder / "one")
    shown = on_two_ranks("stratagem", "run", folder / "recipe.toml", "--out", folder / "two").stdout
    assert shown.count("The results are in") == 1
    return folder


def test_two_ranks_do_what_one_does(everything):
    one, two = everything / "one", everything / "two"
    for name in ("library.toml", "data/examples.jsonl"):
        assert (one / name).read_text() == (two / name).read_text()
    assert responses(one / "rl") == responses(two / "rl")
    for stage in ("rl", "sft"):
        assert torch.allclose(weights(one / stage), weights(two / stage), atol=2e-4)
        steps = zip(*(Journal(run / stage / "metrics.jsonl") for run in (one, two)), strict=True)
        for first, second in steps:
            assert second["grad_norm"] == pytest.approx(first["grad_norm"], rel=1e-2)
            assert second.get("validation") == first.get("validation")
            assert second["tokens"]["trained"] == first["tokens"]["trained"]


def test_each_problem_is_scored_once_on_any_number_of_ranks(everything):
    one, two = (RunFolder(everything / name).summary()["stages"] for name in ("one", "two"))
    assert one["before"]["results"] == two["before"]["results"]
    samples = [
        (s["key"], s["number"]) for s in Journal(everything / "two" / "after" / "samples.jsonl")
    ]
    assert len(samples) == len(set(samples)) == 12 * 2
    assert not list((everything / "two").rglob("*.rank-*"))


def rewound(everything, source, target):
    """A copy of a run, as it was after the second step of RL."""
    shutil.copytree(everything / source, target)
    for name in ("rl/checkpoints/step-00000004", "rl/model", "after", "data", "sft"):
        shutil.rmtree(target / name)
    summary = RunFolder(target).summary()
    summary["stages"] = {name: summary["stages"][name] for name in ("library", "before")}
    write_json(target / "summary.json", summary)
    return target


def test_a_checkpoint_from_two_ranks_resumes_on_one(everything, tmp_path):
    out = rewound(everything, "two", tmp_path / "run")
    files = [path.suffix for path in (out / "rl" / "checkpoints" / "step-00000002").iterdir()]
    assert sorted(files) == [".json", ".safetensors", ".safetensors"]
    stratagem.run(everything / "recipe.toml", out)
    assert responses(out / "rl") == responses(everything / "two" / "rl")
    assert torch.allclose(weights(out / "rl"), weights(everything / "two" / "rl"), atol=2e-4)


def test_a_dead_rank_ends_the_other_and_a_signal_to_one_stops_both_at_a_checkpoint(
    everything, tmp_path
):
    out = rewound(everything, "one", tmp_path / "run")
    command = [
        "stratagem",
        "run",
        everything / "recipe.toml",
        "--out",
        out,
        "--set=stages.rl.steps=9999",
    ]
    metrics = Journal(out / "rl" / "metrics.jsonl")

    def after_more_steps(number):
        target, (first, second) = len(list(metrics)) + 2, start_ranks(*command)
        with first, second:
            first.wait_until(lambda: len(list(metrics)) >= target)
            second.send_signal(number)
            codes = [first.wait(), second.wait()]
            return first.stderr, codes

    said, codes = after_more_steps(signal.SIGKILL)
    assert (codes, "lost touch" in said, "Traceback" in said) == ([2, -9], True, False)
    said, codes = after_more_steps(signal.SIGTERM)
    assert (codes, "Resuming rl" in said, "damaged" in said) == ([143, 143], True, False)
    steps = [step["step"] for step in metrics]
    assert steps == list(range(1, len(steps) + 1))
    assert (out / "rl" / "checkpoints" / f"step-{steps[-1]:08d}").is_dir()


def count_errors(said):
    return len([line for line in said.lower().splitlines() if line.startswith("error: ")])


def test_an_error_on_every_rank_is_printed_once():
    done = on_two_ranks("stratagem", "run", "nothing", "--out=x", succeeds=False)
    assert count_errors(done.stderr) == 1


def test_the_ranks_of_the_real_launcher_meet_and_print_a_mistake_in_the_flags_once():
    done = torchrun("tests.runs.launched", "run", "--nothing")
    assert (done.stdout.count("[0, 1]"), count_errors(done.stderr)) == (2, 1), done.stderr[-6000:]
    assert done.returncode != 0


def test_asynchronous_lora_on_two_ranks_resumes_exactly_and_on_one(recipe, tmp_path):
    document = tomlkit.loads(recipe.read_text()).unwrap()
    stage = document["stages"]["rl"] | {"method": "plain", "steps": 4, "batch": 3, "staleness": 2}
    stage |= {"lora": {"rank": 2}, "checkpoint_every": 2}
    document |= {"stages": {"rl": stage}, "engine": {"max_rows": 5, "dtype": "float32"}}
    (path := tmp_path / "recipe.toml").write_text(tomlkit.dumps(document))
    on_two_ranks("stratagem", "run", path, "--out", whole := tmp_path / "whole")
    for name in ("one", "two"):
        shutil.copytree(whole, tmp_path / name)
        for part in ("checkpoints/step-00000004", "model", "adapter"):
            shutil.rmtree(tmp_path / name / "rl" / part)
        write_json(tmp_path / name / "summary.json", RunFolder(whole).summary() | {"stages": {}})
    on_two_ranks("stratagem", "run", path, "--out", tmp_path / "two")
    stratagem.run(path, tmp_path / "one")
    assert torch.equal(weights(tmp_path / "two" / "rl"), weights(whole / "rl"))
    steps = list(Journal(tmp_path / "one" / "rl" / "metrics.jsonl"))
    assert steps[0]["logprob_gap"] < 1e-4 < steps[0]["grad_norm"]
    assert (len(steps), steps[2]["staleness"]["max"] > 0) == (4, True)
    assert not any(step["tokens"]["discarded"] for step in steps)
