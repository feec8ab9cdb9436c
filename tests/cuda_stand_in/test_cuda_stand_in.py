"""Whole runs on the stand-in GPU, beside the same runs on the CPU."""

import json
import re

import pytest

import stratagem
from stratagem.core.files import Journal
from tests.launch import Process
from tests.seeing import noise, save_tiny_qwen_vl
from tests.support import LAST, UNJUDGED

MIXED = "Expected all tensors to be on the same device"
# For each fault: the run that it is planted in, the error, and the function that meets it.
CAUGHT = {
    "mask": ("sft", MIXED, "additive_mask"),
    "random numbers": ("rl", MIXED, "_invert"),
    "numpy": ("rl", "can't convert cuda:0 device type tensor to numpy", "_invert"),
    "temperatures": ("sft", MIXED, "_picked"),
    "gradient hook": ("sft", MIXED, "_move_gradient"),
    "generator": ("bfloat16", "Expected a generator on the device", "add_rounding_noise_"),
    "pixels": ("image", MIXED, "_encoded"),
}
COMPARED = ("search", "sft", "rl", "lora", "image")


def define_runs(recipe, folder):
    def run(stages, device="cuda", dtype="float32", **others):
        overrides = {"stages": stages, "engine.device": device, "engine.dtype": dtype}
        return {"recipe": str(recipe), "overrides": overrides | others}

    taught = [{"question": f"Leo has {n}.", "answer": 1, "solution": "Add."} for n in range(3)]
    # A row much longer than the others is attended to alone, without a mask.
    taught.append({"question": "Why?", "answer": 2, "solution": "Add one more. " * 12})
    sft = {"kind": "sft", "target": "solutions", "data": taught, "batch": 4, "epochs": 2} | LAST
    rl = {"kind": "rl", "method": "plain", "steps": 2, "batch": 2, "rollouts": 6, "kl": 0.1}
    rl |= {"lr": 0.001, "schedule": "constant", "warmup": 0} | UNJUDGED
    actions = {name: {"prompt": name, "max_tokens": 3} for name in ("Add", "Divide")}
    search = {"kind": "library", "seeds": 3, "iterations": 2, "pcc": "lexical", "actions": actions}
    evaluation = {"kind": "eval", "strategy": "templates", "budget": 1, "samples": 2}

    (folder / "noise.png").write_bytes(noise(0))
    shown = [row | {"image": str(folder / "noise.png")} for row in taught[:2]]
    seeing = {"model": save_tiny_qwen_vl(folder / "qwen-vl"), "data.train": shown}
    return {
        "search": run({"library": search, "after": evaluation}),
        "sft": run({"sft": sft | {"gradient_checkpointing": True}}),
        "rl": run({"rl": rl}),
        "lora": run({"rl": rl | {"lora": {"rank": 2}, "keep": "best"}}),
        "image": run({"sft": sft | {"data": shown}, "rl": rl | {"steps": 1}}, **seeing),
        "bfloat16": run({"rl": rl}, device="auto", dtype="auto"),
        "first step": run({"rl": rl | {"steps": 1}}),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stand-in")


@pytest.fixture(scope="module")
def outcomes(recipe, folder):
    runs = define_runs(recipe, folder)
    runs |= {fault: runs[name] | {"fault": fault} for fault, (name, *_) in CAUGHT.items()}
    runs |= {fault: runs["first step"] | {"fault": fault} for fault in ("sync", "stale inputs")}
    runs["another first step"] = runs["first step"]
    runs = {name: run | {"out": str(folder / name)} for name, run in runs.items()}
    runs["resume"] = runs["rl"] | {"out": runs["first step"]["out"]}
    runs["step count"] = runs["rl"] | {"out": runs["another first step"]["out"]}
    runs["step count"]["fault"] = "step count"
    (folder / "runs.json").write_text(json.dumps(runs))

    with Process("tests.cuda_stand_in.scenarios", folder / "runs.json") as child:
        for name in COMPARED:
            overrides = runs[name]["overrides"] | {"engine.device": "cpu"}
            stratagem.run(recipe, folder / "cpu" / name, overrides)
        assert child.wait() == 0, child.stderr[-6000:]
    return json.loads((folder / "outcomes.json").read_text())


@pytest.fixture
def finished(outcomes):
    def outcome(name):
        assert not outcomes[name]["error"], outcomes[name]["error"]
        assert "without CUDA graphs" not in outcomes[name]["log"]
        return outcomes[name]

    return outcome


def figures(stage, *keys):
    return [step[key] for step in Journal(stage / "metrics.jsonl") for key in keys]


def test_search_replays_graphs_and_finds_what_it_finds_on_the_cpu(finished, folder):
    assert finished("search")["replays"] > 0
    gpu, cpu = folder / "search", folder / "cpu" / "search"
    assert (gpu / "library.toml").read_text() == (cpu / "library.toml").read_text()
    # Entropies are stored unrounded.
    samples = ((each / "after/samples.jsonl").read_text() for each in (gpu, cpu))
    assert len({re.sub(r'"entropy": ?[^,}]+', "", text) for text in samples}) == 1


@pytest.mark.parametrize("stage", ["sft/sft", "rl/rl", "lora/rl", "image/sft"])
def test_training_has_the_losses_and_gradient_norms_of_the_cpu(finished, folder, stage):
    assert finished(stage.partition("/")[0])["calls"]["_fused_adamw_"] > 0
    gpu, cpu = (figures(each / stage, "loss", "grad_norm") for each in (folder, folder / "cpu"))
    assert gpu == pytest.approx(cpu, rel=1e-3, abs=1e-5)
    assert max(figures(folder / stage, "grad_norm")) > 0


def test_the_trainer_takes_fused_attention_both_masked_and_lower_right(finished):
    calls = finished("sft")["calls"]
    assert 0 < calls["LOWER_RIGHT"] < calls["scaled_dot_product_attention"]
    assert calls["masked_fill_"] > 0
    # Only the parity check at load time takes plain attention, in the one layer.
    over_the_vocabulary = calls["clamp_"]
    assert calls["softmax"] - over_the_vocabulary == 1


@pytest.mark.parametrize("name", ["rl", "lora", "image"])
def test_sampler_and_trainer_agree(finished, folder, name):
    # Images take the general engine, which has no graphs.
    assert (finished(name)["replays"] > 0) == (name != "image")
    assert max(figures(folder / name / "rl", "logprob_gap")) < 1e-4


def test_the_defaults_choose_the_gpu_and_bfloat16(finished, folder):
    assert finished("bfloat16")["replays"] > 0
    assert 1e-4 < max(figures(folder / "bfloat16" / "rl", "logprob_gap")) < 0.1


def test_a_resumed_run_ends_with_the_weights_of_a_whole_one(finished, folder):
    assert "Resuming rl after step 1" in finished("resume")["log"]
    whole, resumed = (folder / name / "rl/model/model.safetensors" for name in ("rl", "first step"))
    assert whole.read_bytes() == resumed.read_bytes()


def test_a_misplaced_mask_already_fails_the_parity_check_which_says_why(outcomes):
    assert "general, slower path" in outcomes["mask"]["log"]
    assert CAUGHT["mask"][1] in outcomes["mask"]["log"]


@pytest.mark.parametrize("fault", [fault for fault in CAUGHT if fault != "mask"])
def test_a_tensor_on_the_wrong_device_is_caught_where_it_is_used(outcomes, fault):
    _, message, function = CAUGHT[fault]
    assert message in outcomes[fault]["error"]
    assert f", in {function}\n" in outcomes[fault]["error"]


def test_optimiser_state_that_a_resume_leaves_on_the_cpu_is_caught(outcomes):
    assert "found cuda:0 and cpu in _fused_adamw_" in outcomes["step count"]["error"]


def test_a_host_sync_fails_the_capture_and_sampling_goes_on_without_graphs(outcomes):
    outcome = outcomes["sync"]
    assert "without CUDA graphs: operation not permitted when stream is capturing" in outcome["log"]
    assert (outcome["error"], outcome["replays"]) == (None, 0)


def test_a_graph_replayed_on_stale_inputs_parts_the_sampler_from_the_trainer(finished, folder):
    assert finished("stale inputs")["replays"] > 0
    assert max(figures(folder / "stale inputs" / "rl", "logprob_gap")) > 0.01
