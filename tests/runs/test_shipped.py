"""Every shipped recipe runs, on a tiny model with small overrides."""

import logging

import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

import stratagem
from stratagem.core.files import read_toml
from stratagem.core.hardware import EngineConfig
from stratagem.runs import memory
from stratagem.runs.recipe import RLStage
from stratagem.runs.run import check_run
from stratagem.runs.shipped import shipped_recipes
from tests.runs.test_plans import PROBLEMS, teacher
from tests.stand_ins import ChatApi

SMALLER = {
    "library": {"seeds": 6, "iterations": 2, "votes": 3, "depth": 2, "pcc": "lexical"},
    "synthesis": {"problems": 6},
    "sft": {"steps": 2, "batch": 2},
    "rl": {"steps": 1, "batch": 2, "rollouts": 4},
    "eval": {"limit": 2},
}


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_runs(name, recipe, guesser, plan_run, tmp_path):
    document = read_toml(shipped_recipes()[name], 1)
    overrides = {"model": str(plan_run) if document["model"].startswith("runs/") else guesser}
    overrides |= {"engine.sampler": "embedded", "prompt.max_tokens": 12, "prompt.answer_cue": None}
    overrides |= {"prompt.answer_stop": None, "prompt.answer_tokens": 4}
    if not name.startswith("demo-"):
        overrides |= {
            f"data.{key}": recipe.with_name(f"{file}.jsonl")
            for key, file in (("train", "train"), ("eval", "test"))
        }

    def reply(body):
        asked = body["messages"][-1]["content"]
        plain = "plan" not in asked
        return (
            f"\\boxed{{{int(asked.split('has ')[1].split()[0]) + 1}}}" if plain else teacher(body)
        )

    with ChatApi(reply) as api:
        for stage, table in document["stages"].items():
            keys = dict(SMALLER[table["kind"]])
            if table["kind"] == "synthesis" and "writer" not in table:
                keys |= {"writer": api.url, "data": PROBLEMS}
            overrides |= {f"stages.{stage}.{key}": value for key, value in keys.items()}
        assert list(stratagem.run(name, tmp_path, overrides)["stages"]) == list(document["stages"])


def seven_billion(devices, **stage):
    shape = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
    config = Qwen2Config(**shape, num_attention_heads=28, num_key_value_heads=4, vocab_size=152064)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    engine = EngineConfig(dtype="bfloat16", sampler="vllm")
    stage = RLStage(gradient_checkpointing=True, **stage)
    return memory.estimate(model, stage, engine, 1500, devices, torch.device("cuda"), 80e9)


def test_a_7b_model_needs_sharding_or_lora_to_fit_80_gb():
    assert seven_billion(1).state == pytest.approx(7.616e9 * 18, rel=1e-3)
    assert max(seven_billion(8).total, seven_billion(1, lora={"rank": 16}).total) < 80e9


def test_a_run_that_cannot_fit_is_warned_of(recipe, monkeypatch, caplog):
    checked = check_run(recipe, None, {})
    with caplog.at_level(logging.WARNING):
        memory.warn_unless_it_fits(checked, 1)
        assert not caplog.text
        monkeypatch.setattr(memory, "device_bytes", lambda _: 100_000)
        memory.warn_unless_it_fits(checked, 1)
    assert "'rl' will not fit" in caplog.text
