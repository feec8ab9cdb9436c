"""`stratagem check` passes on a sound installation, and fails on planted faults."""

import json
import math
import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM
from typer.testing import CliRunner

from stratagem.checks import memory, suite
from stratagem.checks.finding import Finding
from stratagem.checks.random_model import config_of
from stratagem.checks.workload import QWEN2_1_5B, on_gpu
from stratagem.cli.main import app
from stratagem.core.errors import StratagemError
from stratagem.engines.embedded.fused import PackedLinear
from stratagem.engines.embedded.request import Request
from stratagem.models.devices import EngineConfig
from stratagem.runs.memory import estimate
from stratagem.stages.rl_loop import RLConfig
from stratagem.trainer import losses, optimizer, tree_attention
from tests.launch import on_two_ranks, run

NAMES = [
    "environment", "sampler_short", "sampler_long", "sampling_speed", "gradients_short",
    "gradients_long", "rl_step_full", "memory_full", "rl_step_lora", "memory_lora", "update_speed",
    "resume", "vllm_weights",
]  # fmt: skip
# A vLLM for another device, which logs as the real one does.
NOISY_VLLM = """
import os, types
print("INFO from Python")
os.write(1, b"INFO from C\\n")
current_platform = types.SimpleNamespace(device_type="tpu")
"""


def by_name(output):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    records = [json.loads(line, parse_constant=refuse) for line in output.splitlines()]
    assert len(records) == len({record["check"] for record in records})
    return {record["check"]: record for record in records}


@pytest.fixture
def invoke(monkeypatch):
    """Runs some of the checks, or made-up ones, in this process."""
    known = {check.name: check for check in suite.CHECKS}

    def invoke(*checks, options=("--json",)):
        monkeypatch.setattr(suite, "CHECKS", [known.get(check, check) for check in checks])
        return CliRunner().invoke(app, ["check", "--device", "cpu", *options])

    return invoke


def failure(result, name):
    assert result.exit_code == 1, result.output
    record = by_name(result.stdout)[name]
    assert record["ok"] is False
    assert "traceback" not in record["details"], record
    assert record["advice"]
    return record


def test_every_check_passes_without_a_network_or_unneeded_packages(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm" / "__init__.py").touch()
    (tmp_path / "vllm" / "platforms.py").write_text(NOISY_VLLM)
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules.update(openai=None, openpyxl=None)"
    )
    (scratch := tmp_path / "scratch").mkdir()
    env = {"HF_HUB_OFFLINE": "1", "TMPDIR": str(scratch)}
    env["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    # The one start of the command that is not forked.
    command = [sys.executable, "-m", "stratagem", "check", "--device", "cpu", "--json"]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = by_name(done.stdout)
    assert list(found) == NAMES
    assert found.pop("vllm_weights")["ok"] is None
    assert "INFO from Python\nINFO from C" in done.stderr
    assert all(each["ok"] is True and each["figure"] >= 0 for each in found.values())
    assert found["environment"]["details"]["versions"]["torch"] == torch.__version__
    assert found["resume"]["details"]["exact"]
    # The embedding alone, with its gradient and Adam's moments.
    assert found["memory_full"]["details"]["peak_bytes"] > 1024 * 64 * 16
    assert not list(scratch.glob("stratagem-*"))


@pytest.mark.parametrize("shift", [0.01, math.nan])
def test_wrong_sampler_logprobs_are_caught(invoke, monkeypatch, shift):
    accept = Request.accept

    def shifted(self, token, logprob, entropy):
        accept(self, token, logprob + shift if len(self.ids) == 3 else logprob, entropy)

    monkeypatch.setattr(Request, "accept", shifted)
    record = failure(invoke("sampler_short"), "sampler_short")
    assert record["figure"] == (None if math.isnan(shift) else pytest.approx(shift, rel=0.01))


def test_a_wrong_gradient_in_long_rows_that_share_a_prompt_is_caught(invoke, monkeypatch):
    """The fault lies in just the blocks that a GPU gives to the lower-right causal kernel."""
    fused = tree_attention._Block._fused

    def leaky(self, layer, query, key, value):
        lower_right = len(query) == 1 and query.shape[2] < key.shape[2]
        return fused(self, layer, query, key.detach() if lower_right else key, value)

    monkeypatch.setattr(tree_attention._Block, "_fused", leaky)
    record = failure(invoke("gradients_long"), "gradients_long")
    assert record["details"]["float32"]["worst_module"] == "self_attn.k_proj"


def test_an_update_in_the_wrong_direction_is_caught(invoke, monkeypatch):
    backwards = losses.PolicyLoss(lambda *a, **k: -losses.ppo_clip_loss(*a, **k)[0])
    monkeypatch.setitem(losses.POLICY_LOSSES, "ppo_clip", backwards)
    assert "did not favour" in failure(invoke("rl_step_full"), "rl_step_full")["summary"]


def test_a_sampler_with_old_weights_and_a_low_estimate_are_caught(invoke, monkeypatch):
    monkeypatch.setattr(PackedLinear, "release", lambda _: None)
    monkeypatch.setattr(
        memory, "estimate", lambda *given: type("Low", (), {"total": estimate(*given).total / 1e3})
    )
    result = invoke("rl_step_lora", "memory_lora")
    assert "old weights" in failure(result, "rl_step_lora")["advice"]
    assert "too low" in failure(result, "memory_lora")["advice"]


def test_a_resume_that_loses_the_optimiser_state_is_caught(invoke, monkeypatch):
    restored = optimizer.Optimizer.restored

    def forgetful(self, updates):
        for state in self.adam.state.values():
            state["exp_avg"].zero_()
            state["exp_avg_sq"].zero_()
        restored(self, updates)

    monkeypatch.setattr(optimizer.Optimizer, "restored", forgetful)
    record = failure(invoke("resume"), "resume")
    assert record["figure"] > 3 * record["limit"]
    assert not record["details"]["exact"]


def test_an_exception_fails_its_check_and_the_rest_go_on(invoke):
    def exhaust(setting):
        raise torch.OutOfMemoryError("no room")

    fine = suite.Check("later", lambda setting: Finding(True, "fine"))
    result = invoke(suite.Check("rl_step_full", exhaust), "memory_full", fine, options=())
    assert result.exit_code == 1
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[0] == "FAILED rl_step_full OutOfMemoryError: no room"
    assert lines[-5].endswith("in exhaust")
    assert lines[-4].startswith("Stop other programs")
    assert lines[-3].startswith("skipped memory_full")
    assert lines[-2] == "ok later fine"


def test_an_unknown_device_is_bad_input():
    with pytest.raises(StratagemError, match="'gpu' is not available"):
        CliRunner().invoke(app, ["check", "--device", "gpu"], catch_exceptions=False)


@pytest.mark.parametrize("free", [8e9, 16e9, 24e9, 40e9, 80e9])
def test_a_smaller_gpu_gets_a_model_whose_update_fits_by_a_dry_runs_estimate(free):
    work, engine = on_gpu(free), EngineConfig(dtype="bfloat16")
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config_of(work.shape))
    stage = RLConfig(micro_batch_tokens=work.micro_batch_tokens)
    needed = estimate(model, stage, engine, work.rollout, 1, torch.device("cuda"), free).updating
    assert 0.25 * free < needed < 0.85 * free
    assert free < 80e9 or work.shape == QWEN2_1_5B


def test_the_cuda_branches_run_and_long_gradients_take_the_lower_right_kernel():
    done = run("tests.checks.on_stand_in")
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    found = by_name(done.stdout)
    assert found["environment"]["details"]["device"] == "cuda"
    assert found["sampling_speed"]["details"]["cuda_graphs"]["replays"] > 0
    assert found["gradients_long"]["lower_right_calls"] > 0
    assert found["memory_full"]["figure"] > 0
    assert found["update_speed"]["details"]["long"]["share_without_cudnn"] > 0


def test_two_ranks_print_once_and_a_crash_on_one_does_not_hang_the_other():
    done = on_two_ranks("tests.checks.rank", "check", "--device", "cpu", "--json", succeeds=False)
    found = by_name(done.stdout)
    assert found["environment"]["details"]["ranks"] == 2, done.stderr[-6000:]
    for name in ("alone", "blocking"):
        crash = found.pop(name)
        assert crash["ok"] is False
        assert crash["summary"] == "on rank 1: RuntimeError: a fault on one rank"
    assert found.pop("later")["ok"] is None
    assert {"gradients_long", "rl_step_full", "rl_step_lora", "resume"} < set(found)
    assert [each for each in found.values() if not each["ok"]] == []
