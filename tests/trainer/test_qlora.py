"""QLoRA, and saving a model a shard at a time."""

import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import stratagem
from stratagem import StratagemError
from stratagem.core.training import TrainingSample
from stratagem.models import shards
from stratagem.trainer.config import LossConfig, TrainConfig
from stratagem.trainer.policy import Policy
from stratagem.trainer.trainer import Trainer
from tests.support import asking, read_weights, tiny_model, tiny_prompter

QLORA = {"rank": 4, "quantized": True}


@pytest.fixture
def bitsandbytes(monkeypatch):
    monkeypatch.syspath_prepend(Path(sys.prefix, "qlora"))
    pytest.importorskip("bitsandbytes", reason="`make test` installs bitsandbytes")


def policy_of(model, **lora):
    return Policy(model, tiny_prompter(), TrainConfig(lora=lora), torch.float32)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma", "qwen3_moe", "gpt_oss"])
def test_a_model_that_is_saved_in_shards_loads_as_it_was(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    policy_of(tiny_model(architecture)).save(tmp_path / "model")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    assert len(list((tmp_path / "model").glob("model-*.safetensors"))) > 2
    torch.testing.assert_close(loaded.state_dict(), tiny_model(architecture).state_dict())


@pytest.mark.parametrize("modules", [None, ["q_proj"]])
@pytest.mark.usefixtures("bitsandbytes")
def test_the_base_takes_4_bits_and_the_saved_model_has_its_exact_weights(modules, tmp_path):
    model, exact = tiny_model("qwen2"), tiny_model("qwen2").state_dict()
    policy = policy_of(model, **QLORA, modules=modules)
    assert model.model.layers[0].mlp.up_proj.weight.nbytes == 32 * 48 / 2

    def sample():
        return TrainingSample([5, 6], None, [1], [7], [1.0], {"ce": [1.0]}, [0.0], [None])

    before, trainer = policy.logprobs([sample()]), Trainer(policy, LossConfig())
    for _ in range(3):
        trainer.train_step([[sample()]], 0.01)
    assert policy.logprobs([sample()])[0][0] > before[0][0] + 0.1
    policy.save(tmp_path / "model")
    for name, saved in (
        AutoModelForCausalLM.from_pretrained(tmp_path / "model").state_dict().items()
    ):
        if name.endswith(f"{modules[0] if modules else 'proj'}.weight"):
            # The error of quantizing would have full rank.
            assert 0 < torch.linalg.matrix_rank(saved - exact[name], atol=1e-5) <= 4
        else:
            assert torch.equal(saved, exact[name])


def recipe(model, **stage):
    data = {"train": asking(2, range(60), solution="\\boxed{2}")}
    sft = {"kind": "sft", "target": "solutions", "batch": 4, "steps": 12, "lora": QLORA} | stage
    prompt, engine = {"max_tokens": 8}, {"device": "cpu", "dtype": "float32"}
    return {
        "model": model,
        "data": data,
        "prompt": prompt,
        "engine": engine,
        "stages": {"sft": sft},
    }


@pytest.mark.usefixtures("bitsandbytes")
def test_a_stage_learns_resumes_and_is_judged_on_the_model_that_it_hands_on(sayer, tmp_path):
    def stop(metrics):
        if metrics["step"] == 5:
            raise stratagem.StopRun

    keys = recipe(sayer, lr=0.02)
    found = stratagem.run(keys, tmp_path / "whole")["stages"]["sft"]
    assert (found["kept"], found["validation"]["trained"]["accuracy"]) == ("trained", 1)
    stratagem.run(keys, tmp_path / "parts", callbacks=[stop])
    stratagem.run(keys, tmp_path / "parts")
    assert torch.equal(*(read_weights(tmp_path / f"{run}/sft/model") for run in ("whole", "parts")))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stages.sft.lora.rank": 0}, "Set lora.rank too"),
        ({"engine.sampler": "vllm", "engine.vllm.servers": "http://127.0.0.1:1"}, "one device"),
    ],
)
@pytest.mark.usefixtures("bitsandbytes")
def test_what_cannot_work_is_refused(sayer, tmp_path, keys, message):
    with pytest.raises(StratagemError, match=message):
        stratagem.run(recipe(sayer), tmp_path, keys)
