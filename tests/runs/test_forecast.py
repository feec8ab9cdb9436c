"""Planning memory, disk and tokens for devices that are not here."""

import logging
import shutil
import tomllib
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

import stratagem
from stratagem.cli.run import run as run_command
from stratagem.core.errors import StratagemError
from stratagem.models.devices import EngineConfig
from stratagem.runs import disk, forecast, memory
from stratagem.runs.disk import find_disk_peaks
from stratagem.runs.run import dry_run
from tests.runs.test_choice_of_model import RL
from tests.runs.test_plans import PROBLEMS
from tests.runs.test_run import ONLY_RL
from tests.support import UNSCORED, asking, small_recipe, tiny_model, tiny_tokenizer

PARAMETERS, KV_BYTES = 8.19e9, 147_456


@pytest.fixture(scope="module")
def e2c(tmp_path_factory):
    """The paper's recipe, on the config of Qwen3-8B and local data."""
    folder = tmp_path_factory.mktemp("qwen3-8b")
    shape = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    AutoConfig.for_model("qwen3", **shape, **heads, vocab_size=151936).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    overrides = {"model": str(folder), "data.train": PROBLEMS, "stages.data.data": PROBLEMS}
    overrides |= {"data.eval": "arithmetic::count=2", "engine.device": "cuda"}
    overrides |= {f"stages.{name}.steps": 100 for name in ("sft", "explore", "exploit")}

    def plan(devices=8, gb=80, **changes):
        kept = {k: v for k, v in overrides.items() if k.removesuffix(".steps") not in changes}
        return dry_run("e2c", None, kept | changes, devices, gb)

    return plan


def test_the_papers_recipe_fits_eight_gpus_and_not_one(e2c):
    eight, one = e2c(), e2c(1)
    assert (eight.faults(), str(eight.cluster)) == ([], "8 GPUs of 80.0 GB, in bfloat16")
    assert one.memory["sft"].state == pytest.approx(18 * PARAMETERS, rel=1e-3)
    assert "stages.sft.lora.rank" in next(f for f in one.faults() if "'sft'" in f)
    lora = {f"stages.{name}.lora.rank": 16 for name in ("sft", "explore", "exploit")}
    assert e2c(1, **lora).faults() == []


def test_without_a_devices_memory_there_is_no_verdict(e2c, recipe, capsys):
    unknown = e2c(1, None)
    assert unknown.memory["sft"].total > 140e9
    assert (unknown.faults(), unknown.cluster.dtype) == ([], "bfloat16")
    run_command(str(recipe), assignments=["engine.device=cuda"], dry_run=True, devices=8)
    printed = capsys.readouterr().out
    assert "8 GPUs of unknown memory" in printed
    assert ("add --device-memory" in printed, "ready to run" in printed) == (True, False)


def test_a_dry_run_that_does_not_fit_says_so_and_is_still_a_recipe(recipe, capsys):
    run_command(str(recipe), dry_run=True, devices=2, device_memory=0.01)
    printed = capsys.readouterr().out
    assert list(tomllib.loads(printed)["stages"]) == ["library", "before", "rl", "after"]
    assert printed.count("memory per device") == printed.count("tokens sampled") == 4
    assert ("stages.rl.micro_batch_tokens" in printed, "ready to run" in printed) == (True, False)


@pytest.mark.parametrize("size", [0, -1, float("nan"), 80e9])
def test_a_devices_memory_is_in_gb(recipe, size):
    with pytest.raises(StratagemError, match="in GB"):
        run_command(str(recipe), dry_run=True, device_memory=size)


def test_vllm_gets_what_the_largest_training_stage_leaves(e2c):
    training = e2c()
    evaluating = e2c(**{f"stages.{name}": None for name in ("sft", "explore", "exploit")})
    assert len({training.memory[name].cache for name in ("before", "explore", "after")}) == 1
    assert 50e9 < training.memory["before"].cache < evaluating.memory["before"].cache < 72e9
    assert training.memory["explore"].total < 80e9


def test_vllms_share_has_to_hold_the_weights_and_one_sequence(e2c):
    [fault] = e2c(16, 40, **{"engine.vllm.memory": 0.4}).faults()
    assert "Raise engine.vllm.memory" in fault
    assert e2c(16, 40).faults() == []
    assert "Lower engine.vllm.memory" in e2c(**{"engine.vllm.memory": 0.95}).faults()[0]


def test_beside_vllm_a_learned_scorer_needs_the_weights_on_the_gpu(e2c):
    stages = dict.fromkeys(("sft", "explore", "exploit"))
    stages["scorer"] = {"kind": "scorer", "problems": 2}
    stages["sft"] = {"kind": "sft", "lora": {"rank": 2}}
    plain, scored = (
        e2c(**{f"stages.{k}": v for k, v in (stages | {"last": last}).items()}).memory["last"]
        for last in ({"kind": "eval"}, {"kind": "eval", "strategy": "plan-score"})
    )
    assert scored.beside_cache - plain.beside_cache == pytest.approx(2 * PARAMETERS, rel=0.01)


def test_keys_with_biases_are_cached_in_fp32():
    engine, device = EngineConfig(dtype="bfloat16"), torch.device("cuda")
    llama, qwen = (
        memory.estimate(tiny_model(name), None, engine, 8, 1, device, 80e9).least_cache
        for name in ("llama", "qwen2")
    )
    assert qwen == 2 * llama


def test_the_kv_cache_is_what_a_stage_leaves_free(e2c, monkeypatch):
    planned = e2c(**{"engine.sampler": "embedded"})
    monkeypatch.setattr(EngineConfig, "torch_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(memory, "device_bytes", lambda _: 80e9)
    # Beside the cache lie the weights in bfloat16 and, in RL, an eighth of the optimiser.
    for name, rows, held in (("before", 42, 2), ("explore", 29, 2 + 12 / 8)):
        cache = memory.fit_cache(EngineConfig(), planned.held(name)).cache_gb * 2**30
        assert 0.75 * 80e9 < cache + held * PARAMETERS < 0.9 * 80e9
        assert cache == pytest.approx(planned.memory[name].cache)
        assert cache // (8192 * KV_BYTES) == rows
    assert memory.fit_cache(EngineConfig(cache_gb=3), 1e9).cache_gb == 3
    assert memory.fit_cache(EngineConfig(sampler="vllm"), 20e9).vllm.memory == pytest.approx(0.6)


def test_a_run_that_cannot_fit_is_warned_of(recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(forecast, "device_bytes", lambda _: 100_000)
    with caplog.at_level(logging.WARNING):
        stratagem.run(recipe, tmp_path, ONLY_RL)
    assert "'rl' will not fit" in caplog.text


def test_peak_disk_counts_a_third_checkpoint_and_what_earlier_stages_left(e2c):
    last = {f"stages.{name}.keep": "last" for name in ("sft", "explore", "exploit")}
    kept = {key.replace("keep", "final_checkpoints"): 2 for key in last}
    for planned, left in ((e2c(**last, **kept), 28), (e2c(**last), 16)):
        peak = find_disk_peaks(planned.disk)["exploit"]
        assert peak == pytest.approx((2 * left + 36) * PARAMETERS, rel=1e-3)


def weights_on_disk(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.safetensors"))


def test_a_run_that_rejects_its_models_stays_within_the_planned_disk(sayer, tmp_path, monkeypatch):
    """A run holds the most just before it deletes something. Here the first step is the best."""
    sizes, remove = [], shutil.rmtree

    def measured(*arguments, **options):
        sizes.append(weights_on_disk(tmp_path))
        remove(*arguments, **options)

    monkeypatch.setattr(shutil, "rmtree", measured)
    stage = RL | {"reward_weights": [-1], "steps": 5, "validate_every": 1, "lr": 0.0008}
    stage |= {"checkpoint_every": 1}
    recipe = small_recipe(sayer, {"first": stage, "second": stage}, train=asking(1, range(6)))
    done = stratagem.run(recipe, tmp_path)["stages"]
    planned = dry_run(recipe, None, {}).disk
    assert [(each["kept"], each["steps"]) for each in done.values()] == [("start", 5)] * 2
    assert max(sizes) == pytest.approx(find_disk_peaks(planned)["second"], rel=0.03)
    assert weights_on_disk(tmp_path) == pytest.approx(2 * planned["first"].left, rel=0.03)


@pytest.mark.parametrize("final", [0, 1, 2])
def test_a_finished_stage_keeps_the_checkpoints_that_were_planned(recipe, tmp_path, final):
    changes = ONLY_RL | {"stages.rl.checkpoint_every": 1, "stages.rl.steps": 3}
    stratagem.run(recipe, tmp_path, changes | {"stages.rl.final_checkpoints": final})
    assert len(list(tmp_path.glob("rl/checkpoints/step-*"))) == final
    planned = dry_run(recipe, None, changes | {"stages.rl.final_checkpoints": final}).disk["rl"]
    assert weights_on_disk(tmp_path) == pytest.approx(planned.left, rel=0.03)
    longer = changes | {"stages.rl.steps": 4}
    if final:
        assert stratagem.run(recipe, tmp_path, longer)["stages"]["rl"]["steps"] == 4
        stratagem.run(recipe, tmp_path, longer | {"stages.rl.final_checkpoints": 0})
        assert not (tmp_path / "rl" / "checkpoints").exists()
    else:
        with pytest.raises(StratagemError, match="checkpoints are gone"):
            stratagem.run(recipe, tmp_path, longer)


def test_a_run_checks_the_disk_for_what_it_has_left_to_write(recipe, tmp_path, monkeypatch):
    stratagem.run(recipe, tmp_path / "done", ONLY_RL)
    full = SimpleNamespace(total=10**9, free=1000)
    monkeypatch.setattr(disk, "shutil", SimpleNamespace(disk_usage=lambda _: full))
    with pytest.raises(StratagemError, match=r"needs 0\.\d MB more .* final_checkpoints"):
        stratagem.run(recipe, tmp_path / "new", ONLY_RL)
    assert not (tmp_path / "new" / "summary.json").exists()
    assert stratagem.run(recipe, shutil.copytree(tmp_path / "done", tmp_path / "copy"), ONLY_RL)


def test_no_stage_samples_more_than_was_planned(recipe, tmp_path):
    """The tiny model seldom stops early, so the bound is also near."""
    changes = {"stages.rl.steps": 2, "stages.rl.method": "plain", "stages.after": None}
    changes |= {"stages.before.strategy": "sample", "stages.before.samples": 1}
    planned, done = dry_run(recipe, None, changes), stratagem.run(recipe, tmp_path, changes)
    stages = done["stages"]
    stages["before"]["sampled_tokens"] = stages["before"]["tokens_per_problem"] * 12
    for name, nearest in (("library", 0.15), ("before", 0.7), ("rl", 0.7)):
        assert nearest < stages[name]["sampled_tokens"] / planned.tokens(name) <= 1


def test_no_strategy_samples_more_than_was_planned(recipe, tmp_path):
    stages = {
        name: {"kind": "eval", "strategy": name, "budget": 3, "limit": 1} for name in UNSCORED
    }
    changes = {"stages": stages, "prompt.max_tokens": 8}
    planned = dry_run(recipe, None, changes)
    for name, done in stratagem.run(recipe, tmp_path, changes)["stages"].items():
        assert 0 < done["tokens_per_problem"] <= planned.tokens(name), name
